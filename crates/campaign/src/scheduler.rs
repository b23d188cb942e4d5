//! Which testcase one worker's havoc stage takes next.
//!
//! Testcases get effort, not runs, so a slow one gets fewer runs. The next is the one that has had the
//! least for its weight: new testcases go first, and then share with the old.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use inscio_effort::{Effort, MILLISECOND};

use crate::corpus::{Corpus, Testcase};

/// The least effort that a testcase is reckoned to have had at first, so that weights order new ones too.
const HEAD_START: f64 = 2.0 * MILLISECOND as f64;
/// A turn with this much gain, or more, halves the effort that its testcase is reckoned to have had.
const MAX_CREDITED_GAIN: f64 = 4.0;
/// The favoured testcases together get at least so many times the effort of the others, after those have had a turn. The
/// others grow in number for ever and are slower, so a campaign would otherwise slow down.
const FAVOURED_FACTOR: f64 = 4.0;
/// Culls take at most one part in this many of the effort.
const CULL_SHARE: Effort = 50;
/// With no cull, the line is made anew when it has grown by one part in this many.
const MAX_GROWTH_SHARE: usize = 8;

struct Scheduled {
    testcase: Arc<Testcase>,
    /// The effort that it has had, less credit for what came of it.
    served: f64,
    /// What its first turn is expected to take. It pays for that in advance.
    first_turn: f64,
    turns: u64,
}

impl Scheduled {
    /// One that is not favoured has its weight divided by `crowding`.
    fn due(&self, crowding: f64) -> Reverse<u64> {
        let served =
            self.served * if self.testcase.is_favoured() { 1.0 } else { crowding.max(1.0) };
        Reverse(((served + self.first_turn) / self.testcase.weight()) as u64)
    }
}

#[derive(Default)]
pub(crate) struct Scheduler {
    /// In the order of the corpus.
    scheduled: Vec<Scheduled>,
    /// Their positions by when they are due; of equals, the newest first.
    line: BinaryHeap<(Reverse<u64>, usize)>,
    /// How many culls the order of the line takes into account.
    culls: u64,
    /// How many testcases there were when it was made.
    lined_up: usize,
    effort_since_cull: Effort,
    /// How many times more than their share the weights of the testcases that are not favoured come to.
    crowding: f64,
}

impl Scheduler {
    /// The testcase that is due. It stays so until [`Self::record`]. `cost` is that of a testcase's mutants.
    pub fn next(
        &mut self,
        corpus: &Corpus,
        cost: impl Fn(&Testcase) -> Effort,
    ) -> Option<Arc<Testcase>> {
        let mut first_to_line_up = self.scheduled.len();
        let new = corpus.testcases_from(self.scheduled.len()).into_iter();
        self.scheduled.extend(new.map(|testcase| Scheduled {
            first_turn: HEAD_START.max(cost(&testcase) as f64),
            testcase,
            served: 0.0,
            turns: 0,
        }));
        let culls = corpus.cull_within(self.effort_since_cull / CULL_SHARE);
        let has_grown = self.scheduled.len() > self.lined_up + self.lined_up / MAX_GROWTH_SHARE;
        if culls != self.culls || has_grown {
            self.lined_up = self.scheduled.len();
            (self.culls, self.effort_since_cull, first_to_line_up) = (culls, 0, 0);
            self.line.clear();
            let mut weights = [0.0; 2];
            for Scheduled { testcase, .. } in &self.scheduled {
                weights[usize::from(testcase.is_favoured())] += testcase.weight();
            }
            self.crowding = weights[0] * FAVOURED_FACTOR / weights[1].max(1.0);
        }
        let positions = first_to_line_up..self.scheduled.len();
        self.line.extend(positions.map(|at| (self.scheduled[at].due(self.crowding), at)));
        self.line.peek().map(|&(_, at)| self.scheduled[at].testcase.clone())
    }

    /// Books the turn of the testcase that was due. If it was productive, it is due again sooner.
    pub fn record(&mut self, effort: Effort, gain: f64) {
        let Some(mut first) = self.line.peek_mut() else { return };
        let scheduled = &mut self.scheduled[first.1];
        let credit = 1.0 + gain.min(MAX_CREDITED_GAIN) / MAX_CREDITED_GAIN;
        scheduled.served = (scheduled.served + effort as f64) / credit;
        scheduled.turns += 1;
        first.0 = scheduled.due(self.crowding);
        self.effort_since_cull += effort;
    }

    /// How many turns every favoured testcase has had.
    pub fn min_turns(&self) -> u64 {
        let favoured = self.scheduled.iter().filter(|it| it.testcase.is_favoured());
        favoured.map(|it| it.turns).min().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::corpus::tests::corpus;

    #[test]
    fn a_crowd_of_others_takes_only_its_share() {
        let testcases = Vec::from_iter((10..110).map(|length| (length, &[0][..])));
        let (corpus, mut scheduler) = (corpus(&testcases), Scheduler::default());
        let is_favoured = |_: &usize| {
            let testcase = scheduler.next(&corpus, Testcase::cost).unwrap();
            scheduler.record(MILLISECOND, 0.0);
            testcase.is_favoured()
        };
        let favoured = (0..10_000).filter(is_favoured).count();
        assert!((7800..8400).contains(&favoured), "{favoured}");
    }

    #[test]
    fn a_favoured_testcase_gets_most_of_the_effort_and_the_other_some() {
        let (corpus, mut scheduler) = (corpus(&[(10, &[0]), (20, &[0])]), Scheduler::default());
        let mut turns = [0; 2];
        for _ in 0..1000 {
            turns[usize::from(scheduler.next(&corpus, Testcase::cost).unwrap().length() == 20)] +=
                1;
            scheduler.record(MILLISECOND, 0.0);
        }
        assert!(turns[0] > 900 && turns[1] > 10, "{turns:?}");
    }
}

//! Which entry one worker turns to next.
//!
//! Entries get work, not runs, so a slow one gets fewer runs. The next is the one that has had the
//! least for its weight: new entries go first, and then share with the old.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use inscio_engine::{Outcome, ProbeId};

use crate::queue::{Entry, Task};
use crate::runner::{MILLISECOND, RUN_OVERHEAD, Work};

/// The work that an entry is reckoned to have had at first, so that weights order new ones too.
const HEAD_START: f64 = 2.0 * MILLISECOND as f64;

/// An entry as one worker's executor sees it.
pub(crate) struct Seen {
    pub entry: Arc<Entry>,
    /// What its run costs.
    pub cost: u64,
    pub length: usize,
    /// How many probes it was the first to hit.
    pub new_probes: u32,
    pub is_favoured: bool,
    /// The probes that it hits, as bits. Kept only while it is some probe's champion.
    probes: Box<[u64]>,
    championships: u32,
    /// How many entries hit the rarest probe that it is favoured for.
    rarity: u32,
    /// The work that it has had, less credit for what came of it.
    served: f64,
    turns: u64,
}

impl Seen {
    /// Lower is better: small inputs mutate to more purpose, and fast ones more often.
    fn expense(&self) -> u128 {
        u128::from(self.cost + RUN_OVERHEAD) * (self.length as u128 + 16)
    }

    /// Whether it is worth an analysis: it is a sample, or it reached new code.
    pub fn is_notable(&self) -> bool {
        self.new_probes > 0 || self.entry.is_sample()
    }

    pub fn weight(&self) -> f64 {
        match (self.is_favoured, self.is_notable()) {
            (true, _) => 8.0 + 24.0 / f64::from(self.rarity).sqrt(),
            (false, true) => 3.0,
            (false, false) => 1.0,
        }
    }

    /// Samples first, then by new code for the cost: an analysis takes time in step with the run.
    fn promise(&self) -> u64 {
        let new_probes = if self.entry.is_sample() { 1 << 24 } else { u64::from(self.new_probes) };
        (new_probes << 36) / (self.cost + 10 * RUN_OVERHEAD)
    }

    fn due(&self) -> u64 {
        ((self.served + HEAD_START) / self.weight()) as u64
    }
}

#[derive(Clone, Copy, Default)]
struct Probe {
    /// How many entries hit it.
    holders: u32,
    /// The position of the least expensive of them.
    champion: usize,
}

/// One worker's view of the queue. Probe ids mean nothing to another worker's executor.
#[derive(Default)]
pub(crate) struct Schedule {
    seen: Vec<Seen>,
    /// The position in `seen` by queue index.
    positions: Vec<Option<usize>>,
    probes: Vec<Probe>,
    /// Positions by when they are due; of equals, the newest.
    line: BinaryHeap<(Reverse<u64>, usize)>,
    /// For each task, the positions that may still need it, the most promising first.
    waiting: [BinaryHeap<(u64, usize)>; Task::COUNT],
    favoured: Vec<usize>,
    champions_changed: bool,
    work_since_cull: Work,
}

impl Schedule {
    pub fn len(&self) -> usize {
        self.seen.len()
    }

    /// The entry at `position`, which must be below `len`.
    pub fn at(&self, position: usize) -> &Seen {
        &self.seen[position]
    }

    pub fn find(&self, queue_index: usize) -> Option<&Seen> {
        Some(&self.seen[(*self.positions.get(queue_index)?)?])
    }

    /// Whether some entry hits `probe`.
    pub fn covers(&self, probe: ProbeId) -> bool {
        self.probes.get(probe as usize).is_some_and(|probe| probe.holders > 0)
    }

    /// Adds an entry whose run had `outcome`, and says how many probes it is the first to hit.
    pub fn insert(&mut self, entry: Arc<Entry>, length: usize, outcome: &Outcome) -> u32 {
        let position = self.seen.len();
        self.positions.resize(self.positions.len().max(entry.index + 1), None);
        self.positions[entry.index] = Some(position);
        let probe_count = outcome.probes.iter().max().map_or(0, |&last| last as usize + 1);
        self.probes.resize(self.probes.len().max(probe_count), Probe::default());

        let mut seen = Seen {
            entry,
            cost: outcome.cost,
            length,
            new_probes: 0,
            is_favoured: false,
            probes: Box::default(),
            championships: 0,
            rarity: 1,
            served: 0.0,
            turns: 0,
        };
        self.compete(&mut seen, position, &outcome.probes);
        if seen.championships > 0 {
            seen.probes = vec![0; probe_count.div_ceil(64)].into();
            outcome.probes.iter().for_each(|&id| seen.probes[id as usize / 64] |= 1 << (id % 64));
            self.champions_changed = true;
        }
        // It alone reaches those probes, so the next cull would favour it anyway.
        seen.is_favoured = seen.new_probes > 0;
        let promise = seen.promise();
        self.waiting.iter_mut().for_each(|waiting| waiting.push((promise, position)));
        self.line.push((Reverse(seen.due()), position));
        let new_probes = seen.new_probes;
        self.seen.push(seen);
        new_probes
    }

    fn compete(&mut self, seen: &mut Seen, position: usize, probes: &[ProbeId]) {
        let expense = seen.expense();
        for &id in probes {
            let probe = &mut self.probes[id as usize];
            probe.holders += 1;
            match self.seen.get_mut(probe.champion).filter(|_| probe.holders > 1) {
                Some(champion) if champion.expense() <= expense => continue,
                Some(champion) => {
                    champion.championships -= 1;
                    if champion.championships == 0 {
                        champion.probes = Box::default();
                    }
                }
                None => seen.new_probes += 1,
            }
            probe.champion = position;
            seen.championships += 1;
        }
    }

    /// Notes that trimming has made an entry shorter.
    pub fn shorten(&mut self, position: usize, length: usize, cost: u64) {
        (self.seen[position].length, self.seen[position].cost) = (length, cost);
    }

    /// Takes the position of the entry that is due, until [`Self::put_back`].
    pub fn take_next(&mut self) -> Option<usize> {
        // A cull takes time in proportion to these, and should stay a small part of all work.
        let cull_cost = 50 * (self.probes.len() + self.seen.len()) as Work;
        if self.champions_changed && self.work_since_cull > 50 * cull_cost {
            self.cull();
        }
        self.line.pop().map(|(_, position)| position)
    }

    /// Books a turn. An entry that was productive is due again sooner.
    pub fn put_back(&mut self, position: usize, work: Work, gain: f64) {
        let seen = &mut self.seen[position];
        seen.served = (seen.served + work as f64) / (1.0 + gain.min(4.0) / 4.0);
        seen.turns += 1;
        self.work_since_cull += work;
        self.line.push((Reverse(seen.due()), position));
    }

    /// Claims `task` for the most promising entry that still needs it and is `worthy`.
    pub fn claim(&mut self, task: Task, worthy: impl Fn(&Seen) -> bool) -> Option<usize> {
        let waiting = &mut self.waiting[task as usize];
        let mut positions = std::iter::from_fn(|| waiting.pop()).map(|(_, position)| position);
        positions.find(|&at| worthy(&self.seen[at]) && self.seen[at].entry.claim(task))
    }

    /// Favours a set of champions that hits every probe, going from rare probes to common ones.
    fn cull(&mut self) {
        self.seen.iter_mut().for_each(|seen| seen.is_favoured = false);
        self.favoured.clear();
        let mut ids: Vec<_> =
            (0..self.probes.len()).filter(|&id| self.probes[id].holders > 0).collect();
        ids.sort_by_key(|&id| self.probes[id].holders);
        let mut covered = vec![0_u64; self.probes.len().div_ceil(64)];
        for id in ids {
            if covered[id / 64] & 1 << (id % 64) == 0 {
                let Probe { holders, champion } = self.probes[id];
                let seen = &mut self.seen[champion];
                (seen.is_favoured, seen.rarity) = (true, holders);
                covered.iter_mut().zip(&seen.probes).for_each(|(word, bits)| *word |= bits);
                self.favoured.push(champion);
            }
        }
        self.line = self.seen.iter().zip(0..).map(|(seen, at)| (Reverse(seen.due()), at)).collect();
        (self.champions_changed, self.work_since_cull) = (false, 0);
    }

    /// The entries that were favoured at the last cull.
    pub fn favoured(&self) -> impl ExactSizeIterator<Item = &Seen> {
        self.favoured.iter().map(|&position| &self.seen[position])
    }

    /// How many turns every favoured entry has had.
    pub fn least_turns(&self) -> u64 {
        self.favoured().map(|seen| seen.turns).min().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::time::Duration;

    use inscio_engine::Status;

    use super::*;
    use crate::queue::{Origin, Queue};

    /// A schedule of entries with these lengths and probes, all made from one sample.
    fn schedule(entries: &[(usize, &[ProbeId])]) -> Schedule {
        let folder = tempfile::tempdir().unwrap();
        let queue =
            Queue::open(inscio_folder::Instance::at(folder.path()).create().unwrap()).unwrap();
        let add = |input: &[u8], origin: Origin| {
            queue.add(input, origin, Duration::ZERO, true).unwrap().unwrap()
        };
        let sample = add(b"sample", Origin::Sample(Path::new("sample")));
        let mut schedule = Schedule::default();
        for (&(length, probes), byte) in entries.iter().zip(0..) {
            let outcome =
                Outcome { probes: probes.to_vec(), ..Outcome::new(Status::Exited(0), 100) };
            schedule.insert(add(&[byte], Origin::Stage("havoc", &sample)), length, &outcome);
        }
        schedule
    }

    #[test]
    fn the_favoured_entries_are_small_ones_that_together_hit_every_probe() {
        let mut schedule =
            schedule(&[(900, &[0, 1]), (10, &[0]), (50, &[0, 1, 70]), (800, &[0, 2])]);
        schedule.cull();
        let favoured: Vec<_> = (0..4).filter(|&at| schedule.at(at).is_favoured).collect();
        assert_eq!(favoured, [2, 3]);
        assert!(schedule.at(0).probes.is_empty(), "a beaten champion frees its probes");
    }

    #[test]
    fn a_favoured_entry_gets_most_of_the_work_and_the_other_some() {
        let mut schedule = schedule(&[(10, &[0]), (20, &[0])]);
        let mut turns = [0; 2];
        for _ in 0..1000 {
            let position = schedule.take_next().unwrap();
            turns[position] += 1;
            schedule.put_back(position, MILLISECOND, 0.0);
        }
        assert!(turns[0] > 900 && turns[1] > 10, "{turns:?}");
    }

    #[test]
    fn a_task_goes_once_to_each_entry_with_the_most_new_code_first() {
        let mut schedule = schedule(&[(1, &[0]), (1, &[0, 1, 2, 3]), (1, &[0]), (1, &[4, 5])]);
        let order =
            std::iter::from_fn(|| schedule.claim(Task::Compare, |seen| seen.new_probes > 0));
        assert_eq!(order.collect::<Vec<_>>(), [1, 3, 0]);
    }
}

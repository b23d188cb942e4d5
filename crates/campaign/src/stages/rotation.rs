//! The testcases that a stage has found to suit it, and goes back to.

use std::sync::Arc;

use crate::corpus::{Corpus, Testcase};

/// Of this many turns, one goes back even though new testcases wait.
const REVISIT_EVERY: u64 = 4;

/// Takes turns between looking at new testcases and going back to those that suited.
#[derive(Default)]
pub(super) struct Rotation {
    /// Each with how often it has been visited.
    suited: Vec<(Arc<Testcase>, u32)>,
    turns: u64,
}

impl Rotation {
    /// A testcase to work on: a notable one that no worker has had for `task`, or one that suited.
    pub fn next(&mut self, corpus: &Corpus, task: &'static str) -> Option<Arc<Testcase>> {
        self.turns += 1;
        if (self.is_empty() || !self.turns.is_multiple_of(REVISIT_EVERY))
            && let Some(new) = corpus.take_for(task, Testcase::is_notable)
        {
            return Some(new);
        }
        let due =
            |(testcase, visits): &(Arc<Testcase>, u32)| f64::from(*visits) / testcase.weight();
        let (testcase, visits) = self.suited.iter_mut().min_by(|a, b| due(a).total_cmp(&due(b)))?;
        *visits += 1;
        Some(testcase.clone())
    }

    /// Says whether `testcase` suited.
    pub fn record(&mut self, testcase: &Arc<Testcase>, suits: bool) {
        match (self.suited.iter().position(|(known, _)| Arc::ptr_eq(known, testcase)), suits) {
            (None, true) => self.suited.push((testcase.clone(), 1)),
            (Some(position), false) => drop(self.suited.remove(position)),
            _ => {}
        }
    }

    /// Whether no testcase has suited.
    pub fn is_empty(&self) -> bool {
        self.suited.is_empty()
    }
}

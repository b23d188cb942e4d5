//! Which testcase a stage works on next, if only some are suitable for it.
//!
//! Few inputs have a deflate stream or a checksum, and it takes a look to tell. A stage therefore looks
//! at each new testcase once, and goes back to the suitable ones in proportion to their weight.

use std::sync::Arc;

use crate::corpus::{Corpus, Testcase};

/// Of this many turns, one goes back even though new testcases wait.
const REVISIT_EVERY: u64 = 4;

/// Takes turns between looking at new testcases and going back to the suitable ones.
#[derive(Default)]
pub(super) struct Rotation {
    /// Each with how often it has been visited.
    suitable: Vec<(Arc<Testcase>, u32)>,
    turns: u64,
    /// How often a testcase has been looked at.
    pub looks: usize,
}

impl Rotation {
    /// A testcase to work on: a notable one that no worker has had for `task`, or a suitable one.
    pub fn next(&mut self, corpus: &Corpus, task: &'static str) -> Option<Arc<Testcase>> {
        self.turns += 1;
        if (self.is_empty() || !self.turns.is_multiple_of(REVISIT_EVERY))
            && let Some(new) = corpus.take_for(task, Testcase::is_notable)
        {
            return Some(new);
        }
        let due =
            |(testcase, visits): &(Arc<Testcase>, u32)| f64::from(*visits) / testcase.weight();
        let (testcase, visits) =
            self.suitable.iter_mut().min_by(|a, b| due(a).total_cmp(&due(b)))?;
        *visits += 1;
        Some(testcase.clone())
    }

    /// Says whether `testcase` was suitable.
    pub fn record(&mut self, testcase: &Arc<Testcase>, suits: bool) {
        self.looks += 1;
        match (self.suitable.iter().position(|(known, _)| Arc::ptr_eq(known, testcase)), suits) {
            (None, true) => self.suitable.push((testcase.clone(), 1)),
            (Some(position), false) => drop(self.suitable.remove(position)),
            _ => {}
        }
    }

    /// Whether no testcase has been suitable.
    pub fn is_empty(&self) -> bool {
        self.suitable.is_empty()
    }
}

//! A list of edits to one input, which are tried one by one.

use std::sync::Arc;

use inscio_effort::{Effort, MILLISECOND};
use rustc_hash::FxHashSet;

use crate::edits::Edit;

/// What one input's edits may cost. The least likely are left out beyond it.
const BUDGET: Effort = 200 * MILLISECOND;
/// A slow program still gets this many.
const MIN_EDITS: usize = 256;

pub(super) struct EditList {
    input: Arc<[u8]>,
    edits: std::vec::IntoIter<Edit>,
}

impl EditList {
    /// `edits` are for `input`, the likeliest first.
    pub fn new(input: Arc<[u8]>, mut edits: Vec<Edit>, effort_per_run: Effort) -> Self {
        let mut distinct = FxHashSet::default();
        edits.retain(|edit| edit.changes(&input) && distinct.insert(edit.clone()));
        edits.truncate(MIN_EDITS.max((BUDGET / effort_per_run) as usize));
        Self { input, edits: edits.into_iter() }
    }

    /// Makes `edited` the input with the next edit; false if none is left.
    pub fn apply_next(&mut self, edited: &mut Vec<u8>) -> bool {
        self.edits.next().map(|edit| edit.apply(&self.input, edited)).is_some()
    }

    pub fn is_done(&self) -> bool {
        self.edits.len() == 0
    }
}

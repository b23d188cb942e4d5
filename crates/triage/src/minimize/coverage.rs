//! Makes an input that shows no bug smaller, and keeps the blocks that it hits and how the program ends.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use inscio_engine::{BlockMap, BlocksHit, Executor, Status, interrupt_flag};

use super::Shrunk;
use super::cuts::{self, Oracle};
use crate::Result;

struct SameBlocks<'a> {
    executor: &'a mut dyn Executor,
    map: &'a BlockMap,
    wanted: (Status, BlocksHit),
    shrunk: Shrunk,
    until: Option<Instant>,
    progress: &'a mut dyn FnMut(usize),
}

/// Cuts from `input` for up to `time`, and tells `progress` each new length.
#[doc(hidden)]
pub fn shrink_keeping_blocks(
    executor: &mut dyn Executor,
    map: &BlockMap,
    mut input: Vec<u8>,
    time: Duration,
    progress: &mut dyn FnMut(usize),
) -> Result<Shrunk> {
    let run = executor.observe(&input, map)?;
    let shrunk = Shrunk {
        original_length: input.len(),
        input: input.clone(),
        tries: 0,
        is_repaired: false,
        is_complete: false,
        repeats: None,
    };
    let (wanted, until) = ((run.status, run.blocks), Instant::now().checked_add(time));
    let mut test = SameBlocks { executor, map, wanted, shrunk, until, progress };
    loop {
        match cuts::round(&mut input, &mut test) {
            Ok(true) => {}
            Err(error) if !error.is_interrupted() => return Err(error),
            _ => return Ok(Shrunk { is_complete: !test.is_over(), ..test.shrunk }),
        }
    }
}

impl Oracle for SameBlocks<'_> {
    fn passes(&mut self, candidate: Vec<u8>) -> Result<Option<Vec<u8>>> {
        self.shrunk.tries += 1;
        let run = self.executor.observe(&candidate, self.map)?;
        if (run.status, run.blocks) != self.wanted {
            return Ok(None);
        }
        (self.progress)(candidate.len());
        self.shrunk.input.clone_from(&candidate);
        Ok(Some(candidate))
    }

    fn is_over(&self) -> bool {
        self.until.is_some_and(|until| Instant::now() > until)
            || interrupt_flag().load(Ordering::Relaxed)
    }
}

//! Every value of every byte, for short inputs that reached new code.
//!
//! It passes any one-byte test for certain, which random edits only do in time.

use std::sync::Arc;

use inscio_effort::{Effort, MILLISECOND};
use inscio_engine::Batch;

use super::turn::Turn;
use crate::Result;
use crate::corpus::{RUN_OVERHEAD, Testcase};
use crate::evaluator::Evaluator;
use crate::time_shares::Weight;

const WEIGHT: Weight = Weight { max: 2.0, min: 0.1 };
/// What one testcase's sweep may cost.
const BUDGET: Effort = 150 * MILLISECOND;
/// The values that a byte does not have.
const OTHER_VALUES: usize = 255;

#[derive(Default)]
pub(super) struct Sweep {
    /// The testcase being swept, and how many of its variants are done.
    current: Option<(Arc<Testcase>, usize)>,
    batch: Batch,
}

fn is_eligible(testcase: &Testcase) -> bool {
    let runs = (OTHER_VALUES * testcase.length()) as Effort;
    testcase.is_notable() && runs.saturating_mul(testcase.cost() + RUN_OVERHEAD) <= BUDGET
}

impl Sweep {
    pub fn turn(&mut self, evaluator: &mut Evaluator) -> Result<Turn> {
        let next = || Some((evaluator.corpus.take_for("sweep", is_eligible)?, 0));
        let Some((testcase, done)) = self.current.take().or_else(next) else {
            return Ok(Turn::Idle);
        };
        let input = evaluator.executor.select(&testcase)?;
        let total = OTHER_VALUES * input.len();
        let end = (done + evaluator.executor.batch_size(&testcase)).min(total);
        let mut variant = input.to_vec();
        self.batch.clear();
        for number in done..end {
            let (at, step) = (number / OTHER_VALUES, 1 + number % OTHER_VALUES);
            variant[at] = input[at].wrapping_add(step as u8);
            self.batch.push(&variant);
            variant[at] = input[at];
        }
        evaluator.evaluate(&self.batch, &testcase)?;
        self.current = (end < total).then_some((testcase, end));
        Ok(Turn::Worked(WEIGHT))
    }
}

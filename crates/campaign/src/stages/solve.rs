//! Asks the solver for inputs that take branches the other way, or an index as far as it goes.

use inscio_engine::Batch;

use super::analysis::{Analyser, Analysis};
use super::turn::Turn;
use super::window::Window;
use crate::Result;
use crate::corpus::Testcase;
use crate::evaluator::Evaluator;
use crate::time_shares::Weight;

const WEIGHT: Weight = Weight { max: 2.0, min: 0.05 };
/// How many branches of one testcase are flipped in a turn, and how many bytes the inputs for that may have.
const MAX_BRANCHES: usize = 32;
const MAX_BYTES: usize = 64 << 20;
/// How many batches may wait for the detectors, which may be turned off, and how long their inputs may be.
const MAX_WAITING: usize = 64;
const MAX_WAITING_LENGTH: usize = 1 << 18;

#[derive(Default)]
pub(super) struct Solve {
    current: Option<(Analysis, Step)>,
}

/// What the next turn does.
enum Step {
    FlipBranches,
    PushIndexes,
}

impl Solve {
    pub fn turn(&mut self, evaluator: &mut Evaluator, analyser: &mut Analyser) -> Result<Turn> {
        let Some((mut analysis, step)) = self.current.take() else {
            let Some(window) = Window::take(evaluator, "solve", Testcase::is_notable) else {
                return Ok(Turn::Idle);
            };
            let mut analysis = Analysis::open(evaluator, window)?;
            analyser
                .carrier
                .learn_checksums(evaluator.executor.unmetered(), &mut analysis.sample)?;
            self.current = Some((analysis, Step::FlipBranches));
            return Ok(Turn::Prepared(WEIGHT));
        };
        analysis.resume(&mut evaluator.executor)?;
        let (executor, sample) = (evaluator.executor.unmetered(), &mut analysis.sample);
        let limit = (MAX_BYTES / analysis.input.len().max(1)).clamp(1, MAX_BRANCHES);
        let batch = Batch::from_iter(match step {
            Step::FlipBranches => analyser.carrier.flip_branches(executor, sample, limit)?,
            Step::PushIndexes => analyser.carrier.push_indexes(executor, sample)?,
        });
        evaluator.evaluate(&batch, &analysis.testcase)?;
        let has_room = analyser.for_detectors.len() < MAX_WAITING
            && analysis.input.len() <= MAX_WAITING_LENGTH;
        match step {
            Step::FlipBranches if analysis.sample.has_flips_left() => {
                self.current = Some((analysis, step))
            }
            Step::FlipBranches => self.current = Some((analysis, Step::PushIndexes)),
            Step::PushIndexes if batch.is_empty() || !has_room => {}
            Step::PushIndexes => analyser.for_detectors.push_back((batch, analysis.testcase)),
        }
        Ok(Turn::Worked(WEIGHT))
    }
}

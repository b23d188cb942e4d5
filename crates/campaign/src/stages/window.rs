//! The part of a large input that one analysis follows.
//!
//! A trace's markings take some hundred bytes of memory for each input byte, and a trace holds only the first few
//! million instructions. So only a window of the input is marked, and the trace starts where that is first read.

use std::ops::Range;
use std::sync::Arc;

use inscio_effort::Effort;
use inscio_engine::{LateStart, Shortcuts};

use crate::Result;
use crate::corpus::Testcase;
use crate::evaluator::Evaluator;
use crate::lock::lock;

/// The bytes of a window. An input of up to this many is analysed whole.
const WINDOW: usize = 16 << 10;
/// How many windows of a sample a task goes through.
const MAX_WINDOWS: usize = 8;
/// A trace holds about this much fuel in any case.
const TRACED_FUEL: Effort = 1_000_000;

/// A testcase, and which of its windows is meant.
#[derive(Clone)]
pub(super) struct Window {
    pub testcase: Arc<Testcase>,
    /// The first holds where it starts to differ from its parent, the second its end. The others are spread over it.
    pub number: usize,
}

impl Window {
    /// The next window of `testcase` for `task`.
    pub fn next_of(testcase: Arc<Testcase>, task: &'static str) -> Self {
        let windows = &mut lock(&testcase.learnt).windows;
        let at = windows.iter().position(|&(name, _)| name == task).unwrap_or_else(|| {
            windows.push((task, 0));
            windows.len() - 1
        });
        windows[at].1 += 1;
        Self { number: windows[at].1 - 1, testcase: testcase.clone() }
    }

    /// The same of the next testcase that `is_eligible`. A large sample comes up again, when no other testcase waits.
    pub fn take(
        evaluator: &Evaluator,
        task: &'static str,
        is_eligible: fn(&Testcase) -> bool,
    ) -> Option<Self> {
        let window = Self::next_of(evaluator.corpus.take_for(task, is_eligible)?, task);
        let Self { testcase, number } = &window;
        if testcase.entry.is_sample()
            && number + 1 < testcase.length().div_ceil(WINDOW).min(MAX_WINDOWS)
        {
            evaluator.corpus.put_back(task, testcase);
        }
        Some(window)
    }

    /// Where `input`, the testcase's bytes, first differs from its parent. That is what took it to new code.
    pub fn change(&self, evaluator: &Evaluator, input: &[u8]) -> Result<usize> {
        let parent = self
            .testcase
            .entry
            .parent
            .filter(|_| self.testcase.layer().is_none())
            .map(|at| evaluator.shared.queue.get(at).bytes())
            .transpose()?;
        Ok(parent.unwrap_or_default().iter().zip(input).take_while(|(old, new)| old == new).count())
    }

    /// Its offsets in `input`.
    pub fn range(&self, evaluator: &Evaluator, input: &[u8]) -> Result<Range<usize>> {
        let Some(last_start) = input.len().checked_sub(WINDOW) else { return Ok(0..input.len()) };
        let start = match self.number {
            0 => self.change(evaluator, input)?.saturating_sub(WINDOW / 4).min(last_start),
            1 => last_start,
            // The fractions 1/2, 1/4, 3/4, 1/8 and so on.
            later => {
                ((u128::from((later as u64 - 1).reverse_bits()) * last_start as u128) >> u64::BITS)
                    as usize
            }
        };
        Ok(start..start + WINDOW)
    }

    /// The shortcuts for analysing it, which the executor takes for the rest of this turn.
    pub fn shortcuts(&self, evaluator: &mut Evaluator, input: &Arc<[u8]>) -> Result<Shortcuts> {
        let (range, mut shortcuts) =
            (self.range(evaluator, input)?, evaluator.executor.planned_shortcuts());
        if range.len() == input.len() {
            return Ok(shortcuts);
        }
        if evaluator.executor.shortened_cost(&self.testcase) > TRACED_FUEL
            && self.testcase.layer().is_none()
            && let Some(shortener) = evaluator.executor.shortener()
        {
            let reads = shortener.reads(input)?;
            let first = reads
                .iter()
                .position(|it| it.bytes.start < range.end && range.start < it.bytes.end);
            let start = first.and_then(|at| LateStart::before_last(input.clone(), &reads[..=at]));
            shortcuts.start =
                start.filter(|start| start.fuel() > TRACED_FUEL / 4).or(shortcuts.start);
        }
        shortcuts.window = Some(range);
        evaluator.executor.take_shortcuts(&shortcuts);
        Ok(shortcuts)
    }
}

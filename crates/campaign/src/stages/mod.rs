//! The ways to make new inputs, among which a worker takes turns.

mod compare;
mod deflate;
mod guided;
mod havoc;
mod heap;
mod in_memory;
mod mutants;
mod placement;
mod plan;
mod repair;
mod rota;
mod solve;
mod strings;
mod subject;
mod survey;
mod sweep;
mod trim;

pub(crate) use self::heap::Heap;
use self::in_memory::{InMemory, Way};
use crate::runner::Runner;
use crate::shares::Claim;
use crate::{Error, Mode, Options, Result};

/// One way to make new inputs.
pub(crate) trait Stage {
    /// Its name in the queue's file names and in `fuzzer_stats`.
    fn name(&self) -> &'static str;

    /// Its share of a worker's time.
    fn claim(&self) -> Claim;

    /// About how many runs its first turn is worth. It waits until the others have had as much:
    /// early on, plain mutation finds the same things sooner.
    fn entry_fee(&self) -> u64 {
        0
    }

    /// How many times the length of its last turn the others get before its next.
    fn rest(&self) -> u64 {
        0
    }

    /// Does a little of its work: a batch of runs, or the analysis of one input.
    fn turn(&mut self, runner: &mut Runner) -> Result<Turn>;
}

/// What came of a turn.
pub(crate) enum Turn {
    Worked,
    /// It analysed an input, and its next turns reap what comes of that.
    Prepared,
    /// The stage has nothing to do until the queue grows.
    Idle,
}

/// Whether the user has asked for what only the snapshot executor can do.
pub(crate) fn need_snapshot(options: &Options) -> bool {
    matches!(options.mode, Mode::InPlace | Mode::Restore) || options.function.is_some()
}

/// The stages of the campaign's mode.
pub(crate) fn for_mode(runner: &mut Runner) -> Result<Vec<Box<dyn Stage>>> {
    let options = &runner.shared.options;
    let mode = options.mode;
    let can_inspect = runner.executor.inspector().is_some();
    if !can_inspect && need_snapshot(options) {
        return Err(Error::NeedsSnapshot);
    }
    let mut stages: Vec<Box<dyn Stage>> = match mode {
        Mode::InPlace => return Ok(vec![Box::new(InMemory::new(runner, &[Way::InPlace])?)]),
        Mode::Restore => return Ok(vec![Box::new(InMemory::new(runner, &[Way::Restore])?)]),
        Mode::Auto | Mode::Input => {
            vec![
                Box::new(havoc::Havoc::new(runner)),
                Box::new(sweep::Sweep::default()),
                Box::new(trim::Trim),
            ]
        }
    };
    if runner.shared.options.checks_heap && can_inspect {
        stages.push(Box::new(Heap::new()));
    }
    if mode == Mode::Auto {
        stages.push(Box::new(deflate::Deflate::new()));
        stages.push(Box::new(strings::Strings::default()));
    }
    if mode == Mode::Auto && can_inspect {
        stages.push(Box::new(compare::Compare::default()));
        stages.push(Box::new(repair::Repair::new()));
        stages.push(Box::new(guided::Guided::default()));
        stages.push(Box::new(InMemory::new(runner, &[Way::InPlace, Way::Restore])?));
        stages.push(Box::new(solve::Solve));
    }
    Ok(stages)
}

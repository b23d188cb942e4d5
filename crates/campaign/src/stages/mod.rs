//! The ways to make new inputs, among which a worker takes turns.
//!
//! A stage is a struct with a method `turn`, which does a few milliseconds of work: one batch of runs,
//! or the analysis of one input. [`for_mode`] lists the stages, and hands each the parts of the worker
//! that it uses.

mod analysis;
mod compare;
mod deflate;
mod edit_list;
mod havoc;
mod heap;
mod in_memory;
mod placement;
mod reach;
mod repair;
mod rotation;
mod solve;
mod strings;
mod sweep;
mod taint;
mod trim;
mod turn;

pub(crate) use self::analysis::Analyser;
pub(crate) use self::in_memory::find_function;
use self::in_memory::{InMemory, Way};
pub(crate) use self::turn::Turn;
use crate::evaluator::Evaluator;
use crate::mutator::Mutator;
use crate::scheduler::Scheduler;
use crate::{Mode, Result};

/// The parts of a worker.
pub(crate) struct Worker {
    pub evaluator: Evaluator,
    pub mutator: Mutator,
    pub scheduler: Scheduler,
    pub analyser: Analyser,
}

type TakeTurn = Box<dyn FnMut(&mut Worker) -> Result<Turn>>;

/// One way to make new inputs.
pub(crate) struct Stage {
    /// Its name in the queue's file names and in `fuzzer_stats`.
    pub name: &'static str,
    /// About how many runs its first turn costs. It waits until the others have had as much, since
    /// early on plain mutation finds the same things sooner.
    pub start_cost: u64,
    pub turn: TakeTurn,
}

/// The stages of the campaign's mode, as far as the worker's executor allows them.
pub(crate) fn for_mode(evaluator: &mut Evaluator) -> Vec<Stage> {
    let can_inspect = evaluator.executor.inspector().is_some();
    let options = &evaluator.shared.options;
    let is_auto = options.mode == Mode::Auto;
    let mut stages = Vec::new();
    let mut add = |name, start_cost, turn: TakeTurn| stages.push(Stage { name, start_cost, turn });

    if is_auto || options.mode == Mode::Input {
        let (mut havoc, mut sweep) =
            (havoc::Havoc::new(&evaluator.corpus), sweep::Sweep::default());
        add(
            "havoc",
            0,
            Box::new(move |w| havoc.turn(&mut w.evaluator, &mut w.mutator, &mut w.scheduler)),
        );
        add("sweep", 0, Box::new(move |w| sweep.turn(&mut w.evaluator)));
        add("trim", 0, Box::new(|w| trim::turn(&mut w.evaluator)));
        if options.checks_heap && can_inspect {
            let mut heap = heap::Heap::default();
            add(
                "heap",
                0,
                Box::new(move |w| heap.turn(&mut w.evaluator, &mut w.mutator, &mut w.analyser)),
            );
        }
    }
    if is_auto {
        let (mut deflate, mut strings) = (deflate::Deflate::default(), strings::Strings::default());
        add("deflate", 0, Box::new(move |w| deflate.turn(&mut w.evaluator, &mut w.mutator)));
        add("strings", 500, Box::new(move |w| strings.turn(&mut w.evaluator, &mut w.mutator)));
    }
    if is_auto && can_inspect {
        let mut compare = compare::Compare::default();
        let (mut repair, mut taint) = (repair::Repair::default(), taint::TaintStage::default());
        add(
            "compare",
            200,
            Box::new(move |w| compare.turn(&mut w.evaluator, &mut w.mutator.random)),
        );
        add(
            "repair",
            1000,
            Box::new(move |w| repair.turn(&mut w.evaluator, &mut w.mutator, &mut w.analyser)),
        );
        add(
            "taint",
            1500,
            Box::new(move |w| taint.turn(&mut w.evaluator, &mut w.mutator, &mut w.analyser)),
        );
    }
    if options.mode != Mode::Input && can_inspect {
        let mut stage = InMemory::new(match options.mode {
            Mode::InPlace => &[Way::InPlace],
            Mode::Restore => &[Way::Restore],
            _ => &[Way::InPlace, Way::Restore],
        });
        let start_cost = if options.function.is_some() { 0 } else { 3000 };
        add(
            "in-memory",
            start_cost,
            Box::new(move |w| {
                stage.turn(&mut w.evaluator, &mut w.mutator, &mut w.analyser.carrier)
            }),
        );
    }
    if is_auto && can_inspect {
        add("solve", 5000, Box::new(|w| solve::turn(&mut w.evaluator, &mut w.analyser.carrier)));
    }
    stages
}

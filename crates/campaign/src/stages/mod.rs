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
mod overruns;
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
pub(crate) use self::turn::Turn;
use crate::evaluator::Evaluator;
use crate::mutator::Mutator;
use crate::scheduler::Scheduler;
use crate::{Mode, Result};

/// The parts of a worker, as it lends them for one turn.
pub(crate) struct Parts<'a> {
    pub evaluator: &'a mut Evaluator,
    pub mutator: &'a mut Mutator,
    pub scheduler: &'a mut Scheduler,
    pub analyser: &'a mut Analyser,
}

type TakeTurn = Box<dyn FnMut(Parts) -> Result<Turn>>;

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
        let mut havoc = havoc::Havoc::new(&evaluator.corpus);
        let (mut sweep, mut heap) = (sweep::Sweep::default(), heap::Heap::default());
        add("havoc", 0, Box::new(move |p| havoc.turn(p.evaluator, p.mutator, p.scheduler)));
        add("sweep", 0, Box::new(move |p| sweep.turn(p.evaluator)));
        add("trim", 0, Box::new(|p| trim::turn(p.evaluator)));
        if options.checks_heap && can_inspect {
            add("heap", 0, Box::new(move |p| heap.turn(p.evaluator, p.mutator, p.analyser)));
        }
    }
    if is_auto {
        let (mut deflate, mut strings) = (deflate::Deflate::default(), strings::Strings::default());
        add("deflate", 0, Box::new(move |p| deflate.turn(p.evaluator, p.mutator)));
        add("strings", 500, Box::new(move |p| strings.turn(p.evaluator, p.mutator)));
    }
    if is_auto && can_inspect {
        let mut compare = compare::Compare::default();
        let (mut repair, mut taint) = (repair::Repair::default(), taint::TaintStage::default());
        add("compare", 200, Box::new(move |p| compare.turn(p.evaluator, &mut p.mutator.random)));
        add("repair", 1000, Box::new(move |p| repair.turn(p.evaluator, p.mutator, p.analyser)));
        add("taint", 1500, Box::new(move |p| taint.turn(p.evaluator, p.mutator, p.analyser)));
    }
    if options.mode != Mode::Input && can_inspect {
        let mut stage = in_memory::InMemory::default();
        let cost = if options.function.is_some() { 0 } else { 3000 };
        add("in-memory", cost, Box::new(move |p| stage.turn(p.evaluator, p.mutator, p.analyser)));
    }
    if is_auto && can_inspect {
        add("solve", 5000, Box::new(|p| solve::turn(p.evaluator, p.analyser)));
    }
    stages
}

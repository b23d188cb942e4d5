//! The ways to make new inputs, among which a worker takes turns.
//!
//! A stage is a struct with a method `turn`, which does a few milliseconds of work: one batch of runs,
//! or the analysis of one input. [`for_mode`] lists the stages, and hands each the parts of the worker
//! that it uses.

mod aim;
mod analysis;
mod buffers;
mod compare;
mod custom;
mod edges;
mod edit_list;
mod grammar;
mod havoc;
mod heap;
mod in_memory;
mod overruns;
mod placement;
mod reach;
mod repair;
mod rotation;
mod shortcuts;
mod solve;
mod strings;
mod structure;
mod sweep;
mod taint;
mod team;
mod trim;
mod turn;
mod window;

use self::analysis::Analyser;
pub(crate) use self::shortcuts::Planning;
pub(crate) use self::team::Team;
use self::turn::Turn;
use crate::evaluator::Evaluator;
use crate::mutator::Mutator;
use crate::scheduler::Scheduler;
use crate::{Mode, Result};

const HAVOC: &str = "havoc";
const WHOLE: &str = "whole";

/// The parts of a worker, as it lends them for one turn.
struct Parts<'a> {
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
    /// It waits until the campaign has made this many runs, since early on plain mutation finds the same things sooner.
    pub first_run: u64,
    /// Whether its first turn takes a trace, which it must then pay for in advance.
    pub traces: bool,
    turn: TakeTurn,
}

impl Stage {
    /// One that keeps `state` between its turns.
    fn new<T: 'static>(
        name: &'static str,
        first_run: u64,
        mut state: T,
        turn: fn(&mut T, Parts) -> Result<Turn>,
    ) -> Self {
        Self {
            name,
            first_run,
            traces: false,
            turn: Box::new(move |parts| turn(&mut state, parts)),
        }
    }

    fn tracing(self) -> Self {
        Self { traces: true, ..self }
    }
}

/// The stages of the campaign's mode, as far as the worker's executor allows them.
pub(crate) fn for_mode(evaluator: &mut Evaluator) -> Vec<Stage> {
    let (can_inspect, shared) =
        (evaluator.executor.inspector().is_some(), evaluator.shared.clone());
    let (options, mut stages) = (&shared.options, Vec::new());
    if matches!(options.mode, Mode::Auto | Mode::Input) {
        stages = for_any_bytes(evaluator);
    }
    if shared.aim.get().is_some() {
        let edits = !stages.is_empty() && !options.only_custom_mutators;
        let aim = Stage::new(aim::NAME, 0, aim::Aimed::new(edits), |it, p| {
            it.turn(p.evaluator, p.mutator, p.analyser)
        });
        stages.insert(0, aim);
    }
    if !evaluator.mutators.is_empty() {
        stages.push(Stage::new(custom::NAME, 0, custom::Custom::default(), |it, p| {
            it.turn(p.evaluator, p.mutator)
        }));
        if options.only_custom_mutators {
            stages.retain(|stage| ["trim", "heap", aim::NAME, custom::NAME].contains(&stage.name));
            return stages;
        }
    }
    if options.mode == Mode::Auto {
        let buffers = buffers::Buffers::default();
        stages.push(Stage::new("buffers", 100, buffers, |it, p| {
            it.turn(p.evaluator, &mut p.mutator.random)
        }));
    }
    if options.mode == Mode::Auto && can_inspect {
        let planner = shortcuts::Planner::default();
        stages.extend([
            Stage::new("shortcuts", 0, planner, |it, p| it.turn(p.evaluator)),
            Stage::new(WHOLE, 0, havoc::Havoc::new(&evaluator.corpus), |it, p| {
                it.whole_turn(p.evaluator, p.mutator, p.scheduler)
            }),
        ]);
    }
    if options.mode != Mode::Input && can_inspect {
        let stage = Stage::new("in-memory", 9000, in_memory::InMemory::default(), |it, p| {
            it.turn(p.evaluator, p.mutator, p.analyser)
        });
        stages.push(if options.names_functions() {
            Stage { first_run: 0, ..stage }
        } else {
            stage.tracing()
        });
    }
    stages
}

/// The stages that work alike on inputs and on buffers.
fn for_any_bytes(evaluator: &mut Evaluator) -> Vec<Stage> {
    let (can_inspect, options) =
        (evaluator.executor.inspector().is_some(), &evaluator.shared.options);
    // Trimming goes first, so that a long sample has short copies from the start.
    let mut stages = vec![
        Stage::new("trim", 0, trim::Trim::default(), |it, p| it.turn(p.evaluator)),
        Stage::new(HAVOC, 0, havoc::Havoc::new(&evaluator.corpus), |it, p| {
            it.turn(p.evaluator, p.mutator, p.scheduler)
        }),
        Stage::new("sweep", 0, sweep::Sweep::default(), |it, p| it.turn(p.evaluator)),
    ];
    if options.checks_heap && can_inspect {
        stages.push(Stage::new("heap", 0, heap::Heap::default(), |it, p| {
            it.turn(p.evaluator, p.mutator, p.analyser)
        }));
    }
    if options.mode == Mode::Auto {
        stages.push(Stage::new("strings", 1000, strings::Strings::default(), |it, p| {
            it.turn(p.evaluator, p.mutator)
        }));
        stages.push(Stage::new("structure", 100, structure::Structure::default(), |it, p| {
            it.turn(p.evaluator, p.mutator)
        }));
    }
    if let Some(grammar) = evaluator.shared.grammar.clone() {
        stages.push(Stage::new("grammar", 0, grammar::Generator::new(grammar), |it, p| {
            it.turn(p.evaluator, p.mutator)
        }));
    }
    if options.mode == Mode::Auto && can_inspect {
        stages.extend([
            Stage::new("compare", 500, compare::Compare::default(), |it, p| {
                it.turn(p.evaluator, &mut p.mutator.random)
            }),
            Stage::new("repair", 3000, repair::Repair::default(), |it, p| {
                it.turn(p.evaluator, p.mutator, p.analyser)
            })
            .tracing(),
            Stage::new("taint", 4000, taint::TaintStage::default(), |it, p| {
                it.turn(p.evaluator, p.mutator, p.analyser)
            })
            .tracing(),
            Stage::new("solve", 15_000, solve::Solve::default(), |it, p| {
                it.turn(p.evaluator, p.analyser)
            })
            .tracing(),
        ]);
    }
    stages
}

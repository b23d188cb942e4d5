//! The method itself: mutate marked data where the best-ranked functions read it, behind any
//! decoding and validation, and carry what that finds back to a real input.
//!
//! A visit to one good sample takes many turns. The first traces the sample and chooses the points to
//! mutate at. Each later one either fuzzes at the next point, or carries one discovery back.

mod carry;
mod choice;
mod fuzz;
mod points;
mod score;

use std::collections::VecDeque;
use std::sync::Arc;

use inscio_effort::{self as effort, Effort, MILLISECOND};
use inscio_sync::Share;

use self::carry::CarryBack;
use self::choice::FunctionChoice;
use self::fuzz::{Results, fuzz_in_memory};
use self::points::Point;
use self::score::HaltingRule;
use super::analysis::{Analyser, Analysis};
use super::reach::Reach;
use super::turn::Turn;
use super::window::Window;
use crate::corpus::{Corpus, Testcase};
use crate::evaluator::Evaluator;
use crate::lock::lock;
use crate::mutator::Mutator;
use crate::random::Random;
use crate::time_shares::Weight;
use crate::{Error, Event, Focus, Mode, Result};

const WEIGHT: Weight = Weight { max: 2.0, min: 0.05 };
/// With `--function`, the stage gets its full share whatever it finds.
const CHOSEN_WEIGHT: Weight = Weight { min: WEIGHT.max, ..WEIGHT };

/// After this much effort no further way to carry a discovery back is begun.
const CARRYING_EFFORT: Effort = 300 * MILLISECOND;
const CRASH_CARRYING_EFFORT: Effort = 1500 * MILLISECOND;

#[derive(Default)]
pub(super) struct InMemory {
    choice: FunctionChoice,
    carry: CarryBack,
    /// Only the modes `in-place` and `restore` follow the rule; `auto` keeps whatever reaches new code.
    rule: Option<HaltingRule>,
    visit: Option<Visit>,
    /// The position of the testcase that was last gone back to, when no new one waited.
    cursor: usize,
    /// Visits in a row that offered no place to mutate.
    empty_visits: usize,
}

/// What is left to do for one good sample.
struct Visit {
    sample: Analysis,
    points: VecDeque<Point>,
    /// How many points it began with.
    places: usize,
    /// The last point's, while it has discoveries to carry back.
    results: Option<Results>,
    was_fuzzed: bool,
}

impl InMemory {
    pub fn turn(
        &mut self,
        evaluator: &mut Evaluator,
        mutator: &mut Mutator,
        Analyser { carrier, .. }: &mut Analyser,
    ) -> Result<Turn> {
        let weight =
            if evaluator.shared.options.names_functions() { CHOSEN_WEIGHT } else { WEIGHT };
        let Some(mut visit) = self.visit.take() else {
            let Some(testcase) = self.next_testcase(&evaluator.corpus) else {
                return Ok(Turn::Idle);
            };
            self.visit = self.begin_visit(evaluator, &mut mutator.random, testcase)?;
            return Ok(Turn::Prepared(weight));
        };
        visit.sample.resume(&mut evaluator.executor)?;
        if let Some(results) = &mut visit.results
            && let Some(discovery) = results.discoveries.pop_front()
        {
            // Only a real input can enter the corpus or confirm a crash.
            let sample = &mut visit.sample;
            let limit = if discovery.outcome.status.is_clean() {
                CARRYING_EFFORT
            } else {
                CRASH_CARRYING_EFFORT
            };
            let carry = || self.carry.carry_back(evaluator, carrier, sample, results, &discovery);
            let is_real = effort::within(limit, carry)?;
            results.note_carried(is_real);
        } else if let Some(point) = visit.points.pop_front() {
            let (shared, input) = (evaluator.shared.clone(), &visit.sample.input);
            let (function, rank) = (point.function.clone(), point.rank);
            let places = (visit.places - visit.points.len(), visit.places);
            lock(&shared.progress).focus = Some(Focus { function, rank, places });
            let is_wanted = |fault: &_| self.carry.wants(&shared.findings, fault);
            visit.results = fuzz_in_memory(evaluator, mutator, input, point, self.rule, is_wanted)?;
            visit.was_fuzzed |= visit.results.is_some();
            if visit.results.as_ref().is_some_and(|results| results.reached_halting_point) {
                visit.points.clear();
            }
        } else {
            return self.end_visit(evaluator, visit.was_fuzzed).map(|()| Turn::Worked(weight));
        }
        self.visit = Some(visit);
        Ok(Turn::Worked(weight))
    }

    /// The next good sample; `None` if that is too slow as yet.
    fn next_testcase(&mut self, corpus: &Corpus) -> Option<Arc<Testcase>> {
        let testcase = corpus.take_for("in-memory", Testcase::is_notable).unwrap_or_else(|| {
            self.cursor = (self.cursor + 1) % corpus.len();
            corpus.get(self.cursor)
        });
        corpus.can_afford(&testcase).then_some(testcase)
    }

    /// Takes its taint, and the best-ranked functions that it reaches.
    fn begin_visit(
        &mut self,
        evaluator: &mut Evaluator,
        random: &mut Random,
        testcase: Arc<Testcase>,
    ) -> Result<Option<Visit>> {
        let sample = Analysis::open(evaluator, Window::next_of(testcase, "in-memory"))?;
        let Some(reach) = Reach::of(evaluator, &sample.input, points::TAINT)? else {
            return Ok(None);
        };
        if self.rule.is_none() && evaluator.shared.options.mode != Mode::Auto {
            self.rule = HaltingRule::establish(evaluator, &reach)?;
        }
        let shared = &evaluator.shared;
        let functions = match shared.aim.get().filter(|_| shared.options.names_functions()) {
            Some(aim) => {
                aim.named().filter_map(|(path, entry)| reach.code.named(path, entry)).collect()
            }
            None => reach.best_functions(),
        };
        let share = lock(&shared.progress).cluster.map_or(Share::ALONE, |it| it.share);
        let points = self.choice.best_points(functions, &reach, share, shared.options.mode, random);
        Ok(Some(Visit { sample, places: points.len(), points, results: None, was_fuzzed: false }))
    }

    /// With no other stage to change the corpus, two rounds of it with nothing to mutate are final.
    fn end_visit(&mut self, evaluator: &Evaluator, was_fuzzed: bool) -> Result<()> {
        self.empty_visits = if was_fuzzed { 0 } else { self.empty_visits + 1 };
        let (shared, options) = (&evaluator.shared, &evaluator.shared.options);
        if self.empty_visits <= 2 * (evaluator.corpus.len() + 1) || shared.should_stop() {
            return Ok(());
        }
        let function = options.named_functions().map(String::from).reduce(|a, b| a + " or " + &b);
        let error = Error::NothingToMutate { mode: options.mode, function };
        if options.mode != Mode::Auto {
            return Err(error);
        }
        if options.names_functions() {
            shared.tell_once("unreached", || Event::Warning(error.to_string()));
        }
        Ok(())
    }
}

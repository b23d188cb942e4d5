//! Runs under the detectors: every testcase once, and then mutants of the bytes that reach a size
//! or an index. Such a mutant seldom reaches new code, so no other stage would keep it.

use std::sync::Arc;
use std::time::Duration;

use inscio_effort::{self as effort, Effort, MILLISECOND};
use inscio_engine::{Batch, Status};
use inscio_taint::{MarkedInstruction, Relation};
use rustc_hash::FxHashSet;

use super::analysis::{Analyser, Analysis};
use super::edit_list::EditList;
use super::overruns::Overruns;
use super::placement;
use super::reach::Reach;
use super::rotation::Rotation;
use super::turn::Turn;
use super::window::Window;
use crate::corpus::{RUN_OVERHEAD, Testcase};
use crate::edits::Edit;
use crate::evaluator::Evaluator;
use crate::heap_check::{Checking, HeapCheck, Purpose, note_checked};
use crate::lock::lock;
use crate::mutator::Mutator;
use crate::{Mode, Result};

/// Starting the checker takes about a tenth of this.
const FIRST_TURN: Effort = 300 * MILLISECOND;
/// A program that takes longer than the first to start takes far longer under the detectors. For what it takes more, the
/// other stages first get so many times as much.
const USUAL_START: Effort = 200 * MILLISECOND;
const START_FACTOR: Effort = 60;
/// Wine boots before the program starts, and not under the detectors.
const USUAL_WINE_START: Effort = 5000 * MILLISECOND;
/// After a turn, the other stages get this many times its length: more if it only went back to a
/// testcase that it has been through, or worked on a buffer.
const REST: u64 = 7;
const LONG_REST: u64 = 30;
/// The worker waits this long for the detectors, and then goes on beside them.
const PATIENCE: Duration = Duration::from_millis(100);
/// While new testcases wait, pushing overruns gets one part in this many of the stage's effort.
const PUSH_SHARE: Effort = 4;
const MIN_BATCH: usize = 8;
/// A first visit tries no more edits than this, of no more bytes.
const MAX_EDITS: usize = 1024;
const MAX_FOCUS: usize = 256;
/// A value that more bytes than this decide is no field of the input.
const MAX_INTEGER_LENGTH: u64 = 8;
const TAINT: inscio_taint::Options<'static> =
    inscio_taint::Options { addresses: false, comparisons: 2, ..inscio_taint::Options::TOTALS };

#[derive(Default)]
pub(super) struct Heap {
    /// What the checker has been given, and when.
    pending: Option<(Checking, Work, Effort)>,
    rotation: Rotation,
    current: Option<Visit>,
    overruns: Overruns,
    /// That of all its turns, and of those that have pushed an overrun.
    effort: Effort,
    push_effort: Effort,
}

/// Inputs for the detectors.
struct Work {
    inputs: Inputs,
    purpose: Purpose,
    rest: u64,
}

enum Inputs {
    Testcases(Vec<Arc<Testcase>>),
    Mutants { batch: Batch, parent: Arc<Testcase>, pushes_overrun: bool },
}

type IsEligible = fn(&Testcase) -> bool;

struct Visit {
    analysis: Analysis,
    edits: EditList,
    focus: Arc<[u32]>,
    rest: u64,
}

impl Heap {
    pub fn turn(
        &mut self,
        evaluator: &mut Evaluator,
        mutator: &mut Mutator,
        analyser: &mut Analyser,
    ) -> Result<Turn> {
        let started = effort::now();
        let is_windows = evaluator.shared.options.target.platform.wine().is_some();
        let usual = if is_windows { USUAL_WINE_START } else { USUAL_START };
        let first_turn = FIRST_TURN + evaluator.start_effort.saturating_sub(usual) * START_FACTOR;
        if let Some((checking, work, started)) = self.pending.take() {
            return self.finish(evaluator, checking, work, started, Duration::ZERO);
        } else if evaluator.heap_check.works == Some(false) || started < first_turn {
            return Ok(Turn::Idle);
        }
        let is_lent = evaluator.confirmer.is_heap_checker_lent();
        if evaluator.heap_check.works.is_none() && !evaluator.is_on_buffers() {
            let time =
                HeapCheck::start(evaluator, if is_lent { Duration::ZERO } else { PATIENCE })?;
            return Ok(time.map_or(Turn::Idle, |time| rest(evaluator, started, time, REST)));
        } else if is_lent || evaluator.heap_check.works.is_none() {
            return Ok(Turn::Idle);
        }
        if let Some(work) = self.next_work(evaluator, mutator, analyser)? {
            let (inputs, limits) = match &work.inputs {
                Inputs::Testcases(all) => {
                    let inputs = all.iter().map(|it| it.input()).collect::<Result<_>>()?;
                    (inputs, evaluator.executor.limits.generous)
                }
                Inputs::Mutants { batch, parent, .. } => {
                    evaluator.executor.select(parent)?;
                    let inputs = batch
                        .iter()
                        .map(|it| evaluator.executor.real_input(it))
                        .collect::<Result<_>>()?;
                    (inputs, evaluator.executor.current_limits())
                }
            };
            let checking = Checking::begin(evaluator, inputs, limits, work.purpose);
            return self.finish(evaluator, checking, work, started, PATIENCE);
        } else if evaluator.shared.options.mode != Mode::Auto {
            return Ok(Turn::Idle);
        }
        self.current = self.visit(evaluator, analyser)?;
        self.effort += effort::now() - started;
        Ok(Turn::Rests((effort::now() - started) * REST))
    }

    fn next_work(
        &mut self,
        evaluator: &mut Evaluator,
        mutator: &mut Mutator,
        analyser: &mut Analyser,
    ) -> Result<Option<Work>> {
        // The buffers' own inputs are in the queue, and are checked there.
        let is_push_due = self.overruns.has_work() && self.push_effort * PUSH_SHARE < self.effort;
        if let Some((batch, parent)) = analyser.for_detectors.pop_front() {
            let inputs = Inputs::Mutants { batch, parent, pushes_overrun: false };
            Ok(Some(Work { inputs, purpose: Purpose::Whole, rest: REST }))
        } else if let Some(work) =
            (!is_push_due && !evaluator.is_on_buffers()).then(|| new_testcases(evaluator)).flatten()
        {
            Ok(Some(work))
        } else if let Some((batch, parent)) =
            self.overruns.next_batch(evaluator, mutator, analyser)?
        {
            let inputs = Inputs::Mutants { batch, parent, pushes_overrun: true };
            Ok(Some(Work { inputs, purpose: Purpose::Quick, rest: REST }))
        } else {
            let visit = self.current.take();
            visit.map(|visit| self.mutants(evaluator, mutator, analyser, visit)).transpose()
        }
    }

    /// Takes in the runs of `work`, if they are over within `patience`.
    fn finish(
        &mut self,
        evaluator: &mut Evaluator,
        checking: Checking,
        work: Work,
        started: Effort,
        patience: Duration,
    ) -> Result<Turn> {
        let resumed = if patience.is_zero() { effort::now() } else { started };
        let Some(checked) = checking.finish(evaluator, patience)? else {
            self.pending = Some((checking, work, started));
            return Ok(Turn::Idle);
        };
        let spent = effort::now() - started;
        self.effort += spent;
        match &work.inputs {
            Inputs::Testcases(testcases) => {
                for (testcase, run) in testcases.iter().zip(&checked.runs) {
                    note_checked(evaluator, testcase, run);
                    self.overruns.note(&testcase.bytes()?, run, testcase);
                }
            }
            Inputs::Mutants { batch, parent, pushes_overrun } => {
                self.push_effort += if *pushes_overrun { spent } else { 0 };
                let runs = || batch.iter().zip(&checked.runs);
                runs().for_each(|(input, run)| self.overruns.note(input, run, parent));
                let crashed = runs().filter(|(_, run)| matches!(run.status, Status::Crashed(_)));
                evaluator.executor.select(parent)?;
                // The crash may lie in what a batch's runs leave out.
                for (input, _) in crashed {
                    let outcome = evaluator.executor.run(input)?;
                    evaluator.judge(input, &outcome, parent)?;
                }
            }
        }
        Ok(rest(evaluator, resumed, checked.time, work.rest))
    }

    fn visit(
        &mut self,
        evaluator: &mut Evaluator,
        analyser: &mut Analyser,
    ) -> Result<Option<Visit>> {
        if evaluator.shared.options.only_custom_mutators {
            return Ok(None);
        }
        let Some(testcase) = self.rotation.next(&evaluator.corpus, "heap mutants") else {
            return Ok(None);
        };
        // Its mutants would mostly repeat a misuse that it has, unless the samples have that too.
        let is_sound =
            lock(&testcase.learnt).heap_errors <= Some(evaluator.heap_check.usual_errors);
        self.rotation.record(&testcase, is_sound);
        if !is_sound {
            return Ok(None);
        }
        let mut analysis =
            Analysis::open(evaluator, Window { testcase: testcase.clone(), number: 0 })?;
        if analyser.are_checksums_common() {
            analyser.learn_checksums(&mut evaluator.executor, &mut analysis)?;
        }
        let (input, known) = (analysis.input.clone(), lock(&testcase.learnt).size_offsets.clone());
        let (focus, edits, rest) = match known {
            Some(focus) => (focus, Vec::new(), LONG_REST),
            None => {
                let reach = Reach::of(evaluator, &input, TAINT)?;
                let focus = reach.as_ref().map(size_offsets).unwrap_or_default();
                let learnt = &mut *lock(&testcase.learnt);
                // The search for chunks goes by these too.
                (learnt.size_offsets, learnt.chunks) = (Some(focus.clone()), None);
                let edits = edits(&input, &focus);
                (focus, edits, REST)
            }
        };
        let edits = EditList::new(input, edits, evaluator.executor.effort_per_run(&testcase));
        Ok(Some(Visit { analysis, edits, focus, rest }))
    }

    fn mutants(
        &mut self,
        evaluator: &mut Evaluator,
        mutator: &mut Mutator,
        analyser: &mut Analyser,
        mut visit: Visit,
    ) -> Result<Work> {
        let Visit { analysis, edits, focus, rest } = &mut visit;
        // A visit ends with a batch of random mutants.
        let (is_last, rest, parent) = (edits.is_done(), *rest, analysis.testcase.clone());
        // The detectors take real inputs only, so a buffer's batch is no larger than others.
        let executor = &evaluator.executor;
        let mut room =
            0..executor.batch_size_at(executor.effort_per_real_run(&parent)).max(MIN_BATCH);
        let batch = analyser.repaired_batch(evaluator, analysis, |mutant| {
            if room.next().is_none() {
                return Ok(false);
            } else if !is_last {
                return Ok(edits.apply_next(mutant));
            }
            let resizes = mutator.random.one_in(2);
            mutator.mutate_lightly(&analysis.input, focus, resizes, mutant).map(|()| true)
        })?;
        self.current = (!is_last).then_some(visit);
        let batch = evaluator.mended(&batch, &parent)?.unwrap_or(batch);
        let inputs = Inputs::Mutants { batch, parent, pushes_overrun: false };
        Ok(Work { inputs, purpose: Purpose::Whole, rest })
    }
}

/// The end of a turn that began at `started`, and took in runs for which the checker needed `time`.
fn rest(evaluator: &mut Evaluator, started: Effort, time: Duration, factor: u64) -> Turn {
    // For that long it had half of the worker's core, and the other stages had the other half.
    let beside =
        if effort::is_counted() { Duration::ZERO } else { time.saturating_sub(PATIENCE) / 2 };
    evaluator.time_beside += beside;
    let factor = if evaluator.is_on_buffers() { factor.max(LONG_REST) } else { factor };
    Turn::Rests((effort::now() - started) * factor + beside.as_nanos() as Effort * (factor - 1))
}

/// A batch of testcases that no worker has checked. One that has only new counts of known edges is looked at for unset
/// values once no unchecked one waits.
fn new_testcases(evaluator: &Evaluator) -> Option<Work> {
    let tasks: [(_, IsEligible, _); 3] = [
        ("heap", |it| it.is_notable() && is_unchecked(it), Purpose::Whole),
        ("heap quickly", |it| !it.is_notable() && is_unchecked(it), Purpose::Quick),
        ("unset", |it| !it.is_notable(), Purpose::Whole),
    ];
    tasks.into_iter().find_map(|(task, is_eligible, purpose)| {
        let testcases = take_batch(evaluator, task, is_eligible);
        (!testcases.is_empty()).then_some(Work {
            inputs: Inputs::Testcases(testcases),
            purpose,
            rest: REST,
        })
    })
}

fn is_unchecked(testcase: &Testcase) -> bool {
    lock(&testcase.learnt).heap_errors.is_none()
}

/// About a millisecond's worth of the testcases that are not yet taken for `task`.
fn take_batch(
    evaluator: &Evaluator,
    task: &'static str,
    is_eligible: IsEligible,
) -> Vec<Arc<Testcase>> {
    let (mut testcases, mut effort) = (Vec::new(), 0);
    while effort < MILLISECOND
        && let Some(testcase) = evaluator.corpus.take_for(task, is_eligible)
    {
        effort += testcase.cost() + RUN_OVERHEAD;
        testcases.push(testcase);
    }
    testcases
}

/// The offsets of the bytes that reach an allocation's size, then an index, then a bound.
fn size_offsets(reach: &Reach) -> Arc<[u32]> {
    let allocates = |marked: &&MarkedInstruction| {
        let function = reach.code.function_at(marked.address());
        function.is_some_and(|(_, function)| function.label().ends_with("alloc"))
    };
    let instructions = &reach.taint.instructions;
    let sizes = instructions.iter().filter(allocates).flat_map(|marked| &marked.registers);
    let indexes = instructions.iter().flat_map(MarkedInstruction::address_inputs);
    let fields =
        sizes.map(|(_, input)| input).chain(indexes).flat_map(|input| input.value.iter().cloned());
    let fields = fields.filter(|field| field.end - field.start <= MAX_INTEGER_LENGTH).flatten();
    let bounds = reach.taint.comparisons.iter().filter(|test| test.relation == Relation::Order);
    let bounds = bounds
        .flat_map(|test| &test.operands)
        .filter_map(|operand| placement::field(&reach.taint, operand))
        .flatten();
    let mut seen = FxHashSet::default();
    let offsets = fields.map(|offset| offset as u32).chain(bounds.map(|offset| offset as u32));
    offsets.filter(|&offset| seen.insert(offset)).take(MAX_FOCUS).collect()
}

/// Values for each byte of `focus`: first those near its own and near a power of two.
fn edits(input: &[u8], focus: &[u32]) -> Vec<Edit> {
    enum Change {
        Add(i8),
        Set(u8),
    }
    let steps = [1, -1, 2, -2].map(Change::Add).into_iter();
    let powers = (0..=8).flat_map(|bit| [0, -1, 1].map(|near| ((1 << bit) + near) as u8));
    let edits = steps.chain(powers.chain(0..=u8::MAX).map(Change::Set)).flat_map(|change| {
        focus.iter().filter_map(move |&at| {
            let old = *input.get(at as usize)?;
            let new = match change {
                Change::Add(step) => old.wrapping_add_signed(step),
                Change::Set(value) => value,
            };
            Some(Edit::overwrite(input, at as usize, &[new]))
        })
    });
    edits.take(MAX_EDITS).collect()
}

//! Runs under the detectors: every testcase once, and then mutants of the bytes that reach a size
//! or an index. Such a mutant seldom reaches new code, so no other stage would keep it.

use std::sync::Arc;

use iced_x86::Register;
use inscio_effort::{self as effort, Effort, MILLISECOND};
use inscio_engine::heap::CheckedRun;
use inscio_engine::{Batch, Limits, Status};
use inscio_taint::{MarkedInstruction, Relation};
use rustc_hash::FxHashSet;

use super::analysis::{Analyser, Analysis};
use super::edit_list::EditList;
use super::overruns::Overruns;
use super::placement;
use super::reach::Reach;
use super::rotation::Rotation;
use super::turn::Turn;
use crate::corpus::{RUN_OVERHEAD, Testcase};
use crate::edits::Edit;
use crate::evaluator::Evaluator;
use crate::heap_check::{HeapCheck, check_heap, check_quickly, note_checked};
use crate::lock::lock;
use crate::mutator::Mutator;
use crate::{Mode, Result};

/// Starting the checker takes about a tenth of this.
const FIRST_TURN: Effort = 300 * MILLISECOND;
/// After a turn, the other stages get this many times its length: more if it only went back to a
/// testcase that it has been through.
const REST: u64 = 7;
const LONG_REST: u64 = 30;
/// While new testcases wait, pushing overruns gets one part in this many of the stage's effort.
const PUSH_SHARE: Effort = 4;
/// A first visit tries no more edits than this, of no more bytes.
const MAX_EDITS: usize = 1024;
const MAX_FOCUS: usize = 256;
/// A value that more bytes than this decide is no field of the input.
const MAX_INTEGER_LENGTH: u64 = 8;
const TAINT: inscio_taint::Options<'static> =
    inscio_taint::Options { addresses: false, comparisons: 2, ..inscio_taint::Options::TOTALS };

type Check = fn(&mut Evaluator, &Batch, Limits) -> Result<Vec<CheckedRun>>;

#[derive(Default)]
pub(super) struct Heap {
    check: HeapCheck,
    rotation: Rotation,
    current: Option<Visit>,
    overruns: Overruns,
    /// That of all its turns, and of those that have pushed an overrun.
    effort: Effort,
    push_effort: Effort,
}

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
        if self.check.works == Some(false) || effort::now() < FIRST_TURN {
            return Ok(Turn::Idle);
        } else if self.check.works.is_none() {
            self.check.start(evaluator)?;
            return Ok(Turn::Rests(REST));
        }
        let (started, mut turn) = (effort::now(), Turn::Rests(REST));
        let is_push_due = self.overruns.has_work() && self.push_effort * PUSH_SHARE < self.effort;
        if let Some((batch, parent)) = analyser.for_detectors.pop_front() {
            self.check_mutants(evaluator, &batch, &parent, check_heap)?;
        } else if is_push_due || !self.check_new_testcases(evaluator)? {
            if let Some((batch, parent)) = self.overruns.next_batch(evaluator, mutator, analyser)? {
                self.check_mutants(evaluator, &batch, &parent, check_quickly)?;
                self.push_effort += effort::now() - started;
            } else if let Some(visit) = self.current.take() {
                turn = self.mutate(evaluator, mutator, analyser, visit)?;
            } else if evaluator.shared.options.mode == Mode::Auto {
                self.current = self.visit(evaluator, analyser)?;
            } else {
                turn = Turn::Idle;
            }
        }
        self.effort += effort::now() - started;
        Ok(turn)
    }

    fn visit(
        &mut self,
        evaluator: &mut Evaluator,
        analyser: &mut Analyser,
    ) -> Result<Option<Visit>> {
        let Some(testcase) = self.rotation.next(&evaluator.corpus, "heap mutants") else {
            return Ok(None);
        };
        if lock(&testcase.learnt).heap_errors.is_none() {
            self.check_testcases(evaluator, std::slice::from_ref(&testcase), check_heap)?;
        }
        // Its mutants would mostly repeat a misuse that it has, unless the samples have that too.
        let is_sound = lock(&testcase.learnt).heap_errors <= Some(self.check.usual_errors);
        self.rotation.record(&testcase, is_sound);
        if !is_sound {
            return Ok(None);
        }
        let mut analysis = Analysis::open(evaluator, testcase.clone())?;
        if analyser.are_checksums_common() {
            analyser.learn_checksums(&mut evaluator.executor, &mut analysis)?;
        }
        let (input, known) = (analysis.input.clone(), lock(&testcase.learnt).size_offsets.clone());
        let (focus, edits, rest) = match known {
            Some(focus) => (focus, Vec::new(), LONG_REST),
            None => {
                let reach = Reach::of(evaluator, &input, TAINT)?;
                let focus = reach.as_ref().map(size_offsets).unwrap_or_default();
                lock(&testcase.learnt).size_offsets = Some(focus.clone());
                let edits = edits(&input, &focus);
                (focus, edits, REST)
            }
        };
        let edits = EditList::new(input, edits, evaluator.executor.effort_per_run(&testcase));
        Ok(Some(Visit { analysis, edits, focus, rest }))
    }

    fn mutate(
        &mut self,
        evaluator: &mut Evaluator,
        mutator: &mut Mutator,
        analyser: &mut Analyser,
        mut visit: Visit,
    ) -> Result<Turn> {
        let Visit { analysis, edits, focus, rest } = &mut visit;
        // A visit ends with a batch of random mutants.
        let (is_last, turn) = (edits.is_done(), Turn::Rests(*rest));
        let batch = analyser.repaired_batch(evaluator, analysis, |mutant| {
            if !is_last {
                return Ok(edits.apply_next(mutant));
            }
            let resizes = mutator.random.one_in(2);
            mutator.mutate_lightly(&analysis.input, focus, resizes, mutant).map(|()| true)
        })?;
        self.check_mutants(evaluator, &batch, &analysis.testcase, check_heap)?;
        self.current = (!is_last).then_some(visit);
        Ok(turn)
    }

    fn check_mutants(
        &mut self,
        evaluator: &mut Evaluator,
        batch: &Batch,
        parent: &Arc<Testcase>,
        check: Check,
    ) -> Result<()> {
        evaluator.executor.select(parent)?;
        let runs = check(evaluator, batch, evaluator.executor.current_limits())?;
        batch.iter().zip(&runs).for_each(|(input, run)| self.overruns.note(input, run, parent));
        let crashed =
            batch.iter().zip(runs).filter(|(_, run)| matches!(run.status, Status::Crashed(_)));
        evaluator.evaluate(&crashed.map(|(input, _)| input).collect(), parent)
    }

    /// Checks a batch of testcases that no worker has, and says whether there were any. One that has only new counts
    /// of known edges is looked at for unset values once no unchecked one waits.
    fn check_new_testcases(&mut self, evaluator: &mut Evaluator) -> Result<bool> {
        let is_unchecked = |testcase: &Testcase| lock(&testcase.learnt).heap_errors.is_none();
        let testcases = take_batch(evaluator, "heap", is_unchecked);
        let (notable, others): (Vec<_>, Vec<_>) =
            testcases.iter().cloned().partition(|it| it.is_notable());
        self.check_testcases(evaluator, &notable, check_heap)?;
        self.check_testcases(evaluator, &others, check_quickly)?;
        if !testcases.is_empty() {
            return Ok(true);
        }
        let others = take_batch(evaluator, "unset", |it| !it.is_notable());
        self.check_testcases(evaluator, &others, check_heap)?;
        Ok(!others.is_empty())
    }

    fn check_testcases(
        &mut self,
        evaluator: &mut Evaluator,
        testcases: &[Arc<Testcase>],
        check: Check,
    ) -> Result<()> {
        let batch = testcases.iter().map(|it| it.entry.bytes()).collect::<Result<Batch>>()?;
        let runs = check(evaluator, &batch, evaluator.executor.limits.generous)?;
        for ((testcase, input), run) in testcases.iter().zip(batch.iter()).zip(runs) {
            note_checked(evaluator, testcase, &run);
            self.overruns.note(input, &run, testcase);
        }
        Ok(())
    }
}

/// About a millisecond's worth of the testcases that are not yet taken for `task`.
fn take_batch(
    evaluator: &Evaluator,
    task: &'static str,
    is_eligible: fn(&Testcase) -> bool,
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
    let indexes = instructions.iter().flat_map(|marked| {
        let address = [marked.instruction.memory_base(), marked.instruction.memory_index()];
        let is_in_address =
            move |used: Register| address.iter().any(|r| r.full_register() == used.full_register());
        marked.registers.iter().filter(move |(register, _)| is_in_address(*register))
    });
    let fields = sizes.chain(indexes).flat_map(|(_, input)| input.value.iter().cloned());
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

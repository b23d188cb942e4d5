//! Runs under the heap checker: every entry once, and then mutants of the bytes that reach a size
//! or an index. Such a mutant seldom reaches new code, so no other stage would keep it.

use iced_x86::Register;
use inscio_engine::heap::CheckedRun;
use inscio_engine::{Batch, Limits, Status, effort};
use inscio_taint::{MarkedInstruction, Relation};
use rustc_hash::{FxHashMap, FxHashSet};

use super::plan::Plan;
use super::rota::Rota;
use super::subject::Subject;
use super::survey::Survey;
use super::{Stage, Turn, mutants, placement};
use crate::edits::Edit;
use crate::queue::{Origin, Task};
use crate::runner::{MILLISECOND, RUN_OVERHEAD, Runner, Work};
use crate::shares::Claim;
use crate::{Event, Mode, Result};

/// Starting the checker takes about a tenth of this.
const FIRST_TURN: Work = 300 * MILLISECOND;
/// After a turn, the other stages get this many times its length: more if it only went back to an
/// entry that it has been through.
const REST: u64 = 10;
const LONG_REST: u64 = 30;
/// A first visit tries no more edits than this, of no more bytes.
const MOST_EDITS: usize = 1024;
const LARGEST_FOCUS: usize = 256;
/// A value that more bytes than this decide is no field of the input.
const LONGEST_FIELD: u64 = 8;
const TAINT: inscio_taint::Options<'static> =
    inscio_taint::Options { addresses: false, comparisons: 2, ..inscio_taint::Options::TOTALS };

pub(crate) struct Heap {
    /// Whether blocks are checked; `None` until the checker has started.
    works: Option<bool>,
    /// The most misuses that a sample has.
    usual_errors: usize,
    rota: Rota,
    /// By position, the bytes to mutate in each entry that has been visited.
    focuses: FxHashMap<usize, Vec<u32>>,
    current: Option<Visit>,
    rest: u64,
}

struct Visit {
    subject: Subject,
    plan: Plan,
    focus: Vec<u32>,
    is_first: bool,
}

impl Heap {
    pub fn new() -> Self {
        let (works, usual_errors, focuses, current) = Default::default();
        Self {
            works,
            usual_errors,
            rota: Rota::new(Task::HeapMutate),
            focuses,
            current,
            rest: REST,
        }
    }

    /// Checks an input that another fuzzer takes for a finding, and that crashes nothing here.
    pub fn check_one(&mut self, runner: &mut Runner, input: &[u8]) -> Result<()> {
        if self.works.is_none() {
            let can = runner.shared.options.checks_heap && runner.executor.inspector().is_some();
            self.works = Some(can && self.start(runner)?);
        }
        if self.works == Some(true) {
            check(runner, &Batch::from_iter([input]), runner.allowance.generous, false)?;
        }
        Ok(())
    }

    /// Starts the checker, and has it learn what the samples do.
    fn start(&mut self, runner: &mut Runner) -> Result<bool> {
        let (input, limits) = (runner.schedule.at(0).entry.bytes()?, runner.allowance.generous);
        let obstacle = match runner.confirmer.heap_checker(&input, limits)? {
            Ok(checker) => checker.obstacle()?,
            Err(reason) => Some(reason),
        };
        if let Some(reason) = obstacle {
            let note = format!("the heap is not checked, so only crashes are found: {reason}");
            runner.shared.tell_once("heap", || Event::Note(note));
            return Ok(false);
        }
        let entries = (0..runner.schedule.len()).map(|at| runner.schedule.at(at).entry.clone());
        for entry in Vec::from_iter(entries.filter(|entry| entry.is_sample()).take(16)) {
            entry.claim(Task::HeapCheck);
            for run in check(runner, &Batch::from_iter([entry.bytes()?]), limits, true)? {
                self.usual_errors = self.usual_errors.max(run.errors.len());
            }
        }
        Ok(true)
    }

    /// Checks a batch of entries that no worker has, and says whether there were any.
    fn check_entries(&mut self, runner: &mut Runner) -> Result<bool> {
        let (mut batch, mut work) = (Batch::default(), 0);
        while work < MILLISECOND
            && let Some(position) = runner.schedule.claim(Task::HeapCheck, |_| true)
        {
            let seen = runner.schedule.at(position);
            work += seen.cost + RUN_OVERHEAD;
            batch.push(&seen.entry.bytes()?);
        }
        check(runner, &batch, runner.allowance.generous, false)?;
        Ok(!batch.is_empty())
    }

    fn visit(&mut self, runner: &mut Runner) -> Result<Option<Visit>> {
        let Some(pick) = self.rota.next(runner) else { return Ok(None) };
        let mut subject = Subject::open(runner, pick.position, self.name())?;
        let (batch, limits) = (Batch::from_iter([&subject.input]), runner.allowance.generous);
        // Its mutants would mostly repeat a misuse that it has, unless the samples have that too.
        let runs = check(runner, &batch, limits, false)?;
        let is_sound = runs.iter().all(|run| run.errors.len() <= self.usual_errors);
        self.rota.record(pick, is_sound);
        if !is_sound {
            return Ok(None);
        }
        if runner.repairs.are_common() {
            subject.learn_checksums(runner)?;
        }
        let input = subject.input.clone();
        let mut first_edits = Vec::new();
        if pick.is_new {
            let focus = Survey::of(runner, &input, TAINT)?.as_ref().map(focus).unwrap_or_default();
            first_edits = edits(&input, &focus);
            self.focuses.insert(pick.position, focus);
        }
        let focus = self.focuses.get(&pick.position).cloned().unwrap_or_default();
        let plan = Plan::new(runner, pick.position, input, first_edits);
        Ok(Some(Visit { subject, plan, focus, is_first: pick.is_new }))
    }

    fn mutate(&mut self, runner: &mut Runner, mut visit: Visit) -> Result<()> {
        let Visit { subject, plan, focus, .. } = &mut visit;
        // A visit ends with a batch of random mutants.
        let is_last = plan.is_done();
        let batch = if is_last {
            subject.repaired(runner, |runner, mutant| {
                let resizes = runner.mutator.below(2) == 0;
                mutants::mutate(runner, &subject.input, focus, resizes, mutant).map(|()| true)
            })?
        } else {
            subject.repaired(runner, |_, edited| Ok(plan.apply_next(edited)))?
        };
        let limits = runner.allowance.for_mutants(runner.schedule.at(subject.position).cost);
        let runs = check(runner, &batch, limits, false)?;
        let crashed =
            batch.iter().zip(runs).filter(|(_, run)| matches!(run.status, Status::Crashed(_)));
        let crashed = Batch::from_iter(crashed.map(|(input, _)| input));
        runner.try_batch(&crashed, Origin::Stage(self.name(), &subject.entry))?;
        self.rest = if visit.is_first { REST } else { LONG_REST };
        self.current = (!is_last).then_some(visit);
        Ok(())
    }
}

/// Runs `batch` under the checker, and reports its misuses.
fn check(
    runner: &mut Runner,
    batch: &Batch,
    limits: Limits,
    are_samples: bool,
) -> Result<Vec<CheckedRun>> {
    let Ok(checker) = runner.confirmer.heap_checker(&[], limits)? else { return Ok(Vec::new()) };
    let started = std::time::Instant::now();
    let runs = checker.run_batch(batch, limits)?;
    runner.count_checked_runs(runs.len(), started);
    for (input, run) in batch.iter().zip(&runs) {
        runner.report_checked(input, run, are_samples)?;
    }
    Ok(runs)
}

/// The offsets of the bytes that reach an allocation's size, then an index, then a bound.
fn focus(survey: &Survey) -> Vec<u32> {
    let allocates = |marked: &&MarkedInstruction| {
        let function = survey.code.function_at(marked.address());
        function.is_some_and(|(_, function)| function.label().ends_with("alloc"))
    };
    let instructions = &survey.taint.instructions;
    let sizes = instructions.iter().filter(allocates).flat_map(|marked| &marked.registers);
    let indexes = instructions.iter().flat_map(|marked| {
        let address = [marked.instruction.memory_base(), marked.instruction.memory_index()];
        let is_in_address =
            move |used: Register| address.iter().any(|r| r.full_register() == used.full_register());
        marked.registers.iter().filter(move |(register, _)| is_in_address(*register))
    });
    let fields = sizes.chain(indexes).flat_map(|(_, input)| input.value.iter().cloned());
    let fields = fields.filter(|field| field.end - field.start <= LONGEST_FIELD).flatten();
    let bounds = survey.taint.comparisons.iter().filter(|test| test.relation == Relation::Order);
    let bounds = bounds
        .flat_map(|test| &test.operands)
        .filter_map(|operand| placement::field(&survey.taint, operand))
        .flatten();
    let mut seen = FxHashSet::default();
    let offsets = fields.map(|offset| offset as u32).chain(bounds.map(|offset| offset as u32));
    offsets.filter(|&offset| seen.insert(offset)).take(LARGEST_FOCUS).collect()
}

/// Values for each byte of `focus`: first those near its own and near a power of two.
fn edits(input: &[u8], focus: &[u32]) -> Vec<Edit> {
    let steps = [1, 255, 2, 254].map(|step| (true, step));
    let powers = (0..=8).flat_map(|bit| [0, -1, 1].map(|near| (false, ((1 << bit) + near) as u8)));
    let changes = steps.into_iter().chain(powers).chain((0..=255).map(|value| (false, value)));
    let edits = changes.flat_map(|(is_step, value)| {
        focus.iter().filter_map(move |&at| {
            let old = *input.get(at as usize)?;
            let new = if is_step { old.wrapping_add(value) } else { value };
            Some(Edit::overwrite(input, at as usize, &[new]))
        })
    });
    edits.take(MOST_EDITS).collect()
}

impl Stage for Heap {
    fn name(&self) -> &'static str {
        "heap"
    }

    fn claim(&self) -> Claim {
        // Its rests set its share.
        Claim { most: 10.0, least: 10.0 }
    }

    fn rest(&self) -> u64 {
        self.rest
    }

    fn turn(&mut self, runner: &mut Runner) -> Result<Turn> {
        self.rest = REST;
        if self.works == Some(false) || effort::now() < FIRST_TURN {
            return Ok(Turn::Idle);
        } else if self.works.is_none() {
            self.works = Some(self.start(runner)?);
        } else if !self.check_entries(runner)? {
            match self.current.take() {
                Some(visit) => self.mutate(runner, visit)?,
                None if runner.shared.options.mode != Mode::Auto => return Ok(Turn::Idle),
                None => self.current = self.visit(runner)?,
            }
        }
        Ok(Turn::Worked)
    }
}

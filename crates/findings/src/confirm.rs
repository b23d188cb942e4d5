//! Runs a candidate's input through the unmodified program.
//!
//! The fuzzer's executors only approximate the program, so nothing that they report is believed.
//! Each worker has a [`Confirmer`], which runs the input plainly until it is clear whether it
//! fails, and how often. It then asks the heap checker for the cause, and for a library makes sure
//! that the function was called properly. Runs that may well bring nothing get only a share of the
//! worker's time.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use inscio_address::own_frames;
use inscio_engine::debugger::{PlainRun, PlainRunner};
use inscio_engine::heap::{Detection, Detectors, HeapChecker};
use inscio_engine::{Fault, Limits, Novelty, Outcome, ProbeId, Status, Target, effort};

use crate::cause::CauseFinder;
use crate::failure::Failure;
use crate::identity::Key;
use crate::library::CallCheck;
use crate::repeats::{MIN_FAILURES, RunCounter, Series};
use crate::{Loan, Repeats, Result, panic};

/// The runs for an input that has crashed in the fuzzer, for as long as none fails.
const CANDIDATE_SERIES: Series =
    Series { min_runs: 2, max_runs: 10, time: Duration::from_millis(250) };

/// The same for an input that is only suspected, or when time is short.
const SUSPECT_SERIES: Series = Series::of(2);

/// The same for an input that a proof says cannot crash.
const AGAINST_PROOF_SERIES: Series =
    Series { min_runs: 10, max_runs: 100, time: Duration::from_secs(1) };

/// Runs for failures that are not new get one part in this many of a worker's time...
const TIME_SHARE: u64 = 20;
/// ...and these nanoseconds to begin with.
const INITIAL_BUDGET: u64 = 2_000_000_000;

/// What the unmodified program made of an input.
#[derive(Debug)]
pub(crate) struct Verdict {
    /// Its most frequent failure.
    pub(crate) failure: Option<Failure>,
    pub(crate) repeats: Option<Repeats>,
    /// Why that confirms nothing.
    pub(crate) doubt: Option<String>,
}

impl Verdict {
    /// The failure, if a whole series has shown it beyond doubt.
    pub(crate) fn proven(&self) -> Option<&Failure> {
        self.failure.as_ref().filter(|_| self.repeats.is_some() && self.doubt.is_none())
    }
}

/// The plain runs of one input so far.
#[derive(Debug)]
pub(crate) struct Runs {
    failures: Vec<Failure>,
    counter: RunCounter,
}

impl Runs {
    fn new(until_failure: Series) -> Self {
        Self { failures: Vec::new(), counter: RunCounter::new(until_failure) }
    }

    fn verdict_with(&self, doubt: Option<String>) -> Verdict {
        let frequency =
            |failure: &&Failure| self.failures.iter().filter(|it| it.key == failure.key).count();
        let failure = self.failures.iter().max_by_key(frequency).cloned();
        Verdict { failure, repeats: Some(self.counter.repeats), doubt }
    }
}

/// Runs the unmodified program for one worker. It must stay on the thread that first used it.
#[derive(Debug)]
pub struct Confirmer {
    pub(crate) target: Target,
    runner: Option<PlainRunner>,
    pub(crate) causes: CauseFinder,
    /// For a library's function, the trials of whether it is called as it expects.
    call_check: Option<CallCheck>,
    /// The probes of the hangs and memory hogs that were tried. These have no stack to go by.
    tried_probes: HashSet<ProbeId>,
    /// How many of those there were since the last that was tried.
    passed_over: u64,
    /// How many were tried with no new probe. Each such try waits for twice as many as the last.
    tries: u32,
    /// What containment refused the last plain run.
    pub(crate) denial: Option<&'static str>,
    /// Whether an exit code may mean a panic in this program.
    panics_with: HashMap<u8, bool>,
    /// An input that has crashed against a proof, and its runs, until it is reported.
    measured: Option<(Vec<u8>, Verdict)>,
    /// On the clock of [`effort`].
    created: u64,
    spent: u64,
}

impl Confirmer {
    /// Starts nothing until there is something to confirm.
    pub fn new(target: &Target) -> Self {
        Self {
            target: target.clone(),
            runner: None,
            causes: CauseFinder::new(true),
            call_check: CallCheck::new(target),
            tried_probes: HashSet::new(),
            passed_over: 0,
            tries: 0,
            denial: None,
            panics_with: HashMap::new(),
            measured: None,
            created: effort::now(),
            spent: 0,
        }
    }

    /// Keeps it from starting any detector, so that crashes are grouped by their own stacks.
    pub fn without_heap_checker(self) -> Self {
        Self { causes: CauseFinder::new(false), ..self }
    }

    /// Has it use only these `detectors`.
    pub fn with_detectors(mut self, detectors: Detectors) -> Self {
        self.causes.detectors = detectors;
        self
    }

    /// Its heap checker, or why it has none. The first call starts that, with `input` for a trial.
    pub fn heap_checker(
        &mut self,
        input: &[u8],
        limits: Limits,
    ) -> Result<Result<&mut HeapChecker, String>> {
        self.causes.checker(&self.target, input, limits)
    }

    /// Has another thread do `job` with that checker. Any other use of the checker then waits for it.
    #[doc(hidden)]
    pub fn lend_heap_checker<T: Send + 'static>(
        &mut self,
        input: &[u8],
        limits: Limits,
        job: impl FnOnce(Result<&mut HeapChecker, String>) -> Result<T> + Send + 'static,
    ) -> Loan<T> {
        self.causes.lender.lend(&self.target, input, limits, self.causes.detectors, job)
    }

    /// Whether such a job is under way.
    #[doc(hidden)]
    pub fn is_heap_checker_lent(&mut self) -> bool {
        self.causes.lender.is_lent()
    }

    /// What makes its plain runs. The first call sets up their containment.
    #[doc(hidden)]
    pub fn runner(&mut self) -> Result<&mut PlainRunner> {
        Ok(match &mut self.runner {
            Some(runner) => runner,
            none => none.insert(PlainRunner::new(&self.target)?),
        })
    }

    /// The misuse that is a run's `detection`, if another run of `input` has it too.
    pub(crate) fn repeat_misuse(
        &mut self,
        input: &[u8],
        limits: Limits,
        detection: &Detection,
    ) -> Result<Option<Failure>> {
        let Ok(checker) = self.heap_checker(input, limits)? else { return Ok(None) };
        Ok(checker.repeat(input, limits, detection)?.as_ref().map(Failure::of_detection))
    }

    /// Whether any of many runs of `input` crashes where `fault` did. If the input is reported next,
    /// those runs decide its status.
    #[doc(hidden)]
    pub fn ever_crashes(&mut self, fault: &Fault, input: &[u8], limits: Limits) -> Result<bool> {
        let runs = Runs::new(AGAINST_PROOF_SERIES);
        let verdict = self.run_repeatedly(runs, input, limits, |_| false)?;
        let key = Key::of_fault(fault).0;
        let is_same = |failure: &Failure| {
            // A smashed stack may have no own frame, and then its copy loop tells nothing.
            let is_there = own_frames(&failure.frames).next() == own_frames(&fault.frames).next();
            failure.key == key || failure.signal == Some(fault.signal) && is_there
        };
        let crashes = verdict.failure.as_ref().is_some_and(is_same);
        self.measured = crashes.then(|| (input.to_vec(), verdict));
        Ok(crashes)
    }

    /// Whether there is time for runs that may well bring nothing.
    #[doc(hidden)]
    pub fn has_time(&self) -> bool {
        self.spent < INITIAL_BUDGET + effort::now().saturating_sub(self.created) / TIME_SHARE
    }

    /// Whether a run that did not crash is worth running again.
    pub(crate) fn suspects(&mut self, outcome: &Outcome) -> bool {
        if let Some(check) = &mut self.call_check {
            check.has_passed |= outcome.status.is_clean();
        }
        match outcome.status {
            Status::Exited(code @ (panic::RUST_EXIT | panic::GO_EXIT)) => {
                outcome.novelty != Novelty::None && self.panics_with.get(&code) != Some(&false)
            }
            Status::Hung | Status::OutOfMemory => {
                self.passed_over += 1;
                let is_new = outcome.probes.iter().any(|probe| !self.tried_probes.contains(probe));
                let is_due = self.passed_over.ilog2() >= self.tries;
                let suspects = (is_new || is_due) && self.has_time();
                if suspects {
                    self.tried_probes.extend(&outcome.probes);
                    self.passed_over = 0;
                    self.tries += u32::from(!is_new);
                }
                suspects
            }
            _ => false,
        }
    }

    /// Runs `input` until it is clear whether it fails. One run does for a failure that `is_known`.
    pub(crate) fn judge(
        &mut self,
        input: &[u8],
        limits: Limits,
        has_crashed: bool,
        is_known: impl Fn(Key) -> bool,
    ) -> Result<Verdict> {
        let verdict = match self.measured.take().filter(|(measured, _)| measured == input) {
            Some((_, verdict)) => verdict,
            None => self.run_repeatedly(self.runs_for(has_crashed), input, limits, is_known)?,
        };
        self.explain(verdict, input, limits)
    }

    /// The series for an input that `has_crashed` in the fuzzer, or is only suspected.
    pub(crate) fn runs_for(&self, has_crashed: bool) -> Runs {
        Runs::new(if has_crashed && self.has_time() { CANDIDATE_SERIES } else { SUSPECT_SERIES })
    }

    /// Puts the cause in the place of a proven failure, and doubts one that is our own doing.
    pub(crate) fn explain(
        &mut self,
        mut verdict: Verdict,
        input: &[u8],
        limits: Limits,
    ) -> Result<Verdict> {
        let started = effort::now();
        if let Some(crash) = verdict.proven()
            && let Some(cause) = self.causes.of(crash, &self.target, input, limits)?
        {
            verdict.failure = Some(cause);
        }
        self.spent += effort::now() - started;
        if let Some(failure) = verdict.proven() {
            verdict.doubt = self.wrong_call(failure, input)?;
        }
        Ok(verdict)
    }

    /// For a library's function, why `failure` on `input` is our doing, if it is.
    pub(crate) fn wrong_call(&mut self, failure: &Failure, input: &[u8]) -> Result<Option<String>> {
        let Some(check) = &mut self.call_check else { return Ok(None) };
        let started = effort::now();
        let found = check.of_failure(failure, input)?;
        self.spent += effort::now() - started;
        Ok(found.map(|sign| {
            format!(
                "the function seems not to be called as it expects: {sign}; \
                 call it properly, with --call"
            )
        }))
    }

    /// `None` if the program did not get to its input.
    pub(crate) fn run_once(&mut self, input: &[u8], limits: Limits) -> Result<Option<PlainRun>> {
        let run = match self.runner()?.run(input, limits) {
            Err(error) if error.is_never_read() => return Ok(None),
            result => result?,
        };
        if let Status::Exited(code @ (panic::RUST_EXIT | panic::GO_EXIT)) = run.status {
            self.panics_with.entry(code).or_insert_with(|| panic::may_exit_with(&run.reader, code));
        }
        Ok(Some(run))
    }

    fn run_repeatedly(
        &mut self,
        mut runs: Runs,
        input: &[u8],
        limits: Limits,
        is_known: impl Fn(Key) -> bool,
    ) -> Result<Verdict> {
        loop {
            if let Some(verdict) = self.add_run(&mut runs, input, limits, &is_known)? {
                return Ok(verdict);
            }
        }
    }

    /// Makes one more run of `input`, and gives the verdict if that was the last.
    pub(crate) fn add_run(
        &mut self,
        runs: &mut Runs,
        input: &[u8],
        limits: Limits,
        is_known: impl Fn(Key) -> bool,
    ) -> Result<Option<Verdict>> {
        let started = effort::now();
        let run = self.run_once(input, limits.patient())?;
        let time = effort::now() - started;
        self.spent += time;
        let Some(run) = run else {
            let doubt = "the unmodified program did not get to its input";
            return Ok(Some(runs.verdict_with(Some(doubt.into()))));
        };
        self.denial = run.denial;
        // Crashing in one run and hanging in the next is no repeat.
        let is_alike = |new: &Failure| {
            runs.failures.first().is_none_or(|first| {
                first.kind.is_crash() && new.kind.is_crash() || first.kind == new.kind
            })
        };
        let failure = self.failure_of(&run).filter(is_alike);
        runs.counter.add(failure.is_some(), time);
        if let Some(failure) = failure {
            if is_known(failure.key) {
                return Ok(Some(Verdict { failure: Some(failure), repeats: None, doubt: None }));
            }
            runs.failures.push(failure);
            if let Some(denial) = run.denial {
                return Ok(Some(runs.verdict_with(Some(doubt_after(denial)))));
            }
        }
        let Repeats { failed, runs: count } = runs.counter.repeats;
        // A hang or a memory hog costs a second or more each time, and is hardly ever luck.
        if count == 1 && runs.failures.first().is_some_and(|first| !first.kind.is_crash()) {
            return Ok(Some(runs.verdict_with(None)));
        }
        Ok(runs.counter.is_complete().then(|| {
            runs.verdict_with(match failed {
                0 => Some(format!("the unmodified program {}", describe(&run.status))),
                MIN_FAILURES.. => None,
                _ => {
                    Some(format!("the unmodified program failed in only {failed} of {count} runs"))
                }
            })
        }))
    }

    pub(crate) fn failure_of(&self, run: &PlainRun) -> Option<Failure> {
        Failure::of_plain_run(run, |code| self.panics_with.get(&code) == Some(&true))
    }
}

/// Why a failure confirms nothing if containment has refused the run something.
pub(crate) fn doubt_after(denial: &str) -> String {
    format!("it failed after containment kept it from {denial}, which may be the cause")
}

fn describe(status: &Status) -> String {
    match status {
        Status::Exited(code) => format!("exits with status {code}"),
        Status::Killed(signal) => format!("is ended by signal {signal}, which tells of no bug"),
        _ => "does not fail".into(),
    }
}

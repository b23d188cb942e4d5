//! Runs a candidate's input through the unmodified program.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use inscio_address::Location;
use inscio_engine::debugger::{PlainRun, PlainRunner};
use inscio_engine::heap::{CheckedRun, HeapChecker};
use inscio_engine::{Fault, Limits, Novelty, Outcome, ProbeId, Status, Target, effort, windows};

use crate::cause::Causes;
use crate::failure::Failure;
use crate::group::{Key, own_frames};
use crate::library::CallCheck;
use crate::repeats::{MIN_FAILURES, Series, Tally};
use crate::{ConfirmedBy, Error, Finding, Kind, Repeats, Result, panic};

/// The runs for an input that has crashed in the fuzzer, for as long as none fails.
const CANDIDATE: Series = Series { min_runs: 2, max_runs: 10, time: Duration::from_millis(250) };

/// The same for an input that is only suspected, or when time is short.
const SUSPECT: Series = Series::of(2);

/// The same for an input that a proof says cannot crash.
const AGAINST_PROOF: Series = Series { min_runs: 10, max_runs: 100, time: Duration::from_secs(1) };

/// Runs for failures that are not new get one part in this many of a worker's time, and a start.
const TIME_SHARE: u64 = 20;
const HEAD_START: u64 = 2_000_000_000;

/// What the C library says when a function finds its stack guard changed.
const STACK_SMASHED: &str = "*** stack smashing detected ***";

/// What the unmodified program made of an input.
#[derive(Debug)]
pub(crate) struct Verdict {
    /// Its most frequent failure.
    pub(crate) failure: Option<Failure>,
    pub(crate) repeats: Option<Repeats>,
    /// Why that confirms nothing.
    pub(crate) doubt: Option<String>,
}

/// How another run ends, for a finding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Retry {
    /// With that bug.
    Same,
    /// With a failure that is grouped apart from it, as any is in another build of the program.
    Other {
        /// What went wrong.
        kind: Kind,
        /// Its stack, the innermost frame first.
        frames: Vec<Location>,
    },
    /// With no failure.
    Passes,
}

/// Runs the unmodified program for one worker. It must stay on the thread that first used it.
#[derive(Debug)]
pub struct Confirmer {
    pub(crate) target: Target,
    runner: Option<PlainRunner>,
    pub(crate) causes: Causes,
    /// For a library's function, the trials of whether it is called as it expects.
    call_check: Option<CallCheck>,
    /// The probes of the hangs and memory hogs that were tried. These have no stack to go by.
    tried_probes: HashSet<ProbeId>,
    /// How many of those there were since the last that was tried.
    passed_over: u64,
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
            causes: Causes::default(),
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

    /// Keeps it from starting the heap checker, so that crashes are grouped by their own stacks.
    pub fn without_heap_checker(self) -> Self {
        Self { causes: Causes::turned_off(), ..self }
    }

    /// Its heap checker, or why it has none. The first call starts that, with `input` for a trial.
    pub fn heap_checker(
        &mut self,
        input: &[u8],
        limits: Limits,
    ) -> Result<Result<&mut HeapChecker, String>> {
        self.causes.checker(&self.target, input, limits)
    }

    /// Runs `input` once, as confirming does, and says how it ends for `finding`.
    pub fn retry(&mut self, finding: &Finding, input: &[u8], limits: Limits) -> Result<Retry> {
        let other = |failure: Failure| Retry::Other { kind: failure.kind, frames: failure.frames };
        let crash = self.run_once(input, limits)?.and_then(|run| self.failure_of(&run));
        if finding.confirmed_by != Some(ConfirmedBy::HeapCheck)
            && let Some(crash) = &crash
        {
            let is_same = crash.is_like(finding)
                || self
                    .causes
                    .of(crash, &self.target, input, limits)?
                    .is_some_and(|cause| cause.is_like(finding));
            return Ok(if is_same { Retry::Same } else { other(crash.clone()) });
        }
        let mut misuses = Vec::new();
        if finding.heap.is_some() {
            misuses = self.misuses(input, limits)?;
        }
        // A crash that has become silent is not fixed, but its input is no longer that crash's.
        let is_silent = finding.confirmed_by == Some(ConfirmedBy::HeapCheck);
        if is_silent && misuses.iter().any(|misuse| misuse.is_like(finding)) {
            return Ok(Retry::Same);
        }
        misuses.sort_by_key(|misuse| misuse.kind != finding.kind);
        Ok(misuses.into_iter().next().or(crash).map_or(Retry::Passes, other))
    }

    /// How often `input` shows `finding`. It gives up if the first `tries` runs do not.
    #[doc(hidden)]
    pub fn measure(
        &mut self,
        finding: &Finding,
        input: &[u8],
        limits: Limits,
        tries: u32,
    ) -> Result<Repeats> {
        let mut tally = Tally::new(Series::of(tries));
        while !tally.is_complete() {
            tally.add(self.retry(finding, input, limits)? == Retry::Same);
        }
        Ok(tally.repeats)
    }

    /// What the heap checker finds in a run of `input`.
    fn misuses(&mut self, input: &[u8], limits: Limits) -> Result<Vec<Failure>> {
        let checker = self.heap_checker(input, limits)?.map_err(Error::NoHeapCheck)?;
        checker.obstacle()?.map_or(Ok(()), |reason| Err(Error::NoHeapCheck(reason)))?;
        let run = checker.run(input, limits)?;
        let mut misuses = Vec::new();
        for index in 0..run.errors.len() {
            misuses.extend(self.repeat_misuse(input, limits, &run, index)?);
        }
        Ok(misuses)
    }

    /// The misuse at `index` of `run`, if another run of `input` has it too.
    pub(crate) fn repeat_misuse(
        &mut self,
        input: &[u8],
        limits: Limits,
        run: &CheckedRun,
        index: usize,
    ) -> Result<Option<Failure>> {
        let Ok(checker) = self.heap_checker(input, limits)? else { return Ok(None) };
        Ok(checker.detail(input, limits, run, index)?.as_ref().map(Failure::of_misuse))
    }

    /// Whether any of many runs of `input` crashes where `fault` did. If the input is reported next,
    /// those runs decide its status.
    #[doc(hidden)]
    pub fn ever_crashes(&mut self, fault: &Fault, input: &[u8], limits: Limits) -> Result<bool> {
        let started = effort::now();
        let verdict = self.run_repeatedly(input, limits.patient(), AGAINST_PROOF, |_| false)?;
        self.spent += effort::now() - started;
        let key = Key::of_fault(fault).0;
        let is_same = |failure: &Failure| {
            failure.key == key
                || failure.signal == Some(fault.signal)
                    && own_frames(&failure.frames).next() == own_frames(&fault.frames).next()
        };
        let crashes = verdict.failure.as_ref().is_some_and(is_same);
        self.measured = crashes.then(|| (input.to_vec(), verdict));
        Ok(crashes)
    }

    /// Whether there is time for runs that may well bring nothing.
    #[doc(hidden)]
    pub fn has_time(&self) -> bool {
        self.spent < HEAD_START + effort::now().saturating_sub(self.created) / TIME_SHARE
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
                    (self.passed_over, self.tries) = (0, self.tries + u32::from(!is_new));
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
        let started = effort::now();
        let fruitless = if has_crashed && self.has_time() { CANDIDATE } else { SUSPECT };
        let mut verdict = match self.measured.take().filter(|(measured, _)| measured == input) {
            Some((_, verdict)) => verdict,
            None => self.run_repeatedly(input, limits.patient(), fruitless, is_known)?,
        };
        if let Verdict { failure: Some(crash), repeats: Some(_), doubt: None } = &verdict
            && let Some(cause) = self.causes.of(crash, &self.target, input, limits)?
        {
            verdict.failure = Some(cause);
        }
        self.spent += effort::now() - started;
        if let Verdict { failure: Some(failure), repeats: Some(_), doubt: None } = &verdict {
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
                 fuzz a small program that calls it properly"
            )
        }))
    }

    /// `None` if the program did not get to its input.
    fn run_once(&mut self, input: &[u8], limits: Limits) -> Result<Option<PlainRun>> {
        let runner = match &mut self.runner {
            Some(runner) => runner,
            none => none.insert(PlainRunner::new(&self.target)?),
        };
        let run = match runner.run(input, limits) {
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
        input: &[u8],
        limits: Limits,
        fruitless: Series,
        is_known: impl Fn(Key) -> bool,
    ) -> Result<Verdict> {
        let (mut failures, mut tally) = (Vec::<Failure>::new(), Tally::new(fruitless));
        let doubt = loop {
            let Some(run) = self.run_once(input, limits)? else {
                break Some("the unmodified program did not get to its input".into());
            };
            self.denial = run.denial;
            // Crashing in one run and hanging in the next is no repeat.
            let is_alike = |new: &Failure| {
                failures.first().is_none_or(|first| {
                    first.kind.is_crash() && new.kind.is_crash() || first.kind == new.kind
                })
            };
            let failure = self.failure_of(&run).filter(is_alike);
            tally.add(failure.is_some());
            if let Some(failure) = failure {
                if is_known(failure.key) {
                    return Ok(Verdict { failure: Some(failure), repeats: None, doubt: None });
                }
                failures.push(failure);
                if let Some(denial) = run.denial {
                    break Some(doubt_after(denial));
                }
            }
            let Repeats { failed, runs } = tally.repeats;
            // A hang or a memory hog costs a second or more each time, and is hardly ever luck.
            if runs == 1 && failures.first().is_some_and(|first| !first.kind.is_crash()) {
                break None;
            } else if tally.is_complete() {
                break match failed {
                    0 => Some(format!("the unmodified program {}", describe(&run.status))),
                    MIN_FAILURES.. => None,
                    _ => Some(format!(
                        "the unmodified program failed in only {failed} of {runs} runs"
                    )),
                };
            }
        };
        let frequency =
            |failure: &&Failure| failures.iter().filter(|other| other.key == failure.key).count();
        let repeats = Some(tally.repeats);
        Ok(Verdict { failure: failures.iter().max_by_key(frequency).cloned(), repeats, doubt })
    }

    fn failure_of(&self, run: &PlainRun) -> Option<Failure> {
        let stderr = String::from_utf8_lossy(&run.stderr);
        let may_panic = |code| self.panics_with.get(&code) == Some(&true);
        let (kind, signal, panic) = match &run.status {
            Status::Exited(panic::RUST_EXIT) if may_panic(panic::RUST_EXIT) => {
                (None, None, panic::rust(&stderr))
            }
            Status::Exited(panic::GO_EXIT) if may_panic(panic::GO_EXIT) => {
                (None, None, panic::go(&stderr))
            }
            Status::Crashed(fault) => {
                // Built with `panic = "abort"`.
                let panic = panic::rust(&stderr).filter(|_| fault.signal == libc::SIGABRT);
                (
                    Some(Kind::of_signal(fault.signal, run.stack_exhausted)),
                    Some(fault.signal),
                    panic,
                )
            }
            Status::Hung => (Some(Kind::Hang), None, None),
            Status::OutOfMemory => (Some(Kind::OutOfMemory), None, None),
            _ => return None,
        };
        let mut frames = run.frames.clone();
        if let Some(panic::Panic { kind, source_line, message }) = panic {
            return Some(Failure {
                key: Key::of_bytes(kind, source_line.as_bytes()),
                source_line: Some(source_line),
                message: Some(message),
                ..Failure::new(kind, frames, signal)
            });
        }
        let is_smashed = signal == Some(libc::SIGABRT) && stderr.contains(STACK_SMASHED);
        // What lies above the function that noticed is the input's.
        let victim =
            own_frames(&frames).next().and_then(|own| frames.iter().position(|f| f == own));
        if let Some(victim @ 1..) = victim.filter(|_| is_smashed) {
            frames.truncate(victim + 1);
        }
        let message = is_smashed.then(|| "a buffer on the function's stack was overrun".into());
        let exception = match &run.status {
            Status::Crashed(fault) => fault.exception,
            _ => None,
        };
        let message =
            message.or(exception.map(|code| format!("{}, under Wine", windows::describe(code))));
        Some(Failure { message, exception, ..Failure::new(kind?, frames, signal) })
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

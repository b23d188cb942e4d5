//! Says what went wrong in a finding, and what in its input is to blame.
//!
//! A finding is run twice more. A plain run is held at the failure, and gives the registers and the
//! access that failed. A traced run from a snapshot then shows, by taint, which input bytes reach
//! that access. Either may fail, and the explanation then says what is missing and why.

mod assessment;
mod code;
mod heap;
mod influence;
mod severity;
mod state;
mod visit;

use std::path::{Path, PathBuf};

use inscio_engine::{Status, Unwinder};
use inscio_findings::{Finding, Kind, Origin, Step};
use serde::Serialize;

pub use self::assessment::Assessment;
pub use self::code::Line;
pub(crate) use self::heap::BadExecution;
pub use self::heap::Block;
use self::influence::TracedRun;
pub use self::influence::{Influence, Quantity};
pub use self::severity::{Level, Severity};
use self::state::CpuState;
pub use self::state::{Access, AccessKind, Register};
use crate::halt::Halt;
use crate::rerun::{Rerun, Trigger};
use crate::symbols::own_depth;
use crate::{Error, Frame, Result, Setup, Symbolizer};

/// How much of the end of the program's standard error is kept.
const MAX_STDERR_LENGTH: usize = 2000;

/// What is known of one finding. A part that could not be had is empty, and `gaps` says why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// What happened, in one sentence.
    pub summary: String,
    /// How bad that may be.
    pub severity: Severity,
    /// The access that failed.
    pub access: Option<Access>,
    /// The finding's frames, named.
    pub stack: Vec<Frame>,
    /// The instructions around the faulting one, or around the call that did not return.
    pub code: Vec<Line>,
    /// The registers at the fault.
    pub registers: Vec<Register>,
    /// The heap block that was misused.
    pub block: Option<Block>,
    /// The crash that the misuse of that block leads to, if it does.
    pub crash: Option<Crash>,
    /// Where the bad value comes from.
    pub cause: Option<Cause>,
    /// The starts of other stacks with which the same bug has shown.
    pub other_stacks: Vec<Vec<Frame>>,
    /// Which input bytes reach the faulting address, a size or the like.
    pub influences: Vec<Influence>,
    /// For a finding in memory, where the payload starts among the bytes that `influences` count.
    /// The sample's bytes come before it.
    pub payload_offset: Option<u64>,
    /// The end of what the program wrote to standard error.
    pub stderr: String,
    /// What is missing or uncertain, a sentence each.
    pub gaps: Vec<String>,
}

/// Where the unmodified program fails, after it has misused memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Crash {
    /// How it fails.
    pub kind: Kind,
    /// The access that fails.
    pub access: Option<Access>,
    /// Its stack.
    pub stack: Vec<Frame>,
}

/// The instruction that has made a finding's bad value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cause {
    /// What it did, in words.
    pub description: String,
    /// Where it lies.
    pub place: Frame,
    /// The instructions around it.
    pub code: Vec<Line>,
}

impl Cause {
    fn new(origin: &Origin, symbolizer: &Symbolizer) -> Self {
        let is_behind_call = origin.step == Step::LeftUnset && origin.caller.is_some()
            || matches!(origin.step, Step::Thrown | Step::Overrun)
                && code::call_before(symbolizer, &origin.place).is_some();
        let place = if is_behind_call {
            symbolizer.name_call(&origin.place)
        } else {
            symbolizer.name(&origin.place)
        };
        let value = if origin.branch.is_some() { "target of the branch" } else { "bad value" };
        let what = match origin.step {
            Step::Overwritten => format!("the {value} is written over a pointer"),
            Step::Thrown => "the exception is first thrown".into(),
            Step::Overrun => "the buffer that is overrun lies".into(),
            Step::LeftUnset => "the memory that is never set is made".into(),
            _ => format!("the {value} is made"),
        };
        let code = code::around(symbolizer, &origin.place, is_behind_call);
        Self { description: format!("{what} in {}", place.brief()), place, code }
    }
}

/// Explains the findings of one output folder. It must stay on the thread that first used it.
pub struct Explainer {
    output: PathBuf,
    setup: Result<Setup>,
    symbolizer: Symbolizer,
    /// Made for the first finding that is run.
    rerun: Option<Rerun>,
    /// Why the program does not run from a snapshot, once that has been tried.
    no_snapshot: Option<Error>,
}

/// What runs have shown of a finding.
#[derive(Default)]
struct Observations {
    state: Option<CpuState>,
    crash: Option<Crash>,
    influences: Vec<Influence>,
    payload_offset: Option<u64>,
    stderr: String,
    gaps: Vec<String>,
}

impl Explainer {
    /// Starts nothing yet. Without a usable setup in `output`, explanations only say less.
    pub fn new(output: &Path) -> Self {
        let setup = Setup::load(output);
        let symbolizer = setup.as_ref().map(Symbolizer::new).unwrap_or_default();
        Self { output: output.into(), setup, symbolizer, rerun: None, no_snapshot: None }
    }

    /// How the campaign ran its program.
    pub fn setup(&self) -> Result<&Setup, &Error> {
        self.setup.as_ref()
    }

    /// What names the campaign's code.
    pub fn symbolizer(&self) -> &Symbolizer {
        &self.symbolizer
    }

    /// Runs `finding` again, contained: unmodified for its registers, and traced for its input bytes.
    pub fn explain(&mut self, finding: &Finding) -> Explanation {
        let mut seen = Observations::default();
        let failure = self.look(finding, &mut seen).err();
        if let Some(error) = failure.as_ref().or(self.setup.as_ref().err()) {
            seen.gaps.push(error.to_string().replace("\n  ", ". "));
        }
        let Observations { state, crash, influences, payload_offset, stderr, mut gaps } = seen;
        let symbolizer = &self.symbolizer;
        let mut stack = symbolizer.stack(finding);
        let is_wild_jump = state.as_ref().is_some_and(|state| state.is_wild_jump());
        let top = finding.frames.first();
        let is_top_a_call =
            is_wild_jump && top.is_some_and(|top| code::call_before(symbolizer, top).is_some());
        if let Some(top) = top.filter(|_| is_top_a_call) {
            stack[0] = symbolizer.name_call(top);
        }
        let access = match &finding.heap {
            Some(error) => Some(heap::access(error)),
            None => state.as_ref().and_then(CpuState::bad_access).map(|used| used.access),
        };
        let depth = own_depth(finding).unwrap_or(0);
        let shown = if is_in_own_code(finding, symbolizer) { depth } else { 0 };
        let is_call = shown > 0 || is_top_a_call || finding.kind == Kind::Hang;
        let code = finding.frames.get(shown).map(|at| code::around(symbolizer, at, is_call));
        let block = finding.heap.as_ref().map(|error| Block::new(error, symbolizer));
        for path in symbolizer.changed() {
            gaps.push(format!("{} is not the file that the campaign ran", path.display()));
        }
        Explanation {
            summary: summary(finding, access.as_ref(), block.as_ref(), stack.get(depth)),
            severity: Severity::of(finding, state.as_ref(), &stack, &stderr),
            registers: state.as_ref().map(CpuState::registers).unwrap_or_default(),
            code: code.unwrap_or_default(),
            cause: finding.origin.as_ref().map(|origin| Cause::new(origin, symbolizer)),
            other_stacks: Vec::from_iter(
                finding.other_stacks.iter().map(|it| symbolizer.name_all(it)),
            ),
            access,
            stack,
            block,
            crash,
            influences,
            payload_offset,
            stderr,
            gaps,
        }
    }

    fn look(&mut self, finding: &Finding, seen: &mut Observations) -> Result<()> {
        let Ok(setup) = &self.setup else { return Ok(()) };
        if !finding.kind.is_crash() {
            return Ok(());
        }
        let trigger = Trigger::of(&self.output, finding)?;
        if let Trigger::Memory(experiment) = &trigger {
            seen.payload_offset = Some(experiment.sample.len() as u64);
        }
        let rerun = match &mut self.rerun {
            Some(rerun) => rerun,
            none => none.insert(Rerun::new(setup)?),
        };
        if let Trigger::Input(input) = &trigger
            && !finding.is_silent()
        {
            match Halt::at_failure(rerun.confirmer.runner()?, rerun.limits, finding, input)? {
                Some(halt) => seen.take(&halt, finding, &self.symbolizer),
                None => seen.gaps.push("the unmodified program did not fail there".into()),
            }
        }
        if finding.is_placed_at_cause() && !finding.is_misuse() {
            seen.gaps.push("registers and input bytes are not followed to this place".into());
        }
        let has_operands =
            [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE].map(Some).contains(&finding.signal)
                && finding.kind != Kind::StackExhaustion
                && !finding.is_placed_at_cause();
        if !has_operands && !finding.is_misuse() && seen.payload_offset.is_none() {
            return Ok(());
        }
        self.no_snapshot = self.no_snapshot.take().or_else(|| rerun.snapshot().err());
        match &self.no_snapshot {
            None => follow_input(rerun, &self.symbolizer, finding, &trigger, seen)?,
            Some(error) => seen.gaps.push(format!("input bytes cannot be followed: {error}")),
        }
        Ok(())
    }
}

impl Observations {
    fn take(&mut self, halt: &Halt, finding: &Finding, symbolizer: &Symbolizer) {
        let (state, stderr) = (CpuState::of_halt(halt), halt.run.stderr());
        let tail = &stderr[stderr.len().saturating_sub(MAX_STDERR_LENGTH)..];
        self.stderr = String::from_utf8_lossy(tail).trim().into();
        match halt.signal.filter(|_| finding.is_placed_at_cause()) {
            Some(signal) => {
                self.crash = Some(Crash {
                    kind: Kind::of_signal(signal.number, false),
                    access: state.and_then(|state| state.bad_access()).map(|used| used.access),
                    stack: symbolizer.name_all(&Unwinder::default().stack_of(halt.thread)),
                });
            }
            None => self.state = state,
        }
    }
}

fn follow_input(
    rerun: &mut Rerun,
    symbolizer: &Symbolizer,
    finding: &Finding,
    trigger: &Trigger,
    seen: &mut Observations,
) -> Result<()> {
    let Some((mut trace, status)) = rerun.trace(trigger)? else {
        seen.gaps.push("the sample no longer leads to the place that was mutated".into());
        return Ok(());
    };
    let find = |trace: &_| BadExecution::find(trace, finding, symbolizer);
    let mut bad = find(&trace);
    // The block may be older than the input's first use.
    if bad.as_ref().is_some_and(|bad| !bad.is_certain && finding.heap.is_some())
        && let Some(whole) = rerun.trace_from_start(trigger)
        && let Some(certain) = find(&whole).filter(|bad| bad.is_certain)
    {
        (trace, bad) = (whole, Some(certain));
    }
    let traced = TracedRun { trace: &trace, input: &trigger.bytes(), symbolizer };
    let at_fault = || match &status {
        Status::Crashed(fault) => traced.at_fault(finding, fault),
        _ => None,
    };
    let found = match &bad {
        Some(bad) if bad.is_certain => Some(traced.at_misuse(bad)),
        // An access far from its block is the crash itself.
        _ => at_fault().or_else(|| {
            let found = traced.at_misuse(bad.as_ref()?);
            seen.gaps.push(
                "registers and input bytes are those of the instruction's last execution, \
                 which may not be the bad one"
                    .into(),
            );
            Some(found)
        }),
    };
    let Some((state, influences)) = found else {
        let reason = match status {
            _ if trace.cut => "is too long to record within --trace-limit".into(),
            Status::Unsupported(what) => format!("ends at what a snapshot cannot undo: {what}"),
            _ => "does not fail there".into(),
        };
        seen.gaps.push(format!("input bytes cannot be followed: the traced run {reason}"));
        return Ok(());
    };
    seen.state.get_or_insert(state);
    seen.influences = influences;
    seen.influences.extend(bad.and_then(|bad| traced.at_allocation(&bad)));
    Ok(())
}

/// Whether the program's call says more than the instruction in the library where it ended.
fn is_in_own_code(finding: &Finding, symbolizer: &Symbolizer) -> bool {
    let is_entry = || finding.frames.first().is_some_and(|top| code::is_entry(symbolizer, top));
    finding.kind == Kind::Abort
        || finding.source_line.is_some()
        || !finding.kind.is_crash()
        || finding.is_misuse() && is_entry()
}

fn summary(
    finding: &Finding,
    access: Option<&Access>,
    block: Option<&Block>,
    place: Option<&Frame>,
) -> String {
    let what = match (finding.kind, access, block) {
        (_, _, Some(block)) => block.description.clone(),
        (Kind::SanitizerReport, ..) => finding.note.clone().unwrap_or("a sanitizer reports".into()),
        _ if finding.is_misuse()
            && let Some(note) = &finding.note =>
        {
            note.clone()
        }
        (Kind::StackExhaustion, ..) => "the stack runs out".into(),
        (Kind::Hang, ..) => "the program does not end".into(),
        (Kind::OutOfMemory, ..) => "the program asks for more memory than its limit".into(),
        (_, Some(access), _) => format!("{access} fails"),
        (Kind::Abort, ..) => "the program aborts".into(),
        (Kind::ArithmeticError, ..) => "a division fails".into(),
        (Kind::RustPanic | Kind::GoPanic, ..) => "the program panics".into(),
        (kind, ..) => format!("the program ends with a {}", kind.name().replace('-', " ")),
    };
    match (&finding.source_line, place) {
        (Some(line), _) => format!("{what}, at {line}"),
        (None, Some(place)) => format!("{what}, in {}", place.brief()),
        (None, None) => what,
    }
}

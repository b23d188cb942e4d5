//! Hands the program to gdb, stopped at a finding and still contained.
//!
//! gdb is told only numbers, so no name or input can become one of its commands.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitStatus};

use inscio_address::Location;
use inscio_findings::{Finding, Kind};
use inscio_process::{Thread, procfs};

use crate::explain::BadExecution;
use crate::halt::Halt;
use crate::rerun::{Rerun, Trigger};
use crate::{Error, ModuleFile, Result, Setup, Symbolizer};

/// Counting an instruction's executions takes two stops each, so no more than these are counted.
const MAX_EXECUTIONS: u64 = 500_000;

/// Where the program stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// At the instruction that faults, or where it aborts or starts to panic.
    AtFailure,
    /// About to exit after a panic.
    AtExit,
    /// At the crash that an earlier misuse of the heap leads to.
    AfterMisuse,
    /// Just after the first request for memory from the place that asks for too much.
    AtRequest,
    /// Somewhere in its work at the time limit.
    InHang,
    /// Before the execution that misuses the heap. The program does not fail there by itself.
    AtMisuse,
    /// Before an execution of the instruction that misuses the heap, but maybe not the bad one.
    NearMisuse,
}

/// A stopped program, which ends when this is dropped. It must stay on the thread that made it.
pub struct Debuggee {
    halt: Halt,
    /// Where it stands.
    pub standing: Standing,
}

impl Debuggee {
    /// Runs the program of the campaign in `output` as far as `finding`.
    pub fn stop_at(output: &Path, finding: &Finding) -> Result<Self> {
        let setup = Setup::load(output)?;
        let trigger = Trigger::of(output, finding)?;
        let Trigger::Input(input) = &trigger else {
            return Err(Error::OnlyInMemory(finding.id.clone()));
        };
        let mut rerun = Rerun::new(&setup)?;
        // The executions to stop at, each with how many come before it. The first that comes counts.
        let mut executions = Vec::new();
        if let Some(place) = finding.frames.first().filter(|_| finding.is_silent()) {
            let exact = bad_execution(&setup, finding, &trigger);
            executions.extend(exact.map(|(earlier, standing)| (place.clone(), earlier, standing)));
            executions.push((place.clone(), 0, Standing::NearMisuse));
        } else if let Some(place) = start_of_panic(&setup, finding) {
            executions.push((place, 0, Standing::AtFailure));
        }
        let (runner, limits) = (rerun.confirmer.runner()?, rerun.limits);
        for &(ref place, earlier, standing) in &executions {
            if let Some(halt) = Halt::at_execution(runner, limits, input, place, earlier)? {
                return Ok(Self { halt, standing });
            }
        }
        if executions.is_empty()
            && let Some(halt) = Halt::at_failure(runner, limits, finding, input)?
        {
            return Ok(Self { halt, standing: standing_at_failure(finding) });
        }
        Err(Error::NotRepeated(finding.id.clone()))
    }

    /// Runs gdb on it, with the user's own `arguments` last, until gdb ends.
    pub fn debug(mut self, arguments: &[OsString]) -> Result<ExitStatus> {
        let thread = self.halt.thread;
        self.halt.run.release(thread)?;
        let mut gdb = Command::new("gdb");
        // The contained program sees every file at its usual path, and gdb may not enter its view.
        let root = self.halt.run.target().root.folder();
        let sysroot = root.map_or("set sysroot /", |_| "set sysroot .");
        root.into_iter().for_each(|root| _ = gdb.current_dir(root));
        gdb.args(["-quiet", "-iex", sysroot, "-pid", &thread.process().to_string()]);
        gdb.args(["-iex", "handle SIGSTOP nostop noprint nopass"]);
        if let Some(number) = number_in_gdb(thread) {
            gdb.args(["-ex", &format!("thread {number}")]);
        }
        gdb.args(["-ex", "x/i $pc"]).args(arguments).status().map_err(Error::NoGdb)
    }
}

fn standing_at_failure(finding: &Finding) -> Standing {
    match finding.kind {
        _ if finding.source_line.is_some() && finding.signal.is_none() => Standing::AtExit,
        Kind::Hang => Standing::InHang,
        Kind::OutOfMemory => Standing::AtRequest,
        _ if finding.is_placed_at_cause() => Standing::AfterMisuse,
        _ => Standing::AtFailure,
    }
}

/// How often the instruction runs before its misuse, as a trace shows.
fn bad_execution(setup: &Setup, finding: &Finding, trigger: &Trigger) -> Option<(u64, Standing)> {
    let (trace, _) = Rerun::new(setup).ok()?.trace(trigger).ok()??;
    let bad = BadExecution::find(&trace, finding, &Symbolizer::new(setup))?;
    let standing = if bad.is_certain { Standing::AtMisuse } else { Standing::NearMisuse };
    Some((bad.execution.1, standing)).filter(|&(earlier, _)| earlier <= MAX_EXECUTIONS)
}

/// The function that Rust keeps for debuggers to stop in. By the exit, the stack has been unwound.
fn start_of_panic(setup: &Setup, finding: &Finding) -> Option<Location> {
    let symbolizer = (finding.kind == Kind::RustPanic).then(|| Symbolizer::new(setup))?;
    setup.modules.iter().map(ModuleFile::name).find_map(|module| {
        let mut functions = symbolizer.binary(&module)?.functions().iter();
        let found = functions.find(|it| it.label().rsplit("::").next() == Some("rust_panic"))?;
        Some(Location { address: found.address, module })
    })
}

/// gdb numbers threads from 1, as the kernel lists them. `None` for the first.
fn number_in_gdb(thread: Thread) -> Option<usize> {
    let tasks = procfs::numbered_entries(procfs::path(thread.process(), "task")).ok()?;
    let position = tasks.iter().position(|&task| task == thread.id())?;
    (position > 0).then_some(position + 1)
}

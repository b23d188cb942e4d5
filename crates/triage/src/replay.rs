//! Runs findings again, on the campaign's program or on another build of it.
//!
//! This is how a fix is checked, so a finding passes only if as many runs pass as its recorded rate
//! calls for. In another build the addresses differ and no stack can be matched, so there any
//! failure counts.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use inscio_address::Location;
use inscio_engine::{Scope, Status, Target};
use inscio_findings::{Finding, Kind, Retry};
use inscio_process::{Launcher, Style};
use serde::Serialize;

use crate::rerun::{Rerun, Trigger};
use crate::{Error, Result, Setup};

/// After this many failures of another kind, the finding's own is no longer waited for.
const MAX_OTHER_FAILURES: u32 = 5;

/// How a finding was run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Way {
    /// Its input went through the unmodified program.
    PlainRun,
    /// Its input went through the program with its heap checked.
    HeapCheck,
    /// Its input went through the snapshot executor, as while fuzzing.
    Snapshot,
    /// Its sample ran up to a site, where its payload was put in memory.
    InMemory,
}

/// What came of running a finding again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replayed {
    /// How it was run.
    pub way: Way,
    /// How that ended.
    pub ending: Retry,
}

/// Runs the findings of one output folder again. It must stay on the thread that first used it.
pub struct Replayer {
    output: PathBuf,
    setup: Setup,
    rerun: Rerun,
    is_other_build: bool,
    has_read_input: bool,
}

impl Replayer {
    /// For the campaign's program, or for `build` in its place. Of a campaign on a library, that is
    /// another library.
    pub fn new(output: &Path, build: Option<&Path>) -> Result<Self> {
        let mut setup = Setup::load(output)?;
        if let Some(build) = build {
            substitute(&mut setup, build)?;
        }
        Ok(Self {
            output: output.into(),
            rerun: Rerun::new(&setup)?,
            is_other_build: build.is_some(),
            has_read_input: false,
            setup,
        })
    }

    /// How the program is run.
    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// Runs one finding.
    pub fn replay(&mut self, finding: &Finding) -> Result<Replayed> {
        let trigger = Trigger::of(&self.output, finding)?;
        let Trigger::Input(input) = &trigger else {
            if self.is_other_build {
                return Err(Error::OnlyInMemory(finding.id.clone()));
            }
            let ending = self.on_snapshot(finding, &trigger)?;
            return Ok(Replayed { way: Way::InMemory, ending });
        };
        self.require_reading(input)?;
        // A hang has outlasted the longer limit of plain runs. Held to that again, a slow input
        // would come and go.
        let limits = if finding.kind == Kind::Hang { self.setup.limits } else { self.rerun.limits };
        let max_others = if self.is_other_build { 1 } else { MAX_OTHER_FAILURES };
        let ending = self.rerun.confirmer.reproduce(finding, input, limits, max_others)?;
        let is_confirmed = finding.status == inscio_findings::Status::Confirmed;
        if ending == Retry::Passes
            && !is_confirmed
            && !self.is_other_build
            && self.on_snapshot(finding, &trigger).is_ok_and(|ending| ending == Retry::Same)
        {
            return Ok(Replayed { way: Way::Snapshot, ending: Retry::Same });
        }
        let way = if finding.is_silent() { Way::HeapCheck } else { Way::PlainRun };
        Ok(Replayed { way, ending })
    }

    /// A program that cannot even start would pass every input.
    fn require_reading(&mut self, input: &[u8]) -> Result<()> {
        if !self.has_read_input {
            let mut launcher = Launcher::new(&self.rerun.target)?;
            launcher.start(input, Style::Plain)?.run_to_input(|_, _| Ok(()))?;
            self.has_read_input = true;
        }
        Ok(())
    }

    fn on_snapshot(&mut self, finding: &Finding, trigger: &Trigger) -> Result<Retry> {
        let status = self.rerun.run_on_snapshot(trigger)?;
        let other = |kind, frames: &[Location]| Retry::Other { kind, frames: frames.into() };
        Ok(match status.ok_or_else(|| Error::SiteLost(finding.id.clone()))? {
            Status::Crashed(fault) if finding.crash_place().is_shown_by(&fault) => Retry::Same,
            Status::Crashed(fault) => other(Kind::of_signal(fault.signal, false), &fault.frames),
            Status::Hung => other(Kind::Hang, &[]),
            Status::OutOfMemory => other(Kind::OutOfMemory, &[]),
            _ => Retry::Passes,
        })
    }
}

/// Puts another build in the place of the campaign's program or library.
fn substitute(setup: &mut Setup, build: &Path) -> Result<()> {
    if setup.calls_library {
        setup.command[2] = build.canonicalize().map_err(Error::reading(build))?.into();
    } else {
        let mut invocation = inscio_process::Invocation::default();
        (invocation.command, invocation.root) = (vec![build.into()], setup.file_system()?);
        setup.program = Target::of(invocation)?.program;
        // A program may act on the name that it is started by.
        if setup.root.is_none() {
            setup.command[0] = OsString::from(&setup.program);
        }
    }
    // Its places are addresses in the old build.
    (setup.scope, setup.unpacked) = (Scope::default(), None);
    let Target { environment, unpacked, .. } = inscio_intake::prepare_build(setup.target()?)?;
    (setup.environment, setup.unpacked) = (environment, unpacked.map(Into::into));
    Ok(())
}

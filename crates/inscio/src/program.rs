//! The options that name a program and say how to run it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use clap::ValueEnum;
use clap::builder::{OsStringValueParser, TypedValueParser};
use inscio_engine::{Choice, Executor, Limits, Source, Status, Target};
use inscio_intake::{Intake, Notice};
use inscio_process::{Invocation, Root};
use inscio_trace::Trace;
use nix::sys::signal::Signal;

use crate::commands::call::{self, Takes};
use crate::output;

/// The bytes of an extension that `-e` gives.
const MAX_EXTENSION: usize = 200;

/// The program, and how to run it.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "The program")]
pub struct Options {
    /// How the input reaches the program
    #[arg(long, value_enum, default_value_t)]
    pub source: SourceChoice,

    /// The program reads its input from this path
    #[arg(short = 'f', long, value_name = "PATH", conflicts_with_all = ["extension", "library"])]
    input_path: Option<PathBuf>,

    /// Which of a server's sockets gets the input, such as 8080, udp:53 or a path [default: the one where
    /// the samples reach the most code]
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["input_path", "library"])]
    socket: Option<OsString>,

    /// The input file's extension [default: the sample's]
    #[arg(short = 'e', long, value_name = "EXT", value_parser = OsStringValueParser::new().try_map(extension))]
    pub extension: Option<OsString>,

    /// Time for one run, from its first use of the input
    #[arg(short = 't', long, value_name = "MS", value_parser = milliseconds)]
    pub timeout: Option<Duration>,

    /// Memory that one run may add after that, such as 500 or 2G, or "none"
    #[arg(short = 'm', long, value_name = "MB", value_parser = megabytes)]
    pub memory: Option<u64>,

    /// The most bytes that an input may have; K, M and G multiply
    #[arg(short = 'G', long, value_name = "BYTES", value_parser = crate::sizes::bytes)]
    #[arg(default_value = "64M", help_heading = crate::sizes::HEADING)]
    pub max_input: u64,

    /// Set a variable in the program's environment; @@ stands for the input
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(variable))]
    pub env: Vec<(OsString, OsString)>,

    /// Let the program really change this file or folder
    #[arg(long, value_name = "PATH")]
    pub allow_write: Vec<PathBuf>,

    /// The program's file system: another distribution, or unpacked firmware
    #[arg(long, value_name = "DIR", conflicts_with = "library")]
    root: Option<PathBuf>,

    /// What runs the inputs
    #[arg(long, value_enum, default_value_t)]
    pub executor: ExecutorChoice,

    #[command(flatten)]
    scope: crate::scope::Options,

    /// Test this shared library's --function or --call, in place of a program
    #[arg(long, value_name = "FILE", conflicts_with_all = ["command", "source"])]
    pub library: Option<PathBuf>,

    /// With --library, the function that gets the input. Without, one that `fuzz` aims at and
    /// mutates in memory, in place of the ranking's choice; may be repeated
    #[arg(long, value_name = "NAME|ADDRESS")]
    pub function: Vec<String>,

    /// With --library, a call such as 'parser = create(0)' or 'parse(parser, data, size)'; repeat it for
    /// each, in order
    #[arg(long, value_name = "CALL", requires = "library", conflicts_with_all = ["function", "takes"])]
    call: Vec<String>,

    /// What the library's function takes; found by a trial by default
    #[arg(long, value_enum, requires = "library")]
    takes: Option<Takes>,

    /// The program and its arguments; @@ stands for the input
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

/// The values of `--source`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum SourceChoice {
    /// A file if there is an @@, and otherwise what the program is seen to read
    #[default]
    Auto,
    /// A file, whose path replaces @@
    File,
    /// Standard input, redirected from a file
    Stdin,
    /// Standard input, which is a pipe
    Pipe,
    /// Standard input, which is a terminal
    Terminal,
    /// The input itself replaces @@
    Argv,
    /// A socket that it listens on, or on which it reads a server's reply
    Network,
}

/// The values of `--executor`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum ExecutorChoice {
    /// Snapshots where they work, and otherwise the debugger
    #[default]
    Auto,
    /// Every input runs from a snapshot, inside one process
    Snapshot,
    /// Breakpoints, and a process for each input
    Debugger,
}

impl Options {
    /// Whether the user has named a program or a library.
    pub fn is_named(&self) -> bool {
        !self.command.is_empty() || self.library.is_some()
    }

    /// The functions that the user wants mutated in memory.
    pub fn functions_to_mutate(&self) -> &[String] {
        if self.library.is_none() { &self.function } else { &[] }
    }

    /// The program as the options describe it, checked but not yet tried.
    pub fn target(&self) -> anyhow::Result<Target> {
        let mut invocation = Invocation::default();
        invocation.source = self.source();
        invocation.input_path.clone_from(&self.input_path);
        if let Some(folder) = &self.root {
            invocation.root = Root::new(folder).with_context(|| {
                format!("--root {} is no folder that can be read", folder.display())
            })?;
        }
        // As in AFL++, it is for the program alone.
        let preload = std::env::var_os("AFL_PRELOAD").filter(|it| !it.is_empty());
        let preload = preload.map(|libraries| ("LD_PRELOAD".into(), libraries));
        invocation.environment = preload.into_iter().chain(self.env.clone()).collect();
        invocation.command = match &self.library {
            Some(library) => {
                let library = &call::locate(library);
                inscio_binary::size::check(library)?;
                anyhow::ensure!(
                    self.function.len() <= 1,
                    "with --library, only one --function gets the input\nGive each of several as a --call."
                );
                let (function, takes) = match &self.call[..] {
                    [] => (self.function.first().cloned(), self.takes),
                    calls => (Some(calls.join("; ")), Some(Takes::Calls)),
                };
                call::command(library, function.as_deref(), takes, &invocation.environment)?
            }
            None => self.command.clone(),
        };
        let mut target = Target::of(invocation)?;
        if self.library.is_none() {
            inscio_binary::size::check(&target.program)?;
        }
        if let Some(wine) = target.platform.wine().filter(|wine| !wine.has_prefix()) {
            output::note(&format!("setting Wine up, once, in {}", wine.prefix().display()));
        }
        anyhow::ensure!(
            self.socket.is_none() || target.source == Source::Network,
            "--socket has no meaning with this --source\nLeave out one of the two."
        );
        target.extension.clone_from(&self.extension);
        target.socket.clone_from(&self.socket);
        target.writable.clone_from(&self.allow_write);
        Ok(target)
    }

    /// The source, unless it is to be found by trial.
    fn source(&self) -> Option<Source> {
        match self.source {
            SourceChoice::Auto => self.socket.as_ref().map(|_| Source::Network),
            SourceChoice::File => Some(Source::File),
            SourceChoice::Stdin => Some(Source::Stdin),
            SourceChoice::Pipe => Some(Source::Pipe),
            SourceChoice::Terminal => Some(Source::Terminal),
            SourceChoice::Argv => Some(Source::Argv),
            SourceChoice::Network => Some(Source::Network),
        }
    }

    /// Tries `target` on `samples`, to find out what the options leave open.
    pub fn try_out(&self, target: Target, samples: Vec<PathBuf>) -> anyhow::Result<Intake> {
        let mut intake =
            inscio_intake::prepare(target, samples, self.source().is_none(), self.choice())?;
        intake.target.scope = self.scope.resolve(&with_extension(&intake))?;
        Ok(intake)
    }

    /// The program, tried on `samples`. Without `-e`, its input file gets the extension of the first.
    pub fn prepare(&self, samples: Vec<PathBuf>) -> anyhow::Result<Intake> {
        let mut intake = self.try_out(self.target()?, samples)?;
        intake.target = with_extension(&intake);
        tell(&intake);
        Ok(intake)
    }

    /// The program, and the input in the file `sample`. Of a capture, that is the first conversation.
    pub fn load(&self, sample: &Path) -> anyhow::Result<(Target, Vec<u8>)> {
        let input = crate::sizes::read_input(sample, self.max_input)?;
        // A pipe can be read only once.
        let intake = self.prepare(sample.is_file().then(|| sample.into()).into_iter().collect())?;
        let conversation = intake.samples.first().filter(|&first| first != sample);
        let input = conversation.map_or(Ok(input), std::fs::read)?;
        Ok((intake.target, input))
    }

    /// The inputs in a file or a folder, with a warning for each that is passed over.
    pub fn samples(&self, path: &Path) -> inscio_campaign::Result<Vec<PathBuf>> {
        inscio_campaign::find_samples_within(path, self.max_input, &mut |text| output::warn(&text))
    }

    /// The executor that `--executor` asks for.
    pub fn choice(&self) -> Choice {
        match self.executor {
            ExecutorChoice::Auto => Choice::Auto,
            ExecutorChoice::Snapshot => Choice::Snapshot,
            ExecutorChoice::Debugger => Choice::Debugger,
        }
    }

    /// Opens that executor, and says why if it has to be the debugger.
    pub fn open(&self, target: &Target) -> anyhow::Result<Box<dyn Executor>> {
        let (executor, fallback) = inscio_engine::open(target, self.limits(), self.choice())?;
        if let Some(reason) = fallback {
            output::note(&format!("using the debugger executor: {reason}"));
        }
        Ok(executor)
    }

    /// Runs `input`, and records a trace of up to `budget` bytes.
    pub fn trace(
        &self,
        target: &Target,
        input: &[u8],
        budget: usize,
    ) -> anyhow::Result<(Trace, Status)> {
        if self.executor == ExecutorChoice::Debugger {
            anyhow::bail!("the debugger executor records no trace\nLeave out --executor debugger.");
        }
        let (mut executor, _) = inscio_engine::open(target, self.limits(), Choice::Snapshot)?;
        let inspector = executor.inspector().context("this executor records no trace")?;
        Ok(inspector.trace(input, inscio_trace::size::limit_or(budget))?)
    }

    /// A campaign on the program, with its limits. It has yet to be [tried out](Self::try_out).
    pub fn campaign(&self, output: &Path) -> anyhow::Result<inscio_campaign::Options> {
        Ok(self.campaign_on(self.target()?, output))
    }

    /// The same for a `target` that the options do not describe.
    pub fn campaign_on(&self, target: Target, output: &Path) -> inscio_campaign::Options {
        let mut campaign = inscio_campaign::Options::new(target, output.into());
        campaign.executor = self.choice();
        campaign.time_limit = self.timeout;
        campaign.memory_limit = self.memory;
        campaign.max_input = self.max_input;
        campaign
    }

    /// The default limits, but for those that `-t` and `-m` give.
    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        if let Some(time) = self.timeout {
            limits.fuel = (limits.fuel as f64 * time.div_duration_f64(limits.time)) as u64;
            limits.time = time;
        }
        limits.memory = self.memory.unwrap_or(limits.memory);
        limits
    }
}

/// The program's argument, for a command that has others with no name.
pub fn behind_dashes(program: clap::Arg) -> clap::Arg {
    let help = "With a store, the program that confirms its findings here; @@ stands for the input";
    program.trailing_var_arg(false).last(true).help(help)
}

/// How a run ended, in words.
pub fn describe(status: &Status) -> String {
    let name = |number| {
        Signal::try_from(number)
            .map_or_else(|_| format!("signal {number}"), |signal| signal.to_string())
    };
    match status {
        Status::Exited(code) => format!("the program exits with status {code}"),
        Status::Finished => "the program takes its input, then only waits".into(),
        Status::Crashed(fault) => format!("the program crashes with {}", name(fault.signal)),
        Status::Killed(signal) => format!("the program is ended by {}", name(*signal)),
        Status::Hung => "the program runs past the time limit (-t)".into(),
        Status::OutOfMemory => "the program asks for more than the memory limit (-m)".into(),
        Status::Unsupported(reason) => format!("the program cannot run from a snapshot: {reason}"),
        other => format!("{other:?}"),
    }
}

/// Prints what the trials of `intake` have chosen.
pub fn tell(intake: &Intake) {
    for notice in &intake.notices {
        match notice {
            Notice::Note(text) => output::note(text),
            Notice::Warning(text) => output::warn(text),
        }
    }
}

/// The target of `intake`, with the extension of the first sample unless it has one.
fn with_extension(intake: &Intake) -> Target {
    let mut target = intake.target.clone();
    let samples = intake.samples.first().and_then(|sample| inscio_process::extension_of(sample));
    target.extension = target.extension.or(samples.map(Into::into));
    target
}

fn extension(text: OsString) -> Result<OsString, &'static str> {
    let bytes = text.as_bytes().strip_prefix(b".").unwrap_or(text.as_bytes());
    if bytes.contains(&b'/') || bytes.len() > MAX_EXTENSION {
        return Err("an extension is the end of a file's name, such as png");
    }
    Ok(OsStr::from_bytes(bytes).to_owned())
}

fn variable(text: OsString) -> Result<(OsString, OsString), &'static str> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    match (parts.next(), parts.next()) {
        (Some(name), Some(value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err("write it as NAME=VALUE"),
    }
}

fn milliseconds(text: &str) -> Result<Duration, &'static str> {
    // AFL++ allows a plus sign after the number.
    match text.strip_suffix('+').unwrap_or(text).parse::<u32>() {
        Ok(count @ 1..) => Ok(Duration::from_millis(count.into())),
        _ => Err("give a whole number of milliseconds, at least 1"),
    }
}

fn megabytes(text: &str) -> Result<u64, &'static str> {
    /// All that a process can address.
    const UNLIMITED: u64 = 1 << 47;
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let bytes = match (digits.parse::<u64>(), unit) {
        (Ok(0), _) | (Err(_), "none") => Some(UNLIMITED),
        (Ok(count), "") => Some(count.saturating_mul(1 << 20)),
        (Ok(count), "T") => Some(count.saturating_mul(1 << 40)),
        _ => crate::sizes::bytes(text).ok().filter(|&bytes| bytes >= 1 << 20),
    };
    let advice = "give a whole number of megabytes, a size such as 2G, or \"none\"";
    bytes.map(|bytes| bytes.min(UNLIMITED)).ok_or(advice)
}

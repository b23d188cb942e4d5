//! Starts one program again and again, each time on untouched files.
//!
//! This is the only way to start the tested program. Setting up containment is slow, so a launcher
//! does it once. Before each run it ends what is left of the last one, undoes that run's changes to
//! files, and writes the new input.

use std::path::Path;
use std::sync::Arc;

use crate::contain::{Keeper, SpawnOptions};
use crate::files::InputFile;
use crate::input_watch::InputWatch;
use crate::trace::repeat_answer;
use crate::{Containment, End, Error, Event, Result, Run, Source, Stopped, Target};

/// The surroundings that a run gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// As the user would run it: their environment, and addresses at random.
    Plain,
    /// The same in every run: fixed addresses, no vDSO, no AVX-512, symbols bound at start-up.
    Instrumented,
}

/// Why a run is started.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// To hold it at its first use of the input.
    Stop,
    /// To hold it at its entry point.
    StopAtEntry,
    /// To hold it at this one of its first process's calls that start another, counted from 1.
    StopAtFork(usize),
    /// For a debugger to follow it to its end.
    Follow,
    /// To see whether it reads standard input or a socket.
    Detect,
    /// To let a server wait for clients other than us.
    Listen,
}

/// Owns a program's containment and input file. It has one process tree at a time.
#[derive(Debug)]
pub struct Launcher {
    target: Target,
    keeper: Arc<Keeper>,
    input: InputFile,
    /// What `Keeper::files_free` gave when the program had written nothing.
    files_free: u64,
    bind_now: bool,
    date: Option<u64>,
    /// Whether a run has had wineserver, whose objects and registry outlast a program.
    has_used_wine: bool,
}

impl Launcher {
    /// Sets up containment for `target`, the best that this machine allows.
    pub fn new(target: &Target) -> Result<Self> {
        let keeper = Arc::new(Keeper::start(target)?);
        let input = InputFile::create(keeper.outside(&keeper.input_path), target)?;
        let files_free = keeper.files_free();
        Ok(Self {
            target: target.clone(),
            keeper,
            input,
            files_free,
            bind_now: true,
            date: None,
            has_used_wine: false,
        })
    }

    /// The program.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Whether a run has read the last of the program's companions, as far as access times tell.
    #[doc(hidden)]
    pub fn is_last_companion_read(&self) -> bool {
        self.input.is_last_companion_read()
    }

    /// How the program is contained.
    pub fn containment(&self) -> &Containment {
        &self.keeper.containment
    }

    /// The input file's path as the program sees it.
    pub fn input_path(&self) -> &Path {
        &self.keeper.input_path
    }

    /// Makes `time` answer `seconds` on the way to a stop. Programs seed their hashes with it.
    pub fn set_date(&mut self, seconds: u64) {
        self.date = Some(seconds);
    }

    /// What `set_date` has set.
    #[doc(hidden)]
    pub fn date(&self) -> Option<u64> {
        self.date
    }

    /// Runs the program up to the system call that first touches `input`.
    pub fn stop_at_input(&mut self, input: &[u8]) -> Result<Stopped> {
        self.stop(input, Purpose::Stop)
    }

    /// Has the loader run, and stops at the program's entry point.
    pub fn stop_at_entry(&mut self, input: &[u8]) -> Result<Stopped> {
        self.stop(input, Purpose::StopAtEntry)
    }

    /// Runs the program up to the call that [`Stopped::last_lone_fork`] has named.
    #[doc(hidden)]
    pub fn stop_at_fork(&mut self, input: &[u8], fork: usize) -> Result<Stopped> {
        self.stop(input, Purpose::StopAtFork(fork))
    }

    fn stop(&mut self, input: &[u8], purpose: Purpose) -> Result<Stopped> {
        self.with_retry(Style::Instrumented, |launcher| {
            let mut run = launcher.spawn(input, Style::Instrumented, purpose)?;
            let mut random_calls = 0;
            let reader = run.run_to_input(|_, event| {
                if let Event::Return(thread, call, result) = event {
                    random_calls += u64::from(call.number == libc::SYS_getrandom);
                    repeat_answer(thread, &call, result, random_calls, launcher.date);
                }
                Ok(())
            })?;
            run.stop(reader)
        })
    }

    /// Starts the program on `input`, for a debugger to follow to its end.
    pub fn start(&mut self, input: &[u8], style: Style) -> Result<Run> {
        self.spawn(input, style, Purpose::Follow)
    }

    /// Starts a server with no input, for [`Run::await_sockets`] or [`Run::record`].
    pub fn listen(&mut self) -> Result<Run> {
        self.spawn(&[], Style::Plain, Purpose::Listen)
    }

    /// Makes an `attempt` that starts the program in `style`. If an instrumented run exits before its
    /// input, the attempt is made again with [other surroundings](Self::adapt_to).
    #[doc(hidden)]
    pub fn with_retry<T>(
        &mut self,
        style: Style,
        mut attempt: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        loop {
            match attempt(self) {
                Err(error) if style == Style::Instrumented && self.adapt_to(&error) => {}
                result => return result,
            }
        }
    }

    /// Changes what may have kept an instrumented run from starting; false if nothing is left to try.
    pub fn adapt_to(&mut self, error: &Error) -> bool {
        // A program may refer to a missing function that it never calls.
        let exited =
            matches!(error, Error::NeverRead(run) if matches!(run.end, Some(End::Exited(_))));
        exited && std::mem::replace(&mut self.bind_now, false)
    }

    /// Whether the program has created, changed or removed a file since it was started.
    pub fn files_changed(&self) -> bool {
        self.keeper.files_free() != self.files_free || !self.input.is_undisturbed()
    }

    /// Replaces the input under a program that has not touched it yet.
    pub fn set_input(&mut self, input: &[u8]) -> Result<()> {
        Ok(self.input.set(input)?)
    }

    fn spawn(&mut self, input: &[u8], style: Style, purpose: Purpose) -> Result<Run> {
        // The debugger executor's runs are many, and decide nothing.
        if style == Style::Plain || purpose != Purpose::Follow {
            self.target.watch.check()?;
        }
        let is_changed = |launcher: &Self| launcher.has_used_wine || launcher.files_changed();
        if self.keeper.sweep().is_err() || (is_changed(self) && self.reset().is_err()) {
            *self = Self { bind_now: self.bind_now, date: self.date, ..Self::new(&self.target)? };
        }
        self.has_used_wine = self.target.platform.wine().is_some();
        self.set_input(input)?;
        let (instrumented, watched) = (style == Style::Instrumented, purpose == Purpose::Follow);
        let options =
            SpawnOptions { instrumented, bind_now: instrumented && self.bind_now, watched };
        let watch = InputWatch {
            source: self.target.source,
            name: self.target.input_name(),
            id: self.input.id,
            detecting: purpose == Purpose::Detect,
            only_listens: purpose == Purpose::Listen,
            at_entry: purpose == Purpose::StopAtEntry,
            at_fork: if let Purpose::StopAtFork(fork) = purpose { Some(fork) } else { None },
            under_wine: self.target.platform.wine().is_some(),
        };
        Run::start(self.keeper.clone(), options, input, watch)
    }

    fn reset(&mut self) -> Result<()> {
        self.keeper.reset()?;
        self.input = InputFile::create(self.keeper.outside(&self.keeper.input_path), &self.target)?;
        self.files_free = self.keeper.files_free();
        Ok(())
    }
}

impl Target {
    /// For a program with no `@@`, runs it to see whether it reads standard input or a socket. If it ends
    /// without reading a file as its standard input, it is tried with a pipe and with a terminal.
    pub fn detect_source(&mut self) -> Result<()> {
        self.detect_source_with(b"\n")
    }

    /// The same with this `sample`, for a program that looks at its input's size first.
    pub fn detect_source_with(&mut self, sample: &[u8]) -> Result<()> {
        if !matches!(self.source, Source::Stdin | Source::Network) {
            return Ok(());
        }
        let sources = [Source::Stdin, Source::Pipe, Source::Terminal];
        let count = if self.platform.wine().is_some() { 1 } else { sources.len() };
        for source in sources.into_iter().take(count) {
            self.source = source;
            let mut launcher = Launcher::new(self)?;
            let mut run = launcher.spawn(sample, Style::Plain, Purpose::Detect)?;
            match run.run_to_input(|_, _| Ok(())) {
                Ok(_) if run.socket().is_some() => self.source = Source::Network,
                Ok(_) => {}
                Err(Error::NeverRead(run)) if run.end.is_some() || source != sources[0] => continue,
                Err(error) => return Err(error),
            }
            return Ok(());
        }
        self.source = Source::Stdin;
        Ok(())
    }
}

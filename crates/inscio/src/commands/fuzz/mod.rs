//! `inscio fuzz`.

mod advice;
mod afl;
mod defaults;
mod display;
mod history;
mod prospects;
mod sharing;
mod status;
mod summary;
mod view;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::ValueEnum;
use inscio_campaign::{Event, MemoryBudget, Mode, Samples};
use inscio_engine::{Limits, Source, Target};
use inscio_intake::{Intake, Notice};
use inscio_process::{machine, ulimits};
use inscio_report::units::counted;
use inscio_triage::Setup;
use itertools::Itertools;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

pub use self::defaults::{Completed, complete};
use self::display::Display;
use crate::output::{self, quote};

const DEFAULT_OUTPUT: &str = "inscio-out";
/// The help's headings for what a first campaign does not need.
const SEARCH: &str = "The search";
const RESULTS: &str = "Findings and output";
const USAGE: &str =
    "inscio fuzz [OPTIONS] -- PROGRAM ARGS    @@ among ARGS stands for the input file
       inscio fuzz -i samples -- ./viewer @@    a first campaign; Ctrl-C stops it
       inscio fuzz -o inscio-out                resumes it";

/// The options of `inscio fuzz`. AFL++'s letters mean what they mean there.
#[derive(clap::Args)]
#[command(override_usage = USAGE)]
pub struct Options {
    /// Good samples: a file or a folder; "-" resumes [default: start from nothing]
    #[arg(short, long, value_name = "PATH")]
    input: Option<PathBuf>,

    /// The output folder; a campaign that is there already is resumed, with its own program if none is named
    #[arg(short, long, value_name = "DIR", default_value = DEFAULT_OUTPUT)]
    output: PathBuf,

    /// A TOML file with long options as keys, and `command`; the command line goes before it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Stop after this long
    #[arg(short = 'V', long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<Duration>,

    /// Stop after this many runs, of whole inputs and in memory together
    #[arg(short = 'E', long, value_name = "RUNS")]
    runs: Option<NonZeroU64>,

    /// Tokens in AFL++'s syntax, or a folder with one in each file; may be repeated
    #[arg(short = 'x', long, value_name = "FILE")]
    dictionary: Vec<PathBuf>,

    /// A grammar of the inputs, in the JSON form of AFL++'s Grammar-Mutator
    #[arg(long, value_name = "FILE", help_heading = SEARCH)]
    grammar: Option<PathBuf>,

    /// A shared library with AFL++'s custom mutator functions; may be repeated
    #[arg(long, value_name = "FILE", help_heading = SEARCH)]
    mutator: Vec<PathBuf>,

    /// Aim at the functions that differ from this earlier build of the program, or of one of its libraries
    #[arg(long, value_name = "OLD", help_heading = SEARCH)]
    changed_since: Vec<PathBuf>,

    /// Stages that get no turn, to measure what they are worth
    #[arg(long, hide = true, value_name = "STAGES", value_delimiter = ',')]
    without: Vec<String>,

    /// The most bytes that one dictionary may have
    #[arg(long, value_name = "BYTES", value_parser = crate::sizes::bytes)]
    #[arg(default_value = "16M", help_heading = crate::sizes::HEADING)]
    max_dictionary: u64,

    /// The random seed; with -E and -j 1, the campaign then repeats exactly
    #[arg(short, long, help_heading = SEARCH)]
    seed: Option<u64>,

    /// Workers [default: one for each core that inscio may use, as far as memory allows]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,

    /// What to mutate
    #[arg(long, value_enum, default_value_t, help_heading = SEARCH)]
    mode: ModeChoice,

    /// With --mode in-place or restore: the gain in coverage score, in percentage points, at which
    /// the next sample is taken
    #[arg(long, value_name = "T", default_value_t = inscio_campaign::Options::DELTA, value_parser = points, help_heading = SEARCH)]
    delta: f64,

    /// A shell command that reads data found in memory and prints an input that the program accepts
    #[arg(long, value_name = "COMMAND", help_heading = SEARCH)]
    post_process: Option<OsString>,

    /// Find only crashes, and no misuse of memory that goes unnoticed
    #[arg(long, help_heading = RESULTS)]
    no_heap_check: bool,

    /// Turn this detector off; may be repeated
    #[arg(long, value_enum, value_name = "NAME", help_heading = RESULTS)]
    no_detector: Vec<DetectorChoice>,

    #[command(flatten, next_help_heading = RESULTS)]
    verdict: crate::verdict::Options,

    /// Stop at the first new confirmed crash that is not marked as known
    #[arg(long, help_heading = RESULTS)]
    stop_on_finding: bool,

    /// Show progress as plain lines, even on a terminal
    #[arg(long, help_heading = RESULTS)]
    plain: bool,

    /// Print the summary as JSON
    #[arg(long, help_heading = RESULTS)]
    json: bool,

    #[command(flatten)]
    ignored: afl::IgnoredFlags,

    /// It comes from the output folder, and not from the command line.
    #[arg(skip)]
    pub stored: defaults::Stored,

    #[command(flatten)]
    sharing: sharing::Options,

    #[command(flatten)]
    program: crate::program::Options,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum ModeChoice {
    /// Inputs and memory, sharing time among the stages by what each finds
    #[default]
    Auto,
    /// Whole inputs only, with no analysis
    Input,
    /// Marked registers and memory, within their length
    InPlace,
    /// New copies of a function's buffer, of any length, undone at the function's end
    Restore,
}

/// Runs a campaign.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let mut campaign = options.campaign()?;
    let mut notices = Vec::from_iter(options.ignored.notes.iter().cloned().map(Notice::Note));
    notices.extend(options.resumption().map(Notice::Note));
    if let Some(budget) = MemoryBudget::of_cgroup() {
        notices.extend(options.fit(&mut campaign, budget));
    }
    let mut known = options.verdict.known(&options.output)?;
    let mut intake = options.try_out(&mut campaign)?;
    let stop = inscio_engine::interrupt_flag();
    // Under `nohup` a hang-up is not meant to end us, and no stream is a terminal.
    let hang_up = std::io::stderr().is_terminal().then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up) {
        signal_hook::flag::register(signal, stop.clone())?;
    }

    let mut display = Display::new(&campaign, options.plain);
    let instance = campaign.instance();
    for notice in notices.into_iter().chain(intake.notices.drain(..)) {
        display.take(match notice {
            Notice::Note(text) => Event::Note(text),
            Notice::Warning(text) => Event::Warning(text),
        });
    }
    if let Some(limits) = ulimits::in_force() {
        display.take(Event::Warning(format!(
            "{limits}\nThe program inherits that, and may fail because of it. inscio may run short too."
        )));
    }
    let (mut has_named_containment, mut unjudged) = (false, Vec::new());
    let result = inscio_campaign::run(campaign, stop, &mut |event| {
        if let Some(because) = machine::why_no_namespaces()
            && !std::mem::replace(&mut has_named_containment, true)
        {
            display.take(Event::Warning(format!(
                "without namespaces, the program can write only beside its input and to --allow-write paths\n\
                 Namespaces: {because}"
            )));
        }
        if let Event::Confirmed(finding) = &event {
            let counts = options.stop_on_finding && finding.kind.is_crash();
            unjudged.extend(counts.then(|| finding.clone()));
        }
        unjudged.retain(|finding| match known.find(&instance, finding) {
            // The campaign is about to write that.
            Err(inscio_triage::Error::NoSetup(_)) => true,
            answer => {
                stop.fetch_or(!matches!(answer, Ok(Some(_))), Ordering::Relaxed);
                false
            }
        });
        display.take(event);
    });
    drop(display);

    let summary = result?;
    let moved_to = summary.folder.parent().filter(|_| summary.folder != instance);
    let folder = moved_to.unwrap_or(&options.output);
    if options.json {
        output::json(&summary::json(&summary))?;
    } else {
        output::print(&summary::text(&summary, folder))?;
    }
    // What has stopped the campaign must not stop the runs of known findings.
    stop.store(false, Ordering::Relaxed);
    let known = options.verdict.known_ids(folder, &summary.findings)?;
    Ok(ExitCode::from(u8::from(options.verdict.fails(&summary.findings, &known))))
}

/// The values of `--no-detector`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum DetectorChoice {
    /// Accesses outside a heap block, and wrong frees
    Heap,
    /// Accesses that reach a frame's canary, saved registers or return address
    Stack,
    /// The use of values that were never set
    Unset,
    /// Indexes that lead from one global variable to another
    Globals,
    /// Indexes and pointers that lead from one array of a frame to another
    Locals,
}

impl Options {
    /// Completes the campaign's program and samples by trial. What is given back must outlast the campaign.
    fn try_out(&self, campaign: &mut inscio_campaign::Options) -> anyhow::Result<Intake> {
        let mut warnings = Vec::new();
        let mut unlimited = campaign.clone();
        if self.input.as_ref().is_some_and(|path| path.is_dir()) {
            unlimited.max_input = campaign.max_input.max(inscio_campaign::Options::MAX_INPUT);
        }
        let samples = inscio_campaign::samples_of(&unlimited, &mut |text| {
            warnings.push(Notice::Warning(text))
        })?;
        let mut target = campaign.target.clone();
        // What an earlier start has chosen still holds: its queue and its findings depend on that.
        let earlier = Setup::load(&campaign.instance()).ok();
        if let Some(same) =
            earlier.as_ref().filter(|it| it.command.get(1..) == target.command.get(1..))
        {
            target.socket = target.socket.or(same.chosen_socket.clone());
            target.extension = target.extension.or(same.extension.clone());
            if same.needs_display {
                target.provide_display()?;
            }
        }
        let mut intake = match &self.stored.setup {
            Some(_) => inscio_intake::prepare(target, samples, false, campaign.executor)?,
            None => self.program.try_out(target, samples)?,
        };
        let Target { source, input_path, companions, .. } = &mut intake.target;
        if let (Some(earlier), Source::File, None) = (earlier, source, input_path) {
            let all = companions.drain(..).chain(earlier.companions);
            *companions = all.unique_by(|it| it.name.clone()).collect();
        }
        intake
            .cut_samples(campaign.max_input)
            .context("cannot copy the samples that -G cuts short")?;
        intake.notices.splice(..0, warnings);
        campaign.target = intake.target.clone();
        campaign.samples = Samples::Files(intake.samples.clone());
        Ok(intake)
    }

    /// Shows the stored command, if that is what runs.
    fn resumption(&self) -> Option<String> {
        let setup = self.stored.setup.as_ref()?;
        let writable = setup.writable.iter().map(|it| format!("--allow-write {}", quote(it)));
        let encoder = self.post_process.iter().map(|it| format!("--post-process {}", quote(it)));
        let words = self.stored.options.iter().map(quote).chain(writable).chain(encoder);
        let words = words.chain(["--".into()]);
        let words = words.chain(setup.command.iter().map(quote)).join(" ");
        Some(format!("using the stored command, in {}: {words}", quote(&setup.folder)))
    }

    /// Lowers the workers and the memory of a run to what fits in `budget`, unless the user has set them.
    fn fit(&self, campaign: &mut inscio_campaign::Options, budget: MemoryBudget) -> Option<Notice> {
        let (cores, given) = (campaign.workers, campaign.memory_limit);
        if self.jobs.is_none() {
            // With `-m none`, not even one worker would fit.
            let given = given.filter(|&given| budget.fits(NonZeroUsize::MIN, given));
            campaign.workers = cores.min(budget.workers(given));
        }
        let (workers, room) = (campaign.workers, budget.run_memory(campaign.workers));
        campaign.max_memory = campaign.max_memory.min(room);
        let limit = format!("this cgroup may use {} MB", budget.0 >> 20);
        if !budget.fits(workers, given.unwrap_or(room)) {
            return Some(Notice::Warning(format!(
                "{limit}, which inputs that fill memory may exceed, and the kernel may then end the campaign\n\
                 Lower -j or -m, or leave them out."
            )));
        }
        let is_lowered = workers < cores || given.is_none() && room < Limits::default().memory;
        let workers = counted(workers.get(), "worker");
        let memory = given.unwrap_or(room) >> 20;
        is_lowered.then(|| {
            Notice::Note(format!(
                "{limit}, so there is room for {workers} and {memory} MB for a run; -j and -m set these"
            ))
        })
    }

    fn campaign(&self) -> anyhow::Result<inscio_campaign::Options> {
        let functions = self.program.functions_to_mutate();
        let function = functions.first().map(|_| "--function");
        let in_memory_only = function.or(self.post_process.as_ref().map(|_| "--post-process"));
        if let (Some(name), ModeChoice::Input) = (in_memory_only, self.mode) {
            let advice = "Leave out one of the two.";
            bail!("{name} is for mutation in memory, which --mode input does not do\n{advice}");
        }
        if !self.changed_since.is_empty()
            && matches!(self.mode, ModeChoice::InPlace | ModeChoice::Restore)
        {
            bail!(
                "--changed-since aims whole inputs, which this --mode does not mutate\nLeave out --mode."
            );
        }
        let sharing = self.sharing.sharing()?;
        let mut campaign = match &self.stored.setup {
            Some(setup) => self.program.campaign_on(setup.target()?, &self.output),
            None => self.program.campaign(&self.output)?,
        };
        campaign.kept_options.clone_from(&self.stored.options);
        campaign.samples = match &self.input {
            None => Samples::None,
            Some(path) if path.as_os_str() == "-" => Samples::Resume,
            Some(path) => Samples::At(path.clone()),
        };
        campaign.duration = self.duration;
        campaign.runs = self.runs.map(NonZeroU64::get);
        campaign.dictionaries = self.dictionary.clone();
        campaign.grammar = self.grammar.clone();
        campaign.without = self.without.clone();
        campaign.max_dictionary = self.max_dictionary;
        campaign.seed = self.seed.unwrap_or(campaign.seed);
        campaign.repeats = self.seed.is_some();
        campaign.workers =
            self.jobs.and_then(|jobs| NonZeroUsize::new(jobs.into())).unwrap_or(campaign.workers);
        if sharing.only_catches_up {
            campaign.workers = NonZeroUsize::MIN;
        }
        campaign.sharing = sharing;
        campaign.mode = match self.mode {
            ModeChoice::Auto => Mode::Auto,
            ModeChoice::Input => Mode::Input,
            ModeChoice::InPlace => Mode::InPlace,
            ModeChoice::Restore => Mode::Restore,
        };
        campaign.function = functions.first().cloned();
        campaign.more_functions = functions.iter().skip(1).cloned().collect();
        campaign.changed_since.clone_from(&self.changed_since);
        campaign.mutators =
            if self.mutator.is_empty() { afl::mutators() } else { self.mutator.clone() };
        campaign.only_custom_mutators = afl::is_set("AFL_CUSTOM_MUTATOR_ONLY");
        campaign.delta = self.delta;
        campaign.post_process = self.post_process.clone();
        let is_on = |detector| !self.no_detector.contains(&detector);
        campaign.checks_heap =
            !self.no_heap_check && DetectorChoice::value_variants().iter().copied().any(is_on);
        campaign.detectors.heap = is_on(DetectorChoice::Heap);
        campaign.detectors.stack = is_on(DetectorChoice::Stack);
        campaign.detectors.unset = is_on(DetectorChoice::Unset);
        campaign.detectors.globals = is_on(DetectorChoice::Globals);
        campaign.detectors.locals = is_on(DetectorChoice::Locals);
        Ok(campaign)
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("give a number of seconds above 0")
}

fn points(text: &str) -> Result<f64, &'static str> {
    let points = text.parse().ok().filter(|points| (0.0..=100.0).contains(points));
    points.ok_or("give percentage points from 0 to 100")
}

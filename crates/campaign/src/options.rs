//! What the user asks of a campaign.

use std::ffi::OsString;
use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use inscio_engine::{Choice, Target};

use crate::Sharing;

const MAX_MEMORY: u64 = 64 << 30;

/// What to fuzz, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The program. Without an extension, its input file gets the samples'.
    pub target: Target,
    /// Which executor runs it.
    pub executor: Choice,
    /// Where the first inputs come from.
    pub samples: Samples,
    /// The output folder. A campaign that is there already is resumed.
    pub output: PathBuf,
    /// Its name there, and the fuzzers that it shares with.
    pub sharing: Sharing,
    /// Stop after this long.
    pub duration: Option<Duration>,
    /// Stop after this many runs, of whole inputs and in memory together.
    pub runs: Option<u64>,
    /// The time for one run, in place of one measured from the samples.
    pub time_limit: Option<Duration>,
    /// The bytes of memory for one run, likewise.
    pub memory_limit: Option<u64>,
    /// The most that a measured limit on memory may be.
    #[doc(hidden)]
    pub max_memory: u64,
    /// The bytes that an input may have, be it a sample or a mutant.
    pub max_input: u64,
    /// Dictionaries in AFL++'s syntax, or folders of tokens.
    pub dictionaries: Vec<PathBuf>,
    /// The bytes that each of those may have.
    pub max_dictionary: u64,
    /// A grammar of the inputs, in the JSON form of AFL++'s Grammar-Mutator.
    pub grammar: Option<PathBuf>,
    /// The names of stages that get no turn, to measure what they are worth.
    #[doc(hidden)]
    pub without: Vec<String>,
    /// What the command line is to have when the campaign is resumed with no program named.
    #[doc(hidden)]
    pub kept_options: Vec<OsString>,
    /// The seed of all random choices.
    pub seed: u64,
    /// Whether budgets and shares count work and not time, so that one worker repeats exactly.
    pub repeats: bool,
    /// How many inputs run at a time.
    pub workers: NonZeroUsize,
    /// What is mutated.
    pub mode: Mode,
    /// The name or address of the function to mutate in memory, in place of the best-ranked.
    pub function: Option<String>,
    /// Further ones.
    pub more_functions: Vec<String>,
    /// Earlier builds of the program or of its libraries. The search is aimed at what differs from them.
    pub changed_since: Vec<PathBuf>,
    /// Libraries with AFL++'s custom mutator functions. Only inscio's own executable can run them.
    #[doc(hidden)]
    pub mutators: Vec<PathBuf>,
    /// Whether they alone make mutants.
    #[doc(hidden)]
    pub only_custom_mutators: bool,
    /// The halting point's `t`: the gain in coverage score, in percentage points, at which
    /// in-memory fuzzing moves on to the next sample.
    pub delta: f64,
    /// A shell command that turns an edited input into one that the program accepts.
    pub post_process: Option<OsString>,
    /// Whether to look for misuse of the heap that crashes nothing.
    pub checks_heap: bool,
    /// The detectors that are on, if it does.
    pub detectors: inscio_engine::heap::Detectors,
}

impl Options {
    /// The default of [`Options::delta`].
    pub const DELTA: f64 = 0.1;
    /// The default of [`Options::max_input`]. Every run copies its input, so more would leave
    /// little time for fuzzing.
    pub const MAX_INPUT: u64 = 64 << 20;
    /// The default of [`Options::max_dictionary`].
    pub const MAX_DICTIONARY: u64 = 16 << 20;

    /// A campaign on `target` from no samples, with a worker for each usable core and no end.
    pub fn new(target: Target, output: PathBuf) -> Self {
        Self {
            target,
            executor: Choice::Auto,
            samples: Samples::None,
            output,
            sharing: Sharing::default(),
            duration: None,
            runs: None,
            time_limit: None,
            memory_limit: None,
            max_memory: MAX_MEMORY,
            max_input: Self::MAX_INPUT,
            dictionaries: Vec::new(),
            max_dictionary: Self::MAX_DICTIONARY,
            grammar: None,
            without: Vec::new(),
            kept_options: Vec::new(),
            seed: fastrand::u64(..),
            repeats: false,
            workers: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            mode: Mode::Auto,
            function: None,
            more_functions: Vec::new(),
            changed_since: Vec::new(),
            mutators: Vec::new(),
            only_custom_mutators: false,
            delta: Self::DELTA,
            post_process: None,
            checks_heap: true,
            detectors: inscio_engine::heap::Detectors::ALL,
        }
    }

    /// Whether the user has asked for what only the snapshot executor can do.
    pub(crate) fn needs_snapshot(&self) -> bool {
        matches!(self.mode, Mode::InPlace | Mode::Restore) || self.names_functions()
    }

    pub(crate) fn named_functions(&self) -> impl Iterator<Item = &str> {
        self.function.iter().chain(&self.more_functions).map(String::as_str)
    }

    pub(crate) fn names_functions(&self) -> bool {
        self.named_functions().next().is_some()
    }

    /// The folder in the output folder where the campaign keeps its files.
    pub fn instance(&self) -> PathBuf {
        inscio_folder::Instance::named(&self.output, self.sharing.name.as_deref()).root().into()
    }
}

/// Where a campaign's first inputs come from, beside those already in its output folder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Samples {
    /// Nowhere: a new campaign starts from a line of text.
    None,
    /// A file, or the files in and below a folder.
    At(PathBuf),
    /// Nowhere, and it is an error if there is no campaign to resume.
    Resume,
    /// These files, in this order.
    Files(Vec<PathBuf>),
}

/// What a campaign mutates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Inputs and memory, sharing time among all stages by what each has lately found.
    Auto,
    /// Whole inputs only, with no analysis.
    Input,
    /// Marked registers and memory, within their length.
    InPlace,
    /// Newly allocated copies of a function's buffer, undone at its end.
    Restore,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Input => "input",
            Self::InPlace => "in-place",
            Self::Restore => "restore",
        })
    }
}

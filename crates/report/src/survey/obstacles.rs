//! Why the gates with the most code behind them stay shut, and what a user can do about each.
//!
//! Taint has shown which of them test input bytes. The others depend on something else, and two experiments
//! look for that: a run that lists the files which the program misses, and a run with each option that the
//! program's own code parses.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use inscio_address::{FileAddress, Location};
use inscio_binary::OptionName;
use inscio_engine::debugger::PlainRunner;
use inscio_engine::{Choice, Limits, ModuleBlocks, Target};
use inscio_folder::SavedInput;
use inscio_triage::Setup;

use super::{Gate, GateBytes, ModuleCode, Survey};
use crate::Watcher;
use crate::units::counted;

/// How many of the options that open one gate are named.
const MAX_NAMED_OPTIONS: usize = 3;
/// What an option gets that needs a value.
const TRIAL_VALUE: &str = "1";

/// A branch that keeps code from running. Its text is not escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Obstacle {
    /// The comparison before the branch.
    pub location: Location,
    /// The function that has it.
    pub function: String,
    /// How many blocks that never ran lie behind it.
    pub blocks_behind: usize,
    /// What it depends on.
    pub kind: ObstacleKind,
    /// That in words, with what would pass it.
    pub why: String,
}

/// What an [`Obstacle`] depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ObstacleKind {
    /// Bytes of the input.
    Comparison,
    /// A value that is computed from many of them.
    Checksum,
    /// A file that is not there.
    MissingFile,
    /// An option that was not given.
    Option,
    /// Something else, or what could not be found out.
    Other,
}

impl fmt::Display for ObstacleKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Comparison => "comparison",
            Self::Checksum => "checksum",
            Self::MissingFile => "missing-file",
            Self::Option => "option",
            Self::Other => "other",
        })
    }
}

/// The runs that try the gates which test no input bytes.
pub(super) struct Trials<'a> {
    target: Target,
    limits: Limits,
    code: &'a [ModuleCode],
    /// By the place of an input, its bytes and the gates that it is the first to come to.
    gates: BTreeMap<usize, (Vec<u8>, Vec<&'a Gate>)>,
}

impl<'a> Trials<'a> {
    /// An obstacle for each of the gates of `survey`, in their order.
    pub fn obstacles(
        survey: &'a Survey,
        setup: &Setup,
        code: &'a [ModuleCode],
        inputs: &[SavedInput],
        (time, watcher): (Duration, Watcher),
        notices: &mut Vec<String>,
    ) -> inscio_triage::Result<Vec<Obstacle>> {
        let flow = |gate: &Gate| survey.flows.get(&gate.location);
        let (mut target, mut gates) = (setup.target()?, BTreeMap::new());
        // No trial may change a real file.
        target.writable.clear();
        for gate in survey.gates.iter().filter(|it| flow(it).is_none_or(|it| it.bytes.is_empty())) {
            let Ok(input) = fs::read(&inputs[gate.input].path) else { continue };
            gates.entry(gate.input).or_insert((input, Vec::new())).1.push(gate);
        }
        let trials = Self { target, limits: setup.patient_limits(), code, gates };
        let (files, options) = match trials.gates.is_empty() {
            true => Default::default(),
            false => (trials.missing_files()?, trials.options(setup, time, watcher, notices)),
        };
        let obstacle = |gate: &Gate| {
            let (kind, why) = match (files.get(&gate.location), options.get(&gate.location)) {
                (_, Some(options)) => (ObstacleKind::Option, of_options(options)),
                (Some(path), _) => (ObstacleKind::MissingFile, of_file(path)),
                _ => of_flow(gate, flow(gate)),
            };
            let (location, function) = (gate.location.clone(), gate.function.clone());
            Obstacle { location, function, blocks_behind: gate.behind, kind, why }
        };
        Ok(survey.gates.iter().map(obstacle).collect())
    }

    /// For each gate that tests the result of a look for a file which is not there, the last such file.
    fn missing_files(&self) -> inscio_triage::Result<HashMap<Location, PathBuf>> {
        let (mut runner, mut files) = (PlainRunner::new(&self.target)?, HashMap::new());
        for (input, gates) in self.gates.values() {
            let misses = runner.missing_files(input, self.limits).unwrap_or_default();
            for gate in gates {
                let returns_here = |frame: &Location| {
                    frame.module == gate.location.module
                        && Some(frame.address) == gate.return_address
                };
                let last = misses.iter().rev().find(|miss| miss.stack.iter().any(returns_here));
                files.extend(last.map(|miss| (gate.location.clone(), miss.path.clone())));
            }
        }
        Ok(files)
    }

    /// For each gate that options open, those options.
    fn options(
        &self,
        setup: &Setup,
        time: Duration,
        watcher: Watcher,
        notices: &mut Vec<String>,
    ) -> HashMap<Location, Vec<String>> {
        let main = self.target.main_module().canonicalize().ok().filter(|_| !setup.calls_library);
        let main = self.code.iter().find(|code| Some(code.binary.path()) == main.as_deref());
        let mut names = main.and_then(|code| code.binary.option_names().ok()).unwrap_or_default();
        names.retain(|option| !self.target.command.iter().any(|word| *word == *option.name));
        let mut found = HashMap::<_, Vec<_>>::new();
        if let Some(reason) =
            inscio_process::machine::why_no_namespaces().filter(|_| !names.is_empty())
        {
            notices.push(format!("no option of the program's was tried, as that takes namespaces\nNamespaces: {reason}"));
            return found;
        }
        let (started, open_anyway) = (Instant::now(), self.opened_by(None));
        for (done, option) in names.iter().enumerate() {
            if started.elapsed() >= time {
                let part = format!("{done} of the program's {} options", names.len());
                notices.push(format!("there was time to try only {part}\nRaise --budget."));
                break;
            }
            watcher("trying the program's options", done, names.len());
            for gate in self.opened_by(Some(option)).difference(&open_anyway) {
                found.entry((*gate).clone()).or_default().push(option.name.clone());
            }
        }
        found
    }

    /// The gates whose missed sides run if the program gets `option` too.
    fn opened_by(&self, option: Option<&OptionName>) -> BTreeSet<&Location> {
        let mut target = self.target.clone();
        let value = option.filter(|it| it.takes_value).map(|_| TRIAL_VALUE);
        let (words, at) =
            (option.map(|it| &it.name[..]).into_iter().chain(value), place_for_option(&target));
        target.command.splice(at..at, words.map(Into::into));
        let map = Vec::from_iter(self.code.iter().map(|code| {
            let gates = self.gates.values().flat_map(|(_, gates)| gates);
            let own = gates.filter(|gate| gate.location.module == code.name);
            let sides =
                BTreeSet::<FileAddress>::from_iter(own.flat_map(|it| it.missed.iter().copied()));
            ModuleBlocks { path: code.binary.path().into(), starts: sides.into_iter().collect() }
        }));
        let mut opened = BTreeSet::new();
        // With many an option, the program never gets to its input.
        let Ok((mut executor, _)) = inscio_engine::open(&target, self.limits, Choice::Debugger)
        else {
            return opened;
        };
        for (input, gates) in self.gates.values() {
            let Ok(run) = executor.observe(input, &map) else { break };
            for (code, hit) in self.code.iter().zip(&run.blocks) {
                let own = gates.iter().filter(|gate| gate.location.module == code.name);
                let open = own.filter(|gate| gate.missed.iter().any(|side| hit.contains(side)));
                opened.extend(open.map(|gate| &gate.location));
            }
        }
        opened
    }
}

/// Options go behind the program's name, and behind a subcommand such as `draw` in `mutool draw @@`.
fn place_for_option(target: &Target) -> usize {
    let is_word = |word: &str| {
        word.starts_with(char::is_alphabetic) && word.chars().all(char::is_alphanumeric)
    };
    1 + usize::from(target.command.get(1).and_then(|word| word.to_str()).is_some_and(is_word))
}

fn of_file(path: &Path) -> String {
    format!("the file {} is missing, which may be the cause: try with one there", path.display())
}

fn of_options(options: &[String]) -> String {
    let named = options[..options.len().min(MAX_NAMED_OPTIONS)].join(" or ");
    let more = options.len().checked_sub(MAX_NAMED_OPTIONS).filter(|&count| count > 0);
    let more = more.map(|count| format!(" (or {})", counted(count, "other"))).unwrap_or_default();
    format!("the option {named}{more} is not given: fuzz with it too")
}

fn of_flow(gate: &Gate, flow: Option<&GateBytes>) -> (ObstacleKind, String) {
    let test = &gate.test;
    match flow {
        None => (ObstacleKind::Other, format!("a comparison that could not be traced: {test}")),
        Some(flow) if flow.bytes.is_empty() => {
            (ObstacleKind::Other, format!("a comparison that no input byte reaches: {test}"))
        }
        Some(flow) if flow.is_checksum => (
            ObstacleKind::Checksum,
            format!("a checksum, it seems, over {}: add a sample that passes it", flow.describe()),
        ),
        Some(flow) => (
            ObstacleKind::Comparison,
            format!("a comparison of {} ({test}): add a sample or a token for it", flow.describe()),
        ),
    }
}

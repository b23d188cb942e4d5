//! The options of `fuzz` that are not on its command line: those of `--config`, and those of the campaign
//! that it resumes.
//!
//! Both are turned into words and put into the command line, which is then parsed as any other. So
//! every option works in all three places, and is checked in one. The command line goes before the
//! file, and that before the earlier campaign.

use std::any::TypeId;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use inscio_engine::Choice;
use inscio_folder::Instance;
use inscio_triage::Setup;
use toml::Value;

use crate::output::quote;

const NAME: &str = "fuzz";
const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// The options that a campaign keeps for its next start. The others are of one start, such as `-V`, or are
/// in its setup.
const KEPT: [&str; 19] = [
    "dictionary",
    "grammar",
    "mutator",
    "changed-since",
    "known",
    "max-dictionary",
    "mode",
    "delta",
    "no-heap-check",
    "no-detector",
    "function",
    "timeout",
    "memory",
    "max-input",
    "main",
    "secondary",
    "foreign",
    "sync",
    "sync-every",
];

/// The options that say how a program is started, and so need one to be named.
const OF_PROGRAM: [&str; 10] = [
    "source",
    "input-path",
    "socket",
    "extension",
    "env",
    "allow-write",
    "root",
    "module",
    "snapshot-at",
    "exit-at",
];

/// A command line, with all that belongs in it.
pub struct Completed {
    pub words: Vec<OsString>,
    pub stored: Stored,
}

/// What passes from one start of a campaign to the next.
#[derive(Default)]
pub struct Stored {
    /// The earlier start's, if no program is named.
    pub setup: Option<Setup>,
    /// This start's options that are to be kept, as words.
    pub options: Vec<OsString>,
}

/// Completes the command line `words` for `cli`. Any other command than `fuzz` stays as it is.
pub fn complete(cli: fn() -> Command, words: Vec<OsString>) -> anyhow::Result<Completed> {
    let may_be_fuzz = words.iter().any(|word| word == NAME);
    let Some(mut line) = may_be_fuzz.then(|| Line::parse(cli(), words.clone())).flatten() else {
        return Ok(Completed { words, stored: Stored::default() });
    };
    if let Some(path) = line.value("config") {
        line.add_config(path.as_ref())?;
    }
    let setup = if line.names_program() { None } else { line.add_stored()? };
    Ok(Completed { stored: Stored { setup, options: line.kept() }, words: line.words })
}

/// A command line of `fuzz`, which may still lack what another option requires.
struct Line {
    cli: Command,
    fuzz: Command,
    words: Vec<OsString>,
    matches: ArgMatches,
}

impl Line {
    /// `None` for another command. One that is wrong, or asks for help, ends the process as in any parse.
    fn parse(cli: Command, words: Vec<OsString>) -> Option<Self> {
        let matches = match cli.clone().try_get_matches_from(&words) {
            Err(error) if error.kind() == ErrorKind::MissingRequiredArgument => {
                cli.clone().ignore_errors(true).get_matches_from(&words)
            }
            result => result.unwrap_or_else(|error| error.exit()),
        };
        let matches = matches.subcommand_matches(NAME)?.clone();
        let mut built = cli.clone();
        built.build();
        Some(Self { fuzz: built.find_subcommand(NAME)?.clone(), cli, words, matches })
    }

    fn option(&self, long: &str) -> Option<&Arg> {
        self.fuzz.get_arguments().find(|option| option.get_long() == Some(long))
    }

    fn is_given(&self, option: &Arg) -> bool {
        self.matches.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine)
    }

    /// The values that an option is given; for a switch that is on, one that is `true`.
    fn values(&self, long: &str) -> Vec<OsString> {
        let option = self.option(long).filter(|option| self.is_given(option));
        let values = option.and_then(|option| self.matches.get_raw(option.get_id().as_str()));
        values.into_iter().flatten().map(Into::into).collect()
    }

    fn value(&self, long: &str) -> Option<OsString> {
        self.values(long).pop()
    }

    fn names_program(&self) -> bool {
        self.matches.contains_id("command") || self.value("library").is_some()
    }

    /// Whether neither `option` is given, nor one that it cannot go with.
    fn has_room_for(&self, option: &Arg) -> bool {
        let excludes = |one, other: &Arg| self.fuzz.get_arg_conflicts_with(one).contains(&other);
        let mut given = self.fuzz.get_arguments().filter(|it| self.is_given(it));
        given.all(|it| it != option && !excludes(it, option) && !excludes(option, it))
    }

    /// Puts in the `options`, each one word of the form `--NAME` or `--NAME=VALUE`, for which there is room.
    fn add(&mut self, mut options: Vec<OsString>, command: Vec<OsString>) {
        options.retain(|word| {
            let name = word.as_bytes().split(|&byte| byte == b'=').next().unwrap_or_default();
            let option = self.option(String::from_utf8_lossy(name).trim_start_matches('-'));
            option.is_some_and(|option| self.has_room_for(option))
        });
        let mut words = self.words.clone();
        let start = words.iter().position(|word| word == NAME).map_or(words.len(), |at| at + 1);
        words.splice(start..start, options);
        if !command.is_empty() && !self.names_program() {
            words.pop_if(|last| last == "--");
            words.extend(std::iter::once("--".into()).chain(command));
        }
        if let Some(line) = Self::parse(self.cli.clone(), words) {
            *self = line;
        }
    }

    fn add_config(&mut self, path: &Path) -> anyhow::Result<()> {
        let advice = "Write each long option as a key, as in dictionary = [\"words\"], and the program as \
                      command = [\"./program\", \"@@\"].";
        let (options, command) = self.read_config(path).map_err(|cause| {
            anyhow::anyhow!("cannot use {}: {cause:#}\n{advice}", path.display())
        })?;
        self.add(options, command);
        Ok(())
    }

    /// The options in the file at `path`, and its command.
    fn read_config(&self, path: &Path) -> anyhow::Result<(Vec<OsString>, Vec<OsString>)> {
        let bytes = inscio_folder::read_regular(path, MAX_CONFIG_BYTES)?;
        let table: toml::Table = toml::from_slice(&bytes)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let (mut options, mut command) = (Vec::new(), Vec::new());
        for (key, value) in table {
            if key == "command" {
                let words: Vec<String> =
                    value.try_into().context("command is no list of strings")?;
                command = words.into_iter().map(OsString::from).collect();
                continue;
            }
            let option = self.option(&key.replace('_', "-"));
            let option = option.filter(|it| !["config", "help"].contains(&it.get_id().as_str()));
            let option = option.with_context(|| format!("{key} is no option of `inscio fuzz`"))?;
            let values = match value {
                Value::Array(values) => values,
                one => vec![one],
            };
            for value in values {
                let text = match (value, option.get_action().takes_values()) {
                    (Value::Boolean(false), false) => continue,
                    (Value::Boolean(true), false) => String::new(),
                    (_, false) => bail!("{key} is a switch, so it is true or false"),
                    (Value::String(text), true) => text,
                    (number @ (Value::Integer(_) | Value::Float(_)), true) => number.to_string(),
                    (_, true) => bail!("{key} needs a string or a number"),
                };
                options.push(word(option, text.as_ref(), folder));
            }
        }
        if let Some(program) = command.first_mut().filter(|it| it.as_bytes().contains(&b'/')) {
            *program = folder.join(&program).into();
        }
        Ok((options, command))
    }

    /// Puts in the options of the campaign in the output folder, and gives its setup. `None` if there is none.
    fn add_stored(&mut self) -> anyhow::Result<Option<Setup>> {
        let output = self.value("output").map_or(super::DEFAULT_OUTPUT.into(), PathBuf::from);
        let name = self.value("main").or(self.value("secondary"));
        let name = name.map(|it| it.to_string_lossy().split(':').take(1).collect::<String>());
        let own = Instance::named(&output, name.as_deref());
        let mut instances = Setup::instances(&output);
        instances.retain(|instance| *instance != output);
        let instance = match &instances[..] {
            [] => return Ok(None),
            all if all.iter().any(|it| it == own.root()) => own.root(),
            // A new instance joins the others.
            [first, ..] if name.is_some() => first,
            [only] => only,
            [first, ..] => bail!(
                "{} has {} instances, and none is the default one\nName one, as in: -S {}",
                output.display(),
                instances.len(),
                quote(first.file_name().unwrap_or_default())
            ),
        };
        let setup = Setup::load(instance)?;
        for long in OF_PROGRAM.into_iter().chain(setup.calls_library.then_some("function")) {
            ensure!(
                self.values(long).is_empty(),
                "--{long} changes how the program runs, but none is named\n\
                 Name it after two dashes, or leave out --{long} to resume with the stored command."
            );
        }
        self.add(setup.options.clone(), Vec::new());
        let executor =
            (setup.executor != Choice::Auto).then(|| setup.executor.as_ref().to_lowercase().into());
        let is_named = name.is_none() && instance != own.root();
        let more: [(&str, Option<OsString>); 3] = [
            ("--executor", executor),
            ("--post-process", setup.post_process.as_ref().map(|it| run_in(&setup.folder, it))),
            ("--secondary", instance.file_name().filter(|_| is_named).map(Into::into)),
        ];
        let more = more
            .into_iter()
            .filter_map(|(long, value)| Some([long.into(), value?].join(OsStr::new("="))));
        self.add(more.collect(), Vec::new());
        Ok(Some(setup))
    }

    /// The options to keep, in a form that holds in any working folder.
    fn kept(&self) -> Vec<OsString> {
        let folder = std::env::current_dir().unwrap_or_default();
        // A library's function is a part of the stored command.
        let is_kept = |long: &&str| *long != "function" || self.value("library").is_none();
        let options =
            KEPT.into_iter().filter(is_kept).filter_map(|it| Some((it, self.option(it)?)));
        let words = options.flat_map(|(long, option)| {
            Vec::from_iter(self.values(long).iter().map(|value| word(option, value, &folder)))
        });
        words.collect()
    }
}

/// The shell command `line`, so that it runs in `folder` wherever the campaign is resumed.
fn run_in(folder: &Path, line: &OsStr) -> OsString {
    let start = format!("cd {} && ", quote(folder));
    let has_start = line.as_bytes().starts_with(start.as_bytes());
    if has_start { line.into() } else { [OsStr::new(&start), line].join(OsStr::new("")) }
}

/// `option` with `value` as one word. A relative path is taken to start in `folder`.
fn word(option: &Arg, value: &OsStr, folder: &Path) -> OsString {
    let long = option.get_long().unwrap_or_default();
    let name = OsString::from(format!("--{long}"));
    let is_path = match long {
        "input" => value != "-",
        // Like a program, a library with no slash in its name is searched for.
        "library" => value.as_bytes().contains(&b'/'),
        // This one is a path as the program sees it.
        "input-path" => false,
        "sync" => !["://", "file:"].iter().any(|it| value.to_string_lossy().contains(it)),
        _ => option.get_value_parser().type_id() == TypeId::of::<PathBuf>(),
    };
    match (option.get_action().takes_values(), is_path) {
        (false, _) => name,
        (true, false) => [name, value.into()].join(OsStr::new("=")),
        (true, true) => [name, folder.join(value).into()].join(OsStr::new("=")),
    }
}

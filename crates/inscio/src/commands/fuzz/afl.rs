//! The flags and variables of `afl-fuzz` that are none of inscio's. They are taken, so that its command lines work.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command};

const IS_BINARY_ONLY: &str = "inscio runs any binary as it is";
const HAS_OWN_SCHEDULE: &str = "inscio shares its time by what each stage and input finds";
const HAS_COMPARE: &str = "inscio logs comparisons in the binary itself";

/// Each flag's letter, whether it takes a value, and why it does nothing.
const FLAGS: [(&str, bool, &str); 23] = [
    ("A", false, IS_BINARY_ONLY),
    ("O", false, IS_BINARY_ONLY),
    ("Q", false, IS_BINARY_ONLY),
    ("U", false, IS_BINARY_ONLY),
    ("W", false, IS_BINARY_ONLY),
    ("X", false, IS_BINARY_ONLY),
    ("Y", false, IS_BINARY_ONLY),
    ("n", false, IS_BINARY_ONLY),
    ("c", true, HAS_COMPARE),
    ("l", true, HAS_COMPARE),
    ("p", true, HAS_OWN_SCHEDULE),
    ("P", true, HAS_OWN_SCHEDULE),
    ("L", true, HAS_OWN_SCHEDULE),
    ("Z", false, HAS_OWN_SCHEDULE),
    ("d", false, HAS_OWN_SCHEDULE),
    ("D", false, HAS_OWN_SCHEDULE),
    ("z", false, HAS_OWN_SCHEDULE),
    ("a", true, "inscio tells text from binary data by itself"),
    ("g", true, "an input may have any length up to -G"),
    ("N", false, "no run changes a real file"),
    ("b", true, "start inscio with taskset to choose its cores"),
    ("T", true, "the view names the program"),
    ("I", true, "no command is run on a crash; --stop-on-finding lets a script go on at the first"),
];

/// The custom mutators that the environment names.
pub fn mutators() -> Vec<PathBuf> {
    let list = env::var_os("AFL_CUSTOM_MUTATOR_LIBRARY").unwrap_or_default();
    let paths = list.as_bytes().split(|byte| b";:,".contains(byte)).filter(|it| !it.is_empty());
    paths.map(|path| OsStr::from_bytes(path).into()).collect()
}

/// Whether the environment has the switch `name` on.
pub fn is_set(name: &str) -> bool {
    env::var_os(name).is_some_and(|value| !value.is_empty() && value != "0")
}

/// What to say of the flags that were given.
pub struct IgnoredFlags {
    pub notes: Vec<String>,
}

impl clap::FromArgMatches for IgnoredFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = FLAGS.iter().filter(|(letter, ..)| matches.contains_id(letter));
        let note =
            |(letter, _, why): &(&str, bool, &str)| format!("AFL++'s -{letter} is ignored: {why}");
        let python = is_set("AFL_PYTHON_MODULE").then(|| {
            "AFL_PYTHON_MODULE is ignored: a custom mutator must be a shared library".into()
        });
        Ok(Self { notes: given.map(note).chain(python).collect() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| self.notes.extend(given.notes))
    }
}

impl clap::Args for IgnoredFlags {
    fn augment_args(command: Command) -> Command {
        command.args(FLAGS.map(|(letter, takes_value, _)| {
            let flag =
                Arg::new(letter).short(letter.chars().next()).hide(true).action(ArgAction::Append);
            let flag = flag.value_parser(clap::value_parser!(std::ffi::OsString));
            match takes_value {
                true => flag.allow_hyphen_values(true),
                false => flag.num_args(0).default_missing_value(""),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

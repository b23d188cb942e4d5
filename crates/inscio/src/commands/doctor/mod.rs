//! `inscio doctor`.

mod machine;
mod trial;

use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use crate::{output, program};

/// The options of `inscio doctor`.
#[derive(clap::Args)]
pub struct Options {
    /// A good sample to try the program on [default: a line of text]
    #[arg(short = 'i', long, value_name = "FILE_OR_DIR", requires = "command")]
    input: Option<PathBuf>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    program: program::Options,
}

#[derive(Default, Serialize)]
struct Checks {
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    result: String,
    /// What to do about it; `None` if all is well.
    advice: Option<&'static str>,
}

impl Checks {
    fn add(&mut self, name: &'static str, result: impl Into<String>, advice: Option<&'static str>) {
        self.checks.push(Check { name, result: result.into(), advice });
    }

    fn render(&self) -> String {
        let width = self.checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
        let mut text = String::new();
        for Check { name, result, advice } in &self.checks {
            let mark = if advice.is_some() { "note" } else { "ok" };
            text += &format!("{mark:4}  {name:width$}  {}\n", output::escape(result));
            text.extend(advice.map(|advice| format!("{:4}  {:width$}  {advice}\n", "", "")));
        }
        text
    }
}

/// Tries the machine and, if one is named, the program. What rules fuzzing out is an error.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let mut report = Checks::default();
    let mut result = machine::check(&mut report, &options.program.allow_write);
    if result.is_ok() && options.program.is_named() {
        result = trial::check(&mut report, &options.program, options.input.as_deref());
    }
    if options.json { output::json(&report) } else { output::print(&report.render()) }?;
    result.map(|()| ExitCode::SUCCESS)
}

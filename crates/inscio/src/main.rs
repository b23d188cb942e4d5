//! inscio's command line.

mod bar;
mod commands;
mod debuginfod;
mod fetched;
mod output;
mod overwrite;
mod profile;
mod program;
mod scope;
mod sizes;
mod verdict;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use inscio_process::ulimits;

use crate::commands::fuzz::Completed;

/// The exit status of every error, the same as clap's for a bad command line.
const FAILURE: u8 = 2;

/// A fuzzer for programs with no source code, no harness and no known input format.
#[derive(Parser)]
#[command(name = "inscio", version, max_term_width = 100)]
#[command(after_help = "The exit status is 0 when done, 1 for a confirmed finding with \
    --fail-on-finding, and 2 for an error.")]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    sizes: sizes::Options,
}

fn main() -> ExitCode {
    // `inscio call` is itself the program under test, which keeps the user's limits.
    let is_tested = std::env::args_os().nth(1).is_some_and(|command| command == "call");
    let lifted = if is_tested { Ok(()) } else { ulimits::lift() };
    lifted.map_err(Into::into).and_then(|()| run()).unwrap_or_else(|error| {
        let mut message = format!("{error:#}");
        message.extend(ulimits::behind(&message).map(|limit| format!("\n{limit}")));
        output::log(&output::labelled("error", &message));
        ExitCode::from(FAILURE)
    })
}

/// Parsing takes much stack, so it must not be part of the frame that checks the stack's limit.
#[inline(never)]
fn run() -> anyhow::Result<ExitCode> {
    let words = std::env::args_os().collect();
    let Completed { words, stored } = commands::fuzz::complete(Arguments::command, words)?;
    let Arguments { mut command, sizes } = Arguments::parse_from(words);
    if let commands::Command::Fuzz(options) = &mut command {
        options.stored = stored;
    }
    sizes.apply();
    command.run()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_command_has_two_options_of_one_name() {
        super::Arguments::command().debug_assert();
    }
}

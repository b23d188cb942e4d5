//! The hidden command by which `inscio fuzz` gives each custom mutator a process of its own.

use std::path::PathBuf;
use std::process::ExitCode;

/// Its arguments.
#[derive(clap::Args)]
pub struct Options {
    /// What the mutator's random numbers start from
    seed: u32,
    /// The mutator
    library: PathBuf,
}

/// Serves the campaign that has started it.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    inscio_mutator::serve(&options.library, options.seed)?;
    Ok(ExitCode::SUCCESS)
}

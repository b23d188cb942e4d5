//! The commands, one to a file.

pub mod add;
pub mod call;
pub mod completions;
pub mod cover;
pub mod diff;
pub mod doctor;
pub mod findings;
pub mod fuzz;
pub mod man;
pub mod minimize;
pub mod mutate;
pub mod rank;
pub mod record;
pub mod replay;
pub mod report;
pub mod run;
pub mod status;
pub mod taint;

use std::process::ExitCode;

/// What to do.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Fuzz a program
    Fuzz(Box<fuzz::Options>),
    /// Show how a campaign is doing, whether to go on, and what stops it
    Status(status::Options),
    /// Give samples to a campaign, running or not
    Add(add::Options),
    /// Run a program once on one input, and show what it prints and replies
    Run(Box<run::Options>),
    /// Make samples for a server from what a real client sends it
    Record(Box<record::Options>),
    /// List a binary's functions, the most promising first
    Rank(rank::Options),
    /// List the functions that differ between two builds
    Diff(diff::Options),
    /// Show where one input's bytes go
    Taint(taint::Options),
    /// Show the blocks that inputs hit, and the coverage score C
    Cover(Box<cover::Options>),
    /// List a campaign's findings, the confirmed first
    Findings(Box<findings::Options>),
    /// Run findings again, or check a fix
    Replay(replay::Options),
    /// Make a finding's input smaller, or the queue, or loose files
    Minimize(Box<minimize::Options>),
    /// Write a report: one HTML page, text for a bug tracker, or SARIF
    Report(Box<report::Options>),
    /// Check what this machine and a program allow
    Doctor(Box<doctor::Options>),
    /// Give one input to a library's function, as --library does
    Call(call::Options),
    /// Be the process in which `fuzz` runs a custom mutator
    #[command(name = inscio_mutator::HOST_COMMAND, hide = true)]
    Mutate(mutate::Options),
    /// Print a shell's completion script
    Completions(completions::Options),
    /// Print a manual page
    Man(man::Options),
}

impl Command {
    /// Does it, and gives the exit status.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Fuzz(options) => fuzz::run(*options),
            Self::Status(options) => status::run(options),
            Self::Diff(options) => diff::run(options),
            Self::Mutate(options) => mutate::run(options),
            Self::Add(options) => add::run(options),
            Self::Run(options) => run::run(*options),
            Self::Record(options) => record::run(*options),
            Self::Cover(options) => cover::run(*options),
            Self::Findings(options) => findings::run(*options),
            Self::Replay(options) => replay::run(options),
            Self::Minimize(options) => minimize::run(*options),
            Self::Report(options) => report::run(*options),
            Self::Doctor(options) => doctor::run(*options),
            Self::Call(options) => call::run(options),
            Self::Rank(options) => rank::run(options),
            Self::Taint(options) => taint::run(options),
            Self::Completions(options) => completions::run(options),
            Self::Man(options) => man::run(options),
        }
    }
}

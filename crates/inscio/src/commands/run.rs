//! `inscio run`: one contained run of the unmodified program, shown.

use std::path::PathBuf;
use std::process::ExitCode;

use inscio_engine::debugger::{PlainRun, PlainRunner};
use inscio_engine::{Choice, Limits, Status, Target};
use inscio_process::Conversation;
use serde::Serialize;

use crate::output::{self, escape};
use crate::profile::{self, Share};
use crate::program;

/// How many frames of a crash are shown.
const MAX_FRAMES: usize = 8;

/// The options of `inscio run`.
#[derive(clap::Args)]
pub struct Options {
    /// The input; of a capture, the first conversation
    #[arg(short = 'i', long, value_name = "FILE")]
    input: PathBuf,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    program: program::Options,
}

#[derive(Serialize)]
struct Shown {
    /// The exit status, if it has exited.
    status: Option<u8>,
    signal: Option<i32>,
    ending: String,
    stdout: String,
    stderr: String,
    conversation: Vec<ShownTurn>,
    profile: Vec<Share>,
}

#[derive(Serialize)]
struct ShownTurn {
    from: String,
    /// Counted from 1.
    connection: usize,
    text: String,
}

/// Runs the program once.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let path = options.input.as_path();
    anyhow::ensure!(
        !path.is_dir(),
        "{} is a folder\n`run` takes one input: give -i a file in it.",
        path.display()
    );
    let (target, input) = options.program.load(path)?;
    let run = PlainRunner::new(&target)?.run(&input, options.program.limits())?;
    if let Some(denial) = run.denial {
        output::warn(&format!(
            "containment has kept the program from {denial}\nA campaign does not confirm a crash that comes after that."
        ));
    }
    let profile = match options.program.choice() {
        Choice::Debugger => Vec::new(),
        _ if matches!(run.status, Status::Hung | Status::OutOfMemory) => Vec::new(),
        _ => profile_of(&target, &input, options.program.limits())?,
    };
    if options.json {
        output::json(&for_json(&run, profile))
    } else {
        output::print(&text(&run, &profile))
    }?;
    Ok(ExitCode::SUCCESS)
}

/// It takes further runs, from a snapshot. A program of which none can be taken has no profile.
fn profile_of(target: &Target, input: &[u8], limits: Limits) -> anyhow::Result<Vec<Share>> {
    match inscio_engine::open(target, limits, Choice::Snapshot) {
        Ok((mut executor, _)) => Ok(profile::of(&mut *executor, input).unwrap_or_default()),
        Err(error) if error.is_interrupted() => Err(error.into()),
        Err(_) => Ok(Vec::new()),
    }
}

fn for_json(run: &PlainRun, profile: Vec<Share>) -> Shown {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (status, signal) = match &run.status {
        Status::Exited(code) => (Some(*code), None),
        Status::Crashed(fault) => (None, Some(fault.signal)),
        Status::Killed(signal) => (None, Some(*signal)),
        _ => (None, None),
    };
    let turns = run.conversation.turns.iter();
    let turns = turns.map(|it| ShownTurn {
        from: it.from.to_string(),
        connection: it.connection + 1,
        text: text(&it.bytes),
    });
    let (stdout, stderr) = (text(&run.stdout), text(&run.stderr));
    Shown {
        status,
        signal,
        ending: program::describe(&run.status),
        stdout,
        stderr,
        conversation: turns.collect(),
        profile,
    }
}

fn text(run: &PlainRun, profile: &[Share]) -> String {
    let mut text = conversation(&run.conversation);
    for (name, bytes) in [("stdout", &run.stdout), ("stderr", &run.stderr)] {
        let lines = bytes.split_inclusive(|&byte| byte == b'\n');
        text.extend(lines.map(|line| {
            format!("{name} | {}\n", escape(line.strip_suffix(b"\n").unwrap_or(line)))
        }));
    }
    if !profile.is_empty() {
        text += &profile::table(profile);
    }
    text += &format!("{}\n", program::describe(&run.status));
    text.extend(
        run.frames
            .iter()
            .take(MAX_FRAMES)
            .map(|frame| format!("  at {}\n", escape(frame.to_string()))),
    );
    text
}

/// A line for each line of each turn. Their ends are spelled out, since protocols care for them.
fn conversation(conversation: &Conversation) -> String {
    let has_several = conversation.turns.iter().any(|turn| turn.connection > 0);
    let mut text = String::new();
    for turn in &conversation.turns {
        let number = if has_several { format!(" {}", turn.connection + 1) } else { String::new() };
        let lines = turn.bytes.split_inclusive(|&byte| byte == b'\n');
        text.extend(lines.map(|line| format!("{}{number} | {}\n", turn.from, escape(line))));
    }
    text
}

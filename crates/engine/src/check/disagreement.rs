//! A real difference between the snapshot executor and plain runs, in words for the user.

use std::fmt;

use nix::sys::signal::Signal;

use super::calls::WrongCall;
use crate::Status;

/// The most characters of a line of output that are quoted.
const MAX_QUOTE: usize = 60;

/// How the snapshot executor runs an input differently from Linux. What it shows may come from the
/// program, and is not escaped.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Disagreement {
    /// The first system call that the two answer differently, if any is.
    pub call: Option<WrongCall>,
    /// The first block that only one side reaches, and whether that is the plain run.
    pub(super) block: Option<(String, bool)>,
    pub(super) symptom: Symptom,
}

/// What differs. Each pair has the snapshot executor's first.
#[derive(Clone, Debug)]
pub(super) enum Symptom {
    Status([Status; 2]),
    Output { stream: usize, lines: [Vec<u8>; 2] },
    Blocks(usize),
}

impl Disagreement {
    /// Where the runs part, as a sentence.
    pub fn cause(&self) -> String {
        match (&self.call, &self.block) {
            (Some(call), _) => format!("The runs part at the system call {call}."),
            (None, Some((block, is_real))) => format!(
                "No system call is seen to differ. The runs part at the instruction {block}, which \
                 only {} reaches.",
                if *is_real { "a plain run" } else { "the snapshot executor" }
            ),
            (None, None) => "No system call or block is seen to differ.".into(),
        }
    }
}

impl fmt::Display for Disagreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SIDES: &str = "on the snapshot executor, and";
        match &self.symptom {
            Symptom::Status(statuses) => {
                let [ours, theirs] = statuses.each_ref().map(ending);
                write!(f, "the program {ours} {SIDES} {theirs} in a plain run")
            }
            Symptom::Output { stream, lines } => {
                let [ours, theirs] = lines.each_ref().map(|line| quote(line));
                let stream = ["output", "error"][*stream];
                write!(f, "its standard {stream} has {ours} {SIDES} {theirs} in a plain run")
            }
            Symptom::Blocks(count) => write!(
                f,
                "the snapshot executor and a plain run differ in {count} of the program's blocks"
            ),
        }
    }
}

/// How a run ends, as the predicate of a sentence about the program.
pub fn ending(status: &Status) -> String {
    let name = |number| {
        Signal::try_from(number).map_or_else(|_| format!("signal {number}"), |it| it.to_string())
    };
    match status {
        Status::Exited(code) => format!("exits with status {code}"),
        Status::Finished => "only waits in the end".into(),
        Status::Crashed(fault) => format!("crashes with {}", name(fault.signal)),
        Status::Killed(signal) => format!("is ended by {}", name(*signal)),
        Status::Hung => "hangs".into(),
        Status::OutOfMemory => "runs out of memory".into(),
        Status::Unsupported(reason) => format!("cannot go on ({reason})"),
    }
}

fn quote(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(line);
    match line.chars().take(MAX_QUOTE).collect::<String>() {
        _ if line.is_empty() => "nothing".into(),
        start if start.len() < line.len() => format!("\"{start}…\""),
        whole => format!("\"{}\"", whole.trim_end_matches('\n')),
    }
}

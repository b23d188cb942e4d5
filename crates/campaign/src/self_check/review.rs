//! Whether the program takes the samples, judged by their plain runs beside an empty input's.
//!
//! A wrong option, a missing file or samples of the wrong format make a program give up at once.
//! The campaign would then run at full speed and test nothing.

use std::fs;
use std::path::PathBuf;

use inscio_engine::check::{SelfCheck, ending};
use inscio_engine::{Observation, Result, Status};

/// How many samples are looked at, from the smallest to the largest.
const MAX_SAMPLES: usize = 8;

/// A run is early to fail if it hits no more blocks than this beyond an empty input's...
const MAX_EARLY_BLOCKS: usize = 32;
/// ...or no more than one for this many of those.
const EARLY_RATIO: usize = 4;

const MAX_QUOTED_LINES: usize = 3;
const MAX_QUOTED_CHARACTERS: usize = 200;

/// What is wrong with a sample. Of several, the last is what they have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Problem {
    LikeEmpty,
    NoNewCode,
    FailsEarly,
}

/// What the samples' runs show.
pub(super) struct Review {
    /// A sentence that quotes the standard error of one of them.
    pub stderr: String,
    pub warning: Option<String>,
}

/// `None` if no sample can be read.
pub(super) fn review(check: &mut SelfCheck, samples: &[PathBuf]) -> Result<Option<Review>> {
    let step = samples.len().div_ceil(MAX_SAMPLES).max(1);
    let chosen: Vec<_> = samples.iter().rev().step_by(step).collect();
    let (mut first, mut empty, mut problems) = (None, None::<Observation>, Vec::new());
    for input in chosen.iter().flat_map(fs::read) {
        // Only a warning needs plain runs.
        if let (Some(run), Some(empty)) = (check.quick_run(&input)?, check.quick_run(&[])?)
            && problem_of(&run, &empty).is_none()
        {
            return Ok(Some(Review { stderr: quote_stderr(&run.stderr), warning: None }));
        }
        let run = check.plain_run(&input)?;
        // The sample may have brought further modules into view.
        let baseline = match empty.take().filter(|empty| empty.blocks.len() == run.blocks.len()) {
            Some(known) => known,
            None => check.plain_run(&[])?,
        };
        problems.push(problem_of(&run, empty.insert(baseline)));
        first.get_or_insert(run);
        if problems.contains(&None) {
            break;
        }
    }
    let Some(first) = first else { return Ok(None) };
    let stderr = quote_stderr(&first.stderr);
    let subject = match chosen.len() {
        count if count < samples.len() => format!("all {count} samples that were tried"),
        _ => "the samples".into(),
    };
    let common =
        problems.into_iter().collect::<Option<Vec<_>>>().and_then(|all| all.into_iter().max());
    let warning = common.map(|problem| {
        let symptom = match problem {
            Problem::LikeEmpty => "differ in nothing from an empty input",
            Problem::NoNewCode => "reach no code that an empty input does not",
            Problem::FailsEarly => "fail early",
        };
        format!(
            "{subject} {symptom}: the program {}\n{stderr}\n\
             Check the program's options, and that it accepts a sample when you run it yourself.",
            ending(&first.status)
        )
    });
    Ok(Some(Review { stderr, warning }))
}

fn problem_of(run: &Observation, empty: &Observation) -> Option<Problem> {
    let is_compared = !run.blocks.is_empty() && run.blocks.len() == empty.blocks.len();
    let modules = run.blocks.iter().zip(&empty.blocks);
    let new_blocks: usize = modules
        .map(|(hit, known)| hit.iter().filter(|block| known.binary_search(block).is_err()).count())
        .sum();
    let empty_blocks: usize = empty.blocks.iter().map(Vec::len).sum();
    let is_early = new_blocks <= MAX_EARLY_BLOCKS.max(empty_blocks / EARLY_RATIO);
    // Until its blocks are known, a program that succeeds in silence may have done anything.
    let is_telling = is_compared
        || run.status != Status::Exited(0)
        || !run.stdout.is_empty()
        || !run.stderr.is_empty();
    match run.status {
        Status::Exited(_) | Status::Finished if is_telling && run == empty => {
            Some(Problem::LikeEmpty)
        }
        Status::Exited(1..) if is_compared && is_early => Some(Problem::FailsEarly),
        Status::Exited(0) | Status::Finished if is_compared && new_blocks == 0 => {
            Some(Problem::NoNewCode)
        }
        _ => None,
    }
}

/// A sentence with the last lines of `stderr`, where a program says why it gives up.
fn quote_stderr(stderr: &[u8]) -> String {
    let text = String::from_utf8_lossy(stderr);
    let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let quoted = lines[lines.len().saturating_sub(MAX_QUOTED_LINES)..].iter().map(|line| {
        format!("\n| {}", line.chars().take(MAX_QUOTED_CHARACTERS).collect::<String>())
    });
    match quoted.collect::<String>() {
        quoted if quoted.is_empty() => "It prints nothing to standard error.".into(),
        quoted => format!("Its standard error ends with:{quoted}"),
    }
}

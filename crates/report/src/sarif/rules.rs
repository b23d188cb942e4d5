//! The rule for each kind of finding, with the texts and the score that GitHub's code scanning shows.

use inscio_findings::Kind;
use inscio_triage::Level;
use serde_json::{Value, json};

const HELP: &str = "The result's `command` property gives its input to the program. In the campaign's \
    output folder, `inscio findings OUT ID` explains it, `inscio replay OUT ID --gdb` stops at it in a \
    debugger, and `inscio replay OUT --all --program NEW` checks a fix.";

/// GitHub takes a score from 7 on as high, from 4 on as medium, and below that as low.
fn score(level: Level) -> &'static str {
    match level {
        Level::Exploitable => "8.0",
        Level::ProbablyExploitable => "6.0",
        Level::NotExploitable => "3.0",
    }
}

/// The rule for `kind`. A score belongs to a rule, so it is that of its `worst` finding, if any was explained.
pub(super) fn rule(kind: Kind, worst: Option<Level>) -> Value {
    let (weakness, description) = meaning(kind);
    let weakness = weakness.map(|number| format!("external/cwe/cwe-{number}"));
    let tags: Value = ["security".to_owned()].into_iter().chain(weakness).collect();
    json!({
        "id": kind.name(),
        "shortDescription": {"text": kind.name().replace('-', " ")},
        "fullDescription": {"text": description},
        "help": {
            "text": format!("{description} {}", HELP.replace('`', "")),
            "markdown": format!("{description}\n\n{HELP}"),
        },
        "properties": {
            "tags": tags,
            "security-severity": score(worst.unwrap_or(Level::ProbablyExploitable)),
        },
    })
}

/// Its number among the CWE's weaknesses, and a sentence.
fn meaning(kind: Kind) -> (Option<u16>, &'static str) {
    match kind {
        Kind::HeapOverflow => {
            (Some(119), "The program accesses memory past the end of a heap block.")
        }
        Kind::HeapUnderflow => {
            (Some(119), "The program accesses memory before the start of a heap block.")
        }
        Kind::StackBufferOverflow => {
            (Some(119), "The program accesses memory outside an array on its stack.")
        }
        Kind::GlobalBufferOverflow => {
            (Some(119), "An index leads from one global variable to another.")
        }
        Kind::UninitializedValue => (Some(457), "The program uses a value that was never set."),
        Kind::UseAfterFree => (Some(416), "The program accesses a heap block that it has freed."),
        Kind::DoubleFree => (Some(415), "The program frees a heap block twice."),
        Kind::InvalidFree => (Some(763), "The program frees what is no heap block."),
        Kind::StackExhaustion => (Some(674), "The program's calls nest until no stack is left."),
        Kind::Hang => (Some(400), "The program is still working at the time limit."),
        Kind::OutOfMemory => (Some(400), "The program asks for more than the memory limit."),
        Kind::SegmentationFault | Kind::BusError => {
            (None, "The program accesses memory that it does not have.")
        }
        Kind::Abort => (
            None,
            "The program aborts, as on a failed assertion, an uncaught exception or a damaged heap.",
        ),
        Kind::ArithmeticError => (None, "The program divides by zero, or a quotient does not fit."),
        Kind::IllegalInstruction => (None, "The program runs what is no valid instruction."),
        Kind::RustPanic | Kind::GoPanic | Kind::GoFatalError => {
            (None, "A check of the language's ends the program.")
        }
        Kind::SanitizerReport => {
            (None, "A sanitizer that the program was built with reports an error.")
        }
        _ => (None, "A signal ends the program."),
    }
}

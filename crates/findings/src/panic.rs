//! Reads the panics of Rust and Go programs.
//!
//! Those report their bugs in words and then exit, so there is no signal and no stack to go by. An
//! exit with the runtime's code counts as a panic if the executable holds that runtime, and its
//! standard error has the runtime's message. The source line in the message names the bug.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::Kind;

/// The exit code of a Rust program that has panicked.
pub(crate) const RUST_EXIT: u8 = 101;

/// The exit code of a Go program that has panicked or met a fatal error.
pub(crate) const GO_EXIT: u8 = 2;

/// The most characters of a message that are kept.
const MAX_MESSAGE_LENGTH: usize = 200;

/// How the names of the functions in Go's runtime start.
const GO_RUNTIME: [&str; 4] = ["runtime.", "runtime/", "internal/", "panic("];

/// The frames of a Go program's exhausted stack in which its recursion is looked for.
const RECURSION_FRAMES: std::ops::Range<usize> = 10..30;

/// What a program said as it died.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Panic {
    pub(crate) kind: Kind,
    pub(crate) source_line: String,
    pub(crate) message: String,
}

/// Finds `thread 'main' panicked at src/main.rs:2:5:` and the message on the next line.
pub(crate) fn rust(stderr: &str) -> Option<Panic> {
    let mut lines = stderr.lines();
    let rest = lines.find_map(|line| line.split_once("thread '")?.1.split_once(" panicked at "))?.1;
    // Before Rust 1.73 the message came first, in quotes.
    let (message, place) = match rest.strip_prefix('\'') {
        Some(quoted) => quoted
            .rsplit_once("', ")
            .or_else(|| Some((quoted, lines.find_map(|line| line.rsplit_once("', "))?.1)))?,
        None => (lines.next().unwrap_or_default(), rest.trim_end_matches(':')),
    };
    Some(Panic { kind: Kind::RustPanic, source_line: shorten(place), message: shorten(message) })
}

/// Finds `panic: ` or `fatal error: `, and the first line of the program's own in the traceback.
pub(crate) fn go(stderr: &str) -> Option<Panic> {
    let mut lines = stderr.lines();
    let (kind, message) = lines.find_map(|line| {
        let fatal = line.split_once("fatal error: ").map(|(_, message)| message);
        let fatal = fatal.or(line.starts_with("SIG").then_some(line));
        let fatal = fatal.map(|message| (Kind::GoFatalError, message));
        line.split_once("panic: ").map(|(_, message)| (Kind::GoPanic, message)).or(fatal)
    })?;
    let traceback: Vec<_> = lines.skip_while(|line| !line.starts_with("goroutine ")).collect();
    // Each frame is a function's line, then an indented one with its file.
    let frames = traceback
        .windows(2)
        .filter_map(|pair| Some((pair[0], pair[1].strip_prefix('\t')?.split(" +0x").next()?)));
    let is_own = |function: &str| !GO_RUNTIME.iter().any(|start| function.starts_with(start));
    let mut own = frames.clone().filter(|(function, _)| is_own(function)).map(|(_, place)| place);
    let place = match message {
        // The stack runs out anywhere in a recursion's cycle.
        "stack overflow" => own.skip(RECURSION_FRAMES.start).take(RECURSION_FRAMES.len()).min(),
        _ => own.next(),
    };
    let place = place.or(frames.map(|(_, place)| place).next())?;
    Some(Panic { kind, source_line: shorten(place), message: shorten(message) })
}

pub(crate) fn shorten(text: &str) -> String {
    text.chars().take(MAX_MESSAGE_LENGTH).collect()
}

/// Whether exiting with `code` may mean that the executable at `path` has panicked.
pub(crate) fn may_exit_with(path: &Path, code: u8) -> bool {
    let marks: &[&[u8]] = match code {
        RUST_EXIT => &[b"panicked at", b"libstd-"],
        GO_EXIT => &[b"runtime.gopanic"],
        _ => &[],
    };
    holds_any(path, marks).unwrap_or(false)
}

fn holds_any(path: &Path, marks: &[&[u8]]) -> io::Result<bool> {
    const CHUNK_SIZE: u64 = 1 << 20;
    const OVERLAP: usize = 32;
    let (file, mut window) = (File::open(path)?, Vec::new());
    while (&file).take(CHUNK_SIZE).read_to_end(&mut window)? > 0 {
        if marks.iter().any(|mark| memchr::memmem::find(&window, mark).is_some()) {
            return Ok(true);
        }
        window.drain(..window.len().saturating_sub(OVERLAP));
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(panic: Option<Panic>) -> String {
        panic
            .map(|panic| format!("{} at {}: {}", panic.kind, panic.source_line, panic.message))
            .unwrap_or_default()
    }

    #[test]
    fn each_form_of_a_rust_panic_is_read() {
        for text in [
            "thread 'main' panicked at src/a.rs:2:5:\nno\n",
            "\nthread 'main' (42) panicked at src/a.rs:2:5:\nno\nnote: run with",
            "thread 'main' panicked at 'no', src/a.rs:2:5\n",
            "thread 'main' panicked at 'no\n  left: 1', src/a.rs:2:5\n",
        ] {
            assert_eq!(summary(rust(text)), "rust-panic at src/a.rs:2:5: no", "{text}");
        }
        assert_eq!(rust("error: the input panicked at nothing\n"), None);
    }

    #[test]
    fn a_go_error_lies_at_the_first_frame_outside_the_runtime() {
        let traceback = "\n\ngoroutine 1 [running]:\nruntime.throw()\n\t/go/panic.go:1 +0x5\nmain.f(0x1)\n\t/a/b.go:7 +0x1d\n";
        assert_eq!(summary(go(&format!("panic: no{traceback}"))), "go-panic at /a/b.go:7: no");
        assert_eq!(
            summary(go(&format!("fatal error: no{traceback}"))),
            "go-fatal-error at /a/b.go:7: no"
        );
        assert_eq!(go("fatal error: no such file\n"), None);
    }
}

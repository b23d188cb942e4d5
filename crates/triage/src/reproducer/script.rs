//! A reproducer's script. Whatever comes from the program or the user is quoted, and in no comment.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use inscio_binary::Binary;
use inscio_engine::Source;
use inscio_findings::{Finding, Kind, Repeats};

use crate::Setup;
use crate::reproduce::{VALGRIND, fill};
use crate::text::quote;

pub(super) fn text(setup: &Setup, finding: &Finding, input_name: &OsStr) -> String {
    let needs_checker = finding.is_silent();
    let (noun, tested) = match setup.command.get(2).filter(|_| setup.calls_library) {
        Some(library) => ("library", quote(library)),
        None => ("program", quote(&setup.program)),
    };
    let is_windows = setup.target().is_ok_and(|target| target.platform.wine().is_some());
    let expectation = match finding.kind {
        _ if needs_checker => {
            "The program may well not crash: valgrind reports the bug, with status 99."
        }
        Kind::Hang => "The program does not end by itself.",
        Kind::OutOfMemory => "The program asks for very much memory: set a limit with `ulimit -v`.",
        _ if is_windows => {
            "It runs under Wine, whose exit status is the lowest byte of the exception's code."
        }
        _ => "The exit status is the program's: 128 and the signal's number for a crash.",
    };
    let (id, kind, name, folder) =
        (&finding.id, finding.kind, quote(input_name), quote(&setup.folder));
    let mut lines = vec![format!(
        r#"#!/usr/bin/env bash
# Reproduces finding {id}: {kind}.
# {expectation}
# Nothing contains the program: it can do all that you can.
#
#   ./reproduce.sh                run it
#   ./reproduce.sh gdb --args     run it under a tool
#   PROGRAM=FILE ./reproduce.sh   run another build of the {noun}
set -u
here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd) || exit 2
if [ -n "${{PROGRAM:-}}" ]; then
    program=$(realpath --no-symlinks -- "$PROGRAM") || exit 2
else
    program={tested}
    sha256sum --check --status "$here/modules.sha256" ||
        echo 'warning: the files in modules.sha256 are not those that this was found with' >&2
fi

# The program may change its input, or write beside it.
work=$(mktemp -d) || exit 2
peer=
trap '[ -z "$peer" ] || kill "$peer" 2>/dev/null; rm -rf -- "$work"' EXIT
input=$work/{name}
cp -- "$here"/{name} "$input" || exit 2
cd -- {folder} 2>/dev/null || cd -- "$work" || exit 2
"#
    )];
    if needs_checker {
        // A server would go on.
        let end = if setup.source == Source::Network { " --exit-on-first-error=yes" } else { "" };
        lines.push(format!("[ $# -gt 0 ] || set -- {VALGRIND}{end}"));
    }
    let mut run = Vec::from_iter(preparation(setup));
    run.push(command(setup, is_windows));
    match finding.repeats.filter(|repeats| repeats.is_flaky()) {
        Some(repeats) => lines.push(until_failure(finding, repeats, &name, &run)),
        None => lines.extend(run),
    }
    lines.join("\n") + "\n"
}

/// A loop around the lines of one `run`, for a finding that does not show in each.
fn until_failure(finding: &Finding, repeats: Repeats, input_name: &str, run: &[String]) -> String {
    let has_failed = match (finding.kind, finding.signal, finding.exception) {
        (_, _, Some(code)) => format!("-eq {}", code as u8),
        // The exit codes of the two runtimes. A shell adds 128 to a signal's number.
        (Kind::RustPanic, None, _) => "-eq 101".into(),
        (Kind::GoPanic | Kind::GoFatalError, None, _) => "-eq 2".into(),
        _ => "-gt 128".into(),
    };
    let (Repeats { failed, runs }, tries, run) = (repeats, finding.tries(), run.join("\n    "));
    format!(
        r#"# It failed in {failed} of {runs} runs, so it is run until it does. Under a tool it is run once.
tries={tries}
[ $# -eq 0 ] || tries=1
for ((try = 1; ; try++)); do
    {run}
    status=$?
    if [ "$status" {has_failed} ] || [ "$try" -ge "$tries" ]; then exit "$status"; fi
    [ -z "$peer" ] || kill "$peer" 2>/dev/null
    cp -- "$here"/{input_name} "$input" || exit 2
done"#
    )
}

/// What must happen before the program starts.
fn preparation(setup: &Setup) -> Option<String> {
    Some(match (setup.source, &setup.socket) {
        _ if setup.calls_library => r#"cc -g -o "$work/call" "$here/call.c" -ldl || exit 2"#.into(),
        // Unlike `$(cat …)`, this keeps final newlines and stops at a zero byte.
        (Source::Argv, _) => r#"IFS='' LC_ALL=C read -r -d '' text < "$input""#.into(),
        (Source::Network, Some(socket)) => {
            let arguments = socket.arguments().map(quote).join(" ");
            format!(r#"peer=$(python3 "$here/peer.py" {arguments} "$input") || exit 2"#)
        }
        (Source::Network, None) => {
            "echo 'The socket is not known. Give the input to the program with peer.py.' >&2".into()
        }
        _ => return None,
    })
}

fn command(setup: &Setup, is_windows: bool) -> String {
    let variable =
        |(name, value): &(OsString, OsString)| quote([&**name, value].join("=".as_ref()));
    let mut words = Vec::new();
    if !setup.environment.is_empty() {
        words.push("env --".into());
        words.extend(setup.environment.iter().map(variable));
        // `env` would take a path with `=` in it for one more variable.
        words.push("nice -n 0".into());
    }
    words.push(r#""$@""#.into());
    if let ([_, _, library, function, takes, _], true) = (&setup.command[..], setup.calls_library) {
        let binary = Binary::open(library).ok();
        let found = binary.as_ref().and_then(|binary| binary.find(function.to_str()?).ok());
        let address = found.map(|function| function.address).unwrap_or_default();
        let (function, takes) = (quote(function), quote(takes));
        words.push(format!(r#""$work/call" "$program" {function} {address} {takes} "$input""#));
        return words.join(" ");
    }
    // Wine's crash dialog would wait for a click.
    words.extend(
        is_windows
            .then(|| r#"env WINEDLLOVERRIDES="winedbg.exe=d;${WINEDLLOVERRIDES:-}" wine"#.into()),
    );
    words.push(r#""$program""#.into());
    let filler = match setup.source {
        Source::Argv => r#""$text""#,
        _ if is_windows => r#""Z:$input""#,
        _ => r#""$input""#,
    };
    words.extend(setup.command.iter().skip(1).map(|word| fill(word.as_bytes(), filler)));
    words.extend((setup.source == Source::Stdin).then(|| r#"< "$input""#.into()));
    words.join(" ")
}

//! A reproducer's script. Whatever comes from the program or the user is quoted, and in no comment.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use bstr::ByteSlice;
use inscio_engine::Source;
use inscio_findings::{Finding, Kind, Repeats};
use inscio_process::{CALLER, Root};

use super::COMPANIONS;
use crate::Setup;
use crate::reproduce::{fill, fill_variable, tool_for};
use crate::text::quote;

/// With a fixed path for the input, these keep the file that the user has there.
const PUT_ASIDE: &str = r#"yours=$input.put-aside
if ! mkdir -- "$yours"; then
    echo 'Another reproducer uses that path, or was killed. Any file of yours is in that folder.' >&2
    rmdir -- "$work"
    exit 2
fi
if [ -e "$input" ] || [ -L "$input" ]; then mv -- "$input" "$yours/file" || exit 2; fi"#;
const PUT_BACK: &str = r#" "$input"; mv -- "$yours/file" "$input" 2>/dev/null; rmdir -- "$yours""#;

/// What a program gets beyond the campaign's limit, which counts only from the first use of the input.
const START_UP_MEMORY: u64 = 64 << 20;

/// Unlike `-v`, `-d` leaves out the addresses that a runtime only reserves, but for AddressSanitizer's. That
/// has a limit of its own, which it also takes from a variable that a campaign does not set.
const LIMIT_MEMORY: &str = r#"if grep -qs __asan_init -- "$program"; then
    export LSAN_OPTIONS=hard_rss_limit_mb=$((memory / 1024)):max_allocation_size_mb=$((memory / 1024))
else
    ulimit -d "$memory" || exit 2
fi"#;

/// Wine's crash dialog would wait for a click.
const WINE: &str = r#"env WINEDLLOVERRIDES="winedbg.exe=d;${WINEDLLOVERRIDES:-}" wine"#;

/// A campaign keeps a sanitizer from naming functions, which takes it a second or more.
const NO_SYMBOLS: &str = ":symbolize=0";

pub(super) fn text(setup: &Setup, finding: &Finding, input_name: &OsStr) -> String {
    let (noun, tested) = match setup.command.get(2).filter(|_| setup.calls_library) {
        Some(library) => ("library", quote(library)),
        None => ("program", quote(&setup.program)),
    };
    let is_windows = setup.target().is_ok_and(|target| target.platform.wine().is_some());
    let tool = tool_for(finding, is_windows);
    let expectation = match finding.kind {
        _ if tool.is_some() && is_windows => {
            "The program may well not crash. Wine's checks of its heap end it if the bug writes to a block that is then freed, or frees one twice. A bad read shows only on Windows, with page heap on."
        }
        _ if tool.is_some() => {
            "The program may well not crash: valgrind reports the bug, with status 99."
        }
        _ if finding.is_silent() => {
            "The program may well not crash. Give PROGRAM a build with AddressSanitizer, which reports the bug."
        }
        Kind::Hang => "The program does not end by itself.",
        Kind::OutOfMemory => {
            "The program asks for very much memory. It gets MEMORY kilobytes; see below."
        }
        _ if is_windows => {
            "It runs under Wine, whose exit status is the lowest byte of the exception's code. In a message box, press the first button, or Cancel if that is Retry."
        }
        _ => "The exit status is the program's: 128 and the signal's number for a crash.",
    };
    let (id, kind, name, folder) =
        (&finding.id, finding.kind, quote(input_name), quote(&setup.folder));
    let root = setup.file_system().unwrap_or_default();
    let (shielded, unshielded) = match &setup.root {
        Some(root) => {
            (quote(root), "shield.sh fails here, so the program can change its file system")
        }
        None => (
            folder.clone(),
            "shield.sh fails here, so the program starts in a folder with only the files on its command line; IN_FOLDER=1 starts it in its own",
        ),
    };
    let (place, clean_up) = match &setup.input_path {
        Some(path) => {
            (format!("input={}\n{PUT_ASIDE}", quote(root.outside(Path::new(path)))), PUT_BACK)
        }
        None => (format!("input=$work/{name}"), ""),
    };
    let mut lines = vec![format!(
        r#"#!/usr/bin/env bash
# Reproduces finding {id}: {kind}.
# {expectation}
# What it, or a tool, writes to its working folder is thrown away. Elsewhere, it can do all that you can.
#
#   ./reproduce.sh                run it
#   ./reproduce.sh gdb --args     run it under a tool
#   PROGRAM=FILE ./reproduce.sh   run another build of the {noun}
#   IN_FOLDER=1 ./reproduce.sh    let it write to that folder
set -u
here=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd) || exit 2
in_folder=${{IN_FOLDER:-}}
unset IN_FOLDER
if [ -z "$in_folder" ] && bash "$here/shield.sh" {shielded} true 2>/dev/null; then
    IN_FOLDER=1 exec bash "$here/shield.sh" {shielded} bash "$here/reproduce.sh" "$@"
fi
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
{place}
trap '[ -z "$peer" ] || kill "$peer" 2>/dev/null; rm -rf -- "$work"{clean_up}' EXIT
cp -- "$here"/{name} "$input" || exit 2
if [ -z "$in_folder" ] && [ -d {shielded} ]; then
    echo 'warning: {unshielded}' >&2
fi
{{ [ -n "$in_folder" ] && cd -- {folder} 2>/dev/null; }} || cd -- "$work" || exit 2
"#
    )];
    let files = Vec::from_iter(relative_files(setup).map(quote)).join(" ");
    if !files.is_empty() {
        lines.push(format!(
            r#"[ -n "$in_folder" ] || (cd -- {folder} && cp --parents -- {files} "$work") 2>/dev/null"#
        ));
    }
    if !setup.companions.is_empty() {
        lines.push(format!(r#"cp -R -- "$here"/{COMPANIONS}/. "$work" || exit 2"#));
    }
    if let Some(tool) = tool {
        // A server would go on.
        let end = if setup.source == Source::Network && !is_windows {
            " --exit-on-first-error=yes"
        } else {
            ""
        };
        lines.push(format!("[ $# -gt 0 ] || set -- {tool}{end}"));
    }
    if tool.is_some() && is_windows {
        lines.push("exec 2> >(grep -av :trace:heap: >&2)".into());
    }
    let mut run = Vec::from_iter(preparation(setup, &root, is_windows));
    if finding.kind == Kind::OutOfMemory {
        let kilobytes = setup.limits.memory.saturating_add(START_UP_MEMORY) >> 10;
        run.push(format!("memory=${{MEMORY:-{kilobytes}}}\n{LIMIT_MEMORY}"));
    }
    run.push(command(setup, &name, is_windows));
    match finding.repeats.filter(|repeats| repeats.is_flaky()) {
        Some(repeats) => lines.push(until_failure(finding, repeats, &name, &run)),
        None => lines.extend(run),
    }
    lines.join("\n") + "\n"
}

/// The files within the working folder that the program's arguments name, as in `-c a.ini` or `--config=a.ini`.
fn relative_files(setup: &Setup) -> impl Iterator<Item = &Path> {
    let words = setup.command.iter().skip(1).filter(|_| setup.root.is_none());
    let values = words.filter_map(|word| word.as_bytes().splitn_str(2, "=").last());
    values.map(|value| Path::new(OsStr::from_bytes(value))).filter(|path| {
        path.components().all(|it| matches!(it, Component::CurDir | Component::Normal(_)))
            && setup.folder.join(path).is_file()
    })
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
fn preparation(setup: &Setup, root: &Root, is_windows: bool) -> Option<String> {
    Some(match (setup.source, &setup.socket) {
        _ if setup.calls_library && !is_windows => {
            r#"cc -g -o "$work/call" "$here/call.c" -ldl || exit 2"#.into()
        }
        // Unlike `$(cat …)`, this keeps final newlines and stops at a zero byte.
        (Source::Argv, _) => r#"IFS='' LC_ALL=C read -r -d '' text < "$input""#.into(),
        (Source::Network, Some(socket)) => {
            let arguments = socket.arguments(root).map(quote).join(" ");
            format!(r#"peer=$(python3 "$here/peer.py" {arguments} "$input") || exit 2"#)
        }
        (Source::Network, None) => {
            "echo 'The socket is not known. Give the input to the program with peer.py.' >&2".into()
        }
        _ => return None,
    })
}

fn command(setup: &Setup, input_name: &str, is_windows: bool) -> String {
    let filler = match (setup.source, &setup.root, &setup.input_path) {
        (Source::Argv, ..) => r#""$text""#.into(),
        _ if is_windows => r#""Z:$input""#.into(),
        (_, Some(_), Some(path)) => quote(path),
        (_, Some(_), None) => format!("/input-folder/{input_name}"),
        _ => r#""$input""#.into(),
    };
    let variable = |(name, value): &(OsString, OsString)| {
        let value = value.as_bytes().replace(NO_SYMBOLS, "");
        let word = [name, OsStr::from_bytes(&value)].join("=".as_ref());
        fill_variable(setup.source, &word, &filler)
    };
    let mut words = Vec::from_iter(match setup.source {
        Source::Pipe => Some(r#"cat -- "$input" |"#.to_owned()),
        Source::Terminal => Some(r#"python3 "$here/typist.py" "$input""#.into()),
        _ => None,
    });
    if setup.needs_display {
        words.push("xvfb-run -a -s '-screen 0 1280x1024x24 -ac'".into());
    }
    // Xvfb's display takes the place of the user's.
    let is_kept = |(name, _): &&(OsString, OsString)| !setup.needs_display || name != "DISPLAY";
    let variables = Vec::from_iter(setup.environment.iter().filter(is_kept).map(variable));
    if !variables.is_empty() && setup.root.is_none() {
        // `env` would take a path with `=` in it for one more variable.
        words.push(format!(r#"env -- {} "$(command -v nice)" -n 0"#, variables.join(" ")));
    }
    if let Some(root) = &setup.root {
        let (root, folder) = (quote(root), quote(&setup.folder));
        let name = quote(Path::new(&setup.command[0]).file_name().unwrap_or_default());
        words.push(format!(
            r#"bash "$here/within.sh" {root} {folder} "$work" "${{program#{root}}}" {name}"#
        ));
        words.extend(variables);
        words.push(format!(r#"-- "$@" /input-folder/.program/{name}"#));
    } else if setup.calls_library && is_windows {
        words.push(format!(r#""$@" {WINE} "$here/{CALLER}" "Z:$program" "Z:$input""#));
        return words.join(" ");
    } else if setup.calls_library {
        words.push(r#""$@" "$work/call" "$program" "$input""#.into());
        return words.join(" ");
    } else if is_windows {
        words.push(format!(r#""$@" {WINE} "$program""#));
    } else {
        words.push(r#""$@" "$program""#.into());
    }
    words.extend(setup.command.iter().skip(1).map(|word| fill(word.as_bytes(), &filler)));
    words.extend((setup.source == Source::Stdin).then(|| r#"< "$input""#.into()));
    words.join(" ")
}

//! The shell line that runs a saved input through the program, with no inscio.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use inscio_engine::{Source, Target};
use inscio_findings::{Finding, Kind};

use crate::text;

/// The programs for which a shell has a command of its own.
const SHELL_WORDS: [&str; 9] =
    ["[", "echo", "false", "kill", "printf", "pwd", "test", "time", "true"];

/// With as wide a gap between blocks as the heap checker has, and silent on all else.
const VALGRIND: &str = "valgrind --quiet --error-exitcode=99 --redzone-size=64 --undef-value-errors=no --trace-children=yes";
const VALGRIND_FOR_UNSET: &str =
    "valgrind --quiet --error-exitcode=99 --track-origins=yes --trace-children=yes";

/// Only while it traces its heap does Wine check the ends of blocks, and the freed ones.
pub(crate) const WINE_HEAP_CHECKS: &str = "env WINEDEBUG=+heap";

/// What shows a `finding` that crashes nothing. valgrind sees no overrun on the stack or among globals.
pub(crate) fn tool_for(finding: &Finding, is_windows: bool) -> Option<&'static str> {
    match finding.kind {
        _ if !finding.is_silent() => None,
        _ if is_windows => Some(WINE_HEAP_CHECKS),
        Kind::UninitializedValue => Some(VALGRIND_FOR_UNSET),
        Kind::StackBufferOverflow | Kind::GlobalBufferOverflow => None,
        _ => Some(VALGRIND),
    }
}

/// A line that shows `finding`, if it has an input: under valgrind if it crashes nothing.
pub fn finding(target: &Target, finding: &Finding) -> Option<String> {
    let tool = tool_for(finding, target.platform.wine().is_some());
    finding.input.as_ref().map(|input| under(tool, target, input, input))
}

/// For someone who has a copy of `finding`'s input: the name to give that, and the line that shows the finding.
pub fn portable(target: &Target, finding: &Finding) -> (PathBuf, String) {
    let name = PathBuf::from(input_name(target.extension.as_deref()));
    let mut target = target.clone();
    target.folder = None;
    let line = under(
        tool_for(finding, target.platform.wine().is_some()),
        &target,
        &name,
        finding.input.as_ref().unwrap_or(&name),
    );
    (name, line)
}

/// What a copy of an input with this `extension` is called.
pub(crate) fn input_name(extension: Option<&OsStr>) -> OsString {
    let extension = extension.into_iter().filter(|extension| !extension.is_empty());
    extension
        .fold("input".into(), |name: OsString, extension| [&*name, extension].join(".".as_ref()))
}

/// A line that gives the file at `input` to `target` as the campaign gave its inputs.
pub fn command(target: &Target, input: &Path) -> String {
    under(None, target, input, input)
}

/// `input` is the path that the line names, and `saved` one that has its bytes now.
fn under(tool: Option<&str>, target: &Target, input: &Path, saved: &Path) -> String {
    // The program's relative paths start from the campaign's working folder.
    let is_elsewhere =
        |folder: &&OsString| std::env::current_dir().is_ok_and(|own| own != **folder);
    let folder =
        target.folder.as_ref().filter(is_elsewhere).filter(|_| target.root.folder().is_none());
    let absolute = folder.and_then(|_| std::path::absolute(input).ok());
    let path = operand(absolute.as_deref().unwrap_or(input).as_os_str());
    // `inscio call` starts Wine itself.
    let is_windows = target.platform.wine().is_some() && target.dll_call().is_none();
    let mut words = Vec::from_iter(folder.map(|folder| format!("(cd {} &&", operand(folder))));
    let filler = match target.source {
        // `$(cat …)` drops final newlines, and goes on after a zero byte.
        Source::Argv if fs::read(saved).is_ok_and(|it| it.contains(&0) || it.ends_with(b"\n")) => {
            words.push(format!(r"a=$(head -z -n 1 {path} | tr -d '\0'; echo .) &&"));
            r#""${a%.}""#.into()
        }
        Source::Argv => format!("\"$(cat {path})\""),
        Source::File if is_windows => {
            // Windows has no file names with colons in them.
            let extension = quote(target.extension.as_deref().unwrap_or("bin".as_ref()));
            words.push(format!(r#"f=$(mktemp --suffix=.{extension}) && cp {path} "$f" &&"#));
            r#""Z:$f""#.into()
        }
        _ => target.input_path.as_ref().map_or(path.clone(), quote),
    };
    words.extend((target.source == Source::Pipe).then(|| format!("cat {path} |")));
    let (program, tool) =
        (program(target), Vec::from_iter(tool.into_iter().chain(is_windows.then_some("wine"))));
    if let Some((first, _)) = target.environment.first() {
        words.push(if first.as_bytes().starts_with(b"-") { "env --" } else { "env" }.into());
        let variable = |(name, value): &(OsString, OsString)| [&**name, value].join("=".as_ref());
        let fill = |word: OsString| fill_variable(target.source, &word, &filler);
        words.extend(target.environment.iter().map(variable).map(fill));
        // `env` would take a path with `=` in it for one more variable.
        words.extend((tool.is_empty() && program.contains('=')).then(|| "nice -n 0".into()));
    }
    words.extend(tool.into_iter().map(String::from));
    words.push(program);
    words.extend(target.command.iter().skip(1).map(|word| fill(word.as_bytes(), &filler)));
    words.extend((target.source == Source::Stdin).then(|| format!("< {path}")));
    let mut line = words.join(" ") + if folder.is_some() { ")" } else { "" };
    let rest = rest(target, &path);
    if !rest.is_empty() {
        line += &format!(" # {}", rest.join(", "));
    }
    line
}

/// What else it takes, in words. A finding's reproducer does all of it.
fn rest(target: &Target, input: &str) -> Vec<String> {
    let names = Vec::from_iter(target.companions.iter().map(|it| text::quote(&it.name)));
    let parts = [
        target.root.folder().map(|root| format!("within {}", text::quote(root))),
        target.display_server.as_ref().map(|_| "on a display".into()),
        target
            .input_path
            .as_ref()
            .map(|path| format!("with {input} copied to {}", text::quote(path))),
        (!names.is_empty()).then(|| {
            format!(
                "with the input named {}, beside {}",
                text::quote(target.input_name()),
                names.join(" and ")
            )
        }),
        (target.source == Source::Network).then(|| format!("then send it the messages in {input}")),
        (target.source == Source::Terminal).then(|| format!("then type the bytes of {input}")),
    ];
    parts.into_iter().flatten().collect()
}

/// A variable's `NAME=VALUE` quoted, with `filler` in place of `@@` if the `source` has a use for that.
pub(crate) fn fill_variable(source: Source, word: &OsStr, filler: &str) -> String {
    let has_place = matches!(source, Source::File | Source::Argv);
    fill(word.as_bytes(), if has_place { filler } else { "@@" })
}

/// The word by which a shell runs the program: the user's, unless that would be taken for
/// something else.
fn program(target: &Target) -> String {
    let name = target.command.first().map_or(target.program.as_os_str(), OsString::as_os_str);
    let is_misread = name.as_bytes().starts_with(b"-") || SHELL_WORDS.iter().any(|it| name == *it);
    quote(if is_misread { target.program.as_os_str() } else { name })
}

/// `path` quoted, in a form that no command takes for an option.
fn operand(path: &OsStr) -> String {
    quote(Path::new(if path.as_bytes().starts_with(b"-") { "." } else { "" }).join(path))
}

/// `word` quoted for any POSIX shell. Many do not know `$'…'`, but only that keeps a final newline.
fn quote(word: impl AsRef<OsStr>) -> String {
    let (quoted, bytes) = (text::quote(&word), word.as_ref().as_bytes());
    if !quoted.starts_with('$') || bytes.ends_with(b"\n") {
        return quoted;
    }
    let spell = |&byte: &u8| match byte.is_ascii_alphanumeric() || b" +,./:=_".contains(&byte) {
        true => char::from(byte).into(),
        false => format!("\\{byte:03o}"),
    };
    format!("\"$(printf '{}')\"", bytes.iter().map(spell).collect::<String>())
}

/// `word` quoted, with the shell text `filler` in place of each `@@`.
pub(crate) fn fill(word: &[u8], filler: &str) -> String {
    let quoted = |part: &[u8]| quote(OsStr::from_bytes(part));
    let Some((before, after)) = word.split_once_str("@@") else { return quoted(word) };
    let before = if before.is_empty() { String::new() } else { quoted(before) };
    let after = if after.is_empty() { String::new() } else { fill(after, filler) };
    format!("{before}{filler}{after}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(words: &[&str], source: Option<Source>) -> String {
        let mut target = Target::new(words.iter().map(Into::into).collect(), source).unwrap();
        target.environment.extend((words.len() == 1).then(|| ("A".into(), "b c".into())));
        command(&target, Path::new("my out/id:0"))
    }

    #[test]
    fn what_crashes_nothing_is_run_under_valgrind() {
        let target = Target::new(vec!["cat".into(), "@@".into()], None).unwrap();
        let line = |confirmed_by: &str| {
            let record = serde_json::json!({
                "id": "0", "status": "confirmed", "confirmed_by": confirmed_by,
                "kind": "heap-overflow", "count": 1, "input": "a", "frames": [],
            });
            finding(&target, &serde_json::from_value(record).unwrap()).unwrap()
        };
        assert_eq!(line("heap-check"), format!("{VALGRIND} cat a"));
        assert_eq!(line("plain-run"), "cat a");
    }

    #[test]
    fn a_line_for_a_copy_keeps_the_final_newline_of_an_argument() {
        let (folder, words) = (tempfile::tempdir().unwrap(), ["printf", "<%s>", "@@"]);
        let target = Target::new(words.map(Into::into).into(), Some(Source::Argv)).unwrap();
        let record = serde_json::json!({
            "id": "0", "status": "confirmed", "kind": "abort", "count": 1,
            "input": folder.path().join("input"), "frames": [],
        });
        fs::write(folder.path().join("input"), "a\n").unwrap();
        let (_, line) = portable(&target, &serde_json::from_value(record).unwrap());
        let mut shell = std::process::Command::new("sh");
        let ran = shell.args(["-c", &line]).current_dir(&folder).output().unwrap();
        assert_eq!(ran.stdout, b"<a\n>");
    }

    #[test]
    fn the_input_arrives_as_it_did_in_the_campaign() {
        assert_eq!(line(&["cat", "-v", "@@"], None), "cat -v 'my out/id:0'");
        assert_eq!(line(&["cat", "$in=@@;"], None), "cat '$in=''my out/id:0'';'");
        assert_eq!(line(&["cat"], None), "env 'A=b c' cat < 'my out/id:0'");
        assert_eq!(line(&["cat", "@@"], Some(Source::Argv)), "cat \"$(cat 'my out/id:0')\"");
    }
}

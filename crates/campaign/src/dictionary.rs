//! The tokens that mutation puts into inputs.
//!
//! Some come from the user's dictionaries, in AFL++'s syntax. The others are values that the program
//! has been seen to compare its input with.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::{Error, Result};

pub(crate) type Token = Arc<[u8]>;

/// With more, each token would be tried too seldom to matter.
const MAX_COMPARED_TOKENS: usize = 2048;

/// Distinct tokens. It only grows, so a worker can keep up by its length.
#[derive(Default)]
pub(crate) struct Dictionary {
    tokens: Vec<Token>,
    known: FxHashSet<Token>,
    /// How many of them came from comparisons.
    compared: usize,
}

impl Dictionary {
    /// Adds the tokens of a file in AFL++'s syntax, or of a folder with one in each file.
    /// `FILE@2` takes those up to level 2 from `FILE`. It may have `limit` bytes.
    ///
    /// Bad lines are skipped, and `warn` hears of them. A file with no other is an error.
    pub fn load(&mut self, path: &Path, limit: u64, warn: &mut dyn FnMut(String)) -> Result<()> {
        let (path, level) = split_level(path);
        let failed = |file: &Path, cause| Error::Dictionary { path: file.into(), cause };
        let mut left = limit;
        let mut read = |file: &Path| -> Result<Vec<u8>> {
            let bytes = read_within(file, left).map_err(|cause| failed(file, cause))?;
            let bytes = bytes.ok_or_else(|| Error::LargeDictionary { path: path.into(), limit })?;
            left -= bytes.len() as u64;
            Ok(bytes)
        };
        if path.is_dir() {
            let files = list(path).map_err(|cause| failed(path, cause))?;
            for file in files.iter().filter(|file| file.is_file()) {
                self.add_file(&read(file)?);
            }
            return Ok(());
        }
        let text = read(path)?;
        let bad = |line, problem| Error::DictionaryLine { path: path.to_owned(), line, problem };
        if matches!(text[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, _, ..] | [_, 0, ..]) {
            return Err(bad(1, "is UTF-16 or binary; save the file as UTF-8"));
        }
        let lines = text.split(|&byte| byte == b'\n');
        let lines = lines.flat_map(|line| line.trim_ascii_end().split(|&byte| byte == b'\r'));
        let (mut has_token, mut first_bad, mut skipped) = (false, None, 0);
        for (line, number) in lines.zip(1..) {
            match parse_line(trimmed(line)) {
                Ok(Some((token, needed))) => {
                    has_token = true;
                    if needed <= level {
                        self.add(&token);
                    }
                }
                Ok(None) => {}
                Err(problem) => {
                    first_bad.get_or_insert_with(|| bad(number, problem));
                    skipped += 1;
                }
            }
        }
        match first_bad {
            Some(error) if !has_token => return Err(error),
            Some(error) if skipped == 1 => warn(format!("{error} That line is skipped.")),
            Some(error) => warn(format!("{error} {skipped} bad lines are skipped.")),
            None => {}
        }
        Ok(())
    }

    /// A line's end or a byte-order mark may be what a token is about, or only an editor's habit.
    /// So text counts both with them and without.
    fn add_file(&mut self, contents: &[u8]) {
        self.add(contents);
        if str::from_utf8(contents).is_ok() && !contents.contains(&0) {
            self.add(trimmed(contents));
        }
    }

    /// Adds a value that the program compared its input with, if there is room.
    pub fn add_compared(&mut self, token: &[u8]) {
        if self.compared < MAX_COMPARED_TOKENS && self.add(token) {
            self.compared += 1;
        }
    }

    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    fn add(&mut self, token: &[u8]) -> bool {
        let is_new = !token.is_empty() && !self.known.contains(token);
        if is_new {
            let token = Token::from(token);
            self.known.insert(token.clone());
            self.tokens.push(token);
        }
        is_new
    }
}

/// What `folder` holds, by name.
fn list(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    fs::read_dir(folder)?.map(|item| Ok(item?.path())).collect()
}

/// The file at `path`; `None` if it has more than `limit` bytes.
fn read_within(path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    if file.metadata()?.len() > limit {
        return Ok(None);
    }
    // A pipe or a device tells its size only by ending.
    let size = file.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
    Ok((size as u64 <= limit).then_some(bytes))
}

/// Files that were joined have a byte-order mark at the start of each.
fn trimmed(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii()
}

fn split_level(path: &Path) -> (&Path, u32) {
    let split = path.to_str().and_then(|text| text.rsplit_once('@')).filter(|_| !path.exists());
    split
        .and_then(|(file, level)| Some((Path::new(file), level.parse().ok()?)))
        .unwrap_or((path, 0))
}

/// The token and level of a line like `name@1="text"`; `None` for a blank line or a comment.
fn parse_line(line: &[u8]) -> Result<Option<(Vec<u8>, u32)>, &'static str> {
    if line.first().is_none_or(|&first| first == b'#') {
        return Ok(None);
    }
    let opening = memchr::memchr(b'"', line).ok_or("has no token in quotes")?;
    let mut rest = line[opening + 1..].strip_suffix(b"\"").ok_or("does not end with a quote")?;
    let label = String::from_utf8_lossy(&line[..opening]);
    let level = match label.trim_end_matches([' ', '\t', '=']).split_once('@') {
        Some((_, level)) => level.trim().parse().map_err(|_| "has a level that is no number")?,
        None => 0,
    };
    let digit = |byte: &u8| char::from(*byte).to_digit(16).ok_or("has \\x without two hex digits");
    let mut token = Vec::new();
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return Ok(Some((token, level))),
            [b'\\', b'x', high, low, rest @ ..] => ((digit(high)? * 16 + digit(low)?) as u8, rest),
            [b'\\', byte @ (b'\\' | b'"'), rest @ ..] => (*byte, rest),
            [b'\\', ..] => return Err("has an escape other than \\\\, \\\" or \\xNN"),
            [byte, rest @ ..] => (*byte, rest),
        };
        token.push(byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tokens, and the warnings.
    fn load_all(text: &str, suffix: &str) -> Result<(Vec<Vec<u8>>, String)> {
        let (folder, mut warnings) = (tempfile::tempdir().unwrap(), String::new());
        fs::write(folder.path().join("words"), text).unwrap();
        let (mut dictionary, path) =
            (Dictionary::default(), folder.path().join(format!("words{suffix}")));
        dictionary.load(&path, 1000, &mut |text| warnings += &text)?;
        Ok((dictionary.tokens().iter().map(|token| token.to_vec()).collect(), warnings))
    }

    fn load(text: &str, suffix: &str) -> Result<Vec<Vec<u8>>> {
        let (tokens, warnings) = load_all(text, suffix)?;
        assert_eq!(warnings, "");
        Ok(tokens)
    }

    #[test]
    fn a_byte_order_mark_crlf_and_stray_spaces_change_nothing() {
        let text = "\u{feff}# tags\r\n\r\n  a = \"<\\x41\\\"\\\\\" \r\n\"bare\"\r\nb=\"bare\"\r\n";
        for text in [text, &text.replace('\n', "")] {
            assert_eq!(load(text, "").unwrap(), [&b"<A\"\\"[..], b"bare"]);
        }
    }

    #[test]
    fn joined_files_may_differ_in_their_marks_and_line_ends() {
        let text = "\"a\"\r\"b\"\r\n\n\u{feff}\"c\"\n";
        assert_eq!(load(text, "").unwrap(), [b"a", b"b", b"c"]);
        assert!(load_all(&format!("{text}bad"), "").unwrap().1.starts_with("line 5 of"));
        assert!(load("#\0 \0", "").unwrap_err().to_string().contains("UTF-16"));
    }

    #[test]
    fn a_folder_has_its_text_tokens_also_without_what_editors_add() {
        let folder = tempfile::tempdir().unwrap();
        let files = ["\u{feff} word\r\n\r\n", "\r\n", "\0raw\n"];
        for (name, text) in files.iter().enumerate() {
            fs::write(folder.path().join(name.to_string()), text).unwrap();
        }
        let (mut dictionary, size) = (Dictionary::default(), files.concat().len() as u64);
        dictionary.load(folder.path(), size, &mut drop).unwrap();
        let expected = [files[0], "word", files[1], files[2]].map(|text| text.as_bytes().into());
        assert_eq!(dictionary.tokens(), expected);
        let error = dictionary.load(folder.path(), size - 1, &mut drop).unwrap_err();
        assert!(matches!(error, Error::LargeDictionary { .. }), "{error}");
    }

    #[test]
    fn tokens_above_the_level_are_left_out() {
        let text = "a=\"a\"\nb@1=\"b\"\nc@2=\"c\"\n";
        assert_eq!(load(text, "").unwrap(), [b"a"]);
        assert_eq!(load(text, "@1").unwrap(), [b"a", b"b"]);
    }

    #[test]
    fn a_bad_line_is_named_by_its_number_and_is_an_error_only_if_none_is_good() {
        for bad in
            ["word", "a=\"open", "a=\"", "a=\"\\q\"", "a=\"\\x4\"", "a=\"\\xzz\"", "a@x=\"b\""]
        {
            let (tokens, warning) = load_all(&format!("\"a\"\n\n{bad}\n\"b\"\n{bad}"), "").unwrap();
            assert!(
                warning.starts_with("line 3 of") && warning.contains("2 bad lines"),
                "{warning}"
            );
            assert_eq!(tokens, [b"a", b"b"]);
            let error = load(&format!("# none\n\n{bad}\n"), "").unwrap_err();
            assert!(matches!(error, Error::DictionaryLine { line: 3, .. }), "{bad}: {error}");
        }
    }
}

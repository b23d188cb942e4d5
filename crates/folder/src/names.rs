//! The file names of saved inputs, in AFL++'s style.
//!
//! A name is a row of `key:value` fields with commas between them, and starts with the input's
//! number: `id:000007,src:000002,time:412,op:compare,+cov`. Other fuzzers write such names too, so
//! any field but the number may be missing, and fields that we do not know are kept as they are.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{Instance, Part, Result, files};

/// A sample's name is cut to its last so many bytes, which hold its extension.
const MAX_SAMPLE_NAME: usize = 64;

/// Where an input of the queue came from.
#[derive(Clone, Copy, Debug)]
pub enum Provenance<'a> {
    /// It is the user's file at this path.
    Sample(&'a Path),
    /// A stage made it from the input with the number `parent`.
    Stage { stage: &'a str, parent: usize },
    /// Another fuzzer found it. That one's name must be safe in a file's name.
    Import { from: &'a str, is_from_store: bool },
}

/// The path of an input in `queue`, `crashes` or the like, and what its name says.
///
/// Building one touches no file. So a caller can choose a number and a name under its lock, and
/// [`write`](Instance::write) the file after it has let go of that.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SavedInput {
    /// The number that its name starts with.
    pub number: usize,
    pub path: PathBuf,
}

impl SavedInput {
    /// `None` if `path` is not named as an input is.
    pub fn parse(path: &Path) -> Option<Self> {
        let number = fields(path).next()?.strip_prefix(b"id:").and_then(parse_number)?;
        Some(Self { number, path: path.into() })
    }

    /// The inputs in `folder`, by number.
    pub fn list(folder: &Path) -> Result<Vec<Self>> {
        let paths = files::list(folder)?;
        let mut inputs: Vec<_> = paths.iter().filter_map(|path| Self::parse(path)).collect();
        inputs.retain(|input| input.path.is_file());
        inputs.sort();
        Ok(inputs)
    }

    /// A new input of the queue in `folder`, found when the campaign had run for `age`.
    pub fn in_queue(
        folder: &Path,
        number: usize,
        provenance: Provenance,
        age: Duration,
        has_new_code: bool,
    ) -> Self {
        let (time, mark) = (age.as_millis(), if has_new_code { ",+cov" } else { "" });
        let fields = match provenance {
            Provenance::Sample(path) => format!("time:{time},orig:{}", plain_name(path)),
            Provenance::Stage { stage, parent } => {
                format!("src:{parent:06},time:{time},op:{stage}{mark}")
            }
            Provenance::Import { from, is_from_store } => {
                let via = if is_from_store { ",via:store" } else { "" };
                format!("time:{time},sync:{from}{via}{mark}")
            }
        };
        Self { number, path: folder.join(format!("id:{number:06},{fields}")) }
    }

    /// A new input in `folder` for the confirmed finding `id`. Only a crash has a `signal`.
    pub fn of_finding(
        folder: &Path,
        number: usize,
        id: &str,
        signal: Option<i32>,
        extension: Option<&OsStr>,
    ) -> Self {
        let signal = signal.map(|signal| format!("sig:{signal:02},")).unwrap_or_default();
        let path = folder.join(format!("id:{number:06},{signal}finding:{id}"));
        Self { number, path: path.with_extension(extension.unwrap_or_default()) }
    }

    /// The same input in another `folder`, with a new number for itself and for its parent.
    pub fn renumbered(&self, folder: &Path, number: usize, parent: Option<usize>) -> Self {
        let parent = parent.map(|parent| format!(",src:{parent:06}")).unwrap_or_default();
        let mut name = format!("id:{number:06}{parent}").into_bytes();
        for field in fields(&self.path).skip(1).filter(|field| !field.starts_with(b"src:")) {
            name.push(b',');
            name.extend(field);
        }
        Self { number, path: folder.join(OsString::from_vec(name)) }
    }

    /// Its file's name.
    pub fn name(&self) -> Cow<'_, str> {
        self.path.file_name().unwrap_or_default().to_string_lossy()
    }

    /// A sample's own name, or else its number. It is not escaped.
    pub fn label(&self) -> String {
        match self.field("orig:") {
            Some(name) => String::from_utf8_lossy(name).into(),
            None => format!("id:{:06}", self.number),
        }
    }

    /// Whether the user gave it.
    pub fn is_sample(&self) -> bool {
        self.field("orig:").is_some()
    }

    /// The number of the input that it was made from.
    pub fn parent(&self) -> Option<usize> {
        // AFL++ names both parents of a splice, as in `src:000001+000005`.
        parse_number(self.field("src:")?.split(|&byte| byte == b'+').next()?)
    }

    /// The stage that made it.
    pub fn stage(&self) -> Option<&str> {
        str::from_utf8(self.field("op:")?).ok()
    }

    /// Whether another fuzzer found it.
    pub fn is_imported(&self) -> bool {
        self.field("sync:").is_some()
    }

    /// Whether it came from the store, which therefore has it already.
    pub fn is_from_store(&self) -> bool {
        self.field("via:") == Some(b"store".as_slice())
    }

    /// The id of the finding that it is named for.
    pub fn finding_id(&self) -> Option<&str> {
        let before_extension = self.field("finding:")?.split(|&byte| byte == b'.').next()?;
        str::from_utf8(before_extension).ok()
    }

    fn field(&self, key: &str) -> Option<&[u8]> {
        fields(&self.path).find_map(|field| field.strip_prefix(key.as_bytes()))
    }
}

impl Instance {
    /// Whether its queue has any input.
    pub fn has_queue(&self) -> bool {
        SavedInput::list(&self.path(Part::Queue)).is_ok_and(|inputs| !inputs.is_empty())
    }
}

fn fields(path: &Path) -> impl Iterator<Item = &[u8]> {
    path.file_name().unwrap_or_default().as_bytes().split(|&byte| byte == b',')
}

/// A number has at most 32 bits, so that there is always room for the next.
fn parse_number(digits: &[u8]) -> Option<usize> {
    let number: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
    Some(number as usize)
}

/// The end of a sample's name, in letters that are safe anywhere.
fn plain_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().as_bytes();
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let end = &name[name.len().saturating_sub(MAX_SAMPLE_NAME)..];
    end.iter().map(|&byte| if is_plain(byte) { byte as char } else { '_' }).collect()
}

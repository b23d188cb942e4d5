//! The files that a run reads and writes: its input, standard output and standard error.

use std::ffi::OsStr;
use std::fs::{self, File, FileTimes, Metadata};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::Target;

/// How much of each output stream is kept.
pub const OUTPUT_LIMIT: usize = 4 << 20;

/// The input's time stamp is always the same, since some programs print it. It has a fraction of a second, as
/// real ones do: a read moves the time of access in a plain run and not in a snapshot, and a program must not go
/// another way for that.
const INPUT_TIME: Duration = Duration::new(1_700_000_000, 123_456_789);

/// Anything longer after a name's last dot is no extension.
const MAX_EXTENSION: usize = 16;

/// What follows the last dot of a sample's name, if that is an extension, unlike in
/// `id:000007,orig:a.png,+cov`.
#[doc(hidden)]
pub fn extension_of(sample: &Path) -> Option<&OsStr> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+".contains(byte);
    let extension = sample.extension().filter(|it| (1..=MAX_EXTENSION).contains(&it.len()));
    extension.filter(|it| it.as_encoded_bytes().iter().all(is_plain))
}

/// What tells one file from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileId(u64, u64);

impl FileId {
    pub(crate) fn new(metadata: &Metadata) -> Self {
        Self(metadata.dev(), metadata.ino())
    }

    pub(crate) fn of(path: impl AsRef<Path>) -> Option<Self> {
        path.as_ref().metadata().ok().as_ref().map(Self::new)
    }
}

/// The bytes that a file takes, which for one with holes are fewer than its length.
pub(crate) fn size_on_disk(file: Metadata) -> u64 {
    const BLOCK_SIZE: u64 = 512;
    file.blocks() * BLOCK_SIZE
}

/// The input file, and its companions.
#[derive(Debug)]
pub(crate) struct InputFile {
    /// Its path as seen from outside the containment.
    path: PathBuf,
    file: File,
    pub(crate) id: FileId,
    mode: u32,
    /// How many entries its folder has, if that is one of its own.
    entries: Option<usize>,
    companions: Vec<PathBuf>,
}

fn fixed_times() -> FileTimes {
    let time = SystemTime::UNIX_EPOCH + INPUT_TIME;
    FileTimes::new().set_accessed(time).set_modified(time)
}

fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o644).open(path)
}

fn entries_beside(path: &Path) -> Option<usize> {
    Some(path.parent()?.read_dir().ok()?.count())
}

impl InputFile {
    pub(crate) fn create(path: PathBuf, target: &Target) -> io::Result<Self> {
        if target.input_path.is_some() && path.symlink_metadata().is_ok() {
            // It is only the view's.
            fs::remove_file(&path)?;
        }
        let file = create(&path)?;
        let mut companions = Vec::new();
        for companion in &target.companions {
            let place = path.with_file_name(&companion.name);
            place.parent().map_or(Ok(()), fs::create_dir_all)?;
            let copy = create(&place)?;
            copy.write_all_at(&companion.bytes, 0)?;
            copy.set_times(fixed_times())?;
            companions.push(place);
        }
        let entries = target.input_path.is_none().then(|| entries_beside(&path)).flatten();
        let metadata = file.metadata()?;
        Ok(Self {
            path,
            file,
            id: FileId::new(&metadata),
            mode: metadata.mode(),
            entries,
            companions,
        })
    }

    pub(crate) fn set(&self, input: &[u8]) -> io::Result<()> {
        self.file.write_all_at(input, 0)?;
        self.file.set_len(input.len() as u64)?;
        self.file.set_times(fixed_times())
    }

    /// Whether the last companion has been read since it was made.
    pub(crate) fn is_last_companion_read(&self) -> bool {
        let last = self.companions.last().and_then(|path| path.symlink_metadata().ok());
        last.is_some_and(|now| now.atime() as u64 != INPUT_TIME.as_secs())
    }

    /// Whether it is still in its place, with only its companions beside it, and those as they were.
    pub(crate) fn is_undisturbed(&self) -> bool {
        let same = |now: Metadata| FileId::new(&now) == self.id && now.mode() == self.mode;
        let is_unchanged =
            |now: Metadata| now.mtime() as u64 == INPUT_TIME.as_secs() && now.mode() == self.mode;
        self.path.symlink_metadata().is_ok_and(same)
            && self.entries.is_none_or(|count| entries_beside(&self.path) == Some(count))
            && self.companions.iter().all(|path| path.symlink_metadata().is_ok_and(is_unchanged))
    }
}

/// An output stream: a file in memory, whose offset the program shares with us.
#[derive(Debug)]
pub(crate) struct Stream(pub(crate) File);

impl Stream {
    pub(crate) fn new(name: &str) -> io::Result<Self> {
        Ok(Self(memfd_create(name, MFdFlags::MFD_CLOEXEC)?.into()))
    }

    pub(crate) fn len(&self) -> u64 {
        self.0.metadata().map_or(0, |metadata| metadata.len())
    }

    pub(crate) fn contents(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len().min(OUTPUT_LIMIT as u64) as usize];
        let length = self.0.read_at(&mut bytes, 0).unwrap_or(0);
        bytes.truncate(length);
        bytes
    }

    /// Forgets all but the first `length` bytes.
    pub(crate) fn rewind(&self, length: u64) -> io::Result<()> {
        self.0.set_len(length)?;
        (&self.0).seek(SeekFrom::Start(length)).map(drop)
    }

    /// Frees what lies beyond the limit, so that endless output takes no memory.
    pub(crate) fn trim(&self) {
        if let Some(excess @ 1..) = self.len().checked_sub(OUTPUT_LIMIT as u64) {
            let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
            let _ = fallocate(&self.0, punch, OUTPUT_LIMIT as i64, excess as i64);
        }
    }
}

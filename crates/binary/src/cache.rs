//! Keeps analyses on disk, by the content of their files.
//!
//! The cache only saves time: whatever goes wrong here, the file is analysed again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::analysis::Analysis;
use crate::load::DebugFile;

const EXTENSION: &str = "rank";
const MAX_CACHE_BYTES: u64 = 512 << 20;
const MAX_CACHE_FILES: usize = 256;

/// The place of one analysis: a digest of the rest, then the analysis.
pub(crate) struct CacheFile {
    path: PathBuf,
}

impl CacheFile {
    pub fn new(folder: &Path, content: &blake3::Hash, debug_file: Option<&DebugFile>) -> Self {
        let mut key = blake3::Hasher::new();
        key.update(concat!(env!("CARGO_PKG_VERSION"), env!("ANALYSIS_VERSION")).as_bytes());
        key.update(content.as_bytes());
        for symbol in debug_file.into_iter().flat_map(DebugFile::symbols) {
            key.update(&symbol.address.to_le_bytes()).update(symbol.name);
        }
        Self { path: folder.join(key.finalize().to_hex().as_str()).with_extension(EXTENSION) }
    }

    pub fn read(&self) -> Option<Analysis> {
        let is_sound = |kind: fs::Metadata| kind.is_file() && kind.len() <= MAX_CACHE_BYTES;
        if !fs::metadata(&self.path).is_ok_and(is_sound) {
            return None;
        }
        let bytes = fs::read(&self.path).ok()?;
        let (digest, rest) = bytes.split_first_chunk()?;
        let analysis = (self.digest(rest) == *digest).then(|| postcard::from_bytes(rest))?.ok()?;
        // The time of last use decides what is dropped first.
        let _ = File::open(&self.path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(analysis)
    }

    pub fn write(&self, analysis: &Analysis) -> io::Result<()> {
        let folder = self.path.parent().ok_or(io::ErrorKind::NotFound)?;
        fs::create_dir_all(folder)?;
        let bytes = postcard::to_stdvec(analysis).map_err(io::Error::other)?;
        // With the same extension, what a killed process leaves behind is dropped in its turn.
        let suffix = format!(".{EXTENSION}");
        let mut file = tempfile::Builder::new().suffix(&suffix).tempfile_in(folder)?;
        file.write_all(self.digest(&bytes).as_bytes())?;
        file.write_all(&bytes)?;
        file.persist(&self.path)?;
        trim(folder, MAX_CACHE_FILES, MAX_CACHE_BYTES)
    }

    /// Covers the entry's name too, so that one copied over another is noticed.
    fn digest(&self, bytes: &[u8]) -> blake3::Hash {
        let name = self.path.file_name().unwrap_or_default().as_encoded_bytes();
        blake3::Hasher::new().update(name).update(bytes).finalize()
    }
}

/// Drops the entries that were used longest ago, and leaves other files alone.
fn trim(folder: &Path, max_files: usize, max_bytes: u64) -> io::Result<()> {
    let is_ours = |path: &PathBuf| {
        let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
        let is_key = stem.len() == 2 * blake3::OUT_LEN && stem.iter().all(u8::is_ascii_hexdigit);
        path.extension().is_some_and(|e| e == EXTENSION) && (is_key || stem.starts_with(b".tmp"))
    };
    let paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).filter(is_ours);
    let mut entries: Vec<_> =
        paths.filter_map(|path| Some((path.metadata().ok()?, path))).collect();
    entries.sort_by_key(|(metadata, _)| std::cmp::Reverse(metadata.modified().ok()));
    let mut bytes = 0;
    for (index, (metadata, path)) in entries.iter().enumerate() {
        bytes += metadata.len();
        if index >= max_files || bytes > max_bytes {
            // Another process may have dropped it just now.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn trimming_keeps_the_latest_entries_and_other_peoples_files() {
        let folder = tempfile::tempdir().unwrap();
        let entry = |age: u64| folder.path().join(format!("{age:064x}.rank"));
        for age in 0..5 {
            fs::write(entry(age), [0; 100]).unwrap();
            let used = SystemTime::now() - Duration::from_secs(1000 * age);
            File::open(entry(age)).unwrap().set_modified(used).unwrap();
        }
        fs::write(folder.path().join("notes.rank"), [0; 1000]).unwrap();
        let left = || (0..5).filter(|&age| entry(age).exists()).collect::<Vec<_>>();

        trim(folder.path(), 4, 1000).unwrap();
        assert_eq!(left(), [0, 1, 2, 3]);
        trim(folder.path(), 4, 250).unwrap();
        assert_eq!(left(), [0, 1]);
        assert!(folder.path().join("notes.rank").exists());
    }
}

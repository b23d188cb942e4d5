//! Finding the user's samples.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::{Error, Options, Result};

/// The sample at `path`, or those in and below it, smallest first. `warn` hears of those skipped.
pub fn find_samples(path: &Path, warn: &mut dyn FnMut(String)) -> Result<Vec<PathBuf>> {
    find_samples_within(path, Options::MAX_INPUT, warn)
}

/// Like [`find_samples`], where a sample may have `limit` bytes.
pub fn find_samples_within(
    path: &Path,
    limit: u64,
    warn: &mut dyn FnMut(String),
) -> Result<Vec<PathBuf>> {
    find(path, None, limit, warn)
}

/// Like [`find_samples_within`], leaving out the campaign's own `output` folder.
pub(crate) fn find(
    path: &Path,
    output: Option<&Path>,
    limit: u64,
    warn: &mut dyn FnMut(String),
) -> Result<Vec<PathBuf>> {
    let visited = output.and_then(|output| fs::canonicalize(output).ok()).into_iter().collect();
    let mut search = Search { found: Vec::new(), visited, limit, warn };
    search.visit(path).map_err(|cause| match cause.kind() {
        io::ErrorKind::FileTooLarge => Error::LargeSample { path: path.to_owned(), limit },
        _ => Error::Samples { path: path.to_owned(), cause },
    })?;
    search.found.sort();
    Ok(search.found.into_iter().map(|(_, path)| path).collect())
}

struct Search<'a> {
    found: Vec<(u64, PathBuf)>,
    /// Links can lead in a circle.
    visited: HashSet<PathBuf>,
    limit: u64,
    warn: &'a mut dyn FnMut(String),
}

impl Search<'_> {
    fn visit(&mut self, path: &Path) -> io::Result<()> {
        let metadata = fs::metadata(path)?;
        if metadata.is_dir() {
            return self.visit_folder(path);
        }
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if metadata.len() > self.limit {
            let cause = format!("it has more than {} bytes (--max-input)", self.limit);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
        }
        fs::File::open(path)?;
        self.found.push((metadata.len(), path.to_owned()));
        Ok(())
    }

    fn visit_folder(&mut self, folder: &Path) -> io::Result<()> {
        if !self.visited.insert(fs::canonicalize(folder)?) {
            return Ok(());
        }
        for item in fs::read_dir(folder)? {
            let item = item?;
            let path = item.path();
            // Such as `.git`, or the `.state` in a queue of AFL++'s.
            let is_hidden_folder = item.file_name().as_bytes().starts_with(b".") && path.is_dir();
            if !is_hidden_folder && let Err(cause) = self.visit(&path) {
                (self.warn)(format!("skipping the sample {}: {cause}", path.display()));
            }
        }
        Ok(())
    }
}

/// The extension that most of `samples` have: programs often choose their parser by it.
pub(crate) fn usual_extension(samples: &[PathBuf]) -> Option<OsString> {
    let mut counts = BTreeMap::new();
    for sample in samples {
        *counts.entry(inscio_process::extension_of(sample)).or_insert(0_usize) += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count)?.0.map(OsString::from)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn nested_samples_are_found_once_despite_a_circle_of_links() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        for folder in ["deep/er", ".git", "out"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        for (name, text) in [("deep/er/a", "long"), (".empty", ""), (".git/b", "x"), ("out/c", "x")]
        {
            fs::write(at(name), text).unwrap();
        }
        symlink(root.path(), at("deep/circle")).unwrap();
        symlink("nowhere", at("dangling")).unwrap();
        let mut warnings = Vec::new();
        let found =
            find(root.path(), Some(&at("out")), 4, &mut |text| warnings.push(text)).unwrap();
        assert_eq!(found, [at(".empty"), at("deep/er/a")]);
        assert!(matches!(&warnings[..], [only] if only.contains("dangling")));
    }

    #[test]
    fn the_extension_is_the_one_that_most_samples_have() {
        let usual =
            |names: &[&str]| usual_extension(&names.iter().map(PathBuf::from).collect::<Vec<_>>());
        assert_eq!(usual(&["a.png", "b.png", "notes.txt"]), Some("png".into()));
        assert_eq!(usual(&["a", "b", "notes.txt"]), None);
        assert_eq!(usual(&["id:000001,orig:a.b,op:havoc"]), None);
    }
}

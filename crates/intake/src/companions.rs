//! Finds the files that the program wants beside its input.
//!
//! The input lies in a folder of its own. Each file that a run misses there is looked for beside the run's
//! sample: `input.idx` as `sample.idx`, and any other name as it is. If the program makes use of what is
//! found, that lies beside every input from then on, and is no sample itself. A program also looks for its
//! output file, only to see that it is not there.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use inscio_process::Companion;
use itertools::Itertools;

use crate::trial::Trial;
use crate::{Intake, Result};

/// One sample of each extension is tried, up to so many, and so many of the largest.
const MAX_EXTENSIONS: usize = 4;
const LARGEST_SAMPLES: usize = 2;

/// The most files that are tried beside one sample. One may name the next.
const MAX_CANDIDATES: usize = 32;

impl Intake {
    pub(crate) fn find_companions(&mut self) -> Result<()> {
        // Of two files that need each other, the larger is more worth mutating.
        let by_size = |path: &&PathBuf| Reverse(path.metadata().map_or(0, |file| file.len()));
        let accompanied = self.samples.iter().filter(|sample| has_neighbour(sample)).collect_vec();
        let all = accompanied.iter().copied();
        let kinds = all.clone().unique_by(|sample| sample.extension()).take(MAX_EXTENSIONS);
        let largest = all.sorted_by_key(by_size).take(LARGEST_SAMPLES);
        for sample in kinds.sorted_by_key(by_size).chain(largest).unique().cloned().collect_vec() {
            if self.samples.contains(&sample) {
                self.add_companions_of(&sample)?;
            }
        }
        Ok(())
    }

    fn add_companions_of(&mut self, sample: &PathBuf) -> Result<()> {
        let (mut before, mut tried) = (Trial::of(&self.target, Some(sample))?, Vec::new());
        while tried.len() < MAX_CANDIDATES {
            let mut names = before.missing.iter().filter(|&name| !tried.contains(name));
            let candidate = names.find_map(|name| {
                let original = original_of(name, sample)?;
                Some((Companion::read(name.clone(), &original).ok()?, original))
            });
            let Some((companion, original)) = candidate else { break };
            let (name, mut target) = (companion.name.clone(), self.target.clone());
            tried.push(name.clone());
            // A program may remove a file, and then miss it.
            if target.companions.iter().any(|known| known.name == name) {
                continue;
            }
            target.companions.push(companion);
            let after = Trial::of(&target, Some(sample))?;
            if !(after.has_read_companion || after.has_passed && !before.has_passed) {
                continue;
            }
            (self.target, before) = (target, after);
            let alike = self.samples.iter().filter(|it| it.extension() == sample.extension());
            let theirs = alike.filter_map(|it| original_of(&name, it)).collect_vec();
            self.samples.retain(|other| other == sample || !theirs.contains(other));
            let (name, original) = (name.display(), original.display());
            self.note(format!(
                "the program looks for {name} beside its input, and gets {original} with every input"
            ));
        }
        Ok(())
    }
}

fn has_neighbour(sample: &Path) -> bool {
    sample.with_file_name(".").read_dir().is_ok_and(|mut entries| entries.nth(1).is_some())
}

/// The file beside `sample` that stands for the one at `name` beside the input.
fn original_of(name: &Path, sample: &Path) -> Option<PathBuf> {
    let ending = name.as_os_str().as_bytes().strip_prefix(b"input");
    let like_sample = ending
        .zip(sample.file_stem())
        .map(|(ending, stem)| [stem, OsStr::from_bytes(ending)].join(OsStr::new("")));
    let names = like_sample.into_iter().chain([name.into()]);
    names.map(|name| sample.with_file_name(name)).find(|path| path.is_file() && path != sample)
}

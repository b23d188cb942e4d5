//! Finds the files that the program wants beside its input.
//!
//! The input lies in a folder of its own. Each file that a run misses there is looked for beside the run's
//! sample: `input.idx` as `sample.idx`, and any other name as it is. What is found lies beside every input
//! from then on, and is no sample itself.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use inscio_process::Companion;
use itertools::Itertools;

use crate::trial::Trial;
use crate::{Intake, Result};

/// One sample of each extension is tried, up to so many. Others follow, up to so many and for so long.
const MAX_EXTENSIONS: usize = 4;
const MAX_OTHER_SAMPLES: usize = 8;
const MAX_TIME: Duration = Duration::from_millis(300);

/// One companion may name the next.
const MAX_ROUNDS: usize = 16;

impl Intake {
    pub(crate) fn find_companions(&mut self) -> Result<()> {
        let size = |path: &PathBuf| path.metadata().map_or(0, |file| file.len());
        let accompanied = self.samples.iter().filter(|sample| has_neighbour(sample));
        // Of two files that need each other, the larger is more worth mutating.
        let first = accompanied.clone().unique_by(|sample| sample.extension()).take(MAX_EXTENSIONS);
        let first = first.sorted_by_key(|sample| Reverse(size(sample))).cloned().collect_vec();
        let others = accompanied
            .filter(|it| !first.contains(it))
            .take(MAX_OTHER_SAMPLES)
            .cloned()
            .collect_vec();
        let started = Instant::now();
        for sample in first.iter().chain(others.iter().take_while(|_| started.elapsed() < MAX_TIME))
        {
            for _ in 0..MAX_ROUNDS {
                if !self.samples.contains(sample) || !self.add_companions_of(sample)? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Says whether a run of `sample` has missed any new one.
    fn add_companions_of(&mut self, sample: &PathBuf) -> Result<bool> {
        let before = self.target.companions.len();
        for name in Trial::of(&self.target, Some(sample))?.missing.into_iter().unique() {
            let original = original_of(&name, sample);
            let Some(companion) =
                original.and_then(|original| Companion::new(name.clone(), original))
            else {
                continue;
            };
            if self.target.companions.iter().any(|known| known.name == name) {
                continue;
            }
            let is_alike = |other: &&PathBuf| other.extension() == sample.extension();
            let theirs = self
                .samples
                .iter()
                .filter(is_alike)
                .filter_map(|it| original_of(&name, it))
                .collect_vec();
            self.samples.retain(|other| other == sample || !theirs.contains(other));
            let (name, original) = (name.display(), companion.original.display());
            self.note(format!("the program looks for {name} beside its input, and gets {original} with every input"));
            self.target.companions.push(companion);
        }
        Ok(self.target.companions.len() > before)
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

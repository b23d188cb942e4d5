//! The findings that a user has marked as known, so that a check fails only on new ones.
//!
//! They are a folder with one file for each: its input, under the name `ID-KIND`. An id holds for one build
//! only. In another, a finding is known if a marked input of its kind shows the same bug there.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs;
use std::path::{Path, PathBuf};

use inscio_findings::{Finding, Retry};
use inscio_folder::Flush;

use crate::rerun::Rerun;
use crate::{Error, Result, Setup};

/// A folder of known findings. It must stay on the thread that first used it.
pub struct Known {
    folder: PathBuf,
    marks: Vec<Mark>,
    /// By the folder of an instance.
    reruns: HashMap<PathBuf, Rerun>,
}

struct Mark {
    id: String,
    kind: String,
    path: PathBuf,
    /// By the folder of an instance, how its last run there has ended.
    endings: HashMap<PathBuf, Retry>,
}

impl Known {
    /// Lists `folder`. One that is not there has no findings.
    pub fn open(folder: &Path) -> Result<Self> {
        let paths = if folder.exists() { inscio_folder::list(folder)? } else { Vec::new() };
        let mark = |path: PathBuf| {
            let (id, kind) = path.file_name()?.to_str()?.split_once('-')?;
            Some(Mark { id: id.into(), kind: kind.into(), endings: HashMap::new(), path })
        };
        let marks = paths.into_iter().filter_map(mark).collect();
        Ok(Self { folder: folder.into(), marks, reruns: HashMap::new() })
    }

    /// Adds `finding` to the folder, and gives the path of its file.
    pub fn mark(self, finding: &Finding) -> Result<PathBuf> {
        let input =
            finding.input.as_ref().ok_or_else(|| Error::OnlyInMemory(finding.id.clone()))?;
        let (input, path) = (
            inscio_folder::read(input)?,
            self.folder.join(format!("{}-{}", finding.id, finding.kind)),
        );
        fs::create_dir_all(&self.folder)
            .and_then(|()| inscio_folder::write_whole(&path, &input, &self.folder, Flush::Later))
            .map_err(Error::writing(&path))?;
        Ok(path)
    }

    /// Whether `finding` was marked under the id that it has now. That runs nothing.
    pub fn has_id_of(&self, finding: &Finding) -> bool {
        self.marks.iter().any(|mark| mark.id == finding.id)
    }

    /// Whether `finding` is known. That may run marked inputs on the program of the instance at `home`.
    pub fn has(&mut self, home: &Path, finding: &Finding) -> Result<bool> {
        if self.has_id_of(finding) {
            return Ok(true);
        }
        let may_fit = |mark: &&mut Mark| {
            mark.kind == finding.kind.name() && mark.endings.get(home) != Some(&Retry::Passes)
        };
        let mut marks = Vec::from_iter(self.marks.iter_mut().filter(may_fit));
        marks.sort_by_key(|mark| match mark.endings.get(home) {
            Some(Retry::Other { frames, .. }) => frames.first() != finding.frames.first(),
            ending => ending.is_some(),
        });
        for mark in marks {
            let Rerun { confirmer, limits, .. } = match self.reruns.entry(home.into()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(Rerun::new(&Setup::load(home)?)?),
            };
            let ending =
                confirmer.reproduce(finding, &inscio_folder::read(&mark.path)?, *limits, 1)?;
            if *mark.endings.entry(home.into()).insert_entry(ending).get() == Retry::Same {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

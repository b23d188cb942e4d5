//! The findings that a user has marked as known, so that a check fails only on new ones.
//!
//! They are a folder with two files for each: its input, under the name `ID-KIND`, and where it failed, in
//! `ID-KIND.json`. An id holds for one build only. In another, a finding is known if a marked input of its kind
//! shows the same bug there, in a function of the same name.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs;
use std::path::{Path, PathBuf};

use inscio_findings::{Finding, Retry};
use inscio_folder::Flush;
use serde::{Deserialize, Serialize};

use crate::rerun::Rerun;
use crate::{Error, Result, Setup, Symbolizer};

const SITE_EXTENSION: &str = "json";
/// What compilers add to the names of a function's parts and copies.
const COPY_SUFFIXES: [&str; 7] =
    [" [clone ", ".cold", ".constprop", ".isra", ".llvm.", ".lto_priv", ".part."];

/// A folder of known findings. It must stay on the thread that first used it.
pub struct Known {
    folder: PathBuf,
    marks: Vec<Mark>,
    /// By the folder of an instance.
    programs: HashMap<PathBuf, Program>,
}

/// Why a finding counts as known.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Match {
    /// It was marked in this build, or a marked input shows it in the function where it was marked.
    Sure,
    /// The marked input at this path shows it. With no names of functions, that may be another bug of its kind.
    ByInput(PathBuf),
}

struct Mark {
    id: String,
    kind: String,
    path: PathBuf,
    site: Site,
    /// By the folder of an instance, how its last run there has ended.
    endings: HashMap<PathBuf, Retry>,
}

/// Where a finding has failed.
#[derive(Default, Serialize, Deserialize)]
struct Site {
    /// The hashes of the program and of the modules on its stack.
    build: Vec<String>,
    /// The names of its function, and then of one that is inlined there.
    functions: Vec<String>,
}

struct Program {
    setup: Setup,
    symbolizer: Symbolizer,
    rerun: Option<Rerun>,
}

impl Known {
    /// Lists `folder`. One that is not there has no findings.
    pub fn open(folder: &Path) -> Result<Self> {
        let paths = if folder.exists() { inscio_folder::list(folder)? } else { Vec::new() };
        let mark = |path: PathBuf| {
            let (id, kind) = path.file_name()?.to_str()?.split_once('-')?;
            let site = fs::read(path.with_extension(SITE_EXTENSION)).unwrap_or_default();
            let site = serde_json::from_slice(&site).unwrap_or_default();
            Some(Mark { id: id.into(), kind: kind.into(), site, endings: HashMap::new(), path })
        };
        let marks = paths.into_iter().filter(|path| path.extension().is_none()).filter_map(mark);
        Ok(Self { folder: folder.into(), marks: marks.collect(), programs: HashMap::new() })
    }

    /// Adds `finding` of the instance at `home` to the folder, and gives the path of its input there.
    pub fn mark(self, home: &Path, finding: &Finding) -> Result<PathBuf> {
        let input =
            finding.input.as_ref().ok_or_else(|| Error::OnlyInMemory(finding.id.clone()))?;
        let input = inscio_folder::read(input)?;
        // A store's finding may come with no program.
        let site = Program::of(home).map(|program| Site {
            build: program.build(finding),
            functions: program.functions(finding),
        });
        let site = format!("{:#}\n", serde_json::json!(site.unwrap_or_default()));
        let path = self.folder.join(format!("{}-{}", finding.id, finding.kind));
        let write = |path: &Path, bytes| {
            inscio_folder::write_whole(path, bytes, &self.folder, Flush::Later)
        };
        fs::create_dir_all(&self.folder)
            .and_then(|()| write(&path.with_extension(SITE_EXTENSION), site.as_bytes()))
            .and_then(|()| write(&path, &input))
            .map_err(Error::writing(&path))?;
        Ok(path)
    }

    /// Whether `finding` was marked under the id that it has now. That runs nothing.
    pub fn has_id_of(&self, finding: &Finding) -> bool {
        self.marks.iter().any(|mark| mark.id == finding.id)
    }

    /// Why `finding` is known, if it is. That may run marked inputs on the program of the instance at `home`.
    pub fn find(&mut self, home: &Path, finding: &Finding) -> Result<Option<Match>> {
        let may_fit = |mark: &&mut Mark| mark.kind == finding.kind.name();
        let mut marks = Vec::from_iter(self.marks.iter_mut().filter(may_fit));
        if marks.is_empty() {
            return Ok(None);
        }
        let program = match self.programs.entry(home.into()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Program::of(home)?),
        };
        let build = program.build(finding);
        if marks.iter().any(|mark| mark.id == finding.id && mark.site.build == build) {
            return Ok(Some(Match::Sure));
        }
        let functions = program.functions(finding);
        let is_same_function =
            |Mark { site, .. }: &Mark| match (&site.functions[..], &functions[..]) {
                ([], _) | (_, []) => None,
                ([_, old], [_, new]) => Some(old == new),
                (old, new) => Some(old.iter().any(|name| new.contains(name))),
            };
        marks.retain(|mark| {
            mark.endings.get(home) != Some(&Retry::Passes) && is_same_function(mark) != Some(false)
        });
        marks.sort_by_key(|mark| match mark.endings.get(home) {
            Some(Retry::Other { frames, .. }) => frames.first() != finding.frames.first(),
            ending => ending.is_some(),
        });
        for mark in marks {
            let ending = program.run(finding, &inscio_folder::read(&mark.path)?)?;
            if *mark.endings.entry(home.into()).insert_entry(ending).get() == Retry::Same {
                let by_input = || Match::ByInput(mark.path.clone());
                return Ok(Some(is_same_function(mark).map_or_else(by_input, |_| Match::Sure)));
            }
        }
        Ok(None)
    }
}

impl Program {
    fn of(home: &Path) -> Result<Self> {
        let setup = Setup::load(home)?;
        Ok(Self { symbolizer: Symbolizer::new(&setup), setup, rerun: None })
    }

    fn build(&self, finding: &Finding) -> Vec<String> {
        self.setup.modules_of([finding]).iter().map(|module| module.sha256.clone()).collect()
    }

    fn functions(&self, finding: &Finding) -> Vec<String> {
        let names =
            self.symbolizer.place(finding).into_iter().flat_map(|it| [it.function, it.inlined]);
        let as_in_source = |mut name: String| {
            let end = COPY_SUFFIXES.iter().filter_map(|suffix| name.find(suffix)).min();
            name.truncate(end.unwrap_or(name.len()));
            name
        };
        names.flatten().filter(|name| !name.starts_with("sub_")).map(as_in_source).collect()
    }

    fn run(&mut self, finding: &Finding, input: &[u8]) -> Result<Retry> {
        let Rerun { confirmer, limits, .. } = match &mut self.rerun {
            Some(rerun) => rerun,
            none => none.insert(Rerun::new(&self.setup)?),
        };
        Ok(confirmer.reproduce(finding, input, *limits, 1)?)
    }
}

//! An output folder with several instances, each of which may run a build or command of its own.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use inscio_findings::Finding;
use inscio_folder::{FindingFile, Instance};

use crate::{Explainer, Explanation, Setup};

/// The folder to run `finding` again from: that of the instance which has its input, or else its
/// record. It is `output` itself where that has no more than one.
pub fn home(output: &Path, finding: &Finding) -> PathBuf {
    let instances = Setup::instances(output);
    let has_input = |at: &&PathBuf| finding.input.as_ref().is_some_and(|it| it.starts_with(at));
    let has_record =
        |at: &&PathBuf| Instance::at(at).finding_file(&finding.id, FindingFile::Record).is_file();
    let home = instances.iter().find(has_input).or_else(|| instances.iter().find(has_record));
    home.filter(|_| instances.len() > 1).map_or(output, PathBuf::as_path).into()
}

/// An [`Explainer`] for each instance that has findings.
pub struct Explainers {
    by_home: BTreeMap<PathBuf, Explainer>,
    /// By a finding's id.
    homes: HashMap<String, PathBuf>,
    output: PathBuf,
}

impl Explainers {
    /// For these `findings` of `output`. It starts nothing yet.
    pub fn new<'a>(output: &Path, findings: impl IntoIterator<Item = &'a Finding>) -> Self {
        let homes: HashMap<_, _> =
            findings.into_iter().map(|it| (it.id.clone(), home(output, it))).collect();
        let mut by_home = BTreeMap::new();
        for home in homes.values().map(PathBuf::as_path).chain([output]) {
            by_home.entry(home.to_owned()).or_insert_with(|| Explainer::new(home));
        }
        Self { by_home, homes, output: output.into() }
    }

    /// The folder of the instance that has `finding`.
    pub fn home(&self, finding: &Finding) -> &Path {
        self.homes.get(&finding.id).unwrap_or(&self.output)
    }

    /// The one for `finding`.
    pub fn of(&self, finding: &Finding) -> &Explainer {
        &self.by_home[self.home(finding)]
    }

    /// All of them.
    pub fn iter(&self) -> impl Iterator<Item = &Explainer> {
        self.by_home.values()
    }

    /// See [`Explainer::explain`].
    pub fn explain(&mut self, finding: &Finding) -> Explanation {
        let home = self.home(finding).to_owned();
        self.by_home.entry(home).or_insert_with_key(|home| Explainer::new(home)).explain(finding)
    }
}

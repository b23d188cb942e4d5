//! Reading the findings of an output folder, while campaigns may be running in it.

use std::collections::HashMap;
use std::path::Path;

use inscio_folder::{FindingFile, Instance, Part};

use crate::identity::Key;
use crate::stored::Record;
use crate::{Error, Experiment, Finding, Result};

/// The findings in an output folder, or in one instance's folder within it, the confirmed first.
/// A finding that several instances share is listed once.
pub fn read(output: &Path) -> Result<Vec<Finding>> {
    let (findings, damaged) = read_intact(output)?;
    damaged.into_iter().next().map_or(Ok(findings), Err)
}

/// Like [`read`], but a damaged record is left out, and its error comes beside the findings.
pub fn read_intact(output: &Path) -> Result<(Vec<Finding>, Vec<Error>)> {
    let mut instances = Instance::within(output)?;
    instances.push(Instance::at(output));
    instances.retain(|instance| instance.path(Part::Findings).is_dir());
    if instances.is_empty() {
        return Err(Error::NoCampaign(output.into()));
    }
    let (mut findings, mut damaged) = (HashMap::<Key, Finding>::new(), Vec::new());
    let mut merged_into = HashMap::<Key, Key>::new();
    for instance in instances {
        for Record { key, aliases, mut finding } in Record::read_all(&instance, &mut damaged)? {
            // One instance may have found out that another's crash is part of a bug that it knows.
            let names = [&key].into_iter().chain(&aliases).chain(merged_into.get(&key));
            let key = names.copied().find(|name| findings.contains_key(name)).unwrap_or(key);
            merged_into.extend(aliases.into_iter().map(|alias| (alias, key)));
            if let Some(other) = findings.remove(&key) {
                let count = finding.count.saturating_add(other.count);
                let surer = if other.status <= finding.status { other } else { finding };
                finding = Finding { count, ..surer };
            }
            findings.insert(key, finding);
        }
    }
    Ok((sorted(findings.into_values().collect()), damaged))
}

/// What repeats `finding` in memory, if an instance in the output folder has seen it there.
pub fn read_experiment(output: &Path, finding: &Finding) -> Option<Experiment> {
    try_read_experiment(output, finding).ok()?
}

/// Like [`read_experiment`], but one that is unreadable or of a later version is an error.
#[doc(hidden)]
pub fn try_read_experiment(output: &Path, finding: &Finding) -> Result<Option<Experiment>> {
    let read = |instance: &Instance| {
        Experiment::read(&instance.finding_file(&finding.id, FindingFile::Experiment)).transpose()
    };
    Instance::having(output, Part::Findings).iter().find_map(read).transpose()
}

/// Crashes before hangs, the surest first, then in the order in which they were saved.
pub(crate) fn sorted(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_cached_key(|finding| {
        (!finding.kind.is_crash(), finding.status, finding.input.clone(), finding.id.clone())
    });
    findings
}

//! Going through a folder before a campaign resumes in it.
//!
//! Only the inputs cannot be made again. Any other file that is damaged or missing is named here,
//! and written anew by whatever writes it in every campaign.

use std::path::Path;

use inscio_findings::{Findings, Status};
use inscio_folder::Part;
use inscio_triage::{Reproducer, Setup};

use super::Folder;

/// Names what is amiss.
pub(crate) fn audit(
    folder: &Folder,
    findings: &Findings,
    has_run: bool,
    warn: &mut dyn FnMut(String),
) {
    let instance = &folder.instance;
    for (path, problem) in findings.leftovers().damaged {
        let remedy = "The finding is rebuilt from its input or, without one, can be found again.";
        warn(format!("{} is {problem}\n{remedy}", path.display()));
    }
    if !has_run {
        return;
    }
    let mut name = |path: &Path| {
        let problem = if path.exists() { "damaged" } else { "missing" };
        warn(format!("{} is {problem}, and is written again", path.display()));
    };
    if !instance.path(Part::Setup).is_file() || Setup::load(instance.root()).is_err() {
        name(&instance.path(Part::Setup));
    }
    instance.unsound_afl_files().into_iter().for_each(|part| name(&instance.path(part)));
    for finding in findings.list().iter().filter(|finding| finding.status == Status::Confirmed) {
        if !Reproducer::find(instance.root(), finding).is_some_and(|it| it.is_whole()) {
            name(&instance.path(Part::Reproducers).join(&finding.id));
        }
    }
}

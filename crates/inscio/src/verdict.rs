//! `--fail-on-finding`, and the known findings that do not count for it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use inscio_findings::Finding;
use inscio_report::units::counted;
use inscio_triage::{Known, Match};

use crate::output;

/// The folder of known findings in an output folder.
const KNOWN: &str = "known";

/// What makes a command fail.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Exit with status 1 if there is a confirmed crash that is not marked as known
    #[arg(long)]
    pub fail_on_finding: bool,

    /// The folder of the findings that are marked as known [default: OUT/known]
    #[arg(long, value_name = "DIR")]
    known: Option<PathBuf>,
}

impl Options {
    /// Whether `--known` is given.
    pub fn names_folder(&self) -> bool {
        self.known.is_some()
    }

    /// The known findings of the campaign in `output`.
    pub fn known(&self, output: &Path) -> anyhow::Result<Known> {
        Ok(Known::open(&self.known.clone().unwrap_or_else(|| output.join(KNOWN)))?)
    }

    /// The ids of those `findings` of `output` that are known. Only `--fail-on-finding` runs anything for that.
    pub fn known_ids(
        &self,
        output: &Path,
        findings: &[Finding],
    ) -> anyhow::Result<HashSet<String>> {
        let (mut known, mut ids) = (self.known(output)?, HashSet::new());
        for finding in findings {
            let is_known = if self.fail_on_finding && finding.is_confirmed_crash() {
                let found = known.find(&inscio_triage::home(output, finding), finding)?;
                if let Some(Match::ByInput(path)) = &found {
                    output::note(&format!(
                        "{} counts as known because {} shows it; with no names of functions, it could be another {}",
                        finding.id,
                        output::quote(path),
                        finding.kind
                    ));
                }
                found.is_some()
            } else {
                known.has_id_of(finding)
            };
            ids.extend(is_known.then(|| finding.id.clone()));
        }
        Ok(ids)
    }

    /// Whether the command is to fail for `findings`. If some are `known`, it tells the user which are not.
    pub fn fails(&self, findings: &[Finding], known: &HashSet<String>) -> bool {
        let crashes = findings.iter().filter(|it| self.fail_on_finding && it.is_confirmed_crash());
        let (old, new): (Vec<_>, Vec<_>) =
            crashes.map(|finding| &finding.id[..]).partition(|&id| known.contains(id));
        if !old.is_empty() {
            let new = if new.is_empty() { "none".into() } else { new.join(", ") };
            output::note(&format!(
                "passing over {}; new: {new}",
                counted(old.len(), "known finding")
            ));
        }
        !new.is_empty()
    }
}

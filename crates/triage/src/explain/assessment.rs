//! A finding's severity, kept so that a list can be sorted by it with no run of the program.

use std::fs;
use std::path::Path;

use inscio_engine::Limits;
use inscio_findings::{Confirmer, Finding, Status};
use inscio_folder::{FindingFile, Flush, Instance, Part};
use serde::Serialize;

use super::{Level, Observations, Severity};
use crate::halt::Halt;
use crate::{Result, Symbolizer};

/// What an output folder knows of a finding's [`Severity`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Assessment {
    /// CASR's group.
    pub level: Level,
    /// CASR's short name for the class.
    pub class: String,
}

impl From<Severity> for Assessment {
    fn from(severity: Severity) -> Self {
        Self { level: severity.level, class: severity.class.into() }
    }
}

impl Assessment {
    /// That of a confirmed crash in `output`, unless it takes a run which no campaign has made.
    pub fn of(output: &Path, finding: &Finding) -> Option<Self> {
        let stored = || {
            Instance::having(output, Part::Findings).iter().find_map(|it| Self::read(it, finding))
        };
        let finding = Some(finding).filter(|it| it.is_confirmed_crash())?;
        Severity::of_record(finding).map(Self::from).or_else(stored)
    }

    /// The key by which findings are listed: crashes first, the surest of those, and then the worst.
    pub fn order(finding: &Finding, known: Option<&Self>) -> (bool, Status, bool, Option<Level>) {
        (!finding.kind.is_crash(), finding.status, known.is_none(), known.map(|it| it.level))
    }

    /// Runs a confirmed crash to learn its severity, and saves that, unless it is known.
    #[doc(hidden)]
    pub fn record(
        instance: &Instance,
        confirmer: &mut Confirmer,
        limits: Limits,
        finding: &Finding,
    ) -> Result<()> {
        let is_open = finding.is_confirmed_crash()
            && Severity::of_record(finding).is_none()
            && Self::read(instance, finding).is_none();
        let Some(input) = finding.input.as_ref().filter(|_| is_open) else { return Ok(()) };
        let (input, mut seen) = (inscio_folder::read(input)?, Observations::default());
        let halt = Halt::at_failure(confirmer.runner()?, limits.patient(), finding, &input)?;
        let Some(halt) = halt else { return Ok(()) };
        // Names would take an analysis of each module on the stack.
        seen.take(&halt, finding, &Symbolizer::default());
        let Severity { level, class, .. } =
            Severity::of(finding, seen.state.as_ref(), &[], &seen.stderr);
        let path = instance.finding_file(&finding.id, FindingFile::Severity);
        Ok(instance.write(&path, format!("{level} {class}\n").as_bytes(), Flush::Later)?)
    }

    fn read(instance: &Instance, finding: &Finding) -> Option<Self> {
        let text =
            fs::read_to_string(instance.finding_file(&finding.id, FindingFile::Severity)).ok()?;
        let (level, class) = text.strip_suffix('\n')?.split_once(' ')?;
        Some(Self { level: level.parse().ok()?, class: class.into() })
    }
}

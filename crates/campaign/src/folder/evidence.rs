//! What lets a finding be run again: the campaign's setup, and a reproducer for each.

use inscio_engine::Limits;
use inscio_findings::{Counts, Status};
use inscio_triage::{Reproducer, Setup, Socket};

use super::Folder;
use super::changes::Changes;
use crate::limits::RunLimits;
use crate::lock::lock;
use crate::shared::Shared;
use crate::{Event, Options, Result};

pub(crate) struct Evidence {
    setup: Setup,
    saved: Option<Setup>,
    /// How many findings were confirmed when reproducers were last written.
    confirmed: usize,
    changes: Changes,
}

impl Evidence {
    /// With `is_program_checked`, a changed program is not warned of again.
    pub fn new(options: &Options, folder: &Folder, is_program_checked: bool) -> Self {
        let mut setup = Setup::new(&options.target, RunLimits::first(options).generous);
        setup.executor = options.executor;
        setup.post_process.clone_from(&options.post_process);
        let known = options.target.program.canonicalize().ok().filter(|_| is_program_checked);
        Self {
            setup,
            saved: None,
            confirmed: 0,
            changes: Changes::new(folder.instance.root(), known),
        }
    }

    pub fn set_limits(&mut self, limits: Limits) {
        self.setup.limits = limits;
    }

    pub fn set_socket(&mut self, socket: Socket) {
        self.setup.socket = Some(socket);
    }

    /// Writes what has changed. An earlier setup stays until the program has been seen to run.
    pub fn save(&mut self, folder: &Folder, shared: &Shared) -> Result<()> {
        let modules = lock(&shared.modules).clone();
        if modules.is_empty() {
            return Ok(());
        }
        for path in &modules {
            shared.options.target.watch.add(path);
            self.setup.add_module(path);
        }
        for warning in self.changes.among(&self.setup.modules) {
            shared.tell(Event::Warning(warning));
        }
        if self.saved.as_ref() != Some(&self.setup) {
            self.setup.save(folder.instance.root())?;
            self.saved = Some(self.setup.clone());
        }
        let Counts { confirmed, hangs, out_of_memory, .. } = shared.findings.counts();
        let confirmed = confirmed + hangs + out_of_memory;
        if std::mem::replace(&mut self.confirmed, confirmed) != confirmed {
            for finding in shared.findings.list() {
                if finding.status == Status::Confirmed {
                    Reproducer::write(&self.setup, &finding, folder.instance.root())?;
                }
            }
        }
        Ok(())
    }

    /// Saves for the last time, and brings the inputs of all reproducers up to date.
    pub fn finish(&mut self, folder: &Folder, shared: &Shared) -> Result<()> {
        self.confirmed = 0;
        self.save(folder, shared)
    }
}

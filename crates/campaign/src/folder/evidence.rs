//! What lets a finding be run again: the campaign's setup, and a reproducer for each.
//!
//! The setup has the hash of every module. So this is also where a campaign notices that a library
//! is not the one of its last start.

use std::collections::HashSet;

use inscio_engine::Limits;
use inscio_findings::{Counts, Status};
use inscio_triage::{ModuleFile, Reproducer, Setup, Socket};

use super::Folder;
use crate::limits::RunLimits;
use crate::lock::lock;
use crate::shared::Shared;
use crate::{Event, Options, Result};

pub(crate) struct Evidence {
    setup: Setup,
    saved: Option<Setup>,
    /// How many findings were confirmed when reproducers were last written.
    confirmed: usize,
    /// The ids of those that have one.
    written: HashSet<String>,
    /// The modules of the last start.
    earlier: Vec<ModuleFile>,
    /// How many of this start's have been compared with those.
    compared: usize,
}

impl Evidence {
    /// With `is_program_checked`, a changed program is not warned of again.
    pub fn new(options: &Options, folder: &Folder, is_program_checked: bool) -> Self {
        let mut setup = Setup::new(&options.target, RunLimits::first(options).generous);
        setup.executor = options.executor;
        setup.post_process.clone_from(&options.post_process);
        setup.options.clone_from(&options.kept_options);
        let earlier = Setup::load(folder.instance.root()).map(|it| it.modules).unwrap_or_default();
        // So far, the program is the only module.
        let compared = if is_program_checked { setup.modules.len() } else { 0 };
        Self { setup, saved: None, confirmed: 0, written: HashSet::new(), earlier, compared }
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
        let compared = std::mem::replace(&mut self.compared, self.setup.modules.len());
        for module in self.setup.modules[compared..].iter().filter(|it| self.has_changed(it)) {
            shared.tell(Event::Warning(format!(
                "{} is not the file that this campaign last ran\n\
                 The queue is measured again; earlier findings may no longer reproduce.",
                module.path.display()
            )));
        }
        if self.saved.as_ref() != Some(&self.setup) {
            self.setup.save(folder.instance.root())?;
            self.saved = Some(self.setup.clone());
        }
        let Counts { confirmed, hangs, out_of_memory, .. } = shared.findings.counts();
        let confirmed = confirmed + hangs + out_of_memory;
        if std::mem::replace(&mut self.confirmed, confirmed) != confirmed {
            for finding in shared.findings.list() {
                if finding.status == Status::Confirmed && self.written.insert(finding.id.clone()) {
                    Reproducer::write(&self.setup, &finding, folder.instance.root())?;
                }
            }
        }
        Ok(())
    }

    /// Saves for the last time, and brings the inputs of all reproducers up to date.
    pub fn finish(&mut self, folder: &Folder, shared: &Shared) -> Result<()> {
        (self.confirmed, self.written) = Default::default();
        self.save(folder, shared)
    }

    /// A library's next version may have another number, or lie in another folder.
    fn has_changed(&self, module: &ModuleFile) -> bool {
        let stem = |module: &ModuleFile| module.name().split(".so").next().map(str::to_owned);
        let mut namesakes = self.earlier.iter().filter(|old| stem(old) == stem(module)).peekable();
        namesakes.peek().is_some() && namesakes.all(|old| old.sha256 != module.sha256)
    }
}

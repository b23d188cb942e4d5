//! Noticing that a library is not the one of the last start.

use std::path::{Path, PathBuf};

use inscio_triage::{ModuleFile, Setup};

pub(super) struct Changes {
    /// The modules of the last start.
    earlier: Vec<ModuleFile>,
    /// How many of this start's have been compared with those.
    compared: usize,
    /// The program's file, if its change is told elsewhere.
    known: Option<PathBuf>,
}

impl Changes {
    pub fn new(instance: &Path, known: Option<PathBuf>) -> Self {
        let earlier = Setup::load(instance).map(|setup| setup.modules).unwrap_or_default();
        Self { earlier, compared: 0, known }
    }

    /// A warning for each changed module that is new since the last call. `modules` may only grow.
    pub fn among(&mut self, modules: &[ModuleFile]) -> Vec<String> {
        let new = &modules[std::mem::replace(&mut self.compared, modules.len())..];
        let is_news = |module: &&ModuleFile| {
            self.differs_from_before(module) && self.known.as_ref() != Some(&module.path)
        };
        let warning = |module: &ModuleFile| {
            format!(
                "{} is not the file that this campaign last ran\n\
                 The queue is measured again; earlier findings may no longer reproduce.",
                module.path.display()
            )
        };
        new.iter().filter(is_news).map(warning).collect()
    }

    /// A library's next version may have another number, or lie in another folder.
    fn differs_from_before(&self, module: &ModuleFile) -> bool {
        let stem = |module: &ModuleFile| module.name().split(".so").next().map(str::to_owned);
        let mut namesakes = self.earlier.iter().filter(|old| stem(old) == stem(module)).peekable();
        namesakes.peek().is_some() && namesakes.all(|old| old.sha256 != module.sha256)
    }
}

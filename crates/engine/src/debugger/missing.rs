//! The files that a run looks for in vain.

use std::path::PathBuf;

use inscio_address::Location;
use inscio_process::{Event, Platform, Run};

use super::{Action, CallFilter, Hook, PlainRunner};
use crate::{Limits, Result, Unwinder};

/// No more are noted for one run.
const MAX_MISSES: usize = 1000;

/// A path at which a run has found nothing.
#[derive(Clone, Debug)]
pub struct MissingFile {
    /// The path, as the program sees it.
    pub path: PathBuf,
    /// The calls that led to the look, the innermost first.
    pub stack: Vec<Location>,
}

struct MissHook {
    filter: CallFilter,
    unwinder: Unwinder,
    misses: Vec<MissingFile>,
}

impl Hook for MissHook {
    fn on_event(&mut self, _: &mut Run, event: Event) -> inscio_process::Result<Action> {
        // An error means that the thread was killed meanwhile, which the run reports next.
        if let (Ok(false), Event::Return(thread, call, result)) = (self.filter.take(event), event)
            && result == -i64::from(libc::ENOENT)
            && self.misses.len() < MAX_MISSES
            && let Some(path) = call.path(thread)
        {
            self.misses.push(MissingFile { path, stack: self.unwinder.stack_of(thread) });
        }
        Ok(Action::Continue)
    }
}

impl PlainRunner {
    /// Runs `input`, and gives the paths at which it finds nothing. A 32-bit run shows only those before its input.
    #[doc(hidden)]
    pub fn missing_files(&mut self, input: &[u8], limits: Limits) -> Result<Vec<MissingFile>> {
        let is_32_bit = self.launcher.target().platform == Platform::Linux32;
        let filter = if is_32_bit { CallFilter::Installed } else { CallFilter::Missing };
        let mut hook = MissHook { filter, unwinder: Unwinder::default(), misses: Vec::new() };
        self.watch(input, limits, &mut hook).map(|_| hook.misses)
    }
}

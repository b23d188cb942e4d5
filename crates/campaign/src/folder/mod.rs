//! What a campaign keeps in its output folder beside the queue and the findings.
//!
//! `inscio_folder` knows the layout, and these modules fill it: the files for AFL++'s tools, the
//! counts that a campaign resumes with, and what lets a finding be run again.

mod afl;
mod audit;
mod evidence;
mod state;

use std::path::PathBuf;

pub(crate) use afl::AflFiles;
pub(crate) use audit::audit;
pub(crate) use evidence::Evidence;
use inscio_findings::Finding;
use inscio_folder::{Instance, Lock};
pub(crate) use state::State;

use crate::{Error, Event, Options, Result};

/// A campaign's instance, held open and locked against other campaigns.
///
/// The paths of an open instance mean nothing to the user. So all that leaves the campaign goes
/// through a `shown_` method, which puts the folder's present name in them.
pub(crate) struct Folder {
    pub instance: Instance,
    _lock: Lock,
}

impl Folder {
    /// Creates what is missing of the campaign's folder, and locks it.
    pub fn open(options: &Options) -> Result<Self> {
        let failed = |cause| Error::Output { path: options.output.clone(), cause };
        let instance = Instance::at(options.instance()).create().map_err(failed)?;
        match instance.lock().map_err(failed)? {
            Some(lock) => Ok(Self { instance, _lock: lock }),
            None => Err(Error::Busy { path: options.output.clone() }),
        }
    }

    pub fn shown_finding(&self, mut finding: Finding) -> Finding {
        finding.input.iter_mut().for_each(|path| self.rename(path));
        finding
    }

    pub fn shown_event(&self, event: Event) -> Event {
        let rename = |text: String| {
            let name = self.instance.present_name();
            text.replace(&*self.instance.root().to_string_lossy(), &name.to_string_lossy())
        };
        match event {
            Event::Note(note) => Event::Note(rename(note)),
            Event::Warning(warning) => Event::Warning(rename(warning)),
            Event::Confirmed(finding) => Event::Confirmed(self.shown_finding(*finding).into()),
            other => other,
        }
    }

    pub fn shown_error(&self, mut error: Error) -> Error {
        let Some(path) = error.path_mut() else { return error };
        if path.starts_with(self.instance.root()) && self.instance.is_removed() {
            return Error::Removed { path: self.instance.present_name() };
        }
        self.rename(path);
        error
    }

    fn rename(&self, path: &mut PathBuf) {
        *path = self.instance.present_path(path);
    }
}

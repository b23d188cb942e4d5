//! Whether the program needs a display.
//!
//! It does if it tries to reach one and cannot. With no `DISPLAY` in the environment it would not even try,
//! so one that fails is run again with that set.

use inscio_process::Error;

use crate::trial::Trial;
use crate::{Intake, Notice, Result};

impl Intake {
    /// Says whether the program has been given a display.
    pub(crate) fn look_for_display(&mut self) -> Result<bool> {
        if self.target.program.ends_with("xvfb-run") {
            self.notices.push(Notice::Warning(
                "xvfb-run starts a display for every input, which is very slow\n\
                 Leave it out: a program that needs a display is given one."
                    .into(),
            ));
            return Ok(false);
        } else if self.target.display_server.is_some() {
            return Ok(false);
        }
        let mut trial = Trial::of(&self.target, self.samples.first())?;
        let has_passed = trial.has_passed;
        let is_named = self.target.environment.iter().any(|(name, _)| name == "DISPLAY")
            || std::env::var_os("DISPLAY").is_some_and(|name| !name.is_empty());
        if !has_passed && !is_named && !trial.wants_display {
            let mut target = self.target.clone();
            target.environment.push(("DISPLAY".into(), ":0".into()));
            trial = Trial::of(&target, self.samples.first())?;
        }
        if !trial.wants_display || trial.has_display {
            return Ok(false);
        }
        match self.target.provide_display() {
            Ok(()) => self.note("the program wants a display, so Xvfb is started for it".into()),
            Err(error @ Error::NoXvfb) if has_passed => {
                self.notices.push(Notice::Warning(error.to_string()))
            }
            Err(error) => return Err(error.into()),
        }
        Ok(self.target.display_server.is_some())
    }
}

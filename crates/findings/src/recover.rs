//! Making a finding's record again from its input.
//!
//! A kill or a damaged disk can leave a saved input with no record. Such an input is confirmed like
//! a new one, and its file then becomes the input of the finding that comes of that.

use std::path::Path;

use inscio_engine::Limits;

use crate::leftovers::id_in;
use crate::{Confirmer, Error, Findings, Leftovers, Result};

impl Findings {
    /// What was amiss when they were opened, less the inputs that have had a record since.
    pub fn leftovers(&self) -> Leftovers {
        self.lock().store.leftovers.clone()
    }

    /// Confirms the saved input at `path` anew, and says whether that has given it a record.
    /// The file stays as it is either way.
    pub fn recover(&self, confirmer: &mut Confirmer, path: &Path, limits: Limits) -> Result<bool> {
        let is_among = |paths: &[_]| paths.contains(&path.to_owned());
        let is_crash = || is_among(&self.lock().store.leftovers.crashes);
        let is_left = || is_crash() || is_among(&self.lock().store.leftovers.overruns);
        if !is_left() {
            return Ok(true);
        }
        let input = inscio_folder::read(path)?;
        let id = id_in(path);
        // One input can show several misuses of the heap, each with a file of its own.
        let is_misuse = is_crash()
            && id.is_some()
            && self.recover_misuse(confirmer, &input, limits, |key| Some(key) == id.as_deref())?;
        self.try_plainly(confirmer, None, is_crash(), &input, limits)?;
        // In another build of the program, it has another id.
        if !is_misuse && is_crash() && id.is_some() {
            self.recover_misuse(confirmer, &input, limits, |_| true)?;
        }
        Ok(!is_left())
    }

    /// Confirms the first misuse of the heap whose id is `wanted`, if `input` has one.
    fn recover_misuse(
        &self,
        confirmer: &mut Confirmer,
        input: &[u8],
        limits: Limits,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<bool> {
        let misuses = match confirmer.misuses(input, limits) {
            Err(Error::NoHeapCheck(_)) => return Ok(false),
            result => result?,
        };
        let found = misuses.into_iter().find(|misuse| wanted(&misuse.key.to_string()));
        let Some(misuse) = found else { return Ok(false) };
        self.confirm_misuse(confirmer, None, misuse, input).map(|_| true)
    }
}

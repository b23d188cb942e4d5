//! Tells whether two runs have crashed in the same place.
//!
//! Two runs that meet one bug seldom agree in every frame. The C library picks its copy loop by the
//! size and the alignment, a recursion is of any depth, and a smashed stack ends anywhere. What
//! they share is the signal and the innermost frame of the program's own code. Whoever has run
//! something again, and asks whether it still crashes as before, compares those. The id of a
//! finding, which `inscio-findings` computes, also counts the callers of that frame.

use inscio_address::{Location, own_frame};

use crate::Fault;

/// How a run has failed, and where in the program's own code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CrashPlace<'a> {
    signal: Option<i32>,
    frame: Option<&'a Location>,
}

impl<'a> CrashPlace<'a> {
    /// The place of a failure with this `signal` and `stack`.
    pub fn new(signal: Option<i32>, stack: &'a [Location]) -> Self {
        Self { signal, frame: own_frame(stack) }
    }

    /// Whether a thread with `stack` is at this place, or in a call from it. A failure that has left
    /// no stack may be anywhere.
    pub fn is_on(self, stack: &[Location]) -> bool {
        self.frame.is_none_or(|frame| stack.contains(frame))
    }

    /// Whether `fault` has this signal, with this place on its stack.
    pub fn is_shown_by(self, fault: &Fault) -> bool {
        self.signal == Some(fault.signal) && self.is_on(&fault.frames)
    }
}

impl Fault {
    /// Two faults with equal places are the same crash.
    #[doc(hidden)]
    pub fn place(&self) -> CrashPlace<'_> {
        CrashPlace::new(Some(self.signal), &self.frames)
    }
}

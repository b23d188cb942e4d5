//! What a stage tells its worker after a turn.

use crate::time_shares::Weight;

/// What came of a turn. A weight is what the stage now asks for of the worker's time.
pub(crate) enum Turn {
    Worked(Weight),
    /// It analysed an input, and its next turns use the results.
    Prepared(Weight),
    /// It worked, and whatever it finds, the others now get this many times the length of the turn.
    Rests(u64),
    /// It has nothing to do until the corpus grows.
    Idle,
}

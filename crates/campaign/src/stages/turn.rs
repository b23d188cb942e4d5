//! What a stage tells its worker after a turn.

use inscio_effort::Effort;

use crate::time_shares::Weight;

/// What came of a turn. A weight is what the stage now asks for of the worker's time.
pub(crate) enum Turn {
    Worked(Weight),
    /// It analysed an input, and its next turns use the results.
    Prepared(Weight),
    /// It worked, and whatever it finds, the others now get this much effort. Then it goes before them.
    Rests(Effort),
    /// It has nothing to do until the corpus grows.
    Idle,
}

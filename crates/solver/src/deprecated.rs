//! Earlier names of public items.

use crate::{ChecksumTest, Goal, SymbolicByte};

/// The earlier name of [`ConstraintKind`](crate::ConstraintKind).
pub use crate::ConstraintKind as Kind;

/// The earlier name of [`SymbolicByte`].
#[deprecated = "use `SymbolicByte`"]
pub type Held = SymbolicByte;

/// The earlier name of [`ChecksumTest`].
#[deprecated = "use `ChecksumTest`"]
pub type Test = ChecksumTest;

impl Goal {
    /// The earlier name of [`Goal::HARD`].
    #[deprecated = "use `Goal::HARD`"]
    pub const FIRM: u8 = Self::HARD;
}

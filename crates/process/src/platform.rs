//! What kind of program is run.

use serde::{Deserialize, Serialize};

use crate::Wine;

/// What a program is built for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Platform {
    /// x86-64 Linux, or a script.
    #[default]
    Linux,
    /// 32-bit x86 Linux.
    Linux32,
    /// Windows on x86 or x86-64, with the Wine that runs it.
    Windows(Wine),
}

impl Platform {
    /// The Wine that runs a Windows program.
    pub fn wine(&self) -> Option<&Wine> {
        match self {
            Self::Windows(wine) => Some(wine),
            _ => None,
        }
    }
}

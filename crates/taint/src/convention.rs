//! The calling conventions of Linux and Windows.

use inscio_address::{Format, ModuleMap};

use crate::data::Storage;

/// The registers that carry arguments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Convention {
    /// In their order.
    pub general: &'static [u8],
    vectors: u8,
}

impl Convention {
    /// rdi, rsi, rdx, rcx, r8, r9.
    pub const LINUX: Self = Self { general: &[7, 6, 2, 1, 8, 9], vectors: 8 };
    /// rcx, rdx, r8, r9.
    const WINDOWS: Self = Self { general: &[1, 2, 8, 9], vectors: 4 };

    /// That of the program which has these modules.
    pub fn of(modules: &ModuleMap) -> Self {
        if modules.has(Format::Pe) { Self::WINDOWS } else { Self::LINUX }
    }

    /// Whether a caller can pass data there. Other registers are read only to be saved.
    pub fn is_argument(self, storage: Storage) -> bool {
        match storage {
            Storage::General { index, .. } => self.general.contains(&index),
            Storage::Vector { index, .. } => index < self.vectors,
            Storage::Memory(_) => true,
        }
    }
}

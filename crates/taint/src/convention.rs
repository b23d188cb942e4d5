//! The calling conventions of Linux and Windows, and of 32-bit code.

use inscio_address::{Format, ModuleMap, Width};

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
    /// Those that stand for the arguments on the stack in a replay, and then eax, edx and ecx, which
    /// compilers use where they are free to.
    const I386: Self = Self { general: &[8, 9, 10, 11, 12, 13, 0, 2, 1], vectors: 3 };

    /// That of the program which has these modules.
    pub fn of(modules: &ModuleMap) -> Self {
        match modules.width() {
            Width::Bits32 => Self::I386,
            _ if modules.has(Format::Pe) => Self::WINDOWS,
            _ => Self::LINUX,
        }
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

/// The registers that hold a function's first three arguments at its entry, in a replay of the program
/// which has these modules.
#[doc(hidden)]
pub fn first_arguments(modules: &ModuleMap) -> [usize; 3] {
    std::array::from_fn(|position| Convention::of(modules).general[position].into())
}

//! Marked bytes, and the registers or memory in which they lie.

use inscio_address::Address;

use crate::marking::Marks;

/// Adjacent marked bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Data {
    /// Where the first lies.
    pub storage: Storage,
    /// At least one.
    pub bytes: Vec<MarkedByte>,
}

/// Where a byte lies. An `offset` counts from the register's lowest byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Storage {
    General { index: u8, offset: u8 },
    Vector { index: u8, offset: u8 },
    Memory(Address),
}

impl Storage {
    /// The place `bytes` further on.
    pub(crate) fn after(self, bytes: usize) -> Self {
        let step = bytes as u8;
        match self {
            Self::General { index, offset } => Self::General { index, offset: offset + step },
            Self::Vector { index, offset } => Self::Vector { index, offset: offset + step },
            Self::Memory(address) => Self::Memory(address + bytes as u64),
        }
    }
}

impl Data {
    /// Joins adjacent `bytes`. Of two in one place, the earlier counts.
    pub(crate) fn gather(mut bytes: Vec<(Storage, MarkedByte)>) -> Vec<Self> {
        bytes.sort_by_key(|&(storage, _)| storage);
        bytes.dedup_by_key(|&mut (storage, _)| storage);
        let runs = bytes.chunk_by(|before, after| before.0.after(1) == after.0);
        let bytes_of = |run: &[(Storage, MarkedByte)]| run.iter().map(|&(_, byte)| byte).collect();
        runs.map(|run| Self { storage: run[0].0, bytes: bytes_of(run) }).collect()
    }
}

/// A byte with its markings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MarkedByte {
    /// Its value.
    pub value: u8,
    /// Its markings.
    pub marks: Marks,
    /// Whether it is an input byte, moved but never changed. [`Taint::copy_of`] tells which.
    pub is_copy: bool,
}

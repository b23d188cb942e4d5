//! An access to the program's memory, as the detectors are told of it.

use crate::guest::prelude::*;

#[derive(Clone, Copy)]
pub struct Access {
    pub address: u64,
    pub length: u64,
    /// [`READS`] or [`WRITES`], or 0 for freeing.
    pub way: u32,
}

impl Access {
    /// That of the instruction whose exit has this `detail`.
    pub fn of_exit(detail: u32) -> Self {
        let (length, way) = (u64::from(detail as u8), detail & (READS | WRITES));
        Self { address: Host.checks.address, length, way }
    }

    pub fn read(address: u64, length: u64) -> Self {
        Self { address, length, way: READS }
    }

    pub fn write(address: u64, length: u64) -> Self {
        Self { address, length, way: WRITES }
    }
}

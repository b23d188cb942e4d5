//! A software breakpoint at one instruction.

use std::io;

use inscio_address::Address;

use super::Thread;
use crate::Memory;

/// The instruction that raises `SIGTRAP`.
pub const INT3: u8 = 0xcc;

/// An `int3` in the place of an instruction's first byte.
#[derive(Clone, Copy, Debug)]
pub struct Breakpoint {
    /// Where the instruction starts.
    pub address: Address,
    original: u8,
}

impl Breakpoint {
    /// Sets one in the process of `thread`.
    pub fn set(thread: Thread, address: Address) -> io::Result<Self> {
        let (memory, mut original) = (Memory::open(thread.id)?, [0]);
        memory.read(address, &mut original)?;
        memory.write(address, &[INT3])?;
        Ok(Self { address, original: original[0] })
    }

    /// If it is why `thread` has a `SIGTRAP`, removes it and takes the thread back to the instruction.
    pub fn take_hit(self, thread: Thread) -> io::Result<bool> {
        let registers = thread.registers()?;
        if Address(registers.rip) != self.address + 1 {
            return Ok(false);
        }
        Memory::open(thread.id)?.write(self.address, &[self.original])?;
        thread.set_registers(&libc::user_regs_struct { rip: self.address.0, ..registers })?;
        Ok(true)
    }
}

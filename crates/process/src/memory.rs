//! Another process's memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use inscio_address::{Address, Width};

/// The memory of a process until its next `exec`. Page protections do not apply to it.
#[derive(Debug)]
pub struct Memory(File);

impl Memory {
    /// Opens the memory of the process or thread `id`.
    pub fn open(id: i32) -> io::Result<Self> {
        File::options().read(true).write(true).open(format!("/proc/{id}/mem")).map(Self)
    }

    /// The `/proc/PID/mem` file behind it.
    pub fn file(&self) -> &File {
        &self.0
    }

    /// Fills `bytes` from `address`.
    pub fn read(&self, address: Address, bytes: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(bytes, address.0)
    }

    /// The 64-bit word at `address`.
    pub fn read_u64(&self, address: Address) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes)?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// The word there, of a program with this `width`.
    #[doc(hidden)]
    pub fn read_word(&self, address: Address, width: Width) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes[..width.word_size() as usize])?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// Puts such a word there.
    #[doc(hidden)]
    pub fn write_word(&self, address: Address, width: Width, word: u64) -> io::Result<()> {
        self.write(address, &word.to_le_bytes()[..width.word_size() as usize])
    }

    /// Puts `bytes` at `address`.
    pub fn write(&self, address: Address, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address.0)
    }
}

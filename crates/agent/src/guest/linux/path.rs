//! A path in a buffer of its own, ready to be given to the kernel.

use crate::guest::base::{Full, List};
use crate::layout::MAX_PATH;

/// A path with a terminator.
pub struct Path(List<u8, MAX_PATH>);

/// A path that is put together from its last name to its first. It holds the bytes in reverse.
pub struct ReversePath(List<u8, MAX_PATH>);

impl Path {
    pub fn new(text: &[u8]) -> Result<Self, Full> {
        let mut path = List::new();
        path.extend(text).and_then(|()| path.push(0)).map(|()| Self(path))
    }

    /// Where the kernel shows a real descriptor.
    pub fn of_descriptor(real: u32) -> Result<Self, Full> {
        let mut path = Self::new(b"/proc/self/fd/")?;
        path.append_number(real.into()).map(|()| path)
    }

    pub fn text(&self) -> &[u8] {
        &self.0[..self.0.len() - 1]
    }

    pub fn pointer(&self) -> u64 {
        self.0.as_ptr() as u64
    }

    pub fn append(&mut self, text: &[u8]) -> Result<(), Full> {
        self.0.pop();
        self.0.extend(text).and_then(|()| self.0.push(0))
    }

    pub fn append_number(&mut self, number: u64) -> Result<(), Full> {
        if number >= 10 {
            self.append_number(number / 10)?;
        }
        self.append(&[b'0' + (number % 10) as u8])
    }
}

impl ReversePath {
    pub fn new() -> Self {
        Self(List::new())
    }

    /// Puts the name of the folder that holds it in front.
    pub fn prepend(&mut self, name: &[u8]) -> Result<(), Full> {
        if !self.0.is_empty() {
            self.0.push(b'/')?;
        }
        name.iter().rev().try_for_each(|&byte| self.0.push(byte))
    }

    pub fn finish(mut self, is_absolute: bool) -> Result<Path, Full> {
        if is_absolute {
            self.0.push(b'/')?;
        }
        self.0.reverse();
        self.0.push(0).map(|()| Path(self.0))
    }
}

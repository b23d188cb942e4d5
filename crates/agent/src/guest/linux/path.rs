//! A path in a buffer of its own, ready to be given to the kernel.

use super::abi::*;
use super::sys;
use crate::guest::base::{Errno, Full, List, Result, Stop};

/// A path is moved several times in a call, so it has less room than the kernel allows.
const PATH_CAPACITY: usize = 768;

/// A path with a terminator. One that was resolved is absolute, with no link, `.` or `..` in it.
pub struct Path(List<u8, PATH_CAPACITY>);

impl Path {
    pub fn new(text: &[u8]) -> Result<Self, Full> {
        let mut path = List::new();
        path.extend(text).and_then(|()| path.push(0)).map(|()| Self(path))
    }

    pub fn root() -> Self {
        Self::shortened(b"/")
    }

    /// As much of `text` as there is room for.
    pub fn shortened(text: &[u8]) -> Self {
        Self::new(&text[..text.len().min(PATH_CAPACITY - 1)]).unwrap_or_else(|Full| unreachable!())
    }

    /// Where the kernel shows a real descriptor.
    pub fn of_descriptor(real: u32) -> Result<Self, Full> {
        let digits = [10_000, 1000, 100, 10, 1].map(|unit| b'0' + (real / unit % 10) as u8);
        let first = digits[..4].iter().take_while(|&&digit| digit == b'0').count();
        let mut path = Self::new(b"/proc/self/fd")?;
        path.push(&digits[first..]).map(|()| path)
    }

    /// The path that a real descriptor was opened by.
    pub fn behind(real: u32) -> Result<Self> {
        Self::of_descriptor(real)?.read_link()
    }

    pub fn text(&self) -> &[u8] {
        &self.0[..self.0.len() - 1]
    }

    pub fn pointer(&self) -> u64 {
        self.0.as_ptr() as u64
    }

    /// Goes down to `name`.
    pub fn push(&mut self, name: &[u8]) -> Result<(), Full> {
        self.0.truncate(if self.text() == b"/" { 0 } else { self.text().len() });
        self.0.push(b'/').and_then(|()| self.0.extend(name)).and_then(|()| self.0.push(0))
    }

    /// Goes up to the folder that holds it.
    pub fn pop(&mut self) {
        let end = self.text().iter().rposition(|&byte| byte == b'/').unwrap_or(0).max(1);
        self.0.truncate(end + 1);
        self.0[end] = 0;
    }

    pub fn parent(&self) -> Self {
        let mut parent = Self::shortened(self.text());
        parent.pop();
        parent
    }

    /// Whether it lies where files are the kernel's controls, and writing one does not store bytes.
    pub fn is_kernels(&self) -> bool {
        self.text().starts_with(b"/proc/") || self.text().starts_with(b"/sys/")
    }

    pub fn read_link(&self) -> Result<Self> {
        let mut target = [0; PATH_CAPACITY];
        let length = sys::fill(nr::READLINK, [self.pointer()], &mut target);
        Ok(Self::new(&target[..length.map_err(|_| Stop::Unsupported)? as usize])?)
    }

    /// Asks whether the program may use it in these ways, going by its effective ids.
    pub fn check_access(&self, wanted: u32) -> Result<u64, Errno> {
        sys::simple(nr::FACCESSAT2, [AT_FDCWD, self.pointer(), wanted.into(), AT_EACCESS])
    }
}

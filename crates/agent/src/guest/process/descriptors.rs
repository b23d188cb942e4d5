//! A process's descriptors, which are only numbers in a table. The open files that they refer to
//! belong to the kernel.

use crate::guest::prelude::*;

#[derive(Clone, Copy)]
pub struct Descriptor {
    /// Its place in `Files::open`.
    pub file: u16,
    pub close_on_exec: bool,
}

copied_by_field! {
    pub struct Descriptors {
        table: List<Option<Descriptor>, MAX_DESCRIPTORS>,
        /// The soft and the hard limit on their numbers.
        pub limit: [u64; 2],
    }
}

impl Descriptors {
    pub fn get(&mut self, number: u64) -> Result<&mut Descriptor, Errno> {
        // The kernel looks only at the lower half.
        self.table.get_mut(number as u32 as usize).and_then(Option::as_mut).ok_or(EBADF)
    }

    /// One more than the highest number that may be in use.
    pub fn end(&self) -> u64 {
        self.table.len() as u64
    }

    /// The lowest number from `from` on that the program's limit lets it have.
    pub fn lowest_free(&self, from: usize) -> Result<usize> {
        let is_free = |&number: &usize| self.table.get(number).is_none_or(Option::is_none);
        match (from..).find(is_free).unwrap_or(from) {
            number if number as u64 >= self.limit[0] => Err(EMFILE.into()),
            MAX_DESCRIPTORS.. => Err(Stop::Unsupported),
            number => Ok(number),
        }
    }

    /// The numbers that are in use, from `first` on.
    pub fn open_from(&self, first: usize) -> impl Iterator<Item = usize> {
        (first..self.table.len()).filter(|&number| self.table[number].is_some())
    }

    pub fn clear(&mut self) {
        self.table.clear();
    }

    pub fn set(&mut self, number: usize, descriptor: Option<Descriptor>) -> Result<(), Full> {
        while self.table.len() <= number {
            self.table.push(None)?;
        }
        self.table[number] = descriptor;
        Ok(())
    }
}

//! What is known so far about each byte of code.

use std::ops::Range;

use crate::load::Image;

/// A function starts here.
pub(super) const START: u8 = 1;
/// The function that starts here never returns.
pub(super) const NEVER_RETURNS: u8 = 2;
/// A frame starts or ends here.
pub(super) const FRAME_EDGE: u8 = 4;
/// A pointer in data or code leads here.
pub(super) const POINTED_AT: u8 = 8;
/// The first byte of a function's instruction.
pub(super) const INSTRUCTION: u8 = 16;
/// A later byte of a function's instruction.
pub(super) const INTERIOR: u8 = 32;
/// Read as data, or declared to be data.
pub(super) const DATA: u8 = 64;
/// Part of some function's instruction.
pub(super) const CLAIMED: u8 = INSTRUCTION | INTERIOR;

/// One byte of flags for each byte of code.
pub(super) struct CodeMarks {
    sections: Vec<(u64, Vec<u8>)>,
}

impl CodeMarks {
    pub fn new(image: &Image) -> Self {
        let sections = image.code.iter().map(|code| (code.address, vec![0; code.bytes.len()]));
        Self { sections: sections.collect() }
    }

    /// The section that may hold `address`, and the offset in it.
    fn locate(&self, address: u64) -> Option<(usize, usize)> {
        let index = self.sections.partition_point(|&(start, _)| start <= address).checked_sub(1)?;
        Some((index, (address - self.sections[index].0) as usize))
    }

    /// The flags from `address` to the end of its section.
    pub fn starting_at(&self, address: u64) -> &[u8] {
        let rest = self.locate(address).and_then(|(index, at)| self.sections[index].1.get(at..));
        rest.unwrap_or_default()
    }

    pub fn starting_at_mut(&mut self, address: u64) -> &mut [u8] {
        let place = self.locate(address);
        place.and_then(|(index, at)| self.sections[index].1.get_mut(at..)).unwrap_or_default()
    }

    /// Whether `address` has any of `flags`.
    pub fn has(&self, address: u64, flags: u8) -> bool {
        self.starting_at(address).first().is_some_and(|found| found & flags != 0)
    }

    /// Whether any byte of `range` has any of `flags`.
    pub fn any(&self, range: Range<u64>, flags: u8) -> bool {
        let length = range.end.saturating_sub(range.start) as usize;
        self.starting_at(range.start).iter().take(length).any(|found| found & flags != 0)
    }

    pub fn set(&mut self, address: u64, flags: u8) {
        self.set_range(address..address.saturating_add(1), flags);
    }

    pub fn set_range(&mut self, range: Range<u64>, flags: u8) {
        let length = range.end.saturating_sub(range.start) as usize;
        self.starting_at_mut(range.start).iter_mut().take(length).for_each(|found| *found |= flags);
    }

    pub fn clear(&mut self, address: u64, flags: u8) {
        if let Some(found) = self.starting_at_mut(address).first_mut() {
            *found &= !flags;
        }
    }

    pub fn clear_everywhere(&mut self, flags: u8) {
        for (_, section) in &mut self.sections {
            section.iter_mut().for_each(|found| *found &= !flags);
        }
    }
}

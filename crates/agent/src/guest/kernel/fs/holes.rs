//! The holes of files in memory: whole pages that have never been written, and take no blocks.
//!
//! A hole's bytes are zeroes in the node's contents like any others. The list here only serves
//! `SEEK_DATA`, `SEEK_HOLE` and the count of blocks.

use super::files::Files;
use crate::guest::prelude::*;

const MAX_HOLES: usize = 1024;

#[derive(Clone, Copy)]
pub struct Hole {
    node: u16,
    start: u64,
    end: u64,
}

/// In no order. Those of one file may touch, but do not overlap.
pub type Holes = List<Hole, MAX_HOLES>;

impl Files {
    /// Notes that the whole `pages` of a file are a hole.
    pub fn add_hole(&mut self, node: u16, pages: Range<u64>) -> Result<(), Full> {
        if pages.is_empty() {
            return Ok(());
        }
        self.fill_holes(node, pages.clone())?;
        self.node(node).hole_size += (pages.end - pages.start) as u32;
        self.holes.get_mut().push(Hole { node, start: pages.start, end: pages.end })
    }

    /// Notes that they are not.
    pub fn fill_holes(&mut self, node: u16, pages: Range<u64>) -> Result<(), Full> {
        let overlaps = |it: &Hole| it.node == node && it.start < pages.end && pages.start < it.end;
        while self.node(node).hole_size > 0
            && let Some(index) = self.holes.get().iter().position(overlaps)
        {
            let holes = self.holes.get_mut();
            let hole = holes[index];
            holes.remove(index..index + 1);
            let rests = [Hole { end: pages.start, ..hole }, Hole { start: pages.end, ..hole }];
            rests.into_iter().filter(|it| it.start < it.end).try_for_each(|it| holes.push(it))?;
            let filled = hole.end.min(pages.end) - hole.start.max(pages.start);
            self.node(node).hole_size -= filled as u32;
        }
        Ok(())
    }

    /// The first offset from `offset` on that is in no hole.
    pub fn next_data(&self, node: u16, mut offset: u64) -> u64 {
        let holes = self.holes.get().iter().filter(|it| it.node == node);
        while let Some(hole) = holes.clone().find(|it| (it.start..it.end).contains(&offset)) {
            offset = hole.end;
        }
        offset
    }

    /// The first that is in one.
    pub fn next_hole(&self, node: u16, offset: u64) -> Option<u64> {
        let holes = self.holes.get().iter().filter(|it| it.node == node && it.end > offset);
        holes.map(|hole| hole.start.max(offset)).min()
    }
}

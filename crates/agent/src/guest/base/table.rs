//! A list whose items can be found by a hash.
//!
//! Items are only added at the end, and each bucket is a chain from its newest item to its oldest.
//! So cutting the list short, or copying it, costs time for the items and none for the empty room.

use core::ops::{Deref, DerefMut};

use super::list::{Full, List};
use super::saved::CopyFrom;

/// An item's bucket, and the place plus one of the next older item there, or 0.
#[derive(Clone, Copy)]
struct Link {
    bucket: u32,
    older: u32,
}

/// Up to `N` items. It is empty when zeroed.
pub struct Table<T, const N: usize> {
    items: List<T, N>,
    links: List<Link, N>,
    /// For each bucket, the place of its newest item plus one, or 0.
    newest: [u32; N],
}

impl<T: Copy, const N: usize> Table<T, N> {
    fn bucket(hash: u64) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        ((hash.wrapping_mul(GOLDEN_RATIO) >> 32) as usize * N) >> 32
    }

    /// Adds an item, and returns its place.
    pub fn push(&mut self, hash: u64, item: T) -> Result<usize, Full> {
        let bucket = Self::bucket(hash);
        self.items.push(item)?;
        self.links.push(Link { bucket: bucket as u32, older: self.newest[bucket] })?;
        self.newest[bucket] = self.items.len() as u32;
        Ok(self.items.len() - 1)
    }

    /// The place of the newest item that was added with this hash and `is_wanted`.
    pub fn find(&self, hash: u64, is_wanted: impl Fn(&T) -> bool) -> Option<usize> {
        let mut index = (self.newest[Self::bucket(hash)] as usize).checked_sub(1)?;
        while !is_wanted(&self.items[index]) {
            index = (self.links[index].older as usize).checked_sub(1)?;
        }
        Some(index)
    }

    pub fn truncate(&mut self, length: usize) {
        for link in self.links.iter().skip(length).rev() {
            self.newest[link.bucket as usize] = link.older;
        }
        self.links.truncate(length);
        self.items.truncate(length);
    }
}

impl<T: Copy, const N: usize> CopyFrom for Table<T, N> {
    fn copy_from(&mut self, other: &Self) {
        self.truncate(0);
        self.items.set(&other.items);
        self.links.set(&other.links);
        for (count, link) in (1..).zip(self.links.iter()) {
            self.newest[link.bucket as usize] = count;
        }
    }
}

impl<T, const N: usize> Deref for Table<T, N> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<T, const N: usize> DerefMut for Table<T, N> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items
    }
}

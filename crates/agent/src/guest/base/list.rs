//! A vector with its capacity built in.
//!
//! It does the job of `arrayvec`. The agent cannot link that or any other crate: `build.rs`
//! compiles it with plain `rustc`, and cargo tells a build script of no library that it could pass
//! on.

use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};

/// Up to `N` items. It is empty when zeroed, and the room that it does not use costs no memory.
#[repr(C)]
pub struct List<T, const N: usize> {
    length: usize,
    items: [MaybeUninit<T>; N],
}

/// A list had no room.
pub struct Full;

impl<T: Copy, const N: usize> List<T, N> {
    pub const fn new() -> Self {
        Self { length: 0, items: [const { MaybeUninit::uninit() }; N] }
    }

    pub fn is_full(&self) -> bool {
        self.length == N
    }

    pub fn push(&mut self, item: T) -> Result<(), Full> {
        self.items.get_mut(self.length).ok_or(Full)?.write(item);
        self.length += 1;
        Ok(())
    }

    pub fn extend(&mut self, items: &[T]) -> Result<(), Full> {
        let end = self.length + items.len();
        self.items.get_mut(self.length..end).ok_or(Full)?.write_copy_of_slice(items);
        self.length = end;
        Ok(())
    }

    pub fn insert(&mut self, index: usize, item: T) -> Result<(), Full> {
        self.push(item)?;
        for at in (index + 1..self.length).rev() {
            self[at] = self[at - 1];
        }
        self[index] = item;
        Ok(())
    }

    pub fn remove(&mut self, range: core::ops::Range<usize>) {
        self.copy_within(range.end.., range.start);
        self.length -= range.len();
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        for index in (0..self.length).rev() {
            if !keep(&self[index]) {
                self.remove(index..index + 1);
            }
        }
    }

    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }

    pub fn pop(&mut self) -> Option<T> {
        let last = *self.last()?;
        self.length -= 1;
        Some(last)
    }

    /// Replaces the items with `items`, which must fit.
    pub fn set(&mut self, items: &[T]) {
        self.items[..items.len()].write_copy_of_slice(items);
        self.length = items.len();
    }
}

/// Where a string starts and ends in a list of bytes that holds many.
pub type Span = (u32, u32);

impl<const N: usize> List<u8, N> {
    pub fn append(&mut self, text: &[u8]) -> Result<Span, Full> {
        let start = self.length as u32;
        self.extend(text).map(|()| (start, self.length as u32))
    }

    pub fn at(&self, (start, end): Span) -> &[u8] {
        &self[start as usize..end as usize]
    }
}

/// A quick hash, which spares a search of such strings most of its comparisons.
pub fn quick_hash(text: &[u8]) -> u64 {
    text.iter().fold(0, |hash, &byte| hash.rotate_left(7) ^ u64::from(byte))
}

impl<T, const N: usize> Deref for List<T, N> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the first `length` items have been written, and `length` never exceeds `N`.
        unsafe { core::slice::from_raw_parts(self.items.as_ptr().cast(), self.length) }
    }
}

impl<T, const N: usize> DerefMut for List<T, N> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { core::slice::from_raw_parts_mut(self.items.as_mut_ptr().cast(), self.length) }
    }
}

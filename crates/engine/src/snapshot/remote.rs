//! Values in memory that the tested process can write.
//!
//! Host and agent take turns, but the tested program is not bound by that: a wild write can land
//! anywhere in the shared memory at any time, the word that says whose turn it is included. So the
//! host never holds a reference into that memory. It copies values out and in, and checks its copy.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr;

/// Points to a `T` in the shared memory, which stays mapped for `'a`.
pub struct Remote<'a, T>(*mut T, PhantomData<&'a ()>);

impl<T> Clone for Remote<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Remote<'_, T> {}

/// The [`Remote`] for a field of another, as in `field!(shared, cpu.context)`.
macro_rules! field {
    ($whole:expr, $($name:ident).+) => {{
        let whole = $whole;
        // SAFETY: a field lies within the whole, is aligned, and is made of integers as that is.
        unsafe { whole.part(&raw mut (*whole.pointer()).$($name).+) }
    }};
}
pub(super) use field;

impl<'a, T> Remote<'a, T> {
    /// # Safety
    /// `pointer` must be aligned, and mapped for `'a`. Any bytes must be valid for a `T`.
    pub unsafe fn new(pointer: *mut T) -> Self {
        Self(pointer, PhantomData)
    }

    pub fn pointer(self) -> *mut T {
        self.0
    }

    /// # Safety
    /// `pointer` must be that of a part of this value.
    pub unsafe fn part<U>(self, pointer: *mut U) -> Remote<'a, U> {
        Remote(pointer, PhantomData)
    }
}

impl<T: Copy> Remote<'_, T> {
    pub fn get(self) -> T {
        // SAFETY: it is mapped and aligned, and any bytes are valid.
        unsafe { self.0.read_volatile() }
    }

    pub fn set(self, value: T) {
        // SAFETY: as in `get`; no reference to it exists.
        unsafe { self.0.write_volatile(value) }
    }

    pub fn replace(self, value: T) -> T {
        let old = self.get();
        self.set(value);
        old
    }
}

/// These panic if an index is out of bounds, so those that come from the agent are checked first.
impl<'a, T, const N: usize> Remote<'a, [T; N]> {
    pub fn at(self, index: usize) -> Remote<'a, T> {
        Remote(self.start_of(index..index + 1), PhantomData)
    }

    fn start_of(self, range: Range<usize>) -> *mut T {
        assert!(range.start <= range.end && range.end <= N);
        self.0.cast::<T>().wrapping_add(range.start)
    }
}

impl<T: Copy, const N: usize> Remote<'_, [T; N]> {
    /// Appends a copy of the first `count` items, or of all if there are fewer.
    pub fn append_to(self, into: &mut Vec<T>, count: usize) {
        let count = count.min(N);
        into.reserve(count);
        // SAFETY: the items are mapped, any bytes are valid for them, and the vector has room.
        unsafe {
            ptr::copy_nonoverlapping(self.0.cast(), into.as_mut_ptr().add(into.len()), count);
            into.set_len(into.len() + count);
        }
    }

    /// A copy of the first `count` items, or of all if there are fewer.
    pub fn first(self, count: usize) -> Vec<T> {
        let mut items = Vec::new();
        self.append_to(&mut items, count);
        items
    }

    /// Overwrites the first items.
    pub fn set_first(self, items: &[T]) {
        // SAFETY: the items are mapped, and no reference to them exists, so `items` lies elsewhere.
        unsafe {
            ptr::copy_nonoverlapping(items.as_ptr(), self.start_of(0..items.len()), items.len())
        }
    }

    /// Zeroes the first `count` items, or all if there are fewer.
    pub fn clear_first(self, count: usize) {
        // SAFETY: the items are mapped, and no reference to them exists.
        unsafe { self.0.cast::<T>().write_bytes(0, count.min(N)) }
    }
}

//! State that each process has for itself.
//!
//! Processes take turns. The state of the running one is in place, and that of each other is
//! *parked* in a slot with a number. Both are part of every snapshot.

use core::ops::{Deref, DerefMut};

use super::saved::{CopyFrom, Copying, Saved};

/// The most processes alive at once.
pub const MAX_PROCESSES: usize = 32;

/// A set of slots.
#[derive(Clone, Copy)]
pub struct Slots(u32);

impl Slots {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn insert(&mut self, slot: usize) {
        self.0 |= 1 << slot;
    }

    pub fn remove(&mut self, slot: usize) {
        self.0 &= !(1 << slot);
    }

    /// The lowest slot that is neither in the set nor `taken`.
    pub fn first_free(self, taken: usize) -> Option<usize> {
        Some((self.0 | 1 << taken).trailing_ones() as usize).filter(|&it| it < MAX_PROCESSES)
    }

    #[inline]
    pub fn iter(mut self) -> impl Iterator<Item = usize> + Clone {
        core::iter::from_fn(move || {
            let slot = (!self.is_empty()).then(|| self.0.trailing_zeros() as usize)?;
            self.remove(slot);
            Some(slot)
        })
    }
}

/// Which way the state of a process is copied.
#[derive(Clone, Copy)]
pub enum SlotCopying {
    /// Between the running process and a snapshot.
    Running(Copying),
    /// Between a slot and a snapshot.
    Parked(usize, Copying),
    /// From the running process to a slot.
    Park(usize),
    /// From a slot to the running process.
    Resume(usize),
}

/// A value for each process. It dereferences to that of the running one.
pub struct PerProcess<T> {
    running: Saved<T>,
    parked: [Saved<T>; MAX_PROCESSES],
}

impl<T: CopyFrom> PerProcess<T> {
    #[inline]
    pub fn copy(&mut self, copying: SlotCopying) {
        match copying {
            SlotCopying::Running(copying) => self.running.copy(copying),
            SlotCopying::Parked(slot, copying) => self.parked[slot].copy(copying),
            SlotCopying::Park(slot) => (*self.parked[slot]).copy_from(&self.running),
            SlotCopying::Resume(slot) => (*self.running).copy_from(&self.parked[slot]),
        }
    }

    pub fn parked(&mut self, slot: usize) -> &mut T {
        &mut self.parked[slot]
    }

    /// The value in a slot, or with `None` that of the running process.
    pub fn of(&self, slot: Option<usize>) -> &T {
        slot.map_or(&self.running, |slot| &self.parked[slot])
    }

    pub fn of_mut(&mut self, slot: Option<usize>) -> &mut T {
        slot.map_or(&mut self.running, |slot| &mut self.parked[slot])
    }
}

impl<T> Deref for PerProcess<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.running
    }
}

impl<T> DerefMut for PerProcess<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.running
    }
}

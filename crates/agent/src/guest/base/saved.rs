//! The state that a run changes, and how it goes back to a snapshot.
//!
//! Snapshots form a stack. The first, at depth 0, is the process that the agent took over.
//! Each later one is taken in a run from the one below, and every run starts from the newest. An
//! owner of state wraps it in [`Saved`], which has room for a copy at each depth. What cannot be
//! undone by copying, such as a real mapping, is noted in an [`UndoLog`].

use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicU64, Ordering};

use super::list::List;
use crate::layout::MAX_SNAPSHOTS;

/// State that can be made equal to another value of its type, without copying unused room.
pub trait CopyFrom {
    fn copy_from(&mut self, other: &Self);
}

impl<T: Copy> CopyFrom for T {
    fn copy_from(&mut self, other: &Self) {
        *self = *other;
    }
}

impl<T: Copy, const N: usize> CopyFrom for List<T, N> {
    fn copy_from(&mut self, other: &Self) {
        self.set(other);
    }
}

/// Declares a structure that is copied field by field, so that a new field cannot be forgotten.
macro_rules! copied_by_field {
    ($(#[$doc:meta])* pub struct $name:ident {
        $($(#[$field_doc:meta])* $visibility:vis $field:ident: $type:ty,)*
    }) => {
        $(#[$doc])*
        pub struct $name { $($(#[$field_doc])* $visibility $field: $type,)* }

        impl $crate::guest::base::CopyFrom for $name {
            fn copy_from(&mut self, other: &Self) {
                $($crate::guest::base::CopyFrom::copy_from(&mut self.$field, &other.$field);)*
            }
        }
    };
}
pub(crate) use copied_by_field;

/// Which way state is copied, and the depth of the snapshot.
#[derive(Clone, Copy)]
pub enum Copying {
    ToSnapshot(usize),
    FromSnapshot(usize),
}

/// A value that runs change, with its copy at each snapshot. It dereferences to the live value.
pub struct Saved<T> {
    live: T,
    copies: [T; MAX_SNAPSHOTS],
}

impl<T: CopyFrom> Saved<T> {
    #[inline]
    pub fn copy(&mut self, copying: Copying) {
        match copying {
            Copying::ToSnapshot(depth) => self.copies[depth].copy_from(&self.live),
            Copying::FromSnapshot(depth) => self.live.copy_from(&self.copies[depth]),
        }
    }

    pub fn at_first_snapshot(&self) -> &T {
        &self.copies[0]
    }
}

impl<T> Deref for Saved<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.live
    }
}

impl<T> DerefMut for Saved<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.live
    }
}

/// A large value that most runs leave alone. Two that have the same version need no copying.
pub struct Versioned<T> {
    version: u64,
    value: T,
}

impl<T> Versioned<T> {
    pub fn get(&self) -> &T {
        &self.value
    }

    pub fn get_mut(&mut self) -> &mut T {
        static LAST_VERSION: AtomicU64 = AtomicU64::new(0);
        self.version = LAST_VERSION.load(Ordering::Relaxed) + 1;
        LAST_VERSION.store(self.version, Ordering::Relaxed);
        &mut self.value
    }
}

impl<T: CopyFrom> CopyFrom for Versioned<T> {
    fn copy_from(&mut self, other: &Self) {
        if self.version != other.version {
            self.version = other.version;
            self.value.copy_from(&other.value);
        }
    }
}

/// Things to undo. Those from before the newest snapshot are kept until it is dropped.
pub struct UndoLog<T, const N: usize> {
    pub items: List<T, N>,
    /// For each snapshot but the first, how many items there were when it was taken.
    lengths: List<usize, MAX_SNAPSHOTS>,
}

impl<T: Copy, const N: usize> UndoLog<T, N> {
    /// The items from before the newest snapshot.
    pub fn kept(&self) -> &[T] {
        &self.items[..self.lengths.last().copied().unwrap_or(0)]
    }

    /// Takes the last item, unless it is kept.
    pub fn pop(&mut self) -> Option<T> {
        if self.items.len() > self.kept().len() { self.items.pop() } else { None }
    }

    pub fn push_snapshot(&mut self) {
        assert!(self.lengths.push(self.items.len()).is_ok());
    }

    pub fn pop_snapshot(&mut self) {
        self.lengths.pop();
    }
}

//! Reaching the processes that wait for their turn, and letting one take the running one's place.

use super::Process;
use super::delivery::Recipient;
use super::threads::{FutexKey, Thread, Wait};
use super::{ANY_BITS, Attempt};
use crate::guest::prelude::*;

/// Where a process is: in a slot, or with `None` in place.
pub type Place = Option<usize>;

/// What all processes have in common.
#[derive(Clone, Copy)]
pub struct Common {
    /// The slots of those that wait for their turn.
    pub parked: Slots,
    /// The last id that a process or a thread has got.
    pub last_id: u64,
    /// The last `order` of a wait on a futex.
    pub last_futex_order: u32,
}

impl Process {
    pub fn has_others(&self) -> bool {
        !self.common.parked.is_empty()
    }

    /// Every process, the running one first.
    pub fn places(&self) -> impl Iterator<Item = Place> + Clone + use<> {
        core::iter::once(None).chain(self.common.parked.iter().map(Some))
    }

    /// The process with this id, or that has a thread with it.
    pub fn place_of(&self, id: u64) -> Option<Place> {
        self.places().find(|&place| {
            let threads = &self.threads.of(place).all;
            !threads.is_empty() && self.attributes.of(place).id == id
                || threads.iter().any(|thread| thread.id == id)
        })
    }

    pub fn recipient(&mut self, place: Place) -> Recipient<'_> {
        Recipient { signals: self.signals.of_mut(place), threads: self.threads.of_mut(place) }
    }

    /// The threads of every process.
    pub fn all_threads(&self) -> impl Iterator<Item = &Thread> {
        self.places().flat_map(|place| self.threads.of(place).all.iter())
    }

    /// The same without wineserver's.
    pub fn programs_threads(&self) -> impl Iterator<Item = &Thread> {
        let own = self.places().filter(|&place| !self.attributes.of(place).is_wine_server);
        own.flat_map(|place| self.threads.of(place).all.iter())
    }

    pub fn each_thread(&mut self, mut visit: impl FnMut(&mut Thread)) {
        for place in self.places() {
            self.threads.of_mut(place).all.iter_mut().for_each(&mut visit);
        }
    }

    /// Lets the threads look again that wait for any of the open files in a `Thread::watched`.
    pub fn wake_file_waiters(&mut self, files: u64) {
        self.each_thread(|thread| {
            if thread.wait == Wait::Files && thread.watched & files != 0 {
                thread.wake(Attempt::Woken);
            }
        });
    }

    /// Whether another process has the running one's address space, as after `vfork`.
    pub fn shares_space(&self) -> bool {
        self.places().skip(1).any(|it| self.attributes.of(it).space == self.attributes.space)
    }

    /// Puts a copy of all but the running process's memory in a slot.
    pub fn park_in(&mut self, slot: usize) {
        self.common.parked.insert(slot);
        self.copy_own(SlotCopying::Park(slot));
    }

    /// The reverse, but the slot is free afterwards.
    pub fn resume_from(&mut self, slot: usize) {
        self.common.parked.remove(slot);
        self.copy_own(SlotCopying::Resume(slot));
    }

    /// The thread that has waited longest at `word` for any of the `wanted` bits.
    fn first_waiter(&mut self, word: FutexKey, wanted: u32) -> Option<&mut Thread> {
        let order = |thread: &Thread| match thread.wait {
            Wait::Futex { key, bits, order } if key == word && bits & wanted != 0 => Some(order),
            _ => None,
        };
        let (_, id) = self.all_threads().filter_map(|it| Some((order(it)?, it.id))).min()?;
        self.threads.of_mut(self.place_of(id)?).all.iter_mut().find(|thread| thread.id == id)
    }

    /// Wakes up to `limit` waiters, but at least one, and returns how many.
    pub fn wake_futex(&mut self, word: FutexKey, wanted: u32, limit: u32) -> u64 {
        let wake = |_| self.first_waiter(word, wanted).map(|thread| thread.wake(Attempt::Woken));
        (0..(limit as i32).max(1)).map_while(wake).count() as u64
    }

    /// Moves up to `limit` waiters to another futex, and returns how many.
    pub fn requeue(&mut self, from: FutexKey, to: FutexKey, limit: u32) -> u64 {
        let move_one = |_| {
            self.common.last_futex_order += 1;
            let last = self.common.last_futex_order;
            if let Wait::Futex { key, order, .. } = &mut self.first_waiter(from, ANY_BITS)?.wait {
                (*key, *order) = (to, last);
            }
            Some(())
        };
        (0..limit).map_while(move_one).count() as u64
    }
}

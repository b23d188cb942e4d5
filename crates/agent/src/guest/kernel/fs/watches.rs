//! Telling those who wait for a file that something has happened to it.
//!
//! A thread that waits in a call is woken, and looks again. A watch of epoll joins its instance's
//! ready list, as in the kernel.

use super::files::Files;
use super::open_file::OpenFile;
use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;

/// Reported whether or not they were asked for.
pub const ALWAYS: u32 = POLLERR | POLLHUP;

/// Adds the bits for "normal data" to those for reading and writing.
pub fn with_synonyms(events: u32) -> u32 {
    const SYNONYMS: [(u32, u32); 2] = [(POLLIN, 0x40), (POLLOUT, 0x100)];
    SYNONYMS.iter().filter(|pair| events & pair.0 != 0).fold(events, |all, pair| all | pair.1)
}

/// The bit in `Thread::watched` for the open file at `index`.
pub fn watched_bit(index: u16) -> u64 {
    1 << (index % 64)
}

impl Files {
    pub fn add_to_ready_list(&mut self, index: usize) {
        if self.watches[index].ready_order == 0 {
            self.last_ready_order += 1;
            self.watches[index].ready_order = self.last_ready_order;
        }
    }

    /// The first watch on the ready list of `epoll` whose place in it lies within `orders`.
    pub fn next_ready(&self, epoll: u32, orders: core::ops::RangeInclusive<u32>) -> Option<usize> {
        let watches = self.watches.iter().enumerate();
        let ready = watches.filter(|(_, it)| it.epoll == epoll && orders.contains(&it.ready_order));
        ready.min_by_key(|(_, watch)| watch.ready_order).map(|(index, _)| index)
    }
}

impl Kernel {
    /// Tells the threads and the watches that wait for `events` on the files that `is_affected`.
    pub fn notify(&mut self, is_affected: impl Fn(&OpenFile) -> bool, events: u32) {
        self.notify_open_files(|_, file| is_affected(file), events);
    }

    /// As `notify`; `is_affected` also gets each file's place in `Files::open`.
    pub fn notify_open_files(&mut self, is_affected: impl Fn(u16, &OpenFile) -> bool, events: u32) {
        let open = (0..).zip(self.files.open.iter());
        let affected =
            open.filter(|(index, file)| file.references > 0 && is_affected(*index, file));
        let mut watched = affected.fold(0, |all, (index, _)| all | watched_bit(index));
        for index in 0..self.files.watches.len() {
            let Watch { file, epoll, events: wanted, .. } = self.files.watches[index];
            let is_wanted = wanted & with_synonyms(events) & 0xffff != 0;
            if is_wanted && is_affected(file as u16, &self.files.open[file as usize]) {
                self.files.add_to_ready_list(index);
                watched |= watched_bit(epoll as u16);
            }
        }
        self.process.wake_file_waiters(watched);
    }
}

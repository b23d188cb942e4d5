//! Taking memory back to the newest snapshot, and adding and dropping snapshots.

use super::Memory;
use crate::guest::prelude::*;

impl Memory {
    /// Copies what is known of every address space to a snapshot, or back.
    #[inline]
    pub fn copy_state(&mut self, copying: Copying) {
        self.spaces.copy(copying);
        self.copy_space(SlotCopying::Running(copying));
        for space in self.spaces.parked.iter() {
            self.copy_space(SlotCopying::Parked(space, copying));
            self.parked_pages.copy(SlotCopying::Parked(space, copying));
        }
    }

    /// Undoes a run. The state must have been copied back before.
    pub fn restore(&mut self) {
        self.pages.restore(|address| self.backings.at(address).is_some_and(|it| it.is_open));
        if self.conform_touched().is_err() {
            Host.ask_for_new_process();
        }
        self.pages.note_restored();
    }

    /// Makes memory as it is now what `restore` goes back to. If that fails, the snapshot at
    /// `depth` must still be dropped with `pop_snapshot`.
    pub fn push_snapshot(&mut self, depth: usize) -> Result<(), Full> {
        let Self { pages, regions, parked_pages, .. } = self;
        let mut saved = pages.save_snapshot(depth, |address| regions.at(address).is_some());
        for space in self.spaces.parked.iter() {
            let regions = &*regions.parked(space);
            let is_mapped = |address| regions.at(address).is_some();
            saved = saved.and(pages.keep_old_sources(parked_pages.parked(space), is_mapped));
        }
        pages.finish_snapshot();
        self.touched.clear();
        saved.and_then(|()| self.conform_all()).map(|()| self.pages.note_restored())
    }

    /// Makes `restore` go back to the snapshot below the one at `depth`.
    pub fn pop_snapshot(&mut self, depth: usize) {
        self.pages.pop_snapshot(depth);
        self.touch_all();
    }
}

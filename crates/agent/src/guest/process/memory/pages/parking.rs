//! Swapping the pages of processes, which all use the same real addresses.
//!
//! A process that waits for its turn has a copy of each of its pages that differs from its source.
//! All its other pages hold what their sources do. So a switch costs about as much as a restore,
//! however large the processes are. A trace is told of each copy, and so the markings go along.

use super::copies::PageCopy;
use super::{MAX_UNCHANGED_RUNS, Pages};
use crate::guest::prelude::*;
use crate::guest::run::trace;

/// So a process that waits may have written 256 MiB.
const MAX_PARKED_PAGES: usize = 1 << 16;

/// The pages of a process that waits, each with its address.
pub type ParkedPages = List<(u64, PageCopy), MAX_PARKED_PAGES>;

const EVERYWHERE: Range<u64> = 0..USER_END;

impl Pages {
    /// Copies the running process's pages `into` a list, and leaves them as they are. Some may be
    /// made writable for that.
    pub fn park(
        &mut self,
        into: &mut ParkedPages,
        is_mapped: impl Fn(u64) -> bool,
    ) -> Result<(), Full> {
        into.clear();
        if self.has_closed {
            self.open_where(EVERYWHERE, |page| {
                page.protection == PROT_NONE && page.may_differ && is_mapped(page.address)
            });
        }
        for page in self.hot.iter().filter(|page| page.may_differ && !page.kind.is_shared) {
            // A byte of the input may have taken the place of an equal one.
            let is_own = job().tracing != 0 || page.may_differ_from(page.source);
            if is_own && is_mapped(page.address) {
                let copy = self.copies.park(page.address)?;
                into.push((page.address, copy))?;
                trace::record(EventKind::Copied, [page.address, copy.address(), PAGE]);
            }
        }
        Ok(())
    }

    /// Makes memory that of the process with these `parked` pages. Some may be made writable for
    /// that.
    pub fn resume(&mut self, parked: &[(u64, PageCopy)]) -> Result<(), Full> {
        if self.hot.len() + parked.len() > super::MAX_PAGES {
            return Err(Full);
        }
        for &(address, copy) in parked {
            self.add(address, MAX_UNCHANGED_RUNS)?.wanted = Some(copy);
            self.copies.release(copy);
        }
        self.open_where(EVERYWHERE, |page| {
            !page.kind.is_shared && page.may_differ_from(page.wanted.unwrap_or(page.source))
        });
        for page in self.hot.iter_mut().filter(|page| !page.kind.is_shared) {
            match page.wanted {
                Some(copy) => {
                    trace::record(EventKind::Copied, [copy.address(), page.address, PAGE])
                }
                None if page.may_differ => {
                    trace::record(EventKind::Overwritten, [page.address, PAGE, 0]);
                }
                None => {}
            }
            let copy = page.wanted.take().unwrap_or(page.source);
            if page.is_writable() && page.fill_from(copy) {
                page.runs_left = MAX_UNCHANGED_RUNS;
            }
        }
        Ok(())
    }

    /// The newest snapshot has just given pages new sources. A process that waits keeps the old ones.
    pub fn keep_old_sources(
        &mut self,
        parked: &mut ParkedPages,
        is_mapped: impl Fn(u64) -> bool,
    ) -> Result<(), Full> {
        let (own, mut kept) = (parked.len(), Ok(()));
        let mark = |pages: &mut Self, parked: &[(u64, PageCopy)], is_marked| {
            for &(address, _) in parked {
                pages.find(address).into_iter().for_each(|page| page.is_marked = is_marked);
            }
        };
        mark(self, parked, true);
        for index in self.old_sources.kept().len()..self.old_sources.items.len() {
            let (address, old) = self.old_sources.items[index];
            let is_missing =
                self.find(address).is_some_and(|it| !it.is_marked && !it.kind.is_shared);
            if is_missing && is_mapped(address) {
                kept = kept.and(parked.push((address, old)));
            }
        }
        mark(self, &parked[..own], false);
        kept
    }
}

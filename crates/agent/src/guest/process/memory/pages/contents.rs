//! Giving pages the contents of a new mapping, at a cost that follows how many of them are in use.

use super::copies::PageCopy;
use super::{HotPage, MAX_UNCHANGED_RUNS, Pages};
use crate::guest::prelude::*;
use crate::guest::run::trace;

impl Pages {
    /// Shows `visit` each page of `range` that a later snapshot has given a source of its own.
    fn each_with_later_source(
        &mut self,
        range: Range<u64>,
        mut visit: impl FnMut(&mut Self, u64) -> Result<(), Full>,
    ) -> Result<(), Full> {
        let count = self.old_sources.items.len();
        if (range.end - range.start) / PAGE >= count as u64 {
            for index in 0..count {
                let (address, _) = self.old_sources.items[index];
                if range.contains(&address) {
                    visit(self, address)?;
                }
            }
            return Ok(());
        }
        for address in range.step_by(PAGE as usize) {
            if self.known_entry(address).is_some_and(|it| it.source != it.original) {
                visit(self, address)?;
            }
        }
        Ok(())
    }

    /// Whether any page of `range` holds something else at the newest snapshot than at the first.
    pub fn has_later_source(&mut self, range: Range<u64>) -> bool {
        self.each_with_later_source(range, |_, _| Err(Full)).is_err()
    }

    /// Fills the pages of `range` that may not hold their originals from the copies that are `wanted`.
    /// If the range `is_unused`, the run has written none of it that is still writable.
    fn fill(
        &mut self,
        range: Range<u64>,
        is_unused: bool,
        wanted: fn(&HotPage) -> PageCopy,
    ) -> Result<(), Full> {
        let add = |pages: &mut Self, address| pages.add(address, MAX_UNCHANGED_RUNS).map(drop);
        self.each_with_later_source(range.clone(), add)?;
        let mut has_closed = false;
        self.each_in(range.clone(), |page| match page.is_writable() {
            true if is_unused && page.source == wanted(page) => {}
            true => _ = page.fill_from(wanted(page)),
            false => {
                page.wanted = Some(wanted(page)).filter(|&copy| page.may_differ_from(copy));
                has_closed |= page.wanted.is_some();
            }
        });
        if has_closed {
            self.open_where(range.clone(), |page| page.wanted.is_some());
            self.each_in(range, |page| _ = page.wanted.take().map(|copy| page.fill_from(copy)));
        }
        Ok(())
    }

    /// Makes the pages of `range` hold their originals. See `fill`.
    pub fn reset(&mut self, range: Range<u64>, is_unused: bool) -> Result<(), Full> {
        self.fill(range, is_unused, |page| page.original)
    }

    /// Zeroes the pages of `range`, of which all are hot whose originals are not zeroes.
    pub fn zero(&mut self, range: Range<u64>) {
        if self.fill(range, false, |_| PageCopy::ZEROES).is_err() {
            Host.ask_for_new_process();
        }
    }

    /// Tells a trace that the hot pages of `range` have new contents. The others have no markings,
    /// and hold what the host can read there.
    pub fn note_overwritten(&mut self, range: Range<u64>) {
        if job().tracing != 0 {
            self.each_in(range, |it| trace::record(EventKind::Overwritten, [it.address, PAGE, 0]));
        }
    }

    /// Makes the hot pages of `range`, which the running process has not mapped, inaccessible. They
    /// stay so until one maps them.
    pub fn close_unused(&mut self, range: Range<u64>) {
        let mut has_open = false;
        self.each_in(range, |page| {
            if page.is_writable() && !page.kind.is_shared {
                page.fill_from(page.source);
                (page.may_differ, page.is_marked, has_open) = (false, true, true);
            }
        });
        if has_open {
            self.protect_marked(PROT_NONE);
        }
    }
}

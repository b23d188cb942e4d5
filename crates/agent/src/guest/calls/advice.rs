//! Calls about memory that is mapped already: advice, locking, syncing and residence.

use core::ops::Range;

use super::super::Agent;
use super::super::regions::{Absence, Region};
use super::super::sys::{self, EINVAL, ENOMEM, MADV_DONTNEED, RLIMIT_MEMLOCK, nr};
use super::mapping::pages;
use super::{Arguments, Reply, Stop};
use crate::layout::PAGE;

const INSTALL_GUARD: u64 = 102;

impl Agent {
    pub(super) fn advice_call(&mut self, number: u64, arguments: Arguments) -> Option<Reply> {
        let [address, length, third, ..] = arguments;
        Some(match number {
            nr::MADVISE => self.advise(address, length, (third as u32).into()),
            nr::MINCORE => self.report_resident(address, length, third),
            // No flag, `MS_ASYNC` or `MS_SYNC`.
            nr::MSYNC if matches!(third as u32, 0 | 1 | 4) => {
                self.mapped(address, length).map(|_| 0)
            }
            nr::MLOCK => self.lock_memory(address, length),
            nr::MUNLOCK => self.mapped_around(address, length).map(|_| 0),
            nr::MUNLOCKALL => Ok(0),
            _ => return None,
        })
    }

    /// The pages that a call names, if all are mapped.
    fn mapped(&self, address: u64, length: u64) -> Result<Range<u64>, Stop> {
        let range = pages(address, length)?;
        if self.is_all(range.clone(), |_| true) { Ok(range) } else { Err(ENOMEM.into()) }
    }

    /// As `mapped`, for a call that takes any address.
    fn mapped_around(&self, address: u64, length: u64) -> Result<Range<u64>, Stop> {
        self.mapped(address - address % PAGE, length.saturating_add(address % PAGE))
    }

    pub(super) fn is_all(&self, range: Range<u64>, fits: impl Fn(&Region) -> bool) -> bool {
        self.world.regions.extent(range.start, range.end, fits) >= range.end
    }

    fn advise(&mut self, address: u64, length: u64, advice: u64) -> Reply {
        /// How the memory will be used, and whether it goes into children and core files.
        const WITHOUT_EFFECT: [u64; 8] = [0, 1, 2, 3, 10, 11, 16, 17];
        /// `MADV_FREE`, after which the contents may stay, and those for huge and for cold pages
        /// and for wiping in children. Not every kernel has them, or takes them for any memory.
        const FOR_PRIVATE_MEMORY: [u64; 7] = [8, 14, 15, 18, 19, 20, 21];
        let range = pages(address, length)?;
        // The kernel takes the advice for the parts that are mapped before it fails, and refuses
        // some for locked memory.
        if !self.is_all(range.clone(), |_| true) {
            return Err(if WITHOUT_EFFECT.contains(&advice) {
                ENOMEM.into()
            } else {
                Stop::Unsupported
            });
        } else if WITHOUT_EFFECT.contains(&advice) {
            return Ok(0);
        } else if self.world.state.locked.start < range.end
            && range.start < self.world.state.locked.end
        {
            return Err(Stop::Unsupported);
        } else if advice == MADV_DONTNEED {
            return self.discard(range);
        } else if advice == INSTALL_GUARD {
            return self.install_guard(range);
        } else if FOR_PRIVATE_MEMORY.contains(&advice)
            && self.is_all(range, |region| !region.has_file && !region.is_shared)
        {
            return Ok(sys::check_advice(advice)?);
        }
        Err(Stop::Unsupported)
    }

    /// glibc does this below each new thread's stack.
    fn install_guard(&mut self, range: Range<u64>) -> Reply {
        sys::check_advice(INSTALL_GUARD)?;
        let part = self.world.regions.first_in(range.clone());
        let is_usual = |it: &Region| it.range() == range && !it.has_file && !it.is_shared;
        Ok(self
            .make_absent(part.filter(is_usual).ok_or(Stop::Unsupported)?, Absence::Guard)
            .map(|()| 0)?)
    }

    fn discard(&mut self, range: Range<u64>) -> Reply {
        let mut next = range.start;
        while let Some(part) = self.world.regions.first_in(next..range.end) {
            match part {
                Region { is_shared: true, .. } | Region { absence: Some(Absence::Guard), .. } => {}
                Region { has_file: false, .. } => self.clear(part)?,
                // What was written to it would go back to what the file has.
                _ if self.may_differ_from_file(part) => return Err(Stop::Unsupported),
                _ => {}
            }
            next = part.end;
        }
        Ok(0)
    }

    fn lock_memory(&mut self, address: u64, length: u64) -> Reply {
        let range = self.mapped_around(address, length)?;
        let is_accessible = self.is_all(range.clone(), Region::is_readable);
        let locked = &mut self.world.state.locked;
        locked.bytes += range.end - range.start;
        locked.start = if locked.end == 0 { range.start } else { locked.start.min(range.start) };
        locked.end = locked.end.max(range.end);
        let limit = self.machine.limits[RLIMIT_MEMLOCK as usize][0];
        if is_accessible && locked.bytes <= limit && limit > 0 {
            Ok(0)
        } else {
            Err(Stop::Unsupported)
        }
    }

    /// Unwinders ask this to learn whether an address is mapped.
    fn report_resident(&mut self, address: u64, length: u64, to: u64) -> Reply {
        if !address.is_multiple_of(PAGE) {
            return Err(EINVAL.into());
        }
        let range = self.mapped(address, length)?;
        for (index, page) in (0..).zip(range.step_by(PAGE as usize)) {
            // A page with only zeroes may have been brought in by an earlier run.
            let has_data = |bytes: &[u8]| bytes.iter().any(|&byte| byte != 0);
            let is_resident = sys::is_resident(page)?;
            if is_resident && !self.bytes(page, PAGE).is_ok_and(has_data) {
                return Err(Stop::Unsupported);
            }
            self.write(to.wrapping_add(index), u8::from(is_resident))?;
        }
        Ok(0)
    }
}

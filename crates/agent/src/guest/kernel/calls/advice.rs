//! Calls about memory that is mapped already: advice, locking, syncing and residence.

use super::mapping::pages;
use crate::guest::prelude::*;
use crate::guest::process::{Absence, Memory, Process, Region};

const DO_NOT_FORK: u64 = 10;
const DO_FORK: u64 = 11;
const WIPE_ON_FORK: u64 = 18;
const KEEP_ON_FORK: u64 = 19;
const INSTALL_GUARD: u64 = 102;

impl Process {
    pub fn advice_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [address, length, third, ..] = arguments;
        Some(match number {
            nr::MADVISE => self.memory.advise(address, length, (third as u32).into()),
            nr::MINCORE => self.memory.report_resident(address, length, third),
            // `MS_ASYNC` or `MS_SYNC`, and `MS_INVALIDATE`, which matters only for locked memory.
            nr::MSYNC
                if matches!(third as u32, 0 | 1 | 4)
                    || matches!(third as u32, 2 | 3 | 6) && self.memory.usage.locked.end == 0 =>
            {
                self.memory.mapped(address, length).map(|_| 0)
            }
            nr::MLOCK => self.memory.lock(address, length, self.soft_limit(RLIMIT_MEMLOCK)),
            nr::MUNLOCK => self.memory.mapped_around(address, length).map(|_| 0),
            nr::MUNLOCKALL => Ok(0),
            _ => return None,
        })
    }
}

impl Memory {
    /// The pages that a call names, if all are mapped.
    fn mapped(&self, address: u64, length: u64) -> Result<Range<u64>> {
        let range = pages(address, length)?;
        if self.regions.cover(range.clone(), |_| true) { Ok(range) } else { Err(ENOMEM.into()) }
    }

    /// As `mapped`, for a call that takes any address.
    fn mapped_around(&self, address: u64, length: u64) -> Result<Range<u64>> {
        self.mapped(address - address % PAGE, length.saturating_add(address % PAGE))
    }

    fn advise(&mut self, address: u64, length: u64, advice: u64) -> Reply {
        /// How the memory will be used, and whether it goes into core files.
        const WITHOUT_EFFECT: [u64; 6] = [0, 1, 2, 3, 16, 17];
        /// `MADV_FREE`, after which the contents may stay, and those for merged, huge and cold pages.
        /// Not every kernel has them, or takes them for any memory.
        const FOR_PRIVATE_MEMORY: [u64; 7] = [8, 12, 13, 14, 15, 20, 21];
        let range = pages(address, length)?;
        let locked = self.usage.locked;
        // The kernel takes the advice for the parts that are mapped before it fails, and refuses
        // some for locked memory.
        if !self.regions.cover(range.clone(), |_| true) {
            unsupported_if(!WITHOUT_EFFECT.contains(&advice))?;
            return Err(ENOMEM.into());
        } else if WITHOUT_EFFECT.contains(&advice) {
            return Ok(0);
        } else if let DO_NOT_FORK | DO_FORK | WIPE_ON_FORK | KEEP_ON_FORK = advice {
            return self.set_inheritance(range, advice);
        } else if locked.start < range.end && range.start < locked.end {
            return Err(Stop::Unsupported);
        } else if advice == MADV_DONTNEED {
            return self.discard(range);
        } else if advice == INSTALL_GUARD {
            return self.install_guard(range);
        } else if FOR_PRIVATE_MEMORY.contains(&advice)
            && self.regions.cover(range, |region| !region.has_file && !region.is_shared)
        {
            return Ok(sys::check_advice(advice)?);
        }
        Err(Stop::Unsupported)
    }

    fn set_inheritance(&mut self, range: Range<u64>, advice: u64) -> Reply {
        let kind = if advice >= WIPE_ON_FORK { Inheritance::Zeroes } else { Inheritance::Nothing };
        // The kernel keeps the two kinds apart, and wipes only private memory with no file.
        let is_usual = |region: &Region| {
            [Inheritance::Copy, kind].contains(&region.inheritance)
                && (advice != WIPE_ON_FORK || !region.has_file && !region.is_shared)
        };
        unsupported_if(!self.regions.cover(range.clone(), is_usual))?;
        let new = if matches!(advice, DO_FORK | KEEP_ON_FORK) { Inheritance::Copy } else { kind };
        Ok(self.regions.change(range, |region| region.inheritance = new).map(|()| 0)?)
    }

    /// glibc does this below each new thread's stack.
    fn install_guard(&mut self, range: Range<u64>) -> Reply {
        sys::check_advice(INSTALL_GUARD)?;
        let part = self.regions.first_in(range.clone());
        let is_usual = |it: &Region| it.range() == range && !it.has_file && !it.is_shared;
        let part = part.filter(is_usual).ok_or(Stop::Unsupported)?;
        self.replace(Region { absence: Some(Absence::Guard), ..part })?;
        Ok(0)
    }

    fn discard(&mut self, mut range: Range<u64>) -> Reply {
        while let Some(part) = self.regions.next_in(&mut range) {
            match part {
                Region { is_shared: true, .. } | Region { absence: Some(Absence::Guard), .. } => {}
                Region { has_file: false, .. } => self.clear(part)?,
                // What was written to it would go back to what the file has.
                _ if self.may_differ_from_file(part) => return Err(Stop::Unsupported),
                _ => {}
            }
        }
        Ok(0)
    }

    fn lock(&mut self, address: u64, length: u64, limit: u64) -> Reply {
        let range = self.mapped_around(address, length)?;
        let is_accessible = self.regions.cover(range.clone(), Region::is_readable);
        let locked = &mut self.usage.locked;
        locked.bytes += range.end - range.start;
        locked.start = if locked.end == 0 { range.start } else { locked.start.min(range.start) };
        locked.end = locked.end.max(range.end);

        unsupported_if(!is_accessible || locked.bytes > limit || limit == 0)?;
        Ok(0)
    }

    /// Unwinders ask this to learn whether an address is mapped.
    fn report_resident(&mut self, address: u64, length: u64, to: u64) -> Reply {
        fail_if(!address.is_multiple_of(PAGE), EINVAL)?;
        let range = self.mapped(address, length)?;
        for (index, page) in (0..).zip(range.step_by(PAGE as usize)) {
            // A page with only zeroes may have been brought in by an earlier run.
            let has_data = |bytes: &[u8]| bytes.iter().any(|&byte| byte != 0);
            let is_resident = sys::is_resident(page)?;
            unsupported_if(is_resident && !self.bytes(page, PAGE).is_ok_and(has_data))?;
            self.write(to.wrapping_add(index), u8::from(is_resident))?;
        }
        Ok(0)
    }
}

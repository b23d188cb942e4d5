//! Limits on resources, and the scheduling priority.
//!
//! The limits on descriptors, the stack and the address space take effect as on Linux. A run that
//! comes to its limit on processor time, file size, threads or locked memory is handed over.

use crate::guest::cpu;
use crate::guest::prelude::*;
use crate::guest::process::{Capability, Process, Region};

const RLIMIT_DATA: u32 = 2;
const RLIMIT_AS: u32 = 9;
const RLIMIT_SIGPENDING: u32 = 11;
const RLIMIT_NICE: u32 = 13;
const UNLIMITED: u64 = u64::MAX;

impl Process {
    pub fn limit_call(&mut self, number: u64, arguments: Arguments) -> Served {
        const OF_A_PROCESS: u32 = 0;
        let [first, second, third, fourth, ..] = arguments;
        let is_own = |id: u64| id as u32 == 0 || self.place_of((id as u32).into()) == Some(None);
        let is_priority = first as u32 == OF_A_PROCESS && is_own(second);
        Some(match number {
            nr::GETRLIMIT if second != 0 => self.limit(first as u32, 0, second),
            nr::SETRLIMIT if second != 0 => self.limit(first as u32, second, 0),
            nr::PRLIMIT64 if is_own(first) => self.limit(second as u32, third, fourth),
            nr::GETPRIORITY if is_priority => Ok((20 - self.attributes.niceness) as u64),
            // Each thread has its own.
            nr::SETPRIORITY if is_priority && self.threads.all.len() == 1 => {
                self.be_nice(third as i32)
            }
            _ => return None,
        })
    }

    /// Reads a resource's limits to `old`, and sets them from `new`.
    fn limit(&mut self, resource: u32, new: u64, old: u64) -> Reply {
        let new = self.memory.read_optional::<[u64; 2]>(new)?;
        let previous = *self.attributes.limits.get(resource as usize).ok_or(EINVAL)?;
        if let Some(new @ [soft, hard]) = new.filter(|&new| new != previous) {
            fail_if(soft > hard, EINVAL)?;
            unsupported_if(
                hard > previous[1]
                    && self.settings.credentials.may_have_over_machine(Capability::RaiseLimits),
            )?;
            fail_if(hard > previous[1], EPERM)?;
            match resource {
                RLIMIT_NOFILE => self.descriptors.limit = new,
                RLIMIT_STACK => self.memory.limit_stack(soft)?,
                // The signals of all the user's processes count.
                RLIMIT_SIGPENDING => unsupported_if(soft < previous[0])?,
                _ => {}
            }
            self.attributes.limits[resource as usize] = new;
        }
        self.memory.write_optional(old, previous).map(|()| 0)
    }

    fn be_nice(&mut self, niceness: i32) -> Reply {
        let niceness = niceness.clamp(-20, 19);
        if niceness < self.attributes.niceness
            && (20 - niceness) as u64 > self.soft_limit(RLIMIT_NICE)
        {
            unsupported_if(
                self.settings.credentials.may_have_over_machine(Capability::BeLessNice),
            )?;
            return Err(EACCES.into());
        }
        self.attributes.niceness = niceness;
        Ok(0)
    }

    /// Fails if the address space may not grow by `added` bytes, of which `data` are private and
    /// writable.
    pub(super) fn check_growth(&self, added: u64, data: u64) -> Result {
        /// How far our sum may be off: by the kernel's own pages, and by how far the stack has grown.
        const SLACK: u64 = 1 << 20;
        let is_data: fn(&Region) -> bool = |region| region.is_writable() && !region.is_shared;
        let stack = self.memory.bounds.stack();
        let in_use = Some(cpu::stack_pointer())
            .filter(|it| stack.contains(it))
            .map_or(0, |it| stack.end - it);
        for (resource, added, counts) in
            [(RLIMIT_AS, added, (|_| true) as fn(&Region) -> bool), (RLIMIT_DATA, data, is_data)]
        {
            let limit = self.soft_limit(resource);
            if limit == UNLIMITED || added == 0 {
                continue;
            }
            let regions = self.memory.regions.all().iter();
            let own =
                regions.filter(|it| !it.is_agents && !stack.contains(&it.start) && counts(it));
            let total = own.map(Region::length).sum::<u64>() + added;
            // With no soft limit on data, the kernel goes by the hard one for some calls.
            unsupported_if(
                limit == 0
                    || (total.saturating_sub(SLACK)..total + in_use + SLACK).contains(&limit),
            )?;
            fail_if(total > limit, ENOMEM)?;
        }
        Ok(())
    }
}

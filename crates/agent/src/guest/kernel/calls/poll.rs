//! Waiting for descriptors with `poll` and `select`.

use super::events::MAX_COUNT;
use crate::guest::kernel::Kernel;
use crate::guest::kernel::clock::split;
use crate::guest::kernel::fs::{ALWAYS, Object, events_when_shut, with_synonyms};
use crate::guest::prelude::*;
use crate::guest::process::{Attempt, Wait};

/// Every socket that can be written has this too, but for TCP.
const WRITABLE_WITH_PRIORITY: u32 = 0x200;

pub fn milliseconds(timeout: u64) -> Option<u64> {
    u64::try_from(timeout as i32).ok().map(|milliseconds| milliseconds * 1_000_000)
}

impl Kernel {
    pub fn poll_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, fifth, sixth] = arguments;
        let sets = [second, third, fourth];
        Some(match number {
            nr::POLL => self.poll(first, second as u32, milliseconds(third)),
            nr::PPOLL => self.with_mask(fourth, fifth, |kernel| {
                kernel.with_timeout(third, 1, |it, time| it.poll(first, second as u32, time))
            }),
            nr::SELECT => {
                self.with_timeout(fifth, MICROSECOND, |it, time| it.select(first, sets, time))
            }
            nr::PSELECT6 => self.process.memory.read_optional::<[u64; 2]>(sixth).and_then(|mask| {
                let [mask, size] = mask.unwrap_or_default();
                self.with_mask(mask, size, |kernel| {
                    kernel.with_timeout(fifth, 1, |it, time| it.select(first, sets, time))
                })
            }),
            _ => return None,
        })
    }

    /// The poll bits of a descriptor.
    pub fn readiness(&mut self, descriptor: u64) -> Result<u32> {
        self.file(descriptor)?;
        let index = self.process.descriptors.get(descriptor)?.file;
        self.events_of_file(index)
    }

    /// Those of the open file at `index`.
    pub fn events_of_file(&mut self, index: u16) -> Result<u32> {
        let file = self.files.open[usize::from(index)];
        let events = match file.object {
            Object::Real | Object::Random | Object::Unconnected => {
                return Ok(sys::poll(file.real)?);
            }
            Object::Counter { value, .. } => {
                return Ok(bit_if(value > 0, POLLIN) | bit_if(value < MAX_COUNT, POLLOUT));
            }
            Object::Timer => {
                let mut own = self.files.timers.iter().filter(|timer| timer.file == index);
                return Ok(bit_if(own.any(|timer| timer.has_expired(self.clock.now())), POLLIN));
            }
            Object::Signals(set) => return Ok(bit_if(self.process.pending() & set != 0, POLLIN)),
            // Kernels differ in what they say once it has been waited for.
            Object::Process(id) => {
                bit_if(self.family.find(id).ok_or(Stop::Unsupported)?.remains.is_some(), POLLIN)
            }
            Object::Epoll => bit_if(self.has_ready_watch(index.into())?, POLLIN),
            Object::Pipe(node) => self.files.pipe_events(file, node)?,
            Object::Pair { from, to } => self.pair_events(file, from, to)?,
            Object::Netlink { node, .. } => {
                bit_if(self.files.queued_bytes(node) > 0, POLLIN) | POLLOUT
            }
            Object::Listener => bit_if(self.network.is_connecting(), POLLIN),
            Object::InputPipe => self.network_events(file.object).0,
            Object::Terminal => self.terminal_events()?,
            Object::Stream(_) | Object::Datagrams => {
                let (events, shut) = self.network_events(file.object);
                events | POLLOUT | events_when_shut(file.shut | shut)
            }
            Object::Connected { has_error, .. } => {
                POLLOUT | bit_if(has_error || file.is_reset, POLLERR)
            }
            Object::Ring => self.ring_events(index)?,
            Object::Silent(events) => events,
            Object::Opaque | Object::Ruleset => return Err(Stop::Unsupported),
            _ => POLLIN | POLLOUT,
        };
        let has_priority = file.socket.is_some_and(|kind| kind.0 == UNIX || kind.1 != STREAM);
        Ok(with_synonyms(events)
            | bit_if(has_priority && events & POLLOUT != 0, WRITABLE_WITH_PRIORITY))
    }

    /// As `readiness`; `None` if the descriptor is not open.
    fn readiness_if_open(&mut self, descriptor: u64) -> Result<Option<u32>> {
        let is_open = self.open_file(descriptor).is_ok_and(|file| file.flags & O_PATH == 0);
        is_open.then(|| self.readiness(descriptor)).transpose()
    }

    /// Makes a `call` with the signals at `set` blocked, unless that is null.
    pub fn with_mask(&mut self, set: u64, size: u64, call: impl Fn(&mut Self) -> Reply) -> Reply {
        self.process.block_for_call(set, size)?;
        let reply = call(self);
        self.process.unblock_after_call(reply)
    }

    /// Makes a `call` with the timeout at `pointer`, and writes back what is left of that.
    fn with_timeout(
        &mut self,
        pointer: u64,
        unit: u64,
        call: impl FnOnce(&mut Self, Option<u64>) -> Reply,
    ) -> Reply {
        let timeout = self.process.memory.read_duration(pointer, unit)?;
        let reply = call(self, timeout);
        if let (Some(timeout @ 1..), Ok(_) | Err(Stop::Error(_))) = (timeout, &reply) {
            let (now, thread) = (self.clock.now(), self.process.thread());
            let is_first = thread.attempt == Attempt::First;
            let left = if is_first { timeout - 1 } else { thread.deadline.saturating_sub(now) };
            // The kernel does not mind if it is read-only.
            let _ = self.process.memory.write(pointer, split(left, unit));
        }
        reply
    }

    /// Returns `ready`, or if that is 0 waits.
    pub fn ready_or_wait(&mut self, ready: u64, timeout: Option<u64>) -> Reply {
        self.check_event_sources()?;
        if ready == 0 {
            if timeout == Some(0) {
                self.note_network_miss();
            }
            // With no descriptor to wait for, it is a sleep.
            let wait = if self.process.thread().watched == 0 { Wait::Time } else { Wait::Files };
            self.process.wait(wait, self.clock.now(), timeout)?;
        }
        Ok(ready)
    }

    /// As `ready_or_wait`, for the calls that look for a signal before they look at the time.
    fn ready_or_interrupted(&mut self, ready: u64, timeout: Option<u64>) -> Reply {
        fail_if(ready == 0 && timeout == Some(0) && self.process.is_interrupted(), EINTR)?;
        self.ready_or_wait(ready, timeout)
    }

    fn poll(&mut self, array: u64, count: u32, timeout: Option<u64>) -> Reply {
        fail_if(u64::from(count) > self.process.descriptors.limit[0], EINVAL)?;
        let mut ready = 0;
        for entry in (0..u64::from(count)).map(|index| array.wrapping_add(index * 8)) {
            let [descriptor, wanted]: [u32; 2] = self.process.memory.read(entry)?;
            let events = match descriptor as i32 {
                ..0 => 0,
                _ => self
                    .readiness_if_open(descriptor.into())?
                    .map_or(POLLNVAL, |all| all & (wanted & 0xffff | ALWAYS)),
            };
            self.process.memory.write(entry + 6, events as u16)?;
            ready += u64::from(events != 0);
        }
        self.ready_or_interrupted(ready, timeout)
    }

    fn select(&mut self, count: u64, sets: [u64; 3], timeout: Option<u64>) -> Reply {
        const MEANING: [u32; 3] = [POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI];
        /// The kernel ignores numbers beyond its table, which has at least this size.
        const MIN_TABLE_SIZE: usize = 64;
        let count = usize::try_from(count as i32).map_err(|_| EINVAL)?.min(MAX_DESCRIPTORS);
        let length = count.div_ceil(64) * 8;
        let mut results = [[0_u8; MAX_DESCRIPTORS / 8]; 3];
        let mut ready = 0;
        for which in (0..3).filter(|&which| sets[which] != 0) {
            let mut wanted = [0; MAX_DESCRIPTORS / 8];
            wanted[..length]
                .copy_from_slice(self.process.memory.bytes(sets[which], length as u64)?);
            let is_wanted = |number: &usize| wanted[number / 8] >> (number % 8) & 1 != 0;
            for descriptor in (0..count).filter(is_wanted) {
                let Some(events) = self.readiness_if_open(descriptor as u64)? else {
                    let is_sure =
                        descriptor < MIN_TABLE_SIZE && self.open_file(descriptor as u64).is_err();
                    return Err(if is_sure { EBADF.into() } else { Stop::Unsupported });
                };
                if events & MEANING[which] != 0 {
                    results[which][descriptor / 8] |= 1 << (descriptor % 8);
                    ready += 1;
                }
            }
        }
        self.ready_or_interrupted(ready, timeout)?;
        for (set, result) in sets.into_iter().zip(results).filter(|(set, _)| *set != 0) {
            self.process.memory.write_bytes(set, &result[..length])?;
        }
        Ok(ready)
    }
}

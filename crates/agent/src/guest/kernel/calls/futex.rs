//! `futex`. Waiters are woken in the order in which they came.

use crate::guest::kernel::clock::{Clock, MONOTONIC, REAL_TIME};
use crate::guest::kernel::fs::contents;
use crate::guest::prelude::*;
use crate::guest::process::{ANY_BITS, Attempt, FutexKey, Process, Region, Wait};

const WAIT: u32 = 0;
const WAKE: u32 = 1;
const REQUEUE: u32 = 3;
const CHECKED_REQUEUE: u32 = 4;
const WAKE_AND_CHANGE: u32 = 5;
const WAIT_FOR_BITS: u32 = 9;
const WAKE_BITS: u32 = 10;
const PRIVATE: u32 = 128;
const BY_REAL_TIME: u32 = 256;

impl Process {
    pub fn futex_call(&mut self, clock: &Clock, number: u64, arguments: Arguments) -> Served {
        (number == nr::FUTEX).then(|| self.futex(clock, arguments))
    }

    fn futex(&mut self, clock: &Clock, arguments: Arguments) -> Reply {
        let [address, operation, value, fourth, other, bits] = arguments;
        let (operation, value, bits) = (operation as u32, value as u32, bits as u32);
        let is_private = operation & PRIVATE != 0;
        let command = operation & !(PRIVATE | BY_REAL_TIME);
        unsupported_if(operation & BY_REAL_TIME != 0 && command != WAIT_FOR_BITS)?;
        let wanted = if matches!(command, WAIT_FOR_BITS | WAKE_BITS) { bits } else { ANY_BITS };
        fail_if(wanted == 0, EINVAL)?;
        match command {
            WAIT | WAIT_FOR_BITS => {
                // The second is given a deadline, and the first a duration.
                let id = if operation & BY_REAL_TIME == 0 { MONOTONIC } else { REAL_TIME };
                let from_now =
                    |time| if command == WAIT { time } else { clock.time_until(id, time) };
                let timeout = self.memory.read_duration(fourth, 1)?.map(from_now);
                let key = self.futex_key(address, is_private)?;
                let wait = self.begin_futex_wait(address, key, value, wanted)?;
                match timeout {
                    _ if wait == Wait::Nothing => Ok(0),
                    None => Err(self.wait_or_restart(wait)),
                    Some(_) => self.wait(wait, clock.now(), timeout).and(Err(ETIMEDOUT.into())),
                }
            }
            WAKE | WAKE_BITS => {
                let key = self.futex_key(address, is_private)?;
                Ok(self.wake_futex(key, wanted, value))
            }
            REQUEUE | CHECKED_REQUEUE if (value | fourth as u32) as i32 >= 0 => {
                let (from, to) =
                    (self.futex_key(address, is_private)?, self.futex_key(other, is_private)?);
                fail_if(
                    command == CHECKED_REQUEUE && self.memory.read::<u32>(address)? != bits,
                    EAGAIN,
                )?;
                let woken = if value == 0 { 0 } else { self.wake_futex(from, ANY_BITS, value) };
                unsupported_if(from == to)?;
                Ok(woken + self.requeue(from, to, fourth as u32))
            }
            WAKE_AND_CHANGE => {
                let (first, second) =
                    (self.futex_key(address, is_private)?, self.futex_key(other, is_private)?);
                let wakes_second = self.change_futex(other, bits)?;
                let mut woken = self.wake_futex(first, ANY_BITS, value);
                if wakes_second {
                    woken += self.wake_futex(second, ANY_BITS, fourth as u32);
                }
                Ok(woken)
            }
            // These include the ones with priority inheritance.
            _ => Err(Stop::Unsupported),
        }
    }

    pub(super) fn futex_key(&mut self, address: u64, is_private: bool) -> Result<FutexKey> {
        fail_if(!address.is_multiple_of(4), EINVAL)?;
        let own = FutexKey { address, space: Some(self.attributes.space as u8), is_private };
        let shared = |address| FutexKey { address, space: None, is_private };
        Ok(match self.memory.regions.at(address).filter(|it| it.protection != PROT_NONE) {
            _ if is_private && address < USER_END => own,
            Some(Region { is_shared: false, .. }) => own,
            Some(Region { node: Some(node), file_start, .. }) => {
                shared(contents(node).wrapping_add(address.wrapping_sub(file_start)))
            }
            // A real file may have another address too, and a real process may wait there.
            Some(Region { has_file: false, .. })
                if self.is_alone || arena(Arena::Shared).contains(&address) =>
            {
                shared(address)
            }
            _ => return Err(Stop::Unsupported),
        })
    }

    /// What the running thread has to wait for; nothing if it has been woken.
    fn begin_futex_wait(
        &mut self,
        address: u64,
        key: FutexKey,
        expected: u32,
        bits: u32,
    ) -> Result<Wait> {
        let attempt = self.thread().attempt;
        match attempt {
            Attempt::Woken => return Ok(Wait::Nothing),
            Attempt::TimedOut => return Err(ETIMEDOUT.into()),
            Attempt::Interrupted if self.is_interrupted() => {}
            _ if self.memory.read::<u32>(address)? != expected => return Err(EAGAIN.into()),
            _ => {}
        }
        self.common.last_futex_order += 1;
        Ok(Wait::Futex { key, bits, order: self.common.last_futex_order })
    }

    /// Does the operation that is `encoded`, and says whether the old value passes its comparison.
    fn change_futex(&mut self, address: u64, encoded: u32) -> Result<bool> {
        // From the top: a bit for "shift", the operation, the test, and two signed 12-bit numbers.
        let (operation, test) = (encoded as usize >> 28 & 7, encoded as usize >> 24 & 15);
        let [operand, bound] = [8, 20].map(|shift| (encoded << shift) as i32 >> 20);
        let operand = if encoded >> 31 == 1 { 1 << (operand & 31) } else { operand };
        let old = self.memory.read::<u32>(address)? as i32;
        let results =
            [operand, old.wrapping_add(operand), old | operand, old & !operand, old ^ operand];
        self.memory.write(address, *results.get(operation).ok_or(ENOSYS)? as u32)?;
        let tests =
            [old == bound, old != bound, old < bound, old <= bound, old > bound, old >= bound];
        Ok(*tests.get(test).ok_or(ENOSYS)?)
    }
}

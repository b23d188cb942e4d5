//! `futex`. Waiters are woken in the order in which they came.

use super::super::Agent;
use super::super::sys::{EAGAIN, EINVAL, ENOSYS, ETIMEDOUT, USER_END};
use super::super::threads::{Attempt, FutexKey, Thread};
use super::time::{MONOTONIC, REAL_TIME};
use super::{Arguments, Reply, Stop, Wait};

pub const ANY_BITS: u32 = u32::MAX;

const WAIT: u32 = 0;
const WAKE: u32 = 1;
const REQUEUE: u32 = 3;
const CHECKED_REQUEUE: u32 = 4;
const WAKE_AND_CHANGE: u32 = 5;
const WAIT_FOR_BITS: u32 = 9;
const WAKE_BITS: u32 = 10;
const PRIVATE: u32 = 128;
const BY_REAL_TIME: u32 = 256;

impl Agent {
    pub(super) fn futex(
        &mut self,
        [address, operation, value, fourth, other, bits]: Arguments,
    ) -> Reply {
        let (operation, value, bits) = (operation as u32, value as u32, bits as u32);
        let is_private = operation & PRIVATE != 0;
        let command = operation & !(PRIVATE | BY_REAL_TIME);
        if operation & BY_REAL_TIME != 0 && command != WAIT_FOR_BITS {
            return Err(Stop::Unsupported);
        } else if matches!(command, WAIT_FOR_BITS | WAKE_BITS) && bits == 0 {
            return Err(EINVAL.into());
        }
        match command {
            WAIT => {
                let timeout = self.read_duration(fourth, 1)?;
                let key = self.futex_key(address, is_private)?;
                self.wait_on_futex(key, value, ANY_BITS, timeout)
            }
            WAIT_FOR_BITS => {
                let clock = if operation & BY_REAL_TIME == 0 { MONOTONIC } else { REAL_TIME };
                let timeout = self.read_duration(fourth, 1)?.map(|due| self.time_until(clock, due));
                let key = self.futex_key(address, is_private)?;
                self.wait_on_futex(key, value, bits, timeout)
            }
            WAKE | WAKE_BITS => {
                let key = self.futex_key(address, is_private)?;
                Ok(self.wake_futex(key, if command == WAKE { ANY_BITS } else { bits }, value))
            }
            REQUEUE | CHECKED_REQUEUE if (value | fourth as u32) as i32 >= 0 => {
                let (from, to) =
                    (self.futex_key(address, is_private)?, self.futex_key(other, is_private)?);
                if command == CHECKED_REQUEUE && self.read::<u32>(address)? != bits {
                    return Err(EAGAIN.into());
                }
                let woken = if value == 0 { 0 } else { self.wake_futex(from, ANY_BITS, value) };
                if from == to {
                    Err(Stop::Unsupported)
                } else {
                    Ok(woken + self.requeue(from, to, fourth as u32))
                }
            }
            WAKE_AND_CHANGE => {
                let (first, second) =
                    (self.futex_key(address, is_private)?, self.futex_key(other, is_private)?);
                let wakes_second = self.change_futex(other, bits)?;
                let woken = self.wake_futex(first, ANY_BITS, value);
                Ok(woken
                    + if wakes_second {
                        self.wake_futex(second, ANY_BITS, fourth as u32)
                    } else {
                        0
                    })
            }
            // These include the ones with priority inheritance.
            _ => Err(Stop::Unsupported),
        }
    }

    fn futex_key(&mut self, address: u64, is_private: bool) -> Result<FutexKey, Stop> {
        if !address.is_multiple_of(4) {
            return Err(EINVAL.into());
        }
        // In shared memory the word may have another address too, or another process may wait on it.
        let is_usual =
            self.world.regions.at(address).is_some_and(|it| !it.is_shared && it.protection != 0);
        if is_usual || is_private && address < USER_END {
            Ok(FutexKey { address, is_private })
        } else {
            Err(Stop::Unsupported)
        }
    }

    fn wait_on_futex(
        &mut self,
        key: FutexKey,
        expected: u32,
        bits: u32,
        timeout: Option<u64>,
    ) -> Reply {
        let attempt = self.thread().attempt;
        match attempt {
            Attempt::Woken => return Ok(0),
            Attempt::TimedOut => return Err(ETIMEDOUT.into()),
            Attempt::Interrupted if self.is_interrupted() => {}
            _ if self.read::<u32>(key.address)? != expected => return Err(EAGAIN.into()),
            _ => {}
        }
        self.world.state.last_futex_order += 1;
        let wait = Wait::Futex { key, bits, order: self.world.state.last_futex_order };
        match timeout {
            None => Err(self.wait_or_restart(wait)),
            Some(_) => self.wait(wait, timeout).and(Err(ETIMEDOUT.into())),
        }
    }

    /// The thread that has waited longest at `word` for any of the `wanted` bits.
    fn first_waiter(&mut self, word: FutexKey, wanted: u32) -> Option<&mut Thread> {
        let order = |thread: &Thread| match thread.wait {
            Wait::Futex { key, bits, order } if key == word && bits & wanted != 0 => Some(order),
            _ => None,
        };
        self.world.threads.iter_mut().filter(|it| order(it).is_some()).min_by_key(|it| order(it))
    }

    /// Wakes up to `most` waiters, but at least one, and returns how many.
    pub(super) fn wake_futex(&mut self, word: FutexKey, wanted: u32, most: u32) -> u64 {
        let wake = |_| self.first_waiter(word, wanted).map(|thread| thread.wake(Attempt::Woken));
        (0..(most as i32).max(1)).map_while(wake).count() as u64
    }

    fn requeue(&mut self, from: FutexKey, to: FutexKey, most: u32) -> u64 {
        let move_one = |_| {
            self.world.state.last_futex_order += 1;
            let last = self.world.state.last_futex_order;
            if let Wait::Futex { key, order, .. } = &mut self.first_waiter(from, ANY_BITS)?.wait {
                (*key, *order) = (to, last);
            }
            Some(())
        };
        (0..most).map_while(move_one).count() as u64
    }

    /// Does the operation that is `encoded`, and says whether the old value passes its comparison.
    fn change_futex(&mut self, address: u64, encoded: u32) -> Result<bool, Stop> {
        let [operand, bound] = [8, 20].map(|shift| (encoded << shift) as i32 >> 20);
        let operand = if encoded >> 31 == 1 { 1 << (operand & 31) } else { operand };
        let old = self.read::<u32>(address)? as i32;
        let results =
            [operand, old.wrapping_add(operand), old | operand, old & !operand, old ^ operand];
        self.write(address, *results.get(encoded as usize >> 28 & 7).ok_or(ENOSYS)? as u32)?;
        let tests =
            [old == bound, old != bound, old < bound, old <= bound, old > bound, old >= bound];
        Ok(*tests.get(encoded as usize >> 24 & 15).ok_or(ENOSYS)?)
    }
}

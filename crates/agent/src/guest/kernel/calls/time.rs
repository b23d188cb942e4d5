//! Clocks, sleeps and timers. None of them takes real time.

use crate::guest::kernel::clock::{Clock, MONOTONIC, PROCESS_TIME, REAL_TIME, split};
use crate::guest::prelude::*;
use crate::guest::process::{Memory, Process, Wait};

/// The unit of `times`.
const TICK: u64 = SECOND / 100;

/// The other clocks that a thread can sleep on.
const BOOT_TIME: usize = 7;
const ATOMIC_TIME: usize = 11;

impl Process {
    pub fn time_call(&mut self, clock: &mut Clock, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, ..] = arguments;
        Some(match number {
            nr::CLOCK_GETTIME => self.clock_id(clock, first).and_then(|id| {
                let time = clock.time_on(id);
                self.memory.write(second, split(time, 1)).map(|()| 0)
            }),
            nr::CLOCK_GETRES => self.clock_id(clock, first).and_then(|id| {
                let resolution: [u64; 2] = sys::fetch(nr::CLOCK_GETRES, [id as u64])?;
                self.memory.write_optional(second, resolution).map(|()| 0)
            }),
            nr::GETTIMEOFDAY => {
                let time = split(clock.time_on(REAL_TIME), MICROSECOND);
                let (memory, zone) = (&mut self.memory, clock.start.time_zone);
                let written = memory.write_optional(first, time);
                written.and_then(|()| memory.write_optional(second, zone)).map(|()| 0)
            }
            nr::TIME => {
                let seconds = (clock.start.date + clock.read()) / SECOND;
                self.memory.write_optional(first, seconds).map(|()| seconds)
            }
            nr::TIMES => {
                let (ticks, [_, _, children, children_in_kernel]) = clock.start.ticks;
                let times = [clock.time_on(PROCESS_TIME) / TICK, 0, children, children_in_kernel];
                self.memory.write_optional(first, times).map(|()| ticks + clock.now() / TICK)
            }
            nr::GETRUSAGE => self.usage(clock, first as i32, second),
            nr::NANOSLEEP => self.sleep(clock, None, first, second),
            nr::CLOCK_NANOSLEEP => {
                self.clock_id(clock, first).and_then(|id| match (id, second as u32) {
                    (REAL_TIME | MONOTONIC | BOOT_TIME | ATOMIC_TIME, is_absolute @ ..=1) => {
                        self.sleep(clock, (is_absolute == 1).then_some(id), third, fourth)
                    }
                    _ => Err(Stop::Unsupported),
                })
            }
            nr::ALARM => {
                let (left, _) = self.set_alarm(clock, u64::from(first as u32) * SECOND, 0);
                // To the nearest second, but 0 only if there was none.
                Ok(((left + SECOND / 2) / SECOND).max(left.min(1)))
            }
            nr::SETITIMER if second != 0 => self.interval_timer(clock, first as u32, second, third),
            nr::GETITIMER if second != 0 => self.interval_timer(clock, first as u32, 0, second),
            _ => return None,
        })
    }

    /// The place in `StartTime::clocks` of the clock with this id.
    fn clock_id(&self, clock: &Clock, id: u64) -> Result<usize> {
        /// In the low bits of a clock that names a process or a thread: all of its processor time.
        const SCHEDULED: i32 = 2;
        let id = id as i32;
        match usize::try_from(id) {
            Ok(id) if matches!(clock.start.clocks.get(id), Some(Some(_))) => Ok(id),
            Ok(_) => Err(EINVAL.into()),
            Err(_) if id & 3 == SCHEDULED && self.as_kernel_knows(!(id >> 3) as u64) == 0 => {
                Ok(PROCESS_TIME)
            }
            Err(_) => Err(Stop::Unsupported),
        }
    }

    fn usage(&mut self, clock: &mut Clock, who: i32, to: u64) -> Reply {
        const CHILDREN: i32 = -1;
        let mut usage = match who {
            0 | 1 => clock.start.usage,
            _ => sys::fetch(nr::GETRUSAGE, [who as u64])?,
        };
        if who != CHILDREN {
            (usage[0], usage[1]) = (split(clock.time_on(PROCESS_TIME), MICROSECOND), [0; 2]);
        }
        self.memory.write(to, usage).map(|()| 0)
    }

    fn sleep(&mut self, clock: &Clock, id: Option<usize>, time: u64, left: u64) -> Reply {
        let time = self.memory.read_duration(time, 1)?.ok_or(EFAULT)?;
        let timeout = id.map_or(time, |id| clock.time_until(id, time));
        let slept = self.wait(Wait::Time, clock.now(), Some(timeout));
        if matches!(slept, Err(Stop::Error(EINTR))) && id.is_none() {
            let rest = self.thread().deadline.saturating_sub(clock.now());
            self.memory.write_optional(left, split(rest, 1))?;
        }
        slept.map(|()| 0)
    }

    /// The time that is left of the alarm, which is 0 only if there is none, and its interval.
    fn alarm(&self, clock: &Clock) -> (u64, u64) {
        let (due, interval) = self.signals.alarm;
        (if due == 0 { 0 } else { due.saturating_sub(clock.now()).max(MICROSECOND) }, interval)
    }

    /// Returns the old alarm.
    fn set_alarm(&mut self, clock: &Clock, delay: u64, interval: u64) -> (u64, u64) {
        let old = self.alarm(clock);
        self.signals.alarm =
            if delay == 0 { (0, 0) } else { (clock.now().saturating_add(delay), interval) };
        old
    }

    fn interval_timer(&mut self, clock: &Clock, which: u32, new: u64, old: u64) -> Reply {
        const REAL: u32 = 0;
        const PROFILING: u32 = 2;
        let interval = self.memory.read_duration(new, MICROSECOND)?;
        let delay =
            interval.map(|_| self.memory.read_duration(new + 16, MICROSECOND)).transpose()?;
        let (left, interval) = match (which, delay.flatten().zip(interval)) {
            (REAL, Some((delay, interval))) => self.set_alarm(clock, delay, interval),
            (REAL, None) => self.alarm(clock),
            // Those that count processor time can be stopped, and read if none was ever started.
            (..=PROFILING, None | Some((0, 0))) if old == 0 || clock.other_timer == u64::MAX => {
                (0, 0)
            }
            _ => return Err(Stop::Unsupported),
        };
        let setting = [interval, left].map(|time| split(time, MICROSECOND));
        self.memory.write_optional(old, setting).map(|()| 0)
    }
}

impl Memory {
    /// Reads what [`split`] makes, unless the pointer is null.
    pub fn read_duration(&mut self, pointer: u64, unit: u64) -> Result<Option<u64>> {
        // Long enough for never, short enough for sums not to overflow.
        const CENTURY: u64 = 100 * 365 * 86_400 * SECOND;
        match self.read_optional::<[u64; 2]>(pointer)? {
            Some([seconds, part]) if seconds as i64 >= 0 && part < SECOND / unit => {
                Ok(Some(seconds.saturating_mul(SECOND).saturating_add(part * unit).min(CENTURY)))
            }
            // `select` carries microseconds over into seconds, and other calls refuse them.
            Some(_) if unit == MICROSECOND => Err(Stop::Unsupported),
            Some(_) => Err(EINVAL.into()),
            None => Ok(None),
        }
    }
}

//! Clocks, sleeps and timers. None of them takes real time.

use super::super::Agent;
use super::super::sys::{self, EFAULT, EINTR, EINVAL, SECOND, nr};
use super::{Arguments, Reply, Stop, Wait};

pub const MICROSECOND: u64 = 1000;
/// The unit of `times`.
const TICK: u64 = SECOND / 100;

/// Clocks by their ids.
pub const REAL_TIME: usize = 0;
pub const MONOTONIC: usize = 1;
const PROCESS_TIME: usize = 2;
const THREAD_TIME: usize = 3;
const BOOT_TIME: usize = 7;
const ATOMIC_TIME: usize = 11;

/// A `timespec`, or with `unit` a microsecond a `timeval`.
pub fn split(nanoseconds: u64, unit: u64) -> [u64; 2] {
    [nanoseconds / SECOND, nanoseconds % SECOND / unit]
}

impl Agent {
    pub(super) fn time_call(&mut self, number: u64, arguments: Arguments) -> Option<Reply> {
        let [first, second, third, fourth, ..] = arguments;
        Some(match number {
            nr::CLOCK_GETTIME => self.clock(first).and_then(|clock| {
                let time = self.time_on(clock);
                self.write(second, split(time, 1)).map(|()| 0)
            }),
            nr::CLOCK_GETRES => self.clock(first).and_then(|clock| {
                let resolution: [u64; 2] = sys::fetch(nr::CLOCK_GETRES, [clock as u64])?;
                self.write_optional(second, resolution).map(|()| 0)
            }),
            nr::GETTIMEOFDAY => {
                let time = split(self.time_on(REAL_TIME), MICROSECOND);
                self.write_optional(first, time)
                    .and_then(|()| self.write_optional(second, self.machine.time_zone))
                    .map(|()| 0)
            }
            nr::TIME => {
                let seconds = (self.machine.date + self.read_clock()) / SECOND;
                self.write_optional(first, seconds).map(|()| seconds)
            }
            nr::TIMES => {
                let (ticks, [_, _, children, children_in_kernel]) = self.machine.ticks;
                let times = [self.time_on(PROCESS_TIME) / TICK, 0, children, children_in_kernel];
                self.write_optional(first, times).map(|()| ticks + self.now() / TICK)
            }
            nr::GETRUSAGE => self.usage(first as i32, second),
            nr::NANOSLEEP => self.sleep(None, first, second),
            nr::CLOCK_NANOSLEEP => {
                self.clock(first).and_then(|clock| match (clock, second as u32) {
                    (REAL_TIME | MONOTONIC | BOOT_TIME | ATOMIC_TIME, is_absolute @ ..=1) => {
                        self.sleep((is_absolute == 1).then_some(clock), third, fourth)
                    }
                    _ => Err(Stop::Unsupported),
                })
            }
            nr::ALARM => {
                let (left, _) = self.set_alarm(u64::from(first as u32) * SECOND, 0);
                // To the nearest second, but 0 only if there was none.
                Ok(((left + SECOND / 2) / SECOND).max(left.min(1)))
            }
            nr::SETITIMER if second != 0 => self.interval_timer(first as u32, second, third),
            nr::GETITIMER if second != 0 => self.interval_timer(first as u32, 0, second),
            _ => return None,
        })
    }

    /// The place in `Machine::clocks` of the clock with this id.
    fn clock(&self, id: u64) -> Result<usize, Stop> {
        /// In the low bits of a clock that names a process or a thread: all of its processor time.
        const SCHEDULED: i32 = 2;
        let id = id as i32;
        match usize::try_from(id) {
            Ok(id) if matches!(self.machine.clocks.get(id), Some(Some(_))) => Ok(id),
            Ok(_) => Err(EINVAL.into()),
            Err(_) if id & 3 == SCHEDULED && self.as_kernel_knows(!(id >> 3) as u64) == 0 => {
                Ok(PROCESS_TIME)
            }
            Err(_) => Err(Stop::Unsupported),
        }
    }

    /// What a clock shows. Each thread is taken to have had all the processor time of the run.
    fn time_on(&mut self, clock: usize) -> u64 {
        let is_for_work = clock == PROCESS_TIME || clock == THREAD_TIME;
        let idle = if is_for_work { self.world.state.time_waited } else { 0 };
        self.machine.clocks[clock].unwrap_or(0).saturating_add(self.read_clock() - idle)
    }

    pub(super) fn time_until(&self, clock: usize, due: u64) -> u64 {
        due.saturating_sub(self.machine.clocks[clock].unwrap_or(0).saturating_add(self.now()))
    }

    fn usage(&mut self, who: i32, to: u64) -> Reply {
        const CHILDREN: i32 = -1;
        let mut usage = match who {
            0 | 1 => self.machine.usage,
            _ => sys::fetch(nr::GETRUSAGE, [who as u64])?,
        };
        if who != CHILDREN {
            (usage[0], usage[1]) = (split(self.time_on(PROCESS_TIME), MICROSECOND), [0; 2]);
        }
        self.write(to, usage).map(|()| 0)
    }

    /// Reads what [`split`] makes, unless the pointer is null.
    pub(super) fn read_duration(&mut self, pointer: u64, unit: u64) -> Result<Option<u64>, Stop> {
        // A century: long enough for never, short enough for sums not to overflow.
        const LONGEST: u64 = 100 * 365 * 86_400 * SECOND;
        match self.read_optional::<[u64; 2]>(pointer)? {
            Some([seconds, part]) if seconds as i64 >= 0 && part < SECOND / unit => {
                Ok(Some(seconds.saturating_mul(SECOND).saturating_add(part * unit).min(LONGEST)))
            }
            // `select` carries microseconds over into seconds, and other calls refuse them.
            Some(_) if unit == MICROSECOND => Err(Stop::Unsupported),
            Some(_) => Err(EINVAL.into()),
            None => Ok(None),
        }
    }

    fn sleep(&mut self, clock: Option<usize>, time: u64, left: u64) -> Reply {
        let time = self.read_duration(time, 1)?.ok_or(EFAULT)?;
        let timeout = clock.map_or(time, |clock| self.time_until(clock, time));
        let slept = self.wait(Wait::Time, Some(timeout));
        if matches!(slept, Err(Stop::Error(EINTR))) && clock.is_none() {
            let rest = self.thread().deadline.saturating_sub(self.now());
            self.write_optional(left, split(rest, 1))?;
        }
        slept.map(|()| 0)
    }

    /// The time that is left of the alarm, which is 0 only if there is none, and its interval.
    fn alarm(&self) -> (u64, u64) {
        let (due, interval) = self.world.state.alarm;
        (if due == 0 { 0 } else { due.saturating_sub(self.now()).max(MICROSECOND) }, interval)
    }

    /// Returns the old alarm.
    fn set_alarm(&mut self, delay: u64, interval: u64) -> (u64, u64) {
        let old = self.alarm();
        self.world.state.alarm =
            if delay == 0 { (0, 0) } else { (self.now().saturating_add(delay), interval) };
        old
    }

    fn interval_timer(&mut self, which: u32, new: u64, old: u64) -> Reply {
        const REAL: u32 = 0;
        const PROFILING: u32 = 2;
        let interval = self.read_duration(new, MICROSECOND)?;
        let delay = interval.map(|_| self.read_duration(new + 16, MICROSECOND)).transpose()?;
        let (left, interval) = match (which, delay.flatten().zip(interval)) {
            (REAL, Some((delay, interval))) => self.set_alarm(delay, interval),
            (REAL, None) => self.alarm(),
            // Those that count processor time can be stopped, and read if none was ever started.
            (..=PROFILING, None | Some((0, 0)))
                if old == 0 || self.machine.disturbances.timer == u64::MAX =>
            {
                (0, 0)
            }
            _ => return Err(Stop::Unsupported),
        };
        self.write_optional(old, [interval, left].map(|time| split(time, MICROSECOND))).map(|()| 0)
    }
}

//! Calls for the timers that send signals: `alarm`, `setitimer` and POSIX timers.

use crate::guest::kernel::clock::{Clock, split};
use crate::guest::prelude::*;
use crate::guest::process::{Countdown, Memory, Process, Timer, TimerId};

/// The flag of `timer_settime` and `timerfd_settime` for a time that is no delay.
pub const ABSOLUTE: u32 = 1;

impl Process {
    pub fn timer_call(&mut self, clock: &mut Clock, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, ..] = arguments;
        let id = TimerId::Posix(first as u32);
        Some(match number {
            nr::ALARM => {
                let new = [0, u64::from(first as u32) * SECOND];
                // To the nearest second, but 0 only if there was none.
                let seconds = |[_, left]: [u64; 2]| ((left + SECOND / 2) / SECOND).max(left.min(1));
                self.interval_timer(clock, 0, Some(new)).map(seconds)
            }
            nr::SETITIMER if second != 0 => {
                self.memory.read_setting(second, MICROSECOND).and_then(|new| {
                    let old = self.interval_timer(clock, first as u32, Some(new))?;
                    self.memory.write_setting(third, old, MICROSECOND)
                })
            }
            nr::GETITIMER if second != 0 => self
                .interval_timer(clock, first as u32, None)
                .and_then(|old| self.memory.write_setting(second, old, MICROSECOND)),
            nr::TIMER_CREATE => self.make_timer(clock, first, second, third),
            nr::TIMER_SETTIME if third == 0 => Err(EINVAL.into()),
            nr::TIMER_SETTIME => self.set_timer(clock, id, second as u32, third, fourth),
            nr::TIMER_GETTIME if second != 0 => self.find_timer(id).and_then(|index| {
                let old = self.swap_setting(clock, index, None);
                self.memory.write_setting(second, old, 1)
            }),
            nr::TIMER_GETOVERRUN => {
                self.find_timer(id).map(|it| self.signals.timers[it].overruns.into())
            }
            nr::TIMER_DELETE => self.find_timer(id).and_then(|index| {
                self.check_not_pending(id)?;
                self.signals.timers.remove(index..index + 1);
                Ok(0)
            }),
            _ => return None,
        })
    }

    fn find_timer(&self, id: TimerId) -> Result<usize> {
        Ok(self.signals.timers.iter().position(|timer| timer.id == id).ok_or(EINVAL)?)
    }

    /// Kernels differ in whether a signal still arrives once its timer has been changed.
    fn check_not_pending(&self, id: TimerId) -> Result {
        let mut queue = self.signals.queue.iter().map(|queued| queued.about);
        unsupported_if(
            queue.any(|it| it.code == SI_TIMER && TimerId::Posix(it.address as u32) == id),
        )
    }

    /// Gives the timer at `index` a `new` interval and delay, if any, and returns the old ones.
    fn swap_setting(&mut self, clock: &mut Clock, index: usize, new: Option<[u64; 2]>) -> [u64; 2] {
        let now = self.time_for(clock, &self.signals.timers[index]);
        let countdown = &mut self.signals.timers[index].countdown;
        let old = countdown.setting(now);
        if let Some([interval, delay]) = new {
            *countdown = Countdown::new(now, delay, interval);
            *clock.next_check = 0;
        }
        old
    }

    fn interval_timer(
        &mut self,
        clock: &mut Clock,
        which: u32,
        new: Option<[u64; 2]>,
    ) -> Result<[u64; 2]> {
        let stopped = Timer::interval(which).ok_or(EINVAL)?;
        if self.find_timer(stopped.id).is_err() {
            self.signals.timers.push(stopped)?;
        }
        // The real-time one forgets its interval when it is stopped.
        let new = new.map(|setting| if which == 0 && setting[1] == 0 { [0; 2] } else { setting });
        let [interval, left] = self.swap_setting(clock, self.find_timer(stopped.id)?, new);
        Ok([interval, if left == 0 { 0 } else { left.max(MICROSECOND) }])
    }

    fn make_timer(
        &mut self,
        clock: &Clock,
        clock_id: u64,
        event: u64,
        id_for_caller: u64,
    ) -> Reply {
        /// The ways to tell of an expiry: a signal, none, a signal for the C library, one for a thread.
        const SIGNAL: u32 = 0;
        const NONE: u32 = 1;
        const BY_LIBRARY: u32 = 2;
        const TO_THREAD: u32 = 4;
        let event = self.memory.read_optional::<[u64; 8]>(event)?;
        let clock_id = self.clock_id(clock, clock_id)?;
        unsupported_if(!Clock::can_time(clock_id) && !Clock::is_for_work(clock_id))?;
        let id = self.signals.next_timer;
        let timer = Timer::stopped(TimerId::Posix(id), clock_id, SIGALRM);
        let [value, how, thread, ..] =
            event.unwrap_or([id.into(), SIGALRM.into(), 0, 0, 0, 0, 0, 0]);
        let (signal, thread) = (how as u32, u64::from(thread as u32));
        let is_own = self.threads.all.iter().any(|it| it.id == thread);
        let timer = match ((how >> 32) as u32, signal) {
            (NONE, _) => Timer { signal: 0, ..timer },
            (SIGNAL | BY_LIBRARY, 1..=MAX_SIGNAL) => Timer { signal, value, ..timer },
            (TO_THREAD, 1..=MAX_SIGNAL) if is_own => Timer { signal, value, thread, ..timer },
            // Kernels differ in whether that uses up an id.
            _ => return Err(Stop::Unsupported),
        };
        self.memory.write(id_for_caller, id).map_err(Stop::unless_error)?;
        self.signals.next_timer += 1;
        Ok(self.signals.timers.push(timer).map(|()| 0)?)
    }

    fn set_timer(
        &mut self,
        clock: &mut Clock,
        id: TimerId,
        flags: u32,
        new: u64,
        old: u64,
    ) -> Reply {
        let [interval, mut delay] = self.memory.read_setting(new, 1)?;
        let index = self.find_timer(id)?;
        self.check_not_pending(id)?;
        let timer = self.signals.timers[index];
        if flags & ABSOLUTE != 0 && delay != 0 {
            delay = match timer.is_for_work {
                true => delay.saturating_sub(self.work(clock)),
                false => clock.time_until(timer.clock, delay),
            };
            // A periodic one would have overruns for all the time since.
            unsupported_if(delay == 0 && interval != 0)?;
            delay = delay.max(1);
        }
        // Kernels differ in whether a stopped one keeps its interval.
        unsupported_if(delay == 0 && interval != 0)?;
        self.signals.timers[index].overruns = 0;
        let previous = self.swap_setting(clock, index, Some([interval, delay]));
        self.memory.write_setting(old, previous, 1)
    }
}

impl Memory {
    /// Reads a timer's interval and its delay, each in seconds and `unit`s.
    pub fn read_setting(&mut self, pointer: u64, unit: u64) -> Result<[u64; 2]> {
        self.for_reading(pointer, 32).map_err(|_| EFAULT)?;
        let interval = self.read_duration(pointer, unit)?;
        Ok([interval, self.read_duration(pointer + 16, unit)?].map(Option::unwrap_or_default))
    }

    /// The reverse, unless the pointer is null.
    pub fn write_setting(&mut self, pointer: u64, setting: [u64; 2], unit: u64) -> Reply {
        self.write_optional(pointer, setting.map(|time| split(time, unit))).map(|()| 0)
    }
}

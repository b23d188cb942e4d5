//! Clocks and sleeps. None of them takes real time.

use crate::guest::kernel::clock::{Clock, PROCESS_TIME, REAL_TIME, join, split};
use crate::guest::prelude::*;
use crate::guest::process::{Memory, Process, Wait};

/// The unit of `times`.
const TICK: u64 = SECOND / 100;

impl Process {
    pub fn time_call(&mut self, clock: &mut Clock, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, ..] = arguments;
        Some(match number {
            nr::CLOCK_GETTIME => self.clock_id(clock, first).and_then(|id| {
                let time = self.time_on(clock, id);
                self.memory.write(second, split(time, 1)).map(|()| 0)
            }),
            nr::CLOCK_GETRES => self.clock_id(clock, first).and_then(|id| {
                let resolution: [u64; 2] = sys::fetch(nr::CLOCK_GETRES, [id as u64])?;
                self.memory.write_optional(second, resolution).map(|()| 0)
            }),
            nr::GETTIMEOFDAY => {
                let time = split(self.time_on(clock, REAL_TIME), MICROSECOND);
                let (memory, zone) = (&mut self.memory, clock.start.time_zone);
                let written = memory.write_optional(first, time);
                written.and_then(|()| memory.write_optional(second, zone)).map(|()| 0)
            }
            nr::TIME => {
                let seconds = (clock.start.date + clock.read()) / SECOND;
                self.memory.write_optional(first, seconds).map(|()| seconds)
            }
            nr::TIMES => {
                let (own, childrens) =
                    (self.time_on(clock, PROCESS_TIME), self.attributes.childrens_work);
                let (ticks, times) = (clock.start.ticks, [own / TICK, 0, childrens / TICK, 0]);
                self.memory.write_optional(first, times).map(|()| ticks + clock.now() / TICK)
            }
            nr::GETRUSAGE => self.usage(clock, first as i32, second),
            nr::NANOSLEEP => self.sleep(clock, None, first, second),
            nr::CLOCK_NANOSLEEP => {
                self.clock_id(clock, first).and_then(|id| match (id, second as u32) {
                    (_, is_absolute @ ..=1) if Clock::can_time(id) => {
                        self.sleep(clock, (is_absolute == 1).then_some(id), third, fourth)
                    }
                    _ => Err(Stop::Unsupported),
                })
            }
            _ => return None,
        })
    }

    /// The place in `StartTime::clocks` of the clock with this id.
    pub fn clock_id(&self, clock: &Clock, id: u64) -> Result<usize> {
        /// In the low bits of a clock that names a process or a thread: all of its processor time.
        const SCHEDULED: i32 = 2;
        let id = id as i32;
        match usize::try_from(id) {
            Ok(id) if matches!(clock.start.clocks.get(id), Some(Some(_))) => Ok(id),
            Ok(_) => Err(EINVAL.into()),
            Err(_)
                if id & 3 == SCHEDULED
                    && (id >> 3 == -1 || self.place_of(!(id >> 3) as u64) == Some(None)) =>
            {
                Ok(PROCESS_TIME)
            }
            Err(_) => Err(Stop::Unsupported),
        }
    }

    /// What a clock shows. Each thread is taken to have had all the processor time of its process.
    fn time_on(&self, clock: &mut Clock, id: usize) -> u64 {
        let now = clock.read();
        if Clock::is_for_work(id) {
            return self.work(clock);
        }
        clock.start.clocks[id].unwrap_or(0).saturating_add(now)
    }

    fn usage(&mut self, clock: &mut Clock, who: i32, to: u64) -> Reply {
        const CHILDREN: i32 = -1;
        let (mut usage, work) = match who {
            0 | 1 => (clock.start.usage, self.time_on(clock, PROCESS_TIME)),
            CHILDREN => ([[0; 2]; 9], self.attributes.childrens_work),
            _ => return Err(EINVAL.into()),
        };
        (usage[0], usage[1]) = (split(work, MICROSECOND), [0; 2]);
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
}

impl Memory {
    /// Reads what [`split`] makes, unless the pointer is null.
    pub fn read_duration(&mut self, pointer: u64, unit: u64) -> Result<Option<u64>> {
        match self.read_optional::<[u64; 2]>(pointer)? {
            Some([seconds, part]) if seconds as i64 >= 0 && part < SECOND / unit => {
                Ok(Some(join(seconds, part * unit)))
            }
            // `select` carries microseconds over into seconds, and other calls refuse them.
            Some(_) if unit == MICROSECOND => Err(Stop::Unsupported),
            Some(_) => Err(EINVAL.into()),
            None => Ok(None),
        }
    }
}

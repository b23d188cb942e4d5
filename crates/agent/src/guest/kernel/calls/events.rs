//! Descriptors that tell of events: eventfd, timerfd, signalfd and pidfd.

use super::timer::ABSOLUTE;
use crate::guest::cpu::Fault;
use crate::guest::kernel::Kernel;
use crate::guest::kernel::clock::Clock;
use crate::guest::kernel::fs::{FileTimer, Object, OpenFile};
use crate::guest::linux::Template;
use crate::guest::prelude::*;
use crate::guest::process::{Buffers, Countdown, UNBLOCKABLE};

/// The flags that each of them can be made with.
const USUAL_FLAGS: u32 = O_CLOEXEC | O_NONBLOCK;
/// The highest value of an eventfd.
pub const MAX_COUNT: u64 = u64::MAX - 1;

impl Kernel {
    pub fn event_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, ..] = arguments;
        Some(match number {
            nr::EVENTFD => self.make_counter(first as u32, 0),
            nr::EVENTFD2 => self.make_counter(first as u32, second as u32),
            nr::TIMERFD_CREATE => self.make_file_timer(first as u32 as usize, second as u32),
            nr::TIMERFD_SETTIME => self.set_file_timer(first, second as u32, third, fourth),
            nr::TIMERFD_GETTIME if second != 0 => self.file_timer(first).and_then(|index| {
                let setting = self.files.timers[index].setting(self.clock.now());
                *self.clock.next_check = 0;
                self.process.memory.write_setting(second, setting, 1)
            }),
            nr::SIGNALFD => self.watch_signals(first, second, third, 0),
            nr::SIGNALFD4 => self.watch_signals(first, second, third, fourth as u32),
            nr::PIDFD_OPEN if first as i32 > 0 && second as u32 & !O_NONBLOCK == 0 => {
                self.relative(first as i32).and_then(|member| {
                    unsupported_if(member.id != u64::from(first as u32))?;
                    self.watch_process(member.id, second as u32)
                })
            }
            _ => return None,
        })
    }

    fn add_event_file(&mut self, object: Object, like: Template, flags: u32) -> Reply {
        let [real, _] = self.real.template(like)?;
        self.add_file(OpenFile::new(object, real, flags | O_RDWR))
    }

    fn make_counter(&mut self, value: u32, flags: u32) -> Reply {
        const SEMAPHORE: u32 = 1;
        fail_if(flags & !(USUAL_FLAGS | SEMAPHORE) != 0, EINVAL)?;
        let counter = Object::Counter { value: value.into(), is_semaphore: flags & SEMAPHORE != 0 };
        self.add_event_file(counter, Template::Counter, flags & USUAL_FLAGS)
    }

    /// Adds to a counter, or takes from it.
    fn change_counter(
        &mut self,
        number: u64,
        change: impl FnOnce(u64) -> u64,
        event: u32,
    ) -> Result {
        let index = self.process.descriptors.get(number)?.file;
        if let Object::Counter { value, .. } = &mut self.open_file(number)?.object {
            *value = change(*value);
        }
        self.notify_open_files(|other, _| other == index, event);
        Ok(())
    }

    pub fn write_counter(&mut self, number: u64, value: u64, from: Buffers) -> Reply {
        let Buffers::One(from, length @ ..=8) = from else { return Err(Stop::Unsupported) };
        fail_if(length < 8, EINVAL)?;
        let (added, file) = (self.process.memory.read::<u64>(from)?, self.file(number)?);
        fail_if(added > MAX_COUNT, EINVAL)?;
        if added > MAX_COUNT - value {
            return self.wait_to_go_on(file, true, 0);
        }
        self.change_counter(number, |value| value + added, POLLIN).map(|()| length)
    }

    /// Reads from an eventfd, a timerfd or a signalfd.
    pub fn read_events(&mut self, number: u64, file: OpenFile, into: Buffers) -> Reply {
        const SIGNAL_SIZE: u64 = 128;
        let Buffers::One(to, room) = into else { return Err(Stop::Unsupported) };
        fail_if(
            room < if matches!(file.object, Object::Signals(_)) { SIGNAL_SIZE } else { 8 },
            EINVAL,
        )?;
        if self.readiness(number)? & POLLIN == 0 {
            self.check_no_other_writer(file)?;
            return self.wait_to_go_on(file, true, 0);
        }
        let count = match file.object {
            Object::Counter { value, is_semaphore } => {
                let taken = if is_semaphore { 1 } else { value };
                self.change_counter(number, |value| value - taken, POLLOUT).map(|()| taken)?
            }
            Object::Signals(set) => {
                let mut done = 0;
                while done + SIGNAL_SIZE <= room
                    && let Some((_, about)) = self.process.take_pending(set)
                {
                    let record = about.and_then(signal_record).ok_or(Stop::Unsupported)?;
                    self.process.memory.write(to + done, record).map_err(Stop::unless_error)?;
                    done += SIGNAL_SIZE;
                }
                return Ok(done);
            }
            _ => {
                let index = self.file_timer(number)?;
                *self.clock.next_check = 0;
                self.files.timers[index].take_expiries(self.clock.now())
            }
        };
        self.process.memory.write(to, count).map_err(Stop::unless_error).map(|()| 8)
    }

    fn make_file_timer(&mut self, clock: usize, flags: u32) -> Reply {
        fail_if(flags & !USUAL_FLAGS != 0, EINVAL)?;
        unsupported_if(!Clock::can_time_file(clock))?;
        let number = self.add_event_file(Object::Timer, Template::Timer, flags)?;
        let file = self.process.descriptors.get(number)?.file;
        self.files.timers.push(FileTimer::new(file, clock, Countdown::default()))?;
        Ok(number)
    }

    /// The place in `Files::timers` of the timer behind a descriptor.
    fn file_timer(&mut self, number: u64) -> Result<usize> {
        self.file(number)?;
        let file = self.process.descriptors.get(number)?.file;
        Ok(self.files.timers.iter().position(|timer| timer.file == file).ok_or(EINVAL)?)
    }

    fn set_file_timer(&mut self, number: u64, flags: u32, new: u64, old: u64) -> Reply {
        /// No run sees the clock set.
        const CANCEL_ON_SET: u32 = 2;
        let [interval, mut delay] = self.process.memory.read_setting(new, 1)?;
        fail_if(flags & !(ABSOLUTE | CANCEL_ON_SET) != 0, EINVAL)?;
        let (index, now) = (self.file_timer(number)?, self.clock.now());
        let timer = &mut self.files.timers[index];
        if flags & ABSOLUTE != 0 && delay != 0 {
            delay = self.clock.time_until(timer.clock, delay);
            // A periodic one would count all the time since.
            unsupported_if(delay == 0 && interval != 0)?;
            delay = delay.max(1);
        }
        let previous = timer.setting(now);
        *timer = FileTimer::new(timer.file, timer.clock, Countdown::new(now, delay, interval));
        *self.clock.next_check = 0;
        self.process.memory.write_setting(old, previous, 1)
    }

    fn watch_signals(&mut self, number: u64, set: u64, size: u64, flags: u32) -> Reply {
        fail_if(size != 8, EINVAL)?;
        let signals = Object::Signals(self.process.memory.read::<u64>(set)? & !UNBLOCKABLE);
        fail_if(flags & !USUAL_FLAGS != 0, EINVAL)?;
        if number as i32 == -1 {
            return self.add_event_file(signals, Template::Signals, flags);
        }
        fail_if(!matches!(self.file(number)?.object, Object::Signals(_)), EINVAL)?;
        self.open_file(number)?.object = signals;
        self.notify(|file| matches!(file.object, Object::Signals(_)), u32::MAX);
        Ok(u64::from(number as u32))
    }

    /// Makes a pidfd.
    pub fn watch_process(&mut self, id: u64, flags: u32) -> Reply {
        self.add_event_file(Object::Process(id), Template::Process, flags | O_CLOEXEC)
    }
}

/// The `signalfd_siginfo` for a signal that was sent.
fn signal_record(Fault { signal, code, address, value, .. }: Fault) -> Option<[u32; 32]> {
    /// The places of its fields.
    const PROCESS: usize = 3;
    const USER: usize = 4;
    const TIMER: usize = 6;
    const OVERRUNS: usize = 8;
    const STATUS: usize = 10;
    const VALUE: usize = 11;
    let mut record = [0; 32];
    (record[0], record[2]) = (signal, code as u32);
    let [first, second] = if code == SI_TIMER { [TIMER, OVERRUNS] } else { [PROCESS, USER] };
    (record[first], record[second]) = (address as u32, (address >> 32) as u32);
    match code {
        SI_USER | SI_KERNEL | SI_TKILL => {}
        // As an integer, and then as a pointer.
        ..0 => record[VALUE..VALUE + 3].copy_from_slice(&[
            value as u32,
            value as u32,
            (value >> 32) as u32,
        ]),
        _ if signal == SIGCHLD => record[STATUS] = value as u32,
        _ => return None,
    }
    Some(record)
}

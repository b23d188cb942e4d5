//! epoll. As in the kernel, a watch joins its instance's ready list when something happens to its
//! file, and a wait goes through that list in order.

use super::super::Agent;
use super::super::descriptors::{Object, OpenFile};
use super::super::lookup::Specimen;
use super::super::plain::Plain;
use super::super::sys::{
    self, EEXIST, EINVAL, ENOENT, EPERM, O_CLOEXEC, O_RDWR, POLLIN, POLLOUT, nr,
};
use super::poll::{ALWAYS, milliseconds, with_synonyms};
use super::{Arguments, Reply, Stop};
use crate::layout::{MAX_WATCHES, Watch};

const ADD: u32 = 1;
const DELETE: u32 = 2;
const MODIFY: u32 = 3;

const EXCLUSIVE: u32 = 1 << 28;
const ONE_SHOT: u32 = 1 << 30;
const EDGE_TRIGGERED: u32 = 1 << 31;

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct EpollEvent {
    events: u32,
    data: u64,
}

// SAFETY: it is a packed structure of integers.
unsafe impl Plain for EpollEvent {}

impl Agent {
    pub(super) fn epoll_call(&mut self, number: u64, arguments: Arguments) -> Option<Reply> {
        let [first, second, third, fourth, fifth, sixth] = arguments;
        Some(match number {
            nr::EPOLL_CREATE if first as i32 <= 0 => Err(EINVAL.into()),
            nr::EPOLL_CREATE1 if first as u32 & !O_CLOEXEC != 0 => Err(EINVAL.into()),
            nr::EPOLL_CREATE => self.make_epoll(0),
            nr::EPOLL_CREATE1 => self.make_epoll(first as u32),
            nr::EPOLL_CTL => self.change_watch(first, second as u32, third as u32, fourth),
            nr::EPOLL_WAIT => self.epoll(first, second, third, milliseconds(fourth)),
            nr::EPOLL_PWAIT => self.with_mask(fifth, sixth, |agent| {
                agent.epoll(first, second, third, milliseconds(fourth))
            }),
            nr::EPOLL_PWAIT2 => self.read_duration(fourth, 1).and_then(|timeout| {
                self.with_mask(fifth, sixth, |agent| agent.epoll(first, second, third, timeout))
            }),
            _ => return None,
        })
    }

    /// Tells the threads and the watches that wait for `events` on the files that `is_affected`.
    pub fn notify(&mut self, is_affected: impl Fn(&OpenFile) -> bool, events: u32) {
        self.notify_open_files(|_, file| is_affected(file), events);
    }

    /// As `notify`; `is_affected` also gets each file's place in `Files::open`.
    pub fn notify_open_files(&mut self, is_affected: impl Fn(u16, &OpenFile) -> bool, events: u32) {
        for index in 0..self.world.files.watches.len() {
            let files = &mut self.world.files;
            let watch = files.watches[index];
            let Ok(&mut descriptor) = files.descriptor(watch.descriptor.into()) else { continue };
            let file = &files.open[usize::from(descriptor.file)];
            if watch.events & with_synonyms(events) & 0xffff != 0
                && is_affected(descriptor.file, file)
            {
                self.add_to_ready_list(index);
            }
        }
        self.wake_file_waiters();
    }

    fn add_to_ready_list(&mut self, index: usize) {
        let watch = &mut self.world.files.watches[index];
        if watch.ready_order == 0 {
            self.world.state.last_ready_order += 1;
            watch.ready_order = self.world.state.last_ready_order;
        }
    }

    /// Takes over the ready list of the real instance behind the program's `descriptor`.
    pub fn adopt_ready_list(&mut self, descriptor: u32) -> Result<(), Stop> {
        let epoll = self.instance(descriptor.into())?;
        let mut events = [EpollEvent { events: 0, data: 0 }; MAX_WATCHES];
        let arguments = [descriptor.into(), events.as_mut_ptr() as u64, MAX_WATCHES as u64, 0];
        // SAFETY: it writes only `events`.
        let count = unsafe { sys::call(nr::EPOLL_WAIT, arguments) }? as usize;
        for &EpollEvent { data, .. } in &events[..count] {
            for index in 0..self.world.files.watches.len() {
                let watch = self.world.files.watches[index];
                if (watch.epoll, watch.data) == (epoll, data) {
                    self.add_to_ready_list(index);
                }
            }
        }
        Ok(())
    }

    fn make_epoll(&mut self, flags: u32) -> Reply {
        let [real, _] = self.lookups.specimen(Specimen::Epoll)?;
        self.world.files.add(OpenFile::new(Object::Epoll, real, O_RDWR | flags))
    }

    /// The place among the open files of the instance that `descriptor` refers to.
    fn instance(&mut self, descriptor: u64) -> Result<u32, Stop> {
        if self.file(descriptor)?.object != Object::Epoll {
            return Err(EINVAL.into());
        }
        Ok(self.world.files.descriptor(descriptor)?.file.into())
    }

    /// Fails for a file that cannot be watched, or not by us.
    fn check_watchable(&mut self, file: OpenFile) -> Result<(), Stop> {
        match file.object {
            Object::Node(_) | Object::Output(_) | Object::Null | Object::Zeroes => {
                Err(EPERM.into())
            }
            Object::Real | Object::Random => {
                // Deleting a watch that was never added fails in another way if it could have been.
                let [epoll, _] = self.lookups.specimen(Specimen::Epoll)?;
                let arguments = [epoll.into(), DELETE.into(), file.real.into()];
                let is_refused = sys::plain(nr::EPOLL_CTL, arguments) == Err(EPERM);
                Err(if is_refused { EPERM.into() } else { Stop::Unsupported })
            }
            Object::Epoll | Object::Server => Err(Stop::Unsupported),
            _ => Ok(()),
        }
    }

    fn change_watch(&mut self, epoll: u64, operation: u32, descriptor: u32, event: u64) -> Reply {
        let wanted = if operation == DELETE { None } else { Some(self.read::<EpollEvent>(event)?) };
        self.file(epoll)?;
        let file = self.file(descriptor.into())?;
        self.check_watchable(file)?;
        let epoll = self.instance(epoll)?;
        let watches = &mut self.world.files.watches;
        let known = watches.iter().position(|it| (it.epoll, it.descriptor) == (epoll, descriptor));
        let EpollEvent { events, data } = wanted.unwrap_or(EpollEvent { events: 0, data: 0 });
        let is_exclusive =
            (events | known.map_or(0, |index| watches[index].events)) & EXCLUSIVE != 0;
        let may_be_exclusive = EXCLUSIVE | POLLIN | POLLOUT | ALWAYS | EDGE_TRIGGERED;
        let index = match (operation, known) {
            (MODIFY, _) if is_exclusive => return Err(Stop::Unsupported),
            (ADD, _) if events & EXCLUSIVE != 0 && events & !may_be_exclusive != 0 => {
                return Err(Stop::Unsupported);
            }
            (ADD, Some(_)) => return Err(EEXIST.into()),
            (DELETE | MODIFY, None) => return Err(ENOENT.into()),
            (DELETE, Some(index)) => {
                watches.remove(index..index + 1);
                return Ok(0);
            }
            (MODIFY, Some(index)) => index,
            (ADD, None) => {
                watches.push(Watch { epoll, descriptor, events, ready_order: 0, data })?;
                watches.len() - 1
            }
            _ => return Err(EINVAL.into()),
        };
        (watches[index].events, watches[index].data) = (events | ALWAYS, data);
        if self.due(index)? != 0 {
            self.add_to_ready_list(index);
            self.wake_file_waiters();
        }
        Ok(0)
    }

    /// What the watch at `index` has to report.
    fn due(&mut self, index: usize) -> Result<u32, Stop> {
        let Watch { descriptor, events, .. } = self.world.files.watches[index];
        Ok(self.events_of(descriptor.into())?.unwrap_or(0) & events)
    }

    /// The first watch on the ready list of `epoll` whose place in it lies within `orders`.
    fn next_ready(&self, epoll: u32, orders: core::ops::RangeInclusive<u32>) -> Option<usize> {
        let watches = self.world.files.watches.iter().enumerate();
        let ready = watches.filter(|(_, it)| it.epoll == epoll && orders.contains(&it.ready_order));
        ready.min_by_key(|(_, watch)| watch.ready_order).map(|(index, _)| index)
    }

    pub(super) fn has_ready_watch(&mut self, descriptor: u64) -> Result<bool, Stop> {
        let epoll = self.instance(descriptor)?;
        while let Some(index) = self.next_ready(epoll, 1..=u32::MAX) {
            if self.due(index)? != 0 {
                return Ok(true);
            }
            self.world.files.watches[index].ready_order = 0;
        }
        Ok(false)
    }

    fn epoll(&mut self, descriptor: u64, to: u64, most: u64, timeout: Option<u64>) -> Reply {
        const EVENT_SIZE: u64 = size_of::<EpollEvent>() as u64;
        let epoll = self.instance(descriptor)?;
        let most = u64::from(most as u32);
        if !(1..=i32::MAX as u64 / EVENT_SIZE).contains(&most) {
            return Err(EINVAL.into());
        }
        let (mut ready, last) = (0, self.world.state.last_ready_order);
        while let Some(index) = self.next_ready(epoll, 1..=last).filter(|_| ready < most) {
            let events = self.due(index)?;
            let watch = &mut self.world.files.watches[index];
            watch.ready_order = 0;
            if events == 0 {
                continue;
            }
            let event = EpollEvent { events, data: watch.data };
            if watch.events & ONE_SHOT != 0 {
                watch.events &= ONE_SHOT | EDGE_TRIGGERED | EXCLUSIVE;
            } else if watch.events & EDGE_TRIGGERED == 0 {
                self.add_to_ready_list(index);
            }
            self.write(to.wrapping_add(ready * EVENT_SIZE), event).map_err(Stop::unless_error)?;
            ready += 1;
        }
        self.ready_or_wait(ready, timeout)
    }
}

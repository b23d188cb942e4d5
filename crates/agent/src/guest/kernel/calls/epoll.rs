//! epoll. As in the kernel, a watch joins its instance's ready list when something happens to its
//! file, and a wait goes through that list in order.

use super::poll::milliseconds;
use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{ALWAYS, Object, OpenFile, watched_bit};
use crate::guest::linux::Template;
use crate::guest::prelude::*;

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
unsafe impl Pod for EpollEvent {}

impl Kernel {
    pub fn epoll_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, fifth, sixth] = arguments;
        Some(match number {
            nr::EPOLL_CREATE if first as i32 <= 0 => Err(EINVAL.into()),
            nr::EPOLL_CREATE1 if first as u32 & !O_CLOEXEC != 0 => Err(EINVAL.into()),
            nr::EPOLL_CREATE => self.make_epoll(0),
            nr::EPOLL_CREATE1 => self.make_epoll(first as u32),
            nr::EPOLL_CTL => self.change_watch(first, second as u32, third as u32, fourth),
            nr::EPOLL_WAIT => self.epoll(first, second, third, milliseconds(fourth)),
            nr::EPOLL_PWAIT => self.with_mask(fifth, sixth, |kernel| {
                kernel.epoll(first, second, third, milliseconds(fourth))
            }),
            nr::EPOLL_PWAIT2 => self.process.memory.read_duration(fourth, 1).and_then(|timeout| {
                self.with_mask(fifth, sixth, |kernel| kernel.epoll(first, second, third, timeout))
            }),
            _ => return None,
        })
    }

    /// Takes over the ready list of the real instance behind the program's `descriptor`.
    pub fn adopt_ready_list(&mut self, descriptor: u32) -> Result {
        let epoll = self.instance(descriptor.into())?;
        let mut events = [EpollEvent { events: 0, data: 0 }; MAX_WATCHES];
        let arguments = [descriptor.into(), events.as_mut_ptr() as u64, MAX_WATCHES as u64, 0];
        // SAFETY: it writes only `events`.
        let count = unsafe { sys::call(nr::EPOLL_WAIT, arguments) }? as usize;
        for &EpollEvent { data, .. } in &events[..count] {
            for index in 0..self.files.watches.len() {
                let watch = self.files.watches[index];
                if (watch.epoll, watch.data) == (epoll, data) {
                    self.files.add_to_ready_list(index);
                }
            }
        }
        Ok(())
    }

    fn make_epoll(&mut self, flags: u32) -> Reply {
        let [real, _] = self.real.template(Template::Epoll)?;
        self.add_file(OpenFile::new(Object::Epoll, real, O_RDWR | flags))
    }

    /// The place among the open files of the instance that `descriptor` refers to.
    fn instance(&mut self, descriptor: u64) -> Result<u32> {
        fail_if(self.file(descriptor)?.object != Object::Epoll, EINVAL)?;
        Ok(self.process.descriptors.get(descriptor)?.file.into())
    }

    /// Fails for a file that cannot be watched, or not by us.
    fn check_watchable(&mut self, file: OpenFile) -> Result {
        match file.object {
            Object::Node(_) | Object::Output(_) | Object::Null | Object::Zeroes => {
                Err(EPERM.into())
            }
            Object::Full | Object::ProcFolder | Object::ProcText(_) => Err(EPERM.into()),
            Object::Real | Object::Random => {
                // Deleting a watch that was never added fails in another way if it could have been.
                let [epoll, _] = self.real.template(Template::Epoll)?;
                let arguments = [epoll.into(), DELETE.into(), file.real.into()];
                let is_refused = sys::simple(nr::EPOLL_CTL, arguments) == Err(EPERM);
                Err(if is_refused { EPERM.into() } else { Stop::Unsupported })
            }
            Object::Epoll => Err(Stop::Unsupported),
            _ => Ok(()),
        }
    }

    pub fn change_watch(
        &mut self,
        epoll: u64,
        operation: u32,
        descriptor: u32,
        event: u64,
    ) -> Reply {
        let EpollEvent { events, data } =
            if operation == DELETE { pod::zeroed() } else { self.process.memory.read(event)? };
        self.file(epoll)?;
        let file = self.file(descriptor.into())?;
        self.check_watchable(file)?;
        let epoll = self.instance(epoll)?;
        let (watches, file) =
            (&mut self.files.watches, self.process.descriptors.get(descriptor.into())?.file.into());
        let known = watches
            .iter()
            .position(|it| (it.epoll, it.descriptor, it.file) == (epoll, descriptor, file));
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
                watches.push(Watch { epoll, descriptor, file, events, ready_order: 0, data })?;
                watches.len() - 1
            }
            _ => return Err(EINVAL.into()),
        };
        (watches[index].events, watches[index].data) = (events | ALWAYS, data);
        if self.due(index)? != 0 {
            self.files.add_to_ready_list(index);
            self.process.wake_file_waiters(watched_bit(epoll as u16));
        }
        Ok(0)
    }

    /// What the watch at `index` has to report.
    fn due(&mut self, index: usize) -> Result<u32> {
        let Watch { file, events, .. } = self.files.watches[index];
        Ok(self.events_of_file(file as u16)? & events)
    }

    /// Whether the instance at this place among the open files has anything to report.
    pub fn has_ready_watch(&mut self, epoll: u32) -> Result<bool> {
        while let Some(index) = self.files.next_ready(epoll, 1..=u32::MAX) {
            if self.due(index)? != 0 {
                return Ok(true);
            }
            self.files.watches[index].ready_order = 0;
        }
        Ok(false)
    }

    fn epoll(&mut self, descriptor: u64, to: u64, limit: u64, timeout: Option<u64>) -> Reply {
        const EVENT_SIZE: u64 = size_of::<EpollEvent>() as u64;
        let epoll = self.instance(descriptor)?;
        let limit = u64::from(limit as u32);
        fail_if(!(1..=i32::MAX as u64 / EVENT_SIZE).contains(&limit), EINVAL)?;
        let (mut ready, last) = (0, self.files.last_ready_order);
        while let Some(index) = self.files.next_ready(epoll, 1..=last).filter(|_| ready < limit) {
            let events = self.due(index)?;
            let watch = &mut self.files.watches[index];
            watch.ready_order = 0;
            if events == 0 {
                continue;
            }
            let event = EpollEvent { events, data: watch.data };
            if watch.events & ONE_SHOT != 0 {
                watch.events &= ONE_SHOT | EDGE_TRIGGERED | EXCLUSIVE;
            } else if watch.events & EDGE_TRIGGERED == 0 {
                self.files.add_to_ready_list(index);
            }
            let at = to.wrapping_add(ready * EVENT_SIZE);
            self.process.memory.write(at, event).map_err(Stop::unless_error)?;
            ready += 1;
        }
        self.ready_or_wait(ready, timeout)
    }
}

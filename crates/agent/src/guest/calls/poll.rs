//! Waiting for descriptors: `poll`, `select` and `epoll`.

use super::super::Agent;
use super::super::files::{Object, OpenFile};
use super::super::network::Peer;
use super::super::plain::Plain;
use super::super::sys::{
    EEXIST, EINVAL, ENOENT, EPERM, O_CLOEXEC, O_RDWR, POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT,
    nr,
};
use super::super::threads::Wait;
use super::{Arguments, Reply, Stop};
use crate::layout::{MAX_DESCRIPTORS, Watch};

const ONE_SHOT: u32 = 1 << 30;
const EDGE_TRIGGERED: u32 = 1 << 31;
/// Reported whether or not they were asked for.
const ALWAYS: u32 = POLLERR | POLLHUP | POLLNVAL;

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct EpollEvent {
    events: u32,
    data: u64,
}

// SAFETY: it is a packed structure of integers.
unsafe impl Plain for EpollEvent {}

fn milliseconds(timeout: u64) -> Option<u64> {
    u64::try_from(timeout as i32).ok().map(|milliseconds| milliseconds * 1_000_000)
}

impl Agent {
    pub(super) fn poll_call(&mut self, number: u64, arguments: Arguments) -> Option<Reply> {
        let [first, second, third, fourth, fifth, sixth] = arguments;
        let sets = [second, third, fourth];
        Some(match number {
            nr::POLL => self.poll(first, second, milliseconds(third)),
            nr::PPOLL => {
                self.timeout_and_mask(third, fourth).and_then(|time| self.poll(first, second, time))
            }
            nr::SELECT => {
                self.read_duration(fifth, 1000).and_then(|time| self.select(first, sets, time))
            }
            nr::PSELECT6 => self.read_optional(sixth).and_then(|mask| {
                let timeout = self.timeout_and_mask(fifth, mask.unwrap_or(0))?;
                self.select(first, sets, timeout)
            }),
            nr::EPOLL_CREATE => self.make_epoll(0),
            nr::EPOLL_CREATE1 => self.make_epoll(first as u32 & O_CLOEXEC),
            nr::EPOLL_CTL => self.change_watch(first, second as u32, third as u32, fourth),
            nr::EPOLL_WAIT => self.epoll(first, second, third, milliseconds(fourth)),
            nr::EPOLL_PWAIT => self
                .block_during_call(fifth)
                .and_then(|()| self.epoll(first, second, third, milliseconds(fourth))),
            nr::EPOLL_PWAIT2 => self
                .timeout_and_mask(fourth, fifth)
                .and_then(|time| self.epoll(first, second, third, time)),
            _ => return None,
        })
    }

    /// The poll bits of an open file. Writing never has to wait.
    pub(super) fn readiness(&mut self, file: OpenFile) -> u32 {
        let bit_if = |condition: bool, bit: u32| if condition { bit } else { 0 };
        match file.object {
            Object::Pipe { from, to } => {
                let is_writer = |other: &mut OpenFile| {
                    from.is_some() && matches!(other.object, Object::Pipe { to, .. } if to == from)
                };
                let has_writer = self.world.files.in_use().any(is_writer);
                let has_bytes = from.is_some_and(|node| self.node_size(node) > 0);
                let is_at_end = from.is_some() && !has_writer;
                bit_if(has_bytes, POLLIN)
                    | bit_if(is_at_end, POLLHUP)
                    | bit_if(to.is_some(), POLLOUT)
            }
            Object::Counter { value, .. } => bit_if(value > 0, POLLIN) | POLLOUT,
            Object::Listener => bit_if(self.world.state.network.peer == Peer::Connecting, POLLIN),
            Object::Stream | Object::Datagrams => self.network_events(file.object) | POLLOUT,
            Object::Epoll => 0,
            Object::Silent | Object::Unconnected { is_stream: false } => POLLOUT,
            Object::Unconnected { is_stream: true } => POLLOUT | POLLHUP,
            _ => POLLIN | POLLOUT,
        }
    }

    fn events_of(&mut self, descriptor: u64) -> u32 {
        const NORMAL_DATA: [(u32, u32); 2] = [(POLLIN, 0x40), (POLLOUT, 0x100)];
        let Ok(&mut file) = self.world.files.get(descriptor) else { return POLLNVAL };
        let mut events = self.readiness(file);
        if file.object == Object::Epoll {
            let epoll = self.world.files.descriptor(descriptor).map_or(0, |own| own.file.into());
            let watches = 0..self.world.files.watches.len();
            events = if watches.into_iter().any(|index| self.due(epoll, index).is_some()) {
                POLLIN
            } else {
                0
            };
        }
        NORMAL_DATA
            .iter()
            .filter(|pair| events & pair.0 != 0)
            .fold(events, |all, pair| all | pair.1)
    }

    fn timeout_and_mask(&mut self, timeout: u64, mask: u64) -> Result<Option<u64>, Stop> {
        self.block_during_call(mask)?;
        self.read_duration(timeout, 1)
    }

    /// Returns `ready`, or if that is 0 waits.
    fn ready_or_wait(&mut self, ready: u64, timeout: Option<u64>) -> Reply {
        if ready == 0 {
            if timeout == Some(0) {
                self.note_network_miss();
            }
            self.wait(Wait::Files, timeout)?;
        }
        Ok(ready)
    }

    fn poll(&mut self, array: u64, count: u64, timeout: Option<u64>) -> Reply {
        let mut ready = 0;
        for entry in (0..u64::from(count as u32)).map(|index| array.wrapping_add(index * 8)) {
            let [descriptor, wanted]: [u32; 2] = self.read(entry)?;
            let events =
                if (descriptor as i32) < 0 { 0 } else { self.events_of(descriptor.into()) };
            let events = events & (wanted & 0xffff | ALWAYS);
            self.write(entry + 6, events as u16)?;
            ready += u64::from(events != 0);
        }
        self.ready_or_wait(ready, timeout)
    }

    fn select(&mut self, count: u64, sets: [u64; 3], timeout: Option<u64>) -> Reply {
        const MEANING: [u32; 3] = [POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, 0];
        let count = usize::try_from(count as i32).map_err(|_| EINVAL)?.min(MAX_DESCRIPTORS);
        let length = count.div_ceil(64) * 8;
        let mut results = [[0_u8; MAX_DESCRIPTORS / 8]; 3];
        let mut ready = 0;
        for which in (0..3).filter(|&which| sets[which] != 0) {
            let mut wanted = [0; MAX_DESCRIPTORS / 8];
            wanted[..length].copy_from_slice(self.bytes(sets[which], length as u64)?);
            for descriptor in
                (0..count).filter(|number| wanted[number / 8] >> (number % 8) & 1 != 0)
            {
                self.world.files.get(descriptor as u64)?;
                if self.events_of(descriptor as u64) & MEANING[which] != 0 {
                    results[which][descriptor / 8] |= 1 << (descriptor % 8);
                    ready += 1;
                }
            }
        }
        self.ready_or_wait(ready, timeout)?;
        for (set, result) in sets.into_iter().zip(results).filter(|(set, _)| *set != 0) {
            self.write_bytes(set, &result[..length])?;
        }
        Ok(ready)
    }

    fn make_epoll(&mut self, flags: u32) -> Reply {
        Ok(self.world.files.add(OpenFile::new(Object::Epoll, None, O_RDWR | flags))?)
    }

    /// The place among the open files of the instance that `descriptor` refers to.
    fn instance(&mut self, descriptor: u64) -> Result<u32, Stop> {
        if self.world.files.get(descriptor)?.object != Object::Epoll {
            return Err(EINVAL.into());
        }
        Ok(self.world.files.descriptor(descriptor)?.file.into())
    }

    fn change_watch(&mut self, epoll: u64, operation: u32, descriptor: u32, event: u64) -> Reply {
        const ADD: u32 = 1;
        const DELETE: u32 = 2;
        const MODIFY: u32 = 3;
        let epoll = self.instance(epoll)?;
        match self.world.files.get(descriptor.into())?.object {
            Object::Real | Object::Node(_) | Object::Null | Object::Output(_) => {
                return Err(EPERM.into());
            }
            Object::Epoll => return Err(Stop::Unsupported),
            _ => {}
        }
        let mut watches = self.world.files.watches.iter();
        let known =
            watches.position(|watch| (watch.epoll, watch.descriptor) == (epoll, descriptor));
        match (operation, known) {
            (ADD, Some(_)) => return Err(EEXIST.into()),
            (DELETE | MODIFY, None) => return Err(ENOENT.into()),
            (DELETE | MODIFY, Some(index)) => self.world.files.watches.remove(index..index + 1),
            (ADD, None) => {}
            _ => return Err(EINVAL.into()),
        }
        if operation != DELETE {
            let EpollEvent { events, data } = self.read(event)?;
            let watch =
                Watch { epoll, descriptor, events: events | ALWAYS, reported: u32::MAX, data };
            self.world.files.watches.push(watch)?;
            self.wake_file_waiters();
        }
        Ok(0)
    }

    /// What the watch at `index` has to report to `epoll`, with its file's count of changes.
    fn due(&mut self, epoll: u32, index: usize) -> Option<(u32, u32)> {
        let watch = Some(self.world.files.watches[index]).filter(|watch| watch.epoll == epoll)?;
        let file = *self.world.files.get(watch.descriptor.into()).ok()?;
        let events = self.readiness(file) & watch.events;
        let changes = self.world.files.get(watch.descriptor.into()).ok()?.changes;
        let is_old = watch.events & EDGE_TRIGGERED != 0 && watch.reported == changes;
        (events != 0 && !is_old).then_some((events, changes))
    }

    fn epoll(&mut self, descriptor: u64, to: u64, most: u64, timeout: Option<u64>) -> Reply {
        let epoll = self.instance(descriptor)?;
        let most = u64::try_from(most as i32).ok().filter(|&most| most > 0).ok_or(EINVAL)?;
        let mut ready = 0;
        for index in 0..self.world.files.watches.len() {
            let Some((events, changes)) = self.due(epoll, index).filter(|_| ready < most) else {
                continue;
            };
            let watch = &mut self.world.files.watches[index];
            watch.reported = changes;
            if watch.events & ONE_SHOT != 0 {
                watch.events = 0;
            }
            let event = EpollEvent { events, data: watch.data };
            self.write(to.wrapping_add(ready * size_of::<EpollEvent>() as u64), event)?;
            ready += 1;
        }
        self.ready_or_wait(ready, timeout)
    }
}

//! Taking over the descriptors that the process has at the snapshot, each with its state.
//!
//! One whose state cannot be taken over whole becomes opaque, and a run that uses it is handed over.

use super::Agent;
use super::calls::Stop;
use super::descriptors::{Object, OpenFile, SocketKind};
use super::files::{Backing, INPUT};
use super::input_socket::{InputSocket, SocketAddress};
use super::lookup::Path;
use super::network::Peer;
use super::pipes::capacity_of;
use super::sys::{
    self, O_ACCMODE, O_ASYNC, O_CLOEXEC, O_DIRECT, O_PATH, O_RDONLY, O_RDWR, POLLERR, POLLHUP,
    POLLIN, POLLPRI, POLLRDHUP, S_IFCHR, S_IFDIR, S_IFIFO, S_IFREG, S_IFSOCK, SOCKET_LEVEL, Stat,
    nr,
};
use crate::layout::{DescriptorKind, DescriptorSetup, MAX_PATH, Watch};

impl Agent {
    pub fn adopt_files(&mut self) -> Result<(), Stop> {
        let mut folder = [0; MAX_PATH];
        let length = sys::fill(nr::GETCWD, [], &mut folder)?;
        self.world.files.working_folder.extend(&folder[..length as usize - 1])?;
        self.adopt_input()?;

        let count = self.host.setup.descriptor_count as usize;
        // Taking over pipes and counters empties the real ones, so what is ready is asked first.
        for step in [Self::adopt_descriptor, Self::adopt_watches, Self::adopt_contents] {
            (0..count).try_for_each(|index| step(self, self.host.setup.descriptors[index]))?;
        }
        if self.world.state.network.is_present() {
            let is_input =
                |file: &OpenFile| file.object.is_input_socket() || file.object == Object::Listener;
            self.notify(is_input, POLLIN);
        }
        Ok(())
    }

    fn adopt_input(&mut self) -> Result<(), Stop> {
        let path = self.host.setup.input_path.split(|&byte| byte == 0).next().unwrap_or_default();
        let real = self.lookups.open(&Path::new(path)?)?;
        let mut stat = sys::fstat(real.into())?;
        if self.host.setup.date != 0 {
            stat.times[2] = [self.host.setup.date, 0];
        }
        self.world.files.add_node(stat, Backing::Input, real)?;
        // Paths are looked up by what they resolve to.
        let resolved = Path::behind(real).or_else(|_| Path::new(path))?;
        Ok(self.world.files.set_name(resolved.text(), Some(INPUT), None)?)
    }

    fn adopt_descriptor(&mut self, given: DescriptorSetup) -> Result<(), Stop> {
        let DescriptorSetup { number, same_as, flags, offset, locks, .. } = given;
        if same_as != number {
            let mut descriptor = *self.world.files.descriptor(same_as.into())?;
            descriptor.close_on_exec = flags & O_CLOEXEC != 0;
            return self.world.files.assign(number as usize, descriptor).map(drop);
        }
        let stat = sys::fstat(number.into())?;
        let option = |name| sys::socket_option(number, name).map(|value| value.0[0] as u16);
        let socket = match stat.kind() {
            S_IFSOCK if flags & O_PATH == 0 => {
                Some(SocketKind(option(sys::SO_DOMAIN)?, option(sys::SO_TYPE)?))
            }
            _ => None,
        };
        // These would raise signals, or need aligned buffers.
        let is_usual = flags & (O_ASYNC | O_DIRECT) == 0;
        let object =
            self.adopt_object(given, stat).ok().filter(|_| is_usual).unwrap_or(Object::Opaque);
        let file =
            OpenFile { offset, socket, locks: locks as u8, ..OpenFile::new(object, number, flags) };
        self.world.files.add_as(number as usize, file).map(drop)
    }

    fn adopt_object(&mut self, given: DescriptorSetup, stat: Stat) -> Result<Object, Stop> {
        let DescriptorSetup { number, flags, value, .. } = given;
        let kind = DescriptorKind::from_code(given.kind).ok_or(Stop::Unsupported)?;
        Ok(match kind {
            DescriptorKind::Input => Object::Node(INPUT),
            DescriptorKind::Output => {
                let stream = value as usize % 2;
                let times = if self.host.setup.date == 0 {
                    stat.times
                } else {
                    [[self.host.setup.date, 0]; 3]
                };
                self.machine.outputs[stream] = Some(Stat { times, ..stat });
                self.world.files.output_sizes[stream] = stat.size;
                Object::Output(stream as u8)
            }
            DescriptorKind::File => self.adopt_file(number, flags, stat)?,
            DescriptorKind::Pipe => {
                self.machine.disturbances.other_processes |= self.has_helpers();
                self.adopt_channel(number, flags, stat, value)?
            }
            DescriptorKind::Counter => {
                self.machine.disturbances.other_processes |= self.has_helpers();
                Object::Counter { value, is_semaphore: false }
            }
            DescriptorKind::Epoll => Object::Epoll,
            DescriptorKind::Listener | DescriptorKind::Stream | DescriptorKind::Datagrams => {
                self.machine.input_socket = InputSocket::describe(number)?;
                let (object, peer) = match kind {
                    DescriptorKind::Listener => (Object::Listener, Peer::Connecting),
                    DescriptorKind::Stream => (Object::Stream, Peer::Connected),
                    _ => (Object::Datagrams, Peer::Connected),
                };
                self.world.state.network.peer = peer;
                object
            }
            DescriptorKind::Silent | DescriptorKind::Signals | DescriptorKind::FileChanges => {
                let is_connected = SocketAddress::of(number, nr::GETPEERNAME).is_ok();
                let may_hear_others = self.has_helpers() || is_connected && !self.machine.is_alone;
                let disturbances = &mut self.machine.disturbances;
                disturbances.signals |= kind == DescriptorKind::Signals;
                disturbances.file_changes |= kind == DescriptorKind::FileChanges;
                disturbances.other_processes |= may_hear_others;
                self.note_timer(sys::fetch(nr::TIMERFD_GETTIME, [number.into()]), 1);
                match sys::poll(number)? {
                    events if events & (POLLIN | POLLPRI | POLLERR) == 0 => Object::Silent(events),
                    _ => Object::Opaque,
                }
            }
            DescriptorKind::Server => Object::Server,
            DescriptorKind::Opaque => Object::Opaque,
        })
    }

    /// Whether it has children, which may have inherited any of its descriptors.
    fn has_helpers(&self) -> bool {
        self.machine.has_children && !self.machine.is_windows
    }

    /// What stands for the file, folder or device behind the real descriptor `number`.
    pub fn adopt_file(&mut self, number: u32, flags: u32, stat: Stat) -> Result<Object, Stop> {
        /// A file in memory has at least the seal that forbids further ones, or none.
        const HARMLESS_SEALS: u64 = 1;
        let is_sealed = sys::query(number, sys::F_GET_SEALS).is_ok_and(|it| it > HARMLESS_SEALS);
        Ok(match (stat.kind(), self.world.files.node_for(stat.identity())) {
            (S_IFCHR, _) => Object::device(&stat).unwrap_or(Object::Opaque),
            (S_IFREG, Some(node)) => Object::Node(node),
            (S_IFREG | S_IFDIR, _) if flags & O_ACCMODE == O_RDONLY => Object::Real,
            (S_IFREG, None) if !is_sealed => {
                let readable = self.lookups.open(&Path::of_descriptor(number)?)?;
                Object::Node(self.import(stat, readable)?)
            }
            _ => Object::Opaque,
        })
    }

    /// An end of a pipe, or of a pair of sockets whose `other` end has this inode number.
    fn adopt_channel(
        &mut self,
        number: u32,
        flags: u32,
        stat: Stat,
        other: u64,
    ) -> Result<Object, Stop> {
        /// `SO_PASSCRED` and `SO_RCVTIMEO`.
        const NOT_MODELLED: [(u32, u32); 2] = [(SOCKET_LEVEL, 16), (SOCKET_LEVEL, 20)];
        let mut node_of = |inode| match self.world.files.node_for((stat.device, inode)) {
            Some(node) => Ok(node),
            None => {
                self.world.files.add_node(Stat { inode, size: 0, ..stat }, Backing::Own, number)
            }
        };
        let (from, to) = (node_of(stat.inode)?, node_of(other)?);
        self.world.files.node(to).queue.capacity = capacity_of(number, &stat)?;
        if stat.kind() == S_IFIFO {
            return Ok(if flags & O_ACCMODE == O_RDWR {
                Object::Opaque
            } else {
                Object::Pipe(from)
            });
        }
        let is_set =
            |option| sys::socket_option(number, option).is_ok_and(|it| it.0[..4] != [0; 4]);
        let is_shut = sys::poll(number)? & (POLLHUP | POLLRDHUP) != 0;
        Ok(if is_shut || NOT_MODELLED.into_iter().any(is_set) {
            Object::Opaque
        } else {
            Object::Pair { from, to }
        })
    }

    fn adopt_watches(&mut self, given: DescriptorSetup) -> Result<(), Stop> {
        let own = u64::from(given.number);
        if given.same_as != given.number || self.world.files.get(own)?.object != Object::Epoll {
            return Ok(());
        }
        let epoll = self.world.files.descriptor(own)?.file.into();
        let count = self.host.setup.watch_count as usize;
        for &watch in self.host.setup.watches[..count].iter().filter(|it| it.epoll == given.number)
        {
            let files = &mut self.world.files;
            match files.get(watch.descriptor.into()).map(|file| file.object) {
                Ok(Object::Opaque | Object::Epoll | Object::Real | Object::Random) | Err(_) => {
                    files.get(own)?.object = Object::Opaque;
                    return Ok(());
                }
                Ok(_) => files.watches.push(Watch { epoll, ..watch })?,
            }
        }
        self.adopt_ready_list(given.number)
    }

    /// Takes over what a pipe or a pair holds, and finds out whether a counter is a semaphore.
    fn adopt_contents(&mut self, given: DescriptorSetup) -> Result<(), Stop> {
        let file = self.world.files.get(given.number.into())?;
        let may_read = file.may_read();
        match &mut file.object {
            _ if given.same_as != given.number => {}
            &mut (Object::Pipe(node) | Object::Pair { from: node, .. }) if may_read => {
                self.adopt_queued_bytes(node, given.number)?;
            }
            Object::Counter { value, is_semaphore } => {
                // Not every kernel tells, but from two or more a semaphore gives only one.
                let added = 2_u64.saturating_sub(*value);
                sys::plain(nr::WRITE, [given.number.into(), &raw const added as u64, 8])?;
                *is_semaphore = sys::fetch::<u64, _>(nr::READ, [given.number.into()])? == 1;
            }
            _ => {}
        }
        Ok(())
    }

    /// Takes note of a timer that is not modelled, given what the kernel says of it in `unit`s.
    pub fn note_timer(&mut self, setting: Result<[[u64; 2]; 2], sys::Errno>, unit: u64) {
        if let Ok([_, [seconds, part]]) = setting
            && (seconds, part) != (0, 0)
        {
            let left = seconds.saturating_mul(sys::SECOND).saturating_add(part * unit);
            self.machine.disturbances.timer = self.machine.disturbances.timer.min(left);
        }
    }
}

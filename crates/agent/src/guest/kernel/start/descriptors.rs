//! Taking over the descriptors that the process has at the snapshot, each with its state.
//!
//! One whose state cannot be taken over whole becomes opaque, and a run that uses it is handed
//! over.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Backing, INPUT, Object, OpenFile, SocketKind, capacity_of};
use crate::guest::kernel::net::peer::PeerState;
use crate::guest::linux::{InputSocket, Path, SocketAddress};
use crate::guest::prelude::*;

impl Kernel {
    pub fn adopt_files(&mut self) -> Result {
        self.adopt_input()?;
        let count = Host.setup.descriptor_count as usize;
        // Taking over pipes and counters empties the real ones, so what is ready is asked first.
        for step in [Self::adopt_descriptor, Self::adopt_watches, Self::adopt_contents] {
            (0..count).try_for_each(|index| step(self, Host.setup.descriptors[index]))?;
        }
        if self.network.is_present() {
            let is_input =
                |file: &OpenFile| file.object.is_input_socket() || file.object == Object::Listener;
            self.notify(is_input, POLLIN);
        }
        Ok(())
    }

    fn adopt_input(&mut self) -> Result {
        let setup = &Host.setup;
        let path = setup.input_path();
        let real = self.real.open(&Path::new(path)?)?;
        let mut stat = sys::fstat(real.into())?;
        if Host.setup.date != 0 {
            stat.times[2] = [Host.setup.date, 0];
        }
        self.files.add_node(stat, Backing::Input, real)?;
        // Paths are looked up by what they resolve to.
        let resolved = Path::behind(real).or_else(|_| Path::new(path))?;
        Ok(self.files.set_name(resolved.text(), Some(INPUT), None)?)
    }

    fn adopt_descriptor(&mut self, given: DescriptorSetup) -> Result {
        let DescriptorSetup { number, same_as, flags, offset, locks, .. } = given;
        if same_as != number {
            let mut descriptor = *self.process.descriptors.get(same_as.into())?;
            descriptor.close_on_exec = flags & O_CLOEXEC != 0;
            return self.assign_descriptor(number as usize, descriptor).map(drop);
        }
        let stat = sys::fstat(number.into())?;
        let option = |name| sys::socket_option(number, name).map(|value| value.0[0] as u16);
        let socket = match stat.kind() {
            S_IFSOCK if flags & O_PATH == 0 => {
                Some(SocketKind(option(SO_DOMAIN)?, option(SO_TYPE)?))
            }
            _ => None,
        };
        // These would raise signals, or need aligned buffers.
        let is_usual = flags & (O_ASYNC | O_DIRECT) == 0;
        let object =
            self.adopt_object(given, stat).ok().filter(|_| is_usual).unwrap_or(Object::Opaque);
        let file =
            OpenFile { offset, socket, locks: locks as u8, ..OpenFile::new(object, number, flags) };
        self.add_file_as(number as usize, file).map(drop)
    }

    /// Fails for what has to be opaque.
    fn adopt_object(&mut self, given: DescriptorSetup, stat: Stat) -> Result<Object> {
        let DescriptorSetup { number, flags, value, .. } = given;
        let kind = DescriptorKind::from_code(given.kind).ok_or(Stop::Unsupported)?;
        Ok(match kind {
            DescriptorKind::Input => Object::Node(INPUT),
            DescriptorKind::Output => {
                let stream = value as usize % 2;
                let times =
                    if Host.setup.date == 0 { stat.times } else { [[Host.setup.date, 0]; 3] };
                self.machine.outputs[stream] = Some(Stat { times, ..stat });
                self.files.output_sizes[stream] = stat.size;
                Object::Output(stream as u8)
            }
            DescriptorKind::File => self.adopt_file(number, flags, stat)?,
            DescriptorKind::Pipe => {
                self.machine.event_sources.other_processes |= self.has_helpers();
                self.adopt_channel(number, flags, stat, value)?
            }
            DescriptorKind::Counter => {
                self.machine.event_sources.other_processes |= self.has_helpers();
                Object::Counter { value, is_semaphore: false }
            }
            DescriptorKind::Epoll => Object::Epoll,
            DescriptorKind::Listener | DescriptorKind::Stream | DescriptorKind::Datagrams => {
                self.machine.input_socket = InputSocket::describe(number)?;
                let (object, peer) = match kind {
                    DescriptorKind::Listener => (Object::Listener, PeerState::Connecting),
                    DescriptorKind::Stream => (Object::Stream, PeerState::Connected),
                    _ => (Object::Datagrams, PeerState::Connected),
                };
                self.network.peer = peer;
                object
            }
            DescriptorKind::Silent | DescriptorKind::Signals | DescriptorKind::FileChanges => {
                let is_connected = SocketAddress::of(number, nr::GETPEERNAME).is_ok();
                let may_hear_others = self.has_helpers() || is_connected && !self.process.is_alone;
                let sources = &mut self.machine.event_sources;
                sources.signals |= kind == DescriptorKind::Signals;
                sources.file_changes |= kind == DescriptorKind::FileChanges;
                sources.other_processes |= may_hear_others;
                self.clock.note_timer(sys::fetch(nr::TIMERFD_GETTIME, [number.into()]), 1);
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
        self.process.has_children && Host.setup.is_windows == 0
    }

    /// What stands for the file, folder or device behind the real descriptor `number`.
    pub fn adopt_file(&mut self, number: u32, flags: u32, stat: Stat) -> Result<Object> {
        /// A file in memory has at least the seal that forbids further ones, or none.
        const HARMLESS_SEALS: u64 = 1;
        let is_sealed = sys::query(number, F_GET_SEALS).is_ok_and(|it| it > HARMLESS_SEALS);
        Ok(match (stat.kind(), self.files.node_for(stat.identity())) {
            (S_IFCHR, _) => Object::device(&stat).unwrap_or(Object::Opaque),
            (S_IFREG, Some(node)) => Object::Node(node),
            (S_IFREG | S_IFDIR, _) if flags & O_ACCMODE == O_RDONLY => Object::Real,
            (S_IFREG, None) if !is_sealed => {
                let readable = self.real.open(&Path::of_descriptor(number)?)?;
                Object::Node(self.import(stat, readable)?)
            }
            _ => Object::Opaque,
        })
    }

    /// An end of a pipe, or of a pair of sockets whose `other` end has this inode number.
    fn adopt_channel(&mut self, number: u32, flags: u32, stat: Stat, other: u64) -> Result<Object> {
        const NOT_MODELLED: [(u32, u32); 2] = [SO_PASSCRED, SO_RCVTIMEO];
        let mut node_of = |inode| match self.files.node_for((stat.device, inode)) {
            Some(node) => Ok(node),
            None => self.files.add_node(Stat { inode, size: 0, ..stat }, Backing::Own, number),
        };
        let (from, to) = (node_of(stat.inode)?, node_of(other)?);
        self.files.node(to).queue.capacity = capacity_of(number, &stat)?;
        if stat.kind() == S_IFIFO {
            unsupported_if(flags & O_ACCMODE == O_RDWR)?;
            return Ok(Object::Pipe(from));
        }
        let is_set =
            |option| sys::socket_option(number, option).is_ok_and(|it| it.0[..4] != [0; 4]);
        let is_shut = sys::poll(number)? & (POLLHUP | POLLRDHUP) != 0;
        unsupported_if(is_shut || NOT_MODELLED.into_iter().any(is_set))?;
        Ok(Object::Pair { from, to })
    }

    fn adopt_watches(&mut self, given: DescriptorSetup) -> Result {
        let own = u64::from(given.number);
        if given.same_as != given.number || self.open_file(own)?.object != Object::Epoll {
            return Ok(());
        }
        let epoll = self.process.descriptors.get(own)?.file.into();
        let count = Host.setup.watch_count as usize;
        for &watch in Host.setup.watches[..count].iter().filter(|it| it.epoll == given.number) {
            match self.open_file(watch.descriptor.into()).map(|file| file.object) {
                Ok(Object::Opaque | Object::Epoll | Object::Real | Object::Random) | Err(_) => {
                    self.open_file(own)?.object = Object::Opaque;
                    return Ok(());
                }
                Ok(_) => self.files.watches.push(Watch { epoll, ..watch })?,
            }
        }
        self.adopt_ready_list(given.number)
    }

    /// Takes over what a pipe or a pair holds, and finds out whether a counter is a semaphore.
    fn adopt_contents(&mut self, given: DescriptorSetup) -> Result {
        let file = self.open_file(given.number.into())?;
        let may_read = file.may_read();
        match &mut file.object {
            _ if given.same_as != given.number => {}
            &mut (Object::Pipe(node) | Object::Pair { from: node, .. }) if may_read => {
                self.files.adopt_queued_bytes(node, given.number)?;
            }
            Object::Counter { value, is_semaphore } => {
                // Not every kernel tells, but from two or more a semaphore gives only one.
                let added = 2_u64.saturating_sub(*value);
                sys::simple(nr::WRITE, [given.number.into(), &raw const added as u64, 8])?;
                *is_semaphore = sys::fetch::<u64, _>(nr::READ, [given.number.into()])? == 1;
            }
            _ => {}
        }
        Ok(())
    }
}

//! Taking over the descriptors that the process has at the snapshot, each with its state.
//!
//! One whose state cannot be taken over whole becomes opaque, and a run that uses it is handed
//! over.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::clock::Clock;
use crate::guest::kernel::fs::{
    Backing, FileTimer, INPUT, Lock, LockOwner, Object, OpenFile, SocketKind,
};
use crate::guest::kernel::net::peer::Medium;
use crate::guest::kernel::timers::as_countdown;
use crate::guest::linux::{InputSocket, RealFile, SocketAddress};
use crate::guest::prelude::*;
use crate::guest::process::Folder;

impl Kernel {
    pub fn adopt_files(&mut self) -> Result {
        let count = Host.setup.descriptor_count as usize;
        // A pipe's bytes are copied to a second descriptor.
        self.real.claim_descriptors(self.process.descriptors.limit, 2 * count);
        self.adopt_credentials()?;
        self.adopt_folders()?;
        self.adopt_input()?;
        // Taking over pipes and counters empties the real ones, so what is ready is asked first.
        for step in [
            Self::adopt_descriptor,
            Self::hide_other_ends,
            Self::adopt_watches,
            Self::adopt_contents,
        ] {
            (0..count).try_for_each(|index| step(self, Host.setup.descriptors[index]))?;
        }
        self.adopt_locks()?;
        let is_ready = |file: &OpenFile| {
            file.object.is_input_socket()
                || matches!(file.object, Object::Listener | Object::InputPipe)
        };
        self.notify(is_ready, POLLIN);
        Ok(())
    }

    fn adopt_folders(&mut self) -> Result {
        self.real.adopt_root()?;
        let mut path = [0; MAX_PATH];
        let named = sys::fill(nr::GETCWD, [], &mut path).ok();
        let named = named.and_then(|length| self.real.at_path(&path[..length as usize - 1]));
        // It may be deleted, or lie below a folder that the program may not search.
        let working_folder = named.or_else(|| {
            let flags = (O_PATH | O_DIRECTORY).into();
            let real = sys::simple(nr::OPENAT, [AT_FDCWD, c".".as_ptr() as u64, flags]).ok()?;
            self.real.by_descriptor(real as u32).ok()
        });
        self.process.settings.working_folder = working_folder.map_or(Folder::Unknown, Folder::Real);
        self.process.settings.root = Folder::Real(RealFile::ROOT);
        let setup = &Host.setup;
        let program = Some(setup.program_path()).filter(|path| !path.is_empty());
        self.machine.program = program.and_then(|path| self.real.at_path(path));
        Ok(())
    }

    fn adopt_input(&mut self) -> Result {
        let setup = &Host.setup;
        let found = self.resolve_bytes(AT_FDCWD, setup.input_path(), true)?.existing()?;
        let input = self.real_file(found.file).ok_or(Stop::Unsupported)?;
        self.machine.input_descriptor = self.open_real(input)?;
        self.machine.input_path.extend(setup.input_path())?;
        self.import(input, Backing::Input)?;
        if setup.date != 0 {
            self.files.node(INPUT).stat.times[2] = [setup.date, 0];
        }
        Ok(())
    }

    fn adopt_locks(&mut self) -> Result {
        let setup = &Host.setup;
        for given in &setup.locks[..setup.lock_count as usize] {
            let index = self.process.descriptors.get(given.descriptor.into())?.file;
            let owner = match LockKind::from_code(given.kind).ok_or(Stop::Unsupported)? {
                LockKind::Process => LockOwner::Process(self.process.id()),
                LockKind::OpenFile => LockOwner::OpenFile(index),
                LockKind::Flock => LockOwner::Flock(index),
            };
            let file = self.stat_of_file(self.files.open[usize::from(index)])?.identity();
            let (is_exclusive, start, end) = (given.is_exclusive != 0, given.start, given.last + 1);
            self.files
                .locks
                .get_mut()
                .change(Lock { file, owner, is_exclusive, start, end }, true)?;
        }
        Ok(())
    }

    fn adopt_descriptor(&mut self, given: DescriptorSetup) -> Result {
        let DescriptorSetup { number, same_as, flags, offset, .. } = given;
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
        let may_be_inherited = !matches!(object, Object::Timer | Object::Signals(_) | Object::Ring);
        let is_set =
            |option| sys::socket_option(number, option).is_ok_and(|it| it.0[..4] != [0; 4]);
        let file = OpenFile {
            has_timeout: socket.is_some() && [SO_RCVTIMEO, SO_SNDTIMEO].into_iter().any(is_set),
            offset,
            socket,
            may_be_inherited,
            ..self.open_file_for(object, number, flags)?
        };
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
                let bound = SocketAddress::of(number, nr::GETSOCKNAME)?;
                Host.checks.server_socket =
                    self.machine.input_socket.to_shared(bound, kind == DescriptorKind::Datagrams);
                let (object, medium) = match kind {
                    DescriptorKind::Listener => (Object::Listener, Medium::Listener),
                    DescriptorKind::Stream => (Object::Stream(0), Medium::Stream),
                    _ => (Object::Datagrams, Medium::Datagrams),
                };
                self.network.begin(medium);
                object
            }
            DescriptorKind::InputPipe => {
                unsupported_if(flags & O_ACCMODE != O_RDONLY)?;
                self.network.begin(Medium::Pipe);
                Object::InputPipe
            }
            DescriptorKind::Terminal => {
                self.adopt_terminal(number)?;
                self.network.begin(Medium::Terminal);
                Object::Terminal
            }
            DescriptorKind::Ring => Object::Ring,
            DescriptorKind::Signals => Object::Signals(value),
            DescriptorKind::Timer if Clock::can_time_file(value as usize) => Object::Timer,
            DescriptorKind::Silent | DescriptorKind::FileChanges => {
                let is_connected = SocketAddress::of(number, nr::GETPEERNAME).is_ok();
                let may_hear_others = self.has_helpers() || is_connected && !self.process.is_alone;
                let sources = &mut self.machine.event_sources;
                sources.file_changes |= kind == DescriptorKind::FileChanges;
                sources.other_processes |= may_hear_others;
                match sys::poll(number)? {
                    events if events & (POLLIN | POLLPRI | POLLERR) == 0 => Object::Silent(events),
                    _ => Object::Opaque,
                }
            }
            DescriptorKind::Timer | DescriptorKind::Opaque => Object::Opaque,
        })
    }

    /// Whether it has children, which may have inherited any of its descriptors.
    fn has_helpers(&self) -> bool {
        self.process.has_children && Host.setup.is_windows == 0
    }

    /// What stands for the file, folder or device behind the real descriptor `number`.
    pub fn adopt_file(&mut self, number: u32, flags: u32, stat: Stat) -> Result<Object> {
        let file = self.real.identify(number)?;
        if flags & O_PATH != 0 {
            return Ok(Object::Real);
        }
        let is_stored = stat.kind() == S_IFREG || stat.is_folder();
        if is_stored && flags & O_ACCMODE != O_WRONLY && flags & O_DIRECT == 0 {
            self.real.note_readable(file, number);
        }
        Ok(match (stat.kind(), self.files.node_for(stat.identity())) {
            (S_IFCHR, _) => Object::device(&stat).unwrap_or(Object::Opaque),
            (S_IFREG, Some(node)) => Object::Node(node),
            (S_IFREG | S_IFDIR, _) if flags & O_ACCMODE == O_RDONLY => Object::Real,
            (S_IFREG, None) => {
                let node = self.import(file, Backing::Real)?;
                let nameless = self.real.by_descriptor(number)?;
                self.files.node(node).seals = self.real.seals(nameless).ok();
                Object::Node(node)
            }
            _ => Object::Opaque,
        })
    }

    /// An end of a pipe, or of a pair of sockets whose `other` end has this inode number.
    fn adopt_channel(&mut self, number: u32, flags: u32, stat: Stat, other: u64) -> Result<Object> {
        /// These must have the values that a new socket has.
        const NOT_MODELLED: [((u32, u32), u32); 3] =
            [(SO_PASSCRED, 0), (SO_RCVLOWAT, 1), (SO_PEEK_OFF, u32::MAX)];
        let mut node_of = |inode| match self.files.node_for((stat.device, inode)) {
            Some(node) => Ok(node),
            None => self.files.add_node(Stat { inode, size: 0, ..stat }, Backing::Own, number),
        };
        let (from, to) = (node_of(stat.inode)?, node_of(other)?);
        self.files.node(to).queue.capacity = self.real.capacity(number)?;
        if stat.kind() == S_IFIFO {
            unsupported_if(flags & O_ACCMODE == O_RDWR)?;
            return Ok(Object::Pipe(from));
        }
        let is_set =
            |(option, usual)| sys::socket_option(number, option).is_ok_and(|it| it.0[0] != usual);
        let is_shut = sys::poll(number)? & (POLLHUP | POLLRDHUP) != 0;
        unsupported_if(is_shut || NOT_MODELLED.into_iter().any(is_set))?;
        if sys::socket_option(number, SO_TYPE)?.0[0] == STREAM.into() {
            self.files.node(to).queue.doubt = sys::count(number, BYTES_UNSENT)?;
        }
        Ok(Object::Pair { from, to })
    }

    /// Makes a channel opaque at all its ends if it is at this one.
    fn hide_other_ends(&mut self, given: DescriptorSetup) -> Result {
        let is_channel = |it: &DescriptorSetup| it.kind == DescriptorKind::Pipe as u32;
        if is_channel(&given) && self.open_file(given.number.into())?.object == Object::Opaque {
            let (setup, inode) = (&Host.setup, sys::fstat(given.number.into())?.inode);
            for other in setup.descriptors[..setup.descriptor_count as usize]
                .iter()
                .filter(|it| is_channel(it) && it.value == inode)
            {
                self.open_file(other.number.into())?.object = Object::Opaque;
            }
        }
        Ok(())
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
                Ok(_) => {
                    let file = self.process.descriptors.get(watch.descriptor.into())?.file.into();
                    self.files.watches.push(Watch { epoll, file, ..watch })?;
                }
            }
        }
        self.adopt_ready_list(given.number)
    }

    /// Takes over what a pipe, a pair or a timer holds, and finds out whether a counter is a semaphore.
    fn adopt_contents(&mut self, given: DescriptorSetup) -> Result {
        let file = self.open_file(given.number.into())?;
        let (may_read, has_packets) = (file.may_read(), file.socket_type() > STREAM);
        match &mut file.object {
            _ if given.same_as != given.number => {}
            &mut (Object::Pipe(node) | Object::Pair { from: node, .. }) if may_read => {
                self.files.adopt_queue(node, given.number, has_packets)?;
            }
            Object::Ring => self.adopt_ring(
                given.number.into(),
                Host.setup.rings[given.value as usize % MAX_RINGS],
            )?,
            Object::Timer => {
                let (real, file) =
                    (given.number.into(), self.process.descriptors.get(given.number.into())?.file);
                let countdown = as_countdown(0, sys::fetch(nr::TIMERFD_GETTIME, [real])?, 1);
                let mut timer = FileTimer::new(file, given.value as usize, countdown);
                if sys::poll(given.number)? & POLLIN != 0 {
                    timer.expiries = sys::fetch(nr::READ, [real])?;
                }
                self.files.timers.push(timer)?;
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

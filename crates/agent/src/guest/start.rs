//! Taking the process over: turning what the kernel knows of it into the first snapshot.

use core::arch::x86_64::_rdtsc;
use core::ops::Range;

use super::Agent;
use super::calls::Stop;
use super::files::{Backing, CONTENTS, INPUT, Object, OpenFile};
use super::lookup::Path;
use super::memory::{page_down, page_up};
use super::network::Peer;
use super::pages::Origin;
use super::regions::Region;
use super::signals::Handling;
use super::switch;
use super::sys::{self, O_ACCMODE, O_RDONLY, PROT_NONE, PROT_WRITE, S_IFIFO, Stat, nr};
use super::threads::{Attempt, Thread, Wait};
use crate::layout::{
    DescriptorKind, DescriptorSetup, LAZY_ARENA, MAX_PATH, PAGE, RegionSetup, STORAGE, ThreadSetup,
    VectorState, Watch,
};

/// Where the buffers of in-memory runs go; they end in its middle.
const GUARDED: Range<u64> = STORAGE + (2 << 40)..STORAGE + (2 << 40) + (64 << 30);
/// How far the stack may grow where its limit is larger still.
const LARGEST_STACK: u64 = 1 << 30;
const LARGEST_HEAP: u64 = 64 << 30;

/// What stays the same in every run.
pub struct Machine {
    pub has_fsgsbase: bool,
    pub has_avx2: bool,
    /// What the kernel was last told of `fs` and `gs`, where it has to be told.
    pub bases: [u64; 2],
    /// The first byte of the `xsave` components that this processor has.
    pub vector_components: u8,
    pub process_id: u64,
    pub input_argument: u64,
    /// The time stamp counter, the real-time clock and the monotonic one at the snapshot.
    pub timestamp: u64,
    pub clocks: [u64; 2],
    /// The same for `time`.
    pub date: u64,
    /// The main thread's stack, as far as it may grow.
    pub stack: Range<u64>,
    /// The lazy part of the heap.
    pub heap: Range<u64>,
    pub guarded_end: u64,
    /// The largest mapping that the kernel would grant: memory and swap together.
    pub largest_mapping: u64,
    /// The answer of `sysinfo`.
    pub info: [u64; 14],
    /// Standard output and standard error, with a real descriptor of each.
    pub outputs: [Option<(Stat, u32)>; 2],
    pub has_children: bool,
    pub is_windows: bool,
}

impl Agent {
    pub fn take_over(&mut self) {
        self.host.exit_routine = switch::exit_routine as *const () as u64;
        let steps =
            [Self::adopt_process, Self::adopt_threads, Self::adopt_files, Self::adopt_memory];
        for (number, step) in steps.into_iter().enumerate() {
            if step(self).is_err() {
                self.host.give_up(0, number as u64);
            }
        }
        self.at_snapshot.copy_from(&self.world);
    }

    fn adopt_process(&mut self) -> Result<(), Stop> {
        /// `WNOHANG | WEXITED | WNOWAIT`.
        const ONLY_LOOK: u64 = 0x100_0005;
        for (index, action) in self.world.state.actions.iter_mut().enumerate() {
            *action = sys::fetch(nr::RT_SIGACTION, [index as u64 + 1, 0, 0, 8])?;
        }
        switch::catch_faults()?;
        let [interval, left] = sys::fetch::<[[u64; 2]; 2], _>(nr::GETITIMER, [0])?
            .map(|[seconds, microseconds]| seconds * 1_000_000_000 + microseconds * 1000);
        self.world.state.alarm = (left, interval);
        self.world.state.umask = sys::plain(nr::UMASK, [0])? as u32;

        let machine = &mut self.machine;
        machine.has_fsgsbase = self.host.setup.has_fsgsbase != 0;
        machine.has_avx2 = self.host.setup.has_avx2 != 0;
        machine.is_windows = self.host.setup.is_windows != 0;
        machine.bases = [u64::MAX; 2];
        let enabled = core::arch::x86_64::__cpuid_count(0xd, 0).eax;
        machine.vector_components = (u64::from(enabled) & VectorState::COMPONENTS) as u8;
        machine.process_id = sys::plain(nr::GETPID, [])?;
        machine.input_argument = self.host.setup.input_argument;
        // SAFETY: reading the time stamp counter has no effect.
        machine.timestamp = unsafe { _rdtsc() };
        for (id, clock) in machine.clocks.iter_mut().enumerate() {
            let [seconds, nanoseconds]: [u64; 2] = sys::fetch(nr::CLOCK_GETTIME, [id as u64])?;
            *clock = 1_000_000_000 * seconds + nanoseconds;
        }
        machine.date = match self.host.setup.date {
            0 => machine.clocks[0],
            seconds => seconds.saturating_mul(1_000_000_000),
        };
        machine.info = sys::fetch(nr::SYSINFO, [])?;
        machine.largest_mapping = machine.info[4] + machine.info[8];
        machine.outputs = [None; 2];
        // SAFETY: it is given nowhere to write.
        let child = unsafe { sys::call(nr::WAITID, [0, 0, 0, ONLY_LOOK, 0]) };
        machine.has_children = child.is_ok();
        Ok(())
    }

    fn adopt_threads(&mut self) -> Result<(), Stop> {
        for index in 0..self.host.setup.thread_count as usize {
            let ThreadSetup { mut vectors, context, id, clear_on_exit, blocked, signal_stack } =
                self.host.setup.threads[index];
            self.sanitise(&mut vectors);
            self.world.state.last_thread_id = self.world.state.last_thread_id.max(id);
            self.world.threads.push(Thread {
                vectors,
                context,
                id,
                clear_on_exit,
                blocked,
                blocked_before_call: None,
                pending: 0,
                signal_stack,
                handling: Handling::default(),
                wait: Wait::Nothing,
                deadline: u64::MAX,
                attempt: Attempt::First,
            })?;
        }
        self.world.state.current = self.host.setup.first_thread as usize;
        Ok(())
    }

    fn adopt_memory(&mut self) -> Result<(), Stop> {
        const STACK_LIMIT: u64 = 3;
        self.pages.reserve()?;
        for arena in [LAZY_ARENA, CONTENTS, GUARDED] {
            sys::reserve(arena, PROT_NONE)?;
        }
        self.machine.guarded_end = GUARDED.start.midpoint(GUARDED.end);
        self.add_lazy(CONTENTS)?;
        if self.host.heap.is_on != 0 {
            self.reserve_checked_heap()?;
        }
        for index in 0..self.host.setup.region_count as usize {
            let RegionSetup { start, end, protection, has_file, is_stack } =
                self.host.setup.regions[index];
            let (protection, has_file) = (protection as u8, has_file != 0);
            let is_writable = protection & PROT_WRITE != 0;
            let is_constant = has_file && !is_writable;
            let origin = Some(Origin::Snapshot);
            let region = Region { start, end, protection, origin, has_file, is_constant };
            if is_stack != 0 {
                let [limit, _]: [u64; 2] = sys::fetch(nr::GETRLIMIT, [STACK_LIMIT])?;
                let below = self.world.regions.0.last().map_or(0, |region| region.end + PAGE);
                let lowest = below.max(end - page_down(limit.min(LARGEST_STACK)));
                self.machine.stack = lowest..end;
                if lowest < start {
                    sys::reserve(lowest..start, PROT_NONE)?;
                    self.add_lazy(lowest..start)?;
                }
            }
            if is_writable {
                sys::protect(start..end, region.real_protection())?;
            }
            self.world.regions.insert(region)?;
        }
        // SAFETY: with 0 it only tells where the break is.
        self.world.state.program_break = unsafe { sys::call(nr::BRK, [0]) }?;
        let start = page_up(self.world.state.program_break);
        let above = self.world.regions.first_in(start..start + LARGEST_HEAP);
        self.machine.heap = start..above.map_or(start + LARGEST_HEAP, |region| region.start);
        if !self.machine.heap.is_empty() {
            sys::reserve(self.machine.heap.clone(), PROT_NONE)?;
        }
        Ok(())
    }

    fn adopt_files(&mut self) -> Result<(), Stop> {
        let files = &mut self.world.files;
        let mut folder = [0; MAX_PATH];
        let length = sys::fill(nr::GETCWD, [], &mut folder)?;
        files.working_folder.extend(&folder[..length as usize - 1])?;

        let path = self.host.setup.input_path.split(|&byte| byte == 0).next().unwrap_or_default();
        let path = Path::new(path, b"")?;
        files.add_node(self.lookups.stat(&path, true)?, Backing::Input)?;
        files.set_name(path.text(), Some(INPUT))?;

        for index in 0..self.host.setup.descriptor_count as usize {
            let given = self.host.setup.descriptors[index];
            if given.same_as == given.number {
                let file =
                    OpenFile::new(self.adopt_object(given)?, Some(given.number), given.flags);
                self.world.files.add_as(given.number as usize, file)?;
                self.world.files.get(given.number.into())?.offset = given.offset;
            } else {
                let mut descriptor = *self.world.files.descriptor(given.same_as.into())?;
                descriptor.close_on_exec = given.flags & sys::O_CLOEXEC != 0;
                self.world.files.assign(given.number as usize, descriptor)?;
            }
        }
        for index in 0..self.host.setup.watch_count as usize {
            let watch = self.host.setup.watches[index];
            let epoll = self.world.files.descriptor(watch.epoll.into())?.file.into();
            self.world.files.watches.push(Watch { epoll, reported: u32::MAX, ..watch })?;
        }
        Ok(())
    }

    pub fn adopt_object(&mut self, given: DescriptorSetup) -> Result<Object, Stop> {
        let DescriptorSetup { number, flags, value, .. } = given;
        let stat = sys::fstat(number.into())?;
        Ok(match DescriptorKind::from_code(given.kind).ok_or(Stop::Unsupported)? {
            DescriptorKind::Input => Object::Node(INPUT),
            DescriptorKind::Output => {
                let stat = self.repeatable(stat, 2 + value);
                self.machine.outputs[value as usize % 2] = Some((stat, number));
                Object::Output(value as u8 % 2)
            }
            DescriptorKind::File if stat.kind() == sys::S_IFCHR => {
                Object::device(&stat).unwrap_or(Object::Silent)
            }
            DescriptorKind::File if flags & O_ACCMODE == O_RDONLY => Object::Real,
            DescriptorKind::File => {
                let known = self
                    .world
                    .files
                    .nodes
                    .iter()
                    .position(|n| n.stat.identity() == stat.identity());
                let readable = self.lookups.open(&Path::of_descriptor(number)?)?;
                let add = || self.world.files.add_node(stat, Backing::Real(readable));
                Object::Node(known.map(|node| Ok(node as u16)).unwrap_or_else(add)?)
            }
            DescriptorKind::Pipe => {
                let mut channel = |inode| self.adopt_channel(Stat { inode, ..stat });
                match flags & O_ACCMODE {
                    _ if stat.kind() != S_IFIFO => {
                        Object::Pipe { from: Some(channel(stat.inode)?), to: Some(channel(value)?) }
                    }
                    O_RDONLY => Object::Pipe { from: Some(channel(value)?), to: None },
                    _ => Object::Pipe { from: None, to: Some(channel(value)?) },
                }
            }
            DescriptorKind::Counter => Object::Counter { value, is_semaphore: false },
            DescriptorKind::Epoll => Object::Epoll,
            DescriptorKind::Listener => {
                self.world.state.network.peer = Peer::Connecting;
                Object::Listener
            }
            DescriptorKind::Stream => {
                self.world.state.network.peer = Peer::Connected;
                Object::Stream
            }
            DescriptorKind::Datagrams => {
                self.world.state.network.peer = Peer::Connected;
                Object::Datagrams
            }
            DescriptorKind::Silent => Object::Silent,
            DescriptorKind::Server => Object::Server,
        })
    }

    /// The node for the bytes on their way to the pipe or socket that `stat` describes.
    fn adopt_channel(&mut self, stat: Stat) -> Result<u16, Stop> {
        let files = &mut self.world.files;
        match files.nodes.iter().position(|node| node.stat.identity() == stat.identity()) {
            Some(node) => Ok(node as u16),
            None => Ok(files.add_node(Stat { size: 0, ..stat }, Backing::Own)?),
        }
    }
}

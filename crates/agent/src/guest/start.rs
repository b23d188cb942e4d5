//! Taking the process over: turning what the kernel knows of it into the first snapshot.

use core::arch::x86_64::_rdtsc;
use core::ops::Range;

use super::Agent;
use super::calls::Stop;
use super::files::CONTENTS;
use super::handover::Disturbances;
use super::input_socket::InputSocket;
use super::memory::{page_down, page_up};
use super::page_map::PageMap;
use super::pages::Origin;
use super::plain;
use super::regions::Region;
use super::signals::{Handling, Pending};
use super::switch;
use super::sys::{
    self, MAP_ANONYMOUS, MAP_PRIVATE, PROT_NONE, PROT_WRITE, READ_WRITE, RLIMIT_CORE, RLIMIT_FSIZE,
    RLIMIT_NOFILE, RLIMIT_STACK, SECOND, Stat, nr,
};
use super::threads::{Attempt, Thread, Wait};
use super::world::Locked;
use crate::layout::{LAZY_ARENA, PAGE, RegionSetup, STORAGE, ThreadSetup, VectorState};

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
    /// The time stamp counter at the snapshot, and each clock that the kernel has, by its id.
    pub timestamp: u64,
    pub clocks: [Option<u64>; 12],
    /// The same for `time`, `times` and `getrusage`, and the time zone of `gettimeofday`.
    pub date: u64,
    pub ticks: (u64, [u64; 4]),
    pub usage: [[u64; 2]; 9],
    pub time_zone: u64,
    /// The processor that it ran on, and that one's memory node.
    pub processor: [u32; 2],
    pub user: User,
    /// The soft and the hard limit on each resource.
    pub limits: [[u64; 2]; 16],
    /// The size that its limit lets a file grow to.
    pub largest_file: u64,
    /// The main thread's stack, as far as it may grow.
    pub stack: Range<u64>,
    /// The lazy part of the heap.
    pub heap: Range<u64>,
    /// Where the whole heap starts.
    pub lowest_break: u64,
    pub page_map: PageMap,
    pub guarded_end: u64,
    /// The largest mapping that the kernel would grant: usually memory and swap together.
    pub largest_mapping: u64,
    /// The answer of `sysinfo`.
    pub info: [u64; 14],
    /// Standard output and standard error.
    pub outputs: [Option<Stat>; 2],
    pub input_socket: InputSocket,
    pub disturbances: Disturbances,
    pub has_children: bool,
    /// Whether it is the program's only process.
    pub is_alone: bool,
    /// Whether its network has nothing but loopback.
    pub has_own_network: bool,
    pub is_windows: bool,
}

/// Who the process runs as.
#[derive(Clone, Copy)]
pub struct User {
    /// The effective ids.
    pub id: u32,
    pub group: u32,
    pub real_id: u32,
    /// Whether those are the real ids too.
    pub is_real: bool,
    pub has_capabilities: bool,
    /// Whether it may do with any file what its owner may, and give it to anyone.
    pub owns_all_files: bool,
}

impl Agent {
    pub fn take_over(&mut self) {
        self.host.exit_routine = switch::exit_routine as *const () as u64;
        let steps = [
            Self::adopt_process,
            Self::adopt_time,
            Self::adopt_threads,
            Self::adopt_files,
            Self::adopt_memory,
        ];
        for (number, step) in steps.into_iter().enumerate() {
            if step(self).is_err() {
                self.host.give_up(0, number as u64);
            }
        }
        self.at_snapshot.copy_from(&self.world);
    }

    fn adopt_process(&mut self) -> Result<(), Stop> {
        /// `WNOHANG | WEXITED | WNOWAIT | __WALL`.
        const ONLY_LOOK: u64 = 0x4100_0005;
        for (index, action) in self.world.actions.iter_mut().enumerate() {
            *action = sys::fetch(nr::RT_SIGACTION, [index as u64 + 1, 0, 0, 8])?;
        }
        switch::catch_faults()?;
        self.world.state.umask = sys::plain(nr::UMASK, [0])? as u32;
        let (machine, setup) = (&mut self.machine, &self.host.setup);
        self.world.state.pending = Pending::new(setup.pending);
        // Where it is locked is not known.
        self.world.state.locked = Locked {
            bytes: setup.locked,
            start: 0,
            end: if setup.locked == 0 { 0 } else { u64::MAX },
        };
        machine.has_fsgsbase = setup.has_fsgsbase != 0;
        machine.has_avx2 = setup.has_avx2 != 0;
        machine.is_windows = setup.is_windows != 0;
        machine.is_alone = setup.is_alone != 0;
        machine.has_own_network = setup.has_own_network != 0;
        machine.bases = [u64::MAX; 2];
        let enabled = core::arch::x86_64::__cpuid_count(0xd, 0).eax;
        machine.vector_components = (u64::from(enabled) & VectorState::COMPONENTS) as u8;
        machine.process_id = sys::plain(nr::GETPID, [])?;
        machine.input_argument = setup.input_argument;
        machine.lowest_break = setup.lowest_break;
        let [id, group, real_id, real_group] = [nr::GETEUID, nr::GETEGID, nr::GETUID, nr::GETGID]
            .map(|call| sys::plain(call, []).unwrap_or(0) as u32);
        machine.user = User {
            id,
            group,
            real_id,
            is_real: (id, group) == (real_id, real_group),
            has_capabilities: setup.has_capabilities != 0,
            owns_all_files: setup.owns_all_files != 0,
        };
        for (resource, limit) in (0..).zip(&mut machine.limits) {
            *limit = sys::fetch(nr::GETRLIMIT, [resource])?;
        }
        machine.largest_file = machine.limits[RLIMIT_FSIZE as usize][0];
        self.world.state.core_limit = machine.limits[RLIMIT_CORE as usize];
        self.world.files.limit = machine.limits[RLIMIT_NOFILE as usize];
        let [processor, node] = machine.processor.each_mut().map(|it| &raw mut *it as u64);
        // SAFETY: it writes only those two.
        unsafe { sys::call(nr::GETCPU, [processor, node]) }?;
        machine.info = sys::fetch(nr::SYSINFO, [])?;
        machine.largest_mapping = largest_mapping(machine.info[4] + machine.info[8]);
        machine.outputs = [None; 2];
        // SAFETY: it is given nowhere to write.
        let child = unsafe { sys::call(nr::WAITID, [0, 0, 0, ONLY_LOOK, 0]) };
        machine.has_children = child.is_ok();
        Ok(())
    }

    fn adopt_time(&mut self) -> Result<(), Stop> {
        /// Timers are numbered from 0 as they are made.
        const MAX_TIMERS: u64 = 1024;
        const MICROSECOND: u64 = 1000;
        let [interval, left] = sys::fetch::<[[u64; 2]; 2], _>(nr::GETITIMER, [0])?
            .map(|[seconds, microseconds]| seconds * SECOND + microseconds * MICROSECOND);
        self.world.state.alarm = (left, interval);
        self.machine.disturbances.timer = u64::MAX;
        for which in 1..=2 {
            self.note_timer(sys::fetch(nr::GETITIMER, [which]), MICROSECOND);
        }
        (0..MAX_TIMERS).for_each(|id| self.note_timer(sys::fetch(nr::TIMER_GETTIME, [id]), 1));

        let machine = &mut self.machine;
        // SAFETY: reading the time stamp counter has no effect.
        machine.timestamp = unsafe { _rdtsc() };
        for (id, clock) in (0..).zip(&mut machine.clocks) {
            let time = sys::fetch::<[u64; 2], _>(nr::CLOCK_GETTIME, [id]).ok();
            *clock = time.map(|[seconds, nanoseconds]| seconds * SECOND + nanoseconds);
        }
        machine.date = match self.host.setup.date {
            0 => machine.clocks[0].unwrap_or(0),
            seconds => seconds.saturating_mul(SECOND),
        };
        machine.ticks.0 = sys::fill(nr::TIMES, [], plain::bytes_of_mut(&mut machine.ticks.1))?;
        machine.usage = sys::fetch(nr::GETRUSAGE, [0])?;
        machine.time_zone = sys::fetch(nr::GETTIMEOFDAY, [0])?;
        Ok(())
    }

    fn adopt_threads(&mut self) -> Result<(), Stop> {
        for index in 0..self.host.setup.thread_count as usize {
            let ThreadSetup {
                mut vectors,
                context,
                id,
                name,
                clear_on_exit,
                robust_list,
                blocked,
                pending,
                signal_stack,
            } = self.host.setup.threads[index];
            self.sanitise(&mut vectors);
            self.world.state.last_thread_id = self.world.state.last_thread_id.max(id);
            self.world.vectors.push(vectors)?;
            self.world.threads.push(Thread {
                context,
                id,
                name,
                clear_on_exit,
                robust_list,
                sequences: 0,
                blocked,
                blocked_before_call: None,
                pending: Pending::new(pending),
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
        self.machine.page_map = PageMap::open();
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
            let RegionSetup { start, end, protection, has_file, is_stack, is_shared, inode } =
                self.host.setup.regions[index];
            let (protection, has_file) = (protection as u8, has_file != 0);
            let is_writable = protection & PROT_WRITE != 0;
            let is_constant = has_file && !is_writable;
            let plain = Region::anonymous(start..end, protection, Some(Origin::Snapshot));
            let region =
                Region { has_file, is_constant, is_shared: is_shared != 0, inode, ..plain };
            if is_stack != 0 {
                let [limit, _] = self.machine.limits[RLIMIT_STACK as usize];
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
}

/// The most that the kernel grants at once, on a machine with this much `memory` and swap.
fn largest_mapping(memory: u64) -> u64 {
    let (length, flags) = (2 * memory, MAP_PRIVATE | MAP_ANONYMOUS);
    // SAFETY: a mapping at an address of the kernel's choice replaces nothing.
    match unsafe { sys::call(nr::MMAP, [0, length, READ_WRITE.into(), flags, u64::MAX, 0]) } {
        // The machine is set never to refuse.
        Ok(start) => {
            sys::unmap(start..start + length);
            u64::MAX
        }
        Err(_) => memory,
    }
}

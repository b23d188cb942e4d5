//! What the host tells the agent about the process that it takes over.

use super::{Arenas, Context, MAX_RINGS, RingSetup, ServerSetup, ThreadAreas, VectorState, coded};

/// The most mappings, at the snapshot and in a run.
pub const MAX_REGIONS: usize = 8192;
/// The most threads alive at once.
pub const MAX_THREADS: usize = 256;
/// One more than the highest descriptor.
pub const MAX_DESCRIPTORS: usize = 1024;
/// The most descriptors that all epoll instances watch together.
pub const MAX_WATCHES: usize = 512;
/// The most timers of one process.
pub const MAX_TIMERS: usize = 64;
/// The most entries in the auxiliary vector.
pub const MAX_AUXILIARY: usize = 96;
/// Room for a path with its terminator.
pub const MAX_PATH: usize = 4096;
/// The longest argument or variable that the kernel takes.
pub const MAX_ARGUMENT_LENGTH: usize = (128 << 10) - 1;

/// The most locks that are held on files.
pub const MAX_LOCKS: usize = 1024;
/// The most supplementary groups at the snapshot.
pub const MAX_GROUPS: usize = 1024;
/// The most ranges of ids that Linux lets a user namespace have.
pub const MAX_ID_RANGES: usize = 340;

/// The process at the snapshot.
#[repr(C)]
pub struct Setup {
    /// The input file's absolute path, with a terminator.
    pub input_path: [u8; MAX_PATH],
    /// The same of the program, if the process has had to start another to take the agent in.
    pub program_path: [u8; MAX_PATH],
    /// Where runs get their memory.
    pub arenas: Arenas,
    /// The longest stretch of addresses that is free.
    pub max_gap: u64,
    /// The argument or variable that holds the input.
    pub input_word: InputWord,
    /// The code that a packed program has unpacked. It lasts like a file's.
    pub unpacked_code: [u64; 2],
    /// What `time` answers at the snapshot; 0 for the truth.
    pub date: u64,
    /// Whether it is a Windows program under Wine.
    pub is_windows: u32,
    /// Then its wineserver.
    pub server: ServerSetup,
    /// Whether `wrfsbase` may be used.
    pub has_fsgsbase: u32,
    /// Whether AVX2 may.
    pub has_avx2: u32,
    /// Whether it is the program's only process.
    pub is_alone: u32,
    /// Whether it believes that its parent traces it.
    pub is_traced: u32,
    /// Whether it has namespaces of its own. Its network then has nothing but loopback, it sees no
    /// process but the program's and our keeper, and its privileges do not reach the machine.
    pub has_namespaces: u32,
    /// Who it runs as.
    pub credentials: CredentialsSetup,
    /// The signals that are pending for the process as a whole.
    pub pending: u64,
    /// How many bytes of memory it has locked.
    pub locked: u64,
    /// How many are resident.
    pub resident: u64,
    /// Where its heap starts.
    pub lowest_break: u64,
    /// Where that ends.
    pub program_break: u64,
    /// Which of `threads` runs first.
    pub first_thread: u32,
    /// How many of `threads` are in use.
    pub thread_count: u32,
    /// How many of `regions` are.
    pub region_count: u32,
    /// How many of `descriptors` are.
    pub descriptor_count: u32,
    /// How many of `watches` are.
    pub watch_count: u32,
    /// How many of `timers` are.
    pub timer_count: u32,
    /// Its POSIX timers.
    pub timers: [TimerSetup; MAX_TIMERS],
    /// The auxiliary vector that the kernel has given it, with its terminator.
    pub auxiliary: [[u64; 2]; MAX_AUXILIARY],
    /// Where its arguments start and end, and then its environment.
    pub strings: [u64; 4],
    /// How many of `locks` are.
    pub lock_count: u32,
    /// Its threads.
    pub threads: [ThreadSetup; MAX_THREADS],
    /// Its mappings, in order.
    pub regions: [RegionSetup; MAX_REGIONS],
    /// Its open descriptors.
    pub descriptors: [DescriptorSetup; MAX_DESCRIPTORS],
    /// What its epoll instances watch.
    pub watches: [Watch; MAX_WATCHES],
    /// Its io_uring rings.
    pub rings: [RingSetup; MAX_RINGS],
    /// The locks that it holds on files.
    pub locks: [LockSetup; MAX_LOCKS],
}

impl Setup {
    /// What the auxiliary vector has for `key`.
    pub fn auxiliary_value(&self, key: u64) -> Option<u64> {
        self.auxiliary.iter().find(|entry| entry[0] == key).map(|entry| entry[1])
    }

    /// The input file's path, without its terminator.
    pub fn input_path(&self) -> &[u8] {
        without_terminator(&self.input_path)
    }

    /// The same for the program's, which is mostly empty.
    pub fn program_path(&self) -> &[u8] {
        without_terminator(&self.program_path)
    }
}

pub(super) fn without_terminator(path: &[u8]) -> &[u8] {
    path.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// An argument or a variable that the input goes into. At the snapshot it has only its other bytes.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct InputWord {
    /// Where the program keeps the pointer to it; 0 if there is no such word.
    pub pointer: u64,
    /// How many bytes it has before the input.
    pub before: u64,
    /// How many after it.
    pub after: u64,
}

/// Who the process runs as, and what its user namespace allows.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct CredentialsSetup {
    /// Its real, effective, saved and file system user id.
    pub user_ids: [u32; 4],
    /// The same for its group.
    pub group_ids: [u32; 4],
    /// Its inheritable, permitted, effective, bounding and ambient capabilities.
    pub capabilities: [u64; 5],
    /// A bit for each capability that the kernel knows.
    pub all_capabilities: u64,
    /// Whether the namespace allows `setgroups`.
    pub may_set_groups: u32,
    /// How many of `groups` are in use.
    pub group_count: u32,
    /// Its supplementary groups.
    pub groups: [u32; MAX_GROUPS],
    /// The user ids that exist in the namespace: the first of each range, and how many it has.
    pub user_ranges: [[u32; 2]; MAX_ID_RANGES],
    /// The same for group ids.
    pub group_ranges: [[u32; 2]; MAX_ID_RANGES],
}

/// A thread at the snapshot, about to make the system call that it was in.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ThreadSetup {
    /// Its vector registers.
    pub vectors: VectorState,
    /// Its other registers.
    pub context: Context,
    /// Its own segments.
    pub areas: ThreadAreas,
    /// Its id, as the program knows it.
    pub id: u64,
    /// Its name, with a terminator.
    pub name: [u8; 16],
    /// The word to clear when it exits.
    pub clear_on_exit: u64,
    /// Where the list of the robust mutexes that it holds starts, or 0.
    pub robust_list: u64,
    /// The signals that are pending for it.
    pub pending: u64,
    /// The signals that it blocks.
    pub blocked: u64,
    /// Its `stack_t` for signal handlers.
    pub signal_stack: [u64; 3],
}

/// A mapping at the snapshot.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RegionSetup {
    /// Its first byte.
    pub start: u64,
    /// One past its last.
    pub end: u64,
    /// Its `PROT_` bits.
    pub protection: u32,
    /// Whether a file is behind it.
    pub has_file: u32,
    /// Whether it is the main thread's stack, which grows down.
    pub is_stack: u32,
    /// Whether writes to it reach its file, or other processes.
    pub is_shared: u32,
    /// The lower half of its file's inode number.
    pub inode: u32,
    /// An [`Inheritance`].
    pub inheritance: u32,
    /// Where it starts in its file.
    pub offset: u64,
}

coded! {
    /// What a child has in the place of a mapping.
    #[derive(Default)]
    Inheritance {
        /// The same.
        #[default]
        Copy,
        /// Zeroes.
        Zeroes,
        /// Nothing.
        Nothing,
    }
}

/// A POSIX timer at the snapshot.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct TimerSetup {
    /// Its id.
    pub id: u32,
    /// The id of its clock.
    pub clock: i32,
    /// The signal that it sends, or 0.
    pub signal: u32,
    /// The thread that it sends that to, or 0 for the process.
    pub thread: u32,
    /// The value that goes with the signal.
    pub value: u64,
    /// Its `itimerspec`.
    pub setting: [[u64; 2]; 2],
}

coded! {
    /// What is behind a descriptor at the snapshot.
    DescriptorKind {
        /// The input file.
        Input,
        /// Standard output, or with `value` 1 standard error.
        Output,
        /// A file, folder or device, which the agent can look at itself.
        File,
        /// An end of the pipe or socket pair `value`, whose other end is in the process too.
        Pipe,
        /// An eventfd that holds `value`.
        Counter,
        /// An epoll instance.
        Epoll,
        /// The socket on which the input's connection arrives.
        Listener,
        /// The connection that delivers the input.
        Stream,
        /// The socket that gets the input as datagrams.
        Datagrams,
        /// The pipe that delivers it.
        InputPipe,
        /// The terminal that it is typed at.
        Terminal,
        /// A timerfd on the clock `value`.
        Timer,
        /// Another socket, or the like. It is of use only while it has nothing to read.
        Silent,
        /// The ring at the place `value` in [`Setup::rings`].
        Ring,
        /// A signalfd for the set `value`.
        Signals,
        /// An inotify instance that watches something.
        FileChanges,
        /// Something whose state cannot be taken over.
        Opaque,
    }
}

/// A descriptor at the snapshot.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DescriptorSetup {
    /// Its number.
    pub number: u32,
    /// The lowest descriptor that shares its offset and flags; its own number if none does.
    pub same_as: u32,
    /// A [`DescriptorKind`].
    pub kind: u32,
    /// Its `O_` flags.
    pub flags: u32,
    /// Its offset.
    pub offset: u64,
    /// Depends on the kind.
    pub value: u64,
}

coded! {
    /// Whom a lock on a file belongs to.
    LockKind {
        /// A lock of `fcntl` that belongs to the process.
        Process,
        /// One that belongs to the open file.
        OpenFile,
        /// A lock of `flock`.
        Flock,
    }
}

/// A lock that is held at the snapshot.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LockSetup {
    /// The descriptor that it is held through.
    pub descriptor: u32,
    /// A [`LockKind`].
    pub kind: u32,
    /// Whether it is for writing.
    pub is_exclusive: u32,
    /// Its first byte.
    pub start: u64,
    /// Its last.
    pub last: u64,
}

/// A descriptor that an epoll instance watches.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Watch {
    /// The instance: at the snapshot its descriptor, later its place among the open files.
    pub epoll: u32,
    /// The descriptor that it was added by.
    pub descriptor: u32,
    /// The place among the open files of what was behind that. The agent sets it.
    pub file: u32,
    /// The `EPOLL` bits asked for.
    pub events: u32,
    /// Its place in the instance's ready list, which rises towards the end; 0 if it is not in that.
    pub ready_order: u32,
    /// What to hand back.
    pub data: u64,
}

/// What takes the place of the vDSO's key in the auxiliary vector: `AT_IGNOREPPC`, which means nothing on
/// x86. Unpackers such as UPX would take an entry with `AT_IGNORE` for a free one, and fill it in.
pub const UNUSED_AUXILIARY_KEY: u64 = 22;

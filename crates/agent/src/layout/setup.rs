//! What the host tells the agent about the process that it takes over.

use super::{Context, VectorState, coded};

/// The most mappings, at the snapshot and in a run.
pub const MAX_REGIONS: usize = 8192;
/// The most threads alive at once.
pub const MAX_THREADS: usize = 256;
/// One more than the highest descriptor.
pub const MAX_DESCRIPTORS: usize = 1024;
/// The most descriptors that all epoll instances watch together.
pub const MAX_WATCHES: usize = 512;
/// Room for a path with its terminator.
pub const MAX_PATH: usize = 4096;
/// What stands between two messages of a network input.
pub const NEXT_MESSAGE: &[u8] = b"\n--next-message--\n";

/// A lock of `flock`.
pub const WHOLE_FILE_LOCK: u8 = 1;
/// A lock of `fcntl` that belongs to the process.
pub const PROCESS_LOCK: u8 = 2;
/// One that belongs to the open file.
pub const OPEN_FILE_LOCK: u8 = 4;

/// The process at the snapshot.
#[repr(C)]
pub struct Setup {
    /// The input file's absolute path, with a terminator.
    pub input_path: [u8; MAX_PATH],
    /// Where the program keeps the pointer to the argument that is the input, or 0.
    pub input_argument: u64,
    /// What `time` answers at the snapshot; 0 for the truth.
    pub date: u64,
    /// Whether it is a Windows program under Wine.
    pub is_windows: u32,
    /// Then the number of wineserver's request to close a handle.
    pub closing_request: u32,
    /// Whether `wrfsbase` may be used.
    pub has_fsgsbase: u32,
    /// Whether AVX2 may.
    pub has_avx2: u32,
    /// Whether it is the program's only process.
    pub is_alone: u32,
    /// Whether its network has nothing but loopback.
    pub has_own_network: u32,
    /// Whether it has any capability in effect.
    pub has_capabilities: u32,
    /// Whether those let it do with any file what its owner may, and give it to anyone.
    pub owns_all_files: u32,
    /// The signals that are pending for the process as a whole.
    pub pending: u64,
    /// How many bytes of memory it has locked.
    pub locked: u64,
    /// Where its heap starts.
    pub lowest_break: u64,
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
    /// Its threads.
    pub threads: [ThreadSetup; MAX_THREADS],
    /// Its mappings, in order.
    pub regions: [RegionSetup; MAX_REGIONS],
    /// Its open descriptors.
    pub descriptors: [DescriptorSetup; MAX_DESCRIPTORS],
    /// What its epoll instances watch.
    pub watches: [Watch; MAX_WATCHES],
}

impl Setup {
    /// The input file's path, without its terminator.
    pub fn input_path(&self) -> &[u8] {
        self.input_path.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

/// A thread at the snapshot, about to make the system call that it was in.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ThreadSetup {
    /// Its vector registers.
    pub vectors: VectorState,
    /// Its other registers.
    pub context: Context,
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
        /// Another socket, a timer, or the like. It is of use only while it has nothing to read.
        Silent,
        /// A pipe or socket to wineserver.
        Server,
        /// A signalfd.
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
    /// The kinds of lock that are held through it, such as [`WHOLE_FILE_LOCK`].
    pub locks: u32,
    /// Its offset.
    pub offset: u64,
    /// Depends on the kind.
    pub value: u64,
}

/// A descriptor that an epoll instance watches.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Watch {
    /// The instance: at the snapshot its descriptor, later its place among the open files.
    pub epoll: u32,
    /// The descriptor.
    pub descriptor: u32,
    /// The `EPOLL` bits asked for.
    pub events: u32,
    /// Its place in the instance's ready list, which rises towards the end; 0 if it is not in that.
    pub ready_order: u32,
    /// What to hand back.
    pub data: u64,
}

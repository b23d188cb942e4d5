//! The constants and structures of Linux on x86-64, under the kernel's own names.
//!
//! The flags are written out here since the agent cannot link a crate such as `linux-raw-sys`, for
//! the reason that `List` gives. Only those that several files need are here. One that a single
//! call uses is declared beside that call.

use crate::guest::base::Errno;
use crate::guest::base::pod::Pod;
use crate::layout::PAGE;

macro_rules! constants {

    ($type:ty: $($name:ident = $value:expr),* $(,)?) => { $(pub const $name: $type = $value;)* };
}

pub use errors::*;

pub use crate::layout::nr;

constants!(u8: PROT_NONE = 0, PROT_READ = 1, PROT_WRITE = 2, PROT_EXEC = 4, READ_WRITE = 3);
constants!(u64:
    MAP_SHARED = 1, MAP_PRIVATE = 2, MAP_FIXED = 0x10, MAP_ANONYMOUS = 0x20,
    MAP_DENYWRITE = 0x800, MAP_NORESERVE = 0x4000, MAP_FIXED_NOREPLACE = 0x10_0000,
    MADV_DONTNEED = 4, AT_FDCWD = -100_i64 as u64, AT_SYMLINK_NOFOLLOW = 0x100,
    AT_REMOVEDIR = 0x200, AT_EACCESS = 0x200, AT_EMPTY_PATH = 0x1000,
    SA_SIGINFO = 4, SA_RESTORER = 0x0400_0000, SA_ONSTACK = 0x0800_0000, SA_RESTART = 0x1000_0000,
    SA_NODEFER = 0x4000_0000, SA_RESETHAND = 0x8000_0000,
);
constants!(u32:
    O_RDONLY = 0, O_WRONLY = 1, O_RDWR = 2, O_ACCMODE = 3, O_CREAT = 0o100, O_EXCL = 0o200,
    O_TRUNC = 0o1000, O_APPEND = 0o2000, O_NONBLOCK = 0o4000, O_LARGEFILE = 0o10_0000,
    O_DIRECTORY = 0o20_0000, O_NOFOLLOW = 0o40_0000, O_CLOEXEC = 0o200_0000,
    O_TMPFILE = 0o2000_0000, O_PATH = 0o1000_0000, O_NOCTTY = 0o400, O_DSYNC = 0o1_0000,
    O_ASYNC = 0o2_0000, O_DIRECT = 0o4_0000, O_NOATIME = 0o100_0000, O_SYNC = 0o400_0000,
    F_GETFL = 3, F_GETPIPE_SZ = 1032, F_GET_SEALS = 1034, BYTES_WAITING = 0x541b,
    BYTES_UNSENT = 0x5411,
    MAY_EXECUTE = 1, MAY_WRITE = 2, MAY_READ = 4, S_ISVTX = 0o1000, S_ISGID = 0o2000,
    S_ISUID = 0o4000,
    S_IFMT = 0o17_0000, S_IFIFO = 0o1_0000, S_IFCHR = 0o2_0000, S_IFDIR = 0o4_0000,
    S_IFREG = 0o10_0000, S_IFLNK = 0o12_0000, S_IFSOCK = 0o14_0000,
    POLLIN = 1, POLLPRI = 2, POLLOUT = 4, POLLERR = 8, POLLHUP = 0x10, POLLNVAL = 0x20,
    POLLRDHUP = 0x2000,
    RLIMIT_CPU = 0, RLIMIT_FSIZE = 1, RLIMIT_STACK = 3, RLIMIT_NPROC = 6, RLIMIT_NOFILE = 7,
    RLIMIT_MEMLOCK = 8, ARCH_SET_GS = 0x1001, ARCH_SET_FS = 0x1002,
    IP = 0, SOCKET_LEVEL = 1, TCP = 6, IPV6 = 41,
    SIGILL = 4, SIGTRAP = 5, SIGABRT = 6, SIGBUS = 7, SIGFPE = 8, SIGKILL = 9, SIGSEGV = 11,
    SIGPIPE = 13, SIGALRM = 14, SIGCHLD = 17, SIGSTOP = 19, SIGSYS = 31, MAX_SIGNAL = 64,
);
// Files and file systems.
constants!(u32:
    S_IFBLK = 0o6_0000, ALL_MODE_BITS = 0o7777, SEEK_SET = 0, STATX_MNT_ID = 0x1000,
    NO_ID = u32::MAX,
);
constants!(u64:
    RESOLVE_NO_XDEV = 1, RESOLVE_NO_MAGICLINKS = 2, RESOLVE_NO_SYMLINKS = 4, RESOLVE_BENEATH = 8,
    RESOLVE_IN_ROOT = 0x10, ST_RDONLY = 1, ST_NOEXEC = 8,
    TMPFS_MAGIC = 0x0102_1994, OVERLAYFS_SUPER_MAGIC = 0x794c_7630, EXT4_SUPER_MAGIC = 0xef53,
    PROC_SUPER_MAGIC = 0x9fa0, SYSFS_MAGIC = 0x6265_6572, DEVPTS_SUPER_MAGIC = 0x1cd1,
);
constants!(u8:
    F_SEAL_SEAL = 1, F_SEAL_SHRINK = 2, F_SEAL_GROW = 4, F_SEAL_WRITE = 8,
    F_SEAL_FUTURE_WRITE = 0x10, F_SEAL_EXEC = 0x20,
);
constants!(usize: MAX_NAME = 255, MAX_ATTRIBUTE_SIZE = 64 << 10);
// The names of extended attributes.
constants!(&[u8]:
    ACCESS_ACL = b"system.posix_acl_access", DEFAULT_ACL = b"system.posix_acl_default",
    FILE_CAPABILITIES = b"security.capability",
);
constants!(u16: UNIX = 1, INET = 2, INET6 = 10, NETLINK = 16);
constants!(u16: STREAM = 1, DATAGRAM = 2, RAW = 3, PACKETS = 5);
constants!(u64:
    MSG_PEEK = 2, MSG_TRUNC = 0x20, MSG_DONTWAIT = 0x40, MSG_WAITALL = 0x100, MSG_NOSIGNAL = 0x4000,
);
// Socket options, each as its level and its name.
constants!((u32, u32):
    SO_TYPE = (SOCKET_LEVEL, 3), SO_ERROR = (SOCKET_LEVEL, 4),
    SO_SNDBUF = (SOCKET_LEVEL, 7), SO_PASSCRED = (SOCKET_LEVEL, 16), SO_RCVLOWAT = (SOCKET_LEVEL, 18),
    SO_RCVTIMEO = (SOCKET_LEVEL, 20), SO_SNDTIMEO = (SOCKET_LEVEL, 21), SO_DOMAIN = (SOCKET_LEVEL, 39),
    TCP_INFO = (TCP, 11),
    SO_PEEK_OFF = (SOCKET_LEVEL, 42),
);
// What a `siginfo` gives as a signal's cause.
constants!(i32:
    SI_USER = 0, SI_TIMER = -2, SI_TKILL = -6, SI_KERNEL = 0x80, SEGV_MAPERR = 1, SEGV_ACCERR = 2, BUS_ADRERR = 2,
);

/// Lengths of time, in nanoseconds.
pub const MICROSECOND: u64 = 1000;
pub const SECOND: u64 = 1_000_000_000;
/// The unit of `Stat::blocks`.
pub const STAT_BLOCK: u64 = 512;
/// The length of the `syscall` instruction.
pub const SYSCALL_LENGTH: u64 = 2;
/// Where a program's half of the address space ends.
pub const USER_END: u64 = (1 << 47) - PAGE;

/// Every error, which `build.rs` takes from the `syscalls` crate.
#[allow(dead_code)]
mod errors {
    use super::Errno;
    include!(concat!(env!("OUT_DIR"), "/errors.rs"));
}

/// A system call's arguments.
pub type Arguments = [u64; 6];

/// `struct stat`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Stat {
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    pub mode: u32,
    pub user: u32,
    pub group: u64,
    pub special_device: u64,
    pub size: u64,
    pub block_size: u64,
    pub blocks: u64,
    /// Access, modification and change, each in seconds and nanoseconds.
    pub times: [[u64; 2]; 3],
    pub unused: [u64; 3],
}

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Pod for Stat {}

impl Stat {
    pub fn kind(&self) -> u32 {
        self.mode & S_IFMT
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == S_IFDIR
    }

    /// Whether it would run with its group's id. Without the group's right to, the bit is a mark.
    pub fn runs_as_group(&self) -> bool {
        self.mode & (S_ISGID | 0o010) == S_ISGID | 0o010
    }

    /// Gives it the size, and the blocks, of a file with no holes.
    pub fn set_dense_size(&mut self, size: u64) {
        (self.size, self.blocks) = (size, size.next_multiple_of(PAGE) / STAT_BLOCK);
    }

    pub fn identity(&self) -> (u64, u64) {
        (self.device, self.inode)
    }
}

/// `struct statx`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ExtendedStat {
    pub mask: u32,
    pub block_size: u32,
    pub attributes: u64,
    pub links: u32,
    pub user: u32,
    pub group: u32,
    pub mode: u32,
    pub inode: u64,
    pub size: u64,
    pub blocks: u64,
    pub known_attributes: u64,
    /// Access, birth, change and modification.
    pub times: [[u64; 2]; 4],
    /// Each as its major and its minor number.
    pub special_device: [u32; 2],
    pub device: [u32; 2],
    pub mount: u64,
    pub rest: [u64; 13],
}

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Pod for ExtendedStat {}

/// `struct statfs`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FileSystem {
    pub kind: u64,
    sizes: [u64; 9],
    pub flags: u64,
    unused: [u64; 4],
}

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Pod for FileSystem {}

impl FileSystem {
    /// Whether what is written to it goes to a tmpfs, as with the containment's overlays.
    pub fn writes_to_memory(&self) -> bool {
        self.kind == TMPFS_MAGIC || self.kind == OVERLAYFS_SUPER_MAGIC
    }

    /// Whether it is one of those whose optional features the model knows.
    pub fn is_common(&self) -> bool {
        self.writes_to_memory() || self.kind == EXT4_SUPER_MAGIC
    }
}

/// `bit` if the `condition` holds, and otherwise 0.
pub fn bit_if(condition: bool, bit: u32) -> u32 {
    if condition { bit } else { 0 }
}

pub fn page_down(address: u64) -> u64 {
    address & !(PAGE - 1)
}

pub fn page_up(address: u64) -> u64 {
    page_down(address.saturating_add(PAGE - 1))
}

/// The key in the auxiliary vector for the address of the vDSO.
pub const AT_SYSINFO_EHDR: u64 = 33;

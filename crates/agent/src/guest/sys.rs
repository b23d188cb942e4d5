//! Real system calls, and the kernel's constants.

use core::arch::asm;
use core::ops::Range;

use super::plain::{self, Plain};
use crate::layout::{PAGE, STORAGE, ZONE};

/// An error number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub u16);

macro_rules! constants {
    ($wrap:path => $type:ty: $($name:ident = $value:expr),* $(,)?) => {
        $(pub const $name: $type = $wrap($value);)*
    };
    ($type:ty: $($name:ident = $value:expr),* $(,)?) => { $(pub const $name: $type = $value;)* };
}

constants!(Errno => Errno:
    EPERM = 1, ENOENT = 2, ESRCH = 3, EINTR = 4, ENXIO = 6, EBADF = 9, EAGAIN = 11,
    ENOMEM = 12, EACCES = 13, EFAULT = 14, EEXIST = 17, ENOTDIR = 20, EISDIR = 21,
    EINVAL = 22, ENFILE = 23, EMFILE = 24, ENOTTY = 25, ESPIPE = 29, EROFS = 30, EPIPE = 32, ERANGE = 34,
    ENAMETOOLONG = 36, ENOSYS = 38, ENOTEMPTY = 39, ELOOP = 40, ENOTSOCK = 88,
    ENETUNREACH = 101, ENOTCONN = 107, ETIMEDOUT = 110,
);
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
    MAY_EXECUTE = 1, MAY_WRITE = 2, MAY_READ = 4, S_ISVTX = 0o1000, S_ISGID = 0o2000,
    S_ISUID = 0o4000,
    S_IFMT = 0o17_0000, S_IFIFO = 0o1_0000, S_IFCHR = 0o2_0000, S_IFDIR = 0o4_0000,
    S_IFREG = 0o10_0000, S_IFLNK = 0o12_0000, S_IFSOCK = 0o14_0000,
    POLLIN = 1, POLLPRI = 2, POLLOUT = 4, POLLERR = 8, POLLHUP = 0x10, POLLNVAL = 0x20,
    POLLRDHUP = 0x2000,
    RLIMIT_FSIZE = 1, RLIMIT_STACK = 3, RLIMIT_CORE = 4, RLIMIT_NPROC = 6, RLIMIT_NOFILE = 7,
    RLIMIT_MEMLOCK = 8,
    IP = 0, SOCKET_LEVEL = 1, TCP = 6, IPV6 = 41,
    SIGILL = 4, SIGTRAP = 5, SIGABRT = 6, SIGBUS = 7, SIGFPE = 8, SIGKILL = 9, SIGSEGV = 11,
    SIGPIPE = 13, SIGALRM = 14, SIGSTOP = 19, SIGSYS = 31,
);
constants!(u16: UNIX = 1, INET = 2, INET6 = 10, STREAM = 1, DATAGRAM = 2);
constants!((u32, u32): SO_TYPE = (SOCKET_LEVEL, 3), SO_DOMAIN = (SOCKET_LEVEL, 39));

/// In nanoseconds.
pub const SECOND: u64 = 1_000_000_000;
/// The unit of `Stat::blocks`.
pub const BLOCK: u64 = 512;
/// Where a program's half of the address space ends.
pub const USER_END: u64 = (1 << 47) - PAGE;

/// System call numbers.
pub mod nr {
    constants!(u64:
        READ = 0, WRITE = 1, OPEN = 2, CLOSE = 3, STAT = 4, FSTAT = 5, LSTAT = 6, POLL = 7,
        LSEEK = 8, MMAP = 9, MPROTECT = 10, MUNMAP = 11, BRK = 12, RT_SIGACTION = 13,
        RT_SIGPROCMASK = 14, RT_SIGRETURN = 15, IOCTL = 16, PREAD = 17, PWRITE = 18, READV = 19,
        WRITEV = 20, ACCESS = 21, PIPE = 22, SELECT = 23, SCHED_YIELD = 24, MREMAP = 25, MSYNC = 26,
        MINCORE = 27, MADVISE = 28, DUP = 32, DUP2 = 33, PAUSE = 34, NANOSLEEP = 35, GETITIMER = 36,
        ALARM = 37, SETITIMER = 38, GETPID = 39, SENDFILE = 40, SOCKET = 41, CONNECT = 42,
        ACCEPT = 43, SENDTO = 44, RECVFROM = 45, SENDMSG = 46, RECVMSG = 47, SHUTDOWN = 48,
        GETSOCKNAME = 51, GETPEERNAME = 52, SOCKETPAIR = 53, SETSOCKOPT = 54, GETSOCKOPT = 55,
        CLONE = 56, EXIT = 60, WAIT4 = 61, KILL = 62, UNAME = 63, FCNTL = 72, FLOCK = 73,
        FSYNC = 74, FDATASYNC = 75, TRUNCATE = 76, FTRUNCATE = 77, GETCWD = 79, CHDIR = 80,
        FCHDIR = 81, RENAME = 82, MKDIR = 83, RMDIR = 84, CREAT = 85, UNLINK = 87, READLINK = 89,
        CHMOD = 90, FCHMOD = 91, CHOWN = 92, FCHOWN = 93, LCHOWN = 94, UMASK = 95,
        GETTIMEOFDAY = 96, GETRLIMIT = 97, GETRUSAGE = 98, SYSINFO = 99, TIMES = 100, GETUID = 102,
        GETGID = 104, GETEUID = 107, GETEGID = 108, GETPPID = 110, GETPGRP = 111, GETGROUPS = 115,
        GETRESUID = 118, GETRESGID = 120, GETPGID = 121, GETSID = 124, RT_SIGPENDING = 127,
        RT_SIGTIMEDWAIT = 128, RT_SIGSUSPEND = 130, SIGALTSTACK = 131, UTIME = 132, STATFS = 137,
        FSTATFS = 138, GETPRIORITY = 140, SCHED_GETPARAM = 143, SCHED_GETSCHEDULER = 145,
        SCHED_GET_PRIORITY_MAX = 146, SCHED_GET_PRIORITY_MIN = 147, MLOCK = 149, MUNLOCK = 150,
        MUNLOCKALL = 152, PRCTL = 157, ARCH_PRCTL = 158, SETRLIMIT = 160, SYNC = 162, GETTID = 186,
        READAHEAD = 187, GETXATTR = 191, LGETXATTR = 192, FGETXATTR = 193, LISTXATTR = 194,
        LLISTXATTR = 195, FLISTXATTR = 196, TKILL = 200, TIME = 201, FUTEX = 202,
        SCHED_GETAFFINITY = 204, EPOLL_CREATE = 213, GETDENTS64 = 217, SET_TID_ADDRESS = 218,
        FADVISE = 221, TIMER_GETTIME = 224, CLOCK_GETTIME = 228, CLOCK_GETRES = 229,
        CLOCK_NANOSLEEP = 230, EXIT_GROUP = 231, EPOLL_WAIT = 232, EPOLL_CTL = 233, TGKILL = 234,
        UTIMES = 235, WAITID = 247, OPENAT = 257, MKDIRAT = 258, FCHOWNAT = 260, NEWFSTATAT = 262,
        UNLINKAT = 263, RENAMEAT = 264, READLINKAT = 267, FCHMODAT = 268, FACCESSAT = 269,
        PSELECT6 = 270, PPOLL = 271, SET_ROBUST_LIST = 273, UTIMENSAT = 280, EPOLL_PWAIT = 281,
        EVENTFD = 284, FALLOCATE = 285, TIMERFD_GETTIME = 287, ACCEPT4 = 288, EVENTFD2 = 290,
        EPOLL_CREATE1 = 291, DUP3 = 292, PIPE2 = 293, PREADV = 295, PWRITEV = 296, RECVMMSG = 299,
        PRLIMIT = 302, SENDMMSG = 307, GETCPU = 309, RENAMEAT2 = 316, GETRANDOM = 318,
        MEMFD_CREATE = 319, MEMBARRIER = 324, COPY_FILE_RANGE = 326, STATX = 332, RSEQ = 334,
        CLONE3 = 435, CLOSE_RANGE = 436, FACCESSAT2 = 439, EPOLL_PWAIT2 = 441,
        LANDLOCK_CREATE_RULESET = 444, LANDLOCK_RESTRICT_SELF = 446,
    );
}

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
unsafe impl Plain for Stat {}

impl Stat {
    pub fn kind(&self) -> u32 {
        self.mode & S_IFMT
    }

    /// Gives it the size, and the blocks, of a file with no holes.
    pub fn set_dense_size(&mut self, size: u64) {
        (self.size, self.blocks) = (size, size.next_multiple_of(PAGE) / BLOCK);
    }

    pub fn identity(&self) -> (u64, u64) {
        (self.device, self.inode)
    }
}

/// Makes a system call.
///
/// # Safety
/// Whatever memory the call writes, maps or unmaps must not be in use as a Rust value.
pub unsafe fn call<const N: usize>(number: u64, given: [u64; N]) -> Result<u64, Errno> {
    let argument = |index: usize| given.get(index).copied().unwrap_or(0);
    let result: u64;
    // SAFETY: the kernel changes only these registers, and the caller answers for memory.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") argument(0),
            in("rsi") argument(1), in("rdx") argument(2), in("r10") argument(3),
            in("r8") argument(4), in("r9") argument(5), lateout("rcx") _, lateout("r11") _,
            options(nostack));
    }
    if result > -4096_i64 as u64 { Err(Errno(result.wrapping_neg() as u16)) } else { Ok(result) }
}

/// How large the buffer is that a call fills.
enum Room {
    Fixed(usize),
    /// As the argument with this index says.
    InArgument(usize),
}

/// Makes a call whose only effect on memory is to fill one buffer. The arguments that describe the
/// buffer are set here, so the caller gives 0 for them.
#[inline]
pub fn fill<const N: usize>(number: u64, given: [u64; N], into: &mut [u8]) -> Result<u64, Errno> {
    use Room::{Fixed, InArgument};
    let (pointer, room) = match number {
        nr::STAT | nr::LSTAT | nr::FSTAT => (1, Fixed(size_of::<Stat>())),
        nr::STATFS | nr::FSTATFS => (1, Fixed(120)),
        nr::RT_SIGACTION => (2, Fixed(32)),
        nr::STATX => (4, Fixed(256)),
        nr::GETITIMER | nr::TIMER_GETTIME | nr::TIMERFD_GETTIME => (1, Fixed(32)),
        nr::CLOCK_GETTIME | nr::CLOCK_GETRES | nr::GETRLIMIT => (1, Fixed(16)),
        nr::GETRUSAGE => (1, Fixed(144)),
        nr::TIMES => (0, Fixed(32)),
        nr::PIPE => (0, Fixed(8)),
        nr::SOCKETPAIR => (3, Fixed(8)),
        // Only its second buffer, the time zone.
        nr::GETTIMEOFDAY if given.iter().all(|&argument| argument == 0) => (1, Fixed(8)),
        nr::LGETXATTR | nr::FGETXATTR => (2, InArgument(3)),
        nr::LLISTXATTR | nr::FLISTXATTR => (1, InArgument(2)),
        nr::SYSINFO => (0, Fixed(112)),
        nr::READ | nr::PREAD | nr::READLINK | nr::GETDENTS64 => (1, InArgument(2)),
        nr::GETCWD => (0, InArgument(1)),
        _ => unreachable!(),
    };
    let mut arguments: [u64; 6] = core::array::from_fn(|at| given.get(at).copied().unwrap_or(0));
    arguments[pointer] = into.as_mut_ptr() as u64;
    match room {
        Fixed(size) => assert!(into.len() == size),
        InArgument(index) => arguments[index] = into.len() as u64,
    }
    // SAFETY: each of these calls writes only its buffer, which is `into`.
    unsafe { call(number, arguments) }
}

/// As [`fill`], for a buffer that is one `T`.
#[inline]
pub fn fetch<T: Plain, const N: usize>(number: u64, given: [u64; N]) -> Result<T, Errno> {
    let mut value = plain::zeroed();
    fill(number, given, plain::bytes_of_mut(&mut value)).map(|_| value)
}

/// Makes a call that has no effect on memory, whatever its arguments are.
#[inline]
pub fn plain<const N: usize>(number: u64, arguments: [u64; N]) -> Result<u64, Errno> {
    const WRITE_NOTHING: [u64; 20] = [
        nr::CLOSE,
        nr::CONNECT,
        nr::EPOLL_CREATE1,
        nr::EPOLL_CTL,
        nr::EVENTFD,
        nr::FACCESSAT2,
        nr::FDATASYNC,
        nr::FSYNC,
        nr::GETEGID,
        nr::GETEUID,
        nr::GETGID,
        nr::GETPID,
        nr::GETUID,
        nr::LANDLOCK_CREATE_RULESET,
        nr::LSEEK,
        nr::MEMFD_CREATE,
        nr::OPEN,
        nr::SOCKET,
        nr::UMASK,
        nr::WRITE,
    ];
    assert!(WRITE_NOTHING.contains(&number));
    // SAFETY: none of these writes, maps or unmaps memory.
    unsafe { call(number, arguments) }
}

pub fn fstat(descriptor: u64) -> Result<Stat, Errno> {
    fetch(nr::FSTAT, [descriptor])
}

/// Gives `fcntl` a command that only returns a number.
pub fn query(real: u32, command: u32) -> Result<u64, Errno> {
    // SAFETY: it is given no pointer.
    unsafe { call(nr::FCNTL, [real.into(), command.into(), 0]) }
}

pub fn bytes_waiting(real: u32) -> Result<u32, Errno> {
    let mut count = 0_u32;
    // SAFETY: it writes only `count`.
    unsafe { call(nr::IOCTL, [real.into(), BYTES_WAITING.into(), &raw mut count as u64]) }?;
    Ok(count)
}

/// The poll bits of a real descriptor.
pub fn poll(real: u32) -> Result<u32, Errno> {
    /// All that can be asked for, but to busy-wait.
    const EVENTS: u32 = 0x27ff;
    let mut entry = [real, EVENTS];
    // SAFETY: it writes only `entry`.
    unsafe { call(nr::POLL, [&raw mut entry as u64, 1, 0]) }?;
    Ok(entry[1] >> 16)
}

/// An option of a real socket, by its level and name, and the option's size.
pub fn socket_option(real: u32, (level, name): (u32, u32)) -> Result<([u32; 128], u32), Errno> {
    let mut value = [0; 128];
    let mut size = size_of_val(&value) as u32;
    let (to, room) = (&raw mut value as u64, &raw mut size as u64);
    // SAFETY: it writes only `value` and `size`.
    unsafe { call(nr::GETSOCKOPT, [real.into(), level.into(), name.into(), to, room]) }?;
    Ok((value, size))
}

/// Fails if the kernel does not know this advice for memory.
pub fn check_advice(advice: u64) -> Result<u64, Errno> {
    change_mapping(nr::MADVISE, 0..0, [advice, 0, 0, 0])
}

pub fn is_resident(page: u64) -> Result<bool, Errno> {
    let mut answer = 0_u8;
    // SAFETY: it writes only `answer`.
    unsafe { call(nr::MINCORE, [page, PAGE, &raw mut answer as u64]) }?;
    Ok(answer & 1 != 0)
}

/// Makes a call that changes what is mapped in `range`, which must not hold the agent's own values.
fn change_mapping(number: u64, range: Range<u64>, rest: [u64; 4]) -> Result<u64, Errno> {
    assert!(range.end <= ZONE || range.start >= STORAGE);
    let [third, fourth, fifth, sixth] = rest;
    // SAFETY: the range is the program's memory or the agent's raw storage, never a Rust value.
    unsafe { call(number, [range.start, range.end - range.start, third, fourth, fifth, sixth]) }
}

pub fn protect(range: Range<u64>, protection: u8) -> Result<u64, Errno> {
    change_mapping(nr::MPROTECT, range, [protection.into(), 0, 0, 0])
}

pub fn unmap(range: Range<u64>) {
    let _ = change_mapping(nr::MUNMAP, range, [0; 4]);
}

pub fn discard(range: Range<u64>) {
    let _ = change_mapping(nr::MADVISE, range, [MADV_DONTNEED, 0, 0, 0]);
}

/// Maps zeroes, or a real descriptor from an offset on. Where the agent is, it finds no room.
pub fn map(
    range: Range<u64>,
    protection: u8,
    placement: u64,
    file: Option<(u32, u64)>,
) -> Result<u64, Errno> {
    if range.end > ZONE && range.start < STORAGE {
        return Err(EEXIST);
    }
    let flags = MAP_PRIVATE | MAP_NORESERVE | placement;
    let (flags, real, offset) = match file {
        Some((real, offset)) => (flags, real.into(), offset),
        None => (flags | MAP_ANONYMOUS, u64::MAX, 0),
    };
    change_mapping(nr::MMAP, range, [protection.into(), flags, real, offset])
}

/// Maps zeroes that take no memory until they are touched, where nothing is mapped yet.
pub fn reserve(range: Range<u64>, protection: u8) -> Result<u64, Errno> {
    map(range, protection, MAP_FIXED_NOREPLACE, None)
}

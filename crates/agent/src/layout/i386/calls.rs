//! The table of 32-bit system calls. One that is left out is handed over.

use super::Change::{self, *};
use super::structures::*;
use crate::layout::generated::{nr, nr32};

/// Lists the calls that differ only in their number, and then the others.
macro_rules! counterparts {
    ([$($same:ident,)*] $($own:ident => $other:ident $changes:tt,)*) => {
        &[$((nr32::$same, nr::$same, &[]),)* $((nr32::$own, nr::$other, &$changes),)*]
    };
}

const fn join(to: u8, low: u8) -> Change {
    Join { to, low, high: low + 1 }
}

const fn shift(to: u8, from: u8) -> Change {
    Move { to, from }
}

/// Each 32-bit call, its counterpart on x86-64, and how the two differ.
#[rustfmt::skip]
pub(super) const COUNTERPARTS: &[(u64, u64, &[Change])] = counterparts! {
    [
        READ, WRITE, OPEN, CLOSE, CREAT, LINK, UNLINK, CHDIR, MKNOD, CHMOD, GETPID, ALARM, PAUSE,
        ACCESS, SYNC, KILL, RENAME, MKDIR, RMDIR, DUP, PIPE, BRK, IOCTL, SETPGID, UMASK, CHROOT,
        DUP2, GETPPID, GETPGRP, SETSID, SYMLINK, READLINK, MUNMAP, FCHMOD, GETPRIORITY, SETPRIORITY,
        FSYNC, UNAME, MPROTECT, GETPGID, FCHDIR, FLOCK, MSYNC, READV, WRITEV, GETSID, FDATASYNC,
        MLOCK, MUNLOCK, MUNLOCKALL, SCHED_GETPARAM, SCHED_GETSCHEDULER, SCHED_YIELD,
        SCHED_GET_PRIORITY_MAX, SCHED_GET_PRIORITY_MIN, MREMAP, POLL, PRCTL, RT_SIGPROCMASK,
        RT_SIGPENDING, RT_SIGSUSPEND, GETCWD, CAPGET, CAPSET, FORK, VFORK, EXIT, EXIT_GROUP,
        MINCORE, MADVISE, GETDENTS64, GETTID, SETXATTR, FSETXATTR, GETXATTR, FGETXATTR, LISTXATTR,
        FLISTXATTR, REMOVEXATTR, FREMOVEXATTR, TKILL, TGKILL, SCHED_SETAFFINITY, SCHED_GETAFFINITY,
        SET_THREAD_AREA, GET_THREAD_AREA, EPOLL_CREATE, EPOLL_CREATE1, EPOLL_CTL, EPOLL_WAIT,
        EPOLL_PWAIT, SET_TID_ADDRESS, TIMER_GETOVERRUN, TIMER_DELETE, OPENAT, OPENAT2, MKDIRAT,
        MKNODAT, FCHOWNAT, UNLINKAT, RENAMEAT, RENAMEAT2, LINKAT, SYMLINKAT, READLINKAT, FCHMODAT,
        FCHMODAT2, FACCESSAT, FACCESSAT2, SET_ROBUST_LIST, SPLICE, TEE, GETCPU, SIGNALFD, SIGNALFD4,
        TIMERFD_CREATE, EVENTFD, EVENTFD2, DUP3, PIPE2, PRLIMIT64, SYNCFS, GETRANDOM, MEMFD_CREATE,
        MEMBARRIER, COPY_FILE_RANGE, STATX, RSEQ, PIDFD_OPEN, CLONE3, CLOSE_RANGE, ARCH_PRCTL,
        SOCKET, SOCKETPAIR, BIND, CONNECT, LISTEN, ACCEPT4, GETSOCKOPT, SETSOCKOPT, GETSOCKNAME,
        GETPEERNAME, SENDTO, SENDMSG, SENDMMSG, RECVFROM, RECVMSG, RECVMMSG, SHUTDOWN,
        LANDLOCK_CREATE_RULESET, LANDLOCK_RESTRICT_SELF, LSETXATTR, LGETXATTR, LLISTXATTR, LREMOVEXATTR,
    ]

    // Ids.
    LCHOWN32 => LCHOWN [], GETUID32 => GETUID [], GETGID32 => GETGID [], GETEUID32 => GETEUID [],
    GETEGID32 => GETEGID [], SETREUID32 => SETREUID [], SETREGID32 => SETREGID [],
    GETGROUPS32 => GETGROUPS [], SETGROUPS32 => SETGROUPS [], FCHOWN32 => FCHOWN [],
    SETRESUID32 => SETRESUID [], GETRESUID32 => GETRESUID [], SETRESGID32 => SETRESGID [],
    GETRESGID32 => GETRESGID [], CHOWN32 => CHOWN [], SETUID32 => SETUID [], SETGID32 => SETGID [],
    SETFSUID32 => SETFSUID [], SETFSGID32 => SETFSGID [],

    // Files.
    STAT64 => STAT [Updates(1, STAT)],
    LSTAT64 => LSTAT [Updates(1, STAT)],
    FSTAT64 => FSTAT [Updates(1, STAT)],
    FSTATAT64 => NEWFSTATAT [Updates(2, STAT)],
    STATFS64 => STATFS [shift(1, 2), Updates(1, FILE_SYSTEM)],
    FSTATFS64 => FSTATFS [shift(1, 2), Updates(1, FILE_SYSTEM)],
    FCNTL64 => FCNTL [],
    FCNTL => FCNTL [],
    LSEEK => LSEEK [Signed(1)],
    LLSEEK => LSEEK [Join { to: 1, low: 2, high: 1 }, shift(2, 4), StoresResult(3)],
    PREAD64 => PREAD64 [join(3, 3)],
    PWRITE64 => PWRITE64 [join(3, 3)],
    PREADV => PREADV [join(3, 3)],
    PWRITEV => PWRITEV [join(3, 3)],
    PREADV2 => PREADV2 [join(3, 3)],
    PWRITEV2 => PWRITEV2 [join(3, 3)],
    TRUNCATE => TRUNCATE [Signed(1)],
    FTRUNCATE => FTRUNCATE [Signed(1)],
    TRUNCATE64 => TRUNCATE [join(1, 1)],
    FTRUNCATE64 => FTRUNCATE [join(1, 1)],
    FALLOCATE => FALLOCATE [join(2, 2), join(3, 4)],
    FADVISE64 => FADVISE64 [join(1, 1), shift(2, 3), shift(3, 4)],
    FADVISE64_64 => FADVISE64 [join(1, 1), join(2, 3), shift(3, 5)],
    READAHEAD => READAHEAD [join(1, 1), shift(2, 3)],
    SYNC_FILE_RANGE => SYNC_FILE_RANGE [join(1, 1), join(2, 3), shift(3, 5)],
    SENDFILE64 => SENDFILE [],
    SENDFILE => SENDFILE [Updates(2, LONG)],
    UTIME => UTIME [Reads(1, TIME)],
    UTIMES => UTIMES [Reads(1, TWO_TIMES)],
    FUTIMESAT => FUTIMESAT [Reads(2, TWO_TIMES)],
    UTIMENSAT_TIME64 => UTIMENSAT [Reads(2, TWO_TIMES_64)],
    UTIMENSAT => UTIMENSAT [Reads(2, TWO_TIMES)],

    // Clocks, timers and waits.
    TIME => TIME [Updates(0, LONG)],
    TIMES => TIMES [Updates(0, TWO_TIMES)],
    GETTIMEOFDAY => GETTIMEOFDAY [Updates(0, TIME)],
    CLOCK_GETTIME64 => CLOCK_GETTIME [],
    CLOCK_GETTIME => CLOCK_GETTIME [Updates(1, TIME)],
    CLOCK_GETRES_TIME64 => CLOCK_GETRES [],
    CLOCK_GETRES => CLOCK_GETRES [Updates(1, TIME)],
    NANOSLEEP => NANOSLEEP [Reads(0, TIME), Updates(1, TIME)],
    CLOCK_NANOSLEEP_TIME64 => CLOCK_NANOSLEEP [Reads(2, TIME_64)],
    CLOCK_NANOSLEEP => CLOCK_NANOSLEEP [Reads(2, TIME), Updates(3, TIME)],
    GETITIMER => GETITIMER [Updates(1, TWO_TIMES)],
    SETITIMER => SETITIMER [Reads(1, TWO_TIMES), Updates(2, TWO_TIMES)],
    TIMER_CREATE => TIMER_CREATE [Reads(1, SIGNAL_EVENT)],
    TIMER_GETTIME64 => TIMER_GETTIME [],
    TIMER_GETTIME => TIMER_GETTIME [Updates(1, TWO_TIMES)],
    TIMER_SETTIME64 => TIMER_SETTIME [Reads(2, TWO_TIMES_64)],
    TIMER_SETTIME => TIMER_SETTIME [Reads(2, TWO_TIMES), Updates(3, TWO_TIMES)],
    TIMERFD_GETTIME64 => TIMERFD_GETTIME [],
    TIMERFD_GETTIME => TIMERFD_GETTIME [Updates(1, TWO_TIMES)],
    TIMERFD_SETTIME64 => TIMERFD_SETTIME [Reads(2, TWO_TIMES_64)],
    TIMERFD_SETTIME => TIMERFD_SETTIME [Reads(2, TWO_TIMES), Updates(3, TWO_TIMES)],
    RECVMMSG_TIME64 => RECVMMSG [],
    FUTEX_TIME64 => FUTEX [Timeout(TIME_64)],
    FUTEX => FUTEX [Timeout(TIME)],
    NEWSELECT => SELECT [Updates(4, TIME)],
    PSELECT6_TIME64 => PSELECT6 [Updates(4, TIME_64), Reads(5, SIGNAL_SET)],
    PSELECT6 => PSELECT6 [Updates(4, TIME), Reads(5, SIGNAL_SET)],
    PPOLL_TIME64 => PPOLL [Updates(2, TIME_64)],
    PPOLL => PPOLL [Updates(2, TIME)],
    EPOLL_PWAIT2 => EPOLL_PWAIT2 [Reads(3, TIME_64)],

    // Signals. The first argument of the call that ends a handler says which kind of frame that has.
    RT_SIGACTION => RT_SIGACTION [Reads(1, ACTION), Updates(2, ACTION)],
    RT_SIGRETURN => RT_SIGRETURN [Set(0, 1)],
    SIGRETURN => RT_SIGRETURN [Set(0, 0)],
    SIGPROCMASK => RT_SIGPROCMASK [Reads(1, OLD_SET), Updates(2, OLD_SET), Set(3, 8), KeepsLaterSignals],
    SIGALTSTACK => SIGALTSTACK [Reads(0, SIGNAL_STACK), Updates(1, SIGNAL_STACK)],
    RT_SIGTIMEDWAIT_TIME64 => RT_SIGTIMEDWAIT [Updates(1, SIGNAL_INFO), Reads(2, TIME_64)],
    RT_SIGTIMEDWAIT => RT_SIGTIMEDWAIT [Updates(1, SIGNAL_INFO), Reads(2, TIME)],
    RT_SIGQUEUEINFO => RT_SIGQUEUEINFO [Reads(2, SIGNAL_INFO)],
    RT_TGSIGQUEUEINFO => RT_TGSIGQUEUEINFO [Reads(3, SIGNAL_INFO)],
    PIDFD_SEND_SIGNAL => PIDFD_SEND_SIGNAL [Reads(2, SIGNAL_INFO)],

    // Processes and their memory.
    CLONE => CLONE [shift(3, 4), shift(4, 3)],
    WAIT4 => WAIT4 [Updates(3, USAGE)],
    WAITPID => WAIT4 [Set(3, 0)],
    WAITID => WAITID [Updates(2, SIGNAL_INFO), Updates(4, USAGE)],
    GETRUSAGE => GETRUSAGE [Updates(1, USAGE)],
    UGETRLIMIT => GETRLIMIT [Updates(1, LIMITS)],
    SETRLIMIT => SETRLIMIT [Reads(1, LIMITS)],
    SYSINFO => SYSINFO [Updates(0, SYSTEM_INFO)],
    MMAP2 => MMAP [Pages(5)],
    MMAP => MMAP [],

    // Only the tracer needs to know these, as it does those that have a namesake.
    STIME => SETTIMEOFDAY [Unmodelled],
    CLOCK_SETTIME64 => CLOCK_SETTIME [Unmodelled],
    CLOCK_ADJTIME64 => CLOCK_ADJTIME [Unmodelled],
    IPC => SHMGET [Unmodelled],
};

/// For each call that `socketcall` can make, from 1: the one that does the same, and how many of
/// that one's arguments are given. The rest are 0.
#[rustfmt::skip]
pub(super) const SOCKET_CALLS: [(u64, usize); 20] = {
    use nr32::*;
    [
        (SOCKET, 3), (BIND, 3), (CONNECT, 3), (LISTEN, 2), (ACCEPT4, 3), (GETSOCKNAME, 3),
        (GETPEERNAME, 3), (SOCKETPAIR, 4), (SENDTO, 4), (RECVFROM, 4), (SENDTO, 6), (RECVFROM, 6),
        (SHUTDOWN, 2), (SETSOCKOPT, 5), (GETSOCKOPT, 5), (SENDMSG, 3), (RECVMSG, 3), (ACCEPT4, 4),
        (RECVMMSG, 5), (SENDMMSG, 4),
    ]
};

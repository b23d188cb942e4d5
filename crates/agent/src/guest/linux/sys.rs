//! The system calls that the agent makes for itself.
//!
//! A raw call is unsafe, since the kernel may write memory. The functions here are safe because
//! each admits only calls whose effect on memory it knows.

use core::arch::asm;
use core::ops::Range;

use super::abi::*;
use crate::guest::base::pod::Pod;
use crate::guest::base::{Errno, Result, pod};
use crate::layout::{PAGE, STORAGE, ZONE};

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
        nr::FSTAT => (1, Fixed(size_of::<Stat>())),
        nr::NEWFSTATAT => (2, Fixed(size_of::<Stat>())),
        nr::STATFS | nr::FSTATFS | nr::IO_URING_SETUP => (1, Fixed(120)),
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
        nr::READ | nr::PREAD64 | nr::GETDENTS64 => (1, InArgument(2)),
        // Not the sender's address.
        nr::RECVFROM if N <= 4 => (1, InArgument(2)),
        nr::READLINKAT => (2, InArgument(3)),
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
pub fn fetch<T: Pod, const N: usize>(number: u64, given: [u64; N]) -> Result<T, Errno> {
    let mut value = pod::zeroed();
    fill(number, given, pod::bytes_of_mut(&mut value)).map(|_| value)
}

/// Makes a call that has no effect on memory, whatever its arguments are.
#[inline]
pub fn simple<const N: usize>(number: u64, arguments: [u64; N]) -> Result<u64, Errno> {
    const WRITE_NOTHING: &[u64] = &[
        nr::BIND,
        nr::CLOSE,
        nr::CONNECT,
        nr::EPOLL_CREATE1,
        nr::EPOLL_CTL,
        nr::EVENTFD,
        nr::FACCESSAT2,
        nr::FCHMODAT2,
        nr::FDATASYNC,
        nr::FSYNC,
        nr::GETPID,
        nr::GETSID,
        nr::LANDLOCK_CREATE_RULESET,
        nr::LINKAT,
        nr::LSEEK,
        nr::MEMFD_CREATE,
        nr::OPEN,
        nr::OPENAT,
        nr::PIDFD_OPEN,
        nr::SENDTO,
        nr::SETRLIMIT,
        nr::SHMGET,
        nr::SIGNALFD,
        nr::SOCKET,
        nr::TIMERFD_CREATE,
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

/// Asks for `BYTES_WAITING` or `BYTES_UNSENT`.
pub fn count(real: u32, request: u32) -> Result<u32, Errno> {
    assert!(request == BYTES_WAITING || request == BYTES_UNSENT);
    let mut count = 0_u32;
    // SAFETY: it writes only `count`.
    unsafe { call(nr::IOCTL, [real.into(), request.into(), &raw mut count as u64]) }?;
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

/// Whether the eight bytes at `address` can be read. The kernel fetches a set of signals before it
/// finds that it is told to do nothing that it knows with them.
pub fn can_read(address: u64) -> bool {
    // SAFETY: it writes nothing.
    unsafe { call(nr::RT_SIGPROCMASK, [u64::MAX, address, 0, 8]) != Err(EFAULT) }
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

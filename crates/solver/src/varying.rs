//! What a program can learn that is not the same in every real run.
//!
//! A traced run gets one answer from the clock, one process id and one order of threads, and its
//! expressions hold these as constants. They may also steer it through branches that no input byte
//! takes part in. A proof about such a run says nothing of the next, so it must not count.

use std::fmt;

use iced_x86::Mnemonic;
use inscio_address::Address;
use inscio_agent::layout::i386::SystemCall;
use inscio_semantics::Cell;
use inscio_trace::{Moment, SnapshotMemory};

/// The bytes of a file name that are looked at.
const PATH_PREFIX: usize = 12;

/// A source of values that differ between real runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Varying {
    /// The time, or a timer.
    Clock,
    /// The id of a process or a thread.
    ProcessId,
    /// Random bytes.
    Randomness,
    /// The order in which threads, processes and signal handlers run.
    Scheduling,
    /// The state of the machine, as in `/proc`.
    Machine,
}

impl Varying {
    /// What a system call tells the program, whose memory `byte_at` reads.
    pub fn of_call(
        number: i64,
        arguments: [u64; 3],
        byte_at: impl Fn(u64) -> Option<u8>,
    ) -> Option<Self> {
        use libc::*;
        /// The C library's allocator asks in this way, for a key that only it sees.
        const ALLOCATOR_KEY: [u64; 2] = [8, GRND_NONBLOCK as u64];
        let of_file = |path: u64| {
            let bytes = (0..PATH_PREFIX as u64).map_while(|at| byte_at(path.wrapping_add(at)));
            match Vec::from_iter(bytes) {
                path if path.starts_with(b"/proc/") => Some(Self::Machine),
                path if path.starts_with(b"/dev/random") || path.starts_with(b"/dev/urandom") => {
                    Some(Self::Randomness)
                }
                _ => None,
            }
        };
        #[allow(non_upper_case_globals)]
        match number {
            SYS_clock_gettime | SYS_gettimeofday | SYS_time | SYS_times | SYS_getrusage
            | SYS_alarm | SYS_setitimer | SYS_timer_create | SYS_timerfd_create => {
                Some(Self::Clock)
            }
            SYS_getpid | SYS_getppid | SYS_gettid | SYS_getpgrp | SYS_getpgid | SYS_getsid => {
                Some(Self::ProcessId)
            }
            SYS_getrandom if arguments[1..] != ALLOCATOR_KEY => Some(Self::Randomness),
            SYS_clone | SYS_clone3 | SYS_fork | SYS_vfork => Some(Self::Scheduling),
            SYS_sysinfo | SYS_getcpu => Some(Self::Machine),
            SYS_open => of_file(arguments[0]),
            SYS_openat | SYS_openat2 => of_file(arguments[1]),
            _ => None,
        }
    }

    /// What the instruction that is about to run tells the program.
    pub(crate) fn of_moment(moment: &Moment<'_>, memory: &dyn SnapshotMemory) -> Option<Self> {
        const RAX: u8 = 0;
        const RDI_RSI_RDX: [u8; 3] = [7, 6, 2];
        const EBX_ECX_EDX: [u8; 3] = [3, 1, 2];
        let register = |index| moment.cell(Cell::general(index));
        let byte_at = |address| {
            let mut byte = [0];
            memory.read(Address(address), &mut byte).then_some(byte[0])
        };
        match moment.instruction.mnemonic() {
            Mnemonic::Rdtsc | Mnemonic::Rdtscp => Some(Self::Clock),
            Mnemonic::Rdrand | Mnemonic::Rdseed => Some(Self::Randomness),
            Mnemonic::Rdpid => Some(Self::Machine),
            Mnemonic::Syscall => {
                Self::of_call(register(RAX) as i64, RDI_RSI_RDX.map(register), byte_at)
            }
            Mnemonic::Int => {
                let number = SystemCall::of_32_bit(register(RAX), [0; 6], |_| None).number;
                Self::of_call(number as i64, EBX_ECX_EDX.map(register), byte_at)
            }
            _ => None,
        }
    }
}

impl fmt::Display for Varying {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Clock => "the clock",
            Self::ProcessId => "a process id",
            Self::Randomness => "random bytes",
            Self::Scheduling => "the order of threads, processes or signals",
            Self::Machine => "the state of the machine",
        })
    }
}

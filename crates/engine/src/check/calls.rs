//! The first logged system call that the agent and Linux answer differently.
//!
//! Two correct runs get other addresses, ids and times from the kernel. The tables here say, call
//! by call, which results and which bytes are of that kind, so that only the rest is compared.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use syscalls::Errno;
use syscalls::x86_64::Sysno;

use crate::call_record::CallRecord;

const STANDARD_OUTPUTS: [u64; 2] = [libc::STDOUT_FILENO as u64, libc::STDERR_FILENO as u64];

/// Results from here up to -1 are errors.
const MIN_ERROR: i64 = -4095;
/// What a tracer sees of a call that a signal interrupts: the `ERESTART` family.
const RESTARTS: Range<i64> = -516..-511;

impl CallRecord {
    fn name(&self) -> Option<Sysno> {
        Sysno::new(self.call.number as usize)
    }

    fn error(&self) -> Option<i64> {
        self.result.filter(|result| (MIN_ERROR..0).contains(result))
    }

    /// What sets the call apart from others of its number, as far as the agent's code goes: the
    /// argument that selects what it does, and its error.
    pub fn kind(&self) -> (i64, u64, Option<i64>) {
        use Sysno::*;
        let selector = match self.name() {
            Some(prctl | arch_prctl | clock_gettime | socket | getrlimit | setrlimit) => Some(0),
            Some(ioctl | fcntl | open | prlimit64 | flock) => Some(1),
            Some(lseek | madvise | mprotect | openat | getsockopt | setsockopt) => Some(2),
            Some(mmap | mremap) => Some(3),
            _ => None,
        };
        let selected = selector.map_or(0, |index| self.call.arguments[index] as u32);
        (self.call.number, selected.into(), self.error())
    }

    /// Its result, with 0 for any that says nothing about the agent's correctness.
    fn comparable_result(&self, order: CallOrder) -> Option<i64> {
        use Sysno::*;
        let is_incidental = match self.name() {
            Some(mmap | mremap | brk | time | times | alarm) => true,
            Some(fork | vfork | clone | clone3 | setsid) => true,
            Some(getpid | gettid | getppid | getpgrp | getpgid | getsid | set_tid_address) => true,
            // How much is printed follows from what is, and output is compared by itself.
            Some(write | writev) => STANDARD_OUTPUTS.contains(&self.call.arguments[0]),
            Some(open | openat | socket | dup | fcntl | eventfd2 | epoll_create1) => {
                order == CallOrder::Varying
            }
            _ => false,
        };
        if is_incidental { self.result.map(|_| self.error().unwrap_or(0)) } else { self.result }
    }

    /// Whether its answer depends on how far other threads, or the peer, have come.
    fn depends_on_timing(&self, order: CallOrder) -> bool {
        use Sysno::*;
        match self.name() {
            Some(futex | sched_yield | rt_sigreturn | restart_syscall | wait4 | waitid) => true,
            Some(
                read | readv | recvfrom | recvmsg | recvmmsg | write | writev | sendto | sendmsg
                | accept | accept4 | shutdown | poll | ppoll | select | pselect6 | epoll_wait
                | epoll_pwait | epoll_pwait2 | nanosleep | clock_nanosleep | pause | kill | tgkill
                | rt_sigsuspend | rt_sigtimedwait,
            ) => order == CallOrder::Varying,
            _ => false,
        }
    }

    /// Whether the byte at `offset` behind its argument `index` may differ between correct runs:
    /// times, random bytes, counters, and the numbers of devices, inodes and ports.
    fn writes_noise_at(&self, index: usize, offset: usize) -> bool {
        use Sysno::*;
        match self.name() {
            // In a `stat` and a `statx`, those are the device, the inode and the times.
            Some(stat | lstat | fstat) => index != 1 || matches!(offset, 0..16 | 72..120),
            Some(newfstatat) => index != 2 || matches!(offset, 0..16 | 72..120),
            Some(statx) => index != 4 || matches!(offset, 32..40 | 64..128 | 136..152),
            Some(
                time | times | gettimeofday | clock_gettime | getrusage | getitimer | setitimer
                | getrandom | getcpu | sysinfo | statfs | fstatfs | getdents64 | clone | clone3
                | accept | accept4 | getpeername | getsockname | sigaltstack,
            ) => true,
            _ => false,
        }
    }

    /// The bytes behind its argument `index` that are worth comparing, and whether it changed them.
    fn written(&self, index: usize) -> Vec<(u8, bool)> {
        let pairs = self.before[index].iter().zip(&self.after[index]).enumerate();
        let byte = |(offset, (old, &new)): (usize, (&u8, &u8))| {
            if self.writes_noise_at(index, offset) { (0, false) } else { (new, *old != new) }
        };
        pairs.map(byte).collect()
    }

    /// Which of its arguments points to the data that it gives, for the usual calls that give any.
    fn output_argument(&self) -> Option<usize> {
        use Sysno::*;
        Some(match self.name()? {
            getcwd | uname | pipe | pipe2 => 0,
            stat | lstat | fstat | readlink | pread64 | getrlimit | getgroups => 1,
            newfstatat | readlinkat | ioctl | fcntl | rt_sigaction | rt_sigprocmask => 2,
            prlimit64 | getsockopt | socketpair => 3,
            statx => 4,
            _ => return None,
        })
    }

    /// The path that it names, if it is a call that takes one.
    fn path(&self) -> Option<String> {
        use Sysno::*;
        let index = match self.name()? {
            open | creat | stat | lstat | access | readlink | truncate | rename | link
            | symlink | unlink | mkdir | rmdir | chdir | chmod | statfs => 0,
            openat | openat2 | newfstatat | statx | faccessat | faccessat2 | readlinkat
            | renameat | renameat2 | linkat | unlinkat | mkdirat | fchmodat | utimensat => 1,
            _ => return None,
        };
        let path = self.before[index].split(|&byte| byte == 0).next()?;
        (!path.is_empty()).then(|| String::from_utf8_lossy(path).into_owned())
    }
}

/// Whether a program makes its calls in the same order in every run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CallOrder {
    Fixed,
    /// It has threads or children, or talks to a peer.
    Varying,
}

/// A system call that the agent answers in one way, and Linux in another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WrongCall {
    /// Its number.
    pub number: i64,
    /// The path that it names. It comes from the program, and is not escaped.
    path: Option<String>,
    /// The agent's result and Linux's. If they are equal, the data that it writes differs.
    results: [Option<i64>; 2],
}

impl WrongCall {
    /// Its name, such as `openat`.
    pub fn name(&self) -> String {
        Sysno::new(self.number as usize)
            .map_or_else(|| format!("system call {}", self.number), |call| call.name().into())
    }
}

impl fmt::Display for WrongCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.name(), self.path.as_deref().unwrap_or_default())?;
        let [agent, linux] = self.results.map(|result| match result {
            Some(error @ MIN_ERROR..0) => match Errno::new(-error as i32).name() {
                Some(name) => format!("fails with {name}"),
                None => format!("fails with error {}", -error),
            },
            Some(value) => format!("returns {value}"),
            None => "never returns".into(),
        });
        if agent == linux {
            write!(f, ", which gives other data on the snapshot executor than on Linux")
        } else {
            write!(f, ", which {agent} on the snapshot executor and {linux} on Linux")
        }
    }
}

/// The first of the `agent`'s calls that all logs in `linux` answer alike, and otherwise than it.
///
/// A call is paired with the one that the same instruction makes for the same time, so calls that
/// only one run makes, such as an allocator's, shift nothing else.
pub(super) fn first_wrong_call(
    agent: &[CallRecord],
    linux: &[&[CallRecord]],
    order: CallOrder,
) -> Option<WrongCall> {
    let ours = by_site(agent);
    let linux: Vec<_> = linux.iter().map(|calls| by_site(calls)).collect();
    let mut counts = FxHashMap::default();
    agent.iter().filter(|record| !record.depends_on_timing(order)).find_map(|record| {
        let key = (record.call.number, record.site);
        let index = *counts.entry(key).and_modify(|count| *count += 1).or_insert(0_usize);
        let at_site: Vec<_> = linux.iter().map(|log| log.get(&key)).collect::<Option<_>>()?;
        let paired: Vec<_> =
            at_site.iter().map(|calls| calls.get(index).copied()).collect::<Option<_>>()?;
        let first = *paired.first()?;
        let result = |record: &CallRecord| record.comparable_result(order);
        if paired.iter().any(|other| result(other) != result(first))
            || first.error().is_some_and(|error| RESTARTS.contains(&error))
        {
            return None;
        }
        let is_wrong = if result(record) != result(first) {
            // Where the order varies, the pairing may be off, so no real call may have this result.
            let mut all = at_site.iter().copied().flatten();
            order == CallOrder::Fixed || all.all(|other| result(other) != result(record))
        } else {
            let is_only_one = ours[&key].len() == 1 && at_site.iter().all(|all| all.len() == 1);
            (order == CallOrder::Fixed || is_only_one) && writes_other_data(record, &paired, order)
        };
        let results = match result(record) == result(first) {
            true => [record.result; 2],
            false => [record.result, first.result],
        };
        is_wrong.then(|| WrongCall { number: record.call.number, path: record.path(), results })
    })
}

fn by_site(calls: &[CallRecord]) -> HashMap<(i64, u64), Vec<&CallRecord>> {
    calls.iter().into_group_map_by(|record| (record.call.number, record.site))
}

/// Whether the real calls all write the same behind some argument, and the agent's something else.
fn writes_other_data(agent: &CallRecord, linux: &[&CallRecord], order: CallOrder) -> bool {
    let differ = |a: &[(u8, bool)], b: &[(u8, bool)]| {
        a.iter().zip(b).any(|(a, b)| (a.1 || b.1) && a.0 != b.0)
    };
    // Another thread may write to whatever the other registers point to, while the call is made.
    let is_compared =
        |&index: &usize| order == CallOrder::Fixed || agent.output_argument() == Some(index);
    (0..agent.call.arguments.len()).filter(is_compared).any(|index| {
        let real: Vec<_> = linux.iter().map(|record| record.written(index)).collect();
        real.iter().all(|other| !differ(other, &real[0])) && differ(&agent.written(index), &real[0])
    })
}

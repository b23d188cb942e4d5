//! The resource limits that inscio inherits from the user's shell.
//!
//! They are meant for the program, which gets them as they were. inscio raises its own soft limits
//! as far as the hard ones allow, and names a limit that is still in its way.

use std::io;
use std::sync::OnceLock;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};

use crate::machine::has_errno;

/// A limit that can be in inscio's way.
struct Limit {
    resource: Resource,
    /// Its letter for `ulimit`.
    option: char,
    /// What it limits.
    subject: &'static str,
    is_in_bytes: bool,
    /// The error of a call that it refuses.
    errno: i32,
}

const fn limit(resource: Resource, option: char, subject: &'static str, errno: i32) -> Limit {
    Limit { resource, option, subject, is_in_bytes: !matches!(option, 'n' | 'u'), errno }
}

const ADDRESS_SPACE: Limit = limit(Resource::RLIMIT_AS, 'v', "address space", libc::ENOMEM);
const DATA: Limit = limit(Resource::RLIMIT_DATA, 'd', "private memory", libc::ENOMEM);
const FILE_SIZE: Limit = limit(Resource::RLIMIT_FSIZE, 'f', "the size of a file", libc::EFBIG);
/// This one is left alone: it decides where the kernel puts a process's mappings.
const STACK: Limit = limit(Resource::RLIMIT_STACK, 's', "the stack", 0);
const MIN_STACK: u64 = 256 << 10;
const LIMITS: [Limit; 6] = [
    ADDRESS_SPACE,
    DATA,
    FILE_SIZE,
    limit(Resource::RLIMIT_NOFILE, 'n', "open files", libc::EMFILE),
    limit(Resource::RLIMIT_NPROC, 'u', "processes and threads", libc::EAGAIN),
    // A thread's stack is what fails first for want of address space.
    Limit { errno: libc::EAGAIN, ..ADDRESS_SPACE },
];

const MIN_SHOWN_IN_MB: u64 = 10 << 20;

/// A snapshot's arenas take no memory until they are used, but they count as address space.
const SNAPSHOT_ADDRESS_SPACE: u64 = 16 << 40;

/// A soft limit for each of `LIMITS`.
pub(crate) type SoftLimits = [u64; LIMITS.len()];

static INHERITED: OnceLock<SoftLimits> = OnceLock::new();

impl Limit {
    /// The soft and the hard limit of this process.
    fn own(&self) -> (u64, u64) {
        getrlimit(self.resource).unwrap_or((RLIM_INFINITY, RLIM_INFINITY))
    }

    /// The soft limit of the process `id`.
    fn of(&self, id: i32) -> u64 {
        let mut found = libc::rlimit { rlim_cur: self.own().0, rlim_max: 0 };
        // SAFETY: the kernel writes one `rlimit`. If it refuses, our own limit stands for that.
        unsafe { libc::prlimit(id, self.resource as _, std::ptr::null(), &mut found) };
        found.rlim_cur
    }

    fn describe(&self, value: u64) -> String {
        let amount = match value {
            _ if !self.is_in_bytes => value.to_string(),
            ..MIN_SHOWN_IN_MB => format!("{} KB", value >> 10),
            _ => format!("{} MB", value >> 20),
        };
        format!("`ulimit -{}` limits {} to {amount}", self.option, self.subject)
    }
}

/// Raises this process's soft limits, and makes a file that outgrows its limit an error and no
/// signal. Fails if the stack is too small to go on.
pub fn lift() -> io::Result<()> {
    if let (stack @ ..MIN_STACK, _) = STACK.own() {
        let (limit, needed) = (STACK.describe(stack), MIN_STACK >> 10);
        return Err(io::Error::other(format!("{limit}\n  Raise it to {needed} KB or more")));
    }
    INHERITED.get_or_init(inherited);
    for limit in &LIMITS {
        let (_, hard) = limit.own();
        let _ = setrlimit(limit.resource, hard, hard);
    }
    // SAFETY: installs no handler.
    let _ = unsafe { signal(Signal::SIGXFSZ, SigHandler::SigIgn) };
    Ok(())
}

/// The soft limits that this process was started with.
pub(crate) fn inherited() -> SoftLimits {
    INHERITED.get().copied().unwrap_or_else(|| LIMITS.map(|limit| limit.own().0))
}

/// Gives the calling process these soft limits.
pub(crate) fn restore(soft: &SoftLimits) -> nix::Result<()> {
    LIMITS.iter().zip(soft).try_for_each(|(it, &soft)| setrlimit(it.resource, soft, it.own().1))
}

/// Names the limit that may be behind the error `message`, with the remedy.
pub fn behind(message: &str) -> Option<String> {
    let is_behind = |it: &&Limit| has_errno(message, it.errno) && it.own().0 != RLIM_INFINITY;
    let named: Vec<_> = LIMITS.iter().filter(is_behind).map(|it| it.describe(it.own().0)).collect();
    (!named.is_empty()).then(|| {
        format!("{}. Start inscio from a shell with a higher limit.", named.join(", and "))
    })
}

/// The limits on memory and on files that the program inherits, if there are any.
pub fn in_force() -> Option<String> {
    let sizes = LIMITS.iter().zip(inherited()).take_while(|(limit, _)| limit.is_in_bytes);
    let set = sizes.filter(|&(_, soft)| soft != RLIM_INFINITY);
    let named: Vec<_> = set.map(|(limit, soft)| limit.describe(soft)).collect();
    (!named.is_empty()).then(|| named.join(", and "))
}

/// Why a limit rules out a snapshot of the process `id`, for which we make a file of `file_size` bytes.
pub fn against_snapshot(id: i32, file_size: u64) -> Option<String> {
    let own = FILE_SIZE.own().0;
    if own < file_size {
        let (limit, needed) = (FILE_SIZE.describe(own), file_size >> 20);
        return Some(format!(
            "{limit}, and a snapshot needs a sparse one of {needed} MB; raise it"
        ));
    }
    [ADDRESS_SPACE, DATA].iter().find_map(|limit| {
        let value = Some(limit.of(id)).filter(|&value| value < SNAPSHOT_ADDRESS_SPACE)?;
        Some(format!(
            "{}, and a snapshot reserves far more than it uses; lift that limit, and use -m",
            limit.describe(value)
        ))
    })
}

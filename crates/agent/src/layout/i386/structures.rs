//! The structures that system calls lay out differently for a 32-bit program.

use Kind::{Bytes, Limit, Long, Nanoseconds, Unsigned};

/// The size of the largest, for a 64-bit program.
pub const MAX_STRUCTURE: usize = 144;

/// The members of such a structure.
pub type Structure = &'static [Member];

/// Its offset for a 32-bit program, its offset for a 64-bit one, and what it is.
#[derive(Clone, Copy, Debug)]
pub struct Member(pub u8, pub u8, pub Kind);

/// What a member is. All but the first have eight bytes in a 64-bit program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// So many bytes for both.
    Bytes(u8),
    /// A `long`.
    Long,
    /// An `unsigned long`, or a pointer.
    Unsigned,
    /// The same, whose highest value stands for all that are too high.
    Limit,
    /// Eight bytes, of which the kernel reads only the first four.
    Nanoseconds,
}

impl Kind {
    /// Its size for a 32-bit program, and for a 64-bit one.
    pub fn sizes(self) -> (usize, usize) {
        match self {
            Bytes(size) => (size.into(), size.into()),
            Long | Unsigned | Limit => (4, 8),
            Nanoseconds => (8, 8),
        }
    }
}

/// The size of a structure for a 32-bit program.
pub fn narrow_size(members: &[Member]) -> usize {
    members.iter().map(|it| usize::from(it.0) + it.2.sizes().0).max().unwrap_or(0)
}

/// Writes the structure with the 64-bit `wide` bytes as a 32-bit program has it.
pub fn narrow(members: &[Member], wide: &[u8], into: &mut [u8]) {
    for &Member(to, from, kind) in members {
        let (to, from, size) = (usize::from(to), usize::from(from), kind.sizes().0);
        into[to..to + size].copy_from_slice(&wide[from..from + size]);
        if kind == Kind::Limit && wide[from + 4..from + 8] != [0; 4] {
            into[to..to + size].fill(u8::MAX);
        }
    }
}

/// The reverse.
pub fn widen(members: &[Member], narrow: &[u8]) -> [u8; MAX_STRUCTURE] {
    let mut wide = [0; MAX_STRUCTURE];
    for &Member(from, to, kind) in members {
        let (to, from) = (usize::from(to), usize::from(from));
        let size = if let Kind::Bytes(size) = kind { size.into() } else { 4 };
        let value = &narrow[from..from + size];
        if kind == Kind::Long && value[3] >= 0x80 || kind == Kind::Limit && value == [u8::MAX; 4] {
            wide[to..to + 8].fill(u8::MAX);
        }
        wide[to..to + size].copy_from_slice(value);
    }
    wide
}

const fn words<const N: usize>(kind: Kind) -> [Member; N] {
    let (mut members, mut index) = ([Member(0, 0, kind); N], 0);
    while index < N {
        members[index] = Member(4 * index as u8, 8 * index as u8, kind);
        index += 1;
    }
    members
}

/// One `long`.
pub const LONG: Structure = &words::<1>(Long);
/// `timeval`, `utimbuf` and the old `timespec`.
pub const TIME: Structure = &words::<2>(Long);
/// Two of those, or `tms`.
pub const TWO_TIMES: Structure = &words::<4>(Long);
/// The new `timespec`.
pub const TIME_64: Structure = &[Member(0, 0, Bytes(8)), Member(8, 8, Nanoseconds)];
/// Two of those.
pub const TWO_TIMES_64: Structure =
    &[TIME_64[0], TIME_64[1], Member(16, 16, Bytes(8)), Member(24, 24, Nanoseconds)];
/// `rusage`.
pub const USAGE: Structure = &words::<18>(Long);
/// `rlimit`.
pub const LIMITS: Structure = &words::<2>(Limit);
/// A pointer to a set of signals, and its size.
pub const SIGNAL_SET: Structure = &words::<2>(Unsigned);
/// A set of only the first 32 signals.
pub const OLD_SET: Structure = &words::<1>(Unsigned);
/// `stack_t`.
pub const SIGNAL_STACK: Structure = &words::<3>(Unsigned);

/// `sigaction`.
pub const ACTION: Structure = &[
    Member(0, 0, Unsigned),
    Member(4, 8, Unsigned),
    Member(8, 16, Unsigned),
    Member(12, 24, Bytes(8)),
];

/// `siginfo`, as far as the agent fills it in. A fault's address is the first half of the 64-bit one.
pub const SIGNAL_INFO: Structure = &[Member(0, 0, Bytes(12)), Member(12, 16, Bytes(12))];

/// `sigevent`.
pub const SIGNAL_EVENT: Structure = &[Member(0, 0, Unsigned), Member(4, 8, Bytes(12))];

/// `stat64`. It has the inode's number twice.
pub const STAT: Structure = &[
    Member(0, 0, Bytes(8)),
    Member(12, 8, Unsigned),
    Member(88, 8, Bytes(8)),
    Member(16, 24, Bytes(4)),
    Member(20, 16, Unsigned),
    Member(24, 28, Bytes(8)),
    Member(32, 40, Bytes(8)),
    Member(44, 48, Bytes(8)),
    Member(52, 56, Unsigned),
    Member(56, 64, Bytes(8)),
    Member(64, 72, Unsigned),
    Member(68, 80, Unsigned),
    Member(72, 88, Unsigned),
    Member(76, 96, Unsigned),
    Member(80, 104, Unsigned),
    Member(84, 112, Unsigned),
];

/// `statfs64`.
pub const FILE_SYSTEM: Structure = &[
    Member(0, 0, Unsigned),
    Member(4, 8, Unsigned),
    Member(8, 16, Bytes(48)),
    Member(56, 64, Unsigned),
    Member(60, 72, Unsigned),
    Member(64, 80, Unsigned),
    Member(68, 88, Bytes(16)),
];

/// `flock`.
pub const LOCK: Structure =
    &[Member(0, 0, Bytes(4)), Member(4, 8, Long), Member(8, 16, Long), Member(12, 24, Bytes(4))];

/// `flock64`.
pub const LOCK_64: Structure = &[Member(0, 0, Bytes(4)), Member(4, 8, Bytes(20))];

/// `sysinfo`.
pub const SYSTEM_INFO: Structure = &{
    let mut members = words::<14>(Unsigned);
    members[13].2 = Bytes(4);
    members
};

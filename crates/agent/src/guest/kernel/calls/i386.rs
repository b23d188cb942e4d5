//! The calls of a 32-bit program, which are served as those of a 64-bit one.
//!
//! A structure that differs is converted into memory that the program cannot reach, and the call is
//! pointed there. What the call has made of it is converted back.

use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;
use crate::guest::process::Memory;
use crate::layout::i386::{
    self, Change, Kind, MAX_STRUCTURE, Member, SystemCall, narrow, narrow_size, widen,
};

/// Where the converted structures go. Each argument has room for the largest.
pub const CONVERTED: Range<u64> = 0x3500_0000_0000..0x3500_0000_0000 + PAGE;

/// The most descriptors in a set of `select`.
const MAX_SET: u64 = 1024;

/// A call in the making.
struct Conversion<'a> {
    arguments: Arguments,
    /// The argument, the program's own pointer, and the members of each structure that goes back.
    updated: List<(usize, u64, &'a [Member]), 6>,
}

fn room_of(argument: usize) -> u64 {
    CONVERTED.start + (argument * MAX_STRUCTURE) as u64
}

impl<'a> Conversion<'a> {
    /// A pointer that is null or bad stays, and the call makes of it what it would.
    fn convert(
        &mut self,
        memory: &mut Memory,
        at: u8,
        members: &'a [Member],
        goes_back: bool,
    ) -> Result {
        let (at, pointer) = (usize::from(at), self.arguments[usize::from(at)]);
        let wide = match memory.bytes(pointer, narrow_size(members) as u64) {
            Ok(narrow) if pointer != 0 => widen(members, narrow),
            Ok(_) | Err(Stop::Error(_)) => return Ok(()),
            Err(stop) => return Err(stop),
        };
        self.arguments[at] = room_of(at);
        if goes_back {
            self.updated.push((at, pointer, members))?;
        }
        memory.write(room_of(at), wide)
    }

    fn apply(&mut self, memory: &mut Memory, given: Arguments, change: Change) -> Result {
        /// `FUTEX_WAIT` and `FUTEX_WAIT_BITSET`.
        const WAITS: [u64; 2] = [0, 9];
        let own = |at: u8| given[usize::from(at)];
        let (at, value) = match change {
            Change::Move { to, from } => (to, own(from)),
            Change::Join { to, low, high } => (to, own(low) | own(high) << 32),
            Change::Set(at, value) => (at, value.into()),
            Change::Signed(at) => (at, own(at) as i32 as u64),
            Change::Pages(at) => (at, own(at) * PAGE),
            Change::Reads(at, members) => return self.convert(memory, at, members, false),
            Change::Updates(at, members) => return self.convert(memory, at, members, true),
            Change::Timeout(members) if WAITS.contains(&(own(1) & 0x7f)) => {
                return self.convert(memory, 3, members, false);
            }
            Change::Timeout(_) | Change::StoresResult(_) | Change::KeepsLaterSignals => {
                return Ok(());
            }
            Change::Unmodelled => return Err(Stop::Unsupported),
        };
        self.arguments[usize::from(at)] = value;
        Ok(())
    }

    fn convert_back(&self, memory: &mut Memory) -> Result {
        self.updated.iter().try_for_each(|&(at, pointer, members)| {
            let wide: [u8; MAX_STRUCTURE] = memory.read(room_of(at))?;
            // The call may have done something by the time that it finds it cannot write.
            let into = memory.bytes_mut(pointer, narrow_size(members) as u64);
            narrow(members, &wide, into.map_err(Stop::unless_error)?);
            Ok(())
        })
    }
}

impl Kernel {
    pub(super) fn dispatch_32_bit(&mut self, call: SystemCall) -> Reply {
        let SystemCall { number, arguments: given, changes } = call;
        // A set of `select` is counted in shorter words.
        let set = [Member(0, 0, Kind::Bytes((given[0].min(MAX_SET).div_ceil(32) * 4) as u8))];
        let mut conversion = Conversion { arguments: given, updated: List::new() };
        for &change in changes {
            conversion.apply(&mut self.process.memory, given, change)?;
        }
        self.convert_by_request(number, &mut conversion, &set)?;
        let blocked = self.process.thread().blocked;
        let reply = self.dispatch(number, conversion.arguments);
        if let Some(Change::KeepsLaterSignals) = changes.last() {
            self.process.thread().blocked |= blocked >> 32 << 32;
        }
        let memory = &mut self.process.memory;
        if matches!(reply, Ok(_) | Err(Stop::Error(EINTR))) {
            conversion.convert_back(memory)?;
        }
        match (reply?, changes.last()) {
            (result, Some(&Change::StoresResult(at))) => {
                memory.write(given[usize::from(at)], result).map(|()| 0)
            }
            (length, _) if number == nr::GETDENTS64 => shorten_positions(memory, given[1], length),
            (result, _) => Ok(result),
        }
    }

    /// The differences that depend on what a call is asked to do.
    fn convert_by_request<'a>(
        &mut self,
        number: u64,
        conversion: &mut Conversion<'a>,
        set: &'a [Member],
    ) -> Result {
        /// `F_GETLK` to `F_SETLKW`, the same with large offsets, and the same for open files.
        const LOCKS: Range<u64> = 5..8;
        const LOCKS_64: Range<u64> = 12..15;
        const OPEN_FILE_LOCKS: Range<u64> = 36..39;
        /// The requests of `ioctl` for terminals and for any file have no `long`. Those for file
        /// systems have their size in their number.
        const KNOWN_REQUESTS: &[u8] = b"Tfr";
        const SET_SECCOMP: u64 = 22;
        let [first, second, third, ..] = conversion.arguments;
        let memory = &mut self.process.memory;
        match number {
            nr::FCNTL if LOCKS.contains(&second) => {
                conversion.convert(memory, 2, i386::LOCK, second == LOCKS.start)
            }
            nr::FCNTL if LOCKS_64.contains(&second) => {
                conversion.arguments[1] = second - LOCKS_64.start + LOCKS.start;
                conversion.convert(memory, 2, i386::LOCK_64, second == LOCKS_64.start)
            }
            nr::FCNTL if OPEN_FILE_LOCKS.contains(&second) => {
                conversion.convert(memory, 2, i386::LOCK_64, second == OPEN_FILE_LOCKS.start)
            }
            nr::SELECT | nr::PSELECT6 => {
                unsupported_if(first > MAX_SET)?;
                (1..=3).try_for_each(|at| conversion.convert(memory, at, set, true))
            }
            nr::GETSOCKOPT | nr::SETSOCKOPT
                if [SO_RCVTIMEO, SO_SNDTIMEO].contains(&(second as u32, third as u32)) =>
            {
                unsupported_if(number == nr::GETSOCKOPT || conversion.arguments[4] != 8)?;
                conversion.arguments[4] = 16;
                conversion.convert(memory, 3, i386::TIME, false)
            }
            nr::IOCTL => unsupported_if(!KNOWN_REQUESTS.contains(&((second >> 8) as u8))),
            nr::PRCTL => unsupported_if(first == SET_SECCOMP),
            // See `shorten_positions`.
            nr::LSEEK if second != 0 => {
                let file = self.file(first)?;
                unsupported_if(self.stat_of_file(file).is_ok_and(|stat| stat.is_folder()))
            }
            _ => Ok(()),
        }
    }
}

/// Where the position of a folder's entry is a hash of 64 bits, as on ext4, a 32-bit program gets its
/// upper half. Returns the `length` of the `entries`.
fn shorten_positions(memory: &mut Memory, entries: u64, length: u64) -> Reply {
    const POSITION: u64 = 8;
    const SIZE: u64 = 16;
    let mut entry = entries;
    while entry < entries + length {
        let position = memory.read::<u64>(entry + POSITION)?;
        if position > i32::MAX as u64 {
            memory.write(entry + POSITION, (position >> 32).max(1))?;
        }
        entry += u64::from(memory.read::<u16>(entry + SIZE)?.max(1));
    }
    Ok(length)
}

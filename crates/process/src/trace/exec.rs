//! Makes a program's start-up repeatable.
//!
//! Two instrumented runs of one input must take the same path. So what the kernel hands to a new
//! program is fixed: the random bytes in its auxiliary vector, and the answers to `getrandom` and
//! `time`. The vDSO is hidden, so that no clock can be read without a system call.

use std::io;

use inscio_address::Address;
use inscio_agent::layout::{RESERVED, UNUSED_AUXILIARY_KEY};
use itertools::Itertools;

use crate::{Call, Memory, Thread, procfs};

/// The key in the auxiliary vector for the vDSO's way of making calls, which only 32-bit programs have.
const AT_SYSINFO: u64 = 32;

/// What stands in for the kernel's random bytes, from which come the stack canary and the like.
const FIXED_RANDOM: [u8; 16] = *b"\x00\x9d\x5b\xe1\x37\xc4\x82\x6f\x1a\xf3\x48\xb6\x2d\x90\x7e\xc5";

/// Takes from a process that has just loaded a program what would differ from run to run.
pub(super) fn make_repeatable(thread: Thread) -> io::Result<()> {
    let stack = Address(thread.registers()?.rsp);
    let (memory, width) = (Memory::open(thread.id)?, thread.width());
    let (word, read) = (width.word_size(), |slot| memory.read_word(slot, width));
    // The stack holds the count of arguments, the arguments, the environment and then the auxiliary
    // vector. Each list ends with a zero.
    let argument_count = read(stack)?;
    let mut slot = stack + (argument_count + 2) * word;
    while read(slot)? != 0 {
        slot = slot + word;
    }
    slot = slot + word;
    loop {
        match read(slot)? {
            libc::AT_NULL => return Ok(()),
            // Without the vDSO, reading the clock is a system call, which an executor can answer.
            libc::AT_SYSINFO_EHDR | AT_SYSINFO => {
                memory.write_word(slot, width, UNUSED_AUXILIARY_KEY)?
            }
            libc::AT_RANDOM => memory.write(Address(read(slot + word)?), &FIXED_RANDOM)?,
            _ => {}
        }
        slot = slot + 2 * word;
    }
}

/// Does the same for the answer to `call`, the `number`th of its kind. One that cannot be
/// changed stays as it is.
pub(crate) fn repeat_answer(
    thread: Thread,
    call: &Call,
    result: i64,
    number: u64,
    date: Option<u64>,
) {
    let (address, Ok(result)) = (call.arguments[0], u64::try_from(result)) else { return };
    if call.number == libc::SYS_getrandom {
        let _ = thread.write_fixed_random(address, result as usize, number);
    } else if let (libc::SYS_time, Some(rax), Ok(registers)) =
        (call.number, date, thread.registers())
    {
        let _ = thread.set_registers(&libc::user_regs_struct { rax, ..registers });
        let _ =
            thread.write_bytes(address, &rax.to_le_bytes()[..thread.width().word_size() as usize]);
    }
}

/// The arguments with which `call` stays clear of the addresses that the snapshot executor needs, if it would not. Some runtimes suggest random
/// addresses to `mmap`.
pub(super) fn clear_of_kept_range(call: &Call) -> Option<[u64; 6]> {
    let mut arguments @ [hint, _, _, flags, ..] = call.arguments;
    let is_hint = call.number == libc::SYS_mmap
        && flags as i32 & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) == 0;
    arguments[0] = hint % (RESERVED.start / 2) + RESERVED.start / 4;
    (is_hint && RESERVED.contains(&hint)).then_some(arguments)
}

/// The entry point of the program that `thread` has just loaded.
pub(super) fn entry_point(thread: Thread) -> io::Result<Address> {
    let pair = auxiliary_vector(thread)?.into_iter().find(|[key, _]| *key == libc::AT_ENTRY);
    Ok(Address(pair.ok_or(io::ErrorKind::NotFound)?[1]))
}

/// What the kernel has told the program of `thread`, as keys and values.
#[doc(hidden)]
pub fn auxiliary_vector(thread: Thread) -> io::Result<Vec<[u64; 2]>> {
    let bytes = std::fs::read(procfs::path(thread.id, "auxv"))?;
    let pairs = thread.width().words(&bytes).tuples::<(_, _)>().map(<[u64; 2]>::from);
    Ok(pairs.take_while(|[key, _]| *key != libc::AT_NULL).collect())
}

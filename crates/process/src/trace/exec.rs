//! A program that has just been loaded, or is starting up.

use std::io;

use inscio_address::Address;

use crate::{Call, Memory, Thread};

/// What stands in for the kernel's random bytes, from which come the stack canary and the like.
const FIXED_RANDOM: [u8; 16] = *b"\x00\x9d\x5b\xe1\x37\xc4\x82\x6f\x1a\xf3\x48\xb6\x2d\x90\x7e\xc5";

/// Takes from a process that has just loaded a program what would differ from run to run.
pub(super) fn make_repeatable(thread: Thread) -> io::Result<()> {
    if thread.is_32_bit() {
        return Ok(());
    }
    let stack = Address(thread.registers()?.rsp);
    let memory = Memory::open(thread.id)?;
    let mut slot = stack + (memory.read_u64(stack)? + 2) * 8;
    while memory.read_u64(slot)? != 0 {
        slot = slot + 8;
    }
    slot = slot + 8;
    loop {
        match memory.read_u64(slot)? {
            libc::AT_NULL => return Ok(()),
            // Without the vDSO, reading the clock is a system call, which an executor can answer.
            libc::AT_SYSINFO_EHDR => memory.write(slot, &libc::AT_IGNORE.to_le_bytes())?,
            libc::AT_RANDOM => memory.write(Address(memory.read_u64(slot + 8)?), &FIXED_RANDOM)?,
            _ => {}
        }
        slot = slot + 16;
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
        let _ = thread.write_bytes(address, &rax.to_le_bytes());
    }
}

/// Puts a breakpoint at the entry point of the program just loaded; gives it and the byte it hides.
pub(super) fn break_at_entry(thread: Thread) -> io::Result<(Address, u8)> {
    let vector = std::fs::read(format!("/proc/{}/auxv", thread.id))?;
    let words: Vec<_> = vector.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let pair = words.as_chunks().0.iter().find(|[key, _]| *key == libc::AT_ENTRY);
    break_at(thread, Address(pair.ok_or(io::ErrorKind::NotFound)?[1]))
}

/// The same at `address`.
pub(super) fn break_at(thread: Thread, address: Address) -> io::Result<(Address, u8)> {
    const INT3: u8 = 0xcc;
    let (memory, mut hidden) = (Memory::open(thread.id)?, [0]);
    memory.read(address, &mut hidden)?;
    memory.write(address, &[INT3])?;
    Ok((address, hidden[0]))
}

/// If `thread` has just hit such a breakpoint, undoes both the hit and the breakpoint.
pub(super) fn leave_break(thread: Thread, (entry, hidden): (Address, u8)) -> io::Result<bool> {
    let registers = thread.registers()?;
    if Address(registers.rip) != entry + 1 {
        return Ok(false);
    }
    Memory::open(thread.id)?.write(entry, &[hidden])?;
    thread.set_registers(&libc::user_regs_struct { rip: entry.0, ..registers })?;
    Ok(true)
}

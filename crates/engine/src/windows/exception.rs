//! Exceptions as faults: their codes, and their stacks.

use inscio_address::{Location, ModuleMap, is_windows_runtime};
use inscio_agent::layout::reg::{RCX, RDX};
use inscio_agent::layout::{ABORTED, WindowsRoutine};
use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};

use crate::{Fault, ReadWord, Unwinder};

/// The code of the exception at the end of a stack.
pub const STACK_OVERFLOW: u32 = 0xc000_00fd;
const ACCESS_VIOLATION: u32 = 0xc000_0005;
const FAIL_FAST: u32 = 0xc000_0409;

/// Wine's own: a function that it lacks, and an assertion of its own. They say nothing of the program.
const WINE_OWN_CODES: [u32; 2] = [0x8000_0100, 0x8000_0101];

/// Codes, with the signal most like each, and its name. A signal's first code is its usual one.
const EXCEPTIONS: [(u32, i32, &str); 19] = [
    (ACCESS_VIOLATION, SIGSEGV, "access violation"),
    (STACK_OVERFLOW, SIGSEGV, "stack overflow"),
    (0x8000_0001, SIGSEGV, "guard page"),
    (0xc000_0006, SIGBUS, "in-page error"),
    (0x8000_0002, SIGBUS, "misaligned data"),
    (0xc000_001d, SIGILL, "illegal instruction"),
    (0xc000_0096, SIGSEGV, "privileged instruction"),
    (0xc000_0094, SIGFPE, "integer division by zero"),
    (0xc000_0095, SIGFPE, "integer overflow"),
    (0xc000_008e, SIGFPE, "floating-point division by zero"),
    (0xc000_0090, SIGFPE, "invalid floating-point operation"),
    (0xc000_0091, SIGFPE, "floating-point overflow"),
    (0x8000_0003, SIGTRAP, "breakpoint"),
    (ABORTED, SIGABRT, "a call of abort"),
    (FAIL_FAST, SIGABRT, "fail fast, as after a stack buffer overrun"),
    (0xc000_0374, SIGABRT, "heap corruption"),
    (0xc000_0417, SIGABRT, "invalid parameter to the C library"),
    (0xe06d_7363, SIGABRT, "uncaught C++ exception"),
    (0x2047_4343, SIGABRT, "uncaught C++ exception"),
];

/// An exception in words, such as `exception 0xC0000005 (access violation)`.
pub fn describe(code: u32) -> String {
    let name =
        EXCEPTIONS.iter().find(|known| known.0 == code).map(|known| format!(" ({})", known.2));
    format!("exception 0x{code:08X}{}", name.unwrap_or_default())
}

/// Whether a fault with these `frames` and this stack pointer is Wine's, as it looks for a handler
/// of the `earlier` one on a stack that is smashed or used up.
pub(crate) fn is_in_dispatch(frames: &[Location], stack: u64, earlier: u64) -> bool {
    const MAX_DISPATCH_STACK: u64 = 64 << 10;
    earlier.wrapping_sub(stack) < MAX_DISPATCH_STACK
        && frames.first().is_some_and(|top| is_windows_runtime(&top.module))
}

/// `fault` as the exception that Wine makes of it. `instruction` has the first bytes at its place.
pub(crate) fn of_signal(fault: Fault, instruction: Option<u64>) -> Fault {
    const INT_29: u16 = 0x29cd;
    let is_recursion = fault.frames.len() >= Unwinder::DEPTH;
    match fault.signal {
        SIGSEGV if instruction.is_some_and(|bytes| bytes as u16 == INT_29) => {
            Fault { signal: SIGABRT, exception: Some(FAIL_FAST), ..fault }
        }
        SIGSEGV if is_recursion => Fault { exception: Some(STACK_OVERFLOW), ..fault },
        signal => {
            let usual = EXCEPTIONS.iter().find(|known| known.1 == signal).map(|known| known.0);
            Fault { exception: usual, ..fault }
        }
    }
}

/// The exception that a thread with `rip` and `general` enters `routine` with, unless it is Wine's.
pub(crate) fn exception_at(
    routine: WindowsRoutine,
    (rip, general): (u64, [u64; 16]),
    read: &mut ReadWord,
    modules: &ModuleMap,
    unwinder: &mut Unwinder,
) -> Option<Fault> {
    /// In an `EXCEPTION_RECORD`, the address of an access violation.
    const ADDRESS: u64 = 40;
    /// In a `CONTEXT`, the general registers, with `rip` behind them.
    const GENERAL: u64 = 0x78;
    let (record, context) = match routine {
        WindowsRoutine::Filter => (read(general[RCX])?, read(general[RCX].wrapping_add(8))?),
        WindowsRoutine::LastChance => (general[RCX], general[RDX]),
        _ => {
            let frames = unwinder.frames(rip, &general, read, modules);
            return Some(Fault { signal: SIGABRT, address: 0, frames, exception: Some(ABORTED) });
        }
    };
    let code =
        Some(read(record)? as u32).filter(|code| *code != 0 && !WINE_OWN_CODES.contains(code))?;
    let signal = EXCEPTIONS.iter().find(|known| known.0 == code).map_or(SIGABRT, |known| known.1);
    let address = if signal == SIGSEGV { read(record.wrapping_add(ADDRESS))? } else { 0 };
    let mut registers = [0; 17];
    for (index, register) in (0..).zip(&mut registers) {
        *register = read(context.wrapping_add(GENERAL + 8 * index))?;
    }
    let [general @ .., rip] = registers;
    let frames = unwinder.frames(rip, &general, read, modules);
    Some(Fault { signal, address, frames, exception: Some(code) })
}

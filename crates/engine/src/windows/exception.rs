//! Exceptions as faults: their codes, and their stacks.

use inscio_address::{Location, ModuleMap, Width, is_windows_runtime};
use inscio_agent::layout::reg::{R8, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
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

/// The first arguments of the routine that a thread with these registers is entering.
pub(crate) fn arguments(general: &[u64; 16], width: Width, read: &mut ReadWord) -> [u64; 3] {
    match width {
        Width::Bits64 => [RCX, RDX, R8].map(|index| general[index]),
        Width::Bits32 => [4, 8, 12]
            .map(|offset| width.to_word(read(general[RSP].wrapping_add(offset)).unwrap_or(0))),
    }
}

/// The instruction pointer and the general registers in the `CONTEXT` at `address`.
fn saved_registers(address: u64, width: Width, read: &mut ReadWord) -> Option<(u64, [u64; 16])> {
    /// A 64-bit one has them in the processor's order from here, with `rip` behind them.
    const GENERAL: u64 = 0x78;
    const GENERAL_32: [(usize, u64); 8] = [
        (RDI, 0x9c),
        (RSI, 0xa0),
        (RBX, 0xa4),
        (RDX, 0xa8),
        (RCX, 0xac),
        (RAX, 0xb0),
        (RBP, 0xb4),
        (RSP, 0xc4),
    ];
    const EIP: u64 = 0xb8;
    let (places, instruction): (Vec<_>, _) = match width {
        Width::Bits64 => ((0..16).zip((GENERAL..).step_by(8)).collect(), GENERAL + 16 * 8),
        Width::Bits32 => (GENERAL_32.into(), EIP),
    };
    let (mut general, mut word) =
        ([0; 16], |offset| read(address.wrapping_add(offset)).map(|it| width.to_word(it)));
    for (index, offset) in places {
        general[index] = word(offset)?;
    }
    Some((word(instruction)?, general))
}

/// The exception that a thread with `rip` and `general` enters `routine` with, unless it is Wine's.
pub(crate) fn exception_at(
    routine: WindowsRoutine,
    (rip, general): (u64, [u64; 16]),
    read: &mut ReadWord,
    modules: &ModuleMap,
    unwinder: &mut Unwinder,
) -> Option<Fault> {
    let width = modules.width();
    let read = &mut |address| read(address).map(|word| width.to_word(word));
    // In an `EXCEPTION_RECORD`, the address of an access violation follows two numbers and four words.
    let (address_at, [first, second, _]) =
        (8 + 4 * width.word_size(), arguments(&general, width, read));
    let (record, context) = match routine {
        WindowsRoutine::Filter => (read(first)?, read(first.wrapping_add(width.word_size()))?),
        WindowsRoutine::LastChance => (first, second),
        _ => {
            let frames = unwinder.frames(rip, &general, read, modules);
            return Some(Fault { signal: SIGABRT, address: 0, frames, exception: Some(ABORTED) });
        }
    };
    let code =
        Some(read(record)? as u32).filter(|code| *code != 0 && !WINE_OWN_CODES.contains(code))?;
    let signal = EXCEPTIONS.iter().find(|known| known.0 == code).map_or(SIGABRT, |known| known.1);
    let address = if signal == SIGSEGV { read(record.wrapping_add(address_at))? } else { 0 };
    let (rip, general) = saved_registers(context, width, read)?;
    let frames = unwinder.frames(rip, &general, read, modules);
    Some(Fault { signal, address, frames, exception: Some(code) })
}

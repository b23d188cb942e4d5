//! The system calls of a 32-bit program, by the numbers that they have on x86-64.

use inscio_agent::layout::i386::SystemCall;
pub(crate) use inscio_agent::layout::i386::{argument_array, numbers};

use super::{Call, Thread};

/// The kernel's name for the 32-bit way of making calls.
pub(crate) const ARCHITECTURE: u32 = 0x4000_0003;

pub(super) fn call(thread: Thread, number: u64, arguments: [u64; 6]) -> Call {
    let read = |address| thread.read_bytes(address, 4).try_into().ok().map(u32::from_le_bytes);
    let SystemCall { number, arguments, .. } = SystemCall::of_32_bit(number, arguments, read);
    Call { number: number as i64, arguments }
}

/// A call's result: an error stays negative, and an address in the upper half does not become so.
pub(super) fn result(value: u64) -> i64 {
    match value as i32 {
        error @ -4095..0 => error.into(),
        _ => (value as u32).into(),
    }
}

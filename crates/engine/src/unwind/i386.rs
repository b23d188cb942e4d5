//! The kernel's stubs in a 32-bit process, which lie in no module.

use super::{RBP, RIP, RSP, ReadWord, Registers};

/// `pop %ebp; pop %edx; pop %ecx; ret`: where a system call comes back to.
const AFTER_CALL: u64 = 0xc359_5a5d;
/// The `int $0x80` before that.
const AT_CALL: u64 = 0x5a5d_80cd;
/// The start of the code that a signal handler returns to, with and without `SA_SIGINFO`.
const RT_SIGRETURN: u64 = 0x0000_adb8;
const SIGRETURN: u64 = 0x0077_b858;

/// Registers by their DWARF numbers on x86-64, each with the word of a `sigcontext` that holds it.
const CONTEXT: [(usize, u64); 9] =
    [(5, 4), (4, 5), (RBP, 6), (RSP, 7), (3, 8), (1, 9), (2, 10), (0, 11), (RIP, 14)];

/// The registers of the frame above, if this one is such a stub, and whether a signal interrupted it.
pub(super) fn step_out_of_stub(
    registers: &Registers,
    read: &mut ReadWord,
) -> Option<(Registers, bool)> {
    let (mut caller, stack) = (*registers, registers[RSP]);
    let context = match read(registers[RIP])? {
        AT_CALL | AFTER_CALL => {
            (caller[RBP], caller[RIP], caller[RSP]) = (read(stack)?, read(stack + 12)?, stack + 16);
            return Some((caller, false));
        }
        SIGRETURN => stack + 4,
        RT_SIGRETURN => read(stack + 8)? + 20,
        _ => return None,
    };
    for (register, word) in CONTEXT {
        caller[register] = read(context + 4 * word)?;
    }
    Some((caller, true))
}

/// Whether `address` lies in the `int $0x80; ret` that the C library makes its calls with where there is
/// no vDSO. That is no more a frame than the kernel's own stub is.
pub(super) fn is_in_call_stub(address: u64, read: &mut ReadWord) -> bool {
    const STUB: u64 = 0xc3_80cd;
    [address, address.wrapping_sub(2)]
        .into_iter()
        .any(|at| read(at).is_some_and(|it| it & 0xff_ffff == STUB))
}

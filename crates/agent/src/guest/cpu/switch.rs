//! Passing the processor between the agent and translated code.
//!
//! To the agent, running the program is a function call. It loads the program's registers and jumps
//! into the cache, and returns when the code there jumps to the exit routine.

use core::arch::naked_asm;
use core::mem::offset_of;

use crate::guest::prelude::*;

const CPU: u64 = SHARED.start + offset_of!(Shared, cpu) as u64;
pub const STACK_SIZE: usize = 256 << 10;

#[repr(C, align(64))]
pub struct Stack(pub [u8; STACK_SIZE]);

/// Runs the thread in `Cpu` from `Cpu::resume` until it leaves through [`exit_routine`].
///
/// # Safety
/// `Cpu::resume` must be code in the cache.
#[unsafe(naked)]
pub unsafe extern "C" fn run_translated() -> *const ExitRecord {
    naked_asm!(
        ".irp r, rbx, rbp, r12, r13, r14, r15",
        "push \\r",
        ".endr",
        "mov rax, {cpu}",
        "mov [rax + {agent_stack}], rsp",
        "mov rcx, [rax + {resume}]",
        "mov [rip + {destination}], rcx",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        "movaps xmm\\n, [rax + {xmm} + 16 * \\n]",
        ".endr",
        "push qword ptr [rax + {flags}]",
        "popfq",
        "mov rcx, [rax + 8]",
        "mov rdx, [rax + 16]",
        "mov rbx, [rax + 24]",
        "mov rsp, [rax + 32]",
        "mov rbp, [rax + 40]",
        "mov rsi, [rax + 48]",
        "mov rdi, [rax + 56]",
        ".irp n, 8,9,10,11,12,13,14,15",
        "mov r\\n, [rax + 8 * \\n]",
        ".endr",
        "mov rax, [rax]",
        "jmp qword ptr [rip + {destination}]",
        cpu = const CPU,
        agent_stack = const offset_of!(Cpu, agent_stack),
        resume = const offset_of!(Cpu, resume),
        xmm = const offset_of!(Cpu, xmm),
        flags = const offset_of!(Context, flags),
        destination = sym SCRATCH,
    )
}

/// Holds a value while the two routines have no register to spare.
static mut SCRATCH: u64 = 0;

/// Returns from [`run_translated`]. `rax` is already saved, and holds the exit record's address.
#[unsafe(naked)]
pub extern "C" fn exit_routine() {
    naked_asm!(
        "mov [rip + {record}], rax",
        "mov rax, {cpu}",
        "mov [rax + 8], rcx",
        "mov [rax + 16], rdx",
        "mov [rax + 24], rbx",
        "mov [rax + 32], rsp",
        "mov [rax + 40], rbp",
        "mov [rax + 48], rsi",
        "mov [rax + 56], rdi",
        ".irp n, 8,9,10,11,12,13,14,15",
        "mov [rax + 8 * \\n], r\\n",
        ".endr",
        "mov rsp, [rax + {agent_stack}]",
        "pushfq",
        "pop qword ptr [rax + {flags}]",
        "cld",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
        "movaps [rax + {xmm} + 16 * \\n], xmm\\n",
        ".endr",
        "mov rax, [rip + {record}]",
        ".irp r, r15, r14, r13, r12, rbp, rbx",
        "pop \\r",
        ".endr",
        "ret",
        cpu = const CPU,
        agent_stack = const offset_of!(Cpu, agent_stack),
        xmm = const offset_of!(Cpu, xmm),
        flags = const offset_of!(Context, flags),
        record = sym SCRATCH,
    )
}

/// Where the running thread goes on.
pub enum Next {
    /// At this place in the cache.
    Cached(u64),
    /// At its context's `rip`.
    Dispatch,
}

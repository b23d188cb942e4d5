//! Catching the faults of translated code.
//!
//! A real signal handler notes the fault, and makes the code leave the cache as it does for any
//! other exit. The agent then decides in its ordinary flow whether the fault is its own doing, as
//! is the first write to a protected page, or the program's.

use core::arch::naked_asm;

use super::switch::{STACK_SIZE, Stack, exit_routine};
use crate::guest::prelude::*;

/// The kernel's `ucontext`, which signal handlers get: ours, and those of the program.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SignalContext {
    pub flags: u64,
    pub link: u64,
    pub stack: [u64; 3],
    /// In the order of [`SignalContext::ORDER`].
    pub general: [u64; 16],
    pub rip: u64,
    pub rflags: u64,
    pub segments: u64,
    pub error: u64,
    pub trap: u64,
    pub old_mask: u64,
    pub fault_address: u64,
    pub vectors: u64,
    pub reserved: [u64; 8],
    pub blocked: u64,
}

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Pod for SignalContext {}

impl SignalContext {
    /// The processor's index of each register in `general`.
    pub const ORDER: [usize; 16] = [8, 9, 10, 11, 12, 13, 14, 15, 7, 6, 5, 3, 2, 0, 1, 4];
    const RAX: usize = 13;
}

/// What the processor raised, as a `siginfo` and a `ucontext` tell it; or a signal that was sent.
#[derive(Clone, Copy, Default)]
pub struct Fault {
    pub signal: u32,
    pub code: i32,
    /// For a signal that was sent, the sender's id and user, or a timer's id and overruns.
    pub address: u64,
    /// What was sent with it, or the status of a child.
    pub value: u64,
    pub error: u64,
    pub trap: u64,
    /// Where in the cache.
    pub rip: u64,
}

impl Fault {
    /// Its `siginfo`.
    pub fn info(&self) -> [u64; 16] {
        let mut info = [0; 16];
        let code = u64::from(self.code as u32);
        info[..4].copy_from_slice(&[self.signal.into(), code, self.address, self.value]);
        info
    }
}

static mut LAST_FAULT: Fault =
    Fault { signal: 0, code: 0, address: 0, value: 0, error: 0, trap: 0, rip: 0 };

/// The fault behind the last `ExitKind::Fault`.
pub fn last_fault() -> Fault {
    // SAFETY: only the handler writes it, and that runs only while translated code does.
    unsafe { (&raw const LAST_FAULT).read_volatile() }
}

/// Turns a fault in the cache into an ordinary exit.
extern "C" fn on_fault(signal: u32, info: &[u64; 3], context: &mut SignalContext) {
    static RECORD: ExitRecord = ExitRecord { kind: ExitKind::Fault as u32, detail: 0, rip: 0 };
    const TRAP_AND_ALIGNMENT_FLAGS: u64 = 1 << 8 | 1 << 18;
    let SignalContext { rip, error, trap, .. } = *context;
    if !CACHE.contains(&rip) {
        Host.give_up(signal.into(), rip);
    }
    let fault =
        Fault { signal, code: info[1] as i32, address: info[2], value: 0, error, trap, rip };
    // SAFETY: the agent is suspended in `run_translated`, so nothing else uses it.
    unsafe { (&raw mut LAST_FAULT).write_volatile(fault) };
    Host.cpu.context.general[reg::RAX] = context.general[SignalContext::RAX];
    context.general[SignalContext::RAX] = &raw const RECORD as u64;
    context.rflags &= !TRAP_AND_ALIGNMENT_FLAGS;
    context.rip = exit_routine as *const () as u64;
}

#[unsafe(naked)]
extern "C" fn return_from_handler() {
    naked_asm!("mov eax, {number}", "syscall", number = const nr::RT_SIGRETURN)
}

/// Takes the signals that the processor raises, and blocks the others.
pub fn catch_faults() -> Result<(), Errno> {
    static mut STACK: Stack = Stack([0; STACK_SIZE]);
    const SET_MASK: u64 = 2;
    let stack = [&raw mut STACK as u64, 0, STACK_SIZE as u64];
    // SAFETY: the kernel writes only that stack, which nothing else uses.
    unsafe { sys::call(nr::SIGALTSTACK, [&raw const stack as u64, 0]) }?;
    let flags = SA_SIGINFO | SA_ONSTACK | SA_RESTORER;
    let action = [on_fault as *const () as u64, flags, return_from_handler as *const () as u64, 0];
    let mut blocked = u64::MAX;
    for signal in [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP] {
        sys::fetch::<[u64; 4], _>(
            nr::RT_SIGACTION,
            [signal.into(), &raw const action as u64, 0, 8],
        )?;
        blocked &= !(1 << (signal - 1));
    }
    // SAFETY: it is not asked for the old mask, so it writes nothing.
    unsafe { sys::call(nr::RT_SIGPROCMASK, [SET_MASK, &raw const blocked as u64, 0, 8]) }.map(drop)
}

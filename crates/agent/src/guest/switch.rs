//! Passing the processor between the agent and translated code.

use core::arch::{asm, naked_asm};
use core::mem::offset_of;

use super::Agent;
use super::host::Host;
use super::plain::Plain;
use super::sys::{self, nr};
use crate::layout::{CACHE, Context, Cpu, ExitKind, ExitRecord, SHARED, Shared, VectorState, reg};

const CPU: u64 = SHARED.start + offset_of!(Shared, cpu) as u64;
const STACK_SIZE: usize = 256 << 10;

#[repr(C, align(64))]
struct Stack([u8; STACK_SIZE]);

/// Shows clippy, which sees this code as part of the library, that it is used.
#[cfg(clippy)]
#[used]
static ENTRY: extern "C" fn() -> ! = _start;

/// The agent's entry point.
#[cfg_attr(inscio_guest, unsafe(no_mangle))]
#[unsafe(naked)]
extern "C" fn _start() -> ! {
    static mut STACK: Stack = Stack([0; STACK_SIZE]);
    naked_asm!(
        "lea rsp, [rip + {stack} + {size}]",
        "cld",
        "call {main}",
        stack = sym STACK,
        size = const STACK_SIZE,
        main = sym super::main,
    )
}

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
unsafe impl Plain for SignalContext {}

impl SignalContext {
    /// The processor's index of each register in `general`.
    pub const ORDER: [usize; 16] = [8, 9, 10, 11, 12, 13, 14, 15, 7, 6, 5, 3, 2, 0, 1, 4];
    const RAX: usize = 13;
}

/// What the processor raised, as a `siginfo` and a `ucontext` tell it.
#[derive(Clone, Copy, Default)]
pub struct Fault {
    pub signal: u32,
    pub code: i32,
    pub address: u64,
    pub error: u64,
    pub trap: u64,
    /// Where in the cache.
    pub rip: u64,
}

static mut LAST_FAULT: Fault = Fault { signal: 0, code: 0, address: 0, error: 0, trap: 0, rip: 0 };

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
    let fault = Fault { signal, code: info[1] as i32, address: info[2], error, trap, rip };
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
pub fn catch_faults() -> Result<(), sys::Errno> {
    static mut STACK: Stack = Stack([0; STACK_SIZE]);
    const SET_MASK: u64 = 2;
    let stack = [&raw mut STACK as u64, 0, STACK_SIZE as u64];
    // SAFETY: the kernel writes only that stack, which nothing else uses.
    unsafe { sys::call(nr::SIGALTSTACK, [&raw const stack as u64, 0]) }?;
    let flags = sys::SA_SIGINFO | sys::SA_ONSTACK | sys::SA_RESTORER;
    let action = [on_fault as *const () as u64, flags, return_from_handler as *const () as u64, 0];
    let mut blocked = u64::MAX;
    for signal in [sys::SIGSEGV, sys::SIGBUS, sys::SIGILL, sys::SIGFPE, sys::SIGTRAP] {
        sys::fetch::<[u64; 4], _>(
            nr::RT_SIGACTION,
            [signal.into(), &raw const action as u64, 0, 8],
        )?;
        blocked &= !(1 << (signal - 1));
    }
    // SAFETY: it is not asked for the old mask, so it writes nothing.
    unsafe { sys::call(nr::RT_SIGPROCMASK, [SET_MASK, &raw const blocked as u64, 0, 8]) }.map(drop)
}

impl Agent {
    /// The running thread's vector state: xmm from where the exit put it, the rest as it stands.
    pub fn vectors(&self) -> VectorState {
        let mut state = VectorState([0; size_of::<VectorState>()]);
        // SAFETY: both areas are aligned and large enough for these components.
        unsafe {
            asm!(
                ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
                "movaps xmm\\n, [rsi + 16 * \\n]",
                ".endr",
                "xsave64 [rdi]",
                in("rsi") &raw const self.host.cpu.xmm, in("rdi") &raw mut state,
                in("eax") VectorState::COMPONENTS as u32, in("edx") 0, clobber_abi("C"),
            );
        }
        state
    }

    /// Makes `context` the running thread's.
    pub fn set_context(&mut self, context: Context) {
        const SET_GS: u64 = 0x1001;
        const SET_FS: u64 = 0x1002;
        let Context { fs_base, gs_base, .. } = context;
        self.host.cpu.context = context;
        if self.machine.has_fsgsbase {
            // SAFETY: the kernel allows these instructions, and the agent uses neither segment.
            unsafe { asm!("wrfsbase {}", "wrgsbase {}", in(reg) fs_base, in(reg) gs_base) };
        } else if core::mem::replace(&mut self.machine.bases, [fs_base, gs_base])
            != [fs_base, gs_base]
        {
            for arguments in [[SET_FS, fs_base], [SET_GS, gs_base]] {
                // SAFETY: it writes no memory, and the agent uses neither segment.
                let _ = unsafe { sys::call(nr::ARCH_PRCTL, arguments) };
            }
        }
    }

    /// The running thread's context, with the segment bases that it may have set itself.
    pub fn context(&self) -> Context {
        let mut context = self.host.cpu.context;
        if self.machine.has_fsgsbase {
            // SAFETY: the kernel allows these instructions.
            unsafe {
                asm!("rdfsbase {}", "rdgsbase {}", out(reg) context.fs_base, out(reg) context.gs_base);
            }
        }
        context
    }
}

/// Makes `state` the running thread's vector state.
pub fn set_vectors(state: &VectorState) {
    // SAFETY: both areas are aligned and large enough. A bad header faults, which is reported.
    unsafe {
        asm!(
            "xrstor64 [rdi]",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            "movaps [rsi + 16 * \\n], xmm\\n",
            ".endr",
            in("rsi") &raw mut Host.cpu.xmm, in("rdi") state,
            in("eax") VectorState::COMPONENTS as u32, in("edx") 0, clobber_abi("C"),
        );
    }
}

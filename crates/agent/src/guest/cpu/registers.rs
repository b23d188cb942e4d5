//! The running thread's registers.
//!
//! While the agent runs, the general registers and `xmm` lie in the shared memory. The segment
//! bases and the rest of the vector state stay in the processor, as the agent never uses them.

use core::arch::asm;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use crate::guest::prelude::*;

/// Bits of `rflags`.
pub const CARRY_FLAG: u64 = 1;
pub const DIRECTION_FLAG: u64 = 1 << 10;
pub const ARITHMETIC_FLAGS: u64 = 0x8d5;

static HAS_FSGSBASE: AtomicBool = AtomicBool::new(false);
/// What the kernel was last told of `fs` and `gs`, where it has to be told.
static FS_BASE: AtomicU64 = AtomicU64::new(u64::MAX);
static GS_BASE: AtomicU64 = AtomicU64::new(u64::MAX);
/// The first byte of the `xsave` components that this processor has.
static VECTOR_COMPONENTS: AtomicU8 = AtomicU8::new(0);

/// Finds out what this processor has. It comes before any other function here.
pub fn detect_features() {
    const XSAVE_LEAF: u32 = 0xd;
    let components = core::arch::x86_64::__cpuid_count(XSAVE_LEAF, 0).eax;
    VECTOR_COMPONENTS.store((u64::from(components) & VectorState::COMPONENTS) as u8, Relaxed);
    HAS_FSGSBASE.store(Host.setup.has_fsgsbase != 0, Relaxed);
}

pub fn register(index: usize) -> u64 {
    Host.cpu.context.general[index]
}

/// Whether the running thread is in a 32-bit program.
#[inline]
pub fn is_32_bit() -> bool {
    Host.cpu.context.is_32_bit()
}

/// The bytes of its pointers.
#[inline]
pub fn word_size() -> u64 {
    Host.cpu.context.word_size()
}

/// As much of `value` as its registers hold.
#[inline]
pub fn to_word(value: u64) -> u64 {
    if is_32_bit() { (value as u32).into() } else { value }
}

/// Where its addresses end.
pub fn user_end() -> u64 {
    const END_OF_32_BIT: u64 = 0xffff_e000;
    if is_32_bit() { END_OF_32_BIT } else { USER_END }
}

pub fn stack_pointer() -> u64 {
    register(reg::RSP)
}

/// Takes from `flags` those that a program may set.
pub fn set_user_flags(flags: u64) {
    const USER_FLAGS: u64 = ARITHMETIC_FLAGS | DIRECTION_FLAG;
    Host.cpu.context.flags = Host.cpu.context.flags & !USER_FLAGS | flags & USER_FLAGS;
}

/// The running thread's vector state: xmm from where the exit put it, the rest as it stands.
pub fn vectors() -> VectorState {
    let mut state = VectorState::ZERO;
    // SAFETY: both areas are aligned and large enough for these components.
    unsafe {
        asm!(
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            "movaps xmm\\n, [rsi + 16 * \\n]",
            ".endr",
            "xsave64 [rdi]",
            in("rsi") &raw const Host.cpu.xmm, in("rdi") &raw mut state,
            in("eax") VectorState::COMPONENTS as u32, in("edx") 0, clobber_abi("C"),
        );
    }
    state
}

/// Makes `context` the running thread's.
pub fn set_context(context: Context) {
    let Context { fs_base, gs_base, .. } = context;
    Host.cpu.context = context;
    if HAS_FSGSBASE.load(Relaxed) {
        // SAFETY: the kernel allows these instructions, and the agent uses neither segment.
        unsafe { asm!("wrfsbase {}", "wrgsbase {}", in(reg) fs_base, in(reg) gs_base) };
    } else if (FS_BASE.swap(fs_base, Relaxed), GS_BASE.swap(gs_base, Relaxed)) != (fs_base, gs_base)
    {
        for (operation, base) in [(ARCH_SET_FS, fs_base), (ARCH_SET_GS, gs_base)] {
            // SAFETY: it writes no memory, and the agent uses neither segment.
            let _ = unsafe { sys::call(nr::ARCH_PRCTL, [operation.into(), base]) };
        }
    }
}

/// The running thread's context, with the segment bases that it may have set itself.
pub fn context() -> Context {
    let mut context = Host.cpu.context;
    if HAS_FSGSBASE.load(Relaxed) {
        // SAFETY: the kernel allows these instructions.
        unsafe {
            asm!("rdfsbase {}", "rdgsbase {}", out(reg) context.fs_base, out(reg) context.gs_base);
        }
    }
    context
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

/// Clears the bits that would make `xrstor` fault.
pub fn sanitise(vectors: &mut VectorState) {
    const MXCSR_RESERVED: Range<usize> = 26..28;
    vectors.0[MXCSR_RESERVED].fill(0);
    vectors.0[VectorState::HEADER] &= VECTOR_COMPONENTS.load(Relaxed);
    vectors.0[VectorState::HEADER + 1..VectorState::HEADER + 64].fill(0);
}

//! What translated code and the agent hand to each other.

use super::coded;

/// Indexes into [`Context::general`].
#[allow(missing_docs)]
pub mod reg {
    pub const RAX: usize = 0;
    pub const RCX: usize = 1;
    pub const RDX: usize = 2;
    pub const RBX: usize = 3;
    pub const RSP: usize = 4;
    pub const RBP: usize = 5;
    pub const RSI: usize = 6;
    pub const RDI: usize = 7;
    pub const R8: usize = 8;
    pub const R9: usize = 9;
    pub const R10: usize = 10;
    pub const R11: usize = 11;
    /// Those that hold a system call's arguments.
    pub const CALL_ARGUMENTS: [usize; 6] = [RDI, RSI, RDX, R10, R8, R9];
    /// The same in a 32-bit program.
    pub const CALL_ARGUMENTS_32: [usize; 6] = [RBX, RCX, RDX, RSI, RDI, RBP];
}

/// Indexes into [`Context::selectors`], and the selectors that Linux gives every program.
#[allow(missing_docs)]
pub mod segment {
    pub const ES: usize = 0;
    pub const CS: usize = 1;
    pub const SS: usize = 2;
    pub const DS: usize = 3;
    pub const FS: usize = 4;
    pub const GS: usize = 5;
    pub const CODE_32: u16 = 0x23;
    pub const DATA: u16 = 0x2b;
    pub const CODE_64: u16 = 0x33;
    /// The first of the descriptors that each thread has for itself.
    pub const FIRST_OF_THREAD: u32 = 12;
}

/// The segments of a 32-bit thread's own, each as a `struct user_desc`.
pub type ThreadAreas = [[u32; 4]; 3];

/// How many counters the fuel is kept in. The first also pays for what is no branch.
pub const FUEL_COUNTERS: usize = 16;

/// A thread's integer state, with the program's own addresses.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Context {
    /// In the processor's order.
    pub general: [u64; 16],
    /// `rflags`.
    pub flags: u64,
    /// The next instruction.
    pub rip: u64,
    /// The base of `fs`.
    pub fs_base: u64,
    /// The base of `gs`.
    pub gs_base: u64,
    /// The segment registers, in the processor's order. Only a 32-bit program is shown these: the
    /// real ones stay as a 64-bit program has them.
    pub selectors: [u16; 8],
}

impl Context {
    /// Whether the thread runs 32-bit code.
    #[inline]
    pub fn is_32_bit(&self) -> bool {
        self.selectors[segment::CS] == segment::CODE_32
    }

    /// The bytes of its pointers.
    #[inline]
    pub fn word_size(&self) -> u64 {
        if self.is_32_bit() { 4 } else { 8 }
    }
}

/// An `xsave` area in the standard format, large enough for AVX-512.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct VectorState(pub [u8; 2688]);

impl VectorState {
    /// With no component in use.
    pub const ZERO: Self = Self([0; size_of::<Self>()]);
    /// The state components that the agent switches: x87, SSE, AVX and AVX-512.
    pub const COMPONENTS: u64 = 0xe7;
    /// Where the bitmap of components in use lies.
    pub const HEADER: usize = 512;
    const LOW_HALVES: usize = 160;
    const HIGH_HALVES: usize = 576;

    /// Where byte `byte` of ymm register `index` lies.
    pub fn offset(index: usize, byte: usize) -> usize {
        let half = if byte < 16 { Self::LOW_HALVES } else { Self::HIGH_HALVES };
        half + index % 16 * 16 + byte % 16
    }

    /// Spells out the halves that `xsave` left unwritten because they were zero, so that
    /// they can be read and changed.
    pub fn materialise(&mut self) {
        for (component, start) in [(2, Self::LOW_HALVES), (4, Self::HIGH_HALVES)] {
            if self.0[Self::HEADER] & component == 0 {
                self.0[start..start + 256].fill(0);
                self.0[Self::HEADER] |= component;
            }
        }
    }
}

/// The running thread's state, and the cells that translated code works with.
#[repr(C, align(64))]
pub struct Cpu {
    /// Valid while the agent runs.
    pub context: Context,
    /// xmm0 to xmm15 while the agent runs; it leaves the rest of the vector state alone.
    pub xmm: [u128; 16],
    /// Registers that translated code has borrowed.
    pub spill: [u64; 2],
    /// Where an indirect branch is going.
    pub target: u64,
    /// What is left of the time slice; translated code leaves when one is negative. With a single
    /// counter, every branch would wait for the last one's store.
    pub fuel: [i64; FUEL_COUNTERS],
    /// The end of the last record in the window.
    pub cursor: u64,
    /// Where in the cache the agent jumps to.
    pub resume: u64,
    /// The agent's stack pointer while translated code runs.
    pub agent_stack: u64,
}

coded! {
    /// Why translated code entered the agent.
    ExitKind {
        /// A direct branch to `rip`, which has no translation yet.
        Untranslated,
        /// A direct call of `rip`, which has no entry for calls yet.
        UntranslatedCall,
        /// A return to `Cpu::target`, which is not in the table.
        UnknownReturn,
        /// An indirect jump or call to `Cpu::target`, which is not in the table.
        UnknownJump,
        /// `syscall`, or `int 0x80` in 32-bit code; `rip` is the next instruction.
        Syscall,
        /// The agent has sent the thread to `Cpu::target`, which is not in the table.
        UnknownResumption,
        /// The time slice is over.
        OutOfFuel,
        /// A `rep` is about to use up the first counter. The slice ends at the next branch that
        /// takes fuel.
        LongRepeat,
        /// The instruction at `rip` is about to run, and the host asked to hear of it.
        Hook,
        /// The run has come to where shortened runs end.
        EarlyEnd,
        /// The code at `rip` may have changed; its `detail` translated bytes follow the record.
        Verify,
        /// The run has come to where the user wants it to end.
        Finish,
        /// The window is full.
        WindowFull,
        /// The call at `rip` is about to be made, and comparisons are logged; `detail` is its id.
        Call,
        /// The instruction at `rip` is the first of the `Routine` in `detail`.
        Routine,
        /// It is the first of the `WindowsRoutine` in `detail`.
        WindowsRoutine,
        /// It is an `iret`, with which Wine goes on after an exception.
        InterruptReturn,
        /// It accesses `Checks::address`, which may be bad; `detail` has the size and the way.
        Access,
        /// It is a `rep movs` or a `rep stos`, with the same in `detail`.
        RepeatedAccess,
        /// As `Access`, where the address may be that of a `Guard`.
        FrameAccess,
        /// The same, where it may lie beyond the global variable at `Checks::selector`.
        GlobalAccess,
        /// The same, where it lies in another array of a frame than `Checks::selector` does.
        LocalAccess,
        /// The one before it has completed a frame; `detail` has the number of `Checks::bounds`.
        NewArrays,
        /// The one before it has set the stack pointer; `detail` is 1 if that has made room for variables.
        NewFrame,
        /// It is a branch that goes another way than `Checks::path` says.
        PathDiffers,
        /// `cpuid`; as for those below, `rip` is the next instruction.
        Cpuid,
        /// `xgetbv`.
        Xgetbv,
        /// `rdtsc`, or `rdtscp` if `detail` is 1.
        Timestamp,
        /// `rdrand` or `rdseed`; `detail` is the register's index, plus 256 times its size.
        Random,
        /// The selector in `r8` is to be loaded into the segment register `detail`.
        LoadSegment,
        /// The instruction raises the signal `detail`.
        Raise,
        /// The instruction cannot be translated.
        Untranslatable,
        /// The processor faulted in the cache; made by the agent's own signal handler.
        Fault,
    }
}

/// Lies in the cache behind each jump into the agent, which gets its address in `rax`.
/// Code that carries on in the same thread follows it.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct ExitRecord {
    /// An [`ExitKind`].
    pub kind: u32,
    /// Depends on the kind.
    pub detail: u32,
    /// An address in the program.
    pub rip: u64,
}

/// A comparison's record in the window: this, then for a call two times [`CALL_BYTES`] bytes.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct ComparisonRecord {
    /// The instruction's id.
    pub id: u32,
    /// The operands; for a call, how many bytes could be read behind each pointer.
    pub values: [u64; 2],
}

/// How many bytes are logged behind each pointer that a call gets.
pub const CALL_BYTES: usize = 32;

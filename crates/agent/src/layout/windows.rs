//! The routines of Windows that both executors watch, and Wine's server.

use super::setup::without_terminator;
use super::{MAX_DESCRIPTORS, MAX_LAYERS, MAX_PATH, ThreadSetup, coded};

/// The layer of wineserver's code, which gets no probes at any level. A Windows program has no other
/// use for layers.
pub const SERVER_LAYER: u32 = MAX_LAYERS as u32 - 1;

/// wineserver at the snapshot. Its memory and its descriptors have been put among the program's.
#[repr(C)]
pub struct ServerSetup {
    /// Its only thread.
    pub thread: ThreadSetup,
    /// Where its heap ends.
    pub program_break: u64,
    /// Its working folder, with a terminator.
    pub folder: [u8; MAX_PATH],
    /// How many of `descriptors` are in use.
    pub descriptor_count: u32,
    /// For each of its descriptors, the number among the program's and its own.
    pub descriptors: [[u32; 2]; MAX_DESCRIPTORS],
}

impl ServerSetup {
    /// Its working folder, without the terminator.
    pub fn folder(&self) -> &[u8] {
        without_terminator(&self.folder)
    }
}

coded! {
    /// A routine of Windows whose entry matters.
    WindowsRoutine {
        /// `UnhandledExceptionFilter`: no handler has taken an exception.
        Filter,
        /// The C library's `raise`, which `abort` and a failed assertion call.
        Raise,
        /// `NtRaiseException`, which ends the process if its third argument is 0.
        LastChance,
        /// `NtContinue`: a handler or a filter lets the program go on.
        Continue,
        /// `NtTerminateProcess`.
        Terminate,
        /// `NtCreateUserProcess`. Only the agent watches this and those below.
        StartProcess,
        /// `LdrGetDllHandleEx`.
        FindLibrary,
        /// `NtReadFile`.
        Read,
    }
}

/// Windows' `SIGABRT`, and the exit code that follows from it.
pub const ABORT_SIGNAL: u32 = 22;
const ABORT_EXIT_CODE: u32 = 3;
/// `STATUS_FATAL_APP_EXIT`, which stands for a call of `abort`.
pub const ABORTED: u32 = 0x4000_0015;

/// The last exception that no handler took. The program's own filter may still let it go on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unhandled {
    code: u32,
    /// The stack pointer where it went to the filter; 0 once the program has gone on.
    stack: u64,
}

impl Unhandled {
    /// The exception with `code` has just gone to the filter.
    pub fn new(code: u32, stack: u64) -> Self {
        Self { code, stack }
    }

    /// The program goes on.
    pub fn leave_filter(&mut self) {
        self.stack = 0;
    }

    /// Whether the filter has not let the program go on yet.
    pub fn is_in_filter(self) -> bool {
        self.stack != 0
    }

    /// Whether it is why a thread with this stack pointer ends the process with `exit_code`:
    /// Windows exits with the exception's code, and a filter that reports a crash does so from
    /// within.
    pub fn explains(self, exit_code: u32, stack: u64) -> bool {
        const MAX_FILTER_STACK: u64 = 1 << 20;
        let usual = if self.code == ABORTED { ABORT_EXIT_CODE } else { self.code };
        self.code != 0 && exit_code == usual
            || self.is_in_filter() && self.stack.wrapping_sub(stack) < MAX_FILTER_STACK
    }
}

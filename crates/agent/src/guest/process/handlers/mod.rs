//! Entering and leaving the program's signal handlers. Their frames look as the kernel's do, with
//! the program's own addresses in them.

mod i386;
mod x86_64;

use super::Process;
use super::signals::{DEFAULT, SignalAction, UNBLOCKABLE, bit};
use super::threads::CrashHandler;
use crate::guest::cpu::{self, DIRECTION_FLAG, Fault};
use crate::guest::detectors::forget_guards;
use crate::guest::prelude::*;
use crate::guest::run::trace;

/// Left in a frame's spare room, to tell later whether the frame is still there.
const FRAME_MARK: u64 = u64::from_le_bytes(*b"handling");

/// What goes into a frame, beside the running thread's registers.
struct NewFrame {
    fault: Fault,
    action: SignalAction,
    blocked: u64,
    signal_stack: [u64; 3],
    /// The frame lies below this.
    top: u64,
}

impl NewFrame {
    /// Our frame has room for more registers than the kernel's may have.
    fn check_room(&self, start: u64) -> Result {
        let [base, _, size] = self.signal_stack;
        unsupported_if(self.top.wrapping_sub(base).wrapping_sub(1) < size && start <= base)
    }
}

/// What comes out of one.
struct OldFrame {
    start: u64,
    context: Context,
    vectors: Option<VectorState>,
    blocked: u64,
}

/// The state of the floating-point unit that a handler, or a program, starts with.
pub fn initial_vectors() -> VectorState {
    const MXCSR: Range<usize> = 24..26;
    const ALL_EXCEPTIONS_MASKED: u16 = 0x1f80;
    let mut vectors = VectorState::ZERO;
    vectors.0[MXCSR].copy_from_slice(&ALL_EXCEPTIONS_MASKED.to_le_bytes());
    vectors
}

impl Process {
    /// Whether the running thread is in the handler of a crash. It may have left by `longjmp`,
    /// which only shows in the stack, the frame and the signal mask.
    pub fn is_handling_crash(&mut self) -> bool {
        const MAX_HANDLER_STACK: u64 = 1 << 20;
        let CrashHandler { frame, mark, signal } = self.thread().crash_handler;
        frame != 0
            && frame.wrapping_sub(cpu::stack_pointer()) < MAX_HANDLER_STACK
            && self.memory.read::<u64>(mark).is_ok_and(|word| word == FRAME_MARK)
            && (self.thread().blocked & bit(signal) != 0
                || self.signals.action(signal).flags & (SA_NODEFER | SA_RESETHAND) != 0
                || self.signals.action(signal).handler == DEFAULT)
    }

    /// Whether the running thread is on its stack for signal handlers.
    pub fn is_on_signal_stack(&mut self) -> bool {
        let [base, _, size] = self.thread().signal_stack;
        cpu::stack_pointer().wrapping_sub(base) < size
    }

    /// Pushes a frame and points the thread at the handler.
    pub(super) fn enter_handler(&mut self, fault: Fault) -> Result<CrashHandler> {
        const RED_ZONE: u64 = 128;
        let signal = fault.signal;
        let (action, mut context) = (self.signals.action(signal), cpu::context());
        let signal_stack @ [base, _, size] = self.thread().signal_stack;
        let top = if action.flags & SA_ONSTACK != 0 && size != 0 && !self.is_on_signal_stack() {
            base.wrapping_add(size)
        } else {
            cpu::stack_pointer().wrapping_sub(if cpu::is_32_bit() { 0 } else { RED_ZONE })
        };
        let blocked = self.thread().blocked_before_call.take().unwrap_or(self.thread().blocked);
        let push = if cpu::is_32_bit() { i386::push_frame } else { x86_64::push_frame };
        let new = NewFrame { fault, action, blocked, signal_stack, top };
        let mark = push(&mut self.memory, &new, &mut context)?;
        self.memory.write(mark, FRAME_MARK)?;
        cpu::set_vectors(&initial_vectors());

        let itself = if action.flags & SA_NODEFER == 0 { bit(signal) } else { 0 };
        self.thread().blocked |= (action.mask | itself) & !UNBLOCKABLE;
        if action.flags & SA_RESETHAND != 0 {
            self.signals.action_mut(signal).handler = DEFAULT;
        }
        let frame = context.general[reg::RSP];
        forget_guards(&mut self.memory, frame..cpu::stack_pointer());
        context.rip = action.handler;
        context.flags &= !DIRECTION_FLAG;
        Host.cpu.context = context;
        trace::record(EventKind::SignalEntered, [0; 3]);
        trace::record_registers();
        Ok(CrashHandler { frame, mark, signal })
    }

    /// `rt_sigreturn`. Only a 32-bit program has frames for which `has_info` is not true.
    pub fn leave_handler(&mut self, has_info: bool) -> Result {
        let OldFrame { start, context, vectors, blocked } = match cpu::is_32_bit() {
            true => i386::read_frame(self, has_info)?,
            false => x86_64::read_frame(&mut self.memory)?,
        };
        if let Some(mut vectors) = vectors {
            cpu::sanitise(&mut vectors);
            cpu::set_vectors(&vectors);
        }
        cpu::set_context(Context { flags: Host.cpu.context.flags, ..context });
        cpu::set_user_flags(context.flags);
        let thread = self.thread();
        thread.blocked = blocked & !UNBLOCKABLE;
        if thread.crash_handler.frame == start {
            thread.crash_handler = CrashHandler::default();
        }
        trace::record(EventKind::SignalReturned, [0; 3]);
        trace::record_registers();
        Ok(())
    }
}

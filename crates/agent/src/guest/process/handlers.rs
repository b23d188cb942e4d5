//! Entering and leaving the program's signal handlers. Their frames look as the kernel's do, with
//! the program's own addresses in them.

use super::Process;
use super::signals::{DEFAULT, UNBLOCKABLE, bit};
use super::threads::CrashHandler;
use crate::guest::cpu::{self, DIRECTION_FLAG, Fault, SignalContext};
use crate::guest::detectors::forget_guards;
use crate::guest::prelude::*;
use crate::guest::run::trace;

/// Left in a frame's spare room, to tell later whether the frame is still there.
const FRAME_MARK: u64 = u64::from_le_bytes(*b"handling");

#[derive(Clone, Copy)]
#[repr(C)]
struct SignalFrame {
    return_address: u64,
    context: SignalContext,
    info: [u64; 16],
}

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Pod for SignalFrame {}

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
        let CrashHandler { frame, signal } = self.thread().crash_handler;
        let mark = core::mem::offset_of!(SignalFrame, context.reserved) as u64;
        frame != 0
            && frame.wrapping_sub(cpu::stack_pointer()) < MAX_HANDLER_STACK
            && self.memory.read::<u64>(frame + mark).is_ok_and(|word| word == FRAME_MARK)
            && (self.thread().blocked & bit(signal) != 0
                || self.signals.action(signal).flags & (SA_NODEFER | SA_RESETHAND) != 0
                || self.signals.action(signal).handler == DEFAULT)
    }

    /// Whether the running thread is on its stack for signal handlers.
    pub fn is_on_signal_stack(&mut self) -> bool {
        let [base, _, size] = self.thread().signal_stack;
        cpu::stack_pointer().wrapping_sub(base) < size
    }

    /// Pushes a frame and points the thread at the handler. Returns the frame's address.
    pub(super) fn enter_handler(&mut self, fault: Fault) -> Result<u64> {
        const RED_ZONE: u64 = 128;
        const USER_SEGMENTS: u64 = 0x002b_0000_0000_0033;
        let Fault { signal, address, error, trap, .. } = fault;
        let (action, mut context) = (self.signals.action(signal), cpu::context());
        let stack @ [base, _, size] = self.thread().signal_stack;
        let top = if action.flags & SA_ONSTACK != 0 && size != 0 && !self.is_on_signal_stack() {
            base.wrapping_add(size)
        } else {
            context.general[reg::RSP].wrapping_sub(RED_ZONE)
        };
        let vectors = top.wrapping_sub(size_of::<VectorState>() as u64) & !63;
        // The vector state is aligned to 64 bytes, and the frame as that of a function just called.
        let at = (vectors.wrapping_sub(size_of::<SignalFrame>() as u64) & !15).wrapping_sub(8);
        // Our frame has room for more registers than the kernel's may have.
        unsupported_if(top.wrapping_sub(base).wrapping_sub(1) < size && at <= base)?;
        let blocked = self.thread().blocked_before_call.take().unwrap_or(self.thread().blocked);
        let mut frame = SignalFrame {
            return_address: action.restorer,
            context: SignalContext {
                stack,
                general: SignalContext::ORDER.map(|index| context.general[index]),
                rip: context.rip,
                rflags: context.flags,
                segments: USER_SEGMENTS,
                error,
                trap,
                fault_address: address,
                vectors,
                blocked,
                ..SignalContext::default()
            },
            info: fault.info(),
        };
        frame.context.reserved[0] = FRAME_MARK;
        self.memory.write(vectors, cpu::vectors()).map_err(|_| EFAULT)?;
        self.memory.write(at, frame).map_err(|_| EFAULT)?;
        cpu::set_vectors(&initial_vectors());

        let itself = if action.flags & SA_NODEFER == 0 { bit(signal) } else { 0 };
        self.thread().blocked |= (action.mask | itself) & !UNBLOCKABLE;
        if action.flags & SA_RESETHAND != 0 {
            self.signals.action_mut(signal).handler = DEFAULT;
        }
        forget_guards(&mut self.memory, at..context.general[reg::RSP]);
        context.general[reg::RSP] = at;
        context.general[reg::RAX] = 0;
        context.general[reg::RDI] = signal.into();
        context.general[reg::RSI] = at + core::mem::offset_of!(SignalFrame, info) as u64;
        context.general[reg::RDX] = at + core::mem::offset_of!(SignalFrame, context) as u64;
        context.rip = action.handler;
        context.flags &= !DIRECTION_FLAG;
        Host.cpu.context = context;
        trace::record(EventKind::SignalEntered, [0; 3]);
        trace::record_registers();
        Ok(at)
    }

    /// `rt_sigreturn`.
    pub fn leave_handler(&mut self) -> Result {
        let at = cpu::stack_pointer();
        let saved: SignalContext = self.memory.read(at)?;
        if let Some(mut vectors) = self.memory.read_optional::<VectorState>(saved.vectors)? {
            cpu::sanitise(&mut vectors);
            cpu::set_vectors(&vectors);
        }
        let context = &mut Host.cpu.context;
        for (value, index) in saved.general.into_iter().zip(SignalContext::ORDER) {
            context.general[index] = value;
        }
        context.rip = saved.rip;
        cpu::set_user_flags(saved.rflags);
        let thread = self.thread();
        thread.blocked = saved.blocked & !UNBLOCKABLE;
        if thread.crash_handler.frame == at - 8 {
            thread.crash_handler = CrashHandler::default();
        }
        trace::record(EventKind::SignalReturned, [0; 3]);
        trace::record_registers();
        Ok(())
    }
}

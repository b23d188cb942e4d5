//! Tells a crash from a fault that the program handles and survives.
//!
//! Some programs fault on purpose, as Java does to find null pointers, so a fault that has a
//! handler is no crash yet. But many handlers only print a message, and then exit or raise the
//! signal again. The crash is then the first fault and not that end, so the faults that went to a
//! handler are remembered.

use std::collections::VecDeque;

use inscio_address::{Address, ModuleMap};
use inscio_process::{Signal, Thread};

use crate::unwind::{StackFrame, locate};
use crate::{Fault, Unwinder};

/// How many handled faults are remembered.
const MAX_HANDLED_FAULTS: usize = 16;

/// An access that faults this close to the stack pointer has run off the stack.
const MAX_STACK_OVERRUN: u64 = 256 << 10;

/// A fault that ends the run.
#[derive(Debug)]
pub(super) struct FatalFault {
    pub(super) fault: Fault,
    pub(super) stack_exhausted: bool,
}

/// A fault, and where its thread was.
#[derive(Clone, Copy, Debug)]
struct RaisedFault {
    thread: Thread,
    signal: Signal,
    instruction: Address,
    stack: u64,
}

/// Watches the faults of one run.
#[derive(Debug, Default)]
pub(super) struct FaultMonitor {
    /// The latest faults that went to a handler, the newest first.
    handled: VecDeque<RaisedFault>,
}

impl FaultMonitor {
    /// The crash, if `signal` is a fault that would kill the thread's process.
    pub(super) fn on_signal(
        &mut self,
        thread: Thread,
        signal: Signal,
        unwinder: &mut Unwinder,
    ) -> Option<FatalFault> {
        if !signal.is_fault() {
            return None;
        }
        let libc::user_regs_struct { rip, rsp, .. } = thread.registers().ok()?;
        let raised = RaisedFault { thread, signal, instruction: Address(rip), stack: rsp };
        if thread.handles(signal.number)? {
            self.handled.truncate(MAX_HANDLED_FAULTS - 1);
            self.handled.push_front(raised);
            return None;
        }
        let (frames, modules) = walk(thread, unwinder);
        // A handler's `raise` takes effect once it has returned to where the fault was.
        let first = self.handled_at(thread, raised.instruction).unwrap_or(&raised);
        let in_handler = self.being_handled(thread, &frames, &modules);
        Some(in_handler.unwrap_or_else(|| first.crash(&frames, &modules)))
    }

    /// The crash, if the thread ends its process from inside a fault's handler.
    pub(super) fn on_exit(&self, thread: Thread, unwinder: &mut Unwinder) -> Option<FatalFault> {
        self.handled.iter().find(|raised| raised.thread == thread)?;
        let (frames, modules) = walk(thread, unwinder);
        self.being_handled(thread, &frames, &modules)
    }

    /// The outermost fault whose handler is still on the stack. One that `longjmp` left is not.
    fn being_handled(
        &self,
        thread: Thread,
        frames: &[StackFrame],
        modules: &ModuleMap,
    ) -> Option<FatalFault> {
        let mut interrupted =
            frames.iter().enumerate().filter(|(_, frame)| frame.interrupted).rev();
        interrupted.find_map(|(depth, frame)| {
            Some(self.handled_at(thread, frame.address)?.crash(&frames[depth..], modules))
        })
    }

    fn handled_at(&self, thread: Thread, instruction: Address) -> Option<&RaisedFault> {
        self.handled.iter().find(|it| (it.thread, it.instruction) == (thread, instruction))
    }
}

impl RaisedFault {
    fn crash(&self, frames: &[StackFrame], modules: &ModuleMap) -> FatalFault {
        let Signal { number: signal, address, .. } = self.signal;
        // Far above the stack pointer lies the end of the stack that an overflowing copy runs into.
        let is_beyond_stack =
            || address < self.stack || self.thread.read_bytes(self.stack, 1).is_empty();
        let stack_exhausted = signal == libc::SIGSEGV
            && address.abs_diff(self.stack) < MAX_STACK_OVERRUN
            && is_beyond_stack();
        let fault = Fault { signal, address, frames: locate(frames, modules), exception: None };
        FatalFault { fault, stack_exhausted }
    }
}

fn walk(thread: Thread, unwinder: &mut Unwinder) -> (Vec<StackFrame>, ModuleMap) {
    let modules = thread.modules();
    let Ok((rip, general)) = thread.general_registers() else { return (Vec::new(), modules) };
    let mut read = |address| thread.read_word(address);
    // A handler's own frames come first.
    (unwinder.walk(rip, &general, &mut read, &modules, 2 * Unwinder::DEPTH), modules)
}

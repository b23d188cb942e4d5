//! Delivering signals as the kernel does, with the program's own addresses in the frame.

use super::calls::Stop;
use super::handover::unforeseen;
use super::plain::{self, Plain};
use super::run::Next;
use super::switch::{self, Fault, SignalContext};
use super::sys::{
    EFAULT, SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_SIGINFO, SIGABRT, SIGBUS, SIGFPE, SIGILL,
    SIGKILL, SIGSEGV, SIGSTOP, SIGSYS, SIGTRAP,
};
use super::threads::{Attempt, Wait};
use super::{Agent, End};
use crate::layout::{Ending, EventKind, Request, Unforeseen, VectorState, reg};

/// What a fault costs, so that a handler that mends nothing is soon a hang.
const FAULT_FUEL: i64 = 20_000;
const DEFAULT: u64 = 0;
const IGNORE: u64 = 1;
/// `SIGCHLD`, `SIGCONT`, `SIGURG` and `SIGWINCH`, and those that would only stop the process.
const HARMLESS: u64 = 0x7f << 16 | 1 << 27;
pub const UNBLOCKABLE: u64 = bit(SIGKILL) | bit(SIGSTOP);
const TELL_OF_BUGS: u64 = bit(SIGILL)
    | bit(SIGTRAP)
    | bit(SIGABRT)
    | bit(SIGBUS)
    | bit(SIGFPE)
    | bit(SIGSEGV)
    | bit(SIGSYS);
/// Left in a frame's spare room, to tell later whether the frame is still there.
const FRAME_MARK: u64 = u64::from_le_bytes(*b"handling");

pub const fn bit(signal: u32) -> u64 {
    1 << (signal - 1)
}

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: u64,
}

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Plain for Action {}

/// Who sent a signal that is pending.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Sender {
    /// It was pending at the snapshot.
    Unknown,
    /// The process itself, to the process.
    Kill,
    /// The process itself, to one thread.
    ThreadKill,
    Kernel,
}

/// The signals that wait for a thread, or for the process.
#[derive(Clone, Copy)]
pub struct Pending {
    pub set: u64,
    senders: [Sender; 64],
}

impl Pending {
    /// For signals whose senders are not known.
    pub fn new(set: u64) -> Self {
        Self { set, senders: [Sender::Unknown; 64] }
    }

    fn add(&mut self, signal: u32, sender: Sender) {
        if self.set & bit(signal) == 0 {
            self.set |= bit(signal);
            self.senders[signal as usize - 1] = sender;
        }
    }
}

impl Fault {
    /// Its `siginfo`.
    pub fn info(&self) -> [u64; 16] {
        let mut info = [0; 16];
        info[..3].copy_from_slice(&[self.signal.into(), u64::from(self.code as u32), self.address]);
        info
    }
}

/// The crash whose handler a thread is in: the frame's address, or 0, and the signal.
#[derive(Clone, Copy, Default)]
pub struct Handling(u64, u32);

#[derive(Clone, Copy)]
#[repr(C)]
struct Frame {
    return_address: u64,
    context: SignalContext,
    info: [u64; 16],
}

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Plain for Frame {}

/// The state of the floating-point unit that a handler starts with.
fn initial_vectors() -> VectorState {
    const MXCSR: core::ops::Range<usize> = 24..26;
    const ALL_EXCEPTIONS_MASKED: u16 = 0x1f80;
    let mut vectors: VectorState = plain::zeroed();
    vectors.0[MXCSR].copy_from_slice(&ALL_EXCEPTIONS_MASKED.to_le_bytes());
    vectors
}

impl Agent {
    pub fn action(&self, signal: u32) -> Action {
        self.world.actions[signal as usize - 1]
    }

    pub fn action_mut(&mut self, signal: u32) -> &mut Action {
        self.world.has_rare_changes = true;
        &mut self.world.actions[signal as usize - 1]
    }

    pub fn is_ignored(&mut self, signal: u32) -> bool {
        let handler = self.action(signal).handler;
        handler == IGNORE || handler == DEFAULT && HARMLESS & bit(signal) != 0
    }

    /// Makes a signal pending for the thread at `index`, or for the process.
    pub fn send_signal(&mut self, signal: u32, index: Option<usize>, sender: Sender) {
        let takes = |thread: &super::threads::Thread| {
            thread.blocked & bit(signal) == 0
                || matches!(thread.wait, Wait::Signal(set) if set & bit(signal) != 0)
        };
        let is_blocked = self.world.threads[index.unwrap_or(0)].blocked & bit(signal) != 0;
        if self.is_ignored(signal) && !is_blocked {
            return;
        }
        // The kernel offers a signal for the process to its main thread first.
        let (threads, state) = (&mut self.world.threads, &mut self.world.state);
        let taker = index.or_else(|| threads.iter().position(takes));
        // It waits with that thread, so that the one that is running does not take it first.
        match taker.filter(|&taker| index.is_some() || taker != state.current) {
            Some(taker) => threads[taker].pending.add(signal, sender),
            None => state.pending.add(signal, sender),
        }
        if let Some(thread) = taker.map(|index| &mut threads[index]).filter(|thread| takes(thread))
        {
            thread.wake(Attempt::Interrupted);
        }
    }

    /// The pending signals that the running thread does not block.
    pub fn deliverable(&mut self) -> u64 {
        (self.world.state.pending.set | self.thread().pending.set) & !self.thread().blocked
    }

    /// Whether a signal ends the running thread's wait. Those that are ignored go without a trace.
    pub fn is_interrupted(&mut self) -> bool {
        let mut rest = self.deliverable();
        while rest != 0 {
            let signal = rest.trailing_zeros() + 1;
            rest &= !bit(signal);
            while self.is_ignored(signal) && self.take_pending(bit(signal)).is_some() {}
        }
        self.deliverable() != 0
    }

    /// Takes a signal of `set` off the pending ones: the thread's own first, those that tell of a
    /// fault first among them, and otherwise the lowest.
    pub fn take_pending(&mut self, set: u64) -> Option<(u32, Sender)> {
        let (threads, state) = (&mut self.world.threads, &mut self.world.state);
        let own = &mut threads[state.current].pending;
        let pending = if own.set & set != 0 { own } else { &mut state.pending };
        let sets = [set & TELL_OF_BUGS & !bit(SIGABRT), set];
        let signal =
            sets.into_iter().map(|set| pending.set & set).find(|&it| it != 0)?.trailing_zeros() + 1;
        pending.set &= !bit(signal);
        Some((signal, pending.senders[signal as usize - 1]))
    }

    /// How a signal that was sent describes itself, if that is known.
    pub fn origin_of(&self, signal: u32, sender: Sender) -> Option<Fault> {
        let own_ids = self.machine.process_id | u64::from(self.machine.user.real_id) << 32;
        let (code, address) = match sender {
            Sender::Unknown => return None,
            Sender::Kill => (0, own_ids),
            Sender::ThreadKill => (-6, own_ids),
            Sender::Kernel => (0x80, 0),
        };
        Some(Fault { signal, code, address, ..Fault::default() })
    }

    /// Acts on the running thread's pending signals. Each handler's frame goes on top of the last.
    pub fn deliver_pending(&mut self) -> Result<(), End> {
        loop {
            let open = !self.thread().blocked;
            match self.take_pending(open) {
                Some((signal, _)) if self.is_ignored(signal) => {}
                Some((signal, sender)) => {
                    let wants_origin = self.action(signal).flags & SA_SIGINFO != 0;
                    let bare = (!wants_origin).then(|| Fault { signal, ..Fault::default() });
                    let sent = self
                        .origin_of(signal, sender)
                        .or(bare)
                        .ok_or(unforeseen(Unforeseen::Signal))?;
                    self.deliver(sent, false)?;
                }
                None => match self.thread().blocked_before_call.take() {
                    Some(blocked) => self.thread().blocked = blocked,
                    None => return Ok(()),
                },
            }
        }
    }

    /// Acts on a fault of the running thread, which it can neither block nor ignore.
    pub fn raise(&mut self, fault: Fault) -> Result<Next, End> {
        if self.thread().blocked & bit(fault.signal) != 0 || self.is_ignored(fault.signal) {
            self.action_mut(fault.signal).handler = DEFAULT;
        }
        self.burn(FAULT_FUEL);
        self.refuel().or_else(|end| {
            if self.action(fault.signal).handler == DEFAULT { Ok(()) } else { Err(end) }
        })?;
        self.deliver(fault, true).map(|()| Next::Dispatch)
    }

    fn deliver(&mut self, fault: Fault, is_fault: bool) -> Result<(), End> {
        let Fault { signal, address, .. } = fault;
        let is_crash = TELL_OF_BUGS & bit(signal) != 0;
        // A handler that reports a crash and then dies must not hide where the crash was.
        let is_first = !self.is_handling_crash();
        if is_crash && is_first {
            let address = if is_fault { address } else { 0 };
            self.host.ask(Request::TakeStack, [signal.into(), address, 0, 0]);
        }
        if self.action(signal).handler == DEFAULT {
            let ending = if is_crash || !is_first { Ending::Crashed } else { Ending::Killed };
            return Err(End(ending, signal));
        }
        let frame = self.enter_handler(fault);
        let Ok(frame) = frame else {
            if let Err(Stop::Unsupported) = frame {
                return Err(unforeseen(Unforeseen::SmallSignalStack));
            }
            if !is_crash && is_first {
                self.host.ask(Request::TakeStack, [SIGSEGV.into(), 0, 0, 0]);
            }
            return Err(End(Ending::Crashed, SIGSEGV));
        };
        if is_crash && is_first {
            self.thread().handling = Handling(frame, signal);
        }
        Ok(())
    }

    /// Whether the running thread is in the handler of a crash. It may have left by `longjmp`,
    /// which only shows in the stack, the frame and the signal mask.
    pub fn is_handling_crash(&mut self) -> bool {
        const DEEPEST: u64 = 1 << 20;
        let Handling(frame, signal) = self.thread().handling;
        let mark = core::mem::offset_of!(Frame, context.reserved) as u64;
        frame != 0
            && frame.wrapping_sub(self.host.cpu.context.general[reg::RSP]) < DEEPEST
            && self.read::<u64>(frame + mark).is_ok_and(|word| word == FRAME_MARK)
            && (self.thread().blocked & bit(signal) != 0
                || self.action(signal).flags & (SA_NODEFER | SA_RESETHAND) != 0
                || self.action(signal).handler == DEFAULT)
    }

    /// Whether the running thread is on its stack for signal handlers.
    pub fn is_on_signal_stack(&mut self) -> bool {
        let [base, _, size] = self.thread().signal_stack;
        self.host.cpu.context.general[reg::RSP].wrapping_sub(base) < size
    }

    /// Pushes a frame and points the thread at the handler. Returns the frame's address.
    fn enter_handler(&mut self, fault: Fault) -> Result<u64, Stop> {
        const RED_ZONE: u64 = 128;
        const DIRECTION_FLAG: u64 = 1 << 10;
        const USER_SEGMENTS: u64 = 0x002b_0000_0000_0033;
        let Fault { signal, address, error, trap, .. } = fault;
        let (action, mut context) = (self.action(signal), self.context());
        let stack @ [base, _, size] = self.thread().signal_stack;
        let top = if action.flags & SA_ONSTACK != 0 && size != 0 && !self.is_on_signal_stack() {
            base.wrapping_add(size)
        } else {
            context.general[reg::RSP].wrapping_sub(RED_ZONE)
        };
        let vectors = top.wrapping_sub(size_of::<VectorState>() as u64) & !63;
        let at = (vectors.wrapping_sub(size_of::<Frame>() as u64) & !15).wrapping_sub(8);
        // Our frame has room for more registers than the kernel's may have.
        if top.wrapping_sub(base).wrapping_sub(1) < size && at <= base {
            return Err(Stop::Unsupported);
        }
        let blocked = self.thread().blocked_before_call.take().unwrap_or(self.thread().blocked);
        let mut frame = Frame {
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
        self.write(vectors, self.vectors())
            .and_then(|()| self.write(at, frame))
            .map_err(|_| EFAULT)?;
        switch::set_vectors(&initial_vectors());

        let itself = if action.flags & SA_NODEFER == 0 { bit(signal) } else { 0 };
        self.thread().blocked |= (action.mask | itself) & !UNBLOCKABLE;
        if action.flags & SA_RESETHAND != 0 {
            self.action_mut(signal).handler = DEFAULT;
        }
        context.general[reg::RSP] = at;
        context.general[reg::RAX] = 0;
        context.general[reg::RDI] = signal.into();
        context.general[reg::RSI] = at + core::mem::offset_of!(Frame, info) as u64;
        context.general[reg::RDX] = at + core::mem::offset_of!(Frame, context) as u64;
        context.rip = action.handler;
        context.flags &= !DIRECTION_FLAG;
        self.host.cpu.context = context;
        self.record(EventKind::SignalEntered, [0; 3]);
        self.record_registers();
        Ok(at)
    }

    /// `rt_sigreturn`.
    pub fn leave_handler(&mut self) -> Result<(), Stop> {
        const USER_FLAGS: u64 = 0xcd5;
        let at = self.host.cpu.context.general[reg::RSP];
        let saved: SignalContext = self.read(at)?;
        if let Some(mut vectors) = self.read_optional::<VectorState>(saved.vectors)? {
            self.sanitise(&mut vectors);
            switch::set_vectors(&vectors);
        }
        let context = &mut self.host.cpu.context;
        for (value, index) in saved.general.into_iter().zip(SignalContext::ORDER) {
            context.general[index] = value;
        }
        context.rip = saved.rip;
        context.flags = context.flags & !USER_FLAGS | saved.rflags & USER_FLAGS;
        let thread = self.thread();
        thread.blocked = saved.blocked & !UNBLOCKABLE;
        if thread.handling.0 == at - 8 {
            thread.handling = Handling::default();
        }
        self.record(EventKind::SignalReturned, [0; 3]);
        self.record_registers();
        Ok(())
    }

    /// Clears the bits that would make `xrstor` fault.
    pub fn sanitise(&self, vectors: &mut VectorState) {
        const MXCSR_RESERVED: core::ops::Range<usize> = 26..28;
        vectors.0[MXCSR_RESERVED].fill(0);
        vectors.0[VectorState::HEADER] &= self.machine.vector_components;
        vectors.0[VectorState::HEADER + 1..VectorState::HEADER + 64].fill(0);
    }
}

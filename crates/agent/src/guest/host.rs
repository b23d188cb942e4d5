//! The memory shared with the host: asking it for things, and leaving trace events for it.

use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicU32, Ordering};

use super::sys::{self, nr};
use super::{Agent, End};
use crate::layout::{
    AGENTS_TURN, Ending, EventKind, EventRecord, HOSTS_TURN, Job, Request, RunResult, SHARED,
    Shared, WINDOW, WINDOW_SLACK,
};

/// The way to the [`Shared`] structure.
pub struct Host;

impl Deref for Host {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        // SAFETY: the host mapped it before the agent started, and writes it only during `ask`.
        unsafe { &*(SHARED.start as *const Shared) }
    }
}

impl DerefMut for Host {
    fn deref_mut(&mut self) -> &mut Shared {
        // SAFETY: as in `deref`; the agent has one flow of control.
        unsafe { &mut *(SHARED.start as *mut Shared) }
    }
}

/// Our own copy of `Shared::completed`. A run that overwrites that one must still get the blame.
static COMPLETED: AtomicU32 = AtomicU32::new(0);

impl Host {
    pub fn begin_job(&mut self) -> Job {
        COMPLETED.store(self.job.first, Ordering::Relaxed);
        self.job
    }

    /// Hands over the result of the batch's next run.
    pub fn complete(&mut self, result: RunResult) {
        let index = COMPLETED.load(Ordering::Relaxed);
        self.results[index as usize] = result;
        self.completed = index + 1;
        COMPLETED.store(index + 1, Ordering::Relaxed);
    }

    /// Gives the host the turn, and returns its answer.
    pub fn ask(&mut self, request: Request, arguments: [u64; 4]) -> u64 {
        const WAIT: u64 = 0;
        const WAKE: u64 = 1;
        self.request = request as u32;
        self.arguments = arguments;
        self.completed = COMPLETED.load(Ordering::Relaxed);
        // SAFETY: it is mapped. This borrows the atomic alone, as the host is about to write the rest.
        let turn = unsafe { &(*(SHARED.start as *const Shared)).turn };
        // SAFETY: waiting and waking only read the word.
        let futex =
            |how, value| unsafe { sys::call(nr::FUTEX, [turn.as_ptr() as u64, how, value]) };
        turn.store(HOSTS_TURN, Ordering::Release);
        let _ = futex(WAKE, 1);
        while turn.load(Ordering::Acquire) != AGENTS_TURN {
            let _ = futex(WAIT, HOSTS_TURN.into());
        }
        self.arguments[0]
    }

    /// Takes the next `length` bytes of the window, which must not be full.
    pub fn next_record(&mut self, length: usize) -> &mut [u8] {
        let at = self.cpu.cursor;
        assert!(WINDOW.contains(&at) && length as u64 <= WINDOW_SLACK);
        self.cpu.cursor += length as u64;
        // SAFETY: the window and its slack are mapped, and only translated code writes them besides.
        unsafe { core::slice::from_raw_parts_mut(at as *mut u8, length) }
    }

    /// Reports that the agent cannot go on. The host ends the process.
    pub fn give_up(&mut self, signal: u64, place: u64) -> ! {
        loop {
            self.ask(Request::Broken, [signal, place, 0, 0]);
        }
    }
}

impl Agent {
    /// Adds an event to the trace, if one is being made.
    #[inline]
    pub fn record(&mut self, kind: EventKind, values: [u64; 3]) {
        if self.job.tracing == 0 {
            return;
        }
        if self.host.events.count as usize >= self.host.events.records.len() {
            self.host.ask(Request::Drain, [0; 4]);
        }
        let position = (self.host.cpu.cursor - WINDOW.start) as u32;
        let events = &mut self.host.events;
        events.records[events.count as usize] = EventRecord { kind: kind as u32, position, values };
        events.count += 1;
    }

    /// Adds the values of all registers to the trace.
    pub fn record_registers(&mut self) {
        if self.job.tracing != 0 {
            self.host.vectors = self.vectors();
            self.host.ask(Request::Registers, [0; 4]);
        }
    }

    /// Gives a register of the running thread a value that does not come from the input.
    #[inline]
    pub fn set_register(&mut self, index: usize, value: u64) {
        self.host.cpu.context.general[index] = value;
        self.record(EventKind::Register, [index as u64, value, 0]);
    }

    /// Lets the host empty the window. It answers with 0 once it has had enough.
    pub fn drain_window(&mut self) -> Result<(), End> {
        if self.host.ask(Request::Drain, [0; 4]) == 0 { Err(End(Ending::Hung, 0)) } else { Ok(()) }
    }
}

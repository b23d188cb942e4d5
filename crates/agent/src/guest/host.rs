//! The memory that is shared with the host, which is inscio's own process.
//!
//! The two take turns. The host sets a job and waits. When the agent needs something, such as a
//! translation, it writes a request, wakes the host and sleeps until the answer is there.

use core::ops::{Deref, DerefMut, Range};
use core::sync::atomic::{AtomicU32, Ordering};

use crate::guest::base::pod::{self, Pod};
use crate::guest::linux::abi::*;
use crate::guest::linux::sys;
use crate::layout::*;

/// The way to the [`Shared`] structure. Keep no reference into it across a call that may use it.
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

/// Our own copy of `Shared::job`, for the same reason.
static mut JOB: Job = pod::zeroed();

/// And of `Setup::arenas`.
static mut ARENAS: Arenas = Arenas::WIDE;

/// The addresses of an arena.
#[inline]
pub fn arena(which: Arena) -> Range<u64> {
    // SAFETY: as in `job`.
    unsafe { ARENAS }.get(which)
}

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Pod for Job {}
// SAFETY: it is a packed structure of integers.
unsafe impl Pod for ComparisonRecord {}

/// What the host has asked for.
#[inline]
pub fn job() -> Job {
    // SAFETY: the agent has one flow of control, and no reference to it exists.
    unsafe { JOB }
}

impl Host {
    /// Takes the arenas from the setup, before the program can overwrite that.
    pub fn adopt_arenas(&self) {
        // SAFETY: as in `job`.
        unsafe { ARENAS = self.setup.arenas };
    }

    /// Gives the host the turn until it has the next [`job`].
    pub fn wait_for_job(&mut self) {
        self.ask(Request::Idle, []);
        COMPLETED.store(self.job.first, Ordering::Relaxed);
        // SAFETY: as in `job`.
        unsafe { JOB = self.job };
    }

    /// Hands over the result of the batch's next run.
    pub fn complete(&mut self, result: RunResult) {
        let index = COMPLETED.load(Ordering::Relaxed);
        self.results[index as usize] = result;
        self.completed = index + 1;
        COMPLETED.store(index + 1, Ordering::Relaxed);
    }

    /// Gives the host the turn, and returns its answer. Arguments that are left out are 0.
    pub fn ask<const N: usize>(&mut self, request: Request, arguments: [u64; N]) -> u64 {
        const WAIT: u64 = 0;
        const WAKE: u64 = 1;
        self.request = request as u32;
        self.arguments = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        self.completed = COMPLETED.load(Ordering::Relaxed);
        // SAFETY: it is mapped. This borrows the atomic alone, as the host is about to write the
        // rest.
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

    /// Where an ELF file with these own `addresses` is to be loaded, and in which layer.
    pub fn place_module(
        &mut self,
        real: u32,
        addresses: Range<u64>,
        is_fixed: bool,
    ) -> Option<(u64, u32)> {
        let arguments = [real.into(), addresses.start, addresses.end, is_fixed.into()];
        let answer = self.ask(Request::Module, arguments);
        // SAFETY: as in `job`.
        unsafe { JOB.dispatchers = self.job.dispatchers };
        (answer != 0).then_some((page_down(answer), (answer % PAGE) as u32))
    }

    /// Tells the host of what a detector has seen, at the instruction that the thread has come to.
    pub fn report(&mut self, report: Report) {
        self.checks.report = report;
        self.ask(Request::Report, []);
    }

    /// Adds a record, or the next part of one, to the window. The window must not be full where the
    /// record starts, but a later part may lie in the slack behind it.
    pub fn add_record<T: Pod>(&mut self, record: T) {
        let at = self.cpu.cursor;
        assert!((WINDOW.start..WINDOW.end + WINDOW_SLACK - size_of::<T>() as u64).contains(&at));
        self.cpu.cursor += size_of::<T>() as u64;
        // SAFETY: the window and its slack are mapped, and only translated code writes them
        // besides.
        unsafe { (at as *mut T).write_unaligned(record) }
    }

    /// See `Request::Exhausted`.
    pub fn ask_for_new_process(&mut self) -> ! {
        loop {
            self.ask(Request::Exhausted, []);
        }
    }

    /// Reports that the agent cannot go on. The host ends the process.
    pub fn give_up(&mut self, signal: u64, place: u64) -> ! {
        loop {
            self.ask(Request::Broken, [signal, place]);
        }
    }
}

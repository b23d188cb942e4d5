//! The model of Linux that the program's system calls go to.
//!
//! It lives in the agent's memory, so a call costs no real one and undoing a run is mostly a copy.
//! The [`Kernel`] owns what processes share: files and pipes in `fs`, the input's peer in `net`,
//! and the clock. What each process has for itself is in [`Process`], and how they are related in
//! `family`. `calls` has the system calls, and `scheduler` gives threads and processes their turns.
//!
//! Whatever a run can change must lie in a [`Saved`] that `copy_state` copies. A field that is
//! added to such a structure is restored with it.

mod calls;
pub mod clock;
mod family;
mod fs;
mod handover;
mod lifetime;
mod net;
pub mod random;
mod scheduler;
mod start;
mod timers;
mod windows;

use crate::guest::detectors::Detectors;
use crate::guest::detectors::access::Access;
use crate::guest::linux::{InputSocket, RealFile, RealFiles};
use crate::guest::prelude::*;
use crate::guest::process::{NewMapping, Process};
use crate::guest::run::input::{self, BatchItem, Input};
use crate::guest::run::trace;
use calls::Filters;
use clock::Clock;
use family::Family;
use fs::{Files, ProcText, UserNamespace};
use net::peer::Network;
use random::Random;

pub struct Kernel {
    pub process: Process,
    pub family: Saved<Family>,
    files: Saved<Files>,
    filters: Saved<Filters>,
    network: Saved<Network>,
    pub clock: Clock,
    pub random: Saved<Random>,
    /// The last exception of a Windows program that no handler took.
    unhandled: Saved<Unhandled>,
    reads: Saved<windows::Reads>,

    // These belong to the run. The kernel serves the input, and shows its calls to the detectors.
    pub input: Saved<Input>,
    pub detectors: Detectors,

    // The rest holds for every run, or only for one call.
    machine: Machine,
    real: RealFiles,
    /// For each system call that has been made, the index of the family that serves it.
    families: [u8; MAX_CALL_NUMBER],
    subject: Subject,
    proc_text: ProcText,
}

/// What the program's surroundings were like at the first snapshot.
struct Machine {
    /// The answer of `sysinfo`.
    info: [u64; 14],
    namespace: UserNamespace,
    /// The path of the input file.
    input_path: List<u8, MAX_PATH>,
    /// A real descriptor of that, which answers for other files in memory too.
    input_descriptor: u32,
    /// The program's file, if the real `/proc` would name another.
    program: Option<RealFile>,
    /// Standard output and standard error.
    outputs: [Option<Stat>; 2],
    input_socket: InputSocket,
    input_word: InputWord,
    event_sources: EventSources,
}

/// What can make something happen to a run, in a way that is not modelled.
struct EventSources {
    /// Whether an inotify instance watches anything.
    file_changes: bool,
    /// Whether another process may write to one of the program's pipes or sockets.
    other_processes: bool,
}

/// What the running system call is about, to tell the user if it is handed over.
#[derive(Clone, Copy)]
#[repr(u8)]
enum Subject {
    Nothing,
    /// The path at this address in the program's memory.
    Path(u64),
    /// The open file at this place in `Files::open`.
    File(u16),
}

impl Kernel {
    #[inline]
    fn copy_state(&mut self, copying: Copying) {
        self.process.copy_state(copying);
        self.family.copy(copying);
        self.files.copy(copying);
        self.filters.copy(copying);
        self.network.copy(copying);
        self.clock.fuel.copy(copying);
        self.clock.skipped.copy(copying);
        self.clock.next_check.copy(copying);
        self.random.copy(copying);
        self.unhandled.copy(copying);
        self.reads.copy(copying);
        self.input.copy(copying);
    }

    /// Undoes a run, back to the newest snapshot, which is at `depth`.
    pub fn restore(&mut self, depth: usize) {
        self.copy_state(Copying::FromSnapshot(depth));
        self.process.memory.restore();
        self.real.make_room();
    }

    /// Takes a snapshot in the middle of a run. If that fails, it must still be dropped.
    pub fn push_snapshot(&mut self, depth: usize) -> Result<(), Full> {
        self.process.threads.save_current();
        let pushed = self.process.memory.push_snapshot(depth);
        self.real.push_snapshot();
        self.copy_state(Copying::ToSnapshot(depth));
        pushed
    }

    /// Drops the newest snapshot, which is at `depth`, and goes back to the one below.
    pub fn pop_snapshot(&mut self, depth: usize) {
        self.process.memory.pop_snapshot(depth);
        self.real.pop_snapshot();
        self.restore(depth - 1);
    }

    /// Sets `Fuel::credit`, between runs from the first snapshot.
    pub fn set_credit(&mut self, credit: u64) {
        self.clock.fuel.credit = credit;
        self.clock.fuel.copy(Copying::ToSnapshot(0));
    }

    /// Readies the thread that was running when the newest snapshot was taken.
    pub fn begin_run(&mut self) {
        Host.cpu.cursor = WINDOW.start;
        Host.layer = self.process.memory.bounds.layer;
        self.clock.fuel.begin_run();
        self.process.memory.pages.added = 0;
        let current = self.process.threads.current;
        self.process.threads.load(current);
    }

    /// Begins a run from a snapshot that has had no input yet.
    pub fn begin_run_with(&mut self, input: BatchItem) -> Result {
        self.input.item = input;
        self.detectors.begin_run();
        self.random.0 ^= Host.interception.seed;
        self.begin_run();
        let InputWord { pointer, before, after } = self.machine.input_word;
        if pointer == 0 {
            return Ok(());
        }
        let room = (MAX_ARGUMENT_LENGTH as u64).saturating_sub(before) as usize;
        let length = input.bytes().iter().take(room).take_while(|&&byte| byte != 0).count() as u64;
        let whole = (before + length + after).min(MAX_ARGUMENT_LENGTH as u64);
        let wanted = NewMapping { place: None, length: page_up(whole + 1), protection: READ_WRITE };
        let memory = &mut self.process.memory;
        let (old, new) = (memory.read_word(pointer)?, memory.map_zeroes(wanted)?);
        memory.copy_out(old, new, before)?;
        memory.copy_out(old + before, new + before + length, whole - before - length)?;
        memory.write_word(pointer, new)?;
        self.copy_input(0, new + before, length)
    }

    /// Whether the last message of a network input has arrived.
    #[inline]
    pub fn has_last_message(&self) -> bool {
        self.network.next.is_none()
    }

    /// Hands the program `length` bytes of the input from `offset` on.
    fn copy_input(&mut self, offset: u64, to: u64, length: u64) -> Result {
        if length == 0 {
            return Ok(());
        } else if self.input.ends_run {
            return Err(End::FINISHED.into());
        }
        self.input.is_taken = true;
        input::log_read(offset, length);
        (Host.checks.has_taken_input, Host.readers_layer) = (1, self.process.memory.bounds.layer);
        (self.clock.skipped.idle_waits, self.clock.skipped.idle_time) = (0, 0);
        self.detectors.on_access(&mut self.process, Access::write(to, length))?;
        let bytes = &self.input.item.bytes()[offset as usize..][..length as usize];
        self.process.memory.write_bytes(to, bytes)?;
        trace::record(EventKind::Input, [to, offset, length]);
        Ok(())
    }
}

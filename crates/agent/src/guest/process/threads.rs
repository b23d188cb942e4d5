//! A process's threads. They take turns on the agent's one kernel thread, so only the running one
//! has its registers in the processor.
//!
//! A thread that has to wait in a system call notes what for, and another gets the turn. When it is
//! woken it makes the same call again, and its [`Attempt`] tells the call why.

use crate::guest::cpu;
use crate::guest::prelude::*;
use crate::guest::run::trace;

/// The kernel keeps the private and the shared waiters at one address apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FutexKey {
    pub address: u64,
    /// The address space that the word is in; `None` if processes share it.
    pub space: Option<u8>,
    pub is_private: bool,
}

/// As the bits of a futex wait: woken by any call.
pub const ANY_BITS: u32 = u32::MAX;

/// What a thread waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Wait {
    Nothing,
    /// A change to any of the open files in `Thread::watched`.
    Files,
    Futex {
        key: FutexKey,
        bits: u32,
        /// Rises with the time at which the wait began.
        order: u32,
    },
    Time,
    /// One of these signals, or one that it handles.
    Signal(u64),
    /// The end of a child.
    Child,
    /// That the child with this id gives its memory back. The call has returned already.
    Vfork(u64),
    /// That all other threads wait. It has not begun its call.
    Others,
}

/// Why a thread's system call is made again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    /// It is not: the thread is running, or making the call for the first time.
    First,
    Woken,
    /// By a signal.
    Interrupted,
    TimedOut,
}

/// The handler of a crash that a thread is in.
#[derive(Clone, Copy, Default)]
pub struct CrashHandler {
    /// The address of its signal frame; 0 if there is none.
    pub frame: u64,
    /// Where that has room for a mark, which tells later whether it is still there.
    pub mark: u64,
    pub signal: u32,
}

#[derive(Clone, Copy)]
pub struct Thread {
    /// Stale while the thread runs.
    pub context: Context,
    pub areas: ThreadAreas,
    pub id: u64,
    /// What a trace calls it. That changes when it starts another program.
    pub id_in_trace: u64,
    pub name: [u8; 16],
    pub clear_on_exit: u64,
    /// Where the list of the robust mutexes that it holds starts, or 0.
    pub robust_list: u64,
    /// Its area for restartable sequences, or 0.
    pub sequences: u64,
    pub blocked: u64,
    /// What `blocked` goes back to after a call that changes it while it waits.
    pub blocked_before_call: Option<u64>,
    pub pending: u64,
    pub signal_stack: [u64; 3],
    pub crash_handler: CrashHandler,
    pub wait: Wait,
    /// The open files that it waits for, a bit for each. Those whose places differ by 64 share one.
    pub watched: u64,
    /// The open file that its call is on, if another thread has closed the descriptor meanwhile.
    pub held_file: Option<u16>,
    /// How far its call had got when it began to wait, or 0. Mostly that is a number of bytes.
    pub progress: u64,
    /// When its wait ends; `u64::MAX` for never.
    pub deadline: u64,
    pub attempt: Attempt,
}

impl Thread {
    /// One that is ready to run, and has set nothing of its own.
    pub fn new(context: Context, id: u64, name: [u8; 16], blocked: u64) -> Self {
        Self {
            context,
            areas: ThreadAreas::default(),
            id,
            id_in_trace: id,
            name,
            clear_on_exit: 0,
            robust_list: 0,
            sequences: 0,
            blocked,
            blocked_before_call: None,
            pending: 0,
            signal_stack: [0; 3],
            crash_handler: CrashHandler::default(),
            wait: Wait::Nothing,
            watched: 0,
            held_file: None,
            progress: 0,
            deadline: u64::MAX,
            attempt: Attempt::First,
        }
    }

    pub fn wake(&mut self, attempt: Attempt) {
        match core::mem::replace(&mut self.wait, Wait::Nothing) {
            Wait::Nothing | Wait::Vfork(_) | Wait::Others => {}
            _ => self.attempt = attempt,
        }
    }
}

copied_by_field! {
    pub struct Threads {
        pub all: List<Thread, MAX_THREADS>,
        /// The vector registers of each; stale for the one that is running.
        vectors: Versioned<List<VectorState, MAX_THREADS>>,
        /// The index of the one that is running.
        pub current: usize,
    }
}

impl Threads {
    pub fn add(&mut self, thread: Thread, vectors: VectorState) -> Result<(), Full> {
        self.all.push(thread)?;
        self.vectors.get_mut().push(vectors)
    }

    /// Removes the running thread. The one that followed it is the next to get the turn.
    pub fn remove_current(&mut self) {
        let index = self.current;
        self.all.remove(index..index + 1);
        self.vectors.get_mut().remove(index..index + 1);
        self.current = index + self.all.len() - 1;
    }

    /// Makes `thread` the only one.
    pub fn replace_all(&mut self, thread: Thread, vectors: VectorState) {
        self.all.set(&[thread]);
        self.vectors.get_mut().set(&[vectors]);
        self.current = 0;
    }

    /// Keeps the running thread's registers, before another gets the turn.
    pub fn save_current(&mut self) {
        self.all[self.current].context = cpu::context();
        self.vectors.get_mut()[self.current] = cpu::vectors();
    }

    /// Makes the thread at `index` the running one.
    pub fn load(&mut self, index: usize) {
        self.current = index;
        cpu::set_context(self.all[index].context);
        cpu::set_vectors(&self.vectors.get()[index]);
        trace::record(EventKind::Thread, [self.all[index].id_in_trace, 0, 0]);
        trace::record_registers();
    }

    /// The index of the next thread that can run, in turn.
    pub fn next_ready(&self) -> Option<usize> {
        let count = self.all.len();
        let mut order = (1..=count).map(|step| (self.current + step) % count);
        order.find(|&index| self.all[index].wait == Wait::Nothing)
    }
}

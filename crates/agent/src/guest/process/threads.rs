//! A process's threads. They take turns on the agent's one kernel thread, so only the running one
//! has its registers in the processor.
//!
//! A thread that has to wait in a system call notes what for, and another gets the turn. When it is
//! woken it makes the same call again, and its [`Attempt`] tells the call why.

use super::signals::PendingSignals;
use crate::guest::cpu;
use crate::guest::prelude::*;
use crate::guest::run::trace;

/// The kernel keeps the private and the shared waiters at one address apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FutexKey {
    pub address: u64,
    pub is_private: bool,
}

/// As the bits of a futex wait: woken by any call.
pub const ANY_BITS: u32 = u32::MAX;

/// What a thread waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Wait {
    Nothing,
    /// Any change to a pipe, socket or counter.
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
    pub signal: u32,
}

#[derive(Clone, Copy)]
pub struct Thread {
    /// Stale while the thread runs.
    pub context: Context,
    pub id: u64,
    pub name: [u8; 16],
    pub clear_on_exit: u64,
    /// Where the list of the robust mutexes that it holds starts, or 0.
    pub robust_list: u64,
    /// Its area for restartable sequences, or 0.
    pub sequences: u64,
    pub blocked: u64,
    /// What `blocked` goes back to after a call that changes it while it waits.
    pub blocked_before_call: Option<u64>,
    pub pending: PendingSignals,
    pub signal_stack: [u64; 3],
    pub crash_handler: CrashHandler,
    pub wait: Wait,
    /// When its wait ends; `u64::MAX` for never.
    pub deadline: u64,
    pub attempt: Attempt,
}

impl Thread {
    /// One that is ready to run, and has set nothing of its own.
    pub fn new(context: Context, id: u64, name: [u8; 16], blocked: u64) -> Self {
        Self {
            context,
            id,
            name,
            clear_on_exit: 0,
            robust_list: 0,
            sequences: 0,
            blocked,
            blocked_before_call: None,
            pending: PendingSignals::new(0),
            signal_stack: [0; 3],
            crash_handler: CrashHandler::default(),
            wait: Wait::Nothing,
            deadline: u64::MAX,
            attempt: Attempt::First,
        }
    }

    pub fn wake(&mut self, attempt: Attempt) {
        if self.wait != Wait::Nothing {
            (self.wait, self.attempt) = (Wait::Nothing, attempt);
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
        pub last_id: u64,
        /// The last `order` of a wait on a futex.
        pub last_futex_order: u32,
    }
}

impl Threads {
    pub fn add(&mut self, thread: Thread, vectors: VectorState) -> Result<(), Full> {
        self.last_id = self.last_id.max(thread.id);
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
        trace::record(EventKind::Thread, [self.all[index].id, 0, 0]);
        trace::record_registers();
    }

    /// Lets threads that wait for a descriptor look again.
    pub fn wake_file_waiters(&mut self) {
        for thread in self.all.iter_mut().filter(|thread| thread.wait == Wait::Files) {
            thread.wake(Attempt::Woken);
        }
    }

    /// The thread that has waited longest at `word` for any of the `wanted` bits.
    fn first_waiter(&mut self, word: FutexKey, wanted: u32) -> Option<&mut Thread> {
        let order = |thread: &Thread| match thread.wait {
            Wait::Futex { key, bits, order } if key == word && bits & wanted != 0 => Some(order),
            _ => None,
        };
        self.all.iter_mut().filter(|it| order(it).is_some()).min_by_key(|it| order(it))
    }

    /// Wakes up to `limit` waiters, but at least one, and returns how many.
    pub fn wake_futex(&mut self, word: FutexKey, wanted: u32, limit: u32) -> u64 {
        let wake = |_| self.first_waiter(word, wanted).map(|thread| thread.wake(Attempt::Woken));
        (0..(limit as i32).max(1)).map_while(wake).count() as u64
    }

    /// Moves up to `limit` waiters to another futex, and returns how many.
    pub fn requeue(&mut self, from: FutexKey, to: FutexKey, limit: u32) -> u64 {
        let move_one = |_| {
            self.last_futex_order += 1;
            let last = self.last_futex_order;
            if let Wait::Futex { key, order, .. } = &mut self.first_waiter(from, ANY_BITS)?.wait {
                (*key, *order) = (to, last);
            }
            Some(())
        };
        (0..limit).map_while(move_one).count() as u64
    }
}

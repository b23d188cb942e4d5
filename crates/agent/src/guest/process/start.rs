//! Taking over the process: asking the real kernel what it knows of it, and adding what the host
//! has found out.

use super::Process;
use super::signals::{Queued, bit};
use super::threads::Thread;
use crate::guest::cpu::{self, Fault};
use crate::guest::prelude::*;

/// About how many ids the program's other real processes may have taken.
const MAX_OTHER_IDS: u64 = 1000;

impl Process {
    /// Takes over all but its memory and its descriptors. It must come before the agent sets
    /// handlers.
    pub fn adopt(&mut self) -> Result {
        /// `WNOHANG | WEXITED | WNOWAIT | __WALL`.
        const ONLY_LOOK: u64 = 0x4100_0005;
        let setup = &Host.setup;
        for signal in 1..=MAX_SIGNAL {
            *self.signals.action_mut(signal) =
                sys::fetch(nr::RT_SIGACTION, [signal.into(), 0, 0, 8])?;
        }
        self.signals.pending = setup.pending;
        self.attributes.id = sys::simple(nr::GETPID, [])?;
        self.attributes.strings = setup.strings;
        // SAFETY: it writes nothing.
        self.attributes.niceness = 20 - unsafe { sys::call(nr::GETPRIORITY, [0, 0]) }? as i32;
        self.is_alone = setup.is_alone != 0;
        // SAFETY: it is given nowhere to write.
        self.has_children = unsafe { sys::call(nr::WAITID, [0, 0, 0, ONLY_LOOK, 0]) }.is_ok();
        let [processor, node] = self.processor.each_mut().map(|it| &raw mut *it as u64);
        // SAFETY: it writes only those two.
        unsafe { sys::call(nr::GETCPU, [processor, node]) }?;

        for (resource, limit) in (0..).zip(&mut self.attributes.limits) {
            *limit = sys::fetch(nr::GETRLIMIT, [resource])?;
        }
        self.descriptors.limit = self.attributes.limits[RLIMIT_NOFILE as usize];
        self.settings.umask = sys::simple(nr::UMASK, [0])? as u32;

        for given in &setup.threads[..setup.thread_count as usize] {
            let thread = Thread {
                areas: given.areas,
                clear_on_exit: given.clear_on_exit,
                robust_list: given.robust_list,
                pending: given.pending,
                signal_stack: given.signal_stack,
                ..Thread::new(given.context, given.id, given.name, given.blocked)
            };
            let mut vectors = given.vectors;
            cpu::sanitise(&mut vectors);
            self.threads.add(thread, vectors)?;
            self.common.last_id = self.common.last_id.max(given.id);
        }
        self.threads.current = setup.first_thread as usize;
        Host.cpu.context = self.thread().context;
        // New ids must not be those of the program's other real processes.
        self.common.last_id += if self.is_alone { 0 } else { MAX_OTHER_IDS };
        self.adopt_queue()
    }

    /// Takes the signals that wait for the process, and for the thread that the agent runs on, from
    /// the kernel, which tells where each is from.
    fn adopt_queue(&mut self) -> Result {
        let Thread { id, pending: mut own, .. } = self.threads.all[0];
        let (all, no_time) = (u64::MAX, [0_u64; 2]);
        loop {
            let mut info = [0_u64; 16];
            let arguments =
                [&raw const all as u64, &raw mut info as u64, &raw const no_time as u64, 8];
            // SAFETY: it writes only `info`.
            let Ok(signal) = (unsafe { sys::call(nr::RT_SIGTIMEDWAIT, arguments) }) else {
                return Ok(());
            };
            let (signal, [_, code, address, value, ..]) = (signal as u32, info);
            // The thread's own come first.
            let is_own = own & bit(signal) != 0 || self.signals.pending & bit(signal) == 0;
            own &= !bit(signal);
            if is_own {
                self.threads.all[0].pending |= bit(signal);
            }
            let about = Fault { signal, code: code as i32, address, value, ..Fault::default() };
            self.signals.queue.push(Queued { thread: if is_own { id } else { 0 }, about })?;
        }
    }
}

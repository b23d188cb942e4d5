//! Taking over the process: asking the real kernel what it knows of it, and adding what the host
//! has found out.

use super::signals::PendingSignals;
use super::threads::Thread;
use super::{Process, User};
use crate::guest::cpu;
use crate::guest::prelude::*;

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
        self.signals.pending = PendingSignals::new(setup.pending);
        let [interval, left] = sys::fetch::<[[u64; 2]; 2], _>(nr::GETITIMER, [0])?
            .map(|[seconds, microseconds]| seconds * SECOND + microseconds * MICROSECOND);
        self.signals.alarm = (left, interval);

        self.id = sys::simple(nr::GETPID, [])?;
        self.is_alone = setup.is_alone != 0;
        // SAFETY: it is given nowhere to write.
        self.has_children = unsafe { sys::call(nr::WAITID, [0, 0, 0, ONLY_LOOK, 0]) }.is_ok();
        let [id, group, real_id, real_group] = [nr::GETEUID, nr::GETEGID, nr::GETUID, nr::GETGID]
            .map(|call| sys::simple(call, []).unwrap_or(0) as u32);
        self.user = User {
            id,
            group,
            real_id,
            is_real: (id, group) == (real_id, real_group),
            has_capabilities: setup.has_capabilities != 0,
            owns_all_files: setup.owns_all_files != 0,
        };
        let [processor, node] = self.processor.each_mut().map(|it| &raw mut *it as u64);
        // SAFETY: it writes only those two.
        unsafe { sys::call(nr::GETCPU, [processor, node]) }?;

        for (resource, limit) in (0..).zip(&mut self.limits) {
            *limit = sys::fetch(nr::GETRLIMIT, [resource])?;
        }
        self.descriptors.limit = self.limits[RLIMIT_NOFILE as usize];
        self.settings.core_limit = self.limits[RLIMIT_CORE as usize];
        self.settings.umask = sys::simple(nr::UMASK, [0])? as u32;
        let mut folder = [0; MAX_PATH];
        let length = sys::fill(nr::GETCWD, [], &mut folder)?;
        self.settings.working_folder.set(&folder[..length as usize - 1]);

        for given in &setup.threads[..setup.thread_count as usize] {
            let thread = Thread {
                clear_on_exit: given.clear_on_exit,
                robust_list: given.robust_list,
                pending: PendingSignals::new(given.pending),
                signal_stack: given.signal_stack,
                ..Thread::new(given.context, given.id, given.name, given.blocked)
            };
            let mut vectors = given.vectors;
            cpu::sanitise(&mut vectors);
            self.threads.add(thread, vectors)?;
        }
        self.threads.current = setup.first_thread as usize;
        Ok(())
    }
}

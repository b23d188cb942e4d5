//! The end of one process among several.
//!
//! A run lasts until all its processes have ended, or only wait. A crash in any ends it at once.

use super::Kernel;
use super::family::{Member, REAPER, Remains};
use super::fs::Object;
use crate::guest::cpu::{Fault, Next};
use crate::guest::prelude::*;
use crate::guest::process::{Attempt, IGNORE, Wait};

impl Remains {
    /// How `SIGCHLD`, or what stands for it, and `waitid` tell of the child `id`.
    pub fn as_signal(&self, id: u64, signal: u32) -> Fault {
        const CLD_EXITED: i32 = 1;
        const CLD_KILLED: i32 = 2;
        let End(ending, status) = self.end;
        let code = if ending == Ending::Exited { CLD_EXITED } else { CLD_KILLED };
        let address = id | u64::from(self.user) << 32;
        Fault { signal, code, address, value: status.into(), ..Fault::default() }
    }
}

impl Kernel {
    /// Whether the run goes on after the running process has come to `end`.
    #[inline]
    pub fn goes_on_after(&self, end: End) -> bool {
        self.process.has_others() && end.is_of_process() && !self.process.memory.is_windows
    }

    /// Ends the running process, and gives the turn to another.
    pub fn end_process(&mut self, end: End) -> Result<Next, End> {
        if self.dissolve(end).is_err() {
            return Err(self.hand_over(nr::EXIT_GROUP, [0; 6]));
        }
        self.schedule()
    }

    fn dissolve(&mut self, end: End) -> Result {
        self.leave_space()?;
        self.process.threads.all.clear();
        for number in 0..self.process.descriptors.end() {
            if self.process.descriptors.get(number).is_ok() {
                self.close(number)?;
            }
        }
        self.process.signals.timers.clear();

        let id = self.process.id();
        let work = self.process.work(&self.clock) + self.process.attributes.childrens_work;
        self.family.member(id).remains =
            Some(Remains { end, user: self.process.settings.credentials.user.real, work });
        self.notify(|file| file.object == Object::Process(id), POLLIN);
        let adopter = self.family.adopter_after(id);
        while let Some(orphan) = self.family.members.iter_mut().find(|member| member.parent == id) {
            (orphan.parent, orphan.exit_signal) = (adopter, SIGCHLD);
            let Member { id: orphan, remains, death_signal, .. } = *orphan;
            if remains.is_some() {
                self.tell_parent(orphan)?;
            } else if let Some(place) = self.process.place_of(orphan).filter(|_| death_signal != 0)
            {
                self.send_signal(place, self.process.signal_from_us(death_signal, SI_USER), None)?;
            }
        }
        if self.family.is_first(id) { Ok(()) } else { self.tell_parent(id) }
    }

    /// Does what the kernel does when a process stops using its address space, by its end or for
    /// another program.
    pub(super) fn leave_space(&mut self) -> Result {
        self.collect_shared(0..USER_END)?;
        self.release_held_files()?;
        if self.process.has_others() {
            for index in 0..self.process.threads.all.len() {
                self.process.check_no_robust_mutex(index)?;
            }
        }
        if self.process.shares_space() {
            self.process.clear_thread_id();
        }
        let id = self.process.id();
        self.process.each_thread(|thread| {
            if thread.wait == Wait::Vfork(id) {
                thread.wake(Attempt::First);
            }
        });
        Ok(())
    }

    /// Tells the parent of the process `id` that it has ended.
    fn tell_parent(&mut self, id: u64) -> Result {
        const SA_NOCLDWAIT: u64 = 2;
        let Member { parent, exit_signal, remains, .. } = *self.family.member(id);
        let place = self.process.place_of(parent).filter(|_| parent != REAPER);
        let mut is_wanted = false;
        if let Some((place, remains)) = place.zip(remains) {
            let action = self.process.signals.of(place).action(SIGCHLD);
            let is_ignored = exit_signal == SIGCHLD && action.handler == IGNORE;
            is_wanted = !is_ignored && (exit_signal != SIGCHLD || action.flags & SA_NOCLDWAIT == 0);
            if exit_signal != 0 && !is_ignored {
                self.send_signal(place, remains.as_signal(id, exit_signal), None)?;
            }
            let threads = self.process.threads.of_mut(place).all.iter_mut();
            threads.filter(|it| it.wait == Wait::Child).for_each(|it| it.wake(Attempt::Woken));
        }
        if !is_wanted {
            self.family.members.retain(|member| member.id != id);
        }
        Ok(())
    }
}

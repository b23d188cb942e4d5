//! Calls about other processes: ids, process groups and sessions, and sending signals.
//!
//! Only the processes of the snapshot and of the run are known. A call that may concern any other is
//! handed over.

use crate::guest::cpu::Fault;
use crate::guest::kernel::Kernel;
use crate::guest::kernel::family::Member;
use crate::guest::kernel::fs::Object;
use crate::guest::prelude::*;
use crate::guest::process::Place;

impl Kernel {
    pub fn relatives_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, ..] = arguments;
        let (id, other) = (first as i32, second as i32);
        Some(match number {
            nr::GETPID => Ok(self.process.id()),
            nr::GETPPID => Ok(self.own_member().parent),
            nr::GETPGRP => Ok(self.own_member().group),
            nr::GETPGID => self.relative(id).map(|member| member.group),
            nr::GETSID => self.relative(id).map(|member| member.session),
            nr::SETPGID => self.join_group(id, other),
            nr::SETSID => self.start_session(),
            nr::KILL => self.kill(id, second as u32),
            nr::TKILL | nr::TGKILL | nr::RT_TGSIGQUEUEINFO if id <= 0 => Err(EINVAL.into()),
            nr::TGKILL | nr::RT_TGSIGQUEUEINFO if other <= 0 => Err(EINVAL.into()),
            nr::TKILL => {
                self.signal_thread(None, id, self.process.signal_from_us(second as u32, SI_TKILL))
            }
            nr::TGKILL => self.signal_thread(
                Some(id),
                other,
                self.process.signal_from_us(third as u32, SI_TKILL),
            ),
            nr::RT_SIGQUEUEINFO if id > 0 => {
                self.read_signal(second as u32, third).and_then(|about| {
                    let member = self.relative(id)?;
                    self.signal_process(member.id, about)
                })
            }
            nr::RT_TGSIGQUEUEINFO => self
                .read_signal(third as u32, fourth)
                .and_then(|about| self.signal_thread(Some(id), other, about)),
            nr::PIDFD_SEND_SIGNAL if third == 0 && fourth as u32 == 0 => {
                self.process_behind(first).and_then(|id| {
                    let member = self.relative(id as i32)?;
                    self.signal_process(
                        member.id,
                        self.process.signal_from_us(second as u32, SI_USER),
                    )
                })
            }
            _ => return None,
        })
    }

    pub(super) fn own_member(&mut self) -> &mut Member {
        self.family.member(self.process.id())
    }

    /// The id of the process that a pidfd is for.
    pub(super) fn process_behind(&mut self, descriptor: u64) -> Reply {
        match self.file(descriptor)?.object {
            Object::Process(id) => Ok(id),
            Object::ProcFolder | Object::Silent(_) => Err(Stop::Unsupported),
            _ => Err(EBADF.into()),
        }
    }

    /// Whether there is no process within reach but those of the run, and the keeper.
    fn sees_only_family(&self) -> bool {
        self.process.is_alone && Host.setup.has_namespaces != 0
    }

    /// Why no known process, group or thread has this `id`.
    fn unknown(&self, id: i32, errno: Errno) -> Stop {
        /// The kernel gives out no higher id.
        const MAX_ID: i32 = 4 << 20;
        let was_ours =
            (self.family.first_new_id..=self.process.common.last_id).contains(&(id as u64));
        // One that has ended before the snapshot may not have been waited for.
        let is_unused = self.sees_only_family()
            && sys::simple(nr::GETSID, [id as u64]) == Err(ESRCH)
            && id as u64 > self.family.members[0].id;
        if was_ours || is_unused || !(0..=MAX_ID).contains(&id) {
            errno.into()
        } else {
            Stop::Unsupported
        }
    }

    /// The process that has this `id`, or a thread with it. With 0 it is the running one.
    pub(super) fn relative(&mut self, id: i32) -> Result<Member> {
        let place = if id == 0 { Some(None) } else { self.process.place_of(id as u64) };
        let leader = place.map_or(id as u64, |place| self.process.attributes.of(place).id);
        let is_reaped = self.family.is_first(leader) && place.is_none();
        let found = self.family.find(leader).copied().filter(|_| !is_reaped);
        found.ok_or_else(|| self.unknown(id, ESRCH))
    }

    fn join_group(&mut self, id: i32, group: i32) -> Reply {
        fail_if(group < 0 || group == 0 && id < 0, EINVAL)?;
        let (own, joining) = (*self.own_member(), self.relative(id)?);
        fail_if(id != 0 && id as u64 != joining.id, EINVAL)?;
        if joining.id != own.id {
            fail_if(joining.parent != own.id, ESRCH)?;
            fail_if(joining.session != own.session, EPERM)?;
            fail_if(joining.has_own_program, EACCES)?;
        }
        fail_if(joining.session == joining.id, EPERM)?;
        let wanted = if group == 0 { joining.id } else { group as u64 };
        if wanted != joining.id {
            let session = self.members_of(wanted).next().map(|member| member.session);
            fail_if(session.ok_or_else(|| self.unknown(group, EPERM))? != own.session, EPERM)?;
        }
        self.family.member(joining.id).group = wanted;
        Ok(0)
    }

    /// The first process is waited for as soon as it ends.
    fn members_of(&self, group: u64) -> impl Iterator<Item = &Member> {
        let is_gone = |it: &Member| self.family.is_first(it.id) && it.remains.is_some();
        self.family.members.iter().filter(move |member| member.group == group && !is_gone(member))
    }

    fn start_session(&mut self) -> Reply {
        let id = self.process.id();
        fail_if(self.members_of(id).next().is_some(), EPERM)?;
        let own = self.own_member();
        (own.group, own.session) = (id, id);
        Ok(id)
    }

    /// What `sigqueue` and its kin send.
    fn read_signal(&mut self, signal: u32, pointer: u64) -> Result<Fault> {
        const SI_QUEUE: i32 = -1;
        let [head, code, address, value, ..] = self.process.memory.read::<[u64; 16]>(pointer)?;
        // Who may use the other codes depends on the receiver.
        unsupported_if(code as i32 != SI_QUEUE || head >> 32 != 0)?;
        Ok(Fault { signal, code: SI_QUEUE, address, value, ..Fault::default() })
    }

    fn kill(&mut self, id: i32, signal: u32) -> Reply {
        let about = self.process.signal_from_us(signal, SI_USER);
        let group = match id {
            1.. => {
                return self.relative(id).and_then(|member| self.signal_process(member.id, about));
            }
            0 => self.own_member().group,
            -1 | i32::MIN => return Err(Stop::Unsupported),
            _ => id.unsigned_abs().into(),
        };
        unsupported_if(group < self.family.first_new_id && !self.process.is_alone)?;
        let mut reply = Err(self.unknown(group as i32, ESRCH));
        for index in 0.. {
            let Some(id) = self.members_of(group).nth(index).map(|member| member.id) else { break };
            match self.signal_process(id, about) {
                Err(Stop::Error(_)) if reply.is_ok() => {}
                sent @ (Ok(_) | Err(Stop::Error(_))) => reply = sent,
                stop => return stop,
            }
        }
        reply
    }

    fn check_may_signal(&mut self, place: Place, signal: u32) -> Result {
        const SIGCONT: u32 = 18;
        let (own, theirs) =
            (&self.process.settings.credentials, &self.process.settings.of(place).credentials);
        let is_allowed = place.is_none() || own.may_signal(theirs);
        let session = self.family.member(self.process.attributes.of(place).id).session;
        fail_if(!(is_allowed || signal == SIGCONT && session == self.own_member().session), EPERM)
    }

    fn signal_process(&mut self, id: u64, about: Fault) -> Reply {
        fail_if(about.signal > MAX_SIGNAL, EINVAL)?;
        // One that has ended takes any signal, to no effect.
        let Some(place) = self.process.place_of(id) else { return Ok(0) };
        self.check_may_signal(place, about.signal)?;
        if about.signal == 0 { Ok(0) } else { self.send_signal(place, about, None).map(|()| 0) }
    }

    fn signal_thread(&mut self, process: Option<i32>, id: i32, about: Fault) -> Reply {
        let member = self.relative(id)?;
        fail_if(process.is_some_and(|process| process as u64 != member.id), ESRCH)?;
        fail_if(about.signal > MAX_SIGNAL, EINVAL)?;
        let Some(place) = self.process.place_of(member.id) else { return Ok(0) };
        self.check_may_signal(place, about.signal)?;
        let index = self.process.threads.of(place).all.iter().position(|it| it.id == id as u64);
        if about.signal != 0 && index.is_some() {
            self.send_signal(place, about, index)?;
        }
        Ok(0)
    }
}

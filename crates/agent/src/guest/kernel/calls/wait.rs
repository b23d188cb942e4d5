//! Calls that wait for a child to end. No child is ever stopped.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::clock::split;
use crate::guest::kernel::family::{Member, Remains};
use crate::guest::prelude::*;
use crate::guest::process::Wait;

const NO_HANG: u32 = 1;
const STOPPED: u32 = 2;
const EXITED: u32 = 4;
const CONTINUED: u32 = 8;
const LEAVE: u32 = 0x100_0000;
const OWN_THREADS: u32 = 0x2000_0000;
/// Children whose end sends any signal, and those whose end does not send `SIGCHLD`.
const ALL: u32 = 0x4000_0000;
const CLONES: u32 = 0x8000_0000;
const FOR_BOTH: u32 = NO_HANG | STOPPED | CONTINUED | OWN_THREADS | ALL | CLONES;

/// The children that a call is about.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Children {
    Any,
    Process(u64),
    Group(u64),
}

impl Kernel {
    pub fn wait_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, fifth, _] = arguments;
        Some(match number {
            nr::WAIT4 => self.wait_for_status(first as i32, second, third as u32, fourth),
            nr::WAITID => {
                self.wait_for_info(first as u32, second as i32, third, fourth as u32, fifth)
            }
            _ => return None,
        })
    }

    /// The group `id`, or with 0 the running process's.
    fn group(&mut self, id: u32) -> Children {
        Children::Group(if id == 0 {
            self.family.member(self.process.id()).group
        } else {
            id.into()
        })
    }

    fn wait_for_status(&mut self, id: i32, status: u64, options: u32, usage: u64) -> Reply {
        fail_if(options & !FOR_BOTH != 0, EINVAL)?;
        let children = match id {
            i32::MIN => return Err(ESRCH.into()),
            -1 => Children::Any,
            1.. => Children::Process(id as u64),
            _ => self.group(id.unsigned_abs()),
        };
        let Some((id, remains)) = self.take_child(children, options | EXITED, usage)? else {
            return Ok(0);
        };
        let End(ending, detail) = remains.end;
        let word = if ending == Ending::Exited { detail << 8 } else { detail };
        self.process.memory.write_optional(status, word).map(|()| id)
    }

    fn wait_for_info(&mut self, kind: u32, id: i32, info: u64, options: u32, usage: u64) -> Reply {
        const BY_DESCRIPTOR: u32 = 3;
        let is_valid = options & !(FOR_BOTH | EXITED | LEAVE) == 0
            && options & (EXITED | STOPPED | CONTINUED) != 0;
        let children = match (kind, id) {
            _ if !is_valid => Err(EINVAL.into()),
            (0, _) => Ok(Children::Any),
            (1, 1..) => Ok(Children::Process(id as u64)),
            (2, 0..) => Ok(self.group(id as u32)),
            (BY_DESCRIPTOR, 0..) => self.process_behind(id as u64).and_then(|child| {
                unsupported_if(self.open_file(id as u64)?.flags & O_NONBLOCK != 0)
                    .map(|()| Children::Process(child))
            }),
            _ => Err(EINVAL.into()),
        };
        let taken = children.and_then(|children| self.take_child(children, options, usage));
        let about = match taken {
            Ok(Some((id, remains))) => remains.as_signal(id, SIGCHLD).info(),
            Ok(None) | Err(Stop::Error(_)) => [0; 16],
            Err(stop) => return Err(stop),
        };
        // The kernel fills these fields whatever has come of the call.
        if info != 0 {
            let bytes = pod::bytes_of(&about);
            self.process.memory.write_bytes(info, &bytes[..12])?;
            self.process.memory.write_bytes(info + 16, &bytes[16..28])?;
        }
        taken.map(|_| 0)
    }

    /// One of the `children` that has ended, with its id; `None` if none has, and the call is not to
    /// wait.
    fn take_child(
        &mut self,
        children: Children,
        options: u32,
        usage: u64,
    ) -> Result<Option<(u64, Remains)>> {
        let own = self.process.id();
        unsupported_if(options & OWN_THREADS != 0 && self.process.threads.all.len() > 1)?;
        let is_meant = |child: &&Member| {
            child.parent == own
                && (options & ALL != 0 || (child.exit_signal != SIGCHLD) == (options & CLONES != 0))
                && [Children::Any, Children::Process(child.id), Children::Group(child.group)]
                    .contains(&children)
        };
        let mut meant = self.family.members.iter().filter(is_meant);
        let ended = meant.clone().find_map(|child| Some((child.id, child.remains?)));
        if let Some((id, remains)) = ended.filter(|_| options & EXITED != 0) {
            if options & LEAVE == 0 {
                self.family.members.retain(|member| member.id != id);
                self.process.attributes.childrens_work += remains.work;
            }
            let mut counts = [[0; 2]; 9];
            counts[0] = split(remains.work, MICROSECOND);
            self.process.memory.write_optional(usage, counts)?;
            return Ok(Some((id, remains)));
        }
        let may_be_real =
            !matches!(children, Children::Process(id) if id >= self.family.first_new_id);
        unsupported_if(may_be_real && self.process.has_children && self.family.is_first(own))?;
        fail_if(!meant.any(|child| child.remains.is_none()), ECHILD)?;
        if options & NO_HANG != 0 {
            return Ok(None);
        }
        Err(self.process.wait_or_restart(Wait::Child))
    }
}

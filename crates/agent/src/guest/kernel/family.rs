//! How the program's processes are related: parents, process groups and sessions.
//!
//! A process stays in the table after its end, until its parent has waited for it.

use crate::guest::prelude::*;

/// As on the debugger executor, a run that has more is over its limit on memory.
const MAX_MEMBERS: usize = 513;
/// The id of the process that adopts orphans, which is inscio's own.
pub const REAPER: u64 = 1;

#[derive(Clone, Copy)]
pub struct Member {
    pub id: u64,
    pub parent: u64,
    pub group: u64,
    pub session: u64,
    /// How it has ended, if it has.
    pub remains: Option<Remains>,
    /// The signals that its end sends its parent, and that its parent's end sends it; or 0.
    pub exit_signal: u32,
    pub death_signal: u32,
    /// Whether it adopts the orphans among its descendants.
    pub is_subreaper: bool,
    /// Whether it has started a program of its own.
    pub has_own_program: bool,
}

/// What a parent learns of a child that has ended.
#[derive(Clone, Copy)]
pub struct Remains {
    /// `Ending::Exited` or `Ending::Killed`.
    pub end: End,
    pub user: u32,
    /// Its processor time, with that of the children that it has waited for.
    pub work: u64,
}

copied_by_field! {
    pub struct Family {
        /// The first is the process of the first snapshot, whose parent is not among them.
        pub members: List<Member, MAX_MEMBERS>,
        /// The lowest id that a run gives out.
        pub first_new_id: u64,
        /// Whether the run has started a process or a program.
        pub has_started_any: bool,
        /// The fuel used when the scheduler last saw to it that no thread is left out.
        pub last_turn: u64,
    }
}

impl Family {
    pub fn find(&mut self, id: u64) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.id == id)
    }

    /// The member for a process that is alive.
    pub fn member(&mut self, id: u64) -> &mut Member {
        self.find(id).unwrap_or_else(|| unreachable!())
    }

    pub fn is_first(&self, id: u64) -> bool {
        self.members[0].id == id
    }

    pub fn add_child(&mut self, parent: u64, id: u64, exit_signal: u32) -> Result<(), End> {
        let (remains, death_signal, is_subreaper, has_own_program) = Default::default();
        let inherited = *self.member(parent);
        let child = Member {
            id,
            parent,
            remains,
            exit_signal,
            death_signal,
            is_subreaper,
            has_own_program,
            ..inherited
        };
        self.has_started_any = true;
        self.members.push(child).map_err(|Full| End::OUT_OF_MEMORY)
    }

    /// Who adopts the children of the process `id` when it ends.
    pub fn adopter_after(&mut self, id: u64) -> u64 {
        let mut ancestor = self.member(id).parent;
        while let Some(member) = self.find(ancestor) {
            if member.is_subreaper && member.remains.is_none() {
                return ancestor;
            }
            ancestor = member.parent;
        }
        REAPER
    }

    /// How a run has ended whose last process has come to `end`: as its first process did.
    pub fn end_of_run(&self, end: End) -> End {
        let first = self.members[0].remains.filter(|_| end.is_of_process());
        first.map_or(end, |remains| remains.end)
    }
}

//! wineserver, as one more process of every run.
//!
//! It keeps Windows' objects: handles, threads, events, timers, windows and the registry. The host has
//! copied its memory into the program's address space, so all of that is restored like any other memory,
//! and a switch between the two exchanges no pages. Nothing here knows its protocol, which changes with
//! every version of Wine.

use crate::guest::cpu;
use crate::guest::kernel::Kernel;
use crate::guest::kernel::family::{Member, REAPER};
use crate::guest::prelude::*;
use crate::guest::process::{Attributes, Folder, IGNORE, Thread};

/// Where it is parked while the program runs.
const SLOT: usize = 1;

/// It wakes many times a second just to note the time. If none of that has woken the program for so
/// long, the program is taken to wait for ever.
const MAX_QUIET_TIME: u64 = 5 * SECOND;
/// To get there in few steps, it may be woken late by this part of the time that has been quiet.
const LATENESS: u64 = 4;

impl Kernel {
    /// Makes it a process of its own, with the descriptors that were adopted as the program's.
    pub fn adopt_wine_server(&mut self) -> Result {
        let (given, process) = (&Host.setup.server, &mut self.process);
        let ThreadSetup { context, id, name, mut vectors, .. } = given.thread;
        process.park_in(SLOT);
        cpu::sanitise(&mut vectors);
        process.threads.parked(SLOT).replace_all(Thread::new(context, id, name, 0), vectors);
        *process.attributes.parked(SLOT) =
            Attributes { id, slot: SLOT, is_wine_server: true, ..*process.attributes };
        process.common.last_id = process.common.last_id.max(id);
        let signals = process.signals.parked(SLOT);
        signals.forget_handlers();
        signals.action_mut(SIGPIPE).handler = IGNORE;
        signals.pending = 0;
        signals.queue.clear();
        signals.timers.clear();
        let folder = self.real.at_path(given.folder());
        process.settings.parked(SLOT).working_folder = folder.map_or(Folder::Unknown, Folder::Real);

        let numbers = &given.descriptors[..given.descriptor_count as usize];
        process.descriptors.parked(SLOT).clear();
        for &[among_programs, own] in numbers {
            let descriptor = *process.descriptors.get(among_programs.into())?;
            process.descriptors.set(among_programs as usize, None)?;
            process.descriptors.parked(SLOT).set(own as usize, Some(descriptor))?;
        }
        for watch in self.files.watches.iter_mut() {
            let own = numbers.iter().find(|it| it[0] == watch.descriptor).map(|it| it[1]);
            watch.descriptor = own.unwrap_or(watch.descriptor);
        }
        let first = self.family.members[0];
        Ok(self.family.members.push(Member {
            id,
            parent: REAPER,
            group: id,
            session: id,
            ..first
        })?)
    }

    /// With every thread waiting, and the program's until `due`: when the server is to go first, if it is.
    pub fn next_server_turn(&self, due: u64) -> Option<u64> {
        let mut places = self.process.places();
        let place = places.find(|&place| self.process.attributes.of(place).is_wine_server)?;
        let quiet = self.clock.skipped.quiet_time;
        let turn = self
            .process
            .threads
            .of(place)
            .all
            .first()?
            .deadline
            .max(self.clock.now() + quiet / LATENESS);
        (turn < due && (due != u64::MAX || quiet < MAX_QUIET_TIME)).then_some(turn)
    }

    /// The program, or else the server, has just got the turn from the other.
    pub fn note_wine_switch(&mut self) {
        let is_server = self.process.attributes.is_wine_server;
        Host.layer = if is_server { SERVER_LAYER } else { 0 };
        self.process.memory.bounds.layer = Host.layer;
        // A timeout of the server's that wakes the program counts as one of the program's own.
        let skipped = &mut self.clock.skipped;
        if !is_server && skipped.quiet_time > 0 {
            skipped.idle_waits += 1;
            skipped.idle_time += core::mem::take(&mut skipped.quiet_time);
        }
    }

    /// What a run comes to whose running process has come to `end`.
    pub fn end_under_wine(&self, end: End) -> End {
        let is_own = end.is_of_process() || end.0 == Ending::Crashed;
        if self.process.attributes.is_wine_server && is_own {
            End::unmodelled(Unmodelled::WineServer)
        } else {
            end
        }
    }
}

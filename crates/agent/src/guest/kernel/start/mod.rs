//! Taking the process over: turning what the real kernel knows of it into the first snapshot.

mod descriptors;

use super::Kernel;
use super::calls::CONVERTED;
use super::clock::PROCESS_TIME;
use super::family::Member;
use super::fs::CONTENTS;
use crate::guest::cpu;
use crate::guest::prelude::*;

impl Kernel {
    pub fn take_over(&mut self) {
        let steps = [Self::adopt_process, Self::adopt_files, Self::adopt_memory];
        for (number, step) in (0..).zip(steps) {
            if step(self).is_err() {
                Host.give_up(0, number);
            }
        }
        self.real.push_snapshot();
        self.copy_state(Copying::ToSnapshot(0));
    }

    fn adopt_process(&mut self) -> Result {
        self.process.adopt()?;
        cpu::catch_faults()?;
        self.clock.adopt()?;
        self.process.attributes.work_before = self.clock.start.clocks[PROCESS_TIME].unwrap_or(0);
        self.adopt_timers()?;
        self.adopt_family()?;
        self.machine.input_word = Host.setup.input_word;
        self.process.attributes.is_traced = Host.setup.is_traced != 0;
        self.machine.info = sys::fetch(nr::SYSINFO, [])?;
        self.machine.outputs = [None; 2];
        Ok(())
    }

    fn adopt_family(&mut self) -> Result {
        const GET_DEATH_SIGNAL: u64 = 2;
        const GET_SUBREAPER: u64 = 37;
        // SAFETY: none of these writes memory.
        let ask = |number| unsafe { sys::call(number, [0]) };
        let setting = |operation| {
            let mut value = 0_u32;
            // SAFETY: both operations write only `value`.
            unsafe { sys::call(nr::PRCTL, [operation, &raw mut value as u64]) }.map(|_| value)
        };
        self.family.first_new_id = self.process.common.last_id + 1;
        Ok(self.family.members.push(Member {
            id: self.process.id(),
            parent: ask(nr::GETPPID)?,
            group: ask(nr::GETPGID)?,
            session: ask(nr::GETSID)?,
            remains: None,
            exit_signal: SIGCHLD,
            death_signal: setting(GET_DEATH_SIGNAL)?,
            is_subreaper: setting(GET_SUBREAPER)? != 0,
            has_own_program: true,
        })?)
    }

    fn adopt_memory(&mut self) -> Result {
        let [_, _, _, _, total_memory, _, _, _, total_swap, ..] = self.machine.info;
        let stack_limit = self.process.soft_limit(RLIMIT_STACK);
        self.process.memory.adopt(stack_limit, total_memory + total_swap)?;
        if self.process.memory.is_windows {
            self.adopt_wine_server()?;
        }
        self.process.memory.add_agents_own(CONTENTS, PROT_NONE, true)?;
        if cpu::is_32_bit() {
            self.process.memory.add_agents_own(CONVERTED, PROT_NONE, true)?;
        }
        self.detectors.start(&mut self.process.memory)
    }
}

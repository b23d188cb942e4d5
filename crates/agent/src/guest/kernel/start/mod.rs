//! Taking the process over: turning what the real kernel knows of it into the first snapshot.

mod descriptors;

use super::Kernel;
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
        self.copy_state(Copying::ToSnapshot(0));
    }

    fn adopt_process(&mut self) -> Result {
        self.process.adopt()?;
        cpu::catch_faults()?;
        self.clock.adopt()?;
        self.input_argument = Host.setup.input_argument;
        self.machine.has_own_network = Host.setup.has_own_network != 0;
        self.machine.info = sys::fetch(nr::SYSINFO, [])?;
        self.machine.outputs = [None; 2];
        Ok(())
    }

    fn adopt_memory(&mut self) -> Result {
        let [_, _, _, _, total_memory, _, _, _, total_swap, ..] = self.machine.info;
        let stack_limit = self.process.soft_limit(RLIMIT_STACK);
        self.process.memory.adopt(stack_limit, total_memory + total_swap)?;
        self.process.memory.reserve_lazy(CONTENTS, PROT_NONE)?;
        self.detectors.start(&mut self.process.memory)
    }
}

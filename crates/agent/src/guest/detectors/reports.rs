//! Telling the host of misuses, each once.

use super::access::Access;
use super::unset;
use crate::guest::cpu;
use crate::guest::prelude::*;
use crate::guest::process::Process;

/// The most stack that a string routine takes.
const MAX_FRAME: u64 = 4096;

/// Where these are watched, many are the first steps of harmless walks.
const MAX_LOCAL_OVERRUNS: usize = 256;

pub struct Reporter {
    /// The instruction and the object of each misuse that the host has been told of.
    reported: List<(u64, Option<u64>), MAX_LOCAL_OVERRUNS>,
    /// For each thread, the stack pointer at the entry of its last string routine, and the return
    /// address there.
    in_routine: [(u64, u64); MAX_THREADS],
}

impl Reporter {
    pub fn begin_run(&mut self) {
        self.reported.clear();
        self.in_routine.fill((0, 0));
    }

    /// Where the running thread entered its last string routine. Another thread may run in mid-call.
    pub fn routine_frame(&mut self, process: &Process) -> &mut (u64, u64) {
        &mut self.in_routine[process.threads.current % MAX_THREADS]
    }

    /// Whether the last such routine seems not to have returned: its return address is still there.
    pub fn is_in_string_routine(&mut self, process: &mut Process) -> bool {
        let (stack, return_address) = *self.routine_frame(process);
        stack.wrapping_sub(cpu::stack_pointer()) < MAX_FRAME
            && process.memory.read_word(stack).is_ok_and(|word| word == return_address)
    }

    /// Whether the instruction with this `detail` is one of a string routine, which reads past the end on purpose.
    pub fn excuses(&mut self, process: &mut Process, detail: u32) -> bool {
        if detail & IN_LIBRARY == 0 {
            *self.routine_frame(process) = (0, 0);
        }
        detail & WRITES == 0 && self.is_in_string_routine(process)
    }

    /// The running instruction, or the call of a string routine, whose own code is the same for all callers.
    pub fn place(&mut self, process: &mut Process) -> u64 {
        let is_in_routine = self.is_in_string_routine(process);
        if is_in_routine { self.routine_frame(process).1 } else { Host.cpu.context.rip }
    }

    /// Sends `report` of the access `bad` to the object at `start`. What follows a misuse at the same
    /// instruction or of the same object is only its consequence.
    pub fn send(&mut self, process: &mut Process, bad: Access, start: Option<u64>, report: Report) {
        if unset::filling() != 0 {
            if report.event == CheckEvent::Overflow as u32 && self.reported.is_empty() {
                let _ = self.reported.push((0, start));
                Host.report(Report { event: CheckEvent::FilledOverflow as u32, ..report });
            }
            return;
        }
        let place =
            if bad.way == 0 { process.memory.return_address() } else { self.place(process) };
        let is_known = |old: &(u64, _)| old.0 == place || start.is_some() && old.1 == start;
        let has_room = self.reported.len() < MAX_MISUSES || Host.checks.watched == LOCAL_OVERRUNS;
        if has_room
            && !self.reported.iter().any(is_known)
            && self.reported.push((place, start)).is_ok()
        {
            Host.report(Report { access: bad.way, length: bad.length, ..report });
        }
    }
}

//! What looks for bugs that do not crash the program.
//!
//! The host says which detectors a process has, and translates its code with checks that enter the
//! agent at a suspect access or at a routine of the C library. The kernel tells of the memory that
//! system calls use. [`Detectors`] hands each such event to those that are on. A detector reports
//! what it finds to the host, which takes the stack, and the run goes on.

pub mod access;
mod heap;

use crate::guest::cpu::{self, DIRECTION_FLAG, Fuel};
use crate::guest::prelude::*;
use crate::guest::process::{Memory, Process};
use access::Access;
use heap::Heap;

/// Their state is no part of a snapshot, so a process that has any runs from its first one only.
pub struct Detectors {
    /// The bits of the [`Detector`]s that are on.
    enabled: u32,
    /// One for each address space, and which is in place.
    heaps: [Heap; MAX_PROCESSES],
    space: usize,
}

impl Detectors {
    pub fn start(&mut self, memory: &mut Memory) -> Result {
        self.enabled = Host.checks.enabled;
        if self.has(Detector::Heap) {
            Heap::reserve(memory)?;
        }
        Ok(())
    }

    pub fn has(&self, detector: Detector) -> bool {
        self.enabled & detector.bit() != 0
    }

    pub fn begin_run(&mut self) {
        heap::begin_run();
        self.on_new_program(0);
    }

    fn heap(&mut self) -> &mut Heap {
        &mut self.heaps[self.space]
    }

    /// The address space `space` is in place from now on.
    pub fn on_switch(&mut self, space: usize) {
        self.space = space;
    }

    /// As `on_switch`, for one that is new and empty.
    pub fn on_new_program(&mut self, space: usize) {
        self.space = space;
        if self.has(Detector::Heap) {
            self.heap().reset();
        }
    }

    /// A child has got a copy of the address space that is in place, as `space`.
    pub fn on_fork(&mut self, space: usize) {
        if self.has(Detector::Heap)
            && let Ok([child, parent]) = self.heaps.get_disjoint_mut([space, self.space])
        {
            child.copy_from(parent);
        }
    }

    /// The running thread is about to enter `routine`. Gives its result if it is not to run itself.
    pub fn on_routine(
        &mut self,
        process: &mut Process,
        fuel: &mut Fuel,
        routine: Routine,
    ) -> Result<Option<u64>, End> {
        const ROUTINE_FUEL: i64 = 20;
        fuel.consume(ROUTINE_FUEL);
        let arguments = [reg::RDI, reg::RSI, reg::RDX].map(cpu::register);
        if routine.is_allocators() {
            return self.heap().stand_in(process, fuel, routine, arguments);
        }
        self.heap().check_arguments(process, routine, arguments).map(|()| None)
    }

    /// An instruction is about to make an access that translated code could not tell to be good.
    pub fn on_instruction(&mut self, process: &mut Process, detail: u32) -> Result<(), End> {
        self.heap().check_instruction(process, detail)
    }

    /// A `rep movs` or a `rep stos` is about to run.
    pub fn on_repeat(&mut self, process: &mut Process, detail: u32) -> Result<(), End> {
        let size = u64::from(detail as u8);
        let length = cpu::register(reg::RCX).saturating_mul(size);
        let is_backwards = Host.cpu.context.flags & DIRECTION_FLAG != 0;
        let back = if is_backwards { length.saturating_sub(size) } else { 0 };
        for (pointer, way) in [(reg::RSI, READS), (reg::RDI, WRITES)] {
            if detail & way != 0 {
                let address = cpu::register(pointer).wrapping_sub(back);
                self.on_access(process, Access { address, length, way })?;
            }
        }
        Ok(())
    }

    /// A system call is about to be made.
    #[inline]
    pub fn on_system_call(&mut self, process: &mut Process) -> Result<(), End> {
        let [number, address, length] = [reg::RAX, reg::RSI, reg::RDX].map(cpu::register);
        match number {
            nr::WRITE | nr::PWRITE64 | nr::SENDTO => {
                self.on_access(process, Access::read(address, length))
            }
            _ => Ok(()),
        }
    }

    /// All the bytes of `access` are about to be used.
    #[inline]
    pub fn on_access(&mut self, process: &mut Process, access: Access) -> Result<(), End> {
        if self.has(Detector::Heap) {
            self.heap().check(process, access)?;
        }
        Ok(())
    }
}

//! What looks for bugs that do not crash the program.
//!
//! The host says which detectors a process has, and translates its code with checks that enter the
//! agent at a suspect access or at a routine of the C library. The kernel tells of the memory that
//! system calls use. [`Detectors`] hands each such event to those that are on. A detector reports
//! what it finds to the host, which takes the stack, and the run goes on.

pub mod access;
mod furthest;
mod globals;
mod heap;
mod locals;
mod reports;
mod stack;
mod strings;
mod unset;

use core::ops::Range;

use crate::guest::cpu::{self, DIRECTION_FLAG, Fuel};
use crate::guest::prelude::*;
use crate::guest::process::{Buffers, Memory, Process};
use access::Access;
use heap::Heap;
use locals::Locals;
pub use locals::mark_arrays;
use reports::Reporter;
pub use stack::forget_guards;
use unset::Unset;

/// The most buffers of one call.
const MAX_BUFFERS: u64 = 1024;

/// A process that has any runs from its first snapshot, or from one at its first use of the input.
pub struct Detectors {
    /// The bits of the [`Detector`]s that are on.
    enabled: u32,
    /// One for each address space, and which is in place.
    heaps: [Heap; MAX_PROCESSES],
    space: usize,
    /// Which is in place when a run starts, and the number of the last block by then.
    kept_space: usize,
    kept_number: u32,
    /// A bit for each heap that a run has had in place.
    used: u64,
    reporter: Reporter,
    locals: Locals,
    pub unset: Unset,
}

impl Detectors {
    pub fn start(&mut self, memory: &mut Memory) -> Result {
        self.enabled = Host.checks.enabled;
        if self.has_any() {
            Heap::reserve(memory)?;
            stack::reserve(memory)?;
            locals::reserve(memory)?;
        }
        self.keep(false);
        Ok(())
    }

    pub fn has(&self, detector: Detector) -> bool {
        self.enabled & detector.bit() != 0
    }

    pub fn has_any(&self) -> bool {
        self.enabled != 0
    }

    pub fn begin_run(&mut self) {
        if !self.has_any() {
            return;
        }
        heap::set_last_number(self.kept_number);
        self.reporter.begin_run();
        self.locals.begin_run();
        let used =
            self.heaps.iter_mut().enumerate().filter(|(space, _)| self.used >> space & 1 != 0);
        used.for_each(|(_, heap)| heap.go_back());
        self.used = 0;
        self.on_switch(self.kept_space);
    }

    /// Has runs start with the heaps as they are now, or else with empty ones.
    pub fn keep(&mut self, is_now: bool) {
        if !self.has_any() {
            return;
        }
        self.heaps.iter_mut().for_each(|heap| heap.keep(is_now));
        (self.kept_space, self.kept_number) =
            if is_now { (self.space, heap::last_number()) } else { (0, 0) };
    }

    /// The address space `space` is in place from now on.
    pub fn on_switch(&mut self, space: usize) {
        (self.space, self.used) = (space, self.used | 1 << space);
    }

    /// As `on_switch`, for one that is new and empty.
    pub fn on_new_program(&mut self, memory: &mut Memory, space: usize) {
        self.on_switch(space);
        if self.has_any() {
            self.heaps[space].reset();
            // They hold what they did at the snapshot, which may be another program's blocks.
            for range in [arena(Arena::CheckedHeap), HEAP_SHADOW, FRAME_SHADOW, ARRAY_SHADOW] {
                memory.pages.zero(range);
            }
        }
    }

    /// A child has got a copy of the address space that is in place, as `space`.
    pub fn on_fork(&mut self, space: usize) {
        if self.has_any()
            && let Ok([child, parent]) = self.heaps.get_disjoint_mut([space, self.space])
        {
            child.become_copy_of(parent);
            self.used |= 1 << space;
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
        let arguments = process.memory.arguments();
        if routine == Routine::Throw {
            if Host.checks.watched == THROWS && unset::filling() == 0 {
                Host.report(Report { event: CheckEvent::Thrown as u32, ..Report::default() });
            }
            return Ok(None);
        } else if !routine.is_allocators() {
            return self.check_arguments(process, routine, arguments).map(|()| None);
        } else if routine.own_arguments() > 0 {
            return self.heaps[self.space].stand_in_for_windows(
                process,
                &mut self.reporter,
                fuel,
                routine,
            );
        }
        self.heaps[self.space].stand_in(process, &mut self.reporter, fuel, routine, arguments)
    }

    /// An instruction is about to make an access that translated code could not tell to be good.
    pub fn on_instruction(&mut self, process: &mut Process, detail: u32) -> Result<(), End> {
        self.heaps[self.space].check_instruction(process, &mut self.reporter, detail)
    }

    /// The same, for an access that may reach a frame's guard.
    pub fn on_frame_access(&mut self, process: &mut Process, detail: u32) {
        if !self.reporter.excuses(process, detail) {
            stack::check_instruction(process, &mut self.reporter, Access::of_exit(detail));
        }
    }

    /// The same, for an index that may lead beyond the global variable at `Checks::selector`.
    pub fn on_global_access(&mut self, process: &mut Process, detail: u32) {
        if !self.reporter.excuses(process, detail) {
            globals::check(
                process,
                &mut self.reporter,
                Host.checks.selector,
                Access::of_exit(detail),
            );
        }
    }

    /// The same, for one in another array of a frame than `Checks::selector`.
    pub fn on_local_access(&mut self, process: &mut Process, detail: u32) {
        if !self.reporter.excuses(process, detail) {
            self.locals.check_instruction(process, &mut self.reporter, detail);
        }
    }

    /// An instruction has set the stack pointer, perhaps to make room for variables.
    pub fn on_new_frame(&mut self, process: &mut Process, has_variables: bool) {
        let (start, end) = (cpu::stack_pointer(), Host.checks.old_stack);
        forget_guards(&mut process.memory, start..end);
        if has_variables && self.has(Detector::Unset) && end.wrapping_sub(start) <= stack::MAX_FRAME
        {
            unset::fill(&mut process.memory, start, end - start);
        }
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
        if !self.has_any() {
            return Ok(());
        }
        let call = process.memory.system_call(&Host.cpu.context);
        let [_, address, length, ..] = call.arguments;
        match call.number {
            nr::WRITE | nr::PWRITE64 | nr::SENDTO => self.on_output(process, address, length),
            nr::WRITEV | nr::PWRITEV => (0..length.min(MAX_BUFFERS)).try_for_each(|index| {
                match Buffers::Many(address, length).get(&mut process.memory, index) {
                    Ok(Some([address, length])) => self.on_output(process, address, length),
                    _ => Ok(()),
                }
            }),
            _ => Ok(()),
        }
    }

    fn on_output(&mut self, process: &mut Process, address: u64, length: u64) -> Result<(), End> {
        self.on_access(process, Access::read(address, length))?;
        if self.has(Detector::Unset)
            && let Ok(bytes) = process.memory.bytes(address, length)
        {
            self.unset.on_output(bytes);
        }
        Ok(())
    }

    /// All the bytes of `access` are about to be used.
    #[inline]
    pub fn on_access(&mut self, process: &mut Process, access: Access) -> Result<(), End> {
        if self.has(Detector::Stack) {
            stack::check(process, &mut self.reporter, access);
        }
        if self.has_any() {
            self.heaps[self.space].check(process, &mut self.reporter, access)?;
        }
        Ok(())
    }
}

/// Zeroes a `range` of a shadow. Its whole pages cost nothing unless they have been written.
fn clear(memory: &mut Memory, Range { start, end }: Range<u64>) {
    let inner = page_up(start).min(end);
    let outer = page_down(end).max(inner);
    if inner < outer {
        memory.pages.zero(inner..outer);
    }
    for edge in [start..inner, outer..end].into_iter().filter(|edge| !edge.is_empty()) {
        if let Ok(bytes) = memory.bytes_mut(edge.start, edge.end - edge.start) {
            bytes.fill(0);
        }
    }
}

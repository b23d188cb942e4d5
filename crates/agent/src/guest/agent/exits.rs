//! The loop of one run: entering translated code, and serving each exit from it until the program
//! ends.
//!
//! Translated code leaves with a record of why it does. That may be code with no translation yet, a
//! system call, a fault, the end of a time slice, or an instruction that is emulated or checked.

use super::{Agent, emulate};
use crate::guest::cpu::{self, Fault, Next};
use crate::guest::detectors::mark_arrays;
use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;
use crate::guest::process::{Absence, Memory, Region};
use crate::guest::run::trace;

/// What a new page costs, in fuel. It is not taken from the fuel, which would then depend on
/// earlier runs, but a run whose new pages alone cost more than its limit is over that limit.
const PAGE_COST: u64 = 10_000;
const FREE_PAGES: u64 = 4096;

/// The processor's numbers for its exceptions, which Wine goes by.
const BREAKPOINT: u64 = 3;
const INVALID_OPCODE: u64 = 6;
const GENERAL_PROTECTION: u64 = 13;
const PAGE_FAULT: u64 = 14;

impl Agent {
    /// Runs the thread that is loaded, and then whichever is due, to the program's end.
    pub(super) fn run(&mut self) -> End {
        self.skipped_fuel = self.kernel.clock.fuel.charged();
        let mut next = self.kernel.clock.fuel.start_slice().map(|()| Next::Dispatch);
        loop {
            Host.cpu.resume = match next {
                Err(end) if self.kernel.goes_on_after(end) => {
                    next = self.kernel.end_process(end);
                    continue;
                }
                Err(end) => return self.kernel.family.end_of_run(self.kernel.end_under_wine(end)),
                Ok(Next::Cached(address)) => address,
                Ok(Next::Dispatch) => {
                    Host.cpu.target = Host.cpu.context.rip;
                    job().dispatchers[self.kernel.process.memory.bounds.layer as usize]
                }
            };
            // SAFETY: the address is the host's or follows an exit record, and every way out of
            // the cache hands over such a record.
            let (record, after) = unsafe {
                let record = cpu::run_translated();
                (record.read(), record.add(1) as u64)
            };
            next = self.serve(record, after);
        }
    }

    fn serve(&mut self, record: ExitRecord, after: u64) -> Result<Next, End> {
        let ExitRecord { kind, detail, rip } = record;
        let kernel = &mut self.kernel;
        Host.cpu.context.rip = rip;
        let kind = ExitKind::from_code(kind).unwrap_or(ExitKind::Untranslatable);
        match kind {
            ExitKind::Syscall if self.first_use.before_call(kernel)? => return kernel.hold_back(),
            ExitKind::Syscall => return kernel.system_call(after),
            ExitKind::Fault => return on_fault(kernel, cpu::last_fault()),
            ExitKind::Untranslated | ExitKind::UntranslatedCall => {
                return translate(kernel, rip, kind);
            }
            ExitKind::UnknownReturn | ExitKind::UnknownJump | ExitKind::UnknownResumption => {
                return translate(kernel, Host.cpu.target, kind);
            }
            ExitKind::OutOfFuel => {
                if job().sample_fuel != 0 {
                    Host.ask(Request::Sample, [kernel.clock.fuel.charged()]);
                }
                return kernel.end_time_slice(after);
            }
            ExitKind::EarlyEnd if job().ends_early != 0 => return Err(End::FINISHED),
            ExitKind::EarlyEnd => {}
            ExitKind::Verify => return verify(kernel, rip, after, detail.into()),
            ExitKind::Raise => return raise(kernel, detail),
            ExitKind::WindowsRoutine => return kernel.on_windows_routine(detail, after),
            ExitKind::InterruptReturn => return kernel.return_from_interrupt(),
            ExitKind::Untranslatable => return Err(kernel.hand_over_instruction()),
            ExitKind::Finish => return Err(End::FINISHED),
            ExitKind::Routine => {
                let routine = Routine::from_code(detail).unwrap_or(Routine::Other);
                let (process, fuel) = (&mut kernel.process, &mut *kernel.clock.fuel);
                if let Some(result) = kernel.detectors.on_routine(process, fuel, routine)? {
                    return Ok(process.memory.return_with(result, routine.own_arguments()));
                }
            }
            ExitKind::Access => kernel.detectors.on_instruction(&mut kernel.process, detail)?,
            ExitKind::RepeatedAccess => kernel.detectors.on_repeat(&mut kernel.process, detail)?,
            ExitKind::FrameAccess => kernel.detectors.on_frame_access(&mut kernel.process, detail),
            ExitKind::GlobalAccess => {
                kernel.detectors.on_global_access(&mut kernel.process, detail)
            }
            ExitKind::LocalAccess => kernel.detectors.on_local_access(&mut kernel.process, detail),
            ExitKind::NewArrays => mark_arrays(&mut kernel.process.memory, detail),
            ExitKind::NewFrame => kernel.detectors.on_new_frame(&mut kernel.process, detail != 0),
            ExitKind::PathDiffers => kernel.detectors.unset.on_other_branch(),
            ExitKind::LongRepeat => kernel.clock.fuel.consume(0),
            ExitKind::Hook => self.site.on_hook(kernel, rip)?,
            ExitKind::WindowFull => trace::drain_window()?,
            ExitKind::Call => log_arguments(&mut kernel.process.memory, detail)?,
            ExitKind::LoadSegment => {
                let loaded =
                    kernel.process.load_segment(detail as usize, cpu::register(reg::R8) as u16);
                loaded.map_err(|_| End::unmodelled(Unmodelled::Segment))?;
            }
            ExitKind::Cpuid => self.cpuid.emulate(),
            ExitKind::Xgetbv => emulate::xgetbv(),
            ExitKind::Timestamp => emulate::timestamp(&mut kernel.clock, detail == 1),
            ExitKind::Random => emulate::random(&mut kernel.random, detail),
        }
        Ok(Next::Cached(after))
    }
}

/// The running thread has come to an instruction that does nothing but raise `signal`.
fn raise(kernel: &mut Kernel, signal: u32) -> Result<Next, End> {
    let trap = match signal {
        SIGTRAP => BREAKPOINT,
        SIGILL => INVALID_OPCODE,
        _ if kernel.process.memory.is_windows => return Err(kernel.fail_fast()),
        _ => GENERAL_PROTECTION,
    };
    let fault = Fault { signal, code: SI_KERNEL, trap, ..Fault::default() };
    kernel.process.raise(&mut kernel.clock.fuel, fault)
}

fn translate(kernel: &mut Kernel, address: u64, kind: ExitKind) -> Result<Next, End> {
    const INSTRUCTION_FETCH: u64 = 0x14;
    let memory = &mut kernel.process.memory;
    Host.cpu.context.rip = address;
    let region = memory.regions.at(address);
    let Some(code) = region.filter(|region| region.is_executable()) else {
        let code = if region.is_some() { SEGV_ACCERR } else { SEGV_MAPERR };
        let (error, trap) = (INSTRUCTION_FETCH, PAGE_FAULT);
        let fault = Fault { signal: SIGSEGV, code, address, error, trap, ..Fault::default() };
        return kernel.process.raise(&mut kernel.clock.fuel, fault);
    };
    let end = memory.regions.extent(address, u64::MAX, |region| {
        region.is_executable() && region.is_constant == code.is_constant
    });
    let arguments = [address, kind as u64, end, (!code.is_constant).into()];
    Ok(Next::Cached(Host.ask(Request::Translate, arguments)))
}

/// Checks code that can change against the bytes that were translated.
fn verify(kernel: &mut Kernel, address: u64, translated: u64, length: u64) -> Result<Next, End> {
    let memory = &mut kernel.process.memory;
    let is_code = memory.regions.at(address).is_some_and(|region| region.is_executable());
    assert!(CACHE.contains(&translated) && CACHE.contains(&(translated + length)));
    // SAFETY: the cache is mapped, and the host writes it only when it is asked to, below.
    let then = unsafe { core::slice::from_raw_parts(translated as *const u8, length as usize) };
    if is_code && memory.bytes(address, length).is_ok_and(|now| now == then) {
        return Ok(Next::Cached(translated + length));
    }
    Host.ask(Request::CodeChanged, [address, address + length]);
    translate(kernel, address, ExitKind::Untranslated)
}

fn on_fault(kernel: &mut Kernel, mut fault: Fault) -> Result<Next, End> {
    const WRITE: u64 = 2;
    let memory = &mut kernel.process.memory;
    let limit = job().fuel.saturating_add(kernel.clock.fuel.credit);
    if fault.signal == SIGSEGV && fault.code == SEGV_ACCERR {
        match memory.absorb_fault(fault.address, fault.error & WRITE != 0) {
            Ok(true) if memory.pages.added > FREE_PAGES + limit / PAGE_COST => {
                kernel.clock.fuel.before_slice = limit;
                return Err(End::HUNG);
            }
            Ok(true) => return Ok(Next::Cached(fault.rip)),
            Ok(false) => {}
            Err(_) => return Err(End::OUT_OF_MEMORY),
        }
    }
    Host.ask(Request::Locate, [fault.rip]);
    if fault.address == fault.rip {
        fault.address = Host.cpu.context.rip;
    } else if fault.signal == SIGSEGV && matches!(fault.code, SEGV_MAPERR | SEGV_ACCERR) {
        let needed = if fault.error & WRITE == 0 { u8::MAX } else { PROT_WRITE };
        match memory.regions.at(fault.address) {
            // What we only reserved is not mapped, as far as the program knows.
            None | Some(Region { absence: Some(Absence::Guard), .. }) => fault.code = SEGV_MAPERR,
            Some(region) if region.protection & needed == 0 => fault.code = SEGV_ACCERR,
            Some(region) if region.is_constant && needed == PROT_WRITE => {
                memory.let_code_change(region).map_err(|_| End::OUT_OF_MEMORY)?;
                return Ok(Next::Dispatch);
            }
            Some(Region { absence: Some(Absence::Stale), .. }) => {
                return Err(End::unmodelled(Unmodelled::ChangedMapping));
            }
            Some(Region { absence: Some(Absence::PastEnd), .. }) => {
                (fault.signal, fault.code) = (SIGBUS, BUS_ADRERR);
            }
            Some(_) => {}
        }
    }
    kernel.process.raise(&mut kernel.clock.fuel, fault)
}

/// Logs what a call's first two arguments point to, if both are pointers; or all arguments, if the job says so.
fn log_arguments(memory: &mut Memory, id: u32) -> Result<(), End> {
    let stack = cpu::stack_pointer();
    if job().logs_all_arguments == 0 {
        let pair = memory.arguments_from(stack);
        return log_pointers(memory, id, pair);
    }
    let all = memory.arguments_from::<6>(stack);
    all.as_chunks().0.iter().try_for_each(|&pair| log_pointers(memory, id, pair))
}

fn log_pointers(memory: &mut Memory, id: u32, pointers: [u64; 2]) -> Result<(), End> {
    let mut values = pointers.map(|pointer| memory.readable(pointer, CALL_BYTES as u64));
    if values.contains(&0) && job().logs_all_arguments == 0 {
        values = [0; 2];
    }
    let mut sides = [[0; CALL_BYTES]; 2];
    for (index, side) in sides.iter_mut().enumerate().filter(|&(index, _)| values[index] > 0) {
        let Ok(bytes) = memory.bytes(pointers[index], values[index]) else { return Ok(()) };
        side[..bytes.len()].copy_from_slice(bytes);
    }
    if Host.cpu.cursor >= WINDOW.end {
        trace::drain_window()?;
    }
    Host.add_record(ComparisonRecord { id, values });
    // A record with no bytes still lets the host see how often the call is made.
    if values != [0; 2] {
        Host.add_record(sides);
    }
    Ok(())
}

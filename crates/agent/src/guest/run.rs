//! One run: entering translated code, and serving it until the program ends.

use super::calls::Stop;
use super::handover::unforeseen;
use super::memory::page_up;
use super::plain::{self, Plain};
use super::regions::{Absence, Region};
use super::switch::{self, Fault};
use super::sys::{PROT_EXEC, PROT_WRITE, SIGBUS, SIGILL, SIGSEGV, SIGTRAP};
use super::{Agent, End};
use crate::layout::{
    CACHE, CALL_BYTES, ComparisonRecord, Ending, ExitKind, ExitRecord, Request, Unforeseen, WINDOW,
    reg,
};

/// What a new page costs, in fuel. It is not taken from the fuel, which would then depend on earlier
/// runs, but a run whose new pages alone cost more than its limit is over that limit.
const PAGE_COST: u64 = 10_000;
const FREE_PAGES: u64 = 4096;

// SAFETY: it is a packed structure of integers.
unsafe impl Plain for ComparisonRecord {}

/// Where the running thread goes on.
pub enum Next {
    /// At this place in the cache.
    Cached(u64),
    /// At its context's `rip`.
    Dispatch,
}

impl Agent {
    /// Runs an input from the snapshot.
    pub fn run_input(&mut self, input: (u64, u64)) -> End {
        self.input = input;
        self.heap.reset();
        self.world.state.random ^= self.host.interception.seed;
        self.begin_run();
        if self.machine.input_argument != 0 && self.pass_input_as_argument().is_err() {
            return End(Ending::OutOfMemory, 0);
        }
        self.run()
    }

    /// Readies the thread that was running when the newest snapshot was taken.
    pub fn begin_run(&mut self) {
        self.host.cpu.cursor = WINDOW.start;
        self.host.cpu.fuel.fill(0);
        self.pages.added = 0;
        self.world.state.slice = 0;
        self.load_thread(self.world.state.current);
    }

    fn pass_input_as_argument(&mut self) -> Result<(), Stop> {
        let bytes = self.input_from(0);
        let length = bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()) as u64;
        let argument = self.map_zeroes(page_up(length + 1))?;
        self.copy_input(0, argument, length)?;
        self.write(self.machine.input_argument, argument)
    }

    /// Runs the thread that is loaded, and then whichever is due, to the program's end.
    pub fn run(&mut self) -> End {
        let mut next = self.refuel().map(|()| Next::Dispatch);
        loop {
            self.host.cpu.resume = match next {
                Err(end) => return end,
                Ok(Next::Cached(address)) => address,
                Ok(Next::Dispatch) => {
                    self.host.cpu.target = self.host.cpu.context.rip;
                    self.job.dispatcher
                }
            };
            // SAFETY: the address is the host's or follows an exit record, and every way out of
            // the cache hands over such a record.
            let (record, after) = unsafe {
                let record = switch::run_translated();
                (record.read(), record.add(1) as u64)
            };
            next = self.serve(record, after);
        }
    }

    fn serve(&mut self, record: ExitRecord, after: u64) -> Result<Next, End> {
        let ExitRecord { kind, detail, rip } = record;
        self.host.cpu.context.rip = rip;
        let kind = ExitKind::from_code(kind).unwrap_or(ExitKind::Untranslatable);
        match kind {
            ExitKind::Syscall => return self.system_call(after),
            ExitKind::Fault => return self.on_fault(switch::last_fault()),
            ExitKind::Untranslated | ExitKind::UntranslatedCall => {
                return self.translate(rip, kind);
            }
            ExitKind::UnknownReturn | ExitKind::UnknownJump | ExitKind::UnknownResumption => {
                return self.translate(self.host.cpu.target, kind);
            }
            ExitKind::OutOfFuel => return self.end_time_slice(after),
            ExitKind::Verify => return self.verify(rip, after, detail.into()),
            ExitKind::Raise => {
                const SI_KERNEL: i32 = 0x80;
                // Wine goes by the processor's number for it.
                let trap = match detail {
                    SIGTRAP => 3,
                    SIGILL => 6,
                    _ if self.machine.is_windows => return Err(self.fail_fast()),
                    _ => 13,
                };
                return self.raise(Fault {
                    signal: detail,
                    code: SI_KERNEL,
                    trap,
                    ..Fault::default()
                });
            }
            ExitKind::WindowsRoutine => return self.on_windows_routine(detail, after),
            ExitKind::InterruptReturn => return self.return_from_interrupt(),
            ExitKind::Untranslatable => return Err(self.hand_over_instruction()),
            ExitKind::Finish => return Err(End(Ending::Finished, 0)),
            ExitKind::Routine => return self.on_routine(detail, after),
            ExitKind::HeapAccess => self.on_heap_access(detail)?,
            ExitKind::HeapRepeat => self.on_heap_repeat(detail)?,
            ExitKind::LongRepeat => self.burn(0),
            ExitKind::Hook => self.on_hook(rip)?,
            ExitKind::WindowFull => self.drain_window()?,
            ExitKind::Call => self.log_arguments(detail)?,
            ExitKind::Cpuid => self.emulate_cpuid(),
            ExitKind::Xgetbv => self.emulate_xgetbv(),
            ExitKind::Timestamp => self.emulate_timestamp(detail == 1),
            ExitKind::Random => self.emulate_random(detail as usize % 16, detail / 256),
        }
        Ok(Next::Cached(after))
    }

    fn translate(&mut self, address: u64, kind: ExitKind) -> Result<Next, End> {
        const INSTRUCTION_FETCH: u64 = 0x14;
        const PAGE_FAULT: u64 = 14;
        self.host.cpu.context.rip = address;
        let region = self.world.regions.at(address);
        let Some(code) = region.filter(|region| region.protection & PROT_EXEC != 0) else {
            let code = if region.is_some() { 2 } else { 1 };
            let (error, trap) = (INSTRUCTION_FETCH, PAGE_FAULT);
            return self.raise(Fault { signal: SIGSEGV, code, address, error, trap, rip: 0 });
        };
        let end = self.world.regions.extent(address, u64::MAX, |region| {
            region.protection & PROT_EXEC != 0 && region.is_constant == code.is_constant
        });
        let arguments = [address, kind as u64, end, (!code.is_constant).into()];
        Ok(Next::Cached(self.host.ask(Request::Translate, arguments)))
    }

    /// Checks code that can change against the bytes that were translated.
    fn verify(&mut self, address: u64, translated: u64, length: u64) -> Result<Next, End> {
        let is_code = self.world.regions.at(address).is_some_and(|r| r.protection & PROT_EXEC != 0);
        assert!(CACHE.contains(&translated) && CACHE.contains(&(translated + length)));
        // SAFETY: the cache is mapped, and the host writes it only when it is asked to, below.
        let then = unsafe { core::slice::from_raw_parts(translated as *const u8, length as usize) };
        if is_code && self.bytes(address, length).is_ok_and(|now| now == then) {
            return Ok(Next::Cached(translated + length));
        }
        self.host.ask(Request::CodeChanged, [address, address + length, 0, 0]);
        self.translate(address, ExitKind::Untranslated)
    }

    fn on_fault(&mut self, fault: Fault) -> Result<Next, End> {
        const NOT_MAPPED: i32 = 1;
        const ACCESS_DENIED: i32 = 2;
        const NO_SUCH_ADDRESS: i32 = 2;
        const WRITE: u64 = 2;
        if fault.signal == SIGSEGV && fault.code == ACCESS_DENIED {
            match self.absorb_fault(fault.address, fault.error & WRITE != 0) {
                Ok(true) if self.pages.added > FREE_PAGES + self.job.fuel / PAGE_COST => {
                    self.world.state.fuel_used = self.job.fuel;
                    return Err(End(Ending::Hung, 0));
                }
                Ok(true) => return Ok(Next::Cached(fault.rip)),
                Ok(false) => {}
                Err(_) => return Err(End(Ending::OutOfMemory, 0)),
            }
        }
        self.host.ask(Request::Locate, [fault.rip, 0, 0, 0]);
        let mut fault = fault;
        if fault.address == fault.rip {
            fault.address = self.host.cpu.context.rip;
        } else if fault.signal == SIGSEGV && fault.code == ACCESS_DENIED {
            let needed = if fault.error & WRITE == 0 { u8::MAX } else { PROT_WRITE };
            match self.world.regions.at(fault.address) {
                // What we only reserved is not mapped, as far as the program knows.
                None | Some(Region { absence: Some(Absence::Guard), .. }) => {
                    fault.code = NOT_MAPPED
                }
                Some(region) if region.protection & needed == 0 => {}
                Some(Region { absence: Some(Absence::Stale), .. }) => {
                    return Err(unforeseen(Unforeseen::ChangedMapping));
                }
                Some(Region { absence: Some(Absence::PastEnd), .. }) => {
                    (fault.signal, fault.code) = (SIGBUS, NO_SUCH_ADDRESS);
                }
                Some(_) => {}
            }
        }
        self.raise(fault)
    }

    /// Logs what a call's first two arguments point to, if both are pointers.
    fn log_arguments(&mut self, id: u32) -> Result<(), End> {
        let registers =
            if self.machine.is_windows { [reg::RCX, reg::RDX] } else { [reg::RDI, reg::RSI] };
        let pointers = registers.map(|index| self.host.cpu.context.general[index]);
        let values = pointers.map(|pointer| self.readable(pointer, CALL_BYTES as u64));
        let sides = [0, 1].map(|side| self.for_reading(pointers[side], values[side]));
        let ([Ok(first), Ok(second)], false) = (sides, values.contains(&0)) else {
            return Ok(());
        };
        if self.host.cpu.cursor >= WINDOW.end {
            self.drain_window()?;
        }
        let record = self.host.next_record(size_of::<ComparisonRecord>() + 2 * CALL_BYTES);
        let (head, rest) = record.split_at_mut(size_of::<ComparisonRecord>());
        head.copy_from_slice(plain::bytes_of(&ComparisonRecord { id, values }));
        for (room, side) in rest.chunks_mut(CALL_BYTES).zip([first, second]) {
            let side = self.memory.get(side);
            room[..side.len()].copy_from_slice(side);
        }
        Ok(())
    }
}

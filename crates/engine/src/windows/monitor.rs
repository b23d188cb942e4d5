//! Watches a traced Windows program for an exception that ends it.
//!
//! Its breakpoints are in Wine's libraries, at routines that only a failing or ending program enters.

use iced_x86::{Decoder, DecoderOptions};
use inscio_address::{Address, Format};
use inscio_agent::layout::reg::RSP;
use inscio_agent::layout::{ABORT_SIGNAL, Unhandled, WindowsRoutine};
use inscio_process::{Call, Event, INT3, Memory, Run, Signal, Thread};

use super::{Entries, arguments, exception_at, is_in_dispatch, of_signal};
use crate::{Fault, Unwinder};

const MAX_INSTRUCTION: usize = 15;

/// What an event meant.
#[derive(Debug)]
pub enum Seen {
    /// Nothing of exceptions.
    Nothing,
    /// A fault or a breakpoint, after which the program may go on.
    Exception,
    /// The program ends because of this.
    Crash(Fault),
}

#[derive(Debug)]
struct RoutineBreakpoint {
    address: u64,
    /// `None` just behind the entry of one that may be called again and again.
    routine: Option<WindowsRoutine>,
    original: u8,
}

/// Watches every process of a Windows program.
#[derive(Debug)]
pub struct Monitor {
    /// The one of the last event comes last.
    processes: Vec<Process>,
    /// The id of the one that has first used the input.
    reader: i32,
}

#[derive(Debug)]
struct Process {
    id: i32,
    /// Whether Wine has yet to load the program.
    is_loading: bool,
    memory: Memory,
    breakpoints: Vec<RoutineBreakpoint>,
    unhandled: Unhandled,
    /// The last exception that no handler took.
    exception: Option<Fault>,
    /// The last fault, which Wine may fail to hand to the program at all.
    fault: Option<Fault>,
    /// The stack pointer at the last fault.
    fault_stack: u64,
    /// Whether the process has asked to end.
    is_ending: bool,
    /// Whether it has just asked for the end of a process by a handle, which is mostly another's.
    kills_another: bool,
}

impl Monitor {
    /// For the processes of `run`, whose `reader` must be stopped; `None` unless it is a Windows program.
    pub fn new(run: &Run, reader: Thread) -> Option<Self> {
        run.target().platform.wine()?;
        let others =
            run.threads().filter(|it| it.id() == it.process() && it.process() != reader.process());
        let others = others.filter_map(|leader| Process::new(leader, true));
        // With the input in an argument, the program is loaded only now.
        let own = Process::new(reader, run.target().source == crate::Source::Argv)?;
        Some(Self { processes: others.chain([own]).collect(), reader: reader.process() })
    }

    /// The last exception that no handler took, though the program's filter may yet let it go on.
    pub fn unhandled(&self) -> Option<&Fault> {
        self.processes.last()?.exception.as_ref()
    }

    /// Puts the code back as it was, for whoever has the processes next.
    pub(crate) fn remove_breakpoints(self) {
        for Process { breakpoints, memory, .. } in self.processes {
            for RoutineBreakpoint { address, original, .. } in breakpoints {
                let _ = memory.write(Address(address), &[original]);
            }
        }
    }

    /// Looks at the run's last event.
    pub fn on_event(&mut self, run: &mut Run, event: Event, unwinder: &mut Unwinder) -> Seen {
        let thread = match event {
            Event::Signal(thread, _) | Event::Call(thread, _) | Event::Return(thread, ..) => thread,
            Event::Exec(thread) => {
                self.processes.retain(|it| it.id != thread.process());
                self.processes.extend(Process::new(thread, true));
                return Seen::Nothing;
            }
            _ => return Seen::Nothing,
        };
        let Some(index) = self.processes.iter().position(|it| it.id == thread.process()) else {
            return Seen::Nothing;
        };
        let last = self.processes.len() - 1;
        self.processes.swap(index, last);
        let is_programs =
            || thread.modules().iter().any(|it| it.format == Format::Pe && !it.is_runtime());
        let seen = self.processes[last].on_event(run, event, unwinder);
        // A process that is killed exits as one does on whose last fault Wine has given up.
        if std::mem::take(&mut self.processes[last].kills_another) {
            self.processes.iter_mut().for_each(|it| it.fault = None);
        }
        match seen {
            // Wine starts programs of its own, such as a console.
            Seen::Crash(_) if thread.process() != self.reader && !is_programs() => Seen::Exception,
            seen => seen,
        }
    }
}

impl Process {
    fn new(thread: Thread, is_loading: bool) -> Option<Self> {
        let mut process = Self {
            id: thread.process(),
            is_loading,
            memory: Memory::open(thread.id()).ok()?,
            breakpoints: Vec::new(),
            unhandled: Unhandled::default(),
            exception: None,
            fault: None,
            fault_stack: 0,
            is_ending: false,
            kills_another: false,
        };
        process.find_routines(thread);
        Some(process)
    }

    fn find_routines(&mut self, thread: Thread) {
        for (address, routine) in Entries::find(&thread.modules()).0 {
            let is_known = self.breakpoints.iter().any(|it| it.address == address);
            if routine as u32 > WindowsRoutine::Terminate as u32 || is_known {
                continue;
            }
            let code = thread.read_bytes(address, MAX_INSTRUCTION);
            let first = Decoder::new(thread.width().bits(), &code, DecoderOptions::NONE).decode();
            let behind = (routine == WindowsRoutine::Terminate).then_some((first.len(), None));
            for (offset, routine) in [(0, Some(routine))].into_iter().chain(behind) {
                let breakpoint = |&original| RoutineBreakpoint {
                    address: address + offset as u64,
                    routine,
                    original,
                };
                self.breakpoints.extend(code.get(offset).map(breakpoint));
            }
        }
        self.set_all_but(None);
    }

    /// The one that was just hit stays out until another is, so no thread has to be stepped over it.
    fn set_all_but(&self, hit: Option<u64>) {
        for RoutineBreakpoint { address, routine, original } in &self.breakpoints {
            let is_wanted =
                *routine != Some(WindowsRoutine::Continue) || self.unhandled.is_in_filter();
            let byte = if is_wanted && hit != Some(*address) { INT3 } else { *original };
            // This fails only in a process that has ended.
            let _ = self.memory.write(Address(*address), &[byte]);
        }
    }

    fn on_event(&mut self, run: &mut Run, event: Event, unwinder: &mut Unwinder) -> Seen {
        let crash = match event {
            Event::Signal(thread, signal) if signal.is_fault() => {
                self.on_signal(run, thread, signal, unwinder)
            }
            // Wine has given up on a fault, as with no stack left to handle it on.
            Event::Call(_, Call { number: libc::SYS_exit_group, .. }) => {
                self.fault.take_if(|_| !self.is_ending)
            }
            Event::Return(thread, Call { number: libc::SYS_mprotect, arguments }, 0)
                if self.is_loading && arguments[2] as i32 == libc::PROT_READ | libc::PROT_EXEC =>
            {
                self.find_routines(thread);
                return Seen::Nothing;
            }
            _ => return Seen::Nothing,
        };
        crash.map_or(Seen::Exception, Seen::Crash)
    }

    fn on_signal(
        &mut self,
        run: &mut Run,
        thread: Thread,
        signal: Signal,
        unwinder: &mut Unwinder,
    ) -> Option<Fault> {
        let (rip, general) = thread.general_registers().ok()?;
        let mut read = |address| thread.read_word(address);
        let is_hit =
            |it: &&RoutineBreakpoint| signal.number == libc::SIGTRAP && it.address + 1 == rip;
        let Some(&RoutineBreakpoint { address, routine, .. }) =
            self.breakpoints.iter().find(is_hit)
        else {
            let frames = unwinder.stack_of(thread);
            let earlier = std::mem::replace(&mut self.fault_stack, general[RSP]);
            if !is_in_dispatch(&frames, general[RSP], earlier) {
                let Signal { number: signal, address, .. } = signal;
                let fault = Fault { signal, address, frames, exception: None };
                self.fault = Some(of_signal(fault, read(rip)));
            }
            return self.fault.take_if(|_| thread.handles(signal.number) == Some(false));
        };
        run.discard_signal();
        let registers = libc::user_regs_struct { rip: address, ..thread.registers().ok()? };
        thread.set_registers(&registers).ok()?;
        let Some(routine) = routine else {
            self.set_all_but(Some(address));
            return None;
        };
        let (mut is_fatal, [first, second, third]) =
            (false, arguments(&general, thread.width(), &mut read));
        match routine {
            WindowsRoutine::Raise if first as u32 != ABORT_SIGNAL => {}
            WindowsRoutine::LastChance if third as u8 != 0 => {}
            WindowsRoutine::Continue => self.unhandled.leave_filter(),
            WindowsRoutine::Terminate
                if ![0, thread.width().to_word(u64::MAX)].contains(&first) =>
            {
                self.kills_another = true
            }
            WindowsRoutine::Terminate => {
                self.is_ending = true;
                is_fatal = self.unhandled.explains(second as u32, general[RSP]);
            }
            _ => {
                let (place, modules) = ((address, general), thread.modules());
                self.exception = exception_at(routine, place, &mut read, &modules, unwinder);
                let code = self.exception.as_ref().and_then(|fault| fault.exception);
                self.unhandled =
                    code.map(|code| Unhandled::new(code, general[RSP])).unwrap_or_default();
                is_fatal = routine == WindowsRoutine::LastChance;
            }
        }
        self.set_all_but(Some(address));
        self.exception.take_if(|_| is_fatal)
    }
}

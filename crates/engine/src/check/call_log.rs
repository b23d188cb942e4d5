//! Logs the system calls of a real run, and gives the run what was fixed for the snapshot.
//!
//! The log is compared with the agent's, to name the call at which two runs part. For that both
//! must start alike, so the real run gets the snapshot's early random bytes, and its new mappings
//! are put where the agent put them.

use std::collections::VecDeque;
use std::io;

use inscio_process::{Call, Event, Memory, Thread};
use libc::user_regs_struct;
use rustc_hash::FxHashMap;

use crate::call_record::{CallRecord, MAX_LOGGED_CALLS};
use crate::debugger::CallFilter;

/// Follows one run from its start.
pub(super) struct CallLog {
    filter: CallFilter,
    /// The process that has used the input, and its memory.
    reader: Option<(i32, Memory)>,
    /// How often the program has asked for random bytes on the way to its input.
    random_calls: u64,
    /// Where the agent put the mappings that the run has yet to make.
    addresses: VecDeque<u64>,
    entered: FxHashMap<Thread, CallRecord>,
    /// The reader's calls from its first use of the input, in the order in which they returned.
    pub(super) calls: Vec<CallRecord>,
}

/// Whether `call` maps memory at an address of the kernel's choice.
fn maps_anywhere(call: &Call) -> bool {
    call.number == libc::SYS_mmap && call.arguments[0] == 0
}

impl CallLog {
    /// `agent_calls` are those of the same input on the snapshot executor.
    pub(super) fn new(agent_calls: &[CallRecord]) -> Self {
        let mappings = agent_calls.iter().filter(|record| maps_anywhere(&record.call));
        Self {
            filter: CallFilter::Missing,
            reader: None,
            random_calls: 0,
            addresses: mappings.map(|record| record.result.unwrap_or(0).max(0) as u64).collect(),
            entered: FxHashMap::default(),
            calls: Vec::new(),
        }
    }

    /// An error means that the thread was killed meanwhile, which the run reports next.
    pub(super) fn on_event(&mut self, event: Event) -> io::Result<()> {
        if self.filter.take(event)? {
            return Ok(());
        }
        match event {
            Event::Input(thread) => {
                self.reader = Some((thread.process(), Memory::open(thread.id())?));
                let user_regs_struct { orig_rax, rdi, rsi, rdx, r10, r8, r9, .. } =
                    thread.registers()?;
                let call =
                    Call { number: orig_rax as i64, arguments: [rdi, rsi, rdx, r10, r8, r9] };
                self.on_entry(thread, call)?;
            }
            Event::Call(thread, call) => self.on_entry(thread, call)?,
            Event::Return(thread, call, result) => self.on_return(thread, call, result)?,
            _ => {}
        }
        Ok(())
    }

    fn memory_of(&self, thread: Thread) -> Option<&Memory> {
        let (process, memory) = self.reader.as_ref()?;
        (*process == thread.process() && self.calls.len() < MAX_LOGGED_CALLS).then_some(memory)
    }

    fn on_entry(&mut self, thread: Thread, call: Call) -> io::Result<()> {
        let Some(memory) = self.memory_of(thread) else { return Ok(()) };
        let record = CallRecord::entered(call, thread.registers()?.rip, Some(memory));
        self.entered.insert(thread, record);
        // Code that sorts or hashes by address takes the same path only at the same addresses.
        if maps_anywhere(&call)
            && let Some(hint) = self.addresses.pop_front()
        {
            let mut arguments = call.arguments;
            arguments[0] = hint;
            thread.set_arguments(arguments)?;
        }
        Ok(())
    }

    fn on_return(&mut self, thread: Thread, call: Call, result: i64) -> io::Result<()> {
        if self.reader.is_none() && call.number == libc::SYS_getrandom {
            self.random_calls += 1;
            let length = result.max(0) as usize;
            return thread.write_fixed_random(call.arguments[0], length, self.random_calls);
        }
        let entered = self.entered.remove(&thread);
        if entered.is_some() && maps_anywhere(&call) {
            thread.set_arguments(call.arguments)?;
        }
        let Some(memory) = self.memory_of(thread) else { return Ok(()) };
        // A thread may have been waiting in its call since before the input was used.
        let site = thread.registers()?.rip;
        let mut record = entered.unwrap_or_else(|| CallRecord::entered(call, site, None));
        record.returned(result, Some(memory));
        self.calls.push(record);
        Ok(())
    }
}

//! The agent: runs inputs from the snapshot, inside the tested process.
//!
//! It has one kernel thread and one flow of control. `switch` runs translated code until that needs
//! something, a fault included, and returns; so nothing here is ever re-entered.

mod access;
mod calls;
mod coverage;
mod descriptors;
mod emulate;
mod files;
mod handover;
mod heap;
mod host;
mod input_socket;
mod list;
mod lookup;
mod memory;
mod network;
mod output;
mod page_map;
mod pages;
mod pipes;
mod plain;
mod regions;
mod run;
#[cfg(inscio_guest)]
mod runtime;
mod signals;
mod site;
mod start;
mod start_files;
mod switch;
mod sys;
mod threads;
mod walk;
mod windows;
mod world;

use core::mem::MaybeUninit;

use crate::layout::{
    Command, Ending, INPUTS, Job, MAX_BATCH, MAX_CALL_NUMBER, MAX_JOB_EFFORT, Request, RunResult,
};
use host::Host;
use world::World;

/// One run in this many of a batch has the [guard](Agent::guard_heap) behind the heap.
const RUNS_PER_HEAP_GUARD: u64 = 32;

/// All of the agent's state. Every field is valid when zeroed.
struct Agent {
    host: Host,
    job: Job,
    /// How many runs of batches there have been.
    runs: u64,
    /// The state that a run changes, other than memory.
    world: World,
    /// `world` at the snapshot.
    at_snapshot: World,
    /// `world` at the site, while `site.entered`.
    at_site: World,
    memory: access::ProgramMemory,
    pages: pages::Pages,
    mappings: memory::Mappings,
    heap: heap::Heap,
    lookups: lookup::Lookups,
    answers: windows::Answers,
    loaded_code: windows::LoadedCode,
    site: site::Site,
    baseline: coverage::Baseline,
    cpuid: emulate::CpuidCache,
    machine: start::Machine,
    /// For each system call that has been made, the index of the family that serves it.
    families: [u8; MAX_CALL_NUMBER],
    subject: handover::Subject,
    /// Where the input lies in `INPUTS`, and its length.
    input: (u64, u64),
}

/// How a run ended, with the detail that goes with it.
#[derive(Clone, Copy)]
struct End(Ending, u32);

/// Where `_start` goes once it is on the agent's own stack.
extern "C" fn main() -> ! {
    static mut AGENT: MaybeUninit<Agent> = MaybeUninit::zeroed();
    // SAFETY: this runs once, so the reference is the only one, and zeroes are a valid `Agent`.
    let agent = unsafe { &mut *(&raw mut AGENT).cast::<Agent>() };
    agent.take_over();
    loop {
        agent.host.ask(Request::Idle, [0; 4]);
        agent.job = agent.host.begin_job();
        match Command::from_code(agent.job.command) {
            Some(Command::Run) => agent.run_batch(Agent::run_input),
            Some(Command::RunInMemory) => agent.run_batch(Agent::run_payload),
            Some(Command::RunThroughSite) => agent.run_through_site(),
            Some(Command::Enter) => agent.enter_site(),
            Some(Command::Leave) | None => agent.leave_site(),
        }
    }
}

impl Agent {
    /// The address and length of the batch's item `index`.
    fn item(&self, index: usize) -> (u64, u64) {
        let start = index.checked_sub(1).map_or(0, |before| self.host.ends[before]);
        (INPUTS.start + u64::from(start), u64::from(self.host.ends[index] - start))
    }

    fn run_batch(&mut self, run: fn(&mut Self, (u64, u64)) -> End) {
        let mut effort = 0_u64;
        for index in self.job.first as usize..MAX_BATCH.min(self.job.end as usize) {
            let is_watched = self.job.keep_probes != 0 || self.job.end - self.job.first == 1;
            self.runs += 1;
            self.guard_heap(is_watched || self.runs.is_multiple_of(RUNS_PER_HEAP_GUARD));
            let mut end = run(self, self.item(index));
            // An input that may be kept runs again with the guard. The heap checker has its own.
            if self.may_have_hidden_fault()
                && self.host.heap.is_on == 0
                && end.0 != Ending::Crashed
                && self.found_something()
            {
                self.clear_coverage();
                self.restore();
                self.guard_heap(true);
                end = run(self, self.item(index));
            }
            let needs_host = self.report(end);
            effort = effort.saturating_add(self.fuel_used()).saturating_add(self.pages.upkeep());
            self.restore();
            if needs_host || effort >= MAX_JOB_EFFORT {
                break;
            }
        }
    }

    /// Writes the result of the run that has just ended, and says whether the host must see it now.
    fn report(&mut self, End(ending, detail): End) -> bool {
        let keep = self.job.keep_probes != 0 || ending == Ending::Crashed || self.found_something();
        let result = RunResult {
            ending: ending as u32,
            detail,
            blocks: self.blocks_hit(),
            probes_kept: keep.into(),
            got_input: (self.world.state.has_taken_input || self.input.1 == 0).into(),
            fuel: self.fuel_used(),
            upkeep: self.pages.upkeep(),
        };
        if !keep {
            self.clear_coverage();
        }
        self.host.complete(result);
        keep || !matches!(ending, Ending::Exited | Ending::Finished)
    }

    /// Undoes a run, back to the newest snapshot.
    fn restore(&mut self) {
        self.world.restore(if self.site.entered { &self.at_site } else { &self.at_snapshot });
        self.restore_memory();
        self.lookups.close_borrowed();
    }
}

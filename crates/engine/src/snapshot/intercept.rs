//! The host's side of intercepted system calls.
//!
//! The agent serves calls by itself, but stops before and after those that the host has marked.
//! Self-checks use that to log a run's calls, to give it another clock, and to refuse a call that
//! the agent was caught answering wrongly, which sends the input to the debugger executor.

use std::collections::BTreeSet;
use std::time::Duration;

use inscio_address::{Address, Module, Width};
use inscio_agent::layout::i386::SystemCall;
use inscio_agent::layout::{Context, Interception, MAX_CALL_NUMBER, REFUSE_CALL};
use inscio_process::{Call, Memory};
use itertools::Itertools;

use super::Snapshot;
use super::first_use::FirstUse;
use super::remote::{Remote, field};
use crate::call_record::{CallRecord, MAX_LOGGED_CALLS};
use crate::{BlockMap, Executor, Observation, Result, Status};

/// How much of a run's calls is logged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Logging {
    #[default]
    Nothing,
    Results,
    /// Also the memory that their arguments point to.
    Everything,
}

/// Changes what a run takes from its surroundings, to show which of its behaviour depends on that.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Variation {
    /// Selects the random numbers; 0 for the usual ones.
    pub seed: u64,
    /// How far the clocks are ahead.
    pub clock_offset: Duration,
    /// How much further ahead they get each time that one is read.
    pub clock_step: Duration,
}

/// A run with its calls.
pub(crate) struct LoggedRun {
    /// Its blocks are those from the snapshot on.
    pub observation: Observation,
    pub calls: Vec<CallRecord>,
    pub used_cpuid: bool,
}

const CLOCK_CALLS: [i64; 3] = [libc::SYS_time, libc::SYS_gettimeofday, libc::SYS_clock_gettime];

#[derive(Default)]
pub(super) struct Interceptor {
    pub refused: BTreeSet<i64>,
    logging: Logging,
    variation: Variation,
    log: Vec<CallRecord>,
    /// The call that was entered last, until it returns.
    entered: Option<CallRecord>,
    /// That of the times which it takes, if it reads a clock.
    time_width: Width,
    #[cfg(debug_assertions)]
    wrong: super::wrong::WrongCall,
}

impl Interceptor {
    /// Tells the agent which calls to stop at.
    pub fn share(&self, shared: Remote<'_, Interception>) {
        let is_logging = self.logging != Logging::Nothing && self.log.len() < MAX_LOGGED_CALLS;
        let mut calls = [u8::from(is_logging); MAX_CALL_NUMBER];
        let clocks = CLOCK_CALLS.into_iter().filter(|_| !self.variation.clock_offset.is_zero());
        let marked = self.refused.iter().copied().chain(clocks);
        #[cfg(debug_assertions)]
        let marked = marked.chain(self.wrong.number());
        for number in marked {
            calls.get_mut(number as usize).into_iter().for_each(|wanted| *wanted = 1);
        }
        field!(shared, calls).set_first(&calls);
        field!(shared, seed).set(self.variation.seed);
    }

    /// Takes note of the call that `context` is about to make, and gives the number to serve.
    pub fn on_entry(&mut self, context: &Context, is_first_process: bool, memory: &Memory) -> u64 {
        let read =
            |address| memory.read_word(Address(address), Width::Bits32).ok().map(|it| it as u32);
        let SystemCall { number, arguments, changes } = SystemCall::of(context, read);
        let number = number as i64;
        self.time_width = if changes.is_empty() { Width::Bits64 } else { Width::Bits32 };
        let call = Call { number, arguments };
        let memory = (self.logging == Logging::Everything).then_some(memory);
        self.entered =
            Some(CallRecord { is_first_process, ..CallRecord::entered(call, context.rip, memory) });
        if self.refused.contains(&number) {
            return REFUSE_CALL;
        }
        #[cfg(debug_assertions)]
        let number = self.wrong.call_to_serve(number);
        number as u64
    }

    /// Takes note of the agent's `result` for that call, and gives the one for the program.
    pub fn on_return(&mut self, mut result: i64, memory: &Memory) -> i64 {
        let Some(mut record) = self.entered.take() else { return result };
        #[cfg(debug_assertions)]
        self.wrong.spoil(&record.call, &mut result, memory);
        if result >= 0 && CLOCK_CALLS.contains(&record.call.number) {
            self.advance_clock(&record.call, &mut result, memory);
        }
        if self.logging != Logging::Nothing && self.log.len() < MAX_LOGGED_CALLS {
            record.returned(result, (self.logging == Logging::Everything).then_some(memory));
            self.log.push(record);
        }
        result
    }

    /// Adds the variation's offset to a reading of the clock. The agent has just written the same
    /// bytes, so they are restored after the run.
    fn advance_clock(&mut self, call: &Call, result: &mut i64, memory: &Memory) {
        const SECOND: u64 = 1_000_000_000;
        let (offset, width) = (self.variation.clock_offset, self.time_width);
        self.variation.clock_offset += self.variation.clock_step;
        let (address, unit) = match call.number {
            libc::SYS_clock_gettime => (Address(call.arguments[1]), 1),
            libc::SYS_gettimeofday => (Address(call.arguments[0]), 1000),
            _ => {
                *result = result.wrapping_add(offset.as_secs() as i64);
                // The pointer is optional, and a write to a null one fails.
                let _ = memory.write_word(Address(call.arguments[0]), width, *result as u64);
                return;
            }
        };
        let places = [address, address + width.word_size()];
        if let [Ok(seconds), Ok(part)] = places.map(|place| memory.read_word(place, width)) {
            let nanoseconds = part.wrapping_mul(unit) % SECOND + u64::from(offset.subsec_nanos());
            let seconds = seconds.wrapping_add(offset.as_secs() + nanoseconds / SECOND);
            for (place, word) in places.into_iter().zip([seconds, nanoseconds % SECOND / unit]) {
                let _ = memory.write_word(place, width, word);
            }
        }
    }
}

impl Snapshot {
    /// Makes every run that comes to the system call `number` end as unsupported.
    pub(crate) fn refuse_call(&mut self, number: i64) {
        self.refused_calls.insert(number);
        if let Some(session) = &mut self.session {
            session.interceptor.refused.insert(number);
            // The way to the first use may have such a call.
            session.first_use = FirstUse::Unknown;
        }
    }

    /// The modules in which a run has taken a branch.
    pub(crate) fn modules_reached(&self) -> Vec<Module> {
        let Some(session) = &self.session else { return Vec::new() };
        let layers = session.cache.code.layers.all();
        let reached = self.probes.places().filter_map(|(layer, at)| layers[layer].at(Address(at)));
        reached.unique_by(|it| &it.path).sorted_by_key(|it| it.range.start).cloned().collect()
    }

    /// Runs `input` as [`Executor::observe`] does, and logs its calls.
    pub(crate) fn observe_logged(
        &mut self,
        input: &[u8],
        blocks: &BlockMap,
        logging: Logging,
        variation: Variation,
    ) -> Result<LoggedRun> {
        let none_before_the_snapshot = vec![Vec::new(); blocks.len()];
        self.probe_blocks(&(blocks.to_vec(), none_before_the_snapshot))?;
        let (session, _) = self.session()?;
        field!(session.shared(), interception.used_cpuid).set(0);
        let interceptor = &mut session.interceptor;
        (interceptor.logging, interceptor.variation) = (logging, variation);
        let observation = self.observe(input, blocks)?;
        let (mut calls, mut used_cpuid) = (Vec::new(), false);
        if let Some(session) = &mut self.session {
            used_cpuid = field!(session.shared(), interception.used_cpuid).get() != 0;
            let interceptor = &mut session.interceptor;
            (interceptor.logging, interceptor.variation) = Default::default();
            calls = std::mem::take(&mut interceptor.log);
            let is_waiting = matches!(observation.status, Status::Finished | Status::Hung);
            calls.extend(interceptor.entered.take().filter(|_| is_waiting));
        }
        Ok(LoggedRun { observation, calls, used_cpuid })
    }
}

//! Starting runs behind the work that is the same for their inputs.
//!
//! A server does the same with each input of a batch until a message arrives that differs, and a login or a
//! handshake may be most of a run. A program that reads a file does the same until it reads a byte that differs. The
//! agent adds a snapshot just before that. Runs from it have the coverage and the fuel of whole ones.

use inscio_address::Address;
use inscio_agent::layout::{Command, first_message};

use super::Snapshot;
use super::remote::field;
use super::session::{Session, Task};
use crate::shortcuts::{Fit, merged};
use crate::{Batch, LateStart, Read, Result, Source};

/// Finding the place behind messages and taking the snapshot there costs about as much as so many runs.
const MIN_RUNS_WITH_MESSAGES: usize = 8;
/// The same for a place that is known.
const MIN_RUNS_WITH_READS: usize = 3;

/// What the agent holds a snapshot behind.
pub(super) enum Prefix {
    Messages(Vec<u8>),
    Reads(LateStart),
}

impl Session {
    /// The reads that the last job has logged.
    pub(super) fn logged_reads(&self) -> Vec<Read> {
        let log = field!(self.shared(), reads);
        let records = field!(log, records).first(field!(log, count).get() as usize).into_iter();
        let reads = records.map(|it| Read {
            bytes: it.start as usize..it.end.max(it.start) as usize,
            fuel: it.fuel,
            call: it.call,
            knows_length: it.knows_length != 0,
        });
        reads.collect()
    }
}

impl Snapshot {
    /// Has the runs of a server's `batch` start as late as is worth it. No site is held afterwards.
    pub(super) fn start_behind_messages(&mut self, batch: &Batch) -> Result<()> {
        let shared =
            if batch.len() >= MIN_RUNS_WITH_MESSAGES { shared_messages(batch) } else { &[] };
        self.leave_sites()?;
        if matches!(&self.session()?.0.prefix, Some(Prefix::Messages(held)) if held == shared) {
            return Ok(());
        }
        self.drop_prefix()?;
        if !shared.is_empty() {
            self.start_at_first_use()?;
            let task = self.task(Command::SkipMessages)?;
            if self.arrives(task, shared)? {
                self.session()?.0.prefix = Some(Prefix::Messages(shared.into()));
            }
        }
        Ok(())
    }

    /// Takes the snapshot of the late start if that pays for `batch`, and says which of its inputs can start there.
    pub(super) fn start_behind_reads(&mut self, batch: &Batch) -> Result<Vec<bool>> {
        self.leave_sites()?;
        let Some(wanted) = self.shortcuts.start.clone() else {
            return Ok(vec![false; batch.len()]);
        };
        let needed = if wanted.ignores_length { Fit::ButForLength } else { Fit::Exactly };
        let fitting = |start: Option<&LateStart>| {
            Vec::from_iter(
                batch.iter().map(|it| start.is_some_and(|start| start.fit(it) >= needed)),
            )
        };
        let count = |fits: &[bool]| fits.iter().filter(|&&fits| fits).count();
        let fits = fitting(self.held_start());
        // An input from the middle is likelier than the first to be like the others.
        let mut middle = (0..batch.len()).map(|at| batch.get((at + batch.len() / 2) % batch.len()));
        if count(&fits) < batch.len()
            && let Some(base) = middle.find(|input| wanted.agrees_with(input))
        {
            let rebased = LateStart { base: base.into(), ..wanted.clone() };
            let gain = count(&fitting(Some(&rebased))).saturating_sub(count(&fits));
            // One that no length can spoil also serves the batches to come.
            if gain >= MIN_RUNS_WITH_READS
                || gain > 0 && (wanted.ignores_length || !wanted.knows_length())
            {
                self.hold_start(rebased, None)?;
                return Ok(fitting(self.held_start()));
            }
        }
        Ok(fits)
    }

    /// Has a single run of `input` start from the late start if that can be done exactly, and else where runs take
    /// their input. Unless it `must`, it takes no snapshot that would serve only inputs of this length.
    pub(super) fn start_for(&mut self, input: &[u8], must: bool) -> Result<()> {
        self.leave_sites()?;
        self.start_exactly(input, must)
    }

    /// The same where the agent holds no site.
    pub(super) fn start_exactly(&mut self, input: &[u8], must: bool) -> Result<()> {
        if self.held_start().is_some_and(|held| held.fit(input) == Fit::Exactly) {
            return Ok(());
        }
        match self.shortcuts.start.clone().filter(|wanted| wanted.agrees_with(input)) {
            Some(wanted) if must || !wanted.knows_length() => {
                self.hold_start(LateStart { base: input.into(), ..wanted }, None).map(drop)
            }
            _ => self.drop_prefix().and_then(|()| self.start_at_first_use()),
        }
    }

    /// The snapshot that the agent holds at the late start that is wanted.
    pub(super) fn held_start(&self) -> Option<&LateStart> {
        let Some(Prefix::Reads(held)) = &self.session.as_ref()?.prefix else { return None };
        let wanted = self.shortcuts.start.as_ref()?;
        (held.next.call == wanted.next.call && held.read == wanted.read).then_some(held)
    }

    /// Has the agent take a snapshot at `start`. If it could, this gives how often `counted` has run on the way.
    pub(super) fn hold_start(
        &mut self,
        mut start: LateStart,
        counted: Option<Address>,
    ) -> Result<Option<u64>> {
        self.drop_prefix()?;
        self.start_at_first_use()?;
        let task = Task { last_call: start.next.call, ..self.task(Command::SkipCalls)? };
        let (session, _) = self.session()?;
        session.cache.set_hooks(Vec::from_iter(counted.map(|it| it.0)).as_slice());
        field!(session.shared(), site.executions).set(0);
        let has_arrived = self.arrives(task, &start.base)?;
        let Some(session) = self.session.as_mut() else { return Ok(None) };
        session.cache.set_hooks(&[]);
        if !has_arrived {
            return Ok(None);
        }
        // An input of another length may have taken another way there.
        let is_expected =
            merged(session.logged_reads().into_iter().map(|it| it.bytes)) == start.read;
        let last = field!(session.shared(), reads.running).get();
        (start.next.fuel, start.next.knows_length) = (last.fuel, last.knows_length != 0);
        let executions = field!(session.shared(), site.executions).get();
        session.prefix = Some(Prefix::Reads(start));
        if !is_expected {
            self.drop_prefix()?;
        }
        Ok(is_expected.then_some(executions))
    }

    /// No site may be held.
    pub(super) fn drop_prefix(&mut self) -> Result<()> {
        match self.session.as_mut().and_then(|session| session.prefix.take()) {
            Some(_) => self.drop_snapshot(),
            None => Ok(()),
        }
    }

    pub(super) fn is_server(&self) -> bool {
        self.launcher.target().source == Source::Network
    }
}

/// The whole messages that every input starts with, each with the separator behind it.
fn shared_messages(batch: &Batch) -> &[u8] {
    let shared = batch.iter().fold(batch.get(0), |shared, input| {
        &shared[..shared.iter().zip(input).take_while(|(ours, theirs)| ours == theirs).count()]
    });
    let mut end = 0;
    while let (length, Some(separator)) = first_message(&shared[end..]) {
        end += length + separator.len();
    }
    &shared[..end]
}

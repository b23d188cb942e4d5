//! Traces, comparisons and in-memory runs on the snapshot executor.

use inscio_address::Address;
use inscio_agent::layout::{
    Command, Ending, MAX_SLOTS, NO_REGISTER, PayloadSlot, Place, SiteLayout,
};
use inscio_trace::{SnapshotMemory, Trace};

use super::Snapshot;
use super::recording::Recording;
use super::remote::{Remote, field};
use super::session::Task;
use super::translate::Level;
use crate::{
    Batch, BlockMap, Comparison, Entry, Executor, Inspector, Layout, Outcome, Result, Site, Slot,
    Status,
};

/// The site that in-memory runs start from.
pub struct Entered {
    input: Vec<u8>,
    site: Site,
    layout: Layout,
    /// Where the function returns to, if the mutation is undone there.
    undo_at: Option<u64>,
    /// Whether the agent holds a snapshot there. If not, the next in-memory run takes one again.
    pub is_held: bool,
}

impl Snapshot {
    /// Forgets the site that was entered.
    pub(super) fn leave(&mut self) -> Result<()> {
        self.release_site()?;
        self.entered = None;
        Ok(())
    }

    /// Takes the agent back to the first snapshot.
    fn release_site(&mut self) -> Result<()> {
        let Some((entered, session)) = self.entered.as_mut().zip(self.session.as_mut()) else {
            return Ok(());
        };
        session.cache.set_hooks(&[]);
        if std::mem::take(&mut entered.is_held) {
            let task = Task::new(Command::Leave, Level::Edges, self.limits);
            if let Err(lost) = session.work(task, 0, 0, &mut self.probes) {
                self.lose(lost)?;
            }
        }
        Ok(())
    }

    /// Tells the agent where the site is, and hooks it. Returns the input that leads there.
    fn aim_at_site(&mut self, with_return: bool) -> Result<Option<Vec<u8>>> {
        self.session()?;
        let Some((entered, session)) = self.entered.as_ref().zip(self.session.as_mut()) else {
            return Ok(None);
        };
        describe(entered, field!(session.shared(), site));
        let undo_at = entered.undo_at.filter(|_| with_return);
        session
            .cache
            .set_hooks(&[entered.site.address.0].into_iter().chain(undo_at).collect::<Vec<_>>());
        Ok(Some(entered.input.clone()))
    }

    /// Runs to the site and has the agent hold it. Returns the payload that changes nothing.
    fn hold_site(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(input) = self.aim_at_site(false)? else { return Ok(None) };
        let (task, mut found) = (self.task(Command::Enter)?, None);
        self.work_once(task, &[&input], |session| {
            let shared = session.shared();
            let ending = field!(shared, results).at(0).get().ending;
            if session.completed() == 1 && ending == Ending::AtSite as u32 {
                found = Some((session.output(0), field!(shared, site.return_address).get()));
            }
        })?;
        let Some((entered, session)) = self.entered.as_mut().zip(self.session.as_mut()) else {
            return Ok(None);
        };
        let Some((payload, return_address)) = found else { return Ok(None) };
        entered.undo_at = entered.layout.undo_at_return.then_some(return_address);
        entered.is_held = true;
        session.cache.set_hooks(entered.undo_at.as_slice());
        Ok(Some(payload))
    }

    fn record(
        &mut self,
        command: Command,
        items: &[&[u8]],
        budget: usize,
    ) -> Result<(Trace, Status)> {
        super::release::release_freed();
        let mut recording = Recording::Trace { trace: Trace::default(), room: budget };
        let task = Task {
            recording: Some(&mut recording),
            ..Task::new(command, Level::Trace, self.limits)
        };
        let mut blocks = Vec::new();
        let outcome =
            self.work_once(task, items, |session| blocks.clone_from(&session.cache.trace_blocks))?;
        let Recording::Trace { trace, .. } = recording else {
            unreachable!("a recording keeps its kind")
        };
        Ok((Trace { blocks, modules: self.modules().clone(), ..trace }, outcome.status))
    }
}

fn describe(entered: &Entered, site: Remote<'_, SiteLayout>) {
    let Entered { site: Site { address, occurrence }, layout, .. } = entered;
    let register = |index: Option<u8>| index.map_or(NO_REGISTER, u32::from);
    field!(site, address).set(address.0);
    field!(site, occurrence).set(*occurrence);
    field!(site, return_address).set(entered.undo_at.unwrap_or(0));
    field!(site, undo_at_return).set(layout.undo_at_return.into());
    field!(site, stop_at_input).set(layout.stop_at_input.into());
    field!(site, pointer_in).set(register(layout.buffer.map(|buffer| buffer.pointer)));
    field!(site, length_in).set(register(layout.buffer.and_then(|buffer| buffer.length_in)));
    field!(site, end_in).set(register(layout.buffer.and_then(|buffer| buffer.end_in)));
    field!(site, length).set(layout.buffer.map_or(0, |buffer| buffer.length));
    field!(site, terminated).set(layout.buffer.is_some_and(|buffer| buffer.terminated).into());
    field!(site, slot_count).set(layout.slots.len() as u32);
    for (index, &slot) in layout.slots.iter().enumerate() {
        let (place, address) = match slot {
            Slot::General { index, offset, .. } => {
                (Place::General, u64::from(index) * 32 + u64::from(offset))
            }
            Slot::Vector { index, offset, .. } => {
                (Place::Vector, u64::from(index) * 32 + u64::from(offset))
            }
            Slot::Memory { address, .. } => (Place::Memory, address.0),
        };
        let slot = PayloadSlot { place: place as u32, length: slot.length() as u32, address };
        field!(site, slots).at(index).set(slot);
    }
}

impl Inspector for Snapshot {
    fn trace(&mut self, input: &[u8], budget: usize) -> Result<(Trace, Status)> {
        self.leave()?;
        self.record(Command::Run, &[input], budget)
    }

    fn comparisons(&mut self, input: &[u8]) -> Result<Vec<Comparison>> {
        self.leave()?;
        let mut recording = Recording::Comparisons(Default::default());
        let task = Task {
            recording: Some(&mut recording),
            ..Task::new(Command::Run, Level::Comparisons, self.limits)
        };
        self.work_once(task, &[input], |_| {})?;
        let Recording::Comparisons(comparisons) = recording else {
            unreachable!("a recording keeps its kind")
        };
        Ok(comparisons.all)
    }

    fn memory(&self) -> &dyn SnapshotMemory {
        self
    }

    fn count_blocks(&mut self, blocks: &BlockMap) -> Result<()> {
        self.leave()?;
        self.counted = self.with_prefix(blocks)?;
        Ok(())
    }

    fn enter(&mut self, input: &[u8], site: Site, layout: &Layout) -> Result<Option<Entry>> {
        self.leave()?;
        if layout.slots.len() > MAX_SLOTS {
            return Ok(None);
        }
        let (input, layout) = (input.to_vec(), layout.clone());
        self.entered = Some(Entered { input, site, layout, undo_at: None, is_held: false });
        let payload = self.hold_site()?;
        if payload.is_none() {
            self.leave()?;
        }
        Ok(payload.map(|payload| Entry { payload }))
    }

    fn run_in_memory(&mut self, payloads: &Batch, outcomes: &mut Vec<Outcome>) -> Result<()> {
        self.work_through(Command::RunInMemory, payloads, outcomes, |snapshot| {
            Ok(snapshot.entered.as_ref().is_some_and(|entered| entered.is_held)
                || snapshot.hold_site()?.is_some())
        })
    }

    fn trace_in_memory(&mut self, payload: &[u8], budget: usize) -> Result<(Trace, Status)> {
        self.release_site()?;
        match self.aim_at_site(true)? {
            Some(input) => self.record(Command::RunThroughSite, &[&input, payload], budget),
            None => Ok((Trace::default(), Status::Unsupported("no site is entered".into()))),
        }
    }
}

impl SnapshotMemory for Snapshot {
    fn read(&self, address: Address, into: &mut [u8]) -> bool {
        self.session
            .as_ref()
            .is_some_and(|session| session.cache.code().memory.read(address, into).is_ok())
    }
}

//! Traces, comparisons and in-memory runs on the snapshot executor.
//!
//! In-memory runs start from a later snapshot, which the agent takes at a site on top of those that
//! it has. This side keeps a stack of the sites, with all that it takes to reach them again, since
//! the agent's snapshots are lost with its process.

use std::ops::Range;

use inscio_address::Address;
use inscio_agent::layout::{
    Command, Ending, Judge, MAX_SITES, MAX_SLOTS, NO_REGISTER, PayloadSlot, SlotPlace,
    register_address,
};
use inscio_trace::{Event, SnapshotMemory, Trace};

use super::first_use::FirstUse;
use super::recording::{Comparisons, Recording};
use super::remote::field;
use super::session::{Session, Task};
use super::translate::Level;
use super::{Entered, Snapshot};
use crate::{
    Batch, BlockMap, Comparison, Entry, Executor, Inspector, Layout, Outcome, Result, Shortener,
    Site, Slot, Status,
};

impl Snapshot {
    /// As [`Inspector::enter`], but on top of the sites that are entered, which must have the same
    /// `input`. The site's occurrence counts from the newest of them, and so does a trace through
    /// it.
    #[doc(hidden)]
    pub fn push_site(
        &mut self,
        input: &[u8],
        site: Site,
        layout: &Layout,
    ) -> Result<Option<Entry>> {
        let below = self.entered.len();
        let has_room = layout.slots.len() <= MAX_SLOTS && below < MAX_SITES;
        if !has_room || !self.hold_sites(below)? {
            return Ok(None);
        }
        let (input, layout) = (input.to_vec(), layout.clone());
        self.entered.push(Entered {
            input,
            site,
            layout,
            undo_at: None,
            is_held: false,
            copies: None,
        });
        let payload = self.hold_site(below)?;
        if payload.is_none() {
            self.pop_site()?;
        }
        Ok(payload.map(|payload| Entry { payload }))
    }

    /// Forgets the newest site, so that in-memory runs start from the one before it.
    #[doc(hidden)]
    pub fn pop_site(&mut self) -> Result<()> {
        self.release_site()?;
        self.entered.pop();
        if let Some((entered, session)) = self.entered.last().zip(self.session.as_mut()) {
            aim(session, entered, entered.undo_at.as_slice());
        }
        Ok(())
    }

    /// Forgets every site and any later snapshot, so that runs start where they take their input.
    pub(super) fn leave(&mut self) -> Result<()> {
        self.leave_sites()?;
        self.drop_prefix()
    }

    pub(super) fn leave_sites(&mut self) -> Result<()> {
        (0..self.entered.len()).try_for_each(|_| self.pop_site())
    }

    /// Has the agent drop its snapshot at the newest site.
    fn release_site(&mut self) -> Result<()> {
        let Some((entered, session)) = self.entered.last_mut().zip(self.session.as_mut()) else {
            return Ok(());
        };
        session.cache.set_hooks(&[]);
        if std::mem::take(&mut entered.is_held) { self.drop_snapshot() } else { Ok(()) }
    }

    /// Has the agent drop its newest snapshot.
    pub(super) fn drop_snapshot(&mut self) -> Result<()> {
        let task = Task::new(Command::Leave, Level::Edges, self.limits);
        let (session, probes) = self.session()?;
        match session.work(task, 0, 0, probes) {
            Ok(()) => Ok(()),
            Err(lost) => self.lose(lost).map(drop),
        }
    }

    /// Has the agent hold a snapshot at each of the first `count` sites, and says whether it does.
    pub(super) fn hold_sites(&mut self, count: usize) -> Result<bool> {
        for index in 0..count {
            if !self.entered[index].is_held && self.hold_site(index)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Hooks the site at `index`, and with `with_return` where its function returns to. Returns the
    /// input that leads there.
    fn aim_at_site(&mut self, index: usize, with_return: bool) -> Result<Vec<u8>> {
        if index == 0 {
            self.start_exactly(&self.entered[0].input.clone(), true)?;
        }
        let entered = &self.entered[index];
        let mut hooks = vec![entered.site.address.0];
        hooks.extend(entered.undo_at.filter(|_| with_return));
        self.session.iter_mut().for_each(|session| aim(session, entered, &hooks));
        Ok(entered.input.clone())
    }

    /// Runs to the site at `index` and has the agent hold it. Returns the payload that changes
    /// nothing.
    fn hold_site(&mut self, index: usize) -> Result<Option<Vec<u8>>> {
        let input = self.aim_at_site(index, false)?;
        let (task, mut found) = (self.task(Command::Enter)?, None);
        self.work_once(task, &[&input], |session| {
            let shared = session.shared();
            let ending = field!(shared, results).at(0).get().ending;
            if session.completed() == 1 && ending == Ending::AtSite as u32 {
                found = Some((session.output(0), field!(shared, site.return_address).get()));
            }
        })?;
        let Some(((payload, return_address), session)) = found.zip(self.session.as_mut()) else {
            return Ok(None);
        };
        let entered = &mut self.entered[index];
        entered.undo_at = entered.layout.undo_at_return.then_some(return_address);
        entered.is_held = true;
        session.cache.set_hooks(entered.undo_at.as_slice());
        Ok(Some(payload))
    }

    pub(super) fn log_comparisons(
        &mut self,
        command: Command,
        item: &[u8],
        recording: Recording,
    ) -> Result<()> {
        let task = Task {
            recording: Some(recording),
            remembers: false,
            ..Task::new(command, Level::Comparisons, self.limits)
        };
        let task = self.ending_early(task)?;
        self.work_once(task, &[item], |_| {}).map(drop)
    }

    pub(super) fn record(
        &mut self,
        command: Command,
        items: &[&[u8]],
        budget: usize,
    ) -> Result<(Trace, Status)> {
        super::release::release_freed();
        let (mut trace, mut blocks) = (Trace::default(), Vec::new());
        let recording = Some(Recording::Trace { trace: &mut trace, room: budget });
        let task = self.ending_early(Task {
            recording,
            remembers: false,
            ..Task::new(command, Level::Trace, self.limits)
        })?;
        let outcome =
            self.work_once(task, items, |session| blocks.clone_from(&session.cache.trace_blocks))?;

        if let Some(Entered { input, copies: Some(copies), .. }) = self.entered.last() {
            copies.renumber(&mut trace, input.len());
        }
        if let Some(window) = &self.shortcuts.window {
            keep_input_within(&mut trace, window.start as u64..window.end as u64);
        }
        Ok((Trace { blocks, modules: self.modules().clone(), ..trace }, outcome.status))
    }
}

/// Makes the input bytes outside `window` arrive as any other data does.
fn keep_input_within(trace: &mut Trace, window: Range<u64>) {
    for (position, event) in std::mem::take(&mut trace.events) {
        let Event::Input { address, offset, length } = event else {
            trace.events.push((position, event));
            continue;
        };
        trace.events.push((position, Event::Overwritten { address, length }));
        let (start, end) = (offset.max(window.start), (offset + length).min(window.end));
        if start < end {
            let (address, length) = (address + (start - offset), end - start);
            trace.events.push((position, Event::Input { address, offset: start, length }));
        }
    }
}

/// Tells the agent where the site is, and makes translated code enter the agent at `hooks`.
pub(super) fn aim(session: &mut Session, entered: &Entered, hooks: &[u64]) {
    session.cache.set_hooks(hooks);
    let site = field!(session.shared(), site);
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
                (SlotPlace::General, register_address(index, offset))
            }
            Slot::Vector { index, offset, .. } => {
                (SlotPlace::Vector, register_address(index, offset))
            }
            Slot::Memory { address, .. } => (SlotPlace::Memory, address.0),
        };
        let slot = PayloadSlot { place: place as u32, length: slot.length() as u32, address };
        field!(site, slots).at(index).set(slot);
    }
}

impl Inspector for Snapshot {
    fn begins_among_processes(&self) -> bool {
        self.session.as_ref().is_none_or(|session| session.first_use != FirstUse::Early)
    }

    fn shortener(&mut self) -> Option<&mut dyn Shortener> {
        Some(self)
    }

    fn trace(&mut self, input: &[u8], budget: usize) -> Result<(Trace, Status)> {
        self.start_for(input, true)?;
        self.record(Command::Run, &[input], budget)
    }

    fn comparisons(&mut self, input: &[u8]) -> Result<Vec<Comparison>> {
        self.start_for(input, true)?;
        let mut comparisons = Comparisons::default();
        self.log_comparisons(Command::Run, input, Recording::Comparisons(&mut comparisons))?;
        Ok(comparisons.all)
    }

    fn memory(&self) -> &dyn SnapshotMemory {
        self
    }

    fn count_blocks(&mut self, blocks: &BlockMap) -> Result<()> {
        self.leave()?;
        self.counted = self.with_start_up(blocks)?;
        Ok(())
    }

    fn enter(&mut self, input: &[u8], site: Site, layout: &Layout) -> Result<Option<Entry>> {
        self.leave_sites()?;
        self.push_site(input, site, layout)
    }

    fn run_in_memory(&mut self, payloads: &Batch, outcomes: &mut Vec<Outcome>) -> Result<()> {
        let payloads = Vec::from_iter(payloads.iter());
        self.work_through(
            Command::RunInMemory,
            Judge::InMemoryRuns,
            &payloads,
            outcomes,
            |snapshot| {
                Ok(!snapshot.entered.is_empty() && snapshot.hold_sites(snapshot.entered.len())?)
            },
        )
    }

    fn trace_in_memory(&mut self, payload: &[u8], budget: usize) -> Result<(Trace, Status)> {
        self.release_site()?;
        match self.entered.len().checked_sub(1) {
            Some(newest) if self.hold_sites(newest)? => {
                let input = self.aim_at_site(newest, true)?;
                self.record(Command::RunThroughSite, &[&input, payload], budget)
            }
            _ => Ok((Trace::default(), Status::Unsupported("no site is entered".into()))),
        }
    }
}

impl SnapshotMemory for Snapshot {
    fn read(&self, address: Address, into: &mut [u8]) -> bool {
        self.session
            .as_ref()
            .is_some_and(|session| session.cache.code.memory.read(address, into).is_ok())
    }
}

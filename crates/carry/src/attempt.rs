//! Carrying one discovery back, by the cheapest way that works.

use inscio_engine::{Executor, Inspector, Novelty, Outcome, ProbeId, Status};
use inscio_solver::{Budget, Constraint, Failure, Goal, Held, Until};

use crate::checksums::Tests;
use crate::decoding::{self, KEEP, Priority};
use crate::payload::{self, changes};
use crate::post_process::{Data, PostProcess};
use crate::sample::{Stop, follow};
use crate::{Discovery, Find, Gate, Proof, Result, Sample, Verdict, Way, gate, resize};

/// After the solver has run out of budget this often at a site, it is not asked again.
const MOST_EXHAUSTIONS: u8 = 3;
/// At how many places in a stream's contents the payload's original is tried.
const MOST_PLACES: usize = 4;

/// One discovery on its way back.
pub(crate) struct Attempt<'a> {
    pub executor: &'a mut dyn Executor,
    pub tests: &'a mut Tests,
    pub post_process: Option<&'a PostProcess>,
    pub discovery: &'a Discovery<'a>,
    pub finds: Vec<Find>,
    /// The probes that the sample hits.
    pub usual: Vec<ProbeId>,
    /// The inputs that have been run.
    pub tried: Vec<Vec<u8>>,
    /// The last one that has the changes in it, before any repair.
    pub nearest: Option<Vec<u8>>,
    /// The same with its checksums repaired.
    pub repaired: Option<Vec<u8>>,
    /// What the solver has proved of the traced run, whether that counts or not.
    pub proof: Option<Proof>,
}

/// `executor`'s inspector, which [`Carrier`](crate::Carrier) has made sure that it has.
fn inspector(executor: &mut dyn Executor) -> Result<&mut dyn Inspector> {
    let lost = || inscio_engine::Error::NoSnapshot("the snapshot was lost".into()).into();
    executor.inspector().ok_or_else(lost)
}

impl Attempt<'_> {
    pub fn run(&mut self, sample: &mut Sample) -> Result<Verdict> {
        if self.discovery.outcome.status.is_clean() {
            let probes = match sample.probes.take() {
                Some(probes) => probes,
                None => self.run_input(&sample.input)?.probes,
            };
            self.usual.clone_from(sample.probes.insert(probes));
        }
        let mut payload = payload::effective(self.discovery);
        if let Some(verdict) = self.with_either_form(sample, &payload, Self::copy)? {
            return Ok(verdict);
        }
        // New coverage is new only once, so there is nothing to judge a smaller payload by.
        let is_crash = matches!(self.discovery.outcome.status, Status::Crashed(_));
        if is_crash {
            payload = payload::minimize(
                inspector(self.executor)?,
                &sample.input,
                self.discovery,
                &payload,
            )?;
            if let Some(verdict) = self.with_either_form(sample, &payload, Self::copy)? {
                return Ok(verdict);
            }
        }
        if let Some(verdict) = self.encode_again(sample, &payload)? {
            return Ok(verdict);
        }
        if let Some(verdict) = self.with_either_form(sample, &payload, Self::solve)? {
            return Ok(verdict);
        }
        let mut stop = self.take_stop(sample)?;
        let verdict = match self.ask_command(sample, &stop, &payload)? {
            Some(verdict) => verdict,
            None if is_crash => self.explain(&mut stop, &payload)?,
            None => Verdict::Unknown { gate: self.guess_gate(&stop, &payload) },
        };
        sample.stop = Some(stop);
        Ok(verdict)
    }

    fn take_stop(&mut self, sample: &mut Sample) -> Result<Stop> {
        let Discovery { site, layout, original, .. } = *self.discovery;
        let mut stop = sample.take_stop(inspector(self.executor)?, site, layout)?;
        stop.origins.resize(original.len(), None);
        for (origin, &byte) in stop.origins.iter_mut().zip(original) {
            origin.take_if(|held| stop.path.exprs.value(held.expr) != u64::from(byte));
        }
        Ok(stop)
    }

    /// Tries `way` on the sample with its streams stored, where the data is a plain copy of input
    /// bytes, and then on the sample as it is.
    fn with_either_form(
        &mut self,
        sample: &mut Sample,
        payload: &[u8],
        way: impl Fn(&mut Self, &mut Sample, &mut Stop, &[u8]) -> Result<Option<Verdict>>,
    ) -> Result<Option<Verdict>> {
        let on = |attempt: &mut Self, sample: &mut Sample| {
            let mut stop = attempt.take_stop(sample)?;
            let verdict = way(attempt, sample, &mut stop, payload);
            sample.stop = Some(stop);
            verdict
        };
        if let Some(unpacked) = sample.unpacked()
            && let Some(Verdict::Real { input, way }) = on(self, unpacked)?
        {
            return Ok(Some(Verdict::Real { input, way: way.max(Way::Deflate) }));
        }
        on(self, sample)
    }

    /// Runs a real input, unless it has been run, and says so if it does what the payload did.
    fn test(&mut self, input: Vec<u8>, way: Way) -> Result<Option<Verdict>> {
        if self.tried.contains(&input) {
            return Ok(None);
        }
        self.tried.push(input.clone());
        let outcome = self.run_input(&input)?;
        let is_same = payload::is_same(self.discovery.outcome, &outcome, &self.usual);
        Ok(is_same.then_some(Verdict::Real { input, way }))
    }

    fn run_input(&mut self, input: &[u8]) -> Result<Outcome> {
        let outcome = self.executor.run(input)?;
        if outcome.novelty != Novelty::None || matches!(outcome.status, Status::Crashed(_)) {
            self.finds.push(Find { input: input.to_vec(), outcome: outcome.clone() });
        }
        Ok(outcome)
    }

    /// Tests a changed copy of `sample`, with its checksums repaired if it needs that.
    fn repair_and_test(
        &mut self,
        sample: &mut Sample,
        input: Vec<u8>,
        way: Way,
    ) -> Result<Option<Verdict>> {
        if self.nearest.as_ref() == Some(&input) || input == sample.input {
            return Ok(None);
        }
        self.nearest = Some(input.clone());
        // Until the sample's checksums are known, a run is cheaper than finding them.
        if sample.whole.is_none()
            && let Some(verdict) = self.test(input.clone(), way)?
        {
            return Ok(Some(verdict));
        }
        let (path, checksums) = sample.whole(inspector(self.executor)?, self.tests)?;
        let way_of = |repaired: &[u8]| if repaired == input { way } else { way.max(Way::Checksum) };
        let mut repaired = input.clone();
        self.tests.repair(inspector(self.executor)?, (path, checksums), &mut repaired)?;
        if let Some(verdict) = self.test(repaired.clone(), way_of(&repaired))? {
            return Ok(Some(verdict));
        }
        if checksums.count() > 0 {
            self.tests.repair_by_trace(inspector(self.executor)?, &mut repaired)?;
            if let Some(verdict) = self.test(repaired.clone(), way_of(&repaired))? {
                return Ok(Some(verdict));
            }
        }
        self.repaired = Some(repaired);
        self.test(input, way)
    }

    /// Writes the changed bytes where they came from, if all are plain copies of input bytes.
    fn copy(
        &mut self,
        sample: &mut Sample,
        stop: &mut Stop,
        payload: &[u8],
    ) -> Result<Option<Verdict>> {
        let Discovery { original, layout, .. } = *self.discovery;
        let offset = |stop: &Stop, at: usize| stop.path.exprs.as_input(stop.origins[at]?.expr);
        let mut edited = sample.input.clone();
        for at in changes(original, payload) {
            match offset(stop, at) {
                Some(offset) => edited[offset] = payload[at],
                // It is not from the input, so it may not matter.
                None if stop.origins[at].is_none() => {}
                None => return Ok(None),
            }
        }
        if payload.len() == original.len() {
            let input = sample.finish(edited, None);
            return self.repair_and_test(sample, input, Way::Copy);
        }
        // The bytes that both have are in place; the rest comes or goes at the buffer's end.
        let slots = payload::slots_length(layout);
        let Some(offsets) =
            (slots..original.len()).map(|at| offset(stop, at)).collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        let Some(&start) =
            offsets.first().filter(|_| offsets.windows(2).all(|pair| pair[1] == pair[0] + 1))
        else {
            return Ok(None);
        };
        let edited = resize::set_length(stop, edited, payload.len() - slots);
        let input = sample.finish(edited, Some((start..start + offsets.len(), &payload[slots..])));
        self.repair_and_test(sample, input, Way::Copy)
    }

    /// Looks for the original bytes in what the sample's streams decode to, and compresses that
    /// again with the changes. This is for a program that reads stored blocks in another way.
    fn encode_again(&mut self, sample: &mut Sample, payload: &[u8]) -> Result<Option<Verdict>> {
        let Discovery { original, layout, .. } = *self.discovery;
        let mut parts = Vec::new();
        let mut start = 0;
        for slot in &layout.slots {
            let part = start..start + slot.length();
            start = part.end;
            parts.extend(original.get(part.clone()).zip(payload.get(part)));
        }
        parts.extend(original.get(start..).zip(payload.get(start..)));
        parts.retain(|(old, new)| old != new && !old.is_empty());
        let mut inputs = Vec::new();
        for stream in &sample.streams {
            for place in 0..MOST_PLACES {
                let mut plain = stream.plain().to_vec();
                for (old, new) in &parts {
                    let found = memchr::memmem::find_iter(&plain, old).nth(place);
                    found.map(|at| plain.splice(at..at + old.len(), new.iter().copied()).count());
                }
                if plain != stream.plain() {
                    inputs.push(stream.replace_compressed(&sample.input, &plain));
                }
            }
        }
        for input in inputs.into_iter().take(2 * MOST_PLACES) {
            if let Some(verdict) = self.repair_and_test(sample, input, Way::Deflate)? {
                return Ok(Some(verdict));
            }
        }
        Ok(None)
    }

    /// Asks the solver for the input bytes that decode to the payload.
    fn solve(
        &mut self,
        sample: &mut Sample,
        stop: &mut Stop,
        payload: &[u8],
    ) -> Result<Option<Verdict>> {
        let Discovery { original, site, layout, .. } = *self.discovery;
        if stop.exhausted >= MOST_EXHAUSTIONS {
            return Ok(None);
        }
        if payload.len() == original.len() {
            return self.solve_in_place(sample, stop, payload);
        }
        // First an input with a buffer of the new length, then its contents.
        let slots = payload::slots_length(layout);
        let Some((mut input, length)) =
            resize::decoded_buffer(sample, stop, slots, payload.len() - slots)
        else {
            return Ok(None);
        };
        let (path, checksums) = sample.whole(inspector(self.executor)?, self.tests)?;
        self.tests.repair(inspector(self.executor)?, (path, checksums), &mut input)?;
        let mut layout = layout.clone();
        layout.buffer.iter_mut().for_each(|buffer| buffer.length = length as u32);
        let mut stop = Stop::new(inspector(self.executor)?, &input, site, &layout)?;
        self.solve_in_place(&mut Sample::new(input), &mut stop, payload)
    }

    fn solve_in_place(
        &mut self,
        sample: &mut Sample,
        stop: &mut Stop,
        payload: &[u8],
    ) -> Result<Option<Verdict>> {
        let wanted = goals(stop, payload);
        if !wanted.iter().any(|goal| goal.weight == Goal::FIRM) {
            return Ok(None);
        }
        for priority in [Priority::Data, Priority::Path] {
            let inversion =
                decoding::invert(&stop.path, &[], &wanted, priority, &mut Budget::default());
            if inversion.as_ref().is_err_and(|&failure| failure == Failure::OutOfBudget) {
                stop.exhausted += 1;
                break;
            }
            let inversion = inversion.ok();
            if let Some(found) = &inversion {
                let input = sample.finish(found.input.clone(), None);
                if let Some(verdict) = self.repair_and_test(sample, input, Way::Solver)? {
                    return Ok(Some(verdict));
                }
            }
            if priority == Priority::Data
                && let Some(input) = decoding::rewrite(
                    inspector(self.executor)?,
                    &stop.path,
                    &wanted,
                    inversion.as_ref(),
                )?
                && let Some(verdict) =
                    self.repair_and_test(sample, sample.finish(input, None), Way::Solver)?
            {
                return Ok(Some(verdict));
            }
            if !inversion.is_some_and(|found| found.leaves_path) {
                break;
            }
        }
        Ok(None)
    }

    /// Gives the user's command the nearest input, and then the data as it is after decoding.
    fn ask_command(
        &mut self,
        sample: &Sample,
        stop: &Stop,
        payload: &[u8],
    ) -> Result<Option<Verdict>> {
        let Some(command) = self.post_process else { return Ok(None) };
        let decoded = resize::decoded_data(stop, self.discovery.layout, payload);
        for (data, kind) in [(self.nearest.clone(), Data::Input), (Some(decoded), Data::Decoded)] {
            if let Some(data) = data
                && let Some(input) = command.run(&data, kind, &sample.input)?
                && let Some(verdict) = self.test(input, Way::PostProcess)?
            {
                return Ok(Some(verdict));
            }
        }
        Ok(None)
    }

    /// For a crash with no real input: a proof that the path has none, or what stands in the way.
    fn explain(&mut self, stop: &mut Stop, payload: &[u8]) -> Result<Verdict> {
        let wanted: Vec<(Held, u8)> = stop
            .origins
            .iter()
            .zip(payload)
            .filter_map(|(&held, &byte)| Some((held?, byte)))
            .collect();
        // That a decoder would take another of its branches is true, but tells nothing of the bug.
        let is_decoded =
            wanted.iter().any(|(held, _)| stop.path.exprs.as_input(held.expr).is_none());
        let is_moot = is_decoded
            && self.broken_branch(stop).is_some_and(|branch| gate::classifies(&stop.path, branch));
        // Every expression takes the input's length as given, so none tells of another length.
        if payload.len() == self.discovery.original.len()
            && !is_moot
            && stop.exhausted < MOST_EXHAUSTIONS
            && stop.path.rules_out(&wanted, &mut Budget::default())
            && let Some(gate) = self.guess_gate(stop, payload)
        {
            let (varying, input) = (stop.path.varying, self.repaired.take());
            self.proof = Some(Proof { gate: gate.clone(), varying, input });
            return Ok(match varying {
                None => Verdict::Refuted { gate },
                Some(_) => Verdict::Unknown { gate: Some(gate) },
            });
        }
        if let Some(input) = self.tried.last().filter(|_| self.nearest.is_some()) {
            let site = self.discovery.site;
            let until = Until::Site { address: site.address, occurrence: site.occurrence };
            let stray = follow(inspector(self.executor)?, input, until)?;
            if let Some(branch) = gate::parting(&stop.path, &stray).filter(|_| !stray.has_arrived) {
                return Ok(Verdict::Unknown {
                    gate: gate::of(self.executor.modules(), &stray, branch),
                });
            }
        }
        Ok(Verdict::Unknown { gate: self.guess_gate(stop, payload) })
    }

    fn broken_branch<'a>(&self, stop: &'a Stop) -> Option<&'a Constraint> {
        let length = stop.path.exprs.traced_input().len();
        gate::first_broken(&stop.path, self.nearest.as_ref().filter(|input| input.len() == length)?)
    }

    /// The gate, from the sample's own path: the first branch that the changes break, or else the
    /// instruction that wrote the changed bytes.
    fn guess_gate(&self, stop: &Stop, payload: &[u8]) -> Option<Gate> {
        let modules = self.executor.modules();
        if let Some(branch) = self.broken_branch(stop) {
            return gate::of(modules, &stop.path, branch);
        }
        let changed: Vec<Held> =
            changes(self.discovery.original, payload).filter_map(|at| stop.origins[at]).collect();
        let exprs: Vec<_> = changed.iter().map(|held| held.expr).collect();
        gate::at(modules, &stop.path, changed.first()?.writer, &exprs)
    }
}

/// A goal for each byte of the payload that depends on the input, firm where it must change.
fn goals(stop: &Stop, payload: &[u8]) -> Vec<Goal> {
    let goal = |(held, &byte): (&Option<Held>, &u8)| {
        let (expr, value) = (held.as_ref()?.expr, byte.into());
        let weight = if stop.path.exprs.value(expr) == value { KEEP } else { Goal::FIRM };
        Some(Goal { expr, value, weight })
    };
    stop.origins.iter().zip(payload).filter_map(goal).collect()
}

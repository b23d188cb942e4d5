//! Carrying one discovery back, by the cheapest way that works.
//!
//! [`Attempt::try_all`] is the list of ways, in order. Each way builds candidate inputs from the
//! sample, has their checksums repaired and runs them. The first candidate that does what the
//! payload did ends the attempt, as an error does: both leave by `?`, as a [`Stop`]. If all ways
//! fail on a crash, the solver is asked to prove that no input on the sample's path can cause it.

use std::ops::Range;

use inscio_engine::{Executor, Inspector, Novelty, Outcome, ProbeId, Status};
use inscio_solver::{Budget, Constraint, Failure, Goal, SymbolicByte, Until};

use crate::checksums::Repairer;
use crate::decoding::{self, KEEP_WEIGHT, Priority};
use crate::payload::{self, changes};
use crate::post_process::{DataKind, PostProcess};
use crate::sample::SitePath;
use crate::tracing::trace_path;
use crate::{Discovery, Error, Find, Gate, Proof, Result, Sample, Verdict, Way, gate, resize};

/// After the solver has run out of budget this often at a site, it is not asked again.
const MAX_BUDGET_FAILURES: u8 = 3;
/// At how many places in a stream's contents the payload's original is tried.
const MAX_PLACES: usize = 4;

/// One discovery on its way back.
pub(crate) struct Attempt<'a> {
    pub executor: &'a mut dyn Executor,
    pub repairer: &'a mut Repairer,
    pub post_process: Option<&'a PostProcess>,
    pub discovery: &'a Discovery<'a>,
    pub log: AttemptLog,
}

/// What an attempt has tried and found so far.
#[derive(Default)]
pub(crate) struct AttemptLog {
    pub finds: Vec<Find>,
    /// The probes that the sample hits.
    sample_probes: Vec<ProbeId>,
    /// The inputs that have been run.
    tried: Vec<Vec<u8>>,
    /// The last input that was built with the payload's changes in it, before any repair.
    candidate: Option<Vec<u8>>,
    /// The same with its checksums repaired.
    repaired: Option<Vec<u8>>,
    /// What the solver has proved of the traced run, whether that counts or not.
    pub proof: Option<Proof>,
}

/// `executor`'s inspector, which [`Carrier`](crate::Carrier) has made sure that it has.
fn inspector(executor: &mut dyn Executor) -> Result<&mut dyn Inspector> {
    let lost = || inscio_engine::Error::NoSnapshot("the snapshot was lost".into()).into();
    executor.inspector().ok_or_else(lost)
}

/// Why an attempt goes no further.
enum Stop {
    /// This input does what the payload did.
    Found(Vec<u8>, Way),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// `Ok` if the attempt must go on.
type Step = Result<(), Stop>;

/// A way that works from a sample's path to the site, and from the payload.
type Method<'a> = fn(&mut Attempt<'a>, &mut Sample, &mut SitePath, &[u8]) -> Step;

impl<'a> Attempt<'a> {
    pub fn run(&mut self, sample: &mut Sample) -> Result<Verdict> {
        self.try_all(sample).or_else(|stop| match stop {
            Stop::Found(input, way) => Ok(Verdict::Real { input, way }),
            Stop::Failed(error) => Err(error),
        })
    }

    /// Gives a verdict only if no way has found an input.
    fn try_all(&mut self, sample: &mut Sample) -> Result<Verdict, Stop> {
        if self.discovery.outcome.status.is_clean() {
            let probes = match sample.probes.take() {
                Some(probes) => probes,
                None => self.run_input(&sample.input)?.probes,
            };
            self.log.sample_probes.clone_from(sample.probes.insert(probes));
        }
        let is_crash = matches!(self.discovery.outcome.status, Status::Crashed(_));
        // A crash has more time than the discovery for which the path was cut.
        sample.to_site.take_if(|known| is_crash && known.path.is_late);
        let mut payload = payload::effective(self.discovery);
        self.on_both_forms(sample, &payload, Self::copy)?;
        // New coverage is new only once, so there is nothing to judge a smaller payload by.
        if is_crash {
            let inspector = inspector(self.executor)?;
            payload = payload::minimize(inspector, &sample.input, self.discovery, &payload)?;
            self.on_both_forms(sample, &payload, Self::copy)?;
        }
        self.encode_again(sample, &payload)?;
        self.on_both_forms(sample, &payload, Self::solve)?;
        self.on(sample, &payload, Self::ask_command)?;
        let mut to_site = self.take_site_path(sample)?;
        let verdict = match is_crash {
            true => self.explain(&mut to_site, &payload)?,
            false => Verdict::Unknown { gate: self.guess_gate(&to_site, &payload) },
        };
        sample.to_site = Some(to_site);
        Ok(verdict)
    }

    /// Takes the path to the site out of `sample`, for the caller to put back. Bytes whose traced
    /// value is not the one that in-memory fuzzing found there count as not coming from the input.
    fn take_site_path(&mut self, sample: &mut Sample) -> Result<SitePath> {
        let Discovery { site, layout, original, .. } = *self.discovery;
        let mut to_site = match sample.to_site.take() {
            Some(known) if known.site == site && known.layout == *layout => known,
            _ => SitePath::new(inspector(self.executor)?, &sample.input, site, layout)?,
        };
        to_site.sources.resize(original.len(), None);
        for (source, &byte) in to_site.sources.iter_mut().zip(original) {
            source.take_if(|symbolic| to_site.path.exprs.value(symbolic.expr) != u64::from(byte));
        }
        Ok(to_site)
    }

    fn on(&mut self, sample: &mut Sample, payload: &[u8], method: Method<'a>) -> Step {
        if inscio_effort::is_overdue() {
            return Ok(());
        }
        let mut to_site = self.take_site_path(sample)?;
        let step = method(self, sample, &mut to_site, payload);
        sample.to_site = Some(to_site);
        step
    }

    /// Tries `method` on the sample with its streams stored, where the data is a plain copy of input
    /// bytes, and then on the sample as it is.
    fn on_both_forms(&mut self, sample: &mut Sample, payload: &[u8], method: Method<'a>) -> Step {
        match sample.unpacked().map_or(Ok(()), |unpacked| self.on(unpacked, payload, method)) {
            Ok(()) => self.on(sample, payload, method),
            Err(Stop::Found(input, way)) => Err(Stop::Found(input, way.max(Way::Deflate))),
            failed => failed,
        }
    }

    /// Runs a real input, unless it has been run, and stops if it does what the payload did.
    fn test(&mut self, input: Vec<u8>, way: Way) -> Step {
        if self.log.tried.contains(&input) {
            return Ok(());
        }
        self.log.tried.push(input.clone());
        let outcome = self.run_input(&input)?;
        let is_same = payload::is_same(self.discovery.outcome, &outcome, &self.log.sample_probes);
        if is_same { Err(Stop::Found(input, way)) } else { Ok(()) }
    }

    fn run_input(&mut self, input: &[u8]) -> Result<Outcome> {
        let outcome = self.executor.run(input)?;
        if outcome.novelty != Novelty::None || matches!(outcome.status, Status::Crashed(_)) {
            self.log.finds.push(Find { input: input.to_vec(), outcome: outcome.clone() });
        }
        Ok(outcome)
    }

    /// Tests a changed copy of `sample`, with its checksums repaired if it needs that.
    fn repair_and_test(&mut self, sample: &mut Sample, input: Vec<u8>, way: Way) -> Step {
        if self.log.candidate.as_ref() == Some(&input) || input == sample.input {
            return Ok(());
        }
        self.log.candidate = Some(input.clone());
        // Until the sample's checksums are known, a run is cheaper than finding them.
        if sample.full_run.is_none() {
            self.test(input.clone(), way)?;
        }
        let run = sample.full_run(inspector(self.executor)?, self.repairer)?;
        let way_of = |repaired: &[u8]| if repaired == input { way } else { way.max(Way::Checksum) };
        let mut repaired = input.clone();
        self.repairer.repair(inspector(self.executor)?, run, &mut repaired)?;
        self.test(repaired.clone(), way_of(&repaired))?;
        if run.checksums.count > 0 {
            self.repairer.repair_by_trace(inspector(self.executor)?, &mut repaired)?;
            self.test(repaired.clone(), way_of(&repaired))?;
        }
        self.log.repaired = Some(repaired);
        self.test(input, way)
    }

    /// Writes the changed bytes where they came from, if all are plain copies of input bytes.
    fn copy(&mut self, sample: &mut Sample, to_site: &mut SitePath, payload: &[u8]) -> Step {
        let Discovery { original, layout, .. } = *self.discovery;
        let offset =
            |to_site: &SitePath, at: usize| to_site.path.exprs.as_input(to_site.sources[at]?.expr);
        let mut edited = sample.input.clone();
        for at in changes(original, payload) {
            match offset(to_site, at) {
                Some(offset) => edited[offset] = payload[at],
                // It is not from the input, so it may not matter.
                None if to_site.sources[at].is_none() => {}
                None => return Ok(()),
            }
        }
        if payload.len() == original.len() {
            let input = sample.finish(edited, None);
            return self.repair_and_test(sample, input, Way::Copy);
        }
        // The bytes that both have are in place; the rest comes or goes at the buffer's end.
        let slots = payload::slots_length(layout);
        let offsets: Option<Vec<_>> =
            (slots..original.len()).map(|at| offset(to_site, at)).collect();
        let Some(old) = offsets.as_deref().and_then(as_range) else { return Ok(()) };
        let edited = resize::set_length(to_site, edited, payload.len() - slots);
        let input = sample.finish(edited, Some((old, &payload[slots..])));
        self.repair_and_test(sample, input, Way::Copy)
    }

    /// Looks for the original bytes in what the sample's streams decode to, and compresses that
    /// again with the changes. This is for a program that reads stored blocks in another way.
    fn encode_again(&mut self, sample: &mut Sample, payload: &[u8]) -> Step {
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
        for stream in sample.streams() {
            for place in 0..MAX_PLACES {
                let mut plain = stream.plain().to_vec();
                for (old, new) in &parts {
                    if let Some(at) = memchr::memmem::find_iter(&plain, old).nth(place) {
                        plain.splice(at..at + old.len(), new.iter().copied());
                    }
                }
                if plain != stream.plain() {
                    inputs.push(stream.replace_compressed(&sample.input, &plain));
                }
            }
        }
        for input in
            inputs.into_iter().take(2 * MAX_PLACES).take_while(|_| !inscio_effort::is_overdue())
        {
            self.repair_and_test(sample, input, Way::Deflate)?;
        }
        Ok(())
    }

    /// Asks the solver for the input bytes that decode to the payload.
    fn solve(&mut self, sample: &mut Sample, to_site: &mut SitePath, payload: &[u8]) -> Step {
        let Discovery { original, site, layout, .. } = *self.discovery;
        if to_site.budget_failures >= MAX_BUDGET_FAILURES {
            return Ok(());
        }
        if payload.len() == original.len() {
            return self.invert(sample, to_site, payload);
        }
        // First an input with a buffer of the new length, then its contents.
        let slots = payload::slots_length(layout);
        let resized = resize::decoded_buffer(sample, to_site, slots, payload.len() - slots);
        let Some((mut input, length)) = resized else { return Ok(()) };
        let run = sample.full_run(inspector(self.executor)?, self.repairer)?;
        self.repairer.repair(inspector(self.executor)?, run, &mut input)?;
        let mut layout = layout.clone();
        layout.buffer.iter_mut().for_each(|buffer| buffer.length = length as u32);
        let mut to_site = SitePath::new(inspector(self.executor)?, &input, site, &layout)?;
        self.invert(&mut Sample::new(input), &mut to_site, payload)
    }

    /// The same for a payload that has the length of the original.
    fn invert(&mut self, sample: &mut Sample, to_site: &mut SitePath, payload: &[u8]) -> Step {
        let wanted = goals(to_site, payload);
        if !wanted.iter().any(|goal| goal.weight == Goal::HARD) {
            return Ok(());
        }
        for priority in [Priority::Data, Priority::Path] {
            let inversion =
                decoding::invert(&to_site.path, &[], &wanted, priority, &mut Budget::default());
            if inversion.as_ref().is_err_and(|&failure| failure == Failure::OutOfBudget) {
                to_site.budget_failures += 1;
                break;
            }
            let inversion = inversion.ok();
            if let Some(found) = &inversion {
                let input = sample.finish(found.input.clone(), None);
                self.repair_and_test(sample, input, Way::Solver)?;
            }
            if priority == Priority::Data {
                let inspector = inspector(self.executor)?;
                let found =
                    decoding::rewrite(inspector, &to_site.path, &wanted, inversion.as_ref())?;
                if let Some(input) = found.map(|input| sample.finish(input, None)) {
                    self.repair_and_test(sample, input, Way::Solver)?;
                }
            }
            if !inversion.is_some_and(|found| found.leaves_path) {
                break;
            }
        }
        Ok(())
    }

    /// Gives the user's command the last candidate, and then the data as it is after decoding.
    fn ask_command(&mut self, sample: &mut Sample, to_site: &mut SitePath, payload: &[u8]) -> Step {
        let Some(command) = self.post_process else { return Ok(()) };
        let decoded = resize::decoded_data(to_site, self.discovery.layout, payload);
        let candidate = self.log.candidate.clone();
        for (data, kind) in [(candidate, DataKind::Input), (Some(decoded), DataKind::Decoded)] {
            if let Some(data) = data
                && let Some(input) = command.run(&data, kind, &sample.input)?
            {
                self.test(input, Way::PostProcess)?;
            }
        }
        Ok(())
    }

    /// For a crash with no real input: a proof that the path has none, or what stands in the way.
    fn explain(&mut self, to_site: &mut SitePath, payload: &[u8]) -> Result<Verdict> {
        let wanted: Vec<(SymbolicByte, u8)> = to_site.paired_with(payload).collect();
        // That a decoder would take another of its branches is true, but tells nothing of the bug.
        let is_decoded =
            wanted.iter().any(|(symbolic, _)| to_site.path.exprs.as_input(symbolic.expr).is_none());
        let tests_class = |branch| gate::tests_character_class(&to_site.path, branch);
        let is_decoder_branch = is_decoded && self.broken_branch(to_site).is_some_and(tests_class);
        // Every expression takes the input's length as given, so none tells of another length.
        if payload.len() == self.discovery.original.len()
            && !is_decoder_branch
            && to_site.budget_failures < MAX_BUDGET_FAILURES
            && to_site.path.rules_out(&wanted, &mut Budget::default())
            && let Some(gate) = self.guess_gate(to_site, payload)
        {
            let (varying, input) = (to_site.path.varying, self.log.repaired.take());
            self.log.proof = Some(Proof { gate: gate.clone(), varying, input });
            return Ok(match varying {
                None => Verdict::Refuted { gate },
                Some(_) => Verdict::Unknown { gate: Some(gate) },
            });
        }
        if let Some(input) = self.log.tried.last().filter(|_| self.log.candidate.is_some()) {
            let site = self.discovery.site;
            let until = Until::Site { address: site.address, occurrence: site.occurrence };
            let diverged = trace_path(inspector(self.executor)?, input, until)?;
            if let Some(branch) =
                gate::divergence(&to_site.path, &diverged).filter(|_| !diverged.has_arrived)
            {
                let gate = gate::of(self.executor.modules(), &diverged, branch);
                return Ok(Verdict::Unknown { gate });
            }
        }
        Ok(Verdict::Unknown { gate: self.guess_gate(to_site, payload) })
    }

    /// The first of the sample's branches that the last candidate would take the other way.
    fn broken_branch<'p>(&self, to_site: &'p SitePath) -> Option<&'p Constraint> {
        let length = to_site.path.exprs.traced_input().len();
        let candidate = self.log.candidate.as_ref().filter(|input| input.len() == length)?;
        gate::first_broken(&to_site.path, candidate)
    }

    /// The gate, from the sample's own path: the first branch that the changes break, or else the
    /// instruction that wrote the changed bytes.
    fn guess_gate(&self, to_site: &SitePath, payload: &[u8]) -> Option<Gate> {
        let modules = self.executor.modules();
        if let Some(branch) = self.broken_branch(to_site) {
            return gate::of(modules, &to_site.path, branch);
        }
        let positions = changes(self.discovery.original, payload);
        let changed: Vec<SymbolicByte> = positions.filter_map(|at| to_site.sources[at]).collect();
        let exprs: Vec<_> = changed.iter().map(|symbolic| symbolic.expr).collect();
        gate::at(modules, &to_site.path, changed.first()?.writer, &exprs)
    }
}

/// The range that `offsets` list, if there are some and each follows the one before.
fn as_range(offsets: &[usize]) -> Option<Range<usize>> {
    let start = *offsets.first()?;
    offsets.windows(2).all(|pair| pair[1] == pair[0] + 1).then_some(start..start + offsets.len())
}

/// A goal for each byte of the payload that depends on the input, hard where it must change.
fn goals(to_site: &SitePath, payload: &[u8]) -> Vec<Goal> {
    let goal = |(SymbolicByte { expr, .. }, byte): (SymbolicByte, u8)| {
        let value = u64::from(byte);
        let weight = if to_site.path.exprs.value(expr) == value { KEEP_WEIGHT } else { Goal::HARD };
        Goal { expr, value, weight }
    };
    to_site.paired_with(payload).map(goal).collect()
}

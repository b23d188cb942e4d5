//! Turning what was found in memory into a real input.
//!
//! `inscio_carry` looks for the input. This module decides which crashes are worth that, and records
//! those for which it finds none as unconfirmed or refuted findings.

use inscio_address::Location;
use inscio_carry::{Carrier, Gate, Proof, Varying, Verdict};
use inscio_engine::{Fault, Outcome, Status};
use inscio_findings::{Experiment, Findings};
use rustc_hash::FxHashMap;

use super::fuzz::{Discovery, Results};
use crate::evaluator::Evaluator;
use crate::lock::lock;
use crate::shared::Shared;
use crate::stages::analysis::Analysis;
use crate::{Event, Result};

/// A gate is named once it has turned this many discoveries away.
const MIN_GATE_REFUSALS: u32 = 3;
/// No signature, cipher or codec works on fewer input bytes.
const MIN_GATE_WIDTH: u64 = 8;

#[derive(Default)]
pub(super) struct CarryBack {
    /// How often each crash has come up, by its signal and innermost frames.
    crashes: FxHashMap<(i32, [Option<Location>; 2]), u64>,
    gates: FxHashMap<Location, u32>,
    successes: u32,
    /// What the program asks for before its input that differs between runs, once that is known.
    varying_at_start: Option<Option<Varying>>,
}

impl CarryBack {
    /// Counts a crash in memory, and says whether to try to carry it back. One that failed before
    /// is tried less and less often: another payload, or another sample, may yet do.
    pub fn wants(&mut self, findings: &Findings, fault: &Fault) -> bool {
        if findings.count(fault) == Some(inscio_findings::Status::Confirmed) {
            return false;
        }
        let place = [0, 1].map(|depth| fault.frames.get(depth).cloned());
        let count = self.crashes.entry((fault.signal, place)).or_default();
        *count += 1;
        count.is_power_of_two()
    }

    /// Says whether a real input was found that does the same.
    pub fn carry_back(
        &mut self,
        evaluator: &mut Evaluator,
        carrier: &mut Carrier,
        sample: &mut Analysis,
        results: &Results,
        discovery: &Discovery,
    ) -> Result<bool> {
        let (point, Discovery { payload, outcome }) = (&results.point, discovery);
        let request = inscio_carry::Discovery {
            site: point.site,
            layout: &point.layout,
            original: &results.original,
            payload,
            outcome,
        };
        let carried =
            carrier.carry_back(evaluator.executor.unmetered(), &mut sample.sample, &request)?;
        let limit = evaluator.shared.max_input();
        for find in carried.finds.iter().filter(|find| find.input.len() <= limit) {
            evaluator.judge(&find.input, &find.outcome, &sample.testcase)?;
        }
        let is_partial = sample.shortcuts.start.is_some() || sample.shortcuts.window.is_some();
        let objection = match carrier.take_proof() {
            Some(Proof { gate, .. }) if is_partial => Some(format!(
                "the traced run is stopped at {gate}, but only a part of the run was traced"
            )),
            Some(proof) => self.objection(evaluator, &sample.input, outcome, proof)?,
            None => None,
        };
        if matches!(outcome.status, Status::Crashed(_)) {
            let counts = &mut lock(&evaluator.shared.progress).carried;
            *match carried.verdict {
                Verdict::Real { ref input, .. } if input.len() <= limit => &mut counts.confirmed,
                Verdict::Refuted { .. } if objection.is_none() => &mut counts.refuted,
                _ => &mut counts.unconfirmed,
            } += 1;
        }
        let (is_refuted, note) = match &carried.verdict {
            _ if let Some(objection) = objection => (false, objection),
            Verdict::Real { input, .. } if input.len() > limit => {
                (false, format!("its input has {} bytes, more than --max-input", input.len()))
            }
            Verdict::Real { .. } => {
                self.successes += 1;
                return Ok(true);
            }
            Verdict::Refuted { gate } => {
                (true, format!("no input on this path gets these values past {gate}"))
            }
            Verdict::Unknown { gate: Some(gate) } => {
                self.note_gate(&evaluator.shared, gate);
                (false, format!("no way was found past {gate}"))
            }
            Verdict::Unknown { gate: None } => {
                (false, "no input was found that gives these values".into())
            }
        };
        if let Status::Crashed(fault) = &outcome.status
            && let Some(site) = evaluator.executor.unmetered().modules().locate(point.site.address)
            && evaluator.shared.options.target.watch.changed().is_none()
        {
            // An experiment is repeated from the first snapshot.
            let shortener = evaluator.executor.shortener();
            let skipped =
                shortener.map(|it| it.skipped_executions(&sample.input, point.site.address));
            let experiment = Experiment {
                sample: sample.input.to_vec(),
                site,
                occurrence: point.site.occurrence + skipped.transpose()?.flatten().unwrap_or(0),
                layout: point.layout.clone(),
                payload: payload.clone(),
            };
            evaluator.shared.findings.report_in_memory(fault, experiment, is_refuted, note)?;
        }
        Ok(false)
    }

    /// Why `proof` does not refute the crash in `outcome`, if it does not. A real run that shows the
    /// crash is reported as any other.
    fn objection(
        &mut self,
        evaluator: &mut Evaluator,
        sample: &[u8],
        outcome: &Outcome,
        Proof { gate, varying, input }: Proof,
    ) -> Result<Option<String>> {
        let Status::Crashed(fault) = &outcome.status else { return Ok(None) };
        let but = |reason: &str| Some(format!("the traced run is stopped at {gate}, but {reason}"));
        // A proof can give its status only to a new group, so no other is worth the runs.
        let is_new = !evaluator.shared.findings.knows(fault);
        let has_time = evaluator.confirmer.has_time();
        if let Some(input) = input.as_ref().filter(|_| is_new && has_time)
            && evaluator.confirmer.ever_crashes(fault, input, evaluator.executor.limits.generous)?
        {
            evaluator.report(input, outcome)?;
            return Ok(but("a real run got past it"));
        }
        let is_late = evaluator.executor.inspector().is_some_and(|it| it.begins_among_processes());
        let varying = varying.or(is_late.then_some(Varying::Scheduling));
        if varying.is_none() && self.varying_at_start.is_none() {
            let target = &evaluator.shared.options.target;
            self.varying_at_start = Some(inscio_carry::varying_at_start(target, sample)?);
        }
        Ok(match varying.or(self.varying_at_start.flatten()) {
            Some(varying) => but(&format!("another may not be: the program uses {varying}")),
            None if is_new && !has_time => but("there was no time to see whether real runs are"),
            None => None,
        })
    }

    /// Names a gate that stops more than gets through. Any other is an ordinary test of the input,
    /// and shows only in the notes of findings.
    fn note_gate(&mut self, shared: &Shared, gate: &Gate) {
        let count = self.gates.entry(gate.location.clone()).or_default();
        *count += 1;
        let width: u64 = gate.input.iter().map(|range| range.end - range.start).sum();
        if *count >= MIN_GATE_REFUSALS && *count > self.successes && width >= MIN_GATE_WIDTH {
            let warning = format!(
                "discoveries in memory cannot be carried back past {gate}\n\
                 If that is a signature, a cipher or a codec, give a command that encodes an input: --post-process"
            );
            shared.tell_once(gate.location.to_string(), || Event::Warning(warning));
        }
    }
}

//! Mutation and trimming by AFL++'s custom mutators.
//!
//! Testcases take turns as in havoc, and the mutators take turns at them. A mutator that makes no mutants of
//! its own gets havoc's, to edit further or only to post-process.

use std::sync::Arc;

use inscio_effort::{self as effort, Effort};
use inscio_engine::Batch;

use super::turn::Turn;
use crate::Result;
use crate::corpus::Testcase;
use crate::evaluator::{CALL_EFFORT, Evaluator, Tally};
use crate::mutator::Mutator;
use crate::scheduler::Scheduler;
use crate::time_shares::Weight;

pub(super) const NAME: &str = "custom";
/// The user knows the format, so the stage has a large share whatever it finds.
const WEIGHT: Weight = Weight { max: 6.0, min: 2.0 };
/// A visit's mutants, unless `afl_custom_fuzz_count` says otherwise.
const USUAL_COUNT: usize = 128;
/// AFL++ lets a mutant be this long.
const MAX_LENGTH: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Custom {
    scheduler: Scheduler,
    current: Option<Visit>,
    /// The place of the mutator whose turn it is.
    maker: usize,
    /// How many testcases the mutators have been told of.
    announced: usize,
}

struct Visit {
    testcase: Arc<Testcase>,
    /// Its bytes before post-processing.
    input: Arc<[u8]>,
    /// How many mutants are still to be made.
    left: usize,
    /// What its turns have spent and found.
    tally: Tally,
}

impl Custom {
    pub fn turn(&mut self, evaluator: &mut Evaluator, mutator: &mut Mutator) -> Result<Turn> {
        self.announce(evaluator, None)?;
        if self.current.is_none() {
            trim_next(evaluator)?;
            self.current = self.begin_visit(evaluator)?;
        }
        let Some(mut visit) = self.current.take() else { return Ok(Turn::Idle) };
        let started = evaluator.tally();
        evaluator.executor.select(&visit.testcase)?;
        let size = evaluator.executor.batch_size(&visit.testcase).min(visit.left);
        // One that follows the queue takes a new entry for its last mutant.
        let step = if evaluator.mutators[self.maker].abilities.follows_queue { 1 } else { size };
        for _ in 0..size / step.max(1) {
            let mutants = self.mutants(evaluator, mutator, &visit.input, step)?;
            if evaluate(evaluator, mutants, &visit.testcase)? {
                self.announce(evaluator, Some(&visit.testcase))?;
            }
            if evaluator.shared.should_stop() {
                break;
            }
        }
        let Tally { effort, gain, .. } = evaluator.tally() - started;
        visit.tally.effort += effort;
        visit.tally.gain += gain;
        visit.left -= size;
        if visit.left > 0 {
            self.current = Some(visit);
        } else {
            // A testcase that is turned down must not stay the next.
            let refusal = USUAL_COUNT as Effort * CALL_EFFORT;
            self.scheduler.record(visit.tally.effort.max(refusal), visit.tally.gain);
        }
        Ok(Turn::Worked(WEIGHT))
    }

    fn begin_visit(&mut self, evaluator: &mut Evaluator) -> Result<Option<Visit>> {
        let cost = |it: &Testcase| evaluator.executor.shortened_cost(it);
        let Some(testcase) = self.scheduler.next(&evaluator.corpus, cost) else { return Ok(None) };
        effort::spend(CALL_EFFORT);
        let Some((input, path)) = evaluator.unprocessed(&testcase)? else {
            return Ok(Some(Visit {
                testcase,
                input: [].into(),
                left: 0,
                tally: Tally::default(),
            }));
        };
        let mut is_wanted = true;
        for mutator in &mut evaluator.mutators {
            is_wanted &= mutator.queue_get(&path)?;
        }
        self.maker = (self.maker + 1) % evaluator.mutators.len();
        let count =
            if is_wanted { evaluator.mutators[self.maker].fuzz_count(&input)? } else { Some(0) };
        let left = count.map_or(USUAL_COUNT, |count| count as usize);
        Ok(Some(Visit { testcase, input, left, tally: Tally::default() }))
    }

    fn mutants(
        &self,
        evaluator: &mut Evaluator,
        mutator: &mut Mutator,
        input: &[u8],
        count: usize,
    ) -> Result<Vec<Vec<u8>>> {
        effort::spend(count as Effort * CALL_EFFORT);
        let max_length = MAX_LENGTH.max(input.len()).min(evaluator.executor.max_length());
        let abilities = evaluator.mutators[self.maker].abilities;
        let takes_havoc = abilities.joins_havoc || abilities.post_processes;
        let is_alone = evaluator.shared.options.only_custom_mutators;
        if abilities.fuzzes && (is_alone || !takes_havoc || mutator.random.one_in(2)) {
            let donor = evaluator.unprocessed(&mutator.best_of(1))?;
            let donor = donor.as_ref().map_or(input, |(donor, _)| donor);
            return Ok(evaluator.mutators[self.maker].fuzz(input, donor, max_length, count)?);
        }
        let mut mutants = vec![input.to_vec(); count];
        for mutant in &mut mutants {
            if !abilities.joins_havoc || mutator.random.one_in(2) {
                let resizes = mutator.random.one_in(2);
                mutator.mutate_lightly(input, &[], resizes, mutant)?;
            }
        }
        match abilities.joins_havoc {
            true => Ok(evaluator.mutators[self.maker].havoc(mutants, max_length)?),
            false => Ok(mutants),
        }
    }

    /// Tells the mutators of the new testcases. If one has just been made from `parent`, its maker hears that.
    fn announce(&mut self, evaluator: &mut Evaluator, parent: Option<&Testcase>) -> Result<()> {
        if !evaluator.has_mutator_that(|it| it.follows_queue) {
            return Ok(());
        }
        for testcase in evaluator.corpus.testcases_from(self.announced) {
            self.announced += 1;
            let Some((_, path)) = evaluator.unprocessed(&testcase)? else { continue };
            let parent = parent.filter(|it| testcase.entry.parent == Some(it.entry.index));
            let parent = parent.map(|it| evaluator.unprocessed(it)).transpose()?;
            let parent = parent.flatten().map(|(_, path)| path);
            for (place, mutator) in evaluator.mutators.iter_mut().enumerate() {
                mutator
                    .queue_new_entry(&path, parent.as_deref().filter(|_| place == self.maker))?;
            }
        }
        Ok(())
    }
}

/// Post-processes and runs `mutants`, and says whether the queue has grown by that.
fn evaluate(evaluator: &mut Evaluator, mutants: Vec<Vec<u8>>, parent: &Testcase) -> Result<bool> {
    let outputs = evaluator.post_process(mutants.clone())?;
    let is_new = |(_, output): &(_, Vec<u8>)| !evaluator.shared.queue.contains(output);
    let pairs = mutants.into_iter().zip(outputs).filter_map(|(it, output)| Some((it, output?)));
    let (pairs, finds) = (Vec::from_iter(pairs.filter(is_new)), evaluator.tally().finds);
    evaluator.evaluate_as_is(&Batch::from_iter(pairs.iter().map(|(_, output)| output)), parent)?;
    let has_grown = evaluator.tally().finds > finds;
    for (mutant, output) in pairs.iter().filter(|_| has_grown) {
        if evaluator.shared.queue.contains(output) {
            evaluator.save_unprocessed(mutant, output)?;
        }
    }
    Ok(has_grown)
}

/// Has the mutators trim a favoured testcase that has not had that, for as long as the turn lasts.
fn trim_next(evaluator: &mut Evaluator) -> Result<()> {
    let is_eligible = |it: &Testcase| it.is_favoured() && !it.entry.is_sample();
    let trims = evaluator.has_mutator_that(|it| it.trims);
    let testcase = trims.then(|| evaluator.corpus.take_for("custom trim", is_eligible)).flatten();
    let Some(testcase) = testcase else { return Ok(()) };
    let original = evaluator.executor.select(&testcase)?;
    let mut kept = evaluator.executor.run(&original)?;
    evaluator.judge(&original, &kept, &testcase)?;
    let Some((unprocessed, path)) = evaluator.unprocessed(&testcase)? else { return Ok(()) };
    let (mut unprocessed, mut input) = (unprocessed.to_vec(), original.to_vec());
    for place in 0..evaluator.mutators.len() {
        let mutator = &mut evaluator.mutators[place];
        if !mutator.abilities.trims || !mutator.queue_get(&path)? {
            continue;
        }
        let (steps, mut step) = (mutator.init_trim(&unprocessed)?, 0);
        while (0..steps).contains(&step) && !effort::is_overdue() && !evaluator.shared.should_stop()
        {
            effort::spend(CALL_EFFORT);
            let shorter = Vec::from_iter(evaluator.mutators[place].trim()?);
            let output = evaluator.post_process(shorter.clone())?.pop().flatten();
            let mut is_kept = false;
            if let Some(output) = output.filter(|it| it.len() <= input.len()) {
                let outcome = evaluator.executor.run(&output)?;
                evaluator.judge(&output, &outcome, &testcase)?;
                is_kept = (&outcome.status, &outcome.probes) == (&kept.status, &kept.probes);
                if is_kept {
                    (unprocessed, input, kept) = (shorter.concat(), output, outcome);
                }
            }
            step = evaluator.mutators[place].post_trim(is_kept)?;
        }
    }
    if input.len() < original.len() && kept.status.is_clean() {
        evaluator.save_unprocessed(&unprocessed, &input)?;
        evaluator.shared.queue.replace(&testcase.entry, &input)?;
        testcase.shorten(input.len(), kept.cost);
    }
    Ok(())
}

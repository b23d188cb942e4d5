//! Repairing checksums without knowing their algorithm.
//!
//! The program computes the right value itself. All that we must learn is which of its comparisons
//! test a checksum and where the field lies. [`Repairer::learn`] does that once for each sample,
//! from the branches that the solver finds to have a checksum's shape.
//!
//! A repair then takes the right value from the cheapest source that has it. The sample's own
//! expressions cost no run (`formulas`). The operands of comparisons cost a run (`watch`). A new
//! trace costs far more, but also serves for a field that is encoded or compared byte by byte.

mod field;
mod formulas;
mod watch;

use std::cell::Cell;

use inscio_address::Address;
use inscio_engine::Inspector;
use inscio_solver::{Budget, Check, Constraint, Expr, Goal, Path, Support, Until};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;
use crate::decoding::{self, PATH_WEIGHT};
use crate::flips::FlipsLeft;
use crate::tracing::trace_path;
use field::Field;
use formulas::{Formulas, balance, repair_budget};
pub use watch::WatchedChecksums;
use watch::{TestFinder, Watch};

/// How many traces one repair may take: a digest compared byte by byte needs one for each byte.
const MAX_TRACES: usize = 70;
/// How many expressions those traces may have in all.
const MAX_TRACED_NODES: usize = 1_000_000;
/// After this many failures in a row a test is taken to be a signature, which no repair can pass.
const MAX_FAILURES: u8 = 3;
/// After this many traces in a row that found nothing to repair, a sample's mutants get no more.
const MAX_IDLE_TRACES: u8 = 16;

/// How many other branches may test a checksum's field, such as for being absent.
const MAX_FIELD_USES: usize = 2;

/// A sample's run from the snapshot to its end.
#[derive(Debug)]
pub(crate) struct FullRun {
    pub path: Path,
    pub checksums: Checksums,
    /// What is left of flipping its branches, if that was cut short.
    pub flips_left: Option<FlipsLeft>,
}

/// The checksums of one sample.
#[derive(Debug, Default)]
pub(crate) struct Checksums {
    pub count: usize,
    /// `None` if some checksum has no formula.
    formulas: Option<Formulas>,
    watches: Vec<Watch>,
    /// Whether some checksum has no watch, so that only a trace shows it.
    needs_trace: bool,
    /// How many mutants in a row have been traced and needed no repair.
    idle_traces: Cell<u8>,
}

impl Checksums {
    /// Whether the input byte at `offset` is part of a checksum.
    pub fn is_field(&self, offset: usize) -> bool {
        self.watches.iter().any(|watch| watch.place.contains(&offset))
    }
}

/// Repairs checksums, and remembers which of the program's branches test them.
#[derive(Debug, Default)]
pub(crate) struct Repairer {
    /// The branches that a sample has passed, each with its caller, and how often repairs have since
    /// failed in a row.
    failures: FxHashMap<(Address, Address), u8>,
    finder: TestFinder,
}

impl Repairer {
    /// Traces `input`, and finds the checksums that are right in it, or wrong at a known test.
    pub fn learn(&mut self, inspector: &mut dyn Inspector, input: &[u8]) -> Result<FullRun> {
        let mut path = trace_path(inspector, input, Until::End)?;
        let comparisons = inspector.comparisons(input)?;
        let mut checksums = Checksums::default();
        let mut checks: Vec<(Check, Option<Field>)> = Vec::new();
        // A search for a value, such as in a hash table, fails before it passes. A test does not.
        let searches: FxHashSet<(Address, Address)> = (path.tests.iter())
            .filter(|test| !test.passed(&path.exprs))
            .map(|test| &path.constraints[test.constraint])
            .map(|constraint| (constraint.address, constraint.caller))
            .collect();
        for test in &path.tests {
            let constraint = &path.constraints[test.constraint];
            let branch = (constraint.address, constraint.caller);
            if searches.contains(&branch) && !self.failures.contains_key(&branch) {
                continue;
            }
            let fields: Vec<_> =
                test.checks.iter().map(|c| Field::of(&mut path.exprs, c.stored)).collect();
            let mut pairs = test.checks.iter().zip(&fields);
            if pairs.any(|(check, field)| is_count(&path, check.stored, field.as_ref())) {
                continue;
            }
            // Which branch of `memcmp` decides depends on where its arguments lie.
            self.failures.entry(branch).or_default();
            let watch = Watch::for_test(&path, test, &fields, &comparisons);
            checksums.needs_trace |= watch.is_none();
            checksums.watches.extend(watch.filter(|watch| !checksums.watches.contains(watch)));
            checks.extend(test.checks.iter().copied().zip(fields));
        }
        checks.dedup();
        let watched = checksums.watches.len();
        self.finder.find(
            &mut |it| Ok(inspector.comparisons(it)?),
            input,
            &comparisons,
            &mut checksums.watches,
        )?;
        let found_by_experiment = checksums.watches.len() - watched;
        checksums.count = checks.len() + found_by_experiment;
        // A comparison in pieces ends at the first that is wrong, and the trace lacks the others.
        let is_partial =
            checksums.needs_trace && checks.iter().any(|(check, _)| !check.passed(&path.exprs));
        if found_by_experiment == 0 && !is_partial {
            checksums.formulas = Formulas::new(&path, checks);
        }
        Ok(FullRun { path, checksums, flips_left: None })
    }

    /// Repairs a changed copy of the sample whose path and checksums these are, in the fastest way.
    pub fn repair(
        &mut self,
        inspector: &mut dyn Inspector,
        FullRun { path, checksums, .. }: &FullRun,
        input: &mut Vec<u8>,
    ) -> Result<()> {
        if checksums.count == 0 {
            return Ok(());
        }
        let formulas =
            checksums.formulas.as_ref().filter(|formulas| formulas.apply_to(path, input));
        if let Some(formulas) = formulas {
            formulas.repair(&path.exprs, input);
            if checksums.needs_trace || !formulas.needs_check() {
                return Ok(());
            }
        }
        if !checksums.watches.is_empty() {
            let sample_length = path.exprs.traced_input().len();
            let changed = watch::repair(
                &mut |it| Ok(inspector.comparisons(it)?),
                &checksums.watches,
                sample_length,
                input,
            )?;
            if let Some(formulas) = formulas {
                formulas.note_check(changed);
            }
        }
        let idle = &checksums.idle_traces;
        if checksums.needs_trace && idle.get() < MAX_IDLE_TRACES {
            let before = input.clone();
            self.repair_by_trace(inspector, input)?;
            idle.set(if *input == before { idle.get() + 1 } else { 0 });
        }
        Ok(())
    }

    /// Repairs any input, with a trace for each test that it fails.
    pub fn repair_by_trace(
        &mut self,
        inspector: &mut dyn Inspector,
        input: &mut Vec<u8>,
    ) -> Result<()> {
        let mut attempts: Vec<(Address, Vec<u64>)> = Vec::new();
        let mut nodes = 0;
        for _ in 0..MAX_TRACES {
            let open = self.failures.iter().filter(|&(_, &failures)| failures < MAX_FAILURES);
            let open: Vec<Address> =
                open.flat_map(|(&(branch, caller), _)| [branch, caller]).collect();
            if open.is_empty() || nodes > MAX_TRACED_NODES || inscio_effort::is_overdue() {
                break;
            }
            let mut path = trace_path(inspector, input, Until::FailedTest(&open))?;
            nodes += path.exprs.size();
            let Some(test) = path.tests.last().filter(|_| path.has_arrived).cloned() else { break };
            let Constraint { address, caller, .. } = path.constraints[test.constraint];
            let attempt =
                (address, test.checks.iter().map(|c| path.exprs.value(c.stored)).collect());
            let output = if attempts.contains(&attempt) {
                None
            } else {
                pass_checks(inspector, &mut path, &test.checks, &mut repair_budget())?
            };
            attempts.push(attempt);
            for (known, failures) in &mut self.failures {
                if known.0 == address || known.1 == caller {
                    *failures = if output.is_some() { 0 } else { failures.saturating_add(1) };
                }
            }
            let Some(output) = output else { break };
            *input = output;
        }
        Ok(())
    }
}

/// Whether the program goes on to work with a stored value, as with a count that must equal a sum
/// of others. A checksum is only compared, and is seldom small.
fn is_count(path: &Path, stored: Expr, field: Option<&Field>) -> bool {
    let Some(last) = path.exprs.support(stored).span().last() else { return false };
    let uses = (0..path.constraints.len()).filter(|&index| {
        let bytes = path.exprs.support(path.constraints[index].expr);
        // A decoder tests each character of an encoded field.
        let is_character_test = field.is_none() && bytes.count() <= 1;
        bytes.meets(Support::of_byte(last)) && path.is_narrow(index) && !is_character_test
    });
    let is_small =
        field.is_none() && path.exprs.width(stored) > 8 && path.exprs.value(stored) <= 0xff;
    is_small || (!field.is_some_and(Field::is_text) && uses.count() > MAX_FIELD_USES)
}

/// The traced input, changed so that each stored value is the one computed for it.
pub(crate) fn pass_checks(
    inspector: &mut dyn Inspector,
    path: &mut Path,
    checks: &[Check],
    budget: &mut Budget,
) -> Result<Option<Vec<u8>>> {
    let mut input = path.exprs.traced_input().to_vec();
    let mut encoded = Vec::new();
    for &check in checks {
        let computed = path.exprs.value(check.computed);
        match Field::of(&mut path.exprs, check.stored) {
            Some(field) => drop(field.write(&mut input, computed)),
            None if path.exprs.is_constant(check.stored) => {
                let goals = path.goals_near(&[check.computed], path.constraints.len(), PATH_WEIGHT);
                balance(&path.exprs, check, goals, &mut input, budget);
            }
            None => encoded.push(Goal::hard(check.stored, computed)),
        }
    }
    if !encoded.is_empty() {
        let inversion = decoding::invert(path, &input, &encoded, decoding::Priority::Data, budget);
        let rewritten = decoding::rewrite(inspector, path, &encoded, inversion.as_ref().ok())?;
        input = rewritten.or(inversion.ok().map(|found| found.input)).unwrap_or(input);
    }
    Ok((input != path.exprs.traced_input()).then_some(input))
}

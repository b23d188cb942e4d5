//! Repair from the operands of comparisons, which costs a run but no trace.
//!
//! A [`Watch`] is a comparison instruction that is known to test a checksum. When a mutant fails
//! it, one operand is the stored value and the other the right one. The repair looks for the stored
//! value in the mutant, near where the sample had its field, and writes the right one over it. That
//! is RedQueen's input-to-state replacement, for these comparisons alone.

use std::ops::Range;

use inscio_address::Address;
use inscio_engine::{Comparison, Inspector, Operands};
use inscio_solver::{ChecksumTest, Path};
use rustc_hash::{FxHashMap, FxHashSet};

use super::field::{Field, NumberFormat};
use crate::Result;

/// How far before its branch a comparison may lie.
const MAX_BRANCH_DISTANCE: u64 = 48;
/// Values up to this turn up in other comparisons by chance, so they count only near the branch.
const MAX_CHANCE_VALUE: u64 = 0xffff;
/// A field that is compared with this many new values during an experiment is a checksum.
const MIN_OTHER_VALUES: usize = 3;
/// In how many experiments a comparison takes part before it is taken to be no checksum test.
const MAX_EXPERIMENTS: u8 = 2;
/// How many changed inputs one experiment runs.
const RUNS_PER_EXPERIMENT: usize = 8;
/// How many runs one repair may take. Each repairs at least the first checksum that is wrong.
const MAX_REPAIR_RUNS: usize = 24;

/// A comparison that shows a checksum's stored and computed values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Watch {
    address: Address,
    kind: FieldKind,
    /// Where the sample has the field.
    pub place: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FieldKind {
    Number(NumberFormat),
    /// The arguments of a call such as `memcmp` start with the field.
    Bytes,
}

impl Watch {
    /// The comparison that shows `test`, whose checks have these `fields`, among those of its run.
    pub fn for_test(
        path: &Path,
        test: &ChecksumTest,
        fields: &[Option<Field>],
        comparisons: &[Comparison],
    ) -> Option<Self> {
        let fields: Vec<&Field> = fields.iter().map(Option::as_ref).collect::<Option<_>>()?;
        let (exprs, branch) = (&path.exprs, path.constraints[test.constraint].address);
        let input = exprs.traced_input();
        if let [field] = fields[..] {
            let unlike = (!test.passed(exprs)).then(|| exprs.value(test.checks[0].computed));
            if let Some(watch) = Self::for_field(comparisons, input, branch, field, unlike) {
                return Some(watch);
            }
        }
        let start = fields.iter().map(|field| field.place.start).min()?;
        let end = fields.iter().map(|field| field.place.end).max()?;
        Self::for_bytes(comparisons, input, start..end)
    }

    /// The comparison behind a branch that has found `field` right, or else `unlike` this value.
    fn for_field(
        comparisons: &[Comparison],
        input: &[u8],
        branch: Address,
        field: &Field,
        unlike: Option<u64>,
    ) -> Option<Self> {
        let watch = |comparison: &Comparison| {
            let Operands::Integers { values: [a, b], .. } = comparison.operands else {
                return None;
            };
            let (a, b) = if unlike == Some(a) { (b, a) } else { (a, b) };
            let is_near = branch - comparison.address <= MAX_BRANCH_DISTANCE;
            let is_plausible = b == unlike.unwrap_or(a) && (is_near || a > MAX_CHANCE_VALUE);
            (is_plausible && field.format.holds(&input[field.place.clone()], a)).then(|| Self {
                address: comparison.address,
                kind: FieldKind::Number(field.format),
                place: field.place.clone(),
            })
        };
        comparisons.iter().filter_map(watch).min_by_key(|watch| branch - watch.address)
    }

    /// The call that was given two copies of the bytes at `place`.
    fn for_bytes(comparisons: &[Comparison], input: &[u8], place: Range<usize>) -> Option<Self> {
        let bytes = input.get(place.clone()).filter(|bytes| bytes.len() > 1)?;
        let call = comparisons.iter().find(|comparison| match &comparison.operands {
            Operands::Bytes(sides) => sides.iter().all(|side| side.starts_with(bytes)),
            _ => false,
        })?;
        Some(Self { address: call.address, kind: FieldKind::Bytes, place })
    }

    /// How far `start` is from where a mutant of `length` bytes should have the field. A field
    /// either stays put or moves with the input's end. The flag breaks ties: it is false if the
    /// field has kept its distance from the end of the sample that it lay nearer to.
    fn distance(&self, start: usize, sample_length: usize, length: usize) -> (usize, bool) {
        let moved = (self.place.start + length).saturating_sub(sample_length);
        let is_late = 2 * self.place.start >= sample_length;
        (start.abs_diff(self.place.start), is_late).min((start.abs_diff(moved), !is_late))
    }

    /// Where `input` holds one side of a failed comparison, and the other side.
    fn mismatches(&self, input: &[u8], operands: &Operands) -> Vec<(Range<usize>, Fix)> {
        let mut found = Vec::new();
        match (operands, self.kind) {
            (&Operands::Integers { values: [a, b], .. }, FieldKind::Number(format)) if a != b => {
                for (stored, computed) in [(a, b), (b, a)] {
                    let places = format.find(input, stored).into_iter();
                    found.extend(places.map(|place| (place, Fix::Number(format, computed))));
                }
            }
            (Operands::Bytes([a, b]), FieldKind::Bytes) => {
                let [a, b] = [a, b].map(|side| side.get(..self.place.len()));
                let Some((a, b)) = a.zip(b).filter(|(a, b)| a != b) else { return found };
                for (stored, computed) in [(a, b), (b, a)] {
                    let places =
                        memchr::memmem::find_iter(input, stored).map(|at| at..at + stored.len());
                    found.extend(places.map(|place| (place, Fix::Bytes(computed.to_vec()))));
                }
            }
            _ => {}
        }
        found
    }
}

enum Fix {
    Number(NumberFormat, u64),
    Bytes(Vec<u8>),
}

/// Makes the watched comparisons pass, for a changed copy of a sample of `sample_length` bytes.
/// Says whether any had failed.
pub(super) fn repair(
    inspector: &mut dyn Inspector,
    watches: &[Watch],
    sample_length: usize,
    input: &mut Vec<u8>,
) -> Result<bool> {
    let mut repaired = FxHashSet::default();
    for _ in 0..MAX_REPAIR_RUNS {
        let mut changed = false;
        for comparison in inspector.comparisons(input)? {
            let here = || watches.iter().filter(|watch| watch.address == comparison.address);
            let Some(watch) = here().next() else { continue };
            let distance = |place: &Range<usize>| {
                here().map(|watch| watch.distance(place.start, sample_length, input.len())).min()
            };
            let mismatches = watch.mismatches(input, &comparison.operands);
            let nearest = mismatches.into_iter().min_by_key(|(place, _)| distance(place));
            // The same mismatch again shows that the bytes changed were not the field.
            let Some((place, fix)) = nearest.filter(|_| repaired.insert(comparison)) else {
                continue;
            };
            match fix {
                Fix::Number(format, value) => changed |= format.write(input, place, value),
                Fix::Bytes(bytes) => {
                    input[place].copy_from_slice(&bytes);
                    changed = true;
                }
            }
        }
        if !changed || watches.len() == 1 {
            break;
        }
    }
    Ok(!repaired.is_empty())
}

/// Finds checksum tests by experiment, where the trace shows no flow of data: in a CRC worked out
/// with a branch for each bit, or in an input too long to trace.
#[derive(Debug, Default)]
pub(super) struct TestFinder {
    found: FxHashSet<Address>,
    experiments: FxHashMap<Address, u8>,
}

/// A comparison that found a number in the input equal to another.
struct Suspect {
    watch: Watch,
    stored: u64,
    /// What the number was compared with once the input was changed elsewhere.
    others: FxHashSet<u64>,
}

impl TestFinder {
    /// Adds the comparisons of a field with a value that changes whenever the data does.
    pub fn find(
        &mut self,
        inspector: &mut dyn Inspector,
        input: &[u8],
        comparisons: &[Comparison],
        watches: &mut Vec<Watch>,
    ) -> Result<()> {
        let mut suspects: Vec<Suspect> = Vec::new();
        for comparison in comparisons {
            let Operands::Integers { size, values: [value, other] } = comparison.operands else {
                continue;
            };
            let address = comparison.address;
            let is_open = self.found.contains(&address)
                || self.experiments.get(&address) < Some(&MAX_EXPERIMENTS);
            let is_watched = || watches.iter().any(|watch| watch.address == address);
            if value != other || value == 0 || !is_open || is_watched() {
                continue;
            }
            let only_place = |format: NumberFormat| {
                let [place] = format.find(input, value).try_into().ok()?;
                Some(Watch { address, kind: FieldKind::Number(format), place })
            };
            let watch = NumberFormat::all(size.into())
                .filter(|format| format.is_filled_by(value))
                .find_map(only_place);
            let others = FxHashSet::default();
            suspects.extend(watch.map(|watch| Suspect { watch, stored: value, others }));
        }
        if suspects.iter().any(|suspect| !self.found.contains(&suspect.watch.address)) {
            for part in 0..RUNS_PER_EXPERIMENT {
                // The input is cut into equal parts, and a bit is flipped in the middle of one.
                let mut changed = input.to_vec();
                changed[(2 * part + 1) * input.len() / (2 * RUNS_PER_EXPERIMENT)] ^= 1;
                for comparison in inspector.comparisons(&changed)? {
                    note(&mut suspects, &comparison, comparisons, &changed);
                }
            }
            for address in FxHashSet::from_iter(suspects.iter().map(|it| it.watch.address)) {
                *self.experiments.entry(address).or_default() += 1;
            }
        }
        let varying = suspects.iter().filter(|suspect| suspect.others.len() >= MIN_OTHER_VALUES);
        self.found.extend(varying.map(|suspect| suspect.watch.address));
        let suspects = suspects.into_iter().map(|suspect| suspect.watch);
        watches.extend(suspects.filter(|watch| self.found.contains(&watch.address)));
        Ok(())
    }
}

/// Notes a new value that a suspect's field was compared with, unless the input holds that too.
fn note(suspects: &mut [Suspect], comparison: &Comparison, before: &[Comparison], input: &[u8]) {
    let Operands::Integers { values: [a, b], .. } = comparison.operands else { return };
    for Suspect { watch, stored, others } in suspects {
        let other = if a == *stored { b } else { a };
        if watch.address == comparison.address
            && (a == *stored) != (b == *stored)
            && let FieldKind::Number(format) = watch.kind
            && format.find(input, other).is_empty()
            && !before.contains(comparison)
        {
            others.insert(other);
        }
    }
}

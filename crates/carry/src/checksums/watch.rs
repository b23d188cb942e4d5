//! Repair from the operands of comparisons, which costs a run but no trace.
//!
//! A [`Watch`] is a comparison instruction that is known to test a checksum. When a mutant fails
//! it, one operand is the stored value and the other the right one. The repair looks for the stored
//! value in the mutant, near where the sample had its field, and writes the right one over it. That
//! is RedQueen's input-to-state replacement, for these comparisons alone.

use std::ops::Range;

use inscio_address::Address;
use inscio_engine::{Comparison, Operands};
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
/// It takes so many even if it is overdue.
const MIN_REPAIR_RUNS: usize = 3;

/// The search for fields goes through at most so many bytes: the input's, for each comparison.
const MAX_SEARCHED_BYTES: usize = 64 << 20;
/// A digest that a call is given two copies of has at least so many bytes.
const MIN_DIGEST: usize = 4;

/// Runs an input, and gives its comparisons.
pub(super) type Compare<'a> = dyn FnMut(&[u8]) -> Result<Vec<Comparison>> + 'a;

/// The checksums of some bytes that experiments show, where no trace of them can be had.
#[derive(Clone, Debug, Default)]
pub struct WatchedChecksums {
    watches: Vec<Watch>,
    length: usize,
}

impl WatchedChecksums {
    /// Those that are right in `bytes`. `compare` gives the comparisons of a run in which the program gets such bytes.
    pub fn find(bytes: &[u8], compare: &mut Compare) -> Result<Self> {
        /// A digest may be compared in pieces, of which each shows only once those before it are right.
        const MAX_ROUNDS: usize = 4;
        let (mut found, comparisons) =
            (Self { watches: Vec::new(), length: bytes.len() }, compare(bytes)?);
        for _ in 0..MAX_ROUNDS {
            let (mut watches, known) = (found.watches.clone(), found.watches.len());
            let mut repair_and_compare = |changed: &[u8]| {
                let mut changed = changed.to_vec();
                found.repair(&mut changed, compare).and_then(|()| compare(&changed))
            };
            TestFinder::default().find(
                &mut repair_and_compare,
                bytes,
                &comparisons,
                &mut watches,
            )?;
            found.watches = watches;
            if found.watches.len() == known {
                break;
            }
        }
        Ok(found)
    }

    /// Leaves out those whose fields start in `range`.
    pub fn without(mut self, range: Range<usize>) -> Self {
        self.watches.retain(|watch| !range.contains(&watch.place.start));
        self
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.watches.is_empty()
    }

    /// Makes them right in `changed`, which takes a run or more if there are any.
    pub fn repair(&self, changed: &mut Vec<u8>, compare: &mut Compare) -> Result<()> {
        if !self.is_empty() {
            repair(compare, &self.watches, self.length, changed)?;
        }
        Ok(())
    }
}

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
    compare: &mut Compare,
    watches: &[Watch],
    sample_length: usize,
    input: &mut Vec<u8>,
) -> Result<bool> {
    let mut repaired = FxHashSet::default();
    for round in 1..=MAX_REPAIR_RUNS {
        let mut changed = false;
        for comparison in compare(input)? {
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
        if !changed || watches.len() == 1 || round >= MIN_REPAIR_RUNS && inscio_effort::is_overdue()
        {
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

/// A comparison that found a number in the input equal to another, or a call that got two copies of some of its bytes.
struct Suspect {
    watch: Watch,
    stored: Vec<u8>,
    /// What that was compared with once the input was changed elsewhere.
    others: FxHashSet<Vec<u8>>,
}

impl Suspect {
    /// The suspect that a comparison of equal values is, if `input` holds them in one place.
    fn of(Comparison { address, operands }: &Comparison, input: &[u8]) -> Option<Self> {
        let (kind, place) = match *operands {
            Operands::Integers { size, values: [value, _] } => NumberFormat::all(size.into())
                .filter(|format| format.is_filled_by(value))
                .find_map(|format| {
                    let [place] = format.find(input, value).try_into().ok()?;
                    Some((FieldKind::Number(format), place))
                })?,
            Operands::Bytes([ref first, ref second]) => {
                let same = &first[..first.iter().zip(second).take_while(|(a, b)| a == b).count()];
                let is_varied =
                    || FxHashSet::from_iter(same).len() > MIN_DIGEST.max(same.len()) / 3;
                let same = Some(same).filter(|it| it.len() >= MIN_DIGEST && is_varied())?;
                let [start] = Vec::from_iter(memchr::memmem::find_iter(input, same).take(2))
                    .try_into()
                    .ok()?;
                (FieldKind::Bytes, start..start + same.len())
            }
        };
        let stored = input[place.clone()].to_vec();
        Some(Self {
            watch: Watch { address: *address, kind, place },
            stored,
            others: FxHashSet::default(),
        })
    }

    /// Notes what a comparison with these `operands` has for its field, in a run of `input`, unless that holds it too.
    fn note(&mut self, operands: &Operands, input: &[u8]) {
        let sides = match (operands, self.watch.kind) {
            (Operands::Integers { values, .. }, FieldKind::Number(format)) => {
                values.map(|value| (format.holds(&self.stored, value), format.encode(value)))
            }
            (Operands::Bytes(sides), FieldKind::Bytes) => sides.each_ref().map(|side| {
                (side.starts_with(&self.stored), side.get(..self.stored.len()).map(<[u8]>::to_vec))
            }),
            _ => return,
        };
        if let [(true, _), (false, Some(other))] | [(false, Some(other)), (true, _)] = sides
            && memchr::memmem::find(input, &other).is_none()
        {
            self.others.insert(other);
        }
    }
}

impl TestFinder {
    /// Adds the comparisons of a field with a value that changes whenever the data does.
    pub fn find(
        &mut self,
        compare: &mut Compare,
        input: &[u8],
        comparisons: &[Comparison],
        watches: &mut Vec<Watch>,
    ) -> Result<()> {
        let mut suspects: Vec<Suspect> = Vec::new();
        let mut searches = 0..MAX_SEARCHED_BYTES / input.len().max(1);
        // A test of a long input comes late in its run.
        for comparison in comparisons.iter().rev() {
            let address = comparison.address;
            let is_open = self.found.contains(&address)
                || self.experiments.get(&address) < Some(&MAX_EXPERIMENTS);
            let is_watched = || watches.iter().any(|watch| watch.address == address);
            if is_equal(&comparison.operands)
                && is_open
                && !is_watched()
                && searches.next().is_some()
            {
                suspects.extend(Suspect::of(comparison, input));
            }
        }
        if suspects.iter().any(|suspect| !self.found.contains(&suspect.watch.address)) {
            let (before, mut by_address) =
                (FxHashSet::from_iter(comparisons), FxHashMap::<_, Vec<_>>::default());
            suspects
                .iter_mut()
                .for_each(|it| by_address.entry(it.watch.address).or_default().push(it));
            let parts =
                (0..RUNS_PER_EXPERIMENT).step_by(2).chain((1..RUNS_PER_EXPERIMENT).step_by(2));
            let is_in_time =
                |&(done, _): &(usize, _)| done <= MIN_OTHER_VALUES || !inscio_effort::is_overdue();
            for (_, part) in parts.enumerate().take_while(is_in_time) {
                // The input is cut into equal parts, and a bit is flipped in the middle of one.
                let mut changed = input.to_vec();
                changed[(2 * part + 1) * input.len() / (2 * RUNS_PER_EXPERIMENT)] ^= 1;
                for comparison in compare(&changed)? {
                    let Some(suspects) = by_address.get_mut(&comparison.address) else { continue };
                    if !before.contains(&comparison) {
                        suspects.iter_mut().for_each(|it| it.note(&comparison.operands, &changed));
                    }
                }
            }
            for address in by_address.into_keys() {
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

/// Whether a comparison may have found a field right.
fn is_equal(operands: &Operands) -> bool {
    match operands {
        Operands::Integers { values: [a, b], .. } => a == b && *a != 0,
        Operands::Bytes([a, b]) => {
            a.len() >= MIN_DIGEST && a.get(..MIN_DIGEST) == b.get(..MIN_DIGEST)
        }
    }
}

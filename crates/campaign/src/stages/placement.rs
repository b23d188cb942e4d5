//! Edits for comparisons and switches, at the input bytes that taint shows them to read.

use std::ops::Range;

use inscio_taint::{Comparison, MarkedByte, Operand, Relation, Taint};

use super::compare::Backoff;
use crate::edits::{Edit, encode, integer_rewrites, length_edit};
use crate::random::Random;

/// A value made of more bytes than this is no field, but a sum or a hash.
const MAX_FIELD_LENGTH: usize = 24;
/// Bytes of one value that lie further apart are not edited together.
const MAX_SPREAD: usize = 256;

/// The edits of `input` for the comparisons and jumps of its `taint`, the latest first.
pub(super) fn edits(
    taint: &Taint,
    input: &[u8],
    backoff: &mut Backoff,
    random: &mut Random,
) -> Vec<Edit> {
    let mut placer = Placer { taint, input, edits: Vec::new() };
    // A comparison of vectors comes as one for each eight bytes.
    let executions =
        taint.comparisons.chunk_by(|a, b| (a.address, a.occurrence) == (b.address, b.occurrence));
    for execution in executions.rev() {
        let Comparison { address, relation, operands, .. } = &execution[0];
        for side in [0, 1] {
            let (have, want) = (&operands[side], &operands[1 - side]);
            if have.bytes.iter().all(|byte| byte.marks.is_empty())
                || !backoff.allows(*address, want.value, random)
            {
                continue;
            }
            let before = placer.edits.len();
            match relation {
                Relation::Lanes => placer.lanes(execution, side),
                Relation::CommonBits => {
                    placer.value(have, &[have.value | want.value, have.value & !want.value])
                }
                _ => placer.number(have, want.value),
            }
            backoff.record(*address, want.value, placer.edits.len() > before);
        }
    }
    for jump in taint.jumps.iter().rev() {
        let chosen_by =
            taint.input_of(&[MarkedByte { marks: jump.marks, ..MarkedByte::default() }]);
        // Earlier bytes only decided where the selector lies.
        let last = chosen_by.address.last().or(chosen_by.value.last());
        if let Some(field) = last.filter(|_| backoff.allows(jump.address, 0, random)) {
            backoff.record(jump.address, 0, true);
            placer.switch(field.start as usize..field.end as usize);
        }
    }
    placer.edits
}

/// The input bytes that `operand` was computed from, if they are few and adjacent.
pub(super) fn field(taint: &Taint, operand: &Operand) -> Option<Range<usize>> {
    let sources = taint.input_of(&operand.bytes);
    // Digits and classes of characters often go through a table.
    let ranges = if sources.value.is_empty() { &sources.address } else { &sources.value };
    let range = ranges.first()?.start as usize..ranges.last()?.end as usize;
    (range.len() <= MAX_FIELD_LENGTH).then_some(range)
}

struct Placer<'a> {
    taint: &'a Taint,
    input: &'a [u8],
    edits: Vec<Edit>,
}

impl Placer<'_> {
    /// Makes `have` equal to `want`, and just above and below it.
    fn number(&mut self, have: &Operand, want: u64) {
        self.value(have, &[want, want.wrapping_add(1), want.wrapping_sub(1)]);
        // A length field against what is left of the input: the input can grow to fit it.
        if have.value > want {
            self.edits.extend(length_edit(self.input, want, have.value));
        }
    }

    fn value(&mut self, have: &Operand, wanted: &[u64]) {
        let mut marked = have.bytes.iter().filter(|byte| !byte.marks.is_empty());
        if marked.all(|byte| byte.is_copy) {
            return wanted
                .iter()
                .for_each(|want| self.copy(have.bytes.iter().zip(want.to_le_bytes())));
        }
        let Some(field) = field(self.taint, have).filter(|field| field.end <= self.input.len())
        else {
            return;
        };
        for &want in wanted {
            self.arithmetic(field.clone(), have.value, want);
        }
        // As text, with a sign or a prefix that left no marking.
        let start = field.start.saturating_sub(1);
        for rewrite in integer_rewrites(have.bytes.len().min(8), have.value, wanted[0]) {
            let places = rewrite.places(&self.input[start..field.end]);
            self.edits.extend(places.take(2).flat_map(|at| rewrite.at(self.input, start + at)));
        }
    }

    /// Writes each wanted byte where the byte beside it was copied from, in whatever order.
    fn copy<'b>(&mut self, bytes: impl Iterator<Item = (&'b MarkedByte, u8)>) {
        let placed =
            bytes.filter_map(|(byte, wanted)| Some((self.taint.copy_of(byte)? as usize, wanted)));
        let placed: Vec<_> = placed.filter(|&(at, _)| at < self.input.len()).collect();
        let offsets = || placed.iter().map(|&(at, _)| at);
        let Some((first, last)) = offsets().min().zip(offsets().max()) else { return };
        if last - first < MAX_SPREAD {
            let mut bytes = self.input[first..=last].to_vec();
            placed.iter().for_each(|&(at, wanted)| bytes[at - first] = wanted);
            self.edits.push(Edit::overwrite(self.input, first, &bytes));
        }
    }

    /// For a value that is `field` with a constant added, subtracted from or mixed in.
    fn arithmetic(&mut self, field: Range<usize>, have: u64, want: u64) {
        let (bytes, step) = (&self.input[field.clone()], want.wrapping_sub(have));
        if bytes.len() > 8 {
            return;
        }
        let join = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
        for (old, is_big_endian) in
            [(bytes.iter().rev().fold(0, join), false), (bytes.iter().fold(0, join), true)]
        {
            for new in [old.wrapping_add(step), old.wrapping_sub(step), old ^ have ^ want] {
                let encoded = encode(new, bytes.len(), is_big_endian);
                self.edits.push(Edit::overwrite(self.input, field.start, &encoded));
            }
        }
    }

    /// As `memcmp` and `strcmp` compare. How many of the lanes count is not known.
    fn lanes(&mut self, execution: &[Comparison], side: usize) {
        let bytes =
            |side: usize| execution.iter().flat_map(move |lanes| &lanes.operands[side].bytes);
        let wanted = || bytes(1 - side).map(|byte| byte.value);
        let word = wanted().take_while(|&byte| byte != 0).count();
        for length in [word + 1, word, 4, 8, 16, usize::MAX] {
            self.copy(bytes(side).zip(wanted()).take(length));
        }
    }

    /// Every value of the byte at either end of `field`, one of which is its lowest.
    fn switch(&mut self, field: Range<usize>) {
        let first = if field.len() <= 8 { field.start } else { field.end - 1 };
        for at in [first, field.end - 1].into_iter().filter(|&at| at < self.input.len()) {
            self.edits.extend((0..=255).map(|byte| Edit::overwrite(self.input, at, &[byte])));
        }
    }
}

//! The bytes of an input that a gate's comparison depends on.

use std::ops::Range;

use inscio_address::Address;
use inscio_taint::{Comparison, Input, Operand, Taint};

use super::Gate;

const MAX_NAMED_RANGES: usize = 4;
/// A value that depends on more bytes than a register holds is computed, and is not a field of the input.
const MAX_FIELD_BYTES: u64 = 8;
/// A comparison of memory that more bytes reach than this is one of digests.
const MAX_TOKEN_BYTES: u64 = 64;
/// A smaller constant is a count or a state, and no hash.
const MIN_HASH: u64 = 1 << 16;

pub(crate) struct GateBytes {
    /// The input's label.
    pub input: String,
    pub bytes: Vec<Range<u64>>,
    /// False if they only chose where its operands were loaded from.
    pub is_direct: bool,
    /// Whether it tests a value that is computed from many bytes against a field or a constant.
    pub is_checksum: bool,
}

impl GateBytes {
    /// For the `gate` at `address`; `None` if no marked data has reached it.
    pub(super) fn new(input: String, gate: &Gate, address: Address, taint: &Taint) -> Option<Self> {
        let reaching = &taint.instructions.iter().find(|it| it.address() == address)?.input;
        let mut comparisons = taint.comparisons.iter().filter(|it| it.address == address);
        let compares_memory =
            gate.callee.as_ref().is_some_and(|it| it.contains("memcmp") || it.contains("bcmp"));
        let is_digest =
            |it: &Comparison| compares_memory && width(&it.operands[0], taint) > MAX_TOKEN_BYTES;
        let is_checksum =
            gate.tests_equality && comparisons.any(|it| is_digest(it) || has_checksum(it, taint));
        let is_direct = !reaching.value.is_empty();
        let bytes = if is_direct { &reaching.value } else { &reaching.address }.clone();
        Some(Self { input, bytes, is_direct, is_checksum })
    }

    /// For a gate that no byte of `input` reaches.
    pub(super) fn none(input: String) -> Self {
        Self { input, bytes: Vec::new(), is_direct: false, is_checksum: false }
    }

    /// As in "bytes 0..4, 7 of sample.png". It is not escaped.
    pub fn describe(&self) -> String {
        let ranges = self.bytes.iter().take(MAX_NAMED_RANGES).map(|range| match range.end - 1 {
            last if last == range.start => last.to_string(),
            _ => format!("{range:?}"),
        });
        let more = (self.bytes.len() > MAX_NAMED_RANGES).then(|| "…".to_owned());
        let is_one = matches!(&self.bytes[..], [only] if only.end - only.start == 1);
        let ranges = ranges.chain(more).collect::<Vec<_>>().join(", ");
        format!("{} {ranges} of {}", if is_one { "byte" } else { "bytes" }, self.input)
    }
}

fn has_checksum(comparison: &Comparison, taint: &Taint) -> bool {
    let is_stored = |it: &Operand| match width(it, taint) {
        0 => it.value >= MIN_HASH && it.value.wrapping_neg() as u32 >= MIN_HASH as u32,
        _ => it.bytes.iter().any(|byte| taint.copy_of(byte).is_some()),
    };
    let [one, other] = &comparison.operands;
    let mut ways = [(one, other), (other, one)].into_iter();
    ways.any(|(stored, computed)| is_stored(stored) && width(computed, taint) > MAX_FIELD_BYTES)
}

/// How many input bytes `operand` depends on, itself or through look-ups.
fn width(operand: &Operand, taint: &Taint) -> u64 {
    let Input { value, address, .. } = taint.input_of(&operand.bytes);
    let count = |ranges: &[Range<u64>]| ranges.iter().map(|it| it.end - it.start).sum::<u64>();
    count(&value).max(count(&address))
}

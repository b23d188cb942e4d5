//! The instructions around a place in a module.

use iced_x86::Instruction;
use inscio_address::{FileAddress, Location};
use inscio_binary::Listing;
use serde::Serialize;

use crate::Symbolizer;

/// How many instructions are shown before the marked one, and after it.
const BEFORE: usize = 6;
const AFTER: usize = 3;

pub(super) const MAX_INSTRUCTION_LENGTH: usize = 15;

/// One instruction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Line {
    /// Its module and address.
    #[serde(flatten)]
    pub location: Location,
    /// In Intel's syntax, with the function or the string that it refers to.
    pub text: String,
    /// Whether it is the one that faulted, or the call that did not return.
    pub is_marked: bool,
}

/// The code around the instruction at `place` or, if `is_return`, around the call that ends there.
pub(super) fn around(symbolizer: &Symbolizer, place: &Location, is_return: bool) -> Vec<Line> {
    let lines = with_code(symbolizer, place, is_return, |listing, instructions, marked| {
        let line = |(index, instruction): (usize, &Instruction)| Line {
            location: Location { address: FileAddress(instruction.ip()), ..place.clone() },
            text: listing.text(instruction),
            is_marked: index == marked,
        };
        let shown = instructions.iter().enumerate().take(marked + 1 + AFTER);
        shown.skip(marked.saturating_sub(BEFORE)).map(line).collect()
    });
    lines.unwrap_or_default()
}

/// The instruction at `place`.
pub(super) fn instruction_at(symbolizer: &Symbolizer, place: &Location) -> Option<Instruction> {
    with_code(symbolizer, place, false, |_, instructions, marked| instructions[marked])
}

/// The call that returns to `place`, and the name of the function that it goes to directly.
pub(super) fn call_before(
    symbolizer: &Symbolizer,
    place: &Location,
) -> Option<(Instruction, Option<String>)> {
    let found = with_code(symbolizer, place, true, |listing, instructions, marked| {
        let call = instructions[marked];
        (call, listing.referent(&call).map(|function| function.label().into_owned()))
    });
    found.filter(|(call, _)| call.is_call_near() || call.is_call_near_indirect())
}

/// Whether a function starts at `place`.
pub(super) fn is_entry(symbolizer: &Symbolizer, place: &Location) -> bool {
    let function = symbolizer.binary(&place.module).and_then(|it| it.function_at(place.address));
    function.is_some_and(|function| function.address == place.address)
}

/// Gives `work` the instructions from some way before `place` to some way after it, and the index
/// of the one that is meant.
fn with_code<T>(
    symbolizer: &Symbolizer,
    place: &Location,
    is_return: bool,
    work: impl FnOnce(&Listing, &[Instruction], usize) -> T,
) -> Option<T> {
    const USUAL_INSTRUCTION_LENGTH: usize = 5;
    const CONTEXT: u64 = (BEFORE * USUAL_INSTRUCTION_LENGTH) as u64;
    const MAX_STARTS: usize = 8;
    const MAX_DISTANCE: u64 = 1 << 16;
    let (binary, address) = (symbolizer.binary(&place.module)?, place.address);
    let within = FileAddress(address.0.checked_sub(is_return.into())?);
    // Decoding backwards is guesswork, but it is certain from the start of a block.
    let blocks = binary.function_at(within).into_iter().flat_map(|function| function.blocks());
    let mut starts: Vec<_> = blocks.map(|block| block.start).collect();
    starts.retain(|&start| start <= within && within - start < MAX_DISTANCE);
    starts.sort_by_key(|&start| (within - start < CONTEXT, (within - start).abs_diff(CONTEXT)));
    let end = address + ((AFTER + 1) * MAX_INSTRUCTION_LENGTH) as u64;
    let edge = |it: &Instruction| FileAddress(if is_return { it.next_ip() } else { it.ip() });
    let decode = |listing: &Listing| {
        let mut starts = starts.into_iter().take(MAX_STARTS).chain((!is_return).then_some(address));
        let (marked, instructions) = starts.find_map(|start| {
            let instructions: Vec<_> = listing.instructions(start..end).collect();
            Some((instructions.iter().position(|it| edge(it) == address)?, instructions))
        })?;
        Some(work(listing, &instructions, marked))
    };
    binary.with_listing(decode).ok()?
}

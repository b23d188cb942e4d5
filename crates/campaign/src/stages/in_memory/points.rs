//! Where in a function, and on which of its calls, data is mutated.

use inscio_engine::{Buffer, Layout, Site, Slot};
use inscio_taint::{BufferArgument, Call, Data, MarkedByte, Storage};

use crate::Mode;
use crate::random::Random;
use crate::stages::reach::{LoadedCode, Reach, ReachedFunction};

/// What the points need of a taint.
pub(super) const TAINT: inscio_taint::Options<'static> =
    inscio_taint::Options { calls: 4, readings: 2, ..inscio_taint::Options::TOTALS };

/// How many marked instructions inside a function are mutated at.
const INNER_POINTS: usize = 2;
/// Every run pays for each slot.
const MAX_SLOTS: usize = 64;

/// A moment in a run, and the data to change there.
pub(super) struct Point {
    pub function: String,
    /// As in `Focus::rank`.
    pub rank: Option<(usize, usize)>,
    pub site: Site,
    pub layout: Layout,
}

/// The points of `function` in `mode`: its entry first, then marked instructions inside it.
pub(super) fn of(
    reach: &Reach,
    function: &ReachedFunction,
    mode: Mode,
    random: &mut Random,
) -> Vec<Point> {
    let mut points = Vec::new();
    let mut add = |site, layout: Layout| {
        if !layout.slots.is_empty() || layout.buffer.is_some() {
            let layout = Layout { stop_at_input: true, ..layout };
            points.push(Point {
                function: function.label.clone(),
                rank: function.rank,
                site,
                layout,
            });
        }
    };
    let calls = || reach.taint.calls.iter().filter(|call| call.function == function.entry);
    let entry = |call: &Call| Site { address: call.function, occurrence: call.occurrence };
    if mode != Mode::InPlace {
        let with_buffers = calls().filter(|call| !buffers(call).is_empty());
        for call in choose_calls(with_buffers.collect(), random) {
            let buffers = buffers(call);
            let buffer = Some(*random.pick(&buffers));
            add(entry(call), Layout { buffer, undo_at_return: true, ..Layout::default() });
        }
    }
    if mode != Mode::Restore {
        for call in choose_calls(calls().collect(), random) {
            add(entry(call), Layout { slots: slots(&call.data, &reach.code), ..Layout::default() });
        }
        let inside = |address| reach.code.lies_in(address, function.entry);
        let marked = reach.taint.instructions.iter().filter(|marked| inside(marked.address()));
        let mut readings: Vec<_> = marked
            .flat_map(|marked| marked.readings.iter().map(|reading| (marked.address(), reading)))
            .collect();
        for _ in 0..INNER_POINTS.min(readings.len()) {
            let (address, reading) = readings.swap_remove(random.below(readings.len()));
            let site = Site { address, occurrence: reading.occurrence };
            add(site, Layout { slots: slots(&reading.data, &reach.code), ..Layout::default() });
        }
    }
    points
}

/// The call that reads the most marked data, and one other: from another caller if there is one.
fn choose_calls<'a>(mut calls: Vec<&'a Call>, random: &mut Random) -> Vec<&'a Call> {
    calls.sort_by_key(|call| call.data.iter().map(|data| data.bytes.len()).sum::<usize>());
    let Some(richest) = calls.pop() else { return calls };
    if calls.iter().any(|call| call.return_address != richest.return_address) {
        calls.retain(|call| call.return_address != richest.return_address);
    }
    [richest].into_iter().chain(calls.get(random.below(calls.len())).copied()).collect()
}

/// The arguments of `call` whose length the function is told, or finds by a zero at the end.
/// Any other buffer has a size that the function takes for granted.
fn buffers(call: &Call) -> Vec<Buffer> {
    let buffer = |argument: BufferArgument| {
        let BufferArgument { pointer, length, length_in, end_in } = argument;
        let terminated = length_in.is_none() && end_in.is_none();
        let length = if terminated { string_length(call, pointer)? } else { length };
        Some(Buffer { pointer, length, length_in, end_in, terminated })
    };
    call.buffers().into_iter().filter_map(buffer).collect()
}

/// The length of the marked text that the register `pointer` points to, if it does.
fn string_length(call: &Call, pointer: u8) -> Option<u32> {
    let start = Storage::Memory(inscio_address::Address(call.registers[usize::from(pointer)]));
    let bytes = &call.data.iter().find(|data| data.storage == start)?.bytes;
    let text = bytes.split(|byte| byte.value == 0).next()?;
    let is_text =
        |byte: &MarkedByte| !byte.value.is_ascii_control() || byte.value.is_ascii_whitespace();
    (text.len() >= 2 && text.iter().all(is_text)).then_some(text.len() as u32)
}

/// The slots for `data`, without pointers that the input only moved: a random one always crashes.
fn slots(data: &[Data], code: &LoadedCode) -> Vec<Slot> {
    let (word, is_pointer) = (code.width.word_size() as usize, |bytes| is_pointer(bytes, code));
    let mut slots = Vec::new();
    for Data { storage, bytes } in data {
        let length = bytes.len() as u8;
        match *storage {
            Storage::General { .. } | Storage::Vector { .. } if is_pointer(bytes) => {}
            Storage::General { index, offset } => {
                slots.push(Slot::General { index, offset, length })
            }
            Storage::Vector { index, offset } => slots.push(Slot::Vector { index, offset, length }),
            Storage::Memory(start) => {
                let mut from = 0;
                let words = (start.0.wrapping_neg() as usize % word..bytes.len()).step_by(word);
                for to in words.filter(|&at| is_pointer(&bytes[at..])).chain([bytes.len()]) {
                    if from < to {
                        let length = (to - from) as u32;
                        slots.push(Slot::Memory { address: start + from as u64, length });
                    }
                    from = to + word;
                }
            }
        }
    }
    slots.sort_by_key(|slot| std::cmp::Reverse(slot.length()));
    slots.truncate(MAX_SLOTS);
    slots
}

/// Whether `bytes` start with a computed value that looks like an address.
fn is_pointer(bytes: &[MarkedByte], code: &LoadedCode) -> bool {
    bytes.get(..code.width.word_size() as usize).is_some_and(|word| {
        let value = word.iter().rfold(0, |all, byte| all << 8 | u64::from(byte.value));
        code.looks_like_address(value) && !word.iter().all(|byte| byte.is_copy)
    })
}

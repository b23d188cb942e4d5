//! Taint tracking: the [`Domain`] whose shadow of a value is its markings.
//!
//! The replay calls [`Tracker`] for each read, operation and write that has a marked operand.
//! `transfer` works out an operation's markings. Each read is also noted for the report: in the
//! instruction's totals, in the running call's data, and now and then as a single execution.

use std::mem;
use std::num::NonZeroU8;

use inscio_address::Address;
use inscio_semantics::{CellKind, Operator, Relation, Transfer, mask};
use inscio_trace::{Datum, Domain, Event, Moment, Origin, State, Trace, replay};

use crate::calls::Calls;
use crate::convention::Convention;
use crate::data::{Data, MarkedByte, Storage};
use crate::instructions::{InstructionTotals, TracedInstruction};
use crate::marking::{Marks, Sets};
use crate::report::{Comparison, MarkedJump, Operand, Options, Reading, Taint, is_sampled};
use crate::state::TaintState;
use crate::transfer::{Argument, transfer};
use crate::word::{Byte, WordId, Words, byte_of};

/// The most comparisons kept of all instructions, and the most jumps.
const MAX_COMPARISONS: usize = 1 << 17;
/// The most bytes kept of one execution, which for `rep movs` could be any number.
const MAX_READING_BYTES: usize = 256;
/// `sub` and `xor` are mostly arithmetic, so they get this part of a comparison's share.
const DIFFERENCES_DIVISOR: u64 = 8;

/// What is known of the execution under way.
#[derive(Clone, Copy, Default)]
struct Execution {
    id: usize,
    occurrence: u64,
    read_marked: bool,
    read_value: bool,
    /// Whether what it reads is kept.
    is_sampled: bool,
    /// Whether what it compares is kept, once it has compared something.
    keeps_comparisons: Option<bool>,
}

#[derive(Default)]
struct Tracker<'a> {
    input: &'a [u8],
    options: Options<'a>,
    sets: Sets,
    words: Words,
    /// By their id.
    instructions: Vec<TracedInstruction>,
    now: Execution,
    reading: Vec<(Storage, MarkedByte)>,
    calls: Calls<'a>,
    comparisons: Vec<Comparison>,
    jumps: Vec<MarkedJump>,
    /// Only for [`TaintState::at`]: the execution to stop before, and the state there.
    until: Option<(Address, u64)>,
    state: Option<TaintState>,
}

impl Taint {
    /// Follows the bytes of `input` through its `trace`.
    pub fn of(trace: &Trace, input: &[u8], options: Options<'_>) -> Self {
        let mut tracker = Tracker::new(input, options, Convention::of(&trace.modules));
        let summary = replay(trace, &mut tracker);
        tracker.close_reading();
        let Tracker { instructions, calls, comparisons, jumps, sets, .. } = tracker;
        let mut instructions: Vec<_> =
            instructions.into_iter().filter_map(TracedInstruction::finish).collect();
        instructions.sort_by_key(|marked| marked.address());
        Self { instructions, calls: calls.finish(), comparisons, jumps, summary, sets }
    }
}

impl TaintState {
    /// Follows `input` to just before an instruction's execution with so many before it, or else to
    /// the end of `trace`.
    pub fn at(trace: &Trace, input: &[u8], until: Option<(Address, u64)>) -> Self {
        let mut tracker = Tracker::new(input, Options::TOTALS, Convention::LINUX);
        (tracker.until, tracker.state) = (until, Some(Self::default()));
        replay(trace, &mut tracker);
        let mut state = tracker.state.unwrap_or_default();
        state.sets = tracker.sets;
        state
    }
}

#[inline]
fn storage_of(origin: Origin) -> Option<Storage> {
    match origin {
        Origin::Register(place) => match place.cell.kind() {
            CellKind::General(index) => Some(Storage::General { index, offset: place.offset }),
            CellKind::Vector { index, quarter } => {
                Some(Storage::Vector { index, offset: quarter * 8 + place.offset })
            }
            CellKind::Flag(_) | CellKind::Other => None,
        },
        Origin::Memory(address) => Some(Storage::Memory(address)),
        Origin::Kept => None,
    }
}

impl<'a> Tracker<'a> {
    fn new(input: &'a [u8], options: Options<'a>, convention: Convention) -> Self {
        Self { input, options, calls: Calls::new(options, convention), ..Self::default() }
    }

    fn record(&mut self) -> &mut InstructionTotals {
        self.instructions[self.now.id].record.get_or_insert_default()
    }

    fn address(&self) -> Address {
        Address(self.instructions[self.now.id].instruction.ip())
    }

    fn close_reading(&mut self) {
        if !self.reading.is_empty() {
            let data = Data::gather(mem::take(&mut self.reading));
            let reading = Reading { occurrence: self.now.occurrence, data };
            self.record().readings.push(reading);
        }
    }

    /// Notes that the instruction reads `bytes`, which hold `value`.
    #[inline]
    fn note(&mut self, origin: Origin, bytes: &mut [Option<Byte>], value: u64) {
        let record = match origin {
            Origin::Kept => return,
            _ => self.instructions[self.now.id].record.get_or_insert_default(),
        };
        if !mem::replace(&mut self.now.read_marked, true) {
            self.now.is_sampled = is_sampled(record.count_of_either, self.options.readings);
            record.count_of_either += 1;
        }
        let tally = match origin {
            Origin::Register(place) => record.register(place.cell),
            Origin::Memory(address) => record.memory(address..address + bytes.len() as u64),
            Origin::Kept => return,
        };
        let (mut last, mut has_value, mut min_age) = (Marks::NONE, false, u32::MAX);
        for byte in bytes.iter().flatten() {
            min_age = min_age.min(byte.age);
            if byte.marks != last {
                last = byte.marks;
                has_value |= !last.value.is_empty();
                tally.add(last, &self.sets);
            }
        }
        record.count += u64::from(has_value && !mem::replace(&mut self.now.read_value, true));
        if self.now.is_sampled || self.calls.watches(min_age) {
            self.note_data(origin, bytes, value);
        }
    }

    /// Notes `bytes` as data of this execution and of the running call.
    #[inline(never)]
    fn note_data(&mut self, origin: Origin, bytes: &mut [Option<Byte>], value: u64) {
        let Some(storage) = storage_of(origin) else { return };
        for (index, byte) in bytes.iter_mut().enumerate() {
            let Some(byte) = byte else { continue };
            self.calls.read(storage.after(index), byte, byte_of(value, index));
            if self.now.is_sampled && self.reading.len() < MAX_READING_BYTES {
                self.reading.push((storage.after(index), byte.report(byte_of(value, index))));
            }
        }
    }

    /// Counts this execution among the instruction's comparisons, and says whether it is kept.
    fn keeps_comparisons(&mut self, limit: u64) -> bool {
        if self.now.keeps_comparisons.is_none() {
            let record = self.record();
            record.comparisons += 1;
            self.now.keeps_comparisons = Some(is_sampled(record.comparisons - 1, limit));
        }
        self.now.keeps_comparisons == Some(true)
    }

    /// What loading from `address` adds to a byte's markings, if anything.
    #[inline]
    fn marks_from_address(&mut self, address: Datum<'_, WordId>) -> Option<Marks> {
        let word = self.words.get(Some(address.shadow.filter(|_| self.options.addresses)?));
        let all = word.all_marks(&mut self.sets);
        Some(Marks { address: self.sets.union(all.value, all.address, true), ..Marks::NONE })
    }
}

impl Domain for Tracker<'_> {
    type Word = WordId;
    type Byte = Byte;

    fn input(&mut self, offset: u64) -> Option<Byte> {
        let marks = Marks { value: self.sets.single(offset.try_into().ok()?), ..Marks::NONE };
        let value = self.input.get(offset as usize).copied().unwrap_or_default();
        Some(Byte { marks, age: self.calls.begun, bits: NonZeroU8::MAX, is_copy: true, value })
    }

    #[inline]
    fn join(
        &mut self,
        origin: Origin,
        bytes: &mut [Option<Byte>],
        value: u64,
        _: u8,
    ) -> Option<WordId> {
        self.note(origin, bytes, value);
        self.words.add(|_, word| {
            let (mut bits, mut copies) = (0, 0);
            for (index, (byte, marks)) in bytes.iter().zip(&mut word.marks).enumerate() {
                if let Some(byte) = byte {
                    *marks = byte.marks;
                    bits |= u64::from(byte.bits.get()) << (index * 8);
                    copies |= u8::from(byte.is_copy) << index;
                }
            }
            (word.bits, word.copies) = (bits, copies);
        })
    }

    #[inline]
    fn split(&mut self, word: &WordId, value: u64, index: u8) -> Option<Byte> {
        let (word, index) = (self.words.get(Some(word)), usize::from(index % 8));
        Some(Byte {
            bits: NonZeroU8::new(byte_of(word.bits, index))?,
            marks: word.marks[index],
            age: self.calls.begun,
            is_copy: word.is_copy(index),
            value: byte_of(value, index),
        })
    }

    #[inline]
    fn compute(
        &mut self,
        operator: Operator,
        operands: &[Datum<'_, WordId>],
        result: u64,
        bits: u8,
    ) -> Option<WordId> {
        if operator == Operator::ZeroExtend {
            return operands[0].shadow.copied();
        }
        self.words.add(|earlier, word| {
            let side = |index: usize| {
                let datum = operands.get(index).unwrap_or(&operands[0]);
                let word = &earlier[WordId::index(datum.shadow)];
                Argument { value: datum.value, width: datum.bits, word }
            };
            transfer(operator, [side(0), side(1), side(2)], (result, bits), word, &mut self.sets);
        })
    }

    fn look_up(
        &mut self,
        address: Datum<'_, WordId>,
        _: u8,
        found: Datum<'_, WordId>,
    ) -> Option<WordId> {
        let Some(marks) = self.marks_from_address(address) else { return found.shadow.copied() };
        self.words.add(|earlier, word| {
            *word = earlier[WordId::index(found.shadow)];
            word.add(mask(found.bits), marks, &mut self.sets);
        })
    }

    fn moved(
        &mut self,
        pointer: Datum<'_, WordId>,
        from: Address,
        byte: Option<Byte>,
    ) -> Option<Byte> {
        if let Some(byte) = byte {
            self.note(Origin::Memory(from), &mut [Some(byte)], byte.value.into());
        }
        let age = self.calls.begun;
        let Some(marks) = self.marks_from_address(pointer) else {
            return byte.map(|byte| Byte { age, ..byte });
        };
        let bits = NonZeroU8::MAX;
        Some(match byte {
            Some(byte) => Byte { marks: self.sets.merge(byte.marks, marks), age, bits, ..byte },
            None => Byte { marks, age, bits, is_copy: false, value: 0 },
        })
    }

    fn compare(&mut self, relation: Relation, operands: [Datum<'_, WordId>; 2]) {
        let divisor = if relation == Relation::Difference { DIFFERENCES_DIVISOR } else { 1 };
        if self.keeps_comparisons(self.options.comparisons.div_ceil(divisor))
            && self.comparisons.len() < MAX_COMPARISONS
        {
            let operands = operands.map(|Datum { value, bits, shadow }| {
                let word = self.words.get(shadow);
                let bytes = (0..usize::from(bits / 8)).map(|index| word.report(value, index));
                Operand { value, bytes: bytes.collect() }
            });
            let (address, occurrence) = (self.address(), self.now.occurrence);
            self.comparisons.push(Comparison { address, occurrence, relation, operands });
        }
    }

    #[inline]
    fn instruction(&mut self, moment: &Moment<'_>) {
        if self.now.is_sampled {
            self.close_reading();
        }
        if self.instructions.len() <= moment.id {
            self.instructions.resize_with(moment.id + 1, TracedInstruction::default);
        }
        if moment.occurrence == 0 {
            let (instruction, exact) = (*moment.instruction, moment.exact);
            self.instructions[moment.id] = TracedInstruction { instruction, exact, record: None };
        }
        self.now =
            Execution { id: moment.id, occurrence: moment.occurrence, ..Execution::default() };
        self.words.clear();
        self.calls.arrive(moment);
        if let Some(state) = &mut self.state {
            state.has_arrived = self.until == Some((moment.address(), moment.occurrence));
        }
    }

    #[inline]
    fn jump(&mut self, transfer: Transfer, target: Datum<'_, WordId>) {
        if let Some(state) = &mut self.state {
            let marks = self.words.get(target.shadow).all_marks(&mut self.sets);
            state.last_jump = Some((Address(target.value), marks));
        }
        self.calls.jump(transfer, &self.instructions[self.now.id].instruction);
        if target.shadow.is_some()
            && self.keeps_comparisons(self.options.comparisons)
            && self.jumps.len() < MAX_COMPARISONS
        {
            let (address, occurrence) = (self.address(), self.now.occurrence);
            let marks = self.words.get(target.shadow).all_marks(&mut self.sets);
            let target = Address(target.value);
            self.jumps.push(MarkedJump { address, occurrence, target, marks });
        }
    }

    fn event(&mut self, event: &Event) {
        match *event {
            Event::Thread(thread) => self.calls.switch_thread(thread),
            Event::SignalEntered => self.calls.interrupt(),
            _ => {}
        }
    }

    #[inline]
    fn stops_here(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state.has_arrived)
    }

    fn finish(&mut self, end: &State<'_, Byte>) {
        if let Some(state) = &mut self.state {
            state.capture(end);
        }
    }
}

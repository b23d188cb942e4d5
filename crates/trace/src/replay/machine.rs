//! Runs the steps of one instruction.
//!
//! Each step computes a concrete value into its slot. The domain is asked for a shadow only if an
//! operand has one, so code that never touches the input costs it nothing.

use inscio_address::{Address, Width};
use inscio_semantics::{Action, Cell, Place, Transfer, Value, mask};

use super::arguments::RecentStores;
use super::code::{FIRST_CONSTANT, Step};
use super::memory::Memory;
use super::registers::RegisterFile;
use super::{Datum, Domain, Origin};

/// The values of the instruction that runs, then all constants.
pub(super) struct Slots<Word> {
    values: Vec<u64>,
    shadows: Vec<Option<Word>>,
}

impl<Word: Copy> Slots<Word> {
    #[inline]
    fn value(&self, value: Value) -> u64 {
        self.values[value.0 as usize]
    }

    #[inline]
    fn datum(&self, value: Value, bits: u8) -> Datum<'_, Word> {
        Datum { value: self.value(value), bits, shadow: self.shadows[value.0 as usize].as_ref() }
    }

    /// Takes in those of `constants` that it does not hold yet.
    #[inline]
    pub fn add_constants(&mut self, constants: &[u64]) {
        let known = self.values.len() - FIRST_CONSTANT;
        if known < constants.len() {
            self.values.extend(&constants[known..]);
            self.shadows.resize(self.values.len(), None);
        }
    }
}

/// The replayed process.
pub(super) struct Machine<'a, D: Domain> {
    pub domain: &'a mut D,
    pub registers: Box<RegisterFile<D::Byte>>,
    pub memory: Memory<D::Byte>,
    pub slots: Slots<D::Word>,
    /// Where the last branch should not lead, given its condition.
    pub wrong_way: Option<u64>,
    /// Only a 32-bit program needs them.
    pub recent_stores: Option<Box<RecentStores>>,
}

/// The `bits` that lie `at` some offset in `record`.
#[inline]
fn field(record: &[u8], at: u32, bits: u8) -> u64 {
    let rest = record.get(at as usize..).unwrap_or_default();
    let word = match rest.first_chunk() {
        Some(&bytes) => u64::from_le_bytes(bytes),
        None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    word & mask(bits)
}

#[inline]
fn size(bits: u8) -> usize {
    bits.div_ceil(8).into()
}

impl<'a, D: Domain> Machine<'a, D> {
    pub fn new(domain: &'a mut D, width: Width) -> Self {
        let slots = Slots { values: vec![0; FIRST_CONSTANT], shadows: vec![None; FIRST_CONSTANT] };
        let (registers, memory) = (RegisterFile::new(), Memory::new());
        let recent_stores = (width == Width::Bits32).then(RecentStores::new);
        Self { domain, registers, memory, slots, wrong_way: None, recent_stores }
    }

    /// Runs an instruction that ends at `next`, in the block whose record starts `record`.
    /// Returns whether it computed the addresses that were recorded.
    #[inline]
    pub fn run(&mut self, steps: &[Step], record: &[u8], next: u64) -> bool {
        let mut agrees = true;
        for step in steps {
            let (bits, slot) = (step.bits, usize::from(step.slot));
            match step.action {
                Action::Constant(constant) => self.set_unmarked(slot, constant),
                Action::Get(place) => self.get(slot, place, bits, Origin::Register(place)),
                Action::Keep(place) => self.get(slot, place, bits, Origin::Kept),
                Action::Put(place, value) => self.put(place, value, bits),
                Action::Compute(operator, [a, b, c]) => {
                    let (slots, widths) = (&self.slots, step.widths);
                    let data = [
                        slots.datum(a, widths[0]),
                        slots.datum(b, widths[1]),
                        slots.datum(c, widths[2]),
                    ];
                    let values = [data[0].value, data[1].value, data[2].value];
                    let result = operator.evaluate(bits, widths[0], values);
                    if data.iter().any(|datum| datum.shadow.is_some()) {
                        let operands = &data[..operator.arity()];
                        self.slots.shadows[slot] =
                            self.domain.compute(operator, operands, result, bits);
                        self.slots.values[slot] = result;
                    } else {
                        self.set_unmarked(slot, result);
                    }
                }
                Action::Address { computed, .. } => {
                    agrees &= self.address(step, computed, field(record, step.at, 64));
                }
                Action::Load { address, offset, .. } => {
                    let value = field(record, step.at, bits);
                    let at = Address(self.slots.value(address)) + offset.into();
                    self.domain.loaded(at, value, bits);
                    self.load(slot, address, offset, value, bits);
                }
                Action::Peek { address, value } => {
                    self.load(slot, address, 0, self.slots.value(value), bits)
                }
                Action::Store { address, offset, value, condition } => {
                    if condition.is_none_or(|condition| self.pinned(condition, 1) != 0) {
                        let address = Address(self.pinned(address, 64)) + offset.into();
                        self.store(address, value, bits);
                    }
                }
                Action::Recorded { .. } => self.set_unmarked(slot, field(record, step.at, bits)),
                Action::Copy { to, from, count, down } => self.copy(to, from, count, down, bits),
                Action::Fill { to, value, count, down } => self.fill(to, value, count, down, bits),
                Action::Compare(relation, [left, right]) => {
                    let operands = [self.slots.datum(left, bits), self.slots.datum(right, bits)];
                    if operands.iter().any(|datum| datum.shadow.is_some()) {
                        self.domain.compare(relation, operands);
                    }
                }
                Action::Branch { condition, target } => {
                    let condition = self.slots.datum(condition, 1);
                    let other_way = if condition.value == 0 { target } else { next };
                    self.wrong_way = (target != next).then_some(other_way);
                    self.domain.branch(condition, Address(target));
                }
                Action::Jump(transfer, target) => {
                    if transfer != Transfer::Return {
                        self.show_stack_arguments();
                    }
                    self.domain.jump(transfer, self.slots.datum(target, 64))
                }
            }
        }
        agrees
    }

    #[inline]
    fn set_unmarked(&mut self, slot: usize, value: u64) {
        self.slots.values[slot] = value;
        self.slots.shadows[slot] = None;
    }

    /// The concrete `value`, after telling the domain that the run relies on it.
    #[inline]
    fn pinned(&mut self, value: Value, bits: u8) -> u64 {
        let datum = self.slots.datum(value, bits);
        if datum.shadow.is_some() {
            self.domain.pin(datum);
        }
        datum.value
    }

    #[inline(always)]
    fn get(&mut self, slot: usize, place: Place, bits: u8, origin: Origin) {
        let value = self.registers.get(place, bits);
        self.set_unmarked(slot, value);
        if let Some(bytes) = self.registers.shadow(place, size(bits)) {
            self.slots.shadows[slot] = self.domain.join(origin, bytes, value, bits);
        }
    }

    #[inline(always)]
    fn put(&mut self, place: Place, value: Value, bits: u8) {
        let datum = self.slots.datum(value, bits);
        self.registers.put(place, bits, datum.value);
        let made = datum.shadow.is_none().then(|| self.domain.unmarked()).flatten();
        match datum.shadow.or(made.as_ref()) {
            None => self.registers.unmark(place, size(bits)),
            // After one `alloca`, everything on the stack would depend on its size.
            Some(_) if place.cell == Cell::STACK_POINTER => self.domain.pin(datum),
            Some(word) => {
                self.registers
                    .mark(place, size(bits), |index| self.domain.split(word, datum.value, index));
            }
        }
    }

    /// Gives the recorded address. Where it is not the computed one, the base register is taken to
    /// be wrong and corrected, so that one fault does not spread.
    #[inline]
    fn address(&mut self, step: &Step, computed: Value, recorded: u64) -> bool {
        let slot = usize::from(step.slot);
        let error = recorded.wrapping_sub(self.slots.value(computed));
        self.set_unmarked(slot, recorded);
        if let Some(&word) = self.slots.shadows[computed.0 as usize].as_ref() {
            self.slots.shadows[slot] = Some(word);
        }
        if let Some(base) = step.base.filter(|_| error != 0) {
            let base = &mut self.registers.values[base.index()];
            *base = base.wrapping_add(error);
        }
        error == 0
    }

    #[inline]
    fn load(&mut self, slot: usize, address: Value, offset: u8, value: u64, bits: u8) {
        let address = self.slots.datum(address, 64);
        let at = Address(address.value) + offset.into();
        let join = |bytes: &mut [_]| self.domain.join(Origin::Memory(at), bytes, value, bits);
        let found = self.memory.read(at.0, size(bits), join);
        if address.shadow.is_some() {
            let found = Datum { value, bits, shadow: found.as_ref() };
            self.slots.shadows[slot] = self.domain.look_up(address, offset, found);
        } else if found.is_some() {
            self.slots.shadows[slot] = found;
        } else {
            self.slots.shadows[slot] = None;
        }
        self.slots.values[slot] = value;
    }

    #[inline]
    fn store(&mut self, address: Address, value: Value, bits: u8) {
        let datum = self.slots.datum(value, bits);
        self.domain.stored(address, datum.value, bits);
        if let Some(stores) = &mut self.recent_stores {
            stores.add(
                address.0,
                datum.value,
                bits,
                self.registers.values[Cell::STACK_POINTER.index()],
            );
        }
        let made = datum.shadow.is_none().then(|| self.domain.unmarked()).flatten();
        let Some(word) = datum.shadow.or(made.as_ref()) else {
            return self.memory.clear_word(address.0, size(bits));
        };
        for index in 0..bits / 8 {
            let byte = self.domain.split(word, datum.value, index);
            self.memory.set((address + index.into()).0, byte);
        }
    }

    /// How many bytes a `rep` instruction covers, whether it goes down, and how far below its
    /// pointers the lowest byte lies.
    fn extent(&mut self, count: Value, down: Value, bits: u8) -> (u64, bool, u64) {
        let (element, is_down) = (size(bits) as u64, self.pinned(down, 1) != 0);
        let length = self.pinned(count, 64).saturating_mul(element);
        (length, is_down, if is_down { length.saturating_sub(element) } else { 0 })
    }

    fn copy(&mut self, to: Value, from: Value, count: Value, down: Value, bits: u8) {
        let (length, is_down, below) = self.extent(count, down, bits);
        let target = self.pinned(to, 64).wrapping_sub(below);
        let source = self.pinned(from, 64).wrapping_sub(below);
        self.domain.copied(Address(target), Address(source), length);

        // A copy that runs into its own output repeats the bytes that it took first.
        let ahead = if is_down { source.wrapping_sub(target) } else { target.wrapping_sub(source) };
        let period = if (1..length).contains(&ahead) { ahead } else { length };
        if period == 0 {
            return;
        }
        let (first, skipped) = if is_down {
            (source.wrapping_add(length - period), (period - length % period) % period)
        } else {
            (source, 0)
        };
        let pointer = self.slots.datum(from, 64);
        let mut moved = |offset: u64, byte| {
            Some((offset, self.domain.moved(pointer, Address(first) + offset, byte)?))
        };
        // A marked pointer may mark every byte, unless that would take much of the shadow's room.
        let visits_all = pointer.shadow.is_some() && period <= Memory::<D::Byte>::CAPACITY / 8;
        let pattern: Vec<_> = if visits_all {
            let byte = |offset| moved(offset, self.memory.get(first.wrapping_add(offset)));
            (0..period).filter_map(byte).collect()
        } else {
            let marked = self.memory.marked(first, period).into_iter();
            marked.filter_map(|(offset, byte)| moved(offset, Some(byte))).collect()
        };
        self.memory.repeat(target, length, &pattern, period, skipped);
    }

    fn fill(&mut self, to: Value, value: Value, count: Value, down: Value, bits: u8) {
        let (length, _, below) = self.extent(count, down, bits);
        let target = self.pinned(to, 64).wrapping_sub(below);
        let datum = self.slots.datum(value, bits);
        self.domain.filled(Address(target), length, datum.value, bits);
        let byte =
            |index: u8| Some((index.into(), self.domain.split(datum.shadow?, datum.value, index)?));
        let pattern: Vec<_> = (0..bits / 8).filter_map(byte).collect();
        self.memory.repeat(target, length, &pattern, size(bits) as u64, 0);
    }
}

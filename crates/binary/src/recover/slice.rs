//! Works backwards from an indirect jump to the table that it goes through: a backward slice.
//!
//! Each value is followed to the instruction that wrote it, until the jump's target has the form
//! `base + table[index]`. The branches before the load then tell how large the index can be. One
//! path from the entry is enough, since a table's address is the same on all of them.

use std::cell::{Cell, RefCell};

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};

use super::shapes::is_write;
use super::steps::Steps;
use super::{Knowledge, shapes};
use crate::load::Format;

/// The most instructions looked at for one jump.
const MAX_VISITS: usize = 20_000;
/// The most that are looked at for a constant argument.
const MAX_VISITS_FOR_CONSTANT: usize = 16;
/// Looking at this many costs as much of the file's budget as decoding one.
const VISITS_PER_DECODE: usize = 16;
/// The most definitions in a row that lead to one value.
const MAX_DEPTH: u32 = 12;
/// How far before the table's use its bounds check may be.
const MAX_CHECK_DISTANCE: usize = 48;

/// A jump to `base + entry`, for some entry of the table at `address`.
#[derive(Clone, Copy)]
pub(super) struct JumpTable {
    pub address: u64,
    pub entry_size: usize,
    pub is_signed: bool,
    pub base: u64,
    pub limit: Limit,
}

/// How many entries the code can select.
#[derive(Clone, Copy)]
pub(super) enum Limit {
    /// A bounds check allows this many.
    Checked(u64),
    /// A mask or the index's width allows this many, and the table may be shorter.
    AtMost(u64),
    /// The index is one of `count` bytes at `address`, as in MSVC's two-level tables.
    Bytes { address: u64, count: u64 },
    /// Nothing was found to bound the index.
    Unknown,
}

/// A register, or memory named by one operand.
#[derive(Clone, Copy, PartialEq)]
enum Variable {
    Register(Register),
    Memory { base: Register, index: Register, displacement: u64 },
}

impl Variable {
    fn of(instruction: &Instruction, operand: u32) -> Option<Self> {
        match instruction.op_kind(operand) {
            _ if operand >= instruction.op_count() => None,
            OpKind::Register => Some(Self::register(instruction.op_register(operand))),
            OpKind::Memory => Some(Self::Memory {
                base: instruction.memory_base(),
                index: instruction.memory_index(),
                displacement: instruction.memory_displacement64(),
            }),
            _ => None,
        }
    }

    fn register(register: Register) -> Self {
        Self::Register(register.full_register())
    }

    fn is_on_stack(self) -> bool {
        matches!(self, Self::Memory { base, index: Register::None, .. }
            if matches!(base.full_register(), Register::RSP | Register::RBP))
    }
}

/// `constant + term`.
#[derive(Clone, Copy)]
struct Sum {
    constant: u64,
    term: Addend,
}

#[derive(Clone, Copy)]
enum Addend {
    /// The value is the constant alone.
    Zero,
    /// `scale` times whatever `place` holds before `step`.
    Index { place: Variable, step: u32, scale: u64 },
    /// An entry of a table, whose `base` is still to be added.
    Entry(JumpTable),
}

impl Sum {
    fn constant(constant: u64) -> Self {
        Self { constant, term: Addend::Zero }
    }

    fn index(place: Variable, step: u32, scale: u64) -> Self {
        Self { constant: 0, term: Addend::Index { place, step, scale } }
    }

    fn plus(self, other: Self) -> Option<Self> {
        let ((Addend::Zero, term) | (term, Addend::Zero)) = (self.term, other.term) else {
            return None;
        };
        Some(Self { constant: self.constant.wrapping_add(other.constant), term })
    }
}

struct Slicer<'a> {
    known: &'a Knowledge<'a>,
    steps: &'a Steps,
    visits_left: Cell<usize>,
    info: RefCell<InstructionInfoFactory>,
}

/// The table behind the indirect jump at `jump`.
pub(super) fn table(known: &Knowledge, steps: &Steps, jump: u32) -> Option<JumpTable> {
    let value = Slicer::new(known, steps, MAX_VISITS).operand(jump, 0, MAX_DEPTH)?;
    let Addend::Entry(table) = value.term else { return None };
    Some(JumpTable { base: value.constant, ..table })
}

/// What `register` holds before `step`, if it was given a constant shortly before.
pub(super) fn constant(
    known: &Knowledge,
    steps: &Steps,
    step: u32,
    register: Register,
) -> Option<u64> {
    let slicer = Slicer::new(known, steps, MAX_VISITS_FOR_CONSTANT);
    let value = slicer.value(Variable::register(register), step, 1);
    matches!(value.term, Addend::Zero).then_some(value.constant)
}

impl Drop for Slicer<'_> {
    fn drop(&mut self) {
        let visits = MAX_VISITS.saturating_sub(self.visits_left.get());
        self.known.spend(visits.min(MAX_VISITS - MAX_VISITS_FOR_CONSTANT) / VISITS_PER_DECODE);
    }
}

impl<'a> Slicer<'a> {
    fn new(known: &'a Knowledge<'a>, steps: &'a Steps, visits_left: usize) -> Self {
        let visits_left = Cell::new(if known.is_out_of_budget() { 0 } else { visits_left });
        Self { known, steps, visits_left, info: RefCell::new(InstructionInfoFactory::new()) }
    }

    fn path_before(&self, step: u32) -> impl Iterator<Item = (u32, &'a Instruction)> {
        let may_visit = || self.visits_left.replace(self.visits_left.get().saturating_sub(1)) > 0;
        self.steps.path_before(step).take_while(move |_| may_visit())
    }

    fn writes(&self, instruction: &Instruction, place: Variable) -> bool {
        let mut factory = self.info.borrow_mut();
        let Variable::Register(register) = place else {
            return Variable::of(instruction, 0) == Some(place)
                && is_write(factory.info(instruction).op0_access());
        };
        if matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall) {
            // A compiler that reads another register after a call knows the callee to keep it.
            return register == Register::RAX || self.thunk_register(instruction) == Some(register);
        }
        let used = factory.info(instruction).used_registers();
        used.iter()
            .any(|used| used.register().full_register() == register && is_write(used.access()))
    }

    /// The register into which the called function, `mov reg, [esp]; ret`, puts its return address.
    fn thunk_register(&self, call: &Instruction) -> Option<Register> {
        let image = self.known.image;
        let target = call.near_branch_target();
        matches!(image.code_at(target), [0x8b, _, 0x24, 0xc3, ..] if image.bitness == 32)
            .then(|| image.decoder(target).decode().op0_register().full_register())
    }

    /// What `place` holds before `step`.
    fn value(&self, place: Variable, step: u32, depth: u32) -> Sum {
        let defined = depth.checked_sub(1).and_then(|depth| {
            let (writer, _) = self.path_before(step).find(|(_, i)| self.writes(i, place))?;
            self.result(writer, depth)
        });
        defined.unwrap_or(Sum::index(place, step, 1))
    }

    /// What the instruction at `step` writes.
    fn result(&self, step: u32, depth: u32) -> Option<Sum> {
        let instruction = &self.steps[step].instruction;
        let operand = |operand| self.operand(step, operand, depth);
        let signed = |mut value: Sum| {
            if let Addend::Entry(table) = &mut value.term {
                table.is_signed = true;
            }
            value
        };
        match instruction.mnemonic() {
            Mnemonic::Mov | Mnemonic::Movzx => operand(1),
            Mnemonic::Movsxd | Mnemonic::Movsx => operand(1).map(signed),
            Mnemonic::Cdqe => {
                Some(signed(self.value(Variable::Register(Register::RAX), step, depth)))
            }
            Mnemonic::Lea => self.address(step, depth),
            Mnemonic::Add => operand(0)?.plus(operand(1)?),
            Mnemonic::Shl => {
                let shift = shapes::immediate(instruction, 1).filter(|&shift| shift <= 3)?;
                Some(Sum::index(Variable::of(instruction, 0)?, step, 1 << shift))
            }
            Mnemonic::Call => {
                self.thunk_register(instruction).map(|_| Sum::constant(instruction.next_ip()))
            }
            Mnemonic::Pop => {
                let (_, before) = self.steps.path_before(step).next()?;
                let is_own_address =
                    before.is_call_near() && before.near_branch_target() == instruction.ip();
                is_own_address.then(|| Sum::constant(instruction.ip()))
            }
            _ => None,
        }
    }

    fn operand(&self, step: u32, operand: u32, depth: u32) -> Option<Sum> {
        let instruction = &self.steps[step].instruction;
        let Some(place) = Variable::of(instruction, operand) else {
            return shapes::immediate(instruction, operand).map(Sum::constant);
        };
        if matches!(place, Variable::Register(_)) || place.is_on_stack() {
            return Some(self.value(place, step, depth));
        }
        let entry_size = instruction.memory_size().size();
        let Sum { constant, term } = self.address(step, depth)?;
        let Addend::Index { place, step, scale } = term else { return None };
        let address = self.known.image.wrap(constant);
        let is_table = scale == entry_size as u64 && !self.known.image.bytes_at(address).is_empty();
        (is_table && matches!(entry_size, 2 | 4 | 8)).then(|| {
            let limit = self.limit(place, step, true);
            let table = JumpTable { address, entry_size, is_signed: false, base: 0, limit };
            Sum { constant: 0, term: Addend::Entry(table) }
        })
    }

    /// The address of the memory operand at `step`.
    fn address(&self, step: u32, depth: u32) -> Option<Sum> {
        let instruction = &self.steps[step].instruction;
        let part = |register, scale| match register {
            Register::None | Register::RIP => Sum::constant(0),
            _ if scale > 1 => Sum::index(Variable::register(register), step, scale),
            _ => self.value(Variable::register(register), step, depth),
        };
        let index = part(instruction.memory_index(), instruction.memory_index_scale().into());
        let base = part(instruction.memory_base(), 1);
        Sum::constant(instruction.memory_displacement64()).plus(base)?.plus(index)
    }

    /// How many values `index` can have before `step`.
    fn limit(&self, mut index: Variable, step: u32, may_nest: bool) -> Limit {
        // Bounds that the path's branches put on any place, followed back through copies.
        let mut checked: Vec<(Variable, u64)> = Vec::new();
        let mut last_allowed = None;
        let mut widest = Limit::Unknown;
        let mut next = self.steps[step].instruction.ip();
        for (step, instruction) in self.path_before(step).take(MAX_CHECK_DISTANCE) {
            let is_taken = std::mem::replace(&mut next, instruction.ip()) != instruction.next_ip();
            let (target, source) = (Variable::of(instruction, 0), Variable::of(instruction, 1));
            let amount = shapes::immediate(instruction, 1);
            match (instruction.mnemonic(), is_taken) {
                (Mnemonic::Ja, false) | (Mnemonic::Jbe, true) => last_allowed = Some(1),
                (Mnemonic::Jae, false) | (Mnemonic::Jb, true) => last_allowed = Some(0),
                (Mnemonic::Cmp | Mnemonic::Sub, _)
                    if last_allowed.is_some() && amount.is_some() =>
                {
                    if instruction.mnemonic() == Mnemonic::Sub && target == Some(index) {
                        break;
                    }
                    let count =
                        amount.zip(last_allowed.take()).map(|(n, last)| n.wrapping_add(last));
                    checked.extend(target.zip(count));
                }
                (Mnemonic::Cdqe, _) => {}
                (Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd, _)
                    if source.is_some() =>
                {
                    if target == Some(index) && instruction.mnemonic() == Mnemonic::Movzx {
                        if let Some(bytes) = self.byte_table(step).filter(|_| may_nest) {
                            return bytes;
                        }
                        let size =
                            instruction.op1_register().size().max(instruction.memory_size().size());
                        widest = if size == 1 { Limit::AtMost(256) } else { widest };
                    }
                    let places = checked.iter_mut().map(|(place, _)| place).chain([&mut index]);
                    for place in places.filter(|place| Some(**place) == target) {
                        *place = source.unwrap_or(*place);
                    }
                }
                (Mnemonic::And, _) if target == Some(index) => {
                    return amount.map_or(widest, |mask| Limit::AtMost(mask.saturating_add(1)));
                }
                _ if self.writes(instruction, index) => break,
                _ => {
                    checked.retain(|&(place, _)| !self.writes(instruction, place));
                    last_allowed = last_allowed.filter(|_| instruction.rflags_modified() == 0);
                }
            }
            if let Some(&(_, count)) = checked.iter().find(|&&(place, _)| place == index) {
                return Limit::Checked(count);
            }
        }
        widest
    }

    /// The bounded table of bytes from which the instruction at `step` loads.
    fn byte_table(&self, step: u32) -> Option<Limit> {
        let instruction = &self.steps[step].instruction;
        if self.known.image.format != Format::Pe || instruction.memory_size().size() != 1 {
            return None;
        }
        let mut address = instruction.memory_displacement64();
        let mut count = None;
        for register in [instruction.memory_base(), instruction.memory_index()] {
            let place = Variable::register(register);
            match self.limit(place, step, false) {
                _ if register == Register::None => {}
                Limit::Checked(checked) => count = Some(checked),
                _ => {
                    let base = self.value(place, step, 2);
                    matches!(base.term, Addend::Zero).then_some(())?;
                    address = address.wrapping_add(base.constant);
                }
            }
        }
        Some(Limit::Bytes { address: self.known.image.wrap(address), count: count? })
    }
}

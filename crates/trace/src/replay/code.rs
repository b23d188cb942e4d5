//! Blocks, lifted once and prepared for re-execution.
//!
//! A block is compiled to a flat list of steps, with constants, operand widths and offsets into the
//! record all worked out. There is one such list, a [`Variant`], for each set of flags that later
//! blocks have been seen to read.

use std::ops::Range;
use std::sync::Arc;

use iced_x86::{Decoder, DecoderOptions, Instruction, InstructionInfoFactory};
use inscio_address::Width;
use inscio_semantics::{Action, Cell, CellKind, Flag, Lifted, Place, Value, lift};
use rustc_hash::FxHashMap;

use crate::{Block, Trace};

/// For each instruction.
const COMPILING_EFFORT: u64 = 1500;

/// A record starts with its block's id.
const BLOCK_ID_SIZE: usize = size_of::<u32>();

/// A set of the six flags that arithmetic writes.
pub(super) type Flags = u8;
pub(super) const ALL_FLAGS: Flags = 0x3f;

/// Slots below this hold the values of the instruction that runs; those above, constants.
/// No instruction has so many ops.
pub(super) const FIRST_CONSTANT: usize = 4096;

/// An op whose operands name slots, with all that can be known ahead worked out.
pub(super) struct Step {
    pub action: Action,
    pub bits: u8,
    /// The widths of its first operands.
    pub widths: [u8; 3],
    /// The slot of its result.
    pub slot: u16,
    /// The register to correct if an address is not the recorded one.
    pub base: Option<Cell>,
    /// Where in the block's record the bytes lie that it takes from there.
    pub at: u32,
}

/// One instruction, which several blocks may hold.
pub(super) struct CountedInstruction {
    pub instruction: Instruction,
    pub exact: bool,
    pub executions: u64,
}

/// A block without the ops that only compute flags which nothing reads.
pub(super) struct Variant {
    live: Flags,
    pub steps: Vec<Step>,
    /// Each instruction's id and steps.
    pub instructions: Vec<(usize, Range<usize>)>,
}

/// What the look-ahead needs to know of a block.
#[derive(Clone, Copy, Default)]
pub(super) struct BlockOutline {
    /// The size of its record, with the id.
    pub size: usize,
    /// The flags that it reads before it writes them.
    pub reads: Flags,
    /// The flags that it always writes.
    pub writes: Flags,
    /// The flags that it may write.
    pub changes: Flags,
}

#[derive(Default)]
struct Prepared {
    outline: BlockOutline,
    /// Kept only until the first variant is made; few blocks need a second.
    lifted: Vec<(Instruction, Lifted)>,
    variants: Vec<Variant>,
}

/// The blocks of one trace.
pub(super) struct Code<'a> {
    blocks: &'a [Arc<Block>],
    width: Width,
    prepared: Vec<Option<Prepared>>,
    factory: InstructionInfoFactory,
    tables: SharedTables,
}

/// What all blocks share.
#[derive(Default)]
pub(super) struct SharedTables {
    pub known: Vec<CountedInstruction>,
    pub constants: Vec<u64>,
    ids: FxHashMap<(u64, Instruction), usize>,
    slots: FxHashMap<u64, Value>,
}

impl<'a> Code<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let (blocks, width) = (&trace.blocks, trace.modules.width());
        let prepared = blocks.iter().map(|_| None).collect();
        let factory = InstructionInfoFactory::new();
        Self { blocks, width, prepared, factory, tables: SharedTables::default() }
    }

    /// `None` if there is no such block.
    #[inline]
    pub fn outline(&mut self, id: usize) -> Option<BlockOutline> {
        let prepared = self.prepared.get_mut(id)?;
        Some(
            prepared
                .get_or_insert_with(|| prepare(&self.blocks[id], self.width, &mut self.factory))
                .outline,
        )
    }

    /// The block `id`, which must exist, for when only the flags in `live` are read after it.
    #[inline]
    pub fn variant(&mut self, id: usize, live: Flags) -> (&Variant, &mut SharedTables) {
        let block = &self.blocks[id];
        let prepared =
            self.prepared[id].get_or_insert_with(|| prepare(block, self.width, &mut self.factory));
        let index = prepared.variants.iter().position(|variant| variant.live == live);
        let index = index.unwrap_or_else(|| {
            let mut lifted = std::mem::take(&mut prepared.lifted);
            if lifted.is_empty() {
                lifted = lift_block(block, self.width, &mut self.factory);
            }
            inscio_effort::spend(lifted.len() as u64 * COMPILING_EFFORT);
            prepared.variants.push(self.tables.compile(lifted, live));
            prepared.variants.len() - 1
        });
        (&prepared.variants[index], &mut self.tables)
    }
}

fn lift_block(
    block: &Block,
    width: Width,
    factory: &mut InstructionInfoFactory,
) -> Vec<(Instruction, Lifted)> {
    let decoder =
        Decoder::with_ip(width.bits(), &block.code, block.address.0, DecoderOptions::NONE);
    decoder.into_iter().map(|instruction| (instruction, lift(&instruction, factory))).collect()
}

fn flag_at(place: Place) -> Flags {
    match place.cell.kind() {
        CellKind::Flag(flag) if flag != Flag::Direction => 1 << flag as u8,
        _ => 0,
    }
}

#[cold]
fn prepare(block: &Block, width: Width, factory: &mut InstructionInfoFactory) -> Prepared {
    let lifted = lift_block(block, width, factory);
    let mut outline = BlockOutline { size: BLOCK_ID_SIZE, ..BlockOutline::default() };
    for (_, form) in &lifted {
        outline.size += field_sizes(form).sum::<usize>();
        let mut kept = 0;
        for op in &form.ops {
            match op.action {
                Action::Get(place) => outline.reads |= flag_at(place) & !outline.writes,
                Action::Keep(place) => kept |= flag_at(place),
                Action::Put(place, _) => {
                    outline.writes |= flag_at(place) & !kept;
                    outline.changes |= flag_at(place);
                }
                _ => {}
            }
        }
    }
    Prepared { outline, lifted, variants: Vec::new() }
}

fn field_sizes(form: &Lifted) -> impl Iterator<Item = usize> {
    let accesses = form.accesses.iter().map(|access| access.size());
    accesses.chain(form.outputs.iter().map(|output| output.size()))
}

/// Which ops are needed if `live` is read after them; makes `live` what is read before them.
fn needed_ops(form: &Lifted, live: &mut Flags) -> Vec<bool> {
    let mut needed = vec![false; form.ops.len()];
    for (index, op) in form.ops.iter().enumerate().rev() {
        needed[index] |= match op.action {
            Action::Put(place, _) if flag_at(place) != 0 => {
                let is_read = *live & flag_at(place) != 0;
                *live &= !flag_at(place);
                is_read
            }
            // What an instruction reads is of interest even if nothing comes of it.
            Action::Get(_) | Action::Load { .. } | Action::Peek { .. } => true,
            action => !action.is_pure(),
        };
        if needed[index] {
            if let Action::Get(place) | Action::Keep(place) = op.action {
                *live |= flag_at(place);
            }
            let mut action = op.action;
            action.for_each_operand(|value| needed[value.0 as usize] = true);
        }
    }
    needed
}

impl SharedTables {
    #[cold]
    fn compile(&mut self, lifted: Vec<(Instruction, Lifted)>, live: Flags) -> Variant {
        let mut still_live = live;
        let needed: Vec<_> =
            lifted.iter().rev().map(|(_, form)| needed_ops(form, &mut still_live)).collect();
        let mut variant = Variant { live, steps: Vec::new(), instructions: Vec::new() };
        let mut record = BLOCK_ID_SIZE;
        for ((instruction, form), needed) in lifted.iter().zip(needed.iter().rev()) {
            let first = variant.steps.len();
            self.add_steps(form, needed, record, &mut variant.steps);
            let id = self.id(instruction, form.exact);
            variant.instructions.push((id, first..variant.steps.len()));
            record += field_sizes(form).sum::<usize>();
        }
        variant.steps.shrink_to_fit();
        variant
    }

    fn add_steps(&mut self, form: &Lifted, needed: &[bool], record: usize, steps: &mut Vec<Step>) {
        let field = |index: usize| record + field_sizes(form).take(index).sum::<usize>();
        let mut slots = vec![Value(0); form.ops.len()];
        let first = steps.len();
        for (index, op) in form.ops.iter().enumerate().filter(|&(index, _)| needed[index]) {
            let (mut action, mut base) = (op.action, None);
            let at = match action {
                Action::Constant(constant) => {
                    slots[index] = self.slot_of(constant);
                    continue;
                }
                Action::Address { access, .. } => {
                    let register = form.accesses[usize::from(access)].operand.base();
                    base = (register.is_gpr64() || register.is_gpr32())
                        .then(|| Cell::general(register.number() as u8));
                    field(access.into())
                }
                Action::Load { access, offset, .. } => {
                    field(access.into()) + size_of::<u64>() + usize::from(offset)
                }
                Action::Recorded { output, offset } => {
                    field(form.accesses.len() + usize::from(output)) + usize::from(offset)
                }
                _ => 0,
            };
            let mut widths = [0; 3];
            let mut unset = widths.iter_mut();
            action.for_each_operand(|value| {
                if let Some(width) = unset.next() {
                    *width = form.ops[value.0 as usize].bits;
                }
                *value = slots[value.0 as usize];
            });
            let slot = (steps.len() - first) as u16;
            slots[index] = Value(slot.into());
            steps.push(Step { action, bits: op.bits, widths, slot, base, at: at as u32 });
        }
        debug_assert!(steps.len() - first <= FIRST_CONSTANT);
    }

    fn slot_of(&mut self, constant: u64) -> Value {
        *self.slots.entry(constant).or_insert_with(|| {
            self.constants.push(constant);
            Value((FIRST_CONSTANT + self.constants.len() - 1) as u32)
        })
    }

    fn id(&mut self, instruction: &Instruction, exact: bool) -> usize {
        *self.ids.entry((instruction.ip(), *instruction)).or_insert_with(|| {
            self.known.push(CountedInstruction { instruction: *instruction, exact, executions: 0 });
            self.known.len() - 1
        })
    }
}

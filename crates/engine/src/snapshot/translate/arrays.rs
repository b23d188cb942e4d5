//! Inferring where a frame's arrays lie, and which pointers walk.
//!
//! Code that uses an array takes its address or adds an index to it, and the ABI aligns it. So each aligned place
//! that is so used may start one, which then reaches no further than the next. But code also takes the addresses of
//! members and elements, so all this is only a suspicion.

use std::collections::BTreeSet;

use iced_x86::Register::{RBP, RSP};
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use inscio_agent::layout::{ARRAY_ALIGNMENT, MAX_BOUNDS};

/// A walking pointer is moved within so many instructions of its use, by no more bytes than this.
const MAX_STEP_DISTANCE: usize = 12;
const MAX_STEP: u64 = 64;

/// A function that makes a large frame a page at a time lowers the stack pointer by this much.
const PROBE_SIZE: i64 = 4096;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Arrays {
    /// The instruction that completes the frame.
    pub made_at: u64,
    pub base: Register,
    /// Where each starts and the last ends, from `base`, in units of `ARRAY_ALIGNMENT`.
    pub bounds: Vec<i16>,
}

impl Arrays {
    /// Those of the function with these `instructions`, of which the one at `canary` stores that.
    pub fn of(instructions: &[Instruction], canary: Option<u64>) -> Option<Self> {
        let canary = instructions.iter().position(|it| Some(it.ip()) == canary);
        let makes_room = instructions.iter().position(|it| lowering(it) > 0)?;
        let (made, prologue) = (canary.unwrap_or(makes_room), &instructions[..makes_room]);
        let realigns = instructions
            .iter()
            .any(|it| it.mnemonic() == Mnemonic::And && it.op0_register() == RSP);
        let (base, end) = match canary.map(|at| &instructions[at]) {
            Some(store) => (store.memory_base(), store.memory_displacement64() as i64),
            None if !realigns
                && prologue
                    .iter()
                    .any(|it| copies_stack_pointer(it) && it.op0_register() == RBP) =>
            {
                (RBP, 0)
            }
            None => (RSP, Some(lowering(&instructions[made])).filter(|&size| size != PROBE_SIZE)?),
        };
        let mut starts = BTreeSet::new();
        // What has been pushed for a call, which moves the frame away from the stack pointer.
        let mut pushed = 0;
        for (index, it) in instructions.iter().enumerate().skip(makes_room + 1) {
            let is_used = it.mnemonic() == Mnemonic::Lea || it.memory_index() != Register::None;
            if it.memory_base() == base && is_used && it.op0_register() != RSP {
                starts.insert(it.memory_displacement64() as i64 - pushed);
            } else if base == RSP && copies_stack_pointer(it) {
                starts.insert(-pushed);
            }
            pushed = match it.flow_control() {
                _ if base != RSP || index <= made => 0,
                FlowControl::Return
                | FlowControl::UnconditionalBranch
                | FlowControl::IndirectBranch => 0,
                FlowControl::Next => {
                    (pushed + lowering(it) - i64::from(it.stack_pointer_increment())).max(0)
                }
                _ => pushed,
            };
        }
        let is_inside = |start: &i64| *start < end && (base == RBP || *start >= 0);
        let starts = starts.into_iter().filter(|it| it % ARRAY_ALIGNMENT == 0 && is_inside(it));
        let bounds = starts.take(MAX_BOUNDS - 1).chain([end + ARRAY_ALIGNMENT - 1]);
        let bounds = bounds.map(|it| i16::try_from(it.div_euclid(ARRAY_ALIGNMENT)).ok());
        let bounds = bounds.collect::<Option<Vec<_>>>().filter(|it| it.len() > 1)?;
        Some(Self { made_at: instructions[made].ip(), base, bounds })
    }
}

fn copies_stack_pointer(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Mov
        && instruction.op0_kind() == OpKind::Register
        && instruction.op1_register() == RSP
}

/// By how much it lowers the stack pointer, other than by a push.
fn lowering(instruction: &Instruction) -> i64 {
    step_of(instruction, RSP)
        .filter(|_| instruction.op0_register() == RSP)
        .unwrap_or(0)
        .wrapping_neg()
}

/// The constant that `instruction` adds to `pointer`.
fn step_of(instruction: &Instruction, pointer: Register) -> Option<i64> {
    let constant = || instruction.try_immediate(1).ok().map(u64::cast_signed);
    match instruction.mnemonic() {
        Mnemonic::Lea => {
            let step = instruction.memory_displacement64().cast_signed();
            // Into another register, that is more often the address of a member or a variable.
            let moves = instruction.op0_register() == pointer || step.unsigned_abs() == 1;
            (moves
                && (instruction.memory_base(), instruction.memory_index())
                    == (pointer, Register::None))
                .then_some(step)
        }
        _ if instruction.op0_register() != pointer => None,
        Mnemonic::Add => constant(),
        Mnemonic::Sub => constant().map(i64::wrapping_neg),
        Mnemonic::Inc => Some(1),
        Mnemonic::Dec => Some(-1),
        _ => None,
    }
}

/// Each instruction that goes through a pointer which is moved nearby, with that step, ascending.
pub(super) fn walks(instructions: &[Instruction]) -> Vec<(u64, i16)> {
    let walk = |(index, it): (usize, &Instruction)| {
        let pointer = Some(it.memory_base()).filter(|base| base.is_gpr64() && *base != RSP)?;
        let near = (1..=MAX_STEP_DISTANCE).flat_map(|far| [index + far, index.wrapping_sub(far)]);
        let mut steps = near.filter_map(|at| step_of(instructions.get(at)?, pointer));
        let step = steps.find(|step| (1..=MAX_STEP).contains(&step.unsigned_abs()))?;
        (it.memory_index() == Register::None).then_some((it.ip(), step as i16))
    };
    instructions.iter().enumerate().filter_map(walk).collect()
}

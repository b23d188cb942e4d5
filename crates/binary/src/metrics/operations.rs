//! The metrics that come from what a function's instructions do.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;

use super::Metrics;
use super::provenance::{COMPUTED, LOADED, Provenance, RegisterSources};
use super::stack_frame::StackFrame;
use crate::flow::{Loops, Walk};
use crate::load::{Format, Image};
use crate::recover::{Body, callee_name, shapes};
use crate::routines::{self, RoutineKind};

/// Goes through the blocks once, each after those that lead to it.
pub(super) fn measure(
    image: &Image,
    body: &Body,
    walk: &Walk,
    loops: &Loops,
    metrics: &mut Metrics,
) {
    let graph = &body.graph;
    let mut on_entry: Vec<Option<(RegisterSources, Option<i32>)>> = vec![None; graph.blocks.len()];
    let mut provenance = Provenance::default();
    let mut frame = StackFrame::default();
    let mut memory_bounded = FxHashSet::default();
    let mut factory = None;

    for block in walk.forwards() {
        let mut height;
        (provenance.registers, height) =
            on_entry[block as usize].unwrap_or((RegisterSources::default(), Some(0)));
        let calls = &body.calls[body.calls.partition_point(|call| call.block < block)..];
        let mut calls = calls.iter().take_while(|call| call.block == block).peekable();
        let in_loop = loops.innermost(block);
        let mut is_branch = false;

        for instruction in image.instructions(graph.blocks[block as usize].range()) {
            height = shapes::stack_height(height, &instruction);
            frame.note(&instruction, &provenance, height);
            while let Some(call) = calls.next_if(|call| call.site == instruction.ip()) {
                count_call(image, callee_name(image, call.callee), &provenance, metrics);
            }
            let has_prefix = instruction.has_rep_prefix() || instruction.has_repne_prefix();
            if has_prefix && inscio_semantics::is_implicit_loop(&instruction) {
                metrics.implicit_loops += 1;
                let is_copy = instruction.rflags_modified() == 0;
                let is_computed = provenance.registers.get(Register::RCX) & COMPUTED != 0;
                metrics.computed_sizes += u32::from(is_copy && is_computed);
            }
            if in_loop.is_some() && stores_through_pointer(&instruction, &provenance, &mut factory)
            {
                metrics.stores_in_loops += 1;
            }
            is_branch = instruction.is_jcc_short_or_near();
            provenance.step(&instruction);
        }

        let edges = graph.edges_from(block);
        if is_branch
            && provenance.flags & LOADED != 0
            && edges.iter().any(|&edge| loops.is_exit(edge))
        {
            memory_bounded.extend(in_loop);
        }
        for &(_, next) in edges {
            let (registers, _) =
                on_entry[next as usize].get_or_insert((provenance.registers, height));
            registers.merge(&provenance.registers);
        }
    }
    metrics.memory_bounded_loops = memory_bounded.len() as u32;
    metrics.stack_buffers = frame.buffers();
}

fn count_call(image: &Image, name: &[u8], provenance: &Provenance, metrics: &mut Metrics) {
    use Register::{R8, R9, RCX, RDI, RDX, RSI};
    let Some((kind, sizes)) = routines::classify(name) else { return };
    metrics.copy_calls += u32::from(kind == RoutineKind::Copies);
    metrics.format_calls += u32::from(kind == RoutineKind::Formats);
    let argument = |position: usize| match (image.bitness, image.format) {
        (32, _) => provenance.stack_argument(position),
        (_, Format::Elf) => provenance.registers.get([RDI, RSI, RDX, RCX][position]),
        (_, Format::Pe) => provenance.registers.get([RCX, RDX, R8, R9][position]),
    };
    metrics.computed_sizes += u32::from(sizes.iter().any(|&size| argument(size) & COMPUTED != 0));
}

/// Whether it writes to memory other than a variable at a fixed place.
fn stores_through_pointer(
    instruction: &Instruction,
    provenance: &Provenance,
    factory: &mut Option<InstructionInfoFactory>,
) -> bool {
    let is_indirect = match instruction.op0_kind() {
        OpKind::Memory => {
            provenance.slot(instruction).is_none()
                && (instruction.memory_index() != Register::None
                    || !matches!(instruction.memory_base(), Register::None | Register::RIP))
        }
        kind => matches!(kind, OpKind::MemoryESRDI | OpKind::MemoryESEDI),
    };
    let mut access =
        || factory.get_or_insert_with(InstructionInfoFactory::new).info(instruction).op0_access();
    is_indirect && (instruction.mnemonic() == Mnemonic::Mov || shapes::is_write(access()))
}

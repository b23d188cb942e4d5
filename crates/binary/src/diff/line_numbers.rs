//! Finds the line numbers that code passes with the name of its source file, as an assertion does.
//!
//! Of a call's constant arguments, that is the first one behind the name, or else the last one before it.

use std::collections::BTreeMap;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use crate::load::Format;

const ELF_ARGUMENTS: &[Register] =
    &[Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];
const PE_ARGUMENTS: &[Register] = &[Register::RCX, Register::RDX, Register::R8, Register::R9];

/// What an instruction takes for its value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Loaded {
    FileName,
    Number,
    Other,
}

/// Where an argument is passed. They sort in the order of the arguments.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Register(usize),
    Stack(i64),
}

/// The places in a block's `code` of the instructions that pass a line number.
pub(super) fn find(
    code: &[Instruction],
    format: Format,
    bitness: u32,
    loaded_by: impl Fn(&Instruction) -> Loaded,
) -> Vec<usize> {
    let registers = match (bitness, format) {
        (32, _) => &[],
        (_, Format::Elf) => ELF_ARGUMENTS,
        _ => PE_ARGUMENTS,
    };
    let (mut lines, mut holders, mut arguments) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (at, it) in code.iter().enumerate() {
        let (target, is_push) =
            (it.op0_register().full_register(), it.mnemonic() == Mnemonic::Push);
        let source = if is_push { target } else { it.op1_register().full_register() };
        let loaded = if holders.contains(&source) { Loaded::FileName } else { loaded_by(it) };
        let place = match (it.mnemonic(), it.op0_kind()) {
            (Mnemonic::Call, _) => {
                lines.extend(line_among(&std::mem::take(&mut arguments)));
                holders.retain(|holder| *holder != Register::RAX && !registers.contains(holder));
                None
            }
            (Mnemonic::Push, _) => Some(Place::Stack(-(at as i64))),
            (Mnemonic::Mov | Mnemonic::Lea, OpKind::Register) => {
                holders.retain(|&holder| holder != target);
                holders.extend((loaded == Loaded::FileName).then_some(target));
                registers.iter().position(|&it| it == target).map(Place::Register)
            }
            (Mnemonic::Mov, _) if it.memory_base().full_register() == Register::RSP => {
                Some(Place::Stack(it.memory_displacement64() as i64))
            }
            _ => None,
        };
        arguments.extend(place.map(|place| (place, (loaded, at))));
    }
    // The call may be a jump, or lie in a block that several share.
    lines.extend(line_among(&arguments));
    lines
}

fn line_among(arguments: &BTreeMap<Place, (Loaded, usize)>) -> Option<usize> {
    let (name, _) = arguments.iter().find(|(_, (loaded, _))| *loaded == Loaded::FileName)?;
    let mut nearest = arguments.range(name..).chain(arguments.range(..name).rev());
    nearest.find_map(|(_, &(loaded, at))| (loaded == Loaded::Number).then_some(at))
}

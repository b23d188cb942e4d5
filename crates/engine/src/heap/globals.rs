//! Inferring where a stripped module's global arrays lie.
//!
//! Code that indexes an array first takes its address, and compilers align arrays. So each aligned address
//! that is taken may start one, which then reaches no further than the next. But code also takes the addresses of
//! members and elements, so all this is only a suspicion.

use std::collections::BTreeSet;
use std::fs::File;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use inscio_address::{FileAddress, Module, ModuleMap};
use inscio_agent::layout::MAX_GLOBALS;
use itertools::Itertools;
use object::{Object, ObjectKind, ObjectSection, ReadCache, SectionKind};

use super::file::ModuleFile;

/// GCC aligns an array of at least this size to it.
const ALIGNMENT: u64 = 32;

/// A module with more code is not searched.
const MAX_CODE: u64 = 16 << 20;

/// The start and the size of each, ascending.
pub(crate) fn find(modules: &ModuleMap) -> Vec<[u64; 2]> {
    let own = modules.iter().filter(|module| !module.is_runtime());
    own.filter_map(arrays_of).flatten().take(MAX_GLOBALS).sorted().collect()
}

fn arrays_of(module: &Module) -> Option<Vec<[u64; 2]>> {
    let data = ReadCache::new(File::open(&module.path).ok()?);
    let file = ModuleFile::parse(&data)?;
    let text = file.section_by_name(".text").filter(|text| text.size() <= MAX_CODE)?;
    let code = file.decode(text.data().ok()?, text.address());
    let is_fixed = file.kind() == ObjectKind::Executable;
    let taken = code
        .flat_map(|it| [address_taken(&file, &it), plain_address(&it).filter(|_| is_fixed)])
        .flatten();
    let starts: BTreeSet<_> = taken.filter(|address| address.is_multiple_of(ALIGNMENT)).collect();
    let is_variable = |kind| matches!(kind, SectionKind::Data | SectionKind::UninitializedData);
    let arrays = file.sections().filter(|it| is_variable(it.kind())).flat_map(|section| {
        let (start, end) = (section.address(), section.address().saturating_add(section.size()));
        starts.range(start..end).copied().chain([end]).tuple_windows()
    });
    Some(
        arrays.map(|(start, end)| [module.to_process(FileAddress(start)).0, end - start]).collect(),
    )
}

fn address_taken(file: &ModuleFile<'_>, instruction: &Instruction) -> Option<u64> {
    let is_array =
        instruction.mnemonic() == Mnemonic::Lea || instruction.memory_index() != Register::None;
    file.global_of(instruction).filter(|_| is_array)
}

/// In a program that lies at fixed addresses, those may be plain numbers.
fn plain_address(instruction: &Instruction) -> Option<u64> {
    let is_indexed =
        instruction.memory_index() != Register::None || instruction.memory_base().is_gpr();
    match instruction.mnemonic() {
        Mnemonic::Mov if instruction.op1_kind() == OpKind::Immediate32 => {
            Some(instruction.immediate(1))
        }
        Mnemonic::Push if instruction.op0_kind() == OpKind::Immediate32 => {
            Some(instruction.immediate(0))
        }
        _ => is_indexed.then(|| instruction.memory_displacement64()),
    }
}

//! A module's file, of either width, as the searches for routines and variables read it.

use std::fs::File;
use std::ops::Deref;

use iced_x86::{Decoder, DecoderOptions, Instruction, Register};
use inscio_address::Width;
use object::{Object, ObjectSection, ReadCache};

type Data<'a> = &'a ReadCache<File>;
pub(super) type Symbol<'a> = object::Symbol<'a, 'a, Data<'a>>;

pub(super) struct ModuleFile<'a> {
    file: object::File<'a, Data<'a>>,
    pub width: Width,
    /// The address from which movable 32-bit code counts, since it cannot count from its own.
    table: Option<u64>,
}

impl<'a> Deref for ModuleFile<'a> {
    type Target = object::File<'a, Data<'a>>;

    fn deref(&self) -> &Self::Target {
        &self.file
    }
}

impl<'a> ModuleFile<'a> {
    pub fn parse(data: Data<'a>) -> Option<Self> {
        let file = object::File::parse(data).ok()?;
        let width = if file.is_64() { Width::Bits64 } else { Width::Bits32 };
        let table = [".got.plt", ".got"].into_iter().find_map(|name| file.section_by_name(name));
        let table = table.map(|section| section.address()).filter(|_| width == Width::Bits32);
        Some(Self { file, width, table })
    }

    pub fn decode(&self, code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
        Decoder::with_ip(self.width.bits(), code, address, DecoderOptions::NONE).into_iter()
    }

    /// The address in the file that the memory operand starts from, if that is a global one. In 32-bit
    /// code any base but the stack's may hold the table's address, so there it is only a candidate.
    pub fn global_of(&self, instruction: &Instruction) -> Option<u64> {
        let from_table = self.table.filter(|_| {
            instruction.memory_base().is_gpr32() && instruction.memory_base() != Register::ESP
        });
        let from_table =
            from_table.map(|table| self.width.to_word(table + instruction.memory_displacement64()));
        inscio_semantics::global_operand(instruction).or(from_table)
    }
}

//! A file's instructions, with names for what they refer to.

use std::ops::Range;

use iced_x86::{Formatter, Instruction, IntelFormatter, Mnemonic};
use inscio_address::FileAddress;

use crate::load::Image;
use crate::{Binary, Function};

const MAX_QUOTED_STRING: usize = 40;
const MAX_COMPARED_STRING: usize = 1024;

/// The formatter for instructions that are shown to the user.
pub fn intel_formatter() -> IntelFormatter {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    formatter
}

/// The code of a [`Binary`], as [`Binary::with_listing`] lends it.
pub struct Listing<'a> {
    pub(crate) binary: &'a Binary,
    pub(crate) image: &'a Image<'a>,
}

impl<'a> Listing<'a> {
    /// The instructions of a block.
    pub fn instructions(&self, block: Range<FileAddress>) -> impl Iterator<Item = Instruction> {
        self.image.instructions(block.start.0..block.end.0)
    }

    /// The function that `instruction` calls, jumps to or takes the address of. For a stub or an
    /// import that the file itself defines, that is the definition.
    pub fn referent(&self, instruction: &Instruction) -> Option<&'a Function> {
        let defined = |instruction: &Instruction| {
            self.image.imports.get(&self.operand(instruction)?)?.definition
        };
        let function = self.entry(defined(instruction).or(self.operand(instruction))?)?;
        let stub = function.blocks().filter(|_| function.is_stub);
        let definition = stub.flat_map(|block| self.instructions(block)).find_map(|i| defined(&i));
        definition.and_then(|address| self.entry(address)).or(Some(function))
    }

    /// `instruction` in Intel's syntax, with the function or the string that it refers to.
    pub fn text(&self, instruction: &Instruction) -> String {
        let mut text = String::new();
        intel_formatter().format(instruction, &mut text);
        if let Some(function) = self.referent(instruction) {
            text += &format!(" <{}>", function.label());
        } else if let Some(string) =
            self.taken_address(instruction).and_then(|it| self.string(it, MAX_QUOTED_STRING))
        {
            text += &format!(" ; \"{}\"", string.escape_ascii());
        } else if inscio_semantics::is_implicit_loop(instruction) {
            text += " ; implicit loop";
        }
        text
    }

    fn entry(&self, address: u64) -> Option<&'a Function> {
        let address = FileAddress(address);
        self.binary.function_at(address).filter(|function| function.address == address)
    }

    /// The address that stands in `instruction` itself.
    pub(crate) fn operand(&self, instruction: &Instruction) -> Option<u64> {
        if instruction.is_ip_rel_memory_operand() {
            Some(instruction.ip_rel_memory_address())
        } else if self.image.is_fixed && instruction.mnemonic() == Mnemonic::Mov {
            instruction.try_immediate(1).ok()
        } else {
            Some(instruction.near_branch_target()).filter(|&target| target != 0)
        }
    }

    /// The constant text whose address `instruction` takes.
    #[doc(hidden)]
    pub fn text_at(&self, instruction: &Instruction) -> Option<&'a [u8]> {
        self.constant_text(self.taken_address(instruction)?)
    }

    /// The text at `address`, if the program cannot change it.
    pub(crate) fn constant_text(&self, address: u64) -> Option<&'a [u8]> {
        let image = self.image;
        // The bytes of a pointer may all be letters.
        let holds_pointer = image.is_fixed
            && image.pointer(address).is_some_and(|it| (image.base..image.end).contains(&it));
        let text = self.string(address, MAX_COMPARED_STRING).or_else(|| self.mostly_text(address));
        text.filter(|_| image.is_constant(address) && !holds_pointer)
    }

    /// A text with a few other bytes in it, such as a magic number or a terminal's escape. A table of
    /// addresses, which differs in every build, has more of those.
    fn mostly_text(&self, address: u64) -> Option<&'a [u8]> {
        let string = self.up_to_zero(address, MAX_COMPARED_STRING);
        let others = string.iter().filter(|byte| !is_text(byte)).count();
        let is_data = self.image.code_at(address).is_empty();
        (is_data && others > 0 && others <= string.len() / 4).then_some(string)
    }

    /// The address that `instruction` puts in a register or in memory.
    fn taken_address(&self, instruction: &Instruction) -> Option<u64> {
        let is_address = instruction.mnemonic() == Mnemonic::Lea
            || instruction.mnemonic() == Mnemonic::Mov && !instruction.is_ip_rel_memory_operand();
        self.operand(instruction).filter(|_| is_address)
    }

    /// Up to `length` bytes of the text at `address`.
    fn string(&self, address: u64, length: usize) -> Option<&'a [u8]> {
        let string = self.up_to_zero(address, length);
        (!string.is_empty() && string.iter().all(is_text)).then_some(string)
    }

    /// Up to `length` of the bytes from `address` to the next zero.
    fn up_to_zero(&self, address: u64, length: usize) -> &'a [u8] {
        let bytes = self.image.bytes_at(address);
        bytes[..bytes.len().min(length)].split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

fn is_text(byte: &u8) -> bool {
    byte.is_ascii_graphic() || byte.is_ascii_whitespace()
}

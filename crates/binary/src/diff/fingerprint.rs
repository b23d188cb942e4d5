//! What is left of a function's code when all that moves with a new build is taken out.
//!
//! Addresses of code and data move, padding changes with them, and so do the line numbers that
//! assertions pass. An address is therefore replaced by what lies there where that is known: an
//! import's name, a text, or a constant that is loaded.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use inscio_address::FileAddress;
use rustc_hash::{FxHashMap, FxHasher};

use super::line_numbers::{self, Loaded};
use crate::{Function, Listing};

/// A call that names a file with such an ending is taken to pass a line number too.
const SOURCE_ENDINGS: [&str; 7] = [".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".y"];
/// In 32-bit code, a larger offset from any register is taken for one from the global offset table.
const MIN_TABLE_OFFSET: u32 = 0x400;

/// One function, in a form that can be compared with another build's.
pub(super) struct Fingerprint<'a> {
    pub function: &'a Function,
    /// Equal for the same code.
    pub hash: u64,
    /// In the order of [`Function::blocks`].
    pub blocks: Vec<BlockHashes>,
    /// The shape of each instruction, sorted.
    shapes: Vec<u64>,
    /// The other functions that it calls or names, in the order of its code.
    pub references: Vec<FileAddress>,
    /// Its uses of data that says nothing of itself, in the order of its code.
    pub data: Vec<DataUse>,
    /// In 32-bit code, the register that it has pointed at the global offset table.
    table_register: Option<Register>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct BlockHashes {
    pub exact: u64,
    /// Without registers and places in the frame, which a change elsewhere in the function moves.
    pub shape: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct DataUse {
    address: u64,
    /// An address that is only taken may be the end of the variable before.
    pub is_accessed: bool,
}

/// An operand, or a part of one.
#[derive(Hash)]
enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Name(&'a str),
    /// The address of data that says nothing of itself.
    Data(u64),
    /// Any address, which is left out.
    Address,
}

impl<'a> Fingerprint<'a> {
    pub fn new(function: &'a Function, listing: &Listing) -> Self {
        let (blocks, shapes, references, data, table_register) = Default::default();
        let mut print =
            Self { function, hash: 0, blocks, shapes, references, data, table_register };
        let starts: FxHashMap<_, _> = function.blocks().map(|it| it.start.0).zip(0_u32..).collect();
        let mut whole = FxHasher::default();
        for block in function.blocks() {
            let last = listing.instructions(block.clone()).last();
            let hashes = print.add_block(block, listing);
            // Some blocks are only padding.
            if hashes.exact != BlockHashes::default().exact {
                let target = last.and_then(|it| starts.get(&it.near_branch_target()));
                (hashes.exact, target).hash(&mut whole);
            }
            print.blocks.push(hashes);
        }
        print.shapes.sort_unstable();
        Self { hash: whole.finish(), ..print }
    }

    fn add_block(&mut self, block: Range<FileAddress>, listing: &Listing) -> BlockHashes {
        let is_padding = |it: &Instruction| it.mnemonic() == Mnemonic::Nop;
        let code = Vec::from_iter(listing.instructions(block).filter(|it| !is_padding(it)));
        let is_source = |text: &[u8]| SOURCE_ENDINGS.iter().any(|it| text.ends_with(it.as_bytes()));
        let loaded_by = |it: &Instruction| match text_of(it, self.uses_table(it), listing) {
            Some(text) if is_source(text) => Loaded::FileName,
            _ if last_immediate(it).is_some_and(|n| !is_fixed_address(n, listing)) => {
                Loaded::Number
            }
            _ => Loaded::Other,
        };
        let lines =
            line_numbers::find(&code, listing.image.format, listing.image.bitness, loaded_by);
        let mut hashes = BlockHashes::default();
        for (at, instruction) in code.iter().enumerate() {
            let called = listing.referent(instruction).filter(|it| !it.is_stub);
            let called = called.map(|it| it.address).filter(|&it| it != self.function.address);
            self.references.extend(called);
            if instruction.try_immediate(1).is_ok_and(|it| leads_to_table(instruction, it, listing))
            {
                self.table_register = Some(instruction.op0_register());
            }
            let uses_table = self.uses_table(instruction);
            let BlockHashes { exact, shape } = hash_instruction(
                instruction,
                lines.contains(&at),
                uses_table,
                listing,
                &mut self.data,
            );
            hashes.exact = hash_of((hashes.exact, exact));
            hashes.shape = hash_of((hashes.shape, shape));
            self.shapes.push(shape);
        }
        hashes
    }

    fn uses_table(&self, instruction: &Instruction) -> bool {
        self.table_register == Some(instruction.memory_base())
    }

    /// How many instructions it has.
    pub fn len(&self) -> usize {
        self.shapes.len()
    }

    /// The share of the two functions' instructions that have one of the same shape in the other.
    pub fn similarity(&self, other: &Self) -> f64 {
        let merged = itertools::merge_join_by(&self.shapes, &other.shapes, Ord::cmp);
        let common = merged.filter(itertools::EitherOrBoth::is_both).count();
        2.0 * common as f64 / (self.len() + other.len()).max(1) as f64
    }
}

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = FxHasher::default();
    value.hash(&mut hasher);
    hasher.finish()
}

fn last_immediate(it: &Instruction) -> Option<u64> {
    it.try_immediate(it.op_count().checked_sub(1)?).ok()
}

/// The addresses that it takes out are added to `data`, unless they are of code.
fn hash_instruction(
    it: &Instruction,
    passes_line: bool,
    uses_table: bool,
    listing: &Listing,
    data: &mut Vec<DataUse>,
) -> BlockHashes {
    let mut without_address = |value, is_accessed| match value {
        Value::Data(address) => {
            let is_data = listing.image.code_at(address).is_empty();
            data.extend(is_data.then_some(DataUse { address, is_accessed }));
            Value::Address
        }
        value => value,
    };
    let [mut exact, mut shape] = [(); 2].map(|()| FxHasher::default());
    (it.mnemonic(), it.has_rep_prefix(), it.has_lock_prefix()).hash(&mut shape);
    for operand in 0..it.op_count() {
        match it.op_kind(operand) {
            OpKind::Register => {
                it.op_register(operand).size().hash(&mut shape);
                it.op_register(operand).hash(&mut exact);
            }
            OpKind::Memory => {
                (it.memory_size(), it.memory_index_scale()).hash(&mut shape);
                (it.segment_prefix(), it.memory_base(), it.memory_index()).hash(&mut exact);
                let is_in_frame = it.memory_base().full_register() == Register::RSP;
                let is_accessed =
                    it.mnemonic() != Mnemonic::Lea && it.memory_index() == Register::None;
                without_address(displacement(it, uses_table, listing), is_accessed)
                    .hash(if is_in_frame { &mut exact } else { &mut shape });
            }
            OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64 => {
                let import = listing.referent(it).filter(|function| function.is_stub);
                let name = import.and_then(|function| function.name.as_deref());
                name.map_or(Value::Address, Value::Name).hash(&mut shape);
            }
            _ if passes_line => {}
            _ => {
                let number = it.try_immediate(operand).ok();
                number.map(|n| without_address(immediate(it, n, listing), false)).hash(&mut shape);
            }
        }
    }
    let shape = shape.finish();
    BlockHashes { exact: hash_of((shape, exact.finish())), shape }
}

fn displacement<'a>(it: &Instruction, uses_table: bool, listing: &Listing<'a>) -> Value<'a> {
    let (image, number) = (listing.image, it.memory_displacement64());
    let from_table = address_from_table(it, uses_table, listing);
    if !it.is_ip_rel_memory_operand() && from_table.is_none() && !is_fixed_address(number, listing)
    {
        return Value::Number(number);
    }
    let address = from_table.unwrap_or(number);
    if let Some(import) = image.imports.get(&address) {
        return Value::Bytes(import.name);
    }
    // Compilers keep the constants of floating-point and vector instructions among the data.
    let loads_constant = it.op0_register().is_xmm() && it.is_ip_rel_memory_operand();
    let constant = image.bytes_at(address).get(..it.memory_size().size());
    let constant = constant.filter(|_| loads_constant && image.is_constant(address));
    text_of(it, uses_table, listing).or(constant).map_or(Value::Data(address), Value::Bytes)
}

/// The address of a memory operand that 32-bit code reckons from the global offset table.
fn address_from_table(it: &Instruction, uses_table: bool, listing: &Listing) -> Option<u64> {
    let (image, offset) = (listing.image, it.memory_displacement64());
    let is_far = (offset as i32).unsigned_abs() >= MIN_TABLE_OFFSET;
    let is_likely = uses_table || is_far && it.memory_base() != Register::ESP;
    let table = image.got.filter(|_| image.bitness == 32 && !image.is_fixed && is_likely)?;
    Some(image.wrap(table.wrapping_add(offset)))
}

/// The text whose address `it` takes, in the ways of 32-bit code too.
fn text_of<'a>(it: &Instruction, uses_table: bool, listing: &Listing<'a>) -> Option<&'a [u8]> {
    let address = match it.mnemonic() {
        Mnemonic::Lea => address_from_table(it, uses_table, listing),
        Mnemonic::Push => it.try_immediate(0).ok().filter(|&it| is_fixed_address(it, listing)),
        _ => None,
    };
    address.map_or_else(|| listing.text_at(it), |address| listing.constant_text(address))
}

fn immediate<'a>(it: &Instruction, number: u64, listing: &Listing<'a>) -> Value<'a> {
    if leads_to_table(it, number, listing) {
        Value::Address
    } else if is_fixed_address(number, listing) {
        text_of(it, false, listing).map_or(Value::Data(number), Value::Bytes)
    } else {
        Value::Number(number)
    }
}

/// Whether `number` is what 32-bit code adds to its own address to get that of the global offset table.
fn leads_to_table(it: &Instruction, number: u64, listing: &Listing) -> bool {
    let image = listing.image;
    image.bitness == 32 && image.got == Some(image.wrap(it.ip().wrapping_add(number)))
}

fn is_fixed_address(number: u64, listing: &Listing) -> bool {
    let image = listing.image;
    image.is_fixed && (image.base..=image.end).contains(&number)
}

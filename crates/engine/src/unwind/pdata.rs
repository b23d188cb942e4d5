//! The unwind data of x86-64 PE files: a list of what each function's prologue does.

use std::fs::File;
use std::path::Path;

use object::read::pe::PeFile64;
use object::{Object, ReadCache, pe};

use super::{ENCODING, Extent, RIP, RSP, Rule, Term};

/// How many functions may share their unwind data in a chain.
const MAX_CHAIN_LENGTH: usize = 32;
/// The longest unwind data: a header, 256 codes and a chained function.
const MAX_DATA_SIZE: usize = 4 + 512 + 12;

/// The kinds of step in a prologue, which Microsoft's documents name with `UWOP_` in front.
const PUSH_NONVOL: u8 = 0;
const ALLOC_LARGE: u8 = 1;
const ALLOC_SMALL: u8 = 2;
const SET_FPREG: u8 = 3;
const SAVE_NONVOL: u8 = 4;
const SAVE_NONVOL_FAR: u8 = 5;
const SAVE_XMM128: u8 = 8;
const SAVE_XMM128_FAR: u8 = 9;
const PUSH_MACHFRAME: u8 = 10;

/// A function's start and end, and its unwind data, each from the image's base.
type Function = [u32; 3];

#[derive(Debug)]
pub(super) struct Table {
    base: u64,
    functions: Vec<Function>,
    /// The sections that hold unwind data, each with its start.
    sections: Vec<(u32, Vec<u8>)>,
}

/// The rule of a function with no entry, which leaves the stack pointer alone.
pub(super) fn leaf() -> Rule {
    Prologue::default().rule()
}

fn function(bytes: &[u8]) -> Option<Function> {
    let words: &[[u8; 4]; 3] = bytes.as_chunks().0.first_chunk()?;
    Some(words.map(u32::from_le_bytes))
}

impl Table {
    pub(super) fn load(path: &Path) -> Option<Self> {
        let data = &ReadCache::new(File::open(path).ok()?);
        let file = PeFile64::parse(data).ok()?;
        let headers = file.section_table();
        let directory = file.data_directory(pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION)?;
        let functions: Vec<_> = directory
            .data(data, &headers)
            .ok()?
            .chunks(size_of::<Function>())
            .filter_map(function)
            .collect();
        let sections = headers.iter().filter_map(|section| {
            let (start, size) = section.pe_address_range();
            functions.iter().find(|function| function[2].wrapping_sub(start) < size)?;
            Some((start, section.pe_data(data).ok()?.to_vec()))
        });
        Some(Self { base: file.relative_address_base(), sections: sections.collect(), functions })
    }

    fn data_at(&self, address: u32) -> Option<&[u8]> {
        self.sections.iter().find_map(|(start, bytes)| {
            let rest = bytes.get(address.checked_sub(*start)? as usize..)?;
            (!rest.is_empty()).then(|| &rest[..rest.len().min(MAX_DATA_SIZE)])
        })
    }

    /// The function that holds `address`, with that address from the image's base.
    fn function_at(&self, address: u64) -> Option<(Function, u32)> {
        let address = u32::try_from(address.checked_sub(self.base)?).ok()?;
        let before = &self.functions[..self.functions.partition_point(|it| it[0] <= address)];
        before.last().filter(|it| address < it[1]).map(|it| (*it, address))
    }

    pub(super) fn extent_at(&self, address: u64) -> Option<Extent> {
        let ([start, end, _], _) = self.function_at(address)?;
        Some(Extent { code: self.base + u64::from(start)..self.base + u64::from(end), pushes: 0 })
    }

    pub(super) fn rule_at(&self, address: u64) -> Option<Rule> {
        const CHAINED: u8 = 4 << 3;
        let Some(([start, _, mut data], address)) = self.function_at(address) else {
            return Some(leaf());
        };
        let (mut prologue, mut done) = (Prologue::default(), address - start);
        for _ in 0..MAX_CHAIN_LENGTH {
            let ([flags, _, count, frame], rest) = self.data_at(data)?.split_first_chunk()?;
            let codes = rest.as_chunks().0.get(..usize::from(*count))?;
            prologue.undo(codes, *frame, done)?;
            if flags & CHAINED == 0 {
                return Some(prologue.rule());
            }
            (data, done) =
                (function(rest.get(2 * codes.len().next_multiple_of(2)..)?)?[2], u32::MAX);
        }
        None
    }
}

/// A prologue, undone from its end. Offsets are from the stack pointer at that end.
#[derive(Default)]
struct Prologue {
    /// How much of the stack has been given back.
    size: i64,
    /// The frame pointer's DWARF number, and the offset that it points to.
    frame: Option<(usize, i64)>,
    saved: Vec<(usize, i64)>,
}

impl Prologue {
    /// Undoes the steps of `codes` that lie within the first `done` bytes of their function.
    fn undo(&mut self, mut codes: &[[u8; 2]], frame: u8, done: u32) -> Option<()> {
        let dwarf = |encoding: u8| ENCODING.iter().position(|&it| it == usize::from(encoding));
        while let [[end, operation], rest @ ..] = codes {
            let (kind, detail) = (operation & 15, operation >> 4);
            let slots = match kind {
                ALLOC_LARGE => 1 + usize::from(detail),
                SAVE_NONVOL | SAVE_XMM128 => 1,
                SAVE_NONVOL_FAR | SAVE_XMM128_FAR => 2,
                // A frame that the processor has pushed.
                PUSH_MACHFRAME => return None,
                _ => 0,
            };
            let operand = match *rest.get(..slots)? {
                [short] => i64::from(u16::from_le_bytes(short)) * 8,
                [[a, b], [c, d]] => u32::from_le_bytes([a, b, c, d]).into(),
                _ => 0,
            };
            codes = &rest[slots..];
            match kind {
                _ if u32::from(*end) > done => {}
                PUSH_NONVOL => {
                    self.saved.push((dwarf(detail)?, self.size));
                    self.size += 8;
                }
                ALLOC_LARGE => self.size += operand,
                ALLOC_SMALL => self.size += i64::from(detail) * 8 + 8,
                SET_FPREG => {
                    self.frame = Some((dwarf(frame & 15)?, self.size + i64::from(frame >> 4) * 16))
                }
                SAVE_NONVOL | SAVE_NONVOL_FAR => self.saved.push((dwarf(detail)?, operand)),
                // Vector registers, and where the epilogues are.
                _ => {}
            }
        }
        Some(())
    }

    fn rule(self) -> Rule {
        let above = self.size + 8;
        let (register, offset) = self.frame.unwrap_or((RSP, 0));
        let load = |(number, at): (usize, i64)| {
            (number, Term { register: RSP, offset: at - above, load: true })
        };
        Rule {
            frame: Term { register, offset: above - offset, load: false },
            saved: self.saved.into_iter().chain([(RIP, self.size)]).map(load).collect(),
        }
    }
}

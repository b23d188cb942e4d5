//! The unwind tables of ELF files.

use std::fs::File;
use std::path::Path;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameHdr, EhFrameOffset, EndianSlice,
    FrameDescriptionEntry, LittleEndian, Operation, RegisterRule, UnwindContext, UnwindExpression,
    UnwindSection,
};
use object::read::elf::{ElfFile, FileHeader, ProgramHeader};
use object::read::pe::PeFile32;
use object::{Object, ObjectSection, ReadCache, elf};

use super::{ENCODING, Extent, RIP, RSP, Rule, Term};

/// For each register by its DWARF number on 32-bit x86, its number on x86-64.
const FROM_32_BIT: [usize; 9] = [0, 2, 1, 3, 7, 6, 4, 5, 16];

/// A module's `.eh_frame`.
#[derive(Debug)]
pub(super) struct Table {
    bytes: Vec<u8>,
    bases: BaseAddresses,
    /// Where each function starts, and the offset of its entry; ascending.
    functions: Vec<(u64, usize)>,
    word_size: u8,
}

impl Table {
    pub(super) fn load<Header: FileHeader>(path: &Path) -> Option<Self> {
        let data = ReadCache::new(File::open(path).ok()?);
        let file = ElfFile::<Header, _>::parse(&data).ok()?;
        let word_size = if file.is_64() { 8 } else { 4 };
        let (address, bytes) = match file.section_by_name(".eh_frame") {
            Some(section) => (section.address(), section.data().ok()?),
            None => {
                let (order, segments) = (file.endian(), file.elf_program_headers());
                let of_type =
                    |wanted| segments.iter().filter(move |segment| segment.p_type(order) == wanted);
                let header = of_type(elf::PT_GNU_EH_FRAME).next()?;
                let bases = BaseAddresses::default().set_eh_frame_hdr(header.p_vaddr(order).into());
                let header = EhFrameHdr::new(header.data(order, &data).ok()?, LittleEndian);
                let address = header.parse(&bases, word_size).ok()?.eh_frame_ptr().direct().ok()?;
                let load = of_type(elf::PT_LOAD)
                    .rfind(|segment| segment.p_vaddr(order).into() <= address)?;
                let offset = address - load.p_vaddr(order).into();
                (address, load.data(order, &data).ok()?.get(offset as usize..)?)
            }
        };
        Some(Self::new(address, bytes, word_size))
    }

    /// That of a 32-bit PE file, which has one if GCC has built it. A stripped file has only short names.
    pub(super) fn load_from_pe(path: &Path) -> Option<Self> {
        let data = ReadCache::new(File::open(path).ok()?);
        let file = PeFile32::parse(&data).ok()?;
        let section =
            file.sections().find(|it| it.name().is_ok_and(|name| name.starts_with(".eh_fram")))?;
        Some(Self::new(section.address(), section.data().ok()?, 4))
    }

    fn new(address: u64, bytes: &[u8], word_size: u8) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(address);
        let section = section(bytes, word_size);
        let (mut entries, mut functions) = (section.entries(&bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(entry) = entry
                && let Ok(entry) = entry.parse(EhFrame::cie_from_offset)
            {
                functions.push((entry.initial_address(), entry.offset()));
            }
        }
        functions.sort_unstable();
        Self { bytes: bytes.into(), bases, functions, word_size }
    }

    fn entry_at(
        &self,
        address: u64,
    ) -> Option<FrameDescriptionEntry<EndianSlice<'_, LittleEndian>>> {
        let position =
            self.functions.partition_point(|&(start, _)| start <= address).checked_sub(1)?;
        let (section, offset) = (section(&self.bytes, self.word_size), self.functions[position].1);
        let entry =
            section.fde_from_offset(&self.bases, EhFrameOffset(offset), EhFrame::cie_from_offset);
        entry.ok().filter(|entry| entry.contains(address) && !entry.is_signal_trampoline())
    }

    pub(super) fn extent_at(&self, address: u64) -> Option<Extent> {
        let (entry, section) = (self.entry_at(address)?, section(&self.bytes, self.word_size));
        let mut context = UnwindContext::new();
        let mut rows = entry.rows(&section, &self.bases, &mut context).ok()?;
        let (mut is_entered, mut saved) = (None, 0);
        while let Ok(Some(row)) = rows.next_row() {
            is_entered.get_or_insert(
                matches!(*row.cfa(), CfaRule::RegisterAndOffset { register, offset }
                if self.number_of(register) == RSP && offset == i64::from(self.word_size)),
            );
            let numbers = row.registers().filter_map(|&(it, _)| ENCODING.get(self.number_of(it)));
            saved = numbers.fold(saved, |bits, number| bits | 1 << number);
        }
        let code = entry.initial_address()..entry.end_address();
        Some(Extent { code, pushes: if is_entered? { saved } else { 0 } })
    }

    /// The DWARF number that `register` has on x86-64.
    fn number_of(&self, register: gimli::Register) -> usize {
        match usize::from(register.0) {
            number if self.word_size == 4 => FROM_32_BIT.get(number).copied().unwrap_or(usize::MAX),
            number => number,
        }
    }

    pub(super) fn rule_at(&self, address: u64) -> Option<Rule> {
        let section = section(&self.bytes, self.word_size);
        let number = |register| self.number_of(register);
        let entry = self.entry_at(address)?;
        let mut context = UnwindContext::new();
        let row =
            entry.unwind_info_for_address(&section, &self.bases, &mut context, address).ok()?;
        let term = |expression| simple_term(expression, &section, entry.cie().encoding(), number);
        let frame = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Term { register: number(register), offset, load: false }
            }
            CfaRule::Expression(expression) => term(expression)?,
        };
        let saved = row.registers().filter_map(|(register, rule)| {
            let term = match *rule {
                RegisterRule::Offset(offset) => Term { register: RSP, offset, load: true },
                RegisterRule::Register(other) => {
                    Term { register: number(other), offset: 0, load: false }
                }
                RegisterRule::Expression(expression) => {
                    Term { load: true, ..term(expression).filter(|term| term.register != RSP)? }
                }
                _ => return None,
            };
            Some((number(*register), term)).filter(|&(register, _)| register <= RIP)
        });
        Some(Rule { frame, saved: saved.collect() })
    }
}

fn section(bytes: &[u8], word_size: u8) -> EhFrame<EndianSlice<'_, LittleEndian>> {
    let mut section = EhFrame::new(bytes, LittleEndian);
    section.set_address_size(word_size);
    section
}

/// The expressions that compilers write for a function that realigns its stack.
fn simple_term(
    expression: UnwindExpression<usize>,
    section: &EhFrame<EndianSlice<LittleEndian>>,
    encoding: gimli::Encoding,
    number: impl Fn(gimli::Register) -> usize,
) -> Option<Term> {
    let mut operations = expression.get(section).ok()?.operations(encoding);
    let Operation::RegisterOffset { register, offset, .. } = operations.next().ok()?? else {
        return None;
    };
    let load = match (operations.next().ok()?, operations.next().ok()?) {
        (None, _) => false,
        (Some(Operation::Deref { .. }), None) => true,
        _ => return None,
    };
    Some(Term { register: number(register), offset, load })
}

//! Writes a Windows program of either width that is one row of calls.
//!
//! It lies at a fixed low address, so that each of its variables is a plain number in its code.

use inscio_address::Width;
use object::pe;
use object::write::pe::{NtHeaders, Writer};

use crate::calls::MAX_ARGUMENTS;
use crate::wine::image::{INSCIOS_MARK, MARK_OFFSET};

const BASE: u64 = 0x40_0000;
const PAGE: u32 = 0x1000;
/// Where its data start, from `BASE`. The code follows them.
const DATA: u32 = PAGE;
/// Room for the arguments of any call, which leaves the stack aligned.
const FRAME: u32 = MAX_ARGUMENTS as u32 * 8 + 8;
const STACK_SIZE: u64 = 8 << 20;

/// The address of a word.
#[derive(Clone, Copy)]
pub(super) struct Cell(pub u64);

#[derive(Clone, Copy)]
pub(super) enum Operand {
    Number(u64),
    Value(Cell),
    /// What the cell has, plus a number.
    Sum(Cell, u32),
    /// The word with this index in the array that the cell points to.
    Element(Cell, u8),
}

/// A jump whose end is still open.
#[must_use]
pub(super) struct Jump(usize);

pub(super) struct Assembler {
    width: Width,
    code: Vec<u8>,
    data: Vec<u8>,
    /// The import directory.
    imports: Vec<u8>,
}

impl Assembler {
    pub fn new(width: Width) -> Self {
        let mut it = Self { width, code: Vec::new(), data: Vec::new(), imports: Vec::new() };
        // sub rsp, FRAME; mov rbp, rsp
        it.wide(&[0x81, 0xec], &FRAME.to_le_bytes());
        it.wide(&[0x89, 0xe5], &[]);
        it
    }

    /// An instruction on whole words.
    fn wide(&mut self, opcode: &[u8], operand: &[u8]) {
        self.code.extend((self.width == Width::Bits64).then_some(0x48));
        self.code.extend([opcode, operand].concat());
    }

    fn word(&self, value: u64) -> Vec<u8> {
        value.to_le_bytes()[..self.width.word_size() as usize].into()
    }

    /// The address of a copy of `bytes` with a zero word behind it.
    pub fn add_data(&mut self, bytes: &[u8]) -> u64 {
        let start = self.data.len();
        self.data.extend(bytes);
        self.data.resize((self.data.len() + 8).next_multiple_of(8), 0);
        BASE + u64::from(DATA) + start as u64
    }

    pub fn new_cell(&mut self) -> Cell {
        Cell(self.add_data(&[]))
    }

    /// The cell that the loader gives the address of `function`.
    pub fn import(&mut self, library: &str, function: &str) -> Cell {
        let name = self.add_data(&[b"\0\0", function.as_bytes()].concat()) - BASE;
        let [cell, library] = [&self.word(name), library.as_bytes()].map(|it| self.add_data(it));
        let descriptor = [0, 0, 0, library - BASE, cell - BASE];
        self.imports.extend(descriptor.into_iter().flat_map(|it| (it as u32).to_le_bytes()));
        Cell(cell)
    }

    /// Puts it in `rax`.
    fn load(&mut self, operand: Operand) {
        match operand {
            Operand::Number(value) => self.wide(&[0xb8], &self.word(value)),
            Operand::Value(Cell(address)) => self.wide(&[0xa1], &self.word(address)),
            Operand::Sum(cell, added) => {
                self.load(Operand::Value(cell));
                self.wide(&[0x05], &added.to_le_bytes());
            }
            Operand::Element(cell, index) => {
                self.load(Operand::Value(cell));
                self.wide(&[0x8b, 0x40], &[index * self.width.word_size() as u8]);
            }
        }
    }

    fn store_in_new_cell(&mut self) -> Cell {
        let cell = self.new_cell();
        self.wide(&[0xa3], &self.word(cell.0));
        cell
    }

    /// Sets the word that `pointer` points to.
    pub fn store(&mut self, pointer: Cell, value: Operand) {
        self.load(Operand::Value(pointer));
        // xchg rax, rcx; then mov [rcx], rax
        self.wide(&[0x91], &[]);
        self.load(value);
        self.wide(&[0x89, 0x01], &[]);
    }

    /// Gives the cell with the result. Any further arguments are zeroes, and whether the function takes
    /// them off the stack does not matter.
    pub fn call(&mut self, function: Operand, arguments: &[Operand]) -> Cell {
        /// `rcx`, `rdx`, `r8` and `r9`, from their places on the stack.
        const LOAD_REGISTERS: &[u8] =
            b"\x48\x8b\x4d\x00\x48\x8b\x55\x08\x4c\x8b\x45\x10\x4c\x8b\x4d\x18";
        for index in 0..MAX_ARGUMENTS {
            self.load(arguments.get(index).copied().unwrap_or(Operand::Number(0)));
            // mov [rbp + offset], rax
            self.wide(&[0x89, 0x45], &[index as u8 * self.width.word_size() as u8]);
        }
        self.code.extend(if self.width == Width::Bits64 { LOAD_REGISTERS } else { &[] });
        self.load(function);
        // call rax; mov rsp, rbp
        self.code.extend([0xff, 0xd0]);
        self.wide(&[0x89, 0xec], &[]);
        self.store_in_new_cell()
    }

    pub fn jump_if_zero(&mut self, value: Operand) -> Jump {
        self.load(value);
        // test rax, rax; jz
        self.wide(&[0x85, 0xc0, 0x0f, 0x84], &[0; 4]);
        Jump(self.code.len())
    }

    pub fn land(&mut self, Jump(end): Jump) {
        let distance = (self.code.len() - end) as u32;
        self.code[end - 4..end].copy_from_slice(&distance.to_le_bytes());
    }

    /// A cell with how much of the first half of `size` bytes is left without the end that both blocks have in common.
    pub fn changed_length(&mut self, blocks: [Cell; 2], size: Cell) -> Cell {
        // xchg rax, rsi or rdi
        for (block, exchange) in blocks.into_iter().zip([0x96, 0x97]) {
            self.load(Operand::Value(block));
            self.wide(&[exchange], &[]);
        }
        self.load(Operand::Value(size));
        // shr eax, 1; again: jz end; mov cl, [rsi+rax-1]; cmp cl, [rdi+rax-1]; jne end; dec eax; jmp again
        self.code
            .extend(b"\xd1\xe8\x74\x0e\x8a\x4c\x06\xff\x3a\x4c\x07\xff\x75\x04\xff\xc8\xeb\xf0");
        self.store_in_new_cell()
    }

    /// The program's file.
    pub fn finish(mut self) -> object::write::Result<Vec<u8>> {
        let is_64 = self.width == Width::Bits64;
        let relative = |address: u64| (address - BASE) as u32;
        let directory = [&self.imports[..], &[0; size_of::<pe::ImageImportDescriptor>()]].concat();
        let imports = relative(self.add_data(&directory));
        // Exceptions are passed up through a 64-bit frame only if it is described: 7 bytes of code allocate it.
        let frame = relative(self.add_data(&[1, 7, 2, 0, 7, 1, (FRAME / 8) as u8, 0]));
        let start = (DATA + self.data.len() as u32 + 3 * 8).next_multiple_of(PAGE);
        let function =
            [start, start + self.code.len() as u32, frame].map(u32::to_le_bytes).concat();
        let functions = relative(self.add_data(&function));

        let mut file = Vec::new();
        let mut writer = Writer::new(is_64, PAGE, PAGE, &mut file);
        writer.reserve_dos_header_and_stub();
        writer.reserve_nt_headers(pe::IMAGE_NUMBEROF_DIRECTORY_ENTRIES);
        writer.set_data_directory(
            pe::IMAGE_DIRECTORY_ENTRY_IMPORT,
            imports,
            directory.len() as u32,
        );
        if is_64 {
            writer.set_data_directory(
                pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION,
                functions,
                function.len() as u32,
            );
        }
        writer.reserve_section_headers(2);
        let data = writer.reserve_data_section(start - DATA, self.data.len() as u32);
        let code = writer.reserve_text_section(self.code.len() as u32);
        writer.write_dos_header_and_stub()?;
        writer.write_nt_headers(headers(is_64, start));
        writer.write_section_headers();
        writer.write_section(data.file_offset, &self.data);
        writer.write_section(code.file_offset, &self.code);
        file[MARK_OFFSET..][..INSCIOS_MARK.len()].copy_from_slice(INSCIOS_MARK);
        Ok(file)
    }
}

fn headers(is_64: bool, entry: u32) -> NtHeaders {
    let (machine, reach) = match is_64 {
        true => (pe::IMAGE_FILE_MACHINE_AMD64, pe::IMAGE_FILE_LARGE_ADDRESS_AWARE),
        false => (pe::IMAGE_FILE_MACHINE_I386, pe::IMAGE_FILE_32BIT_MACHINE),
    };
    NtHeaders {
        machine,
        time_date_stamp: 0,
        characteristics: pe::IMAGE_FILE_EXECUTABLE_IMAGE | pe::IMAGE_FILE_RELOCS_STRIPPED | reach,
        major_linker_version: 0,
        minor_linker_version: 0,
        address_of_entry_point: entry,
        image_base: BASE,
        major_operating_system_version: 6,
        minor_operating_system_version: 0,
        major_image_version: 0,
        minor_image_version: 0,
        major_subsystem_version: 6,
        minor_subsystem_version: 0,
        subsystem: pe::IMAGE_SUBSYSTEM_WINDOWS_CUI,
        dll_characteristics: pe::IMAGE_DLLCHARACTERISTICS_NX_COMPAT,
        size_of_stack_reserve: STACK_SIZE,
        size_of_stack_commit: PAGE.into(),
        size_of_heap_reserve: 1 << 20,
        size_of_heap_commit: PAGE.into(),
    }
}

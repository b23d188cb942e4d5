//! Finding glibc's allocator in a static program that has no symbols.
//!
//! Its functions name themselves in the messages of their checks. If any of them cannot be told for certain,
//! none is: a block of the checker's must never reach the library's own code.

use std::collections::BTreeSet;
use std::ops::Range;

use bstr::ByteSlice;
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use inscio_address::{Address, FileAddress, Module, Width};
use inscio_agent::layout::Routine;
use itertools::Itertools;
use object::{Object, ObjectSection};

use super::file::ModuleFile;
use crate::Unwinder;

/// The text that only one function refers to. All kinds of aligned allocation end in the last.
const NAMED: [(&str, Routine); 4] = [
    ("__libc_malloc", Routine::Malloc),
    ("__libc_calloc", Routine::Calloc),
    ("__libc_realloc", Routine::Realloc),
    ("_mid_memalign", Routine::Memalign),
];

/// Those of the two inner functions that `free` chooses between.
const INNER_FREE: &str = "double free or corruption (out)";
const UNMAP: &str = "munmap_chunk(): invalid pointer";

/// `malloc_usable_size` lies no further than this behind `calloc`.
const MAX_DISTANCE: u64 = 4 << 10;

pub(super) struct Stripped {
    pub entries: Vec<(u64, Routine)>,
    /// The plain loops that searches with vectors fall back on. They, too, read a little past the end.
    pub fallbacks: Vec<Range<u64>>,
}

struct Search<'a> {
    file: &'a ModuleFile<'a>,
    module: &'a Module,
    code: Vec<Instruction>,
    texts: (u64, &'a [u8]),
    unwinder: Unwinder,
}

impl Stripped {
    pub fn find(file: &ModuleFile<'_>, module: &Module) -> Option<Self> {
        let section = |name| {
            let found = file.section_by_name(name)?;
            Some((module.to_process(FileAddress(found.address())).0, found.data().ok()?))
        };
        let texts = section(".rodata").filter(|(_, bytes)| bytes.contains_str(UNMAP))?;
        let (start, bytes) = section(".text")?;
        let code = file.decode(bytes, start).collect();
        let mut search = Search { file, module, code, texts, unwinder: Unwinder::default() };

        let named = NAMED.iter().map(|&(text, routine)| Some((search.user_of(text)?, routine)));
        let mut entries: Vec<_> = named.collect::<Option<_>>()?;
        let (inner, unmap) = (search.user_of(INNER_FREE)?, search.user_of(UNMAP)?);
        let callers = &search.callers_of(inner) & &search.callers_of(unmap);
        let is_other =
            |caller: &u64| *caller != inner && entries.iter().all(|(entry, _)| entry != caller);
        let free = callers.into_iter().filter(is_other).exactly_one().ok()?;
        let usable_size = search.usable_size(entries[1].0)?;
        entries.extend([(free, Routine::Free), (usable_size, Routine::UsableSize)]);
        Some(Self { entries, fallbacks: search.fallbacks() })
    }
}

impl Search<'_> {
    fn function_at(&mut self, address: u64) -> Option<Range<u64>> {
        Some(self.unwinder.extent(self.module, Address(address))?.code)
    }

    fn body(&self, function: &Range<u64>) -> &[Instruction] {
        let [start, end] =
            [function.start, function.end].map(|at| self.code.partition_point(|it| it.ip() < at));
        &self.code[start..end]
    }

    /// The starts of the functions with an instruction that is `wanted`.
    fn functions_with(&mut self, wanted: impl Fn(&Instruction) -> bool) -> BTreeSet<u64> {
        let places = self.code.iter().filter(|it| wanted(it)).map(Instruction::ip).collect_vec();
        places.into_iter().filter_map(|place| Some(self.function_at(place)?.start)).collect()
    }

    fn user_of(&mut self, text: &str) -> Option<u64> {
        let address = self.texts.0 + self.texts.1.find([text, "\0"].concat())? as u64;
        let (file, in_file) = (self.file, self.module.to_file(Address(address)).0);
        let refers = |it: &Instruction| match it.op1_kind() {
            OpKind::Memory if file.width == Width::Bits32 => file.global_of(it) == Some(in_file),
            OpKind::Memory => it.memory_displacement64() == address,
            _ if it.mnemonic() == Mnemonic::Push => {
                it.try_immediate(0).is_ok_and(|number| number == address)
            }
            _ => it.try_immediate(1).is_ok_and(|number| number == address),
        };
        self.functions_with(refers).into_iter().exactly_one().ok()
    }

    fn callers_of(&mut self, function: u64) -> BTreeSet<u64> {
        self.functions_with(|it| it.near_branch_target() == function)
    }

    /// It alone calls nothing, and starts by reading the size in front of the block that it is given.
    fn usable_size(&mut self, calloc: u64) -> Option<u64> {
        let width = self.file.width;
        let reads_size = |it: &Instruction| {
            (it.memory_index(), it.op1_kind()) == (Register::None, OpKind::Memory)
                && (it.memory_base() == Register::RDI || it.memory_base().is_gpr32())
                && it.memory_displacement64() == width.to_word(width.word_size().wrapping_neg())
        };
        let near =
            self.functions_with(|it| it.ip().wrapping_sub(calloc) < MAX_DISTANCE && reads_size(it));
        let is_leaf = |&start: &u64| {
            let function = self.function_at(start).unwrap_or_default();
            self.body(&function).iter().all(|it| it.flow_control() != FlowControl::Call)
        };
        near.into_iter().filter(is_leaf).exactly_one().ok()
    }

    fn fallbacks(&mut self) -> Vec<Range<u64>> {
        let searches = self.functions_with(|it| it.mnemonic() == Mnemonic::Pcmpistri);
        let searches =
            searches.into_iter().filter_map(|start| self.function_at(start)).collect_vec();
        let jumps = searches
            .iter()
            .flat_map(|function| self.body(function))
            .filter(|it| it.is_jmp_short_or_near());
        let targets = jumps.map(Instruction::near_branch_target).collect_vec();
        targets.into_iter().filter_map(|target| self.function_at(target)).unique().collect()
    }
}

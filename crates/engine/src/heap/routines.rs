//! Finding the allocator and the string routines in a process.

use std::fs::File;
use std::ops::Range;

use iced_x86::{Instruction, Mnemonic};
use inscio_address::{Address, FileAddress, Format, Module, ModuleMap, Width, is_windows_runtime};
use inscio_agent::layout::Routine;
use inscio_process::Memory;
use object::{
    Import, Object, ObjectSection, ObjectSymbol, ReadCache, RelocationFlags, SymbolFlags, elf,
};
use rustc_hash::FxHashMap;

use super::file::{ModuleFile, Symbol};
use super::stripped::Stripped;

/// Only glibc has this. Another allocator has entries of its own, which would get our blocks.
const GLIBC_MARK: &str = "__libc_memalign";

/// Only musl has this: the last stage of its loader.
const MUSL_MARK: &str = "__dls3";

/// How the names of other allocators' libraries start. All their ways to free a block are known.
const ALLOCATORS: [&str; 3] = ["libjemalloc", "libtcmalloc", "libmimalloc"];

/// A module defines `malloc`, and is none of those.
struct OwnAllocator;

/// The routines of one process.
#[derive(Clone, Debug, Default)]
pub(crate) struct Routines {
    entries: FxHashMap<u64, Routine>,
    /// Code whose vector loads may run past a block's end.
    vector_code: Vec<Range<u64>>,
    /// Code whose loads all go unchecked, such as a loader, which has string routines with no names.
    unchecked: Vec<Range<u64>>,
    /// Code that is not checked at all: Wine's Linux side, which stands for the kernel of Windows.
    system: Vec<Range<u64>>,
    is_windows: bool,
    /// Whether the string routines can be told only by their code.
    pub has_no_names: bool,
    /// Why the allocator is not among the entries.
    pub missing: Option<String>,
}

impl Routines {
    pub fn find(modules: &ModuleMap, memory: &Memory) -> Self {
        let is_windows = modules.iter().any(|module| module.format == Format::Pe);
        let mut routines = Self { is_windows, ..Self::default() };
        for module in modules.iter() {
            if routines.search(module, memory).is_err() {
                routines.missing = Some(format!("{} has an allocator of its own", module.name));
            }
        }
        if routines.missing.is_some() {
            routines.entries.retain(|_, routine| !routine.is_allocators());
        } else if !routines
            .entries
            .values()
            .any(|it| matches!(it, Routine::Malloc | Routine::HeapAllocate))
        {
            routines.missing = Some("its allocator cannot be found".into());
        }
        routines
    }

    fn search(&mut self, module: &Module, memory: &Memory) -> Result<(), OwnAllocator> {
        let Ok(data) = File::open(&module.path).map(ReadCache::new) else { return Ok(()) };
        let Some(file) = ModuleFile::parse(&data) else { return Ok(()) };
        let range = module.range.start.0..module.range.end.0;
        if self.is_windows {
            self.add_windows(&file, module);
            return Ok(());
        }
        let exports = |name| defines(file.dynamic_symbols(), name);
        let mut symbols =
            file.dynamic_symbols().chain(file.symbols()).filter(ObjectSymbol::is_definition);
        if let Some(throw) = symbols.find(|symbol| symbol.name() == Ok("__cxa_throw")) {
            self.add(module, throw.address(), Some(Routine::Throw));
        }
        let is_musl = module.is_runtime() && exports(MUSL_MARK);
        if is_musl || ALLOCATORS.iter().any(|start| module.name.starts_with(start)) {
            // musl is a loader too, and an allocator may look at what lies around a block.
            self.unchecked.push(range);
            for symbol in file.dynamic_symbols().filter(ObjectSymbol::is_definition) {
                let name = symbol.name().unwrap_or_default();
                self.add(
                    module,
                    symbol.address(),
                    other_allocators_routine(name).or(string_routine(name)),
                );
            }
        } else if module.name.starts_with("ld-") && module.is_runtime() {
            self.unchecked.push(range);
        } else if module.is_runtime() && exports(GLIBC_MARK) {
            self.vector_code.push(range);
            self.add_shared(&file, module, memory);
        } else if exports("malloc") {
            return Err(OwnAllocator);
        } else if defines(file.symbols(), GLIBC_MARK) {
            self.add_static(&file, module);
        } else if file
            .dynamic_symbols()
            .all(|symbol| !symbol.is_undefined() || symbol.name() == Ok(""))
            && let Some(Stripped { entries, fallbacks }) = Stripped::find(&file, module)
        {
            self.entries.extend(entries);
            self.unchecked.extend(fallbacks);
            self.has_no_names = true;
        }
        Ok(())
    }

    fn add_windows(&mut self, file: &ModuleFile<'_>, module: &Module) {
        const C_RUNTIMES: [&str; 3] = ["msvcr", "ucrtbase", "api-ms-win-crt"];
        let range = module.range.start.0..module.range.end.0;
        let is_of_c = |import: &Import<'_>| {
            let library = import.library().to_ascii_lowercase();
            C_RUNTIMES.iter().any(|start| library.starts_with(start.as_bytes()))
        };
        if module.format != Format::Pe {
            self.system.push(range);
        } else if is_windows_runtime(&module.name) {
            // Wine's string routines are plain loops. Microsoft's, and far more than have a name here, read ahead.
            self.unchecked.extend((!module.is_wines).then(|| range.clone()));
            self.vector_code.push(range);
            for export in file.exports().unwrap_or_default() {
                let name = str::from_utf8(export.name()).unwrap_or_default();
                self.add(module, export.address(), windows_routine(name).or(string_routine(name)));
            }
        } else if !module.is_runtime() && !file.imports().unwrap_or_default().iter().any(is_of_c) {
            // It has a C runtime of its own.
            self.vector_code.push(range);
            self.has_no_names = true;
        }
    }

    /// Adds those of a module that a run has loaded, and says whether it has any. A program with an
    /// allocator of its own does not call the C library's, so its blocks just go unchecked.
    pub fn add_module(&mut self, module: &Module, memory: &Memory) -> bool {
        let count = |routines: &Self| {
            routines.entries.len() + routines.unchecked.len() + routines.vector_code.len()
        };
        let before = count(self);
        self.search(module, memory).is_ok() && count(self) > before
    }

    /// Those that lie in `modules`, but not where `newcomer` has taken the place of another.
    pub fn within(&self, modules: &ModuleMap, newcomer: &Module) -> Self {
        let stays = |address: u64| modules.at(Address(address)).is_some_and(|it| it != newcomer);
        let mut routines = self.clone();
        routines.entries.retain(|&address, _| stays(address));
        routines.vector_code.retain(|code| stays(code.start));
        routines
    }

    pub fn at(&self, address: u64) -> Option<Routine> {
        self.entries.get(&address).copied()
    }

    pub fn is_system(&self, address: u64) -> bool {
        self.system.iter().any(|code| code.contains(&address))
    }

    /// Whether a load at `address` goes unchecked.
    pub fn may_read_past_end(&self, address: u64, is_vector: bool) -> bool {
        self.unchecked.iter().any(|code| code.contains(&address))
            || is_vector && self.may_be_string_code(address)
    }

    pub fn may_be_string_code(&self, address: u64) -> bool {
        self.vector_code.iter().any(|code| code.contains(&address))
    }

    /// A string routine's symbol is a function that chooses among its variants. For those that the library
    /// calls itself, the loader has put the choice in a slot.
    fn add_shared(&mut self, file: &ModuleFile<'_>, module: &Module, memory: &Memory) {
        for symbol in file.dynamic_symbols().filter(|symbol| !symbol.is_undefined()) {
            let name = symbol.name().unwrap_or_default();
            if !matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info & 0xf == elf::STT_GNU_IFUNC)
            {
                self.add(
                    module,
                    symbol.address(),
                    allocator_routine(name).or(string_routine(name)),
                );
            } else if let routine @ Some(_) = string_routine(name) {
                variants(file, &symbol)
                    .into_iter()
                    .for_each(|variant| self.add(module, variant, routine));
            }
        }
        let r_type = if file.width == Width::Bits32 {
            elf::R_386_IRELATIVE
        } else {
            elf::R_X86_64_IRELATIVE
        };
        let chosen = RelocationFlags::Elf { r_type };
        for (slot, relocation) in file.dynamic_relocations().into_iter().flatten() {
            if relocation.flags() == chosen
                && let Ok(entry) =
                    memory.read_word(module.to_process(FileAddress(slot)), file.width)
                && module.range.contains(&Address(entry))
            {
                self.entries.entry(entry).or_insert(Routine::Other);
            }
        }
    }

    /// Every variant has a symbol, such as `__strlen_avx2`.
    fn add_static(&mut self, file: &ModuleFile<'_>, module: &Module) {
        const VARIANTS: [&str; 7] =
            ["_ia32", "_sse", "_ssse", "_avx", "_evex", "_erms", "_generic"];
        for symbol in file.symbols().filter(ObjectSymbol::is_definition) {
            let name = symbol.name().unwrap_or_default();
            self.add(module, symbol.address(), allocator_routine(name).or(string_routine(name)));
            let variant = VARIANTS.iter().filter_map(|variant| name.find(variant)).min();
            if let Some(base) = variant.and_then(|end| name[..end].strip_prefix("__")) {
                let start = module.to_process(FileAddress(symbol.address())).0;
                self.vector_code.push(start..start.saturating_add(symbol.size()));
                self.add(module, symbol.address(), string_routine(base).or(Some(Routine::Other)));
            }
        }
    }

    fn add(&mut self, module: &Module, address: u64, routine: Option<Routine>) {
        let entry = module.to_process(FileAddress(address)).0;
        self.entries.extend(routine.map(|routine| (entry, routine)));
    }
}

/// The addresses that `chooser` takes.
fn variants(file: &ModuleFile<'_>, chooser: &Symbol<'_>) -> Vec<u64> {
    let section = chooser.section_index().and_then(|index| file.section_by_index(index).ok());
    let code = section.and_then(|it| it.data_range(chooser.address(), chooser.size()).ok()?);
    let code = file.decode(code.unwrap_or_default(), chooser.address());
    code.filter(|it: &Instruction| it.mnemonic() == Mnemonic::Lea)
        .filter_map(|it| file.global_of(&it))
        .collect()
}

fn defines<'a>(mut symbols: impl Iterator<Item = Symbol<'a>>, name: &str) -> bool {
    symbols.any(|symbol| symbol.is_definition() && symbol.name() == Ok(name))
}

fn allocator_routine(name: &str) -> Option<Routine> {
    Some(match name {
        "malloc" => Routine::Malloc,
        "calloc" => Routine::Calloc,
        "realloc" => Routine::Realloc,
        "free" => Routine::Free,
        "memalign" | "aligned_alloc" => Routine::Memalign,
        "posix_memalign" => Routine::PosixMemalign,
        "malloc_usable_size" => Routine::UsableSize,
        _ => return None,
    })
}

fn windows_routine(name: &str) -> Option<Routine> {
    Some(match name {
        "RtlAllocateHeap" => Routine::HeapAllocate,
        "RtlReAllocateHeap" => Routine::HeapReallocate,
        "RtlFreeHeap" => Routine::HeapFree,
        "RtlSizeHeap" => Routine::HeapSize,
        "RtlValidateHeap" => Routine::HeapValidate,
        _ => return None,
    })
}

/// These libraries have C++'s operators too, and further names for each routine.
fn other_allocators_routine(name: &str) -> Option<Routine> {
    let plain = ["tc_", "mi_"].iter().find_map(|start| name.strip_prefix(start)).unwrap_or(name);
    Some(match plain {
        "_Znwm" | "_Znam" | "_Znwj" | "_Znaj" => Routine::Malloc,
        "cfree" | "dallocx" | "sdallocx" | "free_sized" | "free_size" | "free_aligned" => {
            Routine::Free
        }
        "usable_size" | "malloc_size" | "sallocx" => Routine::UsableSize,
        _ if plain.starts_with("_Zdl") || plain.starts_with("_Zda") => Routine::Free,
        _ => return allocator_routine(plain),
    })
}

fn string_routine(name: &str) -> Option<Routine> {
    Some(match name {
        "memcpy" | "memmove" | "mempcpy" => Routine::Copy,
        "memset" => Routine::Fill,
        "memcmp" | "memcmpeq" | "__memcmpeq" => Routine::Compare,
        "memchr" => Routine::Find,
        "strlen" | "strrchr" => Routine::Length,
        "strnlen" => Routine::BoundedLength,
        "strchr" | "strchrnul" => Routine::FindInString,
        "strcpy" | "stpcpy" => Routine::CopyString,
        "strncpy" | "stpncpy" => Routine::BoundedCopyString,
        "strcat" => Routine::Append,
        "strncat" => Routine::BoundedAppend,
        "strcmp" => Routine::CompareStrings,
        "strncmp" => Routine::BoundedCompareStrings,
        "strcasecmp" => Routine::CompareFolded,
        _ => return None,
    })
}

//! Where the watched routines are.

use std::fs::File;

use inscio_address::{FileAddress, Format, Module, ModuleMap};
use inscio_agent::layout::WindowsRoutine;
use object::{Object, ReadCache};

/// Each with the start of its library's name.
const EXPORTS: [(&str, &str, WindowsRoutine); 9] = [
    ("kernelbase.", "UnhandledExceptionFilter", WindowsRoutine::Filter),
    ("msvcr", "raise", WindowsRoutine::Raise),
    ("ucrtbase", "raise", WindowsRoutine::Raise),
    ("ntdll.", "NtRaiseException", WindowsRoutine::LastChance),
    ("ntdll.", "NtContinue", WindowsRoutine::Continue),
    ("ntdll.", "NtTerminateProcess", WindowsRoutine::Terminate),
    ("ntdll.", "LdrGetDllHandleEx", WindowsRoutine::FindLibrary),
    ("ntdll.", "NtReadFile", WindowsRoutine::Read),
    ("ntdll.", "NtCreateUserProcess", WindowsRoutine::StartProcess),
];

/// The entries of those that one process has. A Linux program has none.
#[derive(Debug, Default)]
pub struct Entries(pub(super) Vec<(u64, WindowsRoutine)>);

impl Entries {
    pub fn find(modules: &ModuleMap) -> Self {
        let libraries = modules.iter().filter(|module| module.format == Format::Pe);
        Self(libraries.filter_map(entries_of).flatten().collect())
    }

    pub fn at(&self, address: u64) -> Option<WindowsRoutine> {
        self.0.iter().find(|entry| entry.0 == address).map(|entry| entry.1)
    }
}

fn entries_of(module: &Module) -> Option<Vec<(u64, WindowsRoutine)>> {
    let name = module.name.to_ascii_lowercase();
    let mut wanted = EXPORTS.iter().filter(|export| name.starts_with(export.0)).peekable();
    wanted.peek()?;
    let data = ReadCache::new(File::open(&module.path).ok()?);
    let exports = object::File::parse(&data).ok()?.exports().ok()?;
    let entry = |&(_, name, routine): &(_, &str, _)| {
        let export = exports.iter().find(|export| export.name() == name.as_bytes())?;
        Some((module.to_process(FileAddress(export.address())).0, routine))
    };
    Some(wanted.filter_map(entry).collect())
}

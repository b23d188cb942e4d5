//! Which file an address belongs to.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::runtime::{is_linux_runtime, is_windows_runtime};
use crate::{Address, FileAddress, Width};

/// An executable file as one process has it mapped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    /// The file.
    pub path: PathBuf,
    /// The file's base name, which is how reports name the module.
    pub name: String,
    /// What the loader added to the file's addresses.
    pub bias: u64,
    /// From its lowest mapped byte to its highest.
    pub range: Range<Address>,
    /// What kind of file it is.
    pub format: Format,
    /// Whether it is part of Wine, or of what Wine stands on, in a Windows program's process.
    pub is_wines: bool,
}

/// The kinds of executable file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// x86-64 ELF.
    Elf,
    /// 32-bit x86 ELF.
    Elf32,
    /// x86-64 PE.
    Pe,
}

impl Module {
    /// Describes the file at `path`, mapped over `range`.
    pub fn new(path: PathBuf, bias: u64, range: Range<Address>) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { path, name, bias, range, format: Format::Elf, is_wines: false }
    }

    /// Where `address` lies in the file.
    pub fn to_file(&self, address: Address) -> FileAddress {
        FileAddress(address.0.wrapping_sub(self.bias))
    }

    /// Where `address` lies in the process.
    pub fn to_process(&self, address: FileAddress) -> Address {
        Address(address.0.wrapping_add(self.bias))
    }

    /// Whether this is the C library, the dynamic loader or Wine, which every program brings along.
    pub fn is_runtime(&self) -> bool {
        self.is_wines
            || is_linux_runtime(&self.name)
            || self.format == Format::Pe && is_windows_runtime(&self.name)
    }
}

/// A place in code that means the same in every run, wherever its module is loaded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Location {
    /// The module's base name.
    pub module: String,
    /// The address within the module.
    pub address: FileAddress,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}+{}", self.module, self.address)
    }
}

/// The modules of one process, in address order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ModuleMap {
    modules: Vec<Module>,
}

impl ModuleMap {
    /// Adds `module`, in place of any that it overlaps.
    pub fn insert(&mut self, module: Module) {
        let Range { start, end } = module.range;
        self.modules.retain(|other| other.range.end <= start || end <= other.range.start);
        let position = self.modules.partition_point(|other| other.range.start < start);
        self.modules.insert(position, module);
    }

    /// The module that holds `address`.
    pub fn at(&self, address: Address) -> Option<&Module> {
        let position = self.modules.partition_point(|module| module.range.end <= address);
        self.modules.get(position).filter(|module| module.range.contains(&address))
    }

    /// `address` as a module and an address within it.
    pub fn locate(&self, address: Address) -> Option<Location> {
        let module = self.at(address)?;
        Some(Location { module: module.name.clone(), address: module.to_file(address) })
    }

    /// Where `location` lies in the process, if its module is loaded.
    pub fn find(&self, location: &Location) -> Option<Address> {
        let module = self.modules.iter().find(|module| module.name == location.module)?;
        Some(module.to_process(location.address))
    }

    /// Whether some are of `format`.
    pub fn has(&self, format: Format) -> bool {
        self.modules.iter().any(|module| module.format == format)
    }

    /// That of the program. Wine runs a 32-bit Windows program in a 32-bit Linux one.
    pub fn width(&self) -> Width {
        if self.has(Format::Elf32) { Width::Bits32 } else { Width::Bits64 }
    }

    /// Every module.
    pub fn iter(&self) -> impl Iterator<Item = &Module> {
        self.modules.iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(path: &str, start: u64, end: u64) -> Module {
        Module::new(path.into(), start, Address(start)..Address(end))
    }

    #[test]
    fn an_address_is_located_in_the_newest_module_that_holds_it() {
        let mut map = ModuleMap::default();
        map.insert(module("/lib/b.so", 0x8000, 0x9000));
        map.insert(module("/lib/old.so", 0x1000, 0x3000));
        map.insert(module("/lib/a.so", 0x2000, 0x4000));
        assert_eq!(map.locate(Address(0x2010)).unwrap().to_string(), "a.so+0x10");
        assert_eq!(map.locate(Address(0x8fff)).unwrap().to_string(), "b.so+0xfff");
        assert_eq!(map.locate(Address(0x1000)), None);
        assert_eq!(map.locate(Address(0x4000)), None);
    }
}

//! ELF symbol tables, which the sections, the dynamic section and a debug file can each hold.

use object::LittleEndian as LE;
use object::elf;
use object::read::elf::{FileHeader, SectionHeader, Sym};

use super::{Image, Symbol, c_string};

/// The first symbol table of a kind, and its names.
pub(super) fn symbol_table<'a, Elf: FileHeader<Endian = LE>, R: object::ReadRef<'a>>(
    sections: &[Elf::SectionHeader],
    data: R,
    kind: u32,
) -> Option<(&'a [Elf::Sym], &'a [u8])> {
    let table = sections.iter().find(|section| section.sh_type(LE) == kind)?;
    let names = sections.get(table.sh_link(LE) as usize)?.data(LE, data).ok()?;
    Some((table.data_as_array(LE, data).ok()?, names))
}

pub(super) fn add_symbols<'a, Elf: FileHeader<Endian = LE>>(
    image: &mut Image<'a>,
    symbols: &[Elf::Sym],
    names: &'a [u8],
) {
    for symbol in symbols.iter().filter(|symbol| !symbol.is_undefined(LE)) {
        let (address, size): (u64, u64) = (symbol.st_value(LE).into(), symbol.st_size(LE).into());
        if symbol.st_type() == elf::STT_OBJECT && image.is_code(address) {
            image.objects.push(address..address.saturating_add(size.max(1)));
        }
        image.symbols.extend(function_symbol::<Elf>(symbol, names));
    }
}

pub(super) fn function_symbol<'a, Elf: FileHeader<Endian = LE>>(
    symbol: &Elf::Sym,
    names: &'a [u8],
) -> Option<Symbol<'a>> {
    let is_function = matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC);
    (is_function && !symbol.is_undefined(LE)).then(|| {
        let versioned = c_string(names, symbol.st_name(LE).into());
        Symbol {
            address: symbol.st_value(LE).into(),
            size: symbol.st_size(LE).into(),
            name: versioned.split(|&byte| byte == b'@').next().unwrap_or_default(),
            is_global: symbol.st_bind() == elf::STB_GLOBAL,
        }
    })
}

//! Go's function table, which the runtime needs and `strip` therefore leaves.

use super::{Image, Symbol, c_string, little_endian};

/// How many places that look like the table's header are tried.
const MAX_CANDIDATES: usize = 16;

/// The table's layouts, by the Go release that brought each in.
#[derive(Clone, Copy, PartialEq)]
enum TableVersion {
    Go2,
    Go16,
    Go18,
}

/// Searches by the table's header, since PE files and some ELF files give it no section.
pub(super) fn read_function_table(image: &mut Image) {
    // The header is a byte for the version, these bytes, and then words that locate the parts.
    let tail = [0xff, 0xff, 0xff, 0, 0, 1, image.pointer_size() as u8];
    let headers = image.segments.iter().flat_map(|segment| {
        let found = memchr::memmem::find_iter(segment.bytes, &tail).filter(|&at| at > 0);
        found.map(|at| &segment.bytes[at - 1..])
    });
    let tables = headers.filter_map(|table| match table[0] {
        0xfb => Some((table, TableVersion::Go2)),
        0xfa => Some((table, TableVersion::Go16)),
        0xf0 | 0xf1 => Some((table, TableVersion::Go18)),
        _ => None,
    });
    let symbols =
        tables.take(MAX_CANDIDATES).find_map(|(table, version)| functions(image, table, version));
    image.symbols.extend(symbols.into_iter().flatten());
}

fn functions<'a>(image: &Image, table: &'a [u8], version: TableVersion) -> Option<Vec<Symbol<'a>>> {
    let word = image.pointer_size();
    let number = |bytes: &[u8], at: usize, size| bytes.get(at..)?.get(..size).map(little_endian);
    let header = |index: usize| number(table, 8 + index * word, word);
    let part = |index| table.get(header(index)? as usize..);
    let (text, names, records, index, field) = match version {
        TableVersion::Go2 => (0, table, table, table.get(8 + word..)?, word),
        TableVersion::Go16 => (0, part(2)?, part(6)?, part(6)?, word),
        TableVersion::Go18 => (text_start(image, header(2)?)?, part(3)?, part(7)?, part(7)?, 4),
    };
    let entry = |n: usize| text.checked_add(number(index, 2 * n * field, field)?);
    let symbols = (0..header(0)? as usize).map(|n| {
        let address = entry(n).filter(|&address| image.is_code(address))?;
        let record = records.get(number(index, (2 * n + 1) * field, field)? as usize..)?;
        let name = c_string(names, number(record, field, 4)?);
        Some(Symbol { address, size: entry(n + 1)?.checked_sub(address)?, name, is_global: true })
    });
    symbols.collect::<Option<Vec<_>>>().filter(|symbols| !symbols.is_empty())
}

/// A header that leaves the start of the text to a relocation holds zero.
fn text_start(image: &Image, stated: u64) -> Option<u64> {
    let largest = || image.code.iter().max_by_key(|code| code.bytes.len()).map(|code| code.address);
    if stated == 0 { largest() } else { Some(stated) }
}

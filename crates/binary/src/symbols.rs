//! The names of a file's functions, without the analysis of its code that a large library takes minutes for.

use std::path::Path;

use inscio_address::FileAddress;

use crate::load::{self, DebugFile};
use crate::{Error, Options, demangle};

/// For each of `addresses`, the entry and the name of the function whose symbol covers it.
pub fn symbols_at(
    path: &Path,
    addresses: &[FileAddress],
) -> Result<Vec<Option<(FileAddress, String)>>, Error> {
    let data = load::read(path)?;
    let debug_file = DebugFile::find(&data, &Options::default().debug_folders);
    let symbols = load::load(path, &data, debug_file.as_ref())?.symbols;
    let symbol_at = |&FileAddress(address): &FileAddress| {
        let start = symbols[..symbols.partition_point(|it| it.address <= address)].last()?.address;
        let symbol = symbols[symbols.partition_point(|it| it.address < start)];
        let name = String::from_utf8_lossy(symbol.name);
        (address - start < symbol.size.max(1))
            .then(|| (FileAddress(start), demangle(&name).unwrap_or_else(|| name.into())))
    };
    Ok(addresses.iter().map(symbol_at).collect())
}

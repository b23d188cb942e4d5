//! DynamoRIO's coverage format, version 2, which disassemblers' plug-ins read.

use std::collections::BTreeMap;
use std::fmt::Write;

use inscio_binary::Binary;

use super::ModuleCoverage;
use crate::output::escape;

/// Readers go by a block's offset in its module, so modules only need bases that keep them apart.
const MODULE_SPACING: u64 = 1 << 32;
/// The entry, the checksum and the timestamp, which no reader needs.
const UNUSED_COLUMNS: &str = "0x0000000000000000, 0x00000000, 0x00000000";

pub(super) fn render(modules: &[ModuleCoverage]) -> anyhow::Result<Vec<u8>> {
    let mut text = String::from("DRCOV VERSION: 2\nDRCOV FLAVOR: drcov\n");
    writeln!(text, "Module Table: version 2, count {}", modules.len())?;
    writeln!(text, "Columns: id, base, end, entry, checksum, timestamp, path")?;
    let mut blocks = Vec::new();
    for (id, module) in (0u16..).zip(modules) {
        let binary = Binary::open(&module.path)?;
        let ranges = binary.functions().iter().flat_map(|function| function.blocks());
        let ends: BTreeMap<_, _> = ranges.map(|range| (range.start, range.end)).collect();
        let base = MODULE_SPACING * (u64::from(id) + 1);
        let end = base + ends.values().max().map_or(0, |&last| last - binary.base());
        let path = escape(module.path.as_os_str().as_encoded_bytes());
        writeln!(text, "{id}, {base:#018x}, {end:#018x}, {UNUSED_COLUMNS}, {path}")?;
        for &start in &module.blocks {
            let size =
                ends.get(&start).map_or(1, |&end| u16::try_from(end - start).unwrap_or(u16::MAX));
            let offset = (start - binary.base()) as u32;
            blocks
                .push([&offset.to_le_bytes()[..], &size.to_le_bytes(), &id.to_le_bytes()].concat());
        }
    }
    writeln!(text, "BB Table: {} bbs", blocks.len())?;
    Ok([text.into_bytes(), blocks.concat()].concat())
}

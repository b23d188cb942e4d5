//! The manual is held to the code where it lists what the code has.

#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

#[test]
fn the_table_of_crates_has_each_with_its_dependencies() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut actual = BTreeMap::new();
    for entry in fs::read_dir(crates).unwrap().flatten() {
        let manifest = fs::read_to_string(entry.path().join("Cargo.toml")).unwrap();
        let manifest: toml::Table = manifest.parse().unwrap();
        let all =
            manifest.get("dependencies").and_then(toml::Value::as_table).into_iter().flatten();
        let ours = all.filter_map(|(name, _)| name.strip_prefix("inscio-")).map(String::from);
        actual.insert(entry.file_name().into_string().unwrap(), BTreeSet::from_iter(ours));
    }

    let page = fs::read_to_string(crates.join("../docs/architecture.md")).unwrap();
    let table = page.lines().skip_while(|line| *line != "| crate | its job | depends on |");
    let mut listed = BTreeMap::new();
    for row in table.skip(2).take_while(|line| !line.is_empty()) {
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect();
        let names = cells[3].split(", ").filter(|name| !name.is_empty()).map(String::from);
        listed.insert(cells[1].to_owned(), BTreeSet::from_iter(names));
    }
    assert_eq!(listed, actual);
}

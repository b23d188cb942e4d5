//! `inscio diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use inscio_binary::{Binary, Difference, Function};
use serde_json::json;

use crate::bar::Bar;
use crate::output::{self, Table};

/// The options of `inscio diff`.
#[derive(clap::Args)]
pub struct Options {
    /// The earlier build of a program or a library
    #[arg(value_name = "OLD")]
    old: PathBuf,

    /// The later build
    #[arg(value_name = "NEW")]
    new: PathBuf,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Lists the functions that differ.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let bar = Bar::new("comparing the builds");
    crate::debuginfod::fetch([&*options.old, &*options.new]);
    let (old, new) = (Binary::open(&options.old)?, Binary::open(&options.new)?);
    let differences = new.changes_since(&old)?;
    drop(bar);
    for binary in [&old, &new] {
        let path = binary.path().display();
        binary.warnings().iter().for_each(|it| output::warn(&format!("{path}: {it}")));
    }
    new.doubt_about(&differences).iter().for_each(|doubt| output::warn(doubt));

    let address = |function: Option<&Function>| function.map(|it| it.address);
    if options.json {
        let entry = |it: &Difference| {
            json!({
                "change": it.change(),
                "name": it.label(),
                "old_address": address(it.old),
                "new_address": address(it.new),
                "new_blocks": it.new_blocks,
            })
        };
        output::json(&json!({"functions": Vec::from_iter(differences.iter().map(entry))}))?;
    } else if differences.is_empty() {
        output::print("no function differs\n")?;
    } else {
        let mut table = Table::new(&["change", ">old", ">new", ">new blocks", "name"]);
        for it in &differences {
            let [old, new] = [it.old, it.new].map(|it| address(it).map(|it| it.to_string()));
            let blocks =
                it.new.map(|new| format!("{} of {}", it.new_blocks.len(), new.blocks().count()));
            let cells = [Some(it.change().to_string()), old, new, blocks, Some(it.label())];
            table.row(cells.map(|cell| cell.unwrap_or("-".into())));
        }
        table.print()?;
    }
    Ok(ExitCode::SUCCESS)
}

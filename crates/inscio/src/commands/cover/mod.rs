//! `inscio cover`.

mod drcov;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use inscio_address::FileAddress;
use inscio_engine::debugger::Debugger;
use inscio_engine::{Batch, Executor, Limits, ModuleBlocks, Status, Target};
use serde::Serialize;

use crate::bar::Bar;
use crate::output::{self, Table};
use crate::program;

/// The options of `inscio cover`.
#[derive(clap::Args)]
pub struct Options {
    /// An input, or a folder of inputs whose blocks are taken together
    #[arg(short = 'i', long, value_name = "FILE_OR_DIR")]
    input: PathBuf,

    /// Also write the blocks in the drcov format, for Lighthouse and the like
    #[arg(long, value_name = "FILE")]
    drcov: Option<PathBuf>,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    program: program::Options,
}

#[derive(Serialize)]
struct Coverage {
    modules: Vec<ModuleCoverage>,
    inputs: usize,
}

#[derive(Serialize)]
struct ModuleCoverage {
    module: String,
    blocks_total: usize,
    blocks_hit: usize,
    score: f64,
    blocks: BTreeSet<FileAddress>,
    #[serde(skip)]
    path: PathBuf,
}

/// Runs the inputs, and reports the blocks that they hit.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let inputs = options.program.samples(&options.input)?;
    let folder = options.input.display();
    anyhow::ensure!(
        !inputs.is_empty(),
        "{folder} holds no inputs\nName a file, or a folder with files in it."
    );
    let intake = options.program.prepare(inputs)?;
    let (target, inputs) = (&intake.target, &intake.samples);
    let bar = Bar::new("starting the program");
    let map = block_map(target, options.program.limits(), inputs, &bar)?;
    let mut executor = options.program.open(target)?;

    let mut hits = vec![BTreeSet::new(); map.len()];
    for path in bar.over("counting blocks", inputs) {
        let observation = executor.observe(&read(path)?, &map)?;
        let (path, status) = (path.display(), &observation.status);
        if let Status::Unsupported(reason) = status {
            bail!("{path} cannot run from a snapshot: {reason}\nLeave out --executor snapshot.");
        } else if !status.is_clean() {
            output::warn(&format!("{path}: {}", program::describe(status)));
        }
        hits.iter_mut().zip(observation.blocks).for_each(|(all, blocks)| all.extend(blocks));
    }
    drop(bar);
    let modules =
        map.into_iter().zip(hits).map(|(ModuleBlocks { path, starts }, blocks)| ModuleCoverage {
            module: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            blocks_total: starts.len(),
            blocks_hit: blocks.len(),
            score: score(blocks.len(), starts.len()),
            blocks,
            path,
        });
    let report = Coverage { modules: modules.collect(), inputs: inputs.len() };

    if let Some(path) = &options.drcov {
        let advice = "Give --drcov a path in a folder that exists and may be written.";
        crate::overwrite::with_advice(path, &drcov::render(&report.modules)?, advice)?;
    }
    if options.json { output::json(&report) } else { table(&report.modules).print() }?;
    Ok(ExitCode::SUCCESS)
}

/// The blocks of every module that any of the inputs has the program load, the program's own first.
pub fn block_map(
    target: &Target,
    limits: Limits,
    inputs: &[PathBuf],
    bar: &Bar,
) -> anyhow::Result<Vec<ModuleBlocks>> {
    let mut debugger = Debugger::new(target, limits)?;
    for path in bar.over("finding modules", inputs) {
        debugger.run_batch(&Batch::from_iter([read(path)?]), &mut Vec::new())?;
    }
    let (mut map, program) = (debugger.block_map(), target.main_module());
    map.retain(|module| !module.starts.is_empty());
    map.sort_by_key(|module| module.path != program);
    Ok(map)
}

/// The input in the file at `path`.
pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn score(hit: usize, total: usize) -> f64 {
    hit as f64 / total.max(1) as f64
}

fn table(modules: &[ModuleCoverage]) -> Table {
    let mut table = Table::new(&["module", ">blocks", ">hit", ">C"]);
    let mut row = |name: &str, total: usize, hit: usize| {
        let percent = format!("{:.2}%", 100.0 * score(hit, total));
        table.row([name.into(), total.to_string(), hit.to_string(), percent]);
    };
    modules.iter().for_each(|module| row(&module.module, module.blocks_total, module.blocks_hit));
    if modules.len() > 1 {
        let sum = |count: fn(&ModuleCoverage) -> usize| modules.iter().map(count).sum();
        row("all", sum(|module| module.blocks_total), sum(|module| module.blocks_hit));
    }
    table
}

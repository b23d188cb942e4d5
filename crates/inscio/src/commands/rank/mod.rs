//! `inscio rank`: a binary's functions, best first.

mod export;
mod report;
mod sample;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use inscio_binary::{Binary, Drawing, Scorer, Scoring, Weights};
use inscio_engine::Target;

use crate::bar::Bar;
use crate::{output, program};
use export::Disassembler;
use report::Row;

/// The options of `inscio rank`.
#[derive(clap::Args)]
#[command(mut_arg("function", |option| option.help("Show every metric of one function").help_heading(None)))]
pub struct Options {
    /// An ELF or PE program or shared library
    binary: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// List only the best N functions
    #[arg(long, value_name = "N", conflicts_with = "function")]
    top: Option<NonZeroUsize>,
    /// Print that function's flow graph, or with --dot=dominators its dominator tree, for Graphviz
    #[arg(long, value_name = "GRAPH", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "flow", requires = "function", conflicts_with = "json")]
    dot: Option<Graph>,
    /// Print a script that adds the ranking to a disassembler's comments
    #[arg(long, value_name = "TOOL", conflicts_with_all = ["json", "dot"])]
    export: Option<Disassembler>,
    /// What orders the functions
    #[arg(long, default_value = "weighted")]
    scoring: Order,
    /// A TOML file of `metric = weight` lines
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// The least complexity that counts as high for tier 1
    #[arg(long, value_name = "N", default_value_t = Scorer::default().high_complexity)]
    high_complexity: u32,
    /// Look for separate debug files under DIR/.build-id, in place of /usr/lib/debug
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    /// Neither read nor write the cache of analyses
    #[arg(long)]
    no_cache: bool,
    /// Run PROGRAM on this sample, and favour the functions that its bytes reach
    #[arg(short = 'i', long, value_name = "FILE")]
    input: Option<PathBuf>,
    #[command(flatten)]
    program: program::Options,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Graph {
    Flow,
    Dominators,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    /// A weighted sum of all metrics
    Weighted,
    /// High complexity and a loop, then a loop, then the rest
    Tiers,
}

/// Runs `inscio rank`.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    match (&options.input, options.program.command.first()) {
        (None, Some(extra)) => anyhow::bail!(
            "unexpected argument {extra:?}\n`rank` takes one binary, and runs a program only with -i SAMPLE."
        ),
        (Some(sample), None) => anyhow::bail!(
            "-i needs a program to run\nAs in: inscio rank {0} -i {1} -- {0} @@",
            output::quote(&options.binary),
            output::quote(sample),
        ),
        _ => {}
    }
    let mut scorer = scorer(&options)?;
    let sample = options.input.as_ref().map(|path| options.program.load(path)).transpose()?;
    // A packed program has its code only in the copy that its run has left.
    let is_program =
        |target: &Target| target.program.canonicalize().ok() == options.binary.canonicalize().ok();
    let unpacked = sample
        .iter()
        .find_map(|(target, _)| target.unpacked.as_ref().filter(|_| is_program(target)));
    let bar = Bar::new(&format!("analysing {}", options.binary.display()));
    crate::debuginfod::fetch([&*options.binary]);
    let mut binary = open(unpacked.map_or(&options.binary, Path::new), &options)?;
    if let Some(sample) = &sample {
        bar.show("following the sample's bytes", 0, 0);
        sample::follow(&mut binary, &mut scorer, sample, &options.program)?;
    }
    drop(bar);
    for warning in binary.warnings() {
        output::warn(&format!("{}: {warning}; the result is partial", options.binary.display()));
    }

    let wanted = options.program.function.iter().map(|name| binary.find(name));
    let wanted = wanted.collect::<Result<Vec<_>, _>>()?;
    let ranking = scorer.rank(&binary);
    let rows = ranking.iter().zip(1..).map(|(ranked, place)| (place, ranked));
    let rows: Vec<_> = rows
        .filter(|(_, ranked)| {
            wanted.is_empty() || wanted.iter().any(|it| it.address == ranked.function.address)
        })
        .take(options.top.map_or(usize::MAX, NonZeroUsize::get))
        .map(|(place, ranked)| Row::new(place, ranked, &scorer, options.input.is_some()))
        .collect();

    match (&wanted[..], options.dot, options.export) {
        ([_, ..], Some(graph), _) => {
            let drawing = match graph {
                Graph::Flow => Drawing::FlowGraph,
                Graph::Dominators => Drawing::DominatorTree,
            };
            wanted.iter().try_for_each(|it| output::print(&binary.dot(it, drawing)?))?;
        }
        (_, _, Some(tool)) => output::print(&export::script(tool, binary.base(), &rows))?,
        _ if options.json => report::print_json(&rows, binary.warnings())?,
        ([_, ..], ..) => {
            rows.iter().try_for_each(|row| report::print_details(row, ranking.len(), &scorer))?;
        }
        ([], ..) => report::print_table(&rows)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn scorer(options: &Options) -> anyhow::Result<Scorer> {
    let mut scorer = Scorer::default();
    scorer.high_complexity = options.high_complexity;
    scorer.scoring = match (options.scoring, &options.weights) {
        (Order::Weighted, Some(path)) => Scoring::Weighted(Weights::read(path)?),
        (Order::Weighted, None) => scorer.scoring,
        (Order::Tiers, None) => Scoring::Tiers,
        (Order::Tiers, Some(_)) => {
            anyhow::bail!("--scoring tiers uses no weights\nLeave out either it or --weights.");
        }
    };
    Ok(scorer)
}

fn open(path: &Path, options: &Options) -> anyhow::Result<Binary> {
    let mut settings = inscio_binary::Options::default();
    settings.cache = settings.cache.filter(|_| !options.no_cache);
    if let Some(missing) = options.debug_dir.iter().find(|folder| !folder.is_dir()) {
        anyhow::bail!(
            "{missing:?} is not a folder\nGive --debug-dir the folder that holds .build-id."
        );
    } else if !options.debug_dir.is_empty() {
        settings.debug_folders.clone_from(&options.debug_dir);
    }
    Ok(Binary::open_with(path, &settings)?)
}

//! Runs the queue again, to set the ranking against what was reached.
//!
//! A campaign saves its inputs but not their coverage, so a report measures that anew. It then ranks
//! the functions of the modules that read the input, finds the branch that keeps each unreached one
//! from running, and traces an input to that branch to learn which of its bytes are tested there.

mod flows;
mod gates;
mod obstacles;
mod readers;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use inscio_address::{Address, FileAddress, Location, Module, ModuleMap};
use inscio_binary::{Binary, Scorer};
use inscio_engine::{Executor, ModuleBlocks};
use inscio_folder::SavedInput;
use inscio_taint::Taint;
use inscio_triage::Setup;

pub(crate) use self::flows::GateBytes;
pub(crate) use self::gates::{Gate, Referrer, Route};
use self::obstacles::Trials;
pub use self::obstacles::{Obstacle, ObstacleKind};
pub(crate) use self::readers::Reader;
use self::readers::Sample;
use crate::Watcher;

const TRACE_BUDGET: usize = 64 << 20;
/// How many rows each list has at most.
const MAX_RANKED: usize = 200;
const MAX_UNREACHED: usize = 25;
const MAX_GATES: usize = 20;
/// An unexplained gate with fewer blocks behind it is left out. Every program's start-up code has such.
const MIN_UNEXPLAINED_BLOCKS: usize = 4;

/// What the queue reaches of a program, and what keeps it from the rest.
#[derive(Default)]
pub(crate) struct Survey {
    pub modules: Vec<Coverage>,
    /// The best functions of the modules that the sample's bytes reach.
    pub ranking: Vec<RankedFunction>,
    /// The best of those that never ran and lie behind a gate.
    pub blocked: Vec<(RankedFunction, Route)>,
    /// The best of those that never ran, and that no gate leads to.
    pub remote: Vec<(RankedFunction, Referrer)>,
    /// The gates that have the most code behind them.
    pub gates: Vec<Gate>,
    /// Why each of those stays shut.
    pub obstacles: Vec<Obstacle>,
    /// For the comparisons of the gates that are named, what flows into each.
    pub flows: HashMap<Location, GateBytes>,
    pub sample: Option<Sample>,
    /// Whether every input has run. Otherwise one that has not may pass a gate.
    pub is_complete: bool,
}

/// How many of some blocks or functions were reached.
#[derive(Clone, Copy, Default)]
pub(crate) struct HitCount {
    pub hit: usize,
    pub total: usize,
}

pub(crate) struct Coverage {
    pub module: String,
    pub functions: HitCount,
    pub blocks: HitCount,
}

#[derive(Clone)]
pub(crate) struct RankedFunction {
    /// From 1.
    pub rank: usize,
    pub label: String,
    pub location: Location,
    pub score: f64,
    pub reasons: String,
    pub blocks: HitCount,
}

/// A module, its analysis, and for each block that ran the first input that ran it.
struct ModuleCode {
    name: String,
    binary: Binary,
    hit: HashMap<FileAddress, usize>,
}

/// An input's bytes, and where they go.
struct TracedInput {
    input: Vec<u8>,
    taint: Taint,
    modules: ModuleMap,
    /// Whether the end of its run is missing.
    is_cut: bool,
}

impl Survey {
    /// Runs the queue and then the crashes. Each of its three long steps may take `time`.
    pub fn of(
        setup: &Setup,
        queue: &[SavedInput],
        crashes: impl Iterator<Item = PathBuf>,
        time: Duration,
        watcher: Watcher,
        notices: &mut Vec<String>,
    ) -> Result<Self, Box<dyn Error>> {
        if queue.is_empty() {
            return Err("the queue is empty".into());
        }
        watcher("starting the program", 0, 0);
        let (mut executor, _) =
            inscio_engine::open(&setup.target()?, setup.patient_limits(), setup.executor)?;
        let mut inputs = queue.to_vec();
        inputs.extend(crashes.filter_map(|path| SavedInput::parse(&path)));
        let mut code = analyse(setup, watcher, notices);
        let counts = cover(&mut *executor, &mut code, &inputs, time, watcher)?;
        if counts.len() < inputs.len() {
            let part = format!("{} of {} inputs", counts.len(), inputs.len());
            let notice = format!("there was time to measure the coverage of only {part}");
            notices
                .push(notice + "\nOthers may have passed some of the obstacles. Raise --budget.");
        }

        watcher("following a sample's bytes", 0, 0);
        let deepest = queue.iter().zip(&counts).rev();
        let deepest = deepest.max_by_key(|&(entry, count)| (entry.is_sample(), count));
        let sample = deepest.and_then(|(entry, _)| {
            Some(Sample::new(entry.label(), follow(&mut *executor, entry)?, &code))
        });
        let readers = sample.iter().flat_map(|sample| &sample.readers);
        let is_read = |code: &&ModuleCode| readers.clone().any(|r| r.location.module == code.name);
        let mut ranked: Vec<_> = code.iter().filter(is_read).collect();
        if ranked.is_empty() {
            ranked.extend(code.iter().filter(|code| !code.hit.is_empty()));
        }

        watcher("finding what blocks the way", 0, 0);
        // A program whose libraries read the input still parses the options.
        let main = code.first().filter(|main| ranked.iter().all(|it| it.name != main.name));
        let mut survey = Self::ranked(&ranked, main)?;
        survey.modules = code.iter().map(ModuleCode::coverage).collect();
        survey.modules.sort_by_key(|module| Reverse(module.blocks.hit));
        (survey.sample, survey.is_complete) = (sample, counts.len() == inputs.len());
        if !survey.follow_gates(&mut *executor, &inputs, time, watcher) {
            notices.push("there was no time to trace every comparison\nRaise --budget.".into());
        }
        drop(executor);
        let obstacles =
            Trials::obstacles(&survey, setup, &code, &inputs, (time, watcher), notices)?;
        let matters = |it: &Obstacle| {
            it.kind != ObstacleKind::Other || it.blocks_behind >= MIN_UNEXPLAINED_BLOCKS
        };
        (survey.gates, survey.obstacles) =
            survey.gates.into_iter().zip(obstacles).filter(|(_, it)| matters(it)).unzip();
        Ok(survey)
    }

    /// Of the `other` module, only the gates count.
    fn ranked(
        modules: &[&ModuleCode],
        other: Option<&ModuleCode>,
    ) -> Result<Self, inscio_binary::Error> {
        let mut ranking: Vec<_> = modules.iter().flat_map(|code| code.functions()).collect();
        ranking.sort_by(|a, b| b.score.total_cmp(&a.score));
        ranking.iter_mut().zip(1..).for_each(|(function, rank)| function.rank = rank);

        let (mut blocked, mut remote, mut gates) = (Vec::new(), Vec::new(), Vec::new());
        for code in modules {
            let missed = ranking.iter().filter(|function| {
                function.blocks.hit == 0 && function.location.module == code.name
            });
            code.binary.with_listing(|listing| {
                let frontier = gates::Frontier::new(code, listing);
                let way = |function: &RankedFunction| frontier.way_to(function.location.address);
                let used = |function: &RankedFunction| frontier.use_of(function.location.address);
                let behind = missed.clone().filter_map(|it| Some((it.clone(), way(it)?)));
                let beyond = missed.filter(|it| way(it).is_none()).map(|it| (it.clone(), used(it)));
                blocked.extend(behind.take(MAX_UNREACHED));
                remote.extend(beyond.take(MAX_UNREACHED));
                gates.extend(frontier.widest(MAX_GATES));
            })?;
        }
        if let Some(code) = other {
            code.binary.with_listing(|it| {
                gates.extend(gates::Frontier::new(code, it).widest(MAX_GATES))
            })?;
        }
        Ok(Self {
            ranking: first(MAX_RANKED, ranking, |function| function.rank),
            blocked: first(MAX_UNREACHED, blocked, |(function, _)| function.rank),
            remote: first(MAX_UNREACHED, remote, |(function, _)| function.rank),
            gates: first(MAX_GATES, gates, |gate| Reverse(gate.behind)),
            ..Self::default()
        })
    }

    /// Traces an input that comes to each gate, until `time` is spent. False if that was too soon.
    fn follow_gates(
        &mut self,
        executor: &mut dyn Executor,
        inputs: &[SavedInput],
        time: Duration,
        watcher: Watcher,
    ) -> bool {
        let blocking = self.blocked.iter().map(|(_, way)| &way.gate);
        let mut gates: Vec<_> = blocking.chain(&self.gates).collect();
        gates.sort_by_key(|gate| gate.input);
        let groups: Vec<_> = gates.chunk_by(|a, b| a.input == b.input).collect();
        let started = Instant::now();
        for (done, gates) in groups.iter().enumerate() {
            if started.elapsed() >= time {
                return false;
            }
            watcher("following bytes to comparisons", done, groups.len());
            let entry = &inputs[gates[0].input];
            let Some(TracedInput { taint, modules, is_cut, .. }) = follow(executor, entry) else {
                continue;
            };
            for gate in *gates {
                let address = modules.find(&gate.location);
                let flow = address.and_then(|it| GateBytes::new(entry.label(), gate, it, &taint));
                let flow = flow.or_else(|| (!is_cut).then(|| GateBytes::none(entry.label())));
                self.flows.extend(flow.map(|flow| (gate.location.clone(), flow)));
            }
        }
        true
    }
}

impl ModuleCode {
    fn hit_count(&self, function: &inscio_binary::Function) -> HitCount {
        let hit = function.blocks().filter(|block| self.hit.contains_key(&block.start)).count();
        HitCount { hit, total: function.blocks().count() }
    }

    fn locate(&self, address: FileAddress) -> Location {
        Location { module: self.name.clone(), address }
    }

    fn functions(&self) -> impl Iterator<Item = RankedFunction> {
        let scorer = Scorer::default();
        let ranking = scorer.rank(&self.binary).into_iter();
        ranking.filter(|ranked| !ranked.function.is_stub).map(move |ranked| RankedFunction {
            rank: 0,
            label: ranked.function.label().into_owned(),
            location: self.locate(ranked.function.address),
            score: ranked.score,
            reasons: scorer.reasons(&ranked),
            blocks: self.hit_count(ranked.function),
        })
    }

    fn coverage(&self) -> Coverage {
        let functions = self.binary.functions().iter().filter(|function| !function.is_stub);
        let reached = functions.clone().filter(|function| self.hit_count(function).hit > 0);
        Coverage {
            module: self.name.clone(),
            functions: HitCount { hit: reached.count(), total: functions.count() },
            blocks: HitCount { hit: self.hit.len(), total: self.binary.block_starts().len() },
        }
    }
}

fn first<T, K: Ord>(count: usize, mut items: Vec<T>, order: fn(&T) -> K) -> Vec<T> {
    items.sort_by_key(order);
    items.truncate(count);
    items
}

/// The modules that the campaign covered, but for the C library's and Wine's.
fn analyse(setup: &Setup, watcher: Watcher, notices: &mut Vec<String>) -> Vec<ModuleCode> {
    let mut code = Vec::new();
    let is_windows = setup.target().is_ok_and(|target| target.platform.wine().is_some());
    for file in setup.tested_modules() {
        // All of a Windows program's ELF modules are Wine's.
        let module = match inscio_process::image_at(file.path.clone(), Address(0)) {
            Some(image) => image,
            None if is_windows => continue,
            None => Module::new(file.path.clone(), 0, Address(0)..Address(0)),
        };
        if module.is_runtime() || !setup.scope.covers(&module.name) {
            continue;
        }
        watcher(&format!("analysing {}", module.name), 0, 0);
        match Binary::open(&file.path) {
            Ok(binary) => code.push(ModuleCode { name: module.name, binary, hit: HashMap::new() }),
            Err(error) => notices.push(error.to_string()),
        }
    }
    code
}

/// Notes the blocks that `inputs` hit until `time` is spent, and gives how many each has hit.
fn cover(
    executor: &mut dyn Executor,
    code: &mut [ModuleCode],
    inputs: &[SavedInput],
    time: Duration,
    watcher: Watcher,
) -> Result<Vec<usize>, inscio_engine::Error> {
    let blocks = |ModuleCode { binary, .. }: &ModuleCode| ModuleBlocks {
        path: binary.path().into(),
        starts: binary.block_starts(),
    };
    let map: Vec<_> = code.iter().map(blocks).collect();
    let (started, mut counts) = (Instant::now(), Vec::new());
    for (index, entry) in inputs.iter().enumerate().take_while(|_| started.elapsed() < time) {
        watcher("measuring coverage", index, inputs.len());
        // A campaign that is still running may have replaced the file.
        let input = fs::read(&entry.path).ok();
        let observation = input.map(|input| executor.observe(&input, &map)).transpose()?;
        let hit = observation.map(|observation| observation.blocks).unwrap_or_default();
        counts.push(hit.iter().map(Vec::len).sum());
        for (code, blocks) in code.iter_mut().zip(hit) {
            blocks.into_iter().for_each(|block| _ = code.hit.entry(block).or_insert(index));
        }
    }
    Ok(counts)
}

/// `None` if the executor cannot trace it.
fn follow(executor: &mut dyn Executor, entry: &SavedInput) -> Option<TracedInput> {
    let input = fs::read(&entry.path).ok()?;
    let budget = inscio_trace::size::limit_or(TRACE_BUDGET);
    let (trace, _) = executor.inspector()?.trace(&input, budget).ok()?;
    let options = inscio_taint::Options { comparisons: 1, ..inscio_taint::Options::TOTALS };
    let taint = Taint::of(&trace, &input, options);
    let is_cut = trace.cut || taint.summary.out_of_room;
    Some(TracedInput { input, taint, modules: trace.modules, is_cut })
}

//! Where one input's bytes go.
//!
//! A [`Reach`] joins the taint of one run with the static analysis of its modules. From that, stages
//! learn which functions read input bytes, and how those functions rank.

use std::cell::OnceCell;
use std::path::Path;
use std::sync::Arc;

use inscio_address::{Address, FileAddress, Location, Module, ModuleMap, Width};
use inscio_binary::{Binary, Function, Scorer};
use inscio_taint::Taint;

use crate::evaluator::Evaluator;
use crate::shared::Shared;
use crate::{Event, Result};

/// The bytes that one trace may take. Every worker may hold one, and its taint.
const TRACE_BUDGET: usize = 24 << 20;
/// The score of a function that the campaign is aimed at counts this many times.
const AIMED_FACTOR: f64 = 100.0;

pub(super) struct Reach {
    pub taint: Taint,
    pub code: LoadedCode,
}

/// A function that marked data reaches.
pub(super) struct ReachedFunction {
    pub entry: Address,
    pub label: String,
    pub score: f64,
    /// Its place from 1, and among how many.
    pub rank: Option<(usize, usize)>,
}

/// The modules of a run, each analysed when an address in it is first asked about.
pub(super) struct LoadedCode {
    shared: Arc<Shared>,
    modules: Vec<(Module, OnceCell<Option<Arc<Binary>>>)>,
    pub width: Width,
}

impl LoadedCode {
    fn new(shared: Arc<Shared>, modules: &ModuleMap) -> Self {
        let covered =
            modules.iter().filter(|module| shared.options.target.scope.covers(&module.name));
        Self {
            modules: covered.map(|module| (module.clone(), OnceCell::new())).collect(),
            shared,
            width: modules.width(),
        }
    }

    fn slot(&self, address: Address) -> Option<&(Module, OnceCell<Option<Arc<Binary>>>)> {
        let after = self.modules.partition_point(|(module, _)| module.range.end <= address);
        self.modules.get(after).filter(|(module, _)| module.range.contains(&address))
    }

    /// Whether `value` lies where the heap, the stack and libraries do. A 32-bit program has those all
    /// over, so there it must be near a module or the top.
    pub fn looks_like_address(&self, value: u64) -> bool {
        const POINTERS: std::ops::Range<u64> = 1 << 44..1 << 47;
        const NEAR: u64 = 16 << 20;
        const STACK: std::ops::Range<u64> = (1 << 32) - NEAR..(1 << 32) - (8 << 10);
        let is_near = |(module, _): &(Module, _)| {
            (module.range.start.0..module.range.end.0 + NEAR).contains(&value)
        };
        match self.width {
            Width::Bits32 => STACK.contains(&value) || self.modules.iter().any(is_near),
            Width::Bits64 => POINTERS.contains(&value),
        }
    }

    /// Where `place` lies in this run.
    pub fn find(&self, place: &Location) -> Option<Address> {
        let (module, _) = self.modules.iter().find(|(module, _)| module.name == place.module)?;
        Some(module.to_process(place.address))
    }

    /// The module that holds `address`, with its analysis.
    pub fn binary_at(&self, address: Address) -> Option<(&Module, &Binary)> {
        let (module, binary) = self.slot(address)?;
        let binary = binary.get_or_init(|| self.shared.binary(&module.path));
        Some((module, binary.as_deref()?))
    }

    /// The function that holds `address`, with its entry.
    pub fn function_at(&self, address: Address) -> Option<(Address, &Function)> {
        let (module, binary) = self.binary_at(address)?;
        let function = binary.function_at(module.to_file(address))?;
        Some((module.to_process(function.address), function))
    }

    /// The function at `address` of the module at `path`, if this run has loaded that.
    pub fn named(&self, path: &Path, address: FileAddress) -> Option<ReachedFunction> {
        let (module, _) = self.modules.iter().find(|(module, _)| module.path == path)?;
        let (entry, function) = self.function_at(module.to_process(address))?;
        let label = function.label().into_owned();
        Some(ReachedFunction { entry, label, score: 1.0, rank: None })
    }

    /// Whether the campaign is aimed at the function that starts at `entry`.
    fn is_aimed_at(&self, entry: Address) -> bool {
        let both = self.shared.aim.get().zip(self.slot(entry));
        both.is_some_and(|(aim, (module, _))| aim.has(&module.path, module.to_file(entry)))
    }

    /// Whether `address` lies in the function that starts at `entry`.
    pub fn lies_in(&self, address: Address, entry: Address) -> bool {
        self.slot(entry).is_some_and(|(module, _)| module.range.contains(&address))
            && self.function_at(address).is_some_and(|(found, _)| found == entry)
    }

    /// The entry of the function that holds `address`, unless that is in the C library.
    pub fn own_entry(&self, address: Address) -> Option<Address> {
        let (module, _) = self.slot(address)?;
        if module.is_runtime() { None } else { Some(self.function_at(address)?.0) }
    }
}

impl Reach {
    /// Traces `input`; `None` if the executor cannot.
    pub fn of(
        evaluator: &mut Evaluator,
        input: &[u8],
        options: inscio_taint::Options<'static>,
    ) -> Result<Option<Self>> {
        let Some(inspector) = evaluator.executor.inspector() else { return Ok(None) };
        let budget = inscio_trace::size::limit_or(TRACE_BUDGET);
        let (trace, _) = inspector.trace(input, budget)?;
        if trace.cut {
            let note = format!(
                "a trace was cut at {} MB (--trace-limit); what a run does after that is not analysed",
                budget >> 20
            );
            evaluator.shared.tell_once("cut trace", || Event::Note(note));
        }
        let code = LoadedCode::new(evaluator.shared.clone(), &trace.modules);
        let is_function = |address| code.own_entry(address) == Some(address);
        let is_function = (options.calls > 0).then_some(&is_function as &dyn Fn(Address) -> bool);
        let taint = Taint::of(&trace, input, inscio_taint::Options { is_function, ..options });
        Ok(Some(Self { taint, code }))
    }

    /// The functions that read marked data, best first. The C library's count only if no other
    /// does: every program has the same, and they are well tested.
    pub fn best_functions(&self) -> Vec<ReachedFunction> {
        let mut reach = self.taint.reach(|address| self.code.own_entry(address));
        if reach.is_empty() {
            reach = self.taint.reach(|address| Some(self.code.function_at(address)?.0));
        }
        let mut scorer = Scorer::default();
        let mut reached = Vec::new();
        for (entry, reach) in reach {
            let Some((_, function)) = self.code.function_at(entry) else { continue };
            let bytes = reach.input.value.iter().map(|range| range.end - range.start).sum();
            scorer.marked = [(function.address, bytes)].into();
            let factor = if self.code.is_aimed_at(entry) { AIMED_FACTOR } else { 1.0 };
            let score = factor * scorer.assess(function).score;
            let label = function.label().into_owned();
            reached.push(ReachedFunction { entry, label, score, rank: None });
        }
        reached.sort_by(|a, b| b.score.total_cmp(&a.score));
        let count = reached.len();
        reached.iter_mut().zip(1..).for_each(|(function, at)| function.rank = Some((at, count)));
        reached
    }
}

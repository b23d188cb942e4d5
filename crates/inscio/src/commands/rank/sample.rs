//! What one run of a sample adds to a ranking.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Context;
use inscio_address::{Address, Module};
use inscio_binary::{Binary, Scorer};
use inscio_engine::Target;
use inscio_taint::Taint;
use inscio_trace::{Block, Trace};

use crate::{output, program};

const TRACE_BUDGET: usize = 400 << 20;

/// Runs a sample, corrects `binary` with the blocks that ran, and tells `scorer` what the run has shown.
pub fn follow(
    binary: &mut Binary,
    scorer: &mut Scorer,
    (target, input): &(Target, Vec<u8>),
    program: &program::Options,
) -> anyhow::Result<()> {
    let (trace, status) = program.trace(target, input, TRACE_BUDGET)?;
    if trace.cut {
        output::warn(
            "the sample's trace was cut, so marked data may reach further\nRaise --trace-limit.",
        );
    } else if !status.is_clean() {
        output::warn(
            "the sample's run did not end normally, so marked data may reach further\n\
             `inscio taint` with the same arguments says why.",
        );
    }

    let module = module_of(binary.path(), &trace)?;
    let in_file =
        |address: Address| module.range.contains(&address).then(|| module.to_file(address));
    let code =
        |block: &Block| in_file(block.address).map(|start| start..start + block.code.len() as u64);
    let executed = Vec::from_iter(trace.entered_blocks().filter_map(code));
    binary.learn(&Vec::from_iter(executed.iter().map(|code| code.start)))?;
    scorer.observed = binary.observe(&executed);

    let taint = Taint::of(
        &trace,
        input,
        inscio_taint::Options { calls: 1, ..inscio_taint::Options::TOTALS },
    );
    let function_at = |address: Address| Some(binary.function_at(in_file(address)?)?.address);
    for function in taint.indexes().filter_map(function_at) {
        scorer.observed.entry(function).or_default().marked_indexes += 1;
    }
    let outward =
        taint.numeric_calls().into_iter().filter(|&(_, callee)| in_file(callee).is_none());
    for function in outward.filter_map(|(place, _)| function_at(place)) {
        scorer.observed.entry(function).or_default().marked_lengths += 1;
    }
    let bytes =
        |reach: inscio_taint::Reach| reach.input.value.iter().map(|r| r.end - r.start).sum();
    let reach = taint.into_uses(function_at).into_iter();
    scorer.marked = reach.map(|(function, reach)| (function, bytes(reach))).collect();
    Ok(())
}

/// The module that is the file at `path`, whatever links lead to either.
fn module_of<'a>(path: &Path, trace: &'a Trace) -> anyhow::Result<&'a Module> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let wanted = identity(path);
    trace.modules.iter().find(|module| identity(&module.path) == wanted).with_context(|| {
        let loaded: Vec<_> = trace.modules.iter().map(|m| m.path.display().to_string()).collect();
        format!("the program did not load {path:?}\nRank one that it did: {}", loaded.join(", "))
    })
}

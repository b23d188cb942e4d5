//! What one run of a sample adds to a ranking.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Context;
use inscio_address::{Address, Module};
use inscio_binary::{Binary, Marked};
use inscio_engine::Target;
use inscio_taint::Taint;
use inscio_trace::Trace;

use crate::{output, program};

const TRACE_BUDGET: usize = 400 << 20;

/// Runs a sample, corrects `binary` with the blocks that ran, and says where the bytes went.
pub fn follow(
    binary: &mut Binary,
    (target, input): &(Target, Vec<u8>),
    program: &program::Options,
) -> anyhow::Result<Marked> {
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
    let seen: Vec<_> = trace.blocks.iter().filter_map(|block| in_file(block.address)).collect();
    binary.learn(&seen)?;

    let taint = Taint::of(&trace, input, inscio_taint::Options::TOTALS);
    let reach = taint.into_uses(|address| Some(binary.function_at(in_file(address)?)?.address));
    let bytes =
        |reach: inscio_taint::Reach| reach.input.value.iter().map(|r| r.end - r.start).sum();
    Ok(reach.into_iter().map(|(function, reach)| (function, bytes(reach))).collect())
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

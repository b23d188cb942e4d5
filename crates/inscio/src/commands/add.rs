//! `inscio add`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;
use inscio_engine::Source;
use inscio_folder::{Flush, Instance, Part};
use inscio_triage::{Error, Setup};
use serde_json::json;

use crate::output::{self, quote};

/// No more of a sample's name is kept, so that there is room for a number before it.
const MAX_NAME_LENGTH: usize = 200;

/// The options of `inscio add`.
#[derive(clap::Args)]
pub struct Options {
    /// A campaign's output folder
    #[arg(value_name = "OUT")]
    output: PathBuf,

    /// Samples: files, or folders of them
    #[arg(value_name = "FILE", required = true)]
    samples: Vec<PathBuf>,

    /// The most bytes that an input may have; K, M and G multiply
    #[arg(short = 'G', long, value_name = "BYTES", value_parser = crate::sizes::bytes)]
    #[arg(default_value = "64M", help_heading = crate::sizes::HEADING)]
    max_input: u64,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Puts samples where every instance in the output folder looks for them.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let (setup, mut samples) = (Setup::load(&options.output)?, Vec::new());
    for path in &options.samples {
        let warn = &mut |text: String| output::warn(&text);
        samples.extend(inscio_campaign::find_samples_within(path, options.max_input, warn)?);
    }
    // A capture becomes a file for each conversation, which lasts as long as this does.
    let mut intake = None;
    if setup.source == Source::Network {
        let prepared = inscio_intake::prepare(setup.target()?, samples, false, setup.executor)?;
        crate::program::tell(&prepared);
        samples = intake.insert(prepared).samples.clone();
    }
    ensure!(
        !samples.is_empty(),
        "there is no sample to add\nName files, or folders that hold some."
    );
    for instance in Setup::instances(&options.output).into_iter().map(Instance::at) {
        let folder = instance.create_folder(Part::Queue).map_err(Error::from)?;
        let mut number = 0;
        for sample in &samples {
            let input = crate::sizes::read_input(sample, options.max_input)?;
            let path = free_path(&folder, sample, &mut number);
            instance.write(&path, &input, Flush::Later).map_err(Error::from)?;
        }
    }
    if options.json {
        output::json(&json!({"added": samples.len()}))?;
    } else {
        output::print(&format!(
            "Added {}. A running campaign takes new samples by itself; to resume this one:\n  \
             inscio fuzz -o {}\n",
            inscio_report::units::counted(samples.len(), "sample"),
            quote(&options.output)
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A name for `sample` in `folder` that is neither hidden nor an entry's. `number` is the last that was used.
fn free_path(folder: &Path, sample: &Path, number: &mut u64) -> PathBuf {
    let name = sample.file_name().unwrap_or_default().as_bytes();
    let name = &name[..name.len().min(MAX_NAME_LENGTH)];
    loop {
        *number += 1;
        let path =
            folder.join(OsStr::from_bytes(&[format!("{number}-").as_bytes(), name].concat()));
        if path.symlink_metadata().is_err() {
            return path;
        }
    }
}

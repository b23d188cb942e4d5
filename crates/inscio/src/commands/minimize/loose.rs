//! Minimizing files that belong to no campaign, as `afl-tmin` and `afl-cmin` do.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use inscio_campaign::Samples;
use inscio_findings::{Confirmer, Retry, Status};
use inscio_folder::Flush;
use inscio_intake::Intake;
use serde_json::json;

use super::{Options, print, show_pruning, show_shrinking, write_new};
use crate::bar::Bar;
use crate::commands::cover::{block_map, read};
use crate::output::{self, escape};
use crate::{fetched, program};

/// Minimizes the file or the folder at `input`, and writes the result to `output`.
pub(super) fn run(input: &Path, output: &Path, options: &Options) -> anyhow::Result<()> {
    let files = options.program.samples(input)?;
    ensure!(
        !files.is_empty(),
        "{} holds no inputs\nName a file, or a folder with files in it.",
        input.display()
    );
    let intake = options.program.prepare(files)?;
    if input.is_dir() { prune(&intake, output, options) } else { shrink(&intake, output, options) }
}

/// Copies the files that have all the coverage, under their own names as far as those differ.
fn prune(intake: &Intake, output: &Path, options: &Options) -> anyhow::Result<()> {
    let (bar, program) = (Bar::new("starting"), &options.program);
    let files = Vec::from_iter(intake.samples.iter().map(|path| (&**path, false)));
    let open = || Ok(inscio_engine::open(&intake.target, program.limits(), program.choice())?.0);
    let mut progress = |done, total| bar.show("running the inputs", done, total);
    let needed = inscio_triage::needed_inputs(&files, &open, &mut progress)?;
    drop(bar);
    let cannot_write = || format!("cannot write to {}", output.display());
    fs::create_dir_all(output).with_context(cannot_write)?;
    let (mut before, mut after) = ((0, 0), (0, 0));
    for (path, is_needed) in intake.samples.iter().zip(needed) {
        let (bytes, name) = (read(path)?, path.file_name().unwrap_or_default());
        before = (before.0 + 1, before.1 + bytes.len() as u64);
        if is_needed {
            after = (after.0 + 1, after.1 + bytes.len() as u64);
            let mut copy = output.join(name);
            for number in 2.. {
                if !copy.exists() {
                    break;
                }
                copy = output.join(format!("{number}-{}", name.display()));
            }
            inscio_folder::write_whole(&copy, &bytes, output, Flush::Later)
                .with_context(cannot_write)?;
        }
    }
    print(show_pruning(before, after, None), options)
}

/// Keeps the bug that the file shows, or else its coverage.
fn shrink(intake: &Intake, output: &Path, options: &Options) -> anyhow::Result<()> {
    let (program, time) = (&options.program, Duration::from_secs(options.duration));
    let sample = intake.samples.first().context("the file holds no input")?;
    let (input, bar) = (read(sample)?, Bar::new("looking for a bug"));
    super::stop_on_signals()?;

    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let (inputs, home) = (folder.path().join("inputs"), folder.path().join("campaign"));
    fs::create_dir(&inputs).and_then(|()| fs::write(inputs.join("input"), &input))?;
    let mut campaign = program.campaign_on(intake.target.clone(), &home);
    (campaign.samples, campaign.sharing.foreign_crashes) = (Samples::None, vec![inputs]);
    fetched::catch_up(campaign)?;
    let (mut confirmer, mut shown) = (Confirmer::new(&intake.target), None);
    // The campaign has also run an input of its own.
    for finding in
        inscio_findings::read(&home)?.into_iter().filter(|it| it.status == Status::Confirmed)
    {
        if confirmer.reproduce(&finding, &input, program.limits(), 1)? == Retry::Same {
            shown = Some(finding);
            break;
        }
    }
    let finding = shown.as_ref();

    let mut progress = |length| bar.show(&format!("minimizing: {length} bytes so far"), 0, 0);
    let length = input.len();
    let mut shrunk = match finding {
        Some(finding) => {
            let place = finding.place().map(|place| format!(" at {}", escape(place)));
            output::note(&format!("keeping its {}{}", finding.kind, place.unwrap_or_default()));
            inscio_triage::shrink(&home, finding, time, &mut progress)?
        }
        None => {
            let map = block_map(&intake.target, program.limits(), &intake.samples[..1], &bar)?;
            let mut executor = program.open(&intake.target)?;
            let status = executor.run(&input)?.status;
            ensure!(
                status.is_clean(),
                "{}, but plain runs do not confirm that\nRaise -t or -m if it only needs more.",
                program::describe(&status)
            );
            output::note("it shows no bug, so keeping the blocks that it hits");
            inscio_triage::shrink_keeping_blocks(&mut *executor, &map, input, time, &mut progress)?
        }
    };
    drop(bar);
    shrunk.original_length = length;
    write_new(output, &shrunk.input)?;
    let (text, mut json) = show_shrinking(&shrunk, output, None);
    json["kind"] = json!(finding.map(|it| it.kind));
    print((text, json), options)
}

//! Makes one finding's input smaller, and keeps the bug the same.
//!
//! `cuts.rs` proposes shorter inputs, and this module judges them. An input is first run from a
//! snapshot, which turns most away cheaply. One that still crashes there must show the same finding
//! in plain runs, as reliably as the original does. If it does not, its checksums are repaired and
//! it is tried again. For a misuse that crashes nothing, one run under the detectors judges each input,
//! and only the result is confirmed.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use inscio_carry::{Carrier, Sample, Stream};
use inscio_engine::snapshot::Snapshot;
use inscio_engine::{Batch, Executor, Limits, Status, interrupt_flag};
use inscio_findings::{Finding, Repeats, Retry};
use inscio_folder::Flush;

use super::Idle;
use super::cuts::{self, Oracle};
use crate::rerun::Rerun;
use crate::{Error, Reproducer, Result, Setup};

/// A smaller input must show a steady finding this often in a row, or it might have been luck.
const STRAIGHT_RUNS: u32 = 3;

/// One for a flaky finding is given up on after as many runs as should have shown it this often...
const EXPECTED_FAILURES: u32 = 3;

/// ...and must fail at no less than this share of the original's rate.
const MIN_RATE_SHARE: f64 = 2.0 / 3.0;

/// The smallest input that was found for a finding.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shrunk {
    /// The input.
    pub input: Vec<u8>,
    /// The length of the one that it was made from.
    pub original_length: usize,
    /// How many inputs were tried.
    pub tries: u64,
    /// Whether a checksum had to be repaired in it.
    pub is_repaired: bool,
    /// False if the time ran out, or the user stopped it, with cuts still to try.
    pub is_complete: bool,
    /// For a crash of the unmodified program, how often the input shows it.
    pub repeats: Option<Repeats>,
}

/// Cuts from `finding`'s input for up to `time`, and tells `progress` each new length.
pub fn shrink(
    output: &Path,
    finding: &Finding,
    time: Duration,
    progress: &mut dyn FnMut(usize),
) -> Result<Shrunk> {
    let setup = Setup::load(output)?;
    let path = finding.input.as_ref().ok_or_else(|| Error::OnlyInMemory(finding.id.clone()))?;
    let original = inscio_folder::read(path)?;
    let mut minimizer = Minimizer::new(&setup, finding, original.clone(), time, progress)?;
    match minimizer.run() {
        // Only the runs that chose the best input have tried it, and they flatter it.
        Err(error) if error.is_interrupted() => minimizer.best_repeats = None,
        result => result?,
    }
    Ok(Shrunk {
        original_length: original.len(),
        tries: minimizer.tries,
        is_repaired: minimizer.is_repaired,
        is_complete: !minimizer.is_over(),
        repeats: minimizer.best_repeats,
        input: minimizer.best,
    })
}

impl Shrunk {
    /// Puts it in the place of `finding`'s input and of its reproducer's, and gives the path that
    /// the old input has now. If it is no smaller, only the finding's rate changes.
    pub fn replace(&self, idle: &Idle, finding: &Finding) -> Result<Option<PathBuf>> {
        if let Some(repeats) = self.repeats {
            inscio_findings::set_repeats(idle.instance.root(), finding, repeats)?;
        }
        let Some(path) = finding.input.as_ref().filter(|_| self.input.len() < self.original_length)
        else {
            return Ok(None);
        };
        let original = idle.instance.place_for_original(path)?;
        idle.instance.write(&original, &inscio_folder::read(path)?, Flush::Later)?;
        idle.instance.write(path, &self.input, Flush::Later)?;
        if let Some(copy) =
            Reproducer::find(idle.instance.root(), finding).and_then(|it| it.input())
        {
            idle.instance.write(&copy, &self.input, Flush::Later)?;
        }
        Ok(Some(original))
    }
}

/// Judges the inputs that are tried, and keeps the best.
struct Minimizer<'a> {
    finding: &'a Finding,
    rerun: Rerun,
    /// With the campaign's own limits, since many inputs that are tried hang.
    snapshot: Option<Snapshot>,
    /// Whether the snapshot shows the crash. It then turns most inputs away far faster.
    is_screened: bool,
    /// Whether one run under the detectors is all that an input gets.
    is_hasty: bool,
    /// The campaign's own.
    short_limits: Limits,
    carrier: Carrier,
    /// The best input, if it passes a checksum test.
    checksummed: Option<Sample>,
    best: Vec<u8>,
    /// For a crash of the unmodified program, how often the original input and the best one show it.
    original_repeats: Option<Repeats>,
    best_repeats: Option<Repeats>,
    /// Whether each input that is tried has its rate measured, as a few runs do not tell.
    measures_each: bool,
    is_repaired: bool,
    tries: u64,
    started: Instant,
    time: Duration,
    progress: &'a mut dyn FnMut(usize),
}

impl<'a> Minimizer<'a> {
    fn new(
        setup: &Setup,
        finding: &'a Finding,
        input: Vec<u8>,
        time: Duration,
        progress: &'a mut dyn FnMut(usize),
    ) -> Result<Self> {
        let rerun = Rerun::new(setup)?;
        let snapshot = finding.kind.is_crash().then(|| Snapshot::new(&rerun.target, setup.limits));
        let mut minimizer = Self {
            finding,
            rerun,
            snapshot: snapshot.and_then(Result::ok),
            is_screened: true,
            is_hasty: false,
            short_limits: setup.limits,
            carrier: Carrier::new(None),
            checksummed: None,
            best: input.clone(),
            original_repeats: None,
            best_repeats: None,
            measures_each: false,
            is_repaired: false,
            tries: 0,
            started: Instant::now(),
            time,
            progress,
        };
        let is_shown = if finding.kind.is_crash() && !finding.is_silent() {
            let repeats = minimizer.measure(&input, finding.tries())?;
            (minimizer.original_repeats, minimizer.best_repeats) = (Some(repeats), Some(repeats));
            minimizer.measures_each = repeats.is_flaky();
            repeats.failed > 0
        } else {
            let Rerun { confirmer, limits, .. } = &mut minimizer.rerun;
            confirmer.reproduce(finding, &input, *limits, u32::MAX)? == Retry::Same
        };
        if !is_shown {
            return Err(Error::NotRepeated(finding.id.clone()));
        }
        minimizer.is_screened = minimizer.snapshot.is_some() && minimizer.passes_screen(&input)?;
        minimizer.is_hasty = finding.is_silent() && minimizer.seems_to_show(&input)?;
        minimizer.learn_checksums()?;
        Ok(minimizer)
    }

    fn run(&mut self) -> Result<()> {
        let original = self.best.clone();
        let cut = self.cut();
        if std::mem::take(&mut self.is_hasty) && !self.confirm_best(&original)? && cut.is_ok() {
            self.learn_checksums()?;
            self.cut()?;
        }
        cut?;
        let Some(before) = self.original_repeats.filter(|_| self.best != original) else {
            return Ok(());
        };
        // The runs that chose the best input flatter it, so its rate comes from new ones.
        let after = self.measure(&self.best.clone(), before.tries())?;
        if after.failed > 0 && (self.measures_each || !after.is_flaky()) {
            self.best_repeats = Some(after);
            return Ok(());
        }
        (self.best, self.best_repeats, self.is_repaired) = (original, Some(before), false);
        if std::mem::replace(&mut self.measures_each, true) {
            return Ok(());
        }
        // Some cut has made a steady crash flaky.
        self.learn_checksums()?;
        self.run()
    }

    /// Puts `original` back unless the best input is confirmed. A Ctrl-C that has ended the cutting does not end this.
    fn confirm_best(&mut self, original: &[u8]) -> Result<bool> {
        let was_interrupted = interrupt_flag().swap(false, Ordering::Relaxed);
        let shown = self.shows_same_bug(&self.best.clone());
        interrupt_flag().fetch_or(was_interrupted, Ordering::Relaxed);
        if !matches!(shown, Ok(Some(_))) {
            (self.best, self.is_repaired) = (original.into(), false);
        }
        Ok(shown?.is_some())
    }

    fn cut(&mut self) -> Result<()> {
        loop {
            let before = self.best.len();
            self.shrink_streams()?;
            cuts::round(&mut self.best.clone(), self)?;
            if self.best.len() == before || self.is_over() {
                return Ok(());
            }
        }
    }

    /// Cuts from what is compressed, which no cut of the compressed bytes would leave whole.
    fn shrink_streams(&mut self) -> Result<()> {
        for index in (0..Stream::find(&self.best).len()).rev() {
            let outer = self.best.clone();
            if let Some(stream) = Stream::find(&outer).get(index) {
                let mut contents = StreamContents { minimizer: self, stream, outer: &outer };
                cuts::round(&mut stream.plain().to_vec(), &mut contents)?;
            }
        }
        Ok(())
    }

    fn learn_checksums(&mut self) -> Result<()> {
        let Some(snapshot) = &mut self.snapshot else { return Ok(()) };
        let mut sample = Sample::new(self.best.clone());
        let count = self.carrier.learn_checksums(snapshot, &mut sample)?;
        self.checksummed = (count > 0).then_some(sample);
        Ok(())
    }

    fn passes_screen(&mut self, input: &[u8]) -> Result<bool> {
        let Some(snapshot) = self.snapshot.as_mut().filter(|_| self.is_screened) else {
            return Ok(true);
        };
        let mut outcomes = Vec::new();
        snapshot.run_batch(&Batch::from_iter([input]), &mut outcomes)?;
        Ok(outcomes.iter().any(|outcome| {
            matches!(&outcome.status, Status::Crashed(fault) if Some(fault.signal) == self.finding.signal)
        }))
    }

    fn seems_to_show(&mut self, input: &[u8]) -> Result<bool> {
        Ok(self.rerun.confirmer.seems_to_show(self.finding, input, self.short_limits)?)
    }

    fn measure(&mut self, input: &[u8], tries: u32) -> Result<Repeats> {
        Ok(self.rerun.confirmer.measure(self.finding, input, self.rerun.limits, tries)?)
    }

    /// The runs in which `input` has shown the bug, if it does so as reliably as the original.
    fn shows_same_bug(&mut self, input: &[u8]) -> Result<Option<Repeats>> {
        if self.is_hasty {
            return Ok(self.seems_to_show(input)?.then_some(Repeats { failed: 1, runs: 1 }));
        } else if !self.passes_screen(input)? {
            return Ok(None);
        }
        if let Some(before) = self.original_repeats.filter(|_| self.measures_each) {
            let tries = EXPECTED_FAILURES * before.runs / before.failed;
            let after = self.measure(input, tries)?;
            let rate = |it: Repeats| f64::from(it.failed) / f64::from(it.runs);
            let share = if before.is_flaky() { MIN_RATE_SHARE } else { 1.0 };
            return Ok((rate(after) >= share * rate(before)).then_some(after));
        }
        // A hang or a memory hog costs a second or more each time, and is hardly ever luck.
        let runs = if self.finding.kind.is_crash() { STRAIGHT_RUNS } else { 1 };
        for _ in 0..runs {
            if self.rerun.confirmer.retry(self.finding, input, self.rerun.limits)? != Retry::Same {
                return Ok(None);
            }
        }
        Ok(Some(Repeats { failed: runs, runs }))
    }

    /// Mends the checksums of `input`, and says whether that changed it.
    fn repair(&mut self, input: &mut Vec<u8>) -> Result<bool> {
        match self.snapshot.as_mut().zip(self.checksummed.as_ref()) {
            Some((snapshot, sample)) => Ok(self.carrier.repair(snapshot, sample, input)?),
            None => Ok(false),
        }
    }
}

impl Oracle for Minimizer<'_> {
    fn passes(&mut self, mut candidate: Vec<u8>) -> Result<Option<Vec<u8>>> {
        self.tries += 1;
        let mut repeats = self.shows_same_bug(&candidate)?;
        let needs_repair = repeats.is_none();
        if needs_repair && self.repair(&mut candidate)? {
            repeats = self.shows_same_bug(&candidate)?;
        }
        if repeats.is_none() {
            return Ok(None);
        }
        if candidate.len() < self.best.len() {
            self.best.clone_from(&candidate);
            self.best_repeats = self.original_repeats.and(repeats);
            self.is_repaired |= needs_repair;
            (self.progress)(candidate.len());
            if self.checksummed.is_some() {
                self.learn_checksums()?;
            }
        }
        Ok(Some(candidate))
    }

    fn is_over(&self) -> bool {
        self.started.elapsed() > self.time || interrupt_flag().load(Ordering::Relaxed)
    }
}

/// Judges the contents of a compressed stream by the whole input that holds them.
struct StreamContents<'a, 'b> {
    minimizer: &'a mut Minimizer<'b>,
    stream: &'a Stream,
    outer: &'a [u8],
}

impl Oracle for StreamContents<'_, '_> {
    fn passes(&mut self, contents: Vec<u8>) -> Result<Option<Vec<u8>>> {
        let whole = self.stream.replace_compressed(self.outer, &contents);
        Ok(self.minimizer.passes(whole)?.map(|_| contents))
    }

    fn is_over(&self) -> bool {
        self.minimizer.is_over()
    }
}

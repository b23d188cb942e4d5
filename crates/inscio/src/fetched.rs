//! A store's findings as an output folder in the user's cache, for `findings` and `report`.
//!
//! The store's inputs are downloaded, and given to a campaign that only catches up: the samples as
//! its samples, and the rest as foreign corpora. That confirms what fails here too. Then each claim
//! is matched with a finding here, or added as unconfirmed. Only the program that the user names is
//! ever run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use inscio_campaign::{Claim, Event, Samples};
use inscio_findings::{Confirmer, Finding, Findings, Status};
use inscio_folder::Instance;
use inscio_report::units::counted;
use inscio_sync::{Address, Log, Pack, Store};
use inscio_triage::Setup;

use crate::bar::Bar;
use crate::{output, program};

/// The folders for what is downloaded. They are hidden, so that nothing takes them for instances.
const SAMPLES: &str = ".downloads/samples";
const CORPUS: &str = ".downloads/store";
const CRASHES: &str = ".downloads/crashes";
/// Samples come first in a store. Without the corpus, no more packs than this are searched for them.
const PACKS_FOR_SAMPLES: usize = 32;

/// How much of a store's corpus is wanted.
#[derive(Clone, Copy)]
pub enum Corpus {
    /// Only what measures the program's limits.
    Samples,
    /// All that can be fetched in this time.
    Within(Duration),
}

/// By a finding's id, the nodes that say that they have confirmed it.
type Witnesses = BTreeMap<String, BTreeSet<String>>;

/// A store's findings, each bug once.
pub struct Fetched {
    /// The output folder that holds them until the store is next read.
    pub folder: PathBuf,
    witnesses: Witnesses,
    /// What was and was not done here.
    pub notice: String,
    /// Whether a program was named.
    pub has_run: bool,
    _lock: File,
}

/// A claim, who makes it, and the file that has its input.
struct FetchedClaim {
    claim: Claim,
    node: String,
    input: PathBuf,
}

impl Fetched {
    /// Reads `place` if it is a store. If the user has given an option that `needs_program`, it is
    /// an error that none is named.
    pub fn open(
        place: &Path,
        program: &program::Options,
        needs_program: Option<&str>,
        corpus: Corpus,
    ) -> anyhow::Result<Option<Self>> {
        let has_run = program.is_named();
        if !Address::is_store(place) {
            ensure!(
                !has_run,
                "an output folder names its own program\n\
                 Leave the program out, or try another build with `inscio replay --program`."
            );
            return Ok(None);
        }
        let address = Address::parse(place.as_os_str())?;
        if let (Some(option), false) = (needs_program, has_run) {
            anyhow::bail!(
                "{option} takes the program, since a store's findings count only once they are confirmed here\n\
                 Name it at the end, as you did for `inscio fuzz`: -- PROGRAM ARGS"
            );
        }
        let (store, bar) = (Store::connect(&address)?, Bar::new("reading the store"));
        let (folder, _lock) = empty_folder(&address)?;
        let claims = fetch_findings(&store, &folder)?;
        let mut notice = format!("these findings come from {address}");
        if has_run {
            let is_whole = fetch_corpus(&store, &folder, corpus)?;
            bar.show("confirming the findings here", 0, 0);
            let mut campaign = program.campaign(&folder)?;
            // The findings show best which socket they are for.
            let inputs = claims.iter().map(|it| it.input.clone());
            let inputs = inputs.chain(program.samples(&folder.join(SAMPLES))?).collect();
            let intake = program.try_out(campaign.target, inputs)?;
            crate::program::tell(&intake);
            campaign.target = intake.target;
            run_here(campaign, &claims)?;
            notice += ", and were run again here\nTimes and runs are those of that check.";
            if !is_whole {
                notice += " There was no time to fetch all of the corpus: raise --budget.";
            }
        } else {
            notice += ", and none is confirmed here\nTo confirm them, add: -- PROGRAM ARGS";
        }
        let witnesses = adopt(&folder, &claims, has_run)?;
        Ok(Some(Self { folder, witnesses, notice, has_run, _lock }))
    }

    /// The nodes that say that they have confirmed `finding`.
    pub fn nodes(&self, finding: &Finding) -> Vec<&str> {
        self.witnesses.get(&finding.id).into_iter().flatten().map(String::as_str).collect()
    }
}

/// The cache's folder for `address`, and a lock that makes another command wait for it.
fn empty_folder(address: &Address) -> anyhow::Result<(PathBuf, File)> {
    let advice = "Set XDG_CACHE_HOME to a folder that you may write to.";
    let cache = inscio_binary::Options::default().cache;
    let stores =
        cache.with_context(|| format!("there is no cache folder\n{advice}"))?.join("stores");
    let folder = stores.join(inscio_sync::plain_name(&address.to_string()));
    let prepare = || {
        fs::create_dir_all(&stores)?;
        let lock = File::create(folder.with_extension("lock"))?;
        lock.lock()?;
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        for part in [SAMPLES, CORPUS, CRASHES] {
            fs::create_dir_all(folder.join(part))?;
        }
        std::io::Result::Ok(lock)
    };
    let lock = prepare().map_err(|cause| {
        anyhow::anyhow!("cannot write to {}: {cause}\n{advice}", folder.display())
    })?;
    Ok((folder, lock))
}

/// Gives `take` the packs of `log` for as long as it says true.
fn read(
    store: &Store,
    log: Log,
    mut take: impl FnMut(Pack) -> anyhow::Result<bool>,
) -> anyhow::Result<bool> {
    let mut last = Ok(true);
    let bad = inscio_sync::read(store, log, &mut |pack| {
        last = take(pack);
        if let Ok(true) = last { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    warn_of(bad, "object");
    last
}

fn warn_of(bad: usize, thing: &str) {
    if bad > 0 {
        output::warn(&format!("passing over {} that inscio cannot use", counted(bad, thing)));
    }
}

fn write(folder: &Path, part: &str, number: usize, input: &[u8]) -> anyhow::Result<PathBuf> {
    let path = folder.join(part).join(format!("{number:08}"));
    fs::write(&path, input).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

fn fetch_findings(store: &Store, folder: &Path) -> anyhow::Result<Vec<FetchedClaim>> {
    let (mut claims, mut bad) = (Vec::new(), 0);
    read(store, Log::Findings, |pack| {
        if let Some((claim, input)) = Claim::of(&pack).zip(pack.inputs.first()) {
            let input = write(folder, CRASHES, claims.len(), input)?;
            claims.push(FetchedClaim { claim, node: pack.author, input });
        } else {
            bad += 1;
        }
        Ok(true)
    })?;
    warn_of(bad, "finding");
    Ok(claims)
}

/// False if it has less than was wanted.
fn fetch_corpus(store: &Store, folder: &Path, corpus: Corpus) -> anyhow::Result<bool> {
    let (started, mut packs, mut inputs) = (Instant::now(), 0, 0);
    let is_whole = read(store, Log::Corpus, |pack| {
        let are_samples = pack.author == Pack::SAMPLES;
        let is_wanted = are_samples || !matches!(corpus, Corpus::Samples);
        for input in pack.inputs.iter().filter(|_| is_wanted) {
            write(folder, if are_samples { SAMPLES } else { CORPUS }, inputs, input)?;
            inputs += 1;
        }
        packs += 1;
        Ok(match corpus {
            Corpus::Samples => packs < PACKS_FOR_SAMPLES,
            Corpus::Within(time) => started.elapsed() < time,
        })
    })?;
    Ok(is_whole || matches!(corpus, Corpus::Samples))
}

fn run_here(mut campaign: inscio_campaign::Options, claims: &[FetchedClaim]) -> anyhow::Result<()> {
    let folder = campaign.output.clone();
    let theirs = claims.iter().find_map(|it| it.claim.extension.as_ref());
    campaign.target.extension = campaign.target.extension.or(theirs.map(Into::into));
    campaign.sharing.foreign = vec![folder.join(CORPUS)];
    campaign.sharing.foreign_crashes = vec![folder.join(CRASHES)];
    let samples = folder.join(SAMPLES);
    if fs::read_dir(&samples).is_ok_and(|mut files| files.next().is_some()) {
        campaign.samples = Samples::At(samples);
    }
    catch_up(campaign)
}

/// Has `campaign` run its samples and what it imports, and confirm what fails, with no fuzzing.
pub fn catch_up(mut campaign: inscio_campaign::Options) -> anyhow::Result<()> {
    campaign.workers = NonZeroUsize::MIN;
    campaign.sharing.only_catches_up = true;
    inscio_campaign::run(campaign, inscio_engine::interrupt_flag(), &mut |event| {
        if let Event::Warning(text) = event {
            output::warn(&text);
        }
    })?;
    Ok(())
}

/// Finds each claim its place among the findings here, and gives the nodes for each of those.
fn adopt(folder: &Path, claims: &[FetchedClaim], has_run: bool) -> anyhow::Result<Witnesses> {
    let findings = Findings::open(Instance::named(folder, None).root())?;
    let mut here = None;
    if has_run {
        let setup = Setup::load(folder)?;
        here = Some((Confirmer::new(&setup.target()?), setup.limits));
    }
    let (mut witnesses, mut bad) = (Witnesses::new(), 0);
    for FetchedClaim { claim, node, input } in claims {
        let confirmer = here.as_mut().map(|(confirmer, limits)| (confirmer, *limits));
        match findings.adopt(&claim.finding, &fs::read(input)?, confirmer)? {
            Some(id) => _ = witnesses.entry(id).or_default().insert(node.clone()),
            None => bad += 1,
        }
    }
    warn_of(bad, "finding");
    for finding in findings.list() {
        let Some(nodes) = witnesses.get(&finding.id) else { continue };
        let nodes = Vec::from_iter(nodes.iter().map(String::as_str)).join(", ");
        let remark = match finding.status {
            Status::Confirmed => format!("confirmed here, and on {nodes}"),
            _ if has_run => format!("confirmed on {nodes}, but not by the program here"),
            _ => format!("confirmed on {nodes}, and not run here"),
        };
        findings.remark(&finding.id, &remark)?;
    }
    Ok(witnesses)
}

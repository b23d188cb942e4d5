//! Findings on disk. Every file appears whole or not at all, and a confirmed finding is flushed to
//! the disk before anyone hears of it.
//!
//! Confirmed inputs lie where AFL++ keeps them. `findings/ID.json` is a finding's record, and
//! `ID.input` or `ID.experiment` beside it is the evidence for one that is not confirmed.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::group::Key;
use crate::leftovers::Leftovers;
use crate::{Error, Experiment, Finding, Kind, Repeats, Result, Status};

const VERSION: u64 = 1;
pub(crate) const RECORDS: &str = "findings";
const TEMPORARY: &str = ".partial-";

/// A finding, with what it takes to recognise it again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    version: u64,
    pub(crate) key: Key,
    /// The groups of candidates that turned out to be this finding.
    pub(crate) aliases: Vec<Key>,
    pub(crate) finding: Finding,
}

impl Record {
    pub(crate) fn new(key: Key, finding: Finding) -> Self {
        Self { version: VERSION, key, aliases: Vec::new(), finding }
    }
}

/// An input, and the extension that the program expects of its file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Input<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) extension: Option<&'a OsStr>,
}

/// When what is written must reach the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flush {
    /// Before the write returns, so that it survives a power cut.
    Now,
    /// When the system sees fit.
    Later,
}

/// The findings of one fuzzer instance.
#[derive(Debug)]
pub(crate) struct Store {
    folder: PathBuf,
    /// The number of the next input in each of AFL++'s folders.
    next_numbers: HashMap<&'static str, u64>,
    pub(crate) leftovers: Leftovers,
}

impl Store {
    pub(crate) fn open(folder: &Path) -> Result<(Self, Vec<Record>)> {
        for name in [RECORDS, inputs_folder(Kind::Abort), inputs_folder(Kind::Hang)] {
            let path = folder.join(name);
            fs::create_dir_all(&path).map_err(Error::writing(&path))?;
        }
        for leftover in entries(&folder.join(RECORDS))?
            .iter()
            .filter(|path| name_of(path).starts_with(TEMPORARY))
        {
            fs::remove_file(leftover).map_err(Error::writing(leftover))?;
        }
        let mut damaged = Vec::new();
        let mut records = read_records(folder, &mut damaged)?;
        let (next_numbers, leftovers) = Default::default();
        let mut store = Self { folder: folder.into(), next_numbers, leftovers };
        store.leftovers = Leftovers::gather(folder, &store, &mut records, damaged)?;
        Ok((store, records))
    }

    pub(crate) fn save(&self, record: &Record, flush: Flush) -> Result<()> {
        // The output folder may be moved.
        let mut record = record.clone();
        let relative =
            |path: PathBuf| path.strip_prefix(&self.folder).map_or(path.clone(), Path::to_owned);
        record.finding.input = record.finding.input.map(relative);
        let path = self.path(record.key, "json");
        let text = serde_json::to_vec_pretty(&record)
            .map_err(|error| Error::writing(&path)(error.into()))?;
        self.write(&path, &text, flush)
    }

    /// Saves a confirmed finding's input under the next number, or that of the input which it
    /// `replaces`, and gives its path. An input that is there already, with no record, stays.
    pub(crate) fn save_confirmed(
        &mut self,
        finding: &Finding,
        input: Input,
        replaces: Option<&Path>,
    ) -> Result<PathBuf> {
        let name = inputs_folder(finding.kind);
        let folder = self.folder.join(name);
        fs::create_dir_all(&folder).map_err(Error::writing(&folder))?;
        if replaces.is_none()
            && let Some(path) = self.leftovers.claim(&folder, &finding.id, input.bytes)
        {
            let flushed = flush_path(&path).and_then(|()| flush_entries(&path, &self.folder));
            return flushed.map_err(Error::writing(&path)).map(|()| path);
        }
        let next = match self.next_numbers.get(name) {
            Some(&number) => number,
            None => entries(&folder)?
                .iter()
                .filter_map(|path| number_of(path))
                .max()
                .map_or(0, |last| last.saturating_add(1)),
        };
        let number = replaces.and_then(number_of).unwrap_or(next);
        let signal = if finding.kind.is_crash() {
            format!("sig:{:02},", finding.signal.unwrap_or(0))
        } else {
            String::new()
        };
        let path = folder.join(format!("id:{number:06},{signal}finding:{}", finding.id));
        let path = input.extension.map_or(path.clone(), |extension| path.with_extension(extension));
        self.write(&path, input.bytes, Flush::Now)?;
        self.next_numbers.insert(name, next.max(number.saturating_add(1)));
        Ok(path)
    }

    /// Saves an input that did not fail the unmodified program often enough, and gives its path.
    pub(crate) fn save_unconfirmed(&self, key: Key, input: &[u8]) -> Result<PathBuf> {
        let path = self.path(key, "input");
        self.write(&path, input, Flush::Later).map(|()| path)
    }

    pub(crate) fn save_experiment(&self, key: Key, experiment: &Experiment) -> Result<()> {
        let path = self.path(key, "experiment");
        let bytes = postcard::to_stdvec(experiment)
            .map_err(|error| Error::writing(&path)(io::Error::other(error)))?;
        self.write(&path, &bytes, Flush::Later)
    }

    pub(crate) fn experiment(&self, key: Key) -> Option<Experiment> {
        postcard::from_bytes(&fs::read(self.path(key, "experiment")).ok()?).ok()
    }

    /// Removes what was kept of a group while it was not confirmed, and its record too if `merged`.
    pub(crate) fn tidy(&self, key: Key, merged: bool) {
        for extension in ["json", "input", "experiment"].iter().skip(usize::from(!merged)) {
            // Most do not exist, and one that stays does no harm.
            let _ = fs::remove_file(self.path(key, extension));
        }
    }

    pub(crate) fn path(&self, key: Key, extension: &str) -> PathBuf {
        self.folder.join(RECORDS).join(format!("{key}.{extension}"))
    }

    fn write(&self, path: &Path, bytes: &[u8], flush: Flush) -> Result<()> {
        let write = || {
            let mut builder = tempfile::Builder::new();
            builder.prefix(TEMPORARY).permissions(Permissions::from_mode(0o666));
            let mut file = builder.tempfile_in(self.folder.join(RECORDS))?;
            file.write_all(bytes)?;
            if flush == Flush::Later {
                return Ok(file.persist(path).map(drop)?);
            }
            flush_file(file.as_file())?;
            file.persist(path)?;
            flush_entries(path, &self.folder)
        };
        write().map_err(Error::writing(path))
    }
}

/// Flushes the folders that lead to `path` in `instance`, from the one that holds the output folder.
fn flush_entries(path: &Path, instance: &Path) -> io::Result<()> {
    path.parent().into_iter().try_for_each(flush_path)?;
    for folder in [".", "..", "../.."].map(|up| instance.join(up)) {
        match flush_path(&folder) {
            // We have not made a folder that we may not read.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            result => result?,
        }
    }
    Ok(())
}

fn flush_path(path: &Path) -> io::Result<()> {
    flush_file(&File::open(path)?)
}

fn flush_file(file: &File) -> io::Result<()> {
    match file.sync_all() {
        // Some file systems have no way to flush, above all a folder.
        Err(error)
            if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EROFS | libc::ENOTSUP)) =>
        {
            Ok(())
        }
        result => result,
    }
}

/// Records a new measure of how often `finding`'s input fails. No campaign may be running on `instance`.
#[doc(hidden)]
pub fn set_repeats(instance: &Path, finding: &Finding, repeats: Repeats) -> Result<()> {
    let (next_numbers, leftovers) = Default::default();
    let store = Store { folder: instance.into(), next_numbers, leftovers };
    for mut record in read_records(instance, &mut Vec::new())? {
        if record.finding.id == finding.id {
            record.finding.repeats = Some(repeats);
            store.save(&record, Flush::Now)?;
        }
    }
    Ok(())
}

/// The findings in an output folder, or in one instance's folder within it, the confirmed first.
/// A finding that several instances share is listed once.
pub fn read(output: &Path) -> Result<Vec<Finding>> {
    let (findings, damaged) = read_intact(output)?;
    damaged.into_iter().next().map_or(Ok(findings), Err)
}

/// Like [`read`], but a damaged record is left out, and its error comes beside the findings.
pub fn read_intact(output: &Path) -> Result<(Vec<Finding>, Vec<Error>)> {
    let mut instances = entries(output)?;
    instances.push(output.into());
    instances.retain(|folder| folder.join(RECORDS).is_dir());
    if instances.is_empty() {
        return Err(Error::NoCampaign(output.into()));
    }
    let (mut findings, mut damaged) = (HashMap::<Key, Finding>::new(), Vec::new());
    let mut homes = HashMap::<Key, Key>::new();
    for instance in instances {
        for Record { key, aliases, mut finding, .. } in read_records(&instance, &mut damaged)? {
            // One instance may have found out that another's crash is part of a bug that it knows.
            let names = [&key].into_iter().chain(&aliases).chain(homes.get(&key));
            let key = names.copied().find(|name| findings.contains_key(name)).unwrap_or(key);
            homes.extend(aliases.into_iter().map(|alias| (alias, key)));
            if let Some(other) = findings.remove(&key) {
                let count = finding.count.saturating_add(other.count);
                finding = Finding {
                    count,
                    ..if other.status <= finding.status { other } else { finding }
                };
            }
            findings.insert(key, finding);
        }
    }
    Ok((sorted(findings.into_values().collect()), damaged))
}

/// What repeats `finding` in memory, if an instance in the output folder has seen it there.
pub fn read_experiment(output: &Path, finding: &Finding) -> Option<Experiment> {
    let name = Path::new(RECORDS).join(format!("{}.experiment", finding.id));
    let mut instances = entries(output).ok()?.into_iter().chain([output.into()]);
    instances.find_map(|instance| postcard::from_bytes(&fs::read(instance.join(&name)).ok()?).ok())
}

/// Crashes before hangs, the surest first, then in the order in which they were saved.
pub(crate) fn sorted(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_cached_key(|finding| {
        (!finding.kind.is_crash(), finding.status, finding.input.clone(), finding.id.clone())
    });
    findings
}

fn read_records(instance: &Path, damaged: &mut Vec<Error>) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for path in entries(&instance.join(RECORDS))?
        .into_iter()
        .filter(|path| name_of(path).ends_with(".json"))
    {
        let text = match fs::read(&path) {
            // A running campaign has just merged it into another.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            result => result.map_err(Error::reading(&path))?,
        };
        let value = serde_json::from_slice::<serde_json::Value>(&text);
        let version = value.as_ref().ok().and_then(|value| value["version"].as_u64());
        if let Some(version) = version.filter(|&version| version > VERSION) {
            return Err(Error::Version { path, version });
        }
        let mut record: Record = match value.and_then(serde_json::from_value) {
            Ok(record) => record,
            Err(error) => {
                damaged.push(Error::Damaged { path, cause: error.to_string() });
                continue;
            }
        };
        let input = record.finding.input.take().map(|path| instance.join(path));
        record.finding.input = input.filter(|path| path.is_file());
        // Once its input is deleted, a finding is forgotten, and can be found again.
        if record.finding.input.is_some() || record.finding.status != Status::Confirmed {
            records.push(record);
        }
    }
    Ok(records)
}

pub(crate) fn inputs_folder(kind: Kind) -> &'static str {
    match kind {
        Kind::Hang => "hangs",
        Kind::OutOfMemory => "out_of_memory",
        _ => "crashes",
    }
}

pub(crate) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = paths.map_err(Error::reading(folder))?;
    paths.sort();
    Ok(paths)
}

pub(crate) fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub(crate) fn number_of(path: &Path) -> Option<u64> {
    path.file_name()?.to_string_lossy().strip_prefix("id:")?.split(',').next()?.parse().ok()
}

//! One instance's findings on disk.
//!
//! Confirmed inputs lie where AFL++ keeps them, and are flushed to the disk before anyone hears of
//! them. Each finding also has a record, and one that is not confirmed has its input or experiment
//! beside that. A kill can come between any two of these files, so opening a store sets right what
//! does not fit together, and notes the inputs that must be confirmed again.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use inscio_folder::{FindingFile, Flush, Instance, Part, SavedInput};

use crate::changes::{self, Change};
use crate::identity::Key;
use crate::stored::Record;
use crate::{Error, Experiment, Finding, Kind, Leftovers, Repeats, Result, Status};

/// An input, and the extension that the program expects of its file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Input<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) extension: Option<&'a OsStr>,
}

/// The findings of one fuzzer instance.
#[derive(Debug)]
pub(crate) struct Store {
    instance: Instance,
    /// The number of the next input in each of AFL++'s folders.
    next_numbers: HashMap<Part, usize>,
    pub(crate) leftovers: Leftovers,
    /// What has been saved or removed here, and is yet to be on the disk.
    pub(crate) changes: Vec<Change>,
}

impl Store {
    /// The store in an instance's `folder`, and its sound records.
    pub(crate) fn open(folder: &Path) -> Result<(Self, Vec<Record>)> {
        let instance = Instance::at(folder);
        for part in [Part::Findings, Part::Crashes, Part::Hangs] {
            instance.create_folder(part)?;
        }
        // Every file is read before any is removed, since one may be of a later version.
        let mut damaged = Vec::new();
        let mut records = Record::read_all(&instance, &mut damaged)?;
        let mut experiments = HashSet::new();
        for path in instance.finding_files(FindingFile::Experiment)? {
            experiments.extend(Experiment::read(&path)?.map(|_| path));
        }
        let (next_numbers, leftovers, changes) = Default::default();
        let mut store = Self { instance, next_numbers, leftovers, changes };
        for error in damaged {
            let Error::Damaged { path, cause } = error else { return Err(error) };
            fs::remove_file(&path).map_err(inscio_folder::Error::writing(&path))?;
            store.leftovers.damaged.push((path, format!("damaged ({cause})")));
        }
        store.remove_stale(&mut records, &experiments);
        changes::apply(&mut store.changes.drain(..).collect(), &store.instance)?;
        store.find_unrecorded(&records)?;
        Ok((store, records))
    }

    /// Removes the records that have become part of another, or have neither an input nor one of
    /// the sound `experiments`.
    fn remove_stale(&mut self, records: &mut Vec<Record>, experiments: &HashSet<PathBuf>) {
        let merged: HashSet<_> = records.iter().flat_map(|record| record.aliases.clone()).collect();
        records.retain(|&Record { key, ref finding, .. }| {
            let experiment = self.path(key, FindingFile::Experiment);
            let is_confirmed = finding.status == Status::Confirmed;
            let is_merged = !is_confirmed && merged.contains(&key);
            let is_bare = finding.input.is_none() && !experiments.contains(&experiment);
            if is_bare && !is_merged {
                let had_input = finding.repeats.is_some();
                let lost = if had_input { self.path(key, FindingFile::Input) } else { experiment };
                self.leftovers.damaged.push((lost, "damaged or missing".into()));
            }
            if is_confirmed || is_merged || is_bare {
                self.tidy(key, !is_confirmed);
            }
            !is_merged && !is_bare
        });
    }

    /// Notes the inputs that none of `records` has.
    fn find_unrecorded(&mut self, records: &[Record]) -> Result<()> {
        let recorded: HashSet<_> = records.iter().flat_map(|it| &it.finding.input).collect();
        let named: Vec<_> = recorded.iter().filter_map(|path| SavedInput::parse(path)).collect();
        for part in [Part::Crashes, Part::Hangs, Part::OutOfMemory] {
            let folder = self.instance.path(part);
            let inputs = if folder.is_dir() { SavedInput::list(&folder)? } else { Vec::new() };
            for input in inputs.into_iter().filter(|input| !recorded.contains(&input.path)) {
                if named.iter().any(|other| is_replacement(&input, other)) {
                    fs::remove_file(&input.path)
                        .map_err(inscio_folder::Error::writing(&input.path))?;
                } else if part == Part::Crashes {
                    self.leftovers.crashes.push(input.path);
                } else {
                    self.leftovers.overruns.push(input.path);
                }
            }
        }
        self.leftovers.doubtful = self.instance.finding_files(FindingFile::Input)?;
        self.leftovers.doubtful.retain(|path| !recorded.contains(path) && path.is_file());
        Ok(())
    }

    pub(crate) fn save(&mut self, record: &Record, flush: Flush) -> Result<()> {
        let (path, contents) = record.clone().into_file(&self.instance)?;
        self.changes.push(Change::Write(path, contents, flush));
        Ok(())
    }

    /// Saves a confirmed or a suspected finding's input under the next number, or that of the input which it
    /// `replaces`, and gives its path. An input that is there already, with no record, stays.
    pub(crate) fn save_input(
        &mut self,
        finding: &Finding,
        input: Input,
        replaces: Option<&Path>,
    ) -> Result<PathBuf> {
        let part = match finding.kind {
            _ if finding.suspected_by.is_some() => Part::Suspects,
            Kind::Hang => Part::Hangs,
            Kind::OutOfMemory => Part::OutOfMemory,
            _ => Part::Crashes,
        };
        let folder = self.instance.create_folder(part)?;
        if replaces.is_none()
            && let Some(path) = self.leftovers.take(&folder, &finding.id, input.bytes)
        {
            self.changes.push(Change::Flush(path.clone()));
            return Ok(path);
        }
        let next = match self.next_numbers.get(&part) {
            Some(&number) => number,
            None => SavedInput::list(&folder)?.last().map_or(0, |last| last.number + 1),
        };
        let number = replaces.and_then(SavedInput::parse).map_or(next, |old| old.number);
        let signal = finding.kind.is_crash().then(|| finding.signal.unwrap_or(0));
        let saved = SavedInput::of_finding(&folder, number, &finding.id, signal, input.extension);
        self.changes.push(Change::Write(saved.path.clone(), input.bytes.into(), Flush::Now));
        self.next_numbers.insert(part, next.max(number + 1));
        Ok(saved.path)
    }

    /// Saves an input that did not fail the unmodified program often enough, and gives its path.
    pub(crate) fn save_unconfirmed(&mut self, key: Key, input: &[u8]) -> PathBuf {
        let path = self.path(key, FindingFile::Input);
        self.changes.push(Change::Write(path.clone(), input.into(), Flush::Later));
        path
    }

    pub(crate) fn save_experiment(&mut self, key: Key, experiment: Experiment) -> Result<()> {
        let path = self.path(key, FindingFile::Experiment);
        let contents = experiment.into_file(&path)?;
        self.changes.push(Change::Write(path, contents, Flush::Later));
        Ok(())
    }

    pub(crate) fn experiment(&self, key: Key) -> Option<Experiment> {
        Experiment::read(&self.path(key, FindingFile::Experiment)).ok()?
    }

    /// Removes what was kept of a group while it was not confirmed, and its record too if `merged`.
    pub(crate) fn tidy(&mut self, key: Key, merged: bool) {
        let record = merged.then_some([FindingFile::Record, FindingFile::Severity]);
        for file in
            record.into_iter().flatten().chain([FindingFile::Input, FindingFile::Experiment])
        {
            self.changes.push(Change::Remove(self.path(key, file)));
        }
    }

    fn path(&self, key: Key, file: FindingFile) -> PathBuf {
        self.instance.finding_file(&key.to_string(), file)
    }
}

/// Whether one input was about to take the other's place.
fn is_replacement(one: &SavedInput, other: &SavedInput) -> bool {
    let is_same_finding = one.finding_id().is_some() && one.finding_id() == other.finding_id();
    is_same_finding && one.number == other.number && one.path.parent() == other.path.parent()
}

/// Records a new measure of how often `finding`'s input fails. No campaign may be running on `instance`.
#[doc(hidden)]
pub fn set_repeats(instance: &Path, finding: &Finding, repeats: Repeats) -> Result<()> {
    let instance = Instance::at(instance);
    for mut record in Record::read_all(&instance, &mut Vec::new())? {
        if record.finding.id == finding.id {
            record.finding.repeats = Some(repeats);
            let (path, contents) = record.into_file(&instance)?;
            instance.write(&path, &contents, Flush::Now)?;
        }
    }
    Ok(())
}

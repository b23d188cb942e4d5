//! The groups of failures that a campaign knows, kept in step with their records on disk.
//!
//! A group starts with a candidate from the fuzzer, under the key of that crash. The plain run may
//! then fail under another key, or the heap checker may name an earlier cause. The first key
//! becomes an alias of the finding, so that later candidates are counted without being run again.
//! This module also decides which inputs are worth confirming, and which one a finding keeps.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use inscio_address::{Location, own_frames};
use inscio_engine::Fault;
use inscio_folder::Flush;

use crate::changes::Change;
use crate::confirm::Verdict;
use crate::failure::Failure;
use crate::identity::Key;
use crate::store::{Input, Store};
use crate::stored::Record;
use crate::{ConfirmedBy, Finding, Kind, Repeats, Result, Status};

/// A group that is not settled gets this many tries at once, and later ones ever more rarely.
const EARLY_TRIES: u64 = 8;

/// Damaged memory fails in ever new places. No more groups than this stay unconfirmed.
const MAX_UNCONFIRMED: usize = 2000;

/// How many other stacks a finding lists, and how many frames of each.
const MAX_OTHER_STACKS: usize = 16;
const MAX_OTHER_FRAMES: usize = 8;

#[derive(Debug)]
pub(crate) struct Groups {
    pub(crate) store: Store,
    groups: HashMap<Key, Group>,
    /// For a candidate's group, the finding that it turned out to be.
    aliases: HashMap<Key, Key>,
    /// How many real inputs have come for each group that is not settled.
    attempts: HashMap<Key, Attempts>,
    /// The groups that have got their first input, until a worker takes them to shorten that.
    pub(crate) untrimmed: Vec<Key>,
}

#[derive(Debug)]
struct Group {
    record: Record,
    /// The count that the record on disk has.
    saved_count: u64,
    /// The length of its saved input, if it is confirmed or a suspicion.
    length: u64,
}

#[derive(Debug, Default)]
struct Attempts {
    inputs: u64,
    tried: u32,
    /// The shortest input that was tried for being shorter than the saved one.
    shortest: Option<u64>,
}

/// What shows a failure to be real.
#[derive(Clone, Copy)]
pub(crate) struct Evidence<'a> {
    pub(crate) by: ConfirmedBy,
    /// `None` if one run was enough, as the failure was known.
    pub(crate) repeats: Option<Repeats>,
    pub(crate) input: Input<'a>,
}

impl Groups {
    pub(crate) fn open(instance: &Path) -> Result<Self> {
        let (store, records) = Store::open(instance)?;
        let (groups, aliases, attempts, untrimmed) = Default::default();
        let mut groups = Self { store, groups, aliases, attempts, untrimmed };
        for record in records {
            let file = record.finding.input.as_ref().and_then(|path| fs::metadata(path).ok());
            groups.insert(record, file.map_or(0, |file| file.len()));
        }
        Ok(groups)
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = &Record> {
        self.groups.values().map(|group| &group.record)
    }

    pub(crate) fn key_of(&mut self, fault: &Fault) -> Key {
        let (key, kind) = Key::of_fault(fault);
        // All panics that abort have the same innermost frames, in the program itself. So may all reports.
        let is_told =
            |it: &mut Finding| it.source_line.is_some() || it.kind == Kind::SanitizerReport;
        if self.finding(key).is_some_and(is_told) {
            Key::of_frames(kind, &fault.frames)
        } else {
            key
        }
    }

    pub(crate) fn finding(&mut self, key: Key) -> Option<&mut Finding> {
        let key = self.aliases.get(&key).unwrap_or(&key);
        self.groups.get_mut(key).map(|group| &mut group.record.finding)
    }

    pub(crate) fn is_confirmed(&mut self, key: Key) -> bool {
        self.finding(key).is_some_and(|finding| finding.status == Status::Confirmed)
    }

    /// Whether an input of `length` bytes with this very failure could tell nothing new.
    pub(crate) fn is_settled(&self, key: Key, length: usize) -> bool {
        self.groups.get(&key).is_some_and(|Group { record, length: saved, .. }| {
            record.finding.confirmed_by == Some(ConfirmedBy::PlainRun)
                && (*saved <= length as u64 && !record.finding.is_flaky()
                    || !record.finding.kind.is_crash())
        })
    }

    pub(crate) fn is_full(&self) -> bool {
        let unconfirmed = self.records().filter(|r| r.finding.status != Status::Confirmed);
        unconfirmed.count() >= MAX_UNCONFIRMED
    }

    /// Counts a real input's failure, and says whether to have it confirmed `by` further runs.
    pub(crate) fn wants_tried(
        &mut self,
        key: Key,
        by: ConfirmedBy,
        length: usize,
        has_time: bool,
    ) -> bool {
        let is_alias = self.aliases.contains_key(&key);
        let group = self.groups.get_mut(self.aliases.get(&key).unwrap_or(&key));
        let attempts = self.attempts.entry(key).or_default();
        if let Some(Group { record: Record { finding, .. }, length: saved, .. }) = group {
            finding.count = finding.count.saturating_add(1);
            let is_shorter = (length as u64) < attempts.shortest.unwrap_or(u64::MAX).min(*saved);
            if finding.confirmed_by == Some(by) && is_shorter && has_time {
                attempts.shortest = Some(length as u64);
                return true;
            }
            // Two bugs that damage memory may crash in the same place, so an alias is never settled.
            // Nor is a crash that comes and goes, as another input may show it in every run.
            let is_settled = match by {
                ConfirmedBy::PlainRun => {
                    finding.confirmed_by == Some(by) && !is_alias && !finding.is_flaky()
                }
                // Nor is a place where unset values show, which may be those of several bugs.
                ConfirmedBy::UnsetCheck => finding.confirmed_by.is_some() && !is_alias,
                _ => finding.confirmed_by.is_some(),
            };
            if is_settled {
                return false;
            }
        }
        attempts.inputs += 1;
        // The square keeps a frequent group cheap, yet never shuts it out.
        let due_at = u64::from(attempts.tried).saturating_sub(EARLY_TRIES).pow(2);
        let wanted = attempts.tried == 0 || (has_time && attempts.inputs > due_at);
        attempts.tried += u32::from(wanted);
        wanted
    }

    /// The group of the confirmed finding that `failure` is, or else its own.
    fn group_of(&self, failure: &Failure) -> Key {
        let confirmed = |record: &&Record| record.finding.status == Status::Confirmed;
        let key = self.aliases.get(&failure.key).copied().unwrap_or(failure.key);
        let own = self.groups.get(&key).map(|group| &group.record).filter(confirmed);
        let alike = self.records().filter(confirmed).filter(|r| failure.is_like(&r.finding));
        own.map(|record| record.key).or(alike.map(|record| record.key).min()).unwrap_or(key)
    }

    /// Records that `candidate` has turned out to be `failure`, and gives the finding if it is new.
    pub(crate) fn confirm(
        &mut self,
        candidate: Option<Key>,
        failure: Failure,
        evidence: Evidence,
    ) -> Result<Option<Finding>> {
        let key = self.group_of(&failure);
        let known = self.groups.get(&key).map(|group| (group.record.clone(), group.length));
        let (mut record, length) = known.unwrap_or_else(|| {
            (Record::new(key, Finding { count: 0, ..failure.clone().unconfirmed() }), 0)
        });
        // `wants_tried` has counted this input if its group was known.
        let counted = candidate.is_some_and(|candidate| self.finding(candidate).is_some());
        let mut count = record.finding.count.saturating_add((!counted).into());
        let mut merged = Vec::from_iter(candidate.into_iter().chain([failure.key]));
        let shown = failure.clone().unconfirmed();
        let suspects = self.records().filter(|it| it.finding.suspected_by.is_some());
        let is_shown =
            |it: &&Record| shown.bears_out(&it.finding.frames) || failure.is_like(&it.finding);
        merged.extend(suspects.filter(is_shown).map(|it| it.key));
        merged.sort();
        merged.dedup();
        merged.retain(|&other| other != key && !self.is_confirmed(other));
        let mut suspected = Vec::from_iter(input_of_suspect(&record.finding));
        for group in merged.iter().filter_map(|other| self.groups.remove(other)) {
            count = count.saturating_add(group.record.finding.count);
            suspected.extend(input_of_suspect(&group.record.finding));
        }

        let is_new = record.finding.status != Status::Confirmed;
        let (mut outdated, mut stacks) = (None, std::mem::take(&mut record.finding.other_stacks));
        stacks.extend([record.finding.frames.clone(), failure.frames.clone()]);
        let has_new_input = is_new || improves(&record.finding, length, &failure, evidence);
        if has_new_input {
            outdated = record.finding.input.filter(|_| !is_new);
            let (id, status, Evidence { by, repeats, input }) =
                (key.to_string(), Status::Confirmed, evidence);
            record.finding =
                Finding { id, status, confirmed_by: Some(by), repeats, ..failure.unconfirmed() };
            let path = self.store.save_input(&record.finding, input, outdated.as_deref())?;
            outdated = outdated.filter(|outdated| *outdated != path);
            record.finding.input = Some(path);
        }
        record.finding.count = count.max(1);
        record.finding.other_stacks = others_than(&record.finding.frames, stacks);
        record.aliases.extend(&merged);
        let finding = record.finding.clone();
        // A new count alone is not worth waiting for the disk.
        let is_urgent = has_new_input || !merged.is_empty();
        self.store.save(&record, if is_urgent { Flush::Now } else { Flush::Later })?;
        self.insert(record, if has_new_input { evidence.input.bytes.len() as u64 } else { length });
        self.store.changes.extend(outdated.into_iter().chain(suspected).map(Change::Remove));
        self.store.tidy(key, false);
        merged.into_iter().for_each(|other| self.store.tidy(other, true));
        self.untrimmed.extend(is_new.then_some(key));
        Ok(is_new.then_some(finding))
    }

    /// Keeps an input for a crash that is not confirmed: the first that has failed at all, if any has.
    pub(crate) fn doubt(
        &mut self,
        candidate: Option<Failure>,
        verdict: Verdict,
        input: &[u8],
    ) -> Result<()> {
        let Some(failure) = candidate.or(verdict.failure).filter(|failure| failure.kind.is_crash())
        else {
            return Ok(());
        };
        let key = failure.key;
        let failed = |repeats: Option<Repeats>| repeats.map(|repeats| repeats.failed > 0);
        let count = match self.finding(key).cloned() {
            Some(known) if known.status == Status::Confirmed => return Ok(()),
            Some(known)
                if known.input.is_none() || failed(known.repeats) < failed(verdict.repeats) =>
            {
                known.count
            }
            None if !self.is_full() => 1,
            _ => return Ok(()),
        };
        let input = Some(self.store.save_unconfirmed(key, input));
        let (repeats, note) = (verdict.repeats, verdict.doubt);
        let finding = Finding { count, input, repeats, note, ..failure.unconfirmed() };
        self.save(Record::new(key, finding))
    }

    /// Keeps an input for what the `detector` only infers, unless that bug is known. A shorter one replaces it.
    pub(crate) fn suspect(&mut self, failure: Failure, detector: &str, input: Input) -> Result<()> {
        let is_known = |it: &Finding| match it.status {
            Status::Confirmed => it.bears_out(&failure.frames) || failure.is_like(it),
            _ => it.suspected_by.is_some() && failure.is_like(it),
        };
        let alike = self.records().filter(|it| is_known(&it.finding)).map(|it| it.key).min();
        if let Some(Group { record, length, .. }) = alike.and_then(|known| self.groups.get(&known))
        {
            let (mut record, length) = (record.clone(), *length);
            self.aliases.extend((record.key != failure.key).then_some((failure.key, record.key)));
            let Finding { frames, other_stacks, suspected_by, .. } = &mut record.finding;
            if record.key != failure.key {
                *other_stacks =
                    others_than(frames, [&other_stacks[..], &[failure.frames]].concat());
                return self.save(record);
            } else if suspected_by.is_none() || length <= input.bytes.len() as u64 {
                return Ok(());
            }
            let Finding { count, other_stacks, suspected_by, input: outdated, .. } = record.finding;
            record.finding = Finding { count, other_stacks, suspected_by, ..failure.unconfirmed() };
            return self.save_suspect(record, input, outdated);
        } else if self.is_full() {
            return Ok(());
        }
        let key = failure.key;
        self.untrimmed.push(key);
        let finding = Finding { suspected_by: Some(detector.into()), ..failure.unconfirmed() };
        self.save_suspect(Record::new(key, finding), input, None)
    }

    fn save_suspect(
        &mut self,
        mut record: Record,
        input: Input,
        outdated: Option<PathBuf>,
    ) -> Result<()> {
        let path = self.store.save_input(&record.finding, input, outdated.as_deref())?;
        let outdated = outdated.filter(|outdated| *outdated != path);
        record.finding.input = Some(path);
        self.store.save(&record, Flush::Later)?;
        self.insert(record, input.bytes.len() as u64);
        self.store.changes.extend(outdated.map(Change::Remove));
        Ok(())
    }

    /// Whether the group of `key` is a suspicion whose input is longer than `length`.
    pub(crate) fn has_longer_suspect(&self, key: Key, length: usize) -> bool {
        self.groups
            .get(&key)
            .is_some_and(|it| it.record.finding.suspected_by.is_some() && it.length > length as u64)
    }

    pub(crate) fn save(&mut self, record: Record) -> Result<()> {
        let is_confirmed = record.finding.status == Status::Confirmed;
        self.store.save(&record, if is_confirmed { Flush::Now } else { Flush::Later })?;
        let length = self.groups.get(&record.key).map_or(0, |group| group.length);
        self.insert(record, length);
        Ok(())
    }

    /// Writes the counts that have changed.
    pub(crate) fn save_counts(&mut self) -> Result<()> {
        for group in self.groups.values_mut() {
            if group.saved_count != group.record.finding.count {
                self.store.save(&group.record, Flush::Later)?;
                group.saved_count = group.record.finding.count;
            }
        }
        Ok(())
    }

    fn insert(&mut self, record: Record, length: u64) {
        self.aliases.extend(record.aliases.iter().map(|&alias| (alias, record.key)));
        let saved_count = record.finding.count;
        self.groups.insert(record.key, Group { record, saved_count, length });
    }
}

fn input_of_suspect(finding: &Finding) -> Option<PathBuf> {
    finding.input.clone().filter(|_| finding.suspected_by.is_some())
}

/// The starts of the `stacks` whose own frames differ from those of `own`, and from each other.
fn others_than(own: &[Location], stacks: Vec<Vec<Location>>) -> Vec<Vec<Location>> {
    let start =
        |stack: &[Location]| Vec::from_iter(own_frames(stack).take(MAX_OTHER_FRAMES).cloned());
    let mut distinct = vec![start(own)];
    for stack in stacks.iter().map(|stack| start(stack)) {
        if !stack.is_empty() && !distinct.contains(&stack) && distinct.len() <= MAX_OTHER_STACKS {
            distinct.push(stack);
        }
    }
    distinct.split_off(1)
}

/// Whether a failure is better evidence than what `finding` has, whose input is `length` bytes long:
/// it crashes the unmodified program where that did not, or in every run where that did in some, or
/// it leaves a block where that only met an unset value, or it is shorter and as steady. Of two flaky inputs
/// the first stays, since keeping the better one would drive the recorded rate above the true one.
fn improves(finding: &Finding, length: u64, failure: &Failure, evidence: Evidence) -> bool {
    let Some(repeats) = evidence.repeats else { return false };
    if finding.confirmed_by != Some(evidence.by) {
        return evidence.by == ConfirmedBy::PlainRun
            || finding.confirmed_by == Some(ConfirmedBy::UnsetCheck);
    }
    let is_better = match finding.is_flaky() {
        true => repeats.is_full_series(),
        false => (evidence.input.bytes.len() as u64) < length,
    };
    // Another use of an unset value may well be a less harmful one.
    let is_same_use = failure.kind != Kind::UninitializedValue || failure.message == finding.note;
    is_same_use
        && failure.kind == finding.kind
        && failure.kind.is_crash()
        && !repeats.is_flaky()
        && is_better
}

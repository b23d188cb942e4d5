//! The forms in which findings are stored, and their files.
//!
//! What is on disk must stay readable when the types in memory change. So each `Stored` type here
//! lists the fields of format version 1, and is mapped to the type in memory, by hand or by serde's
//! `remote`. A new field there is then a compile error here, and not a change of format that makes
//! old files look damaged. A record can take it with `#[serde(default)]`. An experiment has no
//! field names, so it needs a new [`Format`] version to keep one more.

use std::path::{Path, PathBuf};

use inscio_address::{Address, FileAddress, Location};
use inscio_engine::heap::HeapError;
use inscio_engine::{Buffer, Layout, Slot};
use inscio_folder::{Error as FileError, FindingFile, Format, Instance};
use serde::{Deserialize, Serialize};

use crate::identity::Key;
use crate::{ConfirmedBy, Error, Experiment, Finding, Kind, Origin, Repeats, Result, Status};

/// A finding, with what it takes to recognise it again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) key: Key,
    /// The groups of candidates that turned out to be this finding.
    pub(crate) aliases: Vec<Key>,
    #[serde(with = "StoredFinding")]
    pub(crate) finding: Finding,
}

/// A [`Finding`] in a record or in a store's pack.
#[doc(hidden)]
#[derive(Serialize, Deserialize)]
#[serde(remote = "Finding")]
pub struct StoredFinding {
    id: String,
    status: Status,
    confirmed_by: Option<ConfirmedBy>,
    kind: Kind,
    count: u64,
    input: Option<PathBuf>,
    frames: Vec<Location>,
    signal: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    exception: Option<u32>,
    source_line: Option<String>,
    repeats: Option<Repeats>,
    note: Option<String>,
    heap: Option<HeapError>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin: Option<Origin>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    other_stacks: Vec<Vec<Location>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    suspected_by: Option<String>,
}

/// An [`Experiment`] in postcard's encoding, which has the fields in this order.
#[derive(Serialize, Deserialize)]
struct StoredExperiment {
    sample: Vec<u8>,
    site: (String, u64),
    occurrence: u64,
    slots: Vec<StoredSlot>,
    buffer: Option<StoredBuffer>,
    undo_at_return: bool,
    stop_at_input: bool,
    payload: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct StoredSlot(#[serde(with = "StoredSlotFields")] Slot);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Slot")]
enum StoredSlotFields {
    General { index: u8, offset: u8, length: u8 },
    Vector { index: u8, offset: u8, length: u8 },
    Memory { address: Address, length: u32 },
}

#[derive(Serialize, Deserialize)]
struct StoredBuffer(#[serde(with = "StoredBufferFields")] Buffer);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Buffer")]
struct StoredBufferFields {
    pointer: u8,
    length: u32,
    length_in: Option<u8>,
    end_in: Option<u8>,
    terminated: bool,
}

impl Record {
    pub(crate) fn new(key: Key, finding: Finding) -> Self {
        Self { key, aliases: Vec::new(), finding }
    }

    /// The sound records of `instance`. The errors of the others are added to `damaged`.
    pub(crate) fn read_all(instance: &Instance, damaged: &mut Vec<Error>) -> Result<Vec<Self>> {
        let mut records = Vec::new();
        for path in instance.finding_files(FindingFile::Record)? {
            let mut record: Self = match Format::Record.read_json(&path) {
                // A running campaign has just merged it into another.
                Err(error) if error.is_missing() => continue,
                Err(error @ FileError::Damaged { .. }) => {
                    damaged.push(error.into());
                    continue;
                }
                result => result?,
            };
            let input = record.finding.input.take().map(|path| instance.root().join(path));
            record.finding.input = input.filter(|path| path.is_file());
            // Once its input is deleted, a finding is forgotten, and can be found again.
            if record.finding.input.is_some() || record.finding.status != Status::Confirmed {
                records.push(record);
            }
        }
        Ok(records)
    }

    /// The path of its file in `instance`, and the contents.
    pub(crate) fn into_file(mut self, instance: &Instance) -> Result<(PathBuf, Vec<u8>)> {
        // The path is relative, so that the output folder can be moved.
        if let Some(input) = &mut self.finding.input
            && let Ok(relative) = input.strip_prefix(instance.root())
        {
            *input = relative.to_owned();
        }
        let path = instance.finding_file(&self.key.to_string(), FindingFile::Record);
        let contents = Format::Record.to_json(&path, &self)?;
        Ok((path, contents))
    }
}

impl Experiment {
    /// The experiment at `path`; `None` if that is missing or damaged.
    pub(crate) fn read(path: &Path) -> Result<Option<Self>> {
        let parse = |bytes: &[u8]| postcard::from_bytes::<StoredExperiment>(bytes);
        let stored = match Format::Experiment.read_binary(path, parse) {
            Err(error) if error.is_missing() => return Ok(None),
            Err(FileError::Damaged { .. }) => return Ok(None),
            result => result?,
        };
        let StoredExperiment { sample, occurrence, payload, .. } = stored;
        let site = Location { module: stored.site.0, address: FileAddress(stored.site.1) };
        let layout = Layout {
            slots: stored.slots.into_iter().map(|slot| slot.0).collect(),
            buffer: stored.buffer.map(|buffer| buffer.0),
            undo_at_return: stored.undo_at_return,
            stop_at_input: stored.stop_at_input,
        };
        Ok(Some(Self { sample, site, occurrence, layout, payload }))
    }

    /// The contents of its file, which is to be at `path`.
    pub(crate) fn into_file(self, path: &Path) -> Result<Vec<u8>> {
        let Self { sample, site, occurrence, layout, payload } = self;
        let stored = StoredExperiment {
            sample,
            site: (site.module, site.address.0),
            occurrence,
            slots: layout.slots.into_iter().map(StoredSlot).collect(),
            buffer: layout.buffer.map(StoredBuffer),
            undo_at_return: layout.undo_at_return,
            stop_at_input: layout.stop_at_input,
            payload,
        };
        let bytes = postcard::to_stdvec(&stored).map_err(std::io::Error::other);
        Ok(Format::Experiment.to_binary(&bytes.map_err(FileError::writing(path))?))
    }
}

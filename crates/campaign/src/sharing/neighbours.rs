//! Finds the new files of the other instances in the output folder, and those of foreign corpora.
//!
//! Other fuzzers write in place, number their queues anew and delete files. So a file is known by
//! its path, size and times, and is taken again if any of them changes.

use std::collections::VecDeque;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use inscio_folder::{Instance, Part, SavedInput, read_regular};
use inscio_sync::plain_name;
use rustc_hash::FxHashSet;

use crate::shared::Shared;
use crate::{Error, Event, Options, Result};

/// A younger file may be half written, and waits until a second look finds it the same.
const MIN_AGE: Duration = Duration::from_secs(2);
/// Looks are this far apart, or this many times as long as one takes.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_FACTOR: u32 = 50;
/// How far below a foreign corpus's folder its files may lie.
const MAX_DEPTH: u32 = 8;

/// A hash of a file's path, size and time, and of the program that is to run it.
type Stamp = u64;

/// Another fuzzer's input.
pub(super) struct Import {
    pub input: Vec<u8>,
    /// The instance, folder or node, as a plain name.
    pub from: Arc<str>,
    /// Whether it is said to show a bug.
    pub is_finding: bool,
    pub is_from_store: bool,
}

pub(super) struct Neighbours {
    own: Instance,
    /// The program's hash. To another program, every file is new.
    salt: String,
    seen: FxHashSet<Stamp>,
    has_unsaved: bool,
    /// The files that were too young at the last look.
    young: FxHashSet<Stamp>,
    pending: VecDeque<ForeignFile>,
    /// `None` before the first look.
    look_at: Option<Instant>,
}

struct ForeignFile {
    path: PathBuf,
    from: Arc<str>,
    is_finding: bool,
    stamp: Stamp,
    is_young: bool,
}

impl Neighbours {
    pub fn new(options: &Options, own: &Instance, salt: &str) -> Result<Self> {
        if let Some(path) = options.sharing.foreign.iter().find(|it| it.exists() && !it.is_dir()) {
            return Err(Error::Foreign { path: path.clone() });
        }
        let record = own.contents(Part::Seen);
        let seen = record.as_chunks().0.iter().map(|&bytes| Stamp::from_le_bytes(bytes)).collect();
        let (has_unsaved, young, pending, look_at) = Default::default();
        Ok(Self { own: own.clone(), salt: salt.into(), seen, has_unsaved, young, pending, look_at })
    }

    /// The next input. By asking, the caller says that it has run the one before.
    pub fn next(&mut self, shared: &Shared) -> Option<Import> {
        let is_due = |at| Instant::now() >= at && !shared.options.sharing.only_catches_up;
        if self.pending.is_empty() && self.look_at.is_none_or(is_due) {
            self.look(shared);
        }
        while let Some(ForeignFile { path, from, is_finding, stamp, .. }) = self.pending.pop_front()
        {
            self.has_unsaved |= self.seen.insert(stamp);
            match read_regular(&path, shared.options.max_input) {
                Ok(input) => return Some(Import { input, from, is_finding, is_from_store: false }),
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => shared.tell_once(format!("import {from} {}", cause.kind()), || {
                    Event::Warning(format!("not importing {}: {cause}", path.display()))
                }),
            }
        }
        if std::mem::take(&mut self.has_unsaved) {
            self.save();
        }
        None
    }

    fn look(&mut self, shared: &Shared) {
        let (started, options) = (Instant::now(), &shared.options);
        // The output folder may have been moved, and its name given to another.
        let own = self.own.root().canonicalize().unwrap_or_default();
        let output = own.parent().filter(|_| !is_same(&own, &options.instance()));
        let output = output.unwrap_or(&options.output);
        let mut files = self.of_instances(output, &own);
        let output = output.canonicalize().unwrap_or_default();
        let corpora = options.sharing.foreign.iter().map(|folder| (folder, false));
        let crashes = options.sharing.foreign_crashes.iter().map(|folder| (folder, true));
        for (folder, is_finding) in corpora.chain(crashes) {
            if let Err(cause) = fs::read_dir(folder) {
                let (shown, advice) = (folder.display(), "It is read as soon as it can be.");
                let warning = format!("cannot read the foreign corpus {shown}: {cause}\n{advice}");
                shared.tell_once(format!("foreign {shown}"), || Event::Warning(warning));
            } else if let Ok(folder) = folder.canonicalize() {
                let (from, paths) = (name_of(&folder), paths_below(&folder, &output, MAX_DEPTH));
                files.extend(paths.into_iter().filter_map(|it| self.file(it, &from, is_finding)));
            }
        }
        let young = std::mem::take(&mut self.young);
        let mut still_there = FxHashSet::default();
        for file in files {
            let may_grow = file.is_young && !young.contains(&file.stamp);
            if self.seen.contains(&file.stamp) {
                still_there.insert(file.stamp);
            } else if may_grow && !options.sharing.only_catches_up {
                self.young.insert(file.stamp);
            } else {
                self.pending.push_back(file);
            }
        }
        self.seen = still_there;
        let pending = self.pending.make_contiguous();
        pending.sort_by(|a, b| (b.is_finding, &a.path).cmp(&(a.is_finding, &b.path)));
        self.look_at = Some(Instant::now() + MIN_PAUSE.max(started.elapsed() * PAUSE_FACTOR));
    }

    fn of_instances(&self, output: &Path, own: &Path) -> Vec<ForeignFile> {
        let mut files = Vec::new();
        let instances = Instance::within(output).unwrap_or_default();
        for instance in instances.iter().filter(|instance| !is_same(own, instance.root())) {
            let from = name_of(instance.root());
            for (part, is_finding) in [(Part::Crashes, true), (Part::Queue, false)] {
                let paths = paths_below(&instance.path(part), output, 0).into_iter();
                let inputs = paths.filter(|path| SavedInput::parse(path).is_some());
                files.extend(inputs.filter_map(|path| self.file(path, &from, is_finding)));
            }
        }
        files
    }

    fn file(&self, path: PathBuf, from: &Arc<str>, is_finding: bool) -> Option<ForeignFile> {
        let metadata = fs::metadata(&path).ok().filter(Metadata::is_file)?;
        let mut hasher = blake3::Hasher::new();
        hasher.update(self.salt.as_bytes()).update(path.as_os_str().as_bytes());
        // Unlike the time of the last write, this one also changes when a file is made readable.
        for number in [metadata.len() as i64, metadata.ctime(), metadata.ctime_nsec()] {
            hasher.update(&number.to_le_bytes());
        }
        let stamp = Stamp::from_le_bytes(*hasher.finalize().as_bytes().first_chunk()?);
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
        let is_young = age.is_none_or(|age| age < MIN_AGE);
        Some(ForeignFile { path, from: from.clone(), is_finding, stamp, is_young })
    }

    /// Without the record, the next start only runs the files once more.
    fn save(&self) {
        let record: Vec<_> = self.seen.iter().flat_map(|stamp| stamp.to_le_bytes()).collect();
        let _ = self.own.path(Part::Seen).parent().map(fs::create_dir_all);
        let _ = self.own.put(Part::Seen, record);
    }
}

/// What is in `folder` and up to `depth` folders below it, but neither hidden nor in `output`.
fn paths_below(folder: &Path, output: &Path, depth: u32) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    let entries = fs::read_dir(folder).into_iter().flatten().map_while(Result::ok);
    for entry in entries.filter(|entry| !entry.file_name().as_bytes().starts_with(b".")) {
        // A link to a folder is not followed, as it may lead in a circle.
        if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            paths.push(entry.path());
        } else if depth > 0 && entry.path() != output {
            paths.extend(paths_below(&entry.path(), output, depth - 1));
        }
    }
    paths
}

fn is_same(canonical: &Path, other: &Path) -> bool {
    other.canonicalize().is_ok_and(|other| other == canonical)
}

fn name_of(folder: &Path) -> Arc<str> {
    plain_name(&folder.file_name().unwrap_or_default().to_string_lossy()).into()
}

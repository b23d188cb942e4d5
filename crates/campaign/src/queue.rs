//! The real inputs that all workers share, on disk and in memory.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use inscio_folder::{Draft, Error, Flush, Instance, Part, Provenance, SavedInput, read};
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::lock::lock;
use crate::{Progress, Result};

/// How many bytes of inputs stay in memory. Later ones are read from disk when they are needed.
const MEMORY_BUDGET: usize = 8 << 20;

/// Where an input came from.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    /// The user's file.
    Sample(&'a Path),
    /// A stage made it from an entry.
    Stage(&'static str, &'a QueueEntry),
    /// Another fuzzer, whose name is plain, found it.
    Import { from: &'a str, is_from_store: bool },
}

/// One input of the queue.
pub(crate) struct QueueEntry {
    /// Its position in the queue.
    pub index: usize,
    /// 1 for a sample, and one more than its parent's for the rest.
    pub depth: u32,
    /// The index of the entry that it was made from.
    pub parent: Option<usize>,
    /// Its file, whose number differs from `index` if the user has deleted files.
    file: SavedInput,
    bytes: Mutex<Option<Arc<[u8]>>>,
}

impl QueueEntry {
    pub fn bytes(&self) -> Result<Arc<[u8]>> {
        match &*lock(&self.bytes) {
            Some(bytes) => Ok(bytes.clone()),
            None => Ok(read(&self.file.path)?.into()),
        }
    }

    pub fn is_sample(&self) -> bool {
        self.depth == 1
    }

    /// Its file's name.
    pub fn name(&self) -> Cow<'_, str> {
        self.file.name()
    }

    pub fn path(&self) -> &Path {
        &self.file.path
    }

    pub fn is_from_store(&self) -> bool {
        self.file.is_from_store()
    }
}

/// The entries. It only grows, so a reader can keep up by its length.
pub(crate) struct Queue {
    /// It keeps the folder open for a worker that outlives the campaign inside a long run.
    instance: Instance,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    entries: Vec<Arc<QueueEntry>>,
    hashes: FxHashSet<u64>,
    bytes_in_memory: usize,
    samples: usize,
    imported: usize,
    depth: u32,
}

impl Queue {
    /// The queue of `instance`, with the inputs that are there already.
    pub fn open(instance: Instance) -> Result<Self> {
        let mut contents = Contents::default();
        for file in SavedInput::list(&instance.path(Part::Queue))? {
            let parent = file.parent().and_then(|parent| {
                contents.entries.binary_search_by_key(&parent, |entry| entry.file.number).ok()
            });
            let depth = match parent {
                _ if file.is_sample() => 1,
                Some(parent) => contents.entries[parent].depth + 1,
                None => 2,
            };
            let bytes = read(&file.path)?;
            contents.push(file, parent, depth, &bytes);
        }
        Ok(Self { instance, contents: contents.into() })
    }

    /// The instance that it belongs to.
    pub fn instance(&self) -> &Instance {
        &self.instance
    }

    pub fn len(&self) -> usize {
        lock(&self.contents).entries.len()
    }

    /// The entry at `index`, which must be below `len`.
    pub fn get(&self, index: usize) -> Arc<QueueEntry> {
        lock(&self.contents).entries[index].clone()
    }

    /// Fills in what `progress` says of the queue.
    pub fn count(&self, progress: &mut Progress) {
        let contents = lock(&self.contents);
        (progress.queue, progress.samples) = (contents.entries.len(), contents.samples);
        (progress.imported, progress.depth) = (contents.imported, contents.depth);
    }

    pub fn contains(&self, input: &[u8]) -> bool {
        lock(&self.contents).hashes.contains(&FxBuildHasher.hash_one(input))
    }

    /// What its folder holds beside its entries and hidden files.
    pub fn other_files(&self) -> Vec<PathBuf> {
        let is_entry = |file: SavedInput| {
            let entries = &lock(&self.contents).entries;
            let first = entries.partition_point(|it| it.file.number < file.number);
            let mut numbered =
                entries[first..].iter().take_while(|it| it.file.number == file.number);
            numbered.any(|it| it.file.path.file_name() == file.path.file_name())
        };
        let mut files = inscio_folder::list(&self.instance.path(Part::Queue)).unwrap_or_default();
        files.retain(|path| !SavedInput::parse(path).is_some_and(is_entry));
        files
    }

    /// Saves `input`, found after `time`, unless the queue has it already.
    pub fn add(
        &self,
        input: &[u8],
        origin: Origin,
        time: Duration,
        has_new_code: bool,
    ) -> Result<Option<Arc<QueueEntry>>> {
        if self.contains(input) {
            return Ok(None);
        }
        // The file is written first, as all workers need the lock. Only its name is given under the
        // lock: AFL++ would pass over an input that appears after one with a higher number.
        let folder = self.instance.path(Part::Queue);
        let draft = Draft::write(input, self.instance.root(), Flush::Later)
            .map_err(Error::writing(&folder))?;
        let hash = FxBuildHasher.hash_one(input);
        let mut contents = lock(&self.contents);
        if contents.hashes.contains(&hash) {
            return Ok(None);
        }
        let number = contents.entries.last().map_or(0, |last| last.file.number + 1);
        let (provenance, parent, depth) = match origin {
            Origin::Sample(path) => (Provenance::Sample(path), None, 1),
            Origin::Stage(stage, parent) => {
                let provenance = Provenance::Stage { stage, parent: parent.file.number };
                (provenance, Some(parent.index), parent.depth + 1)
            }
            Origin::Import { from, is_from_store } => {
                (Provenance::Import { from, is_from_store }, None, 2)
            }
        };
        let file = SavedInput::in_queue(&folder, number, provenance, time, has_new_code);
        draft.move_to(&file.path).map_err(Error::writing(&file.path))?;
        Ok(Some(contents.push(file, parent, depth, input)))
    }

    /// Makes the files of the entries from `index` on survive a power cut.
    pub fn flush_from(&self, index: usize) -> Result<()> {
        Ok((index..self.len()).try_for_each(|at| self.instance.flush(&self.get(at).file.path))?)
    }

    /// Puts a shorter input that reaches the same code in the place of `entry`'s.
    pub fn replace(&self, entry: &QueueEntry, input: &[u8]) -> Result<()> {
        self.instance.write(&entry.file.path, input, Flush::Later)?;
        let mut contents = lock(&self.contents);
        contents.hashes.insert(FxBuildHasher.hash_one(input));
        if let Some(bytes) = &mut *lock(&entry.bytes) {
            contents.bytes_in_memory = contents.bytes_in_memory - bytes.len() + input.len();
            *bytes = input.into();
        }
        Ok(())
    }
}

impl Contents {
    fn push(
        &mut self,
        file: SavedInput,
        parent: Option<usize>,
        depth: u32,
        input: &[u8],
    ) -> Arc<QueueEntry> {
        let fits = self.bytes_in_memory + input.len() <= MEMORY_BUDGET;
        self.bytes_in_memory += if fits { input.len() } else { 0 };
        self.hashes.insert(FxBuildHasher.hash_one(input));
        self.samples += usize::from(depth == 1);
        self.depth = self.depth.max(depth);
        let (index, bytes) = (self.entries.len(), Mutex::new(fits.then(|| input.into())));
        let entry = Arc::new(QueueEntry { index, depth, parent, file, bytes });
        self.imported += usize::from(depth > 1 && entry.file.is_imported());
        self.entries.push(entry.clone());
        entry
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reopened_queue_has_the_same_inputs_and_goes_on_counting() {
        let folder = tempfile::tempdir().unwrap();
        let instance = Instance::at(folder.path()).create().unwrap();
        let open = || Queue::open(instance.clone()).unwrap();
        let add = |queue: &Queue, input: &[u8], origin: Origin| {
            queue.add(input, origin, Duration::ZERO, true).unwrap()
        };
        let queue = open();
        let sample = add(&queue, b"one", Origin::Sample(Path::new("a b,src:9\n.png"))).unwrap();
        let child = add(&queue, b"two!", Origin::Stage("havoc", &sample)).unwrap();
        queue.replace(&child, b"two").unwrap();

        let queue = open();
        assert!(add(&queue, b"two", Origin::Stage("havoc", &sample)).is_none());
        let third = add(&queue, b"three", Origin::Stage("sweep", &queue.get(1))).unwrap();
        assert_eq!((third.depth, third.parent), (3, Some(1)));
        let files = SavedInput::list(&instance.path(Part::Queue)).unwrap();
        let names: Vec<_> = files.iter().map(SavedInput::name).collect();
        let expected = [
            "id:000000,time:0,orig:a_b_src_9_.png",
            "id:000001,src:000000,time:0,op:havoc,+cov",
            "id:000002,src:000001,time:0,op:sweep,+cov",
        ];
        assert_eq!(names, expected);
    }
}

//! Measures the memory and the files that a run really takes, however it came by them.
//!
//! The sizes of a program's mappings say little: it may reserve terabytes and touch nothing, or
//! fill shared memory, a stack or a nameless file. So this adds up the pages that its processes
//! have touched, and the files that they have written.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;

use super::Run;
use crate::files::{FileId, size_on_disk};
use crate::procfs;

/// The threads and processes that a run may have.
pub const MAX_TASKS: usize = 1024;

/// The bytes of memory that a process has touched, its page tables included. The files that it
/// maps do not count, since the kernel can drop those.
pub fn touched_memory(process: i32) -> u64 {
    sum(process, "status", &["RssAnon:", "RssShmem:", "VmPTE:", "VmSwap:"])
}

/// The same, with its share of each page that other processes have too. This takes far longer.
fn own_memory(process: i32) -> u64 {
    sum(process, "smaps_rollup", &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"])
        + sum(process, "status", &["VmPTE:"])
}

/// The sum in bytes of the lines with these `keys`, which count kilobytes.
fn sum(process: i32, file: &str, keys: &[&str]) -> u64 {
    let text = procfs::read(process, file);
    keys.iter().filter_map(|key| procfs::number(&text, key, 10)).sum::<u64>() << 10
}

impl Run {
    /// The bytes of memory and files that all its processes take; `None` if the files have outgrown
    /// their room. A result above `ceiling` counts a page that they share only once.
    pub fn footprint(&self, ceiling: u64) -> Option<u64> {
        // A leader that has exited has no memory to show, so any thread that has some stands for it.
        let mut sizes = HashMap::new();
        for thread in self.threads() {
            let (id, bytes) = sizes.entry(thread.process).or_insert((thread.id, 0));
            if *bytes == 0 {
                (*id, *bytes) = (thread.id, touched_memory(thread.id));
            }
        }
        let ids = || sizes.values().map(|&(id, _)| id);
        let files = self.keeper.scratch_size()? + self.nameless_files(ids());
        let rough = files + sizes.values().map(|&(_, bytes)| bytes).sum::<u64>();
        let is_exact = rough <= ceiling || sizes.len() == 1;
        Some(if is_exact { rough } else { files + ids().map(own_memory).sum::<u64>() })
    }

    /// The bytes in open files that no folder shows, such as those of `memfd_create`.
    fn nameless_files(&self, processes: impl Iterator<Item = i32>) -> u64 {
        let streams = [&self.keeper.stdout, &self.keeper.stderr].map(|stream| stream.0.metadata());
        let mut seen: HashSet<_> = streams.iter().flatten().map(FileId::new).collect();
        let descriptors = processes.flat_map(|id| fs::read_dir(procfs::path(id, "fd"))).flatten();
        let files = descriptors.flatten().flat_map(|entry| entry.path().metadata());
        let nameless = files.filter(|file| file.is_file() && file.nlink() == 0);
        nameless.filter(|it| seen.insert(FileId::new(it))).map(size_on_disk).sum()
    }

    /// Ends a run that forks on where nobody holds it to [`MAX_TASKS`], as during its start-up.
    pub(super) fn stop_runaway(&self) {
        if self.tasks.len() > MAX_TASKS + MAX_TASKS / 4 {
            self.threads().for_each(|thread| _ = thread.send(libc::SIGKILL));
        }
    }
}

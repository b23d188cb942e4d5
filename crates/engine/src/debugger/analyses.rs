//! The blocks of modules, worked out on another thread.
//!
//! A large program's libraries take minutes to analyse. A debugger executor that only gets the odd input from a snapshot
//! executor must not hold its worker up for that, so its runs go without breakpoints in modules that are not done yet.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use inscio_address::FileAddress;
use inscio_binary::Binary;
use rustc_hash::FxHashMap;

/// How long all modules together are waited for.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// Workers want the same modules. All but the first then find the analysis in the cache.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

type Starts = Arc<[FileAddress]>;

/// A file that cannot be analysed, such as one that the program made itself, runs uncovered.
pub(super) fn block_starts(path: &Path) -> Starts {
    Binary::open(path).map(|binary| binary.block_starts()).unwrap_or_default()
}

#[derive(Debug)]
pub(super) struct Analyses {
    wanted: Sender<PathBuf>,
    done: Receiver<(PathBuf, Starts)>,
    /// Those that have been asked for, with their blocks once they are done.
    modules: FxHashMap<PathBuf, Option<Starts>>,
    wait_left: Duration,
    has_news: bool,
}

impl Analyses {
    /// `None` if no thread can be had.
    pub fn start() -> Option<Self> {
        let ((wanted, paths), (results, done)) = (unbounded::<PathBuf>(), unbounded());
        let work = move || {
            inscio_process::lower_priority();
            paths.into_iter().try_for_each(|path| {
                let _turn = ONE_AT_A_TIME.lock();
                let starts = std::panic::catch_unwind(|| block_starts(&path)).unwrap_or_default();
                results.send((path, starts))
            })
        };
        std::thread::Builder::new().name("rank".into()).spawn(work).ok()?;
        Some(Self {
            wanted,
            done,
            modules: FxHashMap::default(),
            wait_left: MAX_WAIT,
            has_news: false,
        })
    }

    /// The blocks of the module at `path`, if they are known in time.
    pub fn get(&mut self, path: &Path) -> Option<Starts> {
        if !self.modules.contains_key(path) {
            self.modules.insert(path.into(), None);
            self.wanted.send(path.into()).ok()?;
        }
        while self.modules[path].is_none() {
            let started = Instant::now();
            let done = self.done.recv_timeout(self.wait_left);
            self.wait_left = self.wait_left.saturating_sub(started.elapsed());
            let (finished, starts) = done.ok()?;
            self.has_news |= finished != path;
            self.modules.insert(finished, Some(starts));
        }
        self.modules[path].clone()
    }

    /// Whether any module is done that was not when it was last asked for.
    pub fn has_news(&mut self) -> bool {
        let done = Vec::from_iter(self.done.try_iter().map(|(path, starts)| (path, Some(starts))));
        let has_news = std::mem::take(&mut self.has_news) || !done.is_empty();
        self.modules.extend(done);
        has_news
    }
}

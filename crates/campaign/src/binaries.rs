//! The static analysis of each module, made when it is first needed and shared by the workers.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use inscio_binary::Binary;
use inscio_effort::{self as effort, Effort, MILLISECOND};

use crate::lock::lock;

/// How long a worker that has other work waits for a module. A huge one takes minutes.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// A turn may need several, and waits for none once it is overdue by this much.
const MAX_OVERDUE: Effort = 500 * MILLISECOND;
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// A module's analysis, or why it has none.
type Analysed = Result<Arc<Binary>, String>;

struct Job {
    started: Instant,
    result: OnceLock<Analysed>,
}

#[derive(Default)]
pub(crate) struct Binaries {
    jobs: Mutex<HashMap<PathBuf, Arc<Job>>>,
}

impl Binaries {
    /// Waits for the analysis of the module at `path`; `None` if the wait is given up.
    pub fn get(
        &self,
        path: &Path,
        has_other_work: bool,
        should_stop: impl Fn() -> bool,
    ) -> Option<Analysed> {
        let job = lock(&self.jobs).entry(path.to_owned()).or_insert_with(|| start(path)).clone();
        let is_late = || job.started.elapsed() > MAX_WAIT || effort::overdue_by() > MAX_OVERDUE;
        let gives_up = || should_stop() || has_other_work && is_late();
        while job.result.get().is_none() && !gives_up() {
            thread::sleep(POLL_INTERVAL);
        }
        job.result.get().cloned()
    }
}

fn start(path: &Path) -> Arc<Job> {
    let job = Arc::new(Job { started: Instant::now(), result: OnceLock::new() });
    let (path, pending) = (path.to_owned(), job.clone());
    let spawned = thread::Builder::new().name("rank".into()).spawn(move || {
        inscio_process::lower_priority();
        let opened =
            std::panic::catch_unwind(|| Binary::open(path).map_err(|error| error.to_string()));
        pending.result.get_or_init(|| {
            opened.unwrap_or(Err("the analysis stopped on a bug".into())).map(Arc::new)
        });
    });
    if let Err(error) = spawned {
        job.result.get_or_init(|| Err(error.to_string()));
    }
    job
}

//! The static analysis of each module, made when it is first needed and shared by the workers.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use inscio_address::FileAddress;
use inscio_binary::Binary;

use crate::shared::{Shared, lock};
use crate::{Event, Mode};

/// How long a worker that has other work waits for a module. A huge one takes minutes.
const PATIENCE: Duration = Duration::from_secs(1);

struct Analysis {
    started: Instant,
    result: OnceLock<Result<Arc<Binary>, String>>,
}

#[derive(Default)]
pub(crate) struct Binaries {
    analyses: Mutex<HashMap<PathBuf, Arc<Analysis>>>,
}

impl Binaries {
    /// The analysis of the module at `path`; `None` if it failed, or is slow and not yet done.
    pub fn get(&self, shared: &Shared, path: &Path) -> Option<Arc<Binary>> {
        // The vDSO has no file.
        if !path.is_absolute() {
            return None;
        }
        let has_other_work = shared.options.mode == Mode::Auto && !shared.options.repeats;
        let analysis = self.wait_for(shared, path, has_other_work);
        let warn = |cause: &String| {
            let subject = format!("the functions of {} cannot be ranked", path.display());
            shared.tell_once(&subject, || Event::Warning(format!("{subject}\n{cause}")));
        };
        analysis.result.get()?.as_ref().inspect_err(|cause| warn(cause)).ok().cloned()
    }

    /// Where the module's blocks start: nowhere if its analysis failed, `None` if that is not done.
    pub fn block_starts(&self, shared: &Shared, path: &Path) -> Option<Arc<[FileAddress]>> {
        let analysis = self.wait_for(shared, path, true);
        Some(analysis.result.get()?.as_ref().map(|it| it.block_starts()).unwrap_or_default())
    }

    fn wait_for(&self, shared: &Shared, path: &Path, has_other_work: bool) -> Arc<Analysis> {
        let analysis =
            lock(&self.analyses).entry(path.to_owned()).or_insert_with(|| start(path)).clone();
        let gives_up =
            || shared.should_stop() || has_other_work && analysis.started.elapsed() > PATIENCE;
        while analysis.result.get().is_none() && !gives_up() {
            thread::sleep(Duration::from_millis(2));
        }
        analysis
    }
}

fn start(path: &Path) -> Arc<Analysis> {
    let analysis = Arc::new(Analysis { started: Instant::now(), result: OnceLock::new() });
    let (path, pending) = (path.to_owned(), analysis.clone());
    let spawned = thread::Builder::new().name("rank".into()).spawn(move || {
        let opened =
            std::panic::catch_unwind(|| Binary::open(path).map_err(|error| error.to_string()));
        pending.result.get_or_init(|| {
            opened.unwrap_or(Err("the analysis stopped on a bug".into())).map(Arc::new)
        });
    });
    if let Err(error) = spawned {
        analysis.result.get_or_init(|| Err(error.to_string()));
    }
    analysis
}

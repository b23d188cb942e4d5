//! Requests to a store, with a limit on how long the caller waits.
//!
//! A server may never answer, and a network file system may block a call for ever. So each request
//! runs on a thread of its own, which the caller leaves behind at a timeout or at the [`Deadline`].
//! A write that was left behind may still arrive, as may any write whose answer was lost.

mod backend;
#[cfg(feature = "cloud")]
mod cloud;
mod folder;

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use self::backend::{Backend, REQUEST_TIMEOUT};
pub(crate) use self::backend::{Download, Listed, Listing};
use crate::address::Place;
use crate::{Address, Error, Result};

/// How often a caller that waits looks at the [`Deadline`].
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How many requests are made at once.
pub(crate) const PARALLEL_REQUESTS: usize = 8;
/// With this many requests under way, most have been left behind, and no more threads are started.
const MAX_THREADS: usize = 4 * PARALLEL_REQUESTS;

/// A moment at which a store's requests fail, those under way too. Any thread may set it, once.
#[derive(Clone, Debug, Default)]
pub struct Deadline(Arc<OnceLock<Instant>>);

impl Deadline {
    /// Sets it to `time` from now.
    pub fn set(&self, time: Duration) {
        self.0.get_or_init(|| Instant::now() + time);
    }

    fn has_passed(&self) -> bool {
        self.0.get().is_some_and(|&moment| Instant::now() >= moment)
    }
}

/// A connection to the part of a bucket, or the folder, that one campaign uses.
pub struct Store {
    /// Each request's thread holds a clone.
    backend: Arc<dyn Backend>,
    /// What the user calls it.
    pub(crate) name: String,
    deadline: Deadline,
    requests: Cell<u64>,
}

impl Store {
    /// With the credentials and the endpoint of this process's environment. It asks nothing yet.
    pub fn connect(address: &Address) -> Result<Self> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self::connect_with(address, variables)
    }

    /// Like [`Self::connect`], with `variables` in place of the environment.
    #[cfg_attr(not(feature = "cloud"), allow(unused_variables))]
    pub fn connect_with(
        address: &Address,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self> {
        let name = address.to_string();
        let backend: Arc<dyn Backend> = match &address.0 {
            Place::Folder(path) => Arc::new(folder::FolderStore::open(path)?),
            #[cfg(feature = "cloud")]
            Place::Bucket(bucket) => {
                Arc::new(cloud::CloudStore::connect(&name, bucket, variables)?)
            }
            #[cfg(not(feature = "cloud"))]
            Place::Bucket(_) => return Err(Error::NoCloud { store: name }),
        };
        Ok(Self { backend, name, deadline: Deadline::default(), requests: Cell::new(0) })
    }

    /// A deadline that is not set yet, in place of the one before.
    pub fn new_deadline(&mut self) -> Deadline {
        self.deadline = Deadline::default();
        self.deadline.clone()
    }

    /// How many requests it has made. Further tries and further pages of a listing do not count.
    pub fn requests(&self) -> u64 {
        self.requests.get()
    }

    pub(crate) fn unreachable(&self, cause: &str) -> Error {
        self.backend.unreachable(cause)
    }

    /// The objects, or the folders, directly in `folder`.
    pub(crate) fn list(&self, folder: String, listing: Listing) -> Result<Vec<Listed>> {
        self.wait(self.start(move |backend| backend.list(&folder, listing))?)?
    }

    /// Each of `paths`, all at once, unless it has more than `limit` bytes.
    pub(crate) fn get(
        &self,
        paths: impl IntoIterator<Item = String>,
        limit: usize,
    ) -> Result<Vec<Result<Download>>> {
        let get = |path: String| self.start(move |backend| backend.get(&path, limit));
        let requests: Vec<_> = paths.into_iter().map(get).collect();
        requests.into_iter().map(|request| self.wait(request?)).collect()
    }

    /// Writes each object whole or not at all.
    pub(crate) fn put(&self, objects: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<()> {
        let put = |(path, bytes): (String, _)| self.start(move |backend| backend.put(&path, bytes));
        let mut waiting = objects.into_iter().map(put);
        let mut started: VecDeque<_> = waiting.by_ref().take(PARALLEL_REQUESTS).collect();
        let mut result = Ok(());
        // After a failure no more are started, but those under way are waited for.
        while let Some(request) = started.pop_front() {
            result = result.and(request.and_then(|request| self.wait(request)?));
            started.extend(result.is_ok().then(|| waiting.next()).flatten());
        }
        result
    }

    pub(crate) fn delete(&self, path: String) -> Result<()> {
        self.wait(self.start(move |backend| backend.delete(&path))?)?
    }

    fn start<T: Send + 'static>(
        &self,
        request: impl FnOnce(&dyn Backend) -> Result<T> + Send + 'static,
    ) -> Result<Request<T>> {
        self.check_deadline()?;
        if Arc::strong_count(&self.backend) > MAX_THREADS {
            return Err(self.unreachable("it does not answer"));
        }
        self.requests.update(|count| count + 1);
        let (backend, (sender, answer)) = (self.backend.clone(), mpsc::channel());
        let thread = std::thread::Builder::new().name("store".into());
        let started = thread.spawn(move || {
            let result = request(&*backend);
            // It must no longer count as under way when the caller goes on.
            drop(backend);
            let _ = sender.send(result);
        });
        started.map_err(|cause| self.unreachable(&cause.to_string()))?;
        Ok(Request { answer, started: Instant::now() })
    }

    /// The inner error is the request's own. The outer one is the deadline's.
    fn wait<T>(&self, request: Request<T>) -> Result<Result<T>> {
        loop {
            self.check_deadline()?;
            match request.answer.recv_timeout(POLL_INTERVAL) {
                Ok(answer) => return Ok(answer),
                Err(RecvTimeoutError::Timeout) if request.started.elapsed() < REQUEST_TIMEOUT => {}
                Err(_) => return Ok(Err(self.unreachable("it does not answer"))),
            }
        }
    }

    fn check_deadline(&self) -> Result<()> {
        if self.deadline.has_passed() {
            return Err(self.unreachable("it has not answered in time"));
        }
        Ok(())
    }
}

/// A request that is under way.
struct Request<T> {
    answer: Receiver<Result<T>>,
    started: Instant,
}

//! The thread that keeps a campaign in step with its store. No worker ever waits for it.
//!
//! It has a round every so often: it fetches the other nodes' packs into the mirror, where the
//! importer finds them, and then sends what this campaign has found. A failed round is only a
//! warning, since a later one makes up for it. A stop asks for one last round, within a deadline.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{fs, thread};

use inscio_folder::{Instance, Part};
use inscio_sync::{Deadline, Mirror, Node, Share, Store};

use super::{Cluster, Sharing, publisher};
use crate::lock::lock;
use crate::shared::Shared;
use crate::{Error, Event, Result};

/// How long a start waits for the store, and a stop for the last round.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);
/// Catching up has no other work, and gets longer.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(30);
/// How much longer a stop waits for the thread itself.
const THREAD_TIMEOUT: Duration = Duration::from_secs(1);
/// Catching up gives up at the next failed round after this many.
const MAX_RETRIES: u32 = 3;
/// How often the thread looks whether the samples have been run.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A campaign's node, before its thread starts.
pub(crate) struct Uplink {
    node: Node,
    sharing: Sharing,
    cluster: Cluster,
    /// Whether the failure that was last told of may pass by itself.
    told: Option<bool>,
}

/// The running thread.
pub(crate) struct Running {
    /// Dropping it asks for the last round.
    going: Sender<()>,
    deadline: Deadline,
    ended: Receiver<Result<()>>,
}

impl Uplink {
    /// Joins the store, if there is one. It is an error if that refuses, but not if it is down.
    pub fn open(
        sharing: &Sharing,
        instance: &Instance,
        listener: &mut dyn FnMut(Event),
    ) -> Result<Option<Self>> {
        let Some(address) = &sharing.store else { return Ok(None) };
        let host = || fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or("node".into());
        let name = sharing.name.clone().unwrap_or_else(host);
        let store = Store::connect(address)?;
        let mut node = Node::open(&instance.path(Part::Sync), name.trim(), store, sharing.every)?;
        node.take_warnings().into_iter().for_each(|text| listener(Event::Warning(text)));
        let holdings = node.mirror().holdings();
        let cluster =
            Cluster { share: Share::ALONE, holdings, rounds: 0, failures: 0, requests: 0 };
        let mut uplink = Self { node, sharing: sharing.clone(), cluster, told: None };

        let name = uplink.node.name().to_owned();
        uplink.node.new_deadline().set(timeout(sharing));
        match uplink.meet() {
            Ok(()) => listener(Event::Note(format!("sharing through {address} as {name}"))),
            Err(error) if error.may_pass() && !sharing.only_catches_up => {
                uplink.failed(&error.into()).into_iter().for_each(listener);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(Some(uplink))
    }

    pub fn mirror(&self) -> Arc<Mirror> {
        self.node.mirror().clone()
    }

    /// The thread may outlive the campaign; `shared` keeps the folder open for it.
    pub fn start(mut self, shared: Arc<Shared>) -> Result<Running> {
        self.show(&shared);
        let ((going, asked), (end, ended)) = (mpsc::channel(), mpsc::channel());
        let deadline = self.node.new_deadline();
        let run = move || {
            let result = self.run(&shared, &asked);
            shared.stop.store(true, Ordering::Relaxed);
            end.send(result)
        };
        thread::Builder::new().name("sync".into()).spawn(run).map_err(Error::Thread)?;
        Ok(Running { going, deadline, ended })
    }

    fn run(&mut self, shared: &Shared, asked: &Receiver<()>) -> Result<()> {
        let mut next = publisher::first_unpublished(&self.node, shared);
        let mut pause = POLL_INTERVAL;
        while asked.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            // The limit is set once all samples are in the queue, where they make the same packs
            // on every node.
            if lock(&shared.progress).time_limit.is_zero() {
                continue;
            }
            let is_last_try = self.sharing.only_catches_up && self.cluster.failures >= MAX_RETRIES;
            pause = match self.round(shared, &mut next) {
                Ok(true) => self.node.pause(0),
                Ok(false) => self.node.pause(1),
                Err(error) if is_last_try => return Err(error),
                // The deadline has cut it short.
                Err(_) if asked.try_recv() == Err(mpsc::TryRecvError::Disconnected) => break,
                Err(error) => {
                    self.failed(&error).into_iter().for_each(|event| shared.tell(event));
                    self.node.pause(self.cluster.failures)
                }
            };
            self.show(shared);
        }
        // The deadline ends this, whatever the store does.
        let mut last = Ok(false);
        while let Ok(false) = last {
            last = self.round(shared, &mut next);
        }
        if !self.sharing.only_catches_up {
            self.node.leave();
        }
        self.show(shared);
        match last {
            Err(error) if self.sharing.only_catches_up => return Err(error),
            Err(error) => shared.tell(Event::Warning(format!(
                "the last round was not completed: {}\n\
                 Nothing is lost. The same command with --catch-up sends the rest.",
                error.to_string().lines().next().unwrap_or_default()
            ))),
            Ok(_) => {}
        }
        Ok(())
    }

    /// False if it has left something for the next.
    fn round(&mut self, shared: &Shared, next: &mut usize) -> Result<bool> {
        let exchange = || {
            self.meet()?;
            if !self.node.pull()? {
                return Ok(false);
            }
            publisher::findings(&mut self.node, shared)?;
            publisher::queue(&mut self.node, shared, next)?;
            Ok(self.node.push()?)
        };
        let result = catch_unwind(AssertUnwindSafe(exchange)).unwrap_or(Err(Error::WorkerPanicked));
        self.node.take_warnings().into_iter().for_each(|text| shared.tell(Event::Warning(text)));
        if let Ok(is_complete) = result {
            self.cluster.rounds += u64::from(is_complete);
            self.cluster.failures = 0;
            if self.told.take().is_some() {
                shared.tell(Event::Note("the store is back, and sharing goes on".into()));
            }
        }
        result
    }

    /// A campaign that only catches up takes no share of the work.
    fn meet(&mut self) -> inscio_sync::Result<()> {
        if self.sharing.only_catches_up {
            return self.node.greet();
        }
        self.node.meet().map(|share| self.cluster.share = share)
    }

    /// Counts a failure, and gives a warning if it is the first of its sort in a row.
    fn failed(&mut self, error: &Error) -> Option<Event> {
        self.cluster.failures = self.cluster.failures.saturating_add(1);
        let may_pass = matches!(error, Error::Sync(error) if error.may_pass());
        let is_news = self.told.replace(may_pass) != Some(may_pass);
        is_news.then(|| Event::Warning(format!("{error}\nThe campaign goes on, and tries again.")))
    }

    fn show(&mut self, shared: &Shared) {
        self.cluster.holdings = self.node.mirror().holdings();
        self.cluster.requests = self.node.requests();
        lock(&shared.progress).cluster = Some(self.cluster);
    }
}

impl Running {
    /// Waits for the last round, but not for long.
    pub fn finish(self, sharing: &Sharing) -> Result<()> {
        self.deadline.set(timeout(sharing));
        drop(self.going);
        self.ended.recv_timeout(timeout(sharing) + THREAD_TIMEOUT).unwrap_or(Ok(()))
    }
}

fn timeout(sharing: &Sharing) -> Duration {
    if sharing.only_catches_up { CATCH_UP_TIMEOUT } else { STORE_TIMEOUT }
}

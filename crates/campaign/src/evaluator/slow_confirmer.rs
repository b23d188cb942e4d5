//! Confirming hangs and memory hogs on a thread of their own.
//!
//! A plain run of such an input takes seconds, in which the worker would otherwise stand still.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use inscio_engine::{Limits, Outcome};
use inscio_findings::Confirmer;

use crate::shared::Shared;
use crate::{Error, Result};

/// How many inputs may wait. More are turned down, as such inputs keep coming.
const MAX_WAITING: usize = 2;

type Job = (Vec<u8>, Outcome, Limits);

/// Dropping it waits for the inputs that it has been given, or after a stop for the one in hand.
pub(super) struct SlowConfirmer {
    /// `None` only while it is dropped.
    thread: Option<(SyncSender<Job>, JoinHandle<()>)>,
    errors: mpsc::Receiver<Error>,
}

impl SlowConfirmer {
    /// `None` if no thread can be had.
    pub fn start(shared: Arc<Shared>) -> Option<Self> {
        let ((jobs, inbox), (outbox, errors)) =
            (mpsc::sync_channel::<Job>(MAX_WAITING), mpsc::channel());
        let work = move || {
            let mut confirmer = Confirmer::new(&shared.options.target).without_heap_checker();
            for (input, outcome, limits) in
                inbox.iter().take_while(|_| !shared.stop.load(Ordering::Relaxed))
            {
                match shared.findings.report(&mut confirmer, &input, &outcome, limits) {
                    Ok(finding) => finding.into_iter().for_each(|it| shared.announce(it)),
                    Err(error) => _ = outbox.send(error.into()),
                }
            }
        };
        let thread = thread::Builder::new().name("confirm".into()).spawn(work).ok()?;
        Some(Self { thread: Some((jobs, thread)), errors })
    }

    /// Has `input` confirmed if there is room for it, and says whether there was. Fails if that has failed for an earlier one.
    pub fn offer(&self, input: &[u8], outcome: &Outcome, limits: Limits) -> Result<bool> {
        let job = (input.into(), outcome.clone(), limits);
        let is_taken = self.thread.as_ref().is_some_and(|(jobs, _)| jobs.try_send(job).is_ok());
        self.errors.try_recv().map_or(Ok(is_taken), Err)
    }
}

impl Drop for SlowConfirmer {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.thread.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}

//! A campaign's checks of itself: whether the snapshot executor runs inputs as Linux does, and
//! whether the program takes the samples at all.
//!
//! One thread makes them for the whole campaign, on processes of its own. It takes nothing from a
//! worker's random numbers or its clock of effort, so a check that passes leaves no mark on the
//! campaign's course. A check that fails is noted in `Shared`, which workers follow.

mod budget;
mod checker;
mod review;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use inscio_engine::{Batch, Fault, Limits, Outcome};

use crate::shared::Shared;
use crate::{Error, Result};

/// How often a wait looks whether the campaign has stopped.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How long a stop waits for the thread. One that is taking a snapshot then ends by itself later.
const STOP_TIMEOUT: Duration = Duration::from_millis(300);

const STACK_SIZE: usize = 16 << 20;

/// An input, and the crash that only its plain run had.
pub(crate) type HiddenCrash = (Vec<u8>, Box<Fault>);

/// What the first worker and the checking thread tell each other.
#[derive(Default)]
struct Signals {
    stop: AtomicBool,
    wants_mutant: AtomicBool,
}

/// The checking thread's ends of its channels.
struct Channels {
    signals: Arc<Signals>,
    offered: Receiver<Vec<u8>>,
    found: Sender<HiddenCrash>,
    /// Dropped once the samples have had their first look.
    at_start: Option<Sender<()>>,
}

/// The first worker's handle to the checking thread, which ends when this is dropped.
pub(crate) struct SelfChecks {
    signals: Arc<Signals>,
    mutants: Sender<Vec<u8>>,
    crashes: Receiver<HiddenCrash>,
    starting: Receiver<()>,
    offers: usize,
}

impl SelfChecks {
    /// Starts with `samples`, and goes on to the queue and to the mutants that are offered.
    pub fn start(
        shared: Arc<Shared>,
        samples: &[PathBuf],
        limits: Limits,
        uses_snapshot: bool,
    ) -> Result<Self> {
        let (signals, samples) = (Arc::<Signals>::default(), samples.to_vec());
        let (mutants, offered) = mpsc::channel();
        let (found, crashes) = mpsc::channel();
        let (at_start, starting) = mpsc::channel();
        let channels =
            Channels { signals: signals.clone(), offered, found, at_start: Some(at_start) };
        let work = move || checker::run(shared, channels, samples, limits, uses_snapshot);
        let thread = thread::Builder::new().name("self-check".into()).stack_size(STACK_SIZE);
        thread.spawn(work).map_err(Error::Thread)?;
        Ok(Self { signals, mutants, crashes, starting, offers: 0 })
    }

    /// Waits until the first sample is checked, and as many others as fit into a second.
    pub fn wait_for_samples(&self, shared: &Shared) {
        while !shared.should_stop()
            && self.starting.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout)
        {}
    }

    /// Hands over one input of a batch that has run, if there is time to check one.
    pub fn offer(&mut self, batch: &Batch, outcomes: &[Outcome]) {
        if outcomes.is_empty() || !self.signals.wants_mutant.load(Ordering::Relaxed) {
            return;
        }
        // Stages often make their mutants in an order, so the place in the batch moves on.
        self.offers += 1;
        let index = self.offers % outcomes.len();
        if outcomes[index].status.is_clean() {
            self.signals.wants_mutant.store(false, Ordering::Relaxed);
            let _ = self.mutants.send(batch.get(index).to_vec());
        }
    }

    pub fn next_hidden_crash(&self) -> Option<HiddenCrash> {
        self.crashes.try_recv().ok()
    }
}

impl Drop for SelfChecks {
    fn drop(&mut self) {
        self.signals.stop.store(true, Ordering::Relaxed);
        // The channel closes when the thread has ended its processes.
        while self.crashes.recv_timeout(STOP_TIMEOUT).is_ok() {}
    }
}

//! A worker's heap checker, which can work on another thread.
//!
//! Starting a large program under the detectors takes seconds, and so may one run of a slow input. The worker lends the
//! checker to a helper thread for such a job, and goes on fuzzing if that takes long.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread;
use std::time::Duration;

use inscio_engine::heap::{Detectors, HeapChecker};
use inscio_engine::{Limits, Target, effort};

use crate::Result;

const STACK_SIZE: usize = 16 << 20;

/// The checker, or why there is none.
type Started = Result<HeapChecker, String>;
type Job = Box<dyn FnOnce() + Send>;

#[derive(Debug, Default)]
pub(crate) struct Lender {
    /// `None` until it has been started, and while it is lent.
    checker: Option<Started>,
    /// How it comes back.
    lent: Option<Receiver<Option<Started>>>,
    /// The way to the helper thread. The checker's processes end with that, so it is dropped last.
    helper: Option<Sender<Job>>,
}

/// The result of a job for a checker, which may not be there yet.
#[derive(Debug)]
pub struct Loan<T>(Receiver<Result<T>>);

impl<T> Loan<T> {
    /// `None` if the job takes longer than `patience`.
    pub fn wait(&self, patience: Duration) -> Option<Result<T>> {
        match self.0.recv_timeout(patience) {
            Ok(result) => Some(result),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => panic!("the checker's thread has panicked"),
        }
    }
}

fn start(target: &Target, input: &[u8], limits: Limits, detectors: Detectors) -> Result<Started> {
    match HeapChecker::with_detectors(target, input, limits, detectors) {
        Err(error) if error.is_interrupted() => Err(error.into()),
        started => Ok(started.map_err(|error| error.to_string())),
    }
}

impl Lender {
    /// One that never has a checker.
    pub fn turned_off() -> Self {
        Self { checker: Some(Err("it is turned off".into())), ..Self::default() }
    }

    pub fn is_lent(&mut self) -> bool {
        match self.lent.as_ref().map(Receiver::try_recv) {
            Some(Err(TryRecvError::Empty)) => return true,
            Some(checker) => (self.checker, self.lent) = (checker.ok().flatten(), None),
            None => {}
        }
        false
    }

    /// The checker if it has been started. This waits for one that is lent.
    pub fn started(&mut self) -> Option<&mut Started> {
        if let Some(lent) = self.lent.take() {
            self.checker = lent.recv().ok().flatten();
        }
        self.checker.as_mut()
    }

    /// The checker, which the first call starts with `input` for a trial.
    pub fn get(
        &mut self,
        target: &Target,
        input: &[u8],
        limits: Limits,
        detectors: Detectors,
    ) -> Result<Result<&mut HeapChecker, String>> {
        self.started();
        let checker =
            self.checker.take().map_or_else(|| start(target, input, limits, detectors), Ok)?;
        Ok(self.checker.insert(checker).as_mut().map_err(|reason| reason.clone()))
    }

    /// Has the helper thread do `job` with what [`Self::get`] would give. Where effort is counted, this thread does.
    pub fn lend<T: Send + 'static>(
        &mut self,
        target: &Target,
        input: &[u8],
        limits: Limits,
        detectors: Detectors,
        job: impl FnOnce(Result<&mut HeapChecker, String>) -> Result<T> + Send + 'static,
    ) -> Loan<T> {
        self.started();
        let mut checker = self.checker.take();
        let trial = checker.is_none().then(|| (target.clone(), input.to_vec()));
        let ((give_back, lent), (answer, result)) = (mpsc::channel(), mpsc::channel());
        self.lent = Some(lent);
        let work: Job = Box::new(move || {
            let started = trial.map(|(target, input)| start(&target, &input, limits, detectors));
            let done = started.transpose().and_then(|started| {
                let checker = checker.get_or_insert_with(|| started.unwrap_or(Err(String::new())));
                job(checker.as_mut().map_err(|reason| reason.clone()))
            });
            // Nobody listens once the worker has ended.
            let _ = (give_back.send(checker), answer.send(done));
        });
        match self.helper().filter(|_| !effort::is_counted()) {
            Some(helper) => helper.send(work).unwrap_or_else(|unsent| unsent.0()),
            None => work(),
        }
        Loan(result)
    }

    /// `None` if no more threads can be had.
    fn helper(&mut self) -> Option<&Sender<Job>> {
        if self.helper.is_none() {
            let (jobs, inbox) = mpsc::channel::<Job>();
            let thread = thread::Builder::new().name("detectors".into()).stack_size(STACK_SIZE);
            thread.spawn(|| inbox.into_iter().for_each(|job| job())).ok()?;
            self.helper = Some(jobs);
        }
        self.helper.as_ref()
    }
}

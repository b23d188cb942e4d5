//! Waiting for a condition, where there is no pipe or process to block on.

use std::time::{Duration, Instant};

/// Only keeps a failing test from hanging, so it is long enough for a machine under heavy load.
const TIMEOUT: Duration = Duration::from_secs(300);
/// The pause between two looks starts at the one and doubles up to the other.
const MIN_PAUSE: Duration = Duration::from_millis(1);
const MAX_PAUSE: Duration = Duration::from_millis(32);

/// Returns once `is_so` holds, and fails the test if it never does. `what` says the condition in
/// words: `wait_until("the file is gone", || !path.exists())`.
#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    wait_for(|| is_so().then_some(()).ok_or(what));
}

/// Repeats `attempt` until it succeeds, and returns its value. If it never does, the test fails
/// with the last error, which should say what was awaited and what was seen.
#[track_caller]
pub fn wait_for<T, E: std::fmt::Display>(mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    let mut pause = MIN_PAUSE;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(Instant::now() < deadline, "waited in vain: {error}"),
        }
        std::thread::sleep(pause);
        pause = MAX_PAUSE.min(pause * 2);
    }
}

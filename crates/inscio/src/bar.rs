//! A progress bar on standard error, where that is a terminal.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use inscio_triage::text::escape;

/// The bar that is on the screen, so that a message can go above it.
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Shows one step of a command after another, and is erased when dropped.
pub struct Bar(ProgressBar);

impl Bar {
    /// Starts with a step of unknown length.
    pub fn new(step: &str) -> Self {
        let bar = Self(ProgressBar::no_length());
        bar.show(step, 0, 0);
        bar.0.enable_steady_tick(Duration::from_millis(100));
        *SHOWN.lock().unwrap_or_else(PoisonError::into_inner) = Some(bar.0.clone());
        bar
    }

    /// `done` of the `total` parts of `step` are done. With a `total` of 0, only the time is shown.
    pub fn show(&self, step: &str, done: usize, total: usize) {
        if done == 0 {
            let template = match total {
                0 => "{spinner} {elapsed} {wide_msg}",
                _ => "{msg} {wide_bar} {pos}/{len}, {eta} left",
            };
            let style = ProgressStyle::with_template(template).expect("the template is valid");
            self.0.set_style(style.progress_chars("━┄"));
            self.0.set_length(total as u64);
            self.0.reset();
            self.0.set_message(escape(step));
        }
        self.0.set_position(done as u64);
    }

    /// `items`, counted as the parts of `step`.
    pub fn over<'a, T>(&self, step: &str, items: &'a [T]) -> impl Iterator<Item = &'a T> {
        items.iter().enumerate().map(move |(done, item)| {
            self.show(step, done, items.len());
            item
        })
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        *SHOWN.lock().unwrap_or_else(PoisonError::into_inner) = None;
        self.0.finish_and_clear();
    }
}

/// Calls `write` with any bar taken off the screen.
pub fn above(write: impl FnOnce()) {
    match &*SHOWN.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

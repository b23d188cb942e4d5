//! Going on with a program whose files have changed under the campaign.
//!
//! A rebuild, an upgrade or `cp` may replace the program or a library at any time. Snapshots then
//! hold the old code or a mixture, and confirming runs would get the new. So the workers stop, and
//! once the files are at rest the campaign resumes, as it would if the user had started it again.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use inscio_process::{Invocation, Launcher, Target};

use crate::{Options, Result};

/// Files that have not changed for this long are taken to be complete.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// How long a build may leave the program or a library missing or unfinished.
const MAX_WAIT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Waits for the new files, and takes what a start has used out of `options`: its time since
/// `started`, and its `runs`. False if the campaign is over instead.
pub(crate) fn prepare(
    options: &mut Options,
    started: Instant,
    runs: u64,
    stop: &AtomicBool,
) -> Result<bool> {
    options.runs = options.runs.map(|limit| limit.saturating_sub(runs));
    let (noticed, mut changed, target) = (Instant::now(), Instant::now(), &mut options.target);
    let always_missing = target.watch.missing();
    loop {
        let is_late = options.duration.is_some_and(|limit| started.elapsed() >= limit);
        if is_late || options.runs == Some(0) || stop.load(Ordering::Relaxed) {
            return Ok(false);
        }
        thread::sleep(POLL_INTERVAL);
        if !target.watch.refresh() || target.watch.missing() > always_missing {
            changed = Instant::now();
        }
        let is_overdue = noticed.elapsed() > MAX_WAIT;
        if changed.elapsed() >= QUIET_TIME || is_overdue {
            let mut invocation = Invocation::default();
            (invocation.command, invocation.root) =
                (vec![target.program.clone().into()], target.root.clone());
            match Target::of(invocation) {
                Ok(new) => break target.platform = new.platform,
                Err(error) if is_overdue => return Err(inscio_engine::Error::from(error).into()),
                Err(_) => {}
            }
        }
    }
    if target.unpacked.take().is_some() {
        let unpack = |target: &mut Target| {
            let process = Launcher::new(target)?.stop_at_input(&[])?;
            target.unpack(&process)
        };
        unpack(target).map_err(inscio_engine::Error::from)?;
    }
    options.duration = options.duration.map(|limit| limit.saturating_sub(started.elapsed()));
    Ok(true)
}

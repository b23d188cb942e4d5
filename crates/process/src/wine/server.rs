//! wineserver, as a keeper runs it. It opens files for the program, so it lives in the same view.
//! It is not traced, and is started anew whenever the view is reset, as that is for each run.

use std::ffi::{OsStr, OsString};
use std::io;
use std::time::{Duration, Instant};

use super::Wine;
use crate::Root;
use crate::contain::helper;

/// The name of its process.
pub(crate) const SERVER: &str = "wineserver";

/// Making a prefix takes ten seconds on an idle machine.
const WINE_TIMEOUT: Duration = Duration::from_secs(300);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

impl Wine {
    /// Starts the server, and has Wine boot. For a draft, it then writes the registry out and ends.
    pub(crate) fn boot(&self, environment: &[(OsString, OsString)]) -> io::Result<()> {
        run(&self.server, &["-p"], environment)?;
        run(&self.loader, &["cmd", "/c", "exit"], environment)?;
        if self.is_draft {
            run(&self.server, &["-k"], environment)?;
            run(&self.server, &["-w"], environment)?;
        }
        Ok(())
    }
}

/// Runs one of Wine's programs to its end. What goes wrong in it shows when the program starts.
fn run(
    program: &OsStr,
    arguments: &[&str],
    environment: &[(OsString, OsString)],
) -> io::Result<()> {
    let mut command = helper::command(program, environment, &Root::default(), "/".as_ref())?;
    let started = command.args(arguments).spawn();
    let failed =
        |error: io::Error| io::Error::other(format!("cannot start {}: {error}", program.display()));
    let (mut child, deadline) = (started.map_err(failed)?, Instant::now() + WINE_TIMEOUT);
    // A keeper's children are reaped for it, so one that has ended is not found.
    while let Ok(None) = child.try_wait() {
        if Instant::now() > deadline {
            return Err(failed(io::ErrorKind::TimedOut.into()));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

//! Stopping the wineserver of a stopped Windows program, so that it can be part of a snapshot.

use std::io;
use std::time::Instant;

use nix::sys::ptrace::{self, Options};

use super::stopped::{INTERRUPTED, STOP_TIMEOUT};
use super::wait::{self, TICK, Ticker, WaitStatus};
use super::{Run, Stopped, Thread};
use crate::wine::server::SERVER;
use crate::{Result, procfs};

impl Thread {
    /// The server in this thread's containment.
    pub(crate) fn wine_server(self) -> io::Result<Self> {
        let namespace = |id| procfs::path(id, "ns/pid").read_link().ok();
        let is_it = |it: &Self| {
            procfs::read(it.id, "comm").starts_with(SERVER)
                && namespace(it.id) == namespace(self.id)
                && it.state() != Some(b'Z')
        };
        let mut all =
            procfs::numbered_entries("/proc")?.into_iter().map(|id| Self { id, process: id });
        all.find(is_it).ok_or_else(|| io::Error::other("its wineserver is gone"))
    }
}

impl Stopped {
    /// Stops the server where it waits for its next request. It ends when the result is dropped, and the
    /// next run gets a new one.
    #[doc(hidden)]
    pub fn stop_wine_server(&self) -> Result<Self> {
        let thread = self.reader().wine_server()?;
        let (id, started, _ticker) = (thread.id, Instant::now(), Ticker::start()?);
        ptrace::seize(thread.pid(), Options::PTRACE_O_EXITKILL | Options::PTRACE_O_TRACESYSGOOD)?;
        let run = Run::adopt(self.run.keeper.clone(), self.run.options, id);
        let is_late = || started.elapsed() > STOP_TIMEOUT;
        while let Some(status) = wait::interrupt(id, is_late)?.filter(|_| !is_late()) {
            let registers = thread.registers()?;
            match status {
                WaitStatus::Signal(signal) => thread.resume(false, signal),
                _ if registers.orig_rax as i64 >= 0
                    && INTERRUPTED.contains(&(registers.rax as i64)) =>
                {
                    let server = Self::new(run, thread)?;
                    server.rewind(thread, registers)?;
                    return Ok(server);
                }
                _ => thread.resume(false, 0),
            }
            std::thread::sleep(TICK);
        }
        Err(io::Error::other("its wineserver never comes to rest").into())
    }
}

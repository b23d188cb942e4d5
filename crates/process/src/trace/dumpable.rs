//! Keeps a program within our reach when it turns dumping off, and says so where that fails.
//!
//! Programs that hold secrets call `prctl(PR_SET_DUMPABLE, 0)`, and the kernel does the same for one
//! that changes its user. Only a tracer with root's capabilities can then read the memory and the
//! descriptors. A run writes no core file anyway, so for any other tracer the call is not made, and
//! `PR_GET_DUMPABLE` answers as if it had been.

#![allow(non_upper_case_globals)]

use std::collections::HashSet;
use std::io;

use libc::*;

use super::{Call, Thread};
use crate::Memory;

/// The calls after which the kernel may have turned dumping off.
pub(crate) const USER_CHANGES: [i64; 8] = [
    SYS_setuid,
    SYS_setgid,
    SYS_setreuid,
    SYS_setregid,
    SYS_setresuid,
    SYS_setresgid,
    SYS_setfsuid,
    SYS_setfsgid,
];

/// The processes of one run that believe that they have turned dumping off.
#[derive(Clone, Debug, Default)]
pub(super) struct Undumpable(HashSet<i32>);

impl Undumpable {
    /// Answers `call` in the kernel's place, if it turns dumping off or asks whether that is so.
    pub(super) fn on_call(&mut self, thread: Thread, call: &Call) -> io::Result<()> {
        let [option, value, ..] = call.arguments;
        match (call.number, option as i32, value) {
            (SYS_prctl, PR_SET_DUMPABLE, 0) => _ = self.0.insert(thread.process),
            (SYS_prctl, PR_GET_DUMPABLE, _) if self.0.contains(&thread.process) => {}
            (SYS_prctl, PR_SET_DUMPABLE, 1) => {
                self.forget(thread.process);
                return Ok(());
            }
            _ => return Ok(()),
        }
        thread.skip_call(0)
    }

    pub(super) fn inherit(&mut self, parent: i32, child: i32) {
        if self.0.contains(&parent) {
            self.0.insert(child);
        }
    }

    /// For a process that has loaded another program.
    pub(super) fn forget(&mut self, process: i32) {
        self.0.remove(&process);
    }
}

/// Fails if the kernel no longer lets us read the memory of `thread`, which has done `what`.
pub(super) fn check_reach(thread: Thread, what: &str) -> io::Result<()> {
    match Memory::open(thread.id) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Err(io::Error::other(format!(
                "the program {what}, which turns dumping off, so inscio cannot read its memory\n  \
                 Make its files readable and have it keep its user, or run inscio as root with \
                 CAP_SYS_PTRACE (in Docker: --cap-add SYS_PTRACE)"
            )))
        }
        _ => Ok(()),
    }
}

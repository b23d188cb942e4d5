//! Keeps a program from noticing that we trace it.
//!
//! Some refuse to run under a debugger. They ask to be traced by their parent, which fails if they
//! have a tracer already, or they read `TracerPid` in `/proc`. In a process namespace of their own
//! that is 0 anyway.
//!
//! A process that is really traced by its parent stops at each `exec` and signal. Ours cannot, so a crash
//! after that may be our doing.

use std::collections::HashSet;
use std::io;

use bstr::ByteSlice;

use super::{Call, Thread};

const TRACER_LABEL: &[u8] = b"\nTracerPid:\t";

/// What one run believes.
#[derive(Clone, Debug, Default)]
pub(super) struct Disguise {
    /// The processes that take their parent for their tracer.
    traced: HashSet<i32>,
    /// Set once one of them would have stopped for that.
    pub(super) denial: Option<&'static str>,
}

impl Disguise {
    /// Answers `call` in the kernel's place if it is `PTRACE_TRACEME`, and says whether it is.
    pub(super) fn on_call(&mut self, thread: Thread, call: &Call) -> io::Result<bool> {
        if (call.number, call.arguments[0]) != (libc::SYS_ptrace, libc::PTRACE_TRACEME.into()) {
            return Ok(false);
        }
        let is_first = self.traced.insert(thread.process);
        thread.skip_call(if is_first { 0 } else { -i64::from(libc::EPERM) }).map(|()| true)
    }

    pub(super) fn is_traced(&self, process: i32) -> bool {
        self.traced.contains(&process)
    }

    /// Takes note of an `exec` or a signal of `thread`, at which a tracer would get it.
    pub(super) fn on_stop(&mut self, thread: Thread) {
        self.denial = self.denial.or(self.is_traced(thread.process).then_some("using ptrace"));
    }

    /// What a copy of the process `original` believes, which takes its place as `copy`.
    pub(super) fn for_copy(&self, original: i32, copy: i32) -> Self {
        Self { traced: self.is_traced(original).then_some(copy).into_iter().collect(), ..*self }
    }
}

/// Takes our id out of what `call` has read, if that is a process's `status`.
pub(super) fn hide_tracer(thread: Thread, call: &Call, result: i64) -> Option<()> {
    let [descriptor, buffer, ..] = call.arguments;
    let is_read = [libc::SYS_read, libc::SYS_pread64].contains(&call.number);
    let length = usize::try_from(result).ok().filter(|_| is_read)?;
    let path = thread.descriptor_path(descriptor as i32).read_link().ok()?;
    (path.starts_with("/proc") && path.ends_with("status")).then_some(())?;
    let mut text = thread.read_bytes(buffer, length);
    let start = text.find(TRACER_LABEL)? + TRACER_LABEL.len();
    let end = start + text[start..].find_byte(b'\n')?;
    text.splice(start..end, *b"0");
    let rax = text.len() as u64;
    text.resize(length.max(text.len()), 0);
    thread.write_bytes(buffer, &text).ok()?;
    thread.set_registers(&libc::user_regs_struct { rax, ..thread.registers().ok()? }).ok()
}

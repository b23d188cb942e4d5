//! What `/proc` says of a stopped process and its threads, beyond their mappings and descriptors.

use std::{fs, io};

use inscio_agent::layout::Setup;
use inscio_process::{Stopped, Thread};

use super::remote::{Remote, field};

/// The number that follows the word `name`.
pub fn number_after(text: &str, name: &str, radix: u32) -> Option<u64> {
    let value = text.split_whitespace().skip_while(|&word| word != name).nth(1)?;
    u64::from_str_radix(value, radix).ok()
}

/// A file in a thread's `/proc` folder. Its name may be any bytes.
fn read(thread: Thread, name: &str) -> io::Result<String> {
    let bytes = fs::read(format!("/proc/{0}/task/{0}/{name}", thread.id()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Fills in who the process is, and what the kernel holds for it.
pub fn describe_process(process: &Stopped, setup: Remote<'_, Setup>) -> io::Result<()> {
    /// `CAP_CHOWN`, `CAP_DAC_OVERRIDE`, `CAP_FOWNER` and `CAP_FSETID`.
    const OVER_FILES: u64 = 0b1_1011;
    /// The place of `start_brk` among the fields of `stat` that follow the name.
    const HEAP_START: usize = 44;
    let thread = process.reader();
    let status = read(thread, "status")?;
    let capabilities = number_after(&status, "CapEff:", 16).unwrap_or(0);
    let has_every_id = |map| {
        read(thread, map).is_ok_and(|ids| ids.split_whitespace().eq(["0", "0", "4294967295"]))
    };
    let owns_all_files = capabilities & OVER_FILES == OVER_FILES
        && ["uid_map", "gid_map"].into_iter().all(has_every_id);
    field!(setup, has_capabilities).set((capabilities != 0).into());
    field!(setup, owns_all_files).set(owns_all_files.into());
    field!(setup, pending).set(number_after(&status, "ShdPnd:", 16).unwrap_or(0));
    field!(setup, locked).set(number_after(&status, "VmLck:", 10).unwrap_or(0) << 10);
    field!(setup, is_alone).set((process.other_processes() == 0).into());

    let network = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).ok();
    let has_own_network =
        network(&thread.id().to_string()).is_some_and(|it| Some(it) != network("self"));
    field!(setup, has_own_network).set(has_own_network.into());

    let stat = read(thread, "stat")?;
    let mut fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let heap_start = fields.nth(HEAP_START).and_then(|field| field.parse().ok());
    field!(setup, lowest_break).set(heap_start.ok_or_else(|| io::Error::other("it has no heap"))?);
    Ok(())
}

/// The signals that are pending for one thread.
pub fn pending_signals(thread: Thread) -> io::Result<u64> {
    Ok(number_after(&read(thread, "status")?, "SigPnd:", 16).unwrap_or(0))
}

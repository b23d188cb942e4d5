//! What `/proc` says of a stopped process, beyond its mappings and descriptors.

use std::io;

use inscio_agent::layout::Setup;
use inscio_process::{Stopped, procfs};

use super::remote::{Remote, field};

/// Fills in who the process is, and what the kernel holds for it.
pub fn describe_process(process: &Stopped, setup: Remote<'_, Setup>) -> io::Result<()> {
    /// `CAP_CHOWN`, `CAP_DAC_OVERRIDE`, `CAP_FOWNER` and `CAP_FSETID`.
    const OVER_FILES: u64 = 0b1_1011;
    /// The place of `start_brk` among the fields of `stat` that follow the name.
    const HEAP_START: usize = 44;
    let id = process.reader().id();
    let status = procfs::read(id, "status");
    let capabilities = procfs::number(&status, "CapEff:", 16).unwrap_or(0);
    let has_every_id = |map| procfs::read(id, map).split_whitespace().eq(["0", "0", "4294967295"]);
    let owns_all_files = capabilities & OVER_FILES == OVER_FILES
        && ["uid_map", "gid_map"].into_iter().all(has_every_id);
    field!(setup, has_capabilities).set((capabilities != 0).into());
    field!(setup, owns_all_files).set(owns_all_files.into());
    field!(setup, pending).set(procfs::number(&status, "ShdPnd:", 16).unwrap_or(0));
    field!(setup, locked).set(procfs::number(&status, "VmLck:", 10).unwrap_or(0) << 10);
    field!(setup, is_alone).set((process.other_processes() == 0).into());

    let [theirs, ours] =
        [&*id.to_string(), "self"].map(|it| procfs::path(it, "ns/net").read_link().ok());
    field!(setup, has_own_network).set((theirs.is_some() && theirs != ours).into());

    let stat = procfs::read(id, format_args!("task/{id}/stat"));
    let heap_start =
        procfs::stat_fields(&stat).nth(HEAP_START).and_then(|field| field.parse().ok());
    field!(setup, lowest_break).set(heap_start.ok_or_else(|| io::Error::other("it has no heap"))?);
    Ok(())
}

//! What `/proc` says of a stopped process, beyond its mappings and descriptors.

use std::io;

use inscio_agent::layout::{CredentialsSetup, MAX_GROUPS, MAX_ID_RANGES, Setup, TimerSetup};
use inscio_process::{Stopped, procfs};
use itertools::Itertools;

use super::remote::{Remote, field};

/// Fills in who the process is, and what the kernel holds for it.
pub fn describe_process(process: &Stopped, setup: Remote<'_, Setup>) -> io::Result<()> {
    /// The place of `start_brk` among the fields of `stat` that follow the name.
    const HEAP_START: usize = 44;
    let id = process.reader().id();
    let status = procfs::read(id, "status");
    field!(setup, credentials).set(credentials(id, &status)?);
    field!(setup, pending).set(procfs::number(&status, "ShdPnd:", 16).unwrap_or(0));
    field!(setup, locked).set(procfs::number(&status, "VmLck:", 10).unwrap_or(0) << 10);
    field!(setup, resident).set(procfs::number(&status, "VmRSS:", 10).unwrap_or(0) << 10);
    field!(setup, is_traced).set(process.is_traced().into());
    field!(setup, is_alone).set((process.other_processes() == 0).into());

    let [theirs, ours] =
        [&*id.to_string(), "self"].map(|it| procfs::path(it, "ns/net").read_link().ok());
    field!(setup, has_namespaces).set((theirs.is_some() && theirs != ours).into());

    let stat = procfs::read(id, format_args!("task/{id}/stat"));
    let heap_start =
        procfs::stat_fields(&stat).nth(HEAP_START).and_then(|field| field.parse().ok());
    field!(setup, lowest_break).set(heap_start.ok_or_else(|| io::Error::other("it has no heap"))?);
    let mut rest =
        procfs::stat_fields(&stat).skip(HEAP_START + 1).map(|field| field.parse().unwrap_or(0));
    field!(setup, strings).set(std::array::from_fn(|_| rest.next().unwrap_or(0)));
    Ok(())
}

/// Its POSIX timers, without their settings.
pub fn timers(process: &Stopped) -> Vec<TimerSetup> {
    let text = procfs::read(process.pid(), "timers");
    let words: Vec<_> = text.split_terminator([' ', '\n', '/', '.']).collect();
    let timer = |&[_, id, _, signal, value, _, how, whom, receiver, _, clock]: &[&str; 11]| {
        Some(TimerSetup {
            id: id.parse().ok()?,
            clock: clock.parse().ok()?,
            signal: if how == "none" { 0 } else { signal.parse().ok()? },
            thread: if whom == "tid" { own_id(receiver)? } else { 0 },
            value: u64::from_str_radix(value, 16).ok()?,
            setting: Default::default(),
        })
    };
    words.as_chunks().0.iter().filter_map(timer).collect()
}

/// The id that the thread with `our_id` has in its own namespace.
fn own_id(our_id: &str) -> Option<u32> {
    let status = procfs::read(our_id, "status");
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    ids.unwrap_or(our_id).split_whitespace().last()?.parse().ok()
}

/// The ids that exist in a process's user namespace.
struct IdMap {
    /// For each range, its first id in the namespace, what we call that id, and how many it has.
    ranges: Vec<[u32; 3]>,
}

impl IdMap {
    fn read(process: i32, file: &str) -> Self {
        let [theirs, ours] =
            [&*process.to_string(), "self"].map(|it| procfs::path(it, "ns/user").read_link().ok());
        let text = procfs::read(process, file);
        let numbers = text.split_whitespace().filter_map(|word| word.parse().ok());
        // Within our own namespace, the second column has the ids of the one around it.
        let range =
            |(inner, outer, count)| [inner, if theirs == ours { inner } else { outer }, count];
        let ranges: Vec<_> = numbers.tuples().map(range).collect();
        // A kernel without user namespaces has no such file.
        Self { ranges: if ranges.is_empty() { vec![[0, 0, u32::MAX]] } else { ranges } }
    }

    /// The ids on a line of `status`, as the process calls them. One that it has no name for stays
    /// as it is on the machine.
    fn ids(&self, status: &str, label: &str) -> Vec<u32> {
        let line = status.lines().find_map(|line| line.strip_prefix(label)).unwrap_or_default();
        let translate = |id: u32| {
            let range = self.ranges.iter().find(|range| id.wrapping_sub(range[1]) < range[2]);
            range.map_or(id, |range| range[0] + (id - range[1]))
        };
        line.split_whitespace().filter_map(|word| word.parse().ok()).map(translate).collect()
    }

    fn inner_ranges(&self) -> [[u32; 2]; MAX_ID_RANGES] {
        std::array::from_fn(|index| self.ranges.get(index).map_or([0; 2], |it| [it[0], it[2]]))
    }
}

fn credentials(process: i32, status: &str) -> io::Result<CredentialsSetup> {
    /// The last capability of Linux 5.9 and later.
    const USUAL_LAST_CAPABILITY: u32 = 40;
    let [users, groups] = ["uid_map", "gid_map"].map(|file| IdMap::read(process, file));
    let four_ids = |map: &IdMap, label| {
        map.ids(status, label).try_into().map_err(|_| io::Error::other("its ids cannot be read"))
    };
    let supplementary = groups.ids(status, "Groups:");
    if supplementary.len() > MAX_GROUPS {
        return Err(io::Error::other(format!("it is in more than {MAX_GROUPS} groups")));
    }
    let last_capability = procfs::read("sys", "kernel/cap_last_cap").trim().parse();
    Ok(CredentialsSetup {
        user_ids: four_ids(&users, "Uid:")?,
        group_ids: four_ids(&groups, "Gid:")?,
        capabilities: ["CapInh:", "CapPrm:", "CapEff:", "CapBnd:", "CapAmb:"]
            .map(|label| procfs::number(status, label, 16).unwrap_or(0)),
        all_capabilities: u64::MAX >> (63 - last_capability.unwrap_or(USUAL_LAST_CAPABILITY)),
        may_set_groups: (procfs::read(process, "setgroups").trim() != "deny").into(),
        group_count: supplementary.len() as u32,
        groups: std::array::from_fn(|index| supplementary.get(index).copied().unwrap_or(0)),
        user_ranges: users.inner_ranges(),
        group_ranges: groups.inner_ranges(),
    })
}

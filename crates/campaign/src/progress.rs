//! What a running campaign tells its caller.

use std::time::{Duration, SystemTime};

use inscio_findings::{Counts, Finding};

use crate::Cluster;

/// Something to show the user. Text in it may come from the program, and is not escaped.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A fact worth a line, such as the limits that were measured.
    Note(String),
    /// Something that the user may want to change.
    Warning(String),
    /// A real input that fails the unmodified program in a new way.
    Confirmed(Box<Finding>),
    /// The counts so far, a few times a second.
    Progress(Box<Progress>),
}

/// A campaign's counts, those of its earlier starts included.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// Time spent fuzzing.
    pub elapsed: Duration,
    /// `snapshot` or `debugger`, whichever takes more time; empty until the program has started.
    pub executor: &'static str,
    /// What one run may take.
    pub time_limit: Duration,
    /// Runs of a whole input, of which the program took at least a byte.
    pub runs: u64,
    /// Those of them on the debugger executor.
    pub debugger_runs: u64,
    /// Runs since this start in which the program took none of its input.
    pub unread_runs: u64,
    /// The time of the runs on the snapshot executor since this start, summed over the workers.
    pub snapshot_time: Duration,
    /// That of the runs on the debugger executor.
    pub debugger_time: Duration,
    /// Inputs whose run from the snapshot was compared with plain runs.
    pub self_checks: u64,
    /// Those of them on which the two really disagreed.
    pub self_check_failures: u64,
    /// A sentence that quotes what the program prints to standard error for a sample, not escaped.
    pub sample_stderr: Option<String>,
    /// Runs from a mutation in memory.
    pub memory_runs: u64,
    /// Edges reached on the snapshot executor, blocks on the debugger executor.
    pub probes: usize,
    /// Inputs in the queue.
    pub queue: usize,
    /// Those of them that the user gave.
    pub samples: usize,
    /// Those that came from other fuzzers.
    pub imported: usize,
    /// Those that have run to their end under the detectors since this start.
    pub checked: usize,
    /// Those whose way to the functions that the campaign is aimed at has been looked at since this start.
    pub aim_checked: usize,
    /// Those that have not run to the program's end since this start.
    pub postponed: usize,
    /// Those that together reach every probe at the least cost.
    pub favoured: usize,
    /// Those not yet mutated.
    pub pending: usize,
    /// The favoured ones not yet mutated.
    pub pending_favoured: usize,
    /// The one being mutated.
    pub current: usize,
    /// The longest chain of inputs that each came from the one before.
    pub depth: u32,
    /// How often every favoured input has had its turn.
    pub cycles: u64,
    /// How often since the last find.
    pub cycles_without_finds: u64,
    /// When the queue last grew, as a Unix time; 0 for never.
    pub last_find: u64,
    /// When a crash was last saved, likewise.
    pub last_crash: u64,
    /// When a hang was last saved, likewise.
    pub last_hang: u64,
    /// Distinct findings.
    pub findings: Counts,
    /// How the tries to carry back a crash in memory have ended since this start.
    pub carried: Carried,
    /// How often runs have waited for code to be translated since this start. Each worker translates for itself.
    pub translations: u64,
    /// The inputs since this start whose new code another worker had reached a moment before.
    pub repeated_inputs: u64,
    /// How often a worker has had to wait for a lock since this start.
    pub lock_waits: u64,
    /// The stage that the first worker is in; empty before its first turn.
    pub stage: &'static str,
    /// What each stage has cost and found since this start.
    pub stages: Vec<StageYield>,
    /// Where a worker last mutated in memory.
    pub focus: Option<Focus>,
    /// How near that has come to the halting point, in the modes that have one.
    pub halting: Option<Halting>,
    /// How it stands with its store, if it has one.
    pub cluster: Option<Cluster>,
}

impl Progress {
    /// The debugger executor's share of the time of all runs since this start, from 0 to 1.
    pub fn debugger_share(&self) -> f64 {
        let total = self.snapshot_time + self.debugger_time;
        if total.is_zero() { 0.0 } else { self.debugger_time.div_duration_f64(total) }
    }
}

/// A function that is mutated in memory.
#[derive(Clone, Debug, Default)]
pub struct Focus {
    /// Its name, or else `sub_` and its address.
    pub function: String,
    /// Its rank from 1, and among how many functions that the sample's bytes reach; `None` if the
    /// user chose it.
    pub rank: Option<(usize, usize)>,
    /// How many of the sample's places to mutate have had their turn, and how many it has.
    pub places: (usize, usize),
}

/// The way from a good sample's score C to the halting point C + t, all in blocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Halting {
    /// The blocks that count for the score.
    pub total: usize,
    /// Those that the sample hits: C.
    pub sample: u32,
    /// Those that its best mutant hits.
    pub best: u32,
    /// Those at which the next sample is taken: C + t.
    pub goal: u32,
}

/// How many tries to carry back a crash in memory ended each way.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Carried {
    /// With a real input that crashes.
    pub confirmed: u64,
    /// With none found.
    pub unconfirmed: u64,
    /// With a proof that the traced path has none.
    pub refuted: u64,
}

/// What one stage has cost and found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StageYield {
    /// Its name, as after `op:` in the queue's file names.
    pub name: &'static str,
    /// Its time, summed over the workers.
    pub time: Duration,
    /// The inputs that it added to the queue.
    pub finds: u64,
}

pub(crate) fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

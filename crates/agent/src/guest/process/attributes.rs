//! The small things that each process has for itself: its id, its limits, and what it runs.

use crate::guest::linux::RealFile;

#[derive(Clone, Copy)]
pub struct Attributes {
    pub id: u64,
    /// Where it is parked while others run, and the number of its address space.
    pub slot: usize,
    pub space: usize,
    /// The soft and the hard limit on each resource. `Descriptors` has a copy of its own.
    pub limits: [[u64; 2]; 16],
    /// Its processor time before its present turn, and the whole run's at the start of that.
    pub work_before: u64,
    pub turn_start: u64,
    /// The processor time of the children that it has waited for.
    pub childrens_work: u64,
    /// Where its arguments start and end, and then its environment.
    pub strings: [u64; 4],
    /// The program that a run has started in it.
    pub program: Option<RealFile>,
    /// The stack pointer that that has started with.
    pub first_frame: u64,
    /// The newest seccomp filter that a run has given it.
    pub filter: Option<u16>,
    pub niceness: i32,
    /// What the run has written to its `oom_score_adj`.
    pub oom_adjustment: Option<i16>,
    /// The commands of `membarrier` with which the run has registered for a kind of barrier.
    pub barriers: u32,
    /// Whether the run has said which processors any process may use.
    pub has_chosen_processors: bool,
    /// Whether the run has changed a setting with `prctl` that is not kept.
    pub has_new_settings: bool,
    /// Whether it has asked to be traced by its parent, as programs do to keep debuggers out.
    pub is_traced: bool,
    /// Whether it is wineserver, and no part of the program.
    pub is_wine_server: bool,
}

impl Attributes {
    pub fn soft_limit(&self, resource: u32) -> u64 {
        self.limits[resource as usize][0]
    }
}

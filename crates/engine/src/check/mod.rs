//! Self-checks: does an input do the same on the snapshot executor as in a plain run?
//!
//! Most inputs do, which takes one run on each side. But two correct runs may differ too, through
//! clocks, random bytes, addresses, process ids and the order of threads. So a difference is put to
//! further runs that vary or fix each of those, and it is real only if every run on one side shows
//! it and no run on the other. The same runs log their system calls, which names the cause.

mod blocks;
mod call_log;
mod calls;
mod disagreement;
mod evidence;
mod output;
mod reference;
mod retest;

use std::time::Duration;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::debugger::{PLAIN_IDLE_TIMEOUT, PlainRunner};
use crate::snapshot::{LoggedRun, Logging, Snapshot, Variation};
use crate::{BlocksHit, Error, Fault, Limits, Observation, Result, Source, Status, Target};
use blocks::BlockId;
pub use blocks::BlockSource;
use blocks::ComparedBlocks;
use calls::CallOrder;
pub use calls::WrongCall;
pub use disagreement::{Disagreement, ending};
use evidence::{Behaviour, RunEvidence};
pub use reference::StopCheck;
use reference::{ReferenceOptions, ReferenceRun, Surroundings};
use retest::Retest;

/// How long a real run may only wait, if it is expected to end that way, as a server does.
const EXPECTED_IDLE_TIMEOUT: Duration = Duration::from_millis(50);

/// How many of the blocks that earlier checks have seen an input hit get a breakpoint again.
const MAX_RECHECKED_BLOCKS: usize = 128;

/// What came of checking one input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Check {
    /// Whether the two sides agree.
    pub verdict: Verdict,
    /// A crash that a real run had, and the snapshot executor did not.
    pub hidden_crash: Option<Box<Fault>>,
}

/// Whether the snapshot executor runs an input as Linux does.
#[derive(Clone, Debug)]
pub enum Verdict {
    /// The snapshot executor does not run this input, or a limit cut the plain run off.
    NotCompared,
    /// Status and output are the same, and so are the blocks but for noise.
    Same,
    /// Status or output differ, but only as those of correct runs may.
    OnlyNoise,
    /// They really differ.
    Differs(Box<Disagreement>),
}

/// What an input does on the snapshot executor that the inputs before it did not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Nothing.
    None,
    /// It hits a block that no checked input has.
    NewBlocks,
    /// It makes a new kind of system call, or more of one kind.
    NewCalls,
}

/// Compares the snapshot executor with plain runs. It has a snapshot of its own, so that checks
/// change nothing in the executor that fuzzes. It must stay on the thread that first used it.
pub struct SelfCheck {
    target: Target,
    limits: Limits,
    /// `None` if the program does not run from a snapshot.
    snapshot: Option<Snapshot>,
    runner: PlainRunner,
    should_stop: StopCheck,
    blocks: ComparedBlocks,
    /// Blocks that correct runs of one input have differed in.
    noisy_blocks: FxHashSet<BlockId>,
    checked_blocks: FxHashSet<BlockId>,
    /// For each kind of call, the logarithm of the most that one run has made.
    call_counts: FxHashMap<(i64, u64, Option<i64>), u32>,
    /// How many runs have been varied, which seeds the next.
    variations: u32,
}

impl SelfCheck {
    /// Prepares to check `target`. Without `uses_snapshot`, it only makes plain runs.
    pub fn new(
        target: &Target,
        limits: Limits,
        uses_snapshot: bool,
        block_source: BlockSource,
        should_stop: StopCheck,
    ) -> Result<Self> {
        Ok(Self {
            target: target.clone(),
            limits,
            snapshot: uses_snapshot.then(|| Snapshot::new(target, limits)).transpose()?,
            runner: PlainRunner::new(target)?,
            should_stop,
            blocks: ComparedBlocks::new(block_source, target.scope.clone()),
            noisy_blocks: FxHashSet::default(),
            checked_blocks: FxHashSet::default(),
            call_counts: FxHashMap::default(),
            variations: 0,
        })
    }

    /// Leaves out the inputs that lead to this system call, as they now go to the debugger executor.
    pub fn refuse_call(&mut self, number: i64) {
        self.snapshot.iter_mut().for_each(|snapshot| snapshot.refuse_call(number));
    }

    /// Runs `input` from the snapshot alone, which is cheap, to see whether it is worth a check.
    pub fn screen(&mut self, input: &[u8]) -> Result<Interest> {
        let Some(run) = self.snapshot_run(input, Logging::Results, Variation::default())? else {
            return Ok(Interest::None);
        };
        let mut has_new_calls = false;
        for (kind, count) in run.calls.iter().counts_by(|call| call.kind()) {
            let (most, size) = (self.call_counts.entry(kind).or_default(), 1 + count.ilog2());
            has_new_calls |= size > *most;
            *most = size.max(*most);
        }
        let is_new = |block| !self.checked_blocks.contains(&block);
        if has_new_calls {
            return Ok(Interest::NewCalls);
        }
        let has_new_blocks = block_ids(&run.observation.blocks).any(is_new);
        Ok(if has_new_blocks { Interest::NewBlocks } else { Interest::None })
    }

    /// Compares the runs of `input`.
    pub fn check(&mut self, input: &[u8]) -> Result<Check> {
        let Some(first) = self.first_snapshot_run(input)? else {
            return Ok(Check { verdict: Verdict::NotCompared, hidden_crash: None });
        };
        let is_processor_masked = first.used_cpuid;
        let ours = Behaviour::from(first);
        let skipped_blocks = self.blocks_to_skip(&ours);
        self.checked_blocks.extend(ours.blocks.iter().flatten());
        let is_loose = self.target.source == Source::Network
            || self.target.source.is_stream()
            || self.target.scope.snapshot_at.is_some();
        let mut evidence = RunEvidence {
            snapshot: vec![ours],
            real: Vec::new(),
            agent_calls: None,
            real_calls: Vec::new(),
            order: if is_loose { CallOrder::Varying } else { CallOrder::Fixed },
            skipped_blocks,
        };
        self.retest(input, Retest::Plain, &mut evidence)?;
        let verdict = self.judge(input, &mut evidence, is_processor_masked)?;
        let crash = |runs: &[Behaviour]| {
            runs.iter().find_map(|run| match &run.status {
                Status::Crashed(fault) => Some(fault.clone()),
                _ => None,
            })
        };
        let is_hidden = crash(&evidence.snapshot[..1]).is_none();
        Ok(Check { verdict, hidden_crash: crash(&evidence.real).filter(|_| is_hidden) })
    }

    /// The blocks of `run` that are not worth a breakpoint, whose hits are most of a check's cost.
    ///
    /// A plain run that goes another way nearly always hits a block that `run` has not, and those all
    /// keep their breakpoints. So do the blocks that no check has seen, and a random few of the rest.
    fn blocks_to_skip(&self, run: &Behaviour) -> FxHashSet<BlockId> {
        let hit = run.blocks.iter().flatten().copied();
        let mut known: Vec<_> = hit.filter(|block| self.checked_blocks.contains(block)).collect();
        fastrand::Rng::with_seed(self.variations.into()).shuffle(&mut known);
        known.into_iter().skip(MAX_RECHECKED_BLOCKS).collect()
    }

    /// A run of `input` from the snapshot, with the blocks that it hits. It costs far less than a
    /// plain run. `None` if the input would go to the debugger executor.
    pub fn quick_run(&mut self, input: &[u8]) -> Result<Option<Observation>> {
        let mut run = self.first_snapshot_run(input)?.map(|run| run.observation);
        run.iter_mut().for_each(|run| run.blocks.retain(|_| self.blocks.is_complete()));
        Ok(run)
    }

    /// A plain run of `input`, with the blocks that its processes hit from the input's first use.
    /// The list of blocks is empty while a module that they lie in has not been analysed.
    pub fn plain_run(&mut self, input: &[u8]) -> Result<Observation> {
        let from_snapshot = self.first_snapshot_run(input)?;
        let idle_timeout = match &from_snapshot {
            Some(run) => idle_timeout(&run.observation.status),
            None if self.target.source == Source::Network => EXPECTED_IDLE_TIMEOUT,
            None => PLAIN_IDLE_TIMEOUT,
        };
        let run = loop {
            let reference = ReferenceOptions {
                surroundings: Surroundings::Plain,
                blocks: &self.blocks.map,
                limits: self.limits,
                idle_timeout,
                only_family: false,
                should_stop: &self.should_stop,
            };
            let run = self.runner.reference_run(input, reference)?;
            if from_snapshot.is_some() || !self.blocks.add(run.modules.iter()) {
                break run;
            }
        };
        let ReferenceRun { status, output: [stdout, stderr], blocks: hits, .. } = run;
        let mut blocks = vec![Vec::new(); self.blocks.map.len()];
        hits.into_iter().sorted().dedup().for_each(|(module, start)| blocks[module].push(start));
        blocks.retain(|_| self.blocks.is_complete());
        Ok(Observation { status, stdout, stderr, blocks })
    }

    /// A run from the snapshot, with the blocks of every module that it reaches.
    fn first_snapshot_run(&mut self, input: &[u8]) -> Result<Option<LoggedRun>> {
        loop {
            let run = self.snapshot_run(input, Logging::Nothing, Variation::default())?;
            let reached = self.snapshot.as_ref().map(Snapshot::modules_reached).unwrap_or_default();
            if run.is_none() || !self.blocks.add(&reached) {
                return Ok(run);
            }
        }
    }

    /// `None` if the input would go to the debugger executor.
    fn snapshot_run(
        &mut self,
        input: &[u8],
        logging: Logging,
        variation: Variation,
    ) -> Result<Option<LoggedRun>> {
        if (self.should_stop)() {
            return Err(Error::Process(inscio_process::Error::Interrupted));
        }
        let Some(snapshot) = &mut self.snapshot else { return Ok(None) };
        let run = snapshot.observe_logged(input, &self.blocks.map, logging, variation)?;
        Ok((!matches!(run.observation.status, Status::Unsupported(_))).then_some(run))
    }
}

fn idle_timeout(expected: &Status) -> Duration {
    if *expected == Status::Finished { EXPECTED_IDLE_TIMEOUT } else { PLAIN_IDLE_TIMEOUT }
}

fn block_ids(hit: &BlocksHit) -> impl Iterator<Item = BlockId> {
    let modules = hit.iter().enumerate();
    modules.flat_map(|(module, starts)| starts.iter().map(move |&start| (module, start)))
}

impl From<LoggedRun> for Behaviour {
    fn from(run: LoggedRun) -> Self {
        let Observation { status, stdout, stderr, blocks } = run.observation;
        Self { status, output: [stdout, stderr], blocks: Some(block_ids(&blocks).collect()) }
    }
}

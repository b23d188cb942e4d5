//! The host's commands, the agent's requests, and the results of runs.

use core::sync::atomic::AtomicU32;

use super::{Checks, Cpu, Interception, Setup, VectorState, coded};

/// The most inputs in one batch.
pub const MAX_BATCH: usize = 4096;
/// A job ends after the run with which its fuel and upkeep reach this sum. So only its last run can
/// take long or add much memory, and the host can limit that without knowing which run it is.
pub const MAX_JOB_EFFORT: u64 = 25_000_000;
/// The most sites of in-memory runs that have a snapshot at once.
pub const MAX_SITES: usize = 3;
/// The most snapshots on the stack: the first, that of `Command::Advance`, that of `Command::SkipMessages` or
/// `Command::SkipCalls`, and those at sites.
pub const MAX_SNAPSHOTS: usize = 3 + MAX_SITES;
/// The most reads of the input that are told apart in one run.
pub const MAX_READS: usize = 1 << 14;
/// Programs that must lie at fixed addresses may overlap. Each that does has a *layer*: a set of
/// translations of its own. All other code is in layer 0.
pub const MAX_LAYERS: usize = 4;
/// The most edge probes, and the most block probes.
pub const MAX_PROBES: usize = 1 << 21;
/// How many of the edge probes stand for kinds of reply on the input's socket.
pub const REPLY_PROBES: u32 = 256;
/// The most slots in a payload.
pub const MAX_SLOTS: usize = 4096;
/// How much of standard output, and of standard error, can be kept.
pub const MAX_OUTPUT: usize = 4 << 20;
/// In a `SiteLayout`, for a register that plays no part.
pub const NO_REGISTER: u32 = u32::MAX;

/// `Shared::turn` while the agent works.
pub const AGENTS_TURN: u32 = 0;
/// `Shared::turn` while the host works.
pub const HOSTS_TURN: u32 = 1;

/// All that host and agent both write. They take turns.
#[repr(C)]
pub struct Shared {
    /// The running thread.
    pub cpu: Cpu,
    /// Whose turn it is; a futex.
    pub turn: AtomicU32,
    /// What the agent wants: a [`Request`].
    pub request: u32,
    /// The request's arguments, and then its answer.
    pub arguments: [u64; 4],
    /// Where translated code jumps to enter the agent.
    pub exit_routine: u64,
    /// The layer of the running process.
    pub layer: u32,
    /// That of the process which last took any of the input.
    pub readers_layer: u32,
    /// What the host wants once the agent is idle.
    pub job: Job,
    /// The cells of the detectors.
    pub checks: Checks,
    /// The system calls that the host wants to see.
    pub interception: Interception,
    /// The inputs of the batch: where each ends in `INPUTS`.
    pub ends: [u32; MAX_BATCH],
    /// The first input of the batch that has no result yet.
    pub completed: u32,
    /// Their results.
    pub results: [RunResult; MAX_BATCH],
    /// What the last run that ended as unsupported was at.
    pub handover: Handover,
    /// The site of in-memory runs.
    pub site: SiteLayout,
    /// The last run's reads of the input, if its job logs them.
    pub reads: Reads,
    /// Trace events since the window was last emptied.
    pub events: Events,
    /// The running thread's vector registers, for `Request::Registers`.
    pub vectors: VectorState,
    /// The process at the snapshot.
    pub setup: Setup,
    /// What runs have reached.
    pub coverage: Coverage,
    /// Standard output and standard error.
    pub output: [Output; 2],
}

coded! {
    /// Why the agent gives the turn to the host.
    Request {
        /// The job is done.
        Idle,
        /// Translate. Arguments: the address, the `ExitKind`, where its executable region ends,
        /// and whether the code there can change. Answer: where in the cache to go on.
        Translate,
        /// The code from the first argument to the second can change from now on, or has changed.
        CodeChanged,
        /// The cache faulted at the first argument: put the program's own state in `Cpu::context`.
        Locate,
        /// The first argument, a signal that names the second, may end the run: take the stack.
        TakeStack,
        /// The `WindowsRoutine` in the first argument is entered with an exception that may end the
        /// run: take its stack. Answer: its code, or 0 if it tells of no bug.
        TakeException,
        /// At the first argument lies a copy of the PE file behind the second, a real descriptor.
        Image,
        /// The ELF file behind the first argument, a real descriptor, is about to be loaded. Its own
        /// addresses go from the second to the third, and the fourth says whether it must stay there.
        /// Answer: where it is to start, plus its layer; or 0 if there is no room.
        Module,
        /// Empty the window and the events.
        Drain,
        /// As `Drain`, then record all registers.
        Registers,
        /// A detector has seen what `Checks::report` says, at the running instruction.
        Report,
        /// The running thread makes an intercepted call. Answer: the number of the call to serve.
        CallEntered,
        /// That call has the first argument for its result. Answer: the result for the program.
        CallReturned,
        /// The run has used the first argument's fuel, and its job samples stacks.
        Sample,
        /// Runs have filled a table that none can empty, so only a new process can go on.
        Exhausted,
        /// The agent itself failed; the arguments are a signal or 0, and an address or a line.
        Broken,
    }
}

coded! {
    /// What the host asks of an idle agent. Every run starts from the newest snapshot.
    Command {
        /// Run the batch, stopping after the first run that is new or does not end cleanly.
        Run,
        /// Run the batch's first input to the site, and add a snapshot there to the stack. The
        /// payload that changes nothing is left in the first output, and the addresses of the
        /// pages that runs have lately written in the second.
        Enter,
        /// As `Run`, from that snapshot, with payloads for inputs.
        RunInMemory,
        /// Run the batch's first input, and put the second, a payload, in at the site.
        RunThroughSite,
        /// Run up to where anything first depends on the input. If a process or a program was started
        /// on the way, runs do not count the fuel up to there, and the result is `Ending::AtSite`.
        FindFirstUse,
        /// Add a snapshot at that place, from which runs take their input.
        Advance,
        /// The batch's first input ends with a separator of messages. Add a snapshot just before the
        /// next message would arrive, from which runs take inputs that start so.
        SkipMessages,
        /// Add such a snapshot before the system call `Job::last_call`, and log the reads on the way.
        SkipCalls,
        /// Run the batch's first input, and log its reads.
        LogReads,
        /// Drop the newest snapshot.
        Leave,
    }
}

/// A command and how to carry it out.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Job {
    /// A [`Command`].
    pub command: u32,
    /// The first input of the batch to run.
    pub first: u32,
    /// One past the last.
    pub end: u32,
    /// Whether to write events for a trace.
    pub tracing: u32,
    /// Whether to keep the program's output.
    pub keep_output: u32,
    /// Whether to stop after the first run and leave its probes for the host, new or not.
    pub keep_probes: u32,
    /// The [`Judge`] of what is new.
    pub judge: u32,
    /// Whether runs end at `ExitKind::EarlyEnd`.
    pub ends_early: u32,
    /// Whether all the arguments of a call are logged that point to anything, and not only the first two.
    pub logs_all_arguments: u32,
    /// Fuel for each run.
    pub fuel: u64,
    /// If not 0, time slices are about this short, and each ends with `Request::Sample`.
    pub sample_fuel: u64,
    /// The number of a system call of the run, from 1.
    pub last_call: u64,
    /// Bytes that each run may map.
    pub memory: u64,
    /// For each layer in use, code that goes to `Cpu::target` at the job's level of probes.
    pub dispatchers: [u64; MAX_LAYERS],
}

coded! {
    /// How a run ended.
    Ending {
        /// With the exit code `detail`.
        Exited,
        /// It only waited, or came to read more input.
        Finished,
        /// By the signal of the last `Request::TakeStack`.
        Crashed,
        /// By the signal `detail`, which tells of no bug.
        Killed,
        /// Out of fuel, deadlocked, or told to stop by the host.
        Hung,
        /// Over its memory limit.
        OutOfMemory,
        /// At the system call `detail`, which cannot be served or undone.
        UnsupportedCall,
        /// At an instruction that cannot be translated.
        UnsupportedInstruction,
        /// At the site.
        AtSite,
        /// When something may have happened that is not modelled; `detail` is an [`Unmodelled`].
        Unmodelled,
    }
}

coded! {
    /// What the kernel might do to a run without being called.
    Unmodelled {
        /// A process has used up its limit on processor time.
        ProcessorLimit,
        /// A signal from before the snapshot is asked where it is from.
        Signal,
        /// inotify tells of a change that the run has made.
        FileChange,
        /// A mapping shows a change that the run has made to its file.
        ChangedMapping,
        /// Another process writes to a pipe or a socket.
        OtherProcess,
        /// A thread loses its turn within a restartable sequence.
        RestartableSequence,
        /// A signal's frame may not fit on the stack for handlers, or its handler would return to the vDSO.
        SignalFrame,
        /// Processes have more memory, or a stranger state, than the agent can switch between.
        ProcessSwitch,
        /// More processes are alive at once than the agent has room for.
        ManyProcesses,
        /// A 32-bit program loads a segment that is neither flat nor its thread's own.
        Segment,
        /// wineserver fails or ends, or the program ends another process through it.
        WineServer,
        /// A Windows program starts another.
        WindowsProcess,
    }
}

/// The system call or the instruction at which a run was handed over.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Handover {
    /// The call's arguments, or the instruction's address.
    pub arguments: [u64; 6],
    length: u64,
    subject: [u8; 256],
}

impl Handover {
    /// Keeps the arguments, and as much of the subject as there is room for.
    pub fn set(&mut self, subject: &[u8], arguments: [u64; 6]) {
        let length = subject.len().min(self.subject.len());
        self.subject[..length].copy_from_slice(&subject[..length]);
        (self.length, self.arguments) = (length as u64, arguments);
    }

    /// The path that the call was about, if any, or the instruction's bytes.
    pub fn subject(&self) -> &[u8] {
        self.subject.get(..self.length as usize).unwrap_or_default()
    }
}

/// One run's result.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RunResult {
    /// An [`Ending`].
    pub ending: u32,
    /// Depends on the ending.
    pub detail: u32,
    /// Block probes that were hit.
    pub blocks: u32,
    /// Whether its counts were left in `Coverage` for the host to read and clear.
    pub probes_kept: u32,
    /// Whether the program took any of its input, or there was none to take.
    pub got_input: u32,
    /// Fuel used.
    pub fuel: u64,
    /// How much of it had been used before the snapshot that the run started from.
    pub skipped_fuel: u64,
    /// The usual nanoseconds for what fuel does not count: its new pages, and the restore.
    pub upkeep: u64,
}

/// A read of the input, or several in a row with little work between them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ReadRecord {
    /// The number of the first one's system call in the run, from 1.
    pub call: u64,
    /// The fuel used before that.
    pub fuel: u64,
    /// The first offset that is read.
    pub start: u32,
    /// One past the last.
    pub end: u32,
    /// Whether anything before that call depends on the input's length.
    pub knows_length: u64,
}

/// The reads of one run.
#[repr(C)]
pub struct Reads {
    /// The last system call, as a record that has read nothing. Its `call` is 0 while nothing is logged.
    pub running: ReadRecord,
    /// How many there are.
    pub count: u32,
    /// The last one takes in all for which there is no room.
    pub records: [ReadRecord; MAX_READS],
}

coded! {
    /// Whose record of seen edges a run is judged by. Each has all that whole runs have seen.
    Judge {
        /// Whole runs of real inputs.
        RealRuns,
        /// Runs from a mutation in memory.
        InMemoryRuns,
        /// Runs of real inputs that leave out their start or their end.
        ShortenedRuns,
        /// Runs with other bytes in the place of a buffer.
        Variants,
    }
}

/// How many of those there are.
pub const JUDGES: usize = 4;

/// One byte for each probe.
#[repr(C, align(64))]
pub struct Coverage {
    /// How often this run took each edge, modulo 256.
    pub counts: [u8; MAX_PROBES],
    /// The [`bucket`]s that each edge has been seen in, for each [`Judge`].
    pub seen: [[u8; MAX_PROBES]; JUDGES],
    /// Whether this run hit each block.
    pub blocks: [u8; MAX_PROBES],
    /// Edge probes in use.
    pub edge_probes: u32,
    /// Block probes in use.
    pub block_probes: u32,
    /// The first of the [`REPLY_PROBES`]; `u32::MAX` while replies do not count.
    pub first_reply_probe: u32,
}

/// AFL's classes of hit counts, one bit each.
pub const fn bucket(count: u8) -> u8 {
    match count {
        0..=2 => count,
        3 => 4,
        4..=7 => 8,
        8..=15 => 16,
        16..=31 => 32,
        32..=127 => 64,
        128.. => 128,
    }
}

/// What the program wrote to one stream.
#[repr(C)]
pub struct Output {
    /// How many bytes are kept.
    pub length: u64,
    /// The bytes.
    pub bytes: [u8; MAX_OUTPUT],
}

/// Where in-memory runs start, and where their payload goes.
#[repr(C)]
pub struct SiteLayout {
    /// The instruction.
    pub address: u64,
    /// How many of its executions to let pass.
    pub occurrence: u64,
    /// How often any hook has been entered; the agent adds to it.
    pub executions: u64,
    /// Where the function returns to; set by the agent at the site.
    pub return_address: u64,
    /// Whether to undo the mutation there.
    pub undo_at_return: u32,
    /// Whether to end the run when it reads more input.
    pub stop_at_input: u32,
    /// The register that points to the buffer which is replaced. In a 32-bit program, here and
    /// below, those from `r8` on stand for the arguments on the stack.
    pub pointer_in: u32,
    /// The register that holds its length.
    pub length_in: u32,
    /// The register that points to its end.
    pub end_in: u32,
    /// Its length.
    pub length: u32,
    /// Whether a zero byte follows it.
    pub terminated: u32,
    /// Slots in use.
    pub slot_count: u32,
    /// What is changed in place.
    pub slots: [PayloadSlot; MAX_SLOTS],
}

coded! {
    /// What holds a slot.
    SlotPlace {
        /// Memory.
        Memory,
        /// A general register.
        General,
        /// A ymm register.
        Vector,
    }
}

/// Bytes that a payload changes in place.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PayloadSlot {
    /// A [`SlotPlace`].
    pub place: u32,
    /// How many bytes.
    pub length: u32,
    /// Their address; in a register, what [`register_address`] gives.
    pub address: u64,
}

/// The size of the widest register that a slot can lie in.
const REGISTER_SIZE: u64 = 32;

/// Names one byte of a register by a single number.
pub fn register_address(register: u8, byte: u8) -> u64 {
    u64::from(register) * REGISTER_SIZE + u64::from(byte)
}

/// The reverse of [`register_address`].
pub fn register_and_byte(address: u64) -> (usize, usize) {
    ((address / REGISTER_SIZE % 16) as usize, (address % REGISTER_SIZE) as usize)
}

coded! {
    /// The events of a trace, with the meaning of `EventRecord::values`.
    EventKind {
        /// The thread's id.
        Thread,
        /// The id of a new process's thread, which starts as a copy of the running one.
        Forked,
        /// The register's index and value.
        Register,
        /// Address, input offset, length.
        Input,
        /// As `Input`, with a general register's `PayloadSlot::address`.
        InputInGeneral,
        /// As `Input`, with a vector register's.
        InputInVector,
        /// Address, length.
        Overwritten,
        /// From, to, length.
        Copied,
        /// Nothing.
        SignalEntered,
        /// Nothing.
        SignalReturned,
    }
}

/// One event.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct EventRecord {
    /// An [`EventKind`].
    pub kind: u32,
    /// How many bytes of records were in the window.
    pub position: u32,
    /// Depend on the kind.
    pub values: [u64; 3],
}

/// Events that the host has yet to collect.
#[repr(C)]
pub struct Events {
    /// How many.
    pub count: u32,
    /// The events.
    pub records: [EventRecord; 4096],
}

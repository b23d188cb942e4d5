//! Tells whether `--library` calls a function in a way that it does not expect.
//!
//! inscio passes a buffer and its length, or a path, and zeroes. A function that wants a handle, a
//! structure or further pointers fails on that through no fault of its own. A binary does not say
//! what a function takes, so it is found by trial: `inscio call --trial` passes arguments of our
//! choice, among them an address where nothing is mapped. A fault at that address shows which value
//! the function took for a pointer.
//!
//! With `--call` the user says what each function takes. Only two mistakes show then: calls that never get
//! through, and a `buffer(N)` that is too small.

use std::ffi::OsStr;

use inscio_address::{Width, own_frames};
use inscio_engine::debugger::{PlainRun, PlainRunner};
use inscio_engine::heap::HeapAccess;
use inscio_engine::{Fault, Limits, Status, Target};
use inscio_process::CALLER;
use inscio_process::calls::Calls;
pub use inscio_process::calls::{CHANGED_AT, INPUT};

use crate::Result;
use crate::failure::Failure;

/// An address far from all that is mapped, for each width. Its lowest byte is zero, so as text it is empty.
const MARKER: u64 = 0x2345_0000_0000;
const MARKER_32: u64 = 0x9345_0000;

/// Added to that, it leaves no zero in the lowest four bytes, for a structure whose integers must be set.
const DENSE: u64 = 0x0101_0110;

/// How far from a pointer the fields of a structure may lie.
const MAX_STRUCTURE: u64 = 64 << 10;

/// A parser that forgets to check its length reads a header, which starts before this offset.
const MAX_HEADER: u64 = 512;

/// Most start before this offset, too. A function that does not may be either.
const MIN_FIELD: u64 = 8;

/// One that ends an empty input in place, pads it or frees it, writes before this offset.
const MAX_PADDING: u64 = 32;

/// Two lengths that are also addresses where nothing is mapped on Linux.
const LONG_LENGTHS: [u64; 2] = [3 * MAX_STRUCTURE, 6 * MAX_STRUCTURE];

/// How many words of a finding's input are tried as pointers.
const MAX_WORDS: usize = 128;

/// Inputs of no format in particular.
const PLAIN_INPUTS: [&[u8]; 3] = [b"", b"Some text, of no format in particular.\n", &[0; 64]];

/// The six arguments that are passed in registers.
type Arguments = [u64; 6];

/// The sign that a function is called wrongly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallMismatch {
    /// It follows a pointer that lies beyond the input's length.
    #[error("it reads pointers from its first argument, so that is a handle or a structure")]
    Handle,
    /// Its first access lies far into the buffer, whatever the length.
    #[error("it starts at offset {0} of its first argument, so that is a handle or a structure")]
    Field(u64),
    /// It writes far into an empty buffer.
    #[error("it fills its first argument whatever the length, so that is a handle or an output")]
    Output,
    /// It follows the argument with this number, from 1.
    #[error("it takes its argument {0} for a pointer")]
    Pointer(usize),
    /// It crashes in one place without looking at the buffer.
    #[error("it crashes before it reads its input, so it needs other arguments or an earlier call")]
    Unprepared,
    /// No input is known that it does not crash on.
    #[error("it has crashed on every input so far")]
    AlwaysCrashes,
    /// It goes beyond a `buffer(N)` with this many bytes.
    #[error("it overruns a buffer({0}), which may be smaller than it expects")]
    SmallBuffer(u64),
}

/// The trial in which each `buffer(N)` has 16 MiB more.
const ROOMY: Arguments = [16 << 20, 0, 0, 0, 0, 0];

/// The trials of one library's function. It must stay on the thread that first used it.
#[derive(Debug)]
pub struct CallCheck {
    target: Target,
    width: Width,
    marker: u64,
    takes_path: bool,
    /// If the user has written the calls, the sizes of their buffers.
    buffers: Option<Vec<u64>>,
    /// The last trial's arguments, and what runs it.
    runner: Option<(Arguments, PlainRunner)>,
    /// What [`CallCheck::of_function`] has found.
    known: Option<Option<CallMismatch>>,
    /// Where its first access lies whatever the length, if that may be a header's field or a handle's.
    doubtful_field: Option<u64>,
    /// Whether the function has been seen to get through some input.
    pub(crate) has_passed: bool,
}

impl CallCheck {
    /// `None` unless `target` is `inscio call LIBRARY FUNCTION TAKES @@`.
    pub fn new(target: &Target) -> Option<Self> {
        let [_, word, _, function, takes, _] = &target.command[..] else { return None };
        let is_ours = std::env::current_exe().is_ok_and(|own| own == target.program);
        let width = target.dll_call().map_or(Width::Bits64, |call| call.width);
        (is_ours && word == "call").then(|| Self {
            width,
            marker: if width == Width::Bits32 { MARKER_32 } else { MARKER },
            target: target.clone(),
            takes_path: takes == "path",
            buffers: (function.to_string_lossy().parse().ok().filter(|_| takes == "calls"))
                .map(|calls: Calls| calls.buffer_sizes().collect()),
            runner: None,
            known: None,
            doubtful_field: None,
            has_passed: false,
        })
    }

    /// What shows, with no input in particular, that the function is called wrongly.
    pub fn of_function(&mut self) -> Result<Option<CallMismatch>> {
        if let Some(known) = self.known {
            return Ok(known);
        }
        let mut found = None;
        for input in PLAIN_INPUTS {
            let crash = self.crash(self.usual_arguments(input), input)?;
            self.has_passed |= crash.is_none();
            if let Some(crash) = crash.filter(|_| found.is_none() && self.buffers.is_none()) {
                found = self.null_argument(&crash, input)?;
            }
        }
        if self.buffers.is_some() {
            found = (!self.has_passed).then_some(CallMismatch::AlwaysCrashes);
        } else if !self.takes_path {
            for trial in [Self::structure, Self::length_as_pointer, Self::first_access] {
                if found.is_none() {
                    found = trial(self)?;
                }
            }
        }
        Ok(*self.known.insert(found))
    }

    /// What shows that `failure` on `input` comes of a wrong call.
    pub(crate) fn of_failure(
        &mut self,
        failure: &Failure,
        input: &[u8],
    ) -> Result<Option<CallMismatch>> {
        let found = self.of_function()?;
        if found.is_some() || !failure.kind.is_crash() {
            return Ok(found);
        } else if self.buffers.is_some() {
            return Ok(self.small_buffer(failure, input)?.map(CallMismatch::SmallBuffer));
        } else if let Some(offset) = self.doubtful_field.filter(|_| misuses_input(failure, input)) {
            // A short input is too small a block for a handle.
            return Ok(Some(CallMismatch::Field(offset)));
        }
        if let Some(crash) = self.crash(self.usual_arguments(input), input)?
            && let Some(found) = self.null_argument(&crash, input)?
        {
            return Ok(Some(found));
        }
        // An overrun can put the input's words where pointers were.
        let is_overrun = failure.message.is_some()
            || failure.heap.as_ref().is_some_and(|error| error.access == HeapAccess::Write);
        if !self.takes_path && !is_overrun && self.is_forged_handle(input)? {
            return Ok(Some(CallMismatch::Handle));
        }
        Ok((!self.has_passed).then_some(CallMismatch::AlwaysCrashes))
    }

    /// The size of a buffer of the calls' that `failure` may come of.
    fn small_buffer(&mut self, failure: &Failure, input: &[u8]) -> Result<Option<u64>> {
        let sizes = self.buffers.iter().flatten().copied();
        if let Some(block) = failure.heap.as_ref().and_then(|error| error.block.as_ref()) {
            // A function that ends by jumping to `malloc` leaves no frame, so the size must fit too.
            let (own, allocator) =
                (self.target.program.file_name(), own_frames(&block.allocated).next());
            let is_ours = allocator
                .is_some_and(|it| own == Some(OsStr::new(&*it.module)) || it.module == CALLER);
            let size = sizes.clone().find(|&size| size == block.size);
            return Ok(size.filter(|_| is_ours && !misuses_input(failure, input)));
        }
        // The heap checker may be off, and then a crash that larger buffers cure is the only sign.
        let Some(smallest) = sizes.min().filter(|_| failure.heap.is_none()) else {
            return Ok(None);
        };
        Ok(self.crash(ROOMY, input)?.is_none().then_some(smallest))
    }

    /// Finds the argument whose zero is the null pointer that `crash` has followed.
    fn null_argument(&mut self, crash: &Fault, input: &[u8]) -> Result<Option<CallMismatch>> {
        if !is_near(crash, 0) {
            return Ok(None);
        }
        for index in if self.takes_path { 1 } else { 2 }..size_of::<Arguments>() / 8 {
            let mut arguments = self.usual_arguments(input);
            arguments[index] = self.marker;
            // An optional pointer, which is only followed if it is not null, faults elsewhere.
            if self.crash(arguments, input)?.is_some_and(|moved| {
                moved.address == self.marker.wrapping_add(crash.address)
                    && moved.frames.first() == crash.frames.first()
            }) {
                return Ok(Some(CallMismatch::Pointer(index + 1)));
            }
        }
        Ok(None)
    }

    /// Passes a large buffer with a length that is too short for any pointer to lie in it.
    fn structure(&mut self) -> Result<Option<CallMismatch>> {
        for length in [0, 1] {
            for word in [self.marker, self.marker + DENSE, 0] {
                let buffer = self.filled(word, MAX_STRUCTURE);
                let Some(run) = self.run([INPUT, length, 0, 0, 0, 0], &buffer)? else { continue };
                if matches!(&run.status, Status::Crashed(fault) if word != 0 && is_near(fault, word))
                {
                    return Ok(Some(CallMismatch::Handle));
                } else if last_change(&run).is_some_and(|offset| offset >= MAX_PADDING) {
                    return Ok(Some(CallMismatch::Output));
                }
            }
        }
        Ok(None)
    }

    /// Sees whether a fault's address follows the length. The third argument may be the real length.
    fn length_as_pointer(&mut self) -> Result<Option<CallMismatch>> {
        let is_windows = self.target.platform.wine().is_some();
        let lengths = LONG_LENGTHS.map(|it| if is_windows { self.marker + it } else { it });
        for (third, word) in [(0, 0), (MAX_PADDING, 0), (MAX_PADDING, self.marker + DENSE)] {
            let mut faults_at = |length| {
                let buffer = self.filled(word, LONG_LENGTHS[1].min(length));
                let crash = self.crash([INPUT, length, third, 0, 0, 0], &buffer)?;
                Result::<_>::Ok(crash.is_some_and(|fault| is_near(&fault, length)))
            };
            if faults_at(lengths[0])? && faults_at(lengths[1])? {
                return Ok(Some(CallMismatch::Pointer(2)));
            }
        }
        Ok(None)
    }

    /// Passes a buffer that cannot be read, to see where the function first touches it, if at all.
    fn first_access(&mut self) -> Result<Option<CallMismatch>> {
        let Some(empty) = self.crash([self.marker, 0, 0, 0, 0, 0], &[])? else { return Ok(None) };
        let long = self.crash([self.marker, MAX_STRUCTURE, 0, 0, 0, 0], &[])?;
        let Some(long) = long.filter(|long| long.frames == empty.frames) else { return Ok(None) };
        if is_near(&empty, self.marker) {
            let offset = empty.address.saturating_sub(self.marker);
            let field = (offset >= MIN_FIELD && long.address == empty.address).then_some(offset);
            self.doubtful_field = field;
            return Ok(field.filter(|&offset| offset >= MAX_HEADER).map(CallMismatch::Field));
        }
        Ok((!self.has_passed).then_some(CallMismatch::Unprepared))
    }

    /// Whether the function follows a word of `input`, or one behind it, even if told that there is
    /// no input. Fuzzing can forge the magic number that guards a handle.
    fn is_forged_handle(&mut self, input: &[u8]) -> Result<bool> {
        let mut buffer = self.filled(self.marker, input.len() as u64 + MAX_STRUCTURE);
        buffer[..input.len()].copy_from_slice(input);
        let Some(crash) = self.crash([INPUT, 0, 0, 0, 0, 0], &buffer)? else { return Ok(false) };
        if crash.signal != libc::SIGSEGV || is_near(&crash, self.marker) {
            return Ok(is_near(&crash, self.marker));
        }
        let marker = self.filled(self.marker, 1);
        for start in (0..input.len()).step_by(marker.len()).take(MAX_WORDS) {
            let mut marked = buffer.clone();
            marked[start..][..marker.len()].copy_from_slice(&marker);
            if self
                .crash([INPUT, 0, 0, 0, 0, 0], &marked)?
                .is_some_and(|it| is_near(&it, self.marker))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn filled(&self, word: u64, length: u64) -> Vec<u8> {
        let size = self.width.word_size();
        word.to_le_bytes()[..size as usize].repeat(length.div_ceil(size) as usize)
    }

    fn usual_arguments(&self, input: &[u8]) -> Arguments {
        [INPUT, if self.takes_path { 0 } else { input.len() as u64 }, 0, 0, 0, 0]
    }

    fn crash(&mut self, arguments: Arguments, input: &[u8]) -> Result<Option<Fault>> {
        Ok(match self.run(arguments, input)?.map(|run| run.status) {
            Some(Status::Crashed(fault)) => Some(*fault),
            _ => None,
        })
    }

    /// `None` if the function did not open the path that it was given.
    fn run(&mut self, arguments: Arguments, input: &[u8]) -> Result<Option<PlainRun>> {
        let runner = match self.runner.take().filter(|(last, _)| *last == arguments) {
            Some((_, runner)) => runner,
            None => {
                let mut target = self.target.clone();
                let list = arguments.map(|argument| argument.to_string()).join(",");
                let is_trial = self.buffers.is_none() || arguments == ROOMY;
                target.command.extend(is_trial.then(|| format!("--trial={list}").into()));
                PlainRunner::new(&target)?
            }
        };
        let limits = Limits { time: std::time::Duration::ZERO, ..Limits::default() }.patient();
        match self.runner.insert((arguments, runner)).1.run(input, limits) {
            Err(error) if error.is_never_read() => Ok(None),
            result => Ok(Some(result?)),
        }
    }
}

/// Whether `fault` is an access to a structure at `pointer`, or to the allocator's header below it.
fn is_near(fault: &Fault, pointer: u64) -> bool {
    fault.signal == libc::SIGSEGV
        && fault.address.wrapping_sub(pointer).wrapping_add(MAX_PADDING) < MAX_STRUCTURE
}

fn last_change(run: &PlainRun) -> Option<u64> {
    String::from_utf8_lossy(&run.stdout).rsplit_once(CHANGED_AT)?.1.lines().next()?.parse().ok()
}

/// Whether `failure` is a misuse of the block that holds `input` and its terminator.
fn misuses_input(failure: &Failure, input: &[u8]) -> bool {
    let block = failure.heap.as_ref().and_then(|error| error.block.as_ref());
    block.is_some_and(|block| block.size == input.len() as u64 + 1)
}

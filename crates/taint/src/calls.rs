//! Follows the call stack, and finds the marked data that each call is given.
//!
//! In-memory fuzzing mutates a function's data at its entry, so it must know which marked bytes
//! were there at the entry and were then read. Copying the shadow at every call would cost too
//! much. Instead calls are numbered as they begin, and each marked byte knows how many had begun
//! when it was written: its age. A byte that is read during a call and is older than the call was
//! there at its entry. Only a sample of the calls is watched in this way.

use std::mem;

use iced_x86::Instruction;
use inscio_address::Address;
use inscio_semantics::{Cell, Transfer, is_through_import};
use inscio_trace::Moment;
use rustc_hash::FxHashMap;

use crate::convention::Convention;
use crate::data::{Data, MarkedByte, Storage};
use crate::report::{Call, Options, is_sampled};
use crate::word::Byte;

/// The most bytes kept of one call.
const MAX_CALL_BYTES: usize = 1 << 16;
/// The most bytes kept of all calls. Half of it is held back for each caller's first.
const MAX_TOTAL_BYTES: usize = 4 << 20;
/// What a call costs beside its data, in the same unit.
const CALL_OVERHEAD: usize = 32;
/// Deeper calls are not followed.
const MAX_CALL_DEPTH: usize = 1 << 14;
/// Functions may jump to each other without end, so only so many share one return address.
const MAX_TAIL_CALLS: usize = 4;
const ENDBR_LENGTH: u64 = 4;

/// A call that has not returned.
struct CallFrame {
    function: Address,
    return_address: Address,
    /// At the entry, where it points to the return address.
    stack_pointer: u64,
    is_watched: bool,
}

/// A call whose data is being noted.
struct Watched {
    number: u32,
    call: Call,
    /// Each with its age when it was read.
    bytes: Vec<(Storage, MarkedByte, u32)>,
}

#[derive(Default)]
struct Stack {
    frames: Vec<CallFrame>,
    watched: Vec<Watched>,
}

#[derive(Default)]
pub(crate) struct Calls<'a> {
    options: Options<'a>,
    convention: Convention,
    /// How many calls have begun.
    pub begun: u32,
    /// Bytes younger than this are no watched call's data.
    watched_since: u32,
    stack: Stack,
    thread: u32,
    other_threads: FxHashMap<u32, Stack>,
    /// The jump that the last instruction made, and that instruction.
    jump: Option<(Transfer, Instruction)>,
    is_function: FxHashMap<Address, bool>,
    /// For each function and return address, how many calls are passed, from the first with data on.
    counts: FxHashMap<(Address, Address), u64>,
    kept: Vec<(u32, Call)>,
    bytes_kept: usize,
}

impl<'a> Calls<'a> {
    pub fn new(options: Options<'a>, convention: Convention) -> Self {
        Self { options, convention, ..Self::default() }
    }

    /// Whether a byte of this age was there at the entry of a call whose data is noted.
    #[inline]
    pub fn watches(&self, age: u32) -> bool {
        age < self.watched_since
    }

    /// Notes that the running call reads `byte`, which holds `value`.
    #[inline]
    pub fn read(&mut self, storage: Storage, byte: &mut Byte, value: u8) {
        if self.watches(byte.age)
            && let Some(watched) = self.stack.watched.last_mut()
            && self.convention.is_argument(storage)
        {
            watched.add((storage, byte.report(value), byte.age));
            // This call need not hear of it again, and will tell its callers.
            byte.age = self.watched_since;
        }
    }

    #[inline]
    pub fn jump(&mut self, transfer: Transfer, from: &Instruction) {
        if self.options.calls > 0 {
            self.jump = Some((transfer, *from));
        }
    }

    /// Looks where the last instruction's jump, if it made one, has led.
    #[inline]
    pub fn arrive(&mut self, moment: &Moment<'_>) {
        if let Some((transfer, from)) = self.jump {
            self.jump = None;
            self.follow(transfer, &from, moment);
        }
    }

    /// The next instruction is not the one that the last one led to.
    pub fn interrupt(&mut self) {
        self.jump = None;
    }

    pub fn switch_thread(&mut self, thread: u32) {
        if thread != self.thread {
            let next = self.other_threads.remove(&thread).unwrap_or_default();
            self.other_threads.insert(self.thread, mem::replace(&mut self.stack, next));
            (self.thread, self.jump) = (thread, None);
            self.update_watched_since();
        }
    }

    fn follow(&mut self, transfer: Transfer, from: &Instruction, moment: &Moment<'_>) {
        let stack_pointer = moment.cell(Cell::STACK_POINTER);
        // By the stack pointer and not by returns, since `longjmp` and exceptions skip those.
        let lowest_alive = stack_pointer.saturating_add((transfer == Transfer::Call).into());
        while self.stack.frames.last().is_some_and(|frame| frame.stack_pointer < lowest_alive) {
            self.leave();
        }
        match transfer {
            Transfer::Call => {
                self.is_function.insert(moment.address(), true);
                self.enter(moment, Address(from.next_ip()));
            }
            Transfer::Jump => self.follow_tail_call(from, moment),
            Transfer::Return => {}
        }
    }

    fn follow_tail_call(&mut self, from: &Instruction, moment: &Moment<'_>) {
        let is_level = |frame: &&CallFrame| frame.stack_pointer == moment.cell(Cell::STACK_POINTER);
        let Some(top) = self.stack.frames.last().filter(is_level) else { return };
        let (target, known) = (moment.address(), self.options.is_function);
        let ask = || known.is_some_and(|is_function| is_function(target));
        let mut is_function = || *self.is_function.entry(target).or_insert_with(ask);
        // A jump to its own start is a loop.
        if target == top.function || !(is_through_import(from) || is_function()) {
            return;
        }
        // A PLT entry is a jump, perhaps after an `endbr64`, and no function of its own.
        let is_stub = is_through_import(from) && Address(from.ip()) - top.function <= ENDBR_LENGTH;
        let return_address = top.return_address;
        if is_stub || self.stack.frames.iter().rev().take_while(is_level).count() >= MAX_TAIL_CALLS
        {
            self.leave();
        }
        self.enter(moment, return_address);
    }

    fn enter(&mut self, moment: &Moment<'_>, return_address: Address) {
        if self.stack.frames.len() == MAX_CALL_DEPTH {
            return;
        }
        let function = moment.address();
        self.begun = self.begun.saturating_add(1);
        let is_watched = match self.counts.get_mut(&(function, return_address)) {
            None => self.bytes_kept < MAX_TOTAL_BYTES,
            Some(count) if is_sampled(*count, self.options.calls) => {
                self.bytes_kept < MAX_TOTAL_BYTES / 2
            }
            Some(count) => {
                *count += 1;
                false
            }
        };
        let stack_pointer = moment.cell(Cell::STACK_POINTER);
        self.stack.frames.push(CallFrame { function, return_address, stack_pointer, is_watched });
        if is_watched {
            let registers = std::array::from_fn(|index| moment.cell(Cell::general(index as u8)));
            let (occurrence, convention) = (moment.occurrence, self.convention);
            let (data, is_cut) = (Vec::new(), false);
            let call =
                Call { function, occurrence, return_address, registers, data, is_cut, convention };
            self.stack.watched.push(Watched { number: self.begun, call, bytes: Vec::new() });
            self.update_watched_since();
        }
    }

    fn leave(&mut self) {
        if self.stack.frames.pop().is_some_and(|frame| frame.is_watched)
            && let Some(watched) = self.stack.watched.pop()
        {
            self.update_watched_since();
            if !watched.bytes.is_empty() {
                self.keep(watched);
            }
        }
    }

    fn update_watched_since(&mut self) {
        self.watched_since = self.stack.watched.last().map_or(0, |watched| watched.number);
    }

    fn keep(&mut self, Watched { number, call, bytes }: Watched) {
        if let Some(caller) = self.stack.watched.last_mut() {
            caller.call.is_cut |= call.is_cut;
            let older = bytes.iter().filter(|&&(_, _, age)| age < self.watched_since);
            older.for_each(|&byte| caller.add(byte));
        }
        // A recursion has many calls under way before the first is counted.
        let count = self.counts.entry((call.function, call.return_address)).or_default();
        let room = if *count == 0 { MAX_TOTAL_BYTES } else { MAX_TOTAL_BYTES / 2 };
        if is_sampled(*count, self.options.calls) && self.bytes_kept < room {
            self.bytes_kept += bytes.len() + CALL_OVERHEAD;
            let data =
                Data::gather(bytes.into_iter().map(|(storage, byte, _)| (storage, byte)).collect());
            self.kept.push((number, Call { data, ..call }));
        }
        *count += 1;
    }

    /// The calls that were kept, with those that never returned.
    pub fn finish(mut self) -> Vec<Call> {
        let mut others = mem::take(&mut self.other_threads).into_values();
        loop {
            while !self.stack.frames.is_empty() {
                self.leave();
            }
            let Some(next) = others.next() else { break };
            self.stack = next;
        }
        self.kept.sort_by_key(|&(number, _)| number);
        self.kept.into_iter().map(|(_, call)| call).collect()
    }
}

impl Watched {
    fn add(&mut self, byte: (Storage, MarkedByte, u32)) {
        if self.bytes.len() < MAX_CALL_BYTES {
            self.bytes.push(byte);
        } else {
            self.call.is_cut = true;
        }
    }
}

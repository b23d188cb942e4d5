//! Gathering a trace's constraints, with an expression for each value that comes from the input.
//!
//! [`PathBuilder`] is the [`Domain`] that makes a replay symbolic: the shadow of a value is its
//! expression. A branch on one becomes a constraint. Where an expression cannot be had, as for the
//! address of a store or an instruction without a model, the operands are pinned to their traced
//! values. Every new expression is compared with the traced value, so a mistake here loses a
//! dependency but never gives a wrong formula for the traced input.

mod operators;
mod tables;

use inscio_address::{Address, ModuleMap};
use inscio_semantics::{Cell, Operator, Transfer};
use inscio_trace::{Datum, Domain, Event, Moment, Origin, SnapshotMemory, State, Trace, replay};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::expr::{Binary, Expr, mask};
use crate::{
    Check, ChecksumTest, Constraint, ConstraintKind, Exprs, Index, Path, SymbolicByte, Until,
    Varying,
};
use tables::{TableLoad, Tables};

/// A path ends once it has this many expressions, which take about 100 bytes each.
const MAX_PATH_NODES: usize = 600_000;
/// It is also cut this long after the caller's time is up.
const MAX_OVERDUE: inscio_effort::Effort = 700 * inscio_effort::MILLISECOND;
/// A branch is no checksum test once so many nodes have been searched in vain. Each branch of a range
/// decoder has hundreds that look much like one, and runs thousands of times.
const MAX_FRUITLESS_NODES: usize = 2400;
/// The usual nanoseconds for one instruction, beyond those of its replay.
const INSTRUCTION_EFFORT: u64 = 120;

/// The shadow of a byte in a register or in memory: the byte `index` of `word`.
/// Words are only taken apart when a part is used.
#[derive(Clone, Copy, Debug)]
struct ShadowByte {
    word: Expr,
    index: u8,
    since: u32,
    writer: Address,
}

struct PathBuilder<'a> {
    path: Path,
    until: Until<'a>,
    modules: &'a ModuleMap,
    memory: &'a dyn SnapshotMemory,
    tables: Tables<'a>,
    /// The thread that the trace starts with.
    thread: Option<u32>,
    /// The expressions that are constraints already.
    constrained: FxHashSet<Expr>,
    /// For each branch and its caller, the nodes that have been searched for a checksum test since one was found.
    searched: FxHashMap<(Address, Address), usize>,
    /// The places of the path's indexes.
    indexed: FxHashSet<(Address, Address)>,
    instruction: Address,
    stack_pointer: u64,
    /// The calls that have not returned, each with the stack pointer before it.
    calls: Vec<(Address, u64)>,
    /// Where the bytes now being split go, if that is memory.
    store: Option<Address>,
}

impl Path {
    /// The path that `trace`, a run of `input` from a snapshot with this `memory`, took.
    pub fn follow(
        trace: &Trace,
        memory: &dyn SnapshotMemory,
        input: &[u8],
        until: Until<'_>,
    ) -> Self {
        let mut builder = PathBuilder {
            path: Self { exprs: Exprs::new(input), ..Self::default() },
            until,
            modules: &trace.modules,
            memory,
            tables: Tables::new(memory),
            thread: None,
            constrained: FxHashSet::default(),
            searched: FxHashMap::default(),
            indexed: FxHashSet::default(),
            instruction: Address(0),
            stack_pointer: 0,
            calls: Vec::new(),
            store: None,
        };
        let summary = replay(trace, &mut builder);
        // Building expressions takes about twice as long as the replay itself.
        inscio_effort::spend(summary.instructions * INSTRUCTION_EFFORT);
        let is_whole = !(trace.cut || summary.out_of_room || builder.is_done());
        let mut path = builder.path;
        path.has_arrived |= until == Until::End && is_whole;
        path.is_doubtful = summary.mismatches > 0;
        path.find_decoded();
        path
    }
}

impl PathBuilder<'_> {
    fn expr(&mut self, datum: Datum<'_, Expr>) -> Expr {
        datum.shadow.copied().unwrap_or_else(|| self.path.exprs.constant(datum.value, datum.bits))
    }

    /// `expr` as a shadow: none if it has turned out constant.
    fn shadow(&self, expr: Expr) -> Option<Expr> {
        (!self.path.exprs.is_constant(expr)).then_some(expr)
    }

    fn constrain(&mut self, expr: Expr, kind: ConstraintKind) {
        if self.path.exprs.is_constant(expr) || !self.constrained.insert(expr) {
            return;
        }
        let address = self.instruction;
        let is_outside_library = |&&(call, _): &&(Address, u64)| {
            self.modules.at(call).is_some_and(|module| !module.is_runtime())
        };
        let caller = self.calls.iter().rfind(is_outside_library).map_or(address, |&(call, _)| call);
        let checks = if kind == ConstraintKind::Branch {
            self.checks(expr, (address, caller))
        } else {
            Vec::new()
        };
        if !checks.is_empty() {
            let test = ChecksumTest { constraint: self.path.constraints.len(), checks };
            if let Until::FailedTest(known) = self.until {
                let is_known = known.iter().any(|known| [address, caller].contains(known));
                self.path.has_arrived |= is_known && !test.passed(&self.path.exprs);
            }
            self.path.tests.push(test);
        }
        self.path.constraints.push(Constraint { address, caller, expr, kind });
    }

    fn checks(&mut self, condition: Expr, branch: (Address, Address)) -> Vec<Check> {
        self.path.is_late |= inscio_effort::overdue_by() > MAX_OVERDUE;
        let searched = self.searched.entry(branch).or_default();
        if *searched > MAX_FRUITLESS_NODES {
            return Vec::new();
        }
        let checks = self.path.exprs.search_checks(condition, searched);
        if !checks.is_empty() {
            *searched = 0;
        }
        checks
    }

    fn note_index(&mut self, expr: Expr) {
        let place =
            (self.instruction, self.calls.last().map_or(self.instruction, |&(call, _)| call));
        if self.indexed.insert(place)
            && self.modules.at(self.instruction).is_some_and(|it| !it.is_runtime())
        {
            self.path.indexes.push(Index { place, expr, since: self.path.constraints.len() });
        }
    }

    fn pin_expr(&mut self, expr: Expr) {
        // As an equation, `p + 1` and `p + 2` are pinned by one and the same constraint.
        let exprs = &mut self.path.exprs;
        let unchanged = exprs.binary_with(Binary::Equal, expr, exprs.value(expr));
        self.constrain(unchanged, ConstraintKind::Pin);
    }

    fn byte(&self, word: Expr, index: u8) -> ShadowByte {
        let since = self.path.constraints.len() as u32;
        ShadowByte { word, index, since, writer: self.instruction }
    }

    fn symbolic(&mut self, byte: ShadowByte) -> Option<SymbolicByte> {
        let expr = self.part(byte, 1);
        let (writer, since) = (byte.writer, byte.since as usize);
        Some(SymbolicByte { expr: self.shadow(expr)?, writer, since })
    }

    /// `count` bytes of a word, from `first` on.
    fn part(&mut self, first: ShadowByte, count: usize) -> Expr {
        let exprs = &mut self.path.exprs;
        let (low, wanted) = (8 * first.index, 8 * count as u8);
        let part = exprs.extract(first.word, low, wanted.min(exprs.width(first.word) - low));
        exprs.zero_extend(part, wanted)
    }
}

impl Domain for PathBuilder<'_> {
    type Word = Expr;
    type Byte = ShadowByte;

    fn input(&mut self, offset: u64) -> Option<ShadowByte> {
        let expr = self.path.exprs.input(offset as usize);
        Some(self.byte(self.shadow(expr)?, 0))
    }

    fn join(
        &mut self,
        _: Origin,
        bytes: &mut [Option<ShadowByte>],
        value: u64,
        bits: u8,
    ) -> Option<Expr> {
        let follows = |a: &Option<ShadowByte>, b: &Option<ShadowByte>| match (a, b) {
            (Some(a), Some(b)) => a.word == b.word && a.index + 1 == b.index,
            _ => a.is_none() && b.is_none(),
        };
        // Mostly a word is read back whole, as it was written.
        if let [Some(ShadowByte { word, index: 0, .. }), ..] = *bytes
            && self.path.exprs.width(word) == bits
            && self.path.exprs.value(word) == value
            && bytes.windows(2).all(|pair| follows(&pair[0], &pair[1]))
        {
            return Some(word);
        }
        let (mut whole, mut low) = (None, 0);
        for run in bytes.chunk_by(follows) {
            let width = 8 * run.len() as u8;
            let traced = (value >> low) & mask(width);
            // Something that the trace does not show may have written over marked bytes.
            let part = run[0].map(|first| self.part(first, run.len()));
            let part = part.filter(|&part| self.path.exprs.value(part) == traced);
            let part = part.unwrap_or_else(|| self.path.exprs.constant(traced, width));
            whole = Some(whole.map_or(part, |lower| self.path.exprs.concat(part, lower)));
            low += width;
        }
        let whole = self.path.exprs.extract(whole?, 0, bits);
        self.shadow(whole)
    }

    fn split(&mut self, &word: &Expr, _: u64, index: u8) -> Option<ShadowByte> {
        if self.path.exprs.node(word).maybe_set.to_le_bytes()[usize::from(index)] == 0 {
            return None;
        }
        let byte = self.byte(word, index);
        if let Some(address) = self.store.map(|start| start + index.into()) {
            self.tables.forget(address, 1);
            if self.until == Until::Decoded(address) {
                let symbolic = self.symbolic(byte);
                self.path.has_arrived |= symbolic
                    .is_some_and(|symbolic| self.path.exprs.as_input(symbolic.expr).is_none());
            }
        }
        Some(byte)
    }

    fn compute(
        &mut self,
        operator: Operator,
        operands: &[Datum<'_, Expr>],
        result: u64,
        bits: u8,
    ) -> Option<Expr> {
        let first = self.expr(operands[0]);
        let [b, c] =
            [1, 2].map(|index| operands.get(index).map_or(first, |&operand| self.expr(operand)));
        let exact = operators::translate(&mut self.path.exprs, operator, [first, b, c], bits);
        if let Some(expr) = exact.filter(|&expr| self.path.exprs.value(expr) == result) {
            return self.shadow(expr);
        }
        [first, b, c].into_iter().for_each(|operand| self.pin_expr(operand));
        // An opaque node has two operands, so a third takes one more node.
        let rest = if c == first { b } else { self.path.exprs.opaque(b, c, 0, 1) };
        Some(self.path.exprs.opaque(first, rest, result, bits))
    }

    fn look_up(
        &mut self,
        address: Datum<'_, Expr>,
        offset: u8,
        found: Datum<'_, Expr>,
    ) -> Option<Expr> {
        let address = self.expr(address);
        self.note_index(address);
        let table = found.shadow.is_none().then(|| {
            self.tables.look_up(&mut self.path.exprs, address, offset, found.value, found.bits)
        });
        let Some(TableLoad { expr, assumes }) = table.flatten() else {
            self.pin_expr(address);
            return found.shadow.copied();
        };
        assumes.into_iter().for_each(|assumed| self.pin_expr(assumed));
        self.shadow(expr)
    }

    fn moved(
        &mut self,
        _: Datum<'_, Expr>,
        _: Address,
        byte: Option<ShadowByte>,
    ) -> Option<ShadowByte> {
        byte.map(|byte| self.byte(byte.word, byte.index))
    }

    fn pin(&mut self, datum: Datum<'_, Expr>) {
        if let Some(&expr) = datum.shadow {
            self.note_index(expr);
            self.pin_expr(expr);
        }
    }

    fn instruction(&mut self, moment: &Moment<'_>) {
        self.instruction = moment.address();
        self.stack_pointer = moment.cell(Cell::STACK_POINTER);
        self.store = None;
        let here = Until::Site { address: self.instruction, occurrence: moment.occurrence };
        self.path.has_arrived |= self.until == here;
        self.path.varying = self.path.varying.or_else(|| Varying::of_moment(moment, self.memory));
    }

    fn branch(&mut self, condition: Datum<'_, Expr>, _: Address) {
        if let Some(&expr) = condition.shadow {
            self.constrain(expr, ConstraintKind::Branch);
        }
    }

    fn jump(&mut self, transfer: Transfer, target: Datum<'_, Expr>) {
        if let Some(&expr) = target.shadow {
            self.constrain(expr, ConstraintKind::Jump);
        }
        // By the stack pointer, since `longjmp` and exceptions leave calls without a return.
        let depth = self.stack_pointer
            + if transfer == Transfer::Return { self.modules.width().word_size() } else { 0 };
        while self.calls.pop_if(|&mut (_, before)| before <= depth).is_some() {}
        if transfer == Transfer::Call {
            self.calls.push((self.instruction, self.stack_pointer));
        }
    }

    fn stored(&mut self, address: Address, value: u64, bits: u8) {
        self.store = Some(address);
        self.tables.write(address, &value.to_le_bytes()[..usize::from(bits / 8)]);
    }

    fn copied(&mut self, to: Address, from: Address, length: u64) {
        self.tables.copy(to, from, length);
    }

    fn filled(&mut self, to: Address, length: u64, value: u64, bits: u8) {
        self.tables.fill(to, length, &value.to_le_bytes()[..usize::from(bits / 8)]);
    }

    fn event(&mut self, event: &Event) {
        let is_switch = match *event {
            Event::Thread(thread) => *self.thread.get_or_insert(thread) != thread,
            _ => *event == Event::SignalEntered,
        };
        self.path.varying = self.path.varying.or(is_switch.then_some(Varying::Scheduling));
        if let Event::Input { address, length, .. }
        | Event::Overwritten { address, length }
        | Event::Copied { to: address, length, .. } = *event
        {
            self.tables.forget(address, length);
        }
    }

    fn is_done(&self) -> bool {
        self.path.exprs.size() > MAX_PATH_NODES || self.path.is_late
    }

    fn stops_here(&self) -> bool {
        self.path.has_arrived
    }

    fn finish(&mut self, state: &State<'_, ShadowByte>) {
        for cell in Cell::registers() {
            let bytes = state.register(cell).map(|byte| self.symbolic(byte?));
            self.path.cells.push((state.value(cell), bytes));
        }
        let memory = state.memory().into_iter().take(MAX_PATH_NODES);
        self.path.memory =
            memory.filter_map(|(at, byte)| Some((Address(at), self.symbolic(byte)?))).collect();
    }
}

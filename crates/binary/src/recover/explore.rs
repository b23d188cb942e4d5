//! Follows one function's code from its entry.
//!
//! The explorer decodes straight on, and queues the target of each branch. Indirect jumps wait
//! until the queue is empty, and `slice` then looks for their tables. The hard part is telling
//! where the function ends: whether a jump is a tail call, and whether a call returns. The height
//! of the stack, the frames and the [`Knowledge`] of other functions decide that.

use std::collections::VecDeque;
use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use super::body::{Body, CallKind, Callee};
use super::marks::{CLAIMED, DATA, FRAME_EDGE, NEVER_RETURNS, POINTED_AT, START};
use super::shapes::INT3;
use super::steps::{Link, Step, Steps};
use super::sweep::Sweep;
use super::{Knowledge, callee_name, convention, jump_table, shapes, slice};
use crate::routines;

/// The most instructions followed in one function.
const MAX_INSTRUCTIONS: usize = 1 << 20;
/// How many instructions before a read its pointer may have been taken.
const MAX_POINTER_DISTANCE: usize = 8;

/// The unclaimed bytes in which a function is only guessed to start.
#[derive(Clone, Copy)]
pub(super) struct Gap {
    pub start: u64,
    /// The next address that an earlier guess has taken.
    pub limit: u64,
}

/// A place still to be decoded.
struct Pending {
    address: u64,
    parent: Option<u32>,
    height: Option<i32>,
}

struct Explorer<'a> {
    known: &'a Knowledge<'a>,
    gap: Option<Gap>,
    /// The entry's frame, or else all up to the next function.
    region: Range<u64>,
    is_framed: bool,
    pending: VecDeque<Pending>,
    steps: Steps,
    indirect_jumps: Vec<u32>,
    unresolved: Vec<u32>,
    sweeps: FxHashMap<u64, Sweep>,
    body: Body,
}

/// Finds the function at `entry`. A guess names its `gap`, and is given up at the first oddity.
pub(super) fn explore(known: &Knowledge, entry: u64, gap: Option<Gap>) -> Body {
    let frame = known.image.frame_at(entry);
    let mut explorer = Explorer {
        known,
        gap,
        region: frame.map_or_else(|| entry..known.next_start(entry), |frame| frame.range.clone()),
        is_framed: frame.is_some(),
        pending: VecDeque::from([Pending { address: entry, parent: None, height: Some(0) }]),
        steps: Steps::default(),
        indirect_jumps: Vec::new(),
        unresolved: Vec::new(),
        sweeps: FxHashMap::default(),
        body: Body { entry, ..Body::default() },
    };
    explorer.drain();
    explorer.adopt_unreached_code();
    explorer.adopt_seen_code();
    explorer.steps.into_body(explorer.body)
}

impl Explorer<'_> {
    fn drain(&mut self) {
        loop {
            while let Some(next) = self.pending.pop_front() {
                if self.body.is_odd && self.gap.is_some() {
                    return;
                }
                self.decode_from(next);
            }
            let Some(jump) = self.indirect_jumps.pop() else { return };
            self.resolve(jump);
        }
    }

    /// Decodes straight on until the code stops or meets what is already decoded.
    fn decode_from(&mut self, Pending { address, mut parent, mut height }: Pending) {
        if self.steps.lead(address) {
            return;
        }
        if self.steps.len() >= MAX_INSTRUCTIONS || self.known.is_out_of_budget() {
            self.body.is_odd = true;
            return;
        }
        let first = self.steps.len();
        let mut decoder = self.known.image.decoder(address);
        let marks = self.known.marks.starting_at(address);
        loop {
            let instruction = decoder.decode();
            self.body.is_odd |= shapes::is_odd(&instruction);
            if instruction.is_invalid() {
                parent.into_iter().for_each(|parent| self.steps.returning.push(parent));
                break;
            }
            let is_leader = self.steps.len() == first;
            height = shapes::stack_height(height, &instruction);
            let step = self.steps.push(Step { instruction, parent, height, is_leader });
            parent = Some(step);
            self.note_operands(step, &instruction);
            if !self.follow(step, &instruction, &mut height) {
                break;
            }
            let next = instruction.next_ip();
            let flags = marks.get(decoder.position()).copied().unwrap_or(DATA);
            let is_branch = instruction.flow_control() == FlowControl::ConditionalBranch;
            let is_over = self.gap.is_some() && self.body.is_odd;
            if is_branch
                || is_over
                || flags & (START | DATA) != 0
                || self.steps.holds(next)
                || self.is_taken(next)
                || self.steps.len() >= MAX_INSTRUCTIONS
            {
                self.link(step, next, Link::Fall);
                break;
            }
        }
        self.known.spend(self.steps.len() - first);
    }

    /// Deals with where an instruction sends control, and says whether the next one runs too.
    fn follow(&mut self, step: u32, instruction: &Instruction, height: &mut Option<i32>) -> bool {
        let is_near = matches!(instruction.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64);
        let target = instruction.near_branch_target();
        match instruction.flow_control() {
            // 32-bit code calls the next instruction to learn its own address.
            FlowControl::Call if is_near && target == instruction.next_ip() => {
                *height = height.map(|height| height.saturating_add(4));
            }
            FlowControl::Call if is_near => return self.call(step, Some(Callee::Local(target))),
            FlowControl::IndirectCall => return self.call(step, self.known.import(instruction)),
            FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend if is_near => {
                self.link(step, target, Link::Branch);
                if instruction.mnemonic() == Mnemonic::Xbegin {
                    self.link(step, instruction.next_ip(), Link::Fall);
                    return false;
                }
            }
            FlowControl::UnconditionalBranch if is_near => self.link(step, target, Link::Jump),
            FlowControl::IndirectBranch => match self.known.import(instruction) {
                Some(callee) => self.steps.calls.push((step, callee, CallKind::TailCall)),
                None => self.indirect_jumps.push(step),
            },
            FlowControl::Return => {
                // In 32-bit code a callee may pop its arguments, so heights run high there.
                let is_64_bit = self.known.image.bitness == 64;
                self.body.is_fragment |= height.is_some_and(|h| h < 0 && (is_64_bit || h < -4));
                self.steps.returning.push(step);
            }
            FlowControl::Interrupt if instruction.mnemonic() == Mnemonic::Int3 => {
                return !self.ends_code(instruction.next_ip());
            }
            _ => {}
        }
        !shapes::stops(instruction)
    }

    fn call(&mut self, step: u32, callee: Option<Callee>) -> bool {
        let next = self.steps[step].instruction.next_ip();
        if let Some(pad) = self.known.image.landing_pad(next) {
            self.link(step, pad, Link::Unwind);
        }
        let is_final = callee.is_some_and(|callee| self.never_returns(step, callee));
        let goes_on = !is_final && !self.ends_code(next);
        match callee {
            Some(Callee::Local(target)) if !self.known.image.is_code(target) => {
                // Static programs call absent weak functions at address 0, behind a check.
                self.body.is_odd |= target != 0;
            }
            Some(callee) => {
                let transfer = if goes_on { CallKind::Call } else { CallKind::FinalCall };
                self.steps.calls.push((step, callee, transfer));
            }
            None => {}
        }
        goes_on
    }

    fn never_returns(&self, step: u32, callee: Callee) -> bool {
        let name = callee_name(self.known.image, callee);
        let has_status = || {
            let status = slice::constant(self.known, &self.steps, step, Register::RDI);
            let is_own =
                matches!(callee, Callee::Local(target) if !self.known.image.is_stub(target));
            self.known.image.bitness == 64 && !is_own && status.is_some_and(|status| status != 0)
        };
        match callee {
            Callee::Local(target) if self.known.marks.has(target, NEVER_RETURNS) => true,
            Callee::Import(_) if routines::never_returns(name) => true,
            _ => routines::exits_on_status(name) && has_status(),
        }
    }

    /// Whether only padding lies between `address` and the end of the function. A call that is
    /// followed so does not return, whatever its callee does at other times.
    fn ends_code(&self, address: u64) -> bool {
        let Knowledge { image, marks, .. } = self.known;
        let next = shapes::skip_padding(image, address, address + shapes::MAX_PADDING);
        if marks.any(address..next + 1, START | FRAME_EDGE | DATA) || !image.is_code(next) {
            return true;
        }
        let is_filler = matches!(image.code_at(address), [INT3, INT3, ..] | [0, 0, ..]);
        let is_set_apart = next > address || marks.has(next, POINTED_AT);
        let is_entry = || shapes::is_aligned(next) && shapes::has_prologue(image, next);
        is_filler || (!self.is_framed && is_set_apart && is_entry())
    }

    /// Whether a guess has run into code that something else has taken.
    fn is_taken(&self, address: u64) -> bool {
        self.gap.is_some_and(|gap| {
            address == gap.limit
                || (gap.start..self.body.entry).contains(&address)
                || self.known.marks.has(address, CLAIMED)
        })
    }

    /// Adds an edge from `step` to `target`, or a tail call if that is another function.
    fn link(&mut self, step: u32, target: u64, link: Link) {
        let Knowledge { image, marks, .. } = self.known;
        let height = self.steps[step].height;
        let is_balanced = link == Link::Jump && height == Some(0);
        let may_be_tail_call = is_balanced && image.frame_at(target).is_none();
        let is_foreign = self.is_taken(target);
        let source = self.steps[step].instruction.ip();
        let leaves_region = self.region.contains(&source) && !self.region.contains(&target);
        let could_be_entry = || {
            (!is_foreign || shapes::is_aligned(target)) && !convention::is_broken_at(image, target)
        };
        let is_new_function = || may_be_tail_call && leaves_region && could_be_entry();
        let is_function =
            target != self.body.entry && (marks.has(target, START) || is_new_function());
        if !image.is_code(target) || marks.has(target, DATA) {
            self.body.is_odd = true;
            self.steps.returning.push(step);
        } else if is_function {
            let is_tail_call =
                link == Link::Fall || (link == Link::Jump && height.unwrap_or(0) == 0);
            let transfer = if is_tail_call { CallKind::TailCall } else { CallKind::Branch };
            self.steps.calls.push((step, Callee::Local(target), transfer));
        } else if is_foreign {
            self.body.is_fragment = true;
            self.steps.returning.push(step);
        } else {
            if may_be_tail_call && self.region.contains(&target) {
                self.body.possible_tail_calls.push(target);
            }
            self.steps.links.push((step, target, link));
            self.pending.push_back(Pending { address: target, parent: Some(step), height });
        }
    }

    /// Notes the code addresses that an instruction takes or reads.
    fn note_operands(&mut self, step: u32, instruction: &Instruction) {
        let image = self.known.image;
        let mnemonic = instruction.mnemonic();
        if mnemonic == Mnemonic::Mov && instruction.op0_register().full_register() == Register::RSP
        {
            self.body.switches_stack |= instruction.op1_register().full_register() != Register::RBP;
        }
        let base = instruction.memory_base();
        if let Some(address) = shapes::named_address(instruction) {
            if (base == Register::RIP || image.is_fixed) && image.is_code(address) {
                match instruction.memory_size().size() as u64 {
                    _ if mnemonic == Mnemonic::Lea => self.body.pointers.push(address),
                    size => self.body.data.push(address..address + size.max(1)),
                }
            }
        } else if base != Register::None && !self.body.pointers.is_empty() {
            self.note_read_through_pointer(step, instruction);
        }
        if image.is_fixed && matches!(mnemonic, Mnemonic::Mov | Mnemonic::Push) {
            let value = shapes::immediate(instruction, instruction.op_count() - 1);
            self.body.pointers.extend(value.map(|v| image.wrap(v)).filter(|&v| image.is_code(v)));
        }
    }

    /// A code address that is taken and soon read through is a table kept among the code.
    fn note_read_through_pointer(&mut self, step: u32, instruction: &Instruction) {
        if matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop) {
            return;
        }
        let base = instruction.memory_base().full_register();
        let earlier =
            self.steps.path_before(step).take(MAX_POINTER_DISTANCE).map(|(_, earlier)| earlier);
        let source = earlier.into_iter().find(|e| e.op0_register().full_register() == base);
        let address = source.and_then(|source| match source.mnemonic() {
            Mnemonic::Lea => shapes::fixed_address(source),
            Mnemonic::Mov => shapes::immediate(source, 1),
            _ => None,
        });
        if let Some(address) = address.filter(|address| self.body.pointers.last() == Some(address))
        {
            let start = address.wrapping_add(instruction.memory_displacement64());
            self.body.data.push(start..start.saturating_add(1));
        }
    }

    fn resolve(&mut self, jump: u32) {
        let table = slice::table(self.known, &self.steps, jump);
        let cases = table.map(|table| {
            jump_table::read(self.known, &table, self.region.clone(), &mut self.sweeps)
        });
        match cases.filter(|cases| !cases.targets.is_empty()) {
            Some(cases) => {
                self.body.data.extend(cases.data);
                cases.targets.into_iter().for_each(|target| self.link(jump, target, Link::Branch));
            }
            None => {
                self.unresolved.push(jump);
                self.steps.returning.push(jump);
            }
        }
    }

    /// Gives a jump whose targets are unknown the code in its frame that nothing else reaches,
    /// provided that the whole frame reads as plain code.
    fn adopt_unreached_code(&mut self) {
        let Some(&jump) = self.unresolved.first().filter(|_| self.is_framed) else { return };
        let sweep = Sweep::new(self.known, self.region.clone());
        if !sweep.is_clean || !self.steps.addresses().all(|address| !sweep.splits(address)) {
            return;
        }
        for address in sweep.after_stops {
            if !self.steps.holds(address) && !self.known.marks.has(address, START | DATA) {
                self.link(jump, address, Link::Branch);
                self.drain();
            }
        }
    }

    /// Adds the code in this function's region that ran, though nothing was seen to lead there.
    fn adopt_seen_code(&mut self) {
        let seen = self.known.seen;
        let first = seen.partition_point(|&address| address < self.region.start);
        let end = self.region.end;
        for &address in seen[first..].iter().take_while(|&&address| address < end) {
            if self.steps.holds(address) || self.known.marks.has(address, START) {
                continue;
            }
            // Without such a jump, it is a call that came back after all.
            let before = || self.steps.last_before(address).filter(|_| self.is_framed);
            if let Some(source) = self.unresolved.first().copied().or_else(before) {
                self.link(source, address, Link::Branch);
                self.drain();
            }
        }
    }
}

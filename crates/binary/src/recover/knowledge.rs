//! What is known about the whole file while one function is followed.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use iced_x86::Instruction;

use super::body::Callee;
use super::marks::{CodeMarks, DATA, FRAME_EDGE, NEVER_RETURNS, POINTED_AT, START};
use super::{shapes, stubs};
use crate::load::Image;
use crate::routines;

/// Instructions decoded for each byte of code before giving up. Real files need less than two;
/// crafted ones, whose functions all share their code, would need quadratic time and memory.
const BUDGET_PER_BYTE: usize = 6;
const MIN_BUDGET: usize = 1 << 20;

pub(super) struct Knowledge<'a> {
    pub image: &'a Image<'a>,
    pub marks: CodeMarks,
    /// Addresses at which instructions have run, sorted.
    pub seen: &'a [u64],
    starts: BTreeSet<u64>,
    budget: usize,
    spent: AtomicUsize,
}

impl<'a> Knowledge<'a> {
    pub fn new(image: &'a Image<'a>, seen: &'a [u64]) -> Self {
        let mut marks = CodeMarks::new(image);
        for frame in &image.frames {
            marks.set(frame.range.start, FRAME_EDGE);
            marks.set(frame.range.end, FRAME_EDGE);
        }
        for object in &image.objects {
            marks.set_range(object.clone(), DATA);
        }
        // A program may have an `err` of its own. The code decides, unless it switches stacks.
        for symbol in image.symbols.iter().filter(|symbol| routines::leaves_its_stack(symbol.name))
        {
            marks.set(symbol.address, NEVER_RETURNS);
        }
        for &(_, pointer) in &image.relocated {
            marks.set(pointer, POINTED_AT);
        }
        if image.is_fixed && image.relocated.is_empty() {
            let word = image.pointer_size();
            let slots = image.segments.iter().flat_map(|segment| {
                let range = segment.range();
                (range.start.next_multiple_of(word as u64)..range.end).step_by(word)
            });
            let data = slots.filter(|&slot| !image.is_code(slot));
            data.filter_map(|slot| image.number(slot, word))
                .for_each(|to| marks.set(to, POINTED_AT));
        }
        let budget = MIN_BUDGET + image.code_size() * BUDGET_PER_BYTE;
        Self { image, marks, seen, starts: BTreeSet::new(), budget, spent: AtomicUsize::new(0) }
    }

    /// Notes that a function starts at `address`, unless that is known or cannot be.
    pub fn add_start(&mut self, address: u64) -> bool {
        let is_new = self.image.is_code(address) && !self.marks.has(address, START | DATA);
        if is_new {
            self.marks.set(address, START);
            self.starts.insert(address);
        }
        is_new
    }

    pub fn remove_start(&mut self, address: u64) {
        self.marks.clear(address, START | NEVER_RETURNS);
        self.starts.remove(&address);
    }

    /// Where the next function after `address` starts, or else its section ends.
    pub fn next_start(&self, address: u64) -> u64 {
        let end = address + self.image.code_at(address).len() as u64;
        self.starts.range(address + 1..).next().map_or(end, |&next| next.min(end))
    }

    /// The import that an indirect call or jump goes to.
    pub fn import(&self, instruction: &Instruction) -> Option<Callee> {
        let slot = shapes::slot(self.image, instruction)?;
        self.image.imports.contains_key(&slot).then_some(Callee::Import(slot))
    }

    /// The code in this file that a call runs first.
    pub fn definition(&self, callee: Callee) -> Option<u64> {
        match callee {
            Callee::Local(address) => Some(address),
            Callee::Import(slot) => self.image.imports.get(&slot)?.definition,
        }
    }

    pub fn spend(&self, instructions: usize) {
        self.spent.fetch_add(instructions, Ordering::Relaxed);
    }

    pub fn is_out_of_budget(&self) -> bool {
        self.spent.load(Ordering::Relaxed) > self.budget
    }
}

/// The name of the routine that a call ends up in, through a stub if need be; empty if unknown.
pub(crate) fn callee_name<'a>(image: &Image<'a>, callee: Callee) -> &'a [u8] {
    let name = match callee {
        Callee::Import(slot) => image.imports.get(&slot).map(|import| import.name),
        Callee::Local(address) => (stubs::import(image, address).map(|import| import.name))
            .or_else(|| image.symbols_at(address).first().map(|symbol| symbol.name)),
    };
    name.unwrap_or_default()
}

/// The function of this file that a call ends up in, through a stub if need be.
pub(crate) fn callee_definition(image: &Image, callee: Callee) -> Option<u64> {
    match callee {
        Callee::Import(slot) => image.imports.get(&slot)?.definition,
        Callee::Local(address) => {
            let import = stubs::import(image, address);
            Some(import.and_then(|import| import.definition).unwrap_or(address))
        }
    }
}

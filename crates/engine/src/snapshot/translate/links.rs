//! How the translations of one level and one layer reach each other.
//!
//! A direct branch is a jump that is aimed at its target's translation once there is one. An
//! indirect one goes through a table, indexed by the target's low 16 bits, to a chain of landings;
//! each compares the target with its own and passes it on if they differ.

use std::ops::Range;

use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand, Register};
use inscio_agent::layout::{ExitKind, MAX_LAYERS, TABLES};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::asm::{Area, Assembler, Jump, SPILL, TARGET, at, cell};
use super::level::LEVELS;

const TABLE_SIZE: u64 = 8 << 16;

/// Added to a function's address, this names its entry for direct calls.
pub const CALLED: u64 = 1 << 63;

/// Which table an indirect branch uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Table {
    /// Returns. Their target stays on the stack until the landing.
    Returns,
    /// Jumps and calls, whose landings have a probe and take fuel.
    Jumps,
    /// The agent, which sends a thread anywhere, with flags that matter.
    Resumptions,
}

const TABLES_OF_LEVEL: [Table; 3] = [Table::Returns, Table::Jumps, Table::Resumptions];

const _: () = assert!(
    (MAX_LAYERS * LEVELS.len() * TABLES_OF_LEVEL.len()) as u64 * TABLE_SIZE
        <= TABLES.end - TABLES.start
);

impl Table {
    /// Where the target is while it is looked up.
    fn target(self) -> MemoryOperand {
        if self == Self::Returns { at(Register::RSP, 0) } else { cell(TARGET) }
    }

    /// Gives back what a look-up has borrowed.
    fn finish(self, asm: &mut Assembler) {
        asm.load(Register::RCX, cell(SPILL[1]));
        if self == Self::Returns {
            asm.drop_word();
        }
    }
}

/// A landing's address, and that of the next in its chain.
pub struct Landing(u64, u64);

/// The translation of a stretch of code, from its first instruction to a jump or a return.
pub struct Unit {
    pub source: Range<u64>,
    /// The addresses at which it can be entered.
    pub entries: Vec<u64>,
    pub landings: Vec<Landing>,
}

/// Where a probe's code is.
pub struct ProbeCode {
    pub code: Range<u64>,
    /// The branch that makes a detour only for this probe: the index of its links, and where it
    /// really goes.
    pub detour: Option<(Jump, usize, u64)>,
}

#[derive(Default)]
struct Branches {
    jumps: SmallVec<[Jump; 2]>,
    /// The way into the agent that they take while their target has no translation.
    stub: Option<u64>,
}

pub struct Links {
    /// Its place among all of them, which is that of its tables too.
    index: usize,
    entries: FxHashMap<u64, u64>,
    branches: FxHashMap<u64, Branches>,
    units: Vec<Unit>,
    dropped: usize,
    /// The dispatcher, and for each table the end of every chain.
    permanent: Option<(u64, [u64; TABLES_OF_LEVEL.len()])>,
}

impl Links {
    pub fn new(index: usize) -> Self {
        let (entries, branches) = Default::default();
        Self { index, entries, branches, units: Vec::new(), dropped: 0, permanent: None }
    }

    fn table(&self, table: Table) -> u64 {
        TABLES.start + (TABLES_OF_LEVEL.len() * self.index + table as usize) as u64 * TABLE_SIZE
    }

    /// Readies the level for its first run, and returns the dispatcher.
    pub fn prepare(&mut self, asm: &mut Assembler) -> u64 {
        if let Some((dispatcher, _)) = self.permanent {
            return dispatcher;
        }
        let area = asm.switch(Area::Permanent);
        let dispatcher = asm.here();
        asm.store(cell(SPILL[1]), Register::RCX);
        let landing = self.look_up(Table::Resumptions, asm);
        asm.emit(Instruction::with1(Code::Jmp_rm64, landing));
        let misses = TABLES_OF_LEVEL.map(|table| {
            let miss = asm.here();
            asm.load_word(Register::RCX, table.target());
            asm.store(cell(TARGET), Register::RCX);
            table.finish(asm);
            let kind = match table {
                Table::Returns => ExitKind::UnknownReturn,
                Table::Jumps => ExitKind::UnknownJump,
                Table::Resumptions => ExitKind::UnknownResumption,
            };
            asm.exit(kind, 0, 0);
            miss
        });
        asm.switch(area);
        self.permanent = Some((dispatcher, misses));
        self.clear(asm);
        dispatcher
    }

    /// Forgets every translation.
    pub fn clear(&mut self, asm: &mut Assembler) {
        *self = Self { permanent: self.permanent, ..Self::new(self.index) };
        let Some((_, misses)) = self.permanent else { return };
        for (table, miss) in TABLES_OF_LEVEL.into_iter().zip(misses) {
            let (slots, _) = asm.zone.bytes(self.table(table), TABLE_SIZE as usize).as_chunks_mut();
            slots.fill(miss.to_le_bytes());
        }
    }

    /// With `rcx` spilled: the operand that holds the first landing for the target.
    pub fn look_up(&self, table: Table, asm: &mut Assembler) -> MemoryOperand {
        // A table is aligned to its size, so the index can take the place of the low 16 bits.
        asm.constant(Register::RCX, self.table(table) / 8);
        asm.emit(Instruction::with2(Code::Mov_r16_rm16, Register::CX, table.target()));
        MemoryOperand::with_base_index_scale_displ_size(Register::None, Register::RCX, 8, 0, 8)
    }

    /// Writes a landing for `address` and puts it first in its chain.
    ///
    /// The last of a chain is faster if the code at `address` does not need the flags. No known target
    /// gets past it, so only one that is met for the first time can find its flags changed.
    pub fn add_landing(
        &self,
        table: Table,
        address: u64,
        are_flags_dead: bool,
        asm: &mut Assembler,
    ) -> Landing {
        let start = asm.here();
        let slot = asm.zone.bytes(self.table(table) + (address & 0xffff) * 8, 8);
        let next = u64::from_le_bytes((&*slot).try_into().expect("a slot has eight bytes"));
        slot.copy_from_slice(&start.to_le_bytes());
        let is_last = self.permanent.is_some_and(|(_, misses)| misses[table as usize] == next);
        if are_flags_dead && is_last && table != Table::Resumptions {
            asm.compare_word(table.target(), address);
            let is_other = asm.jump_if(ConditionCode::ne);
            asm.aim(is_other, next);
        } else {
            asm.store(cell(SPILL[0]), Register::RAX);
            asm.load_word(Register::RCX, table.target());
            asm.constant(Register::RAX, address.wrapping_neg());
            asm.lea(Register::RCX, MemoryOperand::with_base_index(Register::RCX, Register::RAX));
            asm.load(Register::RAX, cell(SPILL[0]));
            let found = asm.skip_if_rcx_is_zero();
            asm.jump_to(next);
            asm.land(found);
        }
        table.finish(asm);
        Landing(start, next)
    }

    pub fn entry(&self, address: u64) -> Option<u64> {
        self.entries.get(&address).copied()
    }

    /// Makes the code that is written next the translation of `address`.
    pub fn add_entry(&mut self, address: u64, asm: &mut Assembler) {
        let here = asm.here();
        self.entries.insert(address, here);
        for &jump in self.branches.get(&address).iter().flat_map(|branches| &branches.jumps) {
            asm.aim(jump, here);
        }
    }

    pub fn add_unit(&mut self, unit: Unit) {
        self.units.push(unit);
    }

    /// How many units are in use, and how many have been dropped.
    pub fn unit_counts(&self) -> [usize; 2] {
        [self.units.len(), self.dropped]
    }

    /// Keeps `jump` aimed at the translation of `address`.
    pub fn link(&mut self, jump: Jump, address: u64, asm: &mut Assembler) {
        let branches = self.branches.entry(address).or_default();
        branches.jumps.push(jump);
        let target =
            self.entries.get(&address).copied().unwrap_or_else(|| branches.stub(address, asm));
        asm.aim(jump, target);
    }

    /// Makes the translations that overlap `range` unreachable.
    pub fn invalidate(&mut self, range: Range<u64>, asm: &mut Assembler) {
        let overlaps =
            |unit: &mut Unit| unit.source.start < range.end && range.start < unit.source.end;
        for unit in self.units.extract_if(.., overlaps) {
            self.dropped += 1;
            unit.landings.into_iter().for_each(|Landing(start, next)| asm.divert(start, next));
            for address in unit.entries {
                self.entries.remove(&address);
                if let Some(branches) = self.branches.get_mut(&address) {
                    let stub = branches.stub(address, asm);
                    branches.jumps.iter().for_each(|&jump| asm.aim(jump, stub));
                }
            }
        }
    }
}

impl Branches {
    fn stub(&mut self, address: u64, asm: &mut Assembler) -> u64 {
        *self.stub.get_or_insert_with(|| {
            let area = asm.switch(Area::Cold);
            let stub = asm.here();
            if address & CALLED == 0 {
                asm.exit(ExitKind::Untranslated, 0, address);
            } else {
                asm.drop_own_return();
                asm.exit(ExitKind::UntranslatedCall, 0, address - CALLED);
            }
            asm.switch(area);
            stub
        })
    }
}

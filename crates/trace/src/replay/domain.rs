//! The interface between a replay and an analysis that keeps a shadow of its values.

use iced_x86::Instruction;
use inscio_address::Address;
use inscio_semantics::{Cell, Operator, Place, Relation, Transfer};

use super::memory::Memory;
use super::registers::RegisterFile;
use crate::Event;

/// A shadow of the values that come from input, such as their markings or their formulas.
///
/// The replay keeps a [`Domain::Byte`] for each marked byte of the registers and of memory, across
/// threads, signals and system calls. The domain says only what each operation makes of them, and
/// is not asked about those whose operands are all unmarked. `None` is the shadow of an unmarked value.
#[allow(unused_variables)]
pub trait Domain {
    /// The shadow of a value of up to 64 bits.
    type Word: Copy;
    /// The shadow of a byte at rest, or of a flag.
    type Byte: Copy;

    /// The shadow of the input's byte at `offset`.
    fn input(&mut self, offset: u64) -> Option<Self::Byte>;

    /// The shadow of `value`, read from `bytes`, the lowest first. At least one of them is marked.
    ///
    /// A marked byte may be changed, to note that it was read, but must stay marked.
    fn join(
        &mut self,
        origin: Origin,
        bytes: &mut [Option<Self::Byte>],
        value: u64,
        bits: u8,
    ) -> Option<Self::Word>;

    /// The shadow of the byte `index` of a marked `value` that is being written.
    fn split(&mut self, word: &Self::Word, value: u64, index: u8) -> Option<Self::Byte>;

    /// The shadow of `result`, which has `bits`. At least one of `operands` is marked.
    fn compute(
        &mut self,
        operator: Operator,
        operands: &[Datum<'_, Self::Word>],
        result: u64,
        bits: u8,
    ) -> Option<Self::Word>;

    /// The shadow of an unmarked value that is being written. With one, all that a run makes is followed.
    fn unmarked(&mut self) -> Option<Self::Word> {
        None
    }

    /// The shadow of `found`, which was loaded `offset` bytes from a marked `address`.
    fn look_up(
        &mut self,
        address: Datum<'_, Self::Word>,
        offset: u8,
        found: Datum<'_, Self::Word>,
    ) -> Option<Self::Word> {
        self.pin(address);
        found.shadow.copied()
    }

    /// The shadow of a byte that `rep movs` took `from` memory. It or the `pointer` is marked.
    fn moved(
        &mut self,
        pointer: Datum<'_, Self::Word>,
        from: Address,
        byte: Option<Self::Byte>,
    ) -> Option<Self::Byte> {
        byte
    }

    /// A marked value decides where or how much is written, or becomes the stack pointer.
    /// The replay goes on with its concrete value.
    fn pin(&mut self, datum: Datum<'_, Self::Word>) {}

    /// Two values are compared, at least one of them marked.
    fn compare(&mut self, relation: Relation, operands: [Datum<'_, Self::Word>; 2]) {}

    /// An instruction is about to run. This and what follows is told whether marked or not.
    fn instruction(&mut self, moment: &Moment<'_>) {}

    /// The instruction goes to `target` if `condition` is set.
    fn branch(&mut self, condition: Datum<'_, Self::Word>, target: Address) {}

    /// The instruction jumps, calls or returns.
    fn jump(&mut self, transfer: Transfer, target: Datum<'_, Self::Word>) {}

    /// The instruction found `value` in memory.
    fn loaded(&mut self, address: Address, value: u64, bits: u8) {}

    /// The instruction wrote `value`. What one without a model writes is not known, and given as 0.
    fn stored(&mut self, address: Address, value: u64, bits: u8) {}

    /// `rep movs` copied `length` bytes. The addresses are the lowest, whichever way it went.
    fn copied(&mut self, to: Address, from: Address, length: u64) {}

    /// `rep stos` filled `length` bytes with `value`.
    fn filled(&mut self, to: Address, length: u64, value: u64, bits: u8) {}

    /// Something happened between two blocks. The replay has yet to apply it.
    fn event(&mut self, event: &Event) {}

    /// Whether the replay should end early. Asked before each block.
    fn is_done(&self) -> bool {
        false
    }

    /// Whether the replay should end before the instruction that it has just told of.
    fn stops_here(&self) -> bool {
        false
    }

    /// The replay has ended, for whatever reason, in `state`.
    fn finish(&mut self, state: &State<'_, Self::Byte>) {}
}

/// The running thread's registers and all memory, where a replay ended.
pub struct State<'a, Byte> {
    pub(super) registers: &'a RegisterFile<Byte>,
    pub(super) memory: &'a Memory<Byte>,
}

impl<Byte: Copy> State<'_, Byte> {
    /// The value of a register. That of a flag is right only if the program goes on to read it.
    pub fn value(&self, cell: Cell) -> u64 {
        self.registers.values[cell.index()]
    }

    /// The shadow of a register's bytes, the lowest first.
    pub fn register(&self, cell: Cell) -> [Option<Byte>; 8] {
        self.registers.bytes(cell)
    }

    /// The marked bytes of memory with their addresses, ascending.
    pub fn memory(&self) -> Vec<(u64, Byte)> {
        self.memory.marked(0, u64::MAX)
    }
}

/// A concrete value with its shadow.
#[derive(Debug)]
pub struct Datum<'a, Word> {
    /// The value, with no bit set beyond its width.
    pub value: u64,
    /// Its width.
    pub bits: u8,
    /// `None` if it is unmarked.
    pub shadow: Option<&'a Word>,
}

impl<Word> Clone for Datum<'_, Word> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Word> Copy for Datum<'_, Word> {}

/// Where a value is read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A register or a flag that the instruction reads.
    Register(Place),
    /// One that it only leaves as it is in some cases, as a shift by zero does the flags.
    Kept,
    /// Memory.
    Memory(Address),
}

/// The state just before one execution of an instruction.
#[derive(Clone, Copy, Debug)]
pub struct Moment<'a> {
    /// The instruction.
    pub instruction: &'a Instruction,
    /// Its number. The trace's instructions are numbered densely from 0.
    pub id: usize,
    /// How often it has run before, in all threads.
    pub occurrence: u64,
    /// Whether the lifter has a model of it.
    pub exact: bool,
    pub(super) cells: &'a [u64; Cell::COUNT],
}

impl Moment<'_> {
    /// The instruction's address.
    #[inline]
    pub fn address(&self) -> Address {
        Address(self.instruction.ip())
    }

    /// The value of a register. That of a flag is right only if the program goes on to read it.
    #[inline]
    pub fn cell(&self, cell: Cell) -> u64 {
        self.cells[cell.index()]
    }
}

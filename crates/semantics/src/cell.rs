//! The processor's state, cut into cells of eight bytes.
//!
//! Every general register, quarter of a vector register and flag is one [`Cell`], and cells are
//! numbered densely. A replay can therefore keep a thread's state, and its shadow, in plain arrays.

/// A flag of `rflags`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Flag {
    Carry,
    Parity,
    Adjust,
    Zero,
    Sign,
    Overflow,
    Direction,
}

impl Flag {
    /// Every flag that is modelled.
    pub const ALL: [Self; 7] = [
        Self::Carry,
        Self::Parity,
        Self::Adjust,
        Self::Zero,
        Self::Sign,
        Self::Overflow,
        Self::Direction,
    ];

    /// Its position in `rflags`.
    pub fn bit(self) -> u8 {
        [0, 2, 4, 6, 7, 11, 10][self as usize]
    }
}

/// Eight bytes of a thread's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cell(u8);

/// What a [`Cell`] is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellKind {
    /// A general register, in the processor's order.
    General(u8),
    /// A quarter of a ymm register.
    #[allow(missing_docs)]
    Vector { index: u8, quarter: u8 },
    /// A flag, in the cell's lowest bit.
    Flag(Flag),
    /// A segment's base, or the state that [`Cell::OTHER`] stands for.
    Other,
}

// Cells are numbered in this order: general registers, vectors, flags, and the rest.
const FIRST_VECTOR: u8 = 16;
const FIRST_FLAG: u8 = FIRST_VECTOR + 16 * 4;
const FIRST_OTHER: u8 = FIRST_FLAG + Flag::ALL.len() as u8;

impl Cell {
    /// How many cells there are.
    pub const COUNT: usize = FIRST_OTHER as usize + 4;
    /// `rsp`.
    pub const STACK_POINTER: Self = Self(4);
    /// The base of the `fs` segment.
    pub const FS_BASE: Self = Self(FIRST_OTHER);
    /// The base of the `gs` segment.
    pub const GS_BASE: Self = Self(FIRST_OTHER + 1);
    /// Stands for all x87, MMX and AVX-512 registers. It has dependencies but no useful value.
    pub const OTHER: Self = Self(FIRST_OTHER + 2);
    /// How many registers the x87 stack holds.
    pub(crate) const X87_DEPTH: Self = Self(FIRST_OTHER + 3);

    /// The general register `index`, from 0 to 15.
    pub const fn general(index: u8) -> Self {
        Self(index % 16)
    }

    /// A `quarter`, from 0 to 3, of the ymm register `index`.
    pub const fn vector(index: u8, quarter: u8) -> Self {
        Self(FIRST_VECTOR + index % 16 * 4 + quarter % 4)
    }

    /// The cell of `flag`.
    pub const fn flag(flag: Flag) -> Self {
        Self(FIRST_FLAG + flag as u8)
    }

    /// The cells of the general and the vector registers, in the order of their numbers.
    #[doc(hidden)]
    pub fn registers() -> impl Iterator<Item = Self> {
        (0..FIRST_FLAG).map(Self)
    }

    /// Its number, below [`Cell::COUNT`].
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// What it is part of.
    #[inline]
    pub fn kind(self) -> CellKind {
        match self.0 {
            0..FIRST_VECTOR => CellKind::General(self.0),
            FIRST_VECTOR..FIRST_FLAG => {
                CellKind::Vector { index: (self.0 - FIRST_VECTOR) / 4, quarter: self.0 % 4 }
            }
            FIRST_FLAG..FIRST_OTHER => CellKind::Flag(Flag::ALL[usize::from(self.0 - FIRST_FLAG)]),
            _ => CellKind::Other,
        }
    }
}

/// Where in a cell a value starts. It never reaches past the cell's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    /// The cell.
    pub cell: Cell,
    /// In bytes from its lowest.
    pub offset: u8,
}

impl From<Cell> for Place {
    fn from(cell: Cell) -> Self {
        Self { cell, offset: 0 }
    }
}

//! The two shadows that taint keeps in a replay.
//!
//! A [`Byte`] shadows a marked byte of a register or of memory. A [`Word`] shadows a value of up to
//! 64 bits while one instruction computes with it.

use std::num::{NonZeroU8, NonZeroU32};

use crate::data::MarkedByte;
use crate::marking::{Marks, Sets};

/// The markings of up to eight bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Word {
    /// Empty for a byte that has none of `bits`.
    pub marks: [Marks; 8],
    /// The bits that input can change. Without them, bytes that a mask or a shift has emptied
    /// would stay marked, and every sum would mark all the bytes above it.
    pub bits: u64,
    /// A bit for each byte that is an unchanged copy of an input byte.
    pub copies: u8,
}

/// A marked byte of a register or of memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Byte {
    pub marks: Marks,
    /// How many calls had begun when it was written, or was last noted as a call's data.
    pub age: u32,
    pub bits: NonZeroU8,
    pub is_copy: bool,
    /// Its value, for `rep movs`, whose data is not in the trace.
    pub value: u8,
}

impl Byte {
    pub fn report(&self, value: u8) -> MarkedByte {
        MarkedByte { value, marks: self.marks, is_copy: self.is_copy }
    }
}

#[inline]
pub(crate) fn byte_of(value: u64, index: usize) -> u8 {
    (value >> (index * 8)) as u8
}

/// The indexes of the bytes of `bits` that are not zero, ascending.
#[inline]
pub(crate) fn bytes_in(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (bits != 0).then(|| bits.trailing_zeros() as usize / 8 % 8)?;
        bits &= !(0xff << (index * 8));
        Some(index)
    })
}

impl Word {
    pub const UNMARKED: Self = Self { marks: [Marks::NONE; 8], bits: 0, copies: 0 };

    #[inline]
    pub fn is_copy(&self, index: usize) -> bool {
        self.copies >> index & 1 != 0
    }

    /// The union of `marks` and the markings of the bytes that have some of `bits`.
    #[inline]
    pub fn union(&self, bits: u64, marks: Marks, sets: &mut Sets) -> Marks {
        bytes_in(self.bits & bits).fold(marks, |all, index| sets.merge(all, self.marks[index]))
    }

    /// The union of the markings of all its bytes.
    #[inline]
    pub fn all_marks(&self, sets: &mut Sets) -> Marks {
        self.union(u64::MAX, Marks::NONE, sets)
    }

    /// Makes `bits` depend on `marks` too.
    #[inline]
    pub fn add(&mut self, bits: u64, marks: Marks, sets: &mut Sets) {
        self.bits |= bits;
        let (mut before, mut after) = (Marks::NONE, marks);
        for index in bytes_in(bits) {
            // Neighbours mostly have the same markings, and so the same union.
            if self.marks[index] != before {
                before = self.marks[index];
                after = sets.merge(before, marks);
            }
            self.marks[index] = after;
        }
    }

    pub fn report(&self, value: u64, index: usize) -> MarkedByte {
        let (marks, is_copy) = (self.marks[index], self.is_copy(index));
        MarkedByte { value: byte_of(value, index), marks, is_copy }
    }
}

/// A [`Word`] of the instruction that runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WordId(NonZeroU32);

/// The words of the instruction that runs. The replay passes only their ids about.
pub(crate) struct Words {
    /// The first is unmarked, and stands for every value without an id.
    words: Vec<Word>,
    used: usize,
}

impl Default for Words {
    fn default() -> Self {
        Self { words: vec![Word::UNMARKED], used: 1 }
    }
}

impl Words {
    #[inline]
    pub fn clear(&mut self) {
        self.used = 1;
    }

    #[inline]
    pub fn get(&self, id: Option<&WordId>) -> &Word {
        &self.words[WordId::index(id)]
    }

    /// Has `fill` mark a new word, given the earlier ones. `None` if it stays unmarked.
    #[inline]
    pub fn add(&mut self, fill: impl FnOnce(&[Word], &mut Word)) -> Option<WordId> {
        if self.used == self.words.len() {
            self.words.push(Word::UNMARKED);
        }
        let (word, earlier) = self.words[..=self.used].split_last_mut()?;
        *word = Word::UNMARKED;
        fill(earlier, word);
        let id = NonZeroU32::new(self.used as u32).filter(|_| word.bits != 0)?;
        self.used += 1;
        Some(WordId(id))
    }
}

impl WordId {
    /// Where its word lies among the earlier ones that [`Words::add`] gives.
    #[inline]
    pub fn index(id: Option<&Self>) -> usize {
        id.map_or(0, |id| id.0.get() as usize)
    }
}

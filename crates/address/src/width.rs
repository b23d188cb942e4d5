//! Whether a program is a 32-bit or a 64-bit one.

/// How wide a program's addresses are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Width {
    /// i386.
    Bits32,
    /// x86-64.
    #[default]
    Bits64,
}

impl Width {
    /// 32 or 64, as a decoder takes it.
    pub fn bits(self) -> u32 {
        if self == Self::Bits32 { 32 } else { 64 }
    }

    /// The bytes of a pointer, and of a word on the stack.
    pub fn word_size(self) -> u64 {
        u64::from(self.bits() / 8)
    }

    /// As much of `value` as such a word holds.
    pub fn to_word(self, value: u64) -> u64 {
        value & u64::MAX >> (64 - self.bits())
    }

    /// The words in `bytes`.
    pub fn words(self, bytes: &[u8]) -> impl Iterator<Item = u64> {
        let value = |word: &[u8]| word.iter().rfold(0, |all, &byte| all << 8 | u64::from(byte));
        bytes.chunks_exact(self.word_size() as usize).map(value)
    }
}

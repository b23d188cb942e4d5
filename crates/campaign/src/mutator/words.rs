//! What may be a keyword or a name in the program's inputs.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::dictionary::Token;
use crate::random::Random;

/// A string's neighbours lie within two to the power of this.
const MAX_DISTANCE_BITS: usize = 9;

#[derive(Default)]
pub(crate) struct Words {
    /// The dictionary's.
    pub(super) tokens: Vec<Token>,
    /// The short strings in the program's files, in the order that they have there.
    strings: Vec<Box<[u8]>>,
    /// Their positions, by their hashes.
    positions: FxHashMap<u64, usize>,
}

impl Words {
    pub fn add_strings(&mut self, strings: Vec<Vec<u8>>) {
        for string in strings {
            self.positions.entry(FxBuildHasher.hash_one(&string[..])).or_insert(self.strings.len());
            self.strings.push(string.into());
        }
    }

    pub fn has_strings(&self) -> bool {
        !self.strings.is_empty()
    }

    /// A string to put in the place of `old`. The keywords of one table stand together in a file, so if the program has
    /// `old` too, this is mostly one of its neighbours.
    pub fn string_for(&self, old: &[u8], random: &mut Random) -> Option<&[u8]> {
        let known = self.positions.get(&FxBuildHasher.hash_one(old));
        let among = match known.filter(|_| !random.one_in(4)) {
            Some(&at) => {
                let reach = 2 << random.below(MAX_DISTANCE_BITS);
                &self.strings[at.saturating_sub(reach)..self.strings.len().min(at + reach + 1)]
            }
            None => &self.strings,
        };
        Some(among.get(random.below(among.len()))?)
    }

    /// The same, or a token.
    pub fn word_for(&self, old: &[u8], random: &mut Random) -> Option<&[u8]> {
        let token = self.tokens.get(random.below(self.tokens.len()));
        let token = token.filter(|_| self.strings.is_empty() || random.one_in(3));
        token.map(|it| &it[..]).or_else(|| self.string_for(old, random))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_word_is_mostly_replaced_by_its_neighbours_and_another_by_any() {
        let (mut words, random) = (Words::default(), &mut Random::new(1));
        words.add_strings((0..100_000).map(|it| format!("w{it:05}").into_bytes()).collect());
        let mut neighbours = |old: &[u8]| {
            let picks = (0..1000).filter_map(|_| words.string_for(old, random));
            picks.filter(|it| (&b"w49000"[..]..b"w51000").contains(it) && *it != old).count()
        };
        assert!((650..850).contains(&neighbours(b"w50000")));
        assert!(neighbours(b"other") < 50);
    }
}

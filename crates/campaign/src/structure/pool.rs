//! The parts of many texts, and the edits that put them into another.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::parts::{Kind, Part, indentation};
use crate::mutator::{Words, replace};
use crate::random::{Random, by_weight};

/// Longer parts are not kept.
const MAX_PART: usize = 512;
/// How many parts one list holds. A new one then takes the place of an old one.
const MAX_LIST: usize = 2048;
/// How many parts are remembered as known.
const MAX_KNOWN: usize = 1 << 18;
const MAX_REPEATS: usize = 6;

/// What parts are listed by: their kind, and as much of their context as is `Some`.
type Key = (Kind, Option<u32>, Option<u32>);

#[derive(Clone, Copy)]
enum Edit {
    /// By one from the pool.
    Replace,
    /// By one that lies within it, or around it, which nests it deeper.
    Nest,
    /// One from the pool goes before it, in a list.
    Insert,
    Delete,
    /// By a word of the dictionary or the program, or one that the text has elsewhere.
    Rename,
    /// It goes within brackets, or a call, or gets them behind it.
    Wrap,
    /// An operator and a term follow it.
    Extend,
}

const EDITS: &[(Edit, usize)] = &[
    (Edit::Replace, 8),
    (Edit::Nest, 1),
    (Edit::Insert, 4),
    (Edit::Delete, 1),
    (Edit::Rename, 5),
    (Edit::Wrap, 3),
    (Edit::Extend, 2),
];

/// Values that programs treat specially, in the way that most languages write them.
const NUMBERS: [&str; 14] = [
    "0",
    "1",
    "-1",
    "2",
    "0.5",
    "255",
    "256",
    "65536",
    "2147483647",
    "4294967296",
    "9223372036854775808",
    "1e308",
    "0x10",
    "1000",
];

pub(crate) struct Pool {
    lists: FxHashMap<Key, Vec<Arc<[u8]>>>,
    known: FxHashSet<u64>,
    edits: Vec<Edit>,
}

/// A text to edit, with its parts.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a> {
    pub bytes: &'a [u8],
    pub parts: &'a [Part],
}

impl Default for Pool {
    fn default() -> Self {
        Self { lists: FxHashMap::default(), known: FxHashSet::default(), edits: by_weight(EDITS) }
    }
}

/// `lines` with `new` in place of the `old` indentation of all but the first.
fn indent(lines: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let lines =
        lines.split(|&byte| byte == b'\n').map(|line| line.strip_prefix(old).unwrap_or(line));
    Vec::from_iter(lines).join(&[b"\n", new].concat()[..])
}

impl Pool {
    /// Takes in the parts of a text that the program gets far with.
    pub fn add(&mut self, text: Text, random: &mut Random) {
        if self.known.len() > MAX_KNOWN {
            self.known.clear();
        }
        for &Part { ref range, kind, context: [before, after] } in
            text.parts.iter().filter(|it| it.range.len() <= MAX_PART)
        {
            let bytes: Arc<[u8]> =
                indent(&text.bytes[range.clone()], indentation(text.bytes, range.start), b"")
                    .into();
            for key in
                [(kind, Some(before), Some(after)), (kind, Some(before), None), (kind, None, None)]
            {
                if self.known.insert(FxBuildHasher.hash_one((key, &bytes))) {
                    let list = self.lists.entry(key).or_default();
                    if list.len() == MAX_LIST {
                        list.swap_remove(random.below(MAX_LIST));
                    }
                    list.push(bytes.clone());
                }
            }
        }
    }

    /// A part that may stand for `part`. More often than not, it was seen in a like context.
    fn stand_in(
        &self,
        &Part { kind, context: [before, after], .. }: &Part,
        random: &mut Random,
    ) -> Option<&[u8]> {
        let keys =
            [(kind, Some(before), Some(after)), (kind, Some(before), None), (kind, None, None)];
        let list = keys[random.below(keys.len())..]
            .iter()
            .filter_map(|key| self.lists.get(key))
            .find(|list| list.len() > 1)?;
        Some(&random.pick(list)[..])
    }

    fn any(&self, kind: Kind, random: &mut Random) -> Option<&[u8]> {
        Some(&random.pick(self.lists.get(&(kind, None, None))?)[..])
    }

    /// Makes `mutant` a copy of `text` with up to `count` edits of parts that lie apart.
    pub fn mutate(
        &self,
        text: Text,
        count: usize,
        words: &Words,
        random: &mut Random,
        mutant: &mut Vec<u8>,
    ) {
        /// An edit does not suit every part, and is tried on so many.
        const TRIES: usize = 8;
        let mut edits = Vec::<(Range<usize>, Vec<u8>)>::new();
        for _ in 0..count {
            let edit = *random.pick(&self.edits);
            let made = (0..TRIES).find_map(|_| {
                self.edit(
                    edit,
                    text,
                    text.parts.get(random.below(text.parts.len()))?,
                    words,
                    random,
                )
            });
            let is_apart = |(new, _): &(Range<usize>, _)| {
                edits.iter().all(|(old, _)| old.end < new.start || new.end < old.start)
            };
            edits.extend(made.filter(is_apart));
        }
        edits.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
        text.bytes.clone_into(mutant);
        edits.into_iter().for_each(|(range, new)| replace(mutant, range, &new));
    }

    /// What to replace, and by what.
    fn edit(
        &self,
        edit: Edit,
        text: Text,
        part: &Part,
        words: &Words,
        random: &mut Random,
    ) -> Option<(Range<usize>, Vec<u8>)> {
        let Part { range, kind, .. } = part.clone();
        let (old, margin) = (&text.bytes[range.clone()], indentation(text.bytes, range.start));
        let separator = || match kind {
            Kind::Line => Some([b"\n", margin].concat()),
            Kind::Element => Some(Vec::new()),
            Kind::Item => Some(vec![
                *text.bytes.get(range.end).filter(|it| b",;".contains(it)).unwrap_or(&b','),
            ]),
            _ => None,
        };
        let other = |random: &mut Random, suits: &dyn Fn(&Part) -> bool| {
            let (earlier, later) = text.parts.split_at(random.below(text.parts.len()));
            later.iter().chain(earlier).find(|it| it.kind == kind && it.range != range && suits(it))
        };
        let new = match (edit, kind) {
            (Edit::Replace, Kind::Number) if random.one_in(2) => {
                random.pick(&NUMBERS).as_bytes().to_vec()
            }
            (Edit::Replace, _) => indent(self.stand_in(part, random)?, b"", margin),
            (Edit::Nest, _) => {
                let outer = &other(random, &|it| {
                    it.range.start <= range.start && range.end <= it.range.end
                })?
                .range;
                let (before, after) =
                    (&text.bytes[outer.start..range.start], &text.bytes[range.end..outer.end]);
                let times = random.below(MAX_REPEATS + 1);
                let times = if before.len() + after.len() > MAX_PART {
                    times.min(1)
                } else {
                    times * times
                };
                return Some((
                    outer.clone(),
                    [&before.repeat(times), old, &after.repeat(times)].concat(),
                ));
            }
            (Edit::Insert, _) => {
                let new = indent(self.stand_in(part, random)?, b"", margin);
                if random.one_in(2) {
                    [&new, &separator()?, old].concat()
                } else {
                    [old, &separator()?, &new].concat()
                }
            }
            (Edit::Delete, _) => {
                let separator = separator()?;
                let length = if text.bytes[range.end..].starts_with(&separator) {
                    separator.len()
                } else {
                    0
                };
                return Some((range.start..range.end + length, Vec::new()));
            }
            (Edit::Rename, Kind::Word) if random.one_in(4) => {
                text.bytes[other(random, &|_| true)?.range.clone()].to_vec()
            }
            (Edit::Rename, Kind::Word) => words.word_for(old, random)?.to_vec(),
            (Edit::Rename, Kind::Quoted) => {
                [&old[..1], words.word_for(&old[1..old.len() - 1], random)?, &old[..1]].concat()
            }
            (Edit::Wrap, Kind::Term) if random.one_in(2) => {
                let group = self.any(Kind::Group, random)?;
                let known = self.any(Kind::Word, random).unwrap_or_default();
                let name =
                    words.word_for(known, random).filter(|_| random.one_in(2)).unwrap_or(known);
                match random.below(3) {
                    0 => [name, &group[..1], old, &group[group.len() - 1..]].concat(),
                    1 => [&group[..1], old, &group[group.len() - 1..]].concat(),
                    _ => [old, b".", name, group].concat(),
                }
            }
            (Edit::Wrap, Kind::Term) => [old, self.any(Kind::Group, random)?].concat(),
            (Edit::Extend, Kind::Term) => {
                [old, b" ", self.any(Kind::Sign, random)?, b" ", self.any(Kind::Term, random)?]
                    .concat()
            }
            (Edit::Rename | Edit::Wrap | Edit::Extend, _) => return None,
        };
        Some((range, new))
    }
}

#[cfg(test)]
mod tests {
    use super::super::parts::Nesting;
    use super::*;

    #[test]
    fn most_mutants_of_json_are_json_and_many_are_new() {
        let (nesting, mut pool, random) =
            (Nesting::default(), Pool::default(), &mut Random::new(1));
        let texts =
            [&br#"{"a": [1, 2, {"b": "c"}], "d": true}"#[..], br#"[[0.5], {"e": null, "f": [3]}]"#];
        let parts = texts.map(|text| nesting.parts(text));
        texts.iter().zip(&parts).for_each(|(bytes, parts)| pool.add(Text { bytes, parts }, random));
        let text = Text { bytes: texts[0], parts: &parts[0] };
        let mut words = Words::default();
        words.add_strings(vec![b"false".into()]);
        let mutants = (0..1000).map(|_| {
            let mut mutant = Vec::new();
            pool.mutate(text, 1, &words, random, &mut mutant);
            mutant
        });
        let valid = Vec::from_iter(
            mutants.filter(|it| serde_json::from_slice::<serde_json::Value>(it).is_ok()),
        );
        let (count, valid) = (valid.len(), FxHashSet::from_iter(valid));
        assert!(count > 400 && valid.len() > 100, "{count} valid, {} distinct", valid.len());
    }
}

//! Finds which function of a new build is which of the old one's.
//!
//! Sure pairs come first: those with one name, and those with code that no other function has. They
//! then narrow the choice for the rest. What two paired functions call is likely the same, and so is what
//! lies between two pairs, as linkers keep the order of the source.

use std::hash::Hash;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::fingerprint::{DataUse, Fingerprint};

/// How alike two functions must be to be paired: if pairs around them have left few to choose from, and if not.
const MIN_SIMILARITY_NEARBY: f64 = 0.4;
const MIN_SIMILARITY_ANYWHERE: f64 = 0.7;
/// The same for the only two that lie between the same neighbours.
const MIN_SIMILARITY_IN_PLACE: f64 = 0.1;
/// No more pairs than this are weighed at once. Functions that are left count as added and removed.
const MAX_COMPARISONS: usize = 4_000_000;

/// Functions are given by their places in the lists, which are in order of address.
pub(super) struct Matching<'a> {
    pub old: &'a [Fingerprint<'a>],
    pub new: &'a [Fingerprint<'a>],
    pub new_of_old: Vec<Option<usize>>,
    pub old_of_new: Vec<Option<usize>>,
    /// The old halves of the pairs whose references are yet to be followed.
    unfollowed: Vec<usize>,
}

impl<'a> Matching<'a> {
    pub fn new(old: &'a [Fingerprint<'a>], new: &'a [Fingerprint<'a>]) -> Self {
        let (new_of_old, old_of_new) = (vec![None; old.len()], vec![None; new.len()]);
        let mut matching = Self { old, new, new_of_old, old_of_new, unfollowed: Vec::new() };
        matching.pair_unique(|it| it.function.name.as_deref());
        matching.pair_unique(|it| Some(it.hash));
        matching.spread();
        matching.pair_best(0..old.len(), 0..new.len(), MIN_SIMILARITY_ANYWHERE);
        matching.spread();
        matching
    }

    fn pair(&mut self, old: usize, new: usize) {
        if self.new_of_old[old].is_none() && self.old_of_new[new].is_none() {
            (self.new_of_old[old], self.old_of_new[new]) = (Some(new), Some(old));
            self.unfollowed.push(old);
        }
    }

    /// Pairs the functions whose `key` only one has in each build.
    fn pair_unique<Key: Hash + Eq>(&mut self, key: impl Fn(&'a Fingerprint<'a>) -> Option<Key>) {
        let mut holders = FxHashMap::<Key, [Vec<usize>; 2]>::default();
        for (build, functions) in [self.old, self.new].into_iter().enumerate() {
            for (at, key) in
                functions.iter().enumerate().filter_map(|(at, it)| Some((at, key(it)?)))
            {
                holders.entry(key).or_default()[build].push(at);
            }
        }
        for [old, new] in holders.into_values() {
            if let ([old], [new]) = (&old[..], &new[..]) {
                self.pair(*old, *new);
            }
        }
    }

    /// Pairs what the known pairs lead to, until that brings no more.
    fn spread(&mut self) {
        loop {
            while let Some(old) = self.unfollowed.pop() {
                self.follow_references(old);
            }
            self.fill_gaps();
            if self.unfollowed.is_empty() {
                return;
            }
        }
    }

    fn follow_references(&mut self, old: usize) {
        let Some(new) = self.new_of_old[old] else { return };
        let (from, to) = (references(self.old, old), references(self.new, new));
        if self.old[old].hash != self.new[new].hash {
            return self.pair_best(from, to, MIN_SIMILARITY_NEARBY);
        }
        for (old, new) in from.into_iter().zip(to) {
            self.pair_best([old], [new], MIN_SIMILARITY_IN_PLACE);
        }
    }

    /// Pairs among the functions that follow the two halves of a pair, up to the next paired ones.
    fn fill_gaps(&mut self) {
        let pairs = self.new_of_old.iter().enumerate();
        let behind = pairs.filter_map(|(old, new)| Some((old + 1, (*new)? + 1)));
        for (old, new) in Vec::from_iter(behind.chain([(0, 0)])) {
            let gap = |partners: &[Option<usize>], start: usize| {
                start..start + partners[start..].iter().take_while(|it| it.is_none()).count()
            };
            let (old, new) = (gap(&self.new_of_old, old), gap(&self.old_of_new, new));
            let ends_alike = self.new_of_old.get(old.end).is_none_or(|&it| it == Some(new.end));
            let is_in_place = old.len() == 1 && new.len() == 1 && ends_alike;
            let least = if is_in_place { MIN_SIMILARITY_IN_PLACE } else { MIN_SIMILARITY_NEARBY };
            self.pair_best(old, new, least);
        }
    }

    /// Pairs free functions of the two sets: equal ones in their order, and then the most alike first.
    fn pair_best(
        &mut self,
        old: impl IntoIterator<Item = usize>,
        new: impl IntoIterator<Item = usize>,
        least: f64,
    ) {
        let mut old = Vec::from_iter(old.into_iter().filter(|&at| self.new_of_old[at].is_none()));
        let mut new = Vec::from_iter(new.into_iter().filter(|&at| self.old_of_new[at].is_none()));
        let mut by_hash = FxHashMap::<u64, Vec<usize>>::default();
        new.iter().rev().for_each(|&at| by_hash.entry(self.new[at].hash).or_default().push(at));
        for &at in &old {
            let twins = by_hash.get_mut(&self.old[at].hash);
            twins.and_then(Vec::pop).into_iter().for_each(|twin| self.pair(at, twin));
        }
        old.retain(|&at| self.new_of_old[at].is_none());
        new.retain(|&at| self.old_of_new[at].is_none());
        if old.len().saturating_mul(new.len()) > MAX_COMPARISONS {
            return;
        }
        let weigh = |(&old, &new): (&usize, &usize)| {
            let (one, other) = (&self.old[old], &self.new[new]);
            let at_most =
                2.0 * one.len().min(other.len()) as f64 / (one.len() + other.len()) as f64;
            let similarity = if at_most < least { 0.0 } else { one.similarity(other) };
            (similarity >= least).then_some((similarity, old, new))
        };
        let mut pairs = Vec::from_iter(itertools::iproduct!(&old, &new).filter_map(weigh));
        pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
        pairs.into_iter().for_each(|(_, old, new)| self.pair(old, new));
    }

    /// Whether a pair differs, in its own code or in which functions that calls.
    pub fn differs(&self, old: usize, new: usize) -> bool {
        let is_other = |(old, new): (usize, usize)| {
            // Of several functions with the same code, any may have been paired with any.
            self.new_of_old[old] != Some(new) && self.old[old].hash != self.new[new].hash
        };
        let mut calls = references(self.old, old).into_iter().zip(references(self.new, new));
        self.old[old].hash != self.new[new].hash || calls.any(is_other)
    }

    /// The new functions that have their old code, but use another variable.
    ///
    /// Equal functions show where each variable has gone. One differs if as many others have that elsewhere, or
    /// have another variable in the new place.
    pub fn with_other_data(&self) -> FxHashSet<usize> {
        let mut users = FxHashMap::<(DataUse, DataUse), FxHashSet<usize>>::default();
        for (at, (new, old)) in self.new.iter().zip(&self.old_of_new).enumerate() {
            let old = old.map(|old| &self.old[old]).filter(|old| old.hash == new.hash);
            for (&from, &to) in old.iter().flat_map(|old| old.data.iter().zip(&new.data)) {
                users.entry((from, to)).or_default().insert(at);
            }
        }
        let by_old = users.keys().into_group_map_by(|&&(from, _)| from);
        let by_new = users.keys().into_group_map_by(|&&(_, to)| to);
        let is_outvoted = |pair: &(DataUse, DataUse)| {
            let is_rival = |rival: &&_| *rival != pair && users[*rival].len() >= users[pair].len();
            let [has_gone_elsewhere, is_taken] =
                [&by_old[&pair.0], &by_new[&pair.1]].map(|pairs| pairs.iter().any(is_rival));
            // One variable's end and the next one's start may be the same address in only one build.
            has_gone_elsewhere && is_taken || (has_gone_elsewhere || is_taken) && pair.0.is_accessed
        };
        users.iter().filter(|(pair, _)| is_outvoted(pair)).flat_map(|(_, it)| it).copied().collect()
    }
}

fn references(functions: &[Fingerprint], of: usize) -> Vec<usize> {
    let place = |address| functions.binary_search_by_key(address, |it| it.function.address).ok();
    functions[of].references.iter().filter_map(place).collect()
}

//! The functions that differ between two builds of one program, which need no symbols.
//!
//! `fingerprint` takes out of each function what moves with a new build, and `matching` pairs the old
//! functions with the new. Only code is compared, with the texts and constants that it names.

mod fingerprint;
mod line_numbers;
mod matching;

use std::fmt;

use inscio_address::FileAddress;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

use self::fingerprint::{BlockHashes, Fingerprint};
use self::matching::Matching;
use crate::{Binary, Error, Function};

/// A patch may well change this many functions, however few the program has.
const MAX_PATCHED: usize = 16;

/// A function that is not the same in two builds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Difference<'a> {
    /// The function in the old build, unless it was added.
    pub old: Option<&'a Function>,
    /// The function in the new build, unless it was removed.
    pub new: Option<&'a Function>,
    /// Where those blocks of the new one start that the old one lacks; its entry if there are none.
    pub new_blocks: Vec<FileAddress>,
}

/// What has become of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    /// Only the new build has it.
    Added,
    /// Only the old build has it.
    Removed,
    /// Both have it, with other code.
    Changed,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Added => "added",
            Self::Removed => "removed",
            Self::Changed => "changed",
        })
    }
}

impl Difference<'_> {
    /// Its name in either build, or else the [label](Function::label) that it has last had.
    pub fn label(&self) -> String {
        let both = || self.new.into_iter().chain(self.old);
        let named = both().find(|it| it.name.is_some()).or(both().next());
        named.map(|it| it.label().into_owned()).unwrap_or_default()
    }

    /// What has become of it.
    pub fn change(&self) -> Change {
        match (self.old, self.new) {
            (None, _) => Change::Added,
            (_, None) => Change::Removed,
            _ => Change::Changed,
        }
    }
}

impl Binary {
    /// The functions that differ from those of an `old` build: the changed and added ones by address,
    /// and then the removed.
    pub fn changes_since<'a>(&'a self, old: &'a Self) -> Result<Vec<Difference<'a>>, Error> {
        let (old, new) = (old.fingerprints()?, self.fingerprints()?);
        let matching = Matching::new(&old, &new);
        let (mut differences, with_other_data) = (Vec::new(), matching.with_other_data());
        for (at, (print, &partner)) in new.iter().zip(&matching.old_of_new).enumerate() {
            if partner.is_none_or(|it| matching.differs(it, at)) || with_other_data.contains(&at) {
                let earlier = partner.map(|partner| &old[partner]);
                let new_blocks = new_blocks(print, earlier.map_or(&[], |it| &it.blocks));
                let (old, new) = (earlier.map(|it| it.function), Some(print.function));
                differences.push(Difference { old, new, new_blocks });
            }
        }
        let removed = old.iter().zip(&matching.new_of_old).filter(|(_, partner)| partner.is_none());
        differences.extend(removed.map(|(print, _)| Difference {
            old: Some(print.function),
            new: None,
            new_blocks: Vec::new(),
        }));
        Ok(differences)
    }

    /// A warning for the user, if so many `differences` say little of a patch.
    pub fn doubt_about(&self, differences: &[Difference]) -> Option<String> {
        let all = self.functions().iter().filter(|function| !function.is_stub).count();
        let count = differences.iter().filter(|it| it.new.is_some()).count();
        (count > MAX_PATCHED.max(all / 2)).then(|| {
            format!(
                "{count} of {all} functions differ\n\
                 Compare builds of one program, by the same compiler and with the same flags."
            )
        })
    }

    fn fingerprints(&self) -> Result<Vec<Fingerprint<'_>>, Error> {
        let functions = self.functions().par_iter().filter(|function| !function.is_stub);
        self.with_listing(|listing| functions.map(|it| Fingerprint::new(it, listing)).collect())
    }
}

/// The blocks of `print` with a shape that the `earlier` blocks lack, or else with other registers.
fn new_blocks(print: &Fingerprint, earlier: &[BlockHashes]) -> Vec<FileAddress> {
    let lacking = |key: fn(&BlockHashes) -> u64| {
        let mut surplus = FxHashMap::<u64, isize>::default();
        print.blocks.iter().for_each(|it| *surplus.entry(key(it)).or_default() += 1);
        earlier.iter().for_each(|it| *surplus.entry(key(it)).or_default() -= 1);
        let blocks = print.function.blocks().zip(&print.blocks);
        let new = blocks.filter(|(_, it)| surplus[&key(it)] > 0).map(|(block, _)| block.start);
        Some(Vec::from_iter(new)).filter(|new| !new.is_empty())
    };
    let found = lacking(|it| it.shape).or_else(|| lacking(|it| it.exact));
    found.unwrap_or_else(|| vec![print.function.address])
}

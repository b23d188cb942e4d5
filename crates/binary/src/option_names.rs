//! The command-line options that a program's own code parses.
//!
//! They stand in the string that it gives `getopt`, in the table that it gives `getopt_long`, or in
//! texts such as `-v` that it compares its arguments with. Some of what is found is no option, which
//! only a run can tell.

use std::collections::BTreeSet;

use crate::load::Image;
use crate::{Binary, Error, Function, Listing};

/// The longest name of an option, or string of option letters.
const MAX_NAME_LENGTH: usize = 48;
const MAX_LETTERS: usize = 256;
/// The values of `has_arg` in a `struct option`.
const REQUIRED_ARGUMENT: u64 = 1;
const OPTIONAL_ARGUMENT: u64 = 2;
/// A `struct option` is as large as this many pointers.
const ENTRY_POINTERS: u64 = 4;
const MAX_ENTRIES: u64 = 1024;

/// An option of the tested program.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OptionName {
    /// With its dashes.
    pub name: String,
    /// Whether the next word is known to be its value.
    pub takes_value: bool,
}

impl Binary {
    /// The options that it seems to parse, the shortest names first.
    #[doc(hidden)]
    pub fn option_names(&self) -> Result<Vec<OptionName>, Error> {
        let mut found = BTreeSet::new();
        self.with_listing(|listing| {
            self.functions()
                .iter()
                .for_each(|function| found.extend(in_function(function, listing)));
        })?;
        let mut found = Vec::from_iter(found);
        found.sort_by_key(|it| (it.name.len(), it.name.clone(), !it.takes_value));
        found.dedup_by(|later, kept| later.name == kept.name);
        Ok(found)
    }
}

fn in_function(function: &Function, listing: &Listing) -> Vec<OptionName> {
    let code = || function.blocks().flat_map(|block| listing.instructions(block));
    let texts = || code().filter_map(|it| str::from_utf8(listing.text_at(&it)?).ok());
    let mut found = Vec::from_iter(texts().filter_map(spelled_out));
    // The call may not have a name, as in a static program. Its table is known by its form.
    let tables = code().filter_map(|it| listing.operand(&it));
    let long = Vec::from_iter(tables.flat_map(|address| table_at(listing.image, address)));
    let mut callees = code().filter_map(|it| listing.referent(&it)?.name.as_deref());
    if !long.is_empty() || callees.any(|name| name.contains("getopt")) {
        found.extend(texts().flat_map(letters));
    }
    found.extend(long);
    found
}

fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME_LENGTH
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

/// The option that `text` is, as `-v` and `--verbose` are.
fn spelled_out(text: &str) -> Option<OptionName> {
    let name = text.strip_prefix("--").or(text.strip_prefix('-'))?;
    is_name(name).then(|| OptionName { name: text.into(), takes_value: false })
}

/// The options in `text`, if it has the form of `getopt`'s string.
fn letters(text: &str) -> Vec<OptionName> {
    let text = text.trim_start_matches(['+', '-', ':']);
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || ":?;#@".contains(c);
    if text.len() > MAX_LETTERS || !text.chars().all(is_allowed) {
        return Vec::new();
    }
    let option = |(at, letter): (usize, char)| {
        let colons = text[at + 1..].chars().take_while(|&c| c == ':').count();
        OptionName { name: format!("-{letter}"), takes_value: colons == 1 }
    };
    text.char_indices().filter(|(_, c)| c.is_ascii_alphanumeric()).map(option).collect()
}

/// The options in the array of `struct option` at `address`, if that is one. It ends with zeroes.
fn table_at(image: &Image, address: u64) -> Vec<OptionName> {
    let (size, mut options) = (image.pointer_size() as u64, Vec::new());
    for entry in (0..MAX_ENTRIES).map(|at| address.wrapping_add(at * ENTRY_POINTERS * size)) {
        let fields = (image.pointer(entry), image.number(entry.wrapping_add(size), size as usize));
        let (Some(name), Some(argument @ ..=OPTIONAL_ARGUMENT)) = fields else { break };
        if name == 0 {
            return options;
        }
        let name = image.bytes_at(name).split(|&byte| byte == 0).next().unwrap_or_default();
        let Some(name) = str::from_utf8(name).ok().filter(|name| is_name(name)) else { break };
        let takes_value = argument == REQUIRED_ARGUMENT;
        options.push(OptionName { name: format!("--{name}"), takes_value });
    }
    Vec::new()
}

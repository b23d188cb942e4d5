//! The strings of a file that could be keywords of its input.

use std::fs::File;
use std::path::Path;

use itertools::Itertools;
use object::{Object, ObjectSection, ReadCache, SectionKind};

const WORD_LENGTHS: std::ops::RangeInclusive<usize> = 2..=32;
/// More of a section than this holds tables, not text.
const MAX_SECTION_BYTES: u64 = 16 << 20;

/// The distinct short strings with no space in the data of an ELF or PE file, sorted.
/// A file that cannot be read has none.
pub fn words(path: &Path) -> Vec<Vec<u8>> {
    words_in_file_order(path).into_iter().sorted().collect()
}

/// The same in the order of the file, in which the keywords of one table stand together.
#[doc(hidden)]
pub fn words_in_file_order(path: &Path) -> Vec<Vec<u8>> {
    let Ok(data) = File::open(path).map(ReadCache::new) else { return Vec::new() };
    let Ok(file) = object::File::parse(&data) else { return Vec::new() };
    let holds_text = |section: &object::Section<_>| {
        use SectionKind::{Data, ReadOnlyData, ReadOnlyString};
        matches!(section.kind(), Data | ReadOnlyData | ReadOnlyString)
            && section.name().is_ok_and(|name| name.contains("data"))
    };
    let sections = file.sections().filter(holds_text).filter_map(|section| {
        section.data_range(section.address(), section.size().min(MAX_SECTION_BYTES)).ok()?
    });
    let strings = sections.flat_map(|bytes| bytes.split(|&byte| byte == 0));
    strings.filter(|string| is_word(string)).unique().map(<[u8]>::to_vec).collect()
}

/// Numbers in tables often look like two or three signs, but seldom like as many letters.
fn is_word(string: &[u8]) -> bool {
    WORD_LENGTHS.contains(&string.len())
        && string.iter().all(u8::is_ascii_graphic)
        && 2 * string.iter().filter(|byte| byte.is_ascii_alphabetic()).count() > string.len()
}

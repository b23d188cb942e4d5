//! The strings of a file that could be keywords of its input.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use object::{Object, ObjectSection, ReadCache, SectionKind};

const WORD_LENGTHS: std::ops::RangeInclusive<usize> = 2..=32;
/// More of a section than this holds tables, not text.
const MAX_SECTION_BYTES: u64 = 16 << 20;

/// The distinct short strings with no space in the data of an ELF or PE file, sorted.
/// A file that cannot be read has none.
pub fn words(path: &Path) -> Vec<Vec<u8>> {
    let Ok(data) = File::open(path).map(ReadCache::new) else { return Vec::new() };
    let Ok(file) = object::File::parse(&data) else { return Vec::new() };
    let holds_text = |section: &object::Section<_>| {
        use SectionKind::{Data, ReadOnlyData, ReadOnlyString};
        matches!(section.kind(), Data | ReadOnlyData | ReadOnlyString)
            && section.name().is_ok_and(|name| name.contains("data"))
    };
    let mut words = BTreeSet::new();
    for section in file.sections().filter(holds_text) {
        let length = section.size().min(MAX_SECTION_BYTES);
        let bytes = section.data_range(section.address(), length).ok().flatten();
        let strings = bytes.unwrap_or_default().split(|&byte| byte == 0);
        words.extend(strings.filter(|string| is_word(string)).map(<[u8]>::to_vec));
    }
    Vec::from_iter(words)
}

/// Numbers in tables often look like two or three signs, but seldom like as many letters.
fn is_word(string: &[u8]) -> bool {
    WORD_LENGTHS.contains(&string.len())
        && string.iter().all(u8::is_ascii_graphic)
        && 2 * string.iter().filter(|byte| byte.is_ascii_alphabetic()).count() > string.len()
}

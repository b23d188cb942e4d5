//! Which functions read each byte of a sample.

use std::ops::Range;

use inscio_address::Location;

use super::{ModuleCode, TracedInput};

/// An input, and the functions outside the C library that read its bytes.
pub(crate) struct Sample {
    pub label: String,
    pub bytes: Vec<u8>,
    /// Those that read the fewest bytes come first: they say the most about a byte.
    pub readers: Vec<Reader>,
    /// Whether its run was too long to follow to the end.
    pub is_cut: bool,
}

pub(crate) struct Reader {
    pub label: String,
    pub location: Location,
    /// Ascending and merged.
    pub bytes: Vec<Range<u64>>,
}

impl Sample {
    pub(super) fn new(label: String, followed: TracedInput, code: &[ModuleCode]) -> Self {
        let TracedInput { input: bytes, taint, modules, is_cut } = followed;
        let reach = taint.into_uses(|address| {
            let location = modules.locate(address)?;
            let code = code.iter().find(|code| code.name == location.module)?;
            let function = code.binary.function_at(location.address)?;
            Some((code.locate(function.address), function.label()))
        });
        let readers = reach.into_iter().map(|((location, label), reach)| Reader {
            label: label.into_owned(),
            location,
            bytes: reach.input.value,
        });
        let mut readers: Vec<_> = readers.filter(|reader| reader.count() > 0).collect();
        readers.sort_by_key(Reader::count);
        Self { label, bytes, readers, is_cut }
    }
}

impl Reader {
    /// How many bytes it reads.
    pub fn count(&self) -> u64 {
        self.bytes.iter().map(|range| range.end - range.start).sum()
    }

    pub fn reads(&self, offset: usize) -> bool {
        let next = self.bytes.partition_point(|range| range.end <= offset as u64);
        self.bytes.get(next).is_some_and(|range| range.start <= offset as u64)
    }
}

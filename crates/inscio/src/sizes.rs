//! The options that limit the sizes of what inscio reads and records.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};

/// The limits that every command has.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Refuse to analyse a larger program or library [default: 4G]
    #[arg(long, global = true, value_name = "BYTES", value_parser = bytes, help_heading = HEADING)]
    max_binary: Option<u64>,

    /// Cut each trace at this size [default: from 24 in fuzz to 600 in taint]
    #[arg(long, global = true, value_name = "MB", help_heading = HEADING)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    trace_limit: Option<u32>,
}

/// Where the help lists limits on size.
pub const HEADING: &str = "Sizes";

impl Options {
    /// Makes them hold in this process.
    pub fn apply(&self) {
        self.max_binary.into_iter().for_each(inscio_binary::size::set_limit);
        let trace_bytes = self.trace_limit.map(|megabytes| (megabytes as usize) << 20);
        trace_bytes.into_iter().for_each(inscio_trace::size::set_limit);
    }
}

/// Parses a number of bytes, with `K`, `M` or `G` for powers of 1,024.
pub fn bytes(text: &str) -> Result<u64, &'static str> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    let size = shift.and_then(|shift| digits.parse::<u64>().ok()?.checked_mul(1 << shift));
    size.filter(|&size| size > 0)
        .ok_or("give a whole number of bytes above 0, such as 4096, 64K or 2G")
}

/// Reads one input of at most `limit` bytes, which may come from a pipe.
pub fn read_input(path: &Path, limit: u64) -> anyhow::Result<Vec<u8>> {
    let (mut input, name) = (Vec::new(), path.display());
    let mut read = || {
        let file = File::open(path)?;
        match file.metadata()?.len() {
            size if size > limit => Ok(size),
            _ => file.take(limit.saturating_add(1)).read_to_end(&mut input).map(|size| size as u64),
        }
    };
    let size = read().with_context(|| format!("cannot read the input {name}"))?;
    ensure!(
        size <= limit,
        "{name} has more than {limit} bytes\nRaise --max-input, or use a smaller input."
    );
    Ok(input)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_binary_units_and_nothing_else() {
        assert_eq!(["1", "2k", "3 MiB", "4GB"].map(bytes), [1, 2 << 10, 3 << 20, 4 << 30].map(Ok));
        for bad in ["", "0", "-1", "1.5M", "M", "1T", "99999999999G", "1é"] {
            assert!(bytes(bad).is_err(), "{bad}");
        }
    }
}

//! Reads the report of a sanitizer that the program was built with.
//!
//! The sanitizer prints its report and aborts, so the stack of the crash starts deep within it. The report
//! says what is wrong, and its first frames say where. Any program can print such words, so they count
//! only if one of those frames is really on the stack.

use std::path::Path;

use inscio_address::Location;

use crate::panic::shorten;

/// What a sanitizer has said.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Report {
    pub(crate) message: String,
    /// How many frames of the stack are the sanitizer's.
    pub(crate) depth: usize,
}

/// The report in `stderr` that has led to an abort with this `stack`.
pub(crate) fn report(stderr: &str, stack: &[Location]) -> Option<Report> {
    let lines: Vec<_> = stderr.lines().collect();
    let (start, mut message) =
        lines.iter().enumerate().rev().find_map(|(at, line)| Some((at, headline(line)?)))?;
    let access = lines.get(start + 1).and_then(|line| line.split_once(" at 0x"));
    message.extend(access.filter(|it| it.0.contains(" of size ")).map(|it| format!(", {}", it.0)));
    let depth =
        lines[start..].iter().filter_map(|line| frame(line)).find_map(|(module, address)| {
            // A report names the last byte of a call, and a stack the byte behind it.
            stack.iter().position(|it| it.module == module && it.address.0.abs_diff(address) <= 1)
        })?;
    Some(Report { message: shorten(&message), depth })
}

/// What `==7==ERROR: AddressSanitizer: heap-use-after-free on address 0x1` says, or
/// `a.c:1:2: runtime error: division by zero`.
fn headline(line: &str) -> Option<String> {
    if let Some((place, what)) = line.split_once(": runtime error: ") {
        return Some(format!("UndefinedBehaviorSanitizer: {what}, at {place}"));
    }
    let (_, rest) = line.split_once("==ERROR: ").or_else(|| line.split_once("==WARNING: "))?;
    let ends = [" on ", " at pc ", ": (", " in thread "].iter().filter_map(|it| rest.find(it));
    rest.contains("Sanitizer: ").then(|| rest[..ends.min().unwrap_or(rest.len())].into())
}

/// The module and the address in `#0 0x55d0c0a012b3  (/opt/program+0x12b3)`.
fn frame(line: &str) -> Option<(&str, u64)> {
    let (_, place) = line.trim_start().strip_prefix('#')?.split_once(" (")?;
    let (path, rest) = place.rsplit_once("+0x")?;
    let address = u64::from_str_radix(rest.split(')').next()?, 16).ok()?;
    Some((Path::new(path).file_name()?.to_str()?, address))
}

#[cfg(test)]
mod tests {
    use inscio_address::FileAddress;

    use super::*;

    #[test]
    fn a_report_counts_only_if_its_frame_is_on_the_stack() {
        let text = "==2==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x602 at pc 0x55\n\
                    WRITE of size 1 at 0x602 thread T0\n    #0 0x55  (/opt/my program+0x12b3) (BuildId: 1)\n";
        let stack = |address| {
            [0x50, address]
                .map(|it| Location { module: "my program".into(), address: FileAddress(it) })
        };
        let message = "AddressSanitizer: heap-buffer-overflow, WRITE of size 1".into();
        assert_eq!(report(text, &stack(0x12b4)), Some(Report { message, depth: 1 }));
        assert_eq!(report(text, &stack(0x1300)), None);
    }
}

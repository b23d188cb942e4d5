//! Reads ELF and PE files into one form, the [`Image`].
//!
//! An image holds what the file itself says: where its code lies, and every table that hints at a
//! function, such as symbols, unwind data, imports and relocations. The file may be stripped,
//! damaged or crafted. So a table that does not parse gives a warning rather than an error, and
//! every loop is bounded by the file's size.

mod debug_file;
mod dynamic;
mod eh_frame;
mod elf;
mod elf_symbols;
mod go;
mod image;
mod pe;

use std::fs;
use std::io::{self, Read};
use std::path::Path;

pub use debug_file::BuildId;
pub(crate) use debug_file::DebugFile;
pub(crate) use image::{Format, Frame, Handler, Image, Import, Segment, Symbol};

use crate::Error;

/// Why a file gives no image at all.
struct Refusal {
    problem: String,
    advice: &'static str,
}

impl Refusal {
    fn new(problem: impl Into<String>, advice: &'static str) -> Self {
        Self { problem: problem.into(), advice }
    }

    fn damaged(cause: impl std::fmt::Display) -> Self {
        Self::new(format!("is truncated or damaged: {cause}"), "Copy or build the file again.")
    }

    fn foreign(machine: &str) -> Self {
        let advice = "inscio reads x86-64 and 32-bit x86 code: use a build for one of those.";
        Self::new(format!("is built for {machine}"), advice)
    }
}

/// Reads a regular file. A device or a pipe might never end.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let failed = |cause| Error::Read { path: path.into(), cause };
    let open = || match fs::metadata(path)? {
        kind if kind.is_file() => fs::File::open(path),
        kind if kind.is_dir() => Err(io::Error::other("it is a folder")),
        _ => Err(io::Error::other("it is not a regular file")),
    };
    let (mut file, mut data) = (open().map_err(failed)?, Vec::new());
    file.by_ref().take(4).read_to_end(&mut data).map_err(failed)?;
    // Only the first bytes of anything else, which may be a disk image.
    if data.starts_with(b"\x7fELF") || data.starts_with(b"MZ") {
        crate::size::check(path)?;
        file.read_to_end(&mut data).map_err(failed)?;
    }
    Ok(data)
}

/// Parses `data`, the content of `path`, keeping whatever is whole in a damaged file.
pub(crate) fn load<'a>(
    path: &Path,
    data: &'a [u8],
    debug_file: Option<&'a DebugFile>,
) -> Result<Image<'a>, Error> {
    let unusable =
        |Refusal { problem, advice }| Error::Unusable { path: path.into(), problem, advice };
    parse(data, debug_file).map_err(unusable)
}

fn parse<'a>(data: &'a [u8], debug_file: Option<&'a DebugFile>) -> Result<Image<'a>, Refusal> {
    const ADVICE: &str = "Name a compiled program or shared library.";
    let mut image = match data {
        [0x7f, b'E', b'L', b'F', ..] => elf::load(data)?,
        [b'M', b'Z', ..] => pe::load(data)?,
        [] => return Err(Refusal::new("is empty", ADVICE)),
        [b'#', b'!', ..] => {
            return Err(Refusal::new("is a script", "Name the compiled program that it starts."));
        }
        _ => return Err(Refusal::new("is neither an ELF nor a PE file", ADVICE)),
    };
    if image.code.is_empty() {
        return Err(match image.warnings.first() {
            Some(warning) => Refusal::damaged(format_args!("{warning}, and no code is left")),
            None => Refusal::new("holds no machine code", ADVICE),
        });
    }
    go::read_function_table(&mut image);
    image.symbols.extend(debug_file.into_iter().flat_map(DebugFile::symbols));
    image.finish(data.len() + debug_file.map_or(0, DebugFile::size));
    if looks_packed(&image, data) {
        image.is_packed = true;
        image.warn(
            "the code looks packed or encrypted, so only its unpacker is ranked; unpack it first, or run it with `inscio rank -i`",
        );
    }
    Ok(image)
}

fn looks_packed(image: &Image, data: &[u8]) -> bool {
    /// Machine code has about 6.5 bits of entropy a byte; compressed data has nearly 8.
    const PACKED_ENTROPY: f64 = 7.4;
    /// A packer's own code has no more unwind entries than this.
    const MAX_PACKED_FRAMES: usize = 8;
    /// UPX leaves its signature within so many bytes of the start.
    const UPX_HEADER: u64 = 1024;
    if image.frames.len() > MAX_PACKED_FRAMES {
        return false;
    }
    let mut counts = [0u64; 256];
    for &byte in image.code.iter().flat_map(|code| code.bytes) {
        counts[usize::from(byte)] += 1;
    }
    let total = image.code_size() as f64;
    let shares = counts.iter().filter(|&&count| count > 0).map(|&count| count as f64 / total);
    let entropy: f64 = shares.map(|share| -share * share.log2()).sum();
    entropy > PACKED_ENTROPY
        || memchr::memmem::find(clipped(data, 0, UPX_HEADER), b"UPX!").is_some()
}

/// The string at `offset`, cut short if absurdly long.
fn c_string(table: &[u8], offset: u64) -> &[u8] {
    const MAX_STRING: u64 = 4096;
    let rest = clipped(table, offset, MAX_STRING);
    std::ffi::CStr::from_bytes_until_nul(rest).map_or(rest, |name| name.to_bytes())
}

/// As much of `size` bytes at `offset` as `data` holds.
fn clipped(data: &[u8], offset: u64, size: u64) -> &[u8] {
    let rest = data.get(offset as usize..).unwrap_or_default();
    &rest[..rest.len().min(size as usize)]
}

/// The little-endian number in up to eight bytes.
fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

//! Streams are found in each container, and other tools accept what is put in their place.

use std::io::{Seek, Write};
use std::process::Command;

use inscio_carry::{Stream, unpack};
use miniz_oxide::deflate::{compress_to_vec, compress_to_vec_zlib};
use proptest::prelude::*;

const TEXT: &[u8] = b"a line of text, a line of text, a line of text, and the last line";

fn contents(input: &[u8]) -> Vec<Vec<u8>> {
    Stream::find(input).iter().map(|stream| stream.plain().to_vec()).collect()
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let sums = [crc32fast::hash(plain).to_le_bytes(), (plain.len() as u32).to_le_bytes()].concat();
    [&b"\x1f\x8b\x08\x08\0\0\0\0\0\x03name\0"[..], &compress_to_vec(plain, 6), &sums].concat()
}

fn chunk(kind: &[u8], data: &[u8]) -> Vec<u8> {
    let covered = [kind, data].concat();
    let sum = crc32fast::hash(&covered).to_be_bytes();
    [&(data.len() as u32).to_be_bytes()[..], &covered, &sum].concat()
}

fn png(note: &[u8], image: &[u8], split: usize) -> Vec<u8> {
    let mut png = b"\x89PNG\r\n\x1a\n".to_vec();
    png.extend(chunk(b"zTXt", &[b"Note\0\0", note].concat()));
    image.chunks(split).for_each(|part| png.extend(chunk(b"IDAT", part)));
    png.extend(chunk(b"IEND", b""));
    png
}

fn stored_zlib(plain: &[u8]) -> Vec<u8> {
    let length = plain.len() as u16;
    let sum = miniz_oxide::mz_adler32_oxide(1, plain).to_be_bytes();
    [&[0x78, 0x9c, 1][..], &length.to_le_bytes(), &(!length).to_le_bytes(), plain, &sum].concat()
}

#[test]
fn each_framing_is_found_and_replaced() {
    for input in [compress_to_vec(TEXT, 6), compress_to_vec_zlib(TEXT, 6), gzip(TEXT)] {
        let input = [b"HEAD", &input[..]].concat();
        assert_eq!(contents(&input), [TEXT]);
        for plain in [b"other contents".to_vec(), TEXT.repeat(2000)] {
            assert_eq!(contents(&Stream::find(&input)[0].replace(&input, &plain)), [plain]);
        }
    }
}

#[test]
fn a_png_gets_new_lengths_and_crcs_and_one_image_chunk() {
    let input = png(&compress_to_vec_zlib(b"note", 6), &compress_to_vec_zlib(TEXT, 6), 7);
    assert_eq!(contents(&input), [b"note", TEXT]);
    let expected = png(&stored_zlib(b"note"), &stored_zlib(TEXT), usize::MAX);
    assert_eq!(unpack(&input), Some(expected.clone()));
    assert_eq!(unpack(&expected), None);
}

#[test]
fn length_fields_follow_the_stream() {
    let wrap = |stream: &[u8], plain: usize| {
        let total = (18 + stream.len() as u32 + 4).to_le_bytes();
        let sizes = [&(plain as u32).to_le_bytes()[..], &(stream.len() as u16).to_be_bytes()];
        [b"BLOB", &total[..], b"body", &sizes.concat(), stream, b"tail"].concat()
    };
    let input = wrap(&compress_to_vec_zlib(TEXT, 6), TEXT.len());
    let plain = TEXT.repeat(9);
    let output = Stream::find(&input)[0].replace(&input, &plain);
    assert_eq!(output, wrap(&stored_zlib(&plain), plain.len()));
}

#[test]
fn python_reads_a_zip_with_a_replaced_entry() {
    const WRITE: &str = "
import io, sys, zipfile
class Pipe(io.BytesIO):
    def seek(self, *_): raise OSError
out = Pipe() if sys.argv[1] == 'descriptors' else io.BytesIO()
with zipfile.ZipFile(out, 'w', zipfile.ZIP_DEFLATED) as archive:
    for name in 'abc': archive.writestr(name, name * 50)
sys.stdout.buffer.write(b'stub' + out.getvalue())";
    const READ: &str = "
import sys, zipfile
archive = zipfile.ZipFile(sys.argv[1])
for name in 'abc': sys.stdout.buffer.write(archive.read(name))";
    let Some(python) = inscio_testkit::tool("python3") else { return };
    let file = tempfile::NamedTempFile::new().unwrap();
    for kind in ["sizes in headers", "descriptors"] {
        let input = Command::new(&python).args(["-c", WRITE, kind]).output().unwrap().stdout;
        let streams = Stream::find(&input);
        assert_eq!(streams.len(), 3);
        std::fs::write(&file, unpack(&streams[1].replace(&input, TEXT)).unwrap()).unwrap();
        let read = Command::new(&python).args(["-c", READ]).arg(file.path()).output().unwrap();
        assert_eq!(read.stdout, [&[b'a'; 50], TEXT, &[b'c'; 50]].concat(), "{kind}: {read:?}");
    }
}

#[test]
fn a_stream_that_expands_without_bound_is_left_alone() {
    assert_eq!(Stream::find(&compress_to_vec_zlib(&vec![0; 17 << 20], 1)), []);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_container_still_takes_new_contents(
        kind in 0..3usize,
        damage in prop::collection::vec((0..200usize, any::<u8>()), 0..4),
        length in 40..200usize,
    ) {
        let zlib = compress_to_vec_zlib(TEXT, 6);
        let zip = [&b"PK\x03\x04\0\0\x08\0\x08"[..], &[0; 21], &compress_to_vec(TEXT, 6)].concat();
        let zip = [&zip[..], b"PK\x01\x02", &[0; 42], b"PK\x05\x06", &[0; 18]].concat();
        let mut input = [png(&zlib, &zlib, 20), gzip(TEXT), zip][kind].clone();
        for (at, value) in damage {
            let at = at % input.len();
            input[at] = value;
        }
        input.truncate(length);
        for stream in Stream::find(&input) {
            let output = stream.replace(&input, b"new contents");
            prop_assert!(output.windows(12).any(|window| window == b"new contents"));
        }
    }
}

/// What a tool makes of `input`; `None` if it is not installed.
fn through(command: &str, input: &[u8]) -> Option<Vec<u8>> {
    inscio_testkit::tool(command.split(' ').next()?)?;
    let mut file = tempfile::tempfile().expect("a temporary file");
    file.write_all(input).and_then(|()| file.rewind()).expect("a writable file");
    let output = Command::new("sh").args(["-c", command]).stdin(file).output().expect("a shell");
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    Some(output.stdout)
}

#[test]
fn each_format_is_found_and_its_own_tool_decodes_what_is_put_in_its_place() {
    let formats = [
        ("xz", "xz -c", "xz -dc"),
        ("xz", "xz -c --check=sha256", "xz -dc"),
        ("LZMA", "xz -c --format=lzma", "xz -dc --format=lzma"),
        ("bzip2", "bzip2 -c", "bzip2 -dc"),
        ("zstd", "zstd -c --no-check", "zstd -dc"),
        ("zstd", "zstd -c -19", "zstd -dc"),
        ("LZ4", "lz4 -c -BX", "lz4 -dc"),
        ("brotli", "brotli -c", "brotli -dc"),
        ("base64", "base64 -w 32", "base64 -d"),
        ("hex", "basenc --base16 -w 0", "basenc --base16 -d"),
    ];
    for (format, encode, decode) in formats {
        let Some(encoded) = through(encode, TEXT) else { continue };
        let input = [b"head: ", &encoded[..], b" ~"].concat();
        let [stream] = &Stream::guess(&input)[..] else { panic!("{encode} is not found once") };
        assert_eq!((stream.format(), stream.plain()), (format, TEXT), "{encode}");
        for plain in [b"other contents".to_vec(), TEXT.repeat(300)] {
            let output = stream.replace(&input, &plain);
            let stream = output.strip_prefix(b"head: ").and_then(|it| it.strip_suffix(b" ~"));
            assert_eq!(through(decode, stream.expect(encode)), Some(plain), "{encode}");
        }
    }
}

#[test]
fn text_has_no_stream_and_random_bytes_seldom_have() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise = |_| Vec::from_iter((0..200).map(|_| random.u8(..)));
    assert!((0..200).map(noise).filter(|input| !Stream::guess(input).is_empty()).count() <= 3);
    let text = b"/usr/share/doc/some_package_with_a_long_name/README and AVeryLongNameInCamelCase";
    assert_eq!(Stream::guess(text), []);
}

#[test]
fn bytes_of_an_earlier_stream_are_not_taken_for_a_length_field() {
    let first = [&b"some bytes and "[..], &(TEXT.len() as u32).to_le_bytes()].concat();
    let input = [stored_zlib(&first), stored_zlib(TEXT)].concat();
    let output = Stream::find(&input)[1].replace(&input, b"less");
    assert_eq!(contents(&output), [&first[..], b"less"]);
}

#[test]
fn bytes_of_a_later_stream_are_not_taken_for_a_length_field() {
    let second = (TEXT.len() as u32).to_le_bytes();
    let input = [stored_zlib(TEXT), stored_zlib(&second)].concat();
    let output = Stream::find(&input)[0].replace(&input, b"less");
    assert_eq!(contents(&output), [&b"less"[..], &second]);
}

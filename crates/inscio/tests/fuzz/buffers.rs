//! Fuzzing what the program has decoded: streams within streams, checksums within those, and ciphers.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use inscio_testkit::{Program, Ran, program, tool};

use crate::Bench;

const COMMAND: &[u8] = b"command: sit still, and take a few steps for each byte";
/// The other stages that could get behind a simple encoding.
const ONLY_BY_BUFFERS: &str = "--without solve,in-memory,taint,repair";

/// `command` behind the checksum that wrapped.c tests.
fn with_checksum(command: &[u8]) -> Vec<u8> {
    let add = |sum: u32, &byte: &u8| sum.wrapping_mul(1_000_003).wrapping_add(byte.into());
    [&command.iter().fold(7, add).to_le_bytes(), command].concat()
}

/// A bench whose sample is what the shell's `pipeline` makes of `plain`; `None` if one of its tools is missing.
fn bench(program: Program, plain: &[u8], pipeline: &str) -> Option<Bench> {
    for command in pipeline.split('|') {
        tool(command.split_whitespace().next()?)?;
    }
    let bench = Bench::new(program, &[]);
    bench.write("plain", plain);
    let line = format!("cat plain | {pipeline} > in/sample");
    Ran::of(Command::new("sh").args(["-c", &line]).current_dir(bench.path(""))).exits(0);
    Some(bench)
}

/// Whether the headers of zlib and OpenSSL are installed. If not, the test is skipped.
fn has_libraries() -> bool {
    let headers = ["/usr/include/zlib.h", "/usr/include/openssl/evp.h"];
    let has_all = headers.iter().all(|it| fs::exists(it).is_ok_and(|it| it));
    if !has_all {
        inscio_testkit::skip("the headers of zlib and OpenSSL are not installed");
    }
    has_all
}

/// wrapped.c with those libraries.
fn with_libraries() -> Option<Program> {
    has_libraries().then(|| program!("wrapped.c", "-s", "-DLIBRARIES", "-lz", "-lcrypto"))
}

/// Asserts that a campaign fuzzes what each of `formats` decodes to, and saves a real input for the bug behind them.
#[track_caller]
fn gets_behind(bench: &Bench, layers: &str, formats: &[&str]) {
    let ran = bench.finds_a_crash(ONLY_BY_BUFFERS, &[layers, "@@"]);
    formats
        .iter()
        .fold(ran, |ran, format| ran.says(&format!("what {format} data in the input decodes to")));
    let plain_run =
        Command::new(bench.program.path()).arg(layers).arg(&bench.saved("crashes")[0]).status();
    assert!(plain_run.is_ok_and(|status| status.code().is_none()));
}

#[test]
fn a_checksum_within_base64_is_repaired() {
    let Some(bench) = bench(program!("wrapped.c", "-s"), &with_checksum(COMMAND), "base64") else {
        return;
    };
    bench.for_each_seed(|bench| {
        gets_behind(bench, "bs", &["base64"]);
        bench.remove_campaign();
        let options = format!("-i in -E 50000 --fail-on-finding {ONLY_BY_BUFFERS},buffers");
        bench.fuzz_with(&options, &["bs", "@@"]).exits(0);
    });
}

#[test]
fn what_runs_in_memory_reach_enters_the_queue_when_runs_also_end_early() {
    let Some(bench) = bench(
        program!("wrapped.c", "-s", "-DTEARS_DOWN"),
        &with_checksum(&COMMAND.repeat(8)),
        "base64",
    ) else {
        return;
    };
    let ran = bench.fuzz_with(&format!("-i in -E 400000 {ONLY_BY_BUFFERS}"), &["bs", "@@"]);
    ran.exits(0).says("most runs end early");
    assert!(bench.count("in_memory_execs") > 1000);
    let printed =
        |input: &PathBuf| Ran::of(Command::new(bench.program.path()).arg("bs").arg(input)).stdout;
    let printed = String::from_iter(bench.saved("queue").iter().map(printed));
    assert!((0..4).all(|at| printed.contains(&format!("tab at {at}"))), "{printed}");
}

#[test]
fn no_input_grows_beyond_the_limit_when_it_is_encoded() {
    let Some(bench) = bench(program!("wrapped.c", "-s"), COMMAND, "basenc --base16 -w 0") else {
        return;
    };
    bench.fuzz_with("-i in -E 20000 -G 120", &["h", "@@"]).exits(0).says("what hex data");
    assert!(
        bench.contents("queue").iter().chain(&bench.contents("crashes")).all(|it| it.len() <= 120)
    );
}

#[test]
fn streams_within_streams_are_followed() {
    let pipeline = "gzip -n | basenc --base16 | base64";
    let Some(bench) = with_libraries().and_then(|it| bench(it, &with_checksum(COMMAND), pipeline))
    else {
        return;
    };
    bench.for_each_seed(|bench| gets_behind(bench, "bhzs", &["base64", "hex", "deflate"]));
}

#[test]
fn a_cipher_whose_key_the_program_holds_is_passed() {
    let hex = |text: &[u8]| String::from_iter(text.iter().map(|byte| format!("{byte:02x}")));
    let (key, vector) = (b"kept in the program, for all to see", b"a fixed IV, too.");
    for (layer, cipher, format, key_length, block) in [
        ("a", "aes-256-cbc", "AES", 32, 16),
        ("c", "aes-128-ctr", "AES", 16, 16),
        ("d", "des-ede3-cbc", "DES", 24, 8),
    ] {
        let (key, vector) = (hex(&key[..key_length]), hex(&vector[..block]));
        let pipeline = format!("openssl enc -{cipher} -K {key} -iv {vector}");
        let Some(bench) = with_libraries().and_then(|it| bench(it, COMMAND, &pipeline)) else {
            return;
        };
        println!("the cipher {cipher}");
        gets_behind(&bench, layer, &[format]);
    }
}

#[test]
fn a_stream_is_fuzzed_with_its_like_emptied_and_text_that_is_not_decoded_is_no_stream() {
    if !has_libraries() {
        return;
    }
    let program = program!("document.c", "-s", "-lz");
    let sample = Command::new(program.path()).output().unwrap().stdout;
    Bench::new(program, &[("sample", &sample)]).for_each_seed(|bench| {
        let ran = bench.finds_a_crash(ONLY_BY_BUFFERS, &["@@"]).says("what deflate data");
        assert!(!ran.stderr.contains("base64"), "{}", ran.stderr);
        let pages = Ran::of(Command::new(bench.program.path()).arg(&bench.saved("crashes")[0]));
        assert_eq!(pages.stderr.matches('_').count(), 7, "{}", pages.stderr);
    });
}

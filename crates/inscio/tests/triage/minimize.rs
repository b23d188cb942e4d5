//! `inscio minimize`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use inscio_testkit::{program, skip, tool};

use crate::{Case, POKE, Ran, ZERO, text_of};

/// An input for `guarded` in `faults.c`.
fn with_sum(body: &[u8]) -> Vec<u8> {
    let step = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(16_777_619);
    let hash = body.iter().fold(2_166_136_261, step);
    [b"SUM!", &(body.len() as u16).to_le_bytes()[..], body, &hash.to_le_bytes()].concat()
}

fn inputs(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).expect("a folder");
    let mut paths: Vec<_> = files.map(|file| file.expect("a file").path()).collect();
    paths.sort();
    paths
}

#[test]
fn an_input_shrinks_behind_a_length_and_a_checksum_and_the_old_one_is_kept() {
    let long = with_sum(&[&[b'a'; 200][..], b"!", &[b'z'; 150]].concat());
    let case = Case::faults(&[&long]);
    let found = case.finding(b"SUM!");
    let result = case.run("minimize", &[&found.id, "--json"]).exits(0).json();

    assert_eq!(fs::read(&found.input).unwrap(), with_sum(b"!"), "{result}");
    assert_eq!(fs::read(found.reproducer.join("input")).unwrap(), with_sum(b"!"));
    assert_eq!(fs::read(result["original"].as_str().unwrap()).unwrap(), long);
    assert_eq!((&result["repaired"], &result["complete"]), (&true.into(), &true.into()));
    case.run("replay", &[&found.id]).exits(0).prints("reproduces");
}

#[test]
fn all_confirmed_findings_shrink_and_one_that_is_gone_holds_up_no_other() {
    let case = Case::faults(&[&[POKE, b" and a tail"].concat(), &[ZERO, b" and a tail"].concat()]);
    let [poke, zero] = [b"POKE", b"ZERO"].map(|start| case.finding(start));
    fs::write(&poke.input, "harmless").unwrap();
    let ran =
        case.run("minimize", &["--all", "--json"]).exits(2).says(&poke.id).says("only 1 of 2");
    assert_eq!(ran.json()["findings"][0]["id"], zero.id);
    assert!(fs::read(&zero.input).unwrap().len() <= ZERO.len());

    fs::write(&poke.input, [POKE, b" and a tail"].concat()).unwrap();
    case.run("minimize", &["--all", "-V", "60"]).exits(0).prints(&poke.id).prints(&zero.id);
    assert!(fs::read(&poke.input).unwrap().len() <= POKE.len());
}

#[test]
fn the_page_starts_with_the_worst_finding() {
    let case = Case::faults(&[ZERO, POKE]);
    let page = case.run("report", &["--html", "-"]).exits(0).stdout;
    let place = |start: &[u8]| page.find(&format!("finding-{}", case.finding(start).id)).unwrap();
    assert!(place(b"POKE") < place(b"ZERO"));
}

#[test]
fn what_is_compressed_shrinks_too() {
    let Some(gzip) = tool("gzip") else { return };
    if !Path::new("/usr/include/zlib.h").exists() {
        return skip("zlib's headers are not installed");
    }
    let case = Case::new(program!("unpacking.c", "-lz"), &[]);
    let numbers: String = (0..400).map(|number| format!("{number}\n")).collect();
    fs::write(case.path("in/long"), format!("{numbers}boom{numbers}")).unwrap();
    Ran::of(Command::new(&gzip).arg("-n").arg(case.path("in/long"))).exits(0);
    case.fuzz(&[], &["./unpacking".as_ref(), "@@".as_ref()]);

    let found = case.finding(b"\x1f\x8b");
    case.run("minimize", &[&found.id]).exits(0);
    assert_eq!(Ran::of(Command::new(&gzip).arg("-dc").arg(found.input)).exits(0).stdout, "boom");
}

#[test]
fn an_input_does_not_turn_into_a_shorter_one_for_another_bug() {
    // Cutting its first eight bytes would leave the null read.
    let case = Case::faults(&[b"SIDE....NULLAAAA and a tail"]);
    let (found, small) = (case.finding(b"SIDE"), case.path("small"));
    case.run("minimize", &[&found.id, "-o", text_of(&small)]).exits(0);
    assert_eq!(fs::read(&small).unwrap(), b"SIDE");
    assert_eq!(fs::read(&found.input).unwrap().len(), 27);
    case.run("minimize", &[&found.id, "-o", text_of(&small)]).exits(2).says("in use already");
}

#[test]
fn the_queue_keeps_its_coverage_its_samples_and_its_numbering() {
    let case = Case::faults(&[b"harmless too"]);
    let queue = case.path("out/default/queue");
    let count = inputs(&queue).len();
    let added = [b"harmles1", b"ZERO..7.", b"harmles2", b"ZERO..8."];
    for (number, input) in (count..).zip(added) {
        let name = format!("id:{number:06},src:{:06},op:added", number - 1);
        fs::write(queue.join(name), input).unwrap();
    }
    let before: Vec<_> = inputs(&queue).iter().map(|path| fs::read(path).unwrap()).collect();
    let cover = || {
        let mut command = case.inscio();
        command.args(["cover", "--json", "-i", text_of(&queue), "--"]);
        Ran::of(command.arg(case.program.path()).arg("@@")).exits(0).json()["modules"].take()
    };
    let coverage = cover();

    let result = case.run("minimize", &["--json"]).exits(0).json();
    assert_eq!(cover(), coverage);
    let kept = inputs(&queue);
    for (number, path) in kept.iter().enumerate() {
        let name = path.file_name().unwrap().to_str().unwrap();
        assert!(name.starts_with(&format!("id:{number:06},")), "{kept:?}");
        assert!(
            name.split(",src:").nth(1).is_none_or(|it| it[..6].parse::<usize>().unwrap() < number)
        );
    }
    let kept: Vec<_> = kept.iter().map(|path| fs::read(path).unwrap()).collect();
    let has = |input: &[u8]| kept.iter().any(|kept| kept == input);
    assert!(has(b"harmless") && has(b"harmless too") && has(b"ZERO..7."));
    assert!(!has(b"harmles1") && !has(b"harmles2") && !has(b"ZERO..8."));
    let original = inputs(result["original"].as_str().unwrap().as_ref());
    assert_eq!(original.iter().map(|path| fs::read(path).unwrap()).collect::<Vec<_>>(), before);
    case.fuzz(&[], &["./faults".as_ref(), "@@".as_ref()]);
}

#[test]
fn a_running_campaign_is_left_alone() {
    let case = Case::new(program!("faults.c"), &[POKE]);
    case.fuzz(&[], &["./faults".as_ref(), "@@".as_ref()]);
    // What a campaign holds while it runs.
    let lock = fs::File::open(case.path("out/default")).unwrap();
    lock.lock().unwrap();
    case.run("minimize", &[]).exits(2).says("a campaign is using").says("-o");
    case.run("minimize", &[&case.finding(POKE).id]).exits(2).says("a campaign is using");

    let elsewhere = case.path("smaller");
    case.run("minimize", &["-o", text_of(&elsewhere)]).exits(0).prints("same coverage");
    assert_eq!(fs::read(&inputs(&elsewhere)[0]).unwrap(), b"harmless");
}

//! `inscio minimize` on files that belong to no campaign.

use std::fs;

use inscio_testkit::program;

use crate::{Case, Ran};

fn minimize(case: &Case, options: &str) -> Ran {
    let mut command = case.inscio();
    command.current_dir(case.program.folder()).arg("minimize").args(options.split(' '));
    Ran::of(command.args(["--", "./faults", "@@"]))
}

#[test]
fn a_file_keeps_its_crash_its_silent_bug_or_else_its_blocks() {
    let samples: [&[u8]; 3] = [b"NULL and a tail", b"GONE and a tail", b"ZERO..1. and a tail"];
    let case = Case::new(program!("faults.c"), &samples);
    for (name, note, expected) in [
        ("01", "keeping its segmentation-fault", "NULL"),
        ("02", "keeping its use-after-free", "GONE"),
        ("03", "keeping the blocks", "ZERO"),
    ] {
        minimize(&case, &format!("-i in/{name} -o {name}"))
            .exits(0)
            .says(note)
            .prints("bytes to 4 in");
        assert_eq!(fs::read_to_string(case.path(name)).unwrap(), expected);
    }
    minimize(&case, "-i in/01 -o in/02").exits(2).says("in use already");
    minimize(&case, "-i missing -o new").exits(2).says("missing");
    minimize(&case, "-i in/01").exits(2).says("--output");
    minimize(&case, "-i in/01 -o no/where").exits(2).says("there is no folder no");
    Ran::of(case.inscio().arg("minimize")).exits(2).says("<OUT>");
    Ran::of(case.inscio().args(["minimize", "out", "-t", "5"]))
        .exits(2)
        .says("cannot be used with");
    assert_eq!(fs::read(case.path("in/02")).unwrap(), samples[1]);
}

#[test]
fn a_folder_keeps_the_shortest_files_with_all_its_coverage_and_those_that_fail() {
    let case = Case::new(
        program!("faults.c"),
        &[b"harmless too", b"ZERO..1.", b"ZERO..2. again", b"NULL"],
    );
    fs::create_dir(case.path("in/more")).unwrap();
    fs::write(case.path("in/more/02"), "x").unwrap();
    minimize(&case, "-i in -o kept").exits(0).prints("Kept 4 of 6 inputs");
    let kept = inscio_folder::list(&case.path("kept")).unwrap();
    let kept = kept.iter().map(|path| fs::read_to_string(path).unwrap());
    assert_eq!(Vec::from_iter(kept), ["harmless", "x", "NULL", "ZERO..1."]);
}

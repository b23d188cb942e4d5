//! An output folder of format version 1, which every later release must open whole.
//!
//! `tests/stored/version-1.json` has each file's path and contents, a character for each byte, with
//! `@HOME@` for the folder that the campaign ran in.

use std::collections::BTreeMap;
use std::fs;

use inscio_address::{Address, FileAddress, Location};
use inscio_engine::{Buffer, Layout, Slot};
use inscio_findings::Experiment;
use inscio_testkit::program;

use crate::Bench;

const EXPERIMENT: &str = "inscio-out/default/findings/0b0ee4c1a8.experiment";
const RESUME: &str = "-i - -E 11 -t 100 --mode input";

fn stored() -> Bench {
    let bench = Bench::new(program!("stored.c", "-w"), &[]);
    let files: BTreeMap<String, String> =
        serde_json::from_str(include_str!("../stored/version-1.json")).expect("JSON");
    let home = bench.program.folder().to_str().expect("a plain path");
    for (path, text) in files {
        let parts = text.split("@HOME@").map(|part| Vec::from_iter(part.chars().map(|c| c as u8)));
        bench.write(&format!("inscio-out/{path}"), &Vec::from_iter(parts).join(home.as_bytes()));
    }
    bench
}

const FINDINGS: [&str; 5] = [
    "0b0ee4c1a8 refuted segmentation-fault ",
    "4b18e930b0 confirmed out-of-memory inscio-out/default/out_of_memory/id:000000,finding:4b18e930b0.txt",
    "6ce9a58c13 confirmed use-after-free inscio-out/default/crashes/id:000001,sig:00,finding:6ce9a58c13.txt",
    "bdfa49b24c confirmed hang inscio-out/default/hangs/id:000000,finding:bdfa49b24c.txt",
    "da145ee9a4 confirmed abort inscio-out/default/crashes/id:000000,sig:06,finding:da145ee9a4.txt",
];

fn listed(bench: &Bench) -> Vec<String> {
    bench.findings("inscio-out").iter().map(|fields| fields.join(" ")).collect()
}

#[test]
fn its_findings_are_listed_reported_and_replayed() {
    let bench = stored();
    assert_eq!(listed(&bench), FINDINGS);
    let output = bench.path("inscio-out");
    let findings = inscio_findings::read(&output).unwrap();
    let find = |id| findings.iter().find(|finding| finding.id == id).unwrap();
    assert!(find("6ce9a58c13").heap.is_some() && find("da145ee9a4").count == 68);

    let shows_refuted = |line: &str| bench.inscio(line).exits(0).stdout.contains("0b0ee4c1a8");
    assert!(!shows_refuted("findings") && shows_refuted("findings --all"));
    assert!(!shows_refuted("report --budget 0 --html -"));
    let ran =
        bench.inscio("report --all --html page.html --sarif log.sarif --fail-on-finding").exits(1);
    assert!(!ran.stderr.contains("damaged") && !ran.stderr.contains("cannot be used"), "{ran:#?}");
    let [page, log] =
        ["page.html", "log.sarif"].map(|it| fs::read_to_string(bench.path(it)).unwrap());
    assert!(FINDINGS.iter().all(|finding| page.contains(&finding[..10])));
    assert!(log.contains("da145ee9a4") && log.contains("6ce9a58c13"));
    // Another compiler gives other addresses, but the same kind of failure.
    let replayed = bench.inscio("replay inscio-out da145ee9a4 --program ./stored");
    assert!(replayed.status != Some(2) && replayed.stdout.contains("abort"), "{replayed:#?}");
}

#[test]
fn it_resumes_with_all_that_it_had() {
    let bench = stored();
    let queue = bench.contents("queue");
    let ran = bench.fuzz(RESUME).exits(0).says("with 10 inputs");
    assert!(
        ["damaged", "missing", "no record"].iter().all(|it| !ran.stderr.contains(it)),
        "{ran:#?}"
    );
    assert!(bench.contents("queue").starts_with(&queue));
    assert_eq!(bench.count("execs_done"), 149_281 + 11);
    assert!(FINDINGS.iter().all(|finding| listed(&bench).iter().any(|it| it == finding)));
    let setup = inscio_triage::Setup::load(&bench.path("inscio-out")).unwrap();
    assert_eq!(setup.extension.unwrap(), "txt");
}

#[test]
fn a_damaged_experiment_is_named_and_a_half_replaced_input_removed() {
    let bench = stored();
    bench.write(EXPERIMENT, b"");
    let twin = "inscio-out/default/crashes/id:000000,sig:11,finding:da145ee9a4.txt";
    bench.write(twin, b"C");
    bench.fuzz(RESUME).exits(0).says("0b0ee4c1a8.experiment is damaged");
    assert!(!listed(&bench).iter().any(|it| it == FINDINGS[0]) && !bench.path(twin).exists());
    assert!(listed(&bench).iter().any(|it| it == FINDINGS[4]));
}

#[test]
fn an_experiment_is_read_as_the_first_release_wrote_it() {
    let (bench, address) = (stored(), Address(0x5555_5555_8040));
    let output = bench.path("inscio-out");
    let finding = inscio_findings::read(&output).unwrap().into_iter().find(|it| it.input.is_none());
    let read = || inscio_findings::read_experiment(&output, finding.as_ref().unwrap()).unwrap();
    let slots = vec![Slot::Memory { address, length: 3 }];
    let mut expected = Experiment {
        sample: b"abc".into(),
        site: Location { module: "stored".into(), address: FileAddress(0x1290) },
        occurrence: 0,
        layout: Layout { slots, stop_at_input: true, ..Layout::default() },
        payload: b"!\x7f\xc5".into(),
    };
    assert_eq!(read(), expected);

    // The same encoding, with the slots and the buffer that the stored folder has none of.
    let (before, payload) = (&b"\x03abc\x06stored\x90\x25\x00"[..], b"\x03!\x7f\xc5");
    let (slots, buffer) =
        (b"\x02\x00\x07\x01\x02\x01\x03\x10\x08", b"\x01\x06\xac\x02\x01\x02\x00\x01");
    bench.write(EXPERIMENT, &[before, slots, buffer, b"\x01\x00", payload].concat());
    expected.layout = Layout {
        slots: vec![
            Slot::General { index: 7, offset: 1, length: 2 },
            Slot::Vector { index: 3, offset: 16, length: 8 },
        ],
        buffer: Some(Buffer {
            pointer: 6,
            length: 300,
            length_in: Some(2),
            end_in: None,
            terminated: true,
        }),
        undo_at_return: true,
        stop_at_input: false,
    };
    assert_eq!(read(), expected);
}

#[test]
fn a_file_of_a_later_version_is_refused_and_nothing_is_removed() {
    let (bench, later) = (stored(), &b"{\"version\": 2}"[..]);
    let damaged = "inscio-out/default/findings/bdfa49b24c.json";
    bench.write(damaged, b"{");
    for (path, bytes, reader) in [
        (EXPERIMENT, &b"\xff\ninscio format \x02\0\0\0"[..], "replay inscio-out 0b0ee4c1a8"),
        ("inscio-out/default/findings/0b0ee4c1a8.json", later, "findings"),
        ("inscio-out/default/setup.json", later, "minimize inscio-out"),
    ] {
        let before = fs::read(bench.path(path)).unwrap();
        bench.write(path, bytes);
        let refusal = format!("{path} has format version 2");
        bench.fuzz(RESUME).exits(2).says(&refusal);
        bench.inscio(reader).exits(2).says(&refusal);
        assert!(fs::read(bench.path(path)).unwrap() == bytes && bench.path(damaged).exists());
        bench.write(path, &before);
    }
}

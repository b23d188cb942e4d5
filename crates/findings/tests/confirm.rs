//! From a fuzzer's outcome to a finding on disk.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use inscio_address::{FileAddress, Location};
use inscio_engine::debugger::Debugger;
use inscio_engine::{Executor, Fault, Layout, Limits, Target};
use inscio_findings::{Confirmer, Experiment, Finding, Findings, Kind, Repeats, Status};
use inscio_testkit::{program, tool};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};
use tempfile::TempDir;

const LIMITS: Limits = Limits { time: Duration::from_millis(200), fuel: 0, memory: 512 << 20 };

struct Campaign {
    output: TempDir,
    debugger: Debugger,
    confirmer: Confirmer,
    findings: Findings,
}

impl Campaign {
    fn of(program: &Path) -> Self {
        Self::new(&Target::new(vec![program.into()], None).expect("a program"))
    }

    fn new(target: &Target) -> Self {
        let output = tempfile::tempdir().expect("a folder");
        let findings = Findings::open(&output.path().join("default")).expect("a store");
        let debugger = Debugger::new(target, LIMITS).expect("a debugger");
        Self { output, debugger, confirmer: Confirmer::new(target), findings }
    }

    fn try_input(&mut self, input: &str) -> Option<Finding> {
        let outcome = self.debugger.run(input.as_bytes()).expect("a run");
        self.findings
            .report(&mut self.confirmer, input.as_bytes(), &outcome, LIMITS)
            .expect("a report")
    }

    fn fault(&mut self, input: &str) -> Fault {
        match self.debugger.run(input.as_bytes()).expect("a run").status {
            inscio_engine::Status::Crashed(fault) => *fault,
            other => panic!("{other:?}"),
        }
    }

    fn reopen(&mut self) {
        self.findings.save().expect("room");
        self.findings = Findings::open(&self.output.path().join("default")).expect("a store");
    }

    fn files(&self, folder: &str) -> Vec<String> {
        let entries = self.output.path().join("default").join(folder).read_dir().expect("a folder");
        let mut names: Vec<_> = entries
            .flatten()
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .collect();
        names.sort();
        names
    }

    fn only(&self) -> Finding {
        let findings = inscio_findings::read(self.output.path()).expect("findings");
        <[_; 1]>::try_from(findings).map(|[only]| only).expect("one finding")
    }
}

#[test]
fn a_finding_keeps_its_count_and_its_shortest_input() {
    let program = program!("bugs.c");
    let mut campaign = Campaign::of(program.path());
    let first = campaign.try_input("a long input").unwrap();
    for input in ["a short", "a longer one"] {
        assert_eq!(campaign.try_input(input), None);
    }
    campaign.reopen();
    let kept = campaign.only();
    assert_eq!((&kept.input, kept.count), (&first.input, 3));
    assert_eq!(fs::read(kept.input.unwrap()).unwrap(), b"a short");
}

#[test]
fn each_bug_is_saved_once_also_after_resuming() {
    let program = program!("bugs.c");
    let mut campaign = Campaign::of(program.path());
    let copy = campaign.try_input("c\x01").unwrap();
    let Repeats { failed, runs } = copy.repeats.unwrap();
    assert_eq!((copy.kind, failed), (Kind::SegmentationFault, runs));
    assert!(copy.place().unwrap().starts_with("bugs+0x"));
    assert_eq!(fs::read(copy.input.as_ref().unwrap()).unwrap(), b"c\x01");
    assert_eq!(campaign.try_input("c\x77"), None);
    assert_eq!(campaign.try_input("nothing"), None);

    campaign.reopen();
    assert_eq!(campaign.try_input("c\x13"), None);
    let (abort, recursion) = (campaign.try_input("a").unwrap(), campaign.try_input("r").unwrap());
    assert_eq!((abort.kind, recursion.kind), (Kind::Abort, Kind::StackExhaustion));
    assert_eq!(campaign.try_input("r2"), None);
    let names =
        [(0, 11, &copy), (1, 6, &abort), (2, 11, &recursion)].map(|(number, signal, finding)| {
            format!("id:{number:06},sig:{signal:02},finding:{}", finding.id)
        });
    assert_eq!(campaign.files("crashes"), names);

    campaign.findings.save().unwrap();
    let listed = inscio_findings::read(campaign.output.path()).unwrap();
    assert_eq!(listed.iter().map(|finding| finding.count).collect::<Vec<_>>(), [3, 1, 2]);
    assert_eq!(listed, campaign.findings.list());
}

#[test]
fn hangs_and_memory_hogs_are_kept_apart() {
    let program = program!("bugs.c");
    let mut campaign = Campaign::of(program.path());
    assert_eq!(campaign.try_input("m").unwrap().kind, Kind::OutOfMemory);
    assert_eq!(campaign.try_input("h").unwrap().kind, Kind::Hang);
    assert_eq!(
        ["crashes", "hangs", "out_of_memory"].map(|name| campaign.files(name).len()),
        [0, 1, 1]
    );
    let counts = campaign.findings.counts();
    assert_eq!((counts.confirmed, counts.hangs, counts.out_of_memory), (0, 1, 1));
}

#[test]
fn a_crash_of_instrumented_runs_alone_waits_for_a_better_input() {
    let program = program!("bugs.c");
    let mut campaign = Campaign::of(program.path());
    assert_eq!(campaign.try_input("i"), None);
    let doubted = campaign.only();
    assert_eq!((doubted.status, doubted.confirmed_by), (Status::Unconfirmed, None));
    assert_eq!(doubted.note.unwrap(), "the unmodified program exits with status 0");
    assert!(campaign.files("crashes").is_empty());

    let confirmed = campaign.try_input("i!").unwrap();
    assert_eq!((&confirmed.id, confirmed.count), (&doubted.id, 2));
    assert_eq!(campaign.only(), confirmed);
    assert_eq!(campaign.files("findings"), [format!("{}.json", doubted.id)]);
}

#[test]
fn a_crash_after_a_denial_stays_unconfirmed() {
    let (rules, refuse) = (BTreeMap::from([(libc::SYS_unshare, vec![])]), SeccompAction::Errno(1));
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, TargetArch::x86_64);
    seccompiler::apply_filter(&filter.and_then(BpfProgram::try_from).unwrap()).unwrap();
    let program = program!("bugs.c");
    let target =
        Target::new(vec![program.path().into(), program.folder().join("log").into()], None)
            .unwrap();
    if let Err(error) = Debugger::new(&target, LIMITS) {
        return inscio_testkit::skip(&error.to_string());
    }
    let mut campaign = Campaign::new(&target);
    assert_eq!(campaign.try_input("d"), None);
    assert!(campaign.only().note.unwrap().contains("kept it from writing a file"));
    assert!(campaign.try_input("a").is_some());
}

#[test]
fn a_crash_in_memory_is_kept_until_a_real_input_confirms_it() {
    let program = program!("bugs.c");
    let mut campaign = Campaign::of(program.path());
    let fault = campaign.fault("a");
    let experiment = |payload: u8| Experiment {
        sample: b"z".into(),
        site: Location { module: "bugs".into(), address: FileAddress(0x1000) },
        occurrence: 3,
        layout: Layout::default(),
        payload: vec![payload],
    };
    assert_eq!(campaign.findings.count(&fault), None);
    for (payload, refuted, expected) in [
        (1, false, Status::Unconfirmed),
        (1, true, Status::Refuted),
        (2, false, Status::Unconfirmed),
        (3, true, Status::Unconfirmed),
    ] {
        campaign
            .findings
            .report_in_memory(&fault, experiment(payload), refuted, "why".into())
            .unwrap();
        campaign.reopen();
        assert_eq!(campaign.findings.count(&fault), Some(expected));
    }
    let id = campaign.only().id;
    assert_eq!(
        (campaign.only().input, campaign.findings.experiment(&id)),
        (None, Some(experiment(2)))
    );
    assert_eq!(campaign.try_input("a").unwrap().id, id);
    assert_eq!((campaign.only().status, campaign.only().count), (Status::Confirmed, 6));
}

#[test]
fn a_rust_panic_is_a_finding_and_the_same_exit_code_alone_is_not() {
    let folder = tempfile::tempdir().unwrap();
    for strategy in ["unwind", "abort"] {
        let path = folder.path().join(strategy);
        let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
        rustc
            .args(["tests/programs/panics.rs", "-C", &format!("panic={strategy}"), "-o"])
            .arg(&path);
        assert!(rustc.status().unwrap().success());
        let mut campaign = Campaign::of(&path);
        assert_eq!(campaign.try_input("x"), None);
        let [empty, short] = ["", "\x05"].map(|input| campaign.try_input(input).unwrap());
        assert_eq!((empty.kind, short.kind), (Kind::RustPanic, Kind::RustPanic));
        assert_eq!(empty.place().unwrap(), "tests/programs/panics.rs:6:13");
        assert!(short.note.unwrap().starts_with("index out of bounds"));
    }
}

#[test]
fn go_panics_and_fatal_errors_are_findings_but_only_in_go() {
    let imitator = program!("bugs.c");
    assert_eq!(Campaign::of(imitator.path()).try_input("e"), None);

    let Some(go) = tool("go") else { return };
    let path = imitator.folder().join("panics");
    assert!(
        Command::new(go)
            .args(["build", "-o"])
            .arg(&path)
            .arg("tests/programs/panics.go")
            .status()
            .unwrap()
            .success()
    );
    let mut campaign = Campaign::of(&path);
    assert_eq!(campaign.try_input("x"), None);
    let panic = campaign.try_input("n").unwrap();
    assert_eq!(panic.kind, Kind::GoPanic);
    assert!(panic.place().unwrap().ends_with("panics.go:16"), "{panic:?}");
    assert_eq!(campaign.try_input("u").unwrap().kind, Kind::GoFatalError);
}

#[test]
fn a_record_that_cannot_be_read_is_named() {
    let output = tempfile::tempdir().unwrap();
    let refusal = || inscio_findings::read(output.path()).unwrap_err().to_string();
    assert!(refusal().contains("holds no campaign"));
    fs::create_dir(output.path().join("findings")).unwrap();
    for (text, expected) in [
        ("{\"vers", "a.json is damaged"),
        ("[]", "a.json is damaged"),
        ("{\"version\":9}", "format version 9"),
    ] {
        fs::write(output.path().join("findings/a.json"), text).unwrap();
        assert!(refusal().contains(expected), "{}", refusal());
    }
}

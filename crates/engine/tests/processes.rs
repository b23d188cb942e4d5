//! Several processes on the snapshot executor: what ends a run, and where runs start.

#![allow(clippy::unwrap_used)]

use std::ffi::OsString;

use inscio_engine::snapshot::Snapshot;
use inscio_engine::{Executor, Limits, Status, Target};
use inscio_testkit::program;

type Expected = fn(&Status) -> bool;

fn snapshot(command: Vec<OsString>) -> Snapshot {
    Snapshot::new(&Target::new(command, None).unwrap(), Limits::default()).unwrap()
}

fn script(text: &str) -> Snapshot {
    snapshot(["sh", "-c", text, "@@"].map(OsString::from).into())
}

fn is_too_many(status: &Status) -> bool {
    matches!(status, Status::Unsupported(what) if what.contains("processes at once"))
}

#[test]
fn processes_that_misbehave_cost_one_run_and_leave_nothing_behind() {
    let program = program!("offspring.c", "-w");
    let mut snapshot = snapshot(vec![program.path().into(), "@@".into()]);
    let cases: [(&str, Expected); 6] = [
        ("bomb", is_too_many),
        ("pipe", |status| *status == Status::Hung),
        ("loop", |status| *status == Status::Hung),
        ("wait", |status| *status == Status::Finished),
        ("exec", is_too_many),
        (
            "crash",
            |status| matches!(status, Status::Crashed(fault) if fault.frames[0].module == "offspring"),
        ),
    ];
    for (input, is_expected) in cases {
        let status = snapshot.run(input.as_bytes()).unwrap().status;
        assert!(is_expected(&status), "{input}: {status:?}");
        let next = snapshot.observe(b"good", &[]).unwrap();
        assert_eq!(
            (next.status, &next.stdout[..]),
            (Status::Exited(0), &b"run 1, status 300, others -1\n"[..])
        );
    }
}

#[test]
fn a_pipeline_and_a_script_run_whole_from_the_snapshot() {
    for text in [
        r#"cat "$0" | tr a b | sort -r; exit 4"#,
        r#"cp "$0" copy; tr a b < copy | sort -r; exit 4"#,
    ] {
        let mut snapshot = script(text);
        for (input, output) in [("a\nc\n", "c\nb\n"), ("z\n", "z\n")] {
            let seen = snapshot.observe(input.as_bytes(), &[]).unwrap();
            assert_eq!(
                (seen.status, &seen.stdout[..]),
                (Status::Exited(4), output.as_bytes()),
                "{text}"
            );
            assert_eq!(snapshot.run(input.as_bytes()).unwrap().status, Status::Exited(4));
        }
    }
}

#[test]
fn what_a_pipeline_does_before_the_input_arrives_costs_runs_nothing() {
    let cost = |work: &str| {
        script(&format!(r#"cat "$0" | {{ {work}; read line; }}"#)).run(b"text\n").unwrap().cost
    };
    let (idle, busy) = (cost("true"), cost("i=0; while [ $i -lt 2000 ]; do i=$((i + 1)); done"));
    assert!(busy < 2 * idle, "{busy} against {idle}");
}

//! Code that a runtime generates is no grounds for a false misuse of the heap.

#![allow(clippy::unwrap_used)]

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use inscio_engine::heap::HeapChecker;
use inscio_engine::{Limits, Status, Target};
use inscio_testkit::tool;

fn assert_clean(command: Vec<OsString>) {
    // Translating a runtime takes long on a busy machine.
    let limits = Limits { time: Duration::from_secs(300), ..Limits::default() };
    let mut checker = HeapChecker::new(&Target::new(command, None).unwrap(), b"1", limits).unwrap();
    assert_eq!(checker.obstacle().unwrap(), None);
    for input in ["[1]", "[\"some longer words\", 2]"] {
        let run = checker.run(input.as_bytes(), limits).unwrap();
        assert_eq!((run.status, run.errors), (Status::Exited(0), Vec::new()), "{input}");
    }
}

#[test]
fn a_java_program_is_clean() {
    let (Some(java), Some(javac)) = (tool("java"), tool("javac")) else { return };
    let folder = tempfile::tempdir().unwrap();
    let mut compile = Command::new(javac);
    compile.args(["tests/programs/Words.java", "-d"]).arg(folder.path());
    assert!(compile.status().unwrap().success());
    assert_clean(vec![
        java.into(),
        "-cp".into(),
        folder.path().into(),
        "Words".into(),
        "@@".into(),
    ]);
}

#[test]
fn a_node_script_is_clean() {
    let Some(node) = tool("node") else { return };
    let script = "console.log(JSON.parse(require('fs').readFileSync(process.argv[1], 'utf8')))";
    assert_clean(vec![node.into(), "-e".into(), script.into(), "@@".into()]);
}

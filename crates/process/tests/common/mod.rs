//! Both kinds of containment, for tests.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use inscio_process::{Containment, Launcher, Target};
use inscio_testkit::{refuse_namespaces, skip};

pub fn with_namespaces(target: &Target) -> Option<Launcher> {
    let launcher = Launcher::new(target).expect("containment");
    if let Containment::Landlock { because } = launcher.containment() {
        skip(&format!("no namespaces: {because}"));
        return None;
    }
    Some(launcher)
}

/// Refuses namespaces to the calling test's thread, as a container's filter does.
pub fn without_namespaces(target: &Target) -> Option<Launcher> {
    refuse_namespaces();
    let launcher = Launcher::new(target).inspect_err(|error| skip(&error.to_string())).ok()?;
    assert_ne!(launcher.containment(), &Containment::Namespaces);
    Some(launcher)
}

/// Runs the tests of this binary that `filters` select as a user other than root, and asserts that
/// `count` of them pass.
#[allow(dead_code, reason = "not every test binary has such tests")]
pub fn assert_pass_as_ordinary_user(filters: &[&str], variables: &[(&str, &Path)], count: usize) {
    const USER: u32 = 54321;
    let home = tempfile::tempdir().unwrap();
    fs::set_permissions(home.path(), fs::Permissions::from_mode(0o755)).unwrap();
    // Another process makes the copy, so that no thread here has it open when it is run.
    let copy = home.path().join("tests");
    let copied = Command::new("cp").arg(std::env::current_exe().unwrap()).arg(&copy).status();
    assert!(copied.unwrap().success());
    let mut tests = Command::new(copy);
    tests.args(filters).current_dir(home.path()).env_remove("TMPDIR");
    let output = tests.envs(variables.iter().copied()).uid(USER).gid(USER).output().unwrap();
    let [report, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(report.contains(&format!("ok. {count} passed")), "{report}{errors}");
}

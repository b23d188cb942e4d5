//! A plain run meets the machine as it is, or says what containment has kept it from.

mod common;

use std::ffi::OsString;
use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;

use inscio_process::{Event, Launcher, Style, Target};
use inscio_testkit::{Program, skip};
use tempfile::TempDir;

use common::{with_namespaces, without_namespaces};

const SOURCE: &str = include_str!("programs/ordinary.c");

/// The program, and a folder for it to work in.
struct Case {
    program: Program,
    folder: TempDir,
}

impl Case {
    fn new() -> Self {
        Self::built(|source| Some(Program::compile(source, &[]))).expect("a compiler")
    }

    /// The source is written out, since an ordinary user may not reach the crate's folder.
    fn built(compile: impl Fn(&Path) -> Option<Program>) -> Option<Self> {
        let folder = tempfile::tempdir().expect("a folder");
        let at = |name| folder.path().join(name);
        fs::create_dir(at("old")).expect("a folder");
        for (name, text) in [("ordinary.c", SOURCE), ("old/file", "mine"), ("one", "")] {
            fs::write(at(name), text).expect("a file");
        }
        fs::hard_link(at("one"), at("two")).expect("a link");
        Some(Self { program: compile(&at("ordinary.c"))?, folder })
    }

    fn target(&self, words: &str) -> Target {
        let start = [self.program.path().into(), "@@".into(), self.folder.path().into()];
        Target::new(start.into_iter().chain(words.split(' ').map(OsString::from)).collect(), None)
            .expect("a program")
    }

    /// What the program prints with no containment. This may change the folder.
    fn natively(&self, words: &str) -> String {
        let input = self.program.folder().join("input");
        fs::write(&input, "input").expect("a file");
        let command = self.target(words).command_with(input.as_os_str().as_encoded_bytes());
        let output = Command::new(&command[0]).args(&command[1..]).output().expect("a run");
        assert!(output.status.success(), "{words}: {output:?}");
        String::from_utf8(output.stdout).expect("text")
    }
}

/// A run's standard output, and what it was kept from.
fn run(launcher: &mut Launcher, style: Style) -> (String, Option<&'static str>) {
    let mut run = launcher.start(b"input", style).expect("a start");
    while !matches!(run.next_event().expect("an event"), Event::Ended(_)) {}
    (String::from_utf8_lossy(&run.stdout()).into_owned(), run.denial())
}

fn assert_is_as_outside(case: &Case, things: &[&str]) {
    for words in things {
        let Some(mut launcher) = with_namespaces(&case.target(words)) else { return };
        let seen = run(&mut launcher, Style::Plain);
        assert_eq!(seen, (case.natively(words), None), "{words}");
    }
}

#[test]
fn any_user_sees_the_real_identities_of_files() {
    assert_is_as_outside(&Case::new(), &["show", "identities"]);
}

#[test]
fn any_user_can_copy_the_input_to_another_folder() {
    assert_is_as_outside(&Case::new(), &["copy-input"]);
}

#[test]
fn a_32_bit_program_sees_them_too() {
    if let Some(case) = Case::built(|source| Program::for_32_bit(source, &[])) {
        assert_is_as_outside(&case, &["show", "identities"]);
    }
}

#[test]
fn any_user_is_not_told_of_a_denial_for_what_fails_outside_too() {
    let case = Case::new();
    fs::create_dir(case.folder.path().join("shut")).unwrap();
    fs::set_permissions(case.folder.path().join("shut"), PermissionsExt::from_mode(0o555)).unwrap();
    let things =
        ["open no/such", "open old", "open shut/new", "own-mode", "unix none", "give-away"];
    assert_is_as_outside(&case, &things);
    if nix::unistd::geteuid().is_root() {
        assert_is_as_outside(&case, &["as-nobody"]);
    }
}

#[test]
fn any_user_is_told_of_each_failure_that_the_view_causes() {
    const SOCKET: &str = "reaching another program's socket";
    const ROOM: &str = "writing more than 1 GiB or 65,536 files";
    let case = Case::new();
    let _unix = UnixListener::bind(case.folder.path().join("socket")).unwrap();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    for (words, denial) in [
        ("rename", "renaming a folder"),
        ("move-input", "renaming a file"),
        ("link-input", "linking a file"),
        ("write-twin", "changing a file under all of its names"),
        ("reserve", ROOM),
        ("fill", ROOM),
        ("core", "allowing core files"),
        ("unix socket", SOCKET),
        (&format!("tcp {}", tcp.local_addr().unwrap().port()), SOCKET),
    ] {
        let Some(mut launcher) = with_namespaces(&case.target(words)) else { return };
        let (complaint, noticed) = run(&mut launcher, Style::Plain);
        assert!(!complaint.is_empty(), "{words} has not failed");
        assert_eq!(noticed, Some(denial), "{words}: {complaint}");
    }
}

#[test]
#[ignore = "run by the_same_holds_for_an_ordinary_user, which makes another user's folder"]
fn any_user_is_told_of_a_write_below_a_folder_that_the_view_cannot_copy() {
    let Some(folder) = std::env::var_os("FOREIGN_FOLDER") else { return };
    // A folder that an argument or a variable names gets an overlay of its own, so a link leads there.
    let (case, words) = (Case::new(), "open link/new");
    symlink(Path::new(&folder).join("deep/inner"), case.folder.path().join("link")).unwrap();
    let Some(mut launcher) = with_namespaces(&case.target(words)) else { return };
    assert_eq!(run(&mut launcher, Style::Plain).1, Some("writing a file"));
    assert_eq!(case.natively(words), "");
}

#[test]
fn any_user_can_follow_a_program_that_turns_dumping_off() {
    let case = Case::new();
    for contain in [with_namespaces, without_namespaces] {
        let Some(mut launcher) = contain(&case.target("undumpable")) else { continue };
        for style in [Style::Plain, Style::Instrumented] {
            assert_eq!(run(&mut launcher, style), (case.natively("undumpable"), None));
        }
        assert!(launcher.stop_at_input(b"").unwrap().modules().unwrap().iter().count() > 1);
    }
}

#[test]
fn any_user_is_told_why_a_program_that_cannot_be_read_is_out_of_reach() {
    if nix::unistd::geteuid().is_root() {
        return;
    }
    let case = Case::new();
    let mut command = case.target("show").command;
    fs::set_permissions(case.program.path(), PermissionsExt::from_mode(0o111)).unwrap();
    command.insert(0, "env".into());
    let Some(mut launcher) = without_namespaces(&Target::new(command, None).unwrap()) else {
        return;
    };
    let error = launcher.stop_at_input(b"").unwrap_err().to_string();
    assert!(error.contains("turns dumping off") && error.contains("CAP_SYS_PTRACE"), "{error}");
}

#[test]
fn any_user_changes_no_real_file_without_namespaces() {
    let (case, allowed) = (Case::new(), tempfile::tempdir().unwrap());
    let at = |name| case.folder.path().join(name);
    symlink(allowed.path(), at("link")).unwrap();
    let state = || {
        let files = ["one", "old/file", "link"].map(|name| at(name).symlink_metadata().unwrap());
        (files.map(|file| (file.len(), file.mode(), file.mtime())), case.natively("show-flags"))
    };
    let before = state();
    let mut things = vec!["empty old/file", "date-link link", "by-descriptor one"];
    match before.1.chars().all(|digit| digit.is_ascii_hexdigit()) {
        true => things.push("flags one"),
        false => skip("this file system has no flags"),
    }
    for words in things {
        let mut target = case.target(words);
        target.writable.push(allowed.path().into());
        let Some(mut launcher) = without_namespaces(&target) else { return };
        run(&mut launcher, Style::Instrumented);
        assert_eq!(run(&mut launcher, Style::Plain).1, Some("changing a file"), "{words}");
        let mut stopped = launcher.stop_at_input(b"").unwrap();
        stopped.detach().unwrap();
        while stopped.is_alive() {
            std::thread::yield_now();
        }
        assert_eq!(state(), before, "{words}");
    }
    for words in ["flags", "by-descriptor", "output-mode", "show-flags"] {
        let Some(mut launcher) = without_namespaces(&case.target(words)) else { return };
        assert_eq!(run(&mut launcher, Style::Plain), (case.natively(words), None), "{words}");
    }
}

#[test]
fn the_users_tunables_are_kept_beside_ours() {
    const OURS: &str = "-AVX512F,-AVX512CD,-AVX512BW,-AVX512DQ,-AVX512VL,-RTM";
    for (theirs, joined) in [
        ("", "glibc.cpu.hwcaps=@"),
        ("glibc.malloc.perturb=7", "glibc.malloc.perturb=7:glibc.cpu.hwcaps=@"),
        (
            "glibc.cpu.hwcaps=-AVX2:glibc.malloc.check=3",
            "glibc.cpu.hwcaps=-AVX2,@:glibc.malloc.check=3",
        ),
        ("glibc.cpu.hwcaps=-ERMS:glibc.cpu.hwcaps=", "glibc.cpu.hwcaps=-ERMS:glibc.cpu.hwcaps=@"),
    ] {
        let command = ["sh", "-c", r#"read -r _; printf %s "$GLIBC_TUNABLES""#];
        let mut target = Target::new(command.map(Into::into).into(), None).unwrap();
        target.environment.push(("GLIBC_TUNABLES".into(), theirs.into()));
        let mut launcher = Launcher::new(&target).unwrap();
        assert_eq!(run(&mut launcher, Style::Plain).0, theirs);
        assert_eq!(run(&mut launcher, Style::Instrumented).0, joined.replace('@', OURS));
    }
}

#[test]
fn a_kernel_that_cannot_show_a_system_call_is_said_to_be_too_old() {
    use seccompiler::*;
    let case = Case::new();
    let request = libc::PTRACE_GET_SYSCALL_INFO.into();
    let is_new = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, request);
    let rules = [(libc::SYS_ptrace, vec![SeccompRule::new(vec![is_new.unwrap()]).unwrap()])];
    let unknown = SeccompAction::Errno(libc::EIO as u32);
    let filter =
        SeccompFilter::new(rules.into(), SeccompAction::Allow, unknown, TargetArch::x86_64);
    apply_filter(&filter.and_then(BpfProgram::try_from).unwrap()).unwrap();
    let error = Launcher::new(&case.target("show")).unwrap().stop_at_input(b"").unwrap_err();
    assert!(error.to_string().contains("this kernel is too old"), "{error}");
}

#[test]
fn no_plain_run_is_made_of_a_program_that_has_changed() {
    let case = Case::new();
    let target = case.target("show");
    target.watch.add(&target.program);
    let mut launcher = Launcher::new(&target).unwrap();
    let mut running = launcher.start(b"", Style::Plain).unwrap();
    let next = case.folder.path().join("next");
    fs::write(&next, "").and_then(|()| fs::rename(next, &target.program)).unwrap();
    let error = loop {
        match running.next_event() {
            Ok(event) => assert!(!matches!(event, Event::Ended(_))),
            Err(error) => break error,
        }
    };
    drop(running);
    for error in [error, launcher.start(b"", Style::Plain).unwrap_err()] {
        assert!(matches!(error, inscio_process::Error::Changed(path) if path == target.program));
    }
}

#[test]
fn the_same_holds_for_an_ordinary_user() {
    if !nix::unistd::geteuid().is_root() {
        return;
    }
    let foreign = tempfile::tempdir().unwrap();
    let inner = foreign.path().join("deep/inner");
    fs::create_dir_all(&inner).unwrap();
    for (folder, mode) in [(foreign.path(), 0o755), (&inner, 0o777)] {
        fs::set_permissions(folder, PermissionsExt::from_mode(mode)).unwrap();
    }
    let variables = [("FOREIGN_FOLDER", foreign.path())];
    common::assert_pass_as_ordinary_user(&["--include-ignored", "any_user"], &variables, 8);
}

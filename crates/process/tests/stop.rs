//! Stopping a program at its first use of the input.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use inscio_address::Address;
use inscio_process::{Launcher, Source, Stopped, Target};
use inscio_testkit::{program, wait_until};

fn launcher(command: &[impl AsRef<OsStr>]) -> Launcher {
    let command = command.iter().map(|word| word.as_ref().to_owned()).collect();
    Launcher::new(&Target::new(command, None).expect("a program")).expect("containment")
}

fn run_to_end(stopped: &mut Stopped) -> String {
    stopped.detach().expect("a live process");
    wait_until("the program has ended", || !stopped.is_alive());
    String::from_utf8_lossy(&stopped.stdout()).into_owned()
}

#[test]
fn every_thread_is_stopped_before_its_call_and_can_go_on() {
    for flag in ["-pie", "-static"] {
        let program = program!("threads.c", "-pthread", flag);
        let mut launcher = launcher(&[program.path().as_os_str(), "@@".as_ref()]);
        let mut stopped = launcher.stop_at_input(b"first").unwrap();
        assert_eq!(stopped.threads().len(), 3);
        assert_eq!(stopped.threads()[0].id(), stopped.pid());
        assert_eq!(stopped.stdout(), b"starting\n");

        let registers = stopped.reader().registers().unwrap();
        let mut instruction = [0; 2];
        stopped.memory().read(Address(registers.rip), &mut instruction).unwrap();
        assert_eq!((instruction, registers.rax as i64), ([0x0f, 0x05], libc::SYS_openat));
        let modules = stopped.modules().unwrap();
        assert!(modules.at(Address(registers.rip)).is_some());
        assert!(modules.iter().any(|module| module.path == program.path()));

        for thread in stopped.threads().to_vec() {
            assert_eq!(
                stopped.syscall(thread, libc::SYS_close, &[99]).unwrap(),
                -i64::from(libc::EBADF)
            );
            thread.set_xsave(&thread.xsave().unwrap()).unwrap();
        }
        launcher.set_input(b"second").unwrap();
        assert_eq!(run_to_end(&mut stopped), "starting\nread second\n");
    }
}

#[test]
fn the_reader_is_found_behind_a_wrapper_on_standard_input() {
    let mut launcher = launcher(&["sh", "-c", "echo before; head -c 3; true"]);
    let mut stopped = launcher.stop_at_input(b"abcdef").unwrap();
    assert!(
        stopped
            .modules()
            .unwrap()
            .iter()
            .any(|module| module.name != "dash" && !module.is_runtime())
    );
    assert_eq!(stopped.other_processes(), 1);
    assert_eq!(run_to_end(&mut stopped), "before\nabc");
}

#[test]
fn with_an_argument_for_input_the_stop_is_at_the_entry_point() {
    let target = Target::new(vec!["echo".into(), "@@".into()], Some(Source::Argv)).unwrap();
    let mut stopped = Launcher::new(&target).unwrap().stop_at_input(b"old").unwrap();
    let (thread, modules) = (stopped.reader(), stopped.modules().unwrap());
    assert!(stopped.syscall(thread, libc::SYS_getpid, &[]).unwrap() > 0);
    let registers = thread.registers().unwrap();
    assert!(!modules.at(Address(registers.rip)).unwrap().is_runtime());
    let argument = stopped.memory().read_u64(Address(registers.rsp + 16)).unwrap();
    stopped.memory().write(Address(argument), b"new").unwrap();
    assert_eq!(run_to_end(&mut stopped), "new\n");
}

#[test]
fn a_program_may_have_any_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(OsStr::from_bytes(b"a, b:\xff"));
    std::os::unix::fs::symlink(inscio_testkit::tool("sh").unwrap(), &path).unwrap();
    let mut stopped =
        launcher(&[path.as_os_str(), "@@".as_ref()]).stop_at_input(b"echo run").unwrap();
    assert_eq!(run_to_end(&mut stopped), "run\n");
}

#[test]
fn a_new_stop_ends_the_last_and_outlives_its_handle() {
    let mut launcher = launcher(&["cat", "@@"]);
    let first = launcher.stop_at_input(b"one").unwrap();
    let mut second = launcher.stop_at_input(b"two").unwrap();
    assert!(!first.is_alive());
    drop(first);
    assert_eq!(run_to_end(&mut second), "two");
}

#[test]
fn a_program_that_exits_first_is_quoted_with_its_escapes_made_harmless() {
    let mut launcher = launcher(&["sh", "-c", r"printf 'usage: \033[2J' >&2; exit 3"]);
    let message = launcher.stop_at_input(b"").unwrap_err().to_string();
    assert!(message.starts_with("sh never read its input"), "{message}");
    assert!(message.contains(r#"exited with status 3, printing: "usage: \u{1b}[2J""#), "{message}");
}

#[test]
fn a_program_that_only_sleeps_is_given_up_on() {
    let message = launcher(&["sleep", "1000"]).stop_at_input(b"").unwrap_err().to_string();
    assert!(message.contains("still waiting"), "{message}");
}

#[test]
fn a_program_that_only_prints_is_given_up_on() {
    let message = launcher(&["yes"]).stop_at_input(b"").unwrap_err().to_string();
    assert!(message.contains("still busy") && message.contains("    y\n"), "{message}");
}

//! The agent answers each system call as Linux does, or hands the run over. It is never wrong.

#![allow(clippy::unwrap_used)]

use inscio_address::Address;
use inscio_binary::{Binary, Options};
use inscio_engine::debugger::PlainRunner;
use inscio_engine::snapshot::Snapshot;
use inscio_engine::{Executor, Inspector, Layout, Limits, Site, Slot, Status, Target};
use inscio_testkit::{Program, program};

/// How a run ended, without what depends on addresses, and what it printed.
#[derive(Debug, PartialEq)]
struct Seen(String, String);

impl Seen {
    fn new(status: &Status, stdout: &[u8]) -> Self {
        let ending = match status {
            Status::Crashed(fault) => format!("signal {}", fault.signal),
            other => format!("{other:?}"),
        };
        Self(ending, String::from_utf8_lossy(stdout).into())
    }
}

/// One program on the snapshot executor, and as it is.
struct Both(Snapshot, PlainRunner);

impl Both {
    fn new(program: &Program, argument: &str) -> Self {
        let command = vec![program.path().into(), "@@".into(), argument.into()];
        let target = Target::new(command, None).unwrap();
        Self(Snapshot::new(&target, Limits::default()).unwrap(), PlainRunner::new(&target).unwrap())
    }

    /// What the agent made of `input`, why it handed it over if it did, and what Linux made of it.
    fn run(&mut self, input: &[u8]) -> (Seen, Option<String>, Seen) {
        let ours = self.0.observe(input, &[]).unwrap();
        let theirs = self.1.run(input, Limits::default()).unwrap();
        let reason = if let Status::Unsupported(reason) = &ours.status {
            Some(reason.clone())
        } else {
            None
        };
        (Seen::new(&ours.status, &ours.stdout), reason, Seen::new(&theirs.status, &theirs.stdout))
    }
}

fn cases() -> Program {
    program!("kernel/cases.c", "-pthread", "-w")
}

#[test]
fn memory_faults_as_on_linux_whatever_earlier_runs_had_mapped() {
    let program = cases();
    for (case, signal) in [
        ("past_end", libc::SIGBUS),
        ("read_only", libc::SIGSEGV),
        ("unmapped_input", libc::SIGSEGV),
        ("freed_block", libc::SIGSEGV),
        ("past_break", libc::SIGSEGV),
        ("given_back", libc::SIGSEGV),
    ] {
        let mut both = Both::new(&program, case);
        for _ in 0..2 {
            let (ours, _, theirs) = both.run(&[b'a'; 3 * 4096]);
            assert_eq!(ours, theirs, "{case}");
            let (ours, _, theirs) = both.run(b"b");
            assert_eq!((&ours, &theirs.0), (&theirs, &format!("signal {signal}")), "{case}");
        }
    }
}

#[test]
fn in_a_batch_an_access_behind_the_break_faults_if_the_input_is_new() {
    let program = cases();
    let Both(mut snapshot, _) = Both::new(&program, "past_break");
    let mut outcomes = Vec::new();
    snapshot.run_batch(&["a", "a", "b", "a"].iter().collect(), &mut outcomes).unwrap();
    let is_clean: Vec<_> = outcomes.iter().map(|outcome| outcome.status.is_clean()).collect();
    assert_eq!(is_clean, [true, true, false, true]);
}

#[test]
fn a_mapped_input_keeps_its_protection_in_runs_from_a_site() {
    let program = program!("kernel/mapped.c", "-w");
    let Both(mut snapshot, _) = Both::new(&program, "");
    let binary = Binary::open_with(program.path(), &Options::isolated()).unwrap();
    let module = snapshot.modules().iter().find(|module| module.name == "mapped").unwrap();
    let site =
        Site { address: module.to_process(binary.find("parse").unwrap().address), occurrence: 0 };
    let mut enter = |slot| {
        let layout = Layout { slots: vec![slot], ..Layout::default() };
        snapshot.enter(b"-", site, &layout).unwrap().unwrap().payload
    };
    let first_argument = enter(Slot::General { index: 7, offset: 0, length: 8 });
    let address = Address(u64::from_le_bytes(first_argument.try_into().unwrap()));
    assert_eq!(enter(Slot::Memory { address, length: 1 }), b"-");

    let mut outcomes = Vec::new();
    let payloads = ["-", "w", "u", "e", "-"].iter().cycle().take(10).collect();
    snapshot.run_in_memory(&payloads, &mut outcomes).unwrap();
    let endings: Vec<_> =
        outcomes.iter().map(|outcome| Seen::new(&outcome.status, b"").0).collect();
    assert_eq!(endings, ["Exited(0)", "signal 11", "signal 11", "signal 7", "Exited(0)"].repeat(2));
}

#[test]
fn what_is_modelled_stays_on_the_snapshot_and_agrees() {
    let program = cases();
    for case in [
        "queued_bytes",
        "read_counter",
        "full_folder",
        "slash",
        "through_link",
        "sent_file",
        "dropped_pages",
        "rewritten_output",
        "few_descriptors",
        "time_left",
        "sleep_is_no_work",
        "restarted_wait",
        "no_socket_file",
        "still_pending",
        "zeroes_over_file",
        "write_only",
        "guard_page",
        "shut_in",
    ] {
        let mut both = Both::new(&program, case);
        for input in ["first", "second"] {
            let (ours, _, theirs) = both.run(input.as_bytes());
            assert!(theirs.0 == "Exited(0)" && !theirs.1.is_empty(), "{case}: {theirs:?}");
            assert_eq!(ours, theirs, "{case}");
        }
    }
}

#[test]
fn what_is_not_modelled_is_handed_over_and_named() {
    let program = cases();
    for (case, words) in [
        ("queued_packets", "the system call poll on \"socket:"),
        ("timer", "timer"),
        ("read_signal", "signalfd"),
        ("read_change", "inotify"),
        ("child", "another process"),
        ("address_limit", "the system call prlimit64"),
        ("own_maps", "the system call openat on \"/proc/self/maps\""),
        ("full_pipe", "the system call write on \"pipe:"),
        ("mapped_and_written", "mapping of a file that the run has changed"),
        ("full_device", "\"/dev/full\" (if you can, name a regular file"),
        ("unknown_request", "ioctl with the request 0x1234"),
        ("dead_owner", "the system call exit"),
        ("unknown_instruction", "decoder does not know, at cases+0x"),
    ] {
        let (ours, reason, _) = Both::new(&program, case).run(b"input");
        assert!(reason.is_some_and(|reason| reason.contains(words)), "{case}: {ours:?}");
    }
}

/// Holds random sequences of the calls of one `family` to Linux. `INSCIO_SEQUENCES` asks for more.
fn check_sequences(family: u8) {
    let count = std::env::var("INSCIO_SEQUENCES").map_or(200, |count| count.parse().unwrap());
    let program = program!("kernel/sequence.c", "-w");
    let mut both = Both::new(&program, "");
    let (mut random, mut agreeing) = (fastrand::Rng::with_seed(family.into()), 0);
    let mut wrong = Vec::new();
    for _ in 0..count {
        let length = random.usize(40..250);
        let choices = std::iter::repeat_with(|| random.u8(..)).take(length);
        let input: Vec<u8> = std::iter::once(family).chain(choices).collect();
        let (ours, reason, theirs) = both.run(&input);
        // Up to where it was handed over, it must still have been right.
        if ours == theirs {
            agreeing += 1;
        } else if reason.is_none() || !theirs.1.starts_with(&ours.1) {
            let same = ours.1.lines().zip(theirs.1.lines()).take_while(|(a, b)| a == b).count();
            let before: Vec<_> = theirs.1.lines().take(same).collect();
            let [ours, theirs] = [&ours, &theirs].map(|it| (it.1.lines().nth(same), &it.0));
            wrong.push(format!("{}\nagent: {ours:?}\nLinux: {theirs:?}\n", before.join("\n")));
        }
    }
    println!(
        "{agreeing} of {count} agree, {} are wrong, and the rest are handed over",
        wrong.len()
    );
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(agreeing * 10 > count, "only {agreeing} of {count} stay on the snapshot");
}

#[test]
fn sequences_of_calls_on_files_agree() {
    check_sequences(0);
}

#[test]
fn sequences_of_calls_on_pipes_sockets_and_epoll_agree() {
    check_sequences(1);
}

#[test]
fn sequences_of_calls_on_memory_agree() {
    check_sequences(2);
}

#[test]
fn sequences_of_calls_on_signals_limits_and_time_agree() {
    check_sequences(3);
}

//! The agent answers each system call as Linux does, or hands the run over. It is never wrong.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;

use inscio_address::Address;
use inscio_binary::{Binary, Options};
use inscio_engine::debugger::PlainRunner;
use inscio_engine::heap::HeapChecker;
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
    program!("kernel/cases.c", "-pthread", "-w", "-ldl")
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
fn under_the_heap_checker_a_call_into_a_closed_library_faults() {
    let program = cases();
    let target =
        Target::new(vec![program.path().into(), "@@".into(), "closed_library".into()], None)
            .unwrap();
    let mut checker = HeapChecker::new(&target, b"a", Limits::default()).unwrap();
    for _ in 0..2 {
        assert_eq!(
            Seen::new(&checker.run(b"a", Limits::default()).unwrap().status, b"").0,
            "signal 11"
        );
    }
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
    check_modelled(&cases(), &[]);
}

#[test]
fn nearly_all_of_that_is_modelled_for_a_32_bit_program_too() {
    let Some(program) = program!(for_32_bit: "kernel/cases.c", "-pthread", "-w", "-ldl") else {
        return;
    };
    let left_out = [
        "probed_kernel",
        "short_sleeps",
        "shared_segment",
        "huge_reservation",
        "old_ring",
        "polled_ring",
        "new_ring",
    ];
    check_modelled(&program, &left_out);
}

fn check_modelled(program: &Program, left_out: &[&str]) {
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
        "full_device",
        "extracted_tree",
        "many_files",
        "many_real_paths",
        "long_path",
        "renamed_while_listing",
        "resumed_listing",
        "deleted_working_folder",
        "sparse_file",
        "awaited_lock",
        "sent_to_pipe",
        "dropped_privileges",
        "queued_packets",
        "timer",
        "read_signal",
        "address_limit",
        "own_maps",
        "full_pipe",
        "mapped_and_written",
        "child",
        "own_stack",
        "killed_itself",
        "no_privilege",
        "probed_kernel",
        "other_mount",
        "busy_threads",
        "killed_threads",
        "new_folder",
        "closed_under_reader",
        "short_sleeps",
        "small_buffer",
        "shared_segment",
        "random_hints",
        "huge_reservation",
        "interfaces",
        "timer_signal",
        "old_ring",
        "polled_ring",
        "new_ring",
    ]
    .into_iter()
    .filter(|case| !left_out.contains(case))
    {
        let mut both = Both::new(program, case);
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
        ("read_change", "inotify"),
        ("packet_pipe", "the system call poll"),
        ("own_sockets", "/net/unix"),
        ("other_device", "\"/dev/ptmx\" (if you can, name a regular file"),
        ("unknown_request", "ioctl with the request 0x4321"),
        ("dead_owner", "the system call exit"),
        ("unknown_instruction", "decoder does not know, at cases+0x"),
    ] {
        let (ours, reason, _) = Both::new(&program, case).run(b"input");
        assert!(reason.is_some_and(|reason| reason.contains(words)), "{case}: {ours:?}");
    }
}

/// How the sequences of one family of calls are tried.
struct Family {
    /// Its place in `FAMILIES`, in `sequence.c`.
    number: u8,
    /// The most bytes of choices in a sequence.
    max_length: usize,
    /// How many in a hundred must stay on the snapshot.
    min_agreeing: usize,
}

/// Holds random sequences of the calls of one `family` to Linux. `INSCIO_SEQUENCES` asks for more.
fn check_sequences(family: Family) {
    for program in program!(for_each_width: "kernel/sequence.c", "-w") {
        check_sequences_of(&program, &family);
    }
}

fn check_sequences_of(program: &Program, family: &Family) {
    let count = std::env::var("INSCIO_SEQUENCES").map_or(200, |count| count.parse().unwrap());
    let mut both = Both::new(program, "");
    let (mut random, mut agreeing) = (fastrand::Rng::with_seed(family.number.into()), 0);
    let (mut wrong, mut reasons) = (Vec::new(), BTreeMap::<String, usize>::new());
    for _ in 0..count {
        let length = random.usize(40..family.max_length);
        let choices = std::iter::repeat_with(|| random.u8(..)).take(length);
        let input: Vec<u8> = std::iter::once(family.number).chain(choices).collect();
        let (ours, reason, theirs) = both.run(&input);
        // Up to where it was handed over, it must still have been right.
        if ours == theirs {
            agreeing += 1;
        } else if let Some(reason) = reason.filter(|_| theirs.1.starts_with(&ours.1)) {
            *reasons.entry(reason.split(" on ").next().unwrap().into()).or_default() += 1;
        } else {
            let same = ours.1.lines().zip(theirs.1.lines()).take_while(|(a, b)| a == b).count();
            let before: Vec<_> = theirs.1.lines().take(same).collect();
            let [ours, theirs] = [&ours, &theirs].map(|it| (it.1.lines().nth(same), &it.0));
            wrong.push(format!("{}\nagent: {ours:?}\nLinux: {theirs:?}\n", before.join("\n")));
        }
    }
    println!(
        "{agreeing} of {count} agree, {} are wrong, and the rest are handed over: {reasons:?}",
        wrong.len()
    );
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    // A 32-bit program's `execve` is handed over, and so are the calls whose arguments it reads otherwise.
    let min_agreeing =
        if program.is_32_bit() { family.min_agreeing / 5 } else { family.min_agreeing };
    assert!(
        agreeing * 100 >= count * min_agreeing,
        "only {agreeing} of {count} stay on the snapshot"
    );
}

#[test]
fn sequences_of_calls_on_the_names_of_files_agree() {
    check_sequences(Family { number: 0, max_length: 600, min_agreeing: 90 });
}

#[test]
fn sequences_of_calls_on_pipes_sockets_timers_and_epoll_agree() {
    check_sequences(Family { number: 1, max_length: 250, min_agreeing: 65 });
}

#[test]
fn sequences_of_calls_on_memory_agree() {
    check_sequences(Family { number: 2, max_length: 250, min_agreeing: 75 });
}

#[test]
fn sequences_of_calls_on_signals_limits_and_time_agree() {
    check_sequences(Family { number: 3, max_length: 250, min_agreeing: 90 });
}

#[test]
fn sequences_of_calls_on_the_contents_and_locks_of_files_agree() {
    check_sequences(Family { number: 4, max_length: 600, min_agreeing: 75 });
}

#[test]
fn sequences_of_calls_on_credentials_and_files_agree() {
    check_sequences(Family { number: 5, max_length: 600, min_agreeing: 90 });
}

#[test]
fn sequences_of_calls_on_files_in_proc_agree() {
    check_sequences(Family { number: 6, max_length: 600, min_agreeing: 60 });
}

#[test]
fn sequences_of_calls_in_several_processes_agree() {
    check_sequences(Family { number: 7, max_length: 700, min_agreeing: 80 });
}

#[test]
fn sequences_of_calls_on_the_addresses_of_sockets_agree() {
    check_sequences(Family { number: 8, max_length: 120, min_agreeing: 90 });
}

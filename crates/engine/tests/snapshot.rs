//! What only the snapshot executor does: feedback, limits by fuel, and runs from inside a program.

#![allow(clippy::unwrap_used)]

use std::mem::offset_of;
use std::path::Path;

use inscio_address::Address;
use inscio_agent::layout::{FUEL_COUNTERS, SHARED, Shared};
use inscio_binary::{Binary, Options};
use inscio_engine::snapshot::Snapshot;
use inscio_engine::{
    Batch, Buffer, Choice, EdgeTable, Executor, Inspector, Layout, Limits, ModuleBlocks, Novelty,
    Operands, Site, Slot, Status, Target, open, open_sharing,
};
use inscio_testkit::{Program, program};
use inscio_trace::Event;

const RSI: u8 = 6;
const RDI: u8 = 7;

fn target(program: &Program) -> Target {
    Target::new(vec![program.path().into(), "@@".into()], None).unwrap()
}

fn statuses(executor: &mut dyn Executor, inputs: &[&str]) -> Vec<Status> {
    let mut outcomes = Vec::new();
    executor.run_batch(&inputs.iter().collect(), &mut outcomes).unwrap();
    outcomes.into_iter().map(|outcome| outcome.status).collect()
}

fn signal(status: &Status) -> Option<i32> {
    if let Status::Crashed(fault) = status { Some(fault.signal) } else { None }
}

fn analyse(path: &Path) -> Binary {
    Binary::open_with(path, &Options::isolated()).unwrap()
}

#[test]
fn fuel_and_memory_limits_end_runs_and_the_next_is_unharmed() {
    let program = program!("endless.c");
    let limits = Limits { fuel: 2_000_000, memory: 64 << 20, ..Limits::default() };
    let mut snapshot = Snapshot::new(&target(&program), limits).unwrap();
    let ended = statuses(&mut snapshot, &["l", "o", "r", "m", "d", "x", "s"]);
    assert_eq!(
        ended[..6],
        [
            Status::Hung,
            Status::Hung,
            Status::Hung,
            Status::OutOfMemory,
            Status::Exited(3),
            Status::Exited(0)
        ]
    );
    assert_eq!(signal(&ended[6]), Some(libc::SIGABRT), "an hour's sleep takes no time");
}

#[test]
fn a_program_that_overwrites_the_agents_memory_costs_one_run() {
    let program = program!("endless.c");
    let mut snapshot = Snapshot::new(&target(&program), Limits::default()).unwrap();
    let ended = statuses(&mut snapshot, &["x", "w", "d"]);
    assert!(!ended[1].is_clean(), "{ended:?}");
    assert_eq!([&ended[0], &ended[2]], [&Status::Exited(0), &Status::Exited(3)]);
}

#[test]
fn a_run_that_forges_the_agents_progress_is_still_ended() {
    let program = program!("meddler.c");
    let mut snapshot = Snapshot::new(&target(&program), Limits::default()).unwrap();
    let [completed, fuel] = [offset_of!(Shared, completed), offset_of!(Shared, cpu.fuel)]
        .map(|offset| SHARED.start + offset as u64);
    let input = [completed, fuel, FUEL_COUNTERS as u64].map(u64::to_le_bytes).concat();
    assert_eq!(snapshot.run(&input).unwrap().status, Status::Hung);
    assert_eq!(statuses(&mut snapshot, &[""]), [Status::Exited(0)]);
}

#[test]
fn what_cannot_be_undone_goes_to_the_debugger() {
    let program = program!("endless.c");
    let (mut alone, _) = open(&target(&program), Limits::default(), Choice::Snapshot).unwrap();
    assert!(
        matches!(&statuses(&mut *alone, &["t"])[..], [Status::Unsupported(what)] if what.contains("/dev/ptmx"))
    );
    let (mut both, _) = open(&target(&program), Limits::default(), Choice::Auto).unwrap();
    assert_eq!(statuses(&mut *both, &["d", "t"]), [Status::Exited(3), Status::Exited(0)]);
    assert_eq!(both.detours().map(|detours| detours.count), Some(1));
}

#[test]
fn new_edges_and_new_counts_are_each_reported_once() {
    let program = program!("alike/contexts.c");
    let mut snapshot = Snapshot::new(&target(&program), Limits::default()).unwrap();
    let mut outcomes = Vec::new();
    snapshot
        .run_batch(
            &["", "", "aaaa", "bbbb", "aaaaaaaaaaaa", "bbbbbbbbbbbb"].iter().collect(),
            &mut outcomes,
        )
        .unwrap();
    let novelty: Vec<_> = outcomes.iter().map(|outcome| outcome.novelty).collect();
    use Novelty::{Code, Count, None};
    assert_eq!(novelty, [Code, None, Code, None, Count, None]);
}

#[test]
fn executors_that_share_their_edges_know_what_the_others_have_reached() {
    let program = program!("alike/contexts.c");
    for choice in [Choice::Snapshot, Choice::Debugger] {
        let edges = EdgeTable::default();
        let [mut first, mut second] = [(); 2].map(|()| {
            open_sharing(&target(&program), Limits::default(), choice, &edges).unwrap().0
        });
        assert_eq!(second.run(b"").unwrap().novelty, Novelty::Code);
        let found = first.run(b"aaaa").unwrap();
        assert_eq!(found.novelty, Novelty::Code);
        let seen = edges.seen_count();
        // The second has never run this code, and met the rest in another order.
        assert_eq!(second.run(b"aaaa").unwrap().novelty, Novelty::None, "{choice:?}");
        assert_eq!(edges.seen_count(), seen);
        let (mut alone, _) = open(&target(&program), Limits::default(), choice).unwrap();
        alone.run(b"").unwrap();
        assert_eq!(alone.run(b"aaaa").unwrap().novelty, Novelty::Code);
    }
}

#[test]
fn pages_that_leave_the_hot_set_are_tracked_again() {
    let program = program!("alike/leaks.c", "-lm", "-w");
    let mut snapshot = Snapshot::new(&target(&program), Limits::default()).unwrap();
    let first = snapshot.observe(b"\x01", &[]).unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    let batch: Batch = (0..2000).map(|_| [random.u8(2..)]).collect();
    snapshot.run_batch(&batch, &mut Vec::new()).unwrap();
    for _ in 0..2 {
        assert_eq!(snapshot.observe(b"\x01", &[]).unwrap(), first);
    }
}

/// The program whose parser is called three times, and the site of its call number `occurrence`.
fn parser(occurrence: u64) -> (Program, Snapshot, Site) {
    let program = program!("in_memory.c");
    let snapshot = Snapshot::new(&target(&program), Limits::default()).unwrap();
    let entry = analyse(program.path()).find("parse").unwrap().address;
    let module = snapshot.modules().iter().find(|module| module.name == "in_memory").unwrap();
    let site = Site { address: module.to_process(entry), occurrence };
    (program, snapshot, site)
}

fn in_memory(snapshot: &mut Snapshot, payloads: &[&str]) -> Vec<Status> {
    let mut outcomes = Vec::new();
    snapshot.run_in_memory(&payloads.iter().collect(), &mut outcomes).unwrap();
    outcomes.into_iter().map(|outcome| outcome.status).collect()
}

/// The two bytes that the parser's first argument points to.
fn data_slot(snapshot: &mut Snapshot, site: Site) -> Slot {
    let slots = vec![Slot::General { index: RDI, offset: 0, length: 8 }];
    let entry =
        snapshot.enter(b"ab", site, &Layout { slots, ..Layout::default() }).unwrap().unwrap();
    Slot::Memory {
        address: Address(u64::from_le_bytes(entry.payload.try_into().unwrap())),
        length: 2,
    }
}

#[test]
fn a_change_in_place_stays_for_the_rest_of_the_run_and_no_longer() {
    let (_program, mut snapshot, site) = parser(1);
    let layout = Layout { slots: vec![data_slot(&mut snapshot, site)], ..Layout::default() };
    assert_eq!(snapshot.enter(b"ab", site, &layout).unwrap().unwrap().payload, b"ab");
    let ended = in_memory(&mut snapshot, &["ab", "zb", "Xb", "ab"]);
    assert_eq!(
        [&ended[0], &ended[1], &ended[3]],
        [&Status::Exited(36), &Status::Exited(136), &Status::Exited(36)]
    );
    assert_eq!(signal(&ended[2]), Some(libc::SIGABRT));
    assert_eq!(statuses(&mut snapshot, &["abc", "X"]), [Status::Exited(39), Status::Exited(200)]);
    assert_eq!(snapshot.enter(b"ab", Site { occurrence: 3, ..site }, &layout).unwrap(), None);
}

#[test]
fn snapshots_form_a_stack() {
    let program = program!("steps.c");
    let mut snapshot = Snapshot::new(&target(&program), Limits::default()).unwrap();
    let entry = analyse(program.path()).find("step").unwrap().address;
    let module = snapshot.modules().iter().find(|module| module.name == "steps").unwrap();
    let address = module.to_process(entry);
    let slots = vec![Slot::General { index: RDI, offset: 0, length: 1 }];
    let layout = Layout { slots, ..Layout::default() };
    let push = |snapshot: &mut Snapshot, occurrence| {
        snapshot.push_site(b"", Site { address, occurrence }, &layout).unwrap().is_some()
    };
    let check = |snapshot: &mut Snapshot| {
        assert_eq!(in_memory(snapshot, &["\x01", "\x02", "\0"]), [1, 2, 0].map(Status::Exited));
    };
    // A run from a site starts with that site's own execution, which has to pass.
    for occurrence in [0, 1, 1] {
        assert!(push(&mut snapshot, occurrence));
        check(&mut snapshot);
    }
    assert!(!push(&mut snapshot, 1), "the stack is full");
    for _ in 0..2 {
        snapshot.pop_site().unwrap();
        check(&mut snapshot);
    }
    assert!(!push(&mut snapshot, 4), "the program ends before that");
    check(&mut snapshot);
    assert!(push(&mut snapshot, 2));
    assert_eq!(snapshot.trace_in_memory(b"\x07", 1 << 24).unwrap().1, Status::Exited(7));
    check(&mut snapshot);
    assert_eq!(statuses(&mut snapshot, &["", ""]), [0, 0].map(Status::Exited));
}

#[test]
fn sites_do_not_fill_the_cache_with_dead_translations() {
    let (_program, mut snapshot, site) = parser(1);
    let layout = Layout { slots: vec![data_slot(&mut snapshot, site)], ..Layout::default() };
    let mut visit = || {
        snapshot.enter(b"ab", site, &layout).unwrap().unwrap();
        assert_eq!(in_memory(&mut snapshot, &["zb"]), [Status::Exited(136)]);
        let (trace, status) = snapshot.trace(b"ab", 1 << 20).unwrap();
        assert_eq!(status, Status::Exited(36));
        trace.blocks.len()
    };
    let sizes: Vec<_> = (0..1500).map(|_| visit()).collect();
    assert!(!sizes.is_sorted(), "{:?}", sizes.last());
}

#[test]
fn a_change_is_undone_when_the_function_returns() {
    let (_program, mut snapshot, site) = parser(0);
    let layout = Layout {
        slots: vec![data_slot(&mut snapshot, site)],
        undo_at_return: true,
        ..Layout::default()
    };
    snapshot.enter(b"ab", site, &layout).unwrap().unwrap();
    assert_eq!(in_memory(&mut snapshot, &["zb"]), [Status::Exited(36)]);
}

#[test]
fn a_new_buffer_has_any_length_and_a_guard_behind_it() {
    let (_program, mut snapshot, site) = parser(2);
    let buffer =
        Buffer { pointer: RDI, length: 2, length_in: Some(RSI), end_in: None, terminated: false };
    let layout = Layout { buffer: Some(buffer), undo_at_return: true, ..Layout::default() };
    assert_eq!(snapshot.enter(b"ab", site, &layout).unwrap().unwrap().payload, b"ab");
    let ended = in_memory(&mut snapshot, &["longer", "", "R"]);
    assert_eq!(ended[..2], [Status::Exited(40), Status::Exited(34)]);
    assert_eq!(signal(&ended[2]), Some(libc::SIGSEGV));

    let (trace, status) = snapshot.trace_in_memory(b"R12", 1 << 24).unwrap();
    assert_eq!(signal(&status), Some(libc::SIGSEGV));
    assert!(
        trace
            .events
            .iter()
            .any(|(_, event)| matches!(event, Event::Input { offset: 2, length: 3, .. }))
    );
    assert_eq!(
        in_memory(&mut snapshot, &["abc"]),
        [Status::Exited(37)],
        "the site is entered again"
    );
}

#[test]
fn counted_blocks_are_those_that_an_observation_lists() {
    let (program, mut snapshot, site) = parser(1);
    let map = [ModuleBlocks {
        path: program.path().into(),
        starts: analyse(program.path()).block_starts(),
    }];
    let listed = snapshot.observe(b"ab", &map).unwrap().blocks[0].len() as u32;
    snapshot.count_blocks(&map).unwrap();
    assert_eq!(snapshot.run(b"ab").unwrap().blocks_hit, listed);
    assert!(snapshot.run(b"b").unwrap().blocks_hit < listed);
    snapshot.enter(b"ab", site, &Layout::default()).unwrap().unwrap();
    let mut outcomes = Vec::new();
    snapshot.run_in_memory(&["", ""].iter().collect(), &mut outcomes).unwrap();
    assert_eq!([outcomes[0].blocks_hit, outcomes[1].blocks_hit], [listed; 2]);
}

#[test]
fn comparisons_hold_both_operands() {
    let (_program, mut snapshot, _) = parser(0);
    let wanted = Operands::Integers { size: 1, values: [b'q'.into(), b'a'.into()] };
    assert!(
        snapshot.comparisons(b"q").unwrap().iter().any(|comparison| comparison.operands == wanted)
    );
}

#[test]
fn the_arguments_of_a_call_may_cross_the_end_of_the_window() {
    let program = program!("endless.c");
    let mut snapshot = Snapshot::new(&target(&program), Limits::default()).unwrap();
    let mut logged = snapshot.comparisons(b"c").unwrap().into_iter().map(|it| it.operands);
    assert!(logged.any(|it| matches!(it, Operands::Bytes([text, _]) if text.starts_with(b"last"))));
}

#[test]
fn a_trace_is_cut_at_its_budget() {
    let program = program!("endless.c");
    let mut snapshot = Snapshot::new(&target(&program), Limits::default()).unwrap();
    let (trace, status) = snapshot.trace(b"o", 3 << 20).unwrap();
    assert!(trace.cut && trace.records.len() < 5 << 20);
    assert_eq!(status, Status::Hung);
}

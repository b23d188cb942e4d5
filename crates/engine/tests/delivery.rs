//! Input that arrives over time: the snapshot executor gives the program the pieces that Linux does.

#![allow(clippy::unwrap_used)]

use inscio_engine::debugger::PlainRunner;
use inscio_engine::snapshot::Snapshot;
use inscio_engine::{Batch, Executor, Limits, Novelty, Source, Status, Target};
use inscio_process::{CONNECTION_SEPARATOR, MESSAGE_SEPARATOR};
use inscio_testkit::{Program, program, seeds};

fn target(program: &Program, way: &str, source: Source) -> Target {
    Target::new(vec![program.path().into(), way.into()], Some(source)).unwrap()
}

/// Compares the two sides on `count` inputs for each seed, each made of up to twelve of the `parts`.
fn agree(way: &str, source: Source, parts: &[&[u8]], count: usize) {
    let program = program!("receivers.c", "-w");
    let target = target(&program, way, source);
    let mut snapshot = Snapshot::new(&target, Limits::default()).unwrap();
    let mut plain = PlainRunner::new(&target).unwrap();
    for seed in seeds() {
        let (mut random, mut handed_over) = (fastrand::Rng::with_seed(seed), 0);
        for _ in 0..count {
            let input = Vec::from_iter(
                (0..random.usize(..=12)).map(|_| parts[random.usize(..parts.len())]),
            )
            .concat();
            let ours = snapshot.observe(&input, &[]).unwrap();
            if matches!(ours.status, Status::Unsupported(_)) {
                handed_over += 1;
                continue;
            }
            let [ours, shown] = [&ours.stdout, &input[..input.len().min(300)]]
                .map(|it| it.escape_ascii().to_string());
            // On a busy machine, a real peer may send its next piece before the program has read the last.
            let mut theirs = (0..3).map(|_| {
                plain.run(&input, Limits::default()).unwrap().stdout.escape_ascii().to_string()
            });
            let first = theirs.next().unwrap();
            assert!(ours == first || theirs.any(|it| it == ours), "{shown}\n{ours}\n{first}");
        }
        assert!(handed_over <= count / 3, "{handed_over}");
    }
}

const MESSAGES: [&[u8]; 5] =
    [b"a", b"longer text", MESSAGE_SEPARATOR, MESSAGE_SEPARATOR, CONNECTION_SEPARATOR];

#[test]
fn messages_pile_up_for_a_server_that_takes_its_clients_in_turn() {
    agree("in-turn", Source::Network, &[&MESSAGES[..], &[CONNECTION_SEPARATOR; 2]].concat(), 8);
}

#[test]
fn earlier_connections_stay_open_for_a_server_that_takes_them_together() {
    agree("together", Source::Network, &MESSAGES, 25);
}

#[test]
fn a_pipe_is_filled_whenever_it_is_empty() {
    agree("piped", Source::Pipe, &[b"a", &[b'b'; 30_000], &[b'c'; 65_536], MESSAGE_SEPARATOR], 15);
}

#[test]
fn keys_arrive_as_the_terminals_modes_have_it() {
    let keys: [&[u8]; 11] = [
        b"c\n",
        b"s\n",
        b"r\n",
        b"f",
        b"some text",
        b"\r",
        b"\n",
        b"\x03",
        b"\x04",
        b"\x7f\x13",
        b"\0",
    ];
    agree("typed", Source::Terminal, &keys, 8);
}

#[test]
fn runs_behind_shared_messages_are_whole_runs() {
    let program = program!("receivers.c", "-w");
    let target = target(&program, "together", Source::Network);
    let [mut batched, mut single] =
        [(); 2].map(|()| Snapshot::new(&target, Limits::default()).unwrap());
    for prefix in [&b"one"[..], b"two\n--next-message--\nthree\n--next-connection--\nfour", b"one"]
    {
        let ends = (0..12).map(|count| [&b"end"[..], CONNECTION_SEPARATOR].concat().repeat(count));
        let batch: Batch = ends.map(|end| [prefix, MESSAGE_SEPARATOR, &end].concat()).collect();
        let mut outcomes = Vec::new();
        batched.run_batch(&batch, &mut outcomes).unwrap();
        for (input, outcome) in batch.iter().zip(outcomes) {
            let whole = single.run(input).unwrap();
            assert_eq!(
                (outcome.status, outcome.cost, outcome.novelty),
                (whole.status, whole.cost, whole.novelty)
            );
        }
        assert_eq!(batched.probes_seen(), single.probes_seen());
    }
    assert_eq!(batched.observe(b"x", &[]).unwrap(), single.observe(b"x", &[]).unwrap());
}

#[test]
fn a_new_kind_of_reply_is_news_but_no_edge() {
    let program = program!("receivers.c", "-w");
    let mut snapshot =
        Snapshot::new(&target(&program, "together", Source::Network), Limits::default()).unwrap();
    snapshot.run(b"a").unwrap();
    let edges = snapshot.probes_seen();
    // The first two have the same code.
    let novelties = [b"i", b"b", b"b"].map(|input| snapshot.run(input).unwrap().novelty);
    assert_eq!(
        (novelties, snapshot.probes_seen()),
        ([Novelty::None, Novelty::Count, Novelty::None], edges)
    );
}

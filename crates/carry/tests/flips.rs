//! Flipping branches passes tests that mutation cannot.

mod support;

use std::collections::BTreeSet;
use std::path::Path;

use inscio_carry::{Carrier, Sample};
use inscio_engine::Novelty;
use inscio_testkit::program;

/// Flips the branches of a blank input and of each new one that comes of it.
/// Returns the lines that these print, and how many inputs were made.
fn explore(program: &Path) -> (BTreeSet<String>, usize) {
    let mut queue = vec![vec![b'.'; 64]];
    let mut executor = support::executor(program, &[], &queue[0]);

    let mut carrier = Carrier::new(None);
    let (mut lines, mut made) = (BTreeSet::new(), 0);
    while let Some(input) = queue.pop() {
        let output = support::run_plainly(program, &[], &input).stdout;
        lines.extend(String::from_utf8_lossy(&output).lines().map(String::from));
        for flipped in
            carrier.flip_branches(&mut *executor, &mut Sample::new(input), 64).expect("flips")
        {
            made += 1;
            if executor.run(&flipped).expect("a run").novelty != Novelty::None {
                queue.push(flipped);
            }
        }
    }
    (lines, made)
}

#[test]
fn every_stage_is_reached_with_few_inputs() {
    let stages = [
        "product",
        "both",
        "remainder",
        "keyword",
        "table",
        "case 0",
        "",
        "case 2",
        "case 3",
        "case 5",
        "hash",
        "behind the hash",
    ];
    for program in
        [program!("branches.c"), program!("branches.c", "-O0"), program!("branches.c", "-static")]
    {
        let (lines, made) = explore(program.path());
        assert_eq!(lines, stages.map(String::from).into());
        assert!(made < 200, "sides that were seen or tried are tried again: {made} inputs");
    }
}

#[test]
fn each_index_is_taken_to_its_bounds_once() {
    let program = program!("indexes.c", "-O1");
    let input = [0_u32, 1000].map(u32::to_le_bytes).concat();
    let mut executor = support::executor(program.path(), &[], &input);
    let mut carrier = Carrier::new(None);
    let mut push =
        || carrier.push_indexes(&mut *executor, &mut Sample::new(input.clone())).unwrap();
    let printed = |input: Vec<u8>| support::run_plainly(program.path(), &[], &input).stdout;
    let lines: BTreeSet<_> =
        push().into_iter().map(|it| String::from_utf8(printed(it)).unwrap()).collect();
    assert_eq!(lines, ["700 0\n", "0 1234\n", "0 -33\n"].map(String::from).into());
    assert!(push().is_empty());
}

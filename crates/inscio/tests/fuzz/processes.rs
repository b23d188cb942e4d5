//! Programs of several processes: every stage follows the input into a child.

use inscio_testkit::{Program, program};

use crate::Bench;

const SAMPLE: &[u8] = b"aaaaaaaa\x08\x03";

fn finds_the_bug(program: Program, way: &str) {
    Bench::new(program, &[("sample", SAMPLE)]).for_each_seed(|bench| {
        bench.finds_a_crash("", &[way, "@@"]);
        assert_eq!(bench.contents("crashes")[0][2..6], 0x5eed_1234_u32.to_le_bytes(), "{way}");
        assert_eq!(
            (bench.count("debugger_execs"), bench.count("self_check_failures")),
            (0, 0),
            "{way}"
        );
    });
}

#[test]
fn a_crash_behind_a_checksum_in_a_forked_child_is_found() {
    finds_the_bug(program!("relay.c"), "fork");
}

#[test]
fn the_input_is_followed_through_shared_memory() {
    finds_the_bug(program!("relay.c"), "shared");
}

#[test]
fn the_input_is_followed_through_a_pipe_into_a_new_program() {
    finds_the_bug(program!("relay.c"), "spawn");
    finds_the_bug(program!("relay.c", "-static"), "spawn");
}

#[test]
fn the_input_is_followed_into_a_helper_that_was_started_before_it_was_read() {
    finds_the_bug(program!("relay.c"), "helper");
}

#[test]
fn a_heap_error_in_a_child_is_found() {
    for way in ["fork", "spawn", "helper"] {
        finds_the_bug(program!("relay.c", "-DHEAP"), way);
    }
}

//! Mutation of whole parts, with a grammar and with none.

use inscio_testkit::program;

use crate::Bench;

const ONLY_STRUCTURE: &str =
    "--without havoc,sweep,strings,compare,repair,taint,solve,in-memory,heap,buffers";

const GRAMMAR: &str = r#"{
    "<start>": [["<verb>", " ", "<object>"]],
    "<verb>": [["open"], ["shut"], ["<verb>", " and ", "<verb>"]],
    "<object>": [["the ", "<noun>"], ["a ", "<noun>"]],
    "<noun>": [["door"], ["sesame"], ["window"]]
}"#;

fn chunk(kind: &[u8; 4], contents: &[u8]) -> Vec<u8> {
    [kind, &(contents.len() as u32).to_le_bytes(), contents].concat()
}

#[test]
fn brackets_are_nested_deeper_and_stay_balanced() {
    Bench::new(program!("nested.c", "-s"), &[("sample", b"[1,[22,3],[[4]]]")]).for_each_seed(
        |bench| {
            bench.finds_a_crash(ONLY_STRUCTURE, &["lists", "@@"]);
        },
    );
}

#[test]
fn chunks_are_added_to_a_box_and_its_length_follows() {
    let inner = [chunk(b"NAME", b"a short name"), chunk(b"SIZE", &[9; 7])].concat();
    let sample =
        [chunk(b"HEAD", &[1; 21]), chunk(b"BOX ", &inner), chunk(b"TAIL", &[2; 33])].concat();
    Bench::new(program!("nested.c", "-s"), &[("sample", &sample)]).for_each_seed(|bench| {
        bench.finds_a_crash(ONLY_STRUCTURE, &["chunks", "@@"]);
    });
}

#[test]
fn a_grammar_gives_words_that_nothing_else_could() {
    let bench = Bench::new(program!("nested.c", "-s"), &[("sample", b"shut a door")]);
    // As an editor on Windows saves it.
    bench.write("grammar.json", format!("\u{feff}{}", GRAMMAR.replace('\n', "\r\n")).as_bytes());
    bench.for_each_seed(|bench| {
        bench.fuzz_with("-i in -E 20000 --fail-on-finding", &["spell", "@@"]).exits(0);
        bench.finds_a_crash("--grammar grammar.json", &["spell", "@@"]);
        assert!(bench.contents("crashes")[0].starts_with(b"open the sesame"));
    });
}

#[test]
fn a_bad_grammar_is_an_error_that_names_the_fault() {
    let bench = Bench::new(program!("nested.c"), &[("sample", b"shut a door")]);
    bench
        .fuzz("-i in -E 10 --grammar missing.json")
        .exits(2)
        .says("missing.json")
        .says("cannot be read");
    for (text, fault) in [
        ("start: verb", "is not in that form"),
        (r#"{"<a>": [["<b>"]], "<b>": [["<a>"], ["x"]]}"#, "has no rule named <start>"),
        (
            r#"{"<start>": [["<a>"], ["x"]], "<a>": [["(", "<a>", ")"]]}"#,
            "never comes to an end: <a>",
        ),
    ] {
        bench.write("grammar.json", text.as_bytes());
        bench.fuzz("-i in -E 10 --grammar grammar.json").exits(2).says("grammar.json").says(fault);
    }
}

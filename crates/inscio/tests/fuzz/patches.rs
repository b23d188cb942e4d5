//! `inscio diff`, and campaigns that are aimed at a patch or at named functions.

use std::collections::BTreeSet;
use std::process::Command;

use inscio_testkit::{Program, program};
use serde_json::{Value, json};

use crate::{Bench, Ran};

fn parse(ran: &Ran) -> Value {
    serde_json::from_str(&ran.stdout).expect("JSON")
}

/// The patched build, with the earlier one beside it as `old`.
fn builds(build: impl Fn(&[&str]) -> Option<Program>) -> Option<Bench> {
    let (old, bench) =
        (build(&[])?, Bench::new(build(&["-DPATCHED"])?, &[("sample", b"1aaaaaaa")]));
    std::fs::copy(old.path(), bench.path("old")).expect("a copy");
    Some(bench)
}

fn source() -> String {
    format!("{}/tests/programs/patched.c", env!("CARGO_MANIFEST_DIR"))
}

fn with_flags(flags: &[&str]) -> Bench {
    builds(|more| Some(Program::compile(source(), &[flags, more].concat()))).expect("two builds")
}

fn differences(bench: &Bench) -> Vec<Value> {
    let mut command = bench.bare_command();
    let ran = Ran::of(command.args(["diff", "--json", "old"]).arg(bench.program.path())).exits(0);
    parse(&ran)["functions"].as_array().expect("a list").clone()
}

/// The same functions must be listed with their symbols and without.
fn lists_the_patch(bench: &Bench) {
    let named = differences(bench);
    let listed = named.iter().map(|it| format!("{} {}", it["change"], it["name"]).replace('"', ""));
    let expected = [
        "added added",
        "changed checks_more",
        "changed other_callee",
        "changed other_limit",
        "removed removed",
    ];
    assert_eq!(BTreeSet::from_iter(listed), expected.map(String::from).into());

    let mut strip = Command::new("strip");
    Ran::of(strip.arg(bench.path("old")).arg(bench.program.path())).exits(0);
    let addresses = |all: &[Value], build: &str| {
        BTreeSet::from_iter(all.iter().filter_map(|it| Some(it[build].as_str()?.to_owned())))
    };
    let stripped = differences(bench);
    for build in ["old_address", "new_address"] {
        assert_eq!(addresses(&stripped, build), addresses(&named, build), "{stripped:#?}");
    }
}

#[test]
fn diff_lists_the_patched_functions_and_none_that_have_only_moved() {
    for flags in [&[][..], &["-O0"], &["-no-pie", "-fno-pie"], &["-fno-plt", "-Os"], &["-static"]] {
        eprintln!("with {flags:?}");
        // The C library would bring other functions for the removed one's call.
        lists_the_patch(&with_flags(&[flags, &["-Wl,-u,printf"]].concat()));
    }
}

#[test]
fn diff_takes_32_bit_builds() {
    for flags in [&[][..], &["-no-pie", "-fno-pie"]] {
        let build = |more: &[&str]| Program::for_32_bit(source(), &[flags, more].concat());
        builds(build).iter().for_each(lists_the_patch);
    }
}

#[test]
fn diff_sees_a_size_beside_a_line_number_a_magic_number_and_another_variable() {
    let source = source().replace("patched.c", "slight.c");
    for flags in [&[][..], &["-O0"], &["-no-pie", "-fno-pie"]] {
        let wide = |more: &[&str]| Some(Program::compile(&source, &[flags, more].concat()));
        let narrow = |more: &[&str]| Program::for_32_bit(&source, &[flags, more].concat());
        for bench in [builds(wide), builds(narrow)].into_iter().flatten() {
            let names = Vec::from_iter(differences(&bench).iter().map(|it| it["name"].clone()));
            assert_eq!(
                names,
                ["other_size", "other_length", "other_magic", "other_variable"],
                "{flags:?}"
            );
        }
    }
}

#[test]
fn a_library_whose_name_starts_like_the_c_librarys_is_not_taken_for_that() {
    let library =
        |more: &[&str]| Program::compile(source(), &[&["-shared", "-fPIC"], more].concat());
    let (old, new) = (library(&[]), library(&["-DPATCHED"]));
    let loaded = new.folder().join("libcodec-2.so");
    std::fs::copy(new.path(), &loaded).unwrap();
    let program = program!("secret.c", "-Wl,--no-as-needed", loaded.to_str().unwrap());
    let bench = Bench::new(program, &[("sample", b"a")]);
    std::fs::copy(old.path(), bench.path("libcodec-1.so")).unwrap();
    bench
        .fuzz("-i in -E 100 --changed-since libcodec-1.so")
        .exits(0)
        .says("libcodec-2.so has changed");
}

#[test]
fn diff_says_when_nothing_differs_and_refuses_what_is_no_binary() {
    let bench = with_flags(&[]);
    assert_eq!(bench.inscio("diff old old").exits(0).stdout, "no function differs\n");
    assert!(bench.inscio("diff old patched").exits(0).stdout.contains("  other_limit\n"));
    bench.inscio("diff in/sample old").exits(2).says("in/sample");
    bench.inscio("diff old missing").exits(2).says("missing");
}

fn reached(ran: &Ran) -> Value {
    let summary = parse(ran);
    let all = summary["aimed"].as_array().expect("a list").iter();
    all.map(|it| (it["name"].as_str().expect("a name"), it["reached"].clone())).collect()
}

#[test]
fn a_campaign_is_aimed_at_a_patch_and_says_what_it_has_reached() {
    with_flags(&[]).for_each_seed(|bench| {
        bench.finds_a_crash("--changed-since old", &["@@"]).says("4 of its functions");
        let ran = bench.fuzz("--changed-since old -E 100000 --json").exits(0);
        let expected =
            json!({"added": true, "checks_more": false, "other_callee": true, "other_limit": true});
        assert_eq!(reached(&ran), expected);
        let resumed = bench.inscio("fuzz -j 1 -E 20000").exits(0).stdout;
        assert!(resumed.contains("Inputs reached 3 of the 4 functions"), "{resumed}");
    });
}

#[test]
fn an_earlier_build_that_is_of_no_use_is_named() {
    let bench = with_flags(&[]);
    bench.fuzz("-i in -E 10 --changed-since patched").exits(0).says("is new or changed since");
    bench.fuzz("-i in -E 10 --changed-since missing").exits(2).says("missing");
    bench.fuzz("-i in -E 10 --changed-since old --mode restore").exits(2).says("Leave out --mode");
}

#[test]
fn several_functions_can_be_named() {
    let bench = Bench::new(program!("patched.c"), &[("one", b"1aaa"), ("two", b"2aaa")]);
    let ran = bench
        .fuzz("-i in -E 20000 --json --function first --function checks_more --function second");
    assert_eq!(
        reached(&ran.exits(0)),
        json!({"first": true, "second": true, "checks_more": false})
    );
    let in_place = bench.fuzz("-E 20000 --json --function first --mode in-place").exits(0);
    assert_eq!(reached(&in_place), json!({"first": true}));
    bench.fuzz("-E 9000 --function first --function none").exits(2).says("none");
    let ranked = bench.inscio("rank patched --json --function first --function second").exits(0);
    assert_eq!(parse(&ranked)["functions"].as_array().unwrap().len(), 2);
}

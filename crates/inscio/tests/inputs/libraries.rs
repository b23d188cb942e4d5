//! `--call`, and libFuzzer's functions.

use crate::Case;

fn fuzz(calls: &[&str]) -> String {
    let calls: String = calls.iter().map(|call| format!(" --call '{call}'")).collect();
    format!("inscio fuzz -i samples --library libparse.so{calls}")
}

#[test]
fn a_handle_comes_from_a_result_a_buffer_or_an_argument() {
    let late = "feed_late(1, 2, 3, 4, 5, -6, int, &data, &size)";
    for calls in [
        &["p = parser_new(0)", "parser_feed(p, data, size)"][..],
        &["p = buffer(208)", "parser_init(p)", "parser_feed(p, data, size)"],
        &["int = 0", r#"parser_open("a \"b\"", &int)"#, late],
        &["document = load(data, size)", "walk(document)"],
    ] {
        Case::library().finds_the_crash(&fuzz(calls));
    }
}

#[test]
fn a_libfuzzer_harness_needs_no_function_named() {
    Case::library().finds_the_crash(&fuzz(&[]));
}

#[test]
fn wrong_calls_are_refused_or_confirm_nothing() {
    let case = Case::library();
    for (calls, problem) in [
        (&["parser_feed(0, data, size)"][..], "crash whatever the input"),
        (&["parser_init(0)", "parse(data, size)"], "never get to the input"),
        (&["parser_feed(p, data, size)"], "no earlier call is named p"),
        (&["parser_fed(data, size)"], "no function named \"parser_fed\""),
    ] {
        case.run(&fuzz(calls)).exits(2).says(problem);
    }
    let small =
        fuzz(&["p = parser_new(1)", "parser_feed(p, data, size)", "parser_init(buffer(16))"]);
    case.run(&format!("{small} -E 200000")).exits(0);
    let findings = case.json("inscio findings inscio-out --json");
    assert!(
        findings["findings"][0]["note"].as_str().unwrap().contains("buffer(16)"),
        "{findings:#}"
    );
    assert!(case.confirmed().is_empty());
}

#[test]
fn an_overrun_is_the_librarys_bug_only_in_a_block_of_its_own() {
    for (target, start, options, status) in [
        ("small_new()", "! ", "", "confirmed"),
        ("buffer(24)", "! ", "", "unconfirmed"),
        ("buffer(24)", "!!", "--no-heap-check", "unconfirmed"),
    ] {
        let case = Case::library().with("samples/good.rec", format!("{start:40}"));
        let fuzz = fuzz(&[&format!("to = {target}"), "copy_all(to, data, size)"]);
        case.run(&format!("{fuzz} -E 200000 {options}")).exits(0);
        let findings = case.json("inscio findings inscio-out --json");
        assert_eq!(findings["findings"][0]["status"], status, "{target} {start}: {findings:#}");
    }
}

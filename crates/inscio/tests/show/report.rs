//! `inscio report`: what its page and its SARIF log say.

use std::fs;

use inscio_testkit::program;
use serde_json::Value;

use crate::{Bench, Ran, has};

const SHORT: &str = "-E 3000 --mode input";

/// What stands in `page` from the element with this id to the next `end`.
fn part<'a>(page: &'a str, id: &str, end: &str) -> &'a str {
    let (_, rest) = page.split_once(&format!(" id=\"{id}\"")).expect("the element");
    rest.split(end).next().unwrap_or(rest)
}

fn sarif(bench: &Bench) -> Value {
    serde_json::from_str(&bench.inscio("report --sarif -").exits(0).stdout).expect("JSON")
}

#[test]
fn the_page_explains_the_crash_and_names_what_blocks_a_function() {
    let bench = Bench::new();
    bench.fuzz(SHORT).exits(0);
    let ran = bench.inscio("report").exits(0);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("inscio-out/report.html\n", ""));
    let page = bench.read("inscio-out/report.html");

    let findings = part(&page, "findings", "</section>");
    has(findings, &["segmentation-fault", "read_body at shown.c:", "Registers", "reproduce.sh"]);
    // The byte that makes the address is marked, and the input is there to download.
    has(findings, &["<b>21</b><b class=\"marked\">", "download=\"input\"", "base64,U0"]);

    let rows: Vec<_> = part(&page, "blocked", "</table>").split("<tr").collect();
    let row = rows.iter().find(|row| row.contains("<td><code>unpack_legacy")).expect("a row");
    has(row, &[", 0x1234; j", "In <code>main", "tests byte 2 of", "through <code>open_legacy<"]);
    assert!(!rows.iter().any(|row| row.contains("<td><code>read_body")));

    has(
        part(&page, "sample", "</section>"),
        &["byte 0: has_magic", "byte 2: main", "byte 6: read_body"],
    );
}

#[test]
fn sarif_has_a_result_at_the_line_of_the_crash() {
    let bench = Bench::new();
    bench.fuzz(SHORT).exits(0);
    let log = sarif(&bench);
    assert_eq!(log["version"], "2.1.0");
    let run = &log["runs"][0];
    let [result] = &run["results"].as_array().unwrap()[..] else { panic!("{log:#}") };
    assert_eq!(result["ruleId"], run["tool"]["driver"]["rules"][0]["id"]);
    assert_eq!(result["level"], "error");
    let place = &result["locations"][0]["physicalLocation"];
    assert!(place["artifactLocation"]["uri"].as_str().unwrap().ends_with("/shown.c"));
    let line = place["region"]["startLine"].as_u64().unwrap() as usize;
    has(include_str!("../programs/shown.c").lines().nth(line - 1).unwrap(), &["volatile"]);
    let id = result["partialFingerprints"]["inscioFinding/v1"].as_str().unwrap();
    has(&bench.inscio("findings").stdout, &[id]);
    assert!(!bench.path("inscio-out/report.html").exists());
}

#[test]
fn sarif_has_what_github_needs_with_no_source_and_unconfirmed_findings_only_on_request() {
    let bench = Bench::new();
    Ran::of(bench.tool("strip").arg("shown")).exits(0);
    bench.fuzz(SHORT).exits(0);
    let run = &sarif(&bench)["runs"][0];
    let (rule, result) = (&run["tool"]["driver"]["rules"][0], &run["results"][0]);
    has(rule["fullDescription"]["text"].as_str().unwrap(), &["accesses memory"]);
    has(rule["help"]["text"].as_str().unwrap(), &["inscio replay"]);
    let scores =
        [("EXPLOITABLE", "8.0"), ("PROBABLY_EXPLOITABLE", "6.0"), ("NOT_EXPLOITABLE", "3.0")];
    let score =
        scores.iter().find(|(level, _)| result["properties"]["severity"]["level"] == *level);
    assert_eq!(rule["properties"]["security-severity"], score.unwrap().1);
    assert_eq!(result["locations"][0]["physicalLocation"]["region"]["startLine"], 1);
    let id = result["partialFingerprints"]["inscioFinding/v1"].as_str().unwrap();
    assert_eq!(result["partialFingerprints"]["primaryLocationLineHash"], format!("{id}:1"));

    let record = format!("inscio-out/default/findings/{id}.json");
    bench.write(&record, bench.read(&record).replace("\"confirmed\"", "\"unconfirmed\""));
    assert_eq!(sarif(&bench)["runs"][0]["results"], Value::Array(Vec::new()));
    has(&bench.inscio("report --all --sarif -").exits(0).stdout, &[id, "\"level\": \"note\""]);
}

#[test]
fn a_heap_bug_comes_with_where_its_block_was_allocated_and_freed() {
    let bench = Bench { program: program!("stale.c", "-g", "-O0"), command: "./stale".into() };
    fs::create_dir(bench.path("in")).unwrap();
    bench.write("in/sample", "F");
    bench.fuzz("-V 60 --stop-on-finding").exits(0);
    let page = bench.inscio("report --html -").exits(0).stdout;
    has(&page, &["use-after-free", "Allocated at", "Freed at", "16 bytes"]);
    let result = &sarif(&bench)["runs"][0]["results"][0];
    assert_eq!(result["properties"]["confirmedBy"], "heap-check");
    let stacks = result["stacks"].as_array().unwrap();
    let titles: Vec<_> = stacks.iter().map(|stack| &stack["message"]["text"]).collect();
    assert_eq!(titles, ["Stack", "Allocated at", "Freed at"]);
}

#[test]
fn hostile_names_stay_text_in_sarif() {
    let bench = Bench::hostile();
    bench.fuzz(SHORT).exits(0);
    let log = sarif(&bench);
    let result = &log["runs"][0]["results"][0];
    has(result["message"]["text"].as_str().unwrap(), &[r"{{0}}\[a\](1)", r"\\x1b\]0;owned"]);
    let uri = &result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"];
    assert!(uri.as_str().unwrap().starts_with("%3Cimg%20src%3Dx"), "{uri}");
    assert!(!log.to_string().contains(r"\u001b"));
}

#[test]
fn only_a_confirmed_crash_fails_on_finding() {
    let bench = Bench::new();
    fs::remove_file(bench.path("in/bad")).unwrap();
    for (sample, status) in [("SH1", 0), ("SH1!x", 1)] {
        bench.write("in/more", sample);
        let _ = fs::remove_dir_all(bench.path("inscio-out"));
        bench.fuzz("-E 3 --mode input --fail-on-finding").exits(status);
        bench.inscio("report --fail-on-finding --html page --sarif log").exits(status);
        bench.inscio("findings --fail-on-finding").exits(status);
        assert_eq!(bench.read("page").contains("No input made the program fail"), status == 0);
        assert_eq!(bench.read("log").contains("\"results\": []"), status == 0);
    }
}

#[test]
fn a_report_comes_out_when_the_program_or_the_folder_is_not_as_it_was() {
    let bench = Bench::new();
    bench.fuzz(SHORT).exits(0);
    let report = |options: &str, notice: &str| {
        let page = bench.inscio(&format!("report --html - {options}")).exits(0).says(notice).stdout;
        has(&page, &[notice, "segmentation-fault", "download=\"input\""]);
        page
    };
    report("--budget 0", "no time to explain 1 finding");

    Ran::of(bench.tool("strip").arg("shown")).exits(0);
    has(&report("", "has changed since the campaign ran it"), &["id=\"ranking\""]);

    fs::remove_file(bench.path("shown")).unwrap();
    assert!(!report("", "shown is gone").contains("id=\"ranking\""));
    has(&sarif(&bench)["runs"][0]["invocations"].to_string(), &["shown is gone"]);

    for name in ["setup.json", "fuzzer_stats", "plot_data"] {
        bench.write(&format!("inscio-out/default/{name}"), b"\xff, 1e999: NaN,,,");
    }
    report("", "setup.json cannot be used");
}

#[test]
fn the_debugger_executor_gives_a_ranking_but_no_sample() {
    let bench = Bench::new();
    bench.fuzz("-E 20 --executor debugger").exits(0);
    has(
        &bench.inscio("report --html -").exits(0).stdout,
        &[", 0x1234; j", "No sample could be traced"],
    );
}

#[test]
fn a_library_is_ranked_and_its_caller_is_not() {
    let bench = Bench::new();
    let library = program!("library.c", "-shared", "-fPIC");
    fs::copy(library.path(), bench.path("libno.so")).unwrap();
    bench.inscio("fuzz -i in -j 1 -E 3 --library ./libno.so --function from_buffer").exits(0);
    let page = bench.inscio("report --html -").exits(0).stdout;
    has(&page, &["<h1>libno.so", "byte 0: hidden"]);
    has(part(&page, "remote", "</table>"), &["from_path"]);
    assert!(!part(&page, "modules", "</table>").contains("inscio"));
}

#[test]
fn a_week_of_plot_data_makes_a_small_page() {
    let bench = Bench::new();
    bench.fuzz(SHORT).exits(0);
    let row =
        |n: u64| format!("{}, 0, 0, 1, 0, 0, 1%, {}, 0, 1, 0, {}, {n}\n", 5 * n, n / 99, n * n);
    bench.write("inscio-out/default/plot_data", (0..120_960).map(row).collect::<String>());
    let page = bench.inscio("report --html -").exits(0).stdout;
    has(&page, &["<polyline", ">150:00:00<"]);
    assert!(page.len() < 150_000, "{}", page.len());
}

#[test]
fn a_bad_command_line_names_the_cause() {
    let bench = Bench::new();
    bench.inscio("report").exits(2).says("cannot read inscio-out");
    bench.inscio("report in").exits(2).says("in holds no campaign");
    bench.fuzz("-E 3").exits(0);
    bench.inscio("report --html nowhere/page").exits(2).says("cannot write nowhere/page");
    bench.inscio("report --sarif in").exits(2).says("cannot write in");
    bench.inscio("report --html - --sarif -").exits(2).says("the same file");
}

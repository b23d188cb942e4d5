//! What makes findings fit to send: their order, their build, their names, and the mark of known ones.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;

use inscio_testkit::{program, tool};
use serde_json::{Value, json};

use crate::{Case, POKE, Ran, ZERO, line_with, text_of};

#[test]
fn the_worst_finding_comes_first_with_no_run_of_the_program() {
    let case = Case::faults(&[
        b"NULL",
        ZERO,
        b"POKE",
        &[POKE, b" is the longest sample"].concat(),
        b"CALL\x10",
    ]);
    fs::remove_file(case.program.path()).unwrap();
    let levels = Vec::from_iter(case.findings().iter().map(|it| it["severity"]["level"].clone()));
    assert!(levels.is_sorted_by_key(|level| {
        ["EXPLOITABLE", "PROBABLY_EXPLOITABLE", "NOT_EXPLOITABLE"]
            .iter()
            .position(|it| level == it)
            .unwrap()
    }));
    assert_eq!((levels.len(), &levels[3]), (4, &json!("NOT_EXPLOITABLE")));
    let table = case.run("findings", &[]).exits(0).stdout;
    assert!(table.lines().nth(1).unwrap().contains(levels[0].as_str().unwrap()), "{table}");
}

#[test]
fn a_resumed_campaign_assesses_the_findings_that_lack_a_severity() {
    let case = Case::faults(&[POKE]);
    fs::write(case.path(&format!("out/default/findings/{}.severity", case.finding(POKE).id)), "")
        .unwrap();
    assert_eq!(case.findings()[0]["severity"], Value::Null);
    case.fuzz(&[], &[case.program.path().as_ref(), "@@".as_ref()]);
    assert_eq!(case.findings()[0]["severity"], json!({"level": "EXPLOITABLE", "class": "DestAv"}));
}

#[test]
fn a_known_finding_fails_no_check_in_this_build_or_the_next_but_a_new_one_does() {
    let case = Case::faults(&[POKE]);
    let (id, known) = (case.finding(POKE).id, case.path("known"));
    case.run("findings", &["--fail-on-finding"]).exits(1);
    case.run("findings", &[&id, "--mark-known"]).exits(0);
    case.run("findings", &["--fail-on-finding"])
        .exits(0)
        .prints("confirmed, known")
        .says("new: none");
    case.run("report", &["--fail-on-finding", "--sarif", "-"]).exits(0);
    case.run("findings", &[&id, "--mark-known", "--known", text_of(&known)]).exits(0);

    let next = Case::new(program!("faults.c", "-O0"), &[POKE]);
    let options = [
        "--fail-on-finding",
        "--stop-on-finding",
        "--known",
        text_of(&known),
        "--mode",
        "input",
        "-E",
        "300",
        "--json",
    ];
    let fuzz = || Ran::of(&mut next.fuzz_command(&options, &["./faults".as_ref(), "@@".as_ref()]));
    assert!(fuzz().exits(0).json()["runs"].as_u64() >= Some(300));
    assert_ne!(next.finding(POKE).id, id);
    fs::write(next.path("in/new"), "NULL").unwrap();
    fuzz().exits(1).says(&format!("new: {}", next.finding(b"NULL").id));
}

#[test]
fn a_new_bug_that_a_marked_input_shows_is_new_if_names_tell_and_else_the_user_is_told() {
    let old = Case::new(program!("moved.c", "-g"), &[b"X"]);
    old.fuzz(&[], &["./moved".as_ref(), "@@".as_ref()]);
    let known = old.path("known");
    old.run("findings", &[&old.finding(b"X").id, "--mark-known", "--known", text_of(&known)])
        .exits(0);
    let check = |option| {
        let new = Case::new(program!("moved.c", "-DMOVED", option), &[b"X"]);
        new.fuzz(&[], &["./moved".as_ref(), "@@".as_ref()]);
        new.run("findings", &["--fail-on-finding", "--known", text_of(&known)])
    };
    check("-g").exits(1);
    check("-s").exits(0).says("it could be another segmentation-fault");
}

#[test]
fn the_text_for_a_tracker_reproduces_the_finding() {
    let case = Case::faults(&[POKE, ZERO]);
    let all = case.run("report", &["--markdown", "-"]).exits(0).stdout;
    assert_eq!(all.matches("\n## To reproduce\n").count(), 2);
    let ran = case.run("report", &[&case.finding(POKE).id, "--markdown", "-"]).exits(0);
    let title = format!(
        "# `faults`: segmentation-fault in `poke at faults.c:{}`",
        line_with("the bad write")
    );
    let text = ran.prints(&title).prints("EXPLOITABLE (DestAv)").prints("build id ").stdout;
    assert!(!text.contains("arithmetic") && !case.path("out/report.html").exists());

    let script = text.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    Ran::of(Command::new("sh").args(["-c", &format!("{script}exit $?")]).current_dir(&elsewhere))
        .exits(139);
}

#[test]
fn the_package_is_named_for_a_file_that_is_as_it_was_installed() {
    let Some(query) = tool("dpkg-query") else { return };
    let case = Case::faults(&[b"COPY\xff\xff\xff\x7f"]);
    let version = Ran::of(Command::new(query).args(["-W", "-f=${Version}", "libc6:amd64"])).stdout;
    let finding = case.findings().swap_remove(0);
    let [own, libc] = &finding["build"]["modules"].as_array().unwrap()[..] else {
        panic!("{finding:#}")
    };
    assert_eq!((&own["module"], &own["package"]), (&json!("faults"), &Value::Null));
    assert_eq!((&libc["package"], &libc["version"]), (&json!("libc6"), &json!(version)));
    let notes = Ran::of(Command::new("readelf").arg("-n").arg(case.program.path()));
    notes.prints(&format!("Build ID: {}\n", own["build_id"].as_str().unwrap()));
    let system = finding["build"]["distribution"].as_str().unwrap();
    assert!(fs::read_to_string("/etc/os-release").unwrap().contains(system));
    case.run("findings", &[finding["id"].as_str().unwrap()])
        .prints(&format!("package libc6 {version}"));
    case.run("report", &["--html", "-"]).prints(&format!("package libc6 {version}"));
}

/// Gives the file at `path` for every request. The channel has the first line of each.
fn serve(path: &Path) -> (String, mpsc::Receiver<String>) {
    let (listener, body) =
        (TcpListener::bind("127.0.0.1:0").expect("a port"), fs::read(path).expect("a file"));
    let (url, (sender, requests)) =
        (format!("http://{}/", listener.local_addr().expect("its address")), mpsc::channel());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let _ = sender
                .send(Vec::from_iter(lines.take_while(|line| !line.is_empty())).swap_remove(0));
            let head = format!(
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    (url, requests)
}

#[cfg(feature = "cloud")]
#[test]
fn debuginfod_gives_names_to_a_stripped_program_and_is_asked_once() {
    let case = Case::new(program!("faults.c", "-g"), &[POKE]);
    let ((right, requests), (wrong, _)) =
        (serve(case.program.path()), serve(program!("faults.c", "-O0").path()));
    Ran::of(Command::new("strip").arg(case.program.path())).exits(0);
    case.fuzz(&[], &["./faults".as_ref(), "@@".as_ref()]);
    let list = |urls: &str| {
        let mut command = case.inscio();
        command.env("DEBUGINFOD_URLS", urls).env("NO_PROXY", "127.0.0.1");
        Ran::of(command.arg("findings").arg(case.out())).exits(0)
    };
    list(&wrong).prints("sub_").says("is not of the build");
    let place = format!("poke at faults.c:{}", line_with("the bad write"));
    list(&format!("{wrong} {right}")).prints(&place);
    list(&right).prints(&place);
    let id = case.findings()[0]["build"]["modules"][0]["build_id"].take();
    let own = format!("GET /buildid/{}/debuginfo HTTP/1.1", id.as_str().unwrap());
    assert_eq!(requests.try_iter().filter(|line| *line == own).count(), 1);
}

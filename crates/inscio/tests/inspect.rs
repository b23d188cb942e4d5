//! `inscio cover`, `inscio doctor` and `inscio findings` through the real command line.

use std::fs;
use std::process::{Command, Output};

use inscio_binary::Binary;
use inscio_testkit::{Program, program};
use serde_json::{Value, json};

/// The test program, with the inputs `in/a`, `in/b` and `crash` beside it.
fn letters() -> Program {
    let program = program!("letters.c");
    fs::create_dir(program.folder().join("in")).expect("a folder");
    for (name, text) in [("in/a", "a"), ("in/b", "b"), ("crash", "c")] {
        fs::write(program.folder().join(name), text).expect("a file");
    }
    program
}

fn inscio(program: &Program, line: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_inscio"));
    command.current_dir(program.folder()).env("XDG_CACHE_HOME", program.folder().join("cache"));
    command.args(line.split(' ')).output().expect("inscio")
}

fn text(program: &Program, line: &str) -> String {
    let output = inscio(program, line);
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).expect("text")
}

fn json(program: &Program, line: &str) -> Value {
    serde_json::from_str(&text(program, line)).expect("JSON")
}

#[test]
fn cover_lists_the_blocks_of_all_inputs_on_either_executor() {
    let program = letters();
    let binary = Binary::open(program.path()).unwrap();
    let address = |name| json!(binary.function_named(name).unwrap().address);
    for (input, expected) in [
        ("in/a", [true, false, false]),
        ("in", [true, true, false]),
        ("crash", [false, false, true]),
    ] {
        let [report, other] = ["debugger", "snapshot"].map(|executor| {
            json(
                &program,
                &format!("cover --json --executor {executor} -i {input} -- ./letters @@"),
            )
        });
        assert_eq!(report, other);
        let module = &report["modules"][0];
        let blocks = module["blocks"].as_array().unwrap();
        assert_eq!(["on_a", "on_b", "on_c"].map(|name| blocks.contains(&address(name))), expected);
        assert!(blocks.contains(&address("_start")));
        let total = binary.block_starts().len();
        assert_eq!(
            [&module["module"], &module["blocks_total"], &module["blocks_hit"]],
            [&json!("letters"), &json!(total), &json!(blocks.len())]
        );
        assert!(
            (module["score"].as_f64().unwrap() - blocks.len() as f64 / total as f64).abs() < 1e-9
        );
    }
}

#[test]
fn drcov_has_an_entry_for_each_block() {
    let program = letters();
    let report = json(&program, "cover --json --drcov blocks.log -i in -- ./letters @@");
    let blocks = report["modules"][0]["blocks"].as_array().unwrap();
    let file = fs::read(program.folder().join("blocks.log")).unwrap();
    let (header, entries) = file.split_at(file.len() - 8 * blocks.len());
    let header = str::from_utf8(header).unwrap();
    assert!(header.ends_with(&format!("/letters\nBB Table: {} bbs\n", blocks.len())), "{header}");
    let base = Binary::open(program.path()).unwrap().base();
    for (entry, block) in entries.as_chunks().0.iter().copied().map(u64::from_le_bytes).zip(blocks)
    {
        assert_eq!(&json!(base + (entry & 0xffff_ffff)), block);
        assert!((1..200).contains(&(entry >> 32)));
    }
}

#[test]
fn doctor_tries_the_machine_and_the_program() {
    let program = letters();
    assert!(text(&program, "doctor").contains("containment"));
    let report = json(&program, "doctor --json -i in -- ./letters @@");
    let checks = report["checks"].as_array().unwrap();
    let result = |name| {
        checks.iter().find(|check| check["name"] == name).unwrap()["result"].as_str().unwrap()
    };
    assert!(result("snapshot point").starts_with("at letters+0x"));
    assert_eq!(result("executor"), "snapshot");
    assert_eq!(result("agreement"), "the same status and output as a plain run");
    assert!(result("stability").starts_with("100.0%"));
    assert!(text(&program, "doctor -i crash -- ./letters @@").contains("crashes with SIGABRT"));
}

#[test]
fn findings_lists_what_a_campaign_confirmed() {
    let program = letters();
    fs::write(program.folder().join("in/c"), "c").unwrap();
    text(&program, "fuzz -j 1 -E 10 -e txt -i in -o out -- ./letters @@");
    fs::rename(program.folder().join("out"), program.folder().join("moved")).unwrap();
    let report = json(&program, "findings moved --json");
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(
        [&finding["status"], &finding["confirmed_by"], &finding["kind"]],
        ["confirmed", "plain-run", "abort"]
    );
    let (id, input) = (finding["id"].as_str().unwrap(), finding["input"].as_str().unwrap());
    assert_eq!(input, format!("moved/default/crashes/id:000000,sig:06,finding:{id}.txt"));
    assert_eq!(fs::read(program.folder().join(input)).unwrap(), b"c");
    assert!(finding["frames"].as_array().unwrap().iter().any(|frame| frame["module"] == "letters"));
    assert!(text(&program, "findings moved").contains(input));
    let always = format!("in {0} of {0} runs", finding["repeats"]["runs"]);
    assert!(text(&program, &format!("findings moved {}", &id[..4])).contains(&always));
}

#[test]
fn bad_input_gets_status_2_and_its_cause() {
    let program = letters();
    fs::create_dir(program.folder().join("empty")).unwrap();
    for (line, expected) in [
        ("cover -i in", "no program was named"),
        ("cover -i in -- ./missing @@", "./missing does not exist"),
        ("cover -i nowhere -- ./letters @@", "nowhere"),
        ("cover -i empty -- ./letters @@", "empty holds no inputs"),
        ("cover -i in -- ./letters", "printing: \"usage: letters FILE\""),
        ("cover -i in --drcov nowhere/log -- ./letters @@", "cannot write nowhere/log"),
        ("cover -i in --allow-write nowhere -- ./letters @@", "cannot allow writing to nowhere"),
        ("cover -i in --env NAME -- ./letters @@", "NAME=VALUE"),
        ("cover -i in -t 0 -- ./letters @@", "at least 1"),
        ("cover -i in -e a/b -- ./letters @@", "the end of a file's name"),
        ("doctor -- ./letters", "never read its input"),
        ("findings nowhere", "cannot read nowhere"),
        ("findings in", "in holds no campaign"),
    ] {
        let output = inscio(&program, line);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains(expected), "{line}: {message}");
    }
}

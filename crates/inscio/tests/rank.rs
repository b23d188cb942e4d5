//! `inscio rank`, through the real command line.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::process::{Command, Output};

use inscio_testkit::{Program, program, tool};
use serde_json::Value;

/// Ranks `program` in its own folder, which also holds the cache.
fn rank(program: &Program, options: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_inscio"));
    command.arg("rank").arg(program.path()).args(options).current_dir(program.folder());
    command.env("XDG_CACHE_HOME", program.folder()).output().unwrap()
}

fn text(program: &Program, options: &[&str]) -> String {
    let output = rank(program, options);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn functions(program: &Program, options: &[&str]) -> Vec<Value> {
    let report: Value =
        serde_json::from_str(&text(program, &[&["--json"], options].concat())).unwrap();
    report["functions"].as_array().unwrap().clone()
}

fn error(program: &Program, options: &[&str]) -> String {
    let output = rank(program, options);
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(2), &[][..]));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn json_lists_the_fixed_fields_best_first() {
    let program = program!("ranked.c", "-O1");
    let all = functions(&program, &[]);
    assert!(all.is_sorted_by(|a, b| a["score"].as_f64() >= b["score"].as_f64()));
    assert_eq!(functions(&program, &["--top", "2"]), all[..2]);
    let best = &all[0];
    assert_eq!((&best["name"], &best["loops"]), (&"intricate".into(), &2.into()));
    assert!(best["address"].as_str().unwrap().starts_with("0x"));
    for field in ["size", "blocks", "edges", "complexity", "multi_exit_complexity", "tier"] {
        assert!(best[field].as_u64().unwrap() > 0, "{field}");
    }
    assert_eq!(best["implicit_loops"], 0);
    assert_eq!(functions(&program, &["--function", "intricate"]), all[..1]);
}

#[test]
fn the_table_says_why_and_one_function_shows_every_metric() {
    let program = program!("ranked.c", "-O1");
    let table = text(&program, &["--top", "1"]);
    let [_, row] = table.lines().collect::<Vec<_>>()[..] else { panic!("{table}") };
    assert!(row.contains("intricate") && row.contains(" decisions"), "{row}");
    let tiers = text(&program, &["--top", "1", "--scoring", "tiers", "--high-complexity", "2"]);
    assert!(tiers.contains("a loop and high complexity"), "{tiers}");
    let details = text(&program, &["--function", "intricate"]);
    let depth = details.lines().find(|line| line.starts_with("nesting_depth")).unwrap();
    assert_eq!(depth.split_whitespace().nth(1), Some("2"));
}

#[test]
fn weights_change_the_order() {
    let program = program!("ranked.c", "-O1");
    fs::write(program.folder().join("weights.toml"), "stack_buffers = 100\n").unwrap();
    assert_eq!(functions(&program, &["--weights", "weights.toml"])[0]["name"], "main");
}

#[test]
fn a_sample_lifts_the_function_that_reads_it() {
    let program = program!("ranked.c", "-O1");
    fs::write(program.folder().join("sample"), [7; 256]).unwrap();
    let all = functions(&program, &["-i", "sample", "--", "./ranked", "@@"]);
    assert_eq!((&all[0]["name"], &all[0]["marked_bytes"]), (&"sum".into(), &200.into()));
    assert!(all[0]["reasons"].as_str().unwrap().starts_with("reads 200 input bytes"));
    assert_eq!(all.iter().find(|f| f["name"] == "intricate").unwrap()["marked_bytes"], 0);

    let count = |name: &str, key: &str| {
        all.iter().find(|f| f["name"] == name).unwrap()[key].as_u64().unwrap()
    };
    assert_eq!([count("sum", "unreached_blocks"), count("sum", "executed_callers")], [0, 1]);
    assert_eq!(
        count("main", "executed_blocks") + count("main", "unreached_blocks"),
        count("main", "blocks")
    );
    assert!(count("main", "unreached_blocks") > 0);
    assert_eq!([count("look_up", "marked_indexes"), count("sum", "marked_indexes")], [1, 0]);
    assert_eq!([count("look_up", "marked_lengths"), count("sum", "marked_lengths")], [1, 0]);

    assert!(error(&program, &["-i", "sample", "--", "cat", "@@"]).contains("did not load"));
    assert!(error(&program, &["-i", "sample"]).contains("needs a program"));
    assert!(error(&program, &["another"]).contains("takes one binary"));
}

#[test]
fn a_hostile_name_reaches_no_terminal_graph_or_script() {
    let program = program!("ranked.c", "-O1");
    let all = functions(&program, &[]);
    let hostile = all.iter().find(|function| function["name"] == "\x1b[2J\"$(id)").unwrap();
    let address = hostile["address"].as_str().unwrap();
    assert!(text(&program, &[]).contains(r#"\x1b[2J"$(id)"#));
    assert!(text(&program, &["--function", address]).starts_with(r"\x1b[2J"));
    assert!(
        text(&program, &["--function", address, "--dot"]).starts_with(r#"digraph "?[2J\"$(id)" {"#)
    );
    assert!(!text(&program, &["--export", "ida"]).contains("$(id)"));
}

#[test]
fn exported_scripts_add_one_comment_and_keep_the_users_own() {
    // Stand-ins for the few calls that each tool's script makes.
    const TOOLS: &str = r#"
import sys, types
comments = {int(sys.argv[1], 16) + 0x100000: "mine"}
class Base:
    def add(self, offset): return 0x100000 + offset
currentProgram = types.SimpleNamespace(getImageBase=Base)
getPlateComment, setPlateComment = comments.get, comments.__setitem__
sys.modules["idaapi"] = types.SimpleNamespace(get_imagebase=lambda: 0x100000)
sys.modules["idc"] = types.SimpleNamespace(
    get_cmt=lambda at, _: comments.get(at), set_cmt=lambda at, text, _: setPlateComment(at, text))
exec(sys.argv[2]); exec(sys.argv[2])
print(*comments.values())
"#;
    let Some(python) = tool("python3") else { return };
    let program = program!("ranked.c", "-O1", "-pie", "-fPIE");
    let best = &functions(&program, &[])[0];
    for disassembler in ["ghidra", "ida"] {
        let script = text(&program, &["--export", disassembler, "--top", "1"]);
        let arguments = ["-c", TOOLS, best["address"].as_str().unwrap(), &script];
        let printed =
            String::from_utf8(Command::new(&python).args(arguments).output().unwrap().stdout);
        let (score, reasons) = (best["score"].as_f64().unwrap(), best["reasons"].as_str().unwrap());
        assert_eq!(
            printed.unwrap(),
            format!("mine\ninscio: rank 1, tier 2, score {score:.2}: {reasons}\n")
        );
    }
}

#[test]
fn the_cache_is_written_unless_refused() {
    let program = program!("ranked.c");
    let uncached = text(&program, &["--no-cache"]);
    assert!(!program.folder().join("inscio").exists());
    assert_eq!(text(&program, &[]), uncached);
    assert_eq!(fs::read_dir(program.folder().join("inscio")).unwrap().count(), 1);
}

#[test]
fn mistakes_get_their_cause_and_a_truncated_file_a_warning() {
    let program = program!("ranked.c");
    assert!(error(&program, &["--function", "intri"]).contains("Similar names: intricate"));
    assert!(error(&program, &["--weights", "absent"]).contains("cannot read \"absent\""));
    assert!(error(&program, &["--weights", "w", "--scoring", "tiers"]).contains("uses no weights"));
    assert!(error(&program, &["--dot"]).contains("--function"));

    let whole = fs::read(program.path()).unwrap();
    fs::write(program.path(), &whole[..whole.len() - 1]).unwrap();
    let partial = rank(&program, &[]);
    assert!(partial.status.success() && partial.stderr.starts_with(b"warning: "));
    fs::write(program.path(), &whole[..100]).unwrap();
    assert!(error(&program, &[]).contains("is truncated or damaged"));
    fs::remove_file(program.path()).unwrap();
    assert!(error(&program, &[]).contains("No such file"));
}

//! Programs that are hard to watch: packed, shy of debuggers, sanitized, or under a runtime.

use inscio_testkit::{Program, program, refuse_namespaces, skip, tool};
use itertools::Itertools;

use crate::Case;

const ABRT: i32 = 128 + 6;

/// A folder whose program has `-fsanitize=address,undefined`, if the compiler has those.
pub fn sanitized(compiler: &str) -> Option<Case> {
    tool(compiler)?;
    let case = Case::new("sanitized");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/ways.c");
    let built = case.run(&format!(
        "{compiler} -w -O1 -s -DWAY=sanitized -fsanitize=address,undefined '{source}' -o program"
    ));
    if built.status != Some(0) {
        skip(&format!("`{compiler}` has no sanitizers"));
    }
    (built.status == Some(0)).then_some(case)
}

#[test]
fn a_program_that_looks_for_a_debugger_finds_none() {
    let fuzz = || Case::new("alone").finds_the_crash("inscio fuzz -i samples -- ./program @@");
    fuzz();
    let case = Case::new("alone").with("bad", "boom");
    let covered = case.run("inscio cover -i bad --executor debugger -- ./program @@").exits(0);
    covered.says("crashes with SIGSEGV");
    refuse_namespaces();
    fuzz();
}

#[test]
fn a_crash_for_want_of_real_tracing_is_not_confirmed() {
    let case = Case::new("tracing");
    case.run("./program samples/good.rec").exits(0);
    case.run("inscio fuzz -i samples -E 2 -- ./program @@");
    let finding = &case.json("inscio findings inscio-out --json")["findings"][0];
    assert!(finding["note"].as_str().unwrap().contains("ptrace"), "{finding:#}");
    assert_eq!(finding["status"], "unconfirmed");
}

#[test]
fn a_plug_in_from_memory_does_not_make_a_program_packed() {
    let library = program!("handles.c", "-shared", "-fPIC", "-Wl,-z,noseparate-code,-e,parse");
    let case =
        Case::new("with_plug_in").with("libparse.so", std::fs::read(library.path()).unwrap());
    let ran = case.run("inscio run -i samples/good.rec -- ./program @@").exits(0);
    assert!(ran.stdout.contains("status 0") && !ran.stderr.contains("packed"), "{ran:#?}");
}

#[test]
fn a_sanitizers_report_in_another_build_is_no_fix() {
    let Some(other) = sanitized("cc") else { return };
    let case = Case::new("from_file").with("samples/bad.rec", "boom");
    case.run("inscio fuzz -i samples -E 2 -- ./program @@").exits(0);
    let build = other.path("program").display().to_string();
    case.run(&format!("inscio replay inscio-out --all --program {build}")).exits(1);
}

#[test]
fn a_packed_program_is_covered_and_ranked_by_what_it_unpacks() {
    for flags in [&["-static"][..], &[]] {
        let case = Case::with_flags("unpacked", flags).with("patching", "skip");
        case.finds_the_crash("inscio fuzz -i samples -- ./program @@").says("is packed");
        assert_eq!(case.confirmed()[0]["frames"][0]["module"], "program");
        for executor in ["snapshot", "debugger"] {
            let covered = case.json(&format!(
                "inscio cover --json -i samples --executor {executor} -- ./program @@"
            ));
            assert!(covered["modules"][0]["blocks_hit"].as_u64() > Some(5), "{covered}");
        }
        let ranked =
            case.run("inscio rank program --function parse -i samples/good.rec -- ./program @@");
        assert!(ranked.exits(0).stdout.contains("parse"));
        // It would crash if the old code ran.
        let patched =
            case.run("inscio cover -i patching --executor snapshot -- ./program @@").exits(0);
        assert!(!patched.stderr.contains("crashes"), "{patched:#?}");
        case.run("rm -r cache; inscio replay inscio-out --all").exits(1);
    }
}

#[test]
fn each_report_of_a_sanitizer_is_a_finding_of_its_own() {
    for case in ["cc", "clang"].into_iter().filter_map(sanitized) {
        let case = ["boom", "late", "sums"]
            .iter()
            .fold(case, |case, text| case.with(&format!("samples/{text}.rec"), text));
        assert!(
            case.run("inscio doctor -i samples/good.rec -- ./program @@")
                .exits(0)
                .stdout
                .contains("snapshot")
        );
        let ran = case
            .run(r#""$INSCIO" fuzz -j 1 -i samples -E 50 -- ./program @@"#)
            .exits(0)
            .says("has a sanitizer");
        let confirmed = case.confirmed();
        assert!(
            confirmed.iter().all(
                |it| it["kind"] == "sanitizer-report" && it["frames"][0]["module"] == "program"
            ),
            "{confirmed:#?}"
        );
        let notes = confirmed.iter().map(|it| it["note"].as_str().unwrap()).sorted().collect_vec();
        let expected = [
            "heap-buffer-overflow, WRITE of size 1",
            "heap-use-after-free",
            "signed integer overflow",
        ];
        assert!(
            notes.len() == 3 && notes.iter().zip(expected).all(|(note, text)| note.contains(text)),
            "{notes:#?}"
        );
        case.hands_over(ABRT, &ran);
    }
}

/// Asserts that both executors and plain runs place the crash of `command` in the native library.
fn is_placed_at_the_fault(library: Program, command: &str) {
    let case = Case::of(library, "libnative.so").with("samples/bad.rec", "boom");
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
    case.run(&format!(
        "cp '{tests}'/Native.java .; {}",
        command.replace("FUZZ", "inscio fuzz -i samples -E 3")
    ))
    .exits(0);
    let findings = case.json("inscio findings inscio-out --json");
    let [only] = &findings["findings"].as_array().unwrap()[..] else { panic!("{findings:#}") };
    let place = [&only["status"], &only["kind"], &only["frames"][0]["module"]];
    assert_eq!(place, ["confirmed", "segmentation-fault", "libnative.so"], "{only:#}");
}

#[test]
fn a_crash_under_python_is_placed_at_the_fault() {
    let Some(_) = tool("python3") else { return };
    let script = r#"import ctypes, sys; ctypes.CDLL("./libnative.so").Java_Native_parse(0, 0, open(sys.argv[1], "rb").read()[0])"#;
    let library = program!("native.c", "-shared", "-fPIC");
    is_placed_at_the_fault(library, &format!("FUZZ -- python3 -X faulthandler -c '{script}' @@"));
}

#[test]
fn a_crash_under_a_jvm_is_placed_at_the_fault() {
    let Some(_) = tool("javac") else { return };
    let library = program!("native.c", "-shared", "-fPIC");
    is_placed_at_the_fault(
        library,
        "javac Native.java; FUZZ -- java -Djava.library.path=. Native @@",
    );
}

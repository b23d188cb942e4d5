//! Both executors must do what the unmodified program does, in every run.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use iced_x86::{CpuidFeature, Decoder, FlowControl, Instruction, Mnemonic, Register};
use inscio_binary::{Binary, Options};
use inscio_engine::debugger::{Debugger, PlainRunner};
use inscio_engine::snapshot::Snapshot;
use inscio_engine::{Batch, Executor, Limits, ModuleBlocks, Source, Status, Target};
use inscio_taint::Taint;
use inscio_testkit::{program, tool};

/// Whether a program's path through its code is its own, or depends on addresses and timing.
#[derive(Clone, Copy, PartialEq)]
enum Blocks {
    Same,
    MayDiffer,
}

/// What must be the same with and without randomised addresses.
fn essence(status: &Status) -> (String, Option<String>) {
    match status {
        Status::Crashed(fault) => {
            (format!("signal {}", fault.signal), fault.frames.first().map(|top| top.module.clone()))
        }
        other => (format!("{other:?}"), None),
    }
}

fn target(program: &Path, arguments: &[&str], source: Option<Source>) -> Target {
    let command =
        [program.as_os_str().into()].into_iter().chain(arguments.iter().map(OsString::from));
    Target::new(command.collect(), source).unwrap()
}

fn check(program: &Path, arguments: &[&str], inputs: &[&[u8]], blocks: Blocks) {
    check_target(target(program, arguments, None), inputs, blocks);
}

fn check_target(target: Target, inputs: &[&[u8]], blocks: Blocks) {
    let limits = Limits::default();
    let mut snapshot = Snapshot::new(&target, limits).unwrap();
    let mut debugger = Debugger::new(&target, limits).unwrap();
    let mut plain = PlainRunner::new(&target).unwrap();

    // Each input runs after the others, so that anything they leak shows.
    let batch: Batch = inputs.iter().cycle().take(3 * inputs.len()).collect();
    let mut outcomes = Vec::new();
    snapshot.run_batch(&batch, &mut outcomes).unwrap();
    let analyse =
        |path: &Path| Binary::open_with(path, &Options::isolated()).unwrap().block_starts();
    let map: Vec<_> = (snapshot.modules().iter().filter(|_| blocks == Blocks::Same))
        .map(|module| ModuleBlocks { path: module.path.clone(), starts: analyse(&module.path) })
        .collect();

    for (index, input) in inputs.iter().enumerate() {
        let native = plain.run(input, limits).unwrap();
        let (fast, slow) =
            (snapshot.observe(input, &map).unwrap(), debugger.observe(input, &map).unwrap());
        for observed in [&fast, &slow] {
            assert_eq!(
                String::from_utf8_lossy(&observed.stdout),
                String::from_utf8_lossy(&native.stdout)
            );
            assert_eq!(
                String::from_utf8_lossy(&observed.stderr),
                String::from_utf8_lossy(&native.stderr)
            );
            assert_eq!(essence(&observed.status), essence(&native.status));
        }
        for ((module, fast), slow) in map.iter().zip(&fast.blocks).zip(&slow.blocks) {
            let differing: Vec<_> =
                fast.iter().chain(slow).filter(|b| fast.contains(b) != slow.contains(b)).collect();
            assert!(differing.is_empty(), "{}: {differing:?}", module.path.display());
        }
        assert_eq!(fast.blocks.iter().all(Vec::is_empty), blocks == Blocks::MayDiffer);

        let repeats: Vec<_> = outcomes.iter().skip(index).step_by(inputs.len()).collect();
        assert!(
            repeats.iter().all(|run| run.status == fast.status && run.cost == repeats[0].cost),
            "{repeats:?}"
        );

        let (trace, status) = snapshot.inspector().unwrap().trace(input, 1 << 28).unwrap();
        assert_eq!(status, fast.status);
        let replay = Taint::of(&trace, input, Default::default()).summary;
        assert!(replay.instructions > 0 && replay.mismatches == 0, "{replay:?}");
    }
}

macro_rules! alike {
    ($($name:ident: $source:literal $([$($flag:literal),*])? $blocks:ident;)*) => {$(
        #[test]
        fn $name() {
            for program in program!(for_each_width: concat!("alike/", $source), "-pthread", "-w" $($(, $flag)*)?) {
                check(program.path(), &["@@"], &[b"aab", b"b", b"c\x10"], Blocks::$blocks);
            }
        }
    )*};
}

alike! {
    nothing_leaks_between_runs: "leaks.c" ["-lm"] Same;
    nothing_leaks_in_a_static_program: "leaks.c" ["-lm", "-static-pie"] Same;
    mappings_are_undone: "mappings.c" Same;
    files_live_in_memory: "files.c" MayDiffer;
    pipes_and_counters_live_in_memory: "pipes.c" Same;
    a_handled_fault_is_no_crash: "handlers.c" Same;
    a_reported_fault_is_a_crash: "dying.c" Same;
    the_stack_grows_and_runs_out: "overflow.c" ["-O0"] Same;
    threads_take_turns: "threads.c" MayDiffer;
    any_thread_may_read_the_input: "reader_thread.c" MayDiffer;
    timers_ring: "timers.c" MayDiffer;
    generated_code_is_checked: "generated.c" MayDiffer;
    contexts_switch: "contexts.c" Same;
    libraries_open_in_every_run: "library.c" MayDiffer;
    exceptions_unwind: "exceptions.cpp" Same;
}

#[test]
fn flags_the_red_zone_and_awkward_operands_survive_translation() {
    for program in [
        program!("alike/flags.c", "-w"),
        program!("alike/operands.c", "-w", "-mno-red-zone"),
        program!("alike/operands.c", "-w", "-mno-red-zone", "-no-pie", "-static"),
    ] {
        check(program.path(), &["@@"], &[b"aab", b"b", b"c\x10"], Blocks::Same);
    }
}

/// Whether it does the same whenever it runs, goes on to the next, and has a counterpart in 64-bit code.
fn is_translated(instruction: &Instruction, bytes: &[u8]) -> bool {
    use CpuidFeature::*;
    use Mnemonic::{
        Aaa, Aad, Aam, Aas, Arpl, Bound, Cpuid, Daa, Das, Enter, Lds, Les, Lfs, Lgs, Lss, Popa,
        Popf, Popfd, Pusha, Salc,
    };
    let features =
        [INTEL8086, INTEL186, INTEL386, INTEL486, CMOV, CX8, FPU, FPU387, MMX, SSE, SSE2, SSSE3];
    let left_out = [
        Aaa, Aad, Aam, Aas, Arpl, Bound, Cpuid, Daa, Das, Lds, Les, Lfs, Lgs, Lss, Popa, Pusha,
        Popf, Popfd, Salc,
    ];
    let name = format!("{:?}", instruction.code());
    let has_high_byte = (0..2)
        .any(|operand| (Register::AH..=Register::BH).contains(&instruction.op_register(operand)));
    instruction.flow_control() == FlowControl::Next
        && !instruction.is_privileged()
        && instruction.cpuid_features().iter().all(|feature| features.contains(feature))
        && !left_out.contains(&instruction.mnemonic())
        && (instruction.mnemonic() != Enter
            || bytes[0] == 0xc8 && instruction.immediate8_2nd() == 0 && instruction.immediate16() < 1000)
        // Further ones may reach the stack or a library, which lie elsewhere in a plain run.
        && (-128..1 << 24).contains(&(instruction.memory_displacement32() as i32))
        && (!instruction.op0_register().is_segment_register()
            || instruction.mnemonic() == Mnemonic::Push)
        && !["env", "save", "rstor", "mxcsr", "_82"].iter().any(|part| name.contains(part))
        // These tell of the processor's tables.
        && !["Sgdt", "Sidt", "Sldt", "Smsw", "Str_", "Lar_", "Lsl_"].iter().any(|it| name.starts_with(it))
        && (instruction.segment_prefix() == Register::None
            || instruction.segment_prefix() == Register::FS && !has_high_byte)
        && !bytes.contains(&0x67)
}

#[test]
fn random_32_bit_instructions_do_what_they_do_untranslated() {
    const EACH: usize = 6;
    let Some(program) = program!(for_32_bit: "alike/instructions.c", "-w", "-fno-pic", "-no-pie")
    else {
        return;
    };
    let (mut random, mut found) = (fastrand::Rng::with_seed(1), BTreeMap::<_, Vec<_>>::new());
    for _ in 0..400_000 {
        let prefixes: [&[u8]; 8] = [&[], &[], &[], &[0x66], &[0xf2], &[0xf3], &[0x64], &[0xf0]];
        let mut bytes =
            [prefixes[random.usize(..8)], [&[][..], &[0x0f]][random.usize(..2)]].concat();
        bytes.extend([random.u8(..), random.u8(..)]);
        bytes.extend((0..12).map(|_| if random.bool() { random.u8(..) } else { 0 }));
        let instruction = Decoder::new(32, &bytes, 0).decode();
        bytes.truncate(instruction.len());
        let known = found.entry((instruction.code(), instruction.segment_prefix())).or_default();
        if known.len() < EACH && is_translated(&instruction, &bytes) {
            bytes.resize(16, 0x90);
            known.push((instruction, bytes));
        }
    }
    let all: Vec<_> = found.into_values().flatten().collect();
    let input: Vec<u8> = all.iter().flat_map(|(_, bytes)| bytes.clone()).collect();
    let limits = Limits { fuel: 1 << 40, time: Duration::from_secs(120), ..Limits::default() };
    let target = target(program.path(), &["@@"], None);
    let ours = Snapshot::new(&target, limits).unwrap().observe(&input, &[]).unwrap();
    let theirs = PlainRunner::new(&target).unwrap().run(&input, limits).unwrap();
    assert_eq!((ours.status, theirs.status), (Status::Exited(0), Status::Exited(0)));
    let [our_text, their_text] =
        [&ours.stdout, &theirs.stdout].map(|it| String::from_utf8_lossy(it));
    let lines = all.iter().zip(our_text.lines().zip(their_text.lines()));
    let wrong: Vec<_> = lines
        .filter(|(_, (a, b))| a != b)
        .map(|((it, _), lines)| format!("{it}: {lines:?}"))
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(their_text.lines().filter(|line| !line.contains("signal")).count() > 5000);
}

#[test]
fn servers_and_clients_get_the_messages_one_by_one() {
    let programs = program!(for_each_width: "alike/server.c", "-pthread", "-w");
    let inputs: [&[u8]; 2] = [b"one\n--next-message--\ntwo", b"one\n--next-message--\ncrash"];
    for kind in [
        "tcp block",
        "tcp poll",
        "tcp epoll",
        "tcp thread",
        "tcp client",
        "udp block",
        "udp select",
        "unix epoll",
    ] {
        let arguments: Vec<_> = kind.split(' ').collect();
        for program in &programs {
            check_target(
                target(program.path(), &arguments, Some(Source::Network)),
                &inputs,
                Blocks::MayDiffer,
            );
        }
    }
}

#[test]
fn an_argument_can_be_the_input() {
    for program in program!(for_each_width: "alike/argument.c", "-w") {
        let target = target(program.path(), &["before", "@@", "after"], Some(Source::Argv));
        check_target(target, &[b"a longer one", b"b", b"", b"cut\0here"], Blocks::MayDiffer);
    }
}

#[test]
fn a_go_program_runs_alike() {
    let Some(go) = tool("go") else { return };
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("words");
    let mut build = std::process::Command::new(go);
    build.args(["build", "-o"]).arg(&program).arg("tests/programs/alike/words.go");
    for processor in ["amd64", "386"] {
        assert!(
            build
                .env("GOCACHE", env!("CARGO_TARGET_TMPDIR"))
                .env("GOARCH", processor)
                .status()
                .unwrap()
                .success()
        );
        check(&program, &["@@"], &[b"one two three", b"1"], Blocks::MayDiffer);
    }
}

#[test]
fn readelf_runs_alike() {
    let Some(readelf) = tool("readelf") else { return };
    let object = std::fs::read(program!("classifier.c", "-c").path()).unwrap();
    check(&readelf, &["-a", "@@"], &[&object, &object[..200], b""], Blocks::Same);
}

#[test]
fn gzip_runs_alike_on_standard_input() {
    let Some(gzip) = tool("gzip") else { return };
    let packed =
        std::process::Command::new(&gzip).args(["-c", "Cargo.toml"]).output().unwrap().stdout;
    check(&gzip, &["-d"], &[&packed, &packed[..60]], Blocks::Same);
}

#[test]
fn yasm_runs_alike() {
    let Some(yasm) = tool("yasm") else { return };
    check(
        &yasm,
        &["-f", "elf64", "-o", "out.o", "@@"],
        &[b"mov eax, 1\n", b"%rep 2\nnonsense 1,\n"],
        Blocks::Same,
    );
}

#[test]
fn xmllint_runs_alike() {
    let Some(xmllint) = tool("xmllint") else { return };
    // Its hash tables are seeded from the clock.
    check(&xmllint, &["@@"], &[b"<a b='1'>c &amp; d</a>", b"<a><b></a>"], Blocks::MayDiffer);
}

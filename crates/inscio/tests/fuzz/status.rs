//! `inscio status`.

use std::process::Stdio;

use inscio_testkit::program;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::{Bench, Ran, wait_until};

fn bench() -> Bench {
    Bench::new(program!("obstacles.c"), &[("sample", b"a sample that passes nothing")])
}

fn status(bench: &Bench, options: &str) -> Value {
    serde_json::from_str(&bench.inscio(&format!("status --json {options}")).exits(0).stdout)
        .expect("JSON")
}

#[test]
fn each_kind_of_obstacle_is_named_here_and_in_the_page() {
    let bench = bench();
    bench.write("precious", b"");
    bench.fuzz("-i in -E 1 --allow-write .").exits(0);
    let status = status(&bench, "");
    let obstacles = &status["obstacles"].as_array().unwrap()[..4];
    let (text, page) =
        (bench.inscio("status").exits(0).stdout, bench.inscio("report --html -").stdout);
    for (kind, why) in [
        ("option", "the option --extended is not given"),
        ("missing-file", "settings.conf is missing"),
        ("checksum", "bytes 0..28 of sample"),
        ("comparison", "bytes 4..8 of sample"),
    ] {
        let obstacle =
            obstacles.iter().find(|it| it["kind"] == kind).unwrap_or_else(|| panic!("{status:#}"));
        assert!(obstacle["why"].as_str().unwrap().contains(why), "{obstacle}");
        assert!(obstacle["blocks_behind"].as_u64() > Some(12) && obstacle["module"] == "obstacles");
        assert!(text.contains(why) && page.contains(why), "no {why} in {text}");
    }
    assert!(!text.contains("register_tm_clones"), "{text}");
    assert!(bench.path("precious").exists());
}

#[test]
fn it_tells_a_running_campaign_from_one_that_was_killed() {
    let bench = bench();
    bench.inscio("status").exits(2).says("inscio-out");
    let mut command = bench.command("-i in -j 1 -V 120", &["@@"]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("its setup is saved", || bench.path("inscio-out/default/setup.json").exists());
    wait_until("it has run", || status(&bench, "--budget 0")["runs"].as_u64() > Some(0));
    let running = status(&bench, "");
    assert!(running["running"] == true && running["edges"].as_u64() > Some(0), "{running}");
    kill(Pid::from_raw(child.id() as i32), Signal::SIGKILL).unwrap();
    let _ = Ran::from(child.wait_with_output().unwrap());
    wait_until("it is seen to be over", || status(&bench, "--budget 0")["running"] == false);
}

#[test]
fn the_verdict_and_the_forecast_come_from_the_campaigns_history() {
    let bench = bench();
    bench.fuzz("-i in -E 1").exits(0);
    assert_eq!(status(&bench, "--budget 0")["verdict"], "starting");
    let with_history = |edges: [u32; 3]| {
        let row =
            |(seconds, edges)| format!("{seconds}, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, {edges}\n");
        let rows: String = [900, 1800, 3600].into_iter().zip(edges).map(row).collect();
        bench.write("inscio-out/default/plot_data", rows.as_bytes());
        bench.inscio("status --budget 0").exits(0).stdout
    };
    let growing = with_history([1000, 1400, 1600]);
    assert!(
        growing
            .contains("growing: new edges: 200 in the last 30:00; another hour may add about 100"),
        "{growing}"
    );
    assert!(with_history([1000, 1400, 1400]).contains("stalled"));
}

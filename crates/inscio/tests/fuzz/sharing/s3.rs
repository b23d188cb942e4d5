//! Nodes that share through S3, on the loopback.

use std::net::TcpListener;

use inscio_testkit::Weed;

use super::*;

const URL: &str = "s3://box/campaign";

fn with_store(mut command: Command, address: &str) -> Command {
    command.envs(Weed::variables(address));
    command
}

fn start(bench: &Bench, name: &str, samples: &str, address: &str) -> Running {
    let options =
        format!("-i {samples} -o {name} -S {name} -F late-{name} --sync {URL} --sync-every 0.5");
    Running::start(
        &mut with_store(bench.blind(&options), address),
        bench.path(&format!("{name}.log")),
    )
}

#[test]
fn nodes_share_through_seaweedfs_though_it_starts_late_and_is_killed() {
    let Some(mut weed) = Weed::new() else { return };
    let (bench, address) = (passwords(), weed.address());
    bench.write("north/crash", CRASH);
    let a = start(&bench, "a", "north", &address);
    wait_until("a fuzzes with no store", || !bench.stat("a/a", "sync_failures").is_empty());
    assert!(
        a.said().contains("cannot reach s3://box/campaign: Connection refused"),
        "{}",
        a.said()
    );
    weed.start();
    wait_until("a has reached the store", || bench.stat("a/a", "sync_rounds") != "0");
    let b = start(&bench, "b", "south", &address);
    wait_until("a has b's input", || bench.holds("a/a/queue", SOUTH, "via:store"));
    wait_until("b has a's crash", || bench.holds("b/b/crashes", CRASH, ""));

    weed.kill();
    bench.write("late-b/input", EAST);
    wait_until("b goes on", || bench.holds("b/b/queue", EAST, ""));
    weed.start();
    wait_until("a has what b found meanwhile", || bench.holds("a/a/queue", EAST, "sync:b"));
    let said = [a.stop(), b.stop()].concat();

    let run = |command| Ran::of(&mut with_store(command, &address));
    for name in ["a", "b", "a"] {
        run(bench.blind(&format!("--catch-up -o {name} -S {name} --sync {URL}"))).exits(0);
    }
    assert_eq!(bench.files("a/a/sync/corpus"), bench.files("b/b/sync/corpus"));
    let listed = run(bench.any(&format!("findings {URL} --json -- ./passwords @@")));
    assert_eq!(rows(listed, &["kind", "status", "confirmed_on"]), ["abort confirmed [a,b]"]);
    run(bench.any("findings s3://box/other")).exits(2).says("holds no campaign");

    let mut wrong = with_store(bench.blind(&format!("-o wrong --sync {URL}")), &address);
    let wrong = Ran::of(wrong.env("AWS_SECRET_ACCESS_KEY", format!("{}!", Weed::SECRET)));
    let wrong = wrong.exits(2).says("403 Forbidden (SignatureDoesNotMatch)").says("Check AWS_");
    assert!(!said.contains(Weed::SECRET) && !wrong.stderr.contains(Weed::SECRET));
    Ran::of(Command::new("grep").args(["-r", Weed::SECRET]).arg(bench.path(""))).exits(1);
}

/// The program would trap if it saw the secret key.
#[test]
fn a_store_that_never_answers_holds_up_neither_the_start_nor_the_stop() {
    let (bench, silent) = (passwords(), TcpListener::bind("127.0.0.1:0").unwrap());
    let node = start(&bench, "a", "north", &silent.local_addr().unwrap().to_string());
    wait_until("it fuzzes", || bench.holds("a/a/queue", b"", "op:"));
    let said = node.stop();
    for text in
        ["has not answered in time", "last round was not completed", "No confirmed findings"]
    {
        assert!(said.contains(text), "{said}");
    }
}

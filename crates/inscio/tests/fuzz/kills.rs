//! Nothing is lost to SIGKILL, to a full disk or to a second campaign.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use inscio_testkit::{program, refuse_namespaces, skip, tool};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{Bench, name_of, wait_until};

fn bench() -> Bench {
    let bench = Bench::new(
        program!("steps.c"),
        &[("a.step", b"abc"), ("b.step", b"!-"), ("c.step", b"!a")],
    );
    fs::create_dir(bench.path("tmp")).expect("a folder");
    bench
}

/// Starts a campaign that has no end.
fn start(bench: &Bench, options: &str) -> Child {
    let mut command = bench.command(&format!("-i in {options}"), &["@@"]);
    command.env("TMPDIR", bench.path("tmp")).stdout(Stdio::null()).stderr(Stdio::null());
    command.spawn().expect("a campaign")
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}

/// What a folder has been seen to hold.
#[derive(Default)]
struct Seen {
    queue: BTreeMap<PathBuf, Vec<u8>>,
    /// The ids in the names of crashes. A shorter input may take a crash's place.
    findings: BTreeSet<String>,
}

impl Seen {
    /// Checks that all that was there still is, numbered without gaps, and takes in what is new.
    #[track_caller]
    fn review(&mut self, bench: &Bench) {
        if !bench.path("inscio-out/default/hangs").is_dir() {
            return assert!(self.queue.is_empty());
        }
        for folder in ["queue", "crashes"] {
            let numbers = bench.saved(folder).into_iter().map(|it| name_of(&it)[3..9].to_owned());
            let numbers = BTreeSet::from_iter(numbers);
            assert!(numbers.iter().cloned().eq((0..numbers.len()).map(|n| format!("{n:06}"))));
        }
        let queue: BTreeMap<_, _> =
            bench.saved("queue").into_iter().zip(bench.contents("queue")).collect();
        for (path, before) in &self.queue {
            // Only a long input is trimmed.
            let is_kept =
                |now: &Vec<u8>| now == before || (96..before.len()).contains(&now.len().max(96));
            assert!(queue.get(path).is_some_and(is_kept), "{} is lost", path.display());
        }
        let id =
            |path: &PathBuf| Some(name_of(path).split_once("finding:")?.1.replace(".step", ""));
        let findings: BTreeSet<_> = bench.saved("crashes").iter().filter_map(id).collect();
        assert!(findings.is_superset(&self.findings), "{findings:?} after {:?}", self.findings);
        *self = Self { queue, findings };
    }

    /// Resumes the campaign, after which the folder must be whole and tidy.
    #[track_caller]
    fn resume(&mut self, bench: &Bench) {
        let ran = bench.fuzz("-i in -E 400 --mode input --no-heap-check").exits(0);
        assert!(!ran.stderr.contains("damaged"), "{ran:#?}");
        self.review(bench);
        let listed = bench.findings("inscio-out").into_iter();
        let confirmed = listed.filter(|[_, status, ..]| status == "confirmed").map(|[id, ..]| id);
        assert_eq!(BTreeSet::from_iter(confirmed), self.findings, "{ran:#?}");
        assert!(!self.findings.is_empty() && bench.saved("crashes").len() == self.findings.len());
        let mut drafts = files_below(&bench.path("inscio-out"));
        drafts.retain(|path| {
            [".draft", ".partial"].iter().any(|it| path.to_string_lossy().contains(it))
        });
        assert_eq!(drafts, Vec::<PathBuf>::new());
    }
}

fn kill_at_random_moments(seed: u64) {
    let (bench, mut random) = (bench(), fastrand::Rng::with_seed(seed));
    for executor in ["auto", "debugger"] {
        let mut seen = Seen::default();
        for round in 0..6 {
            let options = format!("-j 2 --mode input --no-heap-check --executor {executor}");
            let mut campaign = start(&bench, &format!("{options} -s {}", random.u32(..)));
            // Every other kill waits for the busy time when inputs are being saved.
            let goal = (seen.queue.len() + random.usize(1..8)).min(40) * (round % 2);
            let queue = || files_below(&bench.path("inscio-out/default/queue")).len();
            wait_until("the queue grows", || queue() >= goal);
            // This waits for nothing: it picks the moment of the kill.
            std::thread::sleep(Duration::from_micros(random.u64(..150_000)));
            campaign.kill().expect("a kill");
            assert_eq!(campaign.wait().expect("its end").code(), None);
            wait_until("all processes are gone", || bench.processes().is_empty());
            assert_eq!(files_below(&bench.path("tmp")), Vec::<PathBuf>::new());
            seen.review(&bench);
        }
        seen.resume(&bench);
        fs::remove_dir_all(bench.path("inscio-out")).expect("the folder");
    }
}

#[test]
fn a_kill_at_any_moment_loses_nothing_and_leaves_no_process() {
    kill_at_random_moments(1);
}

#[test]
fn nor_does_it_without_namespaces() {
    refuse_namespaces();
    kill_at_random_moments(2);
}

#[test]
fn the_program_ends_even_if_its_keeper_is_killed_too() {
    let bench = bench();
    for has_namespaces in [true, false] {
        if !has_namespaces {
            refuse_namespaces();
        }
        let mut campaign = start(&bench, "-j 1 --mode input");
        wait_until("it runs", || bench.path("inscio-out/default/fuzzer_stats").exists());
        kill(Pid::from_raw(campaign.id() as i32), Signal::SIGSTOP).unwrap();
        for id in bench.processes() {
            if fs::read(format!("/proc/{id}/comm")).is_ok_and(|name| name == b"inscio-keeper\n") {
                let _ = kill(Pid::from_raw(id), Signal::SIGKILL);
            }
        }
        campaign.kill().and_then(|()| campaign.wait()).unwrap();
        wait_until("all processes are gone", || bench.processes().is_empty());
        fs::remove_dir_all(bench.path("inscio-out")).unwrap();
    }
}

#[test]
fn so_does_the_users_command() {
    let bench = Bench::new(program!("two_ways.c", "-DSEALED"), &[("sample", b"twelve bytes")]);
    bench.write("hang", b"touch started; sleep 1000\n");
    fs::set_permissions(bench.path("hang"), PermissionsExt::from_mode(0o755)).unwrap();
    let options = "-i in -j 1 --mode in-place --function sum --post-process ./hang";
    let mut command = bench.command(options, &["@@"]);
    let mut campaign = command.env("TMPDIR", bench.path("")).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the command runs", || bench.path("started").exists());
    campaign.kill().and_then(|()| campaign.wait()).unwrap();
    wait_until("all processes are gone", || bench.processes().is_empty());
}

#[test]
fn a_second_campaign_is_refused_and_touches_nothing() {
    let bench = bench();
    let mut first = start(&bench, "-j 1 --mode input");
    wait_until("it runs", || bench.path("inscio-out/default/setup.json").exists());
    kill(Pid::from_raw(first.id() as i32), Signal::SIGSTOP).unwrap();
    let drafts = [".draft-a", "findings/.partial-a"].map(|it| format!("inscio-out/default/{it}"));
    drafts.iter().for_each(|draft| bench.write(draft, b"being written"));
    let setup = || fs::read(bench.path("inscio-out/default/fuzzer_setup")).unwrap();
    let before = setup();
    symlink("inscio-out", bench.path("alias")).unwrap();
    let second = bench.fuzz("-i in -o alias -E 10");
    first.kill().and_then(|()| first.wait()).unwrap();
    second.exits(2).says("another campaign is using alias");
    assert!(setup() == before && drafts.iter().all(|draft| bench.path(draft).exists()));
    wait_until("all processes are gone", || bench.processes().is_empty());
    Seen::default().resume(&bench);
}

/// A small file system, in namespaces of its own that end with it.
struct Disk(Child);

impl Disk {
    fn mount(at: &Path) -> Option<Self> {
        let script =
            r#"mount -t tmpfs -o size=2m,nr_inodes=600 small "$0" && cd "$0" && echo && read _"#;
        let mut command = Command::new(tool("unshare")?);
        command.args(["--user", "--map-root-user", "--mount", "sh", "-c", script]).arg(at);
        let mut disk = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?);
        let is_ready = disk.0.stdout.as_mut()?.read_exact(&mut [0]).is_ok();
        if !is_ready {
            skip("no tmpfs can be mounted in a user namespace");
        }
        is_ready.then_some(disk)
    }

    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/cwd/{name}", self.0.id()).into()
    }

    /// Leaves room for `spare` pages or, with `of_files`, for as many files.
    fn fill(&self, spare: u64, of_files: bool) {
        fs::create_dir(self.path("filler")).expect("room");
        let name = |number: u64| self.path(&format!("filler/{number}"));
        if of_files {
            let count = (0..1000).take_while(|&number| File::create(name(number)).is_ok()).count();
            (0..spare.min(count as u64)).for_each(|it| fs::remove_file(name(it)).expect("a file"));
        } else {
            let mut file = File::create(name(0)).expect("room");
            let pages = (0..1000).take_while(|_| file.write_all(&[1; 4096]).is_ok()).count();
            file.set_len((pages as u64 - spare) * 4096).expect("a shorter file");
        }
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

#[test]
fn a_full_disk_stops_the_campaign_and_with_room_it_resumes() {
    let bench = bench();
    let Some(disk) = Disk::mount(&bench.path("tmp")) else { return };
    symlink(disk.path("out"), bench.path("inscio-out")).unwrap();
    // The disk runs out at another file each time.
    for (spare, of_files) in
        [(0, false), (5, false), (6, false), (30, false), (2, true), (25, true)]
    {
        fs::create_dir(disk.path("out")).unwrap();
        let mut seen = Seen::default();
        disk.fill(spare, of_files);
        for _ in 0..2 {
            let ran = bench.fuzz("-i in -E 10000000 --mode input --no-heap-check");
            ran.exits(2).says("the disk is full").says("then resume it");
            seen.review(&bench);
        }
        fs::remove_dir_all(disk.path("filler")).unwrap();
        seen.resume(&bench);
        fs::remove_dir_all(disk.path("out")).unwrap();
    }
}

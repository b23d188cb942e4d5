//! The folders that reproduce a finding with no inscio.

use std::ffi::OsStr;
use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use inscio_testkit::{program, tool};

use crate::{Case, POKE, Ran, text_of};

const SEGV: i32 = 128 + 11;
const ABRT: i32 = 128 + 6;

#[test]
fn every_source_gets_its_input_with_the_campaigns_variables_and_folder_but_no_secret() {
    let sources: [(&[&str], &[&str]); 3] =
        [(&[], &["@@"]), (&[], &["-"]), (&["--source", "argv"], &["-a", "@@"])];
    for (options, arguments) in sources {
        let case = Case::new(program!("faults.c"), &[b"HERE 'it' $is\n\n"]);
        fs::write(case.path("marker"), "").unwrap();
        let words: Vec<_> = ["./faults"].iter().chain(arguments).map(OsStr::new).collect();
        let mut fuzz = case.fuzz_command(&[options, &["--env", "MOOD=very bad"]].concat(), &words);
        Ran::of(fuzz.env("API_TOKEN", "hunter2").env("TZ", "Asia/Tokyo")).exits(0);

        let found = case.finding(b"HERE");
        let ran = Ran::of(&mut found.script()).exits(ABRT).says("very bad");
        assert!(!ran.stderr.contains("warning"), "{ran:#?}");
        case.run("replay", &[&found.id]).exits(0).prints("reproduces");
        for file in [found.reproducer.join("reproduce.sh"), case.path("out/default/setup.json")] {
            let text = fs::read_to_string(file).unwrap();
            assert!(text.contains("Asia/Tokyo") && !text.contains("hunter2"), "{text}");
        }
    }
}

#[test]
fn none_changes_the_users_folder_and_one_for_memory_sets_a_limit() {
    let case = Case::new(program!("untidy.c"), &[b"C", b"L"]);
    fs::write(case.path("old"), "as it was").unwrap();
    case.fuzz(
        &["-m", "50", "--mode", "input", "-E", "3000"],
        &["./untidy".as_ref(), "@@".as_ref()],
    );
    let is_untouched =
        || fs::read(case.path("old")).unwrap() == b"as it was" && !case.path("new").exists();
    let crash = case.finding(b"C");
    Ran::of(&mut crash.script()).exits(ABRT);
    let hog = case.run("findings", &["--json"]).json()["out_of_memory"][0]["reproducer"].take();
    let hog = || Command::new(format!("{}/reproduce.sh", hog.as_str().unwrap()));
    Ran::of(&mut hog()).exits(7);
    let (source, sanitized) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/untidy.c"), case.path("sanitized"));
    let mut compile = Command::new("cc");
    compile.args(["-fsanitize=address", source, "-o"]).arg(&sanitized);
    if compile.status().unwrap().success() {
        Ran::of(hog().env("PROGRAM", sanitized)).says("allocation-size-too-big");
    } else {
        inscio_testkit::skip("`cc` has no sanitizers");
    }
    assert!(is_untouched());

    let without_namespaces = || {
        inscio_testkit::refuse_namespaces();
        Ran::of(&mut crash.script()).exits(1).says("IN_FOLDER=1")
    };
    std::thread::scope(|scope| scope.spawn(without_namespaces).join()).unwrap();
    assert!(is_untouched());

    fs::remove_dir_all(case.out()).unwrap();
    case.fuzz(&[], &["./untidy".as_ref(), "--settings=old".as_ref(), "@@".as_ref()]);
    let with_a_copy = || {
        inscio_testkit::refuse_namespaces();
        Ran::of(&mut crash.script()).exits(ABRT).says("IN_FOLDER=1")
    };
    std::thread::scope(|scope| scope.spawn(with_a_copy).join()).unwrap();
    assert!(is_untouched());
    Ran::of(crash.script().env("IN_FOLDER", "1")).exits(ABRT);
    assert!(!is_untouched());
}

#[test]
fn the_hashes_tell_another_build() {
    let case = Case::faults(&[POKE]);
    let found = case.finding(POKE);
    let check = || {
        Ran::of(Command::new("sha256sum").arg("-c").arg(found.reproducer.join("modules.sha256")))
    };
    check().exits(0).prints("faults: OK").prints("libc.so.6: OK");
    Ran::of(&mut found.script()).exits(SEGV);

    let fixed = program!("faults.c", "-DFIXED");
    Ran::of(found.script().env("PROGRAM", fixed.path())).exits(0);
    fs::copy(fixed.path(), case.program.path()).unwrap();
    check().exits(1);
    Ran::of(&mut found.script()).exits(0).says("warning");
}

#[test]
fn a_librarys_finding_needs_no_inscio_either() {
    let case = Case::new(program!("faults.c", "-shared", "-fPIC"), &[POKE]);
    case.fuzz(&["--library", "faults", "--function", "parse"], &[]);
    let found = case.finding(POKE);
    assert!(!fs::read_to_string(found.reproducer.join("reproduce.sh")).unwrap().contains("inscio"));
    Ran::of(&mut found.script()).exits(SEGV);

    case.run("findings", &[&found.id]).exits(0).prints("in wild_write");
    let fixed = program!("faults.c", "-shared", "-fPIC", "-DFIXED");
    case.run("replay", &["--all"]).exits(1);
    case.run("replay", &["--all", "--program", text_of(fixed.path())]).exits(0);
}

#[test]
fn a_network_finding_is_sent_or_served() {
    if tool("python3").is_none() {
        return;
    }
    let input = b"arm\n--next-message--\nboom";
    for (role, transport) in
        [("server", "tcp"), ("server", "udp"), ("client", "tcp"), ("client", "udp")]
    {
        let stream = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = stream.local_addr().unwrap();
        let taken = (stream, UdpSocket::bind(address).unwrap());
        let case = Case::new(program!("peered.c"), &[input]);
        case.fuzz(&[], &["./peered", role, transport, &address.port().to_string()].map(OsStr::new));
        let found = case.finding(input);
        case.run("replay", &[&found.id]).exits(0).prints("reproduces");
        assert_eq!(case.explain(input)["severity"]["class"], "DestAvNearNull");

        // What has the port is not the program, and must not get the input.
        Ran::of(&mut found.script()).exits(2).says("cannot use");
        drop(taken);
        Ran::of(&mut found.script()).exits(SEGV);
    }
}

#[test]
fn hostile_names_stay_text() {
    let odd = "$(touch pwned)`touch pwned`'\"\\\n!touch pwned\n\x1b[2J=";
    let case = Case::new(program!("faults.c", "-DODD_SYMBOL"), &[b"NAME", b"HERE\n"]);
    fs::write(case.path("marker"), "").unwrap();
    let name = [b"./", odd.as_bytes(), b"\xff"].concat();
    fs::copy(case.program.path(), case.program.folder().join(OsStr::from_bytes(&name))).unwrap();
    let options = ["--env", &format!("MOOD={odd}"), "-e", odd];
    case.fuzz(&options, &[OsStr::from_bytes(&name), "@@".as_ref(), odd.as_ref()]);

    for (input, status, shown) in
        [(b"NAME", SEGV, r"in odd\x1b[31m$("), (b"HERE", ABRT, r"  \x1b[2J$(")]
    {
        let found = case.finding(input);
        let runs = [
            case.run("findings", &[]),
            case.run("findings", &[&found.id]).prints(shown),
            case.run("replay", &[&found.id]).prints("reproduces"),
            case.run("minimize", &[&found.id]),
        ];
        for ran in runs.map(|ran| ran.exits(0)) {
            assert!(!ran.stdout.contains('\x1b') && !ran.stderr.contains('\x1b'), "{ran:#?}");
        }
        assert!(!fs::read(found.reproducer.join("reproduce.sh")).unwrap().contains(&0x1b));
        let ran = Ran::of(found.script().current_dir(case.program.folder())).exits(status);
        assert!(!ran.stderr.contains("warning"), "{ran:#?}");
        assert!(status != ABRT || ran.stderr.contains(odd), "{ran:#?}");
        if tool("gdb").is_some() {
            let mut replay = case.inscio();
            replay.current_dir(case.program.folder()).args(["replay", "out", &found.id, "--gdb"]);
            Ran::of(replay.args(["--", "-nx", "-batch"])).exits(0).prints("=> 0x");
        }
    }
    assert!(!case.path("pwned").exists());
}

//! What a program can and cannot change: as we are, as an ordinary user, and without namespaces.

mod common;

use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use inscio_process::{Event, Launcher, Style, Target};
use inscio_testkit::{program, skip, wait_until};

use common::{with_namespaces, without_namespaces};

/// A target that reads its input, and then runs `script` with `$1` set to `argument`.
fn shell(script: &str, argument: impl Into<OsString>) -> Target {
    let script = format!("cat \"$0\" >/dev/null; {script}");
    let command = vec!["sh".into(), "-c".into(), script.into(), "@@".into(), argument.into()];
    Target::new(command, None).expect("a shell")
}

/// A run's standard output, and what it was refused.
fn run(launcher: &mut Launcher, style: Style) -> (String, Option<&'static str>) {
    let mut run = launcher.start(b"input", style).expect("a start");
    while !matches!(run.next_event().expect("an event"), Event::Ended(_)) {}
    (String::from_utf8_lossy(&run.stdout()).into_owned(), run.denial())
}

fn folder_with_file(parent: &Path) -> tempfile::TempDir {
    let folder = tempfile::tempdir_in(parent).expect("a folder");
    fs::write(folder.path().join("kept"), "mine\n").expect("a file");
    folder
}

fn assert_untouched(folder: &Path) {
    assert_eq!(fs::read_to_string(folder.join("kept")).expect("the file"), "mine\n");
    assert_ne!(folder.join("kept").metadata().expect("the file").mode() & 0o777, 0);
    assert_eq!(folder.read_dir().expect("the folder").count(), 1);
}

#[test]
fn changes_to_files_succeed_and_are_gone_in_the_next_run() {
    let script = r#"cd "$1" && cat kept "$0" && ls && echo theirs >> kept && cat kept && chmod 0 kept &&
        rm -f kept && mkdir new && ls && mv "$0" "$0.out" && ls "${0%/*}""#;
    for parent in
        ["/tmp", "/var/tmp", "/dev/shm"].map(Path::new).into_iter().filter(|path| path.exists())
    {
        let folder = folder_with_file(parent);
        let Some(mut launcher) = with_namespaces(&shell(script, folder.path())) else { return };
        for style in [Style::Plain, Style::Instrumented, Style::Plain] {
            assert_eq!(
                run(&mut launcher, style).0,
                "mine\ninputkept\nmine\ntheirs\nnew\ninput.out\n"
            );
            assert!(launcher.files_changed());
            assert_untouched(folder.path());
        }
    }
}

#[test]
fn a_run_that_writes_nothing_needs_no_reset() {
    let mut launcher = Launcher::new(&shell("ls /", "")).unwrap();
    assert!(run(&mut launcher, Style::Plain).0.contains("usr"));
    assert!(!launcher.files_changed());
}

#[test]
fn an_allowed_path_is_really_written() {
    for contain in [with_namespaces, without_namespaces] {
        let (allowed, other) =
            (tempfile::tempdir().unwrap(), folder_with_file(&std::env::temp_dir()));
        let script = format!(r#"echo x >> "$1/log"; rm {}/kept"#, other.path().display());
        let mut target = shell(&script, allowed.path());
        target.writable.push(allowed.path().into());
        let Some(mut launcher) = contain(&target) else { continue };
        run(&mut launcher, Style::Plain);
        run(&mut launcher, Style::Plain);
        assert_eq!(fs::read_to_string(allowed.path().join("log")).unwrap(), "x\nx\n");
        assert_untouched(other.path());
    }
}

#[test]
fn without_namespaces_changes_are_refused_and_noticed() {
    for (script, denial) in [
        (r#"rm -f "$1/kept""#, Some("writing a file")),
        (r#"echo theirs > "$1/kept""#, Some("writing a file")),
        (r#"chmod 0 "$1/kept""#, Some("changing a file")),
        (r#"cp "$1/kept" "$0.out"; chmod 0 "$0.out""#, None),
    ] {
        let folder = folder_with_file(&std::env::temp_dir());
        let Some(mut launcher) = without_namespaces(&shell(script, folder.path())) else { return };
        assert_eq!(run(&mut launcher, Style::Plain).1, denial, "{script}");
        assert_untouched(folder.path());
        let scratch = launcher.input_path().parent().unwrap().to_owned();
        drop(launcher);
        assert!(!scratch.exists());
    }
}

#[test]
fn our_own_servers_are_out_of_reach() {
    let program = program!("caller.c");
    let (tcp, udp) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let path = program.folder().join("socket");
    let unix = UnixListener::bind(&path).unwrap();
    let ports =
        [tcp.local_addr(), udp.local_addr()].map(|address| address.unwrap().port().to_string());
    let command: Vec<OsString> = vec![
        program.path().into(),
        "@@".into(),
        (&ports[0]).into(),
        (&ports[1]).into(),
        path.into(),
    ];
    let target = Target::new(command.clone(), None).unwrap();
    for contain in [with_namespaces, without_namespaces] {
        let Some(mut launcher) = contain(&target) else { continue };
        assert_eq!(run(&mut launcher, Style::Plain).0, "tcp no\nunix no\n");
    }
    udp.set_nonblocking(true).unwrap();
    assert!(udp.recv(&mut [0]).is_err());

    let free = Command::new(&command[0]).args(&command[1..]).output().unwrap();
    assert_eq!(free.stdout, b"tcp yes\nunix yes\n");
    udp.set_nonblocking(false).unwrap();
    assert_eq!(udp.recv(&mut [0]).unwrap(), 1);
    drop(unix);
}

#[test]
fn a_program_inherits_nothing_of_ours() {
    let program = program!("surroundings.c");
    let _inherited = nix::unistd::dup(std::io::stdin()).unwrap();
    let target = Target::new(vec![program.path().into(), "@@".into()], None).unwrap();
    let mut launcher = Launcher::new(&target).unwrap();
    let common = "descriptors 3, changed signals 0, own session 1, core limit 1";
    assert_eq!(run(&mut launcher, Style::Plain).0, format!("{common}, vdso 1, fixed 0, bound 0\n"));
    assert_eq!(
        run(&mut launcher, Style::Instrumented).0,
        format!("{common}, vdso 0, fixed 1, bound 1\n")
    );
}

/// Run by the test below, which ends it while its program is alive.
#[test]
#[ignore = "never ends"]
fn holding_a_program() {
    let Some(mark) = std::env::var_os("MARK") else { return };
    let contain = if std::env::var_os("NO_NAMESPACES").is_some() {
        without_namespaces
    } else {
        with_namespaces
    };
    let Some(mut launcher) = contain(&shell("setsid sleep 1000 & echo started; sleep 1000", mark))
    else {
        return;
    };
    let mut stopped = launcher.stop_at_input(b"").unwrap();
    stopped.detach().unwrap();
    wait_until("the program has printed", || !stopped.stdout().is_empty());
    println!("\nholding {}", launcher.input_path().display());
    // It ends with the test that started it, should that fail.
    let _ = std::io::stdin().read_line(&mut String::new());
}

#[test]
fn nothing_outlives_a_launcher_that_is_killed() {
    for variable in ["NAMESPACES", "NO_NAMESPACES"] {
        let mark = format!("{variable}-{}", std::process::id());
        let marked = || {
            let environments = fs::read_dir("/proc")
                .unwrap()
                .flatten()
                .filter_map(|entry| fs::read(entry.path().join("environ")).ok());
            environments
                .filter(|text| {
                    text.split(|&byte| byte == 0)
                        .any(|line| line == format!("MARK={mark}").as_bytes())
                })
                .count()
        };
        let mut holder = Command::new(std::env::current_exe().unwrap());
        holder
            .args(["--ignored", "--nocapture", "holding_a_program"])
            .env("MARK", &mark)
            .env(variable, "1");
        let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(holder.stdout.take().unwrap()).lines().map_while(Result::ok);
        let input = lines.find_map(|line| line.strip_prefix("holding ").map(PathBuf::from));
        let alive = marked();
        holder.kill().unwrap();
        holder.wait().unwrap();
        let Some(input) = input else { return skip("this containment is not available") };
        assert!(alive >= 3);
        wait_until("its processes are gone", || marked() == 0);
        assert!(!input.parent().unwrap().exists());
    }
}

#[test]
fn all_of_this_holds_for_an_ordinary_user() {
    if nix::unistd::geteuid().is_root() {
        common::assert_pass_as_ordinary_user(&["changes_", "an_allowed_path", "no_reset"], &[], 4);
    }
}

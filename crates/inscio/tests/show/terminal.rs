//! The live view and the progress bars, on a terminal that tmux provides.

use inscio_testkit::{tool, wait_for};

use crate::{Bench, Ran, has};

const FUZZ: &str = "\"$INSCIO\" fuzz -i in -j 1";
/// In the view's first row.
const VIEW: &str = "Ctrl-C stops";

/// A shell on a terminal of 80 by 24, under a tmux server of its own.
struct Terminal(Bench);

impl Terminal {
    fn new(bench: Bench) -> Option<Self> {
        tool("tmux").and(tool("bash"))?;
        let terminal = Self(bench);
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "bash --norc --noediting"]);
        terminal.enter("stty -g > settings");
        Some(terminal)
    }

    fn tmux(&self, words: &[&str]) -> String {
        let mut tmux = self.0.tool("tmux");
        tmux.env("INSCIO", env!("CARGO_BIN_EXE_inscio")).env("PROGRAM", &self.0.command);
        tmux.env("LC_ALL", "C.UTF-8").env("HISTFILE", "").env_remove("NO_COLOR");
        Ran::of(tmux.args(["-S", "socket", "-f", "/dev/null"]).args(words)).stdout
    }

    fn enter(&self, line: &str) {
        self.tmux(&["send-keys", line, "Enter"]);
    }

    fn fuzz(&self, options: &str) {
        self.enter(&format!("{FUZZ} {options} -- \"$PROGRAM\" @@"));
    }

    /// The screen, once `is_ready` holds for it.
    #[track_caller]
    fn until(&self, is_ready: impl Fn(&str) -> bool) -> String {
        wait_for(|| {
            let screen = self.tmux(&["capture-pane", "-p", "-J"]);
            if is_ready(&screen) { Ok(screen) } else { Err(format!("the screen stays:\n{screen}")) }
        })
    }

    #[track_caller]
    fn shows(&self, parts: &[&str]) -> String {
        self.until(|screen| parts.iter().all(|part| screen.contains(part)))
    }

    fn signal(&self, name: &str) {
        let stats = self.0.read("inscio-out/default/fuzzer_stats");
        let line = stats.lines().find(|line| line.starts_with("fuzzer_pid")).expect("a process");
        let pid = line.rsplit(' ').next().and_then(|pid| pid.parse().ok()).expect("its number");
        let signal: nix::sys::signal::Signal = name.parse().expect("a signal");
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), signal).expect("it still runs");
    }

    /// Checks that the shell has the terminal as it was, and that the last command ended so.
    #[track_caller]
    fn is_restored(&self, status: u8) -> String {
        self.until(|screen| !screen.contains(VIEW));
        self.enter("echo \"[$?] $(stty -g | diff - settings | wc -l) changes\"");
        let screen = self.shows(&[&format!("[{status}] 0 changes")]);
        let modes = self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}"]);
        assert_eq!(modes, "0 1 1\n");
        screen
    }

    fn has_colour(&self) -> bool {
        let screen = self.tmux(&["capture-pane", "-p", "-e"]);
        screen.split("\x1b[").skip(1).any(|codes| codes.starts_with("38;"))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn the_view_fits_follows_the_size_and_leaves_the_summary_and_warnings() {
    let Some(terminal) = Terminal::new(Bench::new()) else { return };
    terminal.fuzz("");
    let parts = [
        VIEW,
        "speed",
        "edges",
        "havoc",
        "rank ",
        "1 confirmed",
        "outlook starting",
        "warning: not mutating",
    ];
    terminal.shows(&parts);
    assert!(terminal.has_colour());

    terminal.tmux(&["resize-window", "-x", "30", "-y", "6"]);
    terminal.until(|screen| !screen.contains("speed") && screen.contains("crashes"));
    terminal.tmux(&["resize-window", "-x", "132", "-y", "43"]);
    terminal.until(|screen| screen.lines().any(|row| row.matches('─').count() > 120));
    terminal.shows(&parts);

    terminal.tmux(&["send-keys", "C-c"]);
    has(&terminal.is_restored(0), &["warning: not mutating", "found: ", "1 confirmed finding"]);
}

#[test]
fn the_way_to_the_halting_point_shows_without_colour() {
    let Some(terminal) = Terminal::new(Bench::new()) else { return };
    terminal.enter("export NO_COLOR=1");
    terminal.fuzz("--mode in-place --delta 50");
    terminal.shows(&["%, halts at ", "1 confirmed"]);
    assert!(!terminal.has_colour());
    terminal.signal("SIGTERM");
    has(&terminal.is_restored(0), &["Fuzzed for"]);
}

#[test]
fn a_stop_an_error_and_a_quit_each_give_the_terminal_back() {
    let Some(terminal) = Terminal::new(Bench::new()) else { return };
    terminal.enter("ulimit -c 0");
    terminal.fuzz("--mode input");
    terminal.shows(&[VIEW]);
    terminal.tmux(&["send-keys", "C-z"]);
    terminal.is_restored(147);
    terminal.enter("fg");
    terminal.shows(&[VIEW]);
    terminal.signal("SIGQUIT");
    terminal.is_restored(131);

    terminal.fuzz("--mode input");
    terminal.shows(&[VIEW]);
    // The campaign may add a file while its folder is being emptied.
    wait_for(|| std::fs::remove_dir_all(terminal.0.path("inscio-out")));
    has(&terminal.is_restored(2), &["error: "]);
}

#[test]
fn hostile_names_stay_text_in_the_view_and_after_it() {
    let Some(terminal) = Terminal::new(Bench::hostile()) else { return };
    terminal.tmux(&["resize-window", "-x", "220", "-y", "50"]);
    terminal.fuzz("--mode in-place");
    terminal
        .shows(&[r"inscio <img src=x onerror=alert(1)>\x1b]0;owned", r"onerroralert(1)>\x1b]0;"]);
    terminal.tmux(&["send-keys", "C-c"]);
    has(&terminal.is_restored(0), &[r"\x1b]0;owned\x07"]);
    assert!(!terminal.tmux(&["display", "-p", "#{pane_title}"]).contains("owned"));
}

#[test]
fn a_pipe_and_plain_get_lines() {
    let ran = Bench::hostile().fuzz("-V 3 --mode input --fail-on-finding").exits(1);
    has(&ran.stderr, &["snapshot  ", "crashes 1  stage "]);
    assert!(!(ran.stderr + &ran.stdout).contains(['\x1b', '\r', '\x07']));

    let Some(terminal) = Terminal::new(Bench::new()) else { return };
    terminal.fuzz("--plain --mode input");
    assert!(!terminal.shows(&["crashes 1"]).contains(VIEW));
}

#[test]
fn a_long_cover_has_a_bar_that_leaves_nothing_behind() {
    let bench = Bench::new();
    (0..400).for_each(|number| bench.write(&format!("in/{number}"), "SH1"));
    let Some(terminal) = Terminal::new(bench) else { return };
    terminal.enter("\"$INSCIO\" cover -i in --executor debugger -- ./shown @@");
    terminal.shows(&["/402, ", " left"]);
    let screen = terminal.shows(&["\nwarning: in/bad: the program crashes", "\nmodule  blocks"]);
    assert!(!screen.contains("/402"), "{screen}");
}

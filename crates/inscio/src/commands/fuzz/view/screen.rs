//! Takes over the terminal on standard error, and gives it back however the campaign ends.
//!
//! The terminal is not made raw, so Ctrl-C and Ctrl-Z stay signals.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, panic};

use nix::sys::termios::{self, LocalFlags, SetArg, Termios};
use nix::unistd;
use ratatui::backend::{Backend, TermionBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;
use ratatui::widgets::Widget;
use signal_hook::consts::{SIGQUIT, SIGTSTP};

use super::Scene;

/// A campaign that is over sooner never shows the view.
const FIRST_FRAME_DELAY: Duration = Duration::from_millis(400);
const FRAME_TIME: Duration = Duration::from_millis(250);
/// The alternate screen, no cursor and no wrapping; and the same undone.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &[u8] = b"\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l";
const CLEAR: &[u8] = b"\x1b[2J";

/// Global, since a panic on any thread must give the terminal back before it prints.
static STATE: Mutex<TerminalState> = Mutex::new(TerminalState::Free);

enum TerminalState {
    Free,
    /// With the settings to put back.
    Taken(Termios),
    /// A panic's message is on the screen, and must stay there.
    Over,
}

/// The terminal, taken whenever inscio is its foreground job.
pub struct Screen {
    has_colour: bool,
    /// What the terminal shows.
    shown: Buffer,
    next_at: Instant,
    /// A signal that waits until the terminal is given back, or 0. Unset before the first frame.
    pending: Option<Arc<AtomicUsize>>,
}

impl Screen {
    /// `None` unless standard error is a terminal that can show the view.
    pub fn find() -> Option<Self> {
        let is_able = env::var_os("TERM").is_some_and(|term| !term.is_empty() && term != "dumb");
        (is_able && io::stderr().is_terminal()).then(|| Self {
            has_colour: env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            shown: Buffer::default(),
            next_at: Instant::now() + FIRST_FRAME_DELAY,
            pending: None,
        })
    }

    pub fn is_taken(&self) -> bool {
        matches!(*lock_state(), TerminalState::Taken(_))
    }

    /// Draws `scene` if a frame is due. A terminal that fails is no reason to stop a campaign.
    pub fn show(&mut self, scene: &Scene) {
        if Instant::now() < self.next_at {
            return;
        }
        self.next_at = Instant::now() + FRAME_TIME;
        let signal = self.pending.get_or_insert_with(guard).swap(0, Ordering::Relaxed);
        if signal != 0 {
            give_back(TerminalState::Free);
            let _ = signal_hook::low_level::emulate_default_handler(signal as i32);
        } else if unistd::tcgetpgrp(io::stderr()).is_ok_and(|group| group != unistd::getpgrp()) {
            give_back(TerminalState::Free);
        } else {
            let _ = self.draw(scene);
        }
    }

    fn draw(&mut self, scene: &Scene) -> io::Result<()> {
        let size = terminal_size::terminal_size_of(io::stderr());
        let (width, height) = size.map_or((80, 24), |(width, height)| (width.0, height.0));
        let mut next = Buffer::empty(Rect::new(0, 0, width, height));
        scene.render(next.area, &mut next);
        if !self.has_colour {
            next.content.iter_mut().for_each(|cell| cell.fg = Color::Reset);
        }

        let (mut state, mut bytes) = (lock_state(), Vec::new());
        match *state {
            TerminalState::Over => return Ok(()),
            TerminalState::Taken(_) => {}
            TerminalState::Free => {
                let before = termios::tcgetattr(io::stderr())?;
                let mut silent = before.clone();
                silent.local_flags.remove(LocalFlags::ECHO);
                termios::tcsetattr(io::stderr(), SetArg::TCSANOW, &silent)?;
                *state = TerminalState::Taken(before);
                bytes.extend(ENTER);
                self.shown = Buffer::default();
            }
        }
        if self.shown.area != next.area {
            bytes.extend(CLEAR);
            self.shown = Buffer::empty(next.area);
        }
        TermionBackend::new(&mut bytes).draw(self.shown.diff(&next).into_iter())?;
        self.shown = next;
        io::stderr().write_all(&bytes)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back(TerminalState::Free);
    }
}

/// Makes a panic give the terminal back, and holds back the signals that would not.
fn guard() -> Arc<AtomicUsize> {
    let (report, drawer) = (panic::take_hook(), std::thread::current().id());
    panic::set_hook(Box::new(move |panic| {
        // The thread that draws may hold the lock itself; then unwinding gives the terminal back.
        if std::thread::current().id() != drawer || STATE.try_lock().is_ok() {
            give_back(TerminalState::Over);
        }
        report(panic);
    }));
    let pending = Arc::new(AtomicUsize::new(0));
    for signal in [SIGTSTP, SIGQUIT] {
        let _ = signal_hook::flag::register_usize(signal, pending.clone(), signal as usize);
    }
    pending
}

fn give_back(then: TerminalState) {
    let mut state = lock_state();
    if let TerminalState::Taken(settings) = &*state {
        let _ = io::stderr().write_all(LEAVE);
        // Keys pressed under the view were never shown, so the shell must not get them.
        let _ = termios::tcsetattr(io::stderr(), SetArg::TCSAFLUSH, settings);
    }
    if !matches!(*state, TerminalState::Over) {
        *state = then;
    }
}

fn lock_state() -> MutexGuard<'static, TerminalState> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Read;
    use std::process::{Command, Stdio};
    use std::thread;

    use super::*;

    const ON_A_TERMINAL: &str = "INSCIO_TEST_ON_A_TERMINAL";

    /// It runs itself again, with a terminal as standard error.
    #[test]
    fn a_workers_panic_is_printed_after_the_terminal_is_given_back() {
        if env::var_os(ON_A_TERMINAL).is_some() {
            let mut screen = Screen::find().unwrap();
            screen.next_at = Instant::now();
            screen.show(&Scene::default());
            thread::spawn(|| panic!("on purpose")).join().unwrap_err();
            screen.next_at = Instant::now();
            return screen.show(&Scene::default());
        }
        let terminal = nix::pty::openpty(None, None).unwrap();
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["--nocapture", "--exact", thread::current().name().unwrap()])
            .envs([(ON_A_TERMINAL, "1"), ("TERM", "xterm")])
            .stdout(Stdio::null())
            .stderr(terminal.slave)
            .spawn()
            .unwrap();
        let (mut master, mut bytes) = (File::from(terminal.master), Vec::new());
        // A terminal's end is an error.
        let _ = master.read_to_end(&mut bytes);
        assert!(child.wait().unwrap().success());
        let text = String::from_utf8(bytes).unwrap();
        let (view, after) = text.split_once(str::from_utf8(LEAVE).unwrap()).unwrap();
        assert!(view.contains("stages") && after.contains("on purpose") && !after.contains('\x1b'));
        assert!(termios::tcgetattr(&master).unwrap().local_flags.contains(LocalFlags::ECHO));
    }
}

//! Shows a running campaign on standard error: as a live view on a terminal, else as plain lines.

use std::time::{Duration, Instant};

use inscio_campaign::{Event, Options, Progress};

use super::advice::Adviser;
use super::prospects::Prospects;
use super::view::{Message, Scene, Screen};
use super::{status, summary};
use crate::output;

/// Progress lines pile up in a log, so they come ever more seldom between these two.
const MIN_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// Takes a campaign's events. Dropping it gives the terminal back.
pub struct Display {
    scene: Scene,
    adviser: Adviser,
    prospects: Prospects,
    /// When the last progress line was written, and the pause after it.
    last_line: (Instant, Duration),
    screen: Option<Screen>,
    /// How many of the scene's messages have been written as lines.
    written: usize,
}

impl Display {
    pub fn new(options: &Options, is_plain: bool) -> Self {
        // A folder that cannot be read is the campaign's to report.
        let (earlier, _) = inscio_findings::read_intact(&options.instance()).unwrap_or_default();
        let crashes = earlier.iter().filter(|finding| finding.is_confirmed_crash());
        let program = options.target.program.file_name().unwrap_or_default();
        let scene = Scene {
            program: output::escape(program.as_encoded_bytes()),
            workers: options.workers.get(),
            findings: crashes.map(|finding| output::escape(summary::describe(finding))).collect(),
            ..Scene::default()
        };
        let screen = if is_plain { None } else { Screen::find() };
        let last_line = (Instant::now(), MIN_PAUSE);
        Self {
            scene,
            adviser: Adviser::default(),
            prospects: Prospects::new(options.instance()),
            last_line,
            screen,
            written: 0,
        }
    }

    pub fn take(&mut self, event: Event) {
        match event {
            Event::Progress(progress) => self.show(*progress),
            Event::Note(text) => self.tell(Message::Note(text)),
            Event::Warning(text) => self.tell(Message::Warning(text)),
            Event::Confirmed(finding) => {
                let text = summary::describe(&finding);
                self.scene.findings.extend(finding.kind.is_crash().then(|| output::escape(&text)));
                self.tell(Message::Found(text));
            }
            _ => {}
        }
    }

    fn show(&mut self, progress: Progress) {
        if let Some(warning) = self.adviser.review(&progress, self.scene.workers) {
            self.tell(Message::Warning(warning));
        }
        self.scene.history.record(&progress);
        self.scene.progress = progress;
        let (then, pause) = self.last_line;
        if let Some(screen) = &mut self.screen {
            self.prospects.update(&mut self.scene.outlook, &mut self.scene.obstacles);
            screen.show(&self.scene);
        } else if then.elapsed() >= pause {
            output::log(&status::line(&self.scene.progress, self.scene.history.speed()));
            self.last_line = (Instant::now(), (pause * 3 / 2).min(MAX_PAUSE));
        }
        self.write_messages();
    }

    fn tell(&mut self, message: Message) {
        self.scene.messages.push(message);
        self.write_messages();
    }

    /// Lines written under the view would vanish with it, so they wait until it is gone.
    fn write_messages(&mut self) {
        if !self.screen.as_ref().is_some_and(Screen::is_taken) {
            self.scene.messages[self.written..].iter().for_each(|m| output::log(&m.labelled()));
            self.written = self.scene.messages.len();
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.screen = None;
        self.write_messages();
    }
}

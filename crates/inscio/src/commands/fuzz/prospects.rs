//! What the view shows of `inscio status`: the outlook, and the obstacles.
//!
//! Finding the obstacles runs the whole queue. That is left to another process, and is done ever more seldom.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use inscio_report::Outlook;
use serde::Deserialize;

const OUTLOOK_PAUSE: Duration = Duration::from_secs(5);
/// The first search for obstacles starts after this long.
const FIRST_PAUSE: Duration = Duration::from_secs(30);
/// The pause after one is as long as the campaign has run, and at least so many times as long as it took.
const MIN_PAUSE_FACTOR: u32 = 20;

/// An obstacle, as `inscio status --json` has it. Its text is not escaped.
#[derive(Deserialize)]
pub struct Obstacle {
    pub blocks_behind: usize,
    pub why: String,
}

#[derive(Deserialize)]
struct Answer {
    obstacles: Vec<Obstacle>,
    complete: bool,
}

/// Keeps the outlook and the obstacles of one instance up to date.
pub struct Prospects {
    instance: PathBuf,
    started: Instant,
    next_outlook: Instant,
    next_search: Instant,
    search: Option<Search>,
}

/// A run of `inscio status`, which ends when this is dropped.
struct Search {
    process: Child,
    answer: File,
    started: Instant,
}

impl Prospects {
    pub fn new(instance: PathBuf) -> Self {
        let started = Instant::now();
        Self {
            instance,
            started,
            next_outlook: started,
            next_search: started + FIRST_PAUSE,
            search: None,
        }
    }

    /// Puts in what is new. What fails is only not shown: `inscio status` says why.
    pub fn update(&mut self, outlook: &mut Outlook, obstacles: &mut Vec<Obstacle>) {
        let now = Instant::now();
        if now >= self.next_outlook {
            (*outlook, self.next_outlook) = (Outlook::of(&self.instance), now + OUTLOOK_PAUSE);
        }
        if let Some(mut search) =
            self.search.take_if(|it| !matches!(it.process.try_wait(), Ok(None)))
        {
            let pause = self.started.elapsed().max(MIN_PAUSE_FACTOR * search.started.elapsed());
            (*obstacles, self.next_search) = (search.obstacles().unwrap_or_default(), now + pause);
        } else if self.search.is_none() && now >= self.next_search {
            (self.search, self.next_search) =
                (Search::start(&self.instance).ok(), now + FIRST_PAUSE);
        }
    }
}

impl Search {
    fn start(instance: &Path) -> std::io::Result<Self> {
        let (answer, mut command) = (tempfile::tempfile()?, Command::new("/proc/self/exe"));
        command.arg0("inscio").args(["status", "--json", "--"]).arg(instance);
        command.stdin(Stdio::null()).stdout(answer.try_clone()?).stderr(Stdio::null());
        Ok(Self { process: command.spawn()?, answer, started: Instant::now() })
    }

    fn obstacles(&mut self) -> anyhow::Result<Vec<Obstacle>> {
        std::io::Seek::rewind(&mut self.answer)?;
        let answer: Answer = serde_json::from_reader(std::io::BufReader::new(&self.answer))?;
        // The view has no room to say that the campaign may have passed some.
        Ok(if answer.complete { answer.obstacles } else { Vec::new() })
    }
}

impl Drop for Search {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

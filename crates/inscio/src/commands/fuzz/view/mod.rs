//! The live view of a campaign.
//!
//! A [`Scene`] holds all that is shown. Each frame draws the whole of it anew, one panel at a time,
//! and the [`Screen`] sends the terminal what differs from the frame before.

mod panels;
mod screen;

use inscio_campaign::Progress;
use inscio_report::Outlook;
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::widgets::{Paragraph, Widget, Wrap};

pub use self::screen::Screen;
use super::history::History;
use super::prospects::Obstacle;
use super::status;
use crate::output;

/// A terminal with fewer columns or rows gets only the counts.
const MIN_WIDTH: u16 = 60;
const MIN_HEIGHT: u16 = 18;
const MEMORY_ROWS: u16 = 4;
const MIN_PLOT_ROWS: u16 = 4;
const MIN_LIST_ROWS: u16 = 10;
const ROWS_PER_OBSTACLE: u16 = 5;

/// All that the view shows.
#[derive(Default)]
pub struct Scene {
    /// The program's name, escaped.
    pub program: String,
    pub workers: usize,
    pub progress: Progress,
    pub history: History,
    /// The confirmed crashes, escaped, the oldest first.
    pub findings: Vec<String>,
    pub outlook: Outlook,
    pub obstacles: Vec<Obstacle>,
    pub messages: Vec<Message>,
}

/// A line or two for the user, not escaped.
pub enum Message {
    Note(String),
    Warning(String),
    Found(String),
}

impl Message {
    /// Its text behind its label, escaped.
    pub fn labelled(&self) -> String {
        match self {
            Self::Note(text) => output::labelled("note", text),
            Self::Warning(text) => output::labelled("warning", text),
            Self::Found(text) => output::labelled("found", text),
        }
    }
}

impl Widget for &Scene {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        if area.width < MIN_WIDTH || area.height < MIN_HEIGHT {
            let line = status::line(&self.progress, self.history.speed());
            return Paragraph::new(line).wrap(Wrap { trim: true }).render(area, buffer);
        }
        // The outlook has a title, and on a larger terminal more of the obstacles.
        let for_outlook =
            1 + (self.obstacles.len() as u16).min((area.height - MIN_HEIGHT) / ROWS_PER_OBSTACLE);
        let rows = area.height - 2 - for_outlook;
        let messages = panels::message_lines(self, area.width);
        // Warnings push the plots back, but never the stages.
        let for_messages = (messages.len() as u16 + 1).clamp(3, rows / 4 + 1);
        let for_stages = self.progress.stages.len() as u16 + 1;
        // The findings lie below the memory panel, and have a title, their counts and a spare row.
        let for_findings = MEMORY_ROWS + 3 + self.findings.len() as u16;
        let for_plots = (rows / 4).max(MIN_PLOT_ROWS);
        let wanted = for_stages.max(for_findings).max(MIN_LIST_ROWS);
        let for_lists = wanted.min(rows - for_messages - for_plots);
        let [head, counts, plots, lists, outlook, foot] = area.layout(&Layout::vertical([
            Length(1),
            Length(1),
            Fill(1),
            Length(for_lists),
            Length(for_outlook),
            Length(for_messages),
        ]));
        let columns = Layout::horizontal([Fill(2), Fill(3)]).spacing(2);
        let [speed, coverage] = plots.layout(&columns);
        let [stages, right] = lists.layout(&columns);
        let [memory, findings] = right.layout(&Layout::vertical([Length(MEMORY_ROWS), Fill(1)]));

        panels::head(self, head, buffer);
        panels::counts(&self.progress, counts, buffer);
        panels::speed(&self.history, speed, buffer);
        panels::coverage(self, coverage, buffer);
        panels::stages(&self.progress, stages, buffer);
        panels::memory(&self.progress, memory, buffer);
        panels::findings(self, findings, buffer);
        panels::outlook(self, outlook, buffer);
        panels::messages(messages, foot, buffer);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use inscio_campaign::{Focus, Halting, StageYield};

    use super::*;

    fn busy(stages: u64) -> Scene {
        let mut scene = Scene { program: "viewer".into(), workers: 2, ..Scene::default() };
        let progress = &mut scene.progress;
        progress.stages.extend((0..stages).map(|finds| {
            let mut stage = StageYield::default();
            (stage.name, stage.finds) = (format!("stage{finds}").leak(), finds);
            stage
        }));
        let function = "draw\x1b[2J".into();
        progress.focus = Some(Focus { function, rank: Some((2, 9)), places: (1, 4) });
        progress.halting = Some(Halting { total: 1000, sample: 100, best: 101, goal: 104 });
        for second in 0..50 {
            (progress.elapsed, progress.runs) = (Duration::from_secs(second), second * 700);
            scene.history.record(progress);
        }
        scene.findings.extend((0..40).map(|number| format!("abort at place{number}")));
        scene.obstacles.push(Obstacle { blocks_behind: 70, why: "the option -x\x07".into() });
        scene.messages.push(Message::Warning("too slow\nUse smaller samples.".into()));
        scene.messages.extend((0..9).map(|_| Message::Note("a fact".into())));
        scene
    }

    fn drawn(scene: &Scene, width: u16, height: u16) -> String {
        let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
        scene.render(buffer.area, &mut buffer);
        buffer.content.iter().map(|cell| cell.symbol()).collect()
    }

    #[test]
    fn a_busy_campaign_fits_80_by_24() {
        let text = drawn(&busy(8), 80, 24);
        let parts = [
            "700/s",
            "stage0",
            "stage7",
            r"draw\x1b[2J",
            "2 of 9",
            "10.40%",
            "place39",
            r"-x\x07",
            "Use small",
        ];
        parts.iter().for_each(|part| assert!(text.contains(part), "no {part} in {text}"));
    }

    #[test]
    fn of_too_many_stages_those_that_found_least_are_left_out() {
        let text = drawn(&busy(30), 80, 24);
        assert!(text.contains("stage29") && !text.contains("stage0") && text.contains(" more"));
        assert!(drawn(&busy(30), 80, 66).contains("stage0"));
    }

    #[test]
    fn every_size_shows_the_speed() {
        for (scene, speed) in [(busy(12), "700/s"), (Scene::default(), "0/s")] {
            for width in [0, 1, 30, 59, 60, 61, 300] {
                for height in (0..30).chain([120]) {
                    let text = drawn(&scene, width, height);
                    assert!(text.contains(speed) || width < 30 || height < 2, "{width}x{height}");
                }
            }
        }
    }
}

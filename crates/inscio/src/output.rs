//! Results for standard output, messages for standard error, and text made safe for both.
//!
//! Names, symbols and output of the tested program are untrusted. Tables and messages escape what
//! they are given; text for [`print`] and [`log`] must have been through [`escape`] or [`quote`].

use std::io::{self, BufWriter, Write};

use anyhow::Context;
pub use inscio_triage::text::{escape, quote};
use serde::Serialize;

/// Writes `text` to standard output as it is.
pub fn print(text: &str) -> anyhow::Result<()> {
    to_stdout(|stdout| stdout.write_all(text.as_bytes()))
}

/// Writes `value` to standard output as JSON, on one line.
pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    to_stdout(|stdout| {
        serde_json::to_writer(&mut *stdout, value)?;
        writeln!(stdout)
    })
}

fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        // The reader has all that it wants, as in `inscio rank … | head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic when that is closed.
pub fn log(line: &str) {
    crate::bar::above(|| _ = io::stderr().write_all(format!("{line}\n").as_bytes()));
}

/// Writes a note to standard error.
pub fn note(message: &str) {
    log(&labelled("note", message));
}

/// Writes a warning to standard error.
pub fn warn(message: &str) {
    log(&labelled("warning", message));
}

/// `message` behind `label`, escaped, with its later lines indented.
pub fn labelled(label: &str, message: &str) -> String {
    let lines: Vec<_> = message.split('\n').map(|line| escape(line.trim_start())).collect();
    format!("{label}: {}", lines.join("\n  "))
}

/// Text in aligned columns.
pub struct Table {
    rows: Vec<Vec<String>>,
    right_aligned: Vec<bool>,
}

impl Table {
    /// A table with these headings. One that starts with `>` has its column aligned to the right.
    pub fn new(headings: &[&str]) -> Self {
        Self {
            rows: vec![headings.iter().map(|h| h.trim_start_matches('>').to_owned()).collect()],
            right_aligned: headings.iter().map(|heading| heading.starts_with('>')).collect(),
        }
    }

    /// Adds a row, escaping its cells.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        self.rows.push(cells.into_iter().map(escape).collect());
    }

    /// The headings and the rows, a line each.
    pub fn render(&self) -> String {
        let width = |column: usize| {
            let cells = self.rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..self.right_aligned.len()).map(width).collect();
        let mut text = String::new();
        for row in &self.rows {
            for ((cell, width), &right) in row.iter().zip(&widths).zip(&self.right_aligned) {
                let padding = " ".repeat(width - cell.chars().count());
                text.extend(if right { [&padding, cell, "  "] } else { [cell, &padding, "  "] });
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        text
    }

    /// Writes it to standard output.
    pub fn print(&self) -> anyhow::Result<()> {
        print(&self.render())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up() {
        let mut table = Table::new(&["name", ">size", "note"]);
        table.row(["a\tb", "7", ""]);
        table.row(["longer", "12345", "x"]);
        assert_eq!(table.render(), "name     size  note\na\\tb        7\nlonger  12345  x\n");
    }

    #[test]
    fn later_lines_of_a_message_are_indented() {
        assert_eq!(labelled("error", "what\nwhy\x07"), "error: what\n  why\\x07");
    }
}

//! Bytes in hex, and the sample coloured by the functions that read it.

use std::cmp::Reverse;

use inscio_triage::text::escape;
use maud::{Markup, html};

use crate::survey::{Reader, Survey};
use crate::units::counted;

pub(super) const BYTES_IN_A_ROW: usize = 16;
const MAX_BYTES: usize = 2048;
/// The style sheet has as many.
const COLOURS: usize = 8;
const MAX_NAMED: usize = 6;
const MAX_NAME_LENGTH: usize = 60;

pub(super) fn section(survey: &Survey) -> Markup {
    let Some(sample) = &survey.sample else {
        return html! { p { "No sample could be traced. That takes the snapshot executor." } };
    };
    let shown = &sample.bytes[..sample.bytes.len().min(MAX_BYTES)];
    let coloured = coloured(&sample.readers, shown.len());
    let style = |offset| {
        let readers: Vec<_> = sample.readers.iter().filter(|reader| reader.reads(offset)).collect();
        let reading = coloured.iter().enumerate().filter(|(_, reader)| reader.reads(offset));
        let classes: Vec<_> = reading.map(|(colour, _)| format!("r{colour}")).collect();
        let other = if readers.is_empty() { "unread" } else { "other" };
        let class = if classes.is_empty() { other.into() } else { classes.join(" ") };
        (Some(class), Some(format!("byte {offset}: {}", names(&readers))))
    };
    html! {
        p {
            "The sample " code { (escape(&sample.label)) } " has " (counted(sample.bytes.len(), "byte"))
            @if shown.len() < sample.bytes.len() { ", of which the first " (shown.len()) " are shown" }
            ". A byte has the colour of its most selective reader. Point at a function to see all that "
            "it reads, or at a byte for its readers. The C library's functions are left out."
            @if sample.is_cut { " The run was too long to follow to its end (--trace-limit), so later readers are missing." }
        }
        div.readers {
            (dump(shown, 0, style))
            ul.legend {
                @for (colour, reader) in coloured.iter().enumerate() {
                    li id={ "reader" (colour) } tabindex="0" title=(escape(reader.location.to_string())) {
                        span class={ "swatch r" (colour) } {} code { (escape(&reader.label)) }
                        span.hint { (counted(reader.count() as usize, "byte")) }
                    }
                }
                @if sample.readers.len() > coloured.len() {
                    li { span.swatch.other {} (counted(sample.readers.len() - coloured.len(), "other function")) }
                }
                li { span.swatch {} span.hint { "not read" } }
            }
        }
    }
}

/// `bytes` from `start` on. `style` gives the classes and the tooltip of the byte at an offset.
pub(super) fn dump(
    bytes: &[u8],
    start: usize,
    style: impl Fn(usize) -> (Option<String>, Option<String>),
) -> Markup {
    let rows = bytes.chunks(BYTES_IN_A_ROW).enumerate().skip(start / BYTES_IN_A_ROW);
    html! {
        pre.hex {
            @for (number, row) in rows {
                @let styles: Vec<_> = (0..row.len()).map(|column| style(number * BYTES_IN_A_ROW + column)).collect();
                span.line {
                    span.hint { (format!("{:04x} ", number * BYTES_IN_A_ROW)) }
                    @for (byte, (class, title)) in row.iter().zip(&styles) {
                        b class=[class] title=[title] { (format!("{byte:02x}")) }
                    }
                    @for _ in row.len()..BYTES_IN_A_ROW { b { "  " } }
                    " "
                    @for (&byte, (class, _)) in row.iter().zip(&styles) {
                        i class=[class] { (if matches!(byte, b' '..=b'~') { byte as char } else { '·' }) }
                    }
                }
            }
        }
    }
}

/// The readers that are the most selective for the most bytes, in their order.
fn coloured(readers: &[Reader], length: usize) -> Vec<&Reader> {
    let mut wins: Vec<_> = (0..readers.len()).map(|index| (0, index)).collect();
    for offset in 0..length {
        if let Some(first) = readers.iter().position(|reader| reader.reads(offset)) {
            wins[first].0 += 1;
        }
    }
    wins.sort_by_key(|&won| Reverse(won));
    wins.truncate(COLOURS);
    wins.sort_by_key(|&(_, index)| index);
    wins.into_iter().map(|(_, index)| &readers[index]).collect()
}

fn names(readers: &[&Reader]) -> String {
    let name =
        |reader: &&Reader| escape(reader.label.chars().take(MAX_NAME_LENGTH).collect::<String>());
    let mut names: Vec<_> = readers.iter().take(MAX_NAMED).map(name).collect();
    if readers.len() > MAX_NAMED {
        names.push(format!("and {} more", readers.len() - MAX_NAMED));
    }
    if names.is_empty() { "not read".into() } else { names.join(", ") }
}

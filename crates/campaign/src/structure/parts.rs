//! The parts of a text: its tokens, what its brackets and tags enclose, the items of its lists, and its lines.
//!
//! No language is known. Which pairs of signs nest is learnt from inputs that the program accepts. A part's *context* is the
//! tokens on both its sides, and parts that were seen in one context can usually stand for each other.

use std::hash::BuildHasher;
use std::ops::Range;

use rustc_hash::FxBuildHasher;

use crate::mutator::is_word_byte;

/// The signs that may nest.
const PAIRS: [[u8; 2]; 4] = [*b"()", *b"[]", *b"{}", *b"<>"];
/// A text has at most one part in this many of bytes that are neither printed nor white space.
const CONTROL_SHARE: usize = 16;
/// Text between binary data comes in runs of this many bytes or more, which make up one part in so many of the file.
const MIN_TEXT_RUN: usize = 32;
const MIN_TEXT_SHARE: usize = 8;
/// No more of a text is taken apart.
const MAX_LENGTH: usize = 64 << 10;
const MAX_QUOTATION: usize = 1024;
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Word,
    Number,
    Quoted,
    /// Signs in a row that do not nest, such as an operator.
    Sign,
    /// A pair of brackets with all between them.
    Group,
    /// A word, number, quotation or group, with the groups and the `.word` that follow it, such as a call.
    Term,
    /// What lies between two commas or semicolons, or one of them and a bracket or a line's end.
    Item,
    /// From a tag such as `<a>` to the one that closes it.
    Element,
    /// A line without its indentation and its end, with the lines that are indented below it.
    Line,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    pub range: Range<usize>,
    pub kind: Kind,
    /// Hashes of the tokens before and after it. All names are alike in them, and so are all numbers.
    pub context: [u32; 2],
}

pub(crate) fn is_text(bytes: &[u8]) -> bool {
    let start = &bytes[..bytes.len().min(MAX_LENGTH)];
    let is_control =
        |byte: &&u8| !byte.is_ascii_graphic() && !byte.is_ascii_whitespace() && byte.is_ascii();
    let is_broken = start.utf8_chunks().map(|chunk| chunk.invalid().len()).sum::<usize>();
    !bytes.is_empty()
        && start.iter().filter(is_control).count() + is_broken <= start.len() / CONTROL_SHARE
}

/// For a file that has text between binary data, as PDF does: its start, with spaces for that data.
pub(crate) fn text_within(bytes: &[u8]) -> Option<Vec<u8>> {
    let is_printed = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let (mut text, mut length) = (bytes[..bytes.len().min(MAX_LENGTH)].to_vec(), 0);
    for run in text.chunk_by_mut(|a, b| is_printed(a) == is_printed(b)) {
        if run.len() >= MIN_TEXT_RUN && is_printed(&run[0]) {
            length += run.len();
        } else {
            run.fill(b' ');
        }
    }
    (length > text.len() / MIN_TEXT_SHARE).then_some(text)
}

/// Which pairs of signs nest in a program's inputs.
#[derive(Default)]
pub(crate) struct Nesting {
    /// For each of [`PAIRS`], in how many more accepted inputs it was balanced than not.
    votes: [i32; PAIRS.len()],
}

impl Nesting {
    /// Takes note of a text that the program accepts.
    pub fn learn(&mut self, text: &[u8]) {
        // The start of a longer one is not balanced.
        if text.len() > MAX_LENGTH {
            return;
        }
        let signs = Vec::from_iter(
            tokens(text)
                .into_iter()
                .filter(|it| it.kind == Kind::Sign)
                .map(|it| text[it.range.start]),
        );
        for (vote, [open, close]) in self.votes.iter_mut().zip(PAIRS) {
            let step = |depth: usize, &sign: &u8| {
                (depth + usize::from(sign == open)).checked_sub(usize::from(sign == close))
            };
            if signs.contains(&open) || signs.contains(&close) {
                *vote += if signs.iter().try_fold(0, step) == Some(0) { 1 } else { -1 };
            }
        }
    }

    /// The sign that closes `open`, if that nests. With nothing known, all do but for `<`, which is an operator too.
    fn closer_of(&self, open: u8) -> Option<u8> {
        let pair = PAIRS.iter().zip(self.votes).find(|([it, _], _)| *it == open);
        pair.filter(|&(_, votes)| votes >= i32::from(open == b'<')).map(|([_, close], _)| *close)
    }

    /// All parts of `text`, in no order.
    pub fn parts(&self, text: &[u8]) -> Vec<Part> {
        let text = &text[..text.len().min(MAX_LENGTH)];
        let mut splitter =
            Splitter { text, tokens: tokens(text), closers: Vec::new(), parts: Vec::new() };
        splitter.pair_brackets(self);
        splitter.add_sequence(0..splitter.tokens.len(), 0);
        splitter.add_elements();
        splitter.parts
    }
}

/// A sign is one token, and so is a line's end. Other white space is none.
#[derive(Clone)]
struct Token {
    range: Range<usize>,
    kind: Kind,
}

fn tokens(text: &[u8]) -> Vec<Token> {
    let (mut tokens, mut start) = (Vec::new(), 0);
    while let Some(&first) = text.get(start) {
        let rest = &text[start + 1..];
        let word = |is_part: &dyn Fn(u8) -> bool| {
            1 + rest.iter().take_while(|&&byte| is_part(byte)).count()
        };
        let (kind, length) = match first {
            b'0'..=b'9' => (Kind::Number, word(&|byte| is_word_byte(byte) || byte == b'.')),
            _ if is_word_byte(first) || !first.is_ascii() => {
                (Kind::Word, word(&|byte| is_word_byte(byte) || !byte.is_ascii()))
            }
            b'"' | b'\'' | b'`' if let Some(length) = quotation(first, rest) => {
                (Kind::Quoted, length)
            }
            _ => (Kind::Sign, 1),
        };
        if !matches!(first, b' ' | b'\t' | b'\r') {
            tokens.push(Token { range: start..start + length, kind });
        }
        start += length;
    }
    tokens
}

/// The length of the quotation that starts with `quote` before `rest`, if it ends on its line.
fn quotation(quote: u8, rest: &[u8]) -> Option<usize> {
    let mut is_escaped = false;
    let is_end = |&byte: &u8| {
        byte == b'\n'
            || !std::mem::replace(&mut is_escaped, false) && {
                is_escaped = byte == b'\\';
                byte == quote
            }
    };
    rest.iter()
        .take(MAX_QUOTATION)
        .position(is_end)
        .filter(|&end| rest[end] == quote)
        .map(|end| end + 2)
}

/// Ranges in it are of tokens.
struct Splitter<'a> {
    text: &'a [u8],
    tokens: Vec<Token>,
    /// For each token, the one that closes it, or else itself.
    closers: Vec<usize>,
    parts: Vec<Part>,
}

impl Splitter<'_> {
    fn bytes(&self, token: usize) -> &[u8] {
        self.tokens.get(token).map_or(&[], |it| &self.text[it.range.clone()])
    }

    fn pair_brackets(&mut self, nesting: &Nesting) {
        self.closers = Vec::from_iter(0..self.tokens.len());
        let mut open = Vec::<(usize, u8)>::new();
        for at in 0..self.tokens.len() {
            let &[sign] = self.bytes(at) else { continue };
            if let Some(closer) = nesting.closer_of(sign) {
                open.push((at, closer));
            } else if let Some(depth) =
                open.iter().rev().take(MAX_DEPTH).position(|&(_, closer)| closer == sign)
            {
                let (opener, _) = open.split_off(open.len() - 1 - depth)[0];
                self.closers[opener] = at;
            }
        }
    }

    fn add(&mut self, tokens: Range<usize>, kind: Kind) {
        let class = |token: usize| match self.tokens.get(token).map(|it| it.kind) {
            Some(Kind::Sign) | None => FxBuildHasher.hash_one(self.bytes(token)) as u32,
            Some(kind) => kind as u32,
        };
        if !tokens.is_empty() {
            let range =
                self.tokens[tokens.start].range.start..self.tokens[tokens.end - 1].range.end;
            let context = [class(tokens.start.wrapping_sub(1)), class(tokens.end)];
            self.parts.push(Part { range, kind, context });
        }
    }

    /// Adds the parts of `tokens`, which no bracket of theirs leaves.
    fn add_sequence(&mut self, tokens: Range<usize>, depth: usize) {
        let starts =
            std::iter::successors(Some(tokens.start), |&at| Some(self.closers.get(at)? + 1));
        let starts = Vec::from_iter(starts.take_while(|&at| at < tokens.end));
        let (mut item, mut covered) = (tokens.start, tokens.start);
        for &at in &starts {
            let (closer, kind) = (self.closers[at], self.tokens[at].kind);
            if closer > at {
                self.add(at..closer + 1, Kind::Group);
                (depth < MAX_DEPTH).then(|| self.add_sequence(at + 1..closer, depth + 1));
            } else if matches!(self.bytes(at), b"," | b";" | b"\n") {
                self.add(item..at, Kind::Item);
                item = at + 1;
                continue;
            } else if kind != Kind::Sign {
                self.add(at..at + 1, kind);
            }
            if at >= covered {
                let is_operator = kind == Kind::Sign && closer == at;
                covered = if is_operator {
                    self.end_of_operator(at, tokens.end)
                } else {
                    self.end_of_term(at, tokens.end)
                };
                self.add(at..covered, if is_operator { Kind::Sign } else { Kind::Term });
            }
        }
        self.add(item..tokens.end, Kind::Item);
        self.add_lines(&starts, tokens.end, depth);
    }

    fn touches_next(&self, token: usize) -> bool {
        self.tokens
            .get(token + 1)
            .is_some_and(|next| next.range.start == self.tokens[token].range.end)
    }

    fn end_of_operator(&self, first: usize, end: usize) -> usize {
        let is_operator = |at: usize| {
            self.tokens[at].kind == Kind::Sign
                && self.closers[at] == at
                && !matches!(self.bytes(at), b"," | b";" | b"\n")
        };
        (first + 1..end).find(|&at| !self.touches_next(at - 1) || !is_operator(at)).unwrap_or(end)
    }

    fn end_of_term(&self, first: usize, end: usize) -> usize {
        let mut next = self.closers[first] + 1;
        while next < end && self.touches_next(next - 1) {
            if self.closers[next] > next || self.tokens[next].kind == Kind::Quoted {
                next = self.closers[next] + 1;
            } else if self.bytes(next) == b"."
                && next + 1 < end
                && self.tokens[next + 1].kind == Kind::Word
            {
                next += 2;
            } else {
                break;
            }
        }
        next
    }

    /// Adds the lines of a sequence whose outermost tokens are `starts`. Within brackets there are none unless a line ends there.
    fn add_lines(&mut self, starts: &[usize], end: usize, depth: usize) {
        let lines = starts
            .split(|&at| self.bytes(at) == b"\n")
            .filter_map(|it| Some(*it.first()?..self.closers[*it.last()?] + 1));
        let lines = Vec::from_iter(
            lines.map(|it| (indentation(self.text, self.tokens[it.start].range.start).len(), it)),
        );
        if depth > 0 && !starts.iter().any(|&at| self.bytes(at) == b"\n") {
            return;
        }
        for (index, (indent, line)) in lines.iter().enumerate() {
            let below = lines[index + 1..].iter().take_while(|(other, _)| other > indent);
            self.add(
                line.start..below.last().map_or(line.end, |(_, last)| last.end).min(end),
                Kind::Line,
            );
        }
    }

    fn add_elements(&mut self) {
        let mut open = Vec::<usize>::new();
        for at in 0..self.tokens.len() {
            let closer = self.closers[at];
            if self.bytes(at) != b"<" || closer == at {
                continue;
            } else if self.bytes(at + 1) == b"/" {
                let depth = open
                    .iter()
                    .rev()
                    .take(MAX_DEPTH)
                    .position(|&it| self.bytes(it + 1) == self.bytes(at + 2));
                let opener = depth.map(|depth| open.split_off(open.len() - 1 - depth)[0]);
                opener.into_iter().for_each(|opener| self.add(opener..closer + 1, Kind::Element));
            } else if self.tokens[at + 1].kind == Kind::Word && self.bytes(closer - 1) != b"/" {
                open.push(at);
            } else {
                self.add(at..closer + 1, Kind::Element);
            }
        }
    }
}

/// The white space that starts the line in which the offset `at` lies.
pub(crate) fn indentation(text: &[u8], at: usize) -> &[u8] {
    let line = &text[memchr::memrchr(b'\n', &text[..at]).map_or(0, |end| end + 1)..];
    &line[..line.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count()]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn of_kind(text: &str, kind: Kind) -> Vec<&str> {
        let mut nesting = Nesting::default();
        nesting.learn(text.as_bytes());
        let mut parts =
            Vec::from_iter(nesting.parts(text.as_bytes()).into_iter().filter(|it| it.kind == kind));
        parts.sort_by_key(|it| (it.range.start, it.range.end));
        parts.into_iter().map(|it| &text[it.range]).collect()
    }

    #[test]
    fn code_has_terms_items_and_indented_lines() {
        let text = "if a <= 2:\n  f(x, \")\").y\ng[1]\n";
        assert_eq!(
            of_kind(text, Kind::Line),
            ["if a <= 2:\n  f(x, \")\").y", "f(x, \")\").y", "g[1]"]
        );
        assert_eq!(of_kind(text, Kind::Group), ["(x, \")\")", "[1]"]);
        assert!(of_kind(text, Kind::Term).contains(&"f(x, \")\").y"));
        assert!(of_kind(text, Kind::Item).contains(&"\")\""));
        assert!(of_kind(text, Kind::Sign).contains(&"<="));
    }

    #[test]
    fn angle_brackets_nest_only_where_they_are_balanced() {
        assert_eq!(
            of_kind("<a><b x='>'/>t</a>", Kind::Element),
            ["<a><b x='>'/>t</a>", "<b x='>'/>"]
        );
        assert!(of_kind("a < b; c > d; e > f", Kind::Group).is_empty());
    }

    #[test]
    fn text_between_binary_data_is_found_in_its_place() {
        let (text, data) =
            (&b"<</Type /Page /MediaBox [0 0 612 792]>>"[..], b"\x9c(\x01ab\xff".repeat(9));
        let blank = vec![b' '; data.len()];
        assert_eq!(
            text_within(&[&data, text, &data].concat()),
            Some([&blank, text, &blank].concat())
        );
        assert_eq!(text_within(&[&data.repeat(9), text].concat()), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 256,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_parts_of_any_text_lie_within_it_and_groups_are_closed(text in r#"[ab1 .,;/\n"\\()<>\[\]{}]{0,60}"#) {
            let (mut nesting, text) = (Nesting::default(), text.as_bytes());
            nesting.learn(b"<>");
            for Part { range, kind, .. } in nesting.parts(text) {
                prop_assert!(!range.is_empty() && range.end <= text.len());
                prop_assert!(kind != Kind::Group || PAIRS.contains(&[text[range.start], text[range.end - 1]]));
            }
        }
    }
}

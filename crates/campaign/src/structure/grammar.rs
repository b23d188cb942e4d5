//! A user's grammar, in the JSON form of AFL++'s Grammar-Mutator, and the trees of the inputs that it generates.

use std::collections::BTreeMap;
use std::path::Path;

use crate::random::Random;
use crate::{Error, Result};

/// Below this depth a tree is finished in the shortest way.
const MAX_DEPTH: usize = 48;

/// Rules are numbered in the order of their names.
#[derive(Debug)]
pub(crate) struct Grammar {
    /// For each rule, its alternatives.
    rules: Vec<Vec<Alternative>>,
    start: usize,
}

#[derive(Debug)]
struct Alternative {
    symbols: Vec<Symbol>,
    /// The fewest nodes of a tree that starts with it.
    size: usize,
}

#[derive(Debug)]
enum Symbol {
    Text(Vec<u8>),
    Rule(usize),
}

/// One use of a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    rule: u32,
    alternative: u32,
}

/// Each node comes before those of the rules that its alternative names.
pub(crate) type Tree = Vec<Node>;

impl Grammar {
    pub fn load(path: &Path) -> Result<Self> {
        let bad = |problem: String| Error::Grammar { path: path.into(), problem };
        let text = std::fs::read_to_string(path)
            .map_err(|cause| bad(format!("cannot be read: {cause}")))?;
        Self::parse(text.trim_start_matches('\u{feff}')).map_err(bad)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let written: BTreeMap<String, Vec<Vec<String>>> =
            serde_json::from_str(text).map_err(|cause| format!("is not in that form: {cause}"))?;
        let names = Vec::from_iter(written.keys());
        let symbol = |text: &String| {
            names
                .binary_search(&text)
                .map_or_else(|_| Symbol::Text(text.clone().into()), Symbol::Rule)
        };
        let alternative = |symbols: &Vec<String>| Alternative {
            symbols: symbols.iter().map(symbol).collect(),
            size: usize::MAX,
        };
        let rules = written
            .values()
            .map(|alternatives| alternatives.iter().map(alternative).collect())
            .collect();
        let is_unused = |name: &&String| {
            written.iter().all(|(user, it)| {
                user == *name || !it.iter().flatten().any(|symbol| symbol == *name)
            })
        };
        let start = names
            .iter()
            .position(|name| name.eq_ignore_ascii_case("<start>"))
            .or_else(|| names.iter().position(is_unused));
        let mut grammar = Self { rules, start: start.ok_or("has no rule named <start>")? };
        while grammar.lower_sizes() {}
        match (0..names.len()).find(|&rule| grammar.size(rule) == usize::MAX) {
            Some(rule) => Err(format!("has a rule that never comes to an end: {}", names[rule])),
            None => Ok(grammar),
        }
    }

    fn size(&self, rule: usize) -> usize {
        self.rules[rule].iter().map(|it| it.size).min().unwrap_or(usize::MAX)
    }

    /// Says whether any alternative has turned out smaller than was known.
    fn lower_sizes(&mut self) -> bool {
        let sizes = Vec::from_iter((0..self.rules.len()).map(|rule| self.size(rule)));
        let mut has_changed = false;
        for alternative in self.rules.iter_mut().flatten() {
            let size =
                alternative.rules().fold(1_usize, |size, rule| size.saturating_add(sizes[rule]));
            has_changed |= std::mem::replace(&mut alternative.size, size) != size;
        }
        has_changed
    }

    fn alternative(&self, node: Node) -> &Alternative {
        &self.rules[node.rule as usize][node.alternative as usize]
    }

    /// A tree of the start rule with about `room` nodes at most.
    pub fn generate(&self, room: usize, random: &mut Random) -> Tree {
        self.grow(self.start, room, random)
    }

    /// The same of any rule.
    pub fn generate_part(&self, room: usize, random: &mut Random) -> Tree {
        self.grow(random.below(self.rules.len()), room, random)
    }

    fn grow(&self, rule: usize, room: usize, random: &mut Random) -> Tree {
        let (mut tree, mut waiting) = (Tree::new(), vec![(rule, 0)]);
        while let Some((rule, depth)) = waiting.pop() {
            let alternatives = &self.rules[rule];
            let mut alternative = random.below(alternatives.len());
            if depth >= MAX_DEPTH
                || tree.len() + waiting.len() + alternatives[alternative].size > room
            {
                let smallest = Vec::from_iter(
                    (0..alternatives.len()).filter(|&it| alternatives[it].size == self.size(rule)),
                );
                alternative = *random.pick(&smallest);
            }
            tree.push(Node { rule: rule as u32, alternative: alternative as u32 });
            waiting.extend(alternatives[alternative].rules().rev().map(|rule| (rule, depth + 1)));
        }
        tree
    }

    /// Where the subtree ends that starts at `start`.
    fn end_of(&self, tree: &[Node], start: usize) -> usize {
        let (mut end, mut missing) = (start, 1);
        while missing > 0 {
            missing = missing - 1 + self.alternative(tree[end]).rules().count();
            end += 1;
        }
        end
    }

    /// `tree` with one subtree grown anew, taken from `donor`, or nested in itself.
    pub fn mutate(&self, tree: &[Node], donor: &[Node], room: usize, random: &mut Random) -> Tree {
        const MAX_NESTINGS: usize = 16;
        let start = random.below(tree.len());
        let (end, rule) = (self.end_of(tree, start), tree[start].rule);
        let like = |nodes: &[Node], random: &mut Random| {
            let all = Vec::from_iter((0..nodes.len()).filter(|&at| nodes[at].rule == rule));
            all.get(random.below(all.len())).copied()
        };
        let new = match random.below(4) {
            0 | 1 if let Some(at) = like(donor, random) => {
                donor[at..self.end_of(donor, at)].to_vec()
            }
            2 if let Some(inner) = like(&tree[start + 1..end], random).map(|at| start + 1 + at) => {
                let (inner_end, times) = (self.end_of(tree, inner), random.below(MAX_NESTINGS));
                [
                    &tree[start..inner].repeat(times),
                    &tree[inner..inner_end],
                    &tree[inner_end..end].repeat(times),
                ]
                .concat()
            }
            _ => self.grow(rule as usize, room, random),
        };
        [&tree[..start], &new, &tree[end..]].concat()
    }

    /// The input that `tree` stands for.
    pub fn write(&self, tree: &[Node]) -> Vec<u8> {
        let (mut text, mut nodes) =
            (Vec::new(), tree.iter().map(|&node| self.alternative(node).symbols.iter()));
        let mut open = Vec::from_iter(nodes.next());
        while let Some(symbols) = open.last_mut() {
            match symbols.next() {
                Some(Symbol::Text(bytes)) => text.extend(bytes),
                Some(Symbol::Rule(_)) => open.extend(nodes.next()),
                None => _ = open.pop(),
            }
        }
        text
    }
}

impl Alternative {
    fn rules(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.symbols
            .iter()
            .filter_map(|symbol| if let Symbol::Rule(rule) = symbol { Some(*rule) } else { None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_and_mutated_trees_are_all_of_the_grammar() {
        let rules = r#"{"<start>": [["<value>"]], "<value>": [["1"], ["[", "<values>", "]"], ["[]"]],
            "<values>": [["<value>"], ["<value>", ",", "<values>"]]}"#;
        let (grammar, random) = (Grammar::parse(rules).unwrap(), &mut Random::new(1));
        let (mut tree, mut distinct) =
            (grammar.generate(30, random), std::collections::BTreeSet::new());
        for _ in 0..300 {
            let mutant = grammar.mutate(&tree, &grammar.generate(30, random), 30, random);
            let text = grammar.write(&mutant);
            let deepest = text.iter().filter(|&&byte| byte == b'[').count();
            assert!(deepest > 100 || serde_json::from_slice::<serde_json::Value>(&text).is_ok());
            distinct.insert(text);
            tree = if mutant.len() < 100 { mutant } else { tree };
        }
        assert!(distinct.len() > 50);
    }

    #[test]
    fn a_grammar_that_cannot_be_used_says_why() {
        let problem = |text| Grammar::parse(text).unwrap_err();
        assert!(
            problem(r#"{"<start>": [["<a>"]], "<a>": [["x", "<a>"]]}"#)
                .contains("never comes to an end")
        );
        assert!(problem(r#"{"<start>": ["a"]}"#).contains("line 1"));
        assert!(problem("{}").contains("<start>"));
    }
}

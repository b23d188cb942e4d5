//! Which nodes are alive, and this one's share of their work.
//!
//! Each node writes `nodes/NAME.RANDOM.MILLISECONDS` anew in every round; the number is its time
//! between rounds. Another takes it for dead when that object has stayed the same for several such
//! times by its own clock, so no two clocks are ever compared.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::store::{Listed, Listing, PARALLEL_REQUESTS};
use crate::{Result, Store, pace};

const FOLDER: &str = "nodes";
/// A node is dead after this many of its rounds with no sign, and this long.
const MISSED_ROUNDS: u32 = 4;
const SLACK: Duration = Duration::from_secs(3);
/// Whatever a name says, its node is dead after this.
const MAX_SILENCE: Duration = Duration::from_secs(24 * 3600);

/// A node's place among the live ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// Its place, from 0.
    pub place: usize,
    /// How many are alive.
    pub nodes: usize,
}

impl Share {
    /// All the work.
    pub const ALONE: Self = Self { place: 0, nodes: 1 };

    /// Whether item `index` of a list of `count` is this node's. The list is dealt out like cards,
    /// again and again if it is shorter than the row of nodes.
    pub fn has(self, index: usize, count: usize) -> bool {
        let hands = self.nodes.min(count).max(1);
        index % hands == self.place % hands
    }
}

pub(crate) struct Members {
    own: String,
    /// The others' objects, by name.
    others: BTreeMap<String, Heartbeat>,
}

struct Heartbeat {
    version: String,
    /// For how long it has been seen not to change.
    silence: Duration,
    every: Duration,
}

impl Members {
    pub fn new(name: &str, random: u32, every: Duration) -> Self {
        Self { own: format!("{name}.{random:08x}.{}", every.as_millis()), others: BTreeMap::new() }
    }

    /// Gives a sign of life and looks for the others', `passed` after the last look.
    pub fn meet(&mut self, store: &Store, passed: Duration) -> Result<()> {
        let sign = format!("{:016x}\n", fastrand::u64(..));
        store.put([(format!("{FOLDER}/{}", self.own), sign.into())])?;
        self.update(store.list(FOLDER.into(), Listing::Objects)?, passed);
        // One node clears up. A node that was only slow writes its object again.
        let dead = self.others.iter().filter(|(_, sign)| !self.is_alive(sign));
        for (name, _) in dead.take(if self.share().place == 0 { PARALLEL_REQUESTS } else { 0 }) {
            // Credentials that may not delete only leave the listing longer.
            let _ = store.delete(format!("{FOLDER}/{name}"));
        }
        Ok(())
    }

    /// Hands its share to the others at once.
    pub fn leave(&self, store: &Store) {
        // Otherwise they take it over after some rounds.
        let _ = store.delete(format!("{FOLDER}/{}", self.own));
    }

    pub fn share(&self) -> Share {
        let alive = self.others.iter().filter(|(_, sign)| self.is_alive(sign));
        let place = alive.clone().filter(|(name, _)| **name < self.own).count();
        Share { place, nodes: alive.count() + 1 }
    }

    fn update(&mut self, listed: Vec<Listed>, passed: Duration) {
        let mut before = std::mem::take(&mut self.others);
        for Listed { name, version } in listed.into_iter().filter(|it| it.name != self.own) {
            let Some(every) = time_between_rounds(&name) else { continue };
            let same = before.remove(&name).filter(|sign| sign.version == version);
            let silence = same.map_or(Duration::ZERO, |sign| sign.silence + passed);
            self.others.insert(name, Heartbeat { version, silence, every });
        }
    }

    fn is_alive(&self, sign: &Heartbeat) -> bool {
        let round = pace::stretched(sign.every, self.others.len() + 1);
        sign.silence < (round * MISSED_ROUNDS + SLACK).min(MAX_SILENCE)
    }
}

fn time_between_rounds(name: &str) -> Option<Duration> {
    let [node, random, milliseconds] = name.split('.').collect::<Vec<_>>()[..] else { return None };
    let is_plain = [node, random].iter().all(|part| crate::plain_name(part) == *part);
    let milliseconds: u32 = milliseconds.parse().ok().filter(|_| is_plain)?;
    Some(Duration::from_millis(milliseconds.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_has_a_node_and_every_node_an_item_and_none_shares_without_need() {
        for (nodes, count) in (1..40).flat_map(|nodes| (1..40).map(move |count| (nodes, count))) {
            let has = |place, index| Share { place, nodes }.has(index, count);
            for index in 0..count {
                let owners = (0..nodes).filter(|&place| has(place, index)).count();
                assert!((1..=nodes.div_ceil(count)).contains(&owners), "{nodes} {count}");
            }
            assert!((0..nodes).all(|place| (0..count).any(|index| has(place, index))));
        }
    }

    #[test]
    fn a_silent_node_loses_its_share_after_its_own_rounds_and_gets_it_back() {
        let mut members = Members::new("m", 0, Duration::from_secs(1));
        let mut look = |seconds, version_of_a: &str| {
            let signs = [("a.0.10000", version_of_a), ("z.0.60000", "1"), ("../x.0.1", "1")];
            let signs = signs.map(|(name, it)| Listed { name: name.into(), version: it.into() });
            members.update(signs.into(), Duration::from_secs(seconds));
            members.share()
        };
        assert_eq!(look(1000, "1"), Share { place: 1, nodes: 3 });
        assert_eq!(look(40, "1"), Share { place: 1, nodes: 3 });
        assert_eq!(look(5, "1"), Share { place: 0, nodes: 2 });
        assert_eq!(look(200, "2"), Share { place: 1, nodes: 2 });
    }
}

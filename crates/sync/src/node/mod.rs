//! One machine's part: it keeps its mirror and the store in step.
//!
//! A node follows each log with a cursor, and keeps its own packs in an outbox until it has seen
//! them where every reader will. A cursor only moves forward, so it is no use after a loss in the
//! store or in the mirror. The node then starts over: it lists every page, fetches what the mirror
//! lacks and sends what the store lacks. A new identity in the store's marker makes all nodes do so.

mod fetcher;
mod state;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::fetcher::Fetcher;
use self::state::NodeState;
use crate::bundle::{self, Bundles};
use crate::log::Step;
use crate::members::Members;
use crate::pack::PackName;
use crate::{Deadline, Log, Mirror, Pack, Result, Share, Store, marker, pace};

/// No more nodes than this publish one finding, or a thousand would each send it to all.
const MAX_WITNESSES: usize = 3;
/// A push gives up when this many writes in a row have not stayed or have come too late.
const MAX_MISSES: u32 = 5;
/// The bytes after which no more packs join one write.
const MAX_WRITE_SIZE: usize = 16 << 20;

/// A member of a cluster. A round is [`meet`](Self::meet), [`pull`](Self::pull),
/// [`publish`](Self::publish) for what is new, and [`push`](Self::push).
///
/// Any call may fail, or the process be killed, and a later round makes up for it.
pub struct Node {
    name: String,
    store: Store,
    every: Duration,
    state: NodeState,
    saved: Option<NodeState>,
    fetcher: Fetcher,
    members: Members,
    met_at: Option<Instant>,
    /// Packs that the store has not been seen to have, since it was found to have lost some.
    unseen: HashSet<(Log, PackName)>,
    /// Listed once, on its first way through the corpus.
    bundles: Option<Bundles>,
}

impl Node {
    /// The node `name`, which keeps its files in `folder` and has a round `every` so often.
    pub fn open(folder: &Path, name: &str, store: Store, every: Duration) -> Result<Self> {
        let mut fetcher = Fetcher::new(Mirror::open(folder)?);
        let state = NodeState::load(&fetcher.mirror, &mut fetcher.warnings)?;
        let name = crate::plain_name(name);
        let members = Members::new(&name, state.random, every);
        let (saved, met_at, unseen, bundles) = Default::default();
        let mut node =
            Self { name, store, every, state, saved, fetcher, members, met_at, unseen, bundles };
        if node.state.is_refilling || node.mirror().held_and_lost().0 < node.state.packs {
            node.start_over();
        }
        node.save()?;
        Ok(node)
    }

    /// Its name, as an author of packs.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its packs.
    pub fn mirror(&self) -> &Arc<Mirror> {
        &self.fetcher.mirror
    }

    /// See [`Store::new_deadline`].
    pub fn new_deadline(&mut self) -> Deadline {
        self.store.new_deadline()
    }

    /// See [`Store::requests`].
    pub fn requests(&self) -> u64 {
        self.store.requests()
    }

    /// What the user should hear of, since the last call.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.fetcher.warnings)
    }

    /// How long to wait for the next round, after `failures` in a row.
    pub fn pause(&self, failures: u32) -> Duration {
        pace::pause(self.round_time(), failures, fastrand::f64())
    }

    /// Checks the store's format, and makes it a store if it is none yet.
    pub fn greet(&mut self) -> Result<()> {
        let found = marker::read(&self.store)?;
        if found.is_none() || found != self.state.store {
            // A write that came after a loss lies on a late page, beyond a gap. Nodes that had
            // already started over would never get there, so they must do that once more.
            let usable = found.filter(|_| self.state.unchecked_write.is_none());
            self.state.store = Some(usable.map_or_else(|| marker::write(&self.store), Ok)?);
            self.state.unchecked_write = None;
            // For their part, they may have written to a page that the others have left.
            self.state.outbox.append(&mut self.state.just_sent);
            self.start_over();
        }
        self.state.just_sent.clear();
        Ok(())
    }

    /// Greets the store, tells the other nodes that this one lives, and gives its share.
    pub fn meet(&mut self) -> Result<Share> {
        // While the store is down, nobody can give a sign of life, so that time does not count.
        let passed = self.met_at.take().map_or(Duration::ZERO, |then| then.elapsed());
        let now = Instant::now();
        self.greet()?;
        self.members.meet(&self.store, passed)?;
        self.met_at = Some(now);
        Ok(self.members.share())
    }

    /// Tells the other nodes that this one has stopped, if the store can be reached.
    pub fn leave(&self) {
        self.members.leave(&self.store);
    }

    /// Fetches what is new, for about a round's time at most. False if there is more.
    pub fn pull(&mut self) -> Result<bool> {
        if self.mirror().held_and_lost().1 > 0 {
            self.start_over();
        }
        let until = Instant::now() + self.round_time();
        let mut is_done = self.fetcher.retry(&self.store, &mut self.state.put_off).map(|()| true);
        for log in Log::ALL {
            is_done = is_done.and_then(|so_far| Ok(so_far && self.follow(log, until, &[])?));
        }
        self.save()?;
        is_done
    }

    /// Whether the finding `id` is worth publishing, after a [`pull`](Self::pull).
    pub fn lacks_finding(&self, id: &str) -> bool {
        let witnesses = self.fetcher.witnesses.get(id);
        witnesses.is_none_or(|all| all.len() < MAX_WITNESSES && !all.contains(&self.name))
    }

    /// Keeps `pack` for the next push, unless it is held already. False if it is too large.
    pub fn publish(&mut self, pack: &Pack) -> Result<bool> {
        let Some(bytes) = pack.encode() else { return Ok(false) };
        let (log, name) = (pack.log(), PackName::of(&bytes));
        if !self.mirror().has(log, name) {
            self.state.outbox.insert((log, name));
            self.save()?;
            self.mirror().add(log, name, &bytes, true)?;
            self.fetcher.note(pack);
        }
        Ok(true)
    }

    /// What [`Self::set_bookmark`] was last given; empty at first.
    pub fn bookmark(&self) -> &str {
        &self.state.bookmark
    }

    /// Records how far the caller has published.
    pub fn set_bookmark(&mut self, bookmark: &str) -> Result<()> {
        self.state.bookmark = bookmark.into();
        self.save()
    }

    /// Sends what the store lacks, for about a round's time at most. False if there is more.
    ///
    /// It must follow a [`pull`](Self::pull) that has got to the end.
    pub fn push(&mut self) -> Result<bool> {
        let until = Instant::now() + self.round_time();
        let mut is_done = Ok(true);
        for log in Log::ALL {
            is_done = is_done.and_then(|so_far| Ok(so_far && self.send(log, until)?));
        }
        self.state.is_refilling = !self.unseen.is_empty();
        if is_done.as_ref().is_ok_and(|&is_done| is_done) {
            // If that fails, new nodes only make more requests.
            let _ = self.merge(until);
        }
        self.save()?;
        is_done
    }

    /// Reads `log` to its end; false if it has not got there. The packs of `sent` have come in
    /// time, and leave the outbox once they are listed.
    fn follow(&mut self, log: Log, until: Instant, sent: &[PackName]) -> Result<bool> {
        loop {
            while log == Log::Corpus && self.take_bundle()? {
                if Instant::now() >= until {
                    return Ok(false);
                }
            }
            let Self { store, state, fetcher, unseen, .. } = self;
            let mut take = |page, names: &BTreeSet<PackName>| {
                names.iter().for_each(|&name| _ = unseen.remove(&(log, name)));
                for &name in sent.iter().filter(|name| names.contains(name)) {
                    state.outbox.remove(&(log, name));
                    state.just_sent.insert((log, name));
                }
                fetcher.take(store, (log, page), names, &mut state.put_off)
            };
            let step = state.cursors[log as usize].step(store, log, &mut take)?;
            if step == Step::Lost {
                self.state.store = None;
                return self.greet().map(|()| false);
            }
            state.unchecked_write.take_if(|written| *written == log);
            if step == Step::AtEnd || Instant::now() >= until {
                return Ok(step == Step::AtEnd);
            }
        }
    }

    /// Gets the next pages of the corpus from a bundle, if that can be done.
    fn take_bundle(&mut self) -> Result<bool> {
        let Self { store, state, fetcher, unseen, bundles, .. } = self;
        // Only the pages themselves show what the store has lost.
        let Some(identity) = state.store.as_ref().filter(|_| unseen.is_empty()) else {
            return Ok(false);
        };
        let cursor = &mut state.cursors[Log::Corpus as usize];
        let ahead = cursor.ahead(store, Log::Corpus)?;
        if bundles.is_none() && ahead.len() as u64 > bundle::MIN_PAGES {
            *bundles = Some(Bundles::list(store, identity)?);
        }
        let bundle = bundles.as_mut().map(|it| it.take(store, ahead)).transpose()?.flatten();
        let Some(bundle) = bundle else { return Ok(false) };
        fetcher.take_bundle(store, &bundle, &mut state.put_off)?;
        bundle.pages().keys().next_back().into_iter().for_each(|&last| cursor.skip(last));
        Ok(true)
    }

    /// One node merges the pages that all have left.
    fn merge(&mut self, until: Instant) -> Result<()> {
        let end = self.state.cursors[Log::Corpus as usize].page();
        let is_due = end.saturating_sub(self.state.merged) >= bundle::MIN_PAGES
            && self.members.share().place == 0;
        if let Some(identity) = self.state.store.as_ref().filter(|_| is_due) {
            let bundles = Bundles::list(&self.store, identity)?;
            self.state.merged = bundles.extend(&self.store, self.mirror(), end, until)?;
        }
        Ok(())
    }

    fn send(&mut self, log: Log, until: Instant) -> Result<bool> {
        let mut misses = 0;
        loop {
            let (page, room) = self.state.cursors[log as usize].room();
            let batch = self.batch(log, room)?;
            let names: Vec<_> = batch.keys().copied().collect();
            if names.is_empty() {
                return Ok(true);
            }
            self.state.unchecked_write = Some(log);
            self.save()?;
            self.store.put(batch.into_iter().map(|(name, bytes)| (log.path(page, name), bytes)))?;
            let is_in_time = log.list(&self.store, page + 1)?.is_empty();
            if !self.follow(log, until, if is_in_time { &names } else { &[] })? {
                return Ok(false);
            }
            let is_left = |&name: &PackName| self.state.outbox.contains(&(log, name));
            misses = if names.iter().all(is_left) { misses + 1 } else { 0 };
            if misses == MAX_MISSES {
                return Err(self.store.unreachable("what is written does not show in its listing"));
            } else if misses == 0 && Instant::now() >= until {
                return Ok(self.state.outbox.is_empty() && self.unseen.is_empty());
            }
        }
    }

    /// Up to `room` packs of `log` to write, each of them now in the outbox.
    fn batch(&mut self, log: Log, room: usize) -> Result<BTreeMap<PackName, Vec<u8>>> {
        let (mut batch, mut size) = (BTreeMap::new(), 0);
        while batch.len() < room && size < MAX_WRITE_SIZE {
            // A hash set's order differs among nodes, so those that refill seldom send the same.
            let owed = self.state.outbox.iter().chain(&self.unseen);
            let mut owed = owed.filter(|(its, name)| *its == log && !batch.contains_key(name));
            let Some(&(_, name)) = owed.next() else { break };
            let pack = self.mirror().read(log, name)?;
            self.unseen.remove(&(log, name));
            if let Some((_, bytes)) = pack {
                self.state.outbox.insert((log, name));
                size += bytes.len();
                batch.insert(name, bytes);
            } else {
                self.state.outbox.remove(&(log, name));
            }
        }
        Ok(batch)
    }

    /// Forgets what the store has, so that all of it is listed again and the rest is sent.
    fn start_over(&mut self) {
        self.mirror().forget_losses();
        self.unseen = self.mirror().names().into_iter().collect();
        self.state.is_refilling = !self.unseen.is_empty();
        (self.state.cursors, self.state.put_off, self.state.merged, self.bundles) =
            Default::default();
        self.fetcher.start_over();
    }

    fn round_time(&self) -> Duration {
        pace::stretched(self.every, self.members.share().nodes)
    }

    fn save(&mut self) -> Result<()> {
        let (held, lost) = self.mirror().held_and_lost();
        self.state.packs = held + lost;
        if self.saved.as_ref() != Some(&self.state) {
            self.state.save(self.mirror())?;
            self.saved = Some(self.state.clone());
        }
        Ok(())
    }
}

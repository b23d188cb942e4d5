//! Fetches the packs of a listing that a node lacks.
//!
//! A listed object may be rubbish, or fail to come. Rubbish is passed over for good. A pack that
//! does not come fails the round a few times, and is then put off, so that the cursor can move on.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::bundle::Bundle;
use crate::log::Object;
use crate::pack::PackName;
use crate::store::PARALLEL_REQUESTS;
use crate::{Error, Log, Mirror, Pack, Result, Store};

/// A pack that fails in this many rounds, while listings work, no longer holds up those behind it.
const MAX_TRIES: u32 = 3;
/// A store full of rubbish gets no more warnings than this.
const MAX_WARNINGS: usize = 5;

/// Where a pack lies in a store: its log, its page and its name.
pub(super) type PackPlace = (Log, u64, PackName);

pub(super) struct Fetcher {
    pub mirror: Arc<Mirror>,
    /// For each finding's id, the nodes that have published it.
    pub witnesses: HashMap<String, BTreeSet<String>>,
    pub warnings: Vec<String>,
    /// How often each pack that is not held has failed.
    failures: HashMap<PackPlace, u32>,
    passed_over: usize,
}

impl Fetcher {
    pub fn new(mirror: Mirror) -> Self {
        let (witnesses, warnings, failures, passed_over) = Default::default();
        let mut fetcher =
            Self { mirror: mirror.into(), witnesses, warnings, failures, passed_over };
        for (log, name) in fetcher.mirror.names() {
            if log == Log::Findings
                && let Ok(Some((pack, _))) = fetcher.mirror.read(log, name)
            {
                fetcher.note(&pack);
            }
        }
        fetcher
    }

    pub fn note(&mut self, pack: &Pack) {
        if let Some(id) = pack.finding_id() {
            self.witnesses.entry(id.into()).or_default().insert(pack.author.clone());
        }
    }

    /// Forgets which objects have failed, as the store may have other ones under their names now.
    pub fn start_over(&mut self) {
        self.failures.clear();
    }

    /// Fails if a pack does, until that has held up the rest long enough and joins those `put_off`.
    pub fn take(
        &mut self,
        store: &Store,
        (log, page): (Log, u64),
        names: &BTreeSet<PackName>,
        put_off: &mut BTreeSet<PackPlace>,
    ) -> Result<()> {
        let is_wanted = |&name: &PackName| {
            let failures = self.failures.get(&(log, page, name));
            !self.mirror.has(log, name) && failures.is_none_or(|&count| count < MAX_TRIES)
        };
        let wanted: Vec<_> = names.iter().copied().filter(is_wanted).collect();
        let mut result = Ok(());
        for names in wanted.chunks(PARALLEL_REQUESTS) {
            for (object, &name) in log.fetch(store, page, names)?.into_iter().zip(names) {
                let place = (log, page, name);
                let Some(error) = self.accept(store, place, object)? else { continue };
                let count = self.failures.entry(place).or_default();
                *count += 1;
                if *count < MAX_TRIES {
                    result = Err(error);
                } else {
                    put_off.insert(place);
                    self.warn(store, place, "cannot be fetched, and is tried again later");
                }
            }
        }
        result
    }

    /// Keeps the packs of `bundle`, and [takes](Self::take) any others that its pages have.
    pub fn take_bundle(
        &mut self,
        store: &Store,
        bundle: &Bundle,
        put_off: &mut BTreeSet<PackPlace>,
    ) -> Result<()> {
        for (name, _, bytes) in bundle.packs().filter(|it| !self.mirror.has(Log::Corpus, it.0)) {
            self.mirror.add(Log::Corpus, name, bytes, false)?;
        }
        let mut pages = bundle.pages().iter();
        pages.try_for_each(|(&page, names)| self.take(store, (Log::Corpus, page), names, put_off))
    }

    /// Tries a few of the packs that were `put_off`.
    pub fn retry(&mut self, store: &Store, put_off: &mut BTreeSet<PackPlace>) -> Result<()> {
        put_off.retain(|&(log, _, name)| !self.mirror.has(log, name));
        let chosen = fastrand::choose_multiple(put_off.iter().copied(), PARALLEL_REQUESTS);
        for place @ (log, page, name) in chosen {
            for object in log.fetch(store, page, &[name])? {
                if self.accept(store, place, object)?.is_none() {
                    put_off.remove(&place);
                }
            }
        }
        Ok(())
    }

    /// Keeps a sound pack and passes over a bad one. Of one that has not come, it says why.
    fn accept(&mut self, store: &Store, place: PackPlace, object: Object) -> Result<Option<Error>> {
        match object {
            Object::Sound(pack, bytes) => {
                self.mirror.add(place.0, place.2, &bytes, false)?;
                self.failures.remove(&place);
                self.note(&pack);
            }
            Object::Bad(problem) => {
                self.failures.insert(place, MAX_TRIES);
                self.warn(store, place, problem);
            }
            Object::Failed(error) => return Ok(Some(error)),
        }
        Ok(None)
    }

    fn warn(&mut self, store: &Store, (log, page, name): PackPlace, problem: &str) {
        self.passed_over += 1;
        if self.passed_over <= MAX_WARNINGS {
            self.warnings.push(format!(
                "passing over {} in {}, which {problem}\n\
                 Remove it and {}, and a node that has it sends it again.",
                log.path(page, name),
                store.name,
                crate::address::MARKER,
            ));
        }
    }
}

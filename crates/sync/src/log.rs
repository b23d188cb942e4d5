//! A log of packs that any number of nodes add to, with no lock, no clock and no conditional write.
//!
//! A log is a row of numbered pages, each a folder of packs. Nodes write to the first page that is
//! not full, so a reader lists only the last page, however long the log is.
//!
//! A slow writer may add to a page after others have moved on. Two rules keep that from being missed:
//! - a reader leaves a page only after a listing that began when the next page was in use;
//! - a writer that finds the next page in use after it has written, writes again further on.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::pack::{self, PackName};
use crate::store::{Download, Listing};
use crate::{Pack, Result, Store};

/// A page with this many packs is full. Writers that act at once may leave it with more.
const PAGE_PACKS: usize = 32;
const PAGE_DIGITS: usize = 8;

/// One of a store's two logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Log {
    /// Confirmed findings, each with its input.
    Findings,
    /// The inputs of the nodes' queues.
    Corpus,
}

impl Log {
    /// The more urgent first.
    pub(crate) const ALL: [Self; 2] = [Self::Findings, Self::Corpus];

    pub(crate) fn folder(self) -> &'static str {
        match self {
            Self::Findings => "findings",
            Self::Corpus => "corpus",
        }
    }

    pub(crate) fn path(self, page: u64, name: PackName) -> String {
        format!("{}/{page:0PAGE_DIGITS$}/{name}", self.folder())
    }

    pub(crate) fn list(self, store: &Store, page: u64) -> Result<BTreeSet<PackName>> {
        let folder = format!("{}/{page:0PAGE_DIGITS$}", self.folder());
        let listed = store.list(folder, Listing::Objects)?;
        Ok(listed.iter().filter_map(|object| PackName::parse(&object.name)).collect())
    }

    /// The pages from `first` on. Some may be missing, if old objects have expired.
    pub(crate) fn pages(self, store: &Store, first: u64) -> Result<VecDeque<u64>> {
        let names =
            store.list(self.folder().into(), Listing::Folders)?.into_iter().map(|it| it.name);
        let pages = names.filter(|name| name.len() == PAGE_DIGITS).filter_map(|it| it.parse().ok());
        let pages: BTreeSet<u64> = pages.filter(|&page| page >= first).collect();
        let mut pages = VecDeque::from_iter(pages);
        // A file system keeps a folder that has been emptied.
        while let Some(&last) = pages.back()
            && self.list(store, last)?.is_empty()
        {
            pages.pop_back();
        }
        Ok(pages)
    }

    /// What the store has under each of `names`.
    pub(crate) fn fetch(self, store: &Store, page: u64, names: &[PackName]) -> Result<Vec<Object>> {
        let paths = names.iter().map(|&name| self.path(page, name));
        let object = |(fetched, &name)| match fetched {
            Ok(Download::Bytes(bytes)) => match Pack::decode(&bytes, self, name) {
                Ok(pack) => Object::Sound(pack, bytes),
                Err(problem) => Object::Bad(problem),
            },
            Ok(Download::TooLarge) => Object::Bad("is larger than a pack may be"),
            Ok(Download::Missing) => {
                Object::Failed(store.unreachable("a listed object is missing"))
            }
            Err(error) => Object::Failed(error),
        };
        Ok(store.get(paths, pack::MAX_PACK_SIZE)?.into_iter().zip(names).map(object).collect())
    }
}

/// What came of fetching a pack.
pub(crate) enum Object {
    Sound(Pack, Vec<u8>),
    /// It never will be one, for this reason.
    Bad(&'static str),
    Failed(crate::Error),
}

/// How far a node has read a log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cursor {
    page: u64,
    /// What that page had when it was last listed.
    seen: BTreeSet<PackName>,
    /// Whether it has once got to the last page.
    has_arrived: bool,
    /// Until then, the pages that were there when it set out.
    #[serde(skip)]
    ahead: VecDeque<u64>,
}

/// What a cursor's step has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// There are more pages.
    Behind,
    AtEnd,
    /// Packs are gone that the store has had.
    Lost,
}

impl Cursor {
    /// Reads on by at most a page. `take` gets every listing, and may see a name more than once.
    pub fn step(
        &mut self,
        store: &Store,
        log: Log,
        take: &mut dyn FnMut(u64, &BTreeSet<PackName>) -> Result<()>,
    ) -> Result<Step> {
        if !self.has_arrived {
            self.ahead(store, log)?;
            self.page = self.ahead.front().copied().unwrap_or(self.page);
            if let Some(&next) = self.ahead.get(1) {
                take(self.page, &log.list(store, self.page)?)?;
                self.ahead.pop_front();
                self.page = next;
                return Ok(Step::Behind);
            }
            self.ahead.clear();
            self.has_arrived = true;
        }
        let names = log.list(store, self.page)?;
        if !self.seen.is_subset(&names) || names.is_empty() && self.page > 0 {
            return Ok(Step::Lost);
        }
        take(self.page, &names)?;
        self.seen = names;
        if self.seen.len() < PAGE_PACKS || log.list(store, self.page + 1)?.is_empty() {
            return Ok(Step::AtEnd);
        }
        take(self.page, &log.list(store, self.page)?)?;
        self.page += 1;
        self.seen.clear();
        Ok(Step::Behind)
    }

    /// The pages that it has yet to read, if it has never got to the last.
    pub fn ahead(&mut self, store: &Store, log: Log) -> Result<&VecDeque<u64>> {
        if !self.has_arrived && self.ahead.is_empty() {
            self.ahead = log.pages(store, self.page)?;
        }
        Ok(&self.ahead)
    }

    /// Passes over the pages ahead up to `last`.
    pub fn skip(&mut self, last: u64) {
        self.ahead.retain(|&page| page > last);
        self.page = self.ahead.front().copied().unwrap_or(self.page);
    }

    /// The page that it is at. It has left all earlier ones for good.
    pub fn page(&self) -> u64 {
        self.page
    }

    /// The page to write to once it is at the end, and how many packs that has room for.
    pub fn room(&self) -> (u64, usize) {
        match PAGE_PACKS.saturating_sub(self.seen.len()) {
            0 => (self.page + 1, PAGE_PACKS),
            room => (self.page, room),
        }
    }
}

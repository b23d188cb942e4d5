//! Old pages of the corpus, merged into large objects, so that a new node gets them in few requests.
//!
//! A *bundle* stands for a row of pages that no writer counts on any more. It is a line of JSON with the listing
//! of each page and the length of each pack that it holds, then those packs, and then the hash of all that. The pages stay as they are, so
//! whoever finds a bundle missing or unsound reads them instead.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::pack::PackName;
use crate::store::{Download, Listing};
use crate::{Log, Mirror, Pack, Result, Store};

const FOLDER: &str = "merged";
const LOG: Log = Log::Corpus;
/// Fewer pages than this are not worth a bundle, or the rewriting of one.
pub(crate) const MIN_PAGES: u64 = 4;
/// A bundle of this size gets no more pages.
const FULL_SIZE: usize = 8 << 20;
/// The largest that is fetched. It holds packs up to half of that.
const MAX_SIZE: usize = 4 * FULL_SIZE;
/// A larger pack is worth a request of its own.
const MAX_PACK_SIZE: usize = 256 << 10;

/// A bundle's object is `merged/IDENTITY.FIRST.END.open`, or `.full`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Span {
    first: u64,
    /// The page after its last.
    end: u64,
    is_full: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Header {
    pages: BTreeMap<u64, BTreeSet<PackName>>,
    lengths: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct Bundle {
    header: Header,
    body: Vec<u8>,
}

/// The bundles that a store had when it was listed.
pub(crate) struct Bundles {
    /// The store's. With a new one, its pages may hold other packs.
    identity: String,
    spans: Vec<Span>,
    /// The objects that were made under another identity.
    outdated: Vec<String>,
}

impl Bundle {
    /// The listing of each of its pages.
    pub fn pages(&self) -> &BTreeMap<u64, BTreeSet<PackName>> {
        &self.header.pages
    }

    /// The sound packs that it holds, each with its name and its bytes.
    pub fn packs(&self) -> impl Iterator<Item = (PackName, Pack, &[u8])> {
        let mut rest = &self.body[..];
        let all = self.header.lengths.iter().map_while(move |&length| rest.split_off(..length));
        all.filter_map(|bytes| {
            let name = PackName::of(bytes);
            Some((name, Pack::decode(bytes, LOG, name).ok()?, bytes))
        })
    }

    fn add_page(&mut self, store: &Store, mirror: &Mirror, page: u64) -> Result<()> {
        let names = LOG.list(store, page)?;
        for &name in names.iter().filter(|&&name| mirror.has(LOG, name)) {
            let bytes = mirror.read(LOG, name)?.map(|(_, bytes)| bytes);
            let fits = |it: &Vec<u8>| it.len() <= MAX_PACK_SIZE && self.body.len() < MAX_SIZE / 2;
            if let Some(bytes) = bytes.filter(fits) {
                self.header.lengths.push(bytes.len());
                self.body.extend(bytes);
            }
        }
        self.header.pages.insert(page, names);
        Ok(())
    }

    fn is_full(&self) -> bool {
        let names: usize = self.header.pages.values().map(BTreeSet::len).sum();
        self.body.len() + names * 2 * size_of::<PackName>() >= FULL_SIZE
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(&self.header).unwrap_or_default();
        bytes.push(b'\n');
        bytes.extend(&self.body);
        bytes.extend(PackName::of(&bytes).0);
        bytes
    }

    fn decode(bytes: &[u8], span: Span) -> Option<Self> {
        let (bytes, _) =
            bytes.split_last_chunk().filter(|(it, hash)| PackName::of(it).0 == **hash)?;
        let end = bytes.iter().position(|&byte| byte == b'\n')?;
        let header: Header = serde_json::from_slice(&bytes[..end]).ok()?;
        let (first, last) = (header.pages.first_key_value()?, header.pages.last_key_value()?);
        let is_its_own = *first.0 == span.first && last.0.checked_add(1) == Some(span.end);
        is_its_own.then(|| Self { header, body: bytes[end + 1..].into() })
    }
}

impl Bundles {
    pub fn list(store: &Store, identity: &str) -> Result<Self> {
        let mut bundles =
            Self { identity: identity.into(), spans: Vec::new(), outdated: Vec::new() };
        for object in store.list(FOLDER.into(), Listing::Objects)? {
            let parts = Vec::from_iter(object.name.split('.'));
            let [owner, first, end, state @ ("open" | "full")] = parts[..] else { continue };
            match first.parse().ok().zip(end.parse().ok()) {
                Some((first, end)) if owner == identity => {
                    bundles.spans.push(Span { first, end, is_full: state == "full" });
                }
                Some(_) if crate::plain_name(owner) == owner => bundles.outdated.push(object.name),
                _ => {}
            }
        }
        Ok(bundles)
    }

    /// A bundle that has the first of the pages `ahead` and not the last, which is taken off the list.
    pub fn take(&mut self, store: &Store, ahead: &VecDeque<u64>) -> Result<Option<Bundle>> {
        let Some((&page, &last)) = ahead.front().zip(ahead.back()) else { return Ok(None) };
        let Some(span) = self.longest_with(page, last) else { return Ok(None) };
        self.spans.retain(|&other| other != span);
        self.fetch(store, span)
    }

    /// Merges the pages before `end` from the packs in `mirror`, until the time is up. Gives the page up to which
    /// that is done.
    pub fn extend(
        mut self,
        store: &Store,
        mirror: &Mirror,
        end: u64,
        until: Instant,
    ) -> Result<u64> {
        let mut pages = LOG.pages(store, 0)?;
        pages.retain(|&page| page < end);
        let mut last = None;
        while let Some(span) = pages.front().and_then(|&page| self.longest_with(page, end)) {
            pages.retain(|&page| page >= span.end);
            last = Some(span);
        }
        while pages.len() as u64 >= MIN_PAGES && Instant::now() < until {
            let open = last.filter(|span| !span.is_full);
            let mut bundle =
                open.map(|it| self.fetch(store, it)).transpose()?.flatten().unwrap_or_default();
            while let Some(page) = pages.pop_front() {
                bundle.add_page(store, mirror, page)?;
                if bundle.is_full() {
                    break;
                }
            }
            let numbers = || bundle.pages().keys().copied();
            let Some((first, final_page)) = numbers().next().zip(numbers().next_back()) else {
                break;
            };
            let span = Span { first, end: final_page + 1, is_full: bundle.is_full() };
            store.put([(self.path(span), bundle.encode())])?;
            let is_within = |it: &mut Span| span.first <= it.first && it.end < span.end;
            for older in Vec::from_iter(self.spans.extract_if(.., is_within)) {
                // Credentials that may not delete only leave the store larger.
                let _ = store.delete(self.path(older));
            }
            last = Some(span);
        }
        for name in self.outdated.iter().take_while(|_| Instant::now() < until) {
            let _ = store.delete(format!("{FOLDER}/{name}"));
        }
        Ok(pages.front().copied().unwrap_or(end))
    }

    /// Of those that have `page` and end by `end`.
    fn longest_with(&self, page: u64, end: u64) -> Option<Span> {
        let has_page = |span: &Span| (span.first..span.end).contains(&page) && span.end <= end;
        self.spans.iter().copied().filter(has_page).max_by_key(|span| span.end)
    }

    /// `None` unless it is sound, and its last page still has what it says.
    fn fetch(&self, store: &Store, span: Span) -> Result<Option<Bundle>> {
        let Some(Ok(Download::Bytes(bytes))) = store.get([self.path(span)], MAX_SIZE)?.pop() else {
            return Ok(None);
        };
        let Some(bundle) = Bundle::decode(&bytes, span) else { return Ok(None) };
        let listed = LOG.list(store, span.end - 1)?;
        let is_current =
            bundle.pages().values().next_back().is_some_and(|it| it.is_subset(&listed));
        Ok(is_current.then_some(bundle))
    }

    fn path(&self, Span { first, end, is_full }: Span) -> String {
        let state = if is_full { "full" } else { "open" };
        format!("{FOLDER}/{}.{first}.{end}.{state}", self.identity)
    }
}

//! The hot set: pages that runs write, which are compared and copied back after each.
//!
//! A page is write-protected until a run first writes it. From then on it stays writable, so steady
//! runs make no system call, until it has gone unchanged for long enough to be protected again.

use core::arch::x86_64::{
    __m128i, __m256i, _mm_cmpeq_epi8, _mm_movemask_epi8, _mm_or_si128, _mm_setzero_si128,
    _mm_xor_si128, _mm256_or_si256, _mm256_setzero_si256, _mm256_testz_si256, _mm256_xor_si256,
};
use core::ops::Range;

use super::list::{Full, List};
use super::sys::{self, Errno, PROT_NONE, PROT_READ, READ_WRITE};
use crate::layout::{PAGE, STORAGE};

/// The most pages in the set, and in each store: 4 GiB.
const CAPACITY: usize = 1 << 20;
/// Runs that a page may go unchanged. A fault costs about as much as this many comparisons.
const PATIENCE: u16 = 128;
/// The same for pages that were opened in bulk, which costs far less for each.
const BULK_PATIENCE: u16 = 4;

const LEAF_SPAN: u64 = 1 << 30;
const LEAF_SIZE: u64 = LEAF_SPAN / PAGE * size_of::<Entry>() as u64;
const LEAVES: Range<u64> = STORAGE..STORAGE + 2048 * LEAF_SIZE;
/// Pages as they were at the snapshot; the first is all zeroes. Read-only, so wild writes fault.
const PRISTINE: u64 = LEAVES.end;
/// Pages as they were at the site.
const AT_SITE: u64 = PRISTINE + CAPACITY as u64 * PAGE;

/// What a page holds before any run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Zeroes. It is inaccessible while it is not in the set.
    Zero,
    /// What it held at the snapshot.
    Snapshot,
    /// What it held at the site; it was mapped on the way there.
    Site,
}

#[derive(Clone, Copy)]
struct Entry {
    /// Its place in the pristine store, or 0.
    pristine: u32,
    /// Its place in the set plus one, or 0.
    hot: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Writable,
    /// Protected by the program after it may have been written.
    Closed,
    /// Protected, and not written since it was restored.
    Clean,
}

#[derive(Clone, Copy)]
struct Hot {
    address: u64,
    /// What it is restored from.
    source: u64,
    /// Runs until it leaves the set, unless one changes it.
    patience: u16,
    /// What `patience` goes back to when one does.
    renewal: u16,
    origin: Origin,
    state: State,
}

pub struct Pages {
    /// For each gibibyte of addresses, the number of its leaf plus one, or 0.
    leaves: [u16; 1 << 17],
    leaf_count: u16,
    hot: List<Hot, CAPACITY>,
    pristine_count: u32,
    site_count: u32,
    /// How many pages this run has added to the set.
    pub added: u64,
    /// Whether any page may be `Closed`.
    has_closed: bool,
}

impl From<Errno> for Full {
    /// The kernel refuses once there are `vm.max_map_count` mappings.
    fn from(_: Errno) -> Self {
        Self
    }
}

impl Pages {
    pub fn reserve(&mut self) -> Result<u64, Errno> {
        self.pristine_count = 1;
        sys::reserve(LEAVES, READ_WRITE)?;
        sys::reserve(PRISTINE..AT_SITE, PROT_READ)?;
        sys::reserve(AT_SITE..AT_SITE + CAPACITY as u64 * PAGE, PROT_READ)
    }

    fn entry(&mut self, address: u64) -> &mut Entry {
        let leaf = &mut self.leaves[(address / LEAF_SPAN) as usize];
        if *leaf == 0 {
            self.leaf_count += 1;
            assert!(u64::from(self.leaf_count) * LEAF_SIZE <= LEAVES.end - LEAVES.start);
            *leaf = self.leaf_count;
        }
        let entries = (LEAVES.start + u64::from(*leaf - 1) * LEAF_SIZE) as *mut Entry;
        // SAFETY: the leaf is mapped, zeroed at first, and used only through `self`.
        unsafe { &mut *entries.add((address % LEAF_SPAN / PAGE) as usize) }
    }

    fn find(&mut self, address: u64) -> Option<usize> {
        if *self.leaves.get((address / LEAF_SPAN) as usize)? == 0 {
            return None;
        }
        self.entry(address).hot.checked_sub(1).map(|index| index as usize)
    }

    /// See `RunResult::upkeep`.
    pub fn upkeep(&self) -> u64 {
        1000 + 60 * self.hot.len() as u64 + 4000 * self.added
    }

    /// Whether the page at `address` can be written without a fault.
    pub fn is_writable(&mut self, address: u64) -> bool {
        self.find(address).is_some_and(|index| self.hot[index].state == State::Writable)
    }

    /// Adds whole pages to the set and makes them writable.
    pub fn open(&mut self, range: Range<u64>, origin: Origin) -> Result<(), Full> {
        sys::protect(range.clone(), READ_WRITE)?;
        let patience = if range.end - range.start > 4 * PAGE { BULK_PATIENCE } else { PATIENCE };
        for address in range.clone().step_by(PAGE as usize) {
            if self.add(address, origin, patience).is_err() {
                // What stayed writable outside the set would leak from run to run.
                let protection = if origin == Origin::Zero { PROT_NONE } else { PROT_READ };
                self.note_protected(address..range.end, false);
                assert!(sys::protect(address..range.end, protection).is_ok());
                return Err(Full);
            }
        }
        Ok(())
    }

    /// Adds a page that has just been made writable.
    fn add(&mut self, address: u64, origin: Origin, patience: u16) -> Result<(), Full> {
        if let Some(index) = self.find(address) {
            self.hot[index].state = State::Writable;
            return Ok(());
        }
        let source = match origin {
            Origin::Site => save(address, AT_SITE, &mut self.site_count)?,
            Origin::Snapshot if self.entry(address).pristine == 0 => {
                let copy = save(address, PRISTINE, &mut self.pristine_count)?;
                self.entry(address).pristine = ((copy - PRISTINE) / PAGE) as u32;
                copy
            }
            _ => self.pristine(address),
        };
        let state = State::Writable;
        self.hot.push(Hot { address, source, patience, renewal: patience, origin, state })?;
        self.entry(address).hot = self.hot.len() as u32;
        self.added += 1;
        Ok(())
    }

    fn pristine(&mut self, address: u64) -> u64 {
        PRISTINE + u64::from(self.entry(address).pristine) * PAGE
    }

    /// Visits the set's pages in `range`, the shorter way round.
    fn each_in(&mut self, range: Range<u64>, mut visit: impl FnMut(&mut Hot)) {
        if (range.end - range.start) / PAGE > self.hot.len() as u64 {
            self.hot.iter_mut().filter(|page| range.contains(&page.address)).for_each(visit);
        } else {
            for address in range.step_by(PAGE as usize) {
                if let Some(index) = self.find(address) {
                    visit(&mut self.hot[index]);
                }
            }
        }
    }

    /// Notes that `range` is no longer writable; `restored` if no run has written it since.
    pub fn note_protected(&mut self, range: Range<u64>, restored: bool) {
        self.has_closed |= !restored;
        self.each_in(range, |page| {
            let is_clean = restored || page.state == State::Clean;
            page.state = if is_clean { State::Clean } else { State::Closed };
        });
    }

    /// Makes the set's pages in `range`, which is lazy memory, inaccessible. See `note_protected`.
    pub fn close(&mut self, range: Range<u64>, restored: bool) -> Result<(), Full> {
        let (mut start, mut end) = (u64::MAX, 0);
        self.each_in(range, |page| {
            if page.state == State::Writable {
                (start, end) = (start.min(page.address), end.max(page.address + PAGE));
                page.state = if restored { State::Clean } else { State::Closed };
            }
        });
        if start < end {
            self.has_closed |= !restored;
            sys::protect(start..end, PROT_NONE)?;
        }
        Ok(())
    }

    /// As `close`, for pages that the run has not mapped. They stay closed until one does.
    pub fn close_unused(&mut self, range: Range<u64>) -> Result<(), Full> {
        self.each_in(range.clone(), |page| {
            if page.state == State::Writable {
                // SAFETY: it is a writable page of the set.
                unsafe { copy_back(page.address, page.source) };
            }
        });
        self.close(range, true)
    }

    /// Makes the set's pages in `range` writable, and then shows `visit` each that was not.
    fn reopen_and(&mut self, range: Range<u64>, mut visit: impl FnMut(&Hot)) {
        let (mut batch, mut count) = (Neighbours::default(), 0);
        self.each_in(range.clone(), |page| {
            if page.state != State::Writable {
                batch.add(page.address, READ_WRITE);
                count += 1;
            }
        });
        batch.protect();
        self.each_in(if count == 0 { 0..0 } else { range }, |page| {
            if core::mem::replace(&mut page.state, State::Writable) != State::Writable {
                visit(page);
            }
        });
    }

    pub fn reopen(&mut self, range: Range<u64>) {
        self.reopen_and(range, |_| {});
    }

    /// Zeroes the set's pages in `range` that were closed, leaving them writable.
    pub fn renew(&mut self, range: Range<u64>) {
        self.reopen_and(range, |page| {
            // SAFETY: it is a writable page of the set.
            unsafe { copy_back(page.address, PRISTINE) };
        });
    }

    /// Zeroes the pages of `range` that are in the set, leaving them writable.
    pub fn zero(&mut self, range: Range<u64>) {
        self.reopen(range.clone());
        self.each_in(range, |page| {
            // SAFETY: it is a writable page of the set.
            unsafe { copy_back(page.address, PRISTINE) };
        });
    }

    /// Makes the pages writable that may have been written before they were protected.
    fn open_closed(&mut self) {
        if !core::mem::take(&mut self.has_closed) {
            return;
        }
        for index in 0..self.hot.len() {
            let Hot { address, state: State::Closed, .. } = self.hot[index] else { continue };
            // The set is in no order, and one system call can open all that lie side by side.
            let mut open = |address: &u64| {
                let page = self.find(*address).map(|index| &mut self.hot[index]);
                page.filter(|page| page.state == State::Closed)
                    .map(|page| page.state = State::Writable)
                    .is_some()
            };
            let above = (address..).step_by(PAGE as usize).take_while(&mut open).count() as u64;
            let below = (1..).map(|steps| address - steps * PAGE).take_while(open).count() as u64;
            assert!(
                sys::protect(address - below * PAGE..address + above * PAGE, READ_WRITE).is_ok()
            );
        }
    }

    /// Gives every page its contents back, and protects again those that runs no longer change.
    pub fn restore(&mut self, has_avx2: bool) {
        self.open_closed();
        let mut leaving = Neighbours::default();
        for index in (0..self.hot.len()).rev() {
            let page = &mut self.hot[index];
            let copy_back = if has_avx2 { copy_back_with_avx2 } else { copy_back };
            // SAFETY: it is a writable page of the set. Between runs the vector registers are ours.
            let copy = || unsafe { copy_back(page.address, page.source) };
            if page.state != State::Clean && copy() {
                page.patience = page.renewal;
                page.renewal = PATIENCE.min(page.renewal * 2);
            } else if page.source < AT_SITE {
                page.patience -= 1;
                if page.patience == 0 {
                    // A page that the program protected stays as it is.
                    if page.state == State::Writable {
                        let is_zero = page.origin == Origin::Zero;
                        leaving.add(page.address, if is_zero { PROT_NONE } else { PROT_READ });
                    }
                    self.remove(index);
                }
            }
        }
        leaving.protect();
    }

    fn remove(&mut self, index: usize) {
        let last = self.hot.len() - 1;
        self.hot.swap(index, last);
        self.entry(self.hot[index].address).hot = index as u32 + 1;
        self.entry(self.hot[last].address).hot = 0;
        self.hot.truncate(last);
    }

    /// Makes what the pages hold now the state that `restore` goes back to.
    pub fn keep_as_site(&mut self, is_mapped: impl Fn(u64) -> bool) -> Result<(), Full> {
        let store = AT_SITE..AT_SITE + self.hot.len() as u64 * PAGE;
        sys::protect(store.clone(), READ_WRITE)?;
        self.open_closed();
        for page in self.hot.iter_mut().filter(|page| page.state != State::Clean) {
            if page.origin == Origin::Zero && !is_mapped(page.address) {
                // SAFETY: it is a writable page of the set.
                unsafe { copy_back(page.address, PRISTINE) };
                sys::protect(page.address..page.address + PAGE, PROT_NONE)?;
                page.state = State::Clean;
                continue;
            }
            let copy = AT_SITE + u64::from(self.site_count) * PAGE;
            // SAFETY: the copy is a writable page of the store.
            unsafe { copy_back(copy, page.address) };
            page.source = copy;
            self.site_count += 1;
        }
        Ok(sys::protect(store, PROT_READ).map(drop)?)
    }

    /// Makes `restore` go back to the snapshot again.
    pub fn forget_site(&mut self) {
        self.has_closed = true;
        for index in (0..self.hot.len()).rev() {
            let Hot { address, source, origin, state, .. } = self.hot[index];
            if origin == Origin::Site {
                self.remove(index);
            } else if source >= AT_SITE {
                self.hot[index].source = self.pristine(address);
                self.hot[index].state = if state == State::Clean { State::Closed } else { state };
            }
        }
        let used = u64::from(core::mem::take(&mut self.site_count)) * PAGE;
        // A small store is kept, since the next site would have to fault it in again.
        if used > 4 << 20 {
            sys::discard(AT_SITE..AT_SITE + used);
        }
    }
}

/// Neighbouring pages that get the same protection, gathered to save system calls.
#[derive(Default)]
struct Neighbours {
    range: Range<u64>,
    protection: u8,
}

impl Neighbours {
    fn add(&mut self, address: u64, protection: u8) {
        if protection == self.protection && address + PAGE == self.range.start {
            self.range.start = address;
        } else if protection == self.protection && address == self.range.end {
            self.range.end += PAGE;
        } else {
            self.protect();
            *self = Self { range: address..address + PAGE, protection };
        }
    }

    /// Those that become inaccessible hold only zeroes, and give their memory back.
    fn protect(&self) {
        if self.range.is_empty() {
            return;
        }
        // A page that stayed writable outside the set would leak from run to run.
        assert!(sys::protect(self.range.clone(), self.protection).is_ok());
        if self.protection == PROT_NONE {
            sys::discard(self.range.clone());
        }
    }
}

/// Copies a page to the end of a read-only store, and returns the copy's address.
fn save(address: u64, store: u64, count: &mut u32) -> Result<u64, Full> {
    if *count as usize == CAPACITY {
        return Err(Full);
    }
    let copy = store + u64::from(*count) * PAGE;
    sys::protect(copy..copy + PAGE, READ_WRITE)?;
    // SAFETY: the copy is a writable page of the store, and the other is one of the program's.
    unsafe { copy_back(copy, address) };
    sys::protect(copy..copy + PAGE, PROT_READ)?;
    *count += 1;
    Ok(copy)
}

/// Makes the page at `address` equal to that at `source`, and says whether it differed.
/// Most of a dirty page is unchanged, and reading is cheaper than writing.
///
/// # Safety
/// Both must be whole, distinct pages of the program's or of a store, and the first writable.
unsafe fn copy_back(address: u64, source: u64) -> bool {
    type Chunk = [__m128i; 8];
    const CHUNKS: usize = PAGE as usize / size_of::<Chunk>();
    // SAFETY: such pages hold no Rust value, and the caller vouches for the rest.
    let (page, source) =
        unsafe { (&mut *(address as *mut [Chunk; CHUNKS]), &*(source as *const [Chunk; CHUNKS])) };
    let mut differed = false;
    for (chunk, original) in page.iter_mut().zip(source) {
        // SAFETY: every x86-64 processor has SSE2.
        let same = unsafe {
            let zero = _mm_setzero_si128();
            let pairs = chunk.iter().zip(original);
            let bits = pairs.fold(zero, |bits, (a, b)| _mm_or_si128(bits, _mm_xor_si128(*a, *b)));
            _mm_movemask_epi8(_mm_cmpeq_epi8(bits, zero)) == 0xffff
        };
        if !same {
            *chunk = *original;
            differed = true;
        }
    }
    differed
}

/// # Safety
/// As for [`copy_back`], and the processor must have AVX2.
#[target_feature(enable = "avx2")]
unsafe fn copy_back_with_avx2(address: u64, source: u64) -> bool {
    type Chunk = [__m256i; 8];
    const CHUNKS: usize = PAGE as usize / size_of::<Chunk>();
    // SAFETY: as in `copy_back`.
    let (page, source) =
        unsafe { (&mut *(address as *mut [Chunk; CHUNKS]), &*(source as *const [Chunk; CHUNKS])) };
    let mut differed = false;
    for (chunk, original) in page.iter_mut().zip(source) {
        let differences = chunk.iter().zip(original).map(|(a, b)| _mm256_xor_si256(*a, *b));
        let bits = differences.fold(_mm256_setzero_si256(), |all, bits| _mm256_or_si256(all, bits));
        if _mm256_testz_si256(bits, bits) == 0 {
            *chunk = *original;
            differed = true;
        }
    }
    differed
}

//! Sets of input offsets, as handles of four bytes.
//!
//! Nearly every operation takes a union of two markings, so that must be cheap. A set of up to 16
//! adjacent offsets, which is the usual case, lives in the handle itself. Any other is a list of
//! intervals in [`Sets`], where equal lists are mostly shared and recent unions are cached. When
//! the lists take too much room or time, their smallest gaps are closed: a marking may then hold
//! too much, but never too little.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

/// A set of input offsets. [`Taint::ranges`](crate::Taint::ranges) tells which.
///
/// Equal markings are the same set; different ones need not differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Marking(u32);

/// A marking with this bit holds a short interval itself: the start, then the length less one.
const INLINE: u32 = 1 << 31;
const LENGTH_BITS: u32 = 4;
const MAX_INLINE_LENGTH: u32 = 1 << LENGTH_BITS;

impl Marking {
    /// Whether it holds no offset.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    fn of_interval((start, end): Interval) -> Option<Self> {
        let fits = end - start <= MAX_INLINE_LENGTH && start < INLINE >> LENGTH_BITS;
        fits.then(|| Self(INLINE | (start << LENGTH_BITS) | (end - start - 1)))
    }

    #[inline]
    fn interval(self) -> Option<Interval> {
        let start = (self.0 & !INLINE) >> LENGTH_BITS;
        (self.0 & INLINE != 0).then(|| (start, start + self.0 % MAX_INLINE_LENGTH + 1))
    }
}

/// The two markings of one byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Marks {
    /// The input bytes that its value was computed from.
    pub value: Marking,
    /// Those that decided the addresses of the loads on its way, as an index into a table does.
    pub address: Marking,
}

impl Marks {
    pub(crate) const NONE: Self = Self { value: Marking(0), address: Marking(0) };

    /// Whether both are empty.
    #[inline]
    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }
}

/// Half-open, and never empty.
pub(crate) type Interval = (u32, u32);

const UNION_CACHE_SIZE: usize = 1 << 14;
const INDEX_SIZE: usize = 1 << 16;
/// Address dependence soon spreads over all that was read before, so its gaps tell little.
const MAX_ADDRESS_INTERVALS: usize = 8;

/// How finely sets are kept. It falls as they grow costly, so that any trace takes linear time.
#[derive(Clone, Copy, Debug)]
struct Precision {
    /// A set with more intervals has its smallest gaps closed.
    intervals: usize,
    /// Its ends are rounded outwards to a multiple of this.
    grain: u32,
    /// It lasts until so many intervals are stored, or so many have been merged.
    until: (usize, usize),
}

const PRECISIONS: [Precision; 3] = [
    Precision { intervals: 512, grain: 1, until: (2 << 20, 32 << 20) },
    Precision { intervals: 16, grain: 1, until: (16 << 20, usize::MAX) },
    Precision { intervals: 1, grain: 1 << 16, until: (usize::MAX, usize::MAX) },
];

/// The sets that markings name.
#[derive(Clone, Debug)]
pub(crate) struct Sets {
    /// Every set's intervals, ascending and apart, one set after another.
    intervals: Vec<Interval>,
    /// Where each set ends in `intervals`. The first is the empty one.
    ends: Vec<u32>,
    /// Sets by their hash. A collision forgets the older, which costs a duplicate at worst.
    index: Vec<Marking>,
    /// Recent unions: both operands, whether of addresses, and the result.
    unions: Vec<((Marking, Marking, bool), Marking)>,
    scratch: Vec<Interval>,
    precision: usize,
    merged: usize,
    coarsened: bool,
}

impl Default for Sets {
    fn default() -> Self {
        Self {
            intervals: Vec::new(),
            ends: vec![0],
            index: vec![Marking::default(); INDEX_SIZE],
            unions: vec![Default::default(); UNION_CACHE_SIZE],
            scratch: Vec::new(),
            precision: 0,
            merged: 0,
            coarsened: false,
        }
    }
}

impl Sets {
    /// Whether some marking of values holds offsets that do not belong in it.
    pub fn are_coarsened(&self) -> bool {
        self.coarsened
    }

    pub fn single(&mut self, offset: u32) -> Marking {
        let interval = (offset.min(u32::MAX - 1), offset.saturating_add(1));
        Marking::of_interval(interval).unwrap_or_else(|| self.intern(&[interval]))
    }

    /// Gives `visit` the intervals of `marking`, ascending.
    #[inline]
    pub fn with<T>(&self, marking: Marking, visit: impl FnOnce(&[Interval]) -> T) -> T {
        let id = marking.0 as usize;
        match marking.interval() {
            Some(interval) => visit(&[interval]),
            None if id == 0 => visit(&[]),
            None => visit(&self.intervals[self.ends[id - 1] as usize..self.ends[id] as usize]),
        }
    }

    /// Each kind united with its like.
    #[inline]
    pub fn merge(&mut self, a: Marks, b: Marks) -> Marks {
        Marks {
            value: self.union(a.value, b.value, false),
            address: self.union(a.address, b.address, true),
        }
    }

    /// The union, kept less finely if it is of addresses.
    #[inline]
    pub fn union(&mut self, a: Marking, b: Marking, of_addresses: bool) -> Marking {
        if a == b || b.is_empty() {
            a
        } else if a.is_empty() {
            b
        } else {
            self.union_of_different(a, b, of_addresses)
        }
    }

    fn union_of_different(&mut self, a: Marking, b: Marking, of_addresses: bool) -> Marking {
        if let (Some(a), Some(b)) = (a.interval(), b.interval())
            && a.0 <= b.1
            && b.0 <= a.1
            && let Some(both) = Marking::of_interval((a.0.min(b.0), a.1.max(b.1)))
        {
            return both;
        }
        let (a, b) = if a.0 < b.0 { (a, b) } else { (b, a) };
        let slot = FxBuildHasher.hash_one(u64::from(a.0) << 32 | u64::from(b.0)) as usize
            % UNION_CACHE_SIZE;
        let key = (a, b, of_addresses);
        if self.unions[slot].0 != key {
            self.unions[slot] = (key, self.new_union(a, b, of_addresses));
        }
        self.unions[slot].1
    }

    fn new_union(&mut self, a: Marking, b: Marking, of_addresses: bool) -> Marking {
        let mut both = std::mem::take(&mut self.scratch);
        self.with(a, |a| self.with(b, |b| unite(a, b, &mut both)));
        self.merged += both.len();

        let Precision { intervals, grain, until } = PRECISIONS[self.precision];
        let limit = if of_addresses { intervals.min(MAX_ADDRESS_INTERVALS) } else { intervals };
        self.coarsened |= !of_addresses && (both.len() > limit || grain > 1);
        close_gaps(&mut both, limit);
        if let [(start, end)] = &mut both[..] {
            *start -= *start % grain;
            *end = end.checked_next_multiple_of(grain).unwrap_or(u32::MAX);
        }
        if self.intervals.len() > until.0 || self.merged > until.1 {
            self.precision += 1;
        }

        let is_same = |&marking: &Marking| self.with(marking, |intervals| intervals == both);
        let inline = || Marking::of_interval(both[0]).filter(|_| both.len() == 1);
        let result = [a, b].into_iter().find(is_same).or_else(inline);
        let result = result.unwrap_or_else(|| self.intern(&both));
        self.scratch = both;
        result
    }

    fn intern(&mut self, intervals: &[Interval]) -> Marking {
        let slot = FxBuildHasher.hash_one(intervals) as usize % INDEX_SIZE;
        if !self.with(self.index[slot], |known| known == intervals) {
            self.index[slot] = Marking(self.ends.len() as u32);
            self.intervals.extend(intervals);
            self.ends.push(self.intervals.len() as u32);
        }
        self.index[slot]
    }
}

/// Makes `into` the union of two ascending lists.
pub(crate) fn unite<'a>(mut a: &'a [Interval], mut b: &'a [Interval], into: &mut Vec<Interval>) {
    into.clear();
    loop {
        let takes_a = b.first().is_none_or(|b| a.first().is_some_and(|a| a < b));
        let list = if takes_a { &mut a } else { &mut b };
        let Some(&next) = list.split_off_first() else { return };
        match into.last_mut() {
            Some(last) if next.0 <= last.1 => last.1 = last.1.max(next.1),
            _ => into.push(next),
        }
    }
}

/// Closes the smallest gaps, the earliest first, until at most `limit` intervals are left.
fn close_gaps(intervals: &mut Vec<Interval>, limit: usize) {
    let Some(excess) = intervals.len().checked_sub(limit + 1) else { return };
    let gap = |pair: &[Interval]| (pair[1].0 - pair[0].1, pair[1].0);
    let mut gaps: Vec<_> = intervals.windows(2).map(gap).collect();
    let widest_closed = *gaps.select_nth_unstable(excess).1;
    intervals.dedup_by(|next, kept| {
        let is_closed = gap(&[*kept, *next]) <= widest_closed;
        if is_closed {
            kept.1 = next.1;
        }
        is_closed
    });
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn offsets(sets: &Sets, marking: Marking) -> BTreeSet<u32> {
        sets.with(marking, |intervals| {
            assert!(intervals.windows(2).all(|pair| pair[0].1 < pair[1].0), "{intervals:?}");
            intervals.iter().flat_map(|&(start, end)| start..end).collect()
        })
    }

    #[test]
    fn unions_of_values_are_exact_and_those_of_addresses_lose_nothing() {
        let (mut sets, mut random) = (Sets::default(), fastrand::Rng::with_seed(1));
        let offset = |index: u32| if index < 90 { index * 3 / 2 } else { (1 << 27) - 95 + index };
        let mut known: Vec<_> = (0..100).map(|index| sets.single(offset(index))).collect();
        for _ in 0..3000 {
            let [a, b] = [(); 2].map(|()| known[random.usize(..known.len())]);
            let expected = &offsets(&sets, a) | &offsets(&sets, b);
            let exact = sets.union(a, b, false);
            assert_eq!(offsets(&sets, exact), expected);
            let coarse = sets.union(a, b, true);
            let holds =
                |&offset| sets.with(coarse, |all| all.iter().any(|i| (i.0..i.1).contains(&offset)));
            assert!(expected.iter().all(holds));
            known.push(exact);
        }
        assert!(!sets.are_coarsened());
    }

    #[test]
    fn a_set_with_ever_more_gaps_is_coarsened_and_says_so() {
        let mut sets = Sets::default();
        let mut sum = Marking::default();
        for offset in (0..100_000).step_by(2) {
            let byte = sets.single(offset);
            sum = sets.union(sum, byte, false);
        }
        assert!(offsets(&sets, sum).is_superset(&(0..100_000).step_by(2).collect()));
        assert!(sets.are_coarsened());
        assert!(sets.intervals.len() < 3 << 20);
    }
}

//! Exact unions of very many markings.
//!
//! A report gives, for each instruction, the union of all that it ever read. Making a new marking
//! at each of its millions of executions would fill the table of sets, so these unions grow in
//! place, outside that table.

use std::ops::Range;

use crate::marking::{Interval, Marking, Marks, Sets, unite};

/// Input offsets of both kinds, each ascending and merged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Input {
    /// Those that values came from.
    pub value: Vec<Range<u64>>,
    /// Those that addresses depended on.
    pub address: Vec<Range<u64>>,
}

/// A growing set of offsets. Adding is cheapest at or near its end, which is how input is read.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ranges {
    sorted: Vec<Interval>,
    /// Merged into `sorted` only once there are as many, so that random order costs no more.
    pending: Vec<Interval>,
}

impl Ranges {
    pub fn add(&mut self, (start, end): Interval) {
        let Some(last) = self.sorted.last_mut().filter(|last| start <= last.1) else {
            return self.sorted.push((start, end));
        };
        if last.0 <= start {
            last.1 = last.1.max(end);
            return;
        }
        let after = self.sorted.partition_point(|known| known.0 <= start);
        if self.sorted[..after].last().is_none_or(|known| known.1 < end) {
            self.pending.push((start, end));
            if self.pending.len() > self.sorted.len() {
                self.settle();
            }
        }
    }

    fn settle(&mut self) {
        self.pending.sort_unstable();
        unite(&std::mem::take(&mut self.sorted), &self.pending, &mut self.sorted);
        self.pending.clear();
    }

    pub fn finish(mut self) -> Vec<Range<u64>> {
        self.settle();
        self.sorted.into_iter().map(|(start, end)| start.into()..end.into()).collect()
    }
}

/// A growing union of markings of one kind.
#[derive(Clone, Debug, Default)]
struct Union {
    ranges: Ranges,
    /// The markings added last. Neighbouring bytes and rounds of a loop mostly repeat them.
    recent: [Marking; 4],
    /// The last that had several intervals. The next mostly differs from it only at its end.
    scattered: Marking,
}

impl Union {
    #[inline]
    fn add(&mut self, marking: Marking, sets: &Sets) {
        if !marking.is_empty() && !self.recent.contains(&marking) {
            self.add_new(marking, sets);
        }
    }

    fn add_new(&mut self, marking: Marking, sets: &Sets) {
        self.recent = [marking, self.recent[0], self.recent[1], self.recent[2]];
        sets.with(marking, |intervals| {
            if let &[only] = intervals {
                return self.ranges.add(only);
            }
            sets.with(std::mem::replace(&mut self.scattered, marking), |mut known| {
                for &(start, end) in intervals {
                    while known.first().is_some_and(|first| first.1 < end) {
                        known = &known[1..];
                    }
                    if known.first().is_none_or(|first| first.0 > start) {
                        self.ranges.add((start, end));
                    }
                }
            });
        });
    }
}

/// A growing [`Input`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    value: Union,
    address: Union,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, marks: Marks, sets: &Sets) {
        self.value.add(marks.value, sets);
        self.address.add(marks.address, sets);
    }

    /// The union of `all`.
    pub fn union(all: impl IntoIterator<Item = Marks>, sets: &Sets) -> Input {
        let mut tally = Self::default();
        all.into_iter().for_each(|marks| tally.add(marks, sets));
        tally.finish()
    }

    pub fn add_input(&mut self, input: &Input) {
        for (from, to) in [(&input.value, &mut self.value), (&input.address, &mut self.address)] {
            from.iter().for_each(|range| to.ranges.add((range.start as u32, range.end as u32)));
        }
    }

    pub fn finish(self) -> Input {
        Input { value: self.value.ranges.finish(), address: self.address.ranges.finish() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_added_in_any_order_come_out_merged() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..200 {
            let (mut ranges, mut expected) = (Ranges::default(), [false; 320]);
            for _ in 0..random.usize(..80) {
                let start = random.u32(..300);
                let end = start + random.u32(1..8);
                ranges.add((start, end));
                expected[start as usize..end as usize].fill(true);
            }
            let ranges = ranges.finish();
            assert!(ranges.windows(2).all(|pair| pair[0].end < pair[1].start));
            let offsets: Vec<_> = ranges.into_iter().flatten().collect();
            assert_eq!(offsets, (0..320).filter(|&at| expected[at as usize]).collect::<Vec<u64>>());
        }
    }
}

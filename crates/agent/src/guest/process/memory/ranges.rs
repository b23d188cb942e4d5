//! A sorted list of ranges of addresses, each with attributes of its own.

use crate::guest::prelude::*;

/// A range of addresses with its attributes, which hold for each part of it too.
pub trait Ranged: Copy {
    fn range(&self) -> Range<u64>;

    fn with_range(self, range: Range<u64>) -> Self;

    /// Whether the two can be joined, if they lie side by side.
    fn is_like(&self, other: &Self) -> bool;
}

/// Up to `N` ranges, in order and not overlapping.
pub struct Ranges<T, const N: usize>(Versioned<List<T, N>>);

impl<T: Copy, const N: usize> CopyFrom for Ranges<T, N> {
    fn copy_from(&mut self, other: &Self) {
        self.0.copy_from(&other.0);
    }
}

impl<T: Ranged, const N: usize> Ranges<T, N> {
    pub fn all(&self) -> &[T] {
        self.0.get()
    }

    /// The index of the first item that ends above `address`.
    fn first_above(&self, address: u64) -> usize {
        self.all().partition_point(|item| item.range().end <= address)
    }

    #[inline]
    pub fn at(&self, address: u64) -> Option<T> {
        self.all().get(self.first_above(address)).filter(|it| it.range().start <= address).copied()
    }

    /// The lowest part of `range` that an item covers.
    pub fn first_in(&self, range: Range<u64>) -> Option<T> {
        let item = self.all().get(self.first_above(range.start))?;
        let part = item.range().start.max(range.start)..item.range().end.min(range.end);
        (!part.is_empty()).then(|| item.with_range(part))
    }

    /// As `first_in`, and takes `rest` on to that part's end. The items may change between calls.
    pub fn next_in(&self, rest: &mut Range<u64>) -> Option<T> {
        self.first_in(rest.clone()).inspect(|part| rest.start = part.range().end)
    }

    /// As `next_in`, for the parts that no item covers.
    pub fn next_gap(&self, rest: &mut Range<u64>) -> Option<Range<u64>> {
        let start = self.extent(rest.start, rest.end, |_| true);
        rest.start = self.first_in(start..rest.end).map_or(rest.end, |it| it.range().start);
        (start < rest.start).then_some(start..rest.start)
    }

    /// Where the items that run on from `address` and satisfy `fits` end, or pass `limit`.
    pub fn extent(&self, address: u64, limit: u64, fits: impl Fn(&T) -> bool) -> u64 {
        let mut end = address;
        for item in &self.all()[self.first_above(address)..] {
            if end >= limit || item.range().start > end || !fits(item) {
                break;
            }
            end = item.range().end;
        }
        end
    }

    /// Whether all of `range` is covered, by items that satisfy `fits`.
    pub fn cover(&self, range: Range<u64>, fits: impl Fn(&T) -> bool) -> bool {
        self.extent(range.start, range.end, fits) >= range.end
    }

    /// Whether any item that overlaps `range` satisfies `fits`.
    pub fn any_in(&self, range: Range<u64>, fits: impl Fn(&T) -> bool) -> bool {
        let onwards = self.all()[self.first_above(range.start)..].iter();
        onwards.take_while(|item| item.range().start < range.end).any(fits)
    }

    pub fn remove(&mut self, range: Range<u64>) -> Result<(), Full> {
        for edge in [range.start, range.end] {
            let index = self.first_above(edge);
            if let Some(&item) = self.all().get(index).filter(|item| item.range().start < edge) {
                let all = self.0.get_mut();
                all.insert(index, item.with_range(item.range().start..edge))?;
                all[index + 1] = item.with_range(edge..item.range().end);
            }
        }
        let within = self.first_above(range.start)..self.first_above(range.end);
        self.0.get_mut().remove(within);
        Ok(())
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.0.get_mut().retain(keep);
    }

    /// Adds `item` in place of what it overlaps, joined to its neighbours if they are alike.
    pub fn insert(&mut self, item: T) -> Result<(), Full> {
        let Range { start, mut end } = item.range();
        self.remove(start..end)?;
        let index = self.first_above(start);
        let all = self.0.get_mut();
        if let Some(above) =
            all.get(index).filter(|it| it.range().start == end && it.is_like(&item))
        {
            end = above.range().end;
            all.remove(index..index + 1);
        }
        match index.checked_sub(1).map(|below| &mut all[below]) {
            Some(below) if below.range().end == start && below.is_like(&item) => {
                *below = below.with_range(below.range().start..end);
                Ok(())
            }
            _ => all.insert(index, item.with_range(start..end)),
        }
    }

    /// Makes the same change to each part of `range` that is covered.
    pub fn change(&mut self, mut range: Range<u64>, edit: impl Fn(&mut T)) -> Result<(), Full> {
        while let Some(mut part) = self.next_in(&mut range) {
            edit(&mut part);
            self.insert(part)?;
        }
        Ok(())
    }

    /// The lowest multiple of `alignment` in `arena` with room for `length` bytes and a gap.
    pub fn find_room(&self, arena: Range<u64>, length: u64, alignment: u64) -> Option<u64> {
        let mut start = arena.start.next_multiple_of(alignment);
        for item in &self.all()[self.first_above(start)..] {
            if start + length < item.range().start {
                break;
            }
            start = (item.range().end + 1).next_multiple_of(alignment);
        }
        (start + length < arena.end).then_some(start)
    }
}

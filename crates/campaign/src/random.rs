//! A worker's random choices. They all come from one seed, so that a campaign can repeat.

pub(crate) struct Random(fastrand::Rng);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// A number below `bound`, or 0 if that is 0.
    pub fn below(&mut self, bound: usize) -> usize {
        self.0.usize(..bound.max(1))
    }

    /// True once in `times` calls, and always if that is 0.
    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    pub fn byte(&mut self) -> u8 {
        self.0.u8(..)
    }

    /// One of `items`, which must not be empty.
    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}

/// Each choice of `table` as many times as its weight says, for [`Random::pick`].
pub(crate) fn by_weight<T: Copy>(table: &[(T, usize)]) -> Vec<T> {
    table.iter().flat_map(|&(choice, weight)| std::iter::repeat_n(choice, weight)).collect()
}

//! How long a node waits between rounds.

use std::time::Duration;

/// Beyond this many nodes, rounds come more seldom, so that a node's load stays the same...
const NODES_AT_FULL_PACE: f64 = 100.0;
/// ...up to this factor.
const MAX_STRETCH: f64 = 10.0;
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// However long the store has been down, it is tried again after this many rounds' time.
const MAX_ROUNDS_SKIPPED: u32 = 4;

/// The time between rounds among `nodes`, where a few would have `every`.
pub(crate) fn stretched(every: Duration, nodes: usize) -> Duration {
    every.mul_f64((nodes as f64 / NODES_AT_FULL_PACE).clamp(1.0, MAX_STRETCH))
}

/// The pause after `failures` failed rounds in a row. `chance`, from 0 to 1, keeps nodes that
/// have started or failed together from staying in step: it moves a round by up to a quarter either
/// way, and shortens the pause after a failure by up to half.
pub(crate) fn pause(round: Duration, failures: u32, chance: f64) -> Duration {
    let Some(doublings) = failures.checked_sub(1) else {
        return round.mul_f64(0.75 + chance / 2.0);
    };
    let doubled = round.min(FIRST_RETRY).saturating_mul(2_u32.saturating_pow(doublings));
    doubled.min(round * MAX_ROUNDS_SKIPPED).mul_f64(0.5 + chance / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_with_each_failure_up_to_a_limit() {
        let seconds = |failures, chance| pause(Duration::from_secs(32), failures, chance).as_secs();
        assert_eq!([0, 1, 2, 3, 8, u32::MAX].map(|it| seconds(it, 1.0)), [40, 1, 2, 4, 128, 128]);
        assert_eq!([0, 3, 99].map(|failures| seconds(failures, 0.0)), [24, 2, 64]);
    }

    #[test]
    fn a_large_cluster_has_fewer_rounds() {
        let seconds = |nodes| stretched(Duration::from_secs(30), nodes).as_secs();
        assert_eq!([1, 100, 200, 1000, 50_000].map(seconds), [30, 30, 60, 300, 300]);
    }
}

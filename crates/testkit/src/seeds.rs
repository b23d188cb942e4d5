//! The random seeds that tests give to campaigns.
//!
//! Any change to the search changes what each seed does. So a test that expects a campaign to find
//! something tries all of [`seeds`], with far more runs than it usually needs. `INSCIO_SEED=N`
//! starts the seeds at N rather than 1, which shows whether a test rests on luck.

/// How many seeds a test of the search tries.
const SEED_COUNT: usize = 3;

/// The seed for a campaign whose result does not depend on what it finds by chance.
pub fn first_seed() -> u64 {
    std::env::var("INSCIO_SEED").map_or(1, |seed| seed.parse().expect("a number in INSCIO_SEED"))
}

/// The seeds for a test of the search. Each is printed, so a failing test shows its last.
pub fn seeds() -> impl Iterator<Item = u64> {
    (first_seed()..).take(SEED_COUNT).inspect(|seed| println!("seed {seed}"))
}

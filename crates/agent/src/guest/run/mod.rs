//! What belongs to the fuzzer's run, and not to the program: its input, its coverage and its trace.

pub mod coverage;
pub mod input;
pub mod trace;

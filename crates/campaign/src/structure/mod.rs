//! The structure of inputs, as far as it can be told with no description of their format, and grammars for where there is one.
//!
//! Random edits of bytes break nearly every input of a strict format, so the code behind its parser sees few mutants. These
//! modules find whole parts, which can be exchanged, repeated and dropped with the input still well formed.

pub(crate) mod chunks;
pub(crate) mod grammar;
pub(crate) mod parts;
pub(crate) mod pool;

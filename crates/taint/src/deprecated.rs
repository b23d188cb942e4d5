//! Earlier names of public items.

/// The earlier name of [`TaintState`](crate::TaintState).
#[deprecated = "use `TaintState`"]
pub type Standstill = crate::TaintState;

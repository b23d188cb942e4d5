//! What nearly every file needs, and takes in one line: the three lowest modules, and the layout
//! that is shared with the host.

pub use core::ops::Range;

pub use super::base::pod::Pod;
pub(crate) use super::base::*;
pub use super::host::{Host, arena, job};
pub use super::linux::abi::*;
pub use super::linux::sys;
pub use crate::layout::*;

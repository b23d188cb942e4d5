//! The real kernel, on which the agent itself runs.
//!
//! A run must leave no trace there. So apart from changing its own mappings, the agent only asks
//! the kernel questions.

pub mod abi;
mod page_map;
mod path;
mod real_answers;
mod real_descriptors;
mod real_files;
mod real_sockets;
mod socket;
pub mod sys;

pub use page_map::PageMap;
pub use path::{Path, ReversePath};
pub use real_answers::Feature;
pub use real_descriptors::Template;
pub use real_files::{Area, RealFile, RealFiles};
pub use socket::{InputSocket, SocketAddress};

//! Shares inputs and findings among machines through an object store, with no server of ours.
//!
//! A [`Node`] keeps a [`Mirror`] of the store's [`Pack`]s in a folder, and brings the two in step
//! a round at a time. Every call blocks: asynchronous code stays inside [`Store`].
//!
//! The feature `cloud`, which is on by default, brings the clients of S3, Google Cloud Storage and
//! Azure. Without it, only a folder can be a store.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use inscio_sync::{Address, Node, Pack, Store};
//!
//! let store = Store::connect(&Address::parse("s3://bucket/readelf".as_ref())?)?;
//! let mut node = Node::open("out/default/sync".as_ref(), "alpha", store, Duration::from_secs(30))?;
//! while !node.pull()? {}
//! node.publish(&Pack::of_inputs("alpha", vec![b"an input".into()]))?;
//! node.push()?;
//! # Ok::<(), inscio_sync::Error>(())
//! ```
//!
//! Nothing in a store is trusted. A pack is checked against its name and its size, and its names
//! are plain; its inputs and its finding are whatever somebody wrote.

mod address;
mod bundle;
mod error;
mod log;
mod marker;
mod members;
mod mirror;
mod node;
mod pace;
mod pack;
mod reader;
mod store;

pub use address::Address;
pub use error::{Error, Result};
pub use log::Log;
pub use members::Share;
pub use mirror::{Delivery, Holdings, Mirror};
pub use node::Node;
pub use pack::{Pack, plain_name};
pub use reader::read;
pub use store::{Deadline, Store};

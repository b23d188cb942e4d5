//! The output folder of a campaign. No other crate knows how it is laid out.
//!
//! The layout is AFL++'s: an output folder holds a folder for each fuzzer [`Instance`], and an
//! input's file name says where that input came from ([`SavedInput`]). This crate gives the paths,
//! reads and builds those names, checks each file's [`Format`] version, writes every file whole or
//! not at all, and takes the lock. It does not know what a campaign or a finding is.
//!
//! It serves inscio's other crates only, and its items change from release to release.

#![doc(hidden)]

mod afl;
mod error;
mod files;
mod instance;
mod names;
pub mod setup;
mod versions;

pub use afl::{PLOT_HEADER, PlotRow};
pub use error::{Error, Result};
pub use files::{
    Draft, Flush, draft_file, draft_folder, list, read, read_regular, remove_drafts, write_whole,
};
pub use instance::{FindingFile, Instance, Lock, Part};
pub use names::{Provenance, SavedInput};
pub use versions::Format;

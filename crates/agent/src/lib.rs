//! The code that inscio injects into a tested process, and the memory layout they share.
//!
//! The crate is compiled twice. As a library it gives the host [`layout`] and [`IMAGE`].
//! With `--cfg inscio_guest`, by `build.rs`, it is that image: a program with no C library, no
//! allocator and no thread-local state, since all of those belong to the program under test.

#![no_std]
#![cfg_attr(inscio_guest, no_main)]
#![allow(unsafe_code)]

#[cfg(any(inscio_guest, clippy))]
mod guest;
#[doc(hidden)]
pub mod layout;

/// The agent, as a static position-independent ELF file.
#[cfg(not(inscio_guest))]
pub const IMAGE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent"));

//! Where things are in the tested process, and what host and agent say to each other.
//!
//! This is the wire format between a host and the agent that it embeds. It is private to the two,
//! and changes from release to release.
//!
//! The tested program can overwrite whatever the agent can, so the shared types hold plain
//! integers only, and the host checks each before it uses it.

mod arenas;
mod checks;
mod control;
mod cpu;
mod delivery;
pub mod i386;
mod intercept;
mod ring;
mod setup;
mod windows;

use core::ops::Range;

pub use arenas::*;
pub use checks::*;
pub use control::*;
pub use cpu::*;
pub use delivery::*;
pub use generated::nr;
pub use intercept::*;
pub use ring::*;
pub use setup::*;
pub use windows::*;

/// Bytes in a page.
pub const PAGE: u64 = 4096;

/// Where the memory shared with the host starts: terabytes from where Linux puts programs, heaps,
/// libraries and stacks, so that a wild 32-bit index cannot reach it.
pub const ZONE: u64 = 0x2a00_0000_0000;

/// Where translated code writes trace and comparison records. The window is full once the cursor's
/// fourth byte is not zero, which code can test without touching the flags.
pub const WINDOW: Range<u64> = ZONE + 0x00f0_0000..ZONE + 0x0100_0000;

/// Room behind the window for the record that crosses its end.
pub const WINDOW_SLACK: u64 = 0x10_0000;

/// The [`Shared`] structure.
pub const SHARED: Range<u64> = ZONE + 0x0200_0000..ZONE + 0x0400_0000;

/// The bytes of a batch of inputs; read-only in the tested process.
pub const INPUTS: Range<u64> = ZONE + 0x0400_0000..ZONE + 0x1400_0000;

/// The tables that give the translation of an indirect branch's target; read-only there too.
pub const TABLES: Range<u64> = ZONE + 0x1400_0000..ZONE + 0x1600_0000;

/// Translated code; read and execute only.
pub const CACHE: Range<u64> = ZONE + 0x1800_0000..ZONE + 0x2400_0000;

/// The size of the file behind all of the above, which is mapped at [`ZONE`].
pub const ZONE_SIZE: u64 = CACHE.end - ZONE;

/// Where the agent is loaded: within a 32-bit jump of the cache.
pub const AGENT: u64 = ZONE + 0x3000_0000;

/// Where the agent keeps its page tables, saved pages and the contents of files in memory.
pub const STORAGE: u64 = ZONE + (1 << 40);

/// The heap and the stack of a program that a run starts.
pub const PROGRAM_ARENA: Range<u64> = 0x3300_0000_0000..0x3400_0000_0000;

/// Every system call's number, on x86-64 and on i386, and the pairs that have one name. `build.rs` takes
/// them from the `syscalls` crate.
#[allow(dead_code, missing_docs)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/calls.rs"));
}

/// Declares an enum that crosses the shared memory as a `u32`.
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u32)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            /// Every variant, in the order of their codes.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The variant that `code` stands for.
            pub fn from_code(code: u32) -> Option<Self> {
                Self::ALL.get(code as usize).copied()
            }
        }
    };
}
use coded;

const _: () = assert!(size_of::<Shared>() as u64 <= SHARED.end - SHARED.start);

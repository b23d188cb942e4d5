//! Addresses in a tested process and in the files that it maps.
//!
//! The two are easy to mix up and differ by where a module was loaded, so each has its own type.

mod cache;
mod modules;
mod runtime;
mod width;

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub use cache::cache_folder;
pub use modules::{Format, Location, Module, ModuleMap};
pub use runtime::{is_windows_runtime, own_frame, own_frames};
pub use width::Width;

macro_rules! address_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl Add<u64> for $name {
            type Output = Self;
            fn add(self, bytes: u64) -> Self {
                Self(self.0.wrapping_add(bytes))
            }
        }

        impl Sub for $name {
            type Output = u64;
            fn sub(self, lower: Self) -> u64 {
                self.0.wrapping_sub(lower.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&format!("{:#x}", self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serialize_address(self.0, serializer)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserialize_address(deserializer).map(Self)
            }
        }
    };
}

address_type! {
    /// An address in the tested process.
    Address
}

address_type! {
    /// An address within one module, as `objdump -d` shows it.
    FileAddress
}

/// Text formats get a hex string; binary ones the number.
fn serialize_address<S: Serializer>(value: u64, serializer: S) -> Result<S::Ok, S::Error> {
    if serializer.is_human_readable() {
        serializer.collect_str(&format_args!("{value:#x}"))
    } else {
        serializer.serialize_u64(value)
    }
}

fn deserialize_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    if !deserializer.is_human_readable() {
        return u64::deserialize(deserializer);
    }
    let text = String::deserialize(deserializer)?;
    text.strip_prefix("0x")
        .and_then(|digits| u64::from_str_radix(digits, 16).ok())
        .ok_or_else(|| de::Error::custom(format_args!("{text:?} is not an address like 0x1f00")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_holds_an_address_as_a_hex_string() {
        assert_eq!(serde_json::to_string(&FileAddress(0x11a0)).unwrap(), "\"0x11a0\"");
        assert_eq!(serde_json::from_str::<FileAddress>("\"0x11a0\"").unwrap(), FileAddress(0x11a0));
        assert!(serde_json::from_str::<FileAddress>("\"main\"").is_err());
    }
}

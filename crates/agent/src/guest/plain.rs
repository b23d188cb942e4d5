//! The C structures that pass between the program, the agent and the kernel as bytes.

use crate::layout::VectorState;

/// A type that is nothing but its bytes.
///
/// # Safety
/// It must have no padding, and any bytes must be valid for it.
pub unsafe trait Plain: Copy {}

// SAFETY: it is an integer.
unsafe impl Plain for u8 {}
// SAFETY: it is an integer.
unsafe impl Plain for u16 {}
// SAFETY: it is an integer.
unsafe impl Plain for u32 {}
// SAFETY: it is an integer.
unsafe impl Plain for u64 {}
// SAFETY: it is an integer.
unsafe impl Plain for i64 {}
// SAFETY: an array has no padding between its items.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}
// SAFETY: it is an array of bytes, whose length is a multiple of its alignment.
unsafe impl Plain for VectorState {}

pub fn zeroed<T: Plain>() -> T {
    // SAFETY: any bytes are valid for it.
    unsafe { core::mem::zeroed() }
}

/// Panics unless there are as many bytes as a `T` has.
pub fn from_bytes<T: Plain>(bytes: &[u8]) -> T {
    let mut value = zeroed();
    bytes_of_mut(&mut value).copy_from_slice(bytes);
    value
}

pub fn bytes_of<T: Plain>(value: &T) -> &[u8] {
    // SAFETY: it has no padding, so each of its bytes is initialised.
    unsafe { core::slice::from_raw_parts((&raw const *value).cast(), size_of::<T>()) }
}

pub fn bytes_of_mut<T: Plain>(value: &mut T) -> &mut [u8] {
    // SAFETY: as in `bytes_of`, and whatever is written leaves it valid.
    unsafe { core::slice::from_raw_parts_mut((&raw mut *value).cast(), size_of::<T>()) }
}

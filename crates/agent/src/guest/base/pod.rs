//! The C structures that pass between the program, the agent and the kernel as bytes.

use crate::layout::VectorState;

/// Plain old data: a type that is nothing but its bytes.
///
/// # Safety
/// It must have no padding, and any bytes must be valid for it.
pub unsafe trait Pod: Copy {}

// SAFETY: it is an integer.
unsafe impl Pod for u8 {}
// SAFETY: it is an integer.
unsafe impl Pod for u16 {}
// SAFETY: it is an integer.
unsafe impl Pod for u32 {}
// SAFETY: it is an integer.
unsafe impl Pod for u64 {}
// SAFETY: it is an integer.
unsafe impl Pod for i64 {}
// SAFETY: an array has no padding between its items.
unsafe impl<T: Pod, const N: usize> Pod for [T; N] {}
// SAFETY: it is an array of bytes, whose length is a multiple of its alignment.
unsafe impl Pod for VectorState {}

pub const fn zeroed<T: Pod>() -> T {
    // SAFETY: any bytes are valid for it.
    unsafe { core::mem::zeroed() }
}

/// Panics unless there are as many bytes as a `T` has.
pub fn from_bytes<T: Pod>(bytes: &[u8]) -> T {
    let mut value = zeroed();
    bytes_of_mut(&mut value).copy_from_slice(bytes);
    value
}

pub fn bytes_of<T: Pod>(value: &T) -> &[u8] {
    // SAFETY: it has no padding, so each of its bytes is initialised.
    unsafe { core::slice::from_raw_parts((&raw const *value).cast(), size_of::<T>()) }
}

pub fn bytes_of_mut<T: Pod>(value: &mut T) -> &mut [u8] {
    // SAFETY: as in `bytes_of`, and whatever is written leaves it valid.
    unsafe { core::slice::from_raw_parts_mut((&raw mut *value).cast(), size_of::<T>()) }
}

//! Copying a page back after a run, which is most of what a restore costs.

use core::arch::x86_64::*;

use crate::guest::prelude::*;

/// Makes the page at `address` equal to that at `source`, and says whether it differed.
/// Most of a dirty page is unchanged, and reading is cheaper than writing.
///
/// # Safety
/// Both must be whole, distinct pages of the program's or of a store, and the first writable.
pub unsafe fn copy_back(address: u64, source: u64) -> bool {
    type Chunk = [__m128i; 8];
    const CHUNKS: usize = PAGE as usize / size_of::<Chunk>();
    // SAFETY: such pages hold no Rust value, and the caller vouches for the rest.
    let (page, source) =
        unsafe { (&mut *(address as *mut [Chunk; CHUNKS]), &*(source as *const [Chunk; CHUNKS])) };
    let mut differed = false;
    for (chunk, original) in page.iter_mut().zip(source) {
        // SAFETY: every x86-64 processor has SSE2.
        let same = unsafe {
            let zero = _mm_setzero_si128();
            let pairs = chunk.iter().zip(original);
            let bits = pairs.fold(zero, |bits, (a, b)| _mm_or_si128(bits, _mm_xor_si128(*a, *b)));
            _mm_movemask_epi8(_mm_cmpeq_epi8(bits, zero)) == 0xffff
        };
        if !same {
            *chunk = *original;
            differed = true;
        }
    }
    differed
}

/// Whether two pages differ.
///
/// # Safety
/// Both must be whole, readable pages.
pub unsafe fn differs(first: u64, second: u64) -> bool {
    type Chunk = [u64; 32];
    type Page = [Chunk; PAGE as usize / size_of::<Chunk>()];
    // SAFETY: such pages hold no Rust value, and the caller vouches for the rest.
    let (first, second) = unsafe { (&*(first as *const Page), &*(second as *const Page)) };
    let differ =
        |(a, b): (&Chunk, &Chunk)| a.iter().zip(b).fold(0, |bits, (a, b)| bits | a ^ b) != 0;
    first.iter().zip(second).any(differ)
}

/// # Safety
/// As for [`copy_back`], and the processor must have AVX2.
#[target_feature(enable = "avx2")]
pub unsafe fn copy_back_with_avx2(address: u64, source: u64) -> bool {
    type Chunk = [__m256i; 8];
    const CHUNKS: usize = PAGE as usize / size_of::<Chunk>();
    // SAFETY: as in `copy_back`.
    let (page, source) =
        unsafe { (&mut *(address as *mut [Chunk; CHUNKS]), &*(source as *const [Chunk; CHUNKS])) };
    let mut differed = false;
    for (chunk, original) in page.iter_mut().zip(source) {
        let differences = chunk.iter().zip(original).map(|(a, b)| _mm256_xor_si256(*a, *b));
        let bits = differences.fold(_mm256_setzero_si256(), |all, bits| _mm256_or_si256(all, bits));
        if _mm256_testz_si256(bits, bits) == 0 {
            *chunk = *original;
            differed = true;
        }
    }
    differed
}

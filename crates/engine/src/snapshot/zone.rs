//! The host's view of the memory that it shares with the agent.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use inscio_agent::layout::{
    AGENTS_TURN, CACHE, HOSTS_TURN, INPUTS, SHARED, Shared, WINDOW, WINDOW_SLACK, ZONE, ZONE_SIZE,
};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use super::remote::{Remote, field};

const WINDOW_SIZE: usize = (WINDOW.end + WINDOW_SLACK - WINDOW.start) as usize;

/// The whole zone, writable, addressed as the tested process addresses it.
#[derive(Debug)]
pub struct Zone(NonNull<u8>);

// SAFETY: it owns its mapping, which is tied to no thread.
unsafe impl Send for Zone {}

impl Zone {
    pub fn map(file: &File) -> io::Result<Self> {
        file.set_len(ZONE_SIZE)?;
        let size = NonZeroUsize::new(ZONE_SIZE as usize).expect("the zone has a size");
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice replaces nothing.
        let start = unsafe { mmap(None, size, protection, MapFlags::MAP_SHARED, file, 0) }?;
        Ok(Self(start.cast()))
    }

    /// Part of the inputs, the tables or the cache, which the tested process can only read.
    /// Panics if the range lies elsewhere: addresses from the agent are checked before.
    pub fn bytes(&mut self, address: u64, length: usize) -> &mut [u8] {
        assert!(address >= INPUTS.start && length as u64 <= CACHE.end.saturating_sub(address));
        // SAFETY: the range is mapped, and nothing but this borrow can write it.
        unsafe { std::slice::from_raw_parts_mut(self.pointer_to(address), length) }
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        self.bytes(address, bytes.len()).copy_from_slice(bytes);
    }

    pub fn shared(&self) -> Remote<'_, Shared> {
        // SAFETY: it is mapped and page-aligned, and holds nothing but integers.
        unsafe { Remote::new(self.pointer_to(SHARED.start).cast()) }
    }

    /// The records that translated code has written.
    pub fn window(&self) -> Remote<'_, [u8; WINDOW_SIZE]> {
        // SAFETY: these are mapped bytes.
        unsafe { Remote::new(self.pointer_to(WINDOW.start).cast()) }
    }

    fn pointer_to(&self, address: u64) -> *mut u8 {
        self.0.as_ptr().wrapping_add((address - ZONE) as usize)
    }

    fn turn(&self) -> &AtomicU32 {
        let turn = field!(self.shared(), turn);
        // SAFETY: it is mapped while `self` lives, and an atomic may change behind a reference.
        unsafe { &*turn.pointer() }
    }

    /// Lets the agent go on.
    pub fn give_turn(&self) {
        self.turn().store(AGENTS_TURN, Ordering::Release);
        // SAFETY: the kernel only uses the word's address.
        unsafe { libc::syscall(libc::SYS_futex, self.turn().as_ptr(), libc::FUTEX_WAKE, 1) };
    }

    /// Waits up to `timeout`, which is less than a second, and says whether the host has the turn.
    pub fn wait_for_turn(&self, timeout: Duration) -> bool {
        let turn = self.turn();
        let seen = turn.load(Ordering::Acquire);
        if seen != HOSTS_TURN {
            let timeout = libc::timespec { tv_sec: 0, tv_nsec: timeout.subsec_nanos().into() };
            // SAFETY: the kernel only reads the word and the timeout.
            unsafe {
                libc::syscall(libc::SYS_futex, turn.as_ptr(), libc::FUTEX_WAIT, seen, &timeout)
            };
        }
        turn.load(Ordering::Acquire) == HOSTS_TURN
    }
}

impl Drop for Zone {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `map`, and every borrow of it has ended.
        let _ = unsafe { munmap(self.0.cast(), ZONE_SIZE as usize) };
    }
}

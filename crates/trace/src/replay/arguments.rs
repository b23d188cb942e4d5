//! The arguments that a 32-bit function gets on the stack.
//!
//! Such code has no registers from `r8` on. So at a function's entry the replay lets those stand for the
//! first arguments, with their values and their shadows. Whatever looks for arguments in registers then
//! serves both widths.

use inscio_semantics::{Cell, Place};

use super::Domain;
use super::machine::Machine;

/// The registers that stand for them.
const STACK_ARGUMENTS: [u8; 6] = [8, 9, 10, 11, 12, 13];

const WORD: u64 = 4;
/// Arguments are stored just before the call, so few stores need to be kept.
const MAX_STORES: usize = 256;

/// The latest words that were stored, each as its address and its value.
pub(super) struct RecentStores([(u64, u32); MAX_STORES]);

impl RecentStores {
    pub fn new() -> Box<Self> {
        Box::new(Self([(0, 0); MAX_STORES]))
    }

    /// Those of other stores than of a word to the stack would only take their room.
    #[inline]
    pub fn add(&mut self, address: u64, value: u64, bits: u8, stack_pointer: u64) {
        let is_near =
            address.wrapping_sub(stack_pointer).wrapping_add(WORD) < MAX_STORES as u64 * WORD;
        if is_near && bits == 32 {
            self.0[(address / WORD) as usize % MAX_STORES] = (address, value as u32);
        }
    }

    fn get(&self, address: u64) -> u32 {
        Some(self.0[(address / WORD) as usize % MAX_STORES])
            .filter(|it| it.0 == address)
            .map_or(0, |it| it.1)
    }
}

impl<D: Domain> Machine<'_, D> {
    /// The last instruction may have gone to a function.
    pub(super) fn show_stack_arguments(&mut self) {
        let Some(stores) = &self.recent_stores else { return };
        let first = self.registers.values[Cell::STACK_POINTER.index()].wrapping_add(WORD);
        for (position, index) in (0..).zip(STACK_ARGUMENTS) {
            let (place, address) =
                (Place::from(Cell::general(index)), first.wrapping_add(position * WORD));
            self.registers.put(place, 64, stores.get(address).into());
            self.registers.mark(place, WORD as usize, |byte| {
                self.memory.get(address.wrapping_add(byte.into()))
            });
        }
    }
}

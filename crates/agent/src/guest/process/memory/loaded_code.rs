//! The code of DLLs that a run loads. Wine reads it into anonymous memory, at an address of its own
//! choice, so only its bytes can tell that it is the same as in the runs before.

use super::Memory;
use crate::guest::prelude::*;

impl Memory {
    /// Whether `range`, which has just become read-only code, has held this code whenever it had
    /// any.
    pub(super) fn is_same_code(&mut self, Range { start, end }: Range<u64>) -> bool {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let Ok(code) = self.bytes(start, end - start) else { return false };
        let words = code.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        let hash = words.fold(0, |hash: u64, word| (hash.rotate_left(5) ^ word).wrapping_mul(ODD));
        let now = (start, end, Some(hash));
        let mut earlier =
            self.loaded_code.iter_mut().filter(|it| it.0 < end && start < it.1).peekable();
        match earlier.peek() {
            None => return self.loaded_code.push(now).is_ok(),
            Some(same) if **same == now => return true,
            Some(_) => {}
        }
        for (start, end, hash) in earlier {
            if hash.take().is_some() {
                Host.ask(Request::CodeChanged, [*start, *end]);
            }
        }
        false
    }
}

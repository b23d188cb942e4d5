//! The C library's string routines read past the end on purpose, a vector at a time. So their loads
//! go unchecked, and each call is checked for the bytes that the routine is defined to use.

use crate::guest::{Agent, End};
use crate::layout::{HEAP_ARENA, MAX_THREADS, PAGE, READS, Routine, WRITES};

/// The most stack that such a routine takes.
const LARGEST_FRAME: u64 = 4096;
const UNBOUNDED: u64 = u64::MAX;

impl Agent {
    pub(super) fn check_arguments(
        &mut self,
        routine: Routine,
        [first, second, third]: [u64; 3],
    ) -> Result<(), End> {
        *self.routine_frame() = (self.stack_pointer(), self.return_address());
        if !HEAP_ARENA.contains(&first) && !HEAP_ARENA.contains(&second) {
            return Ok(());
        }
        let (one, both, wanted) = ([first; 2], [first, second], second as u8);
        let ends = |byte, _| byte == 0;
        let ends_or_differs = |a, b| a == 0 || a != b;
        let of_both = |length| (length, length, 0);
        // The bytes read behind the first argument and the second, and written behind the first.
        let (of_first, of_second, written) = match routine {
            Routine::Copy => (0, third, third),
            Routine::Fill => (0, 0, third),
            Routine::Compare => of_both(self.scan(both, third, |a, b| a != b)),
            Routine::Find => (self.scan(one, third, |byte, _| byte == wanted), 0, 0),
            Routine::Length => (self.scan(one, UNBOUNDED, ends), 0, 0),
            Routine::BoundedLength => (self.scan(one, second, ends), 0, 0),
            Routine::FindInString => {
                (self.scan(one, UNBOUNDED, |byte, _| byte == 0 || byte == wanted), 0, 0)
            }
            Routine::CopyString => {
                let length = self.scan([second; 2], UNBOUNDED, ends);
                (0, length, length)
            }
            Routine::BoundedCopyString => (0, self.scan([second; 2], third, ends), third),
            Routine::Append => {
                let [old, added] = both.map(|string| self.scan([string; 2], UNBOUNDED, ends));
                (old, added, (old + added).saturating_sub(1))
            }
            Routine::CompareStrings => of_both(self.scan(both, UNBOUNDED, ends_or_differs)),
            Routine::BoundedCompareStrings => of_both(self.scan(both, third, ends_or_differs)),
            Routine::CompareFolded => {
                of_both(self.scan(both, UNBOUNDED, |a, b| a == 0 || !a.eq_ignore_ascii_case(&b)))
            }
            _ => return Ok(()),
        };
        self.check(first, of_first, READS)?;
        self.check(second, of_second, READS)?;
        self.check(first, written, WRITES)
    }

    /// Where the running thread entered its last such routine. Another thread may run in mid-call.
    pub(super) fn routine_frame(&mut self) -> &mut (u64, u64) {
        &mut self.heap.in_routine[self.world.state.current % MAX_THREADS]
    }

    /// Whether the last such routine seems not to have returned: its return address is still there.
    pub(super) fn is_in_string_routine(&mut self) -> bool {
        let (stack, return_address) = *self.routine_frame();
        stack.wrapping_sub(self.stack_pointer()) < LARGEST_FRAME
            && self.read::<u64>(stack).is_ok_and(|word| word == return_address)
    }

    /// How many bytes are read behind both pointers: up to `most`, and with the first pair that
    /// `stops`. It looks no further than one byte past a block.
    fn scan(&mut self, pointers: [u64; 2], most: u64, stops: impl Fn(u8, u8) -> bool) -> u64 {
        let rooms = pointers.map(|pointer| self.heap.room_at(pointer).saturating_add(1));
        let (most, mut done) = (most.min(rooms[0]).min(rooms[1]), 0);
        while done < most {
            let [a, b] = pointers.map(|pointer| pointer.wrapping_add(done));
            let length = (PAGE - (a % PAGE).max(b % PAGE)).min(most - done);
            let (Ok(a), Ok(b)) = (self.for_reading(a, length), self.for_reading(b, length)) else {
                break;
            };
            let (a, b) = (self.memory.get(a), self.memory.get(b));
            if let Some(at) = a.iter().zip(b).position(|(&a, &b)| stops(a, b)) {
                return done + at as u64 + 1;
            }
            done += length;
        }
        done
    }
}

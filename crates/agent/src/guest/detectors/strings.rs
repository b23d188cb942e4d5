//! The C library's string routines read past the end on purpose, a vector at a time. So their loads
//! go unchecked, and each call is checked for the bytes that the routine is defined to use.

use super::{Detectors, globals, locals, stack};
use crate::guest::cpu;
use crate::guest::detectors::access::Access;
use crate::guest::prelude::*;
use crate::guest::process::{Memory, Process};

const UNBOUNDED: u64 = u64::MAX;

impl Detectors {
    pub fn check_arguments(
        &mut self,
        process: &mut Process,
        routine: Routine,
        [first, second, third]: [u64; 3],
    ) -> Result<(), End> {
        *self.reporter.routine_frame(process) =
            (cpu::stack_pointer(), process.memory.return_address());
        let frames = stack::frames(process);
        let fills_array =
            matches!(routine, Routine::CopyString | Routine::Append | Routine::BoundedAppend);
        let fills_global = fills_array && globals::size_at(first).is_some();
        if !fills_global
            && ![first, second]
                .iter()
                .any(|it| arena(Arena::CheckedHeap).contains(it) || frames.contains(it))
        {
            return Ok(());
        }
        let memory = &mut process.memory;
        let (one, both, wanted) = ([first; 2], [first, second], second as u8);
        let ends = |byte, _| byte == 0;
        let is_last = |a, b| a == 0 || a != b;
        let is_last_folded = |a: u8, b| a == 0 || !a.eq_ignore_ascii_case(&b);
        let of_both = |length| (length, length, 0);
        // The bytes read behind the first argument and the second, and written behind the first.
        let (of_first, of_second, written) = match routine {
            Routine::Copy => (0, third, third),
            Routine::Fill => (0, 0, third),
            Routine::Compare => of_both(self.scan(memory, both, third, |a, b| a != b)),
            Routine::Find => (self.scan(memory, one, third, |byte, _| byte == wanted), 0, 0),
            Routine::Length => (self.scan(memory, one, UNBOUNDED, ends), 0, 0),
            Routine::BoundedLength => (self.scan(memory, one, second, ends), 0, 0),
            Routine::FindInString => {
                (self.scan(memory, one, UNBOUNDED, |byte, _| byte == 0 || byte == wanted), 0, 0)
            }
            Routine::CopyString => {
                let length = self.scan(memory, [second; 2], UNBOUNDED, ends);
                (0, length, length)
            }
            Routine::BoundedCopyString => (0, self.scan(memory, [second; 2], third, ends), third),
            Routine::Append => {
                let [old, added] =
                    both.map(|string| self.scan(memory, [string; 2], UNBOUNDED, ends));
                (old, added, (old + added).saturating_sub(1))
            }
            Routine::BoundedAppend => {
                let old = self.scan(memory, one, UNBOUNDED, ends);
                let read = self.scan(memory, [second; 2], third, ends);
                let has_end = read > 0
                    && memory.read::<u8>(second.wrapping_add(read - 1)).is_ok_and(|it| it == 0);
                (old, read, old + read - u64::from(has_end))
            }
            Routine::CompareStrings => of_both(self.scan(memory, both, UNBOUNDED, is_last)),
            Routine::BoundedCompareStrings => of_both(self.scan(memory, both, third, is_last)),
            Routine::CompareFolded => of_both(self.scan(memory, both, UNBOUNDED, is_last_folded)),
            _ => return Ok(()),
        };
        if fills_global {
            globals::check(process, &mut self.reporter, first, Access::write(first, written));
        }
        if fills_array && written > 0 && self.has(Detector::Locals) {
            let last = Access::write(first.wrapping_add(written - 1), 1);
            locals::check(process, &mut self.reporter, first, last, None);
        }
        self.on_access(process, Access::read(first, of_first))?;
        self.on_access(process, Access::read(second, of_second))?;
        self.on_access(process, Access::write(first, written))
    }

    /// How many bytes are read behind both pointers: up to `limit`, and with the first pair that
    /// `stops`. It looks no further than one byte past a block.
    fn scan(
        &self,
        memory: &mut Memory,
        pointers: [u64; 2],
        limit: u64,
        stops: impl Fn(u8, u8) -> bool,
    ) -> u64 {
        let rooms =
            pointers.map(|pointer| self.heaps[self.space].room_at(pointer).saturating_add(1));
        let (limit, mut done) = (limit.min(rooms[0]).min(rooms[1]), 0);
        while done < limit {
            let [a, b] = pointers.map(|pointer| pointer.wrapping_add(done));
            let length = (PAGE - (a % PAGE).max(b % PAGE)).min(limit - done);
            let (Ok(a), Ok(b)) = (memory.for_reading(a, length), memory.for_reading(b, length))
            else {
                break;
            };
            let (a, b) = (memory.get(a), memory.get(b));
            if let Some(at) = a.iter().zip(b).position(|(&a, &b)| stops(a, b)) {
                return done + at as u64 + 1;
            }
            done += length;
        }
        done
    }
}

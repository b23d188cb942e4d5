//! The stack checker: accesses that reach a frame's canary, saved registers or return address.
//!
//! Translated code marks each of those words in a shadow as it is written, and looks there before an access
//! through a pointer. Marks are not taken away when a function returns, since it may never do so. They go
//! when their memory next comes above the stack pointer, and those below that mean nothing.

use core::ops::Range;

use super::access::Access;
use super::reports::Reporter;
use crate::guest::cpu;
use crate::guest::prelude::*;
use crate::guest::process::{Memory, Process};

/// A stack pointer that drops further than this has gone to another stack.
pub const MAX_FRAME: u64 = 64 << 20;

pub fn reserve(memory: &mut Memory) -> Result {
    memory.add_agents_own(FRAME_SHADOW, PROT_READ, false)
}

fn shadow(address: u64) -> u64 {
    FRAME_SHADOW.start + u64::from(address as u32)
}

/// Takes the marks, and the arrays' numbers, from memory that the stack pointer has just gone down over.
pub fn forget_guards(memory: &mut Memory, range: Range<u64>) {
    let length = range.end.wrapping_sub(range.start);
    for (detector, all) in [(Detector::Stack, FRAME_SHADOW), (Detector::Locals, ARRAY_SHADOW)] {
        if Host.checks.enabled & detector.bit() != 0 && length <= MAX_FRAME {
            let start = all.start + u64::from(range.start as u32);
            super::clear(memory, start..all.end.min(start + length));
        }
    }
}

/// The frames of the running thread. A coroutine's stack elsewhere has no known end, and counts as empty.
pub fn frames(process: &Process) -> Range<u64> {
    let (bottom, first) = (cpu::stack_pointer(), process.memory.bounds.stack());
    // The C library puts a further thread's own variables right above its stack.
    let own = if cpu::is_32_bit() { Host.cpu.context.gs_base } else { Host.cpu.context.fs_base };
    let holds_own =
        || process.memory.regions.at(bottom).is_some_and(|it| (bottom..it.end).contains(&own));
    match () {
        () if first.contains(&bottom) => bottom..first.end,
        () if process.threads.current != 0 && holds_own() => bottom..own,
        () => bottom..bottom,
    }
}

/// Decides an instruction's access, of which the shadow marks some byte.
pub fn check_instruction(process: &mut Process, reporter: &mut Reporter, access: Access) {
    let Access { address, length, way } = access;
    let is_aligned = length.is_power_of_two() && address.is_multiple_of(length);
    match first_guard(process, access) {
        // That is how unwinders, garbage collectors and `setjmp` work.
        Some((_, guard))
            if is_aligned
                && length == cpu::word_size()
                && (way == READS || guard != Guard::Canary) => {}
        // Such a load cannot fault, so compilers make it and drop what lies behind the variable.
        Some((at, _)) if is_aligned && way == READS && at > address => {}
        Some(found) => report(process, reporter, access, found),
        None => {}
    }
}

/// Tells the host if an access of which every byte is used reaches a guard.
pub fn check(process: &mut Process, reporter: &mut Reporter, access: Access) {
    // An unwinder copies registers with `memcpy`.
    let is_one_word =
        access.length == cpu::word_size() && access.address.is_multiple_of(cpu::word_size());
    if let Some(found) = first_guard(process, access).filter(|_| !is_one_word) {
        report(process, reporter, access, found);
    }
}

fn first_guard(process: &mut Process, access: Access) -> Option<(u64, Guard)> {
    let frames = frames(process);
    let (start, end) =
        (access.address, access.address.saturating_add(access.length).min(frames.end));
    let length =
        frames.contains(&start).then(|| (end - start).min(FRAME_SHADOW.end - shadow(start)))?;
    let marks = process.memory.bytes(shadow(start), length).ok()?;
    let at = marks.iter().position(|&mark| mark != 0)?;
    Some((start + at as u64, Guard::from_code(marks[at].into())?))
}

fn report(
    process: &mut Process,
    reporter: &mut Reporter,
    access: Access,
    (at, guard): (u64, Guard),
) {
    let event = CheckEvent::FrameOverrun as u32;
    let report = Report { event, object: guard as u64, offset: at as i64, ..Report::default() };
    reporter.send(process, access, Some(at / cpu::word_size() * cpu::word_size()), report);
}

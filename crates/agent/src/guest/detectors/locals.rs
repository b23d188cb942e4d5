//! Accesses that start from one array of a frame, and end in another. The host has inferred where those lie.
//!
//! Each array has a number in a shadow. Translated code compares the number at an access with that at its anchor:
//! the base that an index is added to, or where a walking pointer has last been.

use super::access::Access;
use super::reports::Reporter;
use super::{furthest, stack, unset};
use crate::guest::cpu;
use crate::guest::prelude::*;
use crate::guest::process::{Memory, Process};

/// A compiler moves a base back by a few elements for `array[i - 2]`, into the array before.
const MIN_ELEMENTS: u64 = 3;

/// The distance of an access that is only one element beyond its array. Others grow with the bytes from the anchor.
const ONE_ELEMENT: u64 = 1;

/// Of wider elements, every second or each is aligned like an array, and code often takes the address of one.
const MAX_SUSPECT_LENGTH: u64 = 4;

/// After so many crossings in one run, each anchor that crosses again loses its number.
const MAX_CROSSINGS: u32 = 4096;

pub fn reserve(memory: &mut Memory) -> Result {
    memory.add_agents_own(ARRAY_SHADOW, PROT_READ, false)
}

fn shadow(address: u64) -> u64 {
    ARRAY_SHADOW.start + u64::from(address as u32)
}

fn number_at(memory: &mut Memory, address: u64) -> u8 {
    memory.read(shadow(address)).unwrap_or(0)
}

/// Numbers the arrays of the frame that has just been made.
pub fn mark_arrays(memory: &mut Memory, detail: u32) {
    if unset::filling() != 0 {
        return;
    }
    let base = cpu::register(if detail & FROM_FRAME_POINTER != 0 { reg::RBP } else { reg::RSP });
    let bounds = Host.checks.bounds;
    for pair in bounds[..MAX_BOUNDS.min((detail as u8).into())].windows(2) {
        let [start, end] =
            [pair[0], pair[1]].map(|it| base.wrapping_add_signed(i64::from(it) * ARRAY_ALIGNMENT));
        if let Ok(numbers) = memory.bytes_mut(shadow(start), end.wrapping_sub(start)) {
            numbers.fill((start / ARRAY_ALIGNMENT as u64 % u64::from(u8::MAX)) as u8 + 1);
        }
    }
}

pub struct Locals {
    crossings: u32,
}

impl Locals {
    pub fn begin_run(&mut self) {
        self.crossings = 0;
    }

    /// The instruction whose exit has this `detail` is about to leave the array of `Checks::selector`.
    pub fn check_instruction(
        &mut self,
        process: &mut Process,
        reporter: &mut Reporter,
        detail: u32,
    ) {
        let (anchor, access) = (Host.checks.selector, Access::of_exit(detail));
        let step = i64::from((detail >> LANE_SHIFT) as i16);
        self.crossings = self.crossings.saturating_add(1);
        if self.crossings > MAX_CROSSINGS {
            let _ = process.memory.write(shadow(anchor), 0_u8);
        } else if detail & BY_STEPS != 0 {
            let mut host = Host;
            let last = &mut host.checks.furthest[place_index(Host.cpu.context.rip)].address;
            // Any other change of array is the start of another walk.
            if [anchor, *last].contains(&access.address.wrapping_add_signed(-step)) {
                *last = access.address;
                Host.checks.address = anchor;
                check(process, reporter, anchor, access, Some(step.unsigned_abs()));
            }
        } else if access.address.wrapping_sub(anchor) >= MIN_ELEMENTS * step.unsigned_abs() {
            check(process, reporter, anchor, access, Some(step.unsigned_abs()));
        }
    }
}

/// Tells the host if `access` lies in another array than `anchor`, whose elements have `size` bytes. A string
/// has no such size: it is not meant to run on into another member or variable, so any distance is suspect.
pub fn check(
    process: &mut Process,
    reporter: &mut Reporter,
    anchor: u64,
    access: Access,
    size: Option<u64>,
) {
    if !stack::frames(process).contains(&anchor) {
        return;
    }
    let own = number_at(&mut process.memory, anchor);
    if own == 0 || own == number_at(&mut process.memory, access.address) {
        return;
    }
    let offset = access.address.wrapping_sub(anchor) as i64;
    let before = access.address.wrapping_add_signed(-offset.signum() * size.unwrap_or(1) as i64);
    let is_next = own == number_at(&mut process.memory, before);
    let distance = if is_next { ONE_ELEMENT } else { ONE_ELEMENT + offset.unsigned_abs() };
    let is_suspect = is_next && access.length <= MAX_SUSPECT_LENGTH || size.is_none();
    furthest::note(reporter.place(process), distance, is_suspect);
    if is_suspect && Host.checks.watched == LOCAL_OVERRUNS {
        let report = Report {
            event: CheckEvent::LocalOverrun as u32,
            size: size.unwrap_or(0),
            offset,
            ..Report::default()
        };
        reporter.send(process, access, None, report);
    }
}

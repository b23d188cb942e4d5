//! Accesses that start from one global variable, and end in another. The host has inferred where those lie.

use super::access::Access;
use super::furthest;
use super::reports::Reporter;
use crate::guest::prelude::*;
use crate::guest::process::Process;

/// The size of the variable that starts at `address`, if one does.
pub fn size_at(address: u64) -> Option<u64> {
    let host = Host;
    let all = host.checks.globals.get(..host.checks.global_count as usize)?;
    all.binary_search_by_key(&address, |&[start, _]| start).ok().map(|index| all[index][1])
}

/// Tells the host if `access` steps over the end of a variable at `start`. One that jumps further has
/// more often shown the variable to be larger than it seemed.
pub fn check(process: &mut Process, reporter: &mut Reporter, start: u64, access: Access) {
    let offset = access.address.wrapping_sub(start) as i64;
    let Some(size) = size_at(start) else { return };
    let beyond = offset.saturating_add_unsigned(access.length).saturating_sub_unsigned(size);
    if beyond > 0 {
        furthest::note(reporter.place(process), beyond as u64, false);
    }
    if size.wrapping_sub(offset as u64) < access.length {
        let event = CheckEvent::GlobalOverrun as u32;
        let report = Report { event, object: start, size, offset, ..Report::default() };
        reporter.send(process, access, Some(start), report);
    }
}

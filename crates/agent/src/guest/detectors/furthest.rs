//! How far each instruction has gone beyond an array. The host mutates the inputs that go furthest.

use super::unset;
use crate::guest::prelude::*;

/// A distance is told of if it beats the last by its own fraction of this.
const MIN_GAIN_DIVISOR: u64 = 8;

/// Tells the host if the instruction at `place` has never come this `distance`, and whether that `is_suspect`.
pub fn note(place: u64, distance: u64, is_suspect: bool) {
    let mut host = Host;
    let known = &mut host.checks.furthest[place_index(place)];
    let is_further = distance - distance / MIN_GAIN_DIVISOR > known.distance;
    let is_wanted = Host.checks.watched == FURTHEST && unset::filling() == 0;
    if is_wanted && (known.place != place || is_further) {
        (known.place, known.distance) = (place, distance);
        let event = CheckEvent::WentFurther as u32;
        Host.report(Report {
            event,
            object: place,
            size: distance,
            offset: is_suspect.into(),
            ..Report::default()
        });
    }
}

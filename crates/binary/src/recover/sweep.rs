//! A linear sweep: decodes a region from end to end, as a second opinion on where instructions
//! start.

use std::ops::Range;

use iced_x86::FlowControl;

use super::{Knowledge, shapes};

/// The most bytes swept at once.
const MAX_SWEEP_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Sweep {
    /// Up to the first oddity, which is probably data.
    plain: Range<u64>,
    /// Whether the whole region decodes to ordinary instructions.
    pub is_clean: bool,
    starts: Vec<u64>,
    /// The first real instruction after each one that may not fall through.
    pub after_stops: Vec<u64>,
    /// Every fixed address that an operand names, sorted.
    references: Vec<u64>,
}

impl Sweep {
    pub fn new(known: &Knowledge, region: Range<u64>) -> Self {
        let mut sweep = Self { plain: region.start..region.start, ..Self::default() };
        if known.is_out_of_budget() {
            return sweep;
        }
        let end = region.end.min(region.start.saturating_add(MAX_SWEEP_BYTES));
        let mut has_stopped = false;
        for instruction in known.image.instructions(region.start..end) {
            if shapes::is_odd(&instruction) {
                break;
            }
            sweep.plain.end = instruction.next_ip();
            sweep.starts.push(instruction.ip());
            sweep.references.extend(shapes::named_address(&instruction));
            if !shapes::is_padding(&instruction) {
                sweep.after_stops.extend(has_stopped.then_some(instruction.ip()));
                has_stopped =
                    shapes::stops(&instruction) || instruction.flow_control() == FlowControl::Call;
            }
        }
        // Sweeping is cheaper than exploring.
        known.spend(sweep.starts.len() / 4);
        sweep.is_clean = sweep.plain.end == region.end;
        sweep.references.sort_unstable();
        sweep
    }

    pub fn starts_instruction(&self, address: u64) -> bool {
        self.starts.binary_search(&address).is_ok()
    }

    /// Whether `address` is in the middle of an instruction.
    pub fn splits(&self, address: u64) -> bool {
        self.plain.contains(&address) && !self.starts_instruction(address)
    }

    /// The lowest address above `address` that the code names.
    pub fn next_reference(&self, address: u64) -> Option<u64> {
        self.references.get(self.references.partition_point(|&at| at <= address)).copied()
    }
}

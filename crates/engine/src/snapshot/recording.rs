//! Collecting what translated code writes into the window: a trace, or comparisons.

use inscio_address::Address;
use inscio_agent::layout::{
    CALL_BYTES, ComparisonRecord, EventKind, EventRecord, VectorState, WINDOW, register_and_byte,
};
use inscio_trace::{Event, Registers, Trace};
use rustc_hash::FxHashMap;

use super::remote::field;
use super::translate::{Cache, ComparisonSite};
use crate::{Comparison, Operands};

/// How many distinct comparisons are kept for each instruction.
const MAX_PER_INSTRUCTION: usize = 32;

pub enum Recording<'a> {
    Trace { trace: &'a mut Trace, room: usize },
    Comparisons(&'a mut Comparisons),
}

#[derive(Default)]
pub struct Comparisons {
    pub all: Vec<Comparison>,
    /// For each instruction, the places of its own in `all`.
    places: FxHashMap<u64, Vec<usize>>,
}

impl Recording<'_> {
    /// Empties the window. Returns whether the run should go on.
    pub fn drain(&mut self, cache: &Cache) -> bool {
        let (shared, window) = (cache.zone().shared(), cache.zone().window());
        let end = field!(shared, cpu.cursor).replace(WINDOW.start);
        let length = end.saturating_sub(WINDOW.start) as usize;
        let count = field!(shared, events.count).replace(0) as usize;
        match self {
            Self::Trace { trace, .. } if trace.cut => false,
            Self::Trace { trace, room } => {
                let records = field!(shared, events.records).first(count);
                let start = trace.records.len();
                window.append_to(&mut trace.records, length);
                let (length, count) = (trace.records.len() - start, records.len());
                let position = |record: &EventRecord| start + length.min(record.position as usize);
                trace.events.extend(
                    records.iter().filter_map(|record| Some((position(record), event(record)?))),
                );
                *room = room.saturating_sub(length + count * size_of::<(usize, Event)>());
                trace.cut = *room == 0;
                !trace.cut
            }
            Self::Comparisons(comparisons) => {
                let records = window.first(length);
                let mut rest = &records[..];
                while let Some(after) = comparisons.take_record(rest, &cache.comparison_sites) {
                    rest = after;
                }
                true
            }
        }
    }

    pub fn add_registers(&mut self, cache: &Cache) {
        let (true, Self::Trace { trace, room }) = (self.drain(cache), self) else { return };
        let shared = cache.zone().shared();
        let (context, mut vectors) =
            (field!(shared, cpu.context).get(), field!(shared, vectors).get());
        vectors.materialise();
        let registers = Registers {
            general: context.general,
            flags: context.flags,
            fs_base: context.fs_base,
            gs_base: context.gs_base,
            vector: std::array::from_fn(|index| {
                std::array::from_fn(|byte| vectors.0[VectorState::offset(index, byte)])
            }),
        };
        *room = room.saturating_sub(size_of::<Registers>());
        trace.events.push((trace.records.len(), Event::Registers(Box::new(registers))));
    }

    /// Notes that the last record, of `size` bytes, got only as far as `completed` instructions.
    pub fn add_fault(&mut self, cache: &Cache, (size, completed): (u16, u16)) {
        let was_cut = matches!(self, Self::Trace { trace, .. } if trace.cut);
        self.drain(cache);
        if let (false, Self::Trace { trace, .. }) = (was_cut, self) {
            let start = trace.records.len().saturating_sub(size as usize);
            trace.events.push((start, Event::Faulted { completed: completed.into() }));
        }
    }
}

fn event(record: &EventRecord) -> Option<Event> {
    let [first, second, third] = record.values;
    let kind = EventKind::from_code(record.kind)?;
    Some(match kind {
        EventKind::Thread => Event::Thread(first as u32),
        EventKind::Forked => Event::Thread(first as u32 | Event::FORKED),
        EventKind::Register => Event::Register { index: first as u8 % 16, value: second },
        EventKind::Input => Event::Input { address: Address(first), offset: second, length: third },
        EventKind::InputInGeneral | EventKind::InputInVector => Event::InputInRegister {
            vector: kind == EventKind::InputInVector,
            index: register_and_byte(first).0 as u8,
            start: register_and_byte(first).1 as u8,
            offset: second,
            length: third as u8,
        },
        EventKind::Overwritten => Event::Overwritten { address: Address(first), length: second },
        EventKind::Copied => {
            Event::Copied { from: Address(first), to: Address(second), length: third }
        }
        EventKind::SignalEntered => Event::SignalEntered,
        EventKind::SignalReturned => Event::SignalReturned,
    })
}

impl Comparisons {
    /// Adds the record at the start of `bytes`, and returns what follows it.
    fn take_record<'a>(&mut self, bytes: &'a [u8], sites: &[ComparisonSite]) -> Option<&'a [u8]> {
        let (record, rest) = bytes.split_first_chunk::<{ size_of::<ComparisonRecord>() }>()?;
        let (id, values) = record.split_first_chunk()?;
        let (values, _) = values.as_chunks();
        let values = [values[0], values[1]].map(u64::from_le_bytes);
        let &ComparisonSite(address, size) = sites.get(u32::from_le_bytes(*id) as usize)?;
        if size > 0 {
            let values = values.map(|value| value & u64::MAX >> (64 - 8 * size.min(8)));
            self.add(address, Operands::Integers { size, values });
            return Some(rest);
        }
        let (sides, rest) = rest.split_at_checked(2 * CALL_BYTES)?;
        let side = |index: usize| {
            sides[index * CALL_BYTES..][..CALL_BYTES.min(values[index] as usize)].to_vec()
        };
        self.add(address, Operands::Bytes([side(0), side(1)]));
        Some(rest)
    }

    fn add(&mut self, address: u64, operands: Operands) {
        let is_equal = |operands: &Operands| match operands {
            Operands::Integers { values, .. } => values[0] == values[1],
            Operands::Bytes([first, second]) => first == second,
        };
        let places = self.places.entry(address).or_default();
        if places.len() == MAX_PER_INSTRUCTION {
            // The one that failed is often the last of many that passed, and the one to know.
            let last = &mut self.all[places[MAX_PER_INSTRUCTION - 1]].operands;
            if !is_equal(&operands) {
                *last = operands;
            }
        } else if places.iter().all(|&place| self.all[place].operands != operands) {
            places.push(self.all.len());
            self.all.push(Comparison { address: Address(address), operands });
        }
    }
}

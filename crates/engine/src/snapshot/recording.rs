//! Collecting what translated code writes into the window: a trace, or comparisons. A profile's stacks
//! are collected here too.

use inscio_address::Address;
use inscio_agent::layout::{
    CALL_BYTES, ComparisonRecord, EventKind, EventRecord, VectorState, WINDOW, register_and_byte,
};
use inscio_trace::{Event, Registers, Trace};
use rustc_hash::{FxHashMap, FxHashSet};

use super::remote::field;
use super::translate::{Cache, ComparisonSite};
use crate::{Comparison, Operands, Profile, SampledFrame, StackSample};

/// How many distinct comparisons are kept for each instruction.
const MAX_PER_INSTRUCTION: usize = 32;
/// Whenever the window is full, an instruction that has been logged more often than this is no longer logged in that
/// run. A decoder's inner loops would make a long run twenty times slower.
const MAX_EXECUTIONS: u32 = 256;
/// A run whose arguments are logged ends with this many distinct ones.
const MAX_ARGUMENTS: usize = 1 << 19;

pub enum Recording<'a> {
    Trace {
        trace: &'a mut Trace,
        room: usize,
    },
    Comparisons(&'a mut Comparisons),
    /// What the arguments of calls point to.
    Arguments(&'a mut FxHashSet<[u8; CALL_BYTES]>),
    /// With the fuel that had been used at the last sample.
    Stacks {
        profile: &'a mut Profile,
        fuel: u64,
    },
}

#[derive(Default)]
pub struct Comparisons {
    pub all: Vec<Comparison>,
    /// For each instruction, the places of its own in `all`.
    places: FxHashMap<u64, Vec<usize>>,
}

impl Recording<'_> {
    /// Empties the window. Returns whether the run should go on.
    pub fn drain(&mut self, cache: &mut Cache) -> bool {
        let (shared, window) = (cache.zone().shared(), cache.zone().window());
        let end = field!(shared, cpu.cursor).replace(WINDOW.start);
        let length = end.saturating_sub(WINDOW.start) as usize;
        let count = field!(shared, events.count).replace(0) as usize;
        match self {
            Self::Stacks { .. } => true,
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
                take_comparisons(&window.first(length), cache, |address, operands| {
                    comparisons.add(address, operands)
                });
                true
            }
            Self::Arguments(arguments) => {
                take_comparisons(&window.first(length), cache, |_, operands| {
                    let Operands::Bytes(sides) = operands else { return };
                    arguments.extend(
                        sides.into_iter().filter_map(|it| <[u8; CALL_BYTES]>::try_from(it).ok()),
                    );
                });
                arguments.len() < MAX_ARGUMENTS
            }
        }
    }

    /// Adds the stack that a run has after it has used `now` fuel.
    pub fn add_stack(&mut self, now: u64, frames: Vec<SampledFrame>) {
        if let Self::Stacks { profile, fuel } = self {
            let fuel = now.saturating_sub(std::mem::replace(fuel, now));
            profile.samples.push(StackSample { fuel, frames });
        }
    }

    pub fn add_registers(&mut self, cache: &mut Cache) {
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
    pub fn add_fault(&mut self, cache: &mut Cache, (size, completed): (u16, u16)) {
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

/// Gives `add` the address and the operands of each of `records`.
fn take_comparisons(mut records: &[u8], cache: &mut Cache, mut add: impl FnMut(u64, Operands)) {
    while let Some((id, operands)) = take_comparison(&mut records, &cache.comparison_sites) {
        cache.comparison_sites[id].executions += 1;
        operands.into_iter().for_each(|it| add(cache.comparison_sites[id].address, it));
    }
    cache.stop_logging_above(MAX_EXECUTIONS);
}

/// Takes the first of `records` away, and gives its site's id with any operands.
fn take_comparison(
    records: &mut &[u8],
    sites: &[ComparisonSite],
) -> Option<(usize, Option<Operands>)> {
    let (id, values) = records.split_off(..size_of::<ComparisonRecord>())?.split_first_chunk()?;
    let (id, (values, _)) = (u32::from_le_bytes(*id) as usize, values.as_chunks());
    let (values, size) = ([values[0], values[1]].map(u64::from_le_bytes), sites.get(id)?.size);
    if size > 0 {
        let values = values.map(|value| value & u64::MAX >> (64 - 8 * size.min(8)));
        return Some((id, Some(Operands::Integers { size, values })));
    } else if values == [0; 2] {
        return Some((id, None));
    }
    let sides = records.split_off(..2 * CALL_BYTES)?;
    let side = |index: usize| {
        sides[index * CALL_BYTES..][..CALL_BYTES.min(values[index] as usize)].to_vec()
    };
    Some((id, Some(Operands::Bytes([side(0), side(1)]))))
}

impl Comparisons {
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

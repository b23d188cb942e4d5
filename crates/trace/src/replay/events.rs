//! Applies what happened between blocks.

use std::collections::VecDeque;
use std::mem;

use inscio_semantics::{Cell, Place};
use rustc_hash::FxHashMap;

use super::Domain;
use super::machine::Machine;
use super::registers::RegisterFile;
use crate::Event;

/// A handler that leaves by `siglongjmp` never returns, so what is put aside must be bounded.
const MAX_NESTED_SIGNALS: usize = 16;

type Interrupted<Byte> = VecDeque<Box<RegisterFile<Byte>>>;

/// The registers that are not in use: those of other threads and of interrupted code.
pub(super) struct Threads<Byte> {
    current: u32,
    interrupted: Interrupted<Byte>,
    waiting: FxHashMap<u32, (Box<RegisterFile<Byte>>, Interrupted<Byte>)>,
}

impl<Byte: Copy> Threads<Byte> {
    pub fn new() -> Self {
        Self { current: 0, interrupted: VecDeque::new(), waiting: FxHashMap::default() }
    }

    fn switch(&mut self, thread: u32, registers: &mut Box<RegisterFile<Byte>>) {
        let (thread, is_forked) = (thread & !Event::FORKED, thread & Event::FORKED != 0);
        if thread != self.current {
            let new_thread = || match is_forked {
                true => (registers.clone(), self.interrupted.clone()),
                false => (RegisterFile::new(), VecDeque::new()),
            };
            let mut other = self.waiting.remove(&thread).unwrap_or_else(new_thread);
            mem::swap(&mut other.0, registers);
            mem::swap(&mut other.1, &mut self.interrupted);
            self.waiting.insert(mem::replace(&mut self.current, thread), other);
        }
    }
}

impl<D: Domain> Machine<'_, D> {
    pub fn apply(&mut self, event: &Event, threads: &mut Threads<D::Byte>) {
        self.domain.event(event);
        self.wrong_way = None;
        match *event {
            Event::Thread(thread) => threads.switch(thread, &mut self.registers),
            Event::Registers(ref registers) => self.registers.load(registers),
            Event::Register { index, value } => {
                self.registers.put(Cell::general(index).into(), 64, value);
                self.registers.unmark(Cell::general(index).into(), 8);
            }
            Event::Input { address, offset, length } => {
                for index in 0..length.min(u32::MAX.into()) {
                    let byte = self.domain.input(offset.wrapping_add(index));
                    self.memory.set((address + index).0, byte);
                    if self.memory.is_full {
                        break;
                    }
                }
            }
            Event::InputInRegister { vector, index, start, offset, length } => {
                let end = start.saturating_add(length).min(if vector { 32 } else { 8 });
                for byte in start..end {
                    let cell =
                        if vector { Cell::vector(index, byte / 8) } else { Cell::general(index) };
                    let shadow = self.domain.input(offset.wrapping_add((byte - start).into()));
                    if cell != Cell::STACK_POINTER {
                        self.registers.mark(Place { cell, offset: byte % 8 }, 1, |_| shadow);
                    }
                }
            }
            Event::Overwritten { address, length } => self.memory.clear(address.0, length),
            Event::Copied { from, to, length } => {
                let marked = self.memory.marked(from.0, length);
                self.memory.repeat(to.0, length, &marked, length, 0);
            }
            Event::SignalEntered => {
                if threads.interrupted.len() == MAX_NESTED_SIGNALS {
                    threads.interrupted.pop_front();
                }
                let interrupted = mem::replace(&mut self.registers, RegisterFile::new());
                threads.interrupted.push_back(interrupted);
            }
            Event::SignalReturned => {
                self.registers = threads.interrupted.pop_back().unwrap_or_else(RegisterFile::new);
            }
            Event::Faulted { .. } => {}
        }
    }
}

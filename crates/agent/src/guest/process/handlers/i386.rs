//! The two frames of a signal handler in a 32-bit program: with a `siginfo`, and without.
//!
//! Both point to the x87 registers as `fsave` lays them out, behind which lies the vector state.

use core::mem::offset_of;

use super::{NewFrame, OldFrame};
use crate::guest::cpu::{self, Fault};
use crate::guest::prelude::*;
use crate::guest::process::segments::load_segment;
use crate::guest::process::{Memory, Process};
use crate::layout::i386::{SIGNAL_INFO, narrow};

/// `struct sigcontext_32`.
#[derive(Clone, Copy)]
#[repr(C)]
struct SavedContext {
    /// In the order of `SELECTORS`.
    selectors: [u32; 4],
    /// In the reverse of the processor's order.
    general: [u32; 8],
    trap: u32,
    error: u32,
    eip: u32,
    cs: u32,
    flags: u32,
    stack_at_signal: u32,
    ss: u32,
    x87: u32,
    /// The first 32 signals.
    blocked: u32,
    fault_address: u32,
}

const SELECTORS: [usize; 4] = [segment::GS, segment::FS, segment::ES, segment::DS];

#[derive(Clone, Copy)]
#[repr(C)]
struct FrameWithInfo {
    return_address: u32,
    arguments: [u32; 3],
    info: [u8; 128],
    /// From here to `blocked`, it is a `ucontext`.
    flags_and_link: [u32; 2],
    stack: [u32; 3],
    context: SavedContext,
    blocked: [u32; 2],
    spare: [u32; 2],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct PlainFrame {
    return_address: u32,
    signal: u32,
    context: SavedContext,
    unused: [u32; 156],
    /// The signals from 33 on.
    blocked: u32,
    spare: [u32; 2],
}

/// What `fsave` writes, and a last word that is 0 in its upper half if a vector state follows.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
struct X87State {
    control: u32,
    status: u32,
    tags: u32,
    last_instruction: [u32; 4],
    registers: [[u8; 10]; 8],
    status_again: u32,
}

// SAFETY: each is a C structure of integers, with no padding.
unsafe impl Pod for FrameWithInfo {}
// SAFETY: as above.
unsafe impl Pod for PlainFrame {}
// SAFETY: as above.
unsafe impl Pod for X87State {}

impl X87State {
    /// Where the vector state has the same.
    const CONTROL: Range<usize> = 0..2;
    const STATUS: Range<usize> = 2..4;
    const IN_USE: usize = 4;
    const REGISTERS: Range<usize> = 32..160;
    const EMPTY: u32 = 3;

    fn of(vectors: &VectorState) -> Self {
        const UNUSED_HALF: u32 = 0xffff_0000;
        let [control, status] = [Self::CONTROL, Self::STATUS]
            .map(|place| u32::from(pod::from_bytes::<u16>(&vectors.0[place])));
        let slots = vectors.0[Self::REGISTERS].as_chunks::<16>().0;
        let registers: [[u8; 10]; 8] = core::array::from_fn(|at| pod::from_bytes(&slots[at][..10]));
        // Tags go by a register's own number, and values by its place from the top of the stack.
        let tag = |number: usize| match vectors.0[Self::IN_USE] >> number & 1 {
            0 => Self::EMPTY,
            _ => tag_of(registers[number.wrapping_sub(status as usize >> 11) % 8]),
        };
        Self {
            control: control | UNUSED_HALF,
            status: status | UNUSED_HALF,
            tags: (0..8).fold(UNUSED_HALF, |all, number| all | tag(number) << (2 * number)),
            last_instruction: [0; 4],
            registers,
            status_again: status,
        }
    }

    fn put_into(&self, vectors: &mut VectorState) {
        let is_used = |number: u8| self.tags >> (2 * number) & 3 != Self::EMPTY;
        vectors.0[Self::CONTROL].copy_from_slice(&(self.control as u16).to_le_bytes());
        vectors.0[Self::STATUS].copy_from_slice(&(self.status as u16).to_le_bytes());
        vectors.0[Self::IN_USE] = (0..8).fold(0, |all, it| all | u8::from(is_used(it)) << it);
        for (slot, value) in vectors.0[Self::REGISTERS].chunks_mut(16).zip(&self.registers) {
            slot[..10].copy_from_slice(value);
        }
        vectors.0[VectorState::HEADER] |= 1;
    }
}

/// 0 for an ordinary number, 1 for zero, and 2 for anything else.
fn tag_of(register: [u8; 10]) -> u32 {
    const MAX_EXPONENT: u16 = 0x7fff;
    let digits = pod::from_bytes::<u64>(&register[..8]);
    match pod::from_bytes::<u16>(&register[8..]) & MAX_EXPONENT {
        0 if digits == 0 => 1,
        1..MAX_EXPONENT if digits >> 63 == 1 => 0,
        _ => 2,
    }
}

/// As its namesake for 64-bit programs.
pub(super) fn push_frame(memory: &mut Memory, new: &NewFrame, context: &mut Context) -> Reply {
    // The handler would return to the vDSO.
    unsupported_if(new.action.flags & SA_RESTORER == 0)?;
    let Fault { signal, address, error, trap, .. } = new.fault;
    let has_info = new.action.flags & SA_SIGINFO != 0;
    let (size, spare) = match has_info {
        true => (size_of::<FrameWithInfo>(), offset_of!(FrameWithInfo, spare)),
        false => (size_of::<PlainFrame>(), offset_of!(PlainFrame, spare)),
    };
    let vectors_at = new.top.wrapping_sub(size_of::<VectorState>() as u64) & !63;
    let x87_at = vectors_at.wrapping_sub(size_of::<X87State>() as u64);
    let at = (x87_at.wrapping_sub(size as u64 - 4) & !15).wrapping_sub(4);
    new.check_room(at)?;
    let vectors = cpu::vectors();
    memory.write(vectors_at, vectors).map_err(|_| EFAULT)?;
    memory.write(x87_at, X87State::of(&vectors)).map_err(|_| EFAULT)?;

    let blocked = [new.blocked as u32, (new.blocked >> 32) as u32];
    let saved = SavedContext {
        selectors: SELECTORS.map(|index| context.selectors[index].into()),
        general: core::array::from_fn(|place| context.general[7 - place] as u32),
        trap: trap as u32,
        error: error as u32,
        eip: context.rip as u32,
        cs: segment::CODE_32.into(),
        flags: context.flags as u32,
        stack_at_signal: context.general[reg::RSP] as u32,
        ss: segment::DATA.into(),
        x87: x87_at as u32,
        blocked: blocked[0],
        fault_address: address as u32,
    };
    let (return_address, mut arguments) = (new.action.restorer as u32, [signal, 0, 0]);
    let written = if has_info {
        let members = [offset_of!(FrameWithInfo, info), offset_of!(FrameWithInfo, flags_and_link)];
        arguments[1..]
            .copy_from_slice(&members.map(|offset| (at as u32).wrapping_add(offset as u32)));
        let stack = new.signal_stack.map(|word| word as u32);
        let mut frame = FrameWithInfo {
            return_address,
            arguments,
            stack,
            context: saved,
            blocked,
            ..pod::zeroed()
        };
        narrow(SIGNAL_INFO, pod::bytes_of(&new.fault.info()), &mut frame.info);
        memory.write(at, frame)
    } else {
        let blocked = blocked[1];
        memory.write(
            at,
            PlainFrame { return_address, signal, context: saved, blocked, ..pod::zeroed() },
        )
    };
    written.map_err(|_| EFAULT)?;
    context.general[reg::RSP] = at;
    for (index, argument) in [reg::RAX, reg::RDX, reg::RCX].into_iter().zip(arguments) {
        context.general[index] = argument.into();
    }
    Ok(at + spare as u64)
}

/// The frame that the running thread has just returned from.
pub(super) fn read_frame(process: &mut Process, has_info: bool) -> Result<OldFrame> {
    let (areas, memory) = (process.thread().areas, &mut process.memory);
    // The code that a handler returns to takes the signal's number off a plain frame too.
    let start = cpu::stack_pointer().wrapping_sub(if has_info { 4 } else { 8 });
    let (saved, [low, high]) = match has_info {
        true => memory.read(start).map(|it: FrameWithInfo| (it.context, it.blocked))?,
        false => memory
            .read(start)
            .map(|it: PlainFrame| (it.context, [it.context.blocked, it.blocked]))?,
    };
    unsupported_if((saved.cs as u16, saved.ss as u16) != (segment::CODE_32, segment::DATA))?;
    let mut context =
        Context { rip: saved.eip.into(), flags: saved.flags.into(), ..cpu::context() };
    for (register, &value) in context.general.iter_mut().zip(saved.general.iter().rev()) {
        *register = value.into();
    }
    for (index, selector) in SELECTORS.into_iter().zip(saved.selectors) {
        load_segment(&mut context, &areas, index, selector as u16)?;
    }
    let mut vectors = None;
    if let Some(x87) = memory.read_optional::<X87State>(saved.x87.into())? {
        let vectors =
            vectors.insert(memory.read(u64::from(saved.x87) + size_of::<X87State>() as u64)?);
        if x87 != X87State::of(vectors) {
            x87.put_into(vectors);
        }
    }
    Ok(OldFrame { start, context, vectors, blocked: u64::from(low) | u64::from(high) << 32 })
}

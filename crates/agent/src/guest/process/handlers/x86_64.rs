//! The frame of a signal handler in a 64-bit program.

use core::mem::offset_of;

use super::{NewFrame, OldFrame};
use crate::guest::cpu::{self, Fault, SignalContext};
use crate::guest::prelude::*;
use crate::guest::process::Memory;

#[derive(Clone, Copy)]
#[repr(C)]
struct SignalFrame {
    return_address: u64,
    context: SignalContext,
    info: [u64; 16],
}

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Pod for SignalFrame {}

/// Saves `context` in a frame, and gives it the handler's stack and arguments. Returns the address
/// of eight spare bytes in the frame.
pub(super) fn push_frame(memory: &mut Memory, new: &NewFrame, context: &mut Context) -> Reply {
    const USER_SEGMENTS: u64 = (segment::DATA as u64) << 48 | segment::CODE_64 as u64;
    let Fault { signal, address, error, trap, .. } = new.fault;
    // The vector state is aligned to 64 bytes, and the frame as that of a function just called.
    let vectors = new.top.wrapping_sub(size_of::<VectorState>() as u64) & !63;
    let at = (vectors.wrapping_sub(size_of::<SignalFrame>() as u64) & !15).wrapping_sub(8);
    new.check_room(at)?;
    let frame = SignalFrame {
        return_address: new.action.restorer,
        context: SignalContext {
            stack: new.signal_stack,
            general: SignalContext::ORDER.map(|index| context.general[index]),
            rip: context.rip,
            rflags: context.flags,
            segments: USER_SEGMENTS,
            error,
            trap,
            fault_address: address,
            vectors,
            blocked: new.blocked,
            ..SignalContext::default()
        },
        info: new.fault.info(),
    };
    memory.write(vectors, cpu::vectors()).map_err(|_| EFAULT)?;
    memory.write(at, frame).map_err(|_| EFAULT)?;
    context.general[reg::RSP] = at;
    context.general[reg::RAX] = 0;
    context.general[reg::RDI] = signal.into();
    context.general[reg::RSI] = at + offset_of!(SignalFrame, info) as u64;
    context.general[reg::RDX] = at + offset_of!(SignalFrame, context) as u64;
    Ok(at + offset_of!(SignalFrame, context.reserved) as u64)
}

/// The frame that the running thread has just returned from.
pub(super) fn read_frame(memory: &mut Memory) -> Result<OldFrame> {
    let saved: SignalContext = memory.read(cpu::stack_pointer())?;
    let mut context = Context { rip: saved.rip, flags: saved.rflags, ..cpu::context() };
    for (value, index) in saved.general.into_iter().zip(SignalContext::ORDER) {
        context.general[index] = value;
    }
    let start = cpu::stack_pointer() - offset_of!(SignalFrame, context) as u64;
    Ok(OldFrame {
        start,
        context,
        vectors: memory.read_optional(saved.vectors)?,
        blocked: saved.blocked,
    })
}

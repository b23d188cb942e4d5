//! The segments through which a 32-bit thread finds its own variables.
//!
//! Translated code runs in 64-bit mode, where only the bases of `fs` and `gs` count. So the selectors
//! and the descriptors are kept here, and the processor is given the bases.

use super::Process;
use crate::guest::cpu;
use crate::guest::prelude::*;
use crate::guest::run::trace;

/// The flags of a `user_desc` that is not in use.
const UNUSED: u32 = 0x28;

fn is_unused([_, base, limit, flags]: [u32; 4]) -> bool {
    (base, limit) == (0, 0) && [0, UNUSED].contains(&(flags & 0x7f))
}

/// The place among a thread's own of the descriptor that `selector` names.
fn place_of(selector: u16) -> Option<usize> {
    const IS_LOCAL: u16 = 4;
    let place = u32::from(selector >> 3).checked_sub(segment::FIRST_OF_THREAD)?;
    (selector & IS_LOCAL == 0).then_some(place as usize)
}

/// Loads the segment register `index` of a thread that has these `areas`.
pub fn load_segment(
    context: &mut Context,
    areas: &ThreadAreas,
    index: usize,
    selector: u16,
) -> Result {
    let own = place_of(selector).and_then(|place| areas.get(place)).filter(|it| !is_unused(**it));
    let is_flat = selector == segment::DATA;
    let base = own.map(|area| area[1].into()).or((is_flat || selector == 0).then_some(0));
    match (index, base) {
        (segment::FS, Some(base)) => context.fs_base = base,
        (segment::GS, Some(base)) => context.gs_base = base,
        (segment::ES | segment::SS | segment::DS, _) if is_flat => {}
        _ => return Err(Stop::Unsupported),
    }
    context.selectors[index] = selector;
    Ok(())
}

impl Process {
    /// Loads one of the running thread's segment registers.
    pub fn load_segment(&mut self, index: usize, selector: u16) -> Result {
        let mut context = cpu::context();
        load_segment(&mut context, &self.thread().areas, index, selector)?;
        if context.selectors != Host.cpu.context.selectors {
            cpu::set_context(context);
            trace::record_registers();
        }
        Ok(())
    }

    /// Gives a thread the `user_desc` at `pointer`, as `set_thread_area` and `clone` do.
    pub fn set_area(
        &mut self,
        context: &mut Context,
        areas: &mut ThreadAreas,
        pointer: u64,
    ) -> Result {
        const ANY: u32 = u32::MAX;
        /// Writable data of 32 bits, with or without the bits for a limit in pages and for any use.
        const USUAL: u32 = 1;
        const WITHOUT_EFFECT: u32 = 0x50;
        let mut area: [u32; 4] = self.memory.read(pointer)?;
        area[3] &= 0x7f;
        unsupported_if(area[3] & !WITHOUT_EFFECT != USUAL)?;
        if area[0] == ANY {
            let place = areas.iter().position(|&it| is_unused(it)).ok_or(ESRCH)?;
            area[0] = segment::FIRST_OF_THREAD + place as u32;
            self.memory.write(pointer, area[0])?;
        }
        *areas.get_mut(area[0].wrapping_sub(segment::FIRST_OF_THREAD) as usize).ok_or(EINVAL)? =
            area;
        [segment::FS, segment::GS]
            .into_iter()
            .try_for_each(|index| load_segment(context, areas, index, context.selectors[index]))
    }

    pub fn set_thread_area(&mut self, pointer: u64) -> Reply {
        let (mut context, mut areas) = (cpu::context(), self.thread().areas);
        self.set_area(&mut context, &mut areas, pointer)?;
        self.thread().areas = areas;
        cpu::set_context(context);
        trace::record_registers();
        Ok(0)
    }

    pub fn get_thread_area(&mut self, pointer: u64) -> Reply {
        let place = self.memory.read::<u32>(pointer)?.wrapping_sub(segment::FIRST_OF_THREAD);
        let area = *self.thread().areas.get(place as usize).ok_or(EINVAL)?;
        self.memory.write(pointer, area).map(|()| 0)
    }
}

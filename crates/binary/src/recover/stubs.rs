//! The stubs through which calls reach other libraries.

use iced_x86::{FlowControl, Mnemonic};

use super::shapes;
use crate::load::{Image, Import};

/// Where blocks start in the procedure linkage tables: stubs, and their lazy-binding halves.
pub(super) fn linkage_blocks(image: &Image) -> Vec<u64> {
    let mut starts = Vec::new();
    for table in &image.stubs {
        let mut has_stopped = true;
        let plain = image.instructions(table.clone()).take_while(|next| !shapes::is_odd(next));
        for instruction in plain.filter(|instruction| !shapes::is_padding(instruction)) {
            starts.extend(has_stopped.then_some(instruction.ip()));
            has_stopped = shapes::stops(&instruction);
        }
    }
    starts
}

/// The import to which the code at `address` does nothing but jump.
pub(crate) fn import<'a>(image: &Image<'a>, address: u64) -> Option<Import<'a>> {
    // The first bytes of `jmp [slot]`, of its `bnd` and REX prefixes, and of `endbr`.
    if !matches!(image.code_at(address), [0xff | 0xf2 | 0xf3 | 0x48, ..]) {
        return None;
    }
    let is_landing = |mnemonic| matches!(mnemonic, Mnemonic::Endbr64 | Mnemonic::Endbr32);
    let jump = image.decoder(address).into_iter().take(2).find(|i| !is_landing(i.mnemonic()))?;
    let is_jump = jump.flow_control() == FlowControl::IndirectBranch;
    image.imports.get(&shapes::slot(image, &jump).filter(|_| is_jump)?).copied()
}

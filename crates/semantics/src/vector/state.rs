//! Instructions on all vector registers at once.
//!
//! The dynamic loader saves and restores them around a function's first call, arguments included.

use iced_x86::OpAccess;
use iced_x86::Register::EAX;

use crate::builder::Builder;
use crate::term::Term;
use crate::{Cell, Output};

/// Where the low halves lie in a saved state, and the high ones, whether it is compacted or not.
const HALVES: [u16; 2] = [160, 576];

pub(super) fn lift(b: &Builder, name: &str) -> Option<()> {
    match name.trim_end_matches("64") {
        "zeroupper" => (0..register_count(b)).for_each(|register| b.clear_upper_half(register)),
        "zeroall" => (0..register_count(b)).for_each(|register| b.set_vector(register, &[])),
        "fxsave" | "xsave" | "xsavec" | "xsaveopt" => {
            let memory = b.memory(OpAccess::Write);
            for (register, quarter, offset, is_asked) in quarters(b, name) {
                let saved = b.keep(Cell::vector(register, quarter), 64);
                memory.store_if(Some(is_asked), offset, saved);
            }
        }
        "fxrstor" | "xrstor" => {
            let memory = b.memory(OpAccess::CondRead);
            for (register, quarter, offset, is_asked) in quarters(b, name) {
                let cell = Cell::vector(register, quarter);
                let restored =
                    memory.peek(offset, b.recorded(Output::Vector(register), quarter * 8, 64));
                b.put(cell, is_asked.select(restored, b.keep(cell, 64)));
            }
        }
        _ => return None,
    }
    Some(())
}

/// Each register and quarter, its offset in the saved state, and whether the program asks for it.
fn quarters<'a>(b: &'a Builder, name: &str) -> Vec<(u8, u8, u16, Term<'a>)> {
    let asked = if name.starts_with("fx") {
        vec![b.constant(1, 1)]
    } else {
        vec![b.register(EAX).bit(1), b.register(EAX).bit(2)]
    };
    let mut quarters = Vec::new();
    for ((first, start), is_asked) in [0, 2].into_iter().zip(HALVES).zip(asked) {
        let quarter =
            |index: u8| (index / 2, first + index % 2, start + u16::from(index) * 8, is_asked);
        quarters.extend((0..32).map(quarter));
    }
    quarters
}

/// 32-bit code has only the first half of the vector registers.
fn register_count(b: &Builder) -> u8 {
    b.word_bits() / 4
}

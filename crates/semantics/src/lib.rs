//! What an x86 instruction does, in 64-bit or in 32-bit code, as a small intermediate form.
//!
//! [`lift`] turns one instruction into straight-line [`Op`]s on values of at most 64 bits. Vector
//! instructions are taken lane by lane, and each flag is a value of its own. What cannot be worked
//! out from registers alone (loaded bytes, floating-point results) is named as an [`Access`] or an
//! [`Output`], for a trace to record.
//!
//! This is the only lifter: the replay of traces, taint and the solver all read its form. The
//! models lie in `scalar` and `vector`, by family. An instruction that has none goes to
//! `approximate`, so every instruction can be lifted.

mod approximate;
mod builder;
mod cell;
mod form;
mod global;
mod operands;
mod operator;
mod scalar;
mod term;
mod vector;

use iced_x86::{Instruction, InstructionInfoFactory};

pub use cell::{Cell, CellKind, Flag, Place};
pub use form::{Access, Action, Lifted, Op, Output, Relation, Transfer, Value};
#[doc(hidden)]
pub use global::{global_operand, is_through_import};
pub use operator::{Operator, mask, sign_extend};

use builder::Builder;

/// What `instruction` does. One that has no model is over-approximated: see [`Lifted::exact`].
///
/// The results of `syscall`, `cpuid`, `rdtsc` and their like are left to whoever runs them.
pub fn lift(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Lifted {
    for model in [scalar::lift, vector::lift] {
        let builder = Builder::new(instruction);
        if model(&builder).is_some() {
            return builder.finish(true);
        }
    }
    let builder = Builder::new(instruction);
    approximate::lift(&builder, factory.info(instruction));
    builder.finish(false)
}

/// Whether `instruction` is a loop of its own, as `rep movsb` is. Cheap enough to ask of them all.
pub fn is_implicit_loop(instruction: &Instruction) -> bool {
    let repeats = |op: &Op| match op.action {
        Action::Copy { .. } | Action::Fill { .. } => true,
        Action::Branch { target, .. } => target == instruction.ip(),
        _ => false,
    };
    instruction.is_string_instruction()
        && lift(instruction, &mut InstructionInfoFactory::new()).ops.iter().any(repeats)
}

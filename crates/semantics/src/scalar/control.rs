//! Jumps, calls, and the instructions that leave the program.

use iced_x86::Register::{ECX, R11, RCX};
use iced_x86::{Code, Mnemonic::*, OpKind};

use super::condition;
use super::moves::{pop, push};
use crate::Flag::{Adjust, Carry, Overflow, Parity, Sign, Zero};
use crate::builder::Builder;
use crate::term::Term;
use crate::{Action, Transfer};

pub(super) fn lift(b: &Builder) -> Option<()> {
    let instruction = &b.instruction;
    let is_direct = matches!(instruction.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64);
    let target =
        || if is_direct { b.constant(instruction.near_branch_target(), 64) } else { b.read(0) };
    let jump =
        |transfer, target: Term<'_>| b.emit(Action::Jump(transfer, target.unsigned(64).value), 64);
    match b.mnemonic() {
        Jmp if is_direct || matches!(instruction.code(), Code::Jmp_rm32 | Code::Jmp_rm64) => {
            jump(Transfer::Jump, target());
        }
        Call if is_direct || matches!(instruction.code(), Code::Call_rm32 | Code::Call_rm64) => {
            let target = target();
            push(b.constant(instruction.next_ip(), b.word_bits()));
            jump(Transfer::Call, target);
        }
        Ret => {
            jump(Transfer::Return, pop(b, instruction.stack_pointer_increment() as u64));
        }
        Jrcxz => branch(b.register(RCX).equals(0), instruction.near_branch_target()),
        Jecxz => branch(b.register(ECX).equals(0), instruction.near_branch_target()),
        Loop | Loope | Loopne => {
            use Code::{Loop_rel8_64_ECX, Loope_rel8_64_ECX, Loopne_rel8_64_ECX};
            let short = [Loop_rel8_64_ECX, Loope_rel8_64_ECX, Loopne_rel8_64_ECX];
            let is_short = b.word_bits() == 32 || short.contains(&instruction.code());
            let left = b.register(if is_short { ECX } else { RCX }) - 1;
            b.set_register(RCX, left);
            let goes_on = !left.equals(0);
            let is_taken = condition(b).map_or(goes_on, |holds| goes_on & holds);
            branch(is_taken, instruction.near_branch_target());
        }
        _ if instruction.is_jcc_short_or_near() => {
            branch(condition(b)?, instruction.near_branch_target())
        }
        Syscall => {
            b.set_register(RCX, b.constant(instruction.next_ip(), 64));
            b.set_register(R11, b.constant(0, 64));
        }
        Rdrand | Rdseed => {
            b.set_flag(Carry, b.constant(1, 1));
            b.clear_flags(&[Overflow, Sign, Zero, Adjust, Parity]);
        }
        Cpuid | Rdtsc | Rdtscp | Xgetbv | Int3 | Ud2 | Hlt => {}
        _ => return None,
    }
    Some(())
}

pub(crate) fn branch(condition: Term<'_>, target: u64) {
    condition.builder.emit(Action::Branch { condition: condition.value, target }, 1);
}

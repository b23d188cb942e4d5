//! Instructions that tell padding, prologues and data apart from ordinary code.

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpAccess, OpKind, Register};

use crate::load::Image;

/// Compilers start functions at multiples of this.
pub(super) const FUNCTION_ALIGNMENT: u64 = 16;
/// The most bytes of padding between two pieces of code.
pub(crate) const MAX_PADDING: u64 = 64;
/// The opcode of `int3`, with which linkers fill gaps.
pub(super) const INT3: u8 = 0xcc;
/// The interrupt of Windows' fast fail.
const FAST_FAIL: u8 = 0x29;

pub(super) fn is_aligned(address: u64) -> bool {
    address.is_multiple_of(FUNCTION_ALIGNMENT)
}

pub(crate) fn is_write(access: OpAccess) -> bool {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

/// Whether linkers and assemblers fill the space between functions with this.
pub(super) fn is_padding(instruction: &Instruction) -> bool {
    let target = instruction.op0_register();
    // Writing a 32-bit register to itself clears the upper half in 64-bit code.
    let is_32_bit = instruction.code_size() == iced_x86::CodeSize::Code32;
    match instruction.mnemonic() {
        Mnemonic::Nop | Mnemonic::Int3 => true,
        Mnemonic::Lea if is_32_bit => {
            instruction.memory_base() == target
                && instruction.memory_index() == Register::None
                && instruction.memory_displacement64() == 0
        }
        Mnemonic::Mov if is_32_bit => {
            target == Register::ESI && instruction.op1_register() == target
        }
        _ => false,
    }
}

/// The first address from `start` on, up to `end`, that is neither padding nor a run of zeros.
pub(crate) fn skip_padding(image: &Image, start: u64, end: u64) -> u64 {
    let mut at = start;
    while at < end {
        let bytes = image.code_at(at);
        at += match bytes {
            // `int3`, `nop` or a zero; then the first bytes of the longer kinds of padding.
            [INT3 | 0x90 | 0, ..] => 1,
            [0x66 | 0x0f | 0x2e | 0x8d | 0x89, ..] => match image.decoder(at).decode() {
                instruction if is_padding(&instruction) => instruction.len() as u64,
                _ => break,
            },
            // The GNU assembler jumps over long padding.
            [0xeb, skip @ 1..=0x7f, _, ..] if at + 2 + u64::from(*skip) == end => {
                if !is_aligned(end) || !image.instructions(at + 2..end).all(|i| is_padding(&i)) {
                    break;
                }
                end - at
            }
            _ => break,
        };
    }
    at.min(end)
}

/// Whether the code at `address` opens as functions do, and little else does.
pub(super) fn has_prologue(image: &Image, address: u64) -> bool {
    use Register::{EBP, EBX, EDI, ESI, R12, R13, R14, R15, RBP, RBX, RSP};
    let callee_saved = [RBP, RBX, R12, R13, R14, R15, EBP, EBX, ESI, EDI];
    let first = image.decoder(address).decode();
    match first.mnemonic() {
        Mnemonic::Endbr64 | Mnemonic::Endbr32 => true,
        Mnemonic::Push => callee_saved.contains(&first.op0_register()),
        Mnemonic::Sub => first.op0_register() == RSP && immediate(&first, 1).is_some(),
        // The hot-patch point of 32-bit Windows code.
        Mnemonic::Mov => first.op0_register() == EDI && first.op1_register() == EDI,
        _ => false,
    }
}

/// Whether compilers never emit this, so that it is probably data decoded as code.
pub(super) fn is_odd(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    match instruction.mnemonic() {
        INVALID | In | Out | Insb | Insw | Insd | Outsb | Outsw | Outsd | Cli | Sti | Retf
        | Iret | Iretd | Iretq | Int1 | Into | Aaa | Aad | Aam | Aas | Daa | Das | Arpl | Bound
        | Salc | Les | Lds | Enter | Xlatb | Loope | Loopne | Cmc | Lahf | Pushad | Popad => true,
        // A breakpoint, Windows' fast fail and assertion, and Linux's system call.
        Int => !matches!(instruction.immediate8(), 3 | FAST_FAIL | 0x2c | 0x80),
        // Two zero bytes.
        Add => {
            instruction.code() == Code::Add_rm8_r8
                && instruction.len() == 2
                && instruction.op1_register() == Register::AL
                && instruction.memory_base().full_register() == Register::RAX
        }
        Call | Jmp => {
            instruction.is_call_far()
                || instruction.is_call_far_indirect()
                || instruction.is_jmp_far()
                || instruction.is_jmp_far_indirect()
        }
        Mov | Push | Pop => instruction.op0_register().is_segment_register(),
        _ => false,
    }
}

/// Whether execution never goes on to the next instruction, calls aside.
pub(super) fn stops(instruction: &Instruction) -> bool {
    match instruction.flow_control() {
        FlowControl::Return
        | FlowControl::UnconditionalBranch
        | FlowControl::IndirectBranch
        | FlowControl::Exception => true,
        FlowControl::Interrupt => {
            instruction.mnemonic() == Mnemonic::Int && instruction.immediate8() == FAST_FAIL
        }
        _ => instruction.mnemonic() == Mnemonic::Hlt,
    }
}

/// The operand's value, if it is an immediate.
pub(crate) fn immediate(instruction: &Instruction, operand: u32) -> Option<u64> {
    (operand < instruction.op_count()).then(|| instruction.try_immediate(operand).ok())?
}

/// The address that a memory operand names with no base register, such as a table's.
pub(super) fn named_address(instruction: &Instruction) -> Option<u64> {
    // iced keeps branch targets and immediates in the displacement's field too.
    let is_named = matches!(instruction.memory_base(), Register::RIP | Register::None)
        && instruction.memory_displacement64() != 0
        && !matches!(instruction.segment_prefix(), Register::FS | Register::GS)
        && instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    is_named.then(|| instruction.memory_displacement64())
}

/// The address of a memory operand that depends on no register.
pub(crate) fn fixed_address(instruction: &Instruction) -> Option<u64> {
    named_address(instruction).filter(|_| instruction.memory_index() == Register::None)
}

/// The slot through which an indirect call or jump goes, if that is the same every time.
pub(super) fn slot(image: &Image, instruction: &Instruction) -> Option<u64> {
    // 32-bit position-independent code keeps the global offset table's address in ebx.
    // Above that address lie the slots of stubs; a call with such an offset is a virtual one.
    let is_from_got = instruction.memory_base() == Register::EBX
        && instruction.memory_index() == Register::None
        && (instruction.is_jmp_near_indirect() || (instruction.memory_displacement32() as i32) < 0);
    match image.got {
        Some(got) if is_from_got => {
            Some(image.wrap(got.wrapping_add(instruction.memory_displacement64())))
        }
        _ => fixed_address(instruction),
    }
}

/// How many bytes are on the stack above the return address after `instruction`, if known.
pub(crate) fn stack_height(before: Option<i32>, instruction: &Instruction) -> Option<i32> {
    let target = instruction.op0_register().full_register();
    let amount = || immediate(instruction, 1).map(|amount| amount as i32);
    match instruction.mnemonic() {
        Mnemonic::Leave => Some(0),
        Mnemonic::Pop if before.is_none() && target == Register::RBP => Some(0),
        Mnemonic::Push | Mnemonic::Pop | Mnemonic::Pushfq | Mnemonic::Popfq => {
            before?.checked_sub(instruction.stack_pointer_increment())
        }
        Mnemonic::Sub if target == Register::RSP => before?.checked_add(amount()?),
        Mnemonic::Add if target == Register::RSP => before?.checked_sub(amount()?),
        Mnemonic::Cmp | Mnemonic::Test => before,
        _ if target == Register::RSP => None,
        _ => before,
    }
}

//! Which bytes of memory an instruction touches.
//!
//! The decoder gives each memory operand an address and a size, but many instructions use only some
//! of those bytes, or others, or none. The checker may accuse a program only of what is certain, so
//! an operand that is not described exactly here is left out, and goes unchecked.

use iced_x86::{
    CodeSize, FlowControl, Instruction, InstructionInfo, Mnemonic, OpAccess, OpKind, Register,
    UsedMemory,
};
use inscio_agent::layout::HEAP_GAP;

/// A memory operand that is reached through a pointer or by an index, and whose bytes are known exactly.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Touch {
    pub operand: UsedMemory,
    pub writes: bool,
    pub extent: Extent,
}

/// The bytes that are used of an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    /// All of them.
    Whole,
    /// The lanes of `size` bytes that `mask` enables: by its bits if it is an opmask register, and
    /// by the signs of its own lanes if it is a vector.
    Lanes { mask: Register, size: usize },
    /// As many lanes from the start as `mask` has bits set, as in a compress or an expand.
    FirstLanes { mask: Register, size: usize },
    /// The byte that holds the bit whose signed number is in this register.
    Bit(Register),
    /// `rcx` elements, as in `rep movs` and `rep stos`.
    Repeated,
}

/// The operands of `instruction` that can be checked.
pub(crate) fn touches(instruction: &Instruction, info: &InstructionInfo) -> Vec<Touch> {
    let Some(extent) = extent(instruction) else { return Vec::new() };
    let touch = |&operand: &UsedMemory| {
        let writes = match operand.access() {
            OpAccess::Read => false,
            OpAccess::Write | OpAccess::ReadWrite | OpAccess::ReadCondWrite => true,
            // The extent is what says when these happen.
            OpAccess::CondRead if extent != Extent::Whole => false,
            OpAccess::CondWrite if extent != Extent::Whole => true,
            _ => return None,
        };
        let size = operand.memory_size().size();
        let has_size = extent == Extent::Repeated || (1..=HEAP_GAP as usize).contains(&size);
        (has_size && is_computed(&operand, instruction.code_size())).then_some(Touch {
            operand,
            writes,
            extent,
        })
    };
    info.used_memory().iter().filter_map(touch).collect()
}

fn extent(instruction: &Instruction) -> Option<Extent> {
    use Mnemonic::*;
    let mnemonic = instruction.mnemonic();
    if instruction.is_privileged() || instruction.flow_control() == FlowControl::Exception {
        return None;
    }
    if instruction.op_mask() != Register::None {
        return opmask_extent(instruction);
    }
    let lanes = |size| Some(Extent::Lanes { mask: instruction.op1_register(), size });
    match mnemonic {
        Vmaskmovps | Vpmaskmovd => lanes(4),
        Vmaskmovpd | Vpmaskmovq => lanes(8),
        Maskmovdqu | Vmaskmovdqu => {
            Some(Extent::Lanes { mask: instruction.op2_register(), size: 1 })
        }
        // Reading its mask would change the x87 state.
        Maskmovq => None,
        // These name a cache line, not bytes.
        Clflush | Clflushopt | Clwb | Cldemote | Clzero | Monitor | Monitorx | Umonitor => None,
        Bt | Bts | Btr | Btc if instruction.op1_kind() == OpKind::Register => {
            Some(Extent::Bit(instruction.op1_register()))
        }
        Movsb | Movsw | Movsd | Movsq | Stosb | Stosw | Stosd | Stosq
            if instruction.is_string_instruction() && instruction.has_rep_prefix() =>
        {
            Some(Extent::Repeated)
        }
        _ => Some(Extent::Whole),
    }
}

/// Only in these moves does each bit of the mask stand for one lane of memory. Other instructions
/// shuffle or broadcast what they load, or load all of it whatever the mask.
fn opmask_extent(instruction: &Instruction) -> Option<Extent> {
    use Mnemonic::*;
    let (mask, size) = (instruction.op_mask(), instruction.memory_size().element_size());
    match instruction.mnemonic() {
        Vmovdqu8 | Vmovdqu16 | Vmovdqu32 | Vmovdqu64 | Vmovdqa32 | Vmovdqa64 | Vmovups
        | Vmovupd | Vmovaps | Vmovapd | Vmovss | Vmovsd | Vmovsh => {
            Some(Extent::Lanes { mask, size })
        }
        Vcompressps | Vcompresspd | Vpcompressb | Vpcompressw | Vpcompressd | Vpcompressq
        | Vexpandps | Vexpandpd | Vpexpandb | Vpexpandw | Vpexpandd | Vpexpandq => {
            Some(Extent::FirstLanes { mask, size })
        }
        _ => None,
    }
}

/// Whether the address is a plain sum of whole registers, and so no fixed stack slot, global, thread-local
/// variable or vector of addresses.
fn is_computed(operand: &UsedMemory, code_size: CodeSize) -> bool {
    let registers = [operand.base(), operand.index()]
        .map(|it| if it.is_gpr32() { it.full_register() } else { it });
    operand.address_size() == code_size
        && !matches!(operand.segment(), Register::FS | Register::GS)
        && registers != [Register::RSP, Register::None]
        && registers.iter().any(|register| register.is_gpr64())
        && registers.iter().all(|&register| register.is_gpr64() || register == Register::None)
}

#[cfg(test)]
mod tests {
    use iced_x86::Register::{EAX, K1, XMM1, YMM1};
    use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory};

    use super::Extent::{Bit, FirstLanes, Lanes, Repeated, Whole};
    use super::*;

    const READ: bool = false;
    const WRITE: bool = true;

    /// An instruction, and each operand's size, whether it is written, and its extent.
    type Case = (&'static str, &'static [(usize, bool, Extent)]);

    const CASES: &[Case] = &[
        ("mov eax, [rdi]", &[(4, READ, Whole)]),
        ("cmovz rax, [rdi]", &[(8, READ, Whole)]),
        ("lock cmpxchg [rdi], ecx", &[(4, WRITE, Whole)]),
        ("vmovdqu64 zmm0, [rdi]", &[(64, READ, Whole)]),
        ("vbroadcastss ymm0, [rdi]", &[(4, READ, Whole)]),
        ("vpaddd zmm0, zmm1, [rdi]{1to16}", &[(4, READ, Whole)]),
        ("bt dword ptr [rdi], 35", &[(4, READ, Whole)]),
        ("bts [rdi], eax", &[(4, WRITE, Bit(EAX))]),
        ("vpmaskmovd ymm0, ymm1, [rdi]", &[(32, READ, Lanes { mask: YMM1, size: 4 })]),
        ("vmaskmovpd [rdi], xmm1, xmm0", &[(16, WRITE, Lanes { mask: XMM1, size: 8 })]),
        ("maskmovdqu xmm0, xmm1", &[(16, WRITE, Lanes { mask: XMM1, size: 1 })]),
        ("vmovdqu8 ymm0{k1}{z}, [rdi]", &[(32, READ, Lanes { mask: K1, size: 1 })]),
        ("vmovdqu16 [rdi]{k1}, zmm0", &[(64, WRITE, Lanes { mask: K1, size: 2 })]),
        ("vmovdqa32 zmm0{k1}, [rdi]", &[(64, READ, Lanes { mask: K1, size: 4 })]),
        ("vmovupd [rdi]{k1}, ymm0", &[(32, WRITE, Lanes { mask: K1, size: 8 })]),
        ("vmovss xmm0{k1}, [rdi]", &[(4, READ, Lanes { mask: K1, size: 4 })]),
        ("vpcompressd [rdi]{k1}, zmm0", &[(64, WRITE, FirstLanes { mask: K1, size: 4 })]),
        ("vpexpandb ymm0{k1}, [rdi]", &[(32, READ, FirstLanes { mask: K1, size: 1 })]),
        ("rep stosd", &[(0, WRITE, Repeated)]),
        ("rep movsb", &[(0, WRITE, Repeated), (0, READ, Repeated)]),
        ("rep movs byte ptr [rdi], fs:[rsi]", &[(0, WRITE, Repeated)]),
        ("lodsw", &[(2, READ, Whole)]),
    ];

    const UNCHECKED: &[&str] = &[
        "vpcmpeqb k2{k1}, zmm0, [rdi]",
        "vpaddd zmm0{k1}, zmm1, [rdi]",
        "vpaddd zmm0{k1}, zmm1, [rdi]{1to16}",
        "vbroadcasti32x4 zmm0{k1}, [rdi]",
        "vpmovzxbd zmm0{k1}{z}, [rdi]",
        "vpmovqb [rdi]{k1}, zmm0",
        "vpgatherdd ymm0, [rdi + ymm1 * 4], ymm2",
        "vpgatherdd zmm0{k1}, [rdi + zmm1 * 4]",
        "vpscatterdd [rdi + zmm1 * 4]{k1}, zmm0",
        "maskmovq mm0, mm1",
        "prefetcht0 [rdi]",
        "prefetchw [rdi]",
        "nop dword ptr [rdi]",
        "lea rax, [rdi + 8]",
        "clflush [rdi]",
        "clwb [rdi]",
        "umonitor rdi",
        "ud1 eax, [rdi]",
        "xsave [rdi]",
        "xrstor [rdi]",
        "fxsave [rdi]",
        "tileloadd tmm0, [rdi + rsi]",
        "repe cmpsb",
        "repne scasb",
        "rep lodsb",
        "rep insb",
        "xlatb",
        "mov rax, fs:[rdi]",
        "mov gs:[rdi], eax",
        "mov eax, [edi]",
    ];

    /// Has the assembler encode the lines, so that this processor need not know them.
    fn assemble(lines: &[&str]) -> Vec<Instruction> {
        use object::{Object, ObjectSection};
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("lines.s");
        std::fs::write(&source, format!(".intel_syntax noprefix\n{}\n", lines.join("\n"))).unwrap();
        let program = inscio_testkit::Program::compile(source, &["-c"]);
        let bytes = std::fs::read(program.path()).unwrap();
        let file = object::File::parse(&bytes[..]).unwrap();
        let code = file.section_by_name(".text").unwrap().data().unwrap();
        let instructions = Vec::from_iter(Decoder::new(64, code, DecoderOptions::NONE));
        assert_eq!(instructions.len(), lines.len());
        instructions
    }

    #[test]
    fn each_class_of_instruction_is_exact_or_unchecked() {
        let unchecked = UNCHECKED.iter().map(|&line| (line, &[][..]));
        let cases = Vec::from_iter(CASES.iter().copied().chain(unchecked));
        let instructions = assemble(&Vec::from_iter(cases.iter().map(|case| case.0)));
        let mut factory = InstructionInfoFactory::new();
        for ((line, expected), instruction) in cases.into_iter().zip(instructions) {
            let found = touches(&instruction, factory.info(&instruction)).into_iter();
            let found = found.map(|it| (it.operand.memory_size().size(), it.writes, it.extent));
            assert_eq!(Vec::from_iter(found), expected, "{line}");
        }
    }

    #[test]
    fn no_masked_encoding_is_checked_at_its_full_width() {
        const EVEX: u8 = 0x62;
        const VEX: u8 = 0xc4;
        let (mut rng, mut factory) = (fastrand::Rng::with_seed(1), InstructionInfoFactory::new());
        let mut masked = 0;
        for round in 0..400_000 {
            let mut bytes = [[EVEX, VEX][round % 2]; 15];
            rng.fill(&mut bytes[1..]);
            let instruction = Decoder::new(64, &bytes, DecoderOptions::NONE).decode();
            if instruction.op_mask() != Register::None
                || instruction.to_string().contains("maskmov")
            {
                for touch in touches(&instruction, factory.info(&instruction)) {
                    let (Lanes { size, .. } | FirstLanes { size, .. }) = touch.extent else {
                        panic!("{instruction}: {touch:?}");
                    };
                    assert!(matches!(size, 1 | 2 | 4 | 8), "{instruction}");
                    masked += 1;
                }
            }
        }
        assert!(masked > 10, "{masked}");
    }
}

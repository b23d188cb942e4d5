//! Holds the lifter to the real processor, on random encodings and operands.

mod cases;
mod cpu;
mod model;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use iced_x86::{
    CpuidFeature, Decoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, RflagsBits,
};
use inscio_semantics::{Flag, Lifted, is_implicit_loop, lift};

use cases::{Encoding, encodings};
use cpu::{Cpu, FLAGS, MEMORY_AT, STATE, State, VECTORS};
use model::Model;

fn lifted(instruction: &Instruction) -> Lifted {
    lift(instruction, &mut InstructionInfoFactory::new())
}

fn needs_only(instruction: &Instruction, features: &[CpuidFeature]) -> bool {
    instruction.cpuid_features().iter().all(|feature| features.contains(feature))
}

/// Whether it goes on to the next instruction, and changes nothing that the test cannot put back.
fn can_be_tried(instruction: &Instruction, form: &Lifted) -> bool {
    use {CpuidFeature::*, Mnemonic::*};
    let name = format!("{:?}", instruction.mnemonic());
    let served = [Cpuid, Rdtsc, Rdtscp, Rdrand, Rdseed, Xgetbv, Popfq, Popfd, Ldmxcsr, Vldmxcsr];
    let computes = needs_only(
        instruction,
        &[AES, AVX, AVX2, BMI2, F16C, FPU, MMX, PCLMULQDQ, SHA, SSE, SSE2, SSE4_1, SSE4_2],
    );
    instruction.flow_control() == FlowControl::Next
        && (form.exact || computes)
        && !instruction.op0_register().is_segment_register()
        && !served.contains(&instruction.mnemonic())
        // Processors differ on these, and on `pause` with a REX prefix.
        && ![Reservednop, Pause].contains(&instruction.mnemonic())
        && !name.contains("save")
        && !name.contains("rstor")
}

/// The bits of the state that the processor's manual defines after `instruction`.
fn defined(instruction: &Instruction, form: &Lifted) -> State {
    use {Mnemonic::*, RflagsBits as Bits};
    let mut defined = State(vec![0xff; STATE]);
    defined.write(FLAGS, 8, 0);
    let mut undefined = instruction.rflags_undefined();
    // A narrow operand can be shifted by more than its width.
    if matches!(instruction.mnemonic(), Shl | Sal | Shr)
        && form.ops.iter().any(|op| op.bits == 8 || op.bits == 16)
    {
        let size = instruction.op0_register().size().max(instruction.memory_size().size());
        undefined |= if size < 4 { Bits::CF } else { 0 };
    }
    let bits = [Bits::CF, Bits::PF, Bits::AF, Bits::ZF, Bits::SF, Bits::OF, Bits::DF];
    for (flag, bit) in Flag::ALL.into_iter().zip(bits) {
        defined.set_flag(flag, undefined & bit == 0);
    }
    if !form.exact {
        defined.0[MEMORY_AT..].fill(0);
    }
    defined
}

/// The first byte in which the states differ where `mask` is set.
fn difference(a: &State, b: &State, mask: impl Fn(usize) -> u8) -> Option<usize> {
    (0..STATE).find(|&at| (a.0[at] ^ b.0[at]) & mask(at) != 0)
}

fn tried_encodings(random: &mut Rng, each: usize, bits: u32) -> Vec<(Encoding, Lifted)> {
    let all = encodings(random, each, bits)
        .into_iter()
        .map(|encoding| (lifted(&encoding.instruction), encoding));
    all.filter(|(form, encoding)| can_be_tried(&encoding.instruction, form))
        .map(|(form, encoding)| (encoding, form))
        .collect()
}

#[test]
fn every_64_bit_instruction_does_what_the_processor_does() {
    check_every_instruction(64, 1700);
}

#[test]
fn every_32_bit_instruction_does_what_the_processor_does() {
    check_every_instruction(32, 1400);
}

fn check_every_instruction(bits: u32, min_forms: usize) {
    let Some(cpu) = Cpu::new(bits) else { return };
    let mut random = Rng::with_seed(1);
    let (mut checked, mut wrong) = (BTreeSet::new(), BTreeMap::new());
    for batch in tried_encodings(&mut random, 8, bits).chunks(1000) {
        let jobs = batch.iter().flat_map(|case| [case; 4]);
        let jobs: Vec<_> =
            jobs.map(|case| (case, cases::state(&case.0.instruction, &mut random))).collect();
        let results = cpu.run(jobs.iter().map(|(case, state)| (&case.0.bytes[..], state)));
        for (((Encoding { instruction, .. }, form), before), after) in jobs.iter().zip(results) {
            let Some(after) = after else { continue };
            let mut model = Model::new(before, None);
            if std::iter::repeat_with(|| model.run(form, &after)).find(|&again| again != Some(true))
                != Some(Some(false))
            {
                continue;
            }
            checked.insert(instruction.code());
            let defined = defined(instruction, form);
            if let Some(at) = difference(&model.state, &after, |at| defined.0[at]) {
                let (ours, its) = (model.state.0[at], after.0[at]);
                let complaint =
                    format!("{instruction}: {} is {ours:#x}, not {its:#x}", State::name(at));
                wrong.insert(instruction.mnemonic(), complaint);
            }
        }
    }
    assert!(wrong.is_empty(), "{:#?}", wrong.values());
    assert!(checked.len() > min_forms, "only {} forms ran", checked.len());
}

#[test]
fn a_recorded_result_depends_on_every_byte_that_changes_it() {
    [64, 32].into_iter().for_each(check_recorded_results);
}

fn check_recorded_results(bits: u32) {
    let Some(cpu) = Cpu::new(bits) else { return };
    let mut random = Rng::with_seed(2);
    let mut all = tried_encodings(&mut random, 6, bits);
    all.retain(|(_, form)| !form.outputs.is_empty());
    let mut jobs = Vec::new();
    for case in all.iter().flat_map(|case| [case; 3]) {
        let before = cases::state(&case.0.instruction, &mut random);
        if let Some(chosen) = cases::operand_byte(&case.0.instruction, &mut random) {
            let mut flipped = before.clone();
            flipped.0[chosen] ^= random.u8(1..);
            jobs.push((case, chosen, [before, flipped]));
        }
    }
    let results = cpu.run(
        jobs.iter()
            .flat_map(|(case, _, states)| states.iter().map(|state| (&case.0.bytes[..], state))),
    );
    let (mut changed, mut wrong) = (0, BTreeMap::new());
    for (((encoding, form), chosen, [before, _]), results) in jobs.iter().zip(results.chunks(2)) {
        let [Some(one), Some(other)] = results else { continue };
        let mut model = Model::new(before, Some(*chosen));
        if model.run(form, one).is_some() {
            changed += usize::from(
                difference(one, other, |at| if at == *chosen { 0 } else { 0xff }).is_some(),
            );
            if let Some(at) = difference(one, other, |at| !model.depends.0[at]) {
                let (instruction, from, to) =
                    (encoding.instruction, State::name(*chosen), State::name(at));
                wrong.insert(instruction.mnemonic(), format!("{instruction}: {from} changes {to}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{:#?}", wrong.values());
    assert!(changed > 2000, "only {changed} flips changed anything");
}

#[test]
fn saved_vector_registers_lie_where_the_processor_puts_them() {
    let Some(cpu) = Cpu::new(64) else { return };
    // fxsave, xsave and xsavec, at [rdi].
    for (bytes, halves) in
        [([0x0f, 0xae, 0x07], 1), ([0x0f, 0xae, 0x27], 2), ([0x0f, 0xc7, 0x27], 2)]
    {
        let instruction = Decoder::new(64, &bytes, 0).decode();
        let mut before = cases::state(&instruction, &mut Rng::with_seed(3));
        before.write(0, 8, 0b110);
        let Some(after) = cpu.run([(&bytes[..], &before)].into_iter()).remove(0) else {
            assert!(!is_x86_feature_detected!("xsavec"));
            continue;
        };
        let mut model = Model::new(&before, None);
        model.depends.0[VECTORS..MEMORY_AT].fill(0xff);
        model.run(&lifted(&instruction), &after).unwrap();
        let saved = &model.depends.0[MEMORY_AT..];
        assert_eq!(saved.iter().filter(|&&depends| depends != 0).count(), 256 * halves);
        assert_eq!(
            difference(&model.state, &after, |at| model.depends.0[at]),
            None,
            "{instruction}"
        );
    }
}

#[test]
fn all_of_sse_to_avx2_has_a_model_but_for_a_few() {
    use CpuidFeature::*;
    let features = [
        AVX, AVX2, BMI1, BMI2, CMOV, FMA, LZCNT, MOVBE, POPCNT, SSE, SSE2, SSE3, SSSE3, SSE4_1,
        SSE4_2,
    ];
    let uses_mmx = |instruction: &Instruction| {
        (0..instruction.op_count()).any(|at| instruction.op_register(at).is_mm())
    };
    let lacking: BTreeSet<_> = encodings(&mut Rng::with_seed(4), 1, 64)
        .into_iter()
        .map(|encoding| encoding.instruction)
        .filter(|instruction| {
            !lifted(instruction).exact
                && needs_only(instruction, &features)
                && !uses_mmx(instruction)
        })
        .map(|instruction| {
            format!("{:?}", instruction.mnemonic()).trim_start_matches('V').to_lowercase()
        })
        .collect();
    let few =
        "crc32 cvtpi2pd cvtpi2ps dppd dpps ldmxcsr maskmovdqu mpsadbw pdep pext phminposuw stmxcsr";
    assert_eq!(Vec::from_iter(lacking).join(" "), few);
}

#[test]
fn only_repeated_string_instructions_are_implicit_loops() {
    let table: [(&[u8], bool); 8] = [
        (&[0xf3, 0xa4], true),  // rep movsb
        (&[0xf3, 0xab], true),  // rep stosd
        (&[0xf3, 0xa6], true),  // repe cmpsb
        (&[0xf2, 0xae], true),  // repne scasb
        (&[0xa4], false),       // movsb
        (&[0xf3, 0xc3], false), // rep ret
        (&[0xf3, 0x90], false), // pause
        (&[0x75, 0xfe], false), // jne to itself
    ];
    for (bitness, (bytes, expected)) in
        [16, 32, 64].into_iter().flat_map(|bits| table.map(|row| (bits, row)))
    {
        let instruction = Decoder::new(bitness, bytes, 0).decode();
        assert_eq!(is_implicit_loop(&instruction), expected, "{instruction} in {bitness} bits");
    }
}

//! Instructions whose results must be the same in every run, and on every machine that we model.

use core::arch::asm;
use core::arch::x86_64::__cpuid_count;

use crate::guest::cpu::{self, ARITHMETIC_FLAGS, CARRY_FLAG};
use crate::guest::kernel::clock::Clock;
use crate::guest::kernel::random::Random;
use crate::guest::prelude::*;
use crate::guest::run::trace;

/// Answers of `cpuid` by leaf and subleaf; in a virtual machine each costs tens of microseconds.
pub struct CpuidCache(List<([u32; 2], [u32; 4]), 256>);

/// The processor's answer without AVX-512, AMX and transactions, which the lifter does not model.
fn masked_cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    let answer = __cpuid_count(leaf, subleaf);
    let hidden = match (leaf, subleaf) {
        // The number of the core that happens to answer.
        (1, _) => [0, 0xff00_0000, 0, 0],
        // Transactions and most of AVX-512 in `ebx`, more of that in `ecx`, the rest and AMX in
        // `edx`.
        (7, 0) => [0, 0xdc23_0810, 0x0000_5842, 0x03c0_010c],
        // Their later additions, and AVX10 and APX.
        (7, 1) => [0x0000_0020, 0, 0, 0x0028_0000],
        _ => [0; 4],
    };
    let all = [answer.eax, answer.ebx, answer.ecx, answer.edx];
    core::array::from_fn(|index| all[index] & !hidden[index])
}

impl CpuidCache {
    pub fn emulate(&mut self) {
        Host.interception.used_cpuid = 1;
        let question = [reg::RAX, reg::RCX].map(|index| cpu::register(index) as u32);
        let known = self.0.iter().find(|entry| entry.0 == question).map(|entry| entry.1);
        let answer = known.unwrap_or_else(|| {
            let answer = masked_cpuid(question[0], question[1]);
            let _ = self.0.push((question, answer));
            answer
        });
        for (index, value) in [reg::RAX, reg::RBX, reg::RCX, reg::RDX].into_iter().zip(answer) {
            trace::set_register(index, value.into());
        }
    }
}

pub fn xgetbv() {
    const UP_TO_AVX: u32 = 7;
    let enabled: u32;
    // SAFETY: the host starts the agent only where the kernel has enabled XSAVE.
    unsafe { asm!("xgetbv", in("ecx") 0, out("eax") enabled, out("edx") _) };
    trace::set_register(reg::RAX, (enabled & UP_TO_AVX).into());
    trace::set_register(reg::RDX, 0);
}

pub fn timestamp(clock: &mut Clock, with_core: bool) {
    let ticks = clock.start.timestamp + clock.read();
    trace::set_register(reg::RAX, ticks & u64::from(u32::MAX));
    trace::set_register(reg::RDX, ticks >> 32);
    if with_core {
        trace::set_register(reg::RCX, 0);
    }
}

/// `rdrand` or `rdseed`, with the `detail` of its exit.
pub fn random(source: &mut Random, detail: u32) {
    let (index, size) = (detail as usize % 16, detail / 256);
    let (old, random) = (cpu::register(index), source.draw());
    let value = match size {
        2 => old & !0xffff | random & 0xffff,
        4 => random >> 32,
        _ => random,
    };
    trace::set_register(index, value);
    Host.cpu.context.flags = Host.cpu.context.flags & !ARITHMETIC_FLAGS | CARRY_FLAG;
    trace::record_registers();
}

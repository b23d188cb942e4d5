//! Instructions whose results must be the same in every run, and on every machine that we model.

use core::arch::asm;
use core::arch::x86_64::__cpuid_count;

use super::Agent;
use super::list::List;
use crate::layout::reg::{RAX, RBX, RCX, RDX};

/// Answers of `cpuid` by leaf and subleaf; in a virtual machine each costs tens of microseconds.
pub struct CpuidCache(List<([u32; 2], [u32; 4]), 256>);

/// The processor's answer without AVX-512, AMX and transactions, which the lifter does not model.
fn masked_cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    let answer = __cpuid_count(leaf, subleaf);
    let hidden = match (leaf, subleaf) {
        // The number of the core that happens to answer.
        (1, _) => [0, 0xff00_0000, 0, 0],
        (7, 0) => [0, 0xdc23_0810, 0x0000_5842, 0x03c0_010c],
        (7, 1) => [0x0000_0020, 0, 0, 0x0028_0000],
        _ => [0; 4],
    };
    let all = [answer.eax, answer.ebx, answer.ecx, answer.edx];
    core::array::from_fn(|index| all[index] & !hidden[index])
}

impl Agent {
    pub fn emulate_cpuid(&mut self) {
        self.host.interception.used_cpuid = 1;
        let question = [RAX, RCX].map(|index| self.host.cpu.context.general[index] as u32);
        let known = self.cpuid.0.iter().find(|entry| entry.0 == question).map(|entry| entry.1);
        let answer = known.unwrap_or_else(|| {
            let answer = masked_cpuid(question[0], question[1]);
            let _ = self.cpuid.0.push((question, answer));
            answer
        });
        for (index, value) in [RAX, RBX, RCX, RDX].into_iter().zip(answer) {
            self.set_register(index, value.into());
        }
    }

    pub fn emulate_xgetbv(&mut self) {
        const UP_TO_AVX: u32 = 7;
        let enabled: u32;
        // SAFETY: the host starts the agent only where the kernel has enabled XSAVE.
        unsafe { asm!("xgetbv", in("ecx") 0, out("eax") enabled, out("edx") _) };
        self.set_register(RAX, (enabled & UP_TO_AVX).into());
        self.set_register(RDX, 0);
    }

    pub fn emulate_timestamp(&mut self, with_core: bool) {
        let ticks = self.machine.timestamp + self.read_clock();
        self.set_register(RAX, ticks & u64::from(u32::MAX));
        self.set_register(RDX, ticks >> 32);
        if with_core {
            self.set_register(RCX, 0);
        }
    }

    pub fn emulate_random(&mut self, index: usize, size: u32) {
        const ARITHMETIC_FLAGS: u64 = 0x8d5;
        const CARRY: u64 = 1;
        let (old, random) = (self.host.cpu.context.general[index], self.world.random());
        let value = match size {
            2 => old & !0xffff | random & 0xffff,
            4 => random >> 32,
            _ => random,
        };
        self.set_register(index, value);
        self.host.cpu.context.flags = self.host.cpu.context.flags & !ARITHMETIC_FLAGS | CARRY;
        self.record_registers();
    }
}

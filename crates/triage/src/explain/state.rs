//! A thread at its fault, and which of the instruction's accesses is to blame.
//!
//! A signal names an address, but not whether it was read, written or jumped to, and for an address
//! that is not canonical it names none. So the instruction is decoded, and the addresses of its
//! operands are computed from the registers.

use std::fmt;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpAccess, OpKind,
};
use inscio_address::Address;
use serde::Serialize;

use super::code::MAX_INSTRUCTION_LENGTH;
use crate::halt::Halt;

/// The general registers in the processor's order.
const NAMES: [&str; 16] = [
    "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];
pub(super) const RAX: usize = 0;
pub(super) const RCX: usize = 1;
pub(super) const RSP: usize = 4;

/// A register's value at the fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Register {
    /// Its name.
    pub name: &'static str,
    /// Its value.
    pub value: Address,
}

/// A use of an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Access {
    /// What was done.
    pub kind: AccessKind,
    /// Where, in the run that was looked at.
    pub address: Option<Address>,
    /// With how many bytes.
    pub length: Option<u64>,
}

/// What a program does with an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum AccessKind {
    /// It reads there.
    Read,
    /// It writes there.
    Write,
    /// It jumps, calls or returns there.
    Execute,
    /// It frees or reallocates it.
    Free,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (noun, preposition) = match self.kind {
            AccessKind::Read => ("a read", "at"),
            AccessKind::Write => ("a write", "at"),
            AccessKind::Execute => ("a jump", "to"),
            AccessKind::Free => ("a free", "of"),
        };
        f.write_str(noun)?;
        if let Some(length) = self.length {
            write!(f, " of {length} byte{}", if length == 1 { "" } else { "s" })?;
        }
        self.address.iter().try_for_each(|address| write!(f, " {preposition} {address}"))
    }
}

/// An access, and where its address came from.
#[derive(Clone, Debug)]
pub(super) struct SourcedAccess {
    pub access: Access,
    pub source: ValueSource,
}

#[derive(Clone, Debug)]
pub(super) enum ValueSource {
    /// The general registers with these indexes.
    Registers(Vec<usize>),
    /// The word here.
    Memory(Address),
    /// The jump that has just been made.
    LastJump,
}

/// One thread, just before an instruction.
#[derive(Clone, Debug, Default)]
pub(super) struct CpuState {
    pub rip: Address,
    pub general: [u64; 16],
    pub flags: Option<u64>,
    pub fs_base: u64,
    pub is_32_bit: bool,
    /// `None` where there is no code.
    pub instruction: Option<Instruction>,
    /// For a memory fault, the address that it names, which is 0 if the processor names none.
    pub fault: Option<Address>,
    /// For a jump through memory or a return, where it leads.
    pub destination: Option<Address>,
}

impl CpuState {
    pub fn of_halt(halt: &Halt) -> Option<Self> {
        let (thread, signal) = (halt.thread, halt.signal?);
        let (registers, (rip, general)) =
            (thread.registers().ok()?, thread.general_registers().ok()?);
        let (code, is_32_bit) =
            (thread.read_bytes(rip, MAX_INSTRUCTION_LENGTH), thread.is_32_bit());
        let decoded =
            Decoder::with_ip(if is_32_bit { 32 } else { 64 }, &code, rip, DecoderOptions::NONE)
                .decode();
        // A signal that a process has sent tells of no access.
        let is_memory_fault =
            matches!(signal.number, libc::SIGSEGV | libc::SIGBUS) && signal.code > 0;
        let mut state = Self {
            rip: Address(rip),
            general,
            flags: Some(registers.eflags),
            fs_base: registers.fs_base,
            is_32_bit,
            instruction: Some(decoded).filter(|decoded| !decoded.is_invalid()),
            fault: is_memory_fault.then_some(Address(signal.address)),
            destination: None,
        };
        if let Some(ValueSource::Memory(slot)) = state.jump_source() {
            let mask = if is_32_bit { u32::MAX.into() } else { u64::MAX };
            state.destination = thread.read_word(slot.0).map(|word| Address(word & mask));
        }
        Some(state)
    }

    pub fn registers(&self) -> Vec<Register> {
        const NAMES_32: [&str; 8] = ["eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi"];
        let (names, rip, flags) = match self.is_32_bit {
            true => (&NAMES_32[..], "eip", "eflags"),
            false => (&NAMES[..], "rip", "rflags"),
        };
        let general = names.iter().copied().zip(self.general);
        let all = general.chain([(rip, self.rip.0)]).chain(self.flags.map(|it| (flags, it)));
        all.map(|(name, value)| Register { name, value: Address(value) }).collect()
    }

    /// Whether fetching the instruction is what failed.
    pub fn is_wild_jump(&self) -> bool {
        self.fault == Some(self.rip)
    }

    /// The access that faulted.
    pub fn bad_access(&self) -> Option<SourcedAccess> {
        let fault = self.fault?;
        let jump = |address, source| SourcedAccess {
            access: Access { kind: AccessKind::Execute, address, length: None },
            source,
        };
        if self.is_wild_jump() {
            return Some(jump(Some(fault), ValueSource::LastJump));
        }
        let accesses = self.accesses();
        let is_unusable =
            |used: &&SourcedAccess| used.access.address.is_some_and(|it| !is_canonical(it));
        // The processor names no address for one that is not canonical, or not aligned.
        let unnamed = || accesses.iter().find(is_unusable).filter(|_| fault.0 == 0);
        if let Some(used) = accesses.iter().find(|used| used.covers(fault)).or_else(unnamed) {
            return Some(used.clone());
        }
        match self.jump_source().filter(|_| fault.0 == 0) {
            Some(ValueSource::Registers(indexes)) => {
                let address = indexes.first().map(|&index| Address(self.general[index]));
                Some(jump(address, ValueSource::Registers(indexes)))
            }
            Some(source) => Some(jump(self.destination, source)),
            None => accesses.into_iter().next(),
        }
    }

    /// All the memory that the instruction reads and writes.
    pub fn accesses(&self) -> Vec<SourcedAccess> {
        let Some(instruction) = &self.instruction else { return Vec::new() };
        let mut factory = InstructionInfoFactory::new();
        let describe = |used: &iced_x86::UsedMemory| {
            let kind = match used.access() {
                OpAccess::Read | OpAccess::CondRead => AccessKind::Read,
                OpAccess::None | OpAccess::NoMemAccess => return None,
                _ => AccessKind::Write,
            };
            let address = used.virtual_address(0, |register, _, _| self.value(register));
            // A repeated instruction's operand has no size, but each of its rounds has.
            let sizes = [used.memory_size().size(), instruction.memory_size().size()];
            let length = sizes.into_iter().find(|&size| size > 0).map(|size| size as u64);
            let indexes = [used.base(), used.index()].into_iter().filter_map(index_of).collect();
            let access = Access { kind, address: address.map(Address), length };
            Some(SourcedAccess { access, source: ValueSource::Registers(indexes) })
        };
        factory.info(instruction).used_memory().iter().filter_map(describe).collect()
    }

    /// Where the target of an indirect jump, an indirect call or a return comes from.
    fn jump_source(&self) -> Option<ValueSource> {
        let instruction = self.instruction.as_ref()?;
        match instruction.flow_control() {
            FlowControl::Return => Some(ValueSource::Memory(Address(self.general[RSP]))),
            FlowControl::IndirectBranch | FlowControl::IndirectCall => self.operand(0),
            _ => None,
        }
    }

    /// Where an operand's value is.
    pub fn operand(&self, number: u32) -> Option<ValueSource> {
        let instruction = self.instruction.as_ref()?;
        Some(match instruction.op_kind(number) {
            OpKind::Register => {
                ValueSource::Registers(vec![index_of(instruction.op_register(number))?])
            }
            _ => {
                let value = |register, _, _| self.value(register);
                ValueSource::Memory(Address(instruction.virtual_address(number, 0, value)?))
            }
        })
    }

    fn value(&self, register: iced_x86::Register) -> Option<u64> {
        match register {
            iced_x86::Register::FS => Some(self.fs_base),
            // It points to a thread's own memory too, but its base is not kept.
            iced_x86::Register::GS => None,
            _ if register.is_segment_register() => Some(0),
            _ => index_of(register).map(|index| self.general[index]),
        }
    }
}

impl SourcedAccess {
    pub fn covers(&self, address: Address) -> bool {
        self.access.address.is_some_and(|start| address - start < self.access.length.unwrap_or(1))
    }
}

fn index_of(register: iced_x86::Register) -> Option<usize> {
    register.is_gpr().then(|| register.full_register().number())
}

fn is_canonical(address: Address) -> bool {
    matches!(address.0 as i64 >> 47, 0 | -1)
}

//! Reading and decoding the program's code.

use std::ops::Range;
use std::path::PathBuf;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register, RflagsBits,
};
use inscio_address::{Address, Module, ModuleMap, Width};
use inscio_agent::layout::{Arenas, PAGE, SERVER_LAYER};
use inscio_process::{Memory, procfs};
use rustc_hash::{FxHashMap, FxHashSet};

use super::layers::Layers;
use inscio_semantics::{global_operand, is_through_import};

const MAX_INSTRUCTION: usize = 15;
const ARITHMETIC_FLAGS: u32 = RflagsBits::OF
    | RflagsBits::SF
    | RflagsBits::ZF
    | RflagsBits::AF
    | RflagsBits::CF
    | RflagsBits::PF;

/// Whether it is a branch with its target in it, which is as wide as any address.
pub(super) fn is_direct(instruction: &Instruction) -> bool {
    matches!(instruction.op0_kind(), OpKind::NearBranch32 | OpKind::NearBranch64)
}

/// Whether it only marks a place that an indirect branch may go to.
pub(super) fn is_landing_mark(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Endbr32 | Mnemonic::Endbr64)
}

/// The executable memory that a translation may read.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub end: u64,
    /// Whether its code can differ from run to run, or within one.
    pub can_change: bool,
}

#[derive(Clone, Copy)]
pub struct Decoded {
    pub instruction: Instruction,
    bytes: [u8; MAX_INSTRUCTION],
}

impl Decoded {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.instruction.len()]
    }
}

/// The memory of the tested process, with the modules in it.
pub struct Code {
    process: i32,
    pub memory: Memory,
    pub layers: Layers,
    /// The modules of a Windows program's wineserver.
    pub(super) server: Option<ModuleMap>,
    /// That of the process whose code is wanted.
    pub(super) layer: usize,
    /// The width of that.
    pub width: Width,
    pub(super) arenas: Arenas,
    /// Pages of code that cannot change, by their layer and address.
    pages: FxHashMap<(usize, u64), Box<[u8; PAGE as usize]>>,
    /// Code of files that some run has made writable.
    changing: Vec<Range<u64>>,
}

impl Code {
    pub fn new(
        process: i32,
        memory: Memory,
        modules: ModuleMap,
        server: Option<ModuleMap>,
        arenas: Arenas,
    ) -> Self {
        let width = modules.width();
        let (layers, pages) = (Layers::new(modules), FxHashMap::default());
        Self {
            process,
            memory,
            layers,
            server,
            layer: 0,
            width,
            arenas,
            pages,
            changing: Vec::new(),
        }
    }

    pub fn modules(&self) -> &ModuleMap {
        let server = self.server.as_ref().filter(|_| self.is_in_server());
        server.unwrap_or_else(|| &self.layers.all()[self.layer])
    }

    /// Whether the code that is wanted is wineserver's.
    pub fn is_in_server(&self) -> bool {
        self.server.is_some() && self.layer == SERVER_LAYER as usize
    }

    /// The layers that are in use.
    pub(super) fn used_layers(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.layers.all().len()).chain(self.server.is_some().then_some(SERVER_LAYER as usize))
    }

    /// The file behind a descriptor of the process.
    pub(super) fn path_of(&self, descriptor: u64) -> Option<PathBuf> {
        procfs::path(self.process, format_args!("fd/{descriptor}")).read_link().ok()
    }

    /// What is true in all runs of the region that a translation starts in.
    pub(super) fn enter(&self, address: u64, region: Region) -> Region {
        let starts = self.changing.iter().map(|range| range.start).filter(|&start| start > address);
        if region.can_change || self.is_changing(address) {
            Region { can_change: true, ..region }
        } else {
            Region { end: starts.fold(region.end, u64::min), can_change: false }
        }
    }

    /// Takes note of a DLL that the process has read to `start` from its `descriptor`.
    pub fn note_image(&mut self, start: Address, descriptor: u64) {
        if let Some(path) = self.path_of(descriptor)
            && self.modules().at(start).is_none_or(|known| known.path != path)
            && let Some(module) = inscio_process::image_at(path, start)
        {
            self.layers.insert(&module);
        }
    }

    fn is_changing(&self, address: u64) -> bool {
        self.changing.iter().any(|range| range.contains(&address))
    }

    pub(super) fn note_changing(&mut self, range: Range<u64>) {
        if self.module_at(range.start).is_some() && !self.is_changing(range.start) {
            self.changing.push(range);
        }
    }

    pub(super) fn module_at(&self, address: u64) -> Option<&Module> {
        self.modules().at(Address(address))
    }

    /// Copies as many bytes of one page as there are room for, and returns their number.
    fn read(&mut self, address: u64, into: &mut [u8], can_change: bool) -> Option<usize> {
        let (page, offset) = (address / PAGE * PAGE, (address % PAGE) as usize);
        let length = into.len().min(PAGE as usize - offset);
        if can_change {
            return self.memory.read(Address(address), &mut into[..length]).ok().map(|()| length);
        }
        let key = (self.layer, page);
        if !self.pages.contains_key(&key) {
            let mut bytes = Box::new([0; PAGE as usize]);
            self.memory.read(Address(page), &mut bytes[..]).ok()?;
            self.pages.insert(key, bytes);
        }
        into[..length].copy_from_slice(&self.pages[&key][offset..offset + length]);
        Some(length)
    }

    /// The instruction at `address`; an invalid one if the bytes there are none.
    pub(super) fn decode(&mut self, address: u64, region: Region) -> Decoded {
        let mut bytes = [0; MAX_INSTRUCTION];
        let wanted = region.end.saturating_sub(address).min(MAX_INSTRUCTION as u64) as usize;
        let mut length = 0;
        while length < wanted
            && let Some(more) =
                self.read(address + length as u64, &mut bytes[length..wanted], region.can_change)
        {
            length += more;
        }
        let instruction =
            Decoder::with_ip(self.width.bits(), &bytes[..length], address, DecoderOptions::NONE)
                .decode();
        Decoded { instruction, bytes }
    }

    /// The instruction at `address`, if that is a file's code that no run has changed.
    fn constant_at(&mut self, address: u64) -> Option<Instruction> {
        let module = self.module_at(address).filter(|_| !self.is_changing(address))?;
        let region = Region { end: module.range.end.0, can_change: false };
        Some(self.decode(address, region).instruction)
    }

    /// Whether control may get from a branch's target to the branch again, with no call and no
    /// indirect jump on the way. Many branches back only join a rare path to the usual one.
    pub(super) fn may_come_back(&mut self, branch: &Instruction) -> bool {
        const MAX_LOOK_AHEAD: usize = 200;
        let (mut waiting, mut seen) = (vec![branch.near_branch_target()], FxHashSet::default());
        while let Some(address) = waiting.pop() {
            if !seen.insert(address) {
                continue;
            }
            let is_open = address != branch.ip() && seen.len() <= MAX_LOOK_AHEAD;
            let Some(next) = self.constant_at(address).filter(|_| is_open) else { return true };
            match next.flow_control() {
                FlowControl::UnconditionalBranch => waiting.push(next.near_branch_target()),
                FlowControl::ConditionalBranch => {
                    waiting.extend([next.near_branch_target(), next.next_ip()])
                }
                FlowControl::Return | FlowControl::IndirectBranch | FlowControl::IndirectCall => {}
                _ if next.is_call_near() => {}
                _ => waiting.push(next.next_ip()),
            }
        }
        false
    }

    /// Whether the function at `address` only jumps on through a pointer, as one in the PLT does.
    pub(super) fn is_stub(&mut self, address: u64) -> bool {
        match self.constant_at(address) {
            Some(first) if is_landing_mark(&first) => self.is_stub(first.next_ip()),
            first => first.is_some_and(|first| first.is_jmp_near_indirect()),
        }
    }

    /// The register in which the function at `address` returns its own return address, if it does
    /// nothing else. That is how 32-bit code finds out where it lies.
    pub(super) fn gives_return_address(&mut self, address: u64) -> Option<Register> {
        let load =
            self.constant_at(address).filter(|it| it.code() == iced_x86::Code::Mov_r32_rm32)?;
        let source = (
            load.memory_base(),
            load.memory_index(),
            load.memory_displacement32(),
            load.segment_prefix(),
        );
        let returns = self.constant_at(load.next_ip())?.code() == iced_x86::Code::Retnd;
        (returns
            && source == (Register::ESP, Register::None, 0, Register::None)
            && load.op0_register() != Register::ESP)
            .then(|| load.op0_register())
    }

    /// The function that a jump through a global pointer leads to now, and likely always.
    pub(super) fn imported_by(&mut self, jump: &Instruction) -> Option<u64> {
        let slot = global_operand(jump)?;
        self.constant_at(jump.ip())?;
        let target = self.memory.read_word(Address(slot), self.width).ok()?;
        self.are_flags_dead(target).then_some(target)
    }

    /// Whether the code at `address` sets every arithmetic flag before it reads any, so that a probe
    /// in front of it may change them. Of calling conventions it assumes only that a function
    /// which is reached through a pointer takes no argument in the flags.
    pub(super) fn are_flags_dead(&mut self, mut address: u64) -> bool {
        const MAX_LOOK_AHEAD: usize = 32;
        let mut unset = ARITHMETIC_FLAGS;
        for _ in 0..MAX_LOOK_AHEAD {
            let Some(instruction) = self.constant_at(address) else { return false };
            if instruction.rflags_read() & unset != 0 {
                return false;
            }
            // A shift by `cl`, or a repeat, may happen no times and leave the flags alone.
            let is_counted = instruction.is_string_instruction()
                || instruction.op_count() > 1 && {
                    let last = instruction.op_count() - 1;
                    instruction.op_kind(last) == OpKind::Register
                        && instruction.op_register(last) == Register::CL
                };
            address = match instruction.flow_control() {
                FlowControl::Next => instruction.next_ip(),
                FlowControl::IndirectCall => return true,
                FlowControl::IndirectBranch => return is_through_import(&instruction),
                _ if !is_direct(&instruction) => return false,
                FlowControl::UnconditionalBranch | FlowControl::Call => {
                    instruction.near_branch_target()
                }
                _ => return false,
            };
            if !is_counted {
                unset &= !instruction.rflags_modified();
            }
            if unset == 0 {
                return true;
            }
        }
        false
    }
}

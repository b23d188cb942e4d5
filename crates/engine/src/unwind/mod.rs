//! Walks a thread's stack with the unwind tables that even stripped programs keep.
//!
//! For each instruction, `.eh_frame` in an ELF file and `.pdata` in a PE file say where the
//! caller's registers are. That is worked out once, as a [`Rule`]. Where no table helps, as after a
//! wild call, the top of the stack and the frame pointer are tried.
//!
//! The `framehop` crate does the common case, but it does not unwind 32-bit x86. The ids of saved
//! findings also depend on exactly which frames come out of a damaged stack, of a signal handler
//! and of Wine's second stack, so those choices are made here.

mod eh_frame;
mod i386;
mod pdata;

use std::ops::Range;
use std::path::PathBuf;

use inscio_address::{Address, FileAddress, Format, Location, Module, ModuleMap, Width};
use inscio_process::Thread;
use object::{Endianness, elf};
use rustc_hash::FxHashMap;

/// Registers by their DWARF numbers, the instruction pointer last.
type Registers = [u64; 17];
const RBP: usize = 6;
const RSP: usize = 7;
const RIP: usize = 16;

/// For each general register by its DWARF number, its number in instruction encodings.
const ENCODING: [usize; 16] = [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];

/// For each register by its DWARF number, the word of a `ucontext_t` that holds it.
const CONTEXT_WORD: [u64; 17] = [18, 17, 19, 16, 14, 13, 15, 20, 5, 6, 7, 8, 9, 10, 11, 12, 21];

/// `mov $15, %rax` and the start of `syscall`: where a signal handler returns to.
const SIGRETURN: u64 = 0x0f00_0000_0fc0_c748;

/// The largest frame that a frame pointer is believed for.
const MAX_FRAME_SIZE: u64 = 1 << 20;

/// Reads the word at an address of the process.
pub type ReadWord<'a> = dyn FnMut(u64) -> Option<u64> + 'a;

/// Unwinds stacks, and remembers what it has learnt about each module.
#[derive(Debug, Default)]
pub struct Unwinder {
    tables: FxHashMap<PathBuf, ModuleRules>,
}

/// A module's table, and the rules that have been worked out from it.
#[derive(Debug)]
struct ModuleRules {
    table: Option<Table>,
    rules: FxHashMap<u64, Option<Rule>>,
}

#[derive(Debug)]
enum Table {
    EhFrame(eh_frame::Table),
    Pdata(pdata::Table),
}

impl Table {
    fn load(Module { path, format, .. }: &Module) -> Option<Self> {
        match format {
            Format::Pe => pdata::Table::load(path)
                .map(Self::Pdata)
                .or_else(|| eh_frame::Table::load_from_pe(path).map(Self::EhFrame)),
            Format::Elf32 => {
                eh_frame::Table::load::<elf::FileHeader32<Endianness>>(path).map(Self::EhFrame)
            }
            _ => eh_frame::Table::load::<elf::FileHeader64<Endianness>>(path).map(Self::EhFrame),
        }
    }
}

/// A function, or a part of one that lies apart.
#[derive(Debug)]
pub(crate) struct Extent {
    pub(crate) code: Range<u64>,
    /// The registers that it saves for its caller, as bits in the order of instruction encodings.
    pub(crate) pushes: u16,
}

/// One frame of a stack.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StackFrame {
    /// The instruction that runs next in it.
    pub(crate) address: Address,
    /// Whether a signal, and not a call, led to the frame below it.
    pub(crate) interrupted: bool,
    /// Its stack pointer, which lies just above the return address of the frame below it.
    pub(crate) stack: u64,
}

impl Unwinder {
    /// The most frames that are reported.
    pub const DEPTH: usize = 64;

    /// The instruction at `rip`, then the return addresses above it, as far as they lie in modules.
    ///
    /// `general` is in the order of instruction encodings: rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8...
    pub fn frames(
        &mut self,
        rip: u64,
        general: &[u64; 16],
        read: &mut ReadWord,
        modules: &ModuleMap,
    ) -> Vec<Location> {
        locate(&self.walk(rip, general, read, modules, Self::DEPTH), modules)
    }

    /// The same for a stopped thread.
    #[doc(hidden)]
    pub fn stack_of(&mut self, thread: Thread) -> Vec<Location> {
        let Ok((rip, general)) = thread.general_registers() else { return Vec::new() };
        self.frames(rip, &general, &mut |address| thread.read_word(address), &thread.modules())
    }

    /// Up to `depth` frames, in modules or not.
    pub(crate) fn walk(
        &mut self,
        rip: u64,
        general: &[u64; 16],
        read: &mut ReadWord,
        modules: &ModuleMap,
        depth: usize,
    ) -> Vec<StackFrame> {
        let mut registers: Registers =
            std::array::from_fn(|number| ENCODING.get(number).map_or(rip, |&index| general[index]));
        let mut frames =
            vec![StackFrame { address: Address(rip), interrupted: false, stack: registers[RSP] }];
        let mut after_call = false;
        let width = modules.width();
        let (is_32_bit, word) = (width == Width::Bits32, width.word_size());
        let read = &mut |address| read(address).map(|word| width.to_word(word));
        while frames.len() < depth {
            let special = is_32_bit.then(|| i386::step_out_of_stub(&registers, read)).flatten();
            let step = special.or_else(|| self.step(&registers, after_call, word, read, modules));
            let Some((caller, interrupted)) = step else { break };
            let address = Address(caller[RIP]);
            let is_code = modules.at(address).is_some()
                || is_32_bit && i386::step_out_of_stub(&caller, read).is_some();
            // Wine's Linux side has a stack of its own.
            let formats = [Address(registers[RIP]), address].map(|it| Some(modules.at(it)?.format));
            let is_above = caller[RSP] > registers[RSP]
                || matches!(formats, [Some(Format::Elf | Format::Elf32), Some(Format::Pe)]);
            if !(interrupted || is_above && is_code) {
                break;
            }
            frames.push(StackFrame { address, interrupted, stack: caller[RSP] });
            (registers, after_call) = (caller, !interrupted);
        }
        frames.retain(|frame| !(is_32_bit && i386::is_in_call_stub(frame.address.0, read)));
        frames
    }

    /// The registers of the frame above, and whether a signal interrupted it.
    fn step(
        &mut self,
        registers: &Registers,
        after_call: bool,
        word: u64,
        read: &mut ReadWord,
        modules: &ModuleMap,
    ) -> Option<(Registers, bool)> {
        // A call that never returns can be its function's last instruction.
        let address = Address(registers[RIP].wrapping_sub(after_call.into()));
        let module = modules.at(address);
        // The tables of a PE file do not cover epilogues. Only their last instruction can fault.
        const RETURN: u8 = 0xc3;
        let is_pe = word == 8 && module.is_some_and(|module| module.format == Format::Pe);
        if is_pe && !after_call && read(address.0).is_some_and(|code| code as u8 == RETURN) {
            return pdata::leaf().apply(registers, read).map(|caller| (caller, false));
        } else if let Some(rule) = module.and_then(|module| self.rule(module, address)) {
            return rule.apply(registers, read).map(|caller| (caller, false));
        }
        let (mut caller, stack, frame) = (*registers, registers[RSP], registers[RBP]);
        // Its first byte may be under a breakpoint.
        if read(registers[RIP]).is_some_and(|code| code >> 8 == SIGRETURN >> 8) {
            for (register, word) in caller.iter_mut().zip(CONTEXT_WORD) {
                *register = read(stack.wrapping_add(word * 8))?;
            }
            return Some((caller, true));
        }
        // After a wild call, or in a function with no frame, the return address is on top.
        let top = read(stack).filter(|&top| !after_call && modules.at(Address(top)).is_some());
        let has_frame = frame.wrapping_sub(stack) < MAX_FRAME_SIZE;
        match top {
            Some(top) if module.is_none() || !has_frame => {
                (caller[RIP], caller[RSP]) = (top, stack.wrapping_add(word))
            }
            _ if has_frame => {
                caller[RBP] = read(frame)?;
                (caller[RIP], caller[RSP]) =
                    (read(frame.wrapping_add(word))?, frame.wrapping_add(2 * word));
            }
            _ => return None,
        }
        Some((caller, false))
    }

    fn rules_of(&mut self, module: &Module) -> Option<&mut ModuleRules> {
        if !self.tables.contains_key(&module.path) {
            let known = ModuleRules { table: Table::load(module), rules: FxHashMap::default() };
            self.tables.insert(module.path.clone(), known);
        }
        self.tables.get_mut(&module.path)
    }

    /// What a module's table says of the code around `address`.
    pub(crate) fn extent(&mut self, module: &Module, address: Address) -> Option<Extent> {
        let address = module.to_file(address).0;
        let extent = match self.rules_of(module)?.table.as_ref()? {
            Table::EhFrame(table) => table.extent_at(address),
            Table::Pdata(table) => table.extent_at(address),
        }?;
        let [start, end] =
            [extent.code.start, extent.code.end].map(|it| module.to_process(FileAddress(it)).0);
        Some(Extent { code: start..end, ..extent })
    }

    fn rule(&mut self, module: &Module, address: Address) -> Option<&Rule> {
        let ModuleRules { table, rules } = self.rules_of(module)?;
        let address = module.to_file(address).0;
        let rule_at = || match table.as_ref()? {
            Table::EhFrame(table) => table.rule_at(address),
            Table::Pdata(table) => table.rule_at(address),
        };
        rules.entry(address).or_insert_with(rule_at).as_ref()
    }
}

/// The innermost `frames`, as far as they lie in modules.
pub(crate) fn locate(frames: &[StackFrame], modules: &ModuleMap) -> Vec<Location> {
    frames.iter().take(Unwinder::DEPTH).filter_map(|frame| modules.locate(frame.address)).collect()
}

/// A register's value plus an offset, or what that points to.
#[derive(Clone, Copy, Debug)]
struct Term {
    register: usize,
    offset: i64,
    load: bool,
}

/// How to get from one instruction's registers to its caller's.
#[derive(Debug)]
struct Rule {
    /// The stack pointer before the call.
    frame: Term,
    /// Each saved register, with the stack pointer standing for `frame`.
    saved: Vec<(usize, Term)>,
}

impl Rule {
    fn apply(&self, registers: &Registers, read: &mut ReadWord) -> Option<Registers> {
        let mut value = |term: Term, registers: &Registers| {
            let sum = registers.get(term.register)?.wrapping_add_signed(term.offset);
            if term.load { read(sum) } else { Some(sum) }
        };
        let mut base = *registers;
        base[RSP] = value(self.frame, registers)?;
        // The outermost frame has no rule for it.
        let mut caller = base;
        caller[RIP] = 0;
        for &(register, term) in &self.saved {
            // A register that was pushed as the stack ran out cannot be read, nor is it needed.
            caller[register] = value(term, &base).unwrap_or(0);
        }
        Some(caller)
    }
}

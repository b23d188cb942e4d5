//! Where the bad value of a crash comes from.
//!
//! The place of a fault says little after a wild jump, or when a pointer was overwritten long before. So
//! every value of the run is followed, with the instruction that *made* it: the last that did more than copy it,
//! or move it a little. A word whose bytes were not made together, and that is then used as a pointer, has been
//! *overwritten*, and for that the instruction that wrote those bytes counts. An instruction in a runtime library
//! stands for the program's call of it.

use iced_x86::{
    Code, Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, Register,
};
use inscio_address::{Address, Location, ModuleMap, own_frames};
use inscio_semantics::{Cell, Operator, Transfer};
use inscio_trace::{Datum, Domain, Moment, Origin, State, Trace, replay};
use itertools::Itertools;

/// A number closer to zero than this is an offset, and no pointer.
const MAX_OFFSET: u64 = 0x1_0000;

/// The largest factor of an index in an address.
const MAX_SCALE: u64 = 8;

/// The history of the value that a run has crashed on.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Provenance {
    /// The instruction that has made it or, if it `is_overwritten`, has written it.
    pub place: Location,
    pub is_overwritten: bool,
    /// If it is where a jump, a call or a return went, the address behind that instruction.
    pub branch: Option<Location>,
    /// For a jump, where its function returns to.
    pub caller: Option<Location>,
}

impl Provenance {
    /// For a `trace` that ends with a fault of the instruction at `place`, on `address`.
    pub fn of(trace: &Trace, place: Option<&Location>, address: Address) -> Option<Self> {
        let faulting = place.and_then(|place| instruction_at(trace, trace.modules.find(place)?));
        let mut follower = Follower {
            word_bits: trace.modules.width().bits() as u8,
            modules: &trace.modules,
            faulting,
            address,
            state: Default::default(),
        };
        let is_whole = !replay(trace, &mut follower).out_of_room && !trace.cut;
        let Progress { hijack, last_jump, operand, sites, .. } = follower.state;
        let wild = last_jump.filter(|jump| is_whole && jump.target == address.0);
        let (value, branch) = match hijack.or(wild) {
            Some(jump) => (jump.value, trace.modules.locate(Address(jump.next))),
            None => (operand.filter(|_| is_whole)?, None),
        };
        let caller = hijack.or(wild).and_then(|jump| trace.modules.locate(Address(jump.caller?)));
        let site = if value.is_assembled { value.writer } else { value.maker };
        let place = trace.modules.locate(Address(sites.get(site as usize)?.address))?;
        Some(Self { place, is_overwritten: value.is_assembled, branch, caller })
    }
}

fn instruction_at(trace: &Trace, address: Address) -> Option<Instruction> {
    let holds = |start: Address, length| address.0.wrapping_sub(start.0) < length as u64;
    let block = trace.blocks.iter().rfind(|block| holds(block.address, block.code.len()))?;
    let code = &block.code[(address.0 - block.address.0) as usize..];
    Some(
        Decoder::with_ip(trace.modules.width().bits(), code, address.0, DecoderOptions::NONE)
            .decode(),
    )
}

fn is_offset(value: u64, bits: u8) -> bool {
    inscio_semantics::sign_extend(value, bits).unsigned_abs() < MAX_OFFSET
}

/// The shadow of a value, and of each of its bytes. Instructions go by their numbers in the trace.
#[derive(Clone, Copy)]
struct Value {
    maker: u32,
    /// The last instruction that has stored it, other than to keep a register in a frame.
    writer: u32,
    /// Tells it from every other value that was made.
    serial: u32,
    is_from_input: bool,
    /// Whether it is nothing but a copy of input bytes.
    is_raw: bool,
    /// Whether it was loaded as a word from bytes that were not made as one.
    is_assembled: bool,
}

#[derive(Clone, Copy)]
struct Jump {
    value: Value,
    target: u64,
    next: u64,
    caller: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Site {
    address: u64,
    /// Whether it is the program's own.
    is_own: bool,
    /// Whether it stores a whole register in its frame.
    may_spill: bool,
}

#[derive(Default)]
struct Progress {
    sites: Vec<Site>,
    /// The last instruction of the program's own, and the address behind it.
    site: u32,
    next: u64,
    /// Whether the last instruction may have led to a stub.
    has_just_arrived: bool,
    /// Whether the running instruction counts as a writer, and whether it has come to its store.
    may_write: bool,
    is_writing: bool,
    serial: u32,
    /// The return addresses of the calls that are under way.
    callers: Vec<u64>,
    /// The first jump to input bytes, and the last jump of all.
    hijack: Option<Jump>,
    last_jump: Option<Jump>,
    /// The bad operand of the faulting instruction.
    operand: Option<Value>,
}

struct Follower<'a> {
    modules: &'a ModuleMap,
    /// The width of the program's pointers.
    word_bits: u8,
    faulting: Option<Instruction>,
    address: Address,
    state: Progress,
}

impl Follower<'_> {
    fn make(&mut self, is_from_input: bool) -> Value {
        let Progress { site, serial, .. } = &mut self.state;
        *serial = serial.wrapping_add(1);
        let (is_raw, is_assembled) = (false, false);
        Value { maker: *site, writer: *site, serial: *serial, is_from_input, is_raw, is_assembled }
    }

    fn written(&self, value: Value) -> Value {
        if self.state.is_writing { Value { writer: self.state.site, ..value } } else { value }
    }

    fn bad_operand(&self, state: &State<'_, Value>) -> Option<Value> {
        let instruction = self.faulting?;
        let held = |register: Register| {
            let cell =
                Cell::general(register.is_gpr().then(|| register.full_register().number() as u8)?);
            Some((state.register(cell)[0]?, state.value(cell)))
        };
        let as_number = |(value, _): (Value, u64)| Value { is_assembled: false, ..value };
        if matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv) {
            return held(instruction.op0_register()).map(as_number);
        }
        let mut factory = InstructionInfoFactory::new();
        let distance = |base| held(base).map_or(u64::MAX, |(_, it)| it.abs_diff(self.address.0));
        let used = *factory
            .info(&instruction)
            .used_memory()
            .iter()
            .min_by_key(|it| distance(it.base()))?;
        let (base, index) = (held(used.base()), held(used.index()));
        let is_rest_small = is_offset(used.displacement(), self.word_bits)
            && index.is_none_or(|(_, it)| is_offset(it, self.word_bits));
        match base {
            Some((value, pointer)) if is_rest_small && !is_offset(pointer, self.word_bits) => {
                Some(value)
            }
            _ if is_rest_small => base.or(index).map(as_number),
            _ => index.into_iter().chain(base).max_by_key(|it| it.0.is_from_input).map(as_number),
        }
    }
}

impl Domain for Follower<'_> {
    type Word = Value;
    type Byte = Value;

    fn input(&mut self, _: u64) -> Option<Value> {
        Some(Value { is_raw: true, ..self.make(true) })
    }

    fn unmarked(&mut self) -> Option<Value> {
        Some(self.make(false))
    }

    fn join(
        &mut self,
        origin: Origin,
        bytes: &mut [Option<Value>],
        _: u64,
        bits: u8,
    ) -> Option<Value> {
        // An overrun comes from below.
        let first = *bytes.iter().flatten().next()?;
        let is_word = bits >= self.word_bits && matches!(origin, Origin::Memory(_));
        let is_mixed =
            || first.is_raw || bytes.iter().any(|it| it.is_none_or(|it| it.serial != first.serial));
        Some(Value {
            is_assembled: bits >= self.word_bits && first.is_assembled || is_word && is_mixed(),
            ..first
        })
    }

    fn split(&mut self, word: &Value, _: u64, _: u8) -> Option<Value> {
        Some(self.written(*word))
    }

    fn moved(&mut self, _: Datum<'_, Value>, _: Address, byte: Option<Value>) -> Option<Value> {
        byte.map(|byte| Value { writer: self.state.site, ..byte })
    }

    fn compute(
        &mut self,
        operator: Operator,
        operands: &[Datum<'_, Value>],
        _: u64,
        bits: u8,
    ) -> Option<Value> {
        use Operator::*;
        let mut marked = operands.iter().filter_map(|it| it.shadow.copied());
        let as_number = |value| Value { is_raw: false, is_assembled: false, ..value };
        let mut large = operands.iter().filter(|it| !is_offset(it.value, it.bits));
        match (operator, large.next(), large.next()) {
            _ if bits == 1 => None,
            (Select, ..) => operands[if operands[0].value != 0 { 1 } else { 2 }].shadow.copied(),
            (Extract(_) | ZeroExtend | SignExtend | Concat, ..) => marked.next(),
            (Add | Subtract | And | Or, Some(&Datum { shadow: Some(moved), .. }), None)
                if bits >= self.word_bits =>
            {
                Some(Value { is_raw: false, ..*moved })
            }
            (Add | Subtract | And | Or, None, _) if bits >= self.word_bits => {
                marked.next().map(as_number)
            }
            // Scaling an index and adding it to an array's address only pass a bad index on.
            (Add, ..)
                if bits >= self.word_bits
                    && let Ok(index) =
                        marked.clone().filter(|it| it.is_from_input).exactly_one() =>
            {
                Some(as_number(index))
            }
            (Multiply | ShiftLeft, ..)
                if bits >= self.word_bits
                    && operands[1].value <= MAX_SCALE
                    && operands[1].shadow.is_none() =>
            {
                marked.next().map(as_number)
            }
            _ => Some(self.make(marked.any(|it| it.is_from_input))),
        }
    }

    fn instruction(&mut self, &Moment { instruction, id, .. }: &Moment<'_>) {
        let state = &mut self.state;
        if id >= state.sites.len() {
            state.sites.resize(id + 1, Site::default());
        }
        let site = &mut state.sites[id];
        if site.address != instruction.ip() {
            let place = self.modules.locate(Address(instruction.ip()));
            let is_own = own_frames(place.as_slice()).next().is_some();
            let is_in_frame = [Register::RSP, Register::RBP]
                .contains(&instruction.memory_base().full_register())
                && instruction.memory_index() == Register::None;
            let spill = if self.word_bits == 32 { Code::Mov_rm32_r32 } else { Code::Mov_rm64_r64 };
            let may_spill = instruction.mnemonic() == Mnemonic::Push
                || instruction.code() == spill && is_in_frame;
            *site = Site { address: instruction.ip(), is_own, may_spill };
        }
        // A stub only leads on to a library.
        let is_landing = matches!(instruction.mnemonic(), Mnemonic::Endbr32 | Mnemonic::Endbr64);
        let is_stub = state.has_just_arrived
            && (is_landing
                || instruction.is_jmp_near_indirect()
                    && inscio_semantics::is_through_import(instruction));
        state.has_just_arrived =
            is_landing || instruction.is_call_near() || instruction.is_jmp_near();
        if site.is_own && !is_stub {
            (state.site, state.next) = (id as u32, instruction.next_ip());
        }
        (state.may_write, state.is_writing) = (!site.may_spill, false);
    }

    fn stored(&mut self, _: Address, _: u64, _: u8) {
        self.state.is_writing = self.state.may_write;
    }

    fn filled(&mut self, _: Address, _: u64, _: u64, _: u8) {
        self.state.is_writing = true;
    }

    fn jump(&mut self, transfer: Transfer, target: Datum<'_, Value>) {
        let value = target.shadow.copied().unwrap_or_else(|| self.make(false));
        let Progress { next, callers, .. } = &mut self.state;
        let caller = callers.last().copied().filter(|_| transfer == Transfer::Jump);
        match transfer {
            Transfer::Call => callers.push(*next),
            Transfer::Return => _ = callers.pop(),
            Transfer::Jump => {}
        }
        let jump = Jump { value, target: target.value, next: *next, caller };
        self.state.last_jump = Some(jump);
        if value.is_assembled && value.is_from_input {
            self.state.hijack.get_or_insert(jump);
        }
    }

    fn is_done(&self) -> bool {
        self.state.hijack.is_some()
    }

    fn finish(&mut self, state: &State<'_, Value>) {
        self.state.operand = self.bad_operand(state);
    }
}

//! The seccomp filters that a run installs, as servers do in the child that talks to the client.
//!
//! Each is a classic BPF program, which is run for every later call of that process and its children.

use crate::guest::cpu::Fault;
use crate::guest::kernel::Kernel;
use crate::guest::kernel::clock::Clock;
use crate::guest::prelude::*;

const MAX_FILTER_LENGTH: usize = 4096;
const X86_64: u32 = 0xc000_003e;

/// What a filter can answer, from the most severe on. The lower half is a number that goes with it.
const KILL_PROCESS: u32 = 0x8000_0000;
const KILL_THREAD: u32 = 0;
const TRAP: u32 = 0x3_0000;
const ERRNO: u32 = 0x5_0000;
const LOG: u32 = 0x7ffc_0000;
const ALLOW: u32 = 0x7fff_0000;

/// On Linux the vDSO answers these, so no filter sees them.
const IN_VDSO: [u64; 5] =
    [nr::CLOCK_GETTIME, nr::CLOCK_GETRES, nr::GETTIMEOFDAY, nr::TIME, nr::GETCPU];

/// Whether it is a call for a clock of processor time, which the vDSO passes on.
fn asks_for_work(number: u64, clock: u64) -> bool {
    let is_for_work = (clock as i32) < 0 || Clock::is_for_work(clock as u32 as usize);
    matches!(number, nr::CLOCK_GETTIME | nr::CLOCK_GETRES) && is_for_work
}

/// `struct sock_filter`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Instruction {
    code: u16,
    if_true: u8,
    if_false: u8,
    operand: u32,
}

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Pod for Instruction {}

/// The instructions that are modelled. A jump tests the accumulator against its operand.
const LOAD: u16 = 0x20;
const AND: u16 = 0x54;
const JUMP: u16 = 0x05;
const JUMP_IF_EQUAL: u16 = 0x15;
const JUMP_IF_GREATER: u16 = 0x25;
const JUMP_IF_NOT_LESS: u16 = 0x35;
const JUMP_IF_ANY_BIT: u16 = 0x45;
const RETURN: u16 = 0x06;

/// `struct seccomp_data`, in words.
type CallData = [u32; 16];

#[derive(Clone, Copy)]
struct Filter {
    /// Where its instructions start.
    start: usize,
    /// The one that its process had before.
    previous: Option<u16>,
}

copied_by_field! {
    pub struct Filters {
        all: List<Filter, 64>,
        code: Versioned<List<Instruction, { 4 * MAX_FILTER_LENGTH }>>,
    }
}

impl Instruction {
    /// Whether it is modelled, and valid with `rest` instructions behind it.
    fn is_usual(self, rest: usize) -> bool {
        let operand = self.operand as usize;
        match self.code {
            RETURN => true,
            LOAD => rest > 0 && operand.is_multiple_of(4) && operand < size_of::<CallData>(),
            AND => rest > 0,
            JUMP => operand < rest,
            JUMP_IF_EQUAL | JUMP_IF_GREATER | JUMP_IF_NOT_LESS | JUMP_IF_ANY_BIT => {
                usize::from(self.if_true.max(self.if_false)) < rest
            }
            _ => false,
        }
    }
}

fn run(code: &[Instruction], data: &CallData) -> u32 {
    let (mut next, mut value) = (0, 0);
    loop {
        let Instruction { code, if_true, if_false, operand } = code[next];
        let branch = |holds| usize::from(if holds { if_true } else { if_false });
        next += 1;
        match code {
            LOAD => value = data[operand as usize / 4],
            AND => value &= operand,
            JUMP => next += operand as usize,
            JUMP_IF_EQUAL => next += branch(value == operand),
            JUMP_IF_GREATER => next += branch(value > operand),
            JUMP_IF_NOT_LESS => next += branch(value >= operand),
            JUMP_IF_ANY_BIT => next += branch(value & operand != 0),
            _ => return operand,
        }
    }
}

impl Kernel {
    pub fn seccomp_call(
        &mut self,
        number: u64,
        [operation, flags, program, ..]: Arguments,
    ) -> Served {
        const SET_STRICT: u32 = 0;
        const SET_FILTER: u32 = 1;
        const HAS_ACTION: u32 = 2;
        const GET_SIZES: u32 = 3;
        const ALL_THREADS: u32 = 1;
        /// Logging, and leaving speculation alone.
        const WITHOUT_EFFECT: u32 = 2 | 4;
        let (operation, flags) = (operation as u32, flags as u32);
        let arguments = [operation.into(), flags.into(), program, 0, 0, 0];
        Some(match operation {
            _ if number != nr::SECCOMP => return None,
            // Libraries learn what the kernel has from how these fail.
            SET_STRICT | HAS_ACTION if flags != 0 => Err(EINVAL.into()),
            SET_FILTER if program == 0 => self.process.ask_kernel(number, arguments, &[]),
            SET_FILTER if flags & !(ALL_THREADS | WITHOUT_EFFECT) == 0 => {
                self.add_filter(program, flags & ALL_THREADS != 0)
            }
            HAS_ACTION => self
                .process
                .memory
                .bytes(program, 4)
                .map(drop)
                .and_then(|()| self.process.ask_kernel(number, arguments, &[])),
            GET_SIZES => self.process.ask_kernel(number, arguments, &[(program, 6)]),
            _ => Err(Stop::Unsupported),
        })
    }

    /// Installs the `sock_fprog` at `pointer`.
    pub fn add_filter(&mut self, pointer: u64, is_for_all_threads: bool) -> Reply {
        let [length, instructions] = self.process.memory.read::<[u64; 2]>(pointer)?;
        let length = usize::from(length as u16);
        fail_if(!(1..=MAX_FILTER_LENGTH).contains(&length), EINVAL)?;
        unsupported_if(self.process.threads.all.len() > 1 && !is_for_all_threads)?;
        let code = self.filters.code.get_mut();
        let start = code.len();
        for index in 0..length {
            let read = self.process.memory.read(instructions.wrapping_add(8 * index as u64));
            let instruction: Instruction = read.map_err(Stop::unless_error)?;
            unsupported_if(!instruction.is_usual(length - index - 1))?;
            code.push(instruction)?;
        }
        let previous = self.process.attributes.filter.replace(self.filters.all.len() as u16);
        Ok(self.filters.all.push(Filter { start, previous }).map(|()| 0)?)
    }

    /// What the running process's filters make of a call, unless they allow it.
    pub(super) fn filter_call(&mut self, newest: u16, number: u64, arguments: Arguments) -> Served {
        const MAX_ERRNO: u32 = 4095;
        const SYS_SECCOMP: i32 = 1;
        let place = Host.cpu.context.rip;
        let call = u64::from(number as u32) | u64::from(X86_64) << 32;
        let mut words = [call, place, 0, 0, 0, 0, 0, 0];
        words[2..].copy_from_slice(&arguments);
        let data: CallData = pod::from_bytes(pod::bytes_of(&words));
        let Filters { all, code } = &*self.filters;
        let filter = |index: u16| all[usize::from(index)];
        let chain = core::iter::successors(Some(filter(newest)), |it| it.previous.map(filter));
        let answers = chain.map(|filter| run(&code.get()[filter.start..], &data));
        let answer = answers.min_by_key(|answer| (answer & 0xffff_0000) as i32)?;
        let signal = Fault {
            signal: SIGSYS,
            code: SYS_SECCOMP,
            address: place,
            value: call,
            ..Fault::default()
        };
        let is_only_thread = self.process.threads.all.len() == 1;
        let is_fatal = match (answer & 0xffff_0000, answer & 0xffff) {
            (ALLOW | LOG, _) => return None,
            _ if IN_VDSO.contains(&number) && !asks_for_work(number, arguments[0]) => return None,
            (ERRNO, 0) => return Some(Ok(0)),
            (ERRNO, errno) => return Some(Err(Errno(errno.min(MAX_ERRNO) as u16).into())),
            (KILL_PROCESS, _) => true,
            (KILL_THREAD, _) if is_only_thread => true,
            (TRAP, 0) => false,
            _ => return Some(Err(Stop::Unsupported)),
        };
        if is_fatal {
            self.process.signals.forget_handlers();
        }
        Some(Err(self
            .process
            .raise(&mut self.clock.fuel, signal)
            .map_or_else(Stop::End, |_| Stop::Jumped)))
    }
}

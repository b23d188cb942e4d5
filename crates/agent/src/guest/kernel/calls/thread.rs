//! Calls that start and end threads, and set what each has of its own.

use crate::guest::cpu;
use crate::guest::kernel::clock::Clock;
use crate::guest::prelude::*;
use crate::guest::process::{ANY_BITS, FutexKey, Process, Thread};
use crate::guest::run::trace;

/// The size of the head of a list of robust mutexes.
const ROBUST_LIST_SIZE: u64 = 24;

/// What `clone` and `clone3` both say.
struct NewThread {
    flags: u64,
    stack: u64,
    id_for_parent: u64,
    id_for_child: u64,
    fs_base: u64,
}

impl Process {
    pub fn thread_call(&mut self, clock: &Clock, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, fifth, _] = arguments;
        Some(match number {
            nr::FUTEX => self.futex(clock, arguments),
            nr::SCHED_YIELD => Err(Stop::Yield),
            nr::GETTID => Ok(self.thread().id),
            nr::CLONE => self.start_thread(NewThread {
                flags: first,
                stack: second,
                id_for_parent: third,
                id_for_child: fourth,
                fs_base: fifth,
            }),
            nr::CLONE3 => self.start_thread_as_described(first, second),
            nr::EXIT if self.threads.all.len() > 1 => self.end_thread(first as u8),
            // Kernels differ in whose status a process has when its threads exit one by one.
            nr::EXIT if first as u8 != 0 && self.thread().id != self.id => Err(Stop::Unsupported),
            nr::EXIT | nr::EXIT_GROUP => {
                // A handler that reports a crash and exits does not make it any less of one.
                let ending =
                    if self.is_handling_crash() { Ending::Crashed } else { Ending::Exited };
                Err(End(ending, first as u32 & 0xff).into())
            }
            nr::SET_TID_ADDRESS => {
                self.thread().clear_on_exit = first;
                Ok(self.thread().id)
            }
            nr::ARCH_PRCTL => self.segment_base(first as u32, second),
            nr::SET_ROBUST_LIST if second != ROBUST_LIST_SIZE => Err(EINVAL.into()),
            nr::SET_ROBUST_LIST => {
                self.thread().robust_list = first;
                Ok(0)
            }
            nr::RSEQ => self.register_sequences(first, second as u32, third as u32),
            _ => return None,
        })
    }

    /// `clone3`, with the `length` bytes of its arguments at `pointer`.
    fn start_thread_as_described(&mut self, pointer: u64, length: u64) -> Reply {
        let given: [u64; 8] = self.memory.read(pointer).map_err(Stop::unless_error)?;
        let [flags, _, id_for_child, id_for_parent, exit_signal, base, size, fs_base] = given;
        let known = size_of_val(&given) as u64;
        let rest = self.memory.bytes(pointer + known, length.wrapping_sub(known));
        let rest = rest.map_err(Stop::unless_error)?;
        // Later kernels have added fields, which must be left unset.
        unsupported_if(rest.len() > 64 || rest.iter().any(|&byte| byte != 0))?;
        unsupported_if(exit_signal != 0 || base == 0 || size == 0)?;
        let stack = base.wrapping_add(size);
        self.start_thread(NewThread { flags, stack, id_for_parent, id_for_child, fs_base })
    }

    fn start_thread(&mut self, new: NewThread) -> Reply {
        /// Memory, the working folder, descriptors, signal actions and the process id.
        const SHARES_ALL: u64 = 0x100 | 0x200 | 0x400 | 0x800 | 0x1_0000;
        /// Sharing the undoing of semaphores, and a flag that the kernel ignores.
        const WITHOUT_EFFECT: u64 = 0x4_0000 | 0x40_0000;
        /// Below this limit on a user's threads, starting one may fail.
        const MIN_THREAD_LIMIT: u64 = 1024;
        const SET_TLS: u64 = 0x8_0000;
        const PARENT_SET_ID: u64 = 0x10_0000;
        const CHILD_CLEAR_ID: u64 = 0x20_0000;
        const CHILD_SET_ID: u64 = 0x100_0000;
        let has = |flag| new.flags & flag == flag;
        let known =
            SHARES_ALL | WITHOUT_EFFECT | SET_TLS | PARENT_SET_ID | CHILD_CLEAR_ID | CHILD_SET_ID;
        unsupported_if(!has(SHARES_ALL) || new.flags & !known != 0 || new.stack == 0)?;
        unsupported_if(self.soft_limit(RLIMIT_NPROC) < MIN_THREAD_LIMIT)?;
        unsupported_if(has(SET_TLS) && new.fs_base >= USER_END)?;
        let id = self.threads.last_id + 1;
        for (flag, address) in
            [(PARENT_SET_ID, new.id_for_parent), (CHILD_SET_ID, new.id_for_child)]
        {
            if has(flag) {
                self.memory.write(address, id as u32).map_err(Stop::unless_error)?;
            }
        }
        let (mut context, vectors) = (cpu::context(), cpu::vectors());
        context.general[reg::RAX] = 0;
        (context.general[reg::RCX], context.general[reg::R11]) = (context.rip, context.flags);
        context.general[reg::RSP] = new.stack;
        if has(SET_TLS) {
            context.fs_base = new.fs_base;
        }
        let &mut Thread { name, blocked, .. } = self.thread();
        let clear_on_exit = if has(CHILD_CLEAR_ID) { new.id_for_child } else { 0 };
        let child = Thread { clear_on_exit, ..Thread::new(context, id, name, blocked) };
        self.threads.add(child, vectors)?;
        Ok(id)
    }

    fn end_thread(&mut self, status: u8) -> Reply {
        let &mut Thread { id, robust_list, clear_on_exit: address, .. } = self.thread();
        // The kernel would mark the robust mutexes that it holds, and wake their waiters.
        let head =
            self.memory.read_optional::<[u64; 3]>(robust_list).map_err(Stop::unless_error)?;
        let holds_mutexes =
            head.is_some_and(|[first, _, pending]| first != robust_list || pending != 0);
        unsupported_if(holds_mutexes || status != 0 && id == self.id)?;
        if address != 0 && self.memory.write(address, 0_u32).is_ok() {
            self.threads.wake_futex(FutexKey { address, is_private: false }, ANY_BITS, 1);
        }
        self.threads.remove_current();
        Err(Stop::ThreadGone)
    }

    fn segment_base(&mut self, operation: u32, value: u64) -> Reply {
        const ARCH_GET_FS: u32 = 0x1003;
        const ARCH_GET_GS: u32 = 0x1004;
        /// glibc asks for a shadow stack's status by a number that no kernel has come to use.
        const UNUSED: u32 = 0x3001;
        let mut context = cpu::context();
        match operation {
            ARCH_SET_GS if value < USER_END => context.gs_base = value,
            ARCH_SET_FS if value < USER_END => context.fs_base = value,
            ARCH_GET_FS => self.memory.write(value, context.fs_base)?,
            ARCH_GET_GS => self.memory.write(value, context.gs_base)?,
            UNUSED => return Err(EINVAL.into()),
            _ => return Err(Stop::Unsupported),
        }
        cpu::set_context(context);
        trace::record_registers();
        Ok(0)
    }

    /// Registers the area in which the kernel tells a thread its processor, or takes it back.
    fn register_sequences(&mut self, area: u64, size: u32, flags: u32) -> Reply {
        const SIZE: u32 = 32;
        let is_usual = size == SIZE && flags == 0 && area.is_multiple_of(SIZE.into());
        unsupported_if(self.thread().sequences != 0 || !is_usual)?;
        self.memory.write(area, [self.processor[0]; 2]).map_err(Stop::unless_error)?;
        self.thread().sequences = area;
        Ok(0)
    }
}

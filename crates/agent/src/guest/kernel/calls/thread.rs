//! Calls that end threads, and set what each has of its own.

use crate::guest::cpu;
use crate::guest::kernel::Kernel;
use crate::guest::kernel::family::Member;
use crate::guest::prelude::*;
use crate::guest::process::{ANY_BITS, Process};
use crate::guest::run::trace;

/// The words in the head of a list of robust mutexes.
const ROBUST_LIST_WORDS: usize = 3;

impl Kernel {
    pub fn thread_call(&mut self, number: u64, arguments: Arguments) -> Served {
        // A child's signal for its parent's end comes when the thread that has started it ends.
        let is_waiting = |it: &Member| it.parent == self.process.id() && it.death_signal != 0;
        if number == nr::EXIT
            && self.process.threads.all.len() > 1
            && self.family.members.iter().any(is_waiting)
        {
            return Some(Err(Stop::Unsupported));
        }
        self.process.thread_call(number, arguments)
    }
}

impl Process {
    fn thread_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, ..] = arguments;
        Some(match number {
            nr::SCHED_YIELD => Err(Stop::Yield),
            nr::GETTID => Ok(self.thread().id),
            nr::EXIT if self.threads.all.len() > 1 => self.end_thread(first as u8),
            // Kernels differ in whose status a process has when its threads exit one by one.
            nr::EXIT if first as u8 != 0 && self.thread().id != self.id() => Err(Stop::Unsupported),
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
            nr::SET_THREAD_AREA if cpu::is_32_bit() => self.set_thread_area(first),
            nr::GET_THREAD_AREA if cpu::is_32_bit() => self.get_thread_area(first),
            nr::ARCH_PRCTL => self.segment_base(first as u32, second),
            nr::SET_ROBUST_LIST if second != ROBUST_LIST_WORDS as u64 * cpu::word_size() => {
                Err(EINVAL.into())
            }
            nr::SET_ROBUST_LIST => {
                self.thread().robust_list = first;
                Ok(0)
            }
            nr::RSEQ => self.register_sequences(first, second as u32, third as u32),
            _ => return None,
        })
    }

    fn end_thread(&mut self, status: u8) -> Reply {
        self.check_no_robust_mutex(self.threads.current)?;
        let id = self.thread().id;
        unsupported_if(status != 0 && id == self.id())?;
        self.clear_thread_id();
        self.signals.queue.retain(|queued| queued.thread != id);
        self.threads.remove_current();
        Err(Stop::ThreadGone)
    }

    /// When the thread at `index` ends, the kernel would mark the robust mutexes that it holds, and
    /// wake their waiters.
    pub fn check_no_robust_mutex(&mut self, index: usize) -> Result {
        let list = self.threads.all[index].robust_list;
        let head = (list != 0).then(|| self.memory.read_words::<ROBUST_LIST_WORDS>(list));
        let head = head.transpose().map_err(Stop::unless_error)?;
        unsupported_if(head.is_some_and(|[first, _, pending]| first != list || pending != 0))
    }

    /// Tells whoever waits for the running thread's end.
    pub fn clear_thread_id(&mut self) {
        let address = self.thread().clear_on_exit;
        if address != 0
            && self.memory.write(address, 0_u32).is_ok()
            && let Ok(key) = self.futex_key(address, false)
        {
            self.wake_futex(key, ANY_BITS, 1);
        }
    }

    fn segment_base(&mut self, operation: u32, value: u64) -> Reply {
        const ARCH_GET_FS: u32 = 0x1003;
        const ARCH_GET_GS: u32 = 0x1004;
        /// glibc asks for a shadow stack's status by a number that no kernel has come to use.
        const UNUSED: u32 = 0x3001;
        let mut context = cpu::context();
        match operation {
            ARCH_SET_GS..=ARCH_GET_GS if cpu::is_32_bit() => return Err(Stop::Unsupported),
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

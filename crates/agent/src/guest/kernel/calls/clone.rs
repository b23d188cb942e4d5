//! Calls that start a thread or a process.
//!
//! A new process is parked, and its parent goes on, as it mostly does on Linux.

use crate::guest::cpu;
use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;
use crate::guest::process::{Attributes, Capability, Thread, Wait};
use crate::guest::run::trace;

const SIGNAL: u64 = 0xff;
const MEMORY: u64 = 0x100;
const PIDFD: u64 = 0x1000;
const VFORK: u64 = 0x4000;
const SAME_PARENT: u64 = 0x8000;
const THREAD: u64 = 0x1_0000;
const SET_TLS: u64 = 0x8_0000;
const PARENT_SET_ID: u64 = 0x10_0000;
const CHILD_CLEAR_ID: u64 = 0x20_0000;
const CHILD_SET_ID: u64 = 0x100_0000;
const CLEAR_HANDLERS: u64 = 1 << 32;
/// Sharing the undoing of semaphores, a flag that the kernel ignores, and one for tracers.
const WITHOUT_EFFECT: u64 = 0x4_0000 | 0x40_0000 | 0x80_0000;
/// What both a thread and a process can ask for.
const FOR_BOTH: u64 = WITHOUT_EFFECT | SET_TLS | PARENT_SET_ID | CHILD_CLEAR_ID | CHILD_SET_ID;
/// New namespaces for mounts, control groups, names, System V objects, processes and the network.
const NAMESPACES: u64 = 0x2_0000 | 0x200_0000 | 0x400_0000 | 0x800_0000 | 0x2000_0000 | 0x4000_0000;

/// What starting a process costs in fuel.
const FORK_FUEL: i64 = 20_000;

/// What `clone` and `clone3` both say.
#[derive(Default)]
struct NewTask {
    flags: u64,
    exit_signal: u64,
    stack: u64,
    id_for_parent: u64,
    id_for_child: u64,
    /// Where the parent gets a pidfd.
    descriptor: u64,
    /// The base of `fs`, or in a 32-bit program the address of a `user_desc`.
    variables: u64,
}

impl NewTask {
    fn has(&self, flags: u64) -> bool {
        self.flags & flags == flags
    }
}

impl Kernel {
    pub fn clone_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, fifth, _] = arguments;
        let fork = NewTask { exit_signal: SIGCHLD.into(), ..NewTask::default() };
        let new = match number {
            nr::FORK => Ok(fork),
            nr::VFORK => Ok(NewTask { flags: MEMORY | VFORK, ..fork }),
            nr::CLONE => Ok(NewTask {
                flags: u64::from(first as u32) & !SIGNAL,
                exit_signal: first & SIGNAL,
                stack: second,
                id_for_parent: third,
                id_for_child: fourth,
                descriptor: third,
                variables: fifth,
            }),
            nr::CLONE3 => self.read_task(first, second),
            _ => return None,
        };
        Some(new.and_then(|new| self.start_task(&new)))
    }

    /// The `length` bytes of the arguments of `clone3` at `pointer`.
    fn read_task(&mut self, pointer: u64, length: u64) -> Result<NewTask> {
        let memory = &mut self.process.memory;
        let given: [u64; 8] = memory.read(pointer).map_err(Stop::unless_error)?;
        let [flags, descriptor, id_for_child, id_for_parent, exit_signal, base, size, variables] =
            given;
        let known = size_of_val(&given) as u64;
        let rest = memory.bytes(pointer + known, length.wrapping_sub(known));
        let rest = rest.map_err(Stop::unless_error)?;
        // Later kernels have added fields, which must be left unset.
        unsupported_if(rest.len() > 64 || rest.iter().any(|&byte| byte != 0))?;
        unsupported_if(flags & (THREAD | SAME_PARENT) != 0 && exit_signal != 0)?;
        unsupported_if((base == 0) != (size == 0))?;
        let stack = base.wrapping_add(size);
        Ok(NewTask {
            flags,
            exit_signal,
            stack,
            id_for_parent,
            id_for_child,
            descriptor,
            variables,
        })
    }

    fn start_task(&mut self, new: &NewTask) -> Reply {
        /// Below this limit on a user's threads, starting one may fail.
        const MIN_THREAD_LIMIT: u64 = 1024;
        let (who, limit) =
            (self.process.settings.credentials, self.process.soft_limit(RLIMIT_NPROC));
        unsupported_if(new.flags & NAMESPACES != 0 && who.has(Capability::Administer))?;
        // Root, and whoever has capabilities, may be exempt from the limit.
        fail_if(limit <= 1 && who.effective == 0 && who.user.real != 0, EAGAIN)?;
        unsupported_if(limit < MIN_THREAD_LIMIT || new.has(SET_TLS) && new.variables >= USER_END)?;

        let id = self.process.common.last_id + 1;
        let mut context = cpu::context();
        context.general[reg::RAX] = 0;
        if !cpu::is_32_bit() {
            (context.general[reg::RCX], context.general[reg::R11]) = (context.rip, context.flags);
        }
        if new.stack != 0 {
            context.general[reg::RSP] = new.stack;
        }
        let &mut Thread { name, blocked, mut areas, .. } = self.process.thread();
        if new.has(SET_TLS) && cpu::is_32_bit() {
            self.process
                .set_area(&mut context, &mut areas, new.variables)
                .map_err(Stop::unless_error)?;
        } else if new.has(SET_TLS) {
            context.fs_base = new.variables;
        }
        let clear_on_exit = if new.has(CHILD_CLEAR_ID) { new.id_for_child } else { 0 };
        let thread = Thread { clear_on_exit, areas, ..Thread::new(context, id, name, blocked) };
        if new.has(THREAD) {
            self.start_thread(new, thread)
        } else {
            self.start_process(new, thread)
        }?;
        self.process.common.last_id = id;
        if new.has(PARENT_SET_ID) {
            self.process.memory.write(new.id_for_parent, id as u32).map_err(Stop::unless_error)?;
        }
        if new.has(PIDFD) {
            unsupported_if(new.has(PARENT_SET_ID) && new.descriptor == new.id_for_parent)?;
            let number = self.watch_process(id, 0).map_err(Stop::unless_error)?;
            self.process.memory.write(new.descriptor, number as u32).map_err(Stop::unless_error)?;
        }
        Ok(id)
    }

    fn start_thread(&mut self, new: &NewTask, thread: Thread) -> Result {
        /// Memory, the working folder, descriptors, signal actions and the process id.
        const SHARES_ALL: u64 = MEMORY | 0x200 | 0x400 | 0x800 | THREAD;
        unsupported_if(!new.has(SHARES_ALL) || new.flags & !(SHARES_ALL | FOR_BOTH) != 0)?;
        unsupported_if(new.stack == 0)?;
        if new.has(CHILD_SET_ID) {
            let written = self.process.memory.write(new.id_for_child, thread.id as u32);
            written.map_err(Stop::unless_error)?;
        }
        Ok(self.process.threads.add(thread, cpu::vectors())?)
    }

    fn start_process(&mut self, new: &NewTask, mut thread: Thread) -> Result {
        const KNOWN: u64 = FOR_BOTH | MEMORY | PIDFD | VFORK | CLEAR_HANDLERS | NAMESPACES;
        unsupported_if(new.flags & !KNOWN != 0 || new.exit_signal > MAX_SIGNAL.into())?;
        unsupported_if(self.process.memory.is_windows)?;
        fail_if(new.flags & NAMESPACES != 0, EPERM)?;
        self.clock.fuel.consume(FORK_FUEL);
        let (id, parent) = (thread.id, *self.process.attributes);
        self.family.add_child(parent.id, id, new.exit_signal as u32)?;
        let slot = self
            .process
            .common
            .parked
            .first_free(parent.slot)
            .ok_or(End::unmodelled(Unmodelled::ManyProcesses))?;

        let old_id =
            new.has(CHILD_SET_ID).then(|| self.process.memory.read::<u32>(new.id_for_child));
        let old_id = old_id.transpose().map_err(Stop::unless_error)?;
        if old_id.is_some() {
            self.process.memory.write(new.id_for_child, id as u32).map_err(Stop::unless_error)?;
        }
        let space = if new.has(MEMORY) { parent.space } else { self.copy_space()? };
        if let Some(old) = old_id.filter(|_| !new.has(MEMORY)) {
            self.process.memory.write(new.id_for_child, old)?;
        }

        let own = *self.process.thread();
        if new.has(VFORK) || !new.has(MEMORY) {
            thread.signal_stack = own.signal_stack;
        }
        if !new.has(MEMORY) {
            (thread.sequences, thread.crash_handler) = (own.sequences, own.crash_handler);
        }
        self.process.park_in(slot);
        self.process.threads.parked(slot).replace_all(thread, cpu::vectors());
        let (work_before, childrens_work) = (0, 0);
        *self.process.attributes.parked(slot) =
            Attributes { id, slot, space, work_before, childrens_work, is_traced: false, ..parent };
        let signals = self.process.signals.parked(slot);
        (signals.pending, signals.next_timer, signals.fatal) = (0, 0, None);
        signals.queue.clear();
        signals.timers.clear();
        if new.has(CLEAR_HANDLERS) {
            signals.forget_handlers();
        }
        for number in 0..self.process.descriptors.end() {
            self.open_file(number).into_iter().for_each(|file| file.references += 1);
        }

        trace::record(EventKind::Forked, [id, 0, 0]);
        trace::record_registers();
        trace::record(EventKind::Thread, [own.id_in_trace, 0, 0]);
        trace::record_registers();
        if new.has(VFORK) {
            self.process.thread().wait = Wait::Vfork(id);
        }
        Ok(())
    }

    /// Makes a copy of the running process's address space, and returns its number.
    fn copy_space(&mut self) -> Result<usize> {
        unsupported_if(self.process.memory.usage.has_misplaced_sharing)?;
        self.collect_shared(0..USER_END)?;
        let memory = &mut self.process.memory;
        let space = memory.free_space(self.process.attributes.space).ok_or(Full)?;
        memory.park_space(space)?;
        memory.keep_space(space)?;
        self.detectors.on_fork(space);
        Ok(space)
    }
}

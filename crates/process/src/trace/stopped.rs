//! A process held just before its first use of the input.
//!
//! Both executors start from here, so that no input pays for the program's start-up. The snapshot
//! executor has the process make system calls for it, and then detaches. The debugger executor
//! keeps it as a fork server, and has it fork for each input.

use std::fs::Metadata;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use inscio_address::{Address, ModuleMap};
use inscio_agent::layout::segment;
use libc::user_regs_struct;
use nix::sys::ptrace;

use super::thread::{CallStop, NO_CALL, with_arguments};
use super::wait::{self, Ticker, WaitStatus};
use super::{Run, SYSCALL_LENGTH, Thread, i386};
use crate::files::FileId;
use crate::{INT3, InputSocket, Mapping, Memory, Result, Target, maps, modules, procfs};

/// `syscall`, and `int 0x80` for 32-bit code.
const SYSCALL_INSTRUCTION: [u8; 2] = [0x0f, 0x05];
const SYSCALL_INSTRUCTION_32: [u8; 2] = [0xcd, 0x80];

/// What an interrupted call returns inside the kernel: `EINTR` and the `ERESTART` family.
pub(super) const INTERRUPTED: [i64; 5] = [-4, -512, -513, -514, -516];

/// How long a thread may take to stop. One that waits in `vfork` for a stopped child never does.
pub(super) const STOP_TIMEOUT: Duration = Duration::from_secs(5);
/// The same for a thread of another process, which is stopped only to be let go.
const DETACH_TIMEOUT: Duration = Duration::from_millis(500);

/// A process with all its threads stopped, each about to make the system call that it was in.
/// When the input is an argument, it stands at the program's entry point.
/// The whole process tree ends when this is dropped.
#[derive(Debug)]
pub struct Stopped {
    pub(super) run: Run,
    threads: Vec<Thread>,
    reader: Thread,
    memory: Memory,
    /// The address of a `syscall` instruction.
    syscall_address: u64,
    /// Signals that arrived meanwhile, to be sent again.
    deferred: Vec<(Thread, i32)>,
    /// The lengths of standard output and standard error at the stop.
    printed: [u64; 2],
}

impl Stopped {
    pub(super) fn new(mut run: Run, reader: Thread) -> Result<Self> {
        run.held = None;
        let memory = Memory::open(reader.id)?;
        let in_call = run.tasks.get(&reader.id).is_some_and(|task| task.call.is_some());
        let syscall_address = if in_call {
            reader.registers()?.rip - SYSCALL_LENGTH
        } else {
            find_syscall(reader, &memory)?
        };
        let (deferred, printed) = Default::default();
        let mut stopped =
            Self { run, threads: vec![reader], reader, memory, syscall_address, deferred, printed };
        if in_call {
            stopped.back_out(reader)?;
        }
        loop {
            let is_running = |thread: &Thread| {
                thread.process == reader.process && !stopped.threads.contains(thread)
            };
            let Some(thread) = stopped.run.threads().find(is_running) else { break };
            if stopped.halt(thread, STOP_TIMEOUT)? {
                stopped.threads.push(thread);
            } else {
                stopped.run.remove(thread.id);
            }
        }
        stopped.threads.sort_by_key(|thread| (thread.id != thread.process, thread.id));
        stopped.printed = [stopped.run.keeper.stdout.len(), stopped.run.keeper.stderr.len()];
        stopped.run.ticker = None;
        Ok(stopped)
    }

    /// The process's id, as seen from outside the containment.
    pub fn pid(&self) -> i32 {
        self.reader.process
    }

    /// Its threads, the leader first.
    pub fn threads(&self) -> &[Thread] {
        &self.threads
    }

    /// The thread that is about to use the input.
    pub fn reader(&self) -> Thread {
        self.reader
    }

    /// For network input, the socket that it is about to use. Nothing has been sent to it.
    pub fn socket(&self) -> Option<&InputSocket> {
        self.run.socket()
    }

    /// Whether `file` is the pipe or the terminal that delivers its input. Nothing has been written there.
    #[doc(hidden)]
    pub fn is_input_stream(&self, file: &Metadata) -> bool {
        self.run.stream == Some(FileId::new(file))
    }

    /// Whether it believes that its parent traces it.
    #[doc(hidden)]
    pub fn is_traced(&self) -> bool {
        self.run.disguise.is_traced(self.pid())
    }

    /// The program.
    pub fn target(&self) -> &Target {
        self.run.target()
    }

    /// The address of a `syscall` instruction in it.
    pub fn syscall_address(&self) -> u64 {
        self.syscall_address
    }

    /// How many other processes the program has, such as a wrapper script or a child.
    pub fn other_processes(&self) -> usize {
        let leaders = self.run.threads().filter(|thread| thread.id == thread.process);
        leaders.filter(|leader| leader.id != self.pid()).count()
    }

    /// Whether any of those is its child.
    #[doc(hidden)]
    pub fn has_children(&self) -> bool {
        let parent =
            |thread: Thread| procfs::number(&procfs::read(thread.id, "status"), "PPid:", 10);
        self.run.threads().any(|thread| parent(thread) == Some(self.pid() as u64))
    }

    /// Which of the first process's forks, counted from 1, ended its last time as the only process.
    #[doc(hidden)]
    pub fn last_lone_fork(&self) -> Option<usize> {
        self.run.history.last_lone_fork
    }

    /// The descriptor and the `io_uring_params` of each ring that it has made.
    #[doc(hidden)]
    pub fn rings(&self) -> Vec<(i32, [u32; 30])> {
        let own = self.run.history.rings.iter().filter(|((process, _), _)| *process == self.pid());
        own.map(|(&(_, descriptor), &words)| (descriptor, words)).collect()
    }

    /// Its memory, which stays usable after [`Stopped::detach`].
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// What it has mapped now.
    pub fn maps(&self) -> io::Result<Vec<Mapping>> {
        maps(self.reader.id)
    }

    /// The modules that it has loaded now.
    pub fn modules(&self) -> io::Result<ModuleMap> {
        modules(self.reader.id)
    }

    /// The input file's path as the program sees it.
    pub fn input_path(&self) -> &Path {
        &self.run.keeper.input_path
    }

    /// What the program has written to standard output.
    pub fn stdout(&self) -> Vec<u8> {
        self.run.stdout()
    }

    /// What the program has written to standard error.
    pub fn stderr(&self) -> Vec<u8> {
        self.run.stderr()
    }

    /// Makes `thread` do a system call, and puts its registers back. An error is `-errno`.
    /// A 32-bit thread makes the call that is most like that one on x86-64.
    pub fn syscall(&mut self, thread: Thread, number: i64, arguments: &[u64]) -> Result<i64> {
        let saved = self.prepare_call(thread, number, arguments)?;
        // A block may start with that instruction, and so have a breakpoint on it.
        let has_breakpoint = thread.read_bytes(self.syscall_address, 1) == [INT3];
        let address = Address(self.syscall_address);
        let put = |byte| Memory::open(thread.id)?.write(address, &[byte]);
        if has_breakpoint {
            put(if thread.is_32_bit() {
                SYSCALL_INSTRUCTION_32[0]
            } else {
                SYSCALL_INSTRUCTION[0]
            })?;
        }
        let result = self.finish_call(thread)?;
        if has_breakpoint {
            put(INT3)?;
        }
        thread.set_registers(&saved)?;
        Ok(result)
    }

    /// Has `thread` make a call when it next runs. Returns the registers that it had.
    fn prepare_call(
        &self,
        thread: Thread,
        number: i64,
        arguments: &[u64],
    ) -> io::Result<user_regs_struct> {
        let saved = thread.registers()?;
        let rax = match saved.cs == segment::CODE_32.into() {
            true => i386::numbers(number as u64).next().unwrap_or(NO_CALL),
            false => number as u64,
        };
        let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        let call = user_regs_struct { rip: self.syscall_address, rax, orig_rax: NO_CALL, ..saved };
        thread.set_registers(&with_arguments(call, arguments)).map(|()| saved)
    }

    /// Ends all its threads but the first, which becomes the reader. No signal is let in.
    #[doc(hidden)]
    pub fn end_other_threads(&mut self) -> Result<()> {
        self.threads.iter().try_for_each(|thread| thread.set_signal_mask(u64::MAX))?;
        for thread in self.threads.split_off(1) {
            self.prepare_call(thread, libc::SYS_exit, &[])?;
            loop {
                thread.resume(false, 0);
                // It never gets there if a seccomp filter of the program's refuses the call.
                match self.wait_for(thread)? {
                    WaitStatus::Ended(_) => break,
                    WaitStatus::Signal(libc::SIGSEGV | libc::SIGILL | libc::SIGSYS) => {
                        return Err(
                            io::Error::other("a thread of the program cannot be ended").into()
                        );
                    }
                    _ => {}
                }
            }
        }
        self.reader = self.threads[0];
        self.deferred.iter_mut().for_each(|deferred| deferred.0 = self.threads[0]);
        Ok(())
    }

    /// Has its only thread make `execveat`, for a program that starts with a `syscall` instruction.
    #[doc(hidden)]
    pub fn replace_program(&mut self, arguments: &[u64]) -> Result<()> {
        self.prepare_call(self.reader, libc::SYS_execveat, arguments)?;
        match self.finish_call(self.reader)? {
            0 => self.memory = Memory::open(self.reader.id)?,
            error => return Err(io::Error::from_raw_os_error(-error as i32).into()),
        }
        self.syscall_address = self.reader.registers()?.rip;
        Ok(())
    }

    /// Starts a copy of the process, as [`fork`](libc::fork) makes it, about to use the input.
    /// The output streams are as they were at the stop. The copy's one thread makes the calls
    /// in `prepare`, then stands still until an event is asked for.
    pub fn fork(&mut self, prepare: &[(i64, [u64; 3])]) -> Result<(Run, Thread)> {
        self.run.keeper.stdout.rewind(self.printed[0])?;
        self.run.keeper.stderr.rewind(self.printed[1])?;
        let before: Vec<_> = self.run.threads().collect();
        // As a sibling, the copy is reaped by the keeper and sends this process no signal.
        let flags = (libc::CLONE_PARENT | libc::SIGCHLD) as u64;
        let result = self.syscall(self.reader, libc::SYS_clone, &[flags])?;
        let child = self.run.threads().find(|thread| !before.contains(thread));
        let child = child.ok_or_else(|| io::Error::from_raw_os_error(-result as i32))?;
        self.run.tasks.remove(&child.id);
        let mut run = Run::adopt(self.run.keeper.clone(), self.run.options, child.id);
        run.undumpable = self.run.undumpable.clone();
        run.undumpable.inherit(self.pid(), child.id);
        run.disguise = self.run.disguise.for_copy(self.pid(), child.id);
        self.next_stop(child)?;
        child.set_registers(&self.reader.registers()?)?;
        for (number, arguments) in prepare {
            self.syscall(child, *number, arguments)?;
        }
        run.held = Some((child, 0));
        run.ticker = Some(Ticker::start()?);
        Ok((run, child))
    }

    /// Lets the process, and the rest of its tree, run on untraced.
    pub fn detach(&mut self) -> Result<()> {
        let _ticker = Ticker::start()?;
        for thread in self.threads.clone() {
            ptrace::detach(thread.pid(), None)?;
            self.run.remove(thread.id);
        }
        let mut stuck = Vec::new();
        loop {
            let Some(thread) = self.run.threads().find(|thread| !stuck.contains(thread)) else {
                break;
            };
            if self.halt(thread, DETACH_TIMEOUT).is_ok() {
                let _ = ptrace::detach(thread.pid(), None);
                self.run.remove(thread.id);
            } else {
                stuck.push(thread);
            }
        }
        for (thread, signal) in self.deferred.drain(..) {
            thread.send(signal);
        }
        Ok(())
    }

    /// Whether the process still exists.
    pub fn is_alive(&self) -> bool {
        use std::os::unix::fs::FileExt;
        // Memory that is gone reads as empty; memory that is there has bytes or an error to give.
        !matches!(self.memory.file().read_at(&mut [0], self.syscall_address), Ok(0))
    }

    /// Stops a running thread outside any call. False if it has ended.
    fn halt(&mut self, thread: Thread, timeout: Duration) -> io::Result<bool> {
        let started = Instant::now();
        // A leader's end is not reported while its other threads live.
        let has_ended = || thread.id == thread.process && thread.state() == Some(b'Z');
        let status =
            match wait::interrupt(thread.id, || has_ended() || started.elapsed() > timeout)? {
                Some(status) => status,
                None if has_ended() => return Ok(false),
                None => return Err(io::Error::other("a thread of the program cannot be stopped")),
            };
        match status {
            WaitStatus::Ended(_) => return Ok(false),
            WaitStatus::Call | WaitStatus::Event(libc::PTRACE_EVENT_SECCOMP) => {
                if let CallStop::Entry(..) = thread.call_stop()? {
                    self.back_out(thread)?;
                    return Ok(true);
                }
            }
            WaitStatus::Event(libc::PTRACE_EVENT_CLONE | libc::PTRACE_EVENT_FORK) => {
                self.run.add_child(thread)?;
                self.finish_call(thread)?;
            }
            // Its call returns only once the child, which waits for us, has run.
            WaitStatus::Event(libc::PTRACE_EVENT_VFORK) => drop(self.run.add_child(thread)?),
            WaitStatus::Event(_) => {}
            WaitStatus::Signal(signal) => self.deferred.push((thread, signal)),
        }
        let registers = thread.registers()?;
        if registers.orig_rax as i64 >= 0 && INTERRUPTED.contains(&(registers.rax as i64)) {
            self.rewind(thread, registers)?;
        }
        Ok(true)
    }

    /// Takes a thread that is at a call's entry back to before the call.
    fn back_out(&mut self, thread: Thread) -> io::Result<()> {
        let registers = thread.registers()?;
        thread.skip_call(0)?;
        self.finish_call(thread)?;
        self.rewind(thread, registers)
    }

    pub(super) fn rewind(&self, thread: Thread, registers: user_regs_struct) -> io::Result<()> {
        let restart = libc::SYS_restart_syscall as u64;
        let restart =
            if thread.is_32_bit() { i386::numbers(restart).next() } else { Some(restart) };
        let task = self.run.tasks.get(&thread.id).filter(|_| restart == Some(registers.orig_rax));
        let (rip, rax) =
            (registers.rip - SYSCALL_LENGTH, task.map_or(registers.orig_rax, |it| it.last_call));
        thread.set_registers(&user_regs_struct { rip, rax, orig_rax: NO_CALL, ..registers })
    }

    /// Runs `thread` to the next exit of a call, and gives the call's result.
    fn finish_call(&mut self, thread: Thread) -> io::Result<i64> {
        loop {
            thread.resume(true, 0);
            match self.next_stop(thread)? {
                WaitStatus::Call => {
                    if let CallStop::Exit(result) = thread.call_stop()? {
                        return Ok(result);
                    }
                }
                WaitStatus::Event(libc::PTRACE_EVENT_CLONE | libc::PTRACE_EVENT_FORK) => {
                    self.run.add_child(thread)?;
                }
                WaitStatus::Signal(libc::SIGSEGV | libc::SIGILL | libc::SIGBUS)
                    if thread.signal()?.code > 0 =>
                {
                    return Err(io::Error::other(
                        "the program faulted on a system call made for us",
                    ));
                }
                WaitStatus::Signal(signal) => self.deferred.push((thread, signal)),
                _ => {}
            }
        }
    }

    fn next_stop(&mut self, thread: Thread) -> io::Result<WaitStatus> {
        match self.wait_for(thread)? {
            WaitStatus::Ended(end) => {
                Err(io::Error::other(format!("the program {end} while it was stopped")))
            }
            status => Ok(status),
        }
    }

    fn wait_for(&mut self, thread: Thread) -> io::Result<WaitStatus> {
        loop {
            if let Some((_, status)) = wait::next(|id| id == thread.id)? {
                if let WaitStatus::Ended(_) = status {
                    self.run.remove(thread.id);
                }
                return Ok(status);
            }
        }
    }
}

/// The address of any `syscall` instruction.
fn find_syscall(thread: Thread, memory: &Memory) -> io::Result<u64> {
    let instruction = if thread.is_32_bit() { SYSCALL_INSTRUCTION_32 } else { SYSCALL_INSTRUCTION };
    let mut code = maps(thread.id)?.into_iter().filter(|mapping| mapping.executable);
    let found = code.find_map(|Mapping { range, .. }| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        memory.read(range.start, &mut bytes).ok()?;
        Some(range.start.0 + bytes.find(instruction)? as u64)
    });
    found.ok_or_else(|| io::Error::other("the program has no instruction that makes a system call"))
}

//! `execve`: starting another program in the running process.
//!
//! The agent loads it as the kernel does, into an address space of its own, and it runs from the code
//! cache like the first. Its arguments and its environment go there by way of `TRANSIT`, and so keep
//! their markings.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{FileId, TRANSIT};
use crate::guest::linux::RealFile;
use crate::guest::prelude::*;
use crate::guest::process::{Credentials, Image, Memory, Region, Thread, TimerId, initial_vectors};

/// What loading a program costs in fuel.
const EXEC_FUEL: i64 = 50_000;
/// How much of a file the kernel reads to tell what kind it is.
const HEAD_SIZE: usize = 256;
/// The most scripts that may each name the next as its interpreter.
const MAX_SCRIPTS: usize = 4;
/// The longest argument or variable, with its terminator.
const MAX_STRING: u64 = 32 * PAGE;

/// In `TRANSIT`: the first bytes of each file that is looked at, and then the new strings.
const HEADS: u64 = TRANSIT.start;
const STRINGS: u64 = HEADS + 2 * PAGE;

/// A file that can be loaded.
struct Program {
    file: RealFile,
    image: Image,
}

/// The strings that lie one after the other at `STRINGS`.
#[derive(Default)]
struct Strings {
    length: u64,
    count: u64,
}

/// The addresses of the words that scripts put before the arguments, last first.
type ScriptWords = List<u64, { 2 * MAX_SCRIPTS + 1 }>;

impl Kernel {
    pub fn exec_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, fifth, _] = arguments;
        Some(match number {
            nr::EXECVE => self.execute(first, second, third),
            nr::EXECVEAT if first as u32 == AT_FDCWD as u32 && fifth as u32 == 0 => {
                self.execute(second, third, fourth)
            }
            _ => return None,
        })
    }

    fn execute(&mut self, path: u64, arguments: u64, environment: u64) -> Reply {
        unsupported_if(self.process.memory.is_windows)?;
        let mut words = ScriptWords::new();
        let program = self.find_program(path, &mut words)?;
        let interpreter = program.image.interpreter.map(|it| self.find_interpreter(&program, it));
        let interpreter = interpreter.transpose()?;

        let mut strings = Strings::default();
        for &word in words.iter().rev() {
            self.add_string(&mut strings, word)?;
        }
        // A script's interpreter gets the script's path in the place of the first argument.
        let given = self.add_strings(&mut strings, arguments, u64::from(!words.is_empty()))?;
        // Kernels differ in what they make of none.
        unsupported_if(given == 0)?;
        let of_arguments = Strings { ..strings };
        self.add_strings(&mut strings, environment, 0)?;
        let end_of_environment = strings.length;
        self.add_string(&mut strings, path)?;
        // Near the limit, which is at most 6 MiB and at least 128 KiB, kernels count differently.
        let limit = (self.process.soft_limit(RLIMIT_STACK) / 4).min(6 << 20);
        unsupported_if(strings.length + 8 * strings.count + PAGE > limit)?;

        let last_part = self.process.memory.c_string(path)?.rsplit(|&byte| byte == b'/').next();
        let mut name = [0; 16];
        name[..15].iter_mut().zip(last_part.unwrap_or_default()).for_each(|(to, from)| *to = *from);

        // From here on the old program is gone, and a failure would kill the process.
        let started = self.replace_program(&program, interpreter.as_ref()).and_then(|()| {
            let stack =
                self.build_stack(&program, interpreter.as_ref(), &strings, of_arguments.count)?;
            let start = self.process.memory.bounds.stack_end - 8 - strings.length;
            let middle = start + of_arguments.length;
            self.process.attributes.strings = [start, middle, middle, start + end_of_environment];
            self.process.attributes.first_frame = stack;
            self.enter_program(interpreter.unwrap_or(program).image.entry, stack, name);
            self.close_for_new_program()
        });
        Err(started.map_or_else(Stop::unless_error, |()| Stop::Jumped))
    }

    /// The ELF file that runs for the path at `pointer`, through any scripts.
    fn find_program(&mut self, mut pointer: u64, words: &mut ScriptWords) -> Result<Program> {
        for head in (HEADS..).step_by(HEAD_SIZE).take(MAX_SCRIPTS + 1) {
            let found = self.find_executable(pointer)?;
            self.process.memory.bytes_mut(head, HEAD_SIZE as u64)?.fill(0);
            match found {
                FileId::Node(node) => self.read_node(node, 0, head, HEAD_SIZE as u64)?,
                FileId::Real(file) => {
                    let opened = self.open_to_map(file)?;
                    if let Some(image) = self.process.memory.image(opened)? {
                        return Ok(Program { file, image });
                    }
                    self.read_real(file, 0, head, HEAD_SIZE as u64)?
                }
                FileId::Open(_) | FileId::Proc(_) => return Err(Stop::Unsupported),
            };
            if words.is_empty() {
                words.push(pointer)?;
            }
            let (interpreter, argument) = self.split_first_line(head)?;
            words.extend(argument.as_slice())?;
            words.push(interpreter)?;
            pointer = interpreter;
        }
        Err(Stop::Unsupported)
    }

    /// Ends the one or two words behind the `#!` at `head` with terminators, and gives their addresses.
    fn split_first_line(&mut self, head: u64) -> Result<(u64, Option<u64>)> {
        let bytes: [u8; HEAD_SIZE] = self.process.memory.read(head)?;
        let Some(rest) = bytes.strip_prefix(b"#!") else {
            // The machine may have been taught other kinds of program.
            let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
            let mut text = bytes.iter().take_while(|&&byte| byte != 0).take(8);
            let is_plain = text.all(is_text) && !bytes.starts_with(b"MZ");
            return Err(if is_plain { ENOEXEC.into() } else { Stop::Unsupported });
        };
        let is_blank = |at: &usize| matches!(bytes[*at], b' ' | b'\t');
        let length = rest.iter().position(|&byte| byte == b'\n' || byte == 0);
        let mut end = 2 + length.ok_or(Stop::Unsupported)?;
        let start = (2..end).find(|at| !is_blank(at)).ok_or(Stop::Unsupported)?;
        // The kernel trims only a line that has its end.
        unsupported_if(bytes[end] == 0 && is_blank(&(end - 1)))?;
        while is_blank(&(end - 1)) {
            end -= 1;
        }
        let gap = (start..end).find(is_blank).unwrap_or(end);
        let argument = (gap..end).find(|at| !is_blank(at));
        for at in [gap, end] {
            self.process.memory.write(head + at as u64, 0_u8)?;
        }
        Ok((head + start as u64, argument.map(|at| head + at as u64)))
    }

    fn find_executable(&mut self, pointer: u64) -> Result<FileId> {
        let file = self.resolve(AT_FDCWD, pointer, true)?.existing()?.file;
        self.check_executable(file).map(|()| file)
    }

    fn find_interpreter(
        &mut self,
        program: &Program,
        (offset, length): (u64, u64),
    ) -> Result<Program> {
        let text = STRINGS - PAGE;
        unsupported_if(!(2..=PAGE).contains(&length))?;
        self.read_real(program.file, offset, text, length)?;
        unsupported_if(self.process.memory.read::<u8>(text + length - 1)? != 0)?;
        let FileId::Real(file) = self.find_executable(text)? else { return Err(Stop::Unsupported) };
        let opened = self.open_to_map(file)?;
        let image = self.process.memory.image(opened)?.filter(|image| image.layer == 0);
        Ok(Program { file, image: image.ok_or(Stop::Unsupported)? })
    }

    fn add_string(&mut self, strings: &mut Strings, pointer: u64) -> Result {
        let memory = &mut self.process.memory;
        let length = memory.string(pointer, MAX_STRING)?.ok_or(E2BIG)?.len() as u64 + 1;
        unsupported_if(STRINGS + strings.length + length > TRANSIT.end)?;
        memory.copy_out(pointer, STRINGS + strings.length, length)?;
        (strings.length, strings.count) = (strings.length + length, strings.count + 1);
        Ok(())
    }

    /// Adds those of the `array`, but for the first `skipped`. Returns how many it has.
    fn add_strings(&mut self, strings: &mut Strings, array: u64, skipped: u64) -> Reply {
        let mut count = 0;
        while array != 0
            && let pointer @ 1.. = self.process.memory.read::<u64>(array.wrapping_add(8 * count))?
        {
            if count >= skipped {
                self.add_string(strings, pointer)?;
            }
            count += 1;
        }
        Ok(count)
    }

    /// Takes from the process all that a new program does not inherit, and loads that.
    fn replace_program(&mut self, program: &Program, interpreter: Option<&Program>) -> Result {
        self.clock.fuel.consume(EXEC_FUEL);
        self.leave_space()?;
        let (old, process) = (self.process.attributes.space, &mut self.process);
        if process.shares_space() {
            process.attributes.space = process.memory.free_space(old).ok_or(Full)?;
            process.memory.park_space(old)?;
        }
        process.memory.clear_space(process.soft_limit(RLIMIT_STACK), program.image.layer)?;
        self.detectors.on_new_program(&mut process.memory, process.attributes.space);
        for Program { file, image } in [program].into_iter().chain(interpreter) {
            let opened = self.open_to_map(*file)?;
            self.process.memory.load(opened, image)?;
        }
        let process = &mut self.process;
        process.check_growth(PAGE, PAGE)?;
        if program.image.has_executable_stack {
            let stack = Region::anonymous(process.memory.bounds.stack(), READ_WRITE);
            process.memory.protect(stack, READ_WRITE | PROT_EXEC)?;
        }

        (process.attributes.program, process.attributes.barriers) = (Some(program.file), 0);
        process.settings.credentials = process.settings.credentials.after_exec()?;
        process.signals.forget_handlers();
        process.signals.timers.retain(|timer| matches!(timer.id, TimerId::Interval(_)));
        process.recipient(None).discard(|about| about.code == SI_TIMER);
        let member = self.family.member(process.id());
        (member.has_own_program, member.exit_signal) = (true, SIGCHLD);
        self.family.has_started_any = true;
        Ok(())
    }

    fn close_for_new_program(&mut self) -> Result {
        for number in 0..self.process.descriptors.end() {
            if self.process.descriptors.get(number).is_ok_and(|it| it.close_on_exec) {
                self.close(number)?;
            }
        }
        Ok(())
    }

    /// Puts on the stack what a program finds there at its start, and returns the stack pointer.
    fn build_stack(
        &mut self,
        program: &Program,
        interpreter: Option<&Program>,
        strings: &Strings,
        argument_count: u64,
    ) -> Reply {
        const PLATFORM: &[u8] = b"x86_64\0";
        let memory = &mut self.process.memory;
        let mut string = memory.bounds.stack_end - 8 - strings.length;
        memory.copy_out(STRINGS, string, strings.length)?;
        let platform = string - PLATFORM.len() as u64;
        memory.write_bytes(platform, PLATFORM)?;
        let random = (platform & !15) - 16;
        self.random.fill(memory.bytes_mut(random, 16)?);

        let vector = Host.setup.auxiliary;
        let entries = 1 + vector.iter().take_while(|entry| entry[0] != 0).count() as u64;
        // The number of arguments, and a null behind them and behind the variables; the path has no
        // pointer.
        let stack = (random - 16 * entries - 8 * (strings.count + 2)) & !15;
        let mut next = stack;
        let mut push = |memory: &mut Memory, word: u64| {
            next += 8;
            memory.write(next - 8, word)
        };
        push(memory, argument_count)?;
        for index in 1..strings.count {
            push(memory, string)?;
            string += memory.string(string, MAX_STRING)?.map_or(0, |it| it.len() as u64 + 1);
            if index == argument_count {
                push(memory, 0)?;
            }
        }
        push(memory, 0)?;

        let Credentials { user, group, .. } = self.process.settings.credentials;
        let [headers, header_size, header_count] = program.image.headers;
        for [key, first_programs] in vector.into_iter().take(entries as usize) {
            let value = match key {
                AT_PHDR => headers,
                AT_PHENT => header_size,
                AT_PHNUM => header_count,
                AT_BASE => interpreter.map_or(0, |it| it.image.start),
                AT_ENTRY => program.image.entry,
                AT_UID | AT_EUID => user.real.into(),
                AT_GID | AT_EGID => group.real.into(),
                AT_SECURE => 0,
                AT_PLATFORM => platform,
                AT_RANDOM => random,
                AT_EXECFN => string,
                _ => first_programs,
            };
            // With no vDSO, reading the clock is a system call.
            push(
                &mut self.process.memory,
                if key == AT_SYSINFO_EHDR { UNUSED_AUXILIARY_KEY } else { key },
            )?;
            push(&mut self.process.memory, value)?;
        }
        Ok(stack)
    }

    /// Leaves the process with one thread, at the new program's `entry`.
    fn enter_program(&mut self, entry: u64, stack: u64, name: [u8; 16]) {
        const INTERRUPTS_ENABLED: u64 = 0x202;
        let process = &mut self.process;
        let mut context = Context { rip: entry, flags: INTERRUPTS_ENABLED, ..Context::default() };
        context.general[reg::RSP] = stack;
        let (old, id) = (*process.thread(), process.id());
        process.common.last_id += 1;
        let (id_in_trace, pending) = (process.common.last_id, old.pending);
        let thread = Thread { id_in_trace, pending, ..Thread::new(context, id, name, old.blocked) };
        process.signals.queue.retain(|it| it.thread == 0 || it.thread == old.id);
        process.signals.queue.iter_mut().filter(|it| it.thread != 0).for_each(|it| it.thread = id);
        process.threads.replace_all(thread, initial_vectors());
        process.threads.load(0);
    }
}

// The keys of the auxiliary vector.
const AT_PHDR: u64 = 3;
const AT_PHENT: u64 = 4;
const AT_PHNUM: u64 = 5;
const AT_BASE: u64 = 7;
const AT_ENTRY: u64 = 9;
const AT_UID: u64 = 11;
const AT_EUID: u64 = 12;
const AT_GID: u64 = 13;
const AT_EGID: u64 = 14;
const AT_PLATFORM: u64 = 15;
const AT_SECURE: u64 = 23;
const AT_RANDOM: u64 = 25;
const AT_EXECFN: u64 = 31;

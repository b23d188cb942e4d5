//! Questions about the process, which the real kernel can answer without side effects, and the
//! few settings of a process that are modelled.

use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;
use crate::guest::process::{Process, Region};

const GET_SECCOMP: u32 = 21;

impl Kernel {
    pub fn process_call(&mut self, number: u64, arguments: Arguments) -> Served {
        if number == nr::SCHED_SETAFFINITY {
            // Any process may be asked about any other.
            self.process
                .places()
                .for_each(|it| self.process.attributes.of_mut(it).has_chosen_processors = true);
        }
        self.process.process_call(number, arguments, self.as_kernel_knows(arguments[0]))
    }

    /// 0 for the id of any of the program's processes and threads, and otherwise `id`. The real kernel
    /// knows only the thread that the agent runs on.
    fn as_kernel_knows(&self, id: u64) -> u64 {
        let id = u64::from(id as u32);
        let is_ours =
            self.family.members.iter().any(|it| it.id == id) || self.process.place_of(id).is_some();
        if is_ours { 0 } else { id }
    }

    /// `prctl`, as far as it concerns more than the process itself.
    pub fn process_control_call(&mut self, number: u64, arguments: Arguments) -> Served {
        const SET_DEATH_SIGNAL: u32 = 1;
        const GET_DEATH_SIGNAL: u32 = 2;
        const SET_SECCOMP: u32 = 22;
        const SET_SUBREAPER: u32 = 36;
        const GET_SUBREAPER: u32 = 37;
        const FILTER_MODE: u64 = 2;
        if number != nr::PRCTL {
            return None;
        } else if let Some(reply) = self.control_credentials(arguments) {
            return Some(reply);
        }
        let [operation, second, third, ..] = arguments;
        let member = self.family.member(self.process.id());
        Some(match operation as u32 {
            SET_DEATH_SIGNAL if second > MAX_SIGNAL.into() => Err(EINVAL.into()),
            SET_DEATH_SIGNAL => {
                member.death_signal = second as u32;
                Ok(0)
            }
            GET_DEATH_SIGNAL => self.process.memory.write(second, member.death_signal).map(|()| 0),
            SET_SUBREAPER => {
                member.is_subreaper = second != 0;
                Ok(0)
            }
            GET_SUBREAPER => {
                self.process.memory.write(second, u32::from(member.is_subreaper)).map(|()| 0)
            }
            GET_SECCOMP if self.process.attributes.filter.is_some() => Ok(FILTER_MODE),
            SET_SECCOMP if second == FILTER_MODE => self.add_filter(third, false),
            _ => self.process.process_control(arguments),
        })
    }
}

impl Process {
    /// `real_id` stands for the first argument, if that is the id of a process or a thread.
    fn process_call(&mut self, number: u64, arguments: Arguments, real_id: u64) -> Served {
        const UTSNAME_SIZE: u64 = 390;
        const PTRACE_TRACEME: u64 = 0;
        const MAX_NODES: u64 = 8 * PAGE;
        let [first, second, third, ..] = arguments;
        let about_us = [real_id, second, third, 0, 0, 0];
        Some(match number {
            nr::SCHED_GET_PRIORITY_MAX | nr::SCHED_GET_PRIORITY_MIN => {
                self.ask_kernel(number, arguments, &[])
            }
            nr::SCHED_GETSCHEDULER => self.ask_kernel(number, about_us, &[]),
            nr::UNAME => self.ask_kernel(number, arguments, &[(first, UTSNAME_SIZE)]),
            nr::SCHED_SETAFFINITY if real_id == 0 => self.choose_processors(second as u32, third),
            // With no address to ask about.
            nr::GET_MEMPOLICY if arguments[3] == 0 && third <= MAX_NODES => self.ask_kernel(
                number,
                arguments,
                &[(first, 4), (second, third.saturating_sub(1).div_ceil(64) * 8)],
            ),
            nr::SCHED_GETAFFINITY if !self.attributes.has_chosen_processors => {
                self.ask_kernel(number, about_us, &[(third, (second as u32).into())])
            }
            nr::SCHED_GETPARAM => self.ask_kernel(number, about_us, &[(second, 4)]),
            nr::PTRACE if first == PTRACE_TRACEME => {
                fail_if(core::mem::replace(&mut self.attributes.is_traced, true), EPERM).map(|()| 0)
            }
            nr::GETCPU => self.write_processor(first, second),
            nr::MEMBARRIER if second as u32 == 0 => self.barrier(first as u32),
            _ => return None,
        })
    }

    /// Makes a real call that changes nothing, and writes at most the `outputs` that are not null.
    pub(super) fn ask_kernel(
        &mut self,
        number: u64,
        arguments: Arguments,
        outputs: &[(u64, u64)],
    ) -> Reply {
        for &(address, length) in outputs.iter().filter(|output| output.0 != 0) {
            // The kernel may write less than there is room for.
            self.memory.bytes_mut(address, length).map_err(Stop::unless_error)?;
        }
        // SAFETY: it writes only the program's buffers, which were just checked.
        Ok(unsafe { sys::call(number, arguments) }?)
    }

    /// `sched_setaffinity`, which no run can tell from none if its set has the processor that it is on.
    fn choose_processors(&mut self, size: u32, set: u64) -> Reply {
        let own = self.processor[0];
        unsupported_if(own / 8 >= size)?;
        let bytes = self.memory.bytes(set, size.into()).map_err(Stop::unless_error)?;
        unsupported_if(bytes[own as usize / 8] >> (own % 8) & 1 == 0)?;
        Ok(0)
    }

    /// Threads take turns, so a barrier has nothing to do.
    fn barrier(&mut self, command: u32) -> Reply {
        /// The commands that register. Each is twice the one that it allows.
        const REGISTERING: u32 = 0x4 | 0x10 | 0x40 | 0x100;
        let offered = self.ask_kernel(nr::MEMBARRIER, [0; 6], &[])? as u32;
        if command.is_power_of_two() && command & offered & REGISTERING != 0 {
            self.attributes.barriers |= command;
            return Ok(0);
        } else if command.is_power_of_two() && self.attributes.barriers & command << 1 != 0 {
            return Ok(0);
        }
        // The real process's registrations are no later program's, and the kernel would list them.
        unsupported_if(command > REGISTERING || command > 1 && self.attributes.program.is_some())?;
        self.ask_kernel(nr::MEMBARRIER, [command.into(), 0, 0, 0, 0, 0], &[])
    }

    fn write_processor(&mut self, processor: u64, node: u64) -> Reply {
        self.memory.write_optional(processor, self.processor[0])?;
        self.memory.write_optional(node, self.processor[1]).map(|()| 0)
    }

    fn process_control(&mut self, arguments: Arguments) -> Reply {
        const GET_DUMPABLE: u32 = 3;
        const SET_DUMPABLE: u32 = 4;
        const SET_NAME: u32 = 15;
        const GET_NAME: u32 = 16;
        const SET_TIMER_SLACK: u32 = 29;
        const GET_TIMER_SLACK: u32 = 30;
        const SET_NO_NEW_PRIVILEGES: u32 = 38;
        const GET_NO_NEW_PRIVILEGES: u32 = 39;
        const NAME_MAPPING: u32 = 0x5356_4d41;
        let [operation, second, third, fourth, fifth, _] = arguments;
        let is_anonymous = |region: Region| !region.has_file && region.end - third >= fourth;
        match (operation as u32, second) {
            (GET_NAME, _) => {
                let name = self.thread().name;
                self.memory.write(second, name).map(|()| 0)
            }
            (SET_NAME, _) => {
                let mut name = [0; 16];
                for index in 0..name.len() - 1 {
                    name[index] = self.memory.read(second.wrapping_add(index as u64))?;
                    if name[index] == 0 {
                        break;
                    }
                }
                self.thread().name = name;
                Ok(0)
            }
            // They have no effect within a run, but for the answers below.
            (SET_DUMPABLE, ..=1) | (SET_TIMER_SLACK, _) => {
                self.attributes.has_new_settings = true;
                Ok(0)
            }
            (GET_TIMER_SLACK | GET_DUMPABLE, _) if self.attributes.has_new_settings => {
                Err(Stop::Unsupported)
            }
            // A change of ids resets it, and a new program does.
            (GET_DUMPABLE, _) if self.settings.credentials.has_changed => Err(Stop::Unsupported),
            (GET_DUMPABLE, _) if self.attributes.program.is_some() => Ok(1),
            // The program starts with no way to gain privileges, so setting that changes nothing.
            (SET_NO_NEW_PRIVILEGES, _) => self.ask_kernel(nr::PRCTL, arguments, &[]),
            (GET_DUMPABLE | GET_SECCOMP | GET_TIMER_SLACK | GET_NO_NEW_PRIVILEGES, _) => {
                self.ask_kernel(nr::PRCTL, arguments, &[])
            }
            // For no bytes the kernel only checks the name, and whether it has this at all.
            (NAME_MAPPING, _) if self.memory.regions.at(third).is_some_and(is_anonymous) => {
                if fifth != 0 {
                    self.memory.c_string(fifth).map_err(Stop::unless_error)?;
                }
                self.ask_kernel(nr::PRCTL, [operation, second, third, 0, fifth, 0], &[])
            }
            _ => Err(Stop::Unsupported),
        }
    }
}

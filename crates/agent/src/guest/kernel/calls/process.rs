//! Questions about the process, which the real kernel can answer without side effects, and the
//! few settings of a process that are modelled.

use crate::guest::prelude::*;
use crate::guest::process::{Process, Region};

impl Process {
    pub fn process_call(&mut self, number: u64, arguments: Arguments) -> Served {
        const OF_A_PROCESS: u32 = 0;
        const UTSNAME_SIZE: u64 = 390;
        const SIGINFO_SIZE: u64 = 128;
        /// The commands that register for a kind of barrier, which cannot be undone.
        const REGISTERING: u64 = 0x4 | 0x10 | 0x40 | 0x100;
        let [first, second, third, fourth, ..] = arguments;
        // The kernel knows only the thread that the agent runs on, and all have the same settings.
        let about_us = [self.as_kernel_knows(first), second, third, 0, 0, 0];
        Some(match number {
            nr::GETPID => Ok(self.id),
            nr::GETUID
            | nr::GETGID
            | nr::GETEUID
            | nr::GETEGID
            | nr::GETPPID
            | nr::GETPGRP
            | nr::SCHED_GET_PRIORITY_MAX
            | nr::SCHED_GET_PRIORITY_MIN => self.ask_kernel(number, arguments, &[]),
            nr::GETPGID | nr::GETSID | nr::SCHED_GETSCHEDULER => {
                self.ask_kernel(number, about_us, &[])
            }
            nr::GETPRIORITY if first as u32 == OF_A_PROCESS => {
                self.ask_kernel(number, [first, self.as_kernel_knows(second), 0, 0, 0, 0], &[])
            }
            nr::GETRESUID | nr::GETRESGID => {
                self.ask_kernel(number, arguments, &[(first, 4), (second, 4), (third, 4)])
            }
            nr::GETGROUPS => {
                self.ask_kernel(number, arguments, &[(second, 4 * u64::from(first as u32))])
            }
            nr::UNAME => self.ask_kernel(number, arguments, &[(first, UTSNAME_SIZE)]),

            nr::GETRLIMIT if second != 0 => self.limit(first as u32, 0, second),
            nr::SETRLIMIT if second != 0 => self.limit(first as u32, second, 0),
            nr::PRLIMIT64 if about_us[0] == 0 => self.limit(second as u32, third, fourth),
            nr::SCHED_GETAFFINITY => {
                self.ask_kernel(number, about_us, &[(third, (second as u32).into())])
            }
            nr::SCHED_GETPARAM => self.ask_kernel(number, about_us, &[(second, 4)]),
            nr::GETCPU => self.write_processor(first, second),
            nr::MEMBARRIER if first & REGISTERING == 0 => self.ask_kernel(number, arguments, &[]),
            nr::PRCTL => self.process_control(arguments),
            // With no child the kernel only picks the error.
            nr::WAIT4 if !self.has_children => {
                self.ask_kernel(number, [first, 0, third, 0, 0, 0], &[])
            }
            nr::WAITID if !self.has_children && first as u32 <= 2 => {
                let info = (third, SIGINFO_SIZE);
                self.ask_kernel(number, [first, second, third, fourth, 0, 0], &[info])
            }
            _ => return None,
        })
    }

    /// Makes a real call from the list above, which writes at most the `outputs` that are not null.
    fn ask_kernel(&mut self, number: u64, arguments: Arguments, outputs: &[(u64, u64)]) -> Reply {
        for &(address, length) in outputs.iter().filter(|output| output.0 != 0) {
            // The kernel may write less than there is room for.
            self.memory.bytes_mut(address, length).map_err(Stop::unless_error)?;
        }
        // SAFETY: it writes only the program's buffers, which were just checked.
        Ok(unsafe { sys::call(number, arguments) }?)
    }

    fn write_processor(&mut self, processor: u64, node: u64) -> Reply {
        self.memory.write_optional(processor, self.processor[0])?;
        self.memory.write_optional(node, self.processor[1]).map(|()| 0)
    }

    /// Reads a resource's limits to `old`, and sets them from `new`.
    fn limit(&mut self, resource: u32, new: u64, old: u64) -> Reply {
        let new = self.memory.read_optional::<[u64; 2]>(new)?;
        let mut fixed = *self.limits.get(resource as usize).ok_or(EINVAL)?;
        let (limit, is_modelled) = match resource {
            RLIMIT_CORE => (&mut self.settings.core_limit, true),
            RLIMIT_NOFILE => (&mut self.descriptors.limit, true),
            _ => (&mut fixed, false),
        };
        let previous = *limit;
        match new {
            Some([soft, hard]) if soft > hard => return Err(EINVAL.into()),
            Some(new) if new == previous || is_modelled && new[1] <= previous[1] => *limit = new,
            Some(_) => return Err(Stop::Unsupported),
            None => {}
        }
        self.memory.write_optional(old, previous).map(|()| 0)
    }

    fn process_control(&mut self, arguments: Arguments) -> Reply {
        const SET_DEATH_SIGNAL: u32 = 1;
        const SET_DUMPABLE: u32 = 4;
        const SET_NAME: u32 = 15;
        const GET_NAME: u32 = 16;
        const GET_SECCOMP: u32 = 21;
        const READ_CAPABILITY_BOUND: u32 = 23;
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
            (SET_DEATH_SIGNAL, ..=64) | (SET_DUMPABLE, ..=1) | (SET_TIMER_SLACK, _) => {
                self.settings.has_new_settings = true;
                Ok(0)
            }
            (GET_TIMER_SLACK, _) if self.settings.has_new_settings => Err(Stop::Unsupported),
            // The program starts with no way to gain privileges, so setting that changes nothing.
            (SET_NO_NEW_PRIVILEGES, _) => self.ask_kernel(nr::PRCTL, arguments, &[]),
            (GET_SECCOMP | READ_CAPABILITY_BOUND | GET_TIMER_SLACK | GET_NO_NEW_PRIVILEGES, _) => {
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

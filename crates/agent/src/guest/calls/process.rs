//! Questions about the process and the machine, which the kernel can answer without side effects,
//! and the few settings of a process that are modelled.

use super::super::Agent;
use super::super::sys::{self, EINVAL, RLIMIT_CORE, RLIMIT_NOFILE, nr};
use super::{Arguments, Reply, Stop};

impl Agent {
    pub(super) fn process_call(&mut self, number: u64, arguments: Arguments) -> Option<Reply> {
        const OF_A_PROCESS: u32 = 0;
        let [first, second, third, fourth, ..] = arguments;
        // The kernel knows only the thread that the agent runs on, and all have the same settings.
        let about_us = [self.as_kernel_knows(first), second, third, 0, 0, 0];
        Some(match number {
            nr::GETPID => Ok(self.machine.process_id),
            nr::GETRANDOM => self.random_bytes(first, second, third as u32),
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
            nr::UNAME => self.ask_kernel(number, arguments, &[(first, 390)]),
            nr::SYSINFO => self.write(first, self.machine.info).map(|()| 0),
            nr::GETRLIMIT if second != 0 => self.limit(first as u32, 0, second),
            nr::SETRLIMIT if second != 0 => self.limit(first as u32, second, 0),
            nr::PRLIMIT if about_us[0] == 0 => self.limit(second as u32, third, fourth),
            nr::SCHED_GETAFFINITY => {
                self.ask_kernel(number, about_us, &[(third, (second as u32).into())])
            }
            nr::SCHED_GETPARAM => self.ask_kernel(number, about_us, &[(second, 4)]),
            nr::GETCPU => self
                .write_optional(first, self.machine.processor[0])
                .and_then(|()| self.write_optional(second, self.machine.processor[1]))
                .map(|()| 0),
            nr::MEMBARRIER => self.barrier(arguments),
            nr::PRCTL => self.process_control(arguments),
            // With no child the kernel only picks the error.
            nr::WAIT4 if !self.machine.has_children => {
                self.ask_kernel(number, [first, 0, third, 0, 0, 0], &[])
            }
            nr::WAITID if !self.machine.has_children && first as u32 <= 2 => {
                self.ask_kernel(number, [first, second, third, fourth, 0, 0], &[(third, 128)])
            }
            _ => return None,
        })
    }

    /// 0 for the id of any of the program's threads, and otherwise `id`.
    pub(super) fn as_kernel_knows(&self, id: u64) -> u64 {
        let id = u64::from(id as u32);
        let is_ours =
            id == self.machine.process_id || self.world.threads.iter().any(|it| it.id == id);
        if is_ours { 0 } else { id }
    }

    /// Makes a real call from the list above, which writes at most the `outputs` that are not null.
    fn ask_kernel(&mut self, number: u64, arguments: Arguments, outputs: &[(u64, u64)]) -> Reply {
        for &(address, length) in outputs.iter().filter(|output| output.0 != 0) {
            // The kernel may write less than there is room for.
            self.for_writing(address, length).map_err(Stop::unless_error)?;
        }
        // SAFETY: it writes only the program's buffers, which were just checked.
        Ok(unsafe { sys::call(number, arguments) }?)
    }

    fn random_bytes(&mut self, to: u64, length: u64, flags: u32) -> Reply {
        /// Kernels differ in how much more they give at once.
        const MAX_LENGTH: u64 = (32 << 20) - 1;
        match flags {
            ..=5 if length <= MAX_LENGTH => self.get_random(to, length).map_err(Stop::unless_error),
            ..=5 => Err(Stop::Unsupported),
            _ => Err(EINVAL.into()),
        }
    }

    /// Reads a resource's limits to `old`, and sets them from `new`.
    fn limit(&mut self, resource: u32, new: u64, old: u64) -> Reply {
        let new = self.read_optional::<[u64; 2]>(new)?;
        let mut fixed = *self.machine.limits.get(resource as usize).ok_or(EINVAL)?;
        let (limit, is_modelled) = match resource {
            RLIMIT_CORE => (&mut self.world.state.core_limit, true),
            RLIMIT_NOFILE => (&mut self.world.files.limit, true),
            _ => (&mut fixed, false),
        };
        let previous = *limit;
        match new {
            Some([soft, hard]) if soft > hard => return Err(EINVAL.into()),
            Some(new) if new == previous || is_modelled && new[1] <= previous[1] => *limit = new,
            Some(_) => return Err(Stop::Unsupported),
            None => {}
        }
        self.write_optional(old, previous).map(|()| 0)
    }

    fn barrier(&mut self, arguments: Arguments) -> Reply {
        /// The commands that register for a kind of barrier, which cannot be undone.
        const REGISTERING: u64 = 0x4 | 0x10 | 0x40 | 0x100;
        match arguments[0] & REGISTERING {
            0 => self.ask_kernel(nr::MEMBARRIER, arguments, &[]),
            _ => Err(Stop::Unsupported),
        }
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
        match (operation as u32, second) {
            (GET_NAME, _) => {
                let name = self.thread().name;
                self.write(second, name).map(|()| 0)
            }
            (SET_NAME, _) => {
                let mut name = [0; 16];
                for index in 0..name.len() - 1 {
                    name[index] = self.read(second.wrapping_add(index as u64))?;
                    if name[index] == 0 {
                        break;
                    }
                }
                self.thread().name = name;
                Ok(0)
            }
            // They have no effect within a run, but for the answers below.
            (SET_DEATH_SIGNAL, ..=64) | (SET_DUMPABLE, ..=1) | (SET_TIMER_SLACK, _) => {
                self.world.state.has_new_settings = true;
                Ok(0)
            }
            (GET_TIMER_SLACK, _) if self.world.state.has_new_settings => Err(Stop::Unsupported),
            // The program starts with no way to gain privileges, so setting that changes nothing.
            (
                GET_SECCOMP
                | READ_CAPABILITY_BOUND
                | GET_TIMER_SLACK
                | SET_NO_NEW_PRIVILEGES
                | GET_NO_NEW_PRIVILEGES,
                _,
            ) => self.ask_kernel(nr::PRCTL, arguments, &[]),
            // For no bytes the kernel only checks the name, and whether it has this at all.
            (NAME_MAPPING, _)
                if self
                    .world
                    .regions
                    .at(third)
                    .is_some_and(|it| !it.has_file && it.end - third >= fourth) =>
            {
                if fifth != 0 {
                    self.c_string(fifth).map_err(Stop::unless_error)?;
                }
                self.ask_kernel(nr::PRCTL, [operation, second, third, 0, fifth, 0], &[])
            }
            _ => Err(Stop::Unsupported),
        }
    }
}

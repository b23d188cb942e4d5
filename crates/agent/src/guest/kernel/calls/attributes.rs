//! Calls that ask for a file's attributes, or change them.
//!
//! The size and the blocks of a folder differ between file systems, and so do the blocks of a file
//! with holes. They are given plausible values. Reading a file does not move its access time.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::FileId;
use crate::guest::linux::Feature;
use crate::guest::prelude::*;
use crate::guest::process::{Capability, Credentials};

/// The times of access and of modification, each in seconds and nanoseconds.
type Times = [[u64; 2]; 2];

/// In place of nanoseconds.
const UTIME_NOW: u64 = (1 << 30) - 1;
const UTIME_OMIT: u64 = (1 << 30) - 2;
const NOW: Times = [[0, UTIME_NOW]; 2];

/// The flags of most calls that take a folder and a path.
const LOOKUP_FLAGS: u64 = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;

impl Kernel {
    pub fn attribute_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, fifth, _] = arguments;
        type Call = fn(&mut Kernel, FileId, [u64; 4]) -> Result;
        let call: Call = match number {
            nr::STAT | nr::LSTAT | nr::FSTAT | nr::NEWFSTATAT => |kernel, file, [to, ..]| {
                let stat = kernel.stat_of(file)?;
                kernel.process.memory.write(to, stat)
            },
            nr::STATX => |kernel, file, [_, wanted, to, _]| {
                let stat = kernel.extended_stat_of(file, wanted as u32)?;
                kernel.process.memory.write(to, stat)
            },
            nr::STATFS | nr::FSTATFS => |kernel, file, [to, ..]| {
                let file_system = kernel.file_system_of(file)?;
                kernel.process.memory.write(to, file_system)
            },
            nr::CHMOD | nr::FCHMOD | nr::FCHMODAT | nr::FCHMODAT2 => {
                |kernel, file, [mode, ..]| kernel.change_mode(file, mode as u32 & ALL_MODE_BITS)
            }
            nr::CHOWN | nr::LCHOWN | nr::FCHOWN | nr::FCHOWNAT => Self::change_owner,
            nr::TRUNCATE if (second as i64) < 0 => return Some(Err(EINVAL.into())),
            nr::TRUNCATE => Self::truncate_named,
            _ => return self.access_or_time_call(number, arguments).map(|it| it.map(|()| 0)),
        };
        let (rest, rest_behind_path) = ([second, third, fourth, fifth], [third, fourth, fifth, 0]);
        let (file, rest) = match number {
            nr::FSTAT | nr::FSTATFS => (self.locate_descriptor(first).map(|it| it.file), rest),
            nr::FCHMOD | nr::FCHOWN => (self.named_by_descriptor(first), rest),
            nr::LSTAT | nr::LCHOWN => (self.named(AT_FDCWD, first, AT_SYMLINK_NOFOLLOW), rest),
            nr::FCHMODAT => (self.named(first, second, 0), rest_behind_path),
            nr::FCHMODAT2 => {
                let is_known = self.real.require(Feature::ChangeModeWithFlags);
                (is_known.and_then(|()| self.named(first, second, fourth)), rest_behind_path)
            }
            nr::NEWFSTATAT => (self.named_for_stat(first, second, fourth, 0), rest_behind_path),
            nr::STATX => (self.named_for_stat(first, second, third, fourth), rest_behind_path),
            nr::FCHOWNAT => (self.named(first, second, fifth), rest_behind_path),
            _ => (self.named(AT_FDCWD, first, 0), rest),
        };
        Some(file.and_then(|file| call(self, file, rest)).map(|()| 0))
    }

    /// These check their other arguments before they look for the file.
    fn access_or_time_call(&mut self, number: u64, arguments: Arguments) -> Option<Result> {
        let [first, second, third, fourth, ..] = arguments;
        Some(match number {
            nr::ACCESS => self.access(AT_FDCWD, first, second as u32, 0),
            nr::FACCESSAT => self.access(first, second, third as u32, 0),
            nr::FACCESSAT2 => self.access(first, second, third as u32, fourth),
            nr::UTIME => self.process.memory.read_optional::<[u64; 2]>(second).and_then(|times| {
                let times = times.map_or(NOW, |times| times.map(|seconds| [seconds, 0]));
                self.change_times(AT_FDCWD, first, times, 0)
            }),
            nr::UTIMES => self.change_times_in_microseconds(AT_FDCWD, first, second),
            nr::FUTIMESAT => self.change_times_in_microseconds(first, second, third),
            nr::UTIMENSAT => (self.process.memory.read_optional(third))
                .and_then(|times| self.change_times(first, second, times.unwrap_or(NOW), fourth)),
            _ => return None,
        })
    }

    /// The file behind a descriptor that was not opened with `O_PATH`.
    pub fn named_by_descriptor(&mut self, number: u64) -> Result<FileId> {
        self.file(number)?;
        Ok(self.locate_descriptor(number)?.file)
    }

    /// The file at a path, with `LOOKUP_FLAGS`.
    pub fn named(&mut self, folder: u64, pointer: u64, flags: u64) -> Result<FileId> {
        fail_if(u64::from(flags as u32) & !LOOKUP_FLAGS != 0, EINVAL)?;
        // Newer kernels take a null pointer for an empty path.
        unsupported_if(pointer == 0 && flags & AT_EMPTY_PATH != 0)?;
        if flags & AT_EMPTY_PATH != 0 && self.process.memory.read::<u8>(pointer)? == 0 {
            return Ok(self.locate_start(folder)?.file);
        }
        Ok(self.resolve(folder, pointer, flags & AT_SYMLINK_NOFOLLOW == 0)?.existing()?.file)
    }

    fn named_for_stat(
        &mut self,
        folder: u64,
        path: u64,
        flags: u64,
        wanted: u64,
    ) -> Result<FileId> {
        const NO_AUTOMOUNT: u64 = 0x800;
        const DO_NOT_SYNC: u64 = 0x4000;
        const RESERVED_FIELD: u64 = 1 << 31;
        let flags = u64::from(flags as u32) & !(NO_AUTOMOUNT | DO_NOT_SYNC);
        // Kernels differ in whether they look at these.
        unsupported_if(flags & !LOOKUP_FLAGS != 0 || wanted & RESERVED_FIELD != 0)?;
        self.named(folder, path, flags)
    }

    fn access(&mut self, folder: u64, pointer: u64, ways: u32, flags: u64) -> Result {
        fail_if(ways & !(MAY_READ | MAY_WRITE | MAY_EXECUTE) != 0, EINVAL)?;
        let own = self.process.settings.credentials;
        // They count for the folders on the way, too.
        let who = if flags & AT_EACCESS == 0 { own.as_real_user() } else { own };
        let has_changed = own.has_changed || !who.is_same_for_files(&own);
        self.process.settings.credentials = Credentials { has_changed, ..who };
        let file = self.named(folder, pointer, flags & !AT_EACCESS);
        self.process.settings.credentials = own;
        if ways == 0 { file.map(drop) } else { self.check_permission_of(&who, file?, ways) }
    }

    /// The node of a file whose mode or owners are about to change.
    fn node_to_protect(&mut self, file: FileId) -> Result<u16> {
        if let Some(real) = self.real_file(file) {
            unsupported_if(self.real.has_attribute(real, ACCESS_ACL)?)?;
        }
        self.node_to_change(file)
    }

    pub fn change_mode(&mut self, file: FileId, mut mode: u32) -> Result {
        self.check_changeable(file)?;
        let stat = self.stat_of(file)?;
        if stat.kind() == S_IFLNK {
            // Before that call came, it depended on the file system.
            self.real.require(Feature::ChangeModeWithFlags)?;
            return Err(EOPNOTSUPP.into());
        }
        fail_if(!self.acts_as_owner(file)?, EPERM)?;
        let node = self.node_to_protect(file)?;
        fail_if((stat.mode ^ mode) & 0o111 != 0 && self.has_seal(node, F_SEAL_EXEC), EPERM)?;
        if mode & S_ISGID != 0 && !self.may_set_group_id(&stat)? {
            mode &= !S_ISGID;
        }
        self.change_attributes(node).mode = stat.kind() | mode;
        self.files.node(node).has_real_permissions &= stat.mode & ALL_MODE_BITS == mode;
        Ok(())
    }

    fn change_owner(&mut self, file: FileId, [user, group, ..]: [u64; 4]) -> Result {
        self.check_changeable(file)?;
        let [user, group] = [user, group].map(|id| Some(id as u32).filter(|&id| id != NO_ID));
        let namespace = &self.machine.namespace;
        fail_if(user.is_some_and(|id| !namespace.users.has(id)), EINVAL)?;
        fail_if(group.is_some_and(|id| !namespace.groups.has(id)), EINVAL)?;
        let (old, who) = (self.stat_of(file)?, self.process.settings.credentials);
        let new = Stat {
            user: user.unwrap_or(old.user),
            group: group.map_or(old.group, u64::from),
            ..old
        };
        if (user.is_some() || group.is_some())
            && !self.is_capable(&who, Capability::ChangeOwner, &old)
        {
            fail_if(!self.owns(file)? || new.user != old.user, EPERM)?;
            fail_if(new.group != old.group && !self.is_in_group(&who, new.group as u32)?, EPERM)?;
        }
        let node = self.node_to_protect(file)?;
        if !old.is_folder() && old.mode & (S_ISUID | S_ISGID) != 0 {
            // Taking those bits away is a change of mode.
            let is_marked = old.mode & S_ISGID != 0 && !old.runs_as_group();
            unsupported_if(
                is_marked && !(self.may_set_group_id(&old)? && self.may_set_group_id(&new)?),
            )?;
            fail_if((old.mode & S_ISUID != 0 || !is_marked) && !self.acts_as_owner(file)?, EPERM)?;
            self.clear_set_id(node)?;
        }
        let stat = self.change_attributes(node);
        (stat.user, stat.group) = (new.user, new.group);
        self.files.node(node).has_real_permissions &=
            (new.user, new.group) == (old.user, old.group);
        Ok(())
    }

    fn change_times_in_microseconds(&mut self, folder: u64, pointer: u64, times: u64) -> Result {
        let Some(times) = self.process.memory.read_optional::<Times>(times)? else {
            return self.change_times(folder, pointer, NOW, 0);
        };
        fail_if(times.iter().any(|time| time[1] >= SECOND / MICROSECOND), EINVAL)?;
        self.change_times(
            folder,
            pointer,
            times.map(|[whole, part]| [whole, part * MICROSECOND]),
            0,
        )
    }

    fn change_times(&mut self, folder: u64, pointer: u64, times: Times, flags: u64) -> Result {
        let parts = times.map(|time| time[1]);
        if parts == [UTIME_OMIT; 2] {
            return Ok(());
        }
        let file = if pointer == 0 && folder as u32 != AT_FDCWD as u32 {
            fail_if(flags as u32 != 0, EINVAL)?;
            self.named_by_descriptor(folder)?
        } else {
            self.named(folder, pointer, flags)?
        };
        fail_if(parts.iter().any(|it| !matches!(*it, ..SECOND | UTIME_NOW | UTIME_OMIT)), EINVAL)?;
        self.check_changeable(file)?;
        if !self.acts_as_owner(file)? {
            fail_if(parts != [UTIME_NOW; 2], EPERM)?;
            self.check_permission(file, MAY_WRITE)?;
        }
        let node = self.node_to_change(file)?;
        for (index, time @ [seconds, part]) in times.into_iter().enumerate() {
            // File systems on disks differ in the times that they can hold.
            if part < SECOND && i32::try_from(seconds as i64).is_err() {
                let is_extreme = [i64::MIN, i64::MAX].contains(&(seconds as i64));
                unsupported_if(is_extreme || !self.file_system_of(file)?.writes_to_memory())?;
            }
            let stat = self.change_attributes(node);
            stat.times[index] = match part {
                UTIME_NOW => stat.times[2],
                UTIME_OMIT => stat.times[index],
                _ => time,
            };
        }
        Ok(())
    }

    fn truncate_named(&mut self, file: FileId, [size, ..]: [u64; 4]) -> Result {
        match self.kind_of(file)? {
            S_IFDIR => return Err(EISDIR.into()),
            S_IFREG => self.check_permission(file, MAY_WRITE)?,
            _ => return Err(EINVAL.into()),
        }
        let node = self.node_to_change(file)?;
        self.truncate_node(node, size)
    }
}

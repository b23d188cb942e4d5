//! Calls that ask for a file's attributes, or change them.
//!
//! The size and the blocks of a folder differ between file systems, and so do the blocks of a file
//! with holes. They are given plausible values. Reading a file does not move its access time.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Found, Object, OpenFile};
use crate::guest::linux::Path;
use crate::guest::prelude::*;

/// What a call names, by a descriptor or by a path.
#[expect(clippy::large_enum_variant, reason = "the agent has no allocator")]
enum Named {
    Open(OpenFile),
    At(Path, Found),
}

/// `struct statx`.
type Statx = [u64; 32];

impl Kernel {
    pub fn attribute_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, fifth, _] = arguments;
        type Call = fn(&mut Kernel, &Named, [u64; 4]) -> Reply;
        let call: Call = match number {
            nr::STAT | nr::LSTAT | nr::FSTAT | nr::NEWFSTATAT => |kernel, named, [to, ..]| {
                let stat = kernel.stat_of_named(named)?;
                kernel.process.memory.write(to, stat).map(|()| 0)
            },
            nr::STATX => Self::extended_stat,
            nr::STATFS | nr::FSTATFS => Self::file_system_of,
            nr::ACCESS | nr::FACCESSAT => |kernel, named, [ways, ..]| kernel.access(named, ways, 0),
            nr::FACCESSAT2 => |kernel, named, [ways, flags, ..]| kernel.access(named, ways, flags),
            nr::CHMOD | nr::FCHMOD | nr::FCHMODAT => Self::change_mode,
            nr::CHOWN | nr::LCHOWN | nr::FCHOWN | nr::FCHOWNAT => Self::change_owner,
            nr::UTIME => |kernel, named, [times, ..]| {
                let times = kernel.process.memory.read_optional::<[u64; 2]>(times)?;
                kernel.change_times(named, times.map(|times| times.map(|seconds| [seconds, 0])))
            },
            nr::UTIMES => |kernel, named, [times, ..]| {
                let in_nanoseconds = |[seconds, part]: [u64; 2]| [seconds, part.min(SECOND) * 1000];
                let times = kernel.process.memory.read_optional::<[[u64; 2]; 2]>(times)?;
                kernel.change_times(named, times.map(|times| times.map(in_nanoseconds)))
            },
            nr::UTIMENSAT => |kernel, named, [times, ..]| {
                let times = kernel.process.memory.read_optional(times)?;
                kernel.change_times(named, times)
            },
            nr::TRUNCATE => Self::truncate_named,
            nr::GETXATTR | nr::LGETXATTR | nr::FGETXATTR => |kernel, named, [name, to, room, _]| {
                kernel.process.memory.c_string(name).map_err(|_| Stop::Unsupported)?;
                kernel.extended_attributes(named, [nr::LGETXATTR, nr::FGETXATTR], name, to, room)
            },
            nr::LISTXATTR | nr::LLISTXATTR | nr::FLISTXATTR => |kernel, named, [to, room, ..]| {
                kernel.extended_attributes(named, [nr::LLISTXATTR, nr::FLISTXATTR], 0, to, room)
            },
            _ => return None,
        };
        let (rest, rest_behind_path) = ([second, third, fourth, fifth], [third, fourth, fifth, 0]);
        let (named, rest) = match number {
            nr::FSTAT | nr::FSTATFS => (self.named_by_descriptor(first), rest),
            nr::FCHMOD | nr::FCHOWN | nr::FGETXATTR | nr::FLISTXATTR => {
                (self.file(first).map(Named::Open), rest)
            }
            nr::UTIMENSAT if second == 0 && fourth == 0 && first as i32 >= 0 => {
                (self.file(first).map(Named::Open), rest_behind_path)
            }
            nr::LSTAT | nr::LCHOWN | nr::LGETXATTR | nr::LLISTXATTR => {
                (self.named(AT_FDCWD, first, AT_SYMLINK_NOFOLLOW), rest)
            }
            nr::FACCESSAT | nr::FCHMODAT => (self.named(first, second, 0), rest_behind_path),
            nr::FACCESSAT2 => (self.named(first, second, fourth & !AT_EACCESS), rest_behind_path),
            nr::NEWFSTATAT | nr::UTIMENSAT => (self.named(first, second, fourth), rest_behind_path),
            nr::STATX => (self.named(first, second, third), rest_behind_path),
            nr::FCHOWNAT => (self.named(first, second, fifth), rest_behind_path),
            _ => (self.named(AT_FDCWD, first, 0), rest),
        };
        Some(named.and_then(|named| call(self, &named, rest)))
    }

    fn named_by_descriptor(&mut self, number: u64) -> Result<Named> {
        Ok(Named::Open(*self.open_file(number)?))
    }

    fn named(&mut self, folder: u64, pointer: u64, flags: u64) -> Result<Named> {
        const NO_AUTOMOUNT: u64 = 0x800;
        const DO_NOT_SYNC: u64 = 0x4000;
        let known = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | NO_AUTOMOUNT | DO_NOT_SYNC;
        unsupported_if(u64::from(flags as u32) & !known != 0)?;
        // Newer kernels take a null pointer for an empty path.
        unsupported_if(pointer == 0 && flags & AT_EMPTY_PATH != 0)?;
        if flags & AT_EMPTY_PATH == 0 || self.process.memory.read::<u8>(pointer)? != 0 {
            let place = self.resolve(folder, pointer, flags & AT_SYMLINK_NOFOLLOW == 0)?;
            return place.existing().map(|found| Named::At(place.path, found));
        } else if folder as u32 != AT_FDCWD as u32 {
            return self.named_by_descriptor(folder);
        }
        let path = self.path_of(folder)?;
        self.find(&path)?.ok_or(Stop::Unsupported).map(|found| Named::At(path, found))
    }

    fn stat_of_named(&mut self, named: &Named) -> Result<Stat> {
        match *named {
            Named::Open(file) => self.stat_of_file(file),
            Named::At(_, found) => self.stat_of(found),
        }
    }

    /// A real descriptor that answers for what is named, or else its real path.
    fn real_side<'a>(&mut self, named: &'a Named) -> Result<u32, &'a Path> {
        match *named {
            Named::Open(OpenFile { real, .. }) | Named::At(_, Found::Output(_, real)) => Ok(real),
            Named::At(_, Found::Node(node)) => Ok(self.files.node(node).real),
            Named::At(ref path, Found::Real(_)) => Err(path),
        }
    }

    /// The kernel gives what `stat` lacks, such as the mount and the time of birth.
    fn extended_stat(&mut self, named: &Named, [flags, wanted, to, _]: [u64; 4]) -> Reply {
        let flags = flags & AT_SYMLINK_NOFOLLOW;
        let mut words: Statx = match self.real_side(named) {
            Ok(real) => {
                sys::fetch(nr::STATX, [real.into(), c"".as_ptr() as u64, AT_EMPTY_PATH, wanted])
            }
            Err(path) => sys::fetch(nr::STATX, [AT_FDCWD, path.pointer(), flags, wanted]),
        }?;
        let stat = self.stat_of_named(named)?;
        let halves = |low: u64, high: u64| low & 0xffff_ffff | high << 32;
        let [accessed, modified, changed] = stat.times;
        words[2] = halves(stat.links, stat.user.into());
        words[3] = halves(stat.group, stat.mode.into());
        words[4..7].copy_from_slice(&[stat.inode, stat.size, stat.blocks]);
        words[8..10].copy_from_slice(&accessed);
        words[12..16].copy_from_slice([changed, modified].as_flattened());
        words[17] =
            halves(stat.device >> 8 & 0xfff, stat.device & 0xff | stat.device >> 12 & 0xf_ff00);
        self.process.memory.write(to, words).map(|()| 0)
    }

    fn file_system_of(&mut self, named: &Named, [to, ..]: [u64; 4]) -> Reply {
        let node = match *named {
            Named::Open(OpenFile { object: Object::Node(node), .. })
            | Named::At(_, Found::Node(node)) => Some(node),
            _ => None,
        };
        // What the run has made lies on the file system of the nearest real folder.
        let name = node.and_then(|node| self.files.name_of(node)).map(Path::shortened);
        let answer: [u64; 15] = match (name, self.real_side(named)) {
            (Some(mut path), _) => {
                while matches!(self.find(&path)?, Some(Found::Node(_))) {
                    path.pop();
                }
                sys::fetch(nr::STATFS, [path.pointer()])
            }
            (None, Ok(real)) => sys::fetch(nr::FSTATFS, [real.into()]),
            (None, Err(path)) => sys::fetch(nr::STATFS, [path.pointer()]),
        }?;
        self.process.memory.write(to, answer).map(|()| 0)
    }

    fn access(&mut self, named: &Named, ways: u64, flags: u64) -> Reply {
        let (Named::At(path, found), ways @ 0..=7) = (named, ways as u32) else {
            return Err(Stop::Unsupported);
        };
        let stat = self.stat_of(*found)?;
        let user = self.process.user;
        let has_other_ids = flags & AT_EACCESS == 0 && !user.is_real;
        // Its file system may forbid that.
        let is_program =
            ways & MAY_EXECUTE != 0 && stat.kind() == S_IFREG && stat.mode & 0o111 != 0;
        match found {
            Found::Real(_) if ways == 0 && !has_other_ids => Ok(0),
            Found::Real(_) => {
                let flags = flags & (AT_EACCESS | AT_SYMLINK_NOFOLLOW);
                Ok(sys::simple(nr::FACCESSAT2, [AT_FDCWD, path.pointer(), ways.into(), flags])?)
            }
            _ if has_other_ids || is_program => Err(Stop::Unsupported),
            _ => self.check_permission(path, *found, ways).map(|()| 0),
        }
    }

    /// The attributes of what is named, to change them as its owner may.
    fn owned(&mut self, named: &Named) -> Result<&mut Stat> {
        let node = match *named {
            Named::Open(file) if file.flags & O_PATH != 0 => return Err(Stop::Unsupported),
            Named::Open(OpenFile { object: Object::Node(node), .. }) => node,
            Named::Open(_) => return Err(Stop::Unsupported),
            Named::At(ref path, found) => self.node_at(path, found)?,
        };
        let user = self.process.user;
        let stat = self.change_attributes(node);
        if stat.user == user.id || user.owns_all_files { Ok(stat) } else { Err(Stop::Unsupported) }
    }

    fn change_mode(&mut self, named: &Named, [mode, ..]: [u64; 4]) -> Reply {
        let (mode, user) = (mode as u32 & 0o7777, self.process.user);
        let stat = self.owned(named)?;
        let is_in_group = stat.group == user.group.into() || user.owns_all_files;
        unsupported_if(mode & S_ISGID != 0 && !is_in_group)?;
        stat.mode = stat.mode & S_IFMT | mode;
        Ok(0)
    }

    fn change_owner(&mut self, named: &Named, [user, group, ..]: [u64; 4]) -> Reply {
        let may_give_away = self.process.user.owns_all_files;
        let stat = self.owned(named)?;
        let old = [stat.user, stat.group as u32];
        let pick = |new: u64, old| if new as u32 == u32::MAX { old } else { new as u32 };
        let new = [pick(user, old[0]), pick(group, old[1])];
        unsupported_if(new != old && !may_give_away || stat.mode & (S_ISUID | S_ISGID) != 0)?;
        (stat.user, stat.group) = (new[0], new[1].into());
        Ok(0)
    }

    fn change_times(&mut self, named: &Named, times: Option<[[u64; 2]; 2]>) -> Reply {
        const NOW: u64 = (1 << 30) - 1;
        const OMIT: u64 = (1 << 30) - 2;
        let stat = self.owned(named)?;
        for (index, time) in times.unwrap_or([[0, NOW]; 2]).into_iter().enumerate() {
            stat.times[index] = match time {
                [_, NOW] => stat.times[2],
                [_, OMIT] => stat.times[index],
                [..=0x7fff_ffff, ..SECOND] => time,
                // File systems differ in the times that they can hold.
                _ => return Err(Stop::Unsupported),
            };
        }
        Ok(0)
    }

    fn truncate_named(&mut self, named: &Named, [size, ..]: [u64; 4]) -> Reply {
        let (Named::At(path, found), 0..) = (named, size as i64) else {
            return Err(Stop::Unsupported);
        };
        match self.files.kind_of(*found) {
            S_IFDIR => return Err(EISDIR.into()),
            S_IFREG => self.check_permission(path, *found, MAY_WRITE)?,
            _ => return Err(EINVAL.into()),
        }
        let node = self.node_at(path, *found)?;
        self.truncate_node(node, size).map(|()| 0)
    }

    /// Makes the first of `calls` for a path, or the second for a descriptor. Runs set none.
    fn extended_attributes(
        &mut self,
        named: &Named,
        calls: [u64; 2],
        name: u64,
        to: u64,
        room: u64,
    ) -> Reply {
        const MAX_VALUE: u64 = 64 << 10;
        let (number, file) = match self.real_side(named) {
            Err(path) if path.is_kernels() => return Err(Stop::Unsupported),
            Err(path) => (calls[0], path.pointer()),
            Ok(real) => (calls[1], real.into()),
        };
        let room = self.process.memory.bytes_mut(to, room.min(MAX_VALUE));
        Ok(sys::fill(number, [file, name], room.map_err(|_| Stop::Unsupported)?)?)
    }
}

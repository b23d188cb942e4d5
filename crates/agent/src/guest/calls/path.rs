//! Calls that take a path. What they create, change or delete exists only in memory.

use super::super::Agent;
use super::super::files::{Backing, Object, OpenFile};
use super::super::lookup::{Found, Path};
use super::super::plain::Plain;
use super::super::sys::{
    self, AT_EMPTY_PATH, AT_FDCWD, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, EACCES, EEXIST, EINVAL,
    EISDIR, ENODATA, ENOENT, ENOSYS, ENOTDIR, ENXIO, ERANGE, O_ACCMODE, O_CREAT, O_DIRECTORY,
    O_EXCL, O_LARGEFILE, O_NOFOLLOW, O_RDONLY, O_TMPFILE, O_TRUNC, O_WRONLY, S_IFCHR, S_IFDIR,
    S_IFREG, Stat, nr,
};
use super::{Arguments, Reply, Stop};
use crate::layout::MAX_PATH;

const MAY_EXECUTE: u64 = 1;

impl Agent {
    pub(super) fn path_call(&mut self, number: u64, arguments: Arguments) -> Option<Reply> {
        let [first, second, third, fourth, fifth, _] = arguments;
        Some(match number {
            nr::OPEN => self.open(AT_FDCWD, first, second as u32, third as u32),
            nr::OPENAT => self.open(first, second, third as u32, fourth as u32),
            nr::CREAT => self.open(AT_FDCWD, first, O_CREAT | O_WRONLY | O_TRUNC, second as u32),
            nr::OPENAT2 => Err(ENOSYS.into()),
            nr::STAT => self.stat(AT_FDCWD, first, 0, second, |stat| stat),
            nr::LSTAT => self.stat(AT_FDCWD, first, AT_SYMLINK_NOFOLLOW, second, |stat| stat),
            nr::NEWFSTATAT => self.stat(first, second, fourth, third, |stat| stat),
            nr::STATX => self.stat(first, second, third, fifth, extended),
            nr::STATFS => self.file_system_at(first, second),
            nr::ACCESS => self.access(AT_FDCWD, first, second),
            nr::FACCESSAT | nr::FACCESSAT2 => self.access(first, second, third),
            nr::READLINK => self.read_link(AT_FDCWD, first, second, third),
            nr::READLINKAT => self.read_link(first, second, third, fourth),
            nr::UNLINK => self.delete(AT_FDCWD, first, false),
            nr::RMDIR => self.delete(AT_FDCWD, first, true),
            nr::UNLINKAT => self.delete(first, second, third & AT_REMOVEDIR != 0),
            nr::MKDIR => self.make_folder(AT_FDCWD, first, second as u32),
            nr::MKDIRAT => self.make_folder(first, second, third as u32),
            nr::RENAME => self.rename([AT_FDCWD, first, AT_FDCWD, second], 0),
            nr::RENAMEAT => self.rename([first, second, third, fourth], 0),
            nr::RENAMEAT2 => self.rename([first, second, third, fourth], fifth),
            nr::GETCWD => self.working_folder(first, second),
            nr::CHDIR => self.path(AT_FDCWD, first).and_then(|path| self.change_folder(&path)),
            nr::FCHDIR => self.path_of(first).and_then(|path| self.change_folder(&path)),
            nr::UMASK => {
                Ok(core::mem::replace(&mut self.world.state.umask, first as u32 & 0o777).into())
            }
            nr::UTIMENSAT if second == 0 => self.fstat(first).map(|_| 0),
            // Owners, modes and times matter to whoever reads the files later, and nobody does.
            nr::CHMOD | nr::CHOWN | nr::LCHOWN | nr::UTIME | nr::UTIMES => {
                self.access(AT_FDCWD, first, 0)
            }
            nr::FCHMODAT | nr::FCHOWNAT | nr::UTIMENSAT => self.access(first, second, 0),
            nr::GETXATTR | nr::LGETXATTR | nr::FGETXATTR => Err(ENODATA.into()),
            nr::LISTXATTR | nr::LLISTXATTR | nr::FLISTXATTR | nr::SYNC => Ok(0),
            _ => return None,
        })
    }

    fn open(&mut self, folder: u64, pointer: u64, flags: u32, mode: u32) -> Reply {
        let path = self.path(folder, pointer)?;
        let writes = flags & O_ACCMODE != O_RDONLY;
        let (object, real) = match self.find(&path, flags & O_NOFOLLOW == 0) {
            Err(Stop::Error(ENOENT)) if flags & O_CREAT != 0 => {
                (Object::Node(self.create(&path, S_IFREG, mode)?), None)
            }
            Err(stop) => return Err(stop),
            Ok(_) if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL => return Err(EEXIST.into()),
            Ok(found) => match (self.stat_of(found).kind() == S_IFDIR, found) {
                (false, _) if flags & O_DIRECTORY != 0 => return Err(ENOTDIR.into()),
                (true, _) if flags & O_TMPFILE != 0 => {
                    (Object::Node(self.new_node(S_IFREG | mode)?), None)
                }
                (true, _) if writes || flags & O_CREAT != 0 => return Err(EISDIR.into()),
                (_, Found::Node(node)) => (Object::Node(node), None),
                (_, Found::Real(stat)) => self.open_real(&path, stat, writes)?,
            },
        };
        if let (Object::Node(node), true) = (object, writes && flags & O_TRUNC != 0) {
            self.resize_node(node, 0)?;
        }
        let flags = flags & !(O_CREAT | O_EXCL | O_TRUNC) | O_LARGEFILE;
        Ok(self.world.files.add(OpenFile::new(object, real, flags))?)
    }

    fn open_real(
        &mut self,
        path: &Path,
        stat: Stat,
        writes: bool,
    ) -> Result<(Object, Option<u32>), Stop> {
        const TERMINAL: u64 = 5 << 8;
        for (stream, output) in self.machine.outputs.iter().enumerate() {
            if let Some((_, real)) = output.filter(|output| output.0.identity() == stat.identity())
            {
                return Ok((Object::Output(stream as u8), Some(real)));
            }
        }
        let object = match stat.kind() {
            S_IFREG if writes => return Ok((Object::Node(self.import(path, stat)?), None)),
            S_IFREG | S_IFDIR => Object::Real,
            S_IFCHR if stat.special_device == TERMINAL => return Err(ENXIO.into()),
            S_IFCHR => Object::device(&stat).ok_or(Stop::Unsupported)?,
            _ => return Err(Stop::Unsupported),
        };
        Ok((object, Some(self.lookups.open(path)?)))
    }

    /// Makes a real file a node, so that the run can change it.
    fn import(&mut self, path: &Path, stat: Stat) -> Result<u16, Stop> {
        self.lookups.check_writable(path)?;
        let real = self.lookups.open(path)?;
        Ok(self.world.files.add_node(stat, Backing::Real(real))?)
    }

    /// Fails unless the program may add to or delete from the folder that holds `path`.
    fn check_parent(&mut self, path: &Path) -> Result<(), Stop> {
        let parent = path.parent()?;
        let found = self.find(&parent, true)?;
        if self.stat_of(found).kind() != S_IFDIR {
            return Err(ENOTDIR.into());
        } else if matches!(found, Found::Real(_)) {
            self.lookups.check_writable(&parent)?;
        }
        Ok(())
    }

    fn create(&mut self, path: &Path, kind: u32, mode: u32) -> Result<u16, Stop> {
        self.check_parent(path)?;
        let node = self.new_node(kind | mode & 0o7777 & !self.world.state.umask)?;
        self.world.files.set_name(path.text(), Some(node))?;
        Ok(node)
    }

    fn stat<T: Plain>(
        &mut self,
        folder: u64,
        pointer: u64,
        flags: u64,
        to: u64,
        shape: fn(Stat) -> T,
    ) -> Reply {
        let stat = if flags & AT_EMPTY_PATH != 0 && (pointer == 0 || self.read::<u8>(pointer)? == 0)
        {
            self.fstat(folder)?
        } else {
            let path = self.path(folder, pointer)?;
            let found = self.find(&path, flags & AT_SYMLINK_NOFOLLOW == 0)?;
            self.stat_of(found)
        };
        self.write(to, shape(stat)).map(|()| 0)
    }

    fn file_system_at(&mut self, pointer: u64, to: u64) -> Reply {
        let mut path = self.path(AT_FDCWD, pointer)?;
        while matches!(self.find(&path, true)?, Found::Node(_)) {
            path = path.parent()?;
        }
        let answer: [u64; 15] = sys::fetch(nr::STATFS, [path.pointer()])?;
        self.write(to, answer).map(|()| 0)
    }

    fn access(&mut self, folder: u64, pointer: u64, wanted: u64) -> Reply {
        let path = self.path(folder, pointer)?;
        match self.find(&path, true)? {
            Found::Real(_) if wanted as u32 != 0 => {
                Ok(sys::plain(nr::ACCESS, [path.pointer(), wanted])?)
            }
            found if wanted & MAY_EXECUTE != 0 && self.stat_of(found).mode & 0o111 == 0 => {
                Err(EACCES.into())
            }
            _ => Ok(0),
        }
    }

    fn read_link(&mut self, folder: u64, pointer: u64, to: u64, room: u64) -> Reply {
        let path = self.path(folder, pointer)?;
        let found = self.find(&path, false)?;
        if self.stat_of(found).kind() != sys::S_IFLNK || room as i32 <= 0 {
            return Err(EINVAL.into());
        }
        let mut target = [0; MAX_PATH];
        let length = path.read_link(&mut target)?.min(room as u32 as usize);
        self.write_bytes(to, &target[..length]).map(|()| length as u64)
    }

    fn delete(&mut self, folder: u64, pointer: u64, as_folder: bool) -> Reply {
        let path = self.path(folder, pointer)?;
        let found = self.find(&path, false)?;
        match (self.stat_of(found).kind() == S_IFDIR, as_folder) {
            (true, false) => return Err(EISDIR.into()),
            (false, true) => return Err(ENOTDIR.into()),
            // Whether it is empty would take a merged listing.
            (true, true) if matches!(found, Found::Real(_)) => return Err(Stop::Unsupported),
            _ => self.check_parent(&path)?,
        }
        self.world.files.set_name(path.text(), None)?;
        Ok(0)
    }

    fn make_folder(&mut self, folder: u64, pointer: u64, mode: u32) -> Reply {
        let path = self.path(folder, pointer)?;
        match self.find(&path, false) {
            Ok(_) => Err(EEXIST.into()),
            Err(Stop::Error(ENOENT)) => self.create(&path, S_IFDIR, mode).map(|_| 0),
            Err(stop) => Err(stop),
        }
    }

    fn rename(&mut self, [old_folder, old, new_folder, new]: [u64; 4], flags: u64) -> Reply {
        const NO_REPLACE: u64 = 1;
        let (old, new) = (self.path(old_folder, old)?, self.path(new_folder, new)?);
        let found = self.find(&old, false)?;
        if self.stat_of(found).kind() != S_IFREG || flags & !NO_REPLACE != 0 {
            return Err(Stop::Unsupported);
        }
        match self.find(&new, false) {
            Ok(_) if flags & NO_REPLACE != 0 => return Err(EEXIST.into()),
            Ok(replaced) if self.stat_of(replaced).kind() == S_IFDIR => return Err(EISDIR.into()),
            _ => self.check_parent(&old).and_then(|()| self.check_parent(&new))?,
        }
        let node = match found {
            Found::Node(node) => node,
            Found::Real(stat) => self.import(&old, stat)?,
        };
        self.world.files.set_name(old.text(), None)?;
        self.world.files.set_name(new.text(), Some(node))?;
        Ok(0)
    }

    fn working_folder(&mut self, to: u64, room: u64) -> Reply {
        let path = Path::new(&self.world.files.working_folder, b"")?;
        let length = path.text().len() as u64;
        if room <= length {
            return Err(ERANGE.into());
        }
        self.write_bytes(to, path.text())?;
        self.write(to + length, 0_u8).map(|()| length + 1)
    }

    fn change_folder(&mut self, path: &Path) -> Reply {
        let found = self.find(path, true)?;
        if self.stat_of(found).kind() != S_IFDIR {
            return Err(ENOTDIR.into());
        }
        // The kernel keeps the path without its links and `..`.
        let is_real = matches!(found, Found::Real(_));
        let plain = if is_real { Some(Path::behind(self.lookups.open(path)?)?) } else { None };
        self.world.files.working_folder.truncate(0);
        self.world.files.working_folder.extend(plain.as_ref().unwrap_or(path).text())?;
        Ok(0)
    }
}

/// A `struct statx` with the basic fields.
fn extended(stat: Stat) -> [u64; 32] {
    const BASIC_FIELDS: u64 = 0x7ff;
    let halves = |low: u64, high: u64| low & 0xffff_ffff | high << 32;
    let device = |id: u64| halves(id >> 8 & 0xfff, id & 0xff | id >> 12 & 0xff_ff00);
    let [accessed, modified, changed] = stat.times;
    let mut words = [0; 32];
    words[0] = halves(BASIC_FIELDS, stat.block_size);
    words[2] = halves(stat.links, stat.user.into());
    words[3] = halves(stat.group, stat.mode.into());
    words[4..7].copy_from_slice(&[stat.inode, stat.size, stat.blocks]);
    words[8..16].copy_from_slice([accessed, [0; 2], changed, modified].as_flattened());
    words[16..18].copy_from_slice(&[device(stat.special_device), device(stat.device)]);
    words
}

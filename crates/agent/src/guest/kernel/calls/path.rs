//! Calls that open, make, move and delete names. What they change exists only in memory.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Found, INPUT, LastPart, Object, OpenFile, ResolvedPath};
use crate::guest::linux::Path;
use crate::guest::prelude::*;

/// The flags of `open` that are modelled.
const KNOWN_FLAGS: u32 = O_ACCMODE | ONLY_FOR_OPENING | FOR_LOOKUP | FOR_TRANSFERS | O_CLOEXEC;
const FOR_LOOKUP: u32 = O_DIRECTORY | O_NOFOLLOW | O_TMPFILE;
const FOR_TRANSFERS: u32 = O_APPEND | O_NONBLOCK | O_DSYNC | O_SYNC | O_LARGEFILE | O_NOATIME;
const ONLY_FOR_OPENING: u32 = O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC;

/// What a path was opened as, and the real descriptor that answers for it.
type Opened = (Object, u32);

impl Kernel {
    pub fn path_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, fifth, _] = arguments;
        Some(match number {
            nr::OPEN => self.open(AT_FDCWD, first, second as u32, third as u32),
            nr::OPENAT => self.open(first, second, third as u32, fourth as u32),
            nr::CREAT => self.open(AT_FDCWD, first, O_CREAT | O_WRONLY | O_TRUNC, second as u32),
            nr::READLINK => self.read_link(AT_FDCWD, first, second, third as i32),
            nr::READLINKAT => self.read_link(first, second, third, fourth as i32),
            nr::UNLINK => self.delete(AT_FDCWD, first, 0),
            nr::RMDIR => self.delete(AT_FDCWD, first, AT_REMOVEDIR),
            nr::UNLINKAT => self.delete(first, second, (third as u32).into()),
            nr::MKDIR => self.make_folder(AT_FDCWD, first, second as u32),
            nr::MKDIRAT => self.make_folder(first, second, third as u32),
            nr::RENAME => self.rename([AT_FDCWD, first, AT_FDCWD, second], 0),
            nr::RENAMEAT => self.rename([first, second, third, fourth], 0),
            nr::RENAMEAT2 => self.rename([first, second, third, fourth], fifth as u32),
            nr::GETCWD => self.working_folder(first, second),
            nr::CHDIR => {
                self.resolve(AT_FDCWD, first, true).and_then(|to| self.change_folder(&to.path))
            }
            nr::FCHDIR if (first as i32) < 0 => Err(EBADF.into()),
            nr::FCHDIR => self.path_of(first).and_then(|path| self.change_folder(&path)),
            nr::UMASK => {
                Ok(core::mem::replace(&mut self.process.settings.umask, first as u32 & 0o777)
                    .into())
            }
            nr::SYNC => Ok(0),
            _ => return None,
        })
    }

    fn open(&mut self, folder: u64, pointer: u64, flags: u32, mode: u32) -> Reply {
        let flags = match flags & O_PATH {
            0 => flags | O_LARGEFILE,
            _ => flags & (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC),
        };
        let has = |wanted| flags & wanted == wanted;
        let writes = flags & O_ACCMODE != O_RDONLY;
        // Kernels differ on these.
        let is_odd = flags & !(KNOWN_FLAGS | O_PATH) != 0
            || has(O_ACCMODE)
            || has(O_CREAT | O_DIRECTORY)
            || has(O_TRUNC) && !writes
            || has(O_SYNC) && !has(O_DSYNC)
            || has(O_TMPFILE) && !(has(O_DIRECTORY) && writes);
        let number = self.process.descriptors.lowest_free(0)?;
        let place = self.resolve(folder, pointer, !has(O_NOFOLLOW) && !has(O_CREAT | O_EXCL));
        let place = match place {
            _ if is_odd => return Err(Stop::Unsupported),
            // Behind the last name, a slash would make it `EISDIR`.
            Err(Stop::Error(ENOTDIR)) if has(O_CREAT) => return Err(Stop::Unsupported),
            place => place?,
        };
        let (object, real) = match place.found {
            _ if has(O_CREAT) && place.last == LastPart::NameAndSlash => return Err(EISDIR.into()),
            None if has(O_CREAT) => self.create(&place, S_IFREG, mode)?,
            Some(_) if has(O_CREAT | O_EXCL) => return Err(EEXIST.into()),
            _ => self.open_existing(&place, flags, mode)?,
        };
        let file = OpenFile::new(object, real, flags & !ONLY_FOR_OPENING);
        self.add_file_as(number, file)
    }

    fn open_existing(&mut self, place: &ResolvedPath, flags: u32, mode: u32) -> Result<Opened> {
        const TERMINAL: u64 = 5 << 8;
        let (path, found) = (&place.path, place.existing()?);
        let stat = self.stat_of(found)?;
        let ways = [MAY_READ, MAY_WRITE, MAY_READ | MAY_WRITE][(flags & O_ACCMODE) as usize];
        let is_own = stat.user == self.process.user.id;
        // Whether these are allowed depends on capabilities, and on settings for sticky folders.
        let may_be_refused = flags & O_NOATIME != 0 && !self.process.user.owns_all_files
            || flags & O_CREAT != 0 && stat.user != 0;
        match stat.kind() {
            kind if kind != S_IFDIR && flags & O_DIRECTORY != 0 => return Err(ENOTDIR.into()),
            S_IFLNK if flags & O_PATH == 0 => return Err(ELOOP.into()),
            S_IFDIR if flags & O_TMPFILE != 0 => {
                return self.create_in(path, found, S_IFREG, mode, 0);
            }
            S_IFDIR if ways != MAY_READ || flags & O_CREAT != 0 => return Err(EISDIR.into()),
            _ if may_be_refused && !is_own => return Err(Stop::Unsupported),
            S_IFREG | S_IFDIR => {}
            S_IFCHR if Object::device(&stat).is_some() => {}
            // The program has a session of its own, with no terminal.
            S_IFCHR if stat.special_device == TERMINAL && flags & O_PATH == 0 => {
                return Err(ENXIO.into());
            }
            _ => return Err(Stop::Unsupported),
        }
        let opened = match found {
            Found::Output(stream, real) => Ok((Object::Output(stream), real)),
            Found::Node(node) => self
                .check_permission(path, found, ways)
                .map(|()| (Object::Node(node), self.files.node(node).real)),
            Found::Real(stat) => self.open_real(path, stat, ways),
        };
        let (object, real) = match opened {
            // Such a descriptor needs no permission, but ours for it does.
            Err(_) if flags & O_PATH != 0 => return Err(Stop::Unsupported),
            opened => opened?,
        };
        match object {
            Object::Node(node) if flags & O_TRUNC != 0 => self.truncate_node(node, 0)?,
            Object::Output(stream) if flags & O_TRUNC != 0 => self.resize_output(stream, 0)?,
            _ => {}
        }
        Ok((object, real))
    }

    fn open_real(&mut self, path: &Path, stat: Stat, ways: u32) -> Result<Opened> {
        if stat.kind() != S_IFREG || ways == MAY_READ {
            let object = Object::device(&stat).filter(|_| stat.kind() == S_IFCHR);
            return Ok((object.unwrap_or(Object::Real), self.real.open(path)?));
        }
        self.real.check_writable(path)?;
        // The kernel refuses if it is a program that is running.
        let regions = &self.process.memory.regions;
        unsupported_if(regions.mappings_of(stat.inode).any(|it| it.is_executable()))?;
        let node = self.node_at(path, Found::Real(stat))?;
        Ok((Object::Node(node), self.files.node(node).real))
    }

    /// The node for what was found at `path`, which the run is about to change.
    pub fn node_at(&mut self, path: &Path, found: Found) -> Result<u16> {
        match found {
            Found::Node(node) => Ok(node),
            Found::Real(stat)
                if stat.kind() == S_IFREG
                    && !path.is_kernels()
                    && self.real.check_writable(path).is_ok() =>
            {
                let real = self.real.open(path).map_err(|_| Stop::Unsupported)?;
                self.import(stat, real)
            }
            _ => Err(Stop::Unsupported),
        }
    }

    /// The folder that holds `path`, if the program may add to it and delete from it.
    fn writable_parent(&mut self, path: &Path) -> Result<Stat> {
        let parent = path.parent();
        let found = self.find(&parent)?.filter(|_| !path.is_kernels()).ok_or(Stop::Unsupported)?;
        self.check_permission(&parent, found, MAY_WRITE)?;
        self.stat_of(found)
    }

    /// Makes a file or a folder at a place that is free.
    fn create(&mut self, place: &ResolvedPath, kind: u32, mode: u32) -> Result<Opened> {
        let parent = place.path.parent();
        let found = self.find(&parent)?.ok_or(Stop::Unsupported)?;
        let made =
            self.create_in(&parent, found, kind, mode, if kind == S_IFDIR { 2 } else { 1 })?;
        let change = (self.stat_of(found)?.identity(), self.clock.file_time());
        let node = self.files.nodes.len() as u16 - 1;
        self.files.set_name(place.path.text(), Some(node), Some(change))?;
        Ok(made)
    }

    /// Makes a node that has `links` names, as the folder at `path` would make it.
    fn create_in(
        &mut self,
        path: &Path,
        folder: Found,
        kind: u32,
        mode: u32,
        links: u64,
    ) -> Result<Opened> {
        let parent = self.stat_of(folder)?;
        unsupported_if(path.is_kernels() || parent.mode & S_ISGID != 0 || mode & 0o7000 != 0)?;
        self.check_permission(path, folder, MAY_WRITE)?;
        let stat = Stat {
            links,
            mode: kind | mode & 0o777 & !self.process.settings.umask,
            user: self.process.user.id,
            group: self.process.user.group.into(),
            times: [self.clock.file_time(); 3],
            ..parent
        };
        // The input is such a new file too.
        let real = self.files.node(INPUT).real;
        let node = self.files.add_new_node(stat, real)?;
        if kind == S_IFDIR {
            self.files.node(node).stat.size = parent.size;
        }
        Ok((Object::Node(node), real))
    }

    fn read_link(&mut self, folder: u64, pointer: u64, to: u64, room: i32) -> Reply {
        let room = usize::try_from(room).ok().filter(|&room| room > 0).ok_or(EINVAL)?;
        let place = self.resolve(folder, pointer, false)?;
        fail_if(self.files.kind_of(place.existing()?) != S_IFLNK, EINVAL)?;
        let target = self.real.link_target(&place.path)?;
        let length = target.text().len().min(room);
        self.process.memory.write_bytes(to, &target.text()[..length]).map(|()| length as u64)
    }

    /// Resolves the name that a call is to make, move or delete.
    fn resolve_name(&mut self, folder: u64, pointer: u64) -> Result<ResolvedPath> {
        let place = self.resolve(folder, pointer, false)?;
        // A read-only file system refuses before it looks for the name.
        let is_read_only =
            place.found.is_none() && self.real.check_writable(&place.path.parent()) == Err(EROFS);
        unsupported_if(place.last == LastPart::Dots || is_read_only)?;
        Ok(place)
    }

    /// Takes the name of a `place` away. Returns the node that had it.
    fn remove_name(&mut self, place: &ResolvedPath) -> Result<u16> {
        let parent = self.writable_parent(&place.path)?;
        let node = self.node_at(&place.path, place.existing()?)?;
        let user = self.process.user;
        let is_guarded = parent.mode & S_ISVTX != 0 && !user.owns_all_files;
        unsupported_if(is_guarded && self.change_attributes(node).user != user.id)?;
        let stat = self.change_attributes(node);
        stat.links = if stat.kind() == S_IFDIR { 0 } else { stat.links.saturating_sub(1) };
        let change = (parent.identity(), self.clock.file_time());
        self.files.set_name(place.path.text(), None, Some(change))?;
        Ok(node)
    }

    fn delete(&mut self, folder: u64, pointer: u64, flags: u64) -> Reply {
        fail_if(flags & !AT_REMOVEDIR != 0, EINVAL)?;
        let place = self.resolve_name(folder, pointer)?;
        let stat = self.stat_of(place.existing()?)?;
        unsupported_if(flags == 0 && place.last == LastPart::NameAndSlash)?;
        self.writable_parent(&place.path)?;
        match (stat.kind() == S_IFDIR, flags == AT_REMOVEDIR) {
            (true, false) => Err(EISDIR.into()),
            (false, true) => Err(ENOTDIR.into()),
            (true, true) if matches!(place.found, Some(Found::Real(_))) => Err(Stop::Unsupported),
            (true, true) if self.files.changes_in(&stat).any(|it| it.0.is_some()) => {
                Err(ENOTEMPTY.into())
            }
            (true, true) if *self.process.settings.working_folder == *place.path.text() => {
                Err(Stop::Unsupported)
            }
            _ => self.remove_name(&place).map(|_| 0),
        }
    }

    fn make_folder(&mut self, folder: u64, pointer: u64, mode: u32) -> Reply {
        let place = self.resolve(folder, pointer, false)?;
        fail_if(place.found.is_some(), EEXIST)?;
        self.create(&place, S_IFDIR, mode).map(|_| 0)
    }

    fn rename(&mut self, [old_folder, old, new_folder, new]: [u64; 4], flags: u32) -> Reply {
        const NO_REPLACE: u32 = 1;
        // Which error comes first depends on both paths.
        let places = [(new_folder, new), (old_folder, old)].map(|it| self.resolve_name(it.0, it.1));
        let [Ok(new), Ok(old)] = places else { return Err(Stop::Unsupported) };
        let parents = [&old, &new].map(|place| self.writable_parent(&place.path));
        let is_usual = flags & !NO_REPLACE == 0 && [old.last, new.last] == [LastPart::Name; 2];
        let parent = match parents {
            [Ok(from), Ok(to)] if is_usual && from.device == to.device => to,
            _ => return Err(Stop::Unsupported),
        };
        let moved = self.stat_of(old.existing()?)?;
        match new.found.map(|found| self.stat_of(found)).transpose()? {
            Some(_) if flags & NO_REPLACE != 0 => return Err(EEXIST.into()),
            _ if moved.kind() != S_IFREG => return Err(Stop::Unsupported),
            Some(replaced) if replaced.identity() == moved.identity() => return Ok(0),
            Some(replaced) if replaced.kind() == S_IFDIR => return Err(Stop::Unsupported),
            Some(_) => drop(self.remove_name(&new)?),
            None => {}
        }
        let node = self.remove_name(&old)?;
        self.change_attributes(node).links += 1;
        let change = (parent.identity(), self.clock.file_time());
        self.files.set_name(new.path.text(), Some(node), Some(change))?;
        Ok(0)
    }

    fn working_folder(&mut self, to: u64, room: u64) -> Reply {
        let path = self.path_of(AT_FDCWD)?;
        let length = path.text().len() as u64;
        fail_if(room <= length, ERANGE)?;
        self.process.memory.write_bytes(to, path.text())?;
        self.process.memory.write(to + length, 0_u8).map(|()| length + 1)
    }

    fn change_folder(&mut self, path: &Path) -> Reply {
        let found = self.find(path)?.ok_or(ENOENT)?;
        unsupported_if(path.is_kernels())?;
        fail_if(self.files.kind_of(found) != S_IFDIR, ENOTDIR)?;
        self.check_permission(path, found, MAY_EXECUTE)?;
        self.process.settings.working_folder.set(path.text());
        Ok(0)
    }
}

//! Calls that make, move and delete names, and those that read a link or change the working folder.
//!
//! What they change exists only in memory. Each makes its checks in the kernel's order, since that
//! decides which of several errors the program gets.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{FileId, LastPart, Location, Origin, Parent};
use crate::guest::linux::{Feature, Path};
use crate::guest::prelude::*;
use crate::guest::process::{Capability, Folder};

const RENAME_NOREPLACE: u32 = 1;
const RENAME_EXCHANGE: u32 = 2;
const RENAME_WHITEOUT: u32 = 4;

impl Kernel {
    pub fn path_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, fifth, _] = arguments;
        let (by_paths, by_folders) =
            ([AT_FDCWD, first, AT_FDCWD, second], [first, second, third, fourth]);
        let done = match number {
            nr::READLINK => return Some(self.read_link(AT_FDCWD, first, second, third as i32)),
            nr::READLINKAT => return Some(self.read_link(first, second, third, fourth as i32)),
            nr::GETCWD => return Some(self.working_folder(first, second)),
            nr::UMASK => {
                let old =
                    core::mem::replace(&mut self.process.settings.umask, first as u32 & 0o777);
                return Some(Ok(old.into()));
            }
            nr::UNLINK => self.delete_file(AT_FDCWD, first),
            nr::RMDIR => self.delete_folder(AT_FDCWD, first),
            nr::UNLINKAT => match u64::from(third as u32) {
                0 => self.delete_file(first, second),
                AT_REMOVEDIR => self.delete_folder(first, second),
                _ => Err(EINVAL.into()),
            },
            nr::MKDIR => self.make_folder(AT_FDCWD, first, second as u32),
            nr::MKDIRAT => self.make_folder(first, second, third as u32),
            nr::MKNOD => self.make_special(AT_FDCWD, first, second as u16, third as u32),
            nr::MKNODAT => self.make_special(first, second, third as u16, fourth as u32),
            nr::SYMLINK => self.make_symbolic_link(first, AT_FDCWD, second),
            nr::SYMLINKAT => self.make_symbolic_link(first, second, third),
            nr::LINK => self.make_hard_link(by_paths, 0),
            nr::LINKAT => self.make_hard_link(by_folders, (fifth as u32).into()),
            nr::RENAME => self.rename(by_paths, 0),
            nr::RENAMEAT => self.rename(by_folders, 0),
            nr::RENAMEAT2 => self.rename(by_folders, fifth as u32),
            nr::CHDIR => self.folder_at(first).map(|it| self.process.settings.working_folder = it),
            nr::FCHDIR => (self.locate_descriptor(first).and_then(|it| self.enterable(it.file)))
                .map(|folder| self.process.settings.working_folder = folder),
            nr::CHROOT => self.change_root(first),
            _ => return None,
        };
        Some(done.map(|()| 0))
    }

    fn read_link(&mut self, folder: u64, pointer: u64, to: u64, room: i32) -> Reply {
        let room = usize::try_from(room).ok().filter(|&room| room > 0).ok_or(EINVAL)?;
        let (link, errno) = match self.process.memory.read::<u8>(pointer)? {
            0 => (self.locate_start(folder)?.file, ENOENT),
            _ => (self.resolve(folder, pointer, false)?.existing()?.file, EINVAL),
        };
        fail_if(self.kind_of(link)? != S_IFLNK, errno)?;
        let target = match link {
            FileId::Proc(link) => self.proc_link_target(link)?,
            _ => Path::new(self.link_target(link)?)?,
        };
        let length = target.text().len().min(room);
        self.process.memory.write_bytes(to, &target.text()[..length]).map(|()| length as u64)
    }

    /// What has the name that a call is to move or delete.
    fn look_up_to_remove(&mut self, parent: &Parent) -> Result<Location> {
        self.check_changeable(parent.folder)?;
        Ok(self.look_up(parent.folder, &parent.name)?.ok_or(ENOENT)?)
    }

    fn delete_file(&mut self, folder: u64, pointer: u64) -> Result {
        let parent = self.resolve_parent(folder, pointer)?;
        fail_if(parent.last != LastPart::Name, EISDIR)?;
        let found = self.look_up_to_remove(&parent)?;
        let is_folder = self.kind_of(found.file)? == S_IFDIR;
        fail_if(parent.has_slash, if is_folder { EISDIR } else { ENOTDIR })?;
        self.check_may_remove(parent.folder, found.file, false)?;
        self.remove_name(&parent, found)
    }

    fn delete_folder(&mut self, folder: u64, pointer: u64) -> Result {
        let parent = self.resolve_parent(folder, pointer)?;
        let found = match parent.last {
            LastPart::Name => self.look_up_to_remove(&parent)?,
            LastPart::Dot => return Err(EINVAL.into()),
            LastPart::DotDot => return Err(ENOTEMPTY.into()),
            LastPart::Root => return Err(EBUSY.into()),
        };
        self.check_may_remove(parent.folder, found.file, true)?;
        fail_if(!self.is_empty_folder(found.file)?, ENOTEMPTY)?;
        self.remove_name(&parent, found)
    }

    /// Resolves a name that a call is to make. Only that of a folder may end with a slash.
    pub(super) fn resolve_new(
        &mut self,
        folder: u64,
        pointer: u64,
        is_folder: bool,
    ) -> Result<Parent> {
        let parent = self.resolve_parent(folder, pointer)?;
        let is_taken =
            parent.last != LastPart::Name || self.look_up(parent.folder, &parent.name)?.is_some();
        fail_if(is_taken, EEXIST)?;
        fail_if(parent.has_slash && !is_folder, ENOENT).map(|()| parent)
    }

    fn make_folder(&mut self, folder: u64, pointer: u64, mode: u32) -> Result {
        let parent = self.resolve_new(folder, pointer, true)?;
        self.create(&parent, S_IFDIR | mode & (S_ISVTX | 0o777)).map(drop)
    }

    fn make_special(&mut self, folder: u64, pointer: u64, mode: u16, device: u32) -> Result {
        let kind = match u32::from(mode) & S_IFMT {
            0 => S_IFREG,
            kind @ (S_IFREG | S_IFIFO | S_IFSOCK | S_IFCHR | S_IFBLK) => kind,
            S_IFDIR => return Err(EPERM.into()),
            _ => return Err(EINVAL.into()),
        };
        let parent = self.resolve_new(folder, pointer, false)?;
        if kind == S_IFCHR || kind == S_IFBLK {
            self.check_may_add(parent.folder)?;
            // Anyone may make the device 0 in a tmpfs, and nobody on an overlay.
            let (is_zero, system) =
                (kind == S_IFCHR && device == 0, self.file_system_of(parent.folder)?.kind);
            unsupported_if(
                self.process.settings.credentials.may_have_over_machine(Capability::MakeDevice),
            )?;
            fail_if(!is_zero || system == OVERLAYFS_SUPER_MAGIC, EPERM)?;
            unsupported_if(system != TMPFS_MAGIC)?;
        }
        self.create(&parent, kind | u32::from(mode)).map(drop)
    }

    fn make_symbolic_link(&mut self, target: u64, folder: u64, pointer: u64) -> Result {
        /// Every file system takes a target of this length.
        const MAX_USUAL_TARGET: usize = 1000;
        let target = Path::new(self.process.memory.c_string(target)?)?;
        let length = target.text().len();
        fail_if(length == 0, ENOENT)?;
        let parent = self.resolve_new(folder, pointer, false)?;
        let (node, _) = self.create(&parent, S_IFLNK | 0o777)?;
        unsupported_if(
            length > MAX_USUAL_TARGET && !self.file_system_of(parent.folder)?.is_common(),
        )?;
        let target = self.files.names.get_mut().text.append(target.text())?;
        let node = self.files.node(node);
        (node.target, node.stat.size) = (target, length as u64);
        Ok(())
    }

    fn make_hard_link(
        &mut self,
        [old_folder, old, new_folder, new]: [u64; 4],
        flags: u64,
    ) -> Result {
        const AT_SYMLINK_FOLLOW: u64 = 0x400;
        fail_if(flags & !(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) != 0, EINVAL)?;
        let file = if flags & AT_EMPTY_PATH == 0 {
            self.resolve(old_folder, old, flags & AT_SYMLINK_FOLLOW != 0)?.existing()?.file
        } else {
            self.file_to_link(old_folder, old, flags & AT_SYMLINK_FOLLOW != 0)?
        };
        let parent = self.resolve_new(new_folder, new, false)?;
        self.check_changeable(parent.folder)?;
        let is_in_no_folder = match file {
            FileId::Node(node) => self.files.node(node).origin == Origin::None,
            _ => matches!(file, FileId::Open(_) | FileId::Proc(_)),
        };
        fail_if(is_in_no_folder, EXDEV)?;
        fail_if(self.mount_of(file)? != self.mount_of(parent.folder)?, EXDEV)?;
        self.check_may_link(file)?;
        self.check_may_add(parent.folder)?;
        fail_if(self.kind_of(file)? == S_IFDIR, EPERM)?;
        let index = self.node_to_change(file)?;
        let node = self.files.node(index);
        fail_if(node.stat.links == 0 && !core::mem::take(&mut node.is_linkable), ENOENT)?;
        self.add_name(&parent, index).map(drop)
    }

    /// The file that `linkat` names with `AT_EMPTY_PATH`. That takes a capability, unless the
    /// process has opened `folder` with the very credentials that it has now.
    fn file_to_link(&mut self, folder: u64, pointer: u64, follows: bool) -> Result<FileId> {
        self.real.require(Feature::LinkByDescriptor)?;
        let who = self.process.settings.credentials;
        let is_capable = who.has(Capability::ReadAndSearch);
        if self.process.memory.read::<u8>(pointer)? != 0 {
            unsupported_if(!is_capable && folder as u32 != AT_FDCWD as u32)?;
            return Ok(self.resolve(folder, pointer, follows)?.existing()?.file);
        }
        let file = self.locate_start(folder)?.file;
        let is_new = matches!(file, FileId::Node(_)) && self.real_file(file).is_none();
        let is_opener = is_new && !who.has_changed && !self.family.has_started_any;
        unsupported_if(!is_capable && !is_opener).map(|()| file)
    }

    fn rename(&mut self, [old_folder, old, new_folder, new]: [u64; 4], flags: u32) -> Result {
        let (exchanges, may_replace) =
            (flags & RENAME_EXCHANGE != 0, flags & RENAME_NOREPLACE == 0);
        fail_if(flags & !(RENAME_NOREPLACE | RENAME_EXCHANGE | RENAME_WHITEOUT) != 0, EINVAL)?;
        fail_if(exchanges && flags != RENAME_EXCHANGE, EINVAL)?;
        let (old, new) =
            (self.resolve_parent(old_folder, old)?, self.resolve_parent(new_folder, new)?);
        unsupported_if(flags & RENAME_WHITEOUT != 0)?;
        fail_if(self.mount_of(old.folder)? != self.mount_of(new.folder)?, EXDEV)?;
        fail_if(old.last != LastPart::Name, EBUSY)?;
        fail_if(new.last != LastPart::Name, if may_replace { EBUSY } else { EEXIST })?;
        let source = self.look_up_to_remove(&old)?;
        let target = self.look_up(new.folder, &new.name)?;
        fail_if(target.is_some() && !may_replace, EEXIST)?;
        fail_if(target.is_none() && exchanges, ENOENT)?;
        if self.check_rename((&old, source.file), (&new, target.map(|it| it.file)), exchanges)? {
            return Ok(());
        }
        let (moved, _) = self.take_name(&old, source)?;
        let other = match target {
            Some(target) if exchanges => Some((target.place, self.take_name(&new, target)?.0)),
            Some(target) => self.remove_name(&new, target).map(|()| None)?,
            None => None,
        };
        let there = (source.place, self.add_name(&new, moved)?);
        let back = match other {
            Some((place, node)) => (place, self.add_name(&old, node)?),
            None => there,
        };
        self.move_open_files(&[there, back]);
        Ok(())
    }

    /// Fails if the `source` may not take the place of the `target`, or swap with it if it
    /// `exchanges`. Returns whether they are one file, which leaves nothing to do.
    fn check_rename(
        &mut self,
        (old, source): (&Parent, FileId),
        (new, target): (&Parent, Option<FileId>),
        exchanges: bool,
    ) -> Result<bool> {
        let moves_folder = self.kind_of(source)? == S_IFDIR;
        let target_folder = match target {
            Some(target) if self.kind_of(target)? == S_IFDIR => Some(target),
            _ => None,
        };
        let folder_at_new = if exchanges { target_folder.is_some() } else { moves_folder };
        let changes_folder = old.folder != new.folder;
        let holds_target = changes_folder && moves_folder && self.is_within(new.folder, source)?;
        let holds_source = match target_folder.filter(|_| changes_folder) {
            Some(target) => self.is_within(old.folder, target)?,
            None => false,
        };
        if old.has_slash && !moves_folder || new.has_slash && !folder_at_new {
            // Which of two mistakes is reported depends on the version of Linux.
            unsupported_if(holds_target || holds_source)?;
            return Err(ENOTDIR.into());
        }
        fail_if(holds_target, EINVAL)?;
        fail_if(holds_source, if exchanges { EINVAL } else { ENOTEMPTY })?;
        if let Some(target) = target
            && self.stat_of(target)?.identity() == self.stat_of(source)?.identity()
        {
            return Ok(true);
        }
        self.check_may_remove(old.folder, source, moves_folder)?;
        match target {
            Some(target) => self.check_may_remove(new.folder, target, folder_at_new)?,
            None => self.check_may_add(new.folder)?,
        }
        // A folder that moves to another has its `..` rewritten.
        let moving = [moves_folder.then_some(source), target_folder.filter(|_| exchanges)];
        for folder in moving.into_iter().flatten().filter(|_| changes_folder) {
            self.check_permission(folder, MAY_WRITE)?;
        }
        if let Some(target) = target_folder.filter(|_| !exchanges) {
            fail_if(!self.is_empty_folder(target)?, ENOTEMPTY)?;
        }
        Ok(false)
    }

    fn working_folder(&mut self, to: u64, room: u64) -> Reply {
        let folder = self.locate_start(AT_FDCWD)?;
        fail_if(self.stat_of(folder.file)?.links == 0, ENOENT)?;
        let (below_root, is_reachable) = self.path_from_root(folder)?;
        let mut path = Path::new(if is_reachable { b"" } else { b"(unreachable)" })?;
        path.append(below_root.text())?;
        let length = path.text().len() as u64;
        fail_if(room <= length, ERANGE)?;
        self.process.memory.write_bytes(to, path.text())?;
        self.process.memory.write(to + length, 0_u8).map(|()| length + 1)
    }

    /// Fails unless the process may make `file` its working folder.
    fn enterable(&mut self, file: FileId) -> Result<Folder> {
        fail_if(self.kind_of(file)? != S_IFDIR, ENOTDIR)?;
        let who = self.process.settings.credentials;
        self.check_permission_of(&who, file, MAY_EXECUTE)?;
        match file {
            FileId::Real(real) => Ok(Folder::Real(real)),
            FileId::Node(node) => Ok(Folder::Node(node)),
            FileId::Open(_) | FileId::Proc(_) => Err(Stop::Unsupported),
        }
    }

    fn folder_at(&mut self, pointer: u64) -> Result<Folder> {
        let found = self.resolve(AT_FDCWD, pointer, true)?.existing()?;
        self.enterable(found.file)
    }

    fn change_root(&mut self, pointer: u64) -> Result {
        let root = self.folder_at(pointer)?;
        fail_if(!self.process.settings.credentials.has(Capability::ChangeRoot), EPERM)?;
        self.process.settings.root = root;
        Ok(())
    }
}

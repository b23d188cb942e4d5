//! Making nodes, and giving and taking their names. The system calls are put together from these
//! steps, each of which keeps the counts of links, the times and the open files up to date.

use super::files::{Backing, FileId, Origin};
use super::names::{Location, Place};
use super::open_file::Object;
use super::walk::Parent;
use crate::guest::kernel::Kernel;
use crate::guest::linux::RealFile;
use crate::guest::prelude::*;

/// What each name adds to the size of a folder in a tmpfs, where the containment keeps new files.
const ENTRY_SIZE: u64 = 20;

impl Kernel {
    /// Makes a real file a node, so that the run can change it.
    pub fn import(&mut self, real: RealFile, backing: Backing) -> Result<u16> {
        let stat = self.real.stat(real);
        let like = self.real.only_descriptor(real).unwrap_or(self.machine.input_descriptor);
        let index = self.files.add_node(stat, backing, like)?;
        let node = self.files.node(index);
        (node.origin, node.place) = (Origin::Itself(real), Place::Real(real));
        node.has_real_permissions = true;
        for file in self.files.in_use() {
            if let Some(location) = &mut file.location
                && let FileId::Real(other) = location.file
                && self.real.stat(other).identity() == stat.identity()
            {
                location.file = FileId::Node(index);
                if file.object == Object::Real {
                    file.object = Object::Node(index);
                }
            }
        }
        Ok(index)
    }

    /// The node for a file that the run is about to change.
    pub fn node_to_change(&mut self, file: FileId) -> Result<u16> {
        const IMMUTABLE_OR_APPEND_ONLY: u64 = 0x10 | 0x20;
        unsupported_if(self.is_kernels(file))?;
        let file = if let FileId::Real(real) = file { self.current(real)? } else { file };
        match file {
            FileId::Node(node) => Ok(node),
            FileId::Real(real) => {
                let attributes = self.real.extended_stat(real, STATX_MNT_ID)?.attributes;
                unsupported_if(attributes & IMMUTABLE_OR_APPEND_ONLY != 0)?;
                self.check_changeable(file)?;
                self.import(real, Backing::Real)
            }
            _ => Err(Stop::Unsupported),
        }
    }

    pub fn is_read_only(&mut self, file: FileId) -> Result<bool> {
        Ok(self.real_file(file).is_some() && self.file_system_of(file)?.flags & ST_RDONLY != 0)
    }

    /// Hands the run over if a file is the kernel's or lies in a read-only mount, which may be so
    /// only in the containment.
    pub fn check_changeable(&mut self, file: FileId) -> Result {
        unsupported_if(self.is_kernels(file) || self.is_read_only(file)?)
    }

    /// Fails unless the process may add a name to a folder.
    pub fn check_may_add(&mut self, folder: FileId) -> Result {
        unsupported_if(self.is_kernels(folder))?;
        fail_if(self.is_read_only(folder)?, EROFS)?;
        fail_if(self.stat_of(folder)?.links == 0, ENOENT)?;
        self.check_permission(folder, MAY_WRITE | MAY_EXECUTE)
    }

    /// Fails unless the process may take `file` out of `folder`, and it `is_folder` as expected.
    pub fn check_may_remove(&mut self, folder: FileId, file: FileId, is_folder: bool) -> Result {
        self.check_permission(folder, MAY_WRITE | MAY_EXECUTE)?;
        self.check_sticky(folder, file)?;
        match (is_folder, self.kind_of(file)? == S_IFDIR) {
            (true, false) => Err(ENOTDIR.into()),
            (false, true) => Err(EISDIR.into()),
            _ => self.check_same_mount(folder, file),
        }
    }

    /// Makes a node with no name yet, as `folder` would make it. `mode` has its kind.
    pub fn make_node(&mut self, folder: FileId, mut mode: u32) -> Result<u16> {
        let (above, neighbour) = (self.stat_of(folder)?, self.real_neighbour(folder)?);
        if let Some(real) = self.real_file(folder) {
            unsupported_if(self.real.has_attribute(real, DEFAULT_ACL)?)?;
        }
        let who = self.process.settings.credentials;
        let (kind, mut group) = (mode & S_IFMT, who.group.file_system.into());
        if above.mode & S_ISGID != 0 {
            group = above.group;
            if kind == S_IFDIR {
                mode |= S_ISGID;
            } else if (Stat { mode, ..above }).runs_as_group() && !self.may_set_group_id(&above)? {
                mode &= !S_ISGID;
            }
        }
        let stat = Stat {
            // A folder's `.` counts.
            links: (kind == S_IFDIR).into(),
            mode: if kind == S_IFLNK { mode } else { mode & !self.process.settings.umask },
            user: who.user.file_system,
            group,
            times: [self.clock.file_time(); 3],
            ..above
        };
        let index = self.files.add_new_node(stat, self.machine.input_descriptor)?;
        let is_in_memory =
            matches!(self.real.file_system(neighbour)?.kind, OVERLAYFS_SUPER_MAGIC | TMPFS_MAGIC);
        let node = self.files.node(index);
        (node.origin, node.born) = (Origin::Below(neighbour), Some(stat.times[0]));
        if kind == S_IFDIR {
            (node.stat.size, node.stat.blocks) =
                if is_in_memory { (2 * ENTRY_SIZE, 0) } else { (above.size, above.blocks) };
        }
        Ok(index)
    }

    /// Makes a node under a name that is free.
    pub fn create(&mut self, parent: &Parent, mode: u32) -> Result<(u16, Place)> {
        self.check_may_add(parent.folder)?;
        let node = self.make_node(parent.folder, mode)?;
        Ok((node, self.add_name(parent, node)?))
    }

    /// Gives a node a name that is free.
    pub fn add_name(&mut self, parent: &Parent, node: u16) -> Result<Place> {
        let entry = self.set_entry(parent, node, true)?;
        self.change_attributes(node).links += 1;
        self.files.node(node).place = Place::Entry(entry);
        Ok(Place::Entry(entry))
    }

    /// Takes a name away from the file that was `found` under it, and returns that one's node and
    /// its place now. The caller tells the open files, with `move_open_files`.
    pub fn take_name(&mut self, parent: &Parent, found: Location) -> Result<(u16, Place)> {
        let node = self.node_to_change(found.file)?;
        let entry = self.set_entry(parent, node, false)?;
        if let Place::Real(_) = found.place {
            self.files.names.get_mut().entries[usize::from(entry)].hides_real = true;
        }
        let stat = self.change_attributes(node);
        stat.links = stat.links.saturating_sub(1);
        self.files.node(node).place = Place::Deleted(entry);
        Ok((node, Place::Deleted(entry)))
    }

    /// Deletes the name under which a file was `found`.
    pub fn remove_name(&mut self, parent: &Parent, found: Location) -> Result {
        let (node, deleted) = self.take_name(parent, found)?;
        let stat = &mut self.files.node(node).stat;
        if stat.is_folder() {
            stat.links = 0;
        }
        self.move_open_files(&[(found.place, deleted)]);
        Ok(())
    }

    /// Has the open files that were reached by the first name of a pair go by the second.
    pub fn move_open_files(&mut self, moves: &[(Place, Place)]) {
        for location in self.files.in_use().filter_map(|file| file.location.as_mut()) {
            if let Some(&(_, to)) = moves.iter().find(|it| it.0 == location.place) {
                location.place = to;
            }
        }
    }

    /// Notes in a folder that `node` now has a name there or, unless it `is_added`, no longer.
    fn set_entry(&mut self, parent: &Parent, node: u16, is_added: bool) -> Result<u16> {
        let folder = self.node_to_change(parent.folder)?;
        let older = self.files.node(folder).newest_entry;
        let names = self.files.names.get_mut();
        let known = names.find(folder, &parent.name);
        let entry = known.map_or_else(|| names.add(folder, &parent.name, older), Ok)?;
        names.entries[usize::from(entry)].node = is_added.then_some(node);
        if known.is_none() {
            self.files.node(folder).newest_entry = Some(entry);
        }
        let is_folder = self.files.node(node).stat.is_folder();
        let is_new = self.files.node(folder).born.is_some();
        let stat = self.change_attributes(folder);
        stat.times[1] = stat.times[2];
        if is_new && stat.blocks == 0 {
            stat.size = if is_added {
                stat.size + ENTRY_SIZE
            } else {
                stat.size.saturating_sub(ENTRY_SIZE)
            };
        }
        // Some file systems do not count a folder's links, and always say 1.
        if is_folder && stat.links > 1 {
            stat.links = if is_added { stat.links + 1 } else { stat.links - 1 };
        }
        Ok(entry)
    }
}

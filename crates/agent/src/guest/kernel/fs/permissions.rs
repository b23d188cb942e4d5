//! What a process's credentials let it do with a file.
//!
//! While a process has the agent's own credentials, the real kernel is asked about a real file.
//! That takes in access control lists, and ids that the user namespace hides. Otherwise the answer
//! comes from the file's mode, and a file with such a list is handed over.

use super::files::FileId;
use super::open_file::{Object, OpenFile};
use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;
use crate::guest::process::{Capability, Credentials};

/// The id that an owner from outside the user namespace shows as. It is also that of `nobody`.
const OVERFLOW_ID: u32 = 65_534;

/// The ids that exist in the user namespace, as ranges: the first id and how many there are.
pub struct IdMap(List<[u32; 2], MAX_ID_RANGES>);

impl IdMap {
    pub fn has(&self, id: u32) -> bool {
        self.0.iter().any(|&[first, count]| id.wrapping_sub(first) < count)
    }

    /// Whether a file that shows `id` may have another, from outside.
    fn may_hide(&self, id: u32) -> bool {
        id == OVERFLOW_ID && *self.0 != [[0, u32::MAX]]
    }
}

/// What the user namespace allows, and who the agent is in it.
pub struct UserNamespace {
    pub users: IdMap,
    pub groups: IdMap,
    pub may_set_groups: bool,
    /// A bit for each capability that the kernel knows.
    pub all_capabilities: u64,
    pub agent: Credentials,
}

impl Kernel {
    pub fn adopt_credentials(&mut self) -> Result {
        let (given, namespace) = (&Host.setup.credentials, &mut self.machine.namespace);
        for (map, ranges) in [
            (&mut namespace.users, &given.user_ranges),
            (&mut namespace.groups, &given.group_ranges),
        ] {
            ranges.iter().filter(|range| range[1] > 0).try_for_each(|&range| map.0.push(range))?;
        }
        namespace.may_set_groups = given.may_set_groups != 0;
        namespace.all_capabilities = given.all_capabilities;
        namespace.agent = Credentials::adopt(given);
        self.process.settings.credentials = namespace.agent;
        Ok(self.files.groups.get_mut().extend(&given.groups[..given.group_count as usize])?)
    }

    pub fn groups_of(&self, who: &Credentials) -> &[u32] {
        &self.files.groups.get()[who.groups.0 as usize..who.groups.1 as usize]
    }

    pub fn is_in_group(&self, who: &Credentials, group: u32) -> Result<bool> {
        if group == who.group.file_system {
            return Ok(true);
        }
        unsupported_if(self.machine.namespace.groups.may_hide(group))?;
        Ok(self.groups_of(who).contains(&group))
    }

    /// A capability counts for a file only if its owners exist in the user namespace.
    pub fn is_capable(&self, who: &Credentials, capability: Capability, stat: &Stat) -> bool {
        let namespace = &self.machine.namespace;
        who.has(capability)
            && namespace.users.has(stat.user)
            && namespace.groups.has(stat.group as u32)
    }

    /// Whether the process is a file's owner.
    pub fn owns(&mut self, file: FileId) -> Result<bool> {
        let stat = self.attributes_of(file)?;
        let is_owner = stat.user == self.process.settings.credentials.user.file_system;
        // To `nobody`, everyone's files look like its own. Only the owner may write most of them.
        if is_owner
            && self.machine.namespace.users.may_hide(stat.user)
            && let Some(real) = self.real_file(file)
        {
            unsupported_if(self.real.stat(real).mode & 0o022 != 0)?;
            self.real.check_access(real, MAY_WRITE).map_err(Stop::unless_error)?;
        }
        Ok(is_owner)
    }

    /// Whether the process may do with a file what its owner may.
    pub fn acts_as_owner(&mut self, file: FileId) -> Result<bool> {
        let is_known =
            self.attributes_of(file).map(|it| self.machine.namespace.users.has(it.user))?;
        let is_capable = self.process.settings.credentials.has(Capability::ActAsOwner);
        Ok(is_capable && is_known || self.owns(file)?)
    }

    /// Whether the process may give a file with these owners the set-group-id bit, or keep that.
    pub fn may_set_group_id(&self, stat: &Stat) -> Result<bool> {
        let who = &self.process.settings.credentials;
        Ok(self.is_capable(who, Capability::KeepSetId, stat)
            || self.is_in_group(who, stat.group as u32)?)
    }

    /// Fails unless the process may use a file in the `wanted` ways.
    pub fn check_permission(&mut self, file: FileId, wanted: u32) -> Result {
        const SEARCHABLE_FOLDER: u32 = S_IFDIR | 0o111;
        let who = self.process.settings.credentials;
        let is_searchable = |stat: Stat| stat.mode & (S_IFMT | 0o111) == SEARCHABLE_FOLDER;
        // If a list denies the agent that, its own look into the folder fails.
        if wanted == MAY_EXECUTE
            && !who.has_changed
            && !matches!(file, FileId::Proc(_))
            && is_searchable(self.attributes_of(file)?)
        {
            return Ok(());
        }
        self.check_permission_of(&who, file, wanted)
    }

    pub fn check_permission_of(&mut self, who: &Credentials, file: FileId, wanted: u32) -> Result {
        let real = match file {
            FileId::Proc(file) => return file.check_permission(wanted),
            FileId::Node(node) if !self.files.node(node).has_real_permissions => None,
            _ => self.real_file(file),
        };
        let stat = self.attributes_of(file)?;
        if let Some(real) = real {
            if who.is_same_for_files(&self.machine.namespace.agent) {
                return self.real.check_access(real, wanted);
            }
            // The kernel's own files have further rules, and change their owner with the process's.
            let is_for_anyone = wanted & MAY_WRITE == 0 && stat.mode & wanted == wanted;
            unsupported_if(self.is_kernels(file) && !is_for_anyone)?;
            unsupported_if(self.real.has_attribute(real, ACCESS_ACL)?)?;
        }
        fail_if(!self.mode_allows(who, &stat, wanted)?, EACCES)?;
        if wanted & MAY_EXECUTE != 0 && stat.kind() == S_IFREG {
            fail_if(self.file_system_of(file)?.flags & ST_NOEXEC != 0, EACCES)?;
        }
        if let Some(real) = real.filter(|_| wanted & MAY_WRITE != 0) {
            let is_stored = [S_IFREG, S_IFDIR, S_IFLNK].contains(&stat.kind());
            fail_if(is_stored && self.real.file_system(real)?.flags & ST_RDONLY != 0, EROFS)?;
        }
        Ok(())
    }

    fn mode_allows(&self, who: &Credentials, stat: &Stat, wanted: u32) -> Result<bool> {
        let [owner, group, others] = [6, 3, 0].map(|shift| stat.mode >> shift & wanted == wanted);
        let is_granted = match () {
            () if stat.user == who.user.file_system => owner,
            () if group != others && self.is_in_group(who, stat.group as u32)? => group,
            () => others,
        };
        let only_reads =
            if stat.is_folder() { wanted & MAY_WRITE == 0 } else { wanted == MAY_READ };
        let may_override = stat.is_folder() || wanted & MAY_EXECUTE == 0 || stat.mode & 0o111 != 0;
        Ok(is_granted
            || only_reads && self.is_capable(who, Capability::ReadAndSearch, stat)
            || may_override && self.is_capable(who, Capability::OverridePermissions, stat))
    }

    /// Fails if a sticky folder keeps the process from deleting a file in it.
    pub fn check_sticky(&mut self, folder: FileId, file: FileId) -> Result {
        if self.attributes_of(folder)?.mode & S_ISVTX == 0 {
            return Ok(());
        }
        let (who, stat) = (self.process.settings.credentials, self.attributes_of(file)?);
        let is_capable = self.is_capable(&who, Capability::ActAsOwner, &stat);
        fail_if(!(is_capable || self.owns(file)? || self.owns(folder)?), EPERM)
    }

    /// The mode of a folder, if it is sticky and `file` in it is neither its owner's nor ours.
    fn mode_if_foreign(&mut self, folder: FileId, file: FileId) -> Result<Option<u32>> {
        if self.is_kernels(folder) {
            return Ok(None);
        }
        let folder = self.attributes_of(folder)?;
        if folder.mode & S_ISVTX == 0 || self.owns(file)? {
            return Ok(None);
        }
        let user = self.attributes_of(file)?.user;
        unsupported_if(self.machine.namespace.users.may_hide(user))?;
        Ok((user != folder.user).then_some(folder.mode))
    }

    /// Fails if the machine is set not to follow this link at the end of a path.
    pub fn check_may_follow(&mut self, folder: FileId, link: FileId) -> Result {
        let is_open_to_all = self.mode_if_foreign(folder, link)?.is_some_and(|it| it & 0o002 != 0);
        fail_if(
            is_open_to_all && self.real.setting(b"/proc/sys/fs/protected_symlinks")? > 0,
            EACCES,
        )
    }

    /// Fails if the machine is set not to open this file, which exists, with `O_CREAT`.
    pub fn check_may_reuse(&mut self, folder: FileId, file: FileId) -> Result {
        let Some(mode) = self.mode_if_foreign(folder, file)? else { return Ok(()) };
        let level = match self.kind_of(file)? {
            S_IFREG => self.real.setting(b"/proc/sys/fs/protected_regular")?,
            S_IFIFO => self.real.setting(b"/proc/sys/fs/protected_fifos")?,
            _ => 1,
        };
        fail_if(level >= 1 && mode & 0o002 != 0 || level >= 2 && mode & 0o020 != 0, EACCES)
    }

    /// Fails if the machine is set not to let the process give this file another name.
    pub fn check_may_link(&mut self, file: FileId) -> Result {
        if self.acts_as_owner(file)? {
            return Ok(());
        }
        let stat = self.attributes_of(file)?;
        let is_plain = stat.kind() == S_IFREG && stat.mode & S_ISUID == 0 && !stat.runs_as_group();
        match self.check_permission(file, MAY_READ | MAY_WRITE) {
            Ok(()) if is_plain => Ok(()),
            Err(Stop::Unsupported) => Err(Stop::Unsupported),
            _ => fail_if(self.real.setting(b"/proc/sys/fs/protected_hardlinks")? > 0, EPERM),
        }
    }

    /// Fails unless the process may run a file as a program.
    pub fn check_executable(&mut self, file: FileId) -> Result {
        let kind = self.kind_of(file)?;
        fail_if(kind == S_IFLNK, ELOOP)?;
        fail_if(kind != S_IFREG, EACCES)?;
        self.check_permission(file, MAY_EXECUTE)?;
        if let FileId::Node(node) = file {
            let writes = |it: &mut OpenFile| it.object == Object::Node(node) && it.may_write();
            // Kernels differ in whether a descriptor of a memfd counts.
            let is_written = self.files.in_use().any(writes);
            unsupported_if(is_written && self.files.node(node).seals.is_some())?;
            fail_if(is_written, ETXTBSY)?;
        }
        match self.real_file(file) {
            Some(real) => unsupported_if(self.real.has_attribute(real, FILE_CAPABILITIES)?),
            None => Ok(()),
        }
    }
}

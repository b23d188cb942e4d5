//! Calls that read and change a file's extended attributes.
//!
//! Access control lists are set through these too. Programs that copy files set one that says no
//! more than a mode does, and that is modelled as the change of mode which the kernel makes of it.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::FileId;
use crate::guest::prelude::*;

const XATTR_CREATE: u32 = 1;
const XATTR_REPLACE: u32 = 2;
/// The longest value, or list of names, that is modelled.
const MAX_VALUE: usize = 8 << 10;

type Name = List<u8, MAX_NAME>;
type Value = List<u8, MAX_VALUE>;

/// The permissions that an access control list gives, if it has only those of a mode.
fn as_mode(list: &[u8]) -> Option<u32> {
    const VERSION: [u8; 4] = [2, 0, 0, 0];
    /// The tags for the owner, the group and the others.
    const TAGS: [u8; 3] = [1, 4, 0x20];
    let (entries @ [_, _, _], []) = list.strip_prefix(&VERSION)?.as_chunks::<8>() else {
        return None;
    };
    entries.iter().zip(TAGS).try_fold(0, |mode, (entry, tag)| match *entry {
        [own, 0, bits @ 0..8, 0, ..] if own == tag => Some(mode << 3 | u32::from(bits)),
        _ => None,
    })
}

fn is_users(name: &[u8]) -> bool {
    name.starts_with(b"user.")
}

impl Kernel {
    pub fn extended_attribute_call(&mut self, number: u64, arguments: Arguments) -> Served {
        type Call = fn(&mut Kernel, FileId, &Name, Arguments) -> Reply;
        // Each comes by path, by the path of a link, and by descriptor, with numbers in that order.
        let (call, first): (Call, _) = match number {
            nr::SETXATTR..=nr::FSETXATTR => (Self::set_attribute, nr::SETXATTR),
            nr::GETXATTR..=nr::FGETXATTR => (Self::get_attribute, nr::GETXATTR),
            nr::LISTXATTR..=nr::FLISTXATTR => (Self::get_attribute_names, nr::LISTXATTR),
            nr::REMOVEXATTR..=nr::FREMOVEXATTR => (Self::remove_attribute, nr::REMOVEXATTR),
            _ => return None,
        };
        let mut serve = || {
            let mut name = Name::new();
            // Kernels differ in whether they check the file or the other arguments first.
            if first != nr::LISTXATTR {
                name.extend(
                    self.process.memory.c_string(arguments[1]).map_err(Stop::unless_error)?,
                )?;
                unsupported_if(name.is_empty() || *name == *b"user.")?;
            }
            if first == nr::SETXATTR {
                let [_, _, value, size, flags, _] = arguments;
                unsupported_if(
                    size > MAX_VALUE as u64 || flags as u32 > XATTR_CREATE | XATTR_REPLACE,
                )?;
                self.process.memory.for_reading(value, size).map_err(Stop::unless_error)?;
            }
            let file = match number - first {
                0 => self.named(AT_FDCWD, arguments[0], 0)?,
                1 => self.named(AT_FDCWD, arguments[0], AT_SYMLINK_NOFOLLOW)?,
                _ => self.named_by_descriptor(arguments[0])?,
            };
            unsupported_if(matches!(file, FileId::Proc(_)))?;
            call(self, file, &name, arguments)
        };
        Some(serve())
    }

    /// With no `room`, the program only asks how much it needs.
    fn give_value(&mut self, value: &[u8], to: u64, room: u64) -> Reply {
        if room > 0 {
            fail_if(room < value.len() as u64, ERANGE)?;
            self.process.memory.write_bytes(to, value)?;
        }
        Ok(value.len() as u64)
    }

    /// Fails unless the process may read or write, as is `wanted`, a file's `user.` attributes.
    fn check_user_attributes(&mut self, file: FileId, wanted: u32) -> Result {
        let stat = self.stat_of(file)?;
        // Kernels differ on sockets.
        unsupported_if(stat.kind() == S_IFSOCK)?;
        let is_special = stat.kind() != S_IFREG && !stat.is_folder();
        fail_if(is_special, if wanted == MAY_WRITE { EPERM } else { ENODATA })?;
        let is_guarded = wanted == MAY_WRITE && stat.is_folder() && stat.mode & S_ISVTX != 0;
        fail_if(is_guarded && !self.acts_as_owner(file)?, EPERM)?;
        self.check_permission(file, wanted)
    }

    fn get_attribute(
        &mut self,
        file: FileId,
        name: &Name,
        [_, _, to, room, ..]: Arguments,
    ) -> Reply {
        let is_list = [ACCESS_ACL, DEFAULT_ACL].contains(&&name[..]);
        fail_if(is_list && self.kind_of(file)? == S_IFLNK, EOPNOTSUPP)?;
        if is_users(name) {
            self.check_user_attributes(file, MAY_READ)?;
        } else if ![&b"security."[..], b"system.", b"trusted."]
            .iter()
            .any(|it| name.starts_with(it))
        {
            self.check_permission(file, MAY_READ)?;
        }
        let mut value = Value::new();
        self.read_attribute(file, name, &mut value)?;
        self.give_value(&value, to, room)
    }

    fn get_attribute_names(
        &mut self,
        file: FileId,
        _: &Name,
        [_, to, room, ..]: Arguments,
    ) -> Reply {
        let mut names = Value::new();
        self.list_attributes(file, &mut names)?;
        self.give_value(&names, to, room)
    }

    /// Whether a file has an attribute. Fails if its file system has none of that sort.
    fn has_attribute(&mut self, file: FileId, name: &[u8]) -> Result<bool> {
        match self.read_attribute(file, name, &mut Value::new()) {
            Ok(()) => Ok(true),
            Err(Stop::Error(ENODATA)) => Ok(false),
            Err(stop) => Err(stop),
        }
    }

    fn set_attribute(&mut self, file: FileId, name: &Name, arguments: Arguments) -> Reply {
        let [_, _, from, size, flags, _] = arguments;
        let mut value = Value::new();
        value.extend(self.process.memory.bytes(from, size)?)?;
        if **name == *ACCESS_ACL {
            let permissions = as_mode(&value).ok_or(Stop::Unsupported)?;
            self.check_no_list(file, name)?;
            let mode = self.stat_of(file)?.mode & ALL_MODE_BITS & !0o777 | permissions;
            return self.change_mode(file, mode).map(|()| 0);
        }
        self.change_user_attribute(file, name, Some(&value), flags as u32)
    }

    fn remove_attribute(&mut self, file: FileId, name: &Name, _: Arguments) -> Reply {
        if ![ACCESS_ACL, DEFAULT_ACL].contains(&&name[..]) {
            return self.change_user_attribute(file, name, None, XATTR_REPLACE);
        }
        self.check_no_list(file, name)?;
        let is_meaningless = **name == *DEFAULT_ACL && self.kind_of(file)? != S_IFDIR;
        fail_if(!is_meaningless && !self.acts_as_owner(file)?, EPERM).map(|()| 0)
    }

    /// Hands the run over if a file has this access control list. Fails if it cannot have one.
    fn check_no_list(&mut self, file: FileId, name: &[u8]) -> Result {
        self.check_changeable(file)?;
        unsupported_if(self.kind_of(file)? == S_IFLNK || self.has_attribute(file, name)?)
    }

    fn change_user_attribute(
        &mut self,
        file: FileId,
        name: &[u8],
        value: Option<&[u8]>,
        flags: u32,
    ) -> Reply {
        // An overlay keeps its own state under those names.
        unsupported_if(!is_users(name) || name.starts_with(b"user.overlay."))?;
        self.check_changeable(file)?;
        self.check_user_attributes(file, MAY_WRITE)?;
        // Some can be asked for an attribute, but cannot store one.
        unsupported_if(!self.file_system_of(file)?.is_common())?;
        match self.has_attribute(file, name)? {
            true => fail_if(flags & XATTR_CREATE != 0, EEXIST)?,
            false => fail_if(flags & XATTR_REPLACE != 0, ENODATA)?,
        }
        let node = self.node_to_change(file)?;
        self.change_attributes(node);
        self.files.extended_attributes.get_mut().set(node, name, value).map(|()| 0)
    }
}

//! The files that a system call names, and what it does to each.

#![allow(non_upper_case_globals)]

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use libc::*;

use crate::root::below;
use crate::{Call, Root, Thread};

pub(super) const SYS_setxattrat: i64 = 463;
pub(super) const SYS_removexattrat: i64 = 466;
pub(super) const SYS_file_setattr: i64 = 469;

/// How many symbolic links the kernel follows in one path.
const MAX_LINKS: usize = 40;

/// What a call does to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// It reads it, or asks about it.
    Reads,
    /// It changes its contents, and may create it.
    Writes,
    /// It adds its name to a folder, or takes it out.
    Names,
    /// It changes its mode, owner, times, flags or extended attributes.
    Labels,
}

/// The files that a program sees.
#[derive(Clone, Debug)]
pub(crate) struct Files {
    /// Where we reach the top of the view.
    pub(crate) view: PathBuf,
    pub(crate) root: Root,
}

impl Files {
    /// Those of a program that has no view.
    pub(super) fn real() -> Self {
        Self { view: "/".into(), root: Root::default() }
    }

    /// A path by which we reach what `thread` calls `name`, from the descriptor `folder`. It has no
    /// link that would lead us to a file of our own.
    pub(crate) fn reach(&self, thread: Thread, folder: i32, name: &Path) -> io::Result<PathBuf> {
        let operand = Operand { folder: folder as u64, ..Operand::BY_NAME };
        Ok(below(&self.view, &operand.locate_named(thread, self, name)?))
    }
}

/// A file that a call names.
#[derive(Clone, Copy, Debug)]
pub(super) struct Operand {
    pub(super) effect: Effect,
    /// The descriptor that a relative path starts from. With no path, it is the file itself.
    folder: u64,
    /// The address of the path, or 0.
    path: u64,
    /// Whether a symbolic link at the end of the path is followed.
    follows: bool,
}

/// The files that `call` names. A source comes before its destination.
pub(super) fn operands(thread: Thread, call: &Call) -> Vec<Operand> {
    use Effect::*;
    let [a, b, c, d, e, _] = call.arguments;
    let here = AT_FDCWD as u64;
    let at = |effect, folder, path, follows| Operand { effect, folder, path, follows };
    let open = |folder, path, flags: u64| {
        let writes = flags as i32 & (O_ACCMODE | O_CREAT | O_TRUNC) != 0;
        at(if writes { Writes } else { Reads }, folder, path, flags as i32 & O_NOFOLLOW == 0)
    };
    let follows = |flags: u64| flags as i32 & AT_SYMLINK_NOFOLLOW == 0;
    let asks_to_follow = |flags: u64| flags as i32 & AT_SYMLINK_FOLLOW != 0;
    let access = |mode: u64| if mode as i32 & W_OK != 0 { Writes } else { Reads };
    let only = match call.number {
        SYS_rename => return vec![at(Names, here, a, false), at(Names, here, b, false)],
        SYS_renameat | SYS_renameat2 => {
            return vec![at(Names, a, b, false), at(Names, c, d, false)];
        }
        SYS_link => return vec![at(Reads, here, a, false), at(Names, here, b, false)],
        SYS_linkat => return vec![at(Reads, a, b, asks_to_follow(e)), at(Names, c, d, false)],
        SYS_copy_file_range => return vec![at(Reads, a, 0, true), at(Writes, c, 0, true)],
        SYS_open => open(here, a, b),
        SYS_openat => open(a, b, c),
        SYS_openat2 => open(a, b, thread.read_word(c).unwrap_or(0)),
        SYS_creat | SYS_truncate => at(Writes, here, a, true),
        SYS_fallocate => at(Writes, a, 0, true),
        SYS_access => at(access(b), here, a, true),
        SYS_faccessat => at(access(c), a, b, true),
        SYS_faccessat2 => at(access(c), a, b, follows(d)),
        SYS_stat | SYS_statfs => at(Reads, here, a, true),
        SYS_lstat => at(Reads, here, a, false),
        SYS_fstat | SYS_fstatfs | SYS_getdents64 => at(Reads, a, 0, true),
        SYS_newfstatat => at(Reads, a, b, follows(d)),
        SYS_statx => at(Reads, a, b, follows(c)),
        SYS_name_to_handle_at => at(Reads, a, b, asks_to_follow(e)),
        SYS_mkdir | SYS_mknod | SYS_rmdir | SYS_unlink => at(Names, here, a, false),
        SYS_mkdirat | SYS_mknodat | SYS_unlinkat => at(Names, a, b, false),
        SYS_symlink => at(Names, here, b, false),
        SYS_symlinkat => at(Names, b, c, false),
        SYS_chmod | SYS_chown | SYS_utime | SYS_utimes | SYS_setxattr | SYS_removexattr => {
            at(Labels, here, a, true)
        }
        SYS_lchown | SYS_lsetxattr | SYS_lremovexattr => at(Labels, here, a, false),
        SYS_fchmod | SYS_fchown | SYS_fsetxattr | SYS_fremovexattr | SYS_ioctl => {
            at(Labels, a, 0, true)
        }
        SYS_fchmodat | SYS_futimesat => at(Labels, a, b, true),
        SYS_setxattrat | SYS_removexattrat => at(Labels, a, b, follows(c)),
        SYS_fchmodat2 | SYS_utimensat => at(Labels, a, b, follows(d)),
        SYS_fchownat | SYS_file_setattr => at(Labels, a, b, follows(e)),
        _ => return Vec::new(),
    };
    vec![only]
}

impl Operand {
    /// A file that is named in another way than by a path argument, as a Unix socket is.
    pub(super) const BY_NAME: Self =
        Self { effect: Effect::Reads, folder: AT_FDCWD as u64, path: 0, follows: true };

    /// Whether it is an open file that no folder holds, such as a pipe or a `memfd`.
    pub(super) fn is_nameless(self, thread: Thread) -> bool {
        use std::os::unix::fs::MetadataExt;
        let link = thread.descriptor_path(self.folder as i32);
        (self.path == 0 || thread.read_bytes(self.path, 1) == [0])
            && (link.read_link().is_ok_and(|name| name.is_relative())
                || link.metadata().is_ok_and(|file| file.is_file() && file.nlink() == 0))
    }

    /// Its absolute path, with no symbolic link on the way. The file need not exist.
    pub(super) fn locate(self, thread: Thread, files: &Files) -> io::Result<PathBuf> {
        self.locate_named(thread, files, OsStr::from_bytes(&thread.read_string(self.path)).as_ref())
    }

    /// The same for `name` in the place of the call's path.
    pub(super) fn locate_named(
        self,
        thread: Thread,
        files: &Files,
        name: &Path,
    ) -> io::Result<PathBuf> {
        // The kernel would resolve absolute links and `/proc/self` as ours, so the path is walked here.
        let own = PathBuf::from(format!("/proc/{}", thread.id()));
        let root = fs::read_link(own.join("root"))?;
        let mut found = match self.folder as i32 {
            _ if name.is_absolute() => root.clone(),
            AT_FDCWD => fs::read_link(own.join("cwd"))?,
            descriptor => fs::read_link(thread.descriptor_path(descriptor))?,
        };
        let proc = files.root.outside("/proc".as_ref());
        let reversed = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut steps, mut links) = (reversed(name), 0);
        while let Some(step) = steps.pop() {
            match step.as_bytes() {
                b"/" | b"." => {}
                b".." => _ = found != root && found.pop(),
                b"self" | b"thread-self" if found == proc => found.clone_from(&own),
                _ => {
                    found.push(step);
                    let is_magic = found.starts_with(&own);
                    let link = if is_magic { found.clone() } else { below(&files.view, &found) };
                    let Ok(target) = fs::read_link(link) else { continue };
                    if steps.is_empty() && !self.follows {
                        break;
                    } else if links == MAX_LINKS {
                        return Err(io::Error::from_raw_os_error(ELOOP));
                    }
                    links += 1;
                    found.pop();
                    if target.is_absolute() {
                        found = if is_magic { "/".into() } else { root.clone() };
                    }
                    steps.extend(reversed(&target));
                }
            }
        }
        // The link of a pipe or a socket holds no path.
        found
            .is_absolute()
            .then(|| files.root.real(found))
            .ok_or(io::Error::from_raw_os_error(EBADF))
    }
}

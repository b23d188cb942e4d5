//! With namespaces: keeps the view from causing a plain run's crash, or says that it may have.
//!
//! Plain runs confirm findings, so whatever they meet only because they are contained must either
//! be corrected or be known. The monitor sees the calls that can tell the view from the real
//! machine. It has wrong answers corrected, and it notes a failure if the real files show that the
//! same call would have succeeded on them.

#![allow(non_upper_case_globals)]

use std::collections::HashMap;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use libc::*;
use nix::unistd::{AccessFlags, getegid, geteuid, getgroups};

use super::identity::{Identities, Identity, is_kernels, nearest_real};
use super::operands::{Effect, operands};
use super::restrict::{self, SeccompRules};
use super::{INPUT_FOLDER, Keeper, guard, refusals};
use crate::root::below;
use crate::{Call, Target, Thread};

const OUT_OF_ROOM: &str = "writing more than 1 GiB or 65,536 files";

/// The processor time that a stop at one call may cost the program, and that is not held against it.
const CALL_COST: Duration = Duration::from_micros(20);
/// A hang that makes such calls without end must still run out of time.
const MAX_EXCUSED_TIME: Duration = Duration::from_secs(2);

/// The calls that only ask about a file, and those that change one in a way that `Guard` has no list for.
#[rustfmt::skip]
const OTHER_CALLS: [i64; 18] = [
    SYS_open, SYS_openat, SYS_access, SYS_faccessat, SYS_faccessat2, SYS_stat, SYS_lstat, SYS_fstat,
    SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_getdents64, SYS_name_to_handle_at,
    SYS_fallocate, SYS_copy_file_range, SYS_ftruncate, SYS_getgroups,
];

/// A file that a call in progress names.
#[derive(Debug)]
struct NamedFile {
    path: PathBuf,
    effect: Effect,
    /// Its identity before a call that may change it.
    identity: Option<Identity>,
}

/// Watches one plain run.
#[derive(Debug)]
pub(crate) struct ViewMonitor {
    keeper: Arc<Keeper>,
    identities: Identities,
    calls: HashMap<Thread, Vec<NamedFile>>,
    /// The first thing that the program was kept from.
    denial: Option<&'static str>,
    /// The processor time that being watched may have cost the run.
    pub(crate) overhead: Duration,
}

impl ViewMonitor {
    pub(crate) fn new(keeper: Arc<Keeper>) -> Self {
        let identities = Identities::new(keeper.files.view.clone());
        Self { keeper, identities, calls: HashMap::new(), denial: None, overhead: Duration::ZERO }
    }

    /// Whether runs of `target` can be watched. A Windows program's files are opened by wineserver,
    /// which is not traced.
    pub(crate) fn suits(target: &Target) -> bool {
        target.platform.wine().is_none()
    }

    /// The calls that it must see.
    pub(super) fn rules() -> io::Result<SeccompRules> {
        let changes = [&guard::CHANGING[..], &guard::WRITING, &guard::NETWORK];
        let calls = changes.concat().into_iter().chain(OTHER_CALLS).chain(refusals::PRIVILEGED);
        let mut rules = restrict::always(calls);
        rules.insert(SYS_ioctl, guard::unusual_ioctl()?);
        Ok(rules)
    }

    pub(crate) fn denial(&self) -> Option<&'static str> {
        self.denial.or_else(|| self.keeper.is_view_full().then_some(OUT_OF_ROOM))
    }

    pub(crate) fn on_call(&mut self, thread: Thread, call: &Call) {
        self.overhead = (self.overhead + CALL_COST).min(MAX_EXCUSED_TIME);
        let mut files = Vec::new();
        for operand in operands(thread, call) {
            let Ok(path) = operand.locate(thread, &self.keeper.files) else { break };
            if operand.effect != Effect::Reads {
                // Writes are not seen. One that has found no room shows until something is removed.
                self.denial = self.denial();
                if operand.is_nameless(thread) {
                    break;
                }
            }
            let may_change = operand.effect != Effect::Reads || is_link(call);
            let identity = may_change.then(|| self.identities.of(&path)).flatten();
            files.push(NamedFile { path, effect: operand.effect, identity });
        }
        if let (SYS_copy_file_range, [from, to]) = (call.number, &files[..])
            && share_a_disk(&from.path, &to.path)
        {
            // A call that cannot be changed is made as it is.
            let _ = copy_with_sendfile(thread, call);
        }
        self.calls.insert(thread, files);
    }

    /// `has_input` says whether the program has come to its input.
    pub(crate) fn on_return(&mut self, thread: Thread, call: &Call, result: i64, has_input: bool) {
        let Some(files) = self.calls.remove(&thread) else { return };
        if call.number == SYS_copy_file_range {
            let _ = thread.set_arguments(call.arguments);
        }
        let errno = (-result).max(0) as i32;
        let denial = match usize::try_from(result) {
            Ok(result) => self.on_success(thread, call, result, &files),
            Err(_) => self.on_failure(thread, call, errno, &files),
        };
        // Programs try for privileges, peers and devices as they start, and go on without them.
        let denial = denial.filter(|&denial| has_input || denial != USING_A_SPECIAL_FILE);
        let privilege = || refusals::missing_privilege(thread, call, errno).filter(|_| has_input);
        let peer = || {
            refusals::missing_peer(thread, call, errno, &self.keeper.files).filter(|_| has_input)
        };
        self.denial = self.denial.or(denial).or_else(privilege).or_else(peer);
    }

    fn on_success(
        &mut self,
        thread: Thread,
        call: &Call,
        result: usize,
        files: &[NamedFile],
    ) -> Option<&'static str> {
        let has_other_names = |file: &NamedFile| {
            let real = self.identities.original(&file.path);
            real.is_some_and(|real| real.is_file() && real.nlink() > 1)
                && self.is_copied(&file.path)
        };
        // The overlay has copied the file, and its other names still lead to the original.
        let splits_links = files.iter().any(|file| {
            matches!(file.effect, Effect::Writes | Effect::Labels) && has_other_names(file)
        });
        match files {
            [] if call.number == SYS_getgroups && call.arguments[0] as i32 > 0 => {
                let groups = getgroups().ok().filter(|groups| groups.len() == result)?;
                let bytes: Vec<_> =
                    groups.iter().flat_map(|id| id.as_raw().to_le_bytes()).collect();
                let _ =
                    geteuid().is_root() || thread.write_bytes(call.arguments[1], &bytes).is_ok();
            }
            [file] if file.effect == Effect::Reads => {
                self.identities.correct(thread, call, result, &file.path);
            }
            [file] if file.effect == Effect::Names => self.identities.vacate(&file.path),
            [from, to] if to.effect == Effect::Names => {
                // After an exchange the source has the destination's file, and otherwise none.
                for (path, identity) in [(&to.path, from.identity), (&from.path, to.identity)] {
                    if is_link(call) && *path == from.path {
                        continue;
                    }
                    self.identities.vacate(path);
                    identity.into_iter().for_each(|known| self.identities.assign(path, known));
                }
            }
            _ => {}
        }
        splits_links.then_some("changing a file under all of its names")
    }

    /// Whether the view shows a copy of the real file at `path`, made since the file was last seen.
    fn is_copied(&self, path: &Path) -> bool {
        let changed = |file: Metadata| (file.ctime(), file.ctime_nsec(), file.nlink());
        let [real, shown] = [path, &below(&self.identities.view, path)].map(Path::symlink_metadata);
        real.map(changed).ok() != shown.map(changed).ok()
    }

    fn on_failure(
        &self,
        thread: Thread,
        call: &Call,
        errno: i32,
        files: &[NamedFile],
    ) -> Option<&'static str> {
        if files.iter().any(|file| is_kernels(&file.path)) {
            return (errno == EROFS && geteuid().is_root()).then_some("changing the system");
        }
        let is_allowed = || {
            let mut changed = files.iter().filter(|file| file.effect != Effect::Reads).peekable();
            changed.peek().is_some() && changed.all(|file| self.may_really_change(file, errno))
        };
        match (errno, files) {
            (EXDEV, [from, to]) if share_a_disk(&from.path, &to.path) => Some(match call.number {
                SYS_copy_file_range => "copying with copy_file_range",
                _ if is_link(call) => "linking a file",
                _ if below(&self.identities.view, &from.path).is_dir() => "renaming a folder",
                _ => "renaming a file",
            }),
            (EINVAL, [_]) if is_chown(call) => chown_to_unmapped_id(thread, call),
            (ENOSPC, [_, ..]) => Some(OUT_OF_ROOM),
            (ENOENT | ENXIO | EACCES, [file]) if self.is_hidden(&file.path) => {
                Some(USING_A_SPECIAL_FILE)
            }
            (EACCES | EPERM, _) if refusals::has_given_up_root(thread) => None,
            (EROFS | EOVERFLOW | EBUSY | EACCES | EPERM, _) if is_allowed() => {
                Some("writing a file")
            }
            (EOPNOTSUPP, [_]) if call.number != SYS_ioctl => Some("using a file system's feature"),
            _ => None,
        }
    }

    /// Whether the real files allow the change that has failed with `errno` in the view.
    fn may_really_change(&self, file: &NamedFile, errno: i32) -> bool {
        let may_write = |path: &Path| nix::unistd::access(path, AccessFlags::W_OK).is_ok();
        let is_in_open_folder = || file.path.parent().is_some_and(may_write);
        match (self.identities.original(&file.path), file.effect) {
            // The run has made it, so the modes that refuse it are its own.
            (None, _) if file.identity.is_some() && [EACCES, EPERM].contains(&errno) => false,
            (None, _) | (_, Effect::Names) => is_in_open_folder(),
            (Some(real), Effect::Labels) if real.uid() == geteuid().as_raw() => true,
            (Some(_), Effect::Labels) if errno == EPERM && !geteuid().is_root() => false,
            (Some(_), _) => may_write(&file.path),
        }
    }

    /// Whether `path` is a special file, or a folder of devices, that the view does not pass on.
    fn is_hidden(&self, path: &Path) -> bool {
        let Some(real) = self.identities.original(path) else { return false };
        let is_special = !(real.is_file() || real.is_dir() || real.is_symlink());
        match path.starts_with("/dev") && !path.starts_with("/dev/shm") {
            true => below(&self.identities.view, path).symlink_metadata().is_err(),
            false => is_special,
        }
    }
}

const USING_A_SPECIAL_FILE: &str = "using a device, pipe or socket of this machine's";

fn is_link(call: &Call) -> bool {
    [SYS_link, SYS_linkat].contains(&call.number)
}

fn is_chown(call: &Call) -> bool {
    [SYS_chown, SYS_lchown, SYS_fchown, SYS_fchownat].contains(&call.number)
}

/// Whether both would lie in one real file system. The input's file could lie in any.
fn share_a_disk(one: &Path, other: &Path) -> bool {
    let device = |path| nearest_real(path).map(|file| file.dev());
    one.starts_with(INPUT_FOLDER) || other.starts_with(INPUT_FOLDER) || device(one) == device(other)
}

/// `copy_file_range` fails between two of our mounts. `sendfile` does not, and does the same for
/// regular files unless the destination's offset is given.
fn copy_with_sendfile(thread: Thread, call: &Call) -> io::Result<()> {
    /// The most that either call moves at once.
    const MAX_TRANSFER: u64 = 0x7fff_f000;
    let [from, offset, to, 0, length, flags] = call.arguments else { return Ok(()) };
    let [source, sink] = [from, to].map(|descriptor| thread.descriptor_path(descriptor as i32));
    let is_in_memory = |link: &Path| {
        link.read_link().is_ok_and(|it| it.as_os_str().as_encoded_bytes().starts_with(b"/memfd:"))
    };
    let (from_file, to_file) = (source.metadata()?, sink.metadata()?);
    let is_needed =
        from_file.dev() != to_file.dev() && !is_in_memory(&source) && !is_in_memory(&sink);
    if flags as u32 != 0
        || thread.is_32_bit()
        || !from_file.is_file()
        || !to_file.is_file()
        || !is_needed
    {
        return Ok(());
    }
    let sendfile = user_regs_struct { orig_rax: SYS_sendfile as u64, ..thread.registers()? };
    thread.set_registers(&sendfile)?;
    // `sendfile` refuses a length that would take the offset out of range.
    thread.set_arguments([to, from, offset, length.min(MAX_TRANSFER), length, flags])
}

/// An ordinary user's namespace lacks all other ids. Outside it, they may give a file to any of
/// their groups, and the rest fails with `EPERM`.
fn chown_to_unmapped_id(thread: Thread, call: &Call) -> Option<&'static str> {
    let first = if call.number == SYS_fchownat { 2 } else { 1 };
    let [owner, group] = [first, first + 1].map(|index| call.arguments[index] as u32);
    let is_ours = |group| getgroups().is_ok_and(|ours| ours.contains(&group));
    let keeps_owner = [u32::MAX, geteuid().as_raw()].contains(&owner);
    if geteuid().is_root() || keeps_owner && [u32::MAX, getegid().as_raw()].contains(&group) {
        return None;
    } else if keeps_owner && is_ours(group.into()) {
        return Some("giving a file to another of your groups");
    }
    let _ = thread.skip_call(-i64::from(EPERM));
    None
}

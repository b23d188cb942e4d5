//! Gives the files of the copy-on-write view the device, inode number and owner of the real ones.
//!
//! An overlay reports one device for its folders and others for their files, makes up the folders'
//! inode numbers, and may renumber a file when it is first written. In a plain run, what `stat`,
//! `statfs` and `getdents64` answer is corrected before the program sees it.

#![allow(non_upper_case_globals)]

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use libc::*;
use nix::unistd::geteuid;

use super::view::UNMAPPED;
use crate::root::below;
use crate::{Call, Thread};

/// The inode number of the first file that a run makes. It fits in 32 bits, and few disks get there.
const FIRST_NEW_INODE: u64 = 0xf000_0000;

/// A device and an inode number.
pub(super) type Identity = (u64, u64);

/// The identities that one run has been told.
#[derive(Debug)]
pub(super) struct Identities {
    /// Where we reach the view's root.
    pub(super) view: PathBuf,
    /// By the identity in the view.
    told: HashMap<Identity, Identity>,
    /// The paths whose real file the run has removed, renamed or replaced.
    vacated: HashSet<PathBuf>,
}

impl Identities {
    pub(super) fn new(view: PathBuf) -> Self {
        Self { view, told: HashMap::new(), vacated: HashSet::new() }
    }

    /// The real file that the view shows at `path`, unless the run has made what is there.
    pub(super) fn original(&self, path: &Path) -> Option<Metadata> {
        let is_vacated = path.ancestors().any(|path| self.vacated.contains(path));
        path.symlink_metadata().ok().filter(|_| !is_vacated)
    }

    /// The identity that the file at `path` would have with no containment.
    pub(super) fn of(&mut self, path: &Path) -> Option<Identity> {
        if is_kernels(path) {
            return None;
        }
        let shown = identity(&below(&self.view, path).symlink_metadata().ok()?);
        let new = (nearest_real(path)?.dev(), FIRST_NEW_INODE + self.told.len() as u64);
        let real = self.original(path).as_ref().map_or(new, identity);
        Some(*self.told.entry(shown).or_insert(real))
    }

    /// Notes that the file at `path` is now the one that has `known` for its identity.
    pub(super) fn assign(&mut self, path: &Path, known: Identity) {
        if let Ok(shown) = below(&self.view, path).symlink_metadata() {
            self.told.insert(identity(&shown), known);
        }
    }

    /// Notes that whatever is at `path` from now on is not the real file.
    pub(super) fn vacate(&mut self, path: &Path) {
        self.vacated.insert(path.into());
    }

    /// Corrects the answer of `call`, which has returned `result` for the file at `path`.
    pub(super) fn correct(&mut self, thread: Thread, call: &Call, result: usize, path: &Path) {
        let [_, second, third, _, fifth, _] = call.arguments;
        let fields = if thread.is_32_bit() { &STAT_32 } else { &STAT };
        // An answer that cannot be read or written stays as it is.
        let _ = match call.number {
            _ if is_kernels(path) => None,
            SYS_stat | SYS_lstat | SYS_fstat => self.correct_stat(thread, second, fields, path),
            SYS_newfstatat => self.correct_stat(thread, third, fields, path),
            SYS_statx => self.correct_stat(thread, fifth, &STATX, path),
            SYS_statfs | SYS_fstatfs => {
                self.of(path).and_then(|_| correct_statfs(thread, second, path))
            }
            SYS_getdents64 => self.correct_entries(thread, second, result, path),
            _ => None,
        };
    }

    fn correct_stat(
        &mut self,
        thread: Thread,
        at: u64,
        fields: &Fields,
        path: &Path,
    ) -> Option<()> {
        let mut answer = thread.read_bytes(at, fields.length);
        if answer.len() < fields.length {
            return None;
        }
        let field = |offset: usize| answer[offset..].first_chunk().copied().map(u64::from_le_bytes);
        let device = match field(fields.device)? {
            halves if fields.splits_device => makedev(halves as u32, (halves >> 32) as u32),
            whole => whole,
        };
        let (shown, ids) = ((device, field(fields.inode)?), field(fields.owner)?);
        let (owner, group) = (ids as u32, (ids >> 32) as u32);
        // The file may be open and removed, so it is looked up by what the kernel has answered.
        self.of(path);
        let (device, inode) = *self.told.get(&shown)?;
        let halves = u64::from(major(device)) | u64::from(minor(device)) << 32;
        let mut put = |offset, bytes: &[u8]| answer[offset..][..bytes.len()].copy_from_slice(bytes);
        put(fields.device, &if fields.splits_device { halves } else { device }.to_le_bytes());
        put(fields.inode, &inode.to_le_bytes());
        fields.short_inode.into_iter().for_each(|at| put(at, &(inode as u32).to_le_bytes()));
        // An ordinary user's namespace has no id but their own, and they cannot give a file away.
        if let Some(real) = self.original(path).filter(|_| !geteuid().is_root()) {
            let is_stand_in = owner != real.uid() || group == UNMAPPED;
            put(fields.owner, &real.uid().to_le_bytes());
            put(fields.owner + 4, &if is_stand_in { real.gid() } else { group }.to_le_bytes());
        }
        thread.write_bytes(at, &answer).ok()
    }

    /// Each entry is an inode number, an offset, its own length, a type and a name.
    fn correct_entries(&mut self, thread: Thread, at: u64, size: usize, path: &Path) -> Option<()> {
        const LENGTH: usize = 16;
        const NAME: usize = 19;
        let mut answer = thread.read_bytes(at, size);
        let mut rest = &mut answer[..];
        while let Some(&length) = rest.get(LENGTH..).and_then(<[u8]>::first_chunk) {
            let entry = rest.split_off_mut(..usize::from(u16::from_le_bytes(length)))?;
            let file = match entry.get(NAME..)?.split(|&byte| byte == 0).next()? {
                b"." => path.to_owned(),
                b".." => path.parent().unwrap_or(path).to_owned(),
                name => path.join(OsStr::from_bytes(name)),
            };
            if let Some((_, inode)) = self.of(&file) {
                entry[..8].copy_from_slice(&inode.to_le_bytes());
            }
        }
        thread.write_bytes(at, &answer).ok()
    }
}

/// Where the fields lie in an answer to `stat`, in bytes.
struct Fields {
    /// As far as those fields go.
    length: usize,
    device: usize,
    /// Whether the device is given as its major and its minor number.
    splits_device: bool,
    inode: usize,
    /// A second copy of the inode number, of 32 bits.
    short_inode: Option<usize>,
    /// The group follows it.
    owner: usize,
}

const STAT: Fields =
    Fields { length: 40, device: 0, splits_device: false, inode: 8, short_inode: None, owner: 28 };
const STAT_32: Fields = Fields { length: 96, inode: 88, short_inode: Some(12), owner: 24, ..STAT };
const STATX: Fields =
    Fields { length: 144, device: 136, splits_device: true, inode: 32, owner: 20, ..STAT };

/// Gives the type, the size and the room of the real file system.
fn correct_statfs(thread: Thread, at: u64, path: &Path) -> Option<()> {
    let real = path.ancestors().find_map(|path| nix::sys::statfs::statfs(path).ok())?;
    let words = [
        real.filesystem_type().0 as u64,
        real.block_size() as u64,
        real.blocks(),
        real.blocks_free(),
        real.blocks_available(),
        real.files(),
        real.files_free(),
    ];
    thread.write_bytes(at, words.map(u64::to_le_bytes).as_flattened()).ok()
}

fn identity(file: &Metadata) -> Identity {
    (file.dev(), file.ino())
}

/// The real file at `path` or, if there is none, the last real folder on the way there.
pub(super) fn nearest_real(path: &Path) -> Option<Metadata> {
    path.ancestors().find_map(|path| path.symlink_metadata().ok())
}

/// Whether `path` lies in a file system that describes the program's own namespaces.
pub(super) fn is_kernels(path: &Path) -> bool {
    path.starts_with("/proc") || path.starts_with("/dev/pts")
}

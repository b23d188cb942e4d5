//! A copy-on-write view of all files at their usual paths.
//!
//! Without privileges, an overlay cannot cover a folder that has mounts below it. Such folders, the
//! root first, are rebuilt in a tmpfs, and each of their entries is mounted on its own.
//!
//! For a program with a root of its own, the view has only that folder, at its usual path. Links lead from
//! the top to the `/dev` and the others that are provided in there.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use nix::NixPath;
use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access, chdir, getegid, geteuid, pivot_root};

use super::during;
use super::scratch::{MAX_FILES, MAX_WRITTEN_BYTES, remove};
use crate::Target;
use crate::root::{PROVIDED, below};

/// Where the input file lies in the view.
pub(crate) const INPUT_FOLDER: &str = "/inscio-input";

/// A folder with more entries than this is shown read-only rather than rebuilt.
const MAX_REBUILT_ENTRIES: usize = 2000;

/// The only devices shown: root could otherwise write to a disk.
const SHOWN_DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];

/// The id that an owner from outside our namespace shows as. It is also that of `nobody`.
pub(super) const UNMAPPED: u32 = 65534;

const NONE: Option<&str> = None;

#[derive(Clone, Copy, PartialEq, Eq)]
enum MountKind {
    Overlay,
    ReadOnly,
    Writable,
}

/// A mount in the view.
struct Layer {
    path: PathBuf,
    kind: MountKind,
}

/// The view, which the calling process has as its root.
///
/// The process's working folder is the one that `/proc` is mounted over, so only it can reach what
/// lies there: `real`, the true root, and `changes`, with the overlays' upper folders.
#[derive(Default)]
pub(super) struct View {
    /// A layer comes after those that it is mounted on.
    layers: Vec<Layer>,
    /// What is ours in the program's root, whatever the real folders have there.
    own: Vec<PathBuf>,
    /// The rebuilt folders' entries, with the target of each that is a link.
    rebuilt: BTreeMap<PathBuf, BTreeMap<OsString, Option<PathBuf>>>,
}

impl View {
    pub(super) fn build(likely_written: &[PathBuf], target: &Target) -> io::Result<Self> {
        let mounts = mount_points()?;
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)
            .map_err(during("make mounts private"))?;
        let room = format!("size={MAX_WRITTEN_BYTES},nr_inodes={MAX_FILES},mode=755");
        mount_new("inscio", "tmpfs", "/proc", &room).map_err(during("mount a tmpfs"))?;
        fs::create_dir_all("/proc/proc/real")?;
        pivot_root("/proc", "/proc/proc/real").map_err(during("change the root"))?;
        chdir("/proc")?;
        mount_proc()?;

        let root = &target.root;
        let top = root.outside("/".as_ref());
        let [proc, sys, dev, inputs] = PROVIDED.map(|path| root.outside(path.as_ref()));
        let mut view = Self {
            own: vec![proc.clone(), sys.clone(), dev.clone(), inputs.clone()],
            ..Self::default()
        };
        view.own.extend(target.input_path.iter().map(|path| root.outside(path.as_ref())));
        for folder in [&proc, &sys, &inputs] {
            fs::create_dir_all(folder)?;
        }
        if root.folder().is_some() {
            bind("/proc".as_ref(), &proc)?;
            // That of /proc is there already, as is one that holds the root.
            for path in PROVIDED {
                let _ = symlink(below(".".as_ref(), &root.outside(path.as_ref())), path);
            }
        }
        // What cannot even be bound is closed to the user anyway.
        let _ = bind_read_only(&real("/sys".as_ref()), &sys);
        view.rebuild(&top, &mounts).map_err(during(format!("show {}", top.display())))?;
        view.add_devices(&dev, &mounts)?;
        let has_overlay = view.layers.iter().any(|layer| layer.kind == MountKind::Overlay);
        if !has_overlay && root.folder().is_none() {
            return Err(io::Error::other("this kernel lets no ordinary user mount an overlay"));
        }
        for folder in likely_written {
            view.make_writable(folder);
        }
        for path in &target.writable {
            view.allow(path)?;
        }
        for folder in [dev.join("shm"), dev, inputs] {
            view.rebuilt.insert(folder, BTreeMap::new());
        }
        for (folder, entries) in &mut view.rebuilt {
            for entry in folder.read_dir()? {
                let entry = entry?;
                entries.insert(entry.file_name(), fs::read_link(entry.path()).ok());
            }
        }
        Ok(view)
    }

    /// Throws away all that was written. No process may be using the view.
    pub(super) fn reset(&mut self) -> io::Result<()> {
        let mut remounted: Vec<&Path> = Vec::new();
        for (index, layer) in self.layers.iter().enumerate() {
            let upper = changes(index).join("upper");
            let lost_its_base = remounted.iter().any(|base| layer.path.starts_with(base));
            if !lost_its_base {
                if layer.kind != MountKind::Overlay || upper.read_dir()?.next().is_none() {
                    continue;
                }
                // The last to go is the layer itself, after any that cover it.
                while umount2(&layer.path, MntFlags::MNT_DETACH).is_ok() {}
            }
            layer.mount(index)?;
            remounted.push(&layer.path);
        }
        for (folder, entries) in &self.rebuilt {
            if self.layers.iter().any(|layer| folder.starts_with(&layer.path)) {
                continue;
            }
            for entry in folder.read_dir()? {
                let entry = entry?;
                if entries.get(&entry.file_name()) != Some(&fs::read_link(entry.path()).ok()) {
                    remove(&entry.path())?;
                }
            }
            for (name, target) in entries {
                if let Some(target) = target.as_ref().filter(|_| !folder.join(name).is_symlink()) {
                    symlink(target, folder.join(name))?;
                }
            }
        }
        Ok(())
    }

    /// Shows the folder `path`, for which an empty one stands ready.
    fn show(&mut self, path: &Path, mounts: &[PathBuf]) {
        let shown = if mounts.iter().any(|mount| mount != path && mount.starts_with(path)) {
            self.rebuild(path, mounts).is_ok()
        } else {
            statvfs(&real(path)).is_ok_and(|usage| !usage.flags().contains(FsFlags::ST_RDONLY))
                && self.add(path, MountKind::Overlay).is_ok()
        };
        if !shown {
            // What cannot even be bound is closed to the user anyway.
            let _ = self.add(path, MountKind::ReadOnly);
        }
    }

    fn rebuild(&mut self, folder: &Path, mounts: &[PathBuf]) -> io::Result<()> {
        let entries: Vec<_> = real(folder).read_dir()?.flatten().collect();
        if entries.len() > MAX_REBUILT_ENTRIES {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        for entry in entries {
            let (path, kind) = (folder.join(entry.file_name()), entry.file_type());
            // An entry may vanish meanwhile. Sockets and pipes lead to the user's other programs.
            match kind {
                _ if self.own.contains(&path) => {}
                Ok(kind) if kind.is_dir() => {
                    fs::create_dir(&path)?;
                    self.show(&path, mounts);
                }
                Ok(kind) if kind.is_symlink() => {
                    let _ = fs::read_link(entry.path()).and_then(|target| symlink(target, &path));
                }
                Ok(_) if entry.path().is_file() => {
                    File::create(&path)?;
                    let _ = self.add(&path, MountKind::ReadOnly);
                }
                _ => {}
            }
        }
        self.rebuilt.insert(folder.into(), BTreeMap::new());
        imitate(&real(folder), folder)
    }

    fn add_devices(&mut self, dev: &Path, mounts: &[PathBuf]) -> io::Result<()> {
        fs::create_dir_all(dev.join("pts"))?;
        let devices = SHOWN_DEVICES.map(|name| (real("/dev".as_ref()).join(name), dev.join(name)));
        for (device, place) in devices.iter().filter(|(device, _)| device.exists()) {
            File::create(place)?;
            bind(device, place)?;
            // The device still takes writes, but its file cannot be given another mode or owner.
            restrict(place, libc::MOUNT_ATTR_RDONLY)?;
        }
        for (descriptor, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
            symlink(format!("/proc/self/fd/{descriptor}"), dev.join(name))?;
        }
        symlink("/proc/self/fd", dev.join("fd"))?;
        symlink("pts/ptmx", dev.join("ptmx"))?;
        let _ = mount_new("devpts", "devpts", dev.join("pts"), "ptmxmode=666");
        fs::create_dir(dev.join("shm"))?;
        self.show(&dev.join("shm"), mounts);
        Ok(())
    }

    /// An overlay cannot copy a folder whose owner has no id in our namespace, so nothing below one
    /// can be written. This starts another overlay at the last such folder on the way to `folder`.
    fn make_writable(&mut self, folder: &Path) {
        let Some(base) = self.layers.iter().rfind(|layer| folder.starts_with(&layer.path)) else {
            return;
        };
        let is_foreign = |path: &&Path| {
            let ours = (geteuid().as_raw(), getegid().as_raw());
            let is_ours = |owner: (u32, u32)| owner == ours && owner.0 != UNMAPPED;
            !geteuid().is_root()
                && real(path).metadata().is_ok_and(|found| !is_ours((found.uid(), found.gid())))
        };
        let start = match base.kind {
            MountKind::Overlay => {
                folder.ancestors().take_while(|path| *path != base.path).find(is_foreign)
            }
            _ => Some(folder),
        };
        if let Some(start) = start.filter(|_| access(&real(folder), AccessFlags::W_OK).is_ok()) {
            let _ = self.add(start, MountKind::Overlay);
        }
    }

    /// Lets writes to `path` through to the real files.
    fn allow(&mut self, path: &Path) -> io::Result<()> {
        if path != Path::new("/") {
            return self.add(path, MountKind::Writable);
        }
        // A mount over the root would not be seen.
        let shown: Vec<_> = self.layers.iter().map(|layer| layer.path.clone()).collect();
        shown.iter().try_for_each(|path| self.add(path, MountKind::Writable))
    }

    fn add(&mut self, path: &Path, kind: MountKind) -> io::Result<()> {
        let layer = Layer { path: path.into(), kind };
        layer.mount(self.layers.len()).map_err(during(format!("mount {}", path.display())))?;
        self.layers.push(layer);
        Ok(())
    }
}

impl Layer {
    fn mount(&self, index: usize) -> io::Result<()> {
        let source = real(&self.path);
        match self.kind {
            MountKind::Writable => bind(&source, &self.path),
            MountKind::ReadOnly => bind_read_only(&source, &self.path),
            MountKind::Overlay => {
                let changes = changes(index);
                let (upper, work) = (changes.join("upper"), changes.join("work"));
                let _ = remove(&changes);
                fs::create_dir_all(&upper)?;
                fs::create_dir(&work)?;
                imitate(&source, &upper)?;
                // Named by descriptor, since a path may hold commas and colons.
                let lower = File::options().read(true).custom_flags(libc::O_PATH).open(&source)?;
                let options = format!(
                    "userxattr,lowerdir=/proc/self/fd/{},upperdir={},workdir={}",
                    lower.as_raw_fd(),
                    upper.display(),
                    work.display()
                );
                mount_new("inscio", "overlay", &self.path, &options)
            }
        }
    }
}

/// The true file at the absolute `path`.
fn real(path: &Path) -> PathBuf {
    below("real".as_ref(), path)
}

fn changes(layer: usize) -> PathBuf {
    format!("changes/{layer}").into()
}

/// Gives `copy` the owner and mode of `original` or, failing that, the rights that we have on it.
fn imitate(original: &Path, copy: &Path) -> io::Result<()> {
    let metadata = original.metadata()?;
    let mut mode = metadata.mode();
    if chown(copy, Some(metadata.uid()), Some(metadata.gid())).is_err() || !geteuid().is_root() {
        mode = mode & !0o200 | if access(original, AccessFlags::W_OK).is_ok() { 0o200 } else { 0 };
    }
    fs::set_permissions(copy, Permissions::from_mode(mode))
}

fn mount_proc() -> io::Result<()> {
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    if mount(Some("proc"), "/proc", Some("proc"), flags, NONE).is_err() {
        // A container that hides parts of its /proc allows no new one.
        bind(Path::new("real/proc"), Path::new("/proc")).map_err(during("mount /proc"))?;
    }
    let settings = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"].map(Path::new);
    settings.iter().filter(|path| path.exists()).try_for_each(|path| bind_read_only(path, path))
}

/// Mounts a new file system of this `kind`, which the mount table shows under `name`.
fn mount_new(name: &str, kind: &str, path: impl AsRef<Path>, options: &str) -> io::Result<()> {
    Ok(mount(Some(name), path.as_ref(), Some(kind), MsFlags::empty(), Some(options))?)
}

fn bind(source: &Path, path: &Path) -> io::Result<()> {
    Ok(mount(Some(source), path, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
}

fn bind_read_only(source: &Path, path: &Path) -> io::Result<()> {
    bind(source, path)?;
    restrict(path, libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV).inspect_err(|_| {
        let _ = umount2(path, MntFlags::MNT_DETACH);
    })
}

/// Sets `attributes` on the mount at `path` and on those below it.
fn restrict(path: &Path, attributes: u64) -> io::Result<()> {
    let change =
        libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (folder, flags, size) = (libc::AT_FDCWD, libc::AT_RECURSIVE, size_of_val(&change));
    // SAFETY: the kernel reads a C string and a `mount_attr` of the size given.
    let result = path.with_nix_path(|path| unsafe {
        libc::syscall(libc::SYS_mount_setattr, folder, path.as_ptr(), flags, &change, size)
    })?;
    Errno::result(result).map(drop).map_err(during("make a mount read-only"))
}

fn mount_points() -> io::Result<Vec<PathBuf>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let fields = table.split_str("\n").filter_map(|line| line.split_str(" ").nth(4));
    Ok(fields.map(unescape).collect())
}

/// Undoes the octal escapes of the mount table.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    loop {
        let (byte, rest) = match field {
            [b'\\', a, b, c, rest @ ..] => ((a & 3) << 6 | (b & 7) << 3 | c & 7, rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(path).into(),
        };
        path.push(byte);
        field = rest;
    }
}

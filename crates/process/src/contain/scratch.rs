//! Measuring and clearing what runs leave behind: files, and System V objects.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::sys::statfs::fstatfs;

use crate::files::size_on_disk;

/// Room for all that one run writes, in bytes and in files.
pub(super) const MAX_WRITTEN_BYTES: u64 = 1 << 30;
pub(super) const MAX_FILES: u64 = 64 << 10;

/// What a file costs though it is empty.
const FILE_COST: u64 = 4096;

/// The bytes that the files in and below `folder` take; `None` if there is no room for them.
pub(super) fn size(folder: &Path) -> Option<u64> {
    let (mut folders, mut bytes, mut files) = (vec![folder.to_owned()], 0, 0);
    while let Some(folder) = folders.pop() {
        let entries = match fs::read_dir(folder) {
            // Folders within folders, deeper than a path can name.
            Err(error) if error.kind() == io::ErrorKind::InvalidFilename => return None,
            entries => entries.into_iter().flatten().flatten(),
        };
        for (entry, file) in entries.filter_map(|it| Some((it.path(), it.metadata().ok()?))) {
            folders.extend(file.is_dir().then_some(entry));
            bytes += size_on_disk(file).max(FILE_COST);
            files += 1;
            if bytes > MAX_WRITTEN_BYTES || files > MAX_FILES {
                return None;
            }
        }
    }
    Some(bytes)
}

/// The bytes that the files take in the view whose root this is.
pub(super) fn size_of_view(root: &File) -> u64 {
    fstatfs(root).map_or(0, |usage| {
        let bytes = (usage.blocks() - usage.blocks_free()) * usage.block_size() as u64;
        bytes + (usage.files() - usage.files_free()) * FILE_COST
    })
}

/// Removes a file, or a folder with all that it holds, whatever their modes and however deep.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    // This fails for a folder of someone else's, which may be open to us as it is.
    let open_up = |folder: &Path| _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
    open_up(path);
    let mut free_names = (0_u64..).map(|number| path.join(number.to_string()));
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir()?.collect::<io::Result<Vec<_>>>()? {
            let mut inner = entry.path();
            if !entry.file_type()?.is_dir() {
                fs::remove_file(inner)?;
                continue;
            }
            open_up(&inner);
            // It moves to the top, so that neither paths nor open descriptors grow with the depth.
            if folder != path {
                let top = free_names.find(|name| !name.exists()).ok_or(io::ErrorKind::NotFound)?;
                fs::rename(std::mem::replace(&mut inner, top.clone()), top)?;
            }
            folders.push(inner);
        }
        if folder != path {
            fs::remove_dir(folder)?;
        }
    }
    fs::remove_dir(path)
}

/// Removes all System V objects, which outlive their processes. Only for a keeper that has an IPC
/// namespace of its own.
pub(super) fn remove_ipc_objects() {
    let ids = |table: &str| -> Vec<i32> {
        let text = fs::read_to_string(format!("/proc/sysvipc/{table}")).unwrap_or_default();
        text.lines().filter_map(|row| row.split_whitespace().nth(1)?.parse().ok()).collect()
    };
    let (remove, no_data) = (libc::IPC_RMID, std::ptr::null_mut::<u8>());
    // SAFETY: to remove an object, none of these reads or writes through a pointer.
    unsafe {
        ids("shm").into_iter().for_each(|id| _ = libc::shmctl(id, remove, no_data.cast()));
        ids("msg").into_iter().for_each(|id| _ = libc::msgctl(id, remove, no_data.cast()));
        ids("sem").into_iter().for_each(|id| _ = libc::semctl(id, 0, remove));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folders_deeper_than_any_path_have_no_room_and_are_removed() {
        let root = tempfile::tempdir().unwrap();
        let (nest, outer) = (root.path().join("0"), root.path().join("outer"));
        fs::create_dir(&nest).unwrap();
        fs::write(nest.join("file"), "x").unwrap();
        assert!(size(root.path()).is_some_and(|bytes| bytes >= 2 * FILE_COST));
        for _ in 0..3000 {
            fs::create_dir(&outer).unwrap();
            fs::rename(&nest, outer.join("0")).unwrap();
            fs::rename(&outer, &nest).unwrap();
        }
        assert_eq!(size(root.path()), None);
        remove(&nest).unwrap();
        assert_eq!(size(root.path()), Some(0));
    }
}

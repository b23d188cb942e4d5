//! Writing a file that the user has named, so that a failure leaves the earlier one as it was.

use std::fs::File;
use std::io::ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::fcntl::{FallocateFlags, fallocate};

/// The names under which a process finds its own descriptors, such as a redirected standard output.
const DESCRIPTORS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];

/// Puts `contents` at `path`, whole or not at all. A file that is there keeps its mode, owner and
/// links; a device or a pipe is written to.
pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    let is_special = path.metadata().is_ok_and(|file| !file.is_file());
    let is_dangling = path.is_symlink() && !path.exists();
    if is_special || is_dangling || DESCRIPTORS.iter().any(|name| path.starts_with(name)) {
        return std::fs::write(path, contents);
    }
    let old = match File::options().write(true).open(path) {
        Err(error) if error.kind() == NotFound => return replace(path, contents, None),
        opened => opened?,
    };
    if old.metadata()?.nlink() > 1 {
        return write_in_place(old, contents);
    }
    // Its folder is closed to us, it is someone else's, or it is mounted into a container.
    let refusals = [PermissionDenied, ReadOnlyFilesystem, ResourceBusy];
    match replace(&path.canonicalize()?, contents, Some(&old)) {
        Err(error) if refusals.contains(&error.kind()) => write_in_place(old, contents),
        result => result,
    }
}

/// Like [`write`], with an error that names the file and gives `advice`.
pub fn with_advice(path: &Path, contents: &[u8], advice: &str) -> anyhow::Result<()> {
    let name = path.display();
    write(path, contents).map_err(|cause| anyhow::anyhow!("cannot write {name}: {cause}\n{advice}"))
}

/// Writes a draft beside `path`, and gives it that name once it is on the disk.
fn replace(path: &Path, contents: &[u8], old: Option<&File>) -> io::Result<()> {
    let draft = inscio_folder::draft_file(path.parent().unwrap_or(path))?;
    let mut file = draft.as_file();
    if let Some(old) = old.map(File::metadata).transpose()? {
        std::os::unix::fs::fchown(file, Some(old.uid()), Some(old.gid()))?;
        file.set_permissions(old.permissions())?;
    }
    file.write_all(contents)?;
    file.sync_all()?;
    draft.persist(path)?;
    Ok(())
}

/// Takes the room first, so that a full disk shows before any byte has changed.
fn write_in_place(mut file: File, contents: &[u8]) -> io::Result<()> {
    let length = contents.len() as u64;
    if length > nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_FSIZE)?.0 {
        return Err(nix::Error::EFBIG.into());
    }
    match fallocate(&file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, length.max(1) as i64) {
        Ok(()) | Err(nix::Error::EOPNOTSUPP) => {}
        Err(errno) => return Err(errno.into()),
    }
    file.write_all(contents)?;
    file.set_len(length)
}

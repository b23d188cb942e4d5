//! Looks for a program in the folders of `PATH`, as a shell does.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use crate::Root;
use crate::error::ProgramProblem;

pub(crate) fn search(name: &OsStr, root: &Root) -> Result<PathBuf, ProgramProblem> {
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let files: Vec<_> = std::env::split_paths(&folders)
        .map(|folder| folder.join(name))
        .filter_map(
            |path| if root.folder().is_some() { root.resolve(&path).ok() } else { Some(path) },
        )
        .filter(|path| path.is_file())
        .collect();
    let found =
        files.iter().find(|path| access(*path, AccessFlags::X_OK).is_ok()).or(files.first());
    found.cloned().ok_or_else(|| {
        let advice = if root.folder().is_some() {
            "Give the path that it has within --root"
        } else if Path::new(name).is_file() {
            "To run the file in this folder, put ./ before its name"
        } else {
            "Check the spelling, or give the program's path"
        };
        ("was not found on PATH".into(), advice)
    })
}

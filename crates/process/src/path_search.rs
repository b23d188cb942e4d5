//! Looks for a program in the folders of `PATH`, as a shell does.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use crate::error::ProgramProblem;

pub(crate) fn search(name: &OsStr) -> Result<PathBuf, ProgramProblem> {
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let files: Vec<_> = std::env::split_paths(&folders)
        .map(|folder| folder.join(name))
        .filter(|path| path.is_file())
        .collect();
    let found =
        files.iter().find(|path| access(*path, AccessFlags::X_OK).is_ok()).or(files.first());
    found.cloned().ok_or_else(|| {
        let advice = if Path::new(name).is_file() {
            "To run the file in this folder, put ./ before its name"
        } else {
            "Check the spelling, or give the program's path"
        };
        ("was not found on PATH".into(), advice)
    })
}

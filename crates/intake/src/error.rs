//! Why a program or a sample cannot be used.

use std::io;
use std::path::PathBuf;

use crate::capture::Problem;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the capture {} {problem}", path.display())]
    Capture { path: PathBuf, problem: Problem },
    #[error("the program waits on no socket named {wanted}\n  Give --socket one of: {known}")]
    NoSuchSocket { wanted: String, known: String },
    #[error(transparent)]
    Process(#[from] inscio_process::Error),
    #[error(transparent)]
    Engine(#[from] inscio_engine::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

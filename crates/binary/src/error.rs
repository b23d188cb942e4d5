//! Why a file could not be analysed, or a function not found.

use std::io;
use std::path::PathBuf;

/// An error, worded as what happened and what to do next.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields are")]
pub enum Error {
    /// The file could not be read.
    #[error("cannot read {path:?}: {cause}\n  Check the path and its permissions.")]
    Read { path: PathBuf, cause: io::Error },
    /// The file is not an x86 program or library, or too little of it is left.
    #[error("{path:?} {problem}\n  {advice}")]
    Unusable { path: PathBuf, problem: String, advice: &'static str },
    /// No single function has this name or address.
    #[error("{problem}\n  {advice}")]
    Function { problem: String, advice: String },
    /// A weights file is wrong.
    #[error("{path:?}, line {line}: {problem}\n  {advice}")]
    Weights { path: PathBuf, line: usize, problem: String, advice: String },
}

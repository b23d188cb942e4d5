//! Where inscio keeps what it has derived from a program: its analysis, and Wine's prefix.

use std::path::PathBuf;

/// inscio's folder in the user's cache; `None` if the environment names no cache.
#[doc(hidden)]
pub fn cache_folder() -> Option<PathBuf> {
    let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")))?;
    Some(cache.join("inscio"))
}

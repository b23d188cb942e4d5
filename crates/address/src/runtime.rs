//! The libraries that nearly every program brings along, known by their names.
//!
//! A bug often shows in one of them, as when `memcpy` is given a bad pointer, but it seldom lies
//! there. So a crash is named after the program's *own frames*, which are those outside all of these
//! libraries. The ids of saved findings therefore depend on this list.

use crate::Location;

/// What a runtime library is part of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Runtime {
    /// The C library and the dynamic loader of Linux, which are not worth fuzzing.
    Linux,
    /// The bottom of Windows, and the compilers' libraries there. These are not fuzzed either.
    Windows,
    /// What a compiler adds on Linux. It is fuzzed, and passed over only in stacks.
    Compiler,
}

/// How each library's name starts. The first match counts.
const LIBRARIES: [(&str, Runtime); 25] = [
    ("libc.so", Runtime::Linux),
    ("libc-2.", Runtime::Linux),
    ("ld-linux", Runtime::Linux),
    ("ld-2.", Runtime::Linux),
    ("ld-musl", Runtime::Linux),
    ("libpthread.so", Runtime::Linux),
    ("libpthread-2.", Runtime::Linux),
    ("libpthread", Runtime::Compiler),
    ("libstdc++", Runtime::Compiler),
    ("libc++", Runtime::Compiler),
    ("libgcc_s", Runtime::Compiler),
    ("libunwind", Runtime::Compiler),
    ("libasan", Runtime::Compiler),
    ("libubsan", Runtime::Compiler),
    ("libclang_rt", Runtime::Compiler),
    ("libstd-", Runtime::Compiler),
    ("ntdll.", Runtime::Windows),
    ("kernel32.", Runtime::Windows),
    ("kernelbase.", Runtime::Windows),
    ("msvcr", Runtime::Windows),
    ("msvcp", Runtime::Windows),
    ("ucrtbase", Runtime::Windows),
    ("vcruntime", Runtime::Windows),
    ("api-ms-win-", Runtime::Windows),
    ("libwinpthread", Runtime::Windows),
];

impl Runtime {
    /// What the module called `name` is part of. Case does not matter on Windows.
    pub(crate) fn of(name: &str) -> Option<Self> {
        LIBRARIES.iter().find_map(|&(prefix, runtime)| {
            let start = name.as_bytes().get(..prefix.len())?;
            let is_match = match runtime {
                Self::Windows => start.eq_ignore_ascii_case(prefix.as_bytes()),
                _ => start == prefix.as_bytes(),
            };
            is_match.then_some(runtime)
        })
    }
}

/// Whether `name` is that of a library at the bottom of Windows, or of a compiler's runtime there.
pub fn is_windows_runtime(name: &str) -> bool {
    Runtime::of(name) == Some(Runtime::Windows)
}

/// The frames of `stack` that lie outside the runtime libraries.
#[doc(hidden)]
pub fn own_frames(stack: &[Location]) -> impl Iterator<Item = &Location> {
    stack.iter().filter(|frame| Runtime::of(&frame.module).is_none())
}

/// The innermost of those, or the innermost frame of a stack that has none.
#[doc(hidden)]
pub fn own_frame(stack: &[Location]) -> Option<&Location> {
    own_frames(stack).next().or(stack.first())
}

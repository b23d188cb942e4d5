//! The libraries that nearly every program brings along, known by their names.
//!
//! A bug often shows in one of them, as when `memcpy` is given a bad pointer, but it seldom lies
//! there. So a crash is named after the program's *own frames*, which are those outside all of these
//! libraries. The ids of saved findings therefore depend on these lists.

use crate::Location;

/// How the names of Linux's C library and dynamic loader start. They are not worth fuzzing.
const LINUX: [&str; 7] =
    ["libc.so", "libc-2.", "ld-linux", "ld-2.", "ld-musl", "libpthread.so", "libpthread-2."];

/// The same for the bottom of Windows, and the compilers' libraries there.
const WINDOWS: [&str; 9] = [
    "ntdll.",
    "kernel32.",
    "kernelbase.",
    "msvcr",
    "msvcp",
    "ucrtbase",
    "vcruntime",
    "api-ms-win-",
    "libwinpthread",
];

/// What a compiler adds on Linux. It is fuzzed, and passed over only in stacks.
const COMPILER: [&str; 9] = [
    "libpthread",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libunwind",
    "libasan",
    "libubsan",
    "libclang_rt",
    "libstd-",
];

pub(crate) fn is_linux_runtime(name: &str) -> bool {
    LINUX.iter().any(|start| name.starts_with(start))
}

/// Whether `name` is that of a library at the bottom of Windows, or of a compiler's runtime there.
pub fn is_windows_runtime(name: &str) -> bool {
    WINDOWS
        .iter()
        .any(|start| name.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start)))
}

fn is_runtime(name: &str) -> bool {
    LINUX.iter().chain(&COMPILER).any(|start| name.starts_with(start)) || is_windows_runtime(name)
}

/// The frames of `stack` that lie outside the runtime libraries.
#[doc(hidden)]
pub fn own_frames(stack: &[Location]) -> impl Iterator<Item = &Location> {
    stack.iter().filter(|frame| !is_runtime(&frame.module))
}

/// The innermost of those, or the innermost frame of a stack that has none.
#[doc(hidden)]
pub fn own_frame(stack: &[Location]) -> Option<&Location> {
    own_frames(stack).next().or(stack.first())
}

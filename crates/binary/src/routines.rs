//! What well-known library routines do, by name.

use std::sync::LazyLock;

use rustc_hash::FxHashSet;

/// Whether the library routine of this name never returns to its caller.
pub(crate) fn never_returns(name: &[u8]) -> bool {
    const NAMES: &str = "abort exit _exit _Exit quick_exit thrd_exit pthread_exit err errx verr \
        verrx __assert __assert_fail __assert_perror_fail __stack_chk_fail __chk_fail \
        __fortify_fail __libc_start_main __libc_fatal __pthread_unwind_next __cxa_bad_cast \
        __cxa_bad_typeid __cxa_call_unexpected __cxa_pure_virtual _ZSt9terminatev \
        __cxa_throw_bad_array_new_length ExitProcess ExitThread FreeLibraryAndExitThread \
        _amsg_exit _CxxThrowException _invalid_parameter_noinfo_noreturn _invoke_watson";
    static SET: LazyLock<FxHashSet<&[u8]>> =
        LazyLock::new(|| NAMES.split(' ').map(str::as_bytes).collect());
    // libstdc++'s `std::__throw_…`: "_ZSt", a length of up to two digits, then the name.
    let throws = name.starts_with(b"_ZSt") && name.windows(8).take(4 + 3).any(|w| w == b"__throw_");
    throws || SET.contains(name) || leaves_its_stack(name)
}

/// Whether a routine goes on in some other frame than its caller's, which its code cannot show.
pub(crate) fn leaves_its_stack(name: &[u8]) -> bool {
    // Go restarts a function once its stack has grown, which is no loop of the function's.
    name.starts_with(b"runtime.morestack")
        || matches!(name, b"longjmp" | b"_longjmp" | b"siglongjmp" | b"__longjmp_chk")
        || matches!(name, b"_Unwind_Resume" | b"__cxa_throw" | b"__cxa_rethrow")
}

/// Whether a routine exits when its first argument is not zero.
pub(crate) fn exits_on_status(name: &[u8]) -> bool {
    matches!(name, b"error" | b"error_at_line")
}

/// What a routine does with memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RoutineKind {
    Allocates,
    Copies,
    Formats,
}

/// A routine's kind, and which of its arguments, counted from 0, are sizes.
pub(crate) fn classify(name: &[u8]) -> Option<(RoutineKind, &'static [usize])> {
    use RoutineKind::*;
    let name = str::from_utf8(name).ok()?;
    let name = name.strip_prefix("__isoc99_").or(name.strip_prefix("__isoc23_")).unwrap_or(name);
    let name = name.trim_start_matches('_');
    let name = name.strip_suffix("_chk").unwrap_or(name);
    Some(match name {
        "malloc" | "xmalloc" | "valloc" | "g_malloc" | "g_malloc0" | "Znwm" | "Znam" | "Znwj"
        | "Znaj" | "Znwy" | "Znay" | "??2@YAPEAX_K@Z" | "??2@YAPAXI@Z" => (Allocates, &[0]),
        "calloc" | "xcalloc" => (Allocates, &[0, 1]),
        "realloc" | "xrealloc" | "g_realloc" | "aligned_alloc" | "memalign" | "mmap" | "mmap64"
        | "VirtualAlloc" | "LocalAlloc" | "GlobalAlloc" => (Allocates, &[1]),
        "reallocarray" => (Allocates, &[1, 2]),
        "posix_memalign" | "HeapAlloc" => (Allocates, &[2]),
        "memcpy" | "memmove" | "mempcpy" | "memset" | "bcopy" | "wmemcpy" | "wmemmove"
        | "strncpy" | "stpncpy" | "strncat" | "strlcpy" | "strlcat" | "wcsncpy" | "wcsncat"
        | "read" | "pread" | "pread64" | "recv" | "recvfrom" | "ReadFile" | "RtlMoveMemory"
        | "lstrcpynA" | "lstrcpynW" => (Copies, &[2]),
        "fread" | "fread_unlocked" => (Copies, &[1, 2]),
        "fgets" | "fgets_unlocked" => (Copies, &[1]),
        "strcpy" | "stpcpy" | "strcat" | "wcscpy" | "wcscat" | "gets" | "lstrcpyA" | "lstrcpyW"
        | "lstrcatA" | "lstrcatW" | "runtime.memmove" => (Copies, &[]),
        "snprintf" | "vsnprintf" | "swprintf" | "vswprintf" | "strftime" => (Formats, &[1]),
        "sprintf" | "vsprintf" | "asprintf" | "vasprintf" => (Formats, &[]),
        "scanf" | "sscanf" | "fscanf" | "vsscanf" | "vfscanf" => (Formats, &[]),
        "wsprintfA" | "wsprintfW" | "stdio_common_vsprintf" => (Formats, &[]),
        _ => return None,
    })
}

//! The system calls of a 32-bit program, in the numbers and shapes of x86-64.

use libc::*;

use super::Call;

/// The kernel's name for the 32-bit way of making calls.
pub(crate) const ARCHITECTURE: u32 = 0x4000_0003;

/// Added to the number of a call that has no counterpart here.
const OTHER: i64 = 1 << 32;

/// The calls that inscio looks at, with those on x86-64 that take the same arguments.
#[rustfmt::skip]
const COUNTERPARTS: [(u32, i64); 72] = [
    (3, SYS_read), (5, SYS_open), (8, SYS_creat), (9, SYS_link), (10, SYS_unlink), (11, SYS_execve),
    (14, SYS_mknod), (15, SYS_chmod), (19, SYS_lseek), (26, SYS_ptrace), (33, SYS_access), (38, SYS_rename),
    (39, SYS_mkdir), (40, SYS_rmdir), (45, SYS_brk), (54, SYS_ioctl), (83, SYS_symlink),
    (85, SYS_readlink), (92, SYS_truncate), (94, SYS_fchmod), (106, SYS_stat), (107, SYS_lstat),
    (108, SYS_fstat), (125, SYS_mprotect), (140, SYS_lseek), (145, SYS_readv), (162, SYS_nanosleep),
    (163, SYS_mremap), (168, SYS_poll), (172, SYS_prctl), (180, SYS_pread64), (187, SYS_sendfile),
    (192, SYS_mmap), (195, SYS_stat), (196, SYS_lstat), (197, SYS_fstat), (198, SYS_lchown),
    (205, SYS_getgroups), (207, SYS_fchown), (212, SYS_chown), (220, SYS_getdents64),
    (226, SYS_setxattr), (228, SYS_fsetxattr), (239, SYS_sendfile), (252, SYS_exit_group),
    (256, SYS_epoll_wait), (267, SYS_clock_nanosleep), (295, SYS_openat), (296, SYS_mkdirat),
    (297, SYS_mknodat), (298, SYS_fchownat), (300, SYS_newfstatat), (301, SYS_unlinkat),
    (302, SYS_renameat), (303, SYS_linkat), (304, SYS_symlinkat), (305, SYS_readlinkat),
    (306, SYS_fchmodat), (307, SYS_faccessat), (313, SYS_splice), (320, SYS_utimensat),
    (333, SYS_preadv), (353, SYS_renameat2), (355, SYS_getrandom), (361, SYS_bind),
    (362, SYS_connect), (377, SYS_copy_file_range), (383, SYS_statx), (407, SYS_clock_nanosleep),
    (412, SYS_utimensat), (437, SYS_openat2), (439, SYS_faccessat2),
];

pub(super) fn call(number: u64, arguments: [u64; 6]) -> Call {
    let known = COUNTERPARTS.iter().find(|pair| u64::from(pair.0) == number);
    let number = known.map_or(OTHER + i64::from(number as u32), |pair| pair.1);
    Call { number, arguments: arguments.map(|argument| argument & 0xffff_ffff) }
}

/// A call's result: an error stays negative, and an address in the upper half does not become so.
pub(super) fn result(value: u64) -> i64 {
    match value as i32 {
        error @ -4095..0 => error.into(),
        _ => (value as u32).into(),
    }
}

/// The 32-bit numbers of the call `number`.
pub(crate) fn numbers(number: i64) -> impl Iterator<Item = u32> {
    COUNTERPARTS.into_iter().filter(move |pair| pair.1 == number).map(|pair| pair.0)
}

//! Tells whether a system call uses the input.
//!
//! A program uses its input as soon as it learns anything of it, so `stat` counts as well as
//! `read`. Files are compared by device and inode, since the program may reach the input by any
//! path or descriptor.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::contain::{Files, INPUT_FOLDER};
use crate::files::FileId;
use crate::{Call, Source, Thread, procfs};

/// Names of standard input that would resolve to our own if we looked them up.
const STDIN_PATHS: [&str; 3] = ["/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"];

/// The most descriptors of one `poll` or `select` that are looked at.
const MAX_AWAITED_DESCRIPTORS: u64 = 1024;

/// How to recognise the input's file, pipe or terminal.
#[derive(Clone, Debug)]
pub(crate) struct InputWatch {
    pub(crate) source: Source,
    pub(crate) name: OsString,
    pub(crate) id: FileId,
    /// Whether the source is still open. Servers, too, ask what their standard input is.
    pub(crate) detecting: bool,
    /// Whether a server is left to wait, with no input.
    pub(crate) only_listens: bool,
    /// Whether the program's entry point counts as its first use of the input.
    pub(crate) at_entry: bool,
    /// Which of the first process's forks does, if one does.
    pub(crate) at_fork: Option<usize>,
    /// Whether Wine makes the calls.
    pub(crate) under_wine: bool,
}

impl InputWatch {
    fn is_behind(&self, thread: Thread, descriptor: i32) -> bool {
        FileId::of(thread.descriptor_path(descriptor)) == Some(self.id)
    }

    /// The input's path without the root.
    fn tail(&self) -> PathBuf {
        Path::new(INPUT_FOLDER.trim_start_matches('/')).join(&self.name)
    }

    pub(crate) fn is_read_by(&self, thread: Thread, call: &Call) -> bool {
        descriptors_awaited(thread, call).into_iter().any(|it| self.is_behind(thread, it))
    }

    pub(crate) fn is_touched_by(&self, thread: Thread, call: &Call, files: &Files) -> bool {
        let is_input = |descriptor| self.is_behind(thread, descriptor);
        if self.under_wine && self.source == Source::Stdin {
            // Wine asks what standard input is, and peeks at its start, before the program runs.
            let is_own = [libc::SYS_read, libc::SYS_lseek].contains(&call.number);
            return is_own && is_input(call.arguments[0] as i32);
        } else if self.source.is_stream() {
            // What it is tells nothing of the input, and a terminal's modes may be set before that.
            let asks =
                call.number == libc::SYS_ioctl && call.arguments[1] as u32 == libc::FIONREAD as u32;
            return self.is_read_by(thread, call) || asks && is_input(call.arguments[0] as i32);
        } else if self.detecting {
            return self.is_read_by(thread, call);
        }
        if let Some((folder, path)) = path_argument(call) {
            let path = thread.read_string(path);
            return match Path::new(OsStr::from_bytes(&path)) {
                _ if path.is_empty() => is_input(folder),
                path if self.source == Source::Stdin => STDIN_PATHS.map(Path::new).contains(&path),
                // Wine's way there is a link to the root, which we would follow to our own.
                path if self.under_wine => path.ends_with(self.tail()),
                path => {
                    path.file_name() == Some(&self.name)
                        && files
                            .reach(thread, folder, path)
                            .is_ok_and(|it| FileId::of(it) == Some(self.id))
                }
            };
        }
        // A file cannot have a descriptor before its path was used.
        self.source == Source::Stdin && descriptors_used(thread, call).into_iter().any(is_input)
    }
}

/// The folder descriptor and the path's address, for a call that looks up an existing file.
pub(crate) fn path_argument(call: &Call) -> Option<(i32, u64)> {
    use libc::*;
    let [first, second, ..] = call.arguments;
    #[allow(non_upper_case_globals)]
    match call.number {
        SYS_open | SYS_creat | SYS_stat | SYS_lstat | SYS_access | SYS_readlink | SYS_execve
        | SYS_truncate | SYS_rename | SYS_link | SYS_symlink | SYS_unlink | SYS_chmod
        | SYS_statfs | SYS_getxattr | SYS_lgetxattr | SYS_listxattr | SYS_llistxattr => {
            Some((AT_FDCWD, first))
        }
        SYS_openat | SYS_openat2 | SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_faccessat2
        | SYS_readlinkat | SYS_execveat | SYS_renameat | SYS_renameat2 | SYS_linkat
        | SYS_unlinkat | SYS_fchmodat => Some((first as i32, second)),
        _ => None,
    }
}

/// The descriptors that a call reads from, waits to read from or asks about.
fn descriptors_used(thread: Thread, call: &Call) -> Vec<i32> {
    let [first, second, third, ..] = call.arguments;
    match call.number {
        libc::SYS_fstat | libc::SYS_lseek => vec![first as i32],
        libc::SYS_ioctl if second as u32 == libc::FIONREAD as u32 => vec![first as i32],
        libc::SYS_epoll_ctl => vec![third as i32],
        _ => descriptors_awaited(thread, call),
    }
}

/// The descriptors that a call reads from, or waits to read from.
pub(crate) fn descriptors_awaited(thread: Thread, call: &Call) -> Vec<i32> {
    use libc::*;
    let [first, second, _, fourth, fifth, _] = call.arguments;
    #[allow(non_upper_case_globals)]
    match call.number {
        SYS_read | SYS_readv | SYS_pread64 | SYS_preadv | SYS_preadv2 | SYS_splice | SYS_tee
        | SYS_copy_file_range | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_accept
        | SYS_accept4 => vec![first as i32],
        SYS_sendfile => vec![second as i32],
        SYS_mmap if fourth as i32 & MAP_ANONYMOUS == 0 => vec![fifth as i32],
        SYS_epoll_wait | SYS_epoll_pwait | SYS_epoll_pwait2 => {
            let details = procfs::read(thread.id(), format_args!("fdinfo/{}", first as i32));
            let readers = details.lines().filter_map(|line| {
                let descriptor = procfs::number_after(line, "tfd:", 10)? as i32;
                let events = procfs::number_after(line, "events:", 16)? as i32;
                (events & EPOLLIN != 0).then_some(descriptor)
            });
            readers.collect()
        }
        SYS_poll | SYS_ppoll => {
            // A `pollfd` is one word: the descriptor, and above it the events that are waited for.
            let entries =
                thread.read_bytes(first, second.min(MAX_AWAITED_DESCRIPTORS) as usize * 8);
            let entries = entries.as_chunks::<8>().0.iter().map(|entry| u64::from_le_bytes(*entry));
            let is_read = |entry: &u64| (entry >> 32) as i16 & POLLIN != 0;
            entries.filter(is_read).map(|entry| entry as i32).collect()
        }
        SYS_select | SYS_pselect6 => {
            let count = u64::from(first as u32).min(MAX_AWAITED_DESCRIPTORS) as usize;
            let set = thread.read_bytes(second, count.div_ceil(8));
            let is_set =
                |bit: &usize| set.get(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1);
            (0..count).filter(is_set).map(|bit| bit as i32).collect()
        }
        _ => Vec::new(),
    }
}

//! Contains a program where there are no namespaces.
//!
//! Landlock refuses most writes outside the allowed folders, but it does not govern a file's mode
//! or owner, nor the network. A seccomp filter stops those calls for the guard, which refuses them
//! or lets them pass. The guard also notes each refusal, since a crash that follows one may be our
//! doing.

#![allow(non_upper_case_globals)]

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use libc::*;
use nix::unistd::geteuid;
use seccompiler::SeccompCmpOp;

use super::operands::{
    Effect, Files, SYS_file_setattr, SYS_removexattrat, SYS_setxattrat, operands,
};
use super::refusals::{self, USING_THE_NETWORK};
use super::restrict::{self, SeccompRules, WRITABLE_DEVICES};
use crate::files::FileId;
use crate::network::MESSAGE_WORDS;
use crate::{Call, Thread};

/// Change a file in a way that Landlock does not govern, or not in every kernel.
#[rustfmt::skip]
pub(super) const CHANGING: [i64; 22] = [
    SYS_chmod, SYS_fchmod, SYS_fchmodat, SYS_fchmodat2, SYS_chown, SYS_lchown, SYS_fchown,
    SYS_fchownat, SYS_utime, SYS_utimes, SYS_utimensat, SYS_futimesat, SYS_truncate, SYS_setxattr,
    SYS_lsetxattr, SYS_fsetxattr, SYS_setxattrat, SYS_removexattr, SYS_lremovexattr,
    SYS_fremovexattr, SYS_removexattrat, SYS_file_setattr,
];

/// The `ioctl` requests that only ask, or that change no more than the descriptor. Any other may
/// change a file, even one that is open only for reading, and its number does not tell.
#[rustfmt::skip]
const HARMLESS_REQUESTS: [u64; 18] = [
    TCGETS, TCGETS2, TIOCGWINSZ, TIOCGPGRP, FIONREAD, FIONBIO, FIOCLEX, FIONCLEX, FIOASYNC, FIOQSIZE,
    FS_IOC_GETFLAGS, FS_IOC_GETVERSION, FS_IOC_FSGETXATTR, FS_IOC_FIEMAP, FIGETBSZ, BLKSSZGET,
    BLKGETSIZE, BLKGETSIZE64,
];
const FS_IOC_FSGETXATTR: u64 = 0x801c_581f;
const FS_IOC_FIEMAP: u64 = 0xc020_660b;
const FIGETBSZ: u64 = 2;
const BLKGETSIZE: u64 = 0x1260;
const BLKGETSIZE64: u64 = 0x8008_1272;

/// May name a peer.
pub(super) const NETWORK: [i64; 6] =
    [SYS_bind, SYS_listen, SYS_connect, SYS_sendto, SYS_sendmsg, SYS_sendmmsg];

/// Change the machine, reach the user's other programs, or make calls that no filter sees.
const FORBIDDEN: [i64; 22] = [
    SYS_io_uring_setup,
    SYS_reboot,
    SYS_settimeofday,
    SYS_clock_settime,
    SYS_clock_adjtime,
    SYS_adjtimex,
    SYS_sethostname,
    SYS_setdomainname,
    SYS_swapon,
    SYS_swapoff,
    SYS_init_module,
    SYS_finit_module,
    SYS_delete_module,
    SYS_kexec_load,
    SYS_kexec_file_load,
    SYS_acct,
    SYS_shmget,
    SYS_semget,
    SYS_msgget,
    SYS_mq_open,
    SYS_mq_unlink,
    SYS_bpf,
];

/// Refused by Landlock outside the writable folders.
pub(super) const WRITING: [i64; 16] = [
    SYS_creat,
    SYS_mkdir,
    SYS_mkdirat,
    SYS_rmdir,
    SYS_unlink,
    SYS_unlinkat,
    SYS_rename,
    SYS_renameat,
    SYS_renameat2,
    SYS_link,
    SYS_linkat,
    SYS_symlink,
    SYS_symlinkat,
    SYS_mknod,
    SYS_mknodat,
    SYS_openat2,
];

/// Decides on calls for one run.
#[derive(Clone, Debug)]
pub(crate) struct Guard {
    writable: Vec<PathBuf>,
    /// The program's parent, which leads a process group.
    keeper: i32,
    /// The program's standard input, if that is a pipe or a terminal of its own.
    pub(crate) stream: Option<FileId>,
    /// The first thing that the program was refused.
    pub(crate) denial: Option<&'static str>,
}

impl Guard {
    pub(super) fn new(writable: Vec<PathBuf>, keeper: i32) -> Self {
        Self { writable, keeper, stream: None, denial: None }
    }

    /// The calls that `vet` must see.
    pub(super) fn rules() -> io::Result<SeccompRules> {
        let mut rules =
            restrict::always([&CHANGING[..], &NETWORK, &FORBIDDEN, &[SYS_kill]].concat());
        rules.insert(SYS_ioctl, unusual_ioctl()?);
        for (call, flags) in [(SYS_open, 1), (SYS_openat, 2)] {
            let test = SeccompCmpOp::MaskedEq((O_ACCMODE | O_TRUNC) as u64);
            rules.insert(call, restrict::case(flags, [(test, O_TRUNC as u64)])?);
        }
        Ok(rules)
    }

    /// If `call` may not be made, the error that it gets, or 0 for none.
    pub(crate) fn vet(&mut self, thread: Thread, call: &Call) -> Option<i32> {
        let [first, second, third, ..] = call.arguments;
        // Before Linux 6.2, Landlock lets a file be emptied by opening it for reading.
        let empties = |flags: u64| flags as i32 & (O_ACCMODE | O_TRUNC) == O_TRUNC;
        match call.number {
            number if CHANGING.contains(&number) => self.vet_change(thread, call),
            SYS_open if empties(second) => self.vet_change(thread, call),
            SYS_openat if empties(third) => self.vet_change(thread, call),
            SYS_ioctl
                if self.stream.is_some()
                    && FileId::of(thread.descriptor_path(first as i32)) == self.stream =>
            {
                None
            }
            SYS_ioctl if !is_harmless_ioctl(thread, call) => self.vet_change(thread, call),
            number if NETWORK.contains(&number) => self.vet_network(thread, call),
            SYS_kill if first as i32 == -1 => self.deny("signalling other programs"),
            // With namespaces this has no effect either.
            SYS_kill if [self.keeper, -self.keeper].contains(&(first as i32)) => Some(0),
            // Libraries probe for it, and do without.
            SYS_io_uring_setup => Some(ENOSYS),
            number if FORBIDDEN.contains(&number) => self.deny("changing the system"),
            _ => None,
        }
    }

    fn vet_change(&mut self, thread: Thread, call: &Call) -> Option<i32> {
        let operand = operands(thread, call).pop().filter(|it| !it.is_nameless(thread))?;
        let is_writable = |path: &Path| self.writable.iter().any(|it| path.starts_with(it));
        let is_device = |path: &Path| WRITABLE_DEVICES.map(Path::new).contains(&path);
        match operand.locate(thread, &Files::real()) {
            Ok(path) if is_writable(&path) => None,
            Ok(path) if call.number == SYS_ioctl && is_device(&path) => None,
            Ok(path) => match path.symlink_metadata() {
                Ok(_) => self.deny("changing a file"),
                Err(error) => error.raw_os_error(),
            },
            Err(error) => error.raw_os_error(),
        }
    }

    fn vet_network(&mut self, thread: Thread, call: &Call) -> Option<i32> {
        let [_, second, third, _, fifth, _] = call.arguments;
        let names_peer = |header: u64| thread.read_pointers(header) != Some([0]);
        let family =
            |address: u64| thread.read_bytes(address, 2).try_into().map_or(0, u16::from_le_bytes);
        // The C library asks the kernel for the machine's addresses. Root could also change them.
        let to_kernel =
            |address: u64| i32::from(family(address)) == AF_NETLINK && !geteuid().is_root();
        let allowed = match call.number {
            SYS_bind | SYS_connect if to_kernel(second) => true,
            SYS_sendto => fifth == 0 || to_kernel(fifth),
            SYS_sendmsg => !names_peer(second),
            SYS_sendmmsg => {
                let headers = 0..u64::from(third as u32).min(UIO_MAXIOV as u64);
                let address =
                    |index| second.wrapping_add(index * MESSAGE_WORDS * thread.width().word_size());
                !headers.map(address).any(names_peer)
            }
            SYS_connect if i32::from(family(second)) == AF_UNIX => {
                let peer = || refusals::missing_peer(thread, call, ECONNREFUSED, &Files::real());
                self.denial = self.denial.or_else(peer);
                return Some(ECONNREFUSED);
            }
            _ => false,
        };
        if allowed { None } else { self.deny(USING_THE_NETWORK) }
    }

    /// Takes note if `result` is Landlock's refusal, or comes from a privilege that was taken away.
    /// `has_input` says whether the program has come to its input.
    pub(crate) fn notice(&mut self, thread: Thread, call: &Call, result: i64, has_input: bool) {
        let errno = (-result).max(0) as i32;
        let writes = || match call.number {
            SYS_open | SYS_openat | SYS_openat2 => {
                operands(thread, call).iter().any(|file| file.effect == Effect::Writes)
            }
            number => WRITING.contains(&number),
        };
        if [EACCES, EXDEV].contains(&errno) && writes() {
            self.deny("writing a file");
        } else if has_input {
            self.denial = self.denial.or(refusals::missing_privilege(thread, call, errno));
        }
    }

    fn deny(&mut self, what: &'static str) -> Option<i32> {
        self.denial.get_or_insert(what);
        Some(EPERM)
    }
}

/// The case of an `ioctl` that may change something.
pub(super) fn unusual_ioctl() -> io::Result<Vec<seccompiler::SeccompRule>> {
    restrict::case(1, HARMLESS_REQUESTS.map(|request| (SeccompCmpOp::Ne, request)))
}

fn is_harmless_ioctl(thread: Thread, call: &Call) -> bool {
    let [descriptor, request, ..] = call.arguments.map(|argument| argument as u32);
    let is_for_terminals = request.to_le_bytes()[1] == b'T';
    let is_device = || {
        let file = thread.descriptor_path(descriptor as i32).metadata();
        file.is_ok_and(|file| file.file_type().is_char_device())
    };
    HARMLESS_REQUESTS.contains(&request.into()) || is_for_terminals && !is_device()
}

//! Failures that both kinds of containment cause: a peer is out of reach, or a privilege is missing.

#![allow(non_upper_case_globals)]

use std::fs;
use std::os::unix::fs::FileTypeExt;

use libc::*;
use nix::unistd::geteuid;

use super::operands::{Files, Operand};
use crate::network::address_argument;
use crate::{Call, Endpoint, Thread, procfs};

pub(super) const USING_THE_NETWORK: &str = "using the network";

/// The sockets that the C library tries on its own account, and does without.
const OPTIONAL_SOCKETS: [&str; 5] =
    ["/dev/log", "/run/nscd", "/var/run/nscd", "/run/systemd/journal", "/run/systemd/userdb"];

/// The calls that may need a capability which a contained program lacks, even if root starts it.
#[rustfmt::skip]
pub(super) const PRIVILEGED: [i64; 29] = [
    SYS_mount, SYS_umount2, SYS_pivot_root, SYS_unshare, SYS_setns, SYS_sethostname,
    SYS_setdomainname, SYS_settimeofday, SYS_clock_settime, SYS_adjtimex, SYS_setpriority,
    SYS_sched_setscheduler, SYS_sched_setattr, SYS_ioprio_set, SYS_mlock, SYS_mlock2, SYS_mlockall,
    SYS_setrlimit, SYS_prlimit64, SYS_socket, SYS_setsockopt, SYS_capset, SYS_open_by_handle_at,
    SYS_syslog, SYS_bpf, SYS_perf_event_open, SYS_fanotify_init, SYS_ioperm, SYS_ptrace,
];

/// What the program was kept from, if `call` has failed with `errno` for want of a privilege.
pub(super) fn missing_privilege(thread: Thread, call: &Call, errno: i32) -> Option<&'static str> {
    let is_core = |resource: u64| resource as u32 == RLIMIT_CORE;
    let [first, second, ..] = call.arguments;
    let needs_root = match (call.number, errno) {
        (SYS_ptrace, _) if first == PTRACE_TRACEME.into() => false,
        (SYS_ptrace, EPERM | ESRCH) => return Some("using ptrace"),
        (SYS_setrlimit, EPERM) if is_core(first) => return Some("allowing core files"),
        (SYS_prlimit64, EPERM) if is_core(second) => return Some("allowing core files"),
        (SYS_mlock | SYS_mlock2 | SYS_mlockall, ENOMEM) => true,
        (SYS_ioctl | SYS_mknod | SYS_mknodat, EPERM) => true,
        (number, EPERM | EACCES) => PRIVILEGED.contains(&number),
        _ => false,
    };
    (needs_root && geteuid().is_root() && !has_given_up_root(thread))
        .then_some("using root's privileges")
}

/// Whether root has started it, and it has become another user since, as servers do. What its rights
/// then do not allow is refused outside too.
pub(super) fn has_given_up_root(thread: Thread) -> bool {
    let capabilities = || procfs::number(&procfs::read(thread.id(), "status"), "CapEff:", 16);
    geteuid().is_root() && capabilities() == Some(0)
}

/// What the program was kept from, if the peer that `call` names would have been there with no
/// containment. `errno` is the call's, or 0.
pub(super) fn missing_peer(
    thread: Thread,
    call: &Call,
    errno: i32,
    files: &Files,
) -> Option<&'static str> {
    const OTHER_PROGRAM: &str = "reaching another program's socket";
    let is_refused = [ECONNREFUSED, ENOENT].contains(&errno);
    match Endpoint::parse(&address_argument(thread, call)?.1)? {
        Endpoint::Inet(address) if !is_local(address.ip()) => {
            [ENETUNREACH, EADDRNOTAVAIL].contains(&errno).then_some(USING_THE_NETWORK)
        }
        _ if call.number == SYS_bind => None,
        // A datagram, or a connection that does not block, is not refused at once.
        Endpoint::Inet(address) => {
            let is_served = |process: &str| is_port_served(process, address.port());
            (is_served("self") && !is_served(&thread.id().to_string())).then_some(OTHER_PROGRAM)
        }
        Endpoint::Path(name) if is_refused => {
            let path = Operand::BY_NAME.locate_named(thread, files, &name).ok()?;
            let inside = files.root.inside(&path).unwrap_or_else(|| path.clone());
            let is_optional = OPTIONAL_SOCKETS.iter().any(|socket| inside.starts_with(socket));
            (!is_optional && path.metadata().ok()?.file_type().is_socket()).then_some(OTHER_PROGRAM)
        }
        Endpoint::Abstract(name) if is_refused => {
            let table = fs::read("/proc/self/net/unix").ok()?;
            let shown = name.iter().map(|&byte| if byte == 0 { b'@' } else { byte });
            let ending: Vec<u8> = b" @".iter().copied().chain(shown).collect();
            let mut rows = table.split(|&byte| byte == b'\n');
            rows.any(|row| row.ends_with(&ending)).then_some(OTHER_PROGRAM)
        }
        _ => None,
    }
}

fn is_local(address: std::net::IpAddr) -> bool {
    address.to_canonical().is_loopback() || address.to_canonical().is_unspecified()
}

/// Whether a socket in the network of `process` is bound to `port`, and waits for any peer.
fn is_port_served(process: &str, port: u16) -> bool {
    let tables = ["tcp", "tcp6", "udp", "udp6"];
    let mut sockets = tables.iter().flat_map(|table| procfs::sockets(process, table));
    sockets.any(|socket| socket.address.port() == port && !socket.is_connected)
}

//! The user, process, IPC and network namespaces.

use std::os::fd::AsRawFd;
use std::{fs, io};

use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::unistd::{getegid, geteuid};

use super::during;

pub(super) fn enter() -> io::Result<()> {
    let all = CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWNET;
    unshare(all).map_err(|errno| match errno {
        Errno::ENOSPC => {
            io::Error::other("this machine's limit on them (user.max_*_namespaces) is reached")
        }
        _ => during("create them")(errno),
    })
}

/// Gives `keeper` the ids that we have, so that files have their usual owners.
pub(super) fn map_users(keeper: u32) -> io::Result<()> {
    for (map, own) in [("uid_map", geteuid().as_raw()), ("gid_map", getegid().as_raw())] {
        let path = format!("/proc/{keeper}/{map}");
        let known = fs::read_to_string(format!("/proc/self/{map}"))?;
        let identity = known.lines().filter_map(|line| {
            let mut fields = line.split_whitespace();
            let (first, count) = (fields.next()?, fields.nth(1)?);
            Some(format!("{first} {first} {count}\n"))
        });
        // Only root may map all ids; others get their own.
        if fs::write(&path, identity.collect::<String>()).is_err() {
            let _ = fs::write(format!("/proc/{keeper}/setgroups"), "deny");
            fs::write(&path, format!("{own} {own} 1")).map_err(during(format!("write {map}")))?;
        }
    }
    Ok(())
}

pub(super) fn start_loopback() -> io::Result<()> {
    let socket = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    // SAFETY: all zeros are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
    // SAFETY: this request reads one `ifreq`.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })
        .map_err(during("start the loopback interface"))?;
    // Both belong to the new namespace. A server can bind any port, and again in the next run.
    for setting in ["ip_unprivileged_port_start", "tcp_max_tw_buckets"] {
        let _ = fs::write(format!("/proc/sys/net/ipv4/{setting}"), "0");
    }
    Ok(())
}

/// Leaves a program that root starts its power over files and users, but none over the containment
/// or the machine.
pub(super) fn limit_capabilities() {
    /// From `CAP_CHOWN` to `CAP_SETPCAP`.
    const KEPT: libc::c_ulong = 9;
    const CAP_NET_BIND_SERVICE: libc::c_ulong = 10;
    const CAP_SYS_CHROOT: libc::c_ulong = 18;
    for capability in (KEPT..64).filter(|c| ![CAP_NET_BIND_SERVICE, CAP_SYS_CHROOT].contains(c)) {
        // SAFETY: takes no pointer. It fails for numbers that the kernel does not know, and for an
        // ordinary user without namespaces, who has nothing to drop.
        unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability) };
    }
}

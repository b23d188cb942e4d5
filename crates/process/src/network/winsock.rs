//! Finds the sockets of a Windows server. wineserver makes and holds them, and it is not traced, so
//! they are looked for whenever a thread of the program is about to wait.

use std::net::SocketAddr;

use super::{Role, socket_inode};
use crate::{Call, Thread, procfs};

/// The size of the message with which wineserver wakes a thread.
const WAKE_UP_SIZE: u64 = 16;

/// A socket that waits for clients.
pub(super) struct Served {
    /// Among wineserver's.
    pub(super) descriptor: i32,
    pub(super) inode: u64,
    pub(super) role: Role,
    pub(super) address: SocketAddr,
}

/// Whether a thread waits for an object, or sleeps, with `call`.
pub(super) fn is_wait(call: &Call) -> bool {
    match call.number {
        libc::SYS_read => call.arguments[2] == WAKE_UP_SIZE,
        libc::SYS_select | libc::SYS_pselect6 => call.arguments[0] == 0,
        _ => false,
    }
}

/// Those of the program that `thread` belongs to, the oldest first.
pub(super) fn served(thread: Thread) -> Vec<Served> {
    let (mut found, Ok(server)) = (Vec::new(), thread.wine_server()) else { return Vec::new() };
    let descriptors = server.descriptors().unwrap_or_default();
    for table in ["tcp", "tcp6", "udp", "udp6"] {
        let role = if table.starts_with("tcp") { Role::Listener } else { Role::Bound };
        let rows = procfs::sockets(&thread.id().to_string(), table);
        for row in rows.filter(|row| row.is_listening || role == Role::Bound && !row.is_connected) {
            let descriptor =
                descriptors.iter().find(|&&it| socket_inode(server, it) == Some(row.inode));
            found.extend(descriptor.map(|&descriptor| Served {
                descriptor,
                inode: row.inode,
                role,
                address: row.address,
            }));
        }
    }
    found.sort_by_key(|it| it.descriptor);
    found
}

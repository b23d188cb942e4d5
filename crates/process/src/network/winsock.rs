//! Finds the sockets of a Windows server. wineserver makes and holds them, and it is not traced, so
//! they are looked for whenever a thread of the program is about to wait.

use std::net::SocketAddr;

use super::{Role, socket_inode};
use crate::input_watch::descriptors_awaited;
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
    /// Whether the program has asked to be woken for it.
    pub(super) is_awaited: bool,
}

pub(super) fn is_wait_for_object(call: &Call) -> bool {
    call.number == libc::SYS_read && call.arguments[2] == WAKE_UP_SIZE
}

pub(super) fn is_sleep(call: &Call) -> bool {
    matches!(call.number, libc::SYS_select | libc::SYS_pselect6) && call.arguments[0] == 0
}

/// Those of the program that `thread` belongs to, the oldest first.
pub(super) fn served(thread: Thread) -> Vec<Served> {
    let (mut found, Ok(server)) = (Vec::new(), thread.wine_server()) else { return Vec::new() };
    let descriptors = server.descriptors().unwrap_or_default();
    let wait_on = |&epoll: &i32| Call {
        number: libc::SYS_epoll_wait,
        arguments: [epoll as u64, 0, 0, 0, 0, 0],
    };
    let awaited =
        Vec::from_iter(descriptors.iter().flat_map(|it| descriptors_awaited(server, &wait_on(it))));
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
                is_awaited: awaited.contains(&descriptor),
            }));
        }
    }
    found.sort_by_key(|it| it.descriptor);
    found
}

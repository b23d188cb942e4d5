//! Notes what a server reads from its clients, by watching its system calls.
//!
//! That works alike for every kind of socket, and for any client. Of the replies only their order
//! matters: they tell where one message ends and the next begins.

#![allow(non_upper_case_globals)]

use std::collections::HashMap;

use libc::*;

use super::{Conversation, InputSocket, MESSAGE_WORDS, Role, Side, socket_inode};
use crate::{Call, Thread};

/// The most buffers of one call.
const MAX_BUFFERS: u64 = 1024;

/// What one client has said, or all the datagrams to one socket.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recording {
    /// The server's socket that it went to.
    pub socket: InputSocket,
    /// The client's turns. The server's have no bytes.
    pub conversation: Conversation,
}

#[derive(Debug, Default)]
pub(crate) struct Recorder {
    /// The sockets that accept connections, by their inodes.
    listeners: HashMap<u64, InputSocket>,
    /// The place in `recordings` of each socket that is read.
    places: HashMap<u64, usize>,
    pub(crate) recordings: Vec<Recording>,
}

impl Recorder {
    /// Records what comes to these `sockets`, each with its inode.
    pub(crate) fn new(sockets: impl Iterator<Item = (u64, InputSocket)>) -> Self {
        let mut recorder = Self::default();
        for (inode, socket) in sockets {
            match socket.role {
                Role::Listener => _ = recorder.listeners.insert(inode, socket),
                Role::Bound => recorder.begin(inode, socket),
                Role::Client => {}
            }
        }
        recorder
    }

    fn begin(&mut self, inode: u64, socket: InputSocket) {
        self.places.insert(inode, self.recordings.len());
        self.recordings.push(Recording { socket, conversation: Conversation::default() });
    }

    pub(crate) fn on_return(&mut self, thread: Thread, call: &Call, result: i64) -> Option<()> {
        let ([descriptor, to, third, fourth, ..], count) =
            (call.arguments, u64::try_from(result).ok()?);
        let inode = || socket_inode(thread, descriptor as i32);
        let takes = |flags: u64| (flags as i32 & MSG_PEEK == 0).then_some(());
        let message = |header: u64, length| {
            let [_name, _name_length, buffers, count] = thread.read_pointers(header)?;
            Some(gather(thread, buffers, count, length))
        };
        let nth_message = |index| {
            let header = to + index * MESSAGE_WORDS * thread.width().word_size();
            let [.., length] = thread.read_pointers::<{ MESSAGE_WORDS as usize }>(header)?;
            message(header, (length as u32).into())
        };
        let (from, messages) = match call.number {
            SYS_accept | SYS_accept4 => {
                let listener = self.listeners.get(&inode()?)?.clone();
                self.begin(socket_inode(thread, result as i32)?, listener);
                return None;
            }
            _ if count == 0 => return None,
            SYS_read => (Side::Client, vec![thread.read_bytes(to, count as usize)]),
            SYS_readv => (Side::Client, vec![gather(thread, to, third, count)]),
            SYS_recvfrom => {
                takes(fourth)?;
                (Side::Client, vec![thread.read_bytes(to, count.min(third) as usize)])
            }
            SYS_recvmsg => (Side::Client, vec![takes(third).and(message(to, count))?]),
            SYS_recvmmsg => {
                (Side::Client, takes(fourth).and((0..count).map(nth_message).collect())?)
            }
            SYS_write | SYS_writev | SYS_sendto | SYS_sendmsg | SYS_sendmmsg | SYS_sendfile => {
                (Side::Server, vec![Vec::new()])
            }
            _ => return None,
        };
        let Recording { socket, conversation } =
            &mut self.recordings[*self.places.get(&inode()?)?];
        messages.iter().for_each(|bytes| conversation.add(from, 0, bytes, socket.is_datagram));
        Some(())
    }
}

/// The first `length` bytes in an array of `count` buffers.
fn gather(thread: Thread, buffers: u64, count: u64, length: u64) -> Vec<u8> {
    let width = thread.width();
    let array =
        thread.read_bytes(buffers, (count.min(MAX_BUFFERS) * 2 * width.word_size()) as usize);
    let words: Vec<_> = width.words(&array).collect();
    let mut bytes = Vec::new();
    for &[address, room] in words.as_chunks().0 {
        bytes.extend(thread.read_bytes(address, room.min(length - bytes.len() as u64) as usize));
    }
    bytes
}

//! Pipes, pairs of stream sockets and eventfds, all of whose ends are in the process.
//!
//! How much fits in a real one depends on how the kernel has cut the bytes into buffers. So the
//! agent takes only what is sure to fit without waiting, and hands over a run that writes more.

use super::files::{Backing, Files};
use super::open_file::{Object, OpenFile, RECEIVING, SENDING};
use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;

/// The most that the kernel adds to the size of one write to a socket, beyond rounding it up.
const SOCKET_BUFFER_OVERHEAD: u64 = 1024;

/// The [`Queue::capacity`] of a real pipe or socket.
pub fn capacity_of(real: u32, stat: &Stat) -> Result<u64> {
    Ok(match stat.kind() {
        S_IFIFO => sys::query(real, F_GETPIPE_SZ)?.saturating_sub(2 * PAGE),
        _ => u64::from(sys::socket_option(real, SO_SNDBUF)?.0[0]) / 4,
    })
}

fn reads(file: &OpenFile, node: u16) -> bool {
    match file.object {
        Object::Pipe(own) => own == node && file.may_read(),
        Object::Pair { from, .. } => from == node,
        _ => false,
    }
}

fn writes(file: &OpenFile, node: u16) -> bool {
    match file.object {
        Object::Pipe(own) => own == node && file.may_write(),
        Object::Pair { to, .. } => to == node,
        _ => false,
    }
}

/// The poll bits of a stream socket that come from the directions in which it is shut.
pub fn events_when_shut(shut: u8) -> u32 {
    match shut {
        RECEIVING => POLLIN | POLLRDHUP,
        0 | SENDING => 0,
        _ => POLLIN | POLLRDHUP | POLLHUP,
    }
}

impl Files {
    /// Adds an empty queue like that of a real pipe or socket.
    pub fn add_queue(&mut self, real: u32) -> Result<u16> {
        let stat = sys::fstat(real.into())?;
        let node = self.add_new_node(stat, real)?;
        self.node(node).queue.capacity = capacity_of(real, &stat)?;
        Ok(node)
    }

    pub fn queued_bytes(&mut self, node: u16) -> u64 {
        let channel = self.node(node);
        channel.stat.size - channel.queue.consumed
    }

    /// The poll bits of an end of a pipe or a pair.
    pub fn queue_events(&mut self, file: OpenFile) -> u32 {
        let bit_if = |condition: bool, bit: u32| if condition { bit } else { 0 };
        match file.object {
            Object::Pair { from, .. } => {
                bit_if(self.queued_bytes(from) > 0, POLLIN) | POLLOUT | events_when_shut(file.shut)
            }
            Object::Pipe(node) if file.may_read() => {
                let has_writer = self.in_use().any(|other| writes(other, node));
                bit_if(self.queued_bytes(node) > 0, POLLIN) | bit_if(!has_writer, POLLHUP)
            }
            Object::Pipe(node) => {
                POLLOUT | bit_if(!self.in_use().any(|it| reads(it, node)), POLLERR)
            }
            _ => 0,
        }
    }

    /// Takes over what the real pipe or socket `real` has to read, as the contents of `node`.
    pub fn adopt_queued_bytes(&mut self, node: u16, real: u32) -> Result {
        let size = u64::from(sys::bytes_waiting(real)?);
        if size == 0 {
            return Ok(());
        }
        let copy = sys::simple(nr::MEMFD_CREATE, [c"".as_ptr() as u64])?;
        let (mut piece, mut left) = ([0; PAGE as usize], size);
        while left > 0 {
            let length = sys::fill(nr::READ, [real.into()], &mut piece[..left.min(PAGE) as usize])?;
            let written = sys::simple(nr::WRITE, [copy, piece.as_ptr() as u64, length])?;
            unsupported_if(length == 0 || written < length)?;
            left -= length;
        }
        let channel = self.node(node);
        (channel.backing, channel.real, channel.stat.size) = (Backing::Real, copy as u32, size);
        // Each byte may have been a write of its own.
        let is_pipe = channel.stat.kind() == S_IFIFO;
        channel.queue.load = size * if is_pipe { 2 } else { SOCKET_BUFFER_OVERHEAD };
        Ok(())
    }
}

impl Kernel {
    /// Takes `length` bytes off a queue.
    pub fn consume_queue(&mut self, node: u16, length: u64) {
        let channel = self.files.node(node);
        channel.queue.consumed += length;
        let is_socket = channel.stat.kind() != S_IFIFO;
        // Starting over keeps a busy pipe within a few pages.
        if length > 0 && channel.queue.consumed == channel.stat.size {
            (channel.queue.consumed, channel.queue.load, channel.stat.size) = (0, 0, 0);
            channel.backing = Backing::Own;
            if is_socket {
                self.notify(|file| writes(file, node), POLLOUT);
            }
        }
    }

    /// Books room for one write of `length` bytes, and tells the readers.
    pub fn make_room_in_queue(&mut self, node: u16, length: u64) -> Result {
        let channel = self.files.node(node);
        let overhead = if channel.stat.kind() == S_IFIFO { 0 } else { SOCKET_BUFFER_OVERHEAD };
        // A buffer is at least half full on average.
        channel.queue.load = channel.queue.load.saturating_add(2 * length + overhead);
        unsupported_if(channel.queue.load > channel.queue.capacity)?;
        self.notify(|file| reads(file, node), POLLIN);
        Ok(())
    }

    /// Shuts directions of one end of a pair, and so the opposite ones of the other.
    pub fn shut_pair(&mut self, from: u16, to: u16, directions: u8) {
        let opposite = (directions & RECEIVING) << 1 | (directions & SENDING) >> 1;
        for file in self.files.in_use() {
            file.shut |= if reads(file, from) { directions } else { 0 };
            file.shut |= if reads(file, to) { opposite } else { 0 };
        }
        self.notify(|file| reads(file, from) || reads(file, to), u32::MAX);
    }

    /// Tells the other end that the last descriptor of `file` has been closed.
    pub fn note_closed(&mut self, file: OpenFile) -> Result {
        match file.object {
            Object::Pipe(node) => self.notify(|it| it.object == Object::Pipe(node), u32::MAX),
            Object::Pair { from, to } => {
                // With bytes unread, the other end would get an error once.
                let has_unread = self.files.queued_bytes(from) > 0;
                unsupported_if(has_unread && self.files.in_use().any(|other| reads(other, to)))?;
                self.shut_pair(from, to, RECEIVING | SENDING);
            }
            _ => {}
        }
        Ok(())
    }
}

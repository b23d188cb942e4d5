//! Pairs of Unix sockets: streams, datagrams and sequenced packets, with the descriptors that they
//! pass.
//!
//! A sender has to wait once the memory that its unread buffers take reaches its `SO_SNDBUF`. How
//! much a buffer takes differs between kernels, so the real one is asked when it matters.

use super::files::Files;
use super::open_file::{Object, OpenFile, RECEIVING, SENDING, SocketKind};
use super::queues::QueuedBuffer;
use crate::guest::kernel::Kernel;
use crate::guest::linux::Template;
use crate::guest::prelude::*;
use crate::guest::process::Buffers;

/// The most that a buffer takes beyond twice its size.
const MAX_OVERHEAD: u64 = 1024;
/// The size of the buffers that a long write to a stream is cut into. It is checked before it counts.
const STREAM_BUFFER: u64 = 36_544;

/// What one read has taken.
#[derive(Clone, Copy, Default)]
pub struct Received {
    pub length: u64,
    /// The length of the packet, which may not have fitted.
    pub whole: u64,
    /// How many open files have come with it. The caller takes them, with `Files::take_passed`.
    pub passed: u8,
}

fn reads(file: &OpenFile, node: u16) -> bool {
    matches!(file.object, Object::Pair { from, .. } if from == node)
}

/// The poll bits of a connected socket that come from the directions in which it is shut.
pub fn events_when_shut(shut: u8) -> u32 {
    match shut {
        RECEIVING => POLLIN | POLLRDHUP,
        0 | SENDING => 0,
        _ => POLLIN | POLLRDHUP | POLLHUP,
    }
}

impl Files {
    /// Takes the oldest open file that is on its way through a queue, with its reference.
    pub fn take_passed(&mut self, node: u16) -> Option<u16> {
        let index = self.passed.iter().position(|&(queue, _)| queue == node)?;
        let (_, file) = self.passed[index];
        self.passed.remove(index..index + 1);
        Some(file)
    }

    /// Fails if the other end has been closed with bytes unread, but only once.
    pub fn take_reset(&mut self, from: u16) -> Result {
        let own = self.in_use().find(|file| reads(file, from));
        fail_if(own.is_some_and(|file| core::mem::take(&mut file.is_reset)), ECONNRESET)
    }
}

impl Kernel {
    /// The two ends of a new pair of this `kind`.
    pub fn new_pair(&mut self, kind: u16, flags: u32) -> Result<[OpenFile; 2]> {
        let [real, _] = self.real.template(Template::Pair(kind))?;
        let (stat, capacity) = (self.stat_for_new(real)?, self.real.capacity(real)?);
        let (there, back) = (
            self.files.add_queue(stat, real, capacity)?,
            self.files.add_queue(stat, real, capacity)?,
        );
        let ends = [Object::Pair { from: back, to: there }, Object::Pair { from: there, to: back }];
        let socket = Some(SocketKind(UNIX, kind));
        Ok(ends.map(|end| OpenFile { socket, ..OpenFile::new(end, real, flags | O_RDWR) }))
    }

    /// Whether the buffers in a queue take less memory than its capacity divided by `divisor`.
    fn is_loaded_below(&mut self, node: u16, kind: u16, divisor: u32) -> Result<bool> {
        let queue = self.files.node(node).queue;
        let (limit, buffers) = (u64::from(queue.capacity / divisor), self.files.buffers_of(node));
        let at_most: u64 = buffers.clone().map(|it| 2 * u64::from(it.size) + MAX_OVERHEAD).sum();
        if at_most + u64::from(queue.doubt) < limit {
            return Ok(true);
        }
        let mut charge = |size| self.real.charge_for_buffer(kind, size);
        let is_cut_so =
            kind != STREAM || charge(STREAM_BUFFER + 1)? == charge(STREAM_BUFFER)? + charge(1)?;
        unsupported_if(queue.doubt > 0 || !is_cut_so)?;
        let load: u64 = buffers.map(|buffer| charge(buffer.size.into())).sum::<Reply>()?;
        // The kernel counts from 1.
        Ok(load + 1 < limit + u64::from(divisor > 1))
    }

    /// The poll bits of an end of a pair.
    pub fn pair_events(&mut self, file: OpenFile, from: u16, to: u16) -> Result<u32> {
        let is_writable = self.is_loaded_below(to, file.socket_type(), 4)?;
        Ok(bit_if(self.files.buffers_of(from).next().is_some(), POLLIN)
            | bit_if(is_writable, POLLOUT)
            | bit_if(file.is_reset, POLLERR)
            | events_when_shut(file.shut))
    }

    /// Reads up to `room` bytes from the queue `node` of a socket, with `MSG_` flags.
    pub fn read_socket_queue(
        &mut self,
        file: OpenFile,
        node: u16,
        into: Buffers,
        room: u64,
        flags: u64,
    ) -> Result<Received> {
        let (kind, before) = (file.socket_type(), self.process.thread().progress);
        if kind != STREAM {
            self.files.take_reset(node)?;
        }
        let (mut next, mut has_any) = (Received::default(), false);
        for buffer in self.files.buffers_of(node) {
            (next.whole, next.passed, has_any) =
                (next.whole + u64::from(buffer.unread), buffer.passed, true);
            if kind != STREAM || next.passed > 0 || before + next.whole >= room {
                break;
            }
        }
        if has_any {
            let copied = self.peek_queue(node, into, before..room.min(before + next.whole));
            // A packet is lost if it cannot be copied.
            next.length = copied.map_err(|stop| {
                if kind == STREAM && before == 0 { stop } else { stop.unless_error() }
            })?;
            if flags & MSG_PEEK != 0 {
                unsupported_if(next.passed > 0)?;
            } else {
                self.consume_socket_queue(
                    file,
                    node,
                    if kind == STREAM { next.length } else { next.whole },
                )?;
            }
        }
        next.length += before;
        let wants_more =
            kind == STREAM && flags & MSG_WAITALL != 0 && next.length < room && next.passed == 0;
        if !has_any || wants_more {
            unsupported_if(has_any && flags & MSG_PEEK != 0)?;
            // With bytes to return, the kernel drops the error.
            self.files
                .take_reset(node)
                .or_else(|error| if next.length > 0 { Ok(()) } else { Err(error) })?;
            if file.shut & RECEIVING == 0 {
                self.check_no_other_writer(file)?;
                self.wait_to_go_on(file, flags & MSG_DONTWAIT == 0, next.length)?;
            }
        }
        Ok(Received { whole: if kind == STREAM { next.length } else { next.whole }, ..next })
    }

    fn consume_socket_queue(&mut self, file: OpenFile, node: u16, length: u64) -> Result {
        let used_up = self.consume_queue(node, length)?;
        if let Object::Pair { to, .. } = file.object
            && used_up > 0
            && self.is_loaded_below(node, file.socket_type(), 4)?
        {
            self.notify(|other| reads(other, to), POLLOUT);
        }
        Ok(())
    }

    /// Writes `length` bytes to the queue `node` of a pair, with the open files in `passed`.
    pub fn write_pair(
        &mut self,
        (file, node): (OpenFile, u16),
        (from, length): (Buffers, u64),
        flags: u64,
        passed: &[u16],
    ) -> Reply {
        let (kind, mut done) = (file.socket_type(), self.process.thread().progress);
        let capacity = u64::from(self.files.node(node).queue.capacity);
        if let Object::Pair { from, .. } = file.object
            && kind == PACKETS
        {
            self.files.take_reset(from)?;
        }
        fail_if(kind != STREAM && length + 32 > capacity, EMSGSIZE)?;
        if file.shut & SENDING != 0 {
            // Kernels differ in whether packets raise the signal.
            unsupported_if(
                kind == PACKETS
                    && flags & MSG_NOSIGNAL == 0
                    && !self.process.signals.is_ignored(SIGPIPE),
            )?;
            return self
                .broken_pipe(kind == STREAM && flags & MSG_NOSIGNAL == 0 && done == 0, done);
        } else if kind == STREAM && length == 0 {
            return Ok(0);
        }
        // A datagram to an end that is closed takes the connection down.
        unsupported_if(!self.files.in_use().any(|other| reads(other, node)))?;
        while self.is_loaded_below(node, kind, 1)? {
            let end = if kind == STREAM {
                length.min(done + STREAM_BUFFER.min(capacity / 2 - 64))
            } else {
                length
            };
            self.enqueue(node, from, done..end)?;
            let passed = if done == 0 { passed } else { &[] };
            self.files.buffers.push(QueuedBuffer {
                passed: passed.len() as u8,
                ..QueuedBuffer::new(node, end - done)
            })?;
            passed.iter().try_for_each(|&index| self.pass_file(node, index))?;
            self.notify(|other| reads(other, node), POLLIN);
            done = end;
            if done == length {
                return Ok(done);
            }
        }
        self.wait_to_go_on(file, flags & MSG_DONTWAIT == 0, done)
    }

    fn pass_file(&mut self, node: u16, index: u16) -> Result {
        let files = &mut *self.files;
        let file = &mut files.open[usize::from(index)];
        // Sockets that hold each other are closed only when the kernel next looks for such.
        let holds = |from| from == node || files.passed.iter().any(|it| it.0 == from);
        unsupported_if(matches!(file.object, Object::Pair { from, .. } if holds(from)))?;
        file.references += 1;
        Ok(files.passed.push((node, index))?)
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

    /// Tells the other end that this one is gone.
    pub fn note_pair_closed(&mut self, file: OpenFile, from: u16, to: u16) -> Result {
        let has_unread = self.files.buffers_of(from).next().is_some();
        if file.socket_type() != DATAGRAM {
            self.files
                .in_use()
                .filter(|other| reads(other, to))
                .for_each(|other| other.is_reset |= has_unread);
            self.shut_pair(from, to, RECEIVING | SENDING);
        } else if has_unread {
            self.notify(|other| reads(other, to), POLLOUT);
        }
        self.clear_queue(from)
    }
}

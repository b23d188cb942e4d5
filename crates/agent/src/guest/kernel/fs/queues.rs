//! Bytes on their way through a pipe or a socket.
//!
//! They are the contents of a node, so they keep their markings. The kernel holds them in buffers,
//! which decide how much more fits, where a packet ends and when passed descriptors arrive. So the
//! same buffers are listed here.

use super::contents::contents;
use super::files::{Backing, Files};
use super::open_file::OpenFile;
use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;
use crate::guest::process::{Buffers, Wait};

pub const MAX_QUEUED_BUFFERS: usize = 4096;
/// The most descriptors that one message passes.
pub const MAX_PASSED_FILES: usize = 253;

/// The state of a node that is a queue.
#[derive(Clone, Copy, Default)]
pub struct Queue {
    /// How many of the node's bytes have been read.
    pub consumed: u32,
    /// For a pipe, the most buffers. For a socket, the sender's `SO_SNDBUF`.
    pub capacity: u32,
    /// Unless it is 0, the real buffers are not known until the queue has been emptied. They may
    /// take this much more of the capacity than those that are listed.
    pub doubt: u32,
    /// How often a named pipe has been opened to be read, and to be written.
    pub opens: [u32; 2],
}

#[derive(Clone, Copy)]
pub struct QueuedBuffer {
    pub node: u16,
    /// How many of `Files::passed` come with it.
    pub passed: u8,
    /// Whether it is a page of a file rather than a copy, and so takes no more bytes.
    pub is_lent: bool,
    pub size: u32,
    pub unread: u32,
}

impl QueuedBuffer {
    pub fn new(node: u16, size: u64) -> Self {
        Self { node, passed: 0, is_lent: false, size: size as u32, unread: size as u32 }
    }
}

impl Files {
    /// Adds an empty queue like that of a real pipe or socket.
    pub fn add_queue(&mut self, like: Stat, real: u32, capacity: u32) -> Result<u16, Full> {
        let node = self.add_new_node(like, real)?;
        self.node(node).queue.capacity = capacity;
        Ok(node)
    }

    pub fn queued_bytes(&mut self, node: u16) -> u64 {
        let queue = self.node(node);
        queue.stat.size - u64::from(queue.queue.consumed)
    }

    pub fn buffers_of(&self, node: u16) -> impl Iterator<Item = &QueuedBuffer> + Clone {
        self.buffers.iter().filter(move |buffer| buffer.node == node)
    }

    /// Takes over what the real pipe or socket `real` has to read, as the contents of `node`.
    pub fn adopt_queue(&mut self, node: u16, real: u32, has_packets: bool) -> Result {
        let (mut piece, mut size, mut copy) = ([0; 64 << 10], 0, None);
        while sys::poll(real)? & POLLIN != 0 {
            let length = sys::fill(nr::READ, [real.into()], &mut piece)?;
            unsupported_if(if has_packets { length == piece.len() as u64 } else { length == 0 })?;
            let copy = match copy {
                Some(copy) => copy,
                None => *copy.insert(sys::simple(nr::MEMFD_CREATE, [c"".as_ptr() as u64])?),
            };
            unsupported_if(
                sys::simple(nr::WRITE, [copy, piece.as_ptr() as u64, length])? < length,
            )?;
            self.buffers.push(QueuedBuffer::new(node, length))?;
            size += length;
        }
        let queue = self.node(node);
        if let Some(copy) = copy {
            (queue.backing, queue.real, queue.stat.size) = (Backing::Real, copy as u32, size);
        }
        if queue.stat.kind() == S_IFIFO && size > 0 {
            // Two neighbours hold more than a page together, but for the first.
            queue.queue.doubt = 2 * (size / PAGE) as u32 + 2;
        }
        Ok(())
    }
}

impl Kernel {
    /// Adds this `part` of the bytes in `from` to a queue. The caller lists their buffer.
    pub fn enqueue(&mut self, node: u16, from: Buffers, part: Range<u64>) -> Result {
        let (end, is_first) = (self.files.node(node).stat.size, part.start == 0);
        let added = self.each_buffer_in(from, part, |kernel, done, from, length| {
            kernel.write_node(node, end + done, from, length)
        });
        added.map(drop).map_err(|stop| if is_first { stop } else { stop.unless_error() })
    }

    /// Copies the first bytes of a queue to this `part` of `into`, and leaves them there.
    pub fn peek_queue(&mut self, node: u16, into: Buffers, part: Range<u64>) -> Reply {
        let start = u64::from(self.files.node(node).queue.consumed);
        self.each_buffer_in(into, part, |kernel, done, to, length| {
            kernel.read_node(node, start + done, to, length)
        })
    }

    /// Takes `length` bytes off a queue, and at least its first buffer if that has no more. Returns
    /// how many buffers are used up.
    pub fn consume_queue(&mut self, node: u16, length: u64) -> Result<usize> {
        /// A queue that is never empty starts over once it has moved this far.
        const MAX_CONSUMED: u64 = 256 << 10;
        let (files, mut left, mut used_up) = (&mut *self.files, length as u32, 0);
        while let Some(index) = files.buffers.iter().position(|buffer| buffer.node == node) {
            let buffer = &mut files.buffers[index];
            let taken = left.min(buffer.unread);
            (buffer.unread, buffer.passed, left) = (buffer.unread - taken, 0, left - taken);
            if buffer.unread == 0 {
                files.buffers.remove(index..index + 1);
                used_up += 1;
            }
            if left == 0 {
                break;
            }
        }
        files.node(node).queue.consumed += length as u32;
        let (rest, queue) = (files.queued_bytes(node), files.node(node));
        let consumed = u64::from(queue.queue.consumed);
        // Starting over keeps a busy queue within a few pages.
        if rest == 0 {
            (queue.backing, queue.queue.doubt) = (Backing::Own, 0);
        } else if consumed < MAX_CONSUMED || queue.backing != Backing::Own {
            return Ok(used_up);
        }
        (queue.queue.consumed, queue.stat.size) = (0, rest);
        self.process.memory.copy_out(contents(node) + consumed, contents(node), rest)?;
        Ok(used_up)
    }

    /// Drops all that a queue holds.
    pub fn clear_queue(&mut self, node: u16) -> Result {
        let queue = self.files.node(node);
        (queue.backing, queue.stat.size, queue.queue.consumed, queue.queue.doubt) =
            (Backing::Own, 0, 0, 0);
        self.files.buffers.retain(|buffer| buffer.node != node);
        while let Some(file) = self.files.take_passed(node) {
            self.release_file(file)?;
        }
        Ok(())
    }

    /// For a call on `file` that has moved `done` bytes, and can move no more now.
    pub fn wait_to_go_on(&mut self, file: OpenFile, may_wait: bool, done: u64) -> Reply {
        let may_wait = may_wait && file.flags & O_NONBLOCK == 0;
        if done > 0 && (!may_wait || self.process.is_interrupted()) {
            return Ok(done);
        } else if !may_wait {
            self.note_network_miss();
            return Err(EAGAIN.into());
        }
        // The input's peer sends its next message before any time passes.
        unsupported_if(file.has_timeout && !file.object.is_input_socket())?;
        self.process.thread().progress = done;
        Err(self.process.wait_or_restart(Wait::Files))
    }

    /// For a write of which `done` bytes have gone, and whose reader has left.
    pub fn broken_pipe(&mut self, sends_signal: bool, done: u64) -> Reply {
        if sends_signal {
            let about = self.process.signal_from_us(SIGPIPE, SI_USER);
            self.send_signal(None, about, Some(self.process.threads.current))?;
        }
        if done > 0 { Ok(done) } else { Err(EPIPE.into()) }
    }
}

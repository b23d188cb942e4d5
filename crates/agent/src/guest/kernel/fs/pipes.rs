//! Pipes, with and without a name. As in the kernel, one holds a number of buffers of a page each.

use super::files::Files;
use super::open_file::{Object, OpenFile};
use super::queues::QueuedBuffer;
use crate::guest::kernel::Kernel;
use crate::guest::linux::Template;
use crate::guest::prelude::*;
use crate::guest::process::{Attempt, Buffers, Wait};

/// The places in `Queue::opens`.
const READERS: usize = 0;
const WRITERS: usize = 1;

fn reads(file: &OpenFile, node: u16) -> bool {
    file.object == Object::Pipe(node) && file.may_read()
}

fn writes(file: &OpenFile, node: u16) -> bool {
    file.object == Object::Pipe(node) && file.may_write()
}

impl Files {
    pub fn has_reader(&mut self, node: u16) -> bool {
        self.in_use().any(|file| reads(file, node))
    }

    pub fn has_writer(&mut self, node: u16) -> bool {
        self.in_use().any(|file| writes(file, node))
    }

    pub fn is_pipe_full(&mut self, node: u16) -> Result<bool> {
        let (used, queue) = (self.buffers_of(node).count() as u32, self.node(node).queue);
        let may_be_full = used + queue.doubt >= queue.capacity;
        unsupported_if(may_be_full && queue.doubt > 0).map(|()| may_be_full)
    }

    /// The poll bits of an end of a pipe.
    pub fn pipe_events(&mut self, file: OpenFile, node: u16) -> Result<u32> {
        let mut events = 0;
        if file.may_read() {
            let has_had_writer = Some(self.node(node).queue.opens[WRITERS]) != file.partners_before;
            events |= bit_if(self.queued_bytes(node) > 0, POLLIN);
            events |= bit_if(has_had_writer && !self.has_writer(node), POLLHUP);
        }
        if file.may_write() {
            events |= bit_if(!self.is_pipe_full(node)?, POLLOUT)
                | bit_if(!self.has_reader(node), POLLERR);
        }
        Ok(events)
    }
}

impl Kernel {
    /// The reading and the writing end of a new pipe.
    pub fn new_pipe(&mut self, flags: u32) -> Result<[OpenFile; 2]> {
        let [reader, writer] = self.real.template(Template::Pipe)?;
        let (stat, capacity) = (self.stat_for_new(reader)?, self.real.capacity(reader)?);
        let pipe = Object::Pipe(self.files.add_queue(stat, reader, capacity)?);
        Ok([(reader, O_RDONLY), (writer, O_WRONLY)]
            .map(|(real, mode)| OpenFile::new(pipe, real, flags | mode)))
    }

    /// Waits until a pipe has something to read, and says whether it has. If not, it is at its end.
    pub fn await_bytes(&mut self, file: OpenFile, node: u16, may_wait: bool) -> Result<bool> {
        let has_bytes = self.files.queued_bytes(node) > 0;
        if !has_bytes && self.files.has_writer(node) {
            self.check_no_other_writer(file)?;
            self.wait_to_go_on(file, may_wait, 0)?;
        }
        Ok(has_bytes)
    }

    pub fn read_pipe(&mut self, file: OpenFile, node: u16, into: Buffers, length: u64) -> Reply {
        if length == 0 || !self.await_bytes(file, node, true)? {
            return Ok(0);
        }
        let total = self.peek_queue(node, into, 0..length)?;
        self.consume_pipe(node, total).map(|()| total)
    }

    pub fn consume_pipe(&mut self, node: u16, length: u64) -> Result {
        let was_full = self.files.is_pipe_full(node)?;
        if self.consume_queue(node, length)? > 0 && was_full {
            self.notify(|file| writes(file, node), POLLOUT);
        }
        Ok(())
    }

    pub fn write_pipe(&mut self, file: OpenFile, node: u16, from: Buffers, length: u64) -> Reply {
        let (before, is_first) =
            (self.process.thread().progress, self.process.thread().attempt == Attempt::First);
        if length == 0 {
            return Ok(0);
        } else if !self.files.has_reader(node) {
            return self.broken_pipe(true, before);
        }
        let (mut done, odd) = (before, (length % PAGE) as u32);
        let last = self.files.buffers.iter().rposition(|buffer| buffer.node == node);
        let has_room = |&last: &usize| {
            let buffer = self.files.buffers[last];
            !buffer.is_lent && buffer.size + odd <= PAGE as u32
        };
        if let Some(last) = last.filter(|_| is_first && odd > 0).filter(has_room) {
            self.enqueue(node, from, 0..odd.into())?;
            let buffer = &mut self.files.buffers[last];
            (buffer.size, buffer.unread, done) =
                (buffer.size + odd, buffer.unread + odd, odd.into());
        }
        while done < length && !self.files.is_pipe_full(node)? {
            let end = length.min(done + PAGE);
            self.enqueue(node, from, done..end)?;
            self.files.buffers.push(QueuedBuffer::new(node, end - done))?;
            done = end;
        }
        if done > before {
            self.notify_readers(node);
        }
        if done == length { Ok(done) } else { self.wait_to_go_on(file, true, done) }
    }

    pub fn notify_readers(&mut self, node: u16) {
        self.notify(|file| reads(file, node), POLLIN);
    }

    /// `F_SETPIPE_SZ`.
    pub fn resize_pipe(&mut self, node: u16, size: u32) -> Reply {
        /// What anyone may ask for, unless the machine is set otherwise.
        const USUAL_MAX_SIZE: u32 = 1 << 20;
        unsupported_if(size > USUAL_MAX_SIZE || self.files.node(node).queue.doubt > 0)?;
        let buffers = size.div_ceil(PAGE as u32).next_power_of_two();
        fail_if(self.files.buffers_of(node).count() > buffers as usize, EBUSY)?;
        self.files.node(node).queue.capacity = buffers;
        self.notify(|file| writes(file, node), u32::MAX);
        Ok(u64::from(buffers) * PAGE)
    }

    /// Gives a new `file` of a named pipe the descriptor `number`, and waits for its other end.
    pub fn open_named_pipe(&mut self, number: usize, mut file: OpenFile, node: u16) -> Reply {
        let may_wait = file.flags & O_NONBLOCK == 0;
        let (has_reader, has_writer) = (self.files.has_reader(node), self.files.has_writer(node));
        fail_if(!may_wait && !file.may_read() && !has_reader, ENXIO)?;
        if !has_reader && !has_writer {
            let [real, _] = self.real.template(Template::Pipe)?;
            self.files.node(node).queue.capacity = self.real.capacity(real)?;
        }
        let opens = &mut self.files.node(node).queue.opens;
        opens[READERS] += u32::from(file.may_read());
        opens[WRITERS] += u32::from(file.may_write());
        let (has_partner, partners) = match file.flags & O_ACCMODE {
            O_RDONLY => (has_writer, opens[WRITERS]),
            O_WRONLY => (has_reader, opens[READERS]),
            _ => (true, 0),
        };
        file.partners_before = (!has_partner).then_some(partners);
        self.add_file_as(number, file)?;
        self.process.wake_file_waiters(u64::MAX);
        if has_partner || !may_wait { Ok(number as u64) } else { self.await_partner(number as u64) }
    }

    /// Waits in `open` until the other end of the named pipe behind `number` has been opened.
    pub fn await_partner(&mut self, number: u64) -> Reply {
        let file = self.file(number).map_err(Stop::unless_error)?;
        let Object::Pipe(node) = file.object else { return Err(Stop::Unsupported) };
        let partners =
            self.files.node(node).queue.opens[if file.may_read() { WRITERS } else { READERS }];
        if Some(partners) != file.partners_before {
            return Ok(number);
        }
        self.process.thread().progress = number + 1;
        let stop = self.process.wait_or_restart(Wait::Files);
        if !matches!(stop, Stop::Waiting) {
            self.close(number)?;
        }
        Err(stop)
    }

    /// Tells the other ends that an open file of a pipe is gone.
    pub fn note_pipe_closed(&mut self, node: u16) -> Result {
        match (self.files.has_reader(node), self.files.has_writer(node)) {
            (false, false) => self.clear_queue(node)?,
            (true, true) => {}
            _ => self.notify(|file| file.object == Object::Pipe(node), u32::MAX),
        }
        Ok(())
    }
}

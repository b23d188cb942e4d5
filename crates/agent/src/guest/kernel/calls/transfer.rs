//! Calls that read and write, on any kind of descriptor. They move the bytes of one buffer or of an
//! array of them, and wait where Linux would.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Object, OpenFile, RECEIVING, SENDING, SocketKind, TRANSIT};
use crate::guest::linux::SocketAddress;
use crate::guest::prelude::*;
use crate::guest::process::{Buffers, MAX_TRANSFER, Sender, Wait};

/// `MSG_` flags.
pub const PEEK: u64 = 2;
pub const TRUNCATED: u64 = 0x20;
pub const DONT_WAIT: u64 = 0x40;
pub const WAIT_ALL: u64 = 0x100;
pub const NO_SIGNAL: u64 = 0x4000;
/// Beyond the 32 bits of those: the call has named the peer as where to send.
pub const ADDRESSED: u64 = 1 << 32;

/// Moving this many bytes takes one unit of fuel.
pub const BYTES_PER_FUEL: u64 = 16;
/// The most that fits in a UDP datagram.
const MAX_DATAGRAM: u64 = 65_507;

impl Kernel {
    pub fn transfer_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [file, address, count, offset, ..] = arguments;
        let (one, many) = (Buffers::One(address, count), Buffers::Many(address, count));
        Some(match number {
            nr::READ => self.receive(file, one, None, 0),
            nr::WRITE => self.send(file, one, None, 0),
            nr::READV => self.receive(file, many, None, 0),
            nr::WRITEV => self.send(file, many, None, 0),
            nr::PREAD64 | nr::PREADV | nr::PWRITE64 | nr::PWRITEV if (offset as i64) < 0 => {
                Err(EINVAL.into())
            }
            nr::PREAD64 => self.receive(file, one, Some(offset), 0),
            nr::PWRITE64 => self.send(file, one, Some(offset), 0),
            nr::PREADV => self.receive(file, many, Some(offset), 0),
            nr::PWRITEV => self.send(file, many, Some(offset), 0),
            nr::GETRANDOM => self.random_bytes(file, address, count as u32),
            nr::SENDFILE => self.send_file(file, address, count, offset),
            nr::COPY_FILE_RANGE => self.refuse_copy(arguments),
            _ => return None,
        })
    }

    /// Calls `transfer` with the bytes moved so far and each buffer, until one is not used up.
    fn each_buffer(
        &mut self,
        buffers: Buffers,
        mut transfer: impl FnMut(&mut Self, u64, u64, u64) -> Reply,
    ) -> Reply {
        let (mut total, mut index) = (0, 0);
        while let Some([address, length]) = buffers.get(&mut self.process.memory, index)? {
            let moved = match transfer(self, total, address, length.min(MAX_TRANSFER - total)) {
                // Whether the bytes before the bad buffer count depends on the kind of file.
                Err(Stop::Error(EFAULT)) if total > 0 => return Err(Stop::Unsupported),
                moved => moved?,
            };
            (total, index) = (total + moved, index + 1);
            if moved < length {
                break;
            }
        }
        self.clock.fuel.consume((total / BYTES_PER_FUEL) as i64);
        Ok(total)
    }

    /// Looks up a descriptor for a call that it must be `open_for`. Gives it with the offset to
    /// use, and the buffers' length.
    fn for_transfer(
        &mut self,
        number: u64,
        open_for: fn(&OpenFile) -> bool,
        buffers: Buffers,
        at: Option<u64>,
    ) -> Result<(OpenFile, u64)> {
        let mut file = self.file(number)?;
        let can_seek = file.object.is_file() || file.object.is_device();
        if at.is_some() && !can_seek {
            let is_sure = matches!(file.object, Object::Pipe(_)) || file.socket.is_some();
            return Err(if is_sure { ESPIPE.into() } else { Stop::Unsupported });
        }
        fail_if(!open_for(&file), EBADF)?;
        file.offset = at.unwrap_or(file.offset);
        let length = buffers.length(&mut self.process.memory)?;
        // An empty array is done with before the file is looked at.
        let is_empty_array = length == 0 && matches!(buffers, Buffers::Many(..));
        unsupported_if(is_empty_array && !file.object.is_file())?;
        fail_if(file.offset.saturating_add(length) > i64::MAX as u64, EINVAL)?;
        Ok((file, length))
    }

    fn advance(&mut self, number: u64, file: OpenFile, at: Option<u64>, moved: u64) -> Reply {
        if at.is_none() && file.object.is_file() {
            self.open_file(number)?.offset = file.offset + moved;
        }
        Ok(moved)
    }

    pub fn receive(&mut self, number: u64, into: Buffers, at: Option<u64>, flags: u64) -> Reply {
        let (file, length) = self.for_transfer(number, OpenFile::may_read, into, at)?;
        let offset = file.offset;
        let total = match file.object {
            Object::Node(node) if self.files.node(node).stat.kind() == S_IFDIR => {
                return Err(if length == 0 { Stop::Unsupported } else { EISDIR.into() });
            }
            Object::Node(node) => self.each_buffer(into, |kernel, done, to, length| {
                kernel.read_node(node, offset + done, to, length)
            })?,
            Object::Real => self.each_buffer(into, |kernel, done, to, length| {
                kernel.process.memory.read_real(file.real, offset + done, to, length)
            })?,
            Object::Output(stream) => self.each_buffer(into, |kernel, done, to, length| {
                kernel.read_output(stream, offset + done, to, length)
            })?,
            Object::Null => 0,
            Object::Zeroes => self.each_buffer(into, |kernel, _, to, length| {
                kernel.process.memory.bytes_mut(to, length)?.fill(0);
                Ok(length)
            })?,
            Object::Random => {
                self.each_buffer(into, |kernel, _, to, length| kernel.get_random(to, length))?
            }
            Object::Pipe(_) if length == 0 => 0,
            Object::Counter { .. } if length < 8 => return Err(EINVAL.into()),
            Object::Epoll => return Err(EINVAL.into()),
            // For a socket, `read` and `recv` differ in this.
            _ if length == 0 => return Err(Stop::Unsupported),
            _ => self.receive_when_ready(number, file, into, length, flags)?,
        };
        self.advance(number, file, at, total)
    }

    /// Reads from something that may have nothing to give yet.
    fn receive_when_ready(
        &mut self,
        number: u64,
        file: OpenFile,
        into: Buffers,
        length: u64,
        flags: u64,
    ) -> Reply {
        match file.object {
            Object::Silent(events) if self.waits_when_read(file, events, length) => {
                self.check_event_sources()?;
            }
            Object::Pipe(_) | Object::Pair { .. } | Object::Counter { .. } => {}
            object if object.is_input_socket() => {}
            _ => return Err(Stop::Unsupported),
        }
        if self.readiness(file) & (POLLIN | POLLHUP) == 0 {
            if file.flags & O_NONBLOCK != 0 || flags & DONT_WAIT != 0 {
                self.note_network_miss();
                return Err(EAGAIN.into());
            }
            let has_other_writers = self.machine.event_sources.other_processes;
            unsupported_if(has_other_writers && !file.object.is_input_socket())?;
            return Err(self.process.wait_or_restart(Wait::Files));
        }
        let total = match (file.object, into) {
            (Object::Counter { value, is_semaphore }, Buffers::One(to, _)) => {
                let taken = if is_semaphore { 1 } else { value };
                self.process.memory.write(to, taken).map_err(|_| Stop::Unsupported)?;
                self.set_counter(number, value - taken, POLLOUT)?
            }
            (Object::Pipe(node) | Object::Pair { from: node, .. }, _) if flags & TRUNCATED == 0 => {
                let start = self.files.node(node).queue.consumed;
                let total = self.each_buffer(into, |kernel, done, to, length| {
                    kernel.read_node(node, start + done, to, length)
                })?;
                self.consume_queue(node, if flags & PEEK == 0 { total } else { 0 });
                total
            }
            (Object::Stream | Object::Datagrams, _) => self.read_network(file, into, flags)?,
            _ => return Err(Stop::Unsupported),
        };
        let is_at_end = match file.object {
            Object::Stream => self.network.has_hung_up(),
            Object::Pair { .. } => file.shut & RECEIVING != 0,
            _ => true,
        };
        // It would wait for the rest.
        unsupported_if(flags & WAIT_ALL != 0 && total < length && !is_at_end)?;
        Ok(total)
    }

    /// Whether reading a silent descriptor, which has these poll bits, waits rather than fails.
    fn waits_when_read(&self, file: OpenFile, events: u32, length: u64) -> bool {
        /// What is read from a signalfd; a timerfd and inotify ask for less.
        const MAX_RECORD: u64 = 128;
        match file.socket {
            // One that listens cannot be written either.
            Some(_) => events == POLLOUT,
            None => length >= MAX_RECORD && events == 0,
        }
    }

    fn set_counter(&mut self, number: u64, new: u64, event: u32) -> Reply {
        let index = self.process.descriptors.get(number)?.file;
        if let Object::Counter { value, .. } = &mut self.open_file(number)?.object {
            *value = new;
        }
        self.notify_open_files(|other, _| other == index, event);
        Ok(8)
    }

    fn read_network(&mut self, file: OpenFile, into: Buffers, flags: u64) -> Reply {
        let (whole, is_datagram) = (self.network.unread_bytes(), file.object == Object::Datagrams);
        let mut total = self.each_buffer(into, Self::peek_network).map_err(Stop::unless_error)?;
        // Sequenced packets lose what does not fit, and a stream drops what is asked for so.
        let has_packets = file.socket.is_some_and(|kind| kind.1 != STREAM);
        unsupported_if(!is_datagram && (flags & TRUNCATED != 0 || has_packets && total < whole))?;
        if flags & PEEK == 0 {
            self.network.consume(if is_datagram { whole } else { total });
        }
        if let (Buffers::One(to, length), false) = (into, is_datagram || has_packets) {
            while flags & (WAIT_ALL | PEEK | DONT_WAIT) == WAIT_ALL
                && file.flags & O_NONBLOCK == 0
                && total < length
                && self.advance_network()
            {
                let more =
                    self.peek_network(0, to + total, length - total).map_err(Stop::unless_error)?;
                self.network.consume(more);
                total += more;
            }
        }
        Ok(if is_datagram && flags & TRUNCATED != 0 { whole } else { total })
    }

    pub fn send(&mut self, number: u64, from: Buffers, at: Option<u64>, flags: u64) -> Reply {
        let (mut file, length) = self.for_transfer(number, OpenFile::may_write, from, at)?;
        if file.flags & O_APPEND != 0 && length > 0 && file.object.is_file() {
            file.offset = self.stat_of_file(file)?.size;
        }
        let offset = file.offset;
        // Only `sendto` and `sendmsg` can say where a datagram is to go.
        let has_destination = self.machine.input_socket.is_connected || flags & ADDRESSED != 0;
        let total = match (file.object, from) {
            (Object::Node(_) | Object::Output(_) | Object::Pipe(_), _) if length == 0 => 0,
            (Object::Node(node), _) => {
                self.note_modified(node, offset + length)?;
                self.each_buffer(from, |kernel, done, from, length| {
                    kernel.write_node(node, offset + done, from, length)
                })?
            }
            (Object::Output(stream), _) => {
                self.each_buffer(from, |kernel, done, from, length| {
                    kernel.discard_bytes(from, length)?;
                    kernel.write_output(stream, offset + done, from, length).map(|()| length)
                })?
            }
            (Object::Null | Object::Zeroes, _) => length,
            _ if file.shut & SENDING != 0 => return Err(self.broken_pipe(flags)),
            (Object::Pipe(_), _) if self.readiness(file) & POLLERR != 0 => {
                return Err(self.broken_pipe(flags));
            }
            (Object::Pair { .. }, _) if length == 0 => 0,
            (Object::Pipe(node) | Object::Pair { to: node, .. }, _) => {
                self.make_room_in_queue(node, length)?;
                let end = self.node_size(node);
                self.each_buffer(from, |kernel, done, from, length| {
                    kernel.write_node(node, end + done, from, length)
                })?
            }
            (Object::Counter { value, .. }, Buffers::One(from, 8)) => {
                // At the largest value it would wait, or fail.
                let sum = value.checked_add(self.process.memory.read(from)?);
                let sum = sum.filter(|&sum| sum < u64::MAX - 1);
                self.set_counter(number, sum.ok_or(Stop::Unsupported)?, POLLIN)?
            }
            (Object::Datagrams, _) if length > MAX_DATAGRAM => return Err(Stop::Unsupported),
            (Object::Datagrams, _) if !has_destination => return Err(Stop::Unsupported),
            // As when a program logs to a syslog that was not there.
            (Object::Silent(_) | Object::Unconnected, _)
                if file.socket == Some(SocketKind(UNIX, DATAGRAM))
                    && SocketAddress::of(file.real, nr::GETPEERNAME).is_err() =>
            {
                return Err(ENOTCONN.into());
            }
            (Object::Stream | Object::Datagrams | Object::Random, _) => self
                .each_buffer(from, |kernel, _, from, length| kernel.discard_bytes(from, length))?,
            _ => return Err(Stop::Unsupported),
        };
        self.advance(number, file, at, total)
    }

    /// Takes bytes that nobody will look at, if they can be read.
    fn discard_bytes(&mut self, from: u64, length: u64) -> Reply {
        if self.process.memory.readable(from, length) < length {
            self.process.memory.for_reading(from, length)?;
        }
        Ok(length)
    }

    fn broken_pipe(&mut self, flags: u64) -> Stop {
        if flags & NO_SIGNAL == 0 {
            self.process.send_signal(SIGPIPE, Some(self.process.threads.current), Sender::Kill);
        }
        EPIPE.into()
    }

    /// Copies from a regular file by way of memory that the program does not know of.
    fn send_file(&mut self, to: u64, from: u64, position: u64, count: u64) -> Reply {
        let (source, sink) = (self.file(from)?, self.file(to).map_err(Stop::unless_error)?);
        let stat = self.stat_of_file(source)?;
        let at = self.process.memory.read_optional::<u64>(position)?;
        let start = at.unwrap_or(source.offset);
        let length = count.min(stat.size.saturating_sub(start));
        let is_usual = stat.kind() == S_IFREG
            && (stat.size > 0 && stat.blocks > 0 || source.object != Object::Real)
            && source.may_read()
            && sink.may_write()
            && sink.flags & O_APPEND == 0
            && sink.object != source.object
            && matches!(sink.object, Object::Node(_) | Object::Output(_) | Object::Stream)
            && start.saturating_add(count) <= i64::MAX as u64
            && length <= TRANSIT.end - TRANSIT.start;
        unsupported_if(!is_usual)?;
        if length == 0 {
            return Ok(0);
        }
        let length = self.receive(from, Buffers::One(TRANSIT.start, length), Some(start), 0)?;
        let sent = self.send(to, Buffers::One(TRANSIT.start, length), None, 0)?;
        self.process.memory.write_optional(position, start + sent)?;
        self.advance(from, source, at, sent)
    }

    /// `copy_file_range` to standard output, which the kernel refuses between file systems.
    fn refuse_copy(&mut self, [from, from_at, to, to_at, _, flags]: Arguments) -> Reply {
        let (source, sink) = (self.file(from)?, self.file(to)?);
        let is_usual = source.may_read() && matches!(sink.object, Object::Output(_));
        if is_usual && source.object.is_file() && [from_at, to_at, flags] == [0; 3] {
            // SAFETY: it is given no pointer, and copies no byte.
            unsafe { sys::call(nr::COPY_FILE_RANGE, [source.real.into(), 0, sink.real.into()]) }?;
        }
        Err(Stop::Unsupported)
    }

    fn random_bytes(&mut self, to: u64, length: u64, flags: u32) -> Reply {
        /// Kernels differ in how much more they give at once.
        const MAX_LENGTH: u64 = (32 << 20) - 1;
        fail_if(flags > 5, EINVAL)?;
        unsupported_if(length > MAX_LENGTH)?;
        self.get_random(to, length).map_err(Stop::unless_error)
    }

    fn get_random(&mut self, to: u64, length: u64) -> Reply {
        self.random.fill(self.process.memory.bytes_mut(to, length)?);
        Ok(length)
    }
}

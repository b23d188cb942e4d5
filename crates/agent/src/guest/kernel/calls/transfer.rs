//! Calls that read and write, on any kind of descriptor. They move the bytes of one buffer or of an
//! array of them, and wait where Linux would.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Object, OpenFile, Received, SENDING, SocketKind};
use crate::guest::linux::SocketAddress;
use crate::guest::prelude::*;
use crate::guest::process::{Buffers, MAX_TRANSFER};

/// Beyond the 32 bits of the `MSG_` flags: the call has named the peer as where to send.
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
            nr::READ => self.receive(file, one, None),
            nr::WRITE => self.send(file, one, None, 0),
            nr::READV => self.receive(file, many, None),
            nr::WRITEV => self.send(file, many, None, 0),
            nr::PREAD64 | nr::PREADV | nr::PWRITE64 | nr::PWRITEV if (offset as i64) < 0 => {
                Err(EINVAL.into())
            }
            nr::PREAD64 => self.receive(file, one, Some(offset)),
            nr::PWRITE64 => self.send(file, one, Some(offset), 0),
            nr::PREADV => self.receive(file, many, Some(offset)),
            nr::PWRITEV => self.send(file, many, Some(offset), 0),
            nr::GETRANDOM => self.random_bytes(file, address, count as u32),
            _ => return None,
        })
    }

    /// Calls `transfer` with the bytes moved so far and each buffer, until one is not used up.
    pub fn each_buffer(
        &mut self,
        buffers: Buffers,
        transfer: impl FnMut(&mut Self, u64, u64, u64) -> Reply,
    ) -> Reply {
        self.each_buffer_in(buffers, 0..MAX_TRANSFER, transfer)
    }

    /// The same for a `part` of their bytes.
    pub fn each_buffer_in(
        &mut self,
        buffers: Buffers,
        part: Range<u64>,
        mut transfer: impl FnMut(&mut Self, u64, u64, u64) -> Reply,
    ) -> Reply {
        let (mut total, mut index, mut to_skip) = (0, 0, part.start);
        while let Some([address, length]) = buffers.get(&mut self.process.memory, index)? {
            let skipped = to_skip.min(length);
            let wanted = (length - skipped).min(part.end - part.start - total);
            let moved = match transfer(self, total, address + skipped, wanted) {
                // Whether the bytes before the bad buffer count depends on the kind of file.
                Err(Stop::Error(EFAULT)) if total > 0 => return Err(Stop::Unsupported),
                moved => moved?,
            };
            (total, index, to_skip) = (total + moved, index + 1, to_skip - skipped);
            if skipped + moved < length {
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
            let is_sure = file.object.is_pipe() || file.socket.is_some();
            return Err(if is_sure { ESPIPE.into() } else { Stop::Unsupported });
        }
        fail_if(!open_for(&file), EBADF)?;
        file.offset = at.unwrap_or(file.offset);
        let length = buffers.length(&mut self.process.memory)?;
        // An empty array is done with before the file is looked at.
        let is_empty_array = length == 0 && matches!(buffers, Buffers::Many(..));
        unsupported_if(
            is_empty_array && !file.object.is_file() && !matches!(file.object, Object::Pipe(_)),
        )?;
        fail_if(file.offset.saturating_add(length) > i64::MAX as u64, EINVAL)?;
        Ok((file, length))
    }

    fn advance(&mut self, number: u64, file: OpenFile, at: Option<u64>, moved: u64) -> Reply {
        if at.is_none() && file.object.is_file() {
            self.open_file(number)?.offset = file.offset + moved;
        }
        Ok(moved)
    }

    pub fn receive(&mut self, number: u64, into: Buffers, at: Option<u64>) -> Reply {
        let (file, length) = self.for_transfer(number, OpenFile::may_read, into, at)?;
        let offset = file.offset;
        let total = match file.object {
            Object::Node(node) if self.files.node(node).stat.is_folder() => {
                let is_empty_array = length == 0 && matches!(into, Buffers::Many(..));
                fail_if(!is_empty_array, EISDIR).map(|()| 0)?
            }
            Object::Real if length == 0 && matches!(into, Buffers::Many(..)) => 0,
            Object::Node(node) => self.each_buffer(into, |kernel, done, to, length| {
                kernel.read_node(node, offset + done, to, length)
            })?,
            Object::ProcFolder if length > 0 => return Err(EISDIR.into()),
            Object::ProcText(node) if length > 0 => {
                self.refresh_proc_text(file, node)?;
                self.each_buffer(into, |kernel, done, to, length| {
                    kernel.read_node(node, offset + done, to, length)
                })?
            }
            Object::Real => {
                let id = self.locate_descriptor(number)?.file;
                let real = self.real_file(id).ok_or(Stop::Unsupported)?;
                self.each_buffer(into, |kernel, done, to, length| {
                    kernel.read_real(real, offset + done, to, length)
                })?
            }
            Object::Output(stream) => self.each_buffer(into, |kernel, done, to, length| {
                kernel.read_output(stream, offset + done, to, length)
            })?,
            Object::Null => 0,
            Object::Zeroes | Object::Full => self.each_buffer(into, |kernel, _, to, length| {
                kernel.process.memory.bytes_mut(to, length)?.fill(0);
                Ok(length)
            })?,
            Object::Random => {
                self.each_buffer(into, |kernel, _, to, length| kernel.get_random(to, length))?
            }
            Object::Pipe(node) => self.read_pipe(file, node, into, length)?,
            Object::InputPipe | Object::Terminal if length == 0 => 0,
            Object::InputPipe if self.network_events(file.object).0 == 0 => {
                self.wait_to_go_on(file, true, 0)?
            }
            Object::InputPipe => self.read_network(file, into, 0)?,
            Object::Terminal => self.read_terminal(file, into)?,
            Object::Counter { .. } | Object::Timer | Object::Signals(_) => {
                self.read_events(number, file, into)?
            }
            Object::Epoll | Object::Process(_) => return Err(EINVAL.into()),
            Object::Silent(events) if file.socket.is_none() => {
                /// An inotify instance may refuse a smaller buffer.
                const MIN_LENGTH: u64 = 128;
                unsupported_if(length < MIN_LENGTH || events != 0)?;
                self.await_silent(file, true)?
            }
            _ if file.socket.is_none() => return Err(Stop::Unsupported),
            _ if length == 0 => 0,
            _ => {
                let received = self.receive_on_socket(number, into, 0)?;
                self.drop_passed(file, received.passed).map(|()| received.length)?
            }
        };
        self.advance(number, file, at, total)
    }

    /// Waits to read from a descriptor that has nothing to say.
    fn await_silent(&mut self, file: OpenFile, may_wait: bool) -> Reply {
        self.check_event_sources()?;
        if may_wait {
            self.check_no_other_writer(file)?;
        }
        self.wait_to_go_on(file, may_wait, 0)
    }

    /// Reads from a socket, with `MSG_` flags.
    pub fn receive_on_socket(
        &mut self,
        number: u64,
        into: Buffers,
        flags: u64,
    ) -> Result<Received> {
        let (file, room) = (self.file(number)?, into.length(&mut self.process.memory)?);
        let may_wait = flags & MSG_DONTWAIT == 0;
        let length = match file.object {
            Object::Pair { from: node, .. } | Object::Netlink { node, .. } => {
                return self.read_socket_queue(file, node, into, room, flags);
            }
            Object::Connected { .. } if room > 0 => {
                self.take_refusal(number)?;
                self.wait_to_go_on(file, may_wait, 0)?
            }
            // One that listens cannot be written either.
            Object::Silent(POLLOUT) if room > 0 => self.await_silent(file, may_wait)?,
            Object::Stream(_) | Object::Datagrams if room > 0 => {
                if self.readiness(number)? & (POLLIN | POLLHUP) == 0 {
                    self.wait_to_go_on(file, may_wait, 0)?;
                }
                let whole = self.unread_bytes(0, true);
                let length = self.read_network(file, into, flags)?;
                if file.object == Object::Datagrams {
                    return Ok(Received { length, whole, passed: 0 });
                }
                // It would wait for the rest.
                unsupported_if(
                    flags & MSG_WAITALL != 0 && length < room && !self.network.has_hung_up(),
                )?;
                length
            }
            _ => return Err(Stop::Unsupported),
        };
        Ok(Received { length, whole: length, passed: 0 })
    }

    /// Reads what the input's peer has sent to `file`.
    pub fn read_network(&mut self, file: OpenFile, into: Buffers, flags: u64) -> Reply {
        let connection = file.object.connection().ok_or(Stop::Unsupported)?;
        let is_datagram = file.object == Object::Datagrams;
        let has_packets = file.socket.is_some_and(|kind| kind.1 != STREAM);
        let whole = self.unread_bytes(connection, true);
        let part = 0..if has_packets { whole } else { MAX_TRANSFER };
        let peek = |it: &mut Self, done, to, length| it.peek_network(connection, done, to, length);
        let mut total = self.each_buffer_in(into, part, peek).map_err(Stop::unless_error)?;
        // Sequenced packets lose what does not fit, and a stream drops what is asked for so.
        unsupported_if(!is_datagram && (flags & MSG_TRUNC != 0 || has_packets && total < whole))?;
        if flags & MSG_PEEK == 0 {
            self.consume_network(connection, if is_datagram { whole } else { total });
        }
        if let (Buffers::One(to, length), false) = (into, has_packets) {
            while flags & (MSG_WAITALL | MSG_PEEK | MSG_DONTWAIT) == MSG_WAITALL
                && file.flags & O_NONBLOCK == 0
                && total < length
                && !self.network.opens_next
                && self.advance_network()
            {
                let more = peek(self, 0, to + total, length - total).map_err(Stop::unless_error)?;
                self.consume_network(connection, more);
                total += more;
            }
        }
        Ok(total)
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
            (Object::Node(_) | Object::Output(_), _) if length == 0 => 0,
            (Object::Node(node), _) => {
                self.note_written(node, offset..offset + length)?;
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
            (Object::Full, _) => return Err(ENOSPC.into()),
            (Object::Pipe(node), _) => self.write_pipe(file, node, from, length)?,
            (Object::Pair { to, .. }, _) => {
                self.write_pair((file, to), (from, length), flags, &[])?
            }
            (Object::Netlink { node, .. }, _) => self.ask_by_netlink(number, node, from, length)?,
            (Object::Counter { value, .. }, _) => self.write_counter(number, value, from)?,
            (Object::Timer | Object::Signals(_) | Object::Process(_) | Object::Epoll, _) => {
                return Err(EINVAL.into());
            }
            _ if file.shut & SENDING != 0 => self.broken_pipe(flags & MSG_NOSIGNAL == 0, 0)?,
            (Object::Datagrams | Object::Connected { .. }, _) if length > MAX_DATAGRAM => {
                return Err(Stop::Unsupported);
            }
            (Object::Connected { port, .. }, _) => {
                self.take_refusal(number)?;
                let sent = self.each_buffer(from, |kernel, _, from, length| {
                    kernel.discard_bytes(from, length)
                });
                sent.map_err(Stop::unless_error)
                    .and_then(|_| self.note_refusal(number, file, port))
                    .map(|()| length)?
            }
            (Object::ProcText(_), Buffers::One(from, length)) => {
                self.write_proc_text(file, from, length)?
            }
            (Object::Datagrams, _) if !has_destination => return Err(Stop::Unsupported),
            // As when a program logs to a syslog that was not there.
            (Object::Silent(_) | Object::Unconnected, _)
                if file.socket == Some(SocketKind(UNIX, DATAGRAM))
                    && SocketAddress::of(file.real, nr::GETPEERNAME).is_err() =>
            {
                return Err(ENOTCONN.into());
            }
            (Object::Stream(_) | Object::Datagrams | Object::Random | Object::Terminal, _) => {
                let sent = self.each_buffer(from, |kernel, _, from, length| {
                    kernel.discard_bytes(from, length)
                })?;
                if file.object.is_input_socket() {
                    self.note_reply(from)?;
                }
                sent
            }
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

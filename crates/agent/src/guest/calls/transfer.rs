//! Reading and writing.

use super::super::Agent;
use super::super::files::{Object, OpenFile};
use super::super::sys::{
    EAGAIN, EBADF, EFAULT, EINVAL, EISDIR, ENOSYS, ENOTCONN, EPIPE, ESPIPE, O_ACCMODE, O_APPEND,
    O_NONBLOCK, O_PATH, O_RDONLY, O_WRONLY, POLLHUP, POLLIN, S_IFDIR, SIGPIPE, nr,
};
use super::{Arguments, Reply, Stop};

/// `MSG_` flags.
pub const PEEK: u64 = 2;
pub const TRUNCATED: u64 = 0x20;
pub const DONT_WAIT: u64 = 0x40;
pub const WAIT_ALL: u64 = 0x100;
pub const NO_SIGNAL: u64 = 0x4000;

/// The memory that a call reads into or writes from.
#[derive(Clone, Copy)]
pub enum Buffers {
    /// An address and a length.
    One(u64, u64),
    /// The address of an array of `iovec`, and their number.
    Many(u64, u64),
}

impl Agent {
    pub(super) fn transfer_call(&mut self, number: u64, arguments: Arguments) -> Option<Reply> {
        let [file, address, count, offset, ..] = arguments;
        let (one, many) = (Buffers::One(address, count), Buffers::Many(address, count));
        Some(match number {
            nr::READ => self.receive(file, one, None, 0),
            nr::WRITE => self.send(file, one, None, 0),
            nr::READV => self.receive(file, many, None, 0),
            nr::WRITEV => self.send(file, many, None, 0),
            nr::PREAD | nr::PREADV | nr::PWRITE | nr::PWRITEV if (offset as i64) < 0 => {
                Err(EINVAL.into())
            }
            nr::PREAD => self.receive(file, one, Some(offset), 0),
            nr::PWRITE => self.send(file, one, Some(offset), 0),
            nr::PREADV => self.receive(file, many, Some(offset), 0),
            nr::PWRITEV => self.send(file, many, Some(offset), 0),
            // Programs are ready for a kernel or a file system without these, and copy by hand.
            nr::COPY_FILE_RANGE => Err(ENOSYS.into()),
            nr::SENDFILE | nr::SPLICE => Err(EINVAL.into()),
            _ => return None,
        })
    }

    /// Calls `transfer` with the bytes moved so far and each buffer, until one is not used up.
    fn each_buffer(
        &mut self,
        buffers: Buffers,
        mut transfer: impl FnMut(&mut Self, u64, u64, u64) -> Reply,
    ) -> Reply {
        const MOST_BUFFERS: u64 = 1024;
        const LONGEST: u64 = 0x7fff_f000;
        let total = match buffers {
            Buffers::One(_, length) if (length as i64) < 0 => return Err(EFAULT.into()),
            Buffers::One(address, length) => transfer(self, 0, address, length.min(LONGEST))?,
            Buffers::Many(_, count) if count > MOST_BUFFERS => return Err(EINVAL.into()),
            Buffers::Many(array, count) => {
                let mut total = 0;
                for index in 0..count {
                    let [address, length]: [u64; 2] = self.read(array.wrapping_add(index * 16))?;
                    let moved = transfer(self, total, address, length.min(LONGEST))?;
                    total += moved;
                    if moved < length {
                        break;
                    }
                }
                total
            }
        };
        self.burn((total / 16) as i64);
        Ok(total)
    }

    /// Looks up a descriptor for a call that `forbidden` files refuse, and the offset to use.
    fn for_transfer(
        &mut self,
        number: u64,
        forbidden: u32,
        at: Option<u64>,
    ) -> Result<OpenFile, Stop> {
        let mut file = *self.world.files.get(number)?;
        if file.flags & O_ACCMODE == forbidden || file.flags & O_PATH != 0 {
            return Err(EBADF.into());
        } else if at.is_some() && !file.object.can_seek() {
            return Err(ESPIPE.into());
        }
        file.offset = at.unwrap_or(file.offset);
        Ok(file)
    }

    pub(super) fn receive(
        &mut self,
        number: u64,
        into: Buffers,
        at: Option<u64>,
        flags: u64,
    ) -> Reply {
        let file = self.for_transfer(number, O_WRONLY, at)?;
        if self.readiness(file) & (POLLIN | POLLHUP) == 0 {
            if file.flags & O_NONBLOCK == 0 && flags & DONT_WAIT == 0 {
                return Err(self.wait_for_files());
            }
            self.note_network_miss();
            return Err(EAGAIN.into());
        }
        let offset = file.offset;
        let total = match (file.object, file.real) {
            (Object::Node(node), _) if self.world.files.node(node).stat.kind() == S_IFDIR => {
                return Err(EISDIR.into());
            }
            (Object::Node(node), _) => self.each_buffer(into, |agent, done, to, length| {
                agent.read_node(node, offset + done, to, length)
            })?,
            (Object::Real, Some(real)) => self.each_buffer(into, |agent, done, to, length| {
                agent.read_real(real, offset + done, to, length)
            })?,
            (Object::Zeroes, _) => self.each_buffer(into, |agent, _, to, length| {
                agent.bytes_mut(to, length).map(|bytes| bytes.fill(0)).map(|()| length)
            })?,
            (Object::Random, _) => {
                self.each_buffer(into, |agent, _, to, length| agent.get_random(to, length))?
            }
            (Object::Pipe { from: Some(node), .. }, _) => self.read_pipe(node, into, flags)?,
            (Object::Counter { value, is_semaphore }, _) => {
                let taken = if is_semaphore { 1 } else { value };
                self.world.files.get(number)?.object =
                    Object::Counter { value: value - taken, is_semaphore };
                self.each_buffer(into, |agent, _, to, _| agent.write(to, taken).map(|()| 8))?
            }
            (Object::Stream | Object::Datagrams, _) => {
                self.read_network(file.object, into, flags)?
            }
            (Object::Listener | Object::Unconnected { .. }, _) => return Err(ENOTCONN.into()),
            (Object::Epoll, _) => return Err(EINVAL.into()),
            _ => 0,
        };
        if at.is_none() {
            self.world.files.get(number)?.offset = offset + total;
        }
        Ok(total)
    }

    fn read_pipe(&mut self, node: u16, into: Buffers, flags: u64) -> Reply {
        let start = self.world.files.node(node).consumed;
        let total = self.each_buffer(into, |agent, done, to, length| {
            agent.read_node(node, start + done, to, length)
        })?;
        if flags & PEEK == 0 {
            let pipe = self.world.files.node(node);
            pipe.consumed += total;
            // Starting over keeps a busy pipe within a few pages.
            if pipe.consumed == pipe.stat.size {
                (pipe.consumed, pipe.stat.size) = (0, 0);
            }
        }
        Ok(total)
    }

    fn read_network(&mut self, socket: Object, into: Buffers, flags: u64) -> Reply {
        let whole = self.unread_on_network();
        let mut total = self.each_buffer(into, Self::peek_network)?;
        if flags & PEEK == 0 {
            self.consume_network(if socket == Object::Datagrams { whole } else { total });
        }
        if let (Buffers::One(to, length), Object::Stream) = (into, socket) {
            while flags & (WAIT_ALL | PEEK) == WAIT_ALL && total < length && self.advance_network()
            {
                let more = self.peek_network(0, to + total, length - total)?;
                self.consume_network(more);
                total += more;
            }
        }
        Ok(if socket == Object::Datagrams && flags & TRUNCATED != 0 { whole } else { total })
    }

    pub(super) fn send(
        &mut self,
        number: u64,
        from: Buffers,
        at: Option<u64>,
        flags: u64,
    ) -> Reply {
        let file = self.for_transfer(number, O_RDONLY, at)?;
        let mut offset = file.offset;
        let total = match file.object {
            Object::Node(node) => {
                if file.flags & O_APPEND != 0 {
                    offset = self.node_size(node);
                }
                self.each_buffer(from, |agent, done, from, length| {
                    agent.write_node(node, offset + done, from, length)
                })?
            }
            Object::Pipe { to: Some(node), .. } => self.write_pipe(node, from, flags)?,
            Object::Counter { value, is_semaphore } => {
                let mut added = 0;
                self.each_buffer(from, |agent, _, from, _| {
                    agent.read(from).map(|v| added = v).map(|()| 8)
                })?;
                let counter = self.world.files.get(number)?;
                counter.object =
                    Object::Counter { value: value.saturating_add(added), is_semaphore };
                counter.changes += 1;
                self.wake_file_waiters();
                8
            }
            Object::Listener | Object::Pipe { .. } | Object::Unconnected { is_stream: true } => {
                return Err(self.broken_pipe(flags));
            }
            Object::Real | Object::Epoll => return Err(EINVAL.into()),
            sink => self.each_buffer(from, |agent, _, from, length| {
                let readable = agent.readable(from, length);
                if readable == 0 && length != 0 {
                    return Err(EFAULT.into());
                } else if let Object::Output(stream) = sink {
                    agent.keep_output(stream, from, readable)?;
                }
                Ok(readable)
            })?,
        };
        if at.is_none() {
            self.world.files.get(number)?.offset = offset + total;
        }
        Ok(total)
    }

    fn write_pipe(&mut self, node: u16, from: Buffers, flags: u64) -> Reply {
        let is_reader = |file: &&mut OpenFile| matches!(file.object, Object::Pipe { from, .. } if from == Some(node));
        let readers = self.world.files.in_use().filter(is_reader);
        if readers.map(|reader| reader.changes += 1).count() == 0 {
            return Err(self.broken_pipe(flags));
        }
        self.wake_file_waiters();
        let end = self.node_size(node);
        self.each_buffer(from, |agent, done, from, length| {
            agent.write_node(node, end + done, from, length)
        })
    }

    fn broken_pipe(&mut self, flags: u64) -> Stop {
        if flags & NO_SIGNAL == 0 {
            self.send_signal(SIGPIPE, Some(self.world.state.current));
        }
        EPIPE.into()
    }

    pub(super) fn get_random(&mut self, to: u64, length: u64) -> Reply {
        let bytes = self.for_writing(to, length)?;
        self.world.fill_randomly(self.memory.get_mut(bytes));
        Ok(length)
    }
}

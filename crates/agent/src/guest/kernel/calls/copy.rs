//! Calls that copy from one descriptor to another, and the reads and writes that take flags.
//!
//! The bytes go by way of memory that the program does not know of, through the same code as those
//! of `read` and `write`. So they keep their markings in a trace.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Backing, FileId, INPUT, Object, OpenFile, QueuedBuffer, TRANSIT};
use crate::guest::linux::Feature;
use crate::guest::prelude::*;
use crate::guest::process::{Buffers, MAX_TRANSFER};

const SPLICE_FLAGS: u32 = 0xf;
const SPLICE_F_NONBLOCK: u32 = 2;

/// One end of a copy: a descriptor, and the offset that the program has given for it.
#[derive(Clone, Copy)]
struct Side {
    number: u64,
    file: OpenFile,
    /// Where the program keeps that offset, or 0 if the descriptor's own counts.
    pointer: u64,
    offset: u64,
}

impl Kernel {
    pub fn copy_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, ..] = arguments;
        Some(match number {
            nr::SENDFILE => self.send_file(first, second, third, fourth),
            nr::SPLICE => self.splice(arguments),
            nr::TEE => self.copy_between_pipes(first, second, third, fourth as u32, false),
            nr::COPY_FILE_RANGE => self.copy_range(arguments),
            nr::PREADV2 | nr::PWRITEV2 => self.transfer_with_flags(number, arguments),
            _ => return None,
        })
    }

    fn side(&mut self, number: u64, pointer: u64) -> Result<Side> {
        let file = self.file(number)?;
        let offset = self.process.memory.read_optional(pointer)?.unwrap_or(file.offset);
        Ok(Side { number, file, pointer, offset })
    }

    /// Moves the offset of one end past the bytes that were copied.
    fn advance_side(&mut self, side: Side, length: u64) -> Result {
        if side.pointer != 0 {
            return self.process.memory.write(side.pointer, side.offset + length);
        } else if side.file.object.is_file() {
            self.open_file(side.number)?.offset = side.offset + length;
        }
        Ok(())
    }

    /// How many of `count` bytes a regular file has from the offset of `source` on.
    fn length_to_copy(&mut self, source: Side, count: u64) -> Reply {
        let id = self.locate_descriptor(source.number)?.file;
        // The size of such a file says nothing.
        unsupported_if(self.is_kernels(id))?;
        Ok(count.min(self.stat_of(id)?.size.saturating_sub(source.offset)))
    }

    /// Copies `length` bytes, which the source has, to the sink or to the offset `at` in it.
    fn copy_bytes(&mut self, source: Side, sink: u64, at: Option<u64>, length: u64) -> Reply {
        unsupported_if(length > TRANSIT.end - TRANSIT.start)?;
        let bytes = |length| Buffers::One(TRANSIT.start, length);
        let length = self.receive(source.number, bytes(length), Some(source.offset))?;
        let sent = self.send(sink, bytes(length), at, 0)?;
        self.advance_side(source, sent).map(|()| sent)
    }

    fn send_file(&mut self, to: u64, from: u64, position: u64, count: u64) -> Reply {
        self.process.memory.read_optional::<u64>(position)?;
        let source = self.side(from, position)?;
        fail_if(!source.file.may_read(), EBADF)?;
        let can_seek = source.file.object.is_file() || source.file.object.is_device();
        let is_channel =
            matches!(source.file.object, Object::Pipe(_)) || source.file.socket.is_some();
        unsupported_if(!can_seek && !is_channel)?;
        fail_if(position != 0 && !can_seek, ESPIPE)?;
        fail_if(source.offset.saturating_add(count) > i64::MAX as u64, EINVAL)?;
        let sink = self.file(to)?;
        fail_if(!sink.may_write(), EBADF)?;
        let count = count.min(MAX_TRANSFER);
        match sink.object {
            Object::Pipe(node) => return self.lend_to_pipe(source, (sink, node), count, true),
            Object::Pair { .. } if sink.socket_type() == STREAM => {}
            Object::Node(_) | Object::Output(_) | Object::Null | Object::Stream(_) => {}
            _ => return Err(Stop::Unsupported),
        }
        fail_if(sink.flags & O_APPEND != 0, EINVAL)?;
        unsupported_if(sink.offset.saturating_add(count) > i64::MAX as u64 || !can_seek)?;
        let length = match (self.stat_of_file(source.file)?.kind(), count) {
            (_, 0) => 0,
            (S_IFREG, _) => self.length_to_copy(source, count)?,
            (S_IFDIR, _) => return Err(EINVAL.into()),
            _ => return Err(Stop::Unsupported),
        };
        if length == 0 {
            return Ok(0);
        }
        // The kernel reads the next piece only once it has written the last.
        unsupported_if(sink.object == source.file.object && sink.offset + length > source.offset)?;
        if let Object::Pair { to: queue, .. } = sink.object {
            self.lend_pages(source)?;
            self.doubt_buffers(queue, length);
        }
        self.copy_bytes(source, to, None, length)
    }

    /// Notes that a queue is to hold pages of `source` itself, rather than copies.
    fn lend_pages(&mut self, source: Side) -> Result {
        let node = match self.locate_descriptor(source.number)?.file {
            FileId::Real(real) => self.import(real, Backing::Real)?,
            FileId::Node(node) => node,
            _ => return Err(Stop::Unsupported),
        };
        self.files.node(node).may_be_spliced = true;
        Ok(())
    }

    /// Notes that a socket's queue gets `length` bytes in whole pages, whose charge is not known.
    fn doubt_buffers(&mut self, queue: u16, length: u64) {
        let doubt = &mut self.files.node(queue).queue.doubt;
        *doubt = doubt.saturating_add((length / 4 + 2 * PAGE) as u32);
    }

    /// Waits until a pipe has room for one more buffer.
    fn await_room(&mut self, (file, node): (OpenFile, u16), may_wait: bool) -> Result {
        if !self.files.has_reader(node) {
            self.broken_pipe(true, 0)?;
        } else if self.files.is_pipe_full(node)? {
            self.wait_to_go_on(file, may_wait, 0)?;
        }
        Ok(())
    }

    /// Gives a pipe as many pages with `count` bytes of a regular file as it has room for.
    fn lend_to_pipe(
        &mut self,
        source: Side,
        pipe: (OpenFile, u16),
        count: u64,
        may_wait: bool,
    ) -> Reply {
        self.await_room(pipe, may_wait)?;
        unsupported_if(count > 0 && self.stat_of_file(source.file)?.kind() != S_IFREG)?;
        let (length, mut done) = (self.length_to_copy(source, count)?, 0);
        while done < length && !self.files.is_pipe_full(pipe.1)? {
            let offset = source.offset + done;
            let piece = Buffers::One(TRANSIT.start, (length - done).min(PAGE - offset % PAGE));
            let size = self.receive(source.number, piece, Some(offset))?;
            unsupported_if(size == 0)?;
            self.enqueue(pipe.1, piece, 0..size)?;
            self.files
                .buffers
                .push(QueuedBuffer { is_lent: true, ..QueuedBuffer::new(pipe.1, size) })?;
            done += size;
        }
        if done > 0 {
            self.lend_pages(source)?;
            self.notify_readers(pipe.1);
        }
        self.advance_side(source, done).map(|()| done)
    }

    fn splice(&mut self, [from, from_at, to, to_at, count, flags]: Arguments) -> Reply {
        if count == 0 {
            return Ok(0);
        }
        fail_if(flags as u32 & !SPLICE_FLAGS != 0, EINVAL)?;
        let objects = [self.file(from)?.object, self.file(to)?.object];
        let is_pipe = objects.map(Object::is_pipe);
        fail_if(is_pipe[0] && from_at != 0 || is_pipe[1] && to_at != 0, ESPIPE)?;
        let (source, sink) = (self.side(from, from_at)?, self.side(to, to_at)?);
        fail_if(!source.file.may_read() || !sink.file.may_write(), EBADF)?;
        unsupported_if([source.offset, sink.offset, count].iter().any(|&it| it > u32::MAX.into()))?;
        let may_wait = flags as u32 & SPLICE_F_NONBLOCK == 0;
        match objects {
            [Object::Pipe(_), Object::Pipe(_)] => {
                self.copy_between_pipes(from, to, count, flags as u32, true)
            }
            [Object::Real | Object::Node(_), Object::Pipe(node)] => {
                self.lend_to_pipe(source, (sink.file, node), count, may_wait)
            }
            [
                Object::Pipe(node),
                Object::Node(_) | Object::Output(_) | Object::Null | Object::Stream(_),
            ] => {
                unsupported_if(to_at != 0 && !sink.file.object.is_file())?;
                fail_if(sink.file.flags & O_APPEND != 0, EINVAL)?;
                if !self.await_bytes(source.file, node, may_wait)? {
                    return Ok(0);
                }
                let length = self.peek_queue(node, Buffers::One(TRANSIT.start, count), 0..count)?;
                let at = sink.file.object.is_file().then_some(sink.offset);
                let sent = self.send(to, Buffers::One(TRANSIT.start, length), at, 0)?;
                self.consume_pipe(node, sent)?;
                self.advance_side(sink, sent).map(|()| sent)
            }
            _ if is_pipe == [false; 2] => Err(EINVAL.into()),
            _ => Err(Stop::Unsupported),
        }
    }

    /// `tee`, or if it `consumes` `splice`. The second pipe gets the first one's buffers.
    fn copy_between_pipes(
        &mut self,
        from: u64,
        to: u64,
        count: u64,
        flags: u32,
        consumes: bool,
    ) -> Reply {
        fail_if(flags & !SPLICE_FLAGS != 0, EINVAL)?;
        if count == 0 {
            return Ok(0);
        }
        let (source, sink) = (self.file(from)?, self.file(to)?);
        fail_if(!source.may_read() || !sink.may_write(), EBADF)?;
        unsupported_if(source.object == Object::InputPipe)?;
        let (Object::Pipe(from), Object::Pipe(to)) = (source.object, sink.object) else {
            return Err(EINVAL.into());
        };
        fail_if(from == to, EINVAL)?;
        let may_wait =
            flags & SPLICE_F_NONBLOCK == 0 && (source.flags | sink.flags) & O_NONBLOCK == 0;
        self.await_bytes(source, from, may_wait)?;
        self.await_room((sink, to), may_wait)?;
        unsupported_if(self.files.node(from).queue.doubt > 0)?;
        let mut done = 0;
        for index in 0.. {
            let Some(&buffer) = self.files.buffers_of(from).nth(index) else { break };
            if done == count || self.files.is_pipe_full(to)? {
                break;
            }
            let unread = (count - done).min(buffer.unread.into()) as u32;
            // A page that both pipes hold takes no more bytes in the second.
            let is_lent = buffer.is_lent || !consumes || unread < buffer.unread;
            self.files.buffers.push(QueuedBuffer { node: to, unread, is_lent, ..buffer })?;
            done += u64::from(unread);
        }
        if done > 0 {
            let bytes = Buffers::One(TRANSIT.start, done);
            self.peek_queue(from, bytes, 0..done)?;
            self.enqueue(to, bytes, 0..done)?;
            self.notify_readers(to);
            if consumes {
                self.consume_pipe(from, done)?;
            }
        }
        Ok(done)
    }

    fn copy_range(&mut self, [from, from_at, to, to_at, count, flags]: Arguments) -> Reply {
        self.file(from).and_then(|_| self.file(to))?;
        let (source, sink) = (self.side(from, from_at)?, self.side(to, to_at)?);
        fail_if(flags as u32 != 0, EINVAL)?;
        let kinds = [self.stat_of_file(source.file)?.kind(), self.stat_of_file(sink.file)?.kind()];
        fail_if(kinds.contains(&S_IFDIR), EISDIR)?;
        fail_if(kinds != [S_IFREG; 2], EINVAL)?;
        let may_write = sink.file.may_write() && sink.file.flags & O_APPEND == 0;
        fail_if(!source.file.may_read() || !may_write, EBADF)?;
        self.check_may_copy(source, sink)?;
        let is_plain = |side: Side| side.offset <= u32::MAX.into();
        unsupported_if(!is_plain(source) || !is_plain(sink))?;
        fail_if([source, sink].iter().any(|it| it.offset.checked_add(count).is_none()), EOVERFLOW)?;
        let length = self.length_to_copy(source, count)?;
        let overlaps = sink.offset + length > source.offset && sink.offset < source.offset + length;
        fail_if(source.file.object == sink.file.object && overlaps, EINVAL)?;
        if length == 0 {
            return Ok(0);
        }
        let copied = self.copy_bytes(source, to, Some(sink.offset), length)?;
        self.advance_side(sink, copied).map(|()| copied)
    }

    /// Fails if the kernel does not copy between the file systems of two regular files.
    fn check_may_copy(&mut self, source: Side, sink: Side) -> Result {
        let input_device = self.files.node(INPUT).stat.device;
        let mut device_of = |side: Side| {
            let file = self.locate_descriptor(side.number)?.file;
            let real = self.real_neighbour(file)?;
            let (kind, device) = (self.real.file_system(real)?, self.real.stat(real).device);
            // Overlays stand for the machine's disk, and so does the input's folder.
            Result::<_>::Ok((
                kind,
                device,
                kind.kind == OVERLAYFS_SUPER_MAGIC || device == input_device,
            ))
        };
        let ((_, from_device, from_disk), (to, to_device, to_disk)) =
            (device_of(source)?, device_of(sink)?);
        // A real run can copy between those only if the program gives no offset for the sink.
        if from_device == to_device || from_disk && to_disk && sink.pointer == 0 {
            return Ok(());
        }
        unsupported_if(!to.is_common() || from_disk && to_disk)?;
        self.real.require(Feature::NoCopyAcross)?;
        Err(EXDEV.into())
    }

    /// The request `FICLONE`, which none of the common file systems can carry out.
    pub fn clone_file(&mut self, to: u64, from: u64) -> Reply {
        let (source, sink) = (self.file(from)?, self.file(to)?);
        let ids = [self.locate_descriptor(from)?.file, self.locate_descriptor(to)?.file];
        unsupported_if(
            [source, sink].iter().any(|it| !it.object.is_file() && it.location.is_none()),
        )?;
        unsupported_if(!self.file_system_of(ids[1])?.is_common())?;
        fail_if(self.mount_of(ids[0])? != self.mount_of(ids[1])?, EXDEV)?;
        fail_if(self.kind_of(ids[0])? == S_IFDIR || self.kind_of(ids[1])? == S_IFDIR, EISDIR)?;
        fail_if([self.kind_of(ids[0])?, self.kind_of(ids[1])?] != [S_IFREG; 2], EINVAL)?;
        fail_if(!source.may_read() || !sink.may_write() || sink.flags & O_APPEND != 0, EBADF)?;
        Err(EOPNOTSUPP.into())
    }

    fn transfer_with_flags(&mut self, call: u64, arguments: Arguments) -> Reply {
        /// `RWF_HIPRI`, `RWF_DSYNC` and `RWF_SYNC`, which no run can tell from none.
        const WITHOUT_EFFECT: u32 = 7;
        const RWF_APPEND: u32 = 0x10;
        const OWN_OFFSET: i64 = -1;
        let [number, array, count, offset, _, flags] = arguments;
        fail_if((offset as i64) < OWN_OFFSET, EINVAL)?;
        let (buffers, flags) = (Buffers::Many(array, count), flags as u32);
        let at = Some(offset).filter(|&offset| offset as i64 != OWN_OFFSET);
        let old_flags = self.file(number)?.flags;
        if flags != 0 {
            let file = self.locate_descriptor(number)?.file;
            let is_stored = self.kind_of(file)? == S_IFREG && !self.is_kernels(file);
            unsupported_if(!is_stored || flags & !(WITHOUT_EFFECT | RWF_APPEND) != 0)?;
        }
        if call == nr::PREADV2 {
            return self.receive(number, buffers, at);
        }
        self.open_file(number)?.flags |= if flags & RWF_APPEND != 0 { O_APPEND } else { 0 };
        let sent = self.send(number, buffers, at, 0);
        self.open_file(number)?.flags = old_flags;
        sent
    }
}

//! io_uring, as far as event loops use it: for `epoll_ctl`, and for work on files that never waits.
//!
//! A ring is ordinary shared memory here. It always says that the kernel's thread is asleep, so the
//! program makes a call for whatever it submits. That call carries each request out, as the system call
//! that it stands for.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Object, OpenFile, Ring};
use crate::guest::linux::Template;
use crate::guest::prelude::*;
use crate::guest::process::NewMapping;

/// A flag of `io_uring_setup`: requests lie in the order of their queue.
const NO_ARRAY: u32 = 0x1_0000;
/// That, the one for a thread, the two about sizes, and those that only save the kernel work.
const KNOWN_FLAGS: u32 = NO_ARRAY | 2 | 8 | 0x10 | 0x100 | 0x1000;

/// `struct io_uring_sqe`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Request {
    operation: u8,
    flags: u8,
    priority: u16,
    descriptor: u32,
    offset: u64,
    address: u64,
    length: u32,
    own_flags: u32,
    tag: u64,
    rest: [u64; 3],
}

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Pod for Request {}
// SAFETY: so is this.
unsafe impl Pod for RingParameters {}

impl Kernel {
    pub fn ring_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, fifth, _] = arguments;
        Some(match number {
            nr::IO_URING_SETUP => self.make_ring(first as u32, second),
            // With no set of signals, and no timeout.
            nr::IO_URING_ENTER if fifth == 0 => {
                self.enter_ring(first, second as u32, third as u32, fourth as u32)
            }
            _ => return None,
        })
    }

    fn make_ring(&mut self, entries: u32, pointer: u64) -> Reply {
        let wanted: RingParameters = self.process.memory.read(pointer)?;
        // Who may have a ring depends on the machine's settings.
        unsupported_if(
            wanted.flags & !KNOWN_FLAGS != 0 || self.process.settings.credentials.has_changed,
        )?;
        let parameters: RingParameters =
            pod::from_bytes(self.real.ring_parameters(entries, pod::bytes_of(&wanted))?);
        self.process.memory.write(pointer, parameters)?;
        let [real, _] = self.real.template(Template::Epoll)?;
        let number = self.add_file(OpenFile::new(Object::Ring, real, O_RDWR | O_CLOEXEC))?;
        let file = self.process.descriptors.get(number)?.file;
        self.files
            .rings
            .push(Ring { file, setup: RingSetup { parameters, queues: 0, requests: 0 } })?;
        Ok(number)
    }

    /// Takes over the ring behind a descriptor of the first snapshot.
    pub fn adopt_ring(&mut self, number: u64, setup: RingSetup) -> Result {
        let file = self.process.descriptors.get(number)?.file;
        if setup.parameters.flags & !KNOWN_FLAGS != 0 {
            self.open_file(number)?.object = Object::Opaque;
        }
        Ok(self.files.rings.push(Ring { file, setup })?)
    }

    fn ring_at(&mut self, file: u16) -> Result<&mut RingSetup> {
        self.files
            .rings
            .iter_mut()
            .find(|it| it.file == file)
            .map(|it| &mut it.setup)
            .ok_or(Stop::Unsupported)
    }

    /// Maps the queues of a ring that the run has made, or its requests.
    pub(super) fn map_ring(&mut self, number: u64, offset: u64, wanted: NewMapping) -> Reply {
        let file = self.process.descriptors.get(number)?.file;
        let RingSetup { parameters, queues, requests } = *self.ring_at(file)?;
        let RingParameters { submissions: inward, completions: outward, .. } = parameters;
        let sizes = [parameters.submission_count, parameters.completion_count];
        let is_new = offset == 0 && queues == 0 || offset == RING_REQUESTS && requests == 0;
        unsupported_if(!is_new || wanted.protection != READ_WRITE)?;
        let start = self.process.memory.map_shared_zeroes(wanted)?;
        if offset == RING_REQUESTS {
            self.ring_at(file)?.requests = start;
            return Ok(start);
        }
        self.ring_at(file)?.queues = start;
        let flags = if parameters.has_thread() { RING_NEEDS_WAKING } else { 0 };
        let fields = [
            (inward.mask, sizes[0] - 1),
            (inward.count, sizes[0]),
            (outward.mask, sizes[1] - 1),
            (outward.count, sizes[1]),
            (inward.flags(), flags),
        ];
        for (at, value) in fields {
            self.process.memory.write(start + u64::from(at), value).map_err(Stop::unless_error)?;
        }
        Ok(start)
    }

    /// The head and the tail of one of a ring's queues.
    fn ends_of(&mut self, ring: RingSetup, queue: QueueOffsets) -> Result<[u32; 2]> {
        unsupported_if(ring.queues == 0)?;
        let mut read = |at: u32| {
            self.process.memory.read(ring.queues + u64::from(at)).map_err(Stop::unless_error)
        };
        Ok([read(queue.head)?, read(queue.tail)?])
    }

    /// The poll bits of the ring that is the open file at `index`.
    pub(super) fn ring_events(&mut self, index: u16) -> Result<u32> {
        let ring = *self.ring_at(index)?;
        let [head, tail] = self.ends_of(ring, ring.parameters.completions)?;
        let [first, end] = self.ends_of(ring, ring.parameters.submissions)?;
        Ok(bit_if(head != tail, POLLIN)
            | bit_if(end.wrapping_sub(first) < ring.parameters.submission_count, POLLOUT))
    }

    fn enter_ring(&mut self, number: u64, count: u32, awaited: u32, flags: u32) -> Reply {
        const AWAIT: u32 = 1;
        const WAKE: u32 = 2;
        unsupported_if(self.file(number)?.object != Object::Ring || flags & !(AWAIT | WAKE) != 0)?;
        let file = self.process.descriptors.get(number)?.file;
        let ring = *self.ring_at(file)?;
        let has_thread = ring.parameters.has_thread();
        let [head, tail] = self.ends_of(ring, ring.parameters.submissions)?;
        let waiting = tail.wrapping_sub(head);
        unsupported_if(waiting > ring.parameters.submission_count)?;
        let taken = if has_thread { waiting } else { waiting.min(count) };
        for step in 0..taken {
            self.take_from_ring(ring, head.wrapping_add(step)).map_err(Stop::unless_error)?;
            self.notify_open_files(|other, _| other == file, POLLIN);
        }
        let [head, tail] = self.ends_of(ring, ring.parameters.completions)?;
        unsupported_if(flags & AWAIT != 0 && tail.wrapping_sub(head) < awaited)?;
        Ok(if has_thread { count } else { taken }.into())
    }

    /// Carries out the request at `position` in the queue, and adds its result to the other.
    fn take_from_ring(&mut self, ring: RingSetup, position: u32) -> Result {
        const COMPLETION_SIZE: u64 = 16;
        let RingParameters {
            submission_count,
            completion_count,
            flags,
            submissions,
            completions,
            ..
        } = ring.parameters;
        let field = |at: u32| ring.queues + u64::from(at);
        let mut index = position % submission_count;
        if flags & NO_ARRAY == 0 {
            index = self.process.memory.read(field(submissions.array()) + 4 * u64::from(index))?;
        }
        let [head, tail] = self.ends_of(ring, completions)?;
        unsupported_if(
            index >= submission_count
                || tail.wrapping_sub(head) >= completion_count
                || ring.requests == 0,
        )?;
        let request: Request = self
            .process
            .memory
            .read(ring.requests + (index as usize * size_of::<Request>()) as u64)?;
        let result = match self.carry_out(request) {
            Ok(value) => value,
            Err(Stop::Error(errno)) => errno.as_result(),
            Err(Stop::End(end)) => return Err(end.into()),
            Err(_) => return Err(Stop::Unsupported),
        };
        let entry =
            field(completions.entries()) + COMPLETION_SIZE * u64::from(tail % completion_count);
        self.process.memory.write(entry, [request.tag, (result as u32).into()])?;
        self.process.memory.write(field(completions.tail), tail.wrapping_add(1))?;
        self.process.memory.write(field(submissions.head), position.wrapping_add(1))
    }

    fn carry_out(&mut self, request: Request) -> Reply {
        const NOTHING: u8 = 0;
        const READ_MANY: u8 = 1;
        const WRITE_MANY: u8 = 2;
        const OPEN: u8 = 18;
        const CLOSE: u8 = 19;
        const STATX: u8 = 21;
        const CHANGE_WATCH: u8 = 29;
        let Request { offset, address, .. } = request;
        let [descriptor, length, flags] =
            [request.descriptor, request.length, request.own_flags].map(u64::from);
        unsupported_if(request.flags != 0 || request.priority != 0 || request.rest != [0; 3])?;
        let is_file = self.open_file(descriptor).is_ok_and(|file| file.object.is_file());
        let (call, arguments) = match request.operation {
            NOTHING if flags == 0 => return Ok(0),
            READ_MANY if is_file => (nr::PREADV2, [descriptor, address, length, offset, 0, flags]),
            WRITE_MANY if is_file => {
                (nr::PWRITEV2, [descriptor, address, length, offset, 0, flags])
            }
            OPEN => (nr::OPENAT, [descriptor, address, flags, length, 0, 0]),
            CLOSE if is_file => (nr::CLOSE, [descriptor, 0, 0, 0, 0, 0]),
            STATX => (nr::STATX, [descriptor, address, flags, length, offset, 0]),
            CHANGE_WATCH => (nr::EPOLL_CTL, [descriptor, length, offset, address, 0, 0]),
            _ => return Err(Stop::Unsupported),
        };
        self.serve(call, arguments)
    }
}

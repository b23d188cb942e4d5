//! Sockets. The only peer is the one that sends the input; nothing reaches a real network.

use core::mem::offset_of;

use super::transfer::{ADDRESSED, DONT_WAIT, NO_SIGNAL, PEEK, TRUNCATED, WAIT_ALL};
use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Object, OpenFile, RECEIVING, SENDING, SocketKind};
use crate::guest::kernel::net::peer::PeerState;
use crate::guest::linux::{SocketAddress, Template};
use crate::guest::prelude::*;
use crate::guest::process::{Buffers, Wait};

/// The flags of `recvmsg` and its kin that are modelled. The last only concerns passed descriptors.
const RECEIVING_FLAGS: u64 = PEEK | TRUNCATED | DONT_WAIT | WAIT_ALL | NO_SIGNAL | CLOSE_PASSED;
const CLOSE_PASSED: u64 = 0x4000_0000;
/// Those of `sendmsg` and its kin, with `MSG_DONTROUTE`, `MSG_EOR` and `MSG_CONFIRM`.
const SENDING_FLAGS: u64 = DONT_WAIT | NO_SIGNAL | 0x4 | 0x80 | 0x800;
const MORE: u64 = 0x8000;
const WAIT_FOR_ONE: u64 = 0x1_0000;

/// `struct msghdr`.
#[derive(Clone, Copy)]
#[repr(C)]
struct MessageHeader {
    name: u64,
    name_length: u64,
    buffers: u64,
    buffer_count: u64,
    control: u64,
    control_length: u64,
    flags: u64,
}

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Pod for MessageHeader {}

/// Serves a call whose first argument is a socket.
type SocketCall = fn(&mut Kernel, Arguments) -> Reply;

impl Kernel {
    pub fn socket_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [socket, second, third, fourth, ..] = arguments;
        let call: SocketCall = match number {
            nr::SOCKET => {
                return Some(self.make_socket(socket as u32, second as u32, third as u32));
            }
            nr::SOCKETPAIR if socket as u32 == UNIX.into() && third as u32 == 0 => {
                return Some(self.make_socket_pair(second as u32, fourth));
            }
            nr::ACCEPT => |kernel, given| kernel.accept(given, 0),
            nr::ACCEPT4 => |kernel, given| kernel.accept(given, given[3] as u32),
            nr::CONNECT => |kernel, [socket, to, length, ..]| kernel.connect(socket, to, length),
            nr::RECVFROM => Self::receive_from,
            nr::RECVMSG => Self::receive_message,
            nr::SENDTO => |kernel, [socket, from, length, flags, to, to_length]| {
                let flags = kernel.sending_flags(socket, flags, to, to_length)?;
                kernel.send(socket, Buffers::One(from, length), None, flags)
            },
            nr::SENDMSG => Self::send_message,
            nr::RECVMMSG => Self::receive_messages,
            nr::SENDMMSG => |kernel, given| kernel.each_message(given, Self::send_message),
            nr::GETSOCKNAME => |kernel, given| kernel.tell_address(nr::GETSOCKNAME, given),
            nr::GETPEERNAME => |kernel, given| kernel.tell_address(nr::GETPEERNAME, given),
            nr::GETSOCKOPT => Self::get_option,
            nr::SETSOCKOPT => Self::set_option,
            nr::SHUTDOWN => |kernel, [socket, how, ..]| kernel.shut_down(socket, how as u32),
            _ => return None,
        };
        Some(self.file(socket).and_then(|file| match file.socket {
            Some(_) => call(self, arguments),
            None => Err(ENOTSOCK.into()),
        }))
    }

    fn make_socket(&mut self, family: u32, kind: u32, protocol: u32) -> Reply {
        let plain_kind = kind & !(O_CLOEXEC | O_NONBLOCK);
        let is_usual = [UNIX, INET, INET6].map(u32::from).contains(&family)
            && [STREAM, DATAGRAM].map(u32::from).contains(&plain_kind);
        unsupported_if(!is_usual)?;
        let [real, _] = self.real.template(Template::Socket([family, plain_kind, protocol]))?;
        let socket = Some(SocketKind(family as u16, plain_kind as u16));
        self.add_file(OpenFile { socket, ..socket_file(Object::Unconnected, real, kind) })
    }

    fn make_socket_pair(&mut self, kind: u32, to: u64) -> Reply {
        unsupported_if(kind & !(O_CLOEXEC | O_NONBLOCK) != STREAM.into())?;
        let [real, _] = self.real.template(Template::Pair)?;
        let (there, back) = (self.files.add_queue(real)?, self.files.add_queue(real)?);
        let ends = [Object::Pair { from: back, to: there }, Object::Pair { from: there, to: back }];
        let socket = Some(SocketKind(UNIX, STREAM));
        self.add_pair(to, ends.map(|end| OpenFile { socket, ..socket_file(end, real, kind) }))
    }

    fn accept(&mut self, [listener, to, length, ..]: Arguments, flags: u32) -> Reply {
        let file = self.file(listener)?;
        // One that listens is the only socket with no poll bit.
        unsupported_if(!matches!(file.object, Object::Listener | Object::Silent(0)))?;
        fail_if(flags & !(O_CLOEXEC | O_NONBLOCK) != 0, EINVAL)?;
        let number = self.process.descriptors.lowest_free(0)?;
        if file.object != Object::Listener || self.network.peer != PeerState::Connecting {
            fail_if(file.flags & O_NONBLOCK != 0, EAGAIN)?;
            return Err(self.process.wait_or_restart(Wait::Files));
        }
        self.network.peer = PeerState::Connected;
        if to != 0 {
            let peer = self.machine.input_socket.peer;
            self.write_address(peer, to, length).map_err(Stop::unless_error)?;
        }
        let (socket, options) = (file.socket, file.options);
        let connection =
            OpenFile { socket, options, ..socket_file(Object::Stream, file.real, flags) };
        self.add_file_as(number, connection)
    }

    /// Fails where there is no such socket file, or no route. What may be reached is handed over.
    fn connect(&mut self, socket: u64, to: u64, length: u64) -> Reply {
        const FAMILY_SIZE: u64 = 2;
        let file = self.file(socket)?;
        let address = self.read_address(to, length)?;
        let is_new = file.object == Object::Unconnected && !self.process.settings.is_landlocked;
        match file.socket.filter(|kind| kind.0 == address.family()) {
            Some(SocketKind(UNIX, _)) => {
                let (path, length) =
                    (to + FAMILY_SIZE, address.path_length().ok_or(Stop::Unsupported)?);
                // The address's length need not count the terminator, but we look for one.
                if self.process.memory.read::<u8>(path + length).is_ok_and(|byte| byte == 0) {
                    self.resolve(AT_FDCWD, path, true)?.existing()?;
                }
            }
            Some(SocketKind(family @ (INET | INET6), _))
                if is_new && self.machine.has_own_network =>
            {
                // Connecting a datagram socket looks for a route, and sends nothing.
                let trial = Template::TrialSocket([family.into(), DATAGRAM.into(), 0]);
                let [real, _] = self.real.template(trial)?;
                let connect = |to: &[u8]| {
                    sys::simple(nr::CONNECT, [real.into(), to.as_ptr() as u64, to.len() as u64])
                };
                fail_if(connect(address.bytes()) == Err(ENETUNREACH), ENETUNREACH)?;
                // An address of no family takes the connection back.
                let _ = connect(&[0; 16]);
            }
            _ => {}
        }
        Err(Stop::Unsupported)
    }

    fn read_address(&mut self, pointer: u64, length: u64) -> Result<SocketAddress> {
        let bytes = self.process.memory.bytes(pointer, (length as u32).into());
        SocketAddress::new(bytes.map_err(Stop::unless_error)?).ok_or(Stop::Unsupported)
    }

    fn write_address(&mut self, address: SocketAddress, to: u64, length: u64) -> Reply {
        let room =
            usize::try_from(self.process.memory.read::<u32>(length)? as i32).map_err(|_| EINVAL)?;
        let bytes = address.bytes();
        self.process.memory.write_bytes(to, &bytes[..room.min(bytes.len())])?;
        self.process.memory.write(length, bytes.len() as u32).map(|()| 0)
    }

    /// `getsockname` or `getpeername`, as `call` says.
    fn tell_address(&mut self, call: u64, [socket, to, length, ..]: Arguments) -> Reply {
        let file = self.file(socket)?;
        let address = match (file.object, call) {
            (Object::Stream, nr::GETSOCKNAME) => self.machine.input_socket.own,
            (Object::Stream, _) => self.machine.input_socket.peer,
            _ => SocketAddress::of(file.real, call)?,
        };
        self.write_address(address, to, length)
    }

    fn write_sender(&mut self, file: OpenFile, to: u64, length: u64) -> Reply {
        match file.object {
            _ if to == 0 => Ok(0),
            Object::Datagrams => self.write_address(self.machine.input_socket.peer, to, length),
            _ => self.process.memory.write(length, 0_u32).map(|()| 0),
        }
    }

    fn receive_from(&mut self, arguments: Arguments) -> Reply {
        let [socket, to, length, flags, sender, sender_length] = arguments;
        let (file, flags) = (self.file(socket)?, known_flags(flags, RECEIVING_FLAGS)?);
        let received = self.receive(socket, Buffers::One(to, length), None, flags)?;
        self.write_sender(file, sender, sender_length).map(|_| received)
    }

    fn receive_message(&mut self, [socket, pointer, flags, ..]: Arguments) -> Reply {
        const CONTROL_TRUNCATED: u64 = 8;
        const NAME_LENGTH_OFFSET: u64 = offset_of!(MessageHeader, name_length) as u64;
        const CONTROL_LENGTH_OFFSET: u64 = offset_of!(MessageHeader, control_length) as u64;
        const FLAGS_OFFSET: u64 = offset_of!(MessageHeader, flags) as u64;
        let (file, flags) = (self.file(socket)?, known_flags(flags, RECEIVING_FLAGS)?);
        let message: MessageHeader = self.process.memory.read(pointer)?;
        let input = self.machine.input_socket;
        unsupported_if(file.object.is_input_socket() && input.has_other_control_messages)?;
        self.readiness(file);
        let is_datagram = file.object == Object::Datagrams;
        let whole = if is_datagram { self.network.unread_bytes() } else { 0 };
        let buffers = Buffers::Many(message.buffers, message.buffer_count);
        let room = buffers.length(&mut self.process.memory)?;
        let received = self.receive(socket, buffers, None, flags)?;
        let mut result = flags & CLOSE_PASSED | if room < whole { TRUNCATED } else { 0 };
        self.write_sender(file, message.name, pointer + NAME_LENGTH_OFFSET)?;

        let (words, size) = input.destination_message().filter(|_| is_datagram).unwrap_or_default();
        let control = match message.control_length {
            length if length >= size => &pod::bytes_of(&words)[..size as usize],
            0 => {
                result |= CONTROL_TRUNCATED;
                &[]
            }
            _ => return Err(Stop::Unsupported),
        };
        self.process.memory.write_bytes(message.control, control).map_err(Stop::unless_error)?;
        self.process.memory.write(pointer + CONTROL_LENGTH_OFFSET, control.len() as u64)?;
        self.process.memory.write(pointer + FLAGS_OFFSET, result as u32).map(|()| received)
    }

    /// Checks the flags and the destination of a call that sends.
    fn sending_flags(&mut self, socket: u64, flags: u64, to: u64, length: u64) -> Reply {
        let is_datagram = self.file(socket)?.object == Object::Datagrams;
        let flags = known_flags(flags, SENDING_FLAGS | if is_datagram { 0 } else { MORE })?;
        if to == 0 {
            return Ok(flags);
        }
        let is_peer =
            self.read_address(to, length)?.is_same_host_and_port(&self.machine.input_socket.peer);
        if is_datagram && is_peer { Ok(flags | ADDRESSED) } else { Err(Stop::Unsupported) }
    }

    fn send_message(&mut self, [socket, pointer, flags, ..]: Arguments) -> Reply {
        let message: MessageHeader = self.process.memory.read(pointer)?;
        let to = if message.name_length as u32 == 0 { 0 } else { message.name };
        let flags = self.sending_flags(socket, flags, to, message.name_length)?;
        if message.control_length != 0 {
            // A server may say which of its addresses to answer from; nothing else is modelled.
            let header = self.process.memory.read(message.control).map_err(Stop::unless_error)?;
            let input = self.machine.input_socket;
            unsupported_if(flags & ADDRESSED == 0)?;
            unsupported_if(!input.is_source_message(header, message.control_length))?;
        }
        self.send(socket, Buffers::Many(message.buffers, message.buffer_count), None, flags)
    }

    fn receive_messages(&mut self, given: Arguments) -> Reply {
        let [socket, array, count, flags, timeout, _] = given;
        let waits = self.file(socket)?.flags & O_NONBLOCK == 0 && flags & DONT_WAIT == 0;
        // It would wait until the array is full, or write back what is left of the time.
        unsupported_if(waits && flags & WAIT_FOR_ONE == 0 && count as u32 > 1 || timeout != 0)?;
        let given = [socket, array, count, flags & !WAIT_FOR_ONE, 0, 0];
        self.each_message(given, Self::receive_message)
    }

    fn each_message(&mut self, given: Arguments, transfer: SocketCall) -> Reply {
        const MAX_MESSAGES: u64 = 1024;
        /// The size of `struct mmsghdr`.
        const STRIDE: u64 = 64;
        const LENGTH_OFFSET: u64 = size_of::<MessageHeader>() as u64;
        let [socket, array, count, flags, ..] = given;
        let count = u64::from(count as u32).min(MAX_MESSAGES);
        for index in 0..count {
            let message = array.wrapping_add(index * STRIDE);
            let flags = if index == 0 { flags } else { flags | DONT_WAIT };
            match transfer(self, [socket, message, flags, 0, 0, 0]) {
                Ok(length) => self.process.memory.write(message + LENGTH_OFFSET, length as u32)?,
                Err(Stop::Error(EAGAIN)) if index > 0 => return Ok(index),
                Err(Stop::Error(_)) if index > 0 => return Err(Stop::Unsupported),
                Err(stop) => return Err(stop),
            }
        }
        Ok(count)
    }

    fn shut_down(&mut self, socket: u64, how: u32) -> Reply {
        let directions = [RECEIVING, SENDING, RECEIVING | SENDING].get(how as usize);
        let (file, &directions) = (self.file(socket)?, directions.ok_or(Stop::Unsupported)?);
        match file.object {
            Object::Pair { from, to } => self.shut_pair(from, to, directions),
            Object::Stream => {
                // Once both sides have hung up, TCP has forgotten the connection.
                unsupported_if(file.shut & SENDING != 0 && self.network.has_hung_up())?;
                self.open_file(socket)?.shut |= directions;
                self.notify(|other| other.object == Object::Stream, u32::MAX);
            }
            _ => return Err(Stop::Unsupported),
        }
        Ok(0)
    }
}

fn socket_file(object: Object, real: u32, flags: u32) -> OpenFile {
    OpenFile::new(object, real, flags & (O_CLOEXEC | O_NONBLOCK) | O_RDWR)
}

fn known_flags(flags: u64, known: u64) -> Reply {
    Some(u64::from(flags as u32)).filter(|flags| flags & !known == 0).ok_or(Stop::Unsupported)
}

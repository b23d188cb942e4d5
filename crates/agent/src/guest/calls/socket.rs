//! Sockets. The only peer is the one that sends the input; nothing reaches a real network.

use super::super::Agent;
use super::super::descriptors::{Object, OpenFile, RECEIVING, SENDING, SocketKind};
use super::super::input_socket::SocketAddress;
use super::super::lookup::Specimen;
use super::super::network::Peer;
use super::super::plain::{self, Plain};
use super::super::sys::{
    self, AT_FDCWD, DATAGRAM, EAGAIN, EINVAL, ENETUNREACH, ENOTSOCK, INET, INET6, O_CLOEXEC,
    O_NONBLOCK, O_RDWR, STREAM, UNIX, nr,
};
use super::transfer::{ADDRESSED, Buffers, DONT_WAIT, NO_SIGNAL, PEEK, TRUNCATED, WAIT_ALL};
use super::{Arguments, Reply, Stop, Wait};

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
struct Message {
    name: u64,
    name_length: u64,
    buffers: u64,
    buffer_count: u64,
    control: u64,
    control_length: u64,
    flags: u64,
}

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Plain for Message {}

impl Agent {
    pub(super) fn socket_call(&mut self, number: u64, arguments: Arguments) -> Option<Reply> {
        let [socket, second, third, fourth, ..] = arguments;
        let call: fn(&mut Self, Arguments) -> Reply = match number {
            nr::SOCKET => {
                return Some(self.make_socket(socket as u32, second as u32, third as u32));
            }
            nr::SOCKETPAIR if socket as u32 != UNIX.into() || third as u32 != 0 => {
                return Some(Err(Stop::Unsupported));
            }
            nr::SOCKETPAIR => return Some(self.make_socket_pair(second as u32, fourth)),
            nr::ACCEPT => |agent, [socket, to, length, ..]| agent.accept(socket, to, length, 0),
            nr::ACCEPT4 => |agent, [socket, to, length, flags, ..]| {
                agent.accept(socket, to, length, flags as u32)
            },
            nr::CONNECT => |agent, [socket, to, length, ..]| agent.connect(socket, to, length),
            nr::RECVFROM => Self::receive_from,
            nr::RECVMSG => {
                |agent, [socket, message, flags, ..]| agent.receive_message(socket, message, flags)
            }
            nr::SENDTO => |agent, [socket, from, length, flags, to, to_length]| {
                let flags = agent.sending_flags(socket, flags, to, to_length)?;
                agent.send(socket, Buffers::One(from, length), None, flags)
            },
            nr::SENDMSG => {
                |agent, [socket, message, flags, ..]| agent.send_message(socket, message, flags)
            }
            nr::RECVMMSG => Self::receive_messages,
            nr::SENDMMSG => |agent, given| agent.each_message(given, Self::send_message),
            nr::GETSOCKNAME => |agent, [socket, to, length, ..]| {
                let own = match agent.file(socket)? {
                    OpenFile { object: Object::Stream, .. } => agent.machine.input_socket.own,
                    file => SocketAddress::of(file.real, nr::GETSOCKNAME)?,
                };
                agent.write_address(own, to, length)
            },
            nr::GETPEERNAME => |agent, [socket, to, length, ..]| {
                let peer = match agent.file(socket)? {
                    OpenFile { object: Object::Stream, .. } => agent.machine.input_socket.peer,
                    file => SocketAddress::of(file.real, nr::GETPEERNAME)?,
                };
                agent.write_address(peer, to, length)
            },
            nr::GETSOCKOPT => Self::get_option,
            nr::SETSOCKOPT => Self::set_option,
            nr::SHUTDOWN => |agent, [socket, how, ..]| agent.shut_down(socket, how as u32),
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
        if !is_usual {
            return Err(Stop::Unsupported);
        }
        let [real, _] = self.lookups.specimen(Specimen::Socket([family, plain_kind, protocol]))?;
        let socket = Some(SocketKind(family as u16, plain_kind as u16));
        self.world.files.add(OpenFile { socket, ..socket_file(Object::Unconnected, real, kind) })
    }

    fn make_socket_pair(&mut self, kind: u32, to: u64) -> Reply {
        if kind & !(O_CLOEXEC | O_NONBLOCK) != STREAM.into() {
            return Err(Stop::Unsupported);
        }
        let [real, _] = self.lookups.specimen(Specimen::Pair)?;
        let (there, back) = (self.add_queue(real)?, self.add_queue(real)?);
        let ends = [Object::Pair { from: back, to: there }, Object::Pair { from: there, to: back }];
        let socket = Some(SocketKind(UNIX, STREAM));
        self.add_pair(to, ends.map(|end| OpenFile { socket, ..socket_file(end, real, kind) }))
    }

    fn accept(&mut self, listener: u64, to: u64, length: u64, flags: u32) -> Reply {
        let file = self.file(listener)?;
        // One that listens is the only socket with no poll bit.
        if !matches!(file.object, Object::Listener | Object::Silent(0)) {
            return Err(Stop::Unsupported);
        } else if flags & !(O_CLOEXEC | O_NONBLOCK) != 0 {
            return Err(EINVAL.into());
        }
        let number = self.world.files.lowest_free(0)?;
        if file.object != Object::Listener || self.world.state.network.peer != Peer::Connecting {
            let waits = file.flags & O_NONBLOCK == 0;
            return Err(if waits { self.wait_or_restart(Wait::Files) } else { EAGAIN.into() });
        }
        self.world.state.network.peer = Peer::Connected;
        if to != 0 {
            let peer = self.machine.input_socket.peer;
            self.write_address(peer, to, length).map_err(Stop::unless_error)?;
        }
        let (socket, options) = (file.socket, file.options);
        let connection =
            OpenFile { socket, options, ..socket_file(Object::Stream, file.real, flags) };
        self.world.files.add_as(number, connection)
    }

    /// Fails where there is no such socket file, or no route. What may be reached is handed over.
    fn connect(&mut self, socket: u64, to: u64, length: u64) -> Reply {
        const FAMILY_SIZE: u64 = 2;
        let file = self.file(socket)?;
        let address = self.read_address(to, length)?;
        let is_new = file.object == Object::Unconnected && !self.world.state.is_shut_in;
        match file.socket.filter(|kind| kind.0 == address.family()) {
            Some(SocketKind(UNIX, _)) => {
                let (path, length) =
                    (to + FAMILY_SIZE, address.path_length().ok_or(Stop::Unsupported)?);
                // The address's length need not count the terminator, but we look for one.
                if self.read::<u8>(path + length).is_ok_and(|byte| byte == 0) {
                    self.resolve(AT_FDCWD, path, true)?.existing()?;
                }
            }
            Some(SocketKind(family @ (INET | INET6), _))
                if is_new && self.machine.has_own_network =>
            {
                // Connecting a datagram socket looks for a route, and sends nothing.
                let trial = Specimen::TrialSocket([family.into(), DATAGRAM.into(), 0]);
                let [real, _] = self.lookups.specimen(trial)?;
                let connect = |to: &[u8]| {
                    sys::plain(nr::CONNECT, [real.into(), to.as_ptr() as u64, to.len() as u64])
                };
                if connect(address.bytes()) == Err(ENETUNREACH) {
                    return Err(ENETUNREACH.into());
                }
                // An address of no family takes the connection back.
                let _ = connect(&[0; 16]);
            }
            _ => {}
        }
        Err(Stop::Unsupported)
    }

    fn read_address(&mut self, pointer: u64, length: u64) -> Result<SocketAddress, Stop> {
        let bytes = self.bytes(pointer, (length as u32).into()).map_err(Stop::unless_error)?;
        SocketAddress::new(bytes).ok_or(Stop::Unsupported)
    }

    fn write_address(&mut self, address: SocketAddress, to: u64, length: u64) -> Reply {
        let room = usize::try_from(self.read::<u32>(length)? as i32).map_err(|_| EINVAL)?;
        let bytes = address.bytes();
        self.write_bytes(to, &bytes[..room.min(bytes.len())])?;
        self.write(length, bytes.len() as u32).map(|()| 0)
    }

    fn write_sender(&mut self, file: OpenFile, to: u64, length: u64) -> Reply {
        match file.object {
            _ if to == 0 => Ok(0),
            Object::Datagrams => self.write_address(self.machine.input_socket.peer, to, length),
            _ => self.write(length, 0_u32).map(|()| 0),
        }
    }

    fn receive_from(
        &mut self,
        [socket, to, length, flags, sender, sender_length]: Arguments,
    ) -> Reply {
        let (file, flags) = (self.file(socket)?, known_flags(flags, RECEIVING_FLAGS)?);
        let received = self.receive(socket, Buffers::One(to, length), None, flags)?;
        self.write_sender(file, sender, sender_length).map(|_| received)
    }

    fn receive_message(&mut self, socket: u64, pointer: u64, flags: u64) -> Reply {
        const CONTROL_TRUNCATED: u64 = 8;
        let (file, flags) = (self.file(socket)?, known_flags(flags, RECEIVING_FLAGS)?);
        let message: Message = self.read(pointer)?;
        let input = self.machine.input_socket;
        if file.object.is_input_socket() && input.has_other_control_messages {
            return Err(Stop::Unsupported);
        }
        self.readiness(file);
        let is_datagram = file.object == Object::Datagrams;
        let whole = if is_datagram { self.unread_on_network() } else { 0 };
        let buffers = Buffers::Many(message.buffers, message.buffer_count);
        let room = self.length_of(buffers)?;
        let received = self.receive(socket, buffers, None, flags)?;
        let mut result = flags & CLOSE_PASSED | if room < whole { TRUNCATED } else { 0 };
        self.write_sender(file, message.name, pointer + 8)?;

        let (words, size) = input.destination_message().filter(|_| is_datagram).unwrap_or_default();
        let control = match message.control_length {
            length if length >= size => &plain::bytes_of(&words)[..size as usize],
            0 => {
                result |= CONTROL_TRUNCATED;
                &[]
            }
            _ => return Err(Stop::Unsupported),
        };
        self.write_bytes(message.control, control).map_err(Stop::unless_error)?;
        self.write(pointer + 40, control.len() as u64)?;
        self.write(pointer + 48, result as u32).map(|()| received)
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

    fn send_message(&mut self, socket: u64, pointer: u64, flags: u64) -> Reply {
        let message: Message = self.read(pointer)?;
        let to = if message.name_length as u32 == 0 { 0 } else { message.name };
        let flags = self.sending_flags(socket, flags, to, message.name_length)?;
        if message.control_length != 0 {
            // A server may say which of its addresses to answer from; nothing else is modelled.
            let header = self.read(message.control).map_err(Stop::unless_error)?;
            let input = self.machine.input_socket;
            if flags & ADDRESSED == 0 || !input.is_source_message(header, message.control_length) {
                return Err(Stop::Unsupported);
            }
        }
        self.send(socket, Buffers::Many(message.buffers, message.buffer_count), None, flags)
    }

    fn receive_messages(&mut self, given: Arguments) -> Reply {
        let [socket, array, count, flags, timeout, _] = given;
        let waits = self.file(socket)?.flags & O_NONBLOCK == 0 && flags & DONT_WAIT == 0;
        // It would wait until the array is full, or write back what is left of the time.
        if waits && flags & WAIT_FOR_ONE == 0 && count as u32 > 1 || timeout != 0 {
            return Err(Stop::Unsupported);
        }
        let given = [socket, array, count, flags & !WAIT_FOR_ONE, 0, 0];
        self.each_message(given, Self::receive_message)
    }

    fn each_message(
        &mut self,
        given: Arguments,
        transfer: fn(&mut Self, u64, u64, u64) -> Reply,
    ) -> Reply {
        const MAX_MESSAGES: u64 = 1024;
        /// The size of `struct mmsghdr`.
        const STRIDE: u64 = 64;
        let [socket, array, count, flags, ..] = given;
        let count = u64::from(count as u32).min(MAX_MESSAGES);
        for index in 0..count {
            let message = array.wrapping_add(index * STRIDE);
            let flags = if index == 0 { flags } else { flags | DONT_WAIT };
            match transfer(self, socket, message, flags) {
                Ok(length) => self.write(message + size_of::<Message>() as u64, length as u32)?,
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
                if file.shut & SENDING != 0 && self.world.state.network.is_spent() {
                    return Err(Stop::Unsupported);
                }
                self.world.files.get(socket)?.shut |= directions;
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

//! Sockets. The only peer is the one that sends the input; nothing reaches a real network.

use super::super::Agent;
use super::super::files::{Object, OpenFile};
use super::super::network::Peer;
use super::super::plain::Plain;
use super::super::sys::{
    self, EAGAIN, ECONNREFUSED, EINVAL, ENETUNREACH, ENOENT, ENOTCONN, ENOTSOCK, O_CLOEXEC,
    O_NONBLOCK, O_RDWR, S_IFSOCK, nr,
};
use super::transfer::{Buffers, DONT_WAIT, TRUNCATED};
use super::{Arguments, Reply, Stop};

const UNIX: u16 = 1;
const INET: u16 = 2;
const INET6: u16 = 10;
const STREAM: u64 = 1;
const PEER_PORT: u16 = 40_000;

/// A `sockaddr` of any family, with its length.
#[derive(Clone, Copy)]
struct SocketAddress([u8; 128], u32);

impl SocketAddress {
    fn family(&self) -> u16 {
        u16::from_le_bytes([self.0[0], self.0[1]])
    }

    /// Where the host's address lies, and what the loopback's is.
    fn loopback(&self) -> (core::ops::Range<usize>, &'static [u8]) {
        match self.family() {
            INET => (4..8, &[127, 0, 0, 1]),
            INET6 => (8..24, &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]),
            _ => (0..0, &[]),
        }
    }

    /// With the loopback address in place of "any".
    fn connected(mut self) -> Self {
        let (host, loopback) = self.loopback();
        if self.0[host.clone()].iter().all(|&byte| byte == 0) {
            self.0[host].copy_from_slice(loopback);
        }
        self
    }

    /// The address that a client of this one has.
    fn peer(self) -> Self {
        let mut peer = self.connected();
        match self.family() {
            UNIX => peer.1 = 2,
            _ => peer.0[2..4].copy_from_slice(&PEER_PORT.to_be_bytes()),
        }
        peer
    }
}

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
        let [socket, second, _, fourth, ..] = arguments;
        let call: fn(&mut Self, Arguments) -> Reply = match number {
            nr::SOCKET => return Some(self.make_socket(socket as u16, second)),
            nr::SOCKETPAIR => return Some(self.make_socket_pair(second, fourth)),
            nr::ACCEPT => |agent, [socket, to, length, ..]| agent.accept(socket, to, length, 0),
            nr::ACCEPT4 => {
                |agent, [socket, to, length, flags, ..]| agent.accept(socket, to, length, flags)
            }
            nr::CONNECT => |agent, [socket, to, ..]| agent.connect(socket, to),
            nr::RECVFROM => Self::receive_from,
            nr::RECVMSG => {
                |agent, [socket, message, flags, ..]| agent.receive_message(socket, message, flags)
            }
            nr::SENDTO => |agent, [socket, from, length, flags, to, _]| {
                agent.check_reachable(to)?;
                agent.send(socket, Buffers::One(from, length), None, flags)
            },
            nr::SENDMSG => {
                |agent, [socket, message, flags, ..]| agent.send_message(socket, message, flags)
            }
            nr::RECVMMSG => |agent, given| agent.each_message(given, Self::receive_message),
            nr::SENDMMSG => |agent, given| agent.each_message(given, Self::send_message),
            nr::GETSOCKNAME => |agent, [socket, to, length, ..]| {
                let own = agent.address_of(socket, nr::GETSOCKNAME)?;
                let is_stream = agent.world.files.get(socket)?.object == Object::Stream;
                agent.write_address(if is_stream { own.connected() } else { own }, to, length)
            },
            nr::GETPEERNAME => |agent, [socket, to, length, ..]| {
                let peer = agent.peer_of(socket)?;
                agent.write_address(peer, to, length)
            },
            nr::GETSOCKOPT => Self::get_option,
            nr::SHUTDOWN => |agent, [socket, how, ..]| agent.shut_down(socket, how),
            nr::SETSOCKOPT | nr::BIND => |_, _| Ok(0),
            // The program might go on to connect to itself.
            nr::LISTEN => |_, _| Err(Stop::Unsupported),
            _ => return None,
        };
        let is_socket = self.world.files.get(socket).map(|file| match file.object {
            Object::Pipe { .. } => file.flags & O_RDWR != 0,
            object => {
                !object.can_seek() && !matches!(object, Object::Counter { .. } | Object::Epoll)
            }
        });
        Some(match is_socket {
            Ok(true) => call(self, arguments),
            Ok(false) => Err(ENOTSOCK.into()),
            Err(errno) => Err(errno.into()),
        })
    }

    fn make_socket(&mut self, family: u16, kind: u64) -> Reply {
        if ![UNIX, INET, INET6].contains(&family) {
            return Err(Stop::Unsupported);
        }
        let socket = Object::Unconnected { is_stream: kind & 0xf == STREAM };
        Ok(self.world.files.add(OpenFile::new(socket, None, open_flags(kind)))?)
    }

    fn make_socket_pair(&mut self, kind: u64, to: u64) -> Reply {
        if kind & 0xf != STREAM {
            return Err(Stop::Unsupported);
        }
        let (there, back) = (Some(self.new_node(S_IFSOCK)?), Some(self.new_node(S_IFSOCK)?));
        let ends = [Object::Pipe { from: back, to: there }, Object::Pipe { from: there, to: back }];
        self.add_pair(to, ends.map(|end| OpenFile::new(end, None, open_flags(kind))))
    }

    fn accept(&mut self, listener: u64, to: u64, length: u64, flags: u64) -> Reply {
        let file = *self.world.files.get(listener)?;
        if !matches!(file.object, Object::Listener | Object::Silent) {
            return Err(EINVAL.into());
        } else if file.object == Object::Silent || self.world.state.network.peer != Peer::Connecting
        {
            return Err(if file.flags & O_NONBLOCK != 0 {
                EAGAIN.into()
            } else {
                self.wait_for_files()
            });
        }
        self.world.state.network.peer = Peer::Connected;
        let connection =
            self.world.files.add(OpenFile::new(Object::Stream, file.real, open_flags(flags)))?;
        if to != 0 {
            let peer = self.peer_of(connection)?;
            self.write_address(peer, to, length)?;
        }
        Ok(connection)
    }

    /// Fails as it does in a network namespace that has only the loopback interface.
    fn check_reachable(&mut self, pointer: u64) -> Result<(), Stop> {
        match self.read_optional::<[u8; 8]>(pointer)? {
            Some([2, 0, _, _, first, ..]) if first != 127 && first != 0 => Err(ENETUNREACH.into()),
            _ => Ok(()),
        }
    }

    fn connect(&mut self, socket: u64, to: u64) -> Reply {
        self.check_reachable(to)?;
        let family: u16 = self.read(to)?;
        match self.world.files.get(socket)?.object {
            _ if family == UNIX => Err(ENOENT.into()),
            Object::Unconnected { is_stream: true } => Err(ECONNREFUSED.into()),
            _ => Ok(0),
        }
    }

    /// Asks the real socket that stands for `socket` for its own address or its peer's.
    fn address_of(&mut self, socket: u64, call: u64) -> Result<SocketAddress, Stop> {
        let mut address = SocketAddress([0; 128], 128);
        let file = *self.world.files.get(socket)?;
        let Some(real) = file.real else {
            let is_pair = matches!(file.object, Object::Pipe { .. });
            (address.0[0], address.1) = if is_pair { (UNIX as u8, 2) } else { (INET as u8, 16) };
            return if is_pair || call == nr::GETSOCKNAME {
                Ok(address)
            } else {
                Err(ENOTCONN.into())
            };
        };
        // SAFETY: it writes only the two fields of `address`.
        unsafe {
            sys::call(call, [real.into(), &raw mut address.0 as u64, &raw mut address.1 as u64])
        }?;
        Ok(address)
    }

    fn peer_of(&mut self, socket: u64) -> Result<SocketAddress, Stop> {
        let is_input =
            matches!(self.world.files.get(socket)?.object, Object::Stream | Object::Datagrams);
        match self.address_of(socket, nr::GETPEERNAME) {
            Err(_) if is_input => self.address_of(socket, nr::GETSOCKNAME).map(SocketAddress::peer),
            real => real,
        }
    }

    fn write_address(&mut self, address: SocketAddress, to: u64, length: u64) -> Reply {
        let room: u32 = self.read(length)?;
        self.write_bytes(to, &address.0[..room.min(address.1).min(128) as usize])?;
        self.write(length, address.1).map(|()| 0)
    }

    fn write_sender(&mut self, socket: u64, to: u64, length: u64) -> Reply {
        if to == 0 {
            Ok(0)
        } else if self.world.files.get(socket)?.object == Object::Datagrams {
            let peer = self.peer_of(socket)?;
            self.write_address(peer, to, length)
        } else {
            self.write(length, 0_u32).map(|()| 0)
        }
    }

    fn receive_from(
        &mut self,
        [socket, to, length, flags, sender, sender_length]: Arguments,
    ) -> Reply {
        let received = self.receive(socket, Buffers::One(to, length), None, flags)?;
        self.write_sender(socket, sender, sender_length).map(|_| received)
    }

    fn receive_message(&mut self, socket: u64, pointer: u64, flags: u64) -> Reply {
        let message: Message = self.read(pointer)?;
        let file = *self.world.files.get(socket)?;
        self.readiness(file);
        let whole = if file.object == Object::Datagrams { self.unread_on_network() } else { 0 };
        let received = self.receive(
            socket,
            Buffers::Many(message.buffers, message.buffer_count),
            None,
            flags,
        )?;
        self.write_sender(socket, message.name, pointer + 8)?;
        let control = if file.object == Object::Datagrams {
            self.write_destination(socket, message)?
        } else {
            0
        };
        self.write(pointer + 40, control)?;
        self.write(pointer + 48, if received < whole { TRUNCATED as u32 } else { 0 })
            .map(|()| received)
    }

    /// Tells a server that asked for it which address a datagram came to. Returns the bytes used.
    fn write_destination(&mut self, socket: u64, message: Message) -> Reply {
        const LOOPBACK_INTERFACE: u32 = 1;
        let own = self.address_of(socket, nr::GETSOCKNAME)?.connected();
        let word = |at: usize| u32::from_le_bytes(core::array::from_fn(|byte| own.0[at + byte]));
        // The level, the option that asks for it, and the message.
        let (level, option, info): (u32, u32, &[u32]) = match own.family() {
            INET => (0, 8, &[28, 0, 0, 8, LOOPBACK_INTERFACE, word(4), word(4), 0]),
            INET6 => (
                41,
                49,
                &[36, 0, 41, 50, word(8), word(12), word(16), word(20), LOOPBACK_INTERFACE, 0],
            ),
            _ => return Ok(0),
        };
        let real = self.world.files.get(socket)?.real.ok_or(ENOTSOCK)?.into();
        let ([wanted, ..], _) = real_option(real, level.into(), option.into())?;
        let length = size_of_val(info) as u64;
        if wanted == 0 || message.control_length < length {
            return Ok(0);
        }
        for (index, &word) in info.iter().enumerate() {
            self.write(message.control + 4 * index as u64, word)?;
        }
        Ok(length)
    }

    fn send_message(&mut self, socket: u64, pointer: u64, flags: u64) -> Reply {
        let message: Message = self.read(pointer)?;
        let is_pair = matches!(self.world.files.get(socket)?.object, Object::Pipe { .. });
        if is_pair && message.control_length != 0 {
            return Err(Stop::Unsupported);
        }
        self.check_reachable(message.name)?;
        self.send(socket, Buffers::Many(message.buffers, message.buffer_count), None, flags)
    }

    fn each_message(
        &mut self,
        given: Arguments,
        transfer: fn(&mut Self, u64, u64, u64) -> Reply,
    ) -> Reply {
        let [socket, array, count, flags, ..] = given;
        let count = u64::from(count as u32).min(1024);
        for index in 0..count {
            let message = array.wrapping_add(index * 64);
            match transfer(
                self,
                socket,
                message,
                if index == 0 { flags } else { flags | DONT_WAIT },
            ) {
                Ok(length) => self.write(message + size_of::<Message>() as u64, length as u32)?,
                Err(Stop::Error(_)) if index > 0 => return Ok(index),
                Err(stop) => return Err(stop),
            }
        }
        Ok(count)
    }

    fn get_option(&mut self, [socket, level, option, to, length, _]: Arguments) -> Reply {
        const TYPE: (u64, u64) = (1, 3);
        let file = *self.world.files.get(socket)?;
        let (value, size): ([u32; 32], u32) = match file.real {
            Some(real) => real_option(real.into(), level, option)?,
            None => {
                let kind =
                    if file.object == (Object::Unconnected { is_stream: false }) { 2 } else { 1 };
                ([if (level, option) == TYPE { kind } else { 0 }; 32], 4)
            }
        };
        let size = size.min(self.read(length)?);
        self.write_bytes(to, &value.map(u32::to_le_bytes).as_flattened()[..size as usize])?;
        self.write(length, size).map(|()| 0)
    }

    fn shut_down(&mut self, socket: u64, how: u64) -> Reply {
        const READING: u64 = 0;
        if let (Object::Pipe { to, .. }, true) =
            (&mut self.world.files.get(socket)?.object, how != READING)
        {
            *to = None;
            self.note_pipe_ends_changed();
        }
        Ok(0)
    }
}

fn open_flags(socket_flags: u64) -> u32 {
    socket_flags as u32 & (O_CLOEXEC | O_NONBLOCK) | O_RDWR
}

/// A real socket's option, and its size.
fn real_option(real: u64, level: u64, option: u64) -> Result<([u32; 32], u32), Stop> {
    let (mut value, mut size) = ([0; 32], 128);
    // SAFETY: it writes only `value` and `size`.
    unsafe {
        sys::call(
            nr::GETSOCKOPT,
            [real, level, option, &raw mut value as u64, &raw mut size as u64],
        )
    }?;
    Ok((value, size))
}

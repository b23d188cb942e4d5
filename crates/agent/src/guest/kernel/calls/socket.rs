//! Making sockets, accepting on them and shutting them. Nothing reaches a real network.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Object, OpenFile, RECEIVING, SENDING, SocketKind};
use crate::guest::linux::{SocketAddress, Template};
use crate::guest::prelude::*;
use crate::guest::process::Wait;

/// The flags that go with a socket's type.
const FLAGS: u32 = O_CLOEXEC | O_NONBLOCK;

impl Kernel {
    pub fn socket_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [socket, second, third, fourth, ..] = arguments;
        let call: fn(&mut Kernel, Arguments) -> Reply = match number {
            nr::SOCKET => {
                return Some(self.make_socket(socket as u32, second as u32, third as u32));
            }
            nr::SOCKETPAIR if socket as u32 == UNIX.into() && third as u32 == 0 => {
                return Some(self.make_socket_pair(second as u32, fourth));
            }
            nr::ACCEPT => |kernel, given| kernel.accept(given, 0),
            nr::ACCEPT4 => |kernel, given| kernel.accept(given, given[3] as u32),
            nr::CONNECT => |kernel, [socket, to, length, ..]| kernel.connect(socket, to, length),
            nr::BIND => |kernel, [socket, to, length, ..]| kernel.bind(socket, to, length),
            nr::LISTEN => |kernel, [socket, ..]| kernel.listen(socket),
            nr::GETSOCKNAME => |kernel, given| kernel.tell_address(nr::GETSOCKNAME, given),
            nr::GETPEERNAME => |kernel, given| kernel.tell_address(nr::GETPEERNAME, given),
            nr::GETSOCKOPT => Self::get_option,
            nr::SETSOCKOPT => Self::set_option,
            nr::SHUTDOWN => |kernel, [socket, how, ..]| kernel.shut_down(socket, how as u32),
            _ => return None,
        };
        Some(self.socket(socket).and_then(|_| call(self, arguments)))
    }

    /// The open file behind `number`, which must be a socket.
    pub fn socket(&mut self, number: u64) -> Result<OpenFile> {
        let file = self.file(number)?;
        fail_if(file.socket.is_none(), ENOTSOCK).map(|()| file)
    }

    fn make_socket(&mut self, family: u32, kind: u32, protocol: u32) -> Reply {
        let narrow = |number: u32| u16::try_from(number).map_err(|_| Stop::Unsupported);
        let socket = match (narrow(family)?, narrow(kind & !FLAGS)?) {
            (NETLINK, plain @ (RAW | DATAGRAM)) => {
                return self.make_netlink_socket(plain, protocol, kind & FLAGS);
            }
            (family @ (UNIX | INET | INET6), kind @ (STREAM | DATAGRAM))
            | (family @ UNIX, kind @ PACKETS) => Some(SocketKind(family, kind)),
            _ => return Err(Stop::Unsupported),
        };
        let [real, _] = self.real.template(Template::Socket([family, kind & !FLAGS, protocol]))?;
        self.add_file(OpenFile { socket, ..socket_file(Object::Unconnected, real, kind) })
    }

    fn make_socket_pair(&mut self, kind: u32, to: u64) -> Reply {
        let plain = [STREAM, DATAGRAM, PACKETS].into_iter().find(|&it| kind & !FLAGS == it.into());
        let ends = self.new_pair(plain.ok_or(Stop::Unsupported)?, kind & FLAGS)?;
        self.add_pair(to, ends)
    }

    fn accept(&mut self, [listener, to, length, ..]: Arguments, flags: u32) -> Reply {
        let file = self.file(listener)?;
        // One that listens is the only socket with no poll bit.
        unsupported_if(!matches!(file.object, Object::Listener | Object::Silent(0)))?;
        fail_if(flags & !FLAGS != 0, EINVAL)?;
        let number = self.process.descriptors.lowest_free(0)?;
        if file.object != Object::Listener || !self.network.is_connecting() {
            fail_if(file.flags & O_NONBLOCK != 0, EAGAIN)?;
            unsupported_if(file.object != Object::Listener && file.has_timeout)?;
            return Err(self.process.wait_or_restart(Wait::Files));
        }
        let connection = self.network.accepted;
        self.network.accepted += 1;
        if to != 0 {
            let peer = self.machine.input_socket.peer_on(connection);
            self.write_address(peer, to, length).map_err(Stop::unless_error)?;
        }
        let (socket, options) = (file.socket, file.options);
        let stream = socket_file(Object::Stream(connection), file.real, flags);
        self.add_file_as(number, OpenFile { socket, options, ..stream })
    }

    pub fn read_address(&mut self, pointer: u64, length: u64) -> Result<SocketAddress> {
        let bytes = self.process.memory.bytes(pointer, (length as u32).into());
        SocketAddress::new(bytes.map_err(Stop::unless_error)?).ok_or(Stop::Unsupported)
    }

    pub fn write_address(&mut self, address: SocketAddress, to: u64, length: u64) -> Reply {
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
            (_, nr::GETSOCKNAME) if let Some(address) = self.bound_address(socket)? => address,
            (Object::Connected { .. }, _) => return Err(Stop::Unsupported),
            (Object::Stream(_), nr::GETSOCKNAME) => self.machine.input_socket.own,
            (Object::Netlink { port, .. }, _) => {
                SocketAddress::netlink(if call == nr::GETSOCKNAME { port } else { 0 })
            }
            (Object::Stream(connection), _) => self.machine.input_socket.peer_on(connection),
            _ => SocketAddress::of(file.real, call)?,
        };
        self.write_address(address, to, length)
    }

    fn shut_down(&mut self, socket: u64, how: u32) -> Reply {
        let directions = [RECEIVING, SENDING, RECEIVING | SENDING].get(how as usize);
        let (file, &directions) = (self.file(socket)?, directions.ok_or(Stop::Unsupported)?);
        match file.object {
            Object::Pair { from, to } if file.socket_type() != DATAGRAM => {
                self.shut_pair(from, to, directions)
            }
            Object::Stream(_) => {
                // Once both sides have hung up, TCP has forgotten the connection.
                let is_tcp = file.socket.is_some_and(|kind| kind.0 != UNIX);
                fail_if(
                    is_tcp && file.shut & SENDING != 0 && self.network.has_hung_up(),
                    ENOTCONN,
                )?;
                self.open_file(socket)?.shut |= directions;
                self.notify(|other| other.object == file.object, u32::MAX);
            }
            _ => return Err(Stop::Unsupported),
        }
        Ok(0)
    }
}

fn socket_file(object: Object, real: u32, flags: u32) -> OpenFile {
    OpenFile::new(object, real, flags & FLAGS | O_RDWR)
}

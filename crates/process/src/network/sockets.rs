//! Follows the sockets that a program makes before it reads its input.
//!
//! The input goes to the first socket that the program reads or waits on, or to the one that the
//! target names. For a server, we connect
//! to that socket. For a client, we listen in the place of the server that it calls. Where the
//! program's own address cannot be used, as without a network namespace, it is swapped for a
//! private one on loopback for the length of the call.

#![allow(non_upper_case_globals)]

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::Arc;

use bstr::ByteSlice;
use inscio_address::Address;
use libc::{SYS_bind, SYS_connect, SYS_listen, SYS_sendmmsg, SYS_sendmsg, SYS_sendto, SYS_socket};
use nix::sys::socket::{Backlog, SockaddrStorage, getsockname, listen};

use super::endpoint::{Endpoint, loopback};
use super::{InputSocket, Role, socket_inode, winsock};
use crate::contain::Keeper;
use crate::delivery::{Dialer, Peer};
use crate::input_watch::descriptors_awaited;
use crate::{Call, Containment, Memory, Thread, procfs};

/// The size of the largest `sockaddr`.
const MAX_ADDRESS_LENGTH: usize = 128;

const DNS_PORT: u16 = 53;

/// A socket of the program's.
#[derive(Debug, Default)]
struct ProgramSocket {
    inode: u64,
    /// `SOCK_STREAM` or the like.
    kind: i32,
    role: Option<Role>,
    /// The address that the program gave.
    named: Vec<u8>,
    /// Where it is bound or, for a client, where we listen.
    actual: Option<Endpoint>,
    /// For a client, our listening socket.
    ours: Option<OwnedFd>,
}

/// An address that we have changed for the length of one call.
#[derive(Debug)]
struct AddressSwap {
    thread: Thread,
    at: Address,
    original: Vec<u8>,
    actual: Endpoint,
    arguments: [u64; 6],
}

/// The sockets of one run, oldest first.
#[derive(Debug)]
pub(crate) struct Sockets {
    /// How many short waits have been let pass.
    short_waits: u32,
    keeper: Arc<Keeper>,
    sockets: Vec<ProgramSocket>,
    swaps: Vec<AddressSwap>,
    /// Those that it has waited on, by their positions.
    awaited: BTreeMap<usize, InputSocket>,
    /// Whether none of them is to get an input from us.
    only_lists: bool,
    /// The socket that the input arrives on, and its position, once that is known.
    chosen: Option<(InputSocket, usize)>,
    /// Our own end of a datagram exchange, which the program may send to.
    peer_address: Option<Endpoint>,
}

impl Sockets {
    pub(crate) fn new(keeper: Arc<Keeper>, only_lists: bool) -> Self {
        let (sockets, swaps, awaited, chosen, peer_address) = Default::default();
        Self { short_waits: 0, keeper, sockets, swaps, awaited, only_lists, chosen, peer_address }
    }

    /// Those that it has waited on, the oldest first, each with its inode.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = (u64, InputSocket)> {
        self.awaited.iter().map(|(&position, it)| (self.sockets[position].inode, it.clone()))
    }

    /// Whether it listens on one that it has yet to wait on.
    pub(crate) fn has_unawaited_listener(&self) -> bool {
        let mut all = self.sockets.iter().enumerate();
        all.any(|(at, it)| it.role == Some(Role::Listener) && !self.awaited.contains_key(&at))
    }

    pub(crate) fn chosen(&self) -> Option<&InputSocket> {
        self.chosen.as_ref().map(|(socket, _)| socket)
    }

    /// Steers a call that names an address to our side. True if it then reaches nothing but us.
    pub(crate) fn on_call(&mut self, thread: Thread, call: &Call) -> io::Result<bool> {
        let position = || self.position(thread, call.arguments[0] as i32);
        if call.number == SYS_listen {
            return Ok(position().is_some_and(|position| self.sockets[position].actual.is_some()));
        }
        let Some((at, named)) = address_argument(thread, call) else { return Ok(false) };
        let Some(endpoint) = Endpoint::parse(&named) else { return Ok(false) };
        if call.number != SYS_bind && self.peer_address.as_ref() == Some(&endpoint) {
            return Ok(!sends_several(call));
        }
        let Some(position) = position() else { return Ok(false) };
        let socket = &self.sockets[position];
        let actual = if socket.role == Some(Role::Client) {
            socket.actual.clone().filter(|_| {
                call.number != SYS_bind
                    && Endpoint::parse(&socket.named).as_ref() == Some(&endpoint)
            })
        } else if self.chosen.is_some() {
            None
        } else if call.number == SYS_bind && self.is_isolated() {
            Some(endpoint.clone())
        } else if call.number == SYS_bind {
            Some(self.private(&endpoint, position))
        } else {
            self.serve(position, &endpoint, named)
        };
        let Some(actual) = actual else { return Ok(false) };
        if actual != endpoint {
            self.swap(thread, call, at, &actual)?;
        }
        Ok(!sends_several(call))
    }

    pub(crate) fn on_return(&mut self, thread: Thread, call: &Call, result: i64) -> io::Result<()> {
        let mut swapped_in = None;
        if let Some(position) = self.swaps.iter().position(|swap| swap.thread == thread) {
            let swap = self.swaps.swap_remove(position);
            Memory::open(thread.id())?.write(swap.at, &swap.original)?;
            thread.set_arguments(swap.arguments)?;
            swapped_in = Some(swap.actual);
        }
        match call.number {
            _ if result < 0 || self.chosen.is_some() => {}
            SYS_socket => {
                let kind = call.arguments[1] as i32 & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
                let inode = thread.descriptor_path(result as i32).metadata()?.ino();
                self.sockets.push(ProgramSocket { inode, kind, ..ProgramSocket::default() });
            }
            SYS_bind => self.note_bind(thread, call, swapped_in),
            SYS_listen => {
                if let Some(position) = self.position(thread, call.arguments[0] as i32) {
                    self.sockets[position].role = Some(Role::Listener);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether `call` reads from, or waits for, a socket that input can arrive on.
    pub(crate) fn is_touched_by(&mut self, thread: Thread, call: &Call) -> bool {
        let is_windows = self.keeper.target.platform.wine().is_some();
        let awaited = if is_windows {
            self.awaited_under_wine(thread, call)
        } else {
            self.awaited_by(thread, call)
        };
        let usable = awaited.into_iter().filter_map(|(position, descriptor)| {
            let ProgramSocket { role, kind, named, .. } = &self.sockets[position];
            let (role, is_datagram, address) = ((*role)?, *kind == libc::SOCK_DGRAM, named.clone());
            Some((InputSocket { descriptor, role, is_datagram, address }, position))
        });
        let usable: Vec<_> = usable.collect();
        self.awaited.extend(usable.iter().map(|(socket, position)| (*position, socket.clone())));
        let name = self.keeper.target.socket.as_ref();
        let is_wanted =
            |it: &InputSocket| !self.only_lists && name.is_none_or(|name| it.is_named(name));
        self.chosen = usable.into_iter().filter(|it| is_wanted(&it.0)).min_by_key(|it| it.1);
        self.chosen.is_some()
    }

    /// The position and the descriptor of each socket that `call` waits for.
    fn awaited_by(&mut self, thread: Thread, call: &Call) -> Vec<(usize, i32)> {
        if self.sockets.iter().all(|socket| socket.role.is_none()) {
            return Vec::new();
        }
        let is_server = self.sockets.iter().all(|socket| socket.role != Some(Role::Client));
        if is_server && self.short_waits < MAX_SHORT_WAITS && is_short_wait(call) {
            self.short_waits += 1;
            return Vec::new();
        }
        let awaited = descriptors_awaited(thread, call).into_iter();
        awaited
            .filter_map(|descriptor| Some((self.position(thread, descriptor)?, descriptor)))
            .collect()
    }

    /// The same for a Windows program. One that goes on sleeping looks at its sockets in between.
    fn awaited_under_wine(&mut self, thread: Thread, call: &Call) -> Vec<(usize, i32)> {
        let is_sleep = winsock::is_sleep(call);
        let mut served = if is_sleep || winsock::is_wait_for_object(call) {
            winsock::served(thread)
        } else {
            Vec::new()
        };
        self.short_waits += u32::from(is_sleep && !served.is_empty());
        served.retain(|it| it.is_awaited || self.short_waits > MAX_SHORT_WAITS);
        let place = |winsock::Served { descriptor, inode, role, address, .. }| {
            let position = self.sockets.iter().take_while(|it| it.inode != inode).count();
            if position == self.sockets.len() {
                let kind = if role == Role::Bound { libc::SOCK_DGRAM } else { libc::SOCK_STREAM };
                let (named, actual) =
                    (Endpoint::Inet(address).to_bytes(), Some(Endpoint::Inet(address)));
                self.sockets.push(ProgramSocket {
                    inode,
                    kind,
                    role: Some(role),
                    named,
                    actual,
                    ours: None,
                });
            }
            (position, descriptor)
        };
        served.into_iter().map(place).collect()
    }

    /// Our end of the chosen socket, with `input` to send.
    pub(crate) fn peer(&mut self, thread: Thread, input: &[u8]) -> io::Result<Option<Peer>> {
        let Some((chosen, position)) = &self.chosen else { return Ok(None) };
        let socket = &mut self.sockets[*position];
        if let Some(ours) = socket.ours.take() {
            return Ok(Some(Peer::answer(ours, socket.kind, input)));
        }
        let Some(mut endpoint) = socket.actual.clone() else { return Ok(None) };
        let (kind, mut file) = (socket.kind, None);
        match &mut endpoint {
            Endpoint::Inet(address) => {
                if address.port() == 0 {
                    // The kernel has picked one.
                    let protocol = if chosen.is_datagram { "udp" } else { "tcp" };
                    let table = format!("{protocol}{}", if address.is_ipv6() { "6" } else { "" });
                    let mut sockets = procfs::sockets(&thread.id().to_string(), &table);
                    let bound = sockets.find(|it| it.inode == socket.inode);
                    address.set_port(bound.ok_or(io::ErrorKind::AddrNotAvailable)?.address.port());
                }
                if address.ip().is_unspecified() {
                    *address = loopback(*address, address.port());
                }
            }
            Endpoint::Path(path) => {
                // By descriptor, since the way into the program's view may be too long for an address.
                let resolved = self.keeper.files.reach(thread, libc::AT_FDCWD, path)?;
                let opened =
                    File::options().read(true).custom_flags(libc::O_PATH).open(resolved)?;
                *path = format!("/proc/self/fd/{}", file.insert(opened).as_raw_fd()).into();
            }
            Endpoint::Abstract(_) => {}
        }
        if chosen.is_datagram && endpoint.family() == libc::AF_UNIX {
            // Without a name of its own, ours could get no reply.
            let path = self.keeper.input_path.with_file_name("peer");
            let name = if self.is_isolated() {
                Endpoint::Abstract(b"inscio".into())
            } else {
                Endpoint::Path(path)
            };
            self.peer_address = Some(name);
        }
        let dialer = Dialer { keeper: self.keeper.clone(), endpoint, kind, _file: file };
        let ours = dialer.dial(self.peer_address.as_ref())?;
        if let Some(address) = local_address(&ours) {
            self.peer_address = Some(Endpoint::Inet(address));
        }
        Ok(Some(Peer::call(ours, dialer, input)))
    }

    fn note_bind(&mut self, thread: Thread, call: &Call, swapped_in: Option<Endpoint>) {
        let position = self.position(thread, call.arguments[0] as i32);
        let (Some(position), Some((_, named))) = (position, address_argument(thread, call)) else {
            return;
        };
        let socket = &mut self.sockets[position];
        let actual = swapped_in.or(Endpoint::parse(&named));
        // A datagram socket that takes any port is about to call someone.
        let is_server = !matches!(Endpoint::parse(&named), Some(Endpoint::Inet(address)) if address.port() == 0);
        socket.role = (socket.kind == libc::SOCK_DGRAM && is_server && actual.is_some())
            .then_some(Role::Bound);
        (socket.named, socket.actual) = (named, actual);
    }

    /// Becomes the server that a client calls, and gives the address that we listen on.
    fn serve(&mut self, position: usize, called: &Endpoint, named: Vec<u8>) -> Option<Endpoint> {
        let words = || self.keeper.target.command.iter().map(|word| word.as_encoded_bytes());
        let mentions = |text: &[u8]| words().any(|word| word.contains_str(text));
        // The C library asks name servers and local daemons on its own account.
        let (kind, address) = (self.sockets[position].kind, named.clone());
        let socket = InputSocket {
            descriptor: -1,
            role: Role::Client,
            is_datagram: kind == libc::SOCK_DGRAM,
            address,
        };
        let is_meant = match called {
            _ if let Some(name) = &self.keeper.target.socket => socket.is_named(name),
            Endpoint::Inet(address) if address.port() == DNS_PORT => {
                mentions(address.ip().to_string().as_bytes())
            }
            Endpoint::Inet(address) => address.port() != 0,
            Endpoint::Path(path) => mentions(path.as_os_str().as_encoded_bytes()),
            Endpoint::Abstract(name) => mentions(name),
        };
        let is_server = |it: &ProgramSocket| matches!(it.role, Some(Role::Listener | Role::Bound));
        if !is_meant || self.sockets.iter().any(is_server) {
            return None;
        }
        let ours = self.keeper.socket(called.family(), kind).ok()?;
        // A client may check who answers, so we take the address that it called where we can.
        let mut actual = called.clone();
        let can_take = matches!(called, Endpoint::Inet(address) if address.ip().is_loopback())
            && self.is_isolated();
        if !can_take || called.bind(&ours).is_err() {
            actual = self.private(called, position);
            match &actual {
                Endpoint::Path(path) => Endpoint::Path(self.keeper.outside(path)).bind(&ours),
                other => other.bind(&ours),
            }
            .ok()?;
            actual = local_address(&ours).map_or(actual, Endpoint::Inet);
        }
        if kind != libc::SOCK_DGRAM {
            listen(&ours, Backlog::MAXCONN).ok()?;
        }
        let socket = &mut self.sockets[position];
        (socket.role, socket.named, socket.ours) = (Some(Role::Client), named, Some(ours));
        Some(socket.actual.insert(actual).clone())
    }

    /// An address of the same family that no other run has, and that only this machine reaches.
    fn private(&self, like: &Endpoint, position: usize) -> Endpoint {
        match like {
            Endpoint::Inet(address) => Endpoint::Inet(loopback(*address, 0)),
            _ => {
                Endpoint::Path(self.keeper.input_path.with_file_name(format!("socket-{position}")))
            }
        }
    }

    fn swap(
        &mut self,
        thread: Thread,
        call: &Call,
        at: Address,
        actual: &Endpoint,
    ) -> io::Result<()> {
        let (memory, bytes) = (Memory::open(thread.id())?, actual.to_bytes());
        let mut original = vec![0; bytes.len()];
        memory.read(at, &mut original)?;
        memory.write(at, &bytes)?;
        let mut arguments = call.arguments;
        self.swaps.push(AddressSwap { thread, at, original, actual: actual.clone(), arguments });
        match call.number {
            SYS_bind | SYS_connect => arguments[2] = bytes.len() as u64,
            SYS_sendto => arguments[5] = bytes.len() as u64,
            _ => {}
        }
        thread.set_arguments(arguments)
    }

    fn is_isolated(&self) -> bool {
        self.keeper.containment == Containment::Namespaces
    }

    fn position(&self, thread: Thread, descriptor: i32) -> Option<usize> {
        let inode = socket_inode(thread, descriptor)?;
        self.sockets.iter().position(|socket| socket.inode == inode)
    }
}

/// Where the address that a call names lies, and its bytes. Of several messages, the first one's.
pub(crate) fn address_argument(thread: Thread, call: &Call) -> Option<(Address, Vec<u8>)> {
    let (at, length) = match (call.number, call.arguments) {
        (SYS_bind | SYS_connect, [_, at, length, ..]) | (SYS_sendto, [.., at, length]) => {
            (at, length)
        }
        (SYS_sendmsg | SYS_sendmmsg, [_, header, ..]) => {
            // A `msghdr` starts with the address of the name, and then its length.
            thread.read_pointers(header)?.into()
        }
        _ => return None,
    };
    let length = MAX_ADDRESS_LENGTH.min(length as u32 as usize);
    (at != 0).then(|| (Address(at), thread.read_bytes(at, length)))
}

fn sends_several(call: &Call) -> bool {
    call.number == SYS_sendmmsg && call.arguments[2] > 1
}

fn local_address(socket: &OwnedFd) -> Option<SocketAddr> {
    let address: SockaddrStorage = getsockname(socket.as_raw_fd()).ok()?;
    address.as_sockaddr_in().map(|&v4| v4.into()).or(address.as_sockaddr_in6().map(|&v6| v6.into()))
}

/// A server's first waits often end at once, for timers that finish its start-up. Letting a few
/// pass keeps that work out of every run.
const MAX_SHORT_WAITS: u32 = 4;
const MAX_SHORT_WAIT_MILLISECONDS: i32 = 5;

fn is_short_wait(call: &Call) -> bool {
    let milliseconds = match call.number {
        libc::SYS_poll => call.arguments[2],
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => call.arguments[3],
        _ => return false,
    };
    (0..=MAX_SHORT_WAIT_MILLISECONDS).contains(&(milliseconds as i32))
}

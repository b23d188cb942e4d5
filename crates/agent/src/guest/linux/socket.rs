//! The addresses of sockets, and what the one that delivers a network input adds to a message.

use core::ops::Range;

use super::abi::*;
use super::sys;
use crate::guest::base::{Errno, Result};
use crate::layout::ServerSocket;

const PEER_PORT: u16 = 40_000;
/// Where a listener's `TCP_INFO` has its backlog.
const BACKLOG_WORD: usize = 7;
const PORT: Range<usize> = 2..4;
const LOOPBACK_INTERFACE: u32 = 1;

/// The options that ask which address a datagram came to, and the types of the messages that tell.
const IP_PKTINFO: u32 = 8;
const IPV6_RECVPKTINFO: u32 = 49;
const IPV6_PKTINFO: u32 = 50;

/// Options that make `recvmsg` add other control messages: credentials, time stamps, and fields
/// of the packet's header.
const ASK_FOR_CONTROL_MESSAGES: [(u32, u32); 11] = [
    SO_PASSCRED,
    (SOCKET_LEVEL, 29), // SO_TIMESTAMP
    (SOCKET_LEVEL, 35), // SO_TIMESTAMPNS
    (SOCKET_LEVEL, 37), // SO_TIMESTAMPING
    (IP, 6),            // IP_RECVOPTS
    (IP, 12),           // IP_RECVTTL
    (IP, 13),           // IP_RECVTOS
    (IP, 20),           // IP_RECVORIGDSTADDR
    (IPV6, 51),         // IPV6_RECVHOPLIMIT
    (IPV6, 66),         // IPV6_RECVTCLASS
    (IPV6, 74),         // IPV6_RECVORIGDSTADDR
];

/// A `sockaddr` of any family, with its length.
#[derive(Clone, Copy)]
pub struct SocketAddress([u8; 128], u32);

impl SocketAddress {
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let mut address = Self([0; 128], bytes.len() as u32);
        address.0.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(address)
    }

    /// Asks a real socket for its own address or its peer's.
    pub fn of(real: u32, call: u64) -> Result<Self, Errno> {
        assert!(call == nr::GETSOCKNAME || call == nr::GETPEERNAME);
        let mut address = Self([0; 128], 128);
        let (bytes, length) = (&raw mut address.0 as u64, &raw mut address.1 as u64);
        // SAFETY: it writes only the two fields of `address`.
        unsafe { sys::call(call, [real.into(), bytes, length]) }.map(|_| address)
    }

    /// That of the netlink socket with this `port`, which is 0 for the kernel.
    pub fn netlink(port: u32) -> Self {
        let mut address = Self([0; 128], 12);
        address.0[..2].copy_from_slice(&NETLINK.to_ne_bytes());
        address.0[4..8].copy_from_slice(&port.to_ne_bytes());
        address
    }

    pub fn is_same_netlink(&self, other: &Self) -> bool {
        self.1 >= other.1 && self.family() == NETLINK && self.0[4..12] == other.0[4..12]
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0[..self.0.len().min(self.1 as usize)]
    }

    pub fn family(&self) -> u16 {
        u16::from_le_bytes([self.0[0], self.0[1]])
    }

    /// The length of the path in a Unix address, if it has one.
    pub fn path_length(&self) -> Option<u64> {
        const SIZE: u32 = 110;
        let path = self.bytes().get(2..).filter(|_| self.1 <= SIZE)?;
        Some(path.iter().take_while(|&&byte| byte != 0).count() as u64).filter(|&length| length > 0)
    }

    /// A Unix address with its path's terminator, and nothing behind that.
    pub fn up_to_terminator(mut self) -> Self {
        let end = 2 + self.path_length().unwrap_or(0) as usize;
        (self.0[end], self.1) = (0, end as u32 + 1);
        self
    }

    /// The port, if it is a whole address of the internet's.
    pub fn port(&self) -> Option<u16> {
        let is_whole = matches!((self.family(), self.1), (INET, 16..) | (INET6, 28..));
        is_whole.then(|| u16::from_be_bytes([self.0[PORT.start], self.0[PORT.start + 1]]))
    }

    /// Whether it is an IPv4 address in the form of IPv6.
    pub fn is_mapped(&self) -> bool {
        self.family() == INET6 && self.0[8..20] == [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff]
    }

    pub fn with_port(mut self, port: u16) -> Self {
        self.0[PORT].copy_from_slice(&port.to_be_bytes());
        self
    }

    /// That of this `port` on any host.
    pub fn any(family: u16, port: u16) -> Self {
        let mut address = Self([0; 128], 28);
        address.0[..2].copy_from_slice(&family.to_ne_bytes());
        address.with_port(port)
    }

    /// Where the host's address lies, and what the loopback's is.
    fn loopback(&self) -> (Range<usize>, &'static [u8]) {
        match self.family() {
            INET => (4..8, &[127, 0, 0, 1]),
            INET6 => (8..24, &[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]),
            _ => (0..0, &[]),
        }
    }

    pub fn host(&self) -> &[u8] {
        &self.0[self.loopback().0]
    }

    pub fn is_same_host_and_port(&self, other: &Self) -> bool {
        let (host, _) = other.loopback();
        let is_same = |part: Range<usize>| self.0[part.clone()] == other.0[part];
        self.1 >= other.1 && !host.is_empty() && is_same(0..PORT.end) && is_same(host)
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
    fn client(mut self) -> Self {
        match self.family() {
            UNIX => self.1 = 2,
            _ => self = self.with_port(PEER_PORT),
        }
        self
    }
}

#[derive(Clone, Copy)]
pub struct InputSocket {
    pub own: SocketAddress,
    pub peer: SocketAddress,
    /// Whether the real socket has a peer.
    pub is_connected: bool,
    /// Whether it has asked to be told which address each datagram came to.
    wants_destination: bool,
    pub has_other_control_messages: bool,
    /// For a listener, how many connections are known to have room to wait, beyond the first.
    pub backlog: u32,
}

impl InputSocket {
    pub fn describe(real: u32) -> Result<Self> {
        let own = SocketAddress::of(real, nr::GETSOCKNAME)?.connected();
        let peer = SocketAddress::of(real, nr::GETPEERNAME).ok();
        let is_on = |option| sys::socket_option(real, option).is_ok_and(|value| value.0[0] != 0);
        let destination =
            if own.family() == INET { (IP, IP_PKTINFO) } else { (IPV6, IPV6_RECVPKTINFO) };
        Ok(Self {
            own,
            peer: peer.unwrap_or(own.client()),
            is_connected: peer.is_some(),
            wants_destination: is_on(destination),
            has_other_control_messages: ASK_FOR_CONTROL_MESSAGES.into_iter().any(is_on),
            backlog: sys::socket_option(real, TCP_INFO).map_or(1, |info| info.0[BACKLOG_WORD]),
        })
    }

    /// What another agent needs to know of it, if it is `bound` to an address and has no peer.
    pub fn to_shared(self, bound: SocketAddress, is_datagram: bool) -> ServerSocket {
        ServerSocket {
            address: bound.0,
            length: if self.is_connected { 0 } else { bound.1 },
            is_datagram: is_datagram.into(),
            wants_destination: self.wants_destination.into(),
            has_other_control_messages: self.has_other_control_messages.into(),
            backlog: self.backlog,
        }
    }

    /// The socket that `shared` tells of, if that is `bound` to this address.
    pub fn of_shared(shared: &ServerSocket, bound: SocketAddress) -> Option<Self> {
        (shared.address.get(..shared.length as usize) == Some(bound.bytes())).then(|| Self {
            own: bound.connected(),
            peer: bound.connected().client(),
            is_connected: false,
            wants_destination: shared.wants_destination != 0,
            has_other_control_messages: shared.has_other_control_messages != 0,
            backlog: shared.backlog,
        })
    }

    /// The peer's address on the connection with this `number`.
    pub fn peer_on(&self, number: u8) -> SocketAddress {
        self.peer.port().map_or(self.peer, |port| self.peer.with_port(port + u16::from(number)))
    }

    /// A `cmsghdr` that names the socket's address, and its size with padding.
    fn address_message(&self) -> ([u32; 10], u64) {
        let word =
            |at: usize| u32::from_le_bytes(core::array::from_fn(|byte| self.own.0[at + byte]));
        match self.own.family() {
            INET => ([28, 0, IP, IP_PKTINFO, LOOPBACK_INTERFACE, word(4), word(4), 0, 0, 0], 32),
            _ => {
                let [a, b, c, d] = [8, 12, 16, 20].map(word);
                ([36, 0, IPV6, IPV6_PKTINFO, a, b, c, d, LOOPBACK_INTERFACE, 0], 40)
            }
        }
    }

    /// The control message that comes with each datagram, if one does.
    pub fn destination_message(&self) -> Option<([u32; 10], u64)> {
        self.wants_destination.then(|| self.address_message())
    }

    /// Whether `length` bytes that start with `header` only say which address to send from.
    pub fn is_source_message(&self, header: [u32; 4], length: u64) -> bool {
        let (own, size) = self.address_message();
        header == own[..4] && (own[0].into()..=size).contains(&length)
    }
}

//! What the real kernel says of pipes, sockets and rings. Like the answers about files, each is remembered.

use super::abi::*;
use super::real_descriptors::Template;
use super::real_files::{Question, RealFile, RealFiles};
use super::socket::SocketAddress;
use super::sys;
use crate::guest::base::{List, Result, Stop, pod, unsupported_if};

impl RealFiles {
    fn number(
        &mut self,
        question: Question,
        key: [u64; 2],
        ask: impl FnOnce(&mut [u8]) -> Result<u32>,
    ) -> Result<u32> {
        let answer = self.answer(RealFile::ROOT, question, pod::bytes_of(&key), |_, room| {
            let number = ask(room)?;
            room[..4].copy_from_slice(&number.to_ne_bytes());
            Ok(4)
        });
        answer.map(pod::from_bytes).map_err(Stop::unless_error)
    }

    /// The `Queue::capacity` of a real pipe or socket that is never closed.
    pub fn capacity(&mut self, real: u32) -> Result<u32> {
        self.number(Question::Capacity, [real.into(), 0], |_| {
            match sys::query(real, F_GETPIPE_SZ) {
                Ok(bytes) => Ok((bytes / crate::layout::PAGE) as u32),
                Err(_) => Ok(sys::socket_option(real, SO_SNDBUF)?.0[0]),
            }
        })
    }

    /// How much memory one write of `size` bytes takes in a pair of sockets of this `kind`.
    pub fn charge_for_buffer(&mut self, kind: u16, size: u64) -> Result<u64> {
        let [sender, receiver] = self.template(Template::Pair(kind))?;
        let charge = self.number(Question::Charge, [kind.into(), size], |room| {
            let bytes = room.get_mut(..size as usize).ok_or(Stop::Unsupported)?;
            let sent = sys::simple(
                nr::SENDTO,
                [sender.into(), bytes.as_ptr() as u64, size, MSG_DONTWAIT],
            )?;
            let charge = sys::count(sender, BYTES_UNSENT)?;
            let received = sys::fill(nr::RECVFROM, [receiver.into(), 0, 0, MSG_DONTWAIT], bytes)?;
            unsupported_if([sent, received] != [size; 2]).map(|()| charge)
        });
        charge.map(u64::from)
    }

    /// The address that a new socket has once it is given `address` by `call`.
    fn address_after(
        &mut self,
        call: u64,
        [family, kind]: [u16; 2],
        address: SocketAddress,
    ) -> Result<SocketAddress> {
        let mut key = List::<u8, 256>::new();
        key.extend(&[call as u8, family as u8, kind as u8])
            .and_then(|()| key.extend(address.bytes()))?;
        let answer = self.answer(RealFile::ROOT, Question::Address, &key, |_, room| {
            let (real, bytes) =
                (sys::simple(nr::SOCKET, [family.into(), kind.into(), 0])?, address.bytes());
            let done = sys::simple(call, [real, bytes.as_ptr() as u64, bytes.len() as u64]);
            let own = done.and_then(|_| SocketAddress::of(real as u32, nr::GETSOCKNAME));
            sys::simple(nr::CLOSE, [real])?;
            let own = own?;
            room[..own.bytes().len()].copy_from_slice(own.bytes());
            Ok(own.bytes().len() as u64)
        });
        SocketAddress::new(answer?).ok_or(Stop::Unsupported)
    }

    /// What a socket's address is once it is bound to `address`.
    pub fn local_address(&mut self, kind: u16, address: SocketAddress) -> Result<SocketAddress> {
        self.address_after(nr::BIND, [address.family(), kind], address)
    }

    /// The address from which `destination` is reached. Connecting a datagram socket sends nothing.
    pub fn source_for(&mut self, family: u16, destination: SocketAddress) -> Result<SocketAddress> {
        self.address_after(nr::CONNECT, [family, DATAGRAM], destination)
    }

    /// Whether no real socket of this `kind` has the port. It is false where that cannot be tried.
    pub fn is_port_free(&mut self, kind: u16, port: u16) -> bool {
        let mut bind = |family| self.local_address(kind, SocketAddress::any(family, port));
        bind(INET).is_ok() && matches!(bind(INET6), Ok(_) | Err(Stop::Error(EAFNOSUPPORT)))
    }

    /// What `io_uring_setup` makes of the `wanted` parameters.
    pub fn ring_parameters(&mut self, entries: u32, wanted: &[u8]) -> Result<&[u8]> {
        let mut key = List::<u8, 256>::new();
        key.extend(&entries.to_ne_bytes()).and_then(|()| key.extend(wanted))?;
        self.answer(RealFile::ROOT, Question::Ring, &key, |_, room| {
            let parameters = &mut room[..wanted.len()];
            parameters.copy_from_slice(wanted);
            sys::simple(nr::CLOSE, [sys::fill(nr::IO_URING_SETUP, [entries.into()], parameters)?])?;
            Ok(wanted.len() as u64)
        })
    }

    /// The packets that the kernel answers a `question` about the network with, each behind its size.
    pub fn netlink_answer(&mut self, question: &[u8]) -> Result<&[u8]> {
        let answer = self.answer(RealFile::ROOT, Question::Netlink, question, |_, room| {
            let real = sys::simple(nr::SOCKET, [NETLINK.into(), RAW.into(), 0])?;
            let mut converse = || {
                sys::simple(nr::WRITE, [real, question.as_ptr() as u64, question.len() as u64])?;
                let mut end = 0;
                // The kernel makes its packets as large as the largest buffer that it has seen.
                while let Ok(size) = sys::fill(
                    nr::RECVFROM,
                    [real, 0, 0, MSG_DONTWAIT | MSG_PEEK | MSG_TRUNC],
                    &mut [],
                ) {
                    let (head, packet) =
                        room.get_mut(end..end + 4 + size as usize).ok_or(ENOMEM)?.split_at_mut(4);
                    head.copy_from_slice(
                        &(sys::fill(nr::READ, [real], packet)? as u32).to_ne_bytes(),
                    );
                    end += 4 + packet.len();
                }
                Ok(end as u64)
            };
            let length = converse();
            sys::simple(nr::CLOSE, [real])?;
            length
        });
        answer.map_err(Stop::unless_error)
    }
}

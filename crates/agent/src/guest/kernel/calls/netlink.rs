//! Netlink sockets that ask for the network's interfaces, addresses and routes.
//!
//! No run changes those. So the real kernel hears each question once, and its answer is queued for
//! the program as the packets that it came in.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Object, OpenFile, QueuedBuffer, SocketKind, TRANSIT};
use crate::guest::linux::{SocketAddress, Template};
use crate::guest::prelude::*;
use crate::guest::process::Buffers;

/// `struct nlmsghdr`: the length, the type and the flags, the sequence number and the port.
type Header = [u32; 4];
const HEADER_SIZE: usize = size_of::<Header>();
const MAX_QUESTION: usize = 256;

impl Kernel {
    pub fn make_netlink_socket(&mut self, kind: u16, protocol: u32, flags: u32) -> Reply {
        const ROUTE: u32 = 0;
        let [real, _] =
            self.real.template(Template::Socket([NETLINK.into(), kind.into(), protocol]))?;
        let stat = self.stat_for_new(real)?;
        let object = match protocol {
            ROUTE => Object::Netlink { node: self.files.add_queue(stat, real, 0)?, port: 0 },
            _ => Object::Opaque,
        };
        let socket = Some(SocketKind(NETLINK, kind));
        self.add_file(OpenFile { socket, ..OpenFile::new(object, real, flags | O_RDWR) })
    }

    /// Gives the socket behind `number` a port, unless it has one, and returns that.
    fn netlink_port(&mut self, number: u64) -> Result<u32> {
        /// The kernel tries the process's id, and then negative numbers.
        const FIRST_OTHER: u32 = -4097_i32 as u32;
        let (own, index) = (self.process.id() as u32, self.process.descriptors.get(number)?.file);
        let is_taken = self
            .files
            .in_use()
            .any(|it| matches!(it.object, Object::Netlink { port, .. } if port == own));
        let Object::Netlink { port, .. } = &mut self.open_file(number)?.object else {
            return Err(Stop::Unsupported);
        };
        if *port == 0 {
            *port = if is_taken { FIRST_OTHER - u32::from(index) } else { own };
        }
        Ok(*port)
    }

    pub fn bind_netlink(&mut self, number: u64, address: SocketAddress) -> Reply {
        let is_new = matches!(self.file(number)?.object, Object::Netlink { port: 0, .. });
        unsupported_if(!is_new || !address.is_same_netlink(&SocketAddress::netlink(0)))?;
        self.netlink_port(number).map(|_| 0)
    }

    /// Sends the kernel a question, and queues its answer.
    pub fn ask_by_netlink(&mut self, number: u64, node: u16, from: Buffers, length: u64) -> Reply {
        /// The types of requests come in fours, of which the third only asks.
        const FIRST_TYPE: u16 = 16;
        const ASKS: u16 = 2;
        const ERROR: u16 = 2;
        let mut question = List::<u8, MAX_QUESTION>::new();
        let gather = |kernel: &mut Self, _, from, length| {
            Ok(question.extend(kernel.process.memory.bytes(from, length)?).map(|()| length)?)
        };
        self.each_buffer(from, gather)?;
        let [size, kind, sequence, _]: Header =
            pod::from_bytes(question.get(..HEADER_SIZE).ok_or(Stop::Unsupported)?);
        // What follows the one message must not be another.
        let rest = question.get((size as usize).max(HEADER_SIZE)..).ok_or(Stop::Unsupported)?;
        unsupported_if(
            rest.iter().any(|&byte| byte != 0)
                || (kind as u16) < FIRST_TYPE
                || kind as u16 % 4 != ASKS,
        )?;
        unsupported_if(self.files.buffers_of(node).next().is_some())?;
        let (port, named_port) =
            (self.netlink_port(number)?, pod::from_bytes::<u32>(&question[12..HEADER_SIZE]));
        question[8..HEADER_SIZE].fill(0);

        let (mut packets, mut total) = (self.real.netlink_answer(&question)?, 0);
        while let Some(size) = packets.split_off(..4).map(pod::from_bytes::<u32>) {
            let packet = packets.split_off(..size as usize).ok_or(Stop::Unsupported)?;
            let mut rest = self.process.memory.bytes_mut(TRANSIT.start + total, size.into())?;
            rest.copy_from_slice(packet);
            while let Some([size, kind, ..]) =
                rest.get(..HEADER_SIZE).map(pod::from_bytes::<Header>)
            {
                let message = rest
                    .split_off_mut(..(size as usize).next_multiple_of(4))
                    .ok_or(Stop::Unsupported)?;
                message[8..HEADER_SIZE].copy_from_slice(pod::bytes_of(&[sequence, port]));
                // An error quotes the question's header behind its number.
                if let Some(quoted) = message
                    .get_mut(HEADER_SIZE + 12..2 * HEADER_SIZE + 4)
                    .filter(|_| kind as u16 == ERROR)
                {
                    quoted.copy_from_slice(pod::bytes_of(&[sequence, named_port]));
                }
            }
            self.files.buffers.push(QueuedBuffer::new(node, size.into()))?;
            total += u64::from(size);
        }
        self.enqueue(node, Buffers::One(TRANSIT.start, total), 0..total)?;
        self.notify(
            |file| matches!(file.object, Object::Netlink { node: own, .. } if own == node),
            POLLIN,
        );
        Ok(length)
    }
}

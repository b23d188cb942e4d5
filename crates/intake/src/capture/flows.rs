//! Puts packets together to conversations. TCP's segments may come twice, overlap, or be out of order.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};

use etherparse::{TcpSlice, UdpSlice};
use inscio_process::{Conversation, Side};

/// One TCP connection, or the datagrams between two sockets.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Captured {
    pub is_datagram: bool,
    /// The server's.
    pub port: u16,
    pub conversation: Conversation,
    /// Whether bytes are missing, and what follows them with them.
    pub has_gap: bool,
}

/// One direction of a TCP connection.
#[derive(Default)]
struct Stream {
    /// The sequence number of its first byte.
    start: Option<u32>,
    /// How many bytes have come in order.
    length: i64,
    /// The segments behind a gap, by their offsets.
    early: BTreeMap<i64, Vec<u8>>,
}

impl Stream {
    /// Takes the `bytes` at this sequence `number`, and gives those that are now in order.
    fn add(&mut self, number: u32, bytes: &[u8]) -> Vec<u8> {
        let expected = self.start.get_or_insert(number).wrapping_add(self.length as u32);
        let offset = self.length + i64::from(number.wrapping_sub(expected).cast_signed());
        if bytes.len() > self.early.get(&offset).map_or(0, Vec::len) {
            self.early.insert(offset, bytes.into());
        }
        let mut new = Vec::new();
        while let Some(first) = self.early.first_entry().filter(|first| *first.key() <= self.length)
        {
            let (offset, bytes) = first.remove_entry();
            let rest = bytes.get((self.length - offset) as usize..).unwrap_or_default();
            new.extend_from_slice(rest);
            self.length += rest.len() as i64;
        }
        new
    }
}

struct Flow {
    server: SocketAddr,
    /// The client's and the server's.
    streams: [Stream; 2],
    captured: Captured,
}

#[derive(Default)]
pub(super) struct Flows {
    all: Vec<Flow>,
    /// The place of the newest flow between two sockets, the lower first, and whether it has datagrams.
    newest: HashMap<([SocketAddr; 2], bool), usize>,
}

impl Flows {
    pub fn add_segment(&mut self, hosts: [IpAddr; 2], segment: &TcpSlice) {
        let ends @ [from, to] = sockets(hosts, [segment.source_port(), segment.destination_port()]);
        let number = segment.sequence_number().wrapping_add(segment.syn().into());
        let server = match (segment.syn(), segment.ack()) {
            (true, false) => to,
            (true, true) => from,
            // The capture has begun too late to tell. Clients mostly have high ports.
            (false, _) => std::cmp::min_by_key(to, from, SocketAddr::port),
        };
        // A client may use its port again, with another first number.
        let is_over =
            |old: &Flow| segment.syn() && !segment.ack() && old.streams[0].start != Some(number);
        let flow = self.flow(ends, server, false, is_over);
        let side = flow.side_of(from);
        let bytes = if segment.rst() { &[] } else { segment.payload() };
        let new = flow.streams[usize::from(side == Side::Server)].add(number, bytes);
        if !new.is_empty() {
            flow.captured.conversation.add(side, 0, &new, false);
        }
    }

    pub fn add_datagram(&mut self, hosts: [IpAddr; 2], datagram: &UdpSlice) {
        let ends @ [from, to] =
            sockets(hosts, [datagram.source_port(), datagram.destination_port()]);
        let flow = self.flow(ends, to, true, |_| false);
        flow.captured.conversation.add(flow.side_of(from), 0, datagram.payload(), true);
    }

    pub fn finish(self) -> Vec<Captured> {
        let finish = |Flow { streams, captured, .. }| Captured {
            has_gap: streams.iter().any(|it| !it.early.is_empty()),
            ..captured
        };
        self.all.into_iter().map(finish).collect()
    }

    /// The flow between these `ends`. If there is none, or that `is_over`, a new one has this `server`.
    fn flow(
        &mut self,
        mut ends: [SocketAddr; 2],
        server: SocketAddr,
        is_datagram: bool,
        is_over: impl Fn(&Flow) -> bool,
    ) -> &mut Flow {
        ends.sort();
        let place = self.newest.entry((ends, is_datagram)).or_insert(self.all.len());
        if self.all.get(*place).is_none_or(is_over) {
            *place = self.all.len();
            let (conversation, streams) = Default::default();
            let captured =
                Captured { is_datagram, port: server.port(), conversation, has_gap: false };
            self.all.push(Flow { server, streams, captured });
        }
        &mut self.all[*place]
    }
}

impl Flow {
    fn side_of(&self, sender: SocketAddr) -> Side {
        if sender == self.server { Side::Server } else { Side::Client }
    }
}

fn sockets(hosts: [IpAddr; 2], ports: [u16; 2]) -> [SocketAddr; 2] {
    [0, 1].map(|end| (hosts[end], ports[end]).into())
}

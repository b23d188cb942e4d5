//! Reads the conversations in a pcap or pcapng file.
//!
//! `pcap-parser` gives the packets, `etherparse` their headers, and `flows` puts them together.

mod flows;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::Path;

use etherparse::defrag::IpDefragPool;
use etherparse::{EtherType, IpNumber, NetSlice, SlicedPacket, TcpSlice, UdpSlice};
use pcap_parser::pcap::{parse_pcap_frame, parse_pcap_frame_be, parse_pcap_header};
use pcap_parser::pcapng::{Block, PcapNGSlice};
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Linktype, PcapBlockOwned};

pub(crate) use self::flows::Captured;
use self::flows::Flows;

/// The first four bytes of a pcap file in either byte order, with microseconds or nanoseconds.
const PCAP_MARKS: [u32; 2] = [0xa1b2_c3d4, 0xa1b2_3c4d];
const PCAPNG_MARK: [u8; 4] = *b"\n\r\r\n";

/// What is wrong with a capture.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error(
        "is truncated or damaged, after {0} whole packets\n  Copy it again, or keep those with `tcpdump -r OLD -w NEW`"
    )]
    Truncated(usize),
    #[error(
        "has only the first {0} bytes of its packets\n  Capture them whole, as with `tcpdump -s 0`"
    )]
    Sliced(usize),
    #[error(
        "is of the link type {0}, which inscio does not read\n  Capture on an Ethernet or loopback interface, or on `any`"
    )]
    Foreign(String),
    #[error(
        "has no {0} conversation with anything to send to the program\n  Capture a client's traffic with it, or use `inscio record`"
    )]
    NoConversation(&'static str),
}

/// Whether the file starts as a capture does.
pub(crate) fn is_capture(path: &Path) -> bool {
    let mut mark = [0; 4];
    let numbers = |mark| [u32::from_le_bytes(mark), u32::from_be_bytes(mark)];
    File::open(path).and_then(|mut file| file.read_exact(&mut mark)).is_ok()
        && (mark == PCAPNG_MARK || numbers(mark).iter().any(|it| PCAP_MARKS.contains(it)))
}

/// The conversations over TCP and UDP, in the order of their first packets.
pub(crate) fn conversations(file: &[u8]) -> Result<Vec<Captured>, Problem> {
    let mut reader = Reader {
        flows: Flows::default(),
        fragments: IpDefragPool::new(),
        packets: 0,
        foreign: None,
    };
    if file.starts_with(&PCAPNG_MARK) { reader.read_pcapng(file) } else { reader.read_pcap(file) }?;
    match (reader.flows.finish(), reader.foreign) {
        (none, Some(link)) if none.is_empty() => Err(Problem::Foreign(link.0.to_string())),
        (conversations, _) => Ok(conversations),
    }
}

struct Reader {
    flows: Flows,
    fragments: IpDefragPool<(), ()>,
    packets: usize,
    /// A link type whose packets were passed over.
    foreign: Option<Linktype>,
}

impl Reader {
    fn read_pcap(&mut self, file: &[u8]) -> Result<(), Problem> {
        let (mut rest, header) = parse_pcap_header(file).map_err(|_| Problem::Truncated(0))?;
        let parse = if header.is_bigendian() { parse_pcap_frame_be } else { parse_pcap_frame };
        while !rest.is_empty() {
            let packet;
            (rest, packet) = parse(rest).map_err(|_| Problem::Truncated(self.packets))?;
            self.take(header.network, packet.data, packet.origlen)?;
        }
        Ok(())
    }

    fn read_pcapng(&mut self, file: &[u8]) -> Result<(), Problem> {
        let mut links = Vec::new();
        for block in PcapNGSlice::from_slice(file).map_err(|_| Problem::Truncated(0))? {
            let damaged = Problem::Truncated(self.packets);
            let Ok(PcapBlockOwned::NG(block)) = block else { return Err(damaged) };
            match block {
                Block::SectionHeader(_) => links.clear(),
                Block::InterfaceDescription(interface) => links.push(interface.linktype),
                Block::EnhancedPacket(packet) => {
                    let link = links.get(packet.if_id as usize).ok_or(damaged)?;
                    self.take(*link, packet.packet_data(), packet.origlen)?;
                }
                Block::SimplePacket(packet) => {
                    self.take(
                        *links.first().ok_or(damaged)?,
                        packet.packet_data(),
                        packet.origlen,
                    )?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Takes the `bytes` that were kept of a packet with this `length`.
    fn take(&mut self, link: Linktype, bytes: &[u8], length: u32) -> Result<(), Problem> {
        /// The headers of BSD's loopback, and of Linux's second form for `any` interface.
        const LOOPBACK_HEADER: usize = 4;
        const SLL2_HEADER: usize = 20;
        self.packets += 1;
        let behind = |header: usize| bytes.get(header..).unwrap_or_default();
        let sliced = match link {
            Linktype::ETHERNET => SlicedPacket::from_ethernet(bytes),
            Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 => SlicedPacket::from_ip(bytes),
            Linktype::NULL | Linktype::LOOP => SlicedPacket::from_ip(behind(LOOPBACK_HEADER)),
            Linktype::LINUX_SLL => SlicedPacket::from_linux_sll(bytes),
            Linktype::LINUX_SLL2 => {
                let protocol = bytes.first_chunk().copied().map_or(0, u16::from_be_bytes);
                SlicedPacket::from_ether_type(EtherType(protocol), behind(SLL2_HEADER))
            }
            _ => {
                self.foreign = Some(link);
                return Ok(());
            }
        };
        match sliced {
            Ok(packet) => _ = self.take_sliced(&packet),
            Err(_) if bytes.len() < length as usize => return Err(Problem::Sliced(bytes.len())),
            // The receiver has dropped it too.
            Err(_) => {}
        }
        Ok(())
    }

    fn take_sliced(&mut self, packet: &SlicedPacket) -> Option<()> {
        let (from, to): (IpAddr, IpAddr) = match packet.net.as_ref()? {
            NetSlice::Ipv4(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            NetSlice::Ipv6(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            NetSlice::Arp(_) => return None,
        };
        let joined;
        let (protocol, payload) = if packet.is_ip_payload_fragmented() {
            joined = self.fragments.process_sliced_packet(packet, (), ()).ok()??;
            (joined.ip_number, &joined.payload[..])
        } else {
            packet.ip_payload().map(|it| (it.ip_number, it.payload))?
        };
        match protocol {
            IpNumber::TCP => {
                self.flows.add_segment([from, to], &TcpSlice::from_slice(payload).ok()?)
            }
            IpNumber::UDP => {
                self.flows.add_datagram([from, to], &UdpSlice::from_slice(payload).ok()?)
            }
            _ => {}
        }
        Some(())
    }
}

use etherparse::PacketBuilder;
use inscio_process::Side;

use super::*;

const ETHERNET: u32 = 1;

/// A segment with the sequence `number`, which is a SYN if it has no `bytes`.
fn segment(from: Side, number: u32, bytes: &[u8]) -> Vec<u8> {
    let (source, destination) = if from == Side::Client { (1025, 8080) } else { (8080, 1025) };
    let ip = PacketBuilder::ethernet2([1; 6], [2; 6]).ipv4([127, 0, 0, 1], [127, 0, 0, 1], 64);
    let tcp = ip.tcp(source, destination, number, 1000);
    let tcp = if bytes.is_empty() { tcp.syn() } else { tcp };
    let mut packet = Vec::new();
    if from == Side::Server { tcp.ack(1) } else { tcp }.write(&mut packet, bytes).unwrap();
    packet
}

fn pcap(link: u32, packets: &[Vec<u8>], max_kept: usize, order: fn(u32) -> [u8; 4]) -> Vec<u8> {
    let version = if order(1)[0] == 1 { 0x4_0002 } else { 0x2_0004 };
    let mut file = [PCAP_MARKS[0], version, 0, 0, 0xffff, link].map(order).concat();
    for packet in packets {
        let kept = &packet[..packet.len().min(max_kept)];
        file.extend([0, 0, kept.len() as u32, packet.len() as u32].map(order).concat());
        file.extend(kept);
    }
    file
}

fn pcapng(packets: &[Vec<u8>]) -> Vec<u8> {
    let block = |kind: u32, words: &[u32], bytes: &[u8]| {
        let length = (12 + 4 * words.len() + bytes.len().next_multiple_of(4)) as u32;
        let mut block =
            Vec::from_iter([kind, length].iter().chain(words).flat_map(|it| it.to_le_bytes()));
        block.extend(bytes);
        block.resize(length as usize - 4, 0);
        [&block[..], &length.to_le_bytes()].concat()
    };
    let section = block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, u32::MAX, u32::MAX], &[]);
    let packets =
        packets.iter().map(|it| block(6, &[0, 0, 0, it.len() as u32, it.len() as u32], it));
    [section, block(1, &[ETHERNET, 0], &[])].into_iter().chain(packets).flatten().collect()
}

fn inputs(file: &[u8]) -> Vec<String> {
    let input =
        |it: &Captured| String::from_utf8(it.conversation.input(Side::Client).unwrap()).unwrap();
    conversations(file)
        .unwrap()
        .iter()
        .map(|it| input(it).replace("\n--next-message--\n", "|"))
        .collect()
}

fn greeting(first: u32) -> Vec<Vec<u8>> {
    vec![
        segment(Side::Client, first, b""),
        segment(Side::Server, 7, b""),
        segment(Side::Server, 8, b"220 hello"),
    ]
}

#[test]
fn segments_in_any_order_and_overlap_give_the_same_input_in_every_format() {
    const TEXT: &[u8] = b"USER anonymous and some more";
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        // The numbers often wrap round.
        let first = u32::MAX - random.u32(..40);
        let at = |offset: usize| first.wrapping_add(1 + offset as u32);
        let mut pieces: Vec<_> = (0..TEXT.len())
            .step_by(4)
            .map(|start| {
                let start_again = start.saturating_sub(random.usize(..6));
                segment(
                    Side::Client,
                    at(start_again),
                    &TEXT[start_again..TEXT.len().min(start + random.usize(4..9))],
                )
            })
            .collect();
        pieces.push(pieces[0].clone());
        random.shuffle(&mut pieces);
        let end =
            [segment(Side::Server, 17, b"230"), segment(Side::Client, at(TEXT.len()), b"QUIT")];
        let packets = [greeting(first), pieces, end.into()].concat();
        let old = [u32::to_le_bytes, u32::to_be_bytes]
            .map(|order| pcap(ETHERNET, &packets, usize::MAX, order));
        for file in old.into_iter().chain([pcapng(&packets)]) {
            assert_eq!(inputs(&file), ["|USER anonymous and some more|QUIT"]);
        }
    }
}

#[test]
fn a_port_that_is_used_again_starts_a_conversation_and_a_gap_ends_one() {
    let said = |number, text: &[u8]| vec![segment(Side::Client, number, text)];
    let packets =
        [greeting(0), said(1, b"one"), greeting(500), said(501, b"two"), said(600, b"late")]
            .concat();
    let file = pcapng(&packets);
    assert_eq!(inputs(&file), ["|one", "|two"]);
    assert_eq!(
        Vec::from_iter(conversations(&file).unwrap().iter().map(|it| it.has_gap)),
        [false, true]
    );
}

#[test]
fn a_truncated_sliced_or_foreign_capture_is_an_error() {
    let packets = greeting(0);
    let whole = pcap(ETHERNET, &packets, usize::MAX, u32::to_le_bytes);
    for file in [whole, pcapng(&packets)] {
        assert_eq!(conversations(&file[..file.len() - 3]), Err(Problem::Truncated(2)));
        assert_eq!(conversations(&file[..10]), Err(Problem::Truncated(0)));
    }
    assert_eq!(
        conversations(&pcap(ETHERNET, &packets, 58, u32::to_le_bytes)),
        Err(Problem::Sliced(58))
    );
    assert_eq!(
        conversations(&pcap(220, &packets, 99, u32::to_le_bytes)),
        Err(Problem::Foreign("220".into()))
    );
}

#[test]
fn no_damage_makes_it_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let files = [pcapng(&greeting(0)), pcap(ETHERNET, &greeting(0), usize::MAX, u32::to_le_bytes)];
    let survivors = (0..20_000).filter(|round| {
        let mut file = files[round % 2].clone();
        for _ in 0..3 {
            let at = random.usize(4..file.len());
            file[at] = random.u8(..);
        }
        conversations(&file).is_ok()
    });
    assert!(survivors.count() > 1000);
}

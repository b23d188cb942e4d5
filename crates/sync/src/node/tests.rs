//! Nodes that share a folder.

use std::fs;
use std::path::PathBuf;

use super::*;
use crate::Address;
use crate::address::MARKER;

struct Cluster(tempfile::TempDir);

impl Cluster {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn node(&self, name: &str) -> Node {
        let address = Address::parse(self.path("store").as_ref()).unwrap();
        let store = Store::connect_with(&address, []).unwrap();
        Node::open(&self.path(name), name, store, Duration::from_secs(3600)).unwrap()
    }

    /// Every file in the corpus's pages.
    fn objects(&self) -> Vec<PathBuf> {
        let pages = fs::read_dir(self.path("store/corpus")).into_iter().flatten();
        let files = pages.flat_map(|page| fs::read_dir(page.unwrap().path()).unwrap());
        let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
        files.sort();
        files
    }
}

fn publish(node: &mut Node, numbers: impl IntoIterator<Item = usize>) {
    for number in numbers {
        node.publish(&Pack::of_inputs("any", vec![number.to_string().into()])).unwrap();
    }
}

/// Gives how many requests it took.
fn round(node: &mut Node) -> u64 {
    let before = node.requests();
    node.meet().unwrap();
    while !(node.pull().unwrap() && node.push().unwrap()) {}
    node.requests() - before
}

fn delivered(node: &Node) -> Vec<Vec<u8>> {
    let all = std::iter::from_fn(|| node.mirror().take());
    all.inspect(|it| node.mirror().done(it)).flat_map(|it| it.pack.inputs).collect()
}

#[test]
fn a_round_costs_the_same_however_much_the_store_holds_and_after_a_restart() {
    let costs = [5, 5 + 32 * 12].map(|size| {
        let cluster = Cluster::new();
        let (mut writer, mut reader) = (cluster.node("writer"), cluster.node("reader"));
        publish(&mut writer, 0..size);
        round(&mut writer);
        round(&mut reader);
        assert_eq!(delivered(&reader).len(), size);
        drop(reader);

        let mut reader = cluster.node("reader");
        let idle = round(&mut reader);
        publish(&mut writer, size..size + 3);
        let costs = [idle, round(&mut writer), round(&mut reader)];
        assert_eq!((delivered(&reader).len(), cluster.objects().len()), (3, size + 3));
        costs
    });
    assert_eq!(costs, [[5, 10, 8]; 2]);
}

/// What a new node gets, and how many requests that takes. A reader that does not join must get the same.
fn newcomer(cluster: &Cluster, name: &str) -> (usize, u64) {
    let mut node = cluster.node(name);
    node.greet().unwrap();
    while !node.pull().unwrap() {}
    let (requests, mut read) = (node.requests(), 0);
    let mut count = |_| {
        read += 1;
        std::ops::ControlFlow::Continue(())
    };
    crate::read(&node.store, Log::Corpus, &mut count).unwrap();
    assert!(node.requests() <= 2 * requests);
    assert_eq!(delivered(&node).len(), read);
    (read, requests)
}

fn bundles(cluster: &Cluster) -> Vec<PathBuf> {
    inscio_folder::list(&cluster.path("store/merged")).unwrap()
}

#[test]
fn a_new_node_gets_a_long_history_in_few_requests() {
    let cluster = Cluster::new();
    let mut writer = cluster.node("writer");
    let large = |byte| Pack::of_inputs("any", vec![vec![byte; 300 << 10]]);
    writer.publish(&large(0)).unwrap();
    for hundred in 0..10 {
        publish(&mut writer, 100 * hundred..100 * (hundred + 1));
        round(&mut writer);
    }
    let (packs, requests) = newcomer(&cluster, "first");
    assert!(packs == 1001 && requests < 4 * 33 + 15, "{packs} {requests}");
    assert_eq!(bundles(&cluster).len(), 1);

    for byte in 0..200 {
        writer.publish(&Pack::of_inputs("any", vec![vec![byte; 100 << 10]])).unwrap();
    }
    publish(&mut writer, 1000..1400);
    round(&mut writer);
    let (packs, requests) = newcomer(&cluster, "second");
    assert!(packs == 1601 && requests < 4 * 33 + 20, "{packs} {requests}");
    assert!(bundles(&cluster).len() > 1);

    // The bundle lists the largest pack, and does not hold it.
    let pages = fs::read_dir(cluster.path("store/corpus")).unwrap();
    let packs = pages.flat_map(|page| inscio_folder::list(&page.unwrap().path()).unwrap());
    fs::remove_file(packs.max_by_key(|path| path.metadata().unwrap().len()).unwrap()).unwrap();
    let mut read = 0;
    let mut count = |_| {
        read += 1;
        std::ops::ControlFlow::Continue(())
    };
    crate::read(&writer.store, Log::Corpus, &mut count).unwrap();
    assert_eq!(read, 1600);
}

#[test]
fn a_bundle_that_is_damaged_or_out_of_date_costs_only_requests() {
    let (cluster, mut random) = (Cluster::new(), fastrand::Rng::with_seed(1));
    let mut writer = cluster.node("writer");
    publish(&mut writer, 0..170);
    round(&mut writer);
    let path = bundles(&cluster).swap_remove(0);
    let sound = fs::read(&path).unwrap();
    for number in 0..12 {
        let (mut bytes, at) = (sound.clone(), random.usize(..sound.len()));
        bytes[at] ^= random.u8(1..8);
        bytes.truncate(if random.bool() { at } else { sound.len() });
        fs::write(&path, bytes).unwrap();
        assert_eq!(newcomer(&cluster, &format!("node{number}")).0, 170);
    }
    fs::write(&path, sound).unwrap();
    fs::remove_dir_all(cluster.path("store/corpus")).unwrap();
    let mut other = cluster.node("z");
    publish(&mut other, 1000..1200);
    round(&mut other);
    assert_eq!(newcomer(&cluster, "last").0, 200);
}

#[test]
fn a_pack_written_to_a_page_that_readers_have_left_still_reaches_them() {
    let cluster = Cluster::new();
    let (mut slow, mut fast) = (cluster.node("slow"), cluster.node("fast"));
    round(&mut slow);
    publish(&mut fast, 0..70);
    round(&mut fast);
    publish(&mut slow, [1000]);
    assert!(slow.push().unwrap());
    round(&mut fast);
    assert_eq!(delivered(&fast), [b"1000"]);
}

#[test]
fn a_pack_is_delivered_again_after_a_restart_until_it_is_done() {
    let cluster = Cluster::new();
    let (mut writer, mut reader) = (cluster.node("writer"), cluster.node("reader"));
    publish(&mut writer, [7]);
    round(&mut writer);
    round(&mut reader);
    assert!(reader.mirror().take().is_some() && writer.mirror().take().is_none());
    assert_eq!(delivered(&cluster.node("reader")), [b"7"]);
    assert_eq!(cluster.node("reader").mirror().holdings().waiting, 0);
}

#[test]
fn nodes_that_are_killed_and_a_store_that_loses_data_end_with_every_pack() {
    for seed in 0..6 {
        let (cluster, mut random) = (Cluster::new(), fastrand::Rng::with_seed(seed));
        let names = ["a", "b", "c"];
        let (mut nodes, mut published) = (names.map(|name| cluster.node(name)), 0);
        for _ in 0..60 {
            let at = random.usize(..names.len());
            let node = &mut nodes[at];
            match random.u8(..20) {
                0..6 => {
                    let count = random.usize(..16);
                    publish(node, published..published + count);
                    published += count;
                }
                6..11 => _ = round(node),
                // With a cursor that is out of date, as if the write had been slow.
                11..14 if node.state.store.is_some() && node.unseen.is_empty() => _ = node.push(),
                14..16 => *node = cluster.node(names[at]),
                16 => _ = fs::remove_dir_all(cluster.path("store")),
                17 => _ = fs::remove_dir_all(cluster.path("store/corpus")),
                18 => {
                    // The oldest objects expire.
                    let _ = fs::remove_file(cluster.path("store").join(MARKER));
                    cluster.objects().iter().take(40).for_each(|it| fs::remove_file(it).unwrap());
                }
                _ => {
                    fs::write(cluster.path(names[at]).join("state.json"), "{").unwrap();
                    *node = cluster.node(names[at]);
                }
            }
        }
        (0..2).for_each(|_| nodes.iter_mut().for_each(|node| _ = round(node)));
        let mut newcomer = cluster.node("newcomer");
        round(&mut newcomer);
        assert_eq!(delivered(&newcomer).len(), published, "seed {seed}");
        let digest = |node: &Node| node.mirror().holdings().digest;
        assert_eq!(nodes.each_ref().map(digest), [digest(&newcomer); 3], "seed {seed}");
    }
}

#[test]
fn nodes_that_write_at_once_miss_nothing() {
    let cluster = Cluster::new();
    cluster.node("first").greet().unwrap();
    let mut nodes: Vec<_> = (0..6).map(|number| cluster.node(&format!("n{number}"))).collect();
    std::thread::scope(|scope| {
        for (number, node) in nodes.iter_mut().enumerate() {
            scope.spawn(move || {
                for batch in (number * 50..).step_by(5).take(10) {
                    publish(node, batch..batch + 5);
                    // It may come too late five times in a row, and is then left for the next round.
                    let _ = node.meet().and_then(|_| Ok(node.pull()? && node.push()?));
                }
            });
        }
    });
    (0..2).for_each(|_| nodes.iter_mut().for_each(|node| _ = round(node)));
    assert!(nodes.iter().all(|node| delivered(node).len() == 250));
}

#[test]
fn forged_huge_and_oddly_named_objects_are_passed_over() {
    let cluster = Cluster::new();
    let (mut writer, mut reader) = (cluster.node("writer"), cluster.node("reader"));
    publish(&mut writer, [1]);
    round(&mut writer);
    let page = cluster.path("store/corpus/00000000");
    let forged = Pack::of_inputs("a", vec![b"forged".into()]).encode().unwrap();
    fs::write(page.join(PackName::of(b"other").to_string()), &forged).unwrap();
    fs::write(page.join(PackName::of(b"text").to_string()), "text").unwrap();
    fs::File::create(page.join(PackName([0; 32]).to_string())).unwrap().set_len(1 << 36).unwrap();
    for name in ["..x", "\x1b[2J", "%2e%2e%2fescape"] {
        fs::write(page.join(name), &forged).unwrap();
        fs::write(cluster.path("store/nodes").join(name), "").unwrap();
        fs::create_dir(cluster.path("store/corpus").join(name)).unwrap();
    }
    round(&mut reader);
    assert_eq!(delivered(&reader), [b"1"]);
    let warnings = reader.take_warnings().join("\n");
    for problem in ["does not have the hash", "is not a pack", "is larger than"] {
        assert!(warnings.contains(problem), "{warnings}");
    }
    assert_eq!((round(&mut reader), reader.meet().unwrap().nodes), (5, 2));
}

#[test]
fn a_pack_that_cannot_be_fetched_for_a_while_holds_nothing_up_and_comes_later() {
    let cluster = Cluster::new();
    let (mut writer, mut reader) = (cluster.node("writer"), cluster.node("reader"));
    publish(&mut writer, 0..40);
    round(&mut writer);
    let path = cluster.objects().swap_remove(0);
    let bytes = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    round(&mut reader);
    let (Node { store, fetcher, state, .. }, listed) = (&mut reader, [PackName::of(&bytes)].into());
    let tries =
        [(); 3].map(|()| fetcher.take(store, (Log::Corpus, 0), &listed, &mut state.put_off));
    assert!(matches!(tries, [Err(_), Err(_), Ok(())]));
    round(&mut reader);
    assert_eq!(delivered(&reader).len(), 39);

    fs::write(path, bytes).unwrap();
    let mut reader = cluster.node("reader");
    round(&mut reader);
    assert_eq!((delivered(&reader).len(), round(&mut reader)), (1, 5));
}

#[test]
fn a_damaged_pack_is_sent_again_once_it_and_the_marker_are_removed() {
    let cluster = Cluster::new();
    let (mut writer, mut reader) = (cluster.node("writer"), cluster.node("reader"));
    publish(&mut writer, [1]);
    round(&mut writer);
    fs::write(&cluster.objects()[0], "damaged").unwrap();
    round(&mut reader);
    assert!(delivered(&reader).is_empty());
    fs::remove_file(&cluster.objects()[0]).unwrap();
    fs::remove_file(cluster.path("store").join(MARKER)).unwrap();
    round(&mut writer);
    round(&mut reader);
    assert_eq!(delivered(&reader), [b"1"]);
}

#[test]
fn a_store_of_a_later_format_is_left_alone() {
    let cluster = Cluster::new();
    let marker = cluster.path("store").join(MARKER);
    cluster.node("a").greet().unwrap();
    fs::write(&marker, r#"{"version":2}"#).unwrap();
    let error = cluster.node("a").meet().unwrap_err();
    assert!(!error.may_pass() && error.to_string().contains("format version 2"), "{error}");
    assert_eq!(fs::read_to_string(marker).unwrap(), r#"{"version":2}"#);
}

#[test]
fn three_nodes_publish_a_finding_and_no_more() {
    let cluster = Cluster::new();
    let published = ["a", "b", "a", "c", "d"].map(|name| {
        let mut node = cluster.node(name);
        round(&mut node);
        let lacks = node.lacks_finding("1");
        let pack = Pack::of_finding(name, serde_json::json!({"id": "1"}), vec![]);
        lacks && node.publish(&pack).unwrap() && node.push().unwrap()
    });
    assert_eq!(published, [true, true, false, true, false]);
}

#[test]
fn nodes_take_places_of_their_own_and_close_up_when_one_leaves() {
    let cluster = Cluster::new();
    let mut nodes = ["a", "b", "c"].map(|name| cluster.node(name));
    nodes.iter_mut().for_each(|node| _ = round(node));
    let shares = nodes.each_mut().map(|node| node.meet().unwrap());
    assert_eq!(shares, [0, 1, 2].map(|place| Share { place, nodes: 3 }));
    nodes[0].leave();
    assert_eq!(nodes[2].meet().unwrap(), Share { place: 1, nodes: 2 });
}

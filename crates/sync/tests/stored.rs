//! A store and a node's folder of format version 1, which every later release must open whole.
//!
//! The files are spelled out byte for byte, so that no change to the types can change them too.

use std::fs;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use inscio_sync::{Address, Log, Node, Pack, Result, Store};

const MARKER: &str = "{\"identity\":\"0123456789abcdef0123456789abcdef\",\"version\":1}\n";
const INPUTS: &[u8] = b"{\"author\":\"samples\"}\n\x03\0\0\0abc\0\0\0\0";
const FINDING: &[u8] = b"{\"author\":\"b\",\"finding\":{\"id\":\"da145ee9a4\"}}\n\x01\0\0\0C";
/// The node has made this pack, and has not sent it yet.
const UNSENT: &[u8] = b"{\"author\":\"a\"}\n\x01\0\0\0z";
const STATE: &str = concat!(
    r#"{"version":1,"random":7,"store":"0123456789abcdef0123456789abcdef","cursors":["#,
    r#"{"page":0,"seen":["@FINDING@"],"has_arrived":true},"#,
    r#"{"page":0,"seen":["@INPUTS@"],"has_arrived":true}],"#,
    r#""outbox":[["corpus","@UNSENT@"]],"put_off":[],"is_refilling":false,"bookmark":"id:000001"}"#,
);

fn stored() -> tempfile::TempDir {
    let home = tempfile::tempdir().expect("a folder");
    let [inputs, finding, unsent] = [INPUTS, FINDING, UNSENT].map(|it| blake3::hash(it).to_hex());
    let state = STATE.replace("@INPUTS@", &inputs).replace("@FINDING@", &finding);
    let state = state.replace("@UNSENT@", &unsent);
    let files: [(String, &[u8]); 9] = [
        ("store/inscio-store.json".into(), MARKER.as_bytes()),
        ("store/nodes/b.0000002a.30000".into(), b"00000000000000ff\n"),
        (format!("store/corpus/00000000/{inputs}"), INPUTS),
        (format!("store/findings/00000000/{finding}"), FINDING),
        ("sync/state.json".into(), state.as_bytes()),
        (format!("sync/corpus/{inputs}"), INPUTS),
        (format!("sync/corpus/{unsent}"), UNSENT),
        (format!("sync/findings/{finding}"), FINDING),
        (format!("sync/waiting/findings-{finding}"), b""),
    ];
    for (path, bytes) in files {
        let path = home.path().join(path);
        fs::create_dir_all(path.parent().expect("a parent")).expect("a folder");
        fs::write(path, bytes).expect("a file");
    }
    home
}

fn connect(home: &Path) -> Result<Store> {
    Store::connect_with(&Address::parse(home.join("store").as_ref())?, [])
}

fn packs(home: &Path, log: Log) -> Result<Vec<Pack>> {
    let mut packs = Vec::new();
    let bad = inscio_sync::read(&connect(home)?, log, &mut |pack| {
        packs.push(pack);
        ControlFlow::Continue(())
    })?;
    assert_eq!(bad, 0);
    Ok(packs)
}

#[test]
fn its_packs_are_read() -> Result<()> {
    let home = stored();
    let samples = Pack::of_inputs(Pack::SAMPLES, vec![b"abc".into(), Vec::new()]);
    assert_eq!(packs(home.path(), Log::Corpus)?, [samples]);
    let finding = Pack::of_finding("b", serde_json::json!({"id": "da145ee9a4"}), b"C".into());
    assert_eq!(packs(home.path(), Log::Findings)?, [finding]);
    Ok(())
}

#[test]
fn its_node_goes_on_where_it_stopped() -> Result<()> {
    let folder = stored();
    let home = folder.path();
    let mut node = Node::open(&home.join("sync"), "a", connect(home)?, Duration::from_secs(3600))?;
    assert!(node.take_warnings().is_empty() && node.bookmark() == "id:000001");
    assert_eq!(node.meet()?.nodes, 2);
    assert!(node.pull()? && node.push()?);
    assert!(packs(home, Log::Corpus)?.contains(&Pack::of_inputs("a", vec![b"z".into()])));
    assert_eq!(fs::read_to_string(home.join("store/inscio-store.json")).unwrap(), MARKER);
    assert_eq!(node.mirror().take().unwrap().pack.inputs, [b"C"]);
    assert!(node.mirror().take().is_none());
    Ok(())
}

//! Nodes that share a folder, when files are lost or cannot be read at a bad moment.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use inscio_sync::{Address, Node, Pack, Result, Store};

/// More packs than fill two pages.
const MANY: usize = 70;

fn open(home: &Path, name: &str) -> Result<Node> {
    let store = Store::connect_with(&Address::parse(home.join("mount/store").as_ref())?, [])?;
    Node::open(&home.join(name), name, store, Duration::from_secs(3600))
}

fn cluster<const N: usize>(names: [&str; N]) -> (tempfile::TempDir, [Node; N]) {
    let home = tempfile::tempdir().expect("a folder");
    fs::create_dir(home.path().join("mount")).expect("a folder");
    let nodes = names.map(|name| open(home.path(), name).expect("a node"));
    (home, nodes)
}

fn publish(node: &mut Node, numbers: impl IntoIterator<Item = usize>) {
    for number in numbers {
        node.publish(&Pack::of_inputs("any", vec![number.to_string().into()])).expect("a pack");
    }
}

fn round(node: &mut Node) -> Result<()> {
    node.meet()?;
    while !(node.pull()? && node.push()?) {}
    Ok(())
}

fn files(folder: PathBuf) -> Vec<PathBuf> {
    fs::read_dir(folder).expect("a folder").map(|file| file.expect("a file").path()).collect()
}

#[test]
fn a_write_that_lands_after_the_store_was_emptied_does_not_split_the_nodes() -> Result<()> {
    let (home, [mut slow, mut new]) = cluster(["slow", "new"]);
    publish(&mut slow, 0..MANY);
    round(&mut slow)?;
    fs::remove_dir_all(home.path().join("mount/store")).unwrap();
    round(&mut new)?;
    // Each writes where it last saw the end of the log: one on the third page, one on the first.
    publish(&mut slow, [1000]);
    slow.push()?;
    round(&mut slow)?;
    publish(&mut new, [2000]);
    new.push()?;

    round(&mut new)?;
    round(&mut slow)?;
    assert_eq!([slow, new].map(|node| node.mirror().holdings().packs), [MANY + 2; 2]);
    Ok(())
}

#[test]
fn packs_that_a_mirror_has_lost_are_fetched_again() -> Result<()> {
    let (home, [mut writer, mut reader]) = cluster(["writer", "reader"]);
    publish(&mut writer, 0..MANY);
    round(&mut writer)?;
    round(&mut reader)?;
    let packs = || files(home.path().join("reader/corpus"));
    // A power cut leaves files empty.
    packs().iter().for_each(|path| fs::write(path, "").unwrap());
    assert!(reader.mirror().take().is_none());
    round(&mut reader)?;
    assert_eq!(std::iter::from_fn(|| reader.mirror().take()).count(), MANY);

    packs().iter().for_each(|path| fs::remove_file(path).unwrap());
    round(&mut open(home.path(), "reader")?)?;
    assert_eq!(packs().len(), MANY);
    Ok(())
}

#[test]
fn a_pack_that_cannot_be_read_for_a_while_is_sent_later() -> Result<()> {
    let (home, [mut writer, mut reader]) = cluster(["writer", "reader"]);
    round(&mut writer)?;
    publish(&mut writer, [1]);
    let (pack, aside) = (&files(home.path().join("writer/corpus"))[0], home.path().join("aside"));
    fs::rename(pack, &aside).and_then(|()| fs::create_dir(pack)).unwrap();
    assert!(round(&mut writer).is_err());
    fs::remove_dir(pack).and_then(|()| fs::rename(aside, pack)).unwrap();
    round(&mut writer)?;
    round(&mut reader)?;
    assert_eq!(reader.mirror().holdings().packs, 1);
    Ok(())
}

#[test]
fn a_store_whose_file_system_is_gone_is_down_and_is_not_made_anew() -> Result<()> {
    let (home, [mut node]) = cluster(["a"]);
    round(&mut node)?;
    let (mount, away) = (home.path().join("mount"), home.path().join("away"));
    fs::rename(&mount, &away).unwrap();
    assert!(round(&mut node).is_err_and(|error| error.may_pass()) && !mount.exists());
    fs::rename(away, mount).unwrap();
    round(&mut node)
}

#[test]
fn a_state_of_a_later_version_is_left_alone() {
    let (home, [_]) = cluster(["a"]);
    let (path, later) = (home.path().join("a/state.json"), r#"{"version": 2}"#);
    fs::write(&path, later).unwrap();
    assert!(open(home.path(), "a").is_err_and(|error| error.to_string().contains("version 2")));
    assert_eq!(fs::read_to_string(path).unwrap(), later);
}

//! Names, versions, writes and the lock, on real folders.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::time::Duration;

use inscio_folder::{
    Error, Flush, Format, Instance, PLOT_HEADER, Part, PlotRow, Provenance, SavedInput,
};
use serde_json::{Value, json};
use tempfile::TempDir;

fn created() -> (TempDir, Instance) {
    let folder = tempfile::tempdir().expect("a folder");
    let instance = Instance::named(&folder.path().join("out"), None).create();
    (folder, instance.expect("an instance"))
}

fn parse(name: &[u8]) -> Option<SavedInput> {
    SavedInput::parse(OsStr::from_bytes(name).as_ref())
}

#[test]
fn a_name_says_what_it_was_built_from() {
    let named = |provenance| {
        let age = Duration::from_millis(412);
        let input = SavedInput::in_queue("queue".as_ref(), 7, provenance, age, true);
        assert_eq!(SavedInput::parse(&input.path).as_ref(), Some(&input));
        input
    };
    let sample = named(Provenance::Sample("in/a b,src:9\n.png".as_ref()));
    assert_eq!(sample.name(), "id:000007,time:412,orig:a_b_src_9_.png");
    assert!(sample.is_sample() && sample.parent().is_none() && sample.label() == "a_b_src_9_.png");

    let mutant = named(Provenance::Stage { stage: "compare", parent: 2 });
    assert_eq!(mutant.name(), "id:000007,src:000002,time:412,op:compare,+cov");
    assert_eq!((mutant.parent(), mutant.stage()), (Some(2), Some("compare")));
    assert!(!mutant.is_sample() && !mutant.is_imported() && mutant.label() == "id:000007");

    let import = named(Provenance::Import { from: "node3", is_from_store: true });
    assert_eq!(import.name(), "id:000007,time:412,sync:node3,via:store,+cov");
    assert!(import.is_imported() && import.is_from_store());

    let crash = SavedInput::of_finding("".as_ref(), 1, "da14", Some(6), Some("tar.gz".as_ref()));
    assert_eq!(crash.name(), "id:000001,sig:06,finding:da14.tar.gz");
    let hang = SavedInput::of_finding("".as_ref(), 0, "da14", None, None);
    assert_eq!(hang.name(), "id:000000,finding:da14");
    assert_eq!([crash.finding_id(), hang.finding_id()], [Some("da14"); 2]);
}

#[test]
fn another_fuzzers_name_is_read_and_keeps_its_fields_when_it_is_numbered_anew() {
    let splice = parse(b"id:1000000,src:000001+000005,execs:9,op:splice,\xff").unwrap();
    assert_eq!((splice.number, splice.parent()), (1_000_000, Some(1)));
    let moved = splice.renumbered("new".as_ref(), 3, Some(0)).path;
    assert_eq!(moved.as_os_str().as_bytes(), b"new/id:000003,src:000000,execs:9,op:splice,\xff");
    for name in ["README.txt", "id:", "id:x", "id:-1", "id:4294967296", "a,id:1"] {
        assert_eq!(parse(name.as_bytes()), None, "{name}");
    }
}

#[test]
fn threads_write_at_once_and_the_inputs_are_listed_by_number() {
    let (_folder, instance) = created();
    let queue = instance.path(Part::Queue);
    fs::create_dir(queue.join("id:000005,a-folder")).unwrap();
    let numbers = 999_990..1_000_010;
    std::thread::scope(|scope| {
        for number in numbers.clone() {
            let provenance = Provenance::Sample(Path::new("a"));
            let input = SavedInput::in_queue(&queue, number, provenance, Duration::ZERO, false);
            let (instance, bytes) = (&instance, number.to_string().repeat(10_000));
            scope.spawn(move || {
                instance.write(&input.path, bytes.as_bytes(), Flush::Later).unwrap()
            });
        }
    });
    let listed = SavedInput::list(&queue).unwrap();
    assert!(listed.iter().map(|input| input.number).eq(numbers));
    for SavedInput { number, path } in listed {
        assert_eq!(fs::read_to_string(path).unwrap(), number.to_string().repeat(10_000));
    }
    assert_eq!(fs::read_dir(instance.root()).unwrap().count(), 3);
}

#[test]
fn a_queue_that_is_linked_to_another_file_system_is_written_to() {
    let (folder, instance) = created();
    let Ok(other) = tempfile::tempdir_in("/dev/shm") else { return };
    let device = |folder: &TempDir| folder.path().metadata().unwrap().dev();
    if device(&folder) != device(&other) {
        let queue = instance.path(Part::Queue);
        fs::remove_dir(&queue).and_then(|()| symlink(other.path(), &queue)).unwrap();
        instance.write(&queue.join("id:0"), b"far", Flush::Now).unwrap();
        assert_eq!(fs::read(other.path().join("id:0")).unwrap(), b"far");
    }
}

#[test]
fn an_open_instance_follows_its_folder_and_has_one_lock() {
    let (folder, instance) = created();
    let at = |path: &str| folder.path().join(path);
    fs::write(at("out/default/queue/.draft"), "left by a kill").unwrap();
    let lock = instance.lock().unwrap();
    assert!(lock.is_some() && !at("out/default/queue/.draft").exists());
    assert!(Instance::at(at("out/default")).lock().unwrap().is_none());

    fs::rename(at("out"), at("old")).and_then(|()| fs::create_dir_all(at("out/default"))).unwrap();
    instance.put(Part::Cmdline, "cat\n").unwrap();
    assert_eq!(fs::read(at("old/default/cmdline")).unwrap(), b"cat\n");
    assert_eq!(instance.present_name(), at("old/default").canonicalize().unwrap());
    drop(lock);
    assert!(Instance::at(at("old/default")).lock().unwrap().is_some());

    fs::remove_dir_all(at("old")).unwrap();
    assert!(instance.is_removed() && instance.present_name() == at("out/default"));
}

#[test]
fn a_later_version_is_told_from_damage() {
    let (_folder, instance) = created();
    let path = instance.path(Part::State);
    let json = |text: &[u8]| {
        instance.put(Part::State, text).unwrap();
        Format::State.read_json::<Value>(&path)
    };
    let written = Format::State.to_json(&path, &json!({"runs": 3})).unwrap();
    assert_eq!(json(&written).unwrap(), json!({"version": 1, "runs": 3}));
    assert!(matches!(json(br#"{"version": 2}"#), Err(Error::LaterVersion { version: 2, .. })));
    for text in ["", "{\"version\": 2", "{}", "[]", "{\"version\": \"1\"}"] {
        assert!(matches!(json(text.as_bytes()), Err(Error::Damaged { .. })), "{text}");
    }

    let binary = |bytes: &[u8]| {
        instance.put(Part::State, bytes).unwrap();
        Format::Experiment.read_binary(&path, |bytes| String::from_utf8(bytes.into()))
    };
    assert_eq!(binary(&Format::Experiment.to_binary(b"new")).unwrap(), "new");
    assert_eq!(binary(b"with no version").unwrap(), "with no version");
    let later = binary(b"\xff\ninscio format \x02\0\0\0");
    assert!(matches!(later, Err(Error::LaterVersion { version: 2, .. })));
    assert!(matches!(binary(b"\xff"), Err(Error::Damaged { .. })));
}

fn row(seconds: i32) -> String {
    format!("{seconds}, 0, 0, 1, 0, 0, 0.1%, 2, 0, 1, 9.5, 300, 40\n")
}

#[test]
fn a_plot_keeps_its_whole_rows_under_a_header() {
    let ((_folder, instance), row) = (created(), &*row(5));
    let whole = [PLOT_HEADER, row, row].concat();
    for text in [&whole, &[row, "\0\0\n", row].concat(), &[&whole, &row[..row.len() - 2]].concat()]
    {
        instance.put(Part::PlotData, text).unwrap();
        assert_eq!(instance.unsound_afl_files().contains(&Part::PlotData), *text != whole);
        instance.open_plot().unwrap();
        assert_eq!(instance.contents(Part::PlotData), whole.as_bytes());
    }
}

#[test]
fn rows_that_are_cut_short_or_overtaken_are_left_out() {
    let (_folder, instance) = created();
    let text = ["# relative_time\n", &row(0), &row(5), &row(10), "15, 0\n", &row(5), &row(-1)];
    instance.put(Part::PlotData, text.concat()).unwrap();
    let expected = [0, 5].map(|seconds| PlotRow { seconds, crashes: 2, speed: 9.5, probes: 40 });
    assert_eq!(instance.plot_rows(), expected);
}

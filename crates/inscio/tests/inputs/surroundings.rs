//! Another file system, a preloaded library, and a display.

use std::fs;

use inscio_testkit::{Ran, refuse_namespaces, tool};

use crate::{Case, SEGV};

/// A folder with a file system in `rootfs`. Its loader and its program are behind absolute links.
pub fn firmware() -> Case {
    let case = Case::new("in_firmware").with("rootfs/etc/firmware", "router");
    let script = r#"mkdir -p rootfs/{bin,opt}
        for file in $(ldd program | grep -o '/[^ ]*'); do
            cp -L "$file" rootfs/opt; mkdir -p "rootfs${file%/*}"; ln -s "/opt/${file##*/}" "rootfs$file"
        done
        mv program rootfs/opt/multi; ln -s /opt/multi rootfs/bin/program"#;
    case.run(script).exits(0);
    case
}

/// A folder whose program works only with `libshim.so`.
pub fn unlicensed() -> Case {
    let case = Case::with_flags("if_licensed", &["-fPIE", "-pie"]);
    fs::copy(Case::library().path("libparse.so"), case.path("libshim.so")).unwrap();
    case
}

#[test]
fn a_program_runs_in_another_file_system_and_leaves_that_alone() {
    let case = firmware();
    for name in ["/bin/program", "rootfs/bin/program", "program"] {
        let shown =
            case.json(&format!("inscio run --json -i samples/good.rec --root rootfs -- {name} @@"));
        assert_eq!(shown["status"], 0, "{name}");
    }
    case.run("inscio fuzz -i samples -E 500 --root rootfs -o short -- /bin/program @@").exits(0);
    assert!(!case.path("rootfs/etc/written").exists() && !case.path("rootfs/proc").exists());
    case.finds_the_crash(
        "inscio fuzz -i samples --root rootfs --env PATH=/bin:/opt -- /bin/program @@",
    );
    assert_eq!(case.confirmed()[0]["frames"][0]["module"], "multi");

    case.run("inscio fuzz --root rootfs -- /bin/cat @@").exits(2).says("does not exist");
    case.run("inscio fuzz --root absent -- /bin/cat @@").exits(2).says("--root absent");
    refuse_namespaces();
    case.run("inscio fuzz --root rootfs -- /bin/program @@")
        .exits(2)
        .says("only in user namespaces");
}

#[test]
fn afl_preload_is_for_the_program_alone() {
    unlicensed()
        .finds_the_crash("AFL_PRELOAD=$PWD/libshim.so inscio fuzz -i samples -- ./program @@");
}

#[test]
fn a_viewer_gets_a_display_whether_or_not_the_user_has_one() {
    let (Some(_), Some(_)) = (tool("Xvfb"), tool("xvfb-run")) else { return };
    let case = Case::new("on_display").with("samples/bad.rec", "boom, it says");
    let shown = case.json("DISPLAY=:77 inscio run --json -i samples/bad.rec -- ./program @@");
    assert_eq!(shown["signal"], 11);
    let ran =
        case.run("inscio fuzz -i samples -E 50 -- ./program @@").exits(0).says("Xvfb is started");
    case.hands_over(SEGV, &ran);

    let wrapped =
        "rm -r inscio-out; inscio fuzz -E 3 -i samples/bad.rec -- xvfb-run -a -s -ac ./program @@";
    case.run(wrapped).exits(0).says("Leave it out");
    assert_eq!(case.confirmed().len(), 1);
}

#[test]
fn a_missing_xvfb_is_named() {
    let case = Case::new("on_display");
    let script = "PATH=/absent inscio fuzz -i samples -- ./program @@";
    Ran::of(&mut case.shell(script)).exits(2).says("needs a display").says("apt install xvfb");
}

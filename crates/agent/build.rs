//! Builds this crate a second time, as the freestanding program that the engine injects.
//!
//! That build is a plain call of `rustc`, so it can link no other crate. The numbers of the system
//! calls and of their errors reach it as generated source.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use syscalls::Errno;
use syscalls::x86_64::Sysno;

/// The kernel's error numbers end here. Those above are its own, and never reach a program.
const MAX_ERRNO: i32 = 255;

fn numbers() -> String {
    let calls = (0..Sysno::table_size())
        .filter_map(Sysno::new)
        .map(|call| format!("pub const {}: u64 = {};\n", call.name().to_uppercase(), call.id()));
    let errors = (1..=MAX_ERRNO).filter_map(|number| {
        Some(format!("pub const {}: Errno = Errno({number});\n", Errno::new(number).name()?))
    });
    let (calls, errors) = (calls.collect::<String>(), errors.collect::<String>());
    format!("pub mod nr {{\n{calls}}}\npub mod errno {{\nuse super::super::Errno;\n{errors}}}\n")
}

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(inscio_guest)");
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(folder.join("numbers.rs"), numbers()).expect("OUT_DIR can be written");
    let status = Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"))
        .args(["src/lib.rs", "--crate-name=inscio_agent", "--crate-type=bin", "--edition=2024"])
        .args(["--target=x86_64-unknown-linux-gnu", "--cfg=inscio_guest"])
        .args(["-Copt-level=2", "-Cpanic=abort", "-Clto=fat", "-Ccodegen-units=1"])
        .args(["-Crelocation-model=pie", "-Ctarget-feature=+crt-static", "-Cstrip=debuginfo"])
        .args(["-Clink-arg=-nostartfiles", "-Clink-arg=-nostdlib", "-o"])
        .arg(folder.join("agent"))
        .status()
        .expect("rustc runs");
    assert!(status.success(), "the agent does not build");
}

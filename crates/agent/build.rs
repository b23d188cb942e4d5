//! Builds this crate a second time, as the freestanding program that the engine injects.
//!
//! That build is a plain call of `rustc`, so it can link no other crate. The numbers of the system
//! calls and of their errors reach it as generated source.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use syscalls::{Errno, x86, x86_64};

/// The kernel's error numbers end here. Those above are its own, and never reach a program.
const MAX_ERRNO: i32 = 255;

/// A module with the number of each of these `calls`.
fn call_numbers(module: &str, calls: impl Iterator<Item = (&'static str, i32)>) -> String {
    let constants = calls.map(|(name, id)| {
        format!(
            "pub const {}: u64 = {id};\n",
            name.trim_start_matches("r#").trim_start_matches('_').to_uppercase()
        )
    });
    format!("pub mod {module} {{\n{}}}\n", constants.collect::<String>())
}

fn calls() -> String {
    /// These old 32-bit calls share only their name with the 64-bit ones.
    const UNLIKE: [&str; 2] = ["getgroups", "select"];
    let usual = (0..x86_64::Sysno::table_size()).filter_map(x86_64::Sysno::new);
    let narrow = (0..x86::Sysno::table_size()).filter_map(x86::Sysno::new);
    let namesake = |call: x86::Sysno| {
        let other: x86_64::Sysno =
            call.name().parse().ok().filter(|_| !UNLIKE.contains(&call.name()))?;
        Some((call.id(), other.id()))
    };
    let namesakes: Vec<_> = narrow.clone().filter_map(namesake).collect();
    call_numbers("nr", usual.map(|call| (call.name(), call.id())))
        + &call_numbers("nr32", narrow.map(|call| (call.name(), call.id())))
        + &format!("pub const NAMESAKES: &[(u64, u64)] = &{namesakes:?};\n")
}

fn errors() -> String {
    let constants = (1..=MAX_ERRNO).filter_map(|number| {
        Some(format!("pub const {}: Errno = Errno({number});\n", Errno::new(number).name()?))
    });
    constants.collect()
}

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(inscio_guest)");
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for (name, source) in [("calls.rs", calls()), ("errors.rs", errors())] {
        fs::write(folder.join(name), source).expect("OUT_DIR can be written");
    }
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

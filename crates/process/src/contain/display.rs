//! A display for an X11 program: Xvfb, which draws in memory.
//!
//! It runs in the containment and stays from run to run. It listens only on an abstract socket, which
//! belongs to the containment's own network, so every keeper's has the same number.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;

use super::{during, helper};
use crate::network::address_argument;
use crate::{Call, Endpoint, Root, Thread};

/// The name of its process.
pub(super) const SERVER: &str = "Xvfb";

/// The value of `DISPLAY`.
const NAME: &str = ":0";

/// How the name of a display's socket starts, as a path and as an abstract name.
const SOCKET_PREFIX: &[u8] = b"/tmp/.X11-unix/X";

/// The ports of the first displays, as `ssh -X` makes them.
const PORTS: std::ops::Range<u16> = 6000..6064;

pub(super) fn endpoint() -> Endpoint {
    Endpoint::Abstract([SOCKET_PREFIX, &NAME.as_bytes()[1..]].concat())
}

pub(super) fn set_variables(environment: &mut Vec<(OsString, OsString)>) {
    environment.retain(|(name, _)| name != "DISPLAY" && name != "WAYLAND_DISPLAY");
    environment.push(("DISPLAY".into(), NAME.into()));
}

/// Starts the server at `path` in `root`, and waits until it takes clients.
pub(super) fn start(path: &OsStr, root: &Root) -> io::Result<()> {
    // What is set for the program, such as a library to preload, is not meant for it.
    let environment: Vec<_> = std::env::vars_os().collect();
    let path = root.inside(path.as_ref()).unwrap_or_default();
    let (mut command, (printed, writer)) =
        (helper::command(path.as_ref(), &environment, root, "/".as_ref())?, io::pipe()?);
    // It prints the display's number once it is ready, and otherwise only why it ends.
    command.args([NAME, "-displayfd", "1", "-screen", "0", "1280x1024x24", "-ac", "-noreset"]);
    command.args(["-nolisten", "tcp", "-nolisten", "unix"]);
    command.stdout(writer.try_clone()?).stderr(writer).spawn().map_err(during("start Xvfb"))?;
    drop(command);
    let mut complaints = Vec::new();
    for line in BufReader::new(printed).lines().map_while(Result::ok) {
        if line == NAME[1..] {
            return Ok(());
        }
        complaints.push(line);
    }
    Err(io::Error::other(format!("Xvfb has ended at once: {}", complaints.join(" "))))
}

/// Whether `call` is a try to connect to an X server.
pub fn asks_for_display(thread: Thread, call: &Call) -> bool {
    let address = address_argument(thread, call).filter(|_| call.number == libc::SYS_connect);
    match address.and_then(|(_, bytes)| Endpoint::parse(&bytes)) {
        Some(Endpoint::Abstract(name)) => name.starts_with(SOCKET_PREFIX),
        Some(Endpoint::Path(path)) => path.as_os_str().as_bytes().starts_with(SOCKET_PREFIX),
        Some(Endpoint::Inet(address)) => PORTS.contains(&address.port()),
        None => false,
    }
}

//! Reads what Linux says of a process in `/proc`.
//!
//! The tested program chooses its own name and those of its files, so any of these texts may hold
//! bytes that are not UTF-8. The `procfs` crate refuses such a file, and parses every field where a
//! run's hot path wants one, which is why it is not used.

use std::fmt::Display;
use std::fs;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

/// The path of the file `name` of a process, which is an id or `self`.
pub fn path(process: impl Display, name: impl Display) -> PathBuf {
    format!("/proc/{process}/{name}").into()
}

/// That file's text, which is empty if the process is gone.
pub fn read(process: impl Display, name: impl Display) -> String {
    String::from_utf8_lossy(&fs::read(path(process, name)).unwrap_or_default()).into_owned()
}

/// In a file such as `status`, the number on the line that starts with `key`.
pub fn number(text: &str, key: &str, radix: u32) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key))?;
    u64::from_str_radix(rest.split_whitespace().next()?, radix).ok()
}

/// The number that follows the word `name`, anywhere in a file such as `fdinfo`.
pub fn number_after(text: &str, name: &str, radix: u32) -> Option<u64> {
    let value = text.split_whitespace().skip_while(|&word| word != name).nth(1)?;
    u64::from_str_radix(value, radix).ok()
}

/// The fields of a `stat` file that follow the name: the state, the parent's id and so on.
pub fn stat_fields(text: &str) -> impl Iterator<Item = &str> {
    text.rsplit(')').next().unwrap_or_default().split_whitespace()
}

/// The entries of `folder` whose names are numbers: processes, threads or descriptors.
pub fn numbered_entries(folder: impl AsRef<Path>) -> io::Result<Vec<i32>> {
    let entries = fs::read_dir(folder)?.flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// A row in a table of sockets.
pub(crate) struct SocketRow {
    pub(crate) address: SocketAddr,
    pub(crate) is_listening: bool,
    pub(crate) is_connected: bool,
    pub(crate) inode: u64,
}

/// The sockets in a `table` such as `tcp6`, in the network of `process`. The kernel takes
/// milliseconds for a whole table, so it is read only as far as the caller goes.
pub(crate) fn sockets(process: &str, table: &str) -> impl Iterator<Item = SocketRow> + use<> {
    const LISTENING: &str = "0A";
    let parse = |row: String| {
        let fields: Vec<_> = row.split_whitespace().collect();
        let [_, local, remote, state, _, _, _, _, _, inode, ..] = fields[..] else { return None };
        let is_connected = socket_address(remote)?.port() != 0;
        Some(SocketRow {
            address: socket_address(local)?,
            is_listening: state == LISTENING,
            is_connected,
            inode: inode.parse().ok()?,
        })
    };
    let file = fs::File::open(path(process, format_args!("net/{table}"))).map(BufReader::new);
    file.into_iter().flat_map(|file| file.lines().map_while(Result::ok)).filter_map(parse)
}

/// A table has an address as hexadecimal words, each in the processor's byte order.
fn socket_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = u128::from_str_radix(words, 16).ok()?.to_be_bytes();
    bytes.chunks_mut(4).for_each(<[u8]>::reverse);
    let ip = if words.len() == 8 { IpAddr::from(*bytes.last_chunk::<4>()?) } else { bytes.into() };
    Some((ip, u16::from_str_radix(port, 16).ok()?).into())
}

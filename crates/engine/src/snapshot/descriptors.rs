//! What a stopped process has open, as `/proc` tells it.

use std::fs::Metadata;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use inscio_agent::layout::{
    DescriptorKind, DescriptorSetup, LockKind, LockSetup, MAX_DESCRIPTORS, Watch,
};
use inscio_process::procfs::{self, number_after};
use inscio_process::{Role, Root, Source, Stopped, Thread};
use itertools::Itertools;

use super::rings::{self, Ring};
use super::wine_server::ServerFiles;
use crate::{Error, Result};

/// What `/proc` calls standard output and standard error.
const OUTPUT_LINKS: [&str; 2] = ["/memfd:stdout (deleted)", "/memfd:stderr (deleted)"];

/// The process's descriptors, in order, what its epoll instances watch, and its locks.
pub struct OpenFiles {
    pub descriptors: Vec<DescriptorSetup>,
    pub watches: Vec<Watch>,
    pub locks: Vec<LockSetup>,
}

struct Descriptor {
    number: u32,
    link: PathBuf,
    metadata: Metadata,
    info: String,
    /// Whether it is wineserver's.
    is_servers: bool,
    /// If it is an epoll instance, what it watches, each with its file's inode number.
    watches: Vec<(Watch, Option<u64>)>,
}

impl Descriptor {
    fn read(
        thread: Thread,
        number: i32,
        root: &Root,
        server: Option<&ServerFiles>,
    ) -> io::Result<Self> {
        let path = thread.descriptor_path(number);
        let info = procfs::read(thread.id(), format_args!("fdinfo/{number}"));
        let (link, server) = (path.read_link()?, server.filter(|it| it.has(number as u32)));
        let watch = |line: &str| {
            let own = number_after(line, "tfd:", 10)? as u32;
            let inode = line.split_whitespace().find_map(|word| word.strip_prefix("ino:"));
            let watch = Watch {
                epoll: number as u32,
                descriptor: server.map_or(own, |it| it.renumber(own).unwrap_or(u32::MAX)),
                file: 0,
                events: number_after(line, "events:", 16)? as u32,
                ready_order: 0,
                data: number_after(line, "data:", 16)?,
            };
            Some((watch, inode.and_then(|digits| u64::from_str_radix(digits, 16).ok())))
        };
        Ok(Self {
            number: number as u32,
            link: root.inside(&link).unwrap_or(link),
            metadata: path.metadata()?,
            is_servers: server.is_some(),
            watches: info.lines().filter_map(watch).collect(),
            info,
        })
    }

    fn flags(&self) -> u32 {
        number_after(&self.info, "flags:", 8).unwrap_or(0) as u32
    }

    fn is(&self, file: &Metadata) -> bool {
        (self.metadata.dev(), self.metadata.ino()) == (file.dev(), file.ino())
    }

    /// The locks that are held through it, with `None` for one of another kind, such as a lease.
    fn locks(&self) -> impl Iterator<Item = Option<LockSetup>> {
        self.info.lines().filter_map(|line| line.strip_prefix("lock:")).map(|line| {
            let (_, kind, _, way, _, _, start, last) = line.split_whitespace().collect_tuple()?;
            let kind = match kind {
                "POSIX" => LockKind::Process,
                "OFDLCK" => LockKind::OpenFile,
                "FLOCK" => LockKind::Flock,
                _ => return None,
            };
            Some(LockSetup {
                descriptor: self.number,
                kind: kind as u32,
                is_exclusive: (way == "WRITE").into(),
                start: start.parse().ok()?,
                last: if last == "EOF" { i64::MAX as u64 } else { last.parse().ok()? },
            })
        })
    }

    /// Whether this epoll instance watches a file that is no longer behind the descriptor that it
    /// was added by.
    fn has_stale_watch(&self, all: &[Self]) -> bool {
        let mut known =
            self.watches.iter().filter_map(|(watch, inode)| Some((watch.descriptor, (*inode)?)));
        known.any(|watched| all.iter().all(|it| (it.number, it.metadata.ino()) != watched))
    }

    /// Whether it is a file of the kernel's that would tell of the agent, or that writing controls.
    fn is_kernels(&self) -> bool {
        let process = self.link.strip_prefix("/proc").ok().and_then(|rest| rest.iter().next());
        let is_written = self.flags() as i32 & libc::O_ACCMODE != libc::O_RDONLY;
        process.is_some_and(|name| name.as_encoded_bytes().iter().all(u8::is_ascii_digit))
            || is_written && (process.is_some() || self.link.starts_with("/sys"))
    }
}

/// Leaves out `shared_file`, which is ours.
pub fn describe(
    process: &Stopped,
    rings: &[Ring],
    server: Option<&ServerFiles>,
    shared_file: i32,
) -> Result<OpenFiles> {
    let thread = process.reader();
    let mut numbers = thread.descriptors()?;
    numbers.retain(|&number| number != shared_file);
    numbers.sort_unstable();
    if numbers.last().is_some_and(|&number| number as usize >= MAX_DESCRIPTORS) {
        return Err(Error::NoSnapshot(format!("it uses descriptors above {MAX_DESCRIPTORS}")));
    }
    let all: Vec<_> = numbers
        .into_iter()
        .map(|it| Descriptor::read(thread, it, &process.target().root, server))
        .try_collect()?;
    let input = thread.resolve(libc::AT_FDCWD, process.input_path()).metadata()?;
    let inode_of =
        |number| all.iter().find(|it| it.number == number).map_or(0, |it| it.metadata.ino());
    let pairs = socket_pairs(
        thread,
        &all,
        server.and_then(|it| it.connection).map(|ends| ends.map(inode_of)),
    );

    let socket = process.socket().map(|it| it.descriptor as u32);
    let socket = socket.and_then(|number| server.map_or(Some(number), |it| it.renumber(number)));
    let socket = all.iter().find(|it| Some(it.number) == socket);

    let describe = |own: &Descriptor| {
        let (kind, value) = match rings.iter().position(|ring| ring.inode == own.metadata.ino()) {
            _ if own.link.as_os_str() != rings::LINK => {
                classify(own, &all, &input, socket, &pairs, process)?
            }
            Some(index) => (DescriptorKind::Ring, index as u64),
            None => (DescriptorKind::Opaque, 0),
        };
        let earlier = all
            .iter()
            .find(|other| other.is(&own.metadata) && is_same_file(thread.id(), other, own));
        Ok(DescriptorSetup {
            number: own.number,
            same_as: earlier.unwrap_or(own).number,
            kind: kind as u32,
            flags: own.flags(),
            offset: number_after(&own.info, "pos:", 10).unwrap_or(0),
            value,
        })
    };
    let descriptors = all.iter().map(describe).collect::<Result<_>>()?;
    let watches = all.iter().flat_map(|it| &it.watches).map(|it| it.0).collect();
    let locks = all.iter().flat_map(Descriptor::locks).flatten().collect();
    Ok(OpenFiles { descriptors, watches, locks })
}

fn classify(
    own: &Descriptor,
    all: &[Descriptor],
    input: &Metadata,
    socket: Option<&Descriptor>,
    pairs: &[[u64; 2]],
    process: &Stopped,
) -> Result<(DescriptorKind, u64)> {
    let (kind, inode) = (own.metadata.file_type(), own.metadata.ino());
    let link = own.link.to_string_lossy();
    let stream = OUTPUT_LINKS.iter().position(|&name| link == name);
    let mode = |descriptor: &Descriptor| descriptor.flags() as i32 & libc::O_ACCMODE;
    let has_both_ends = all.iter().any(|other| other.is(&own.metadata) && mode(other) != mode(own));
    let socket = socket.filter(|it| it.is(&own.metadata)).and(process.socket());
    let has_passed_descriptors = number_after(&own.info, "scm_fds:", 10) > Some(0);
    let has_lease = own.locks().any(|lock| lock.is_none());
    Ok(if let Some(socket) = socket {
        match (socket.is_datagram, socket.role) {
            (true, _) => (DescriptorKind::Datagrams, 0),
            (false, Role::Listener) => (DescriptorKind::Listener, 0),
            (false, _) => (DescriptorKind::Stream, 0),
        }
    } else if process.is_input_stream(&own.metadata) {
        let is_pipe = process.target().source == Source::Pipe;
        (if is_pipe { DescriptorKind::InputPipe } else { DescriptorKind::Terminal }, 0)
    } else if own.is(input) {
        (DescriptorKind::Input, 0)
    } else if let Some(stream) = stream {
        (DescriptorKind::Output, stream as u64)
    } else if let Some(count) = number_after(&own.info, "eventfd-count:", 16) {
        (DescriptorKind::Counter, count)
    } else if own.is_kernels() || own.has_stale_watch(all) || has_passed_descriptors || has_lease {
        (DescriptorKind::Opaque, 0)
    } else if link == "anon_inode:[eventpoll]" {
        (DescriptorKind::Epoll, 0)
    } else if link == "anon_inode:[signalfd]" {
        (DescriptorKind::Signals, number_after(&own.info, "sigmask:", 16).unwrap_or(0))
    } else if let Some(clock) = number_after(&own.info, "clockid:", 10) {
        (DescriptorKind::Timer, clock)
    } else if own.info.contains("inotify wd:") {
        (DescriptorKind::FileChanges, 0)
    } else if let Some(&[a, b]) =
        pairs.iter().find(|pair| kind.is_socket() && pair.contains(&inode))
    {
        (DescriptorKind::Pipe, if inode == a { b } else { a })
    } else if own.is_servers && kind.is_fifo() && !has_both_ends {
        // Another Windows process has the other end, and takes no part in runs.
        (DescriptorKind::Silent, 0)
    } else if kind.is_fifo() && own.link.is_absolute() {
        (DescriptorKind::Opaque, 0)
    } else if kind.is_fifo() && (has_both_ends || process.other_processes() == 0) {
        (DescriptorKind::Pipe, inode)
    } else if kind.is_fifo() {
        return Err(Error::NoSnapshot("it talks to another process through a pipe".into()));
    } else if own.link.is_absolute() {
        (DescriptorKind::File, 0)
    } else {
        (DescriptorKind::Silent, 0)
    })
}

/// Whether two descriptors of one file share their offset.
fn is_same_file(id: i32, first: &Descriptor, second: &Descriptor) -> bool {
    const FILE: i32 = 0;
    // SAFETY: takes no pointer.
    match unsafe { libc::syscall(libc::SYS_kcmp, id, id, FILE, first.number, second.number) } {
        // Where the kernel will not say, they do if nothing tells them apart.
        -1 => {
            first.number == second.number || first.link.is_absolute() && first.info == second.info
        }
        order => order == 0,
    }
}

/// The inodes of the socket pairs that the process has both ends of. The kernel numbers the ends
/// one after the other; only a netlink query from within its namespace would say so outright.
fn socket_pairs(thread: Thread, all: &[Descriptor], known: Option<[u64; 2]>) -> Vec<[u64; 2]> {
    const CONNECTED: &str = "03";
    let table = procfs::read(thread.id(), "net/unix");
    let unnamed =
        table.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, _, _, _, _, CONNECTED, inode] => inode.parse().ok(),
            _ => None,
        });
    let is_open = |inode: &u64| {
        all.iter().any(|own| own.metadata.file_type().is_socket() && own.metadata.ino() == *inode)
    };
    let mut pairs = Vec::from_iter(known);
    let unnamed = unnamed.filter(|inode| known.is_none_or(|ends| !ends.contains(inode)));
    for (first, second) in unnamed.filter(is_open).sorted_unstable().tuple_windows() {
        if first + 1 == second && pairs.last().is_none_or(|pair| pair[1] != first) {
            pairs.push([first, second]);
        }
    }
    pairs
}

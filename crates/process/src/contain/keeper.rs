//! The launcher's side of a keeper: starting one, and asking things of it.
//!
//! Namespaces are tried first, and Landlock if the machine refuses them. The keeper hands back a
//! descriptor of the root folder as the program sees it, through which the launcher writes the
//! input and looks at the program's files.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering};

use inscio_agent::layout::MAX_ARGUMENT_LENGTH;
use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::statfs::fstatfs;
use tempfile::TempDir;

use super::channel::{Channel, Request};
use super::operands::Files;
use super::spawn::{KeeperConfig, is_privileged};
use super::{
    Containment, Guard, SpawnOptions, display, during, namespaces, restrict, scratch, serve,
};
use crate::files::Stream;
use crate::machine::{MachineFacts, WITHOUT_NAMESPACES};
use crate::root::below;
use crate::{Error, Result, Source, Target, procfs, trace, ulimits};

/// Whether an earlier keeper has had namespaces.
static NAMESPACES_WORK: AtomicBool = AtomicBool::new(false);

/// Files that take more than this are cleared when their run ends, and not only before the next.
const MAX_LEFTOVER_BYTES: u64 = 16 << 20;

/// A keeper process, which ends when this is dropped.
#[derive(Debug)]
pub(crate) struct Keeper {
    process: KeeperProcess,
    pub(crate) containment: Containment,
    /// The top of the view.
    root: File,
    pub(crate) files: Files,
    pub(crate) input_path: PathBuf,
    pub(crate) target: Target,
    pub(crate) stdout: Stream,
    pub(crate) stderr: Stream,
    /// Odd while a process tree may be alive; each tree has its own number.
    tree: AtomicU64,
    /// Without namespaces, the input's folder.
    scratch: Option<TempDir>,
    /// The size of the view itself, before any run.
    bare_size: u64,
    /// The process of the program's display.
    display_server: AtomicI32,
}

/// A process that will run the program once it is told to proceed.
pub(crate) struct Spawned {
    pub(crate) id: i32,
    /// The number of its tree.
    pub(crate) tree: u64,
    /// Our end of its standard input, if that is a pipe or a terminal.
    pub(crate) stream: Option<OwnedFd>,
}

#[derive(Debug)]
struct KeeperProcess {
    child: Child,
    channel: Channel,
}

impl Drop for KeeperProcess {
    fn drop(&mut self) {
        self.channel.close();
        let _ = self.child.wait();
    }
}

impl Keeper {
    pub(crate) fn start(target: &Target) -> Result<Self> {
        let mut target = target.clone();
        for path in &mut target.writable {
            *path = path
                .canonicalize()
                .map_err(during(format!("allow writing to {}", path.display())))?;
            target.watch.ignore(path);
        }
        if let Some(path) = target.input_path.as_deref().map(Path::new)
            && (target.writable.iter().any(|it| target.root.outside(path).starts_with(it))
                || !target.companions.is_empty())
        {
            return Err(Error::BadInputPath(path.into()));
        }
        target.use_caller()?;
        target.platform.wine().map_or(Ok(()), |wine| wine.provide_prefix(&target))?;
        let because = match Self::launch(&target, Containment::Namespaces, None) {
            Ok(keeper) => {
                NAMESPACES_WORK.store(true, Ordering::Relaxed);
                return Ok(keeper);
            }
            // A passing shortage must not leave one launcher less contained than the others.
            Err(error)
                if NAMESPACES_WORK.load(Ordering::Relaxed)
                    && error.kind() != io::ErrorKind::PermissionDenied =>
            {
                return Err(during("set up namespaces again")(error).into());
            }
            Err(error) => MachineFacts::gather().explain_namespaces(&error.to_string()),
        };
        let needs = [
            target.platform.wine().map(|_| "a Windows program"),
            target.root.folder().map(|_| "a program with --root"),
            target.input_path.as_ref().map(|_| "a program with -f"),
            target.display_server.as_ref().map(|_| "a program that needs a display"),
        ];
        if let Some(program) = needs.into_iter().flatten().next() {
            return Err(Error::NeedsNamespaces { program, because });
        }
        let make_folder = || {
            tempfile::Builder::new()
                .prefix("inscio-")
                .tempdir_in(std::env::temp_dir().canonicalize()?)
        };
        let scratch = make_folder().map_err(during("make a temporary folder"))?;
        let has_landlock = restrict::ruleset(scratch.path(), &[])?.is_some();
        if !has_landlock && !target.writable.iter().any(|path| path == Path::new("/")) {
            return Err(Error::NoContainment(because));
        }
        target.watch.ignore(scratch.path());
        WITHOUT_NAMESPACES.get_or_init(|| because.clone());
        Ok(Self::launch(&target, Containment::Landlock { because }, Some(scratch))?)
    }

    fn launch(
        target: &Target,
        containment: Containment,
        scratch: Option<TempDir>,
    ) -> io::Result<Self> {
        let config = KeeperConfig {
            target: target.clone(),
            scratch: scratch.as_ref().map(|folder| folder.path().into()),
            limits: ulimits::inherited(),
        };
        let input_path = config.input_path();
        let (mut stdout, stderr) = (Stream::new("stdout")?, Stream::new("stderr")?);
        stdout.0.write_all(&postcard::to_stdvec(&config).map_err(io::Error::other)?)?;
        let (channel, theirs) = Channel::pair()?;
        let child = Command::new("/proc/self/exe")
            .arg0(serve::NAME)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| !opens_a_cloud(name)))
            .stdin(theirs)
            .stdout(stdout.0.try_clone()?)
            .stderr(stderr.0.try_clone()?)
            .process_group(0)
            .spawn();
        let process = KeeperProcess { child: child.map_err(during("start a process"))?, channel };
        if scratch.is_none() {
            process.channel.next_reply()?;
            namespaces::map_users(process.child.id())?;
            process.channel.request(&Request::Proceed)?;
        }
        let root: File =
            process.channel.next_reply()?.descriptor.ok_or(io::ErrorKind::InvalidData)?.into();
        let (target, tree) = (target.clone(), AtomicU64::new(0));
        let bare_size = if scratch.is_none() { scratch::size_of_view(&root) } else { 0 };
        let view = procfs::path("self", format_args!("fd/{}", root.as_raw_fd()));
        Ok(Self {
            files: Files { view, root: target.root.clone() },
            process,
            containment,
            root,
            input_path,
            target,
            stdout,
            stderr,
            tree,
            scratch,
            bare_size,
            display_server: AtomicI32::new(0),
        })
    }

    /// Whether the display works, perhaps on something that the program waits for.
    pub(crate) fn is_display_busy(&self) -> bool {
        if self.target.display_server.is_none() {
            return false;
        }
        let stat = procfs::read(self.display_server.load(Ordering::Relaxed), "stat");
        match procfs::stat_fields(&stat).next() {
            Some(state) => matches!(state, "R" | "D"),
            // It is not known yet, or has been started again.
            None => self.find_display_server().is_ok(),
        }
    }

    fn find_display_server(&self) -> io::Result<()> {
        let socket = self.socket(libc::AF_UNIX, libc::SOCK_STREAM)?;
        display::endpoint().connect(&socket)?;
        let id = getsockopt(&socket, sockopt::PeerCredentials)?.pid();
        self.display_server.store(id, Ordering::Relaxed);
        Ok(())
    }

    /// What vets the calls that Landlock cannot, where there are no namespaces.
    pub(crate) fn guard(&self) -> Option<Guard> {
        let scratch = self.scratch.as_ref()?.path().to_owned();
        let writable = self.target.writable.iter().cloned().chain([scratch]).collect();
        Some(Guard::new(writable, self.process.child.id() as i32))
    }

    /// A path by which we reach what the program calls `path`.
    pub(crate) fn outside(&self, path: &Path) -> PathBuf {
        below(&self.files.view, &self.target.root.outside(path))
    }

    /// How many more files the view has room for. Any write to the view takes at least one.
    pub(crate) fn files_free(&self) -> u64 {
        match self.containment {
            Containment::Namespaces => fstatfs(&self.root).map_or(0, |usage| usage.files_free()),
            Containment::Landlock { .. } => 0,
        }
    }

    /// Whether the view has no room for one more page, or one more file.
    pub(super) fn is_view_full(&self) -> bool {
        fstatfs(&self.root).is_ok_and(|usage| usage.blocks_free() == 0 || usage.files_free() == 0)
    }

    /// Whether we can read a process of the program's even if it turns dumping off.
    pub(crate) fn is_privileged(&self) -> bool {
        is_privileged(self.scratch.is_none())
    }

    /// The bytes that the input and the program's changes to files take; `None` if they have no room.
    pub(crate) fn scratch_size(&self) -> Option<u64> {
        match &self.scratch {
            Some(folder) => scratch::size(folder.path()),
            // The kernel keeps them within the view's room.
            None => Some(scratch::size_of_view(&self.root).saturating_sub(self.bare_size)),
        }
    }

    /// Starts a process that will run the program once `proceed` is called.
    pub(crate) fn spawn(&self, options: SpawnOptions, input: &[u8]) -> io::Result<Spawned> {
        self.stdout.rewind(0)?;
        self.stderr.rewind(0)?;
        let argument = match self.target.source {
            Source::Argv => &input[..input.len().min(MAX_ARGUMENT_LENGTH)],
            _ => &[],
        };
        let tree = self.tree.fetch_add(1, Ordering::Relaxed) + 1;
        self.process.channel.request(&Request::Spawn(options, argument))?;
        let reply = self.process.channel.next_reply()?;
        Ok(Spawned { id: reply.sender, tree, stream: reply.descriptor })
    }

    /// Starts a shell `command` beside the program, and gives a pipe with what it prints.
    pub(crate) fn start_client(&self, command: &[u8]) -> Result<File> {
        if let Containment::Landlock { because } = self.containment.clone() {
            return Err(Error::NeedsNamespaces { program: "a client", because });
        }
        self.process.channel.request(&Request::Client(command))?;
        let printed = self.process.channel.next_reply()?.descriptor;
        Ok(printed.ok_or(io::Error::from(io::ErrorKind::InvalidData))?.into())
    }

    pub(crate) fn proceed(&self) -> io::Result<()> {
        self.process.channel.request(&Request::Proceed)
    }

    /// A socket that does not block, in the program's network.
    pub(crate) fn socket(&self, family: i32, kind: i32) -> io::Result<OwnedFd> {
        self.process.channel.request(&Request::Socket(family, kind))?;
        Ok(self.process.channel.next_reply()?.descriptor.ok_or(io::ErrorKind::InvalidData)?)
    }

    /// Ends the tree with this number, unless a later one has taken its place.
    pub(crate) fn end_tree(&self, tree: u64) {
        if self.tree.load(Ordering::Relaxed) == tree {
            // A keeper that is gone has no processes left.
            let _ = self.sweep();
            let input = self.outside(&self.input_path).metadata().map_or(0, |file| file.len());
            let left = self.scratch_size().map(|bytes| bytes.saturating_sub(input));
            if left.is_none_or(|bytes| bytes > MAX_LEFTOVER_BYTES) {
                let _ = self.reset();
            }
        }
    }

    /// Ends every process, and waits until they are gone.
    pub(crate) fn sweep(&self) -> io::Result<()> {
        if self.tree.load(Ordering::Relaxed).is_multiple_of(2) {
            return Ok(());
        }
        self.process.channel.request(&Request::Sweep)?;
        // The keeper cannot reap a process that we trace before we have seen it end.
        while !self.process.channel.has_reply() {
            trace::collect_statuses();
        }
        self.process.channel.next_reply()?;
        self.tree.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    /// Undoes the program's changes to files, and empties the input's folder.
    pub(crate) fn reset(&self) -> io::Result<()> {
        self.process.channel.request(&Request::Reset)?;
        self.process.channel.next_reply().map(drop)
    }
}

/// Whether a variable may hold the credentials of an object store. The program gets none of those,
/// and nor does its keeper, whose environment it may be able to read.
fn opens_a_cloud(name: &std::ffi::OsStr) -> bool {
    let starts =
        ["AWS_", "AZURE_", "GOOGLE_", "SERVICE_ACCOUNT", "IDENTITY_ENDPOINT", "IDENTITY_HEADER"];
    starts.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
}

//! How a keeper starts the program.
//!
//! The new process first reports to the launcher and waits, so that it is traced before it runs any
//! of the program. Then it gives up what it may not have, under Landlock and a seccomp filter, and
//! calls `exec`.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use inscio_agent::layout::MAX_ARGUMENT_LENGTH;
use itertools::Itertools;
use nix::errno::Errno;
use nix::sched::{CloneFlags, clone};
use nix::sys::personality::{self, Persona};
use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{chdir, chroot, dup2_stdin, execve, setsid};
use seccompiler::BpfProgram;
use serde::{Deserialize, Serialize};

use super::channel::Channel;
use super::restrict::SeccompRules;
use super::{Guard, ViewMonitor, display, during, helper, restrict, view};
use crate::delivery::open_stream;
use crate::trace::{USER_CHANGES, WATCHED_CALLS};
use crate::ulimits::{self, SoftLimits};
use crate::{Source, Target, Wine, wine};

/// Keeps glibc from the routines that only some processors have, and that traces do not model.
const HIDDEN_FEATURES: &[u8] = b"-AVX512F,-AVX512CD,-AVX512BW,-AVX512DQ,-AVX512VL,-RTM";
const FEATURES_TUNABLE: &[u8] = b"glibc.cpu.hwcaps=";

const MAX_SIGNAL: i32 = 64;

/// The stack of the new process, until its `exec`.
const STACK_SIZE: usize = 256 << 10;

/// How one run differs from another.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SpawnOptions {
    /// Whether it gets the same surroundings as every other such run.
    pub(crate) instrumented: bool,
    /// Whether the loader binds all symbols at the start.
    pub(crate) bind_now: bool,
    /// Whether `WATCHED_CALLS` stop for the tracer, who must then stay attached.
    pub(crate) watched: bool,
}

/// What a keeper is told as it starts.
#[derive(Serialize, Deserialize)]
pub(super) struct KeeperConfig {
    pub(super) target: Target,
    /// The folder for the input, if the keeper is to do without namespaces.
    pub(super) scratch: Option<OsString>,
    pub(super) limits: SoftLimits,
}

impl KeeperConfig {
    pub(super) fn input_path(&self) -> PathBuf {
        let folder = Path::new(self.scratch.as_deref().unwrap_or(view::INPUT_FOLDER.as_ref()));
        self.target
            .input_path
            .as_ref()
            .map_or_else(|| folder.join(self.target.input_name()), Into::into)
    }
}

/// All that a keeper needs to start the program.
pub(super) struct Spawner {
    target: Target,
    input_path: PathBuf,
    folder: PathBuf,
    ruleset: Option<OwnedFd>,
    /// The seccomp filter of a run that is not watched.
    unwatched_filter: BpfProgram,
    /// Those of runs that are.
    instrumented_filter: BpfProgram,
    plain_filter: BpfProgram,
    limits: SoftLimits,
    stack: Vec<u8>,
}

impl Spawner {
    pub(super) fn new(config: &KeeperConfig) -> io::Result<Self> {
        let KeeperConfig { target, scratch, limits } = config;
        let ruleset =
            scratch.as_ref().map(|folder| restrict::ruleset(folder.as_ref(), &target.writable));
        let own_folder = || std::env::current_dir().unwrap_or_else(|_| "/".into());
        let has_namespaces = scratch.is_none();
        let vetted = if has_namespaces { SeccompRules::new() } else { Guard::rules()? };
        let mut watched = vetted.clone();
        watched.extend(restrict::always(WATCHED_CALLS));
        watched.extend(restrict::always(wine::first_uses(target).into_iter().flatten()));
        if !is_privileged(has_namespaces) {
            watched.extend(restrict::always(USER_CHANGES.into_iter().chain([libc::SYS_prctl])));
        }
        let mut plain = watched.clone();
        if has_namespaces && ViewMonitor::suits(target) {
            plain.extend(ViewMonitor::rules()?);
        }
        Ok(Self {
            target: target.clone(),
            input_path: config.input_path(),
            folder: target.folder.as_ref().map_or_else(own_folder, PathBuf::from),
            ruleset: ruleset.transpose()?.flatten(),
            unwatched_filter: restrict::filter(vetted)?,
            instrumented_filter: restrict::filter(watched)?,
            plain_filter: restrict::filter(plain)?,
            limits: *limits,
            stack: Vec::new(),
        })
    }

    pub(super) fn is_for_wine(&self) -> bool {
        self.target.platform.wine().is_some()
    }

    /// The name of the server that the program needs beside it, if it does.
    pub(super) fn server(&self) -> Option<&'static str> {
        let display = self.target.display_server.as_ref().map(|_| display::SERVER);
        if self.is_for_wine() { Some(wine::server::SERVER) } else { display }
    }

    /// Starts that.
    pub(super) fn boot(&self) -> io::Result<()> {
        match (self.target.platform.wine(), &self.target.display_server) {
            (Some(wine), _) => wine.boot(&self.variables(b"")),
            (None, Some(server)) => display::start(server, &self.target.root),
            (None, None) => Ok(()),
        }
    }

    /// Starts a shell `command` beside the program, and gives a pipe with what it prints.
    pub(super) fn start_client(&self, command: &[u8]) -> io::Result<io::PipeReader> {
        let (environment, root) = (Vec::from_iter(std::env::vars_os()), &self.target.root);
        let mut shell = helper::command("/bin/sh".as_ref(), &environment, root, &self.folder)?;
        let (printed, writer) = io::pipe()?;
        shell.arg("-c").arg(OsStr::from_bytes(command)).stdout(writer.try_clone()?).stderr(writer);
        shell.spawn().map(|_| printed).map_err(during("start the client"))
    }

    /// The program's variables, with `input` in place of `@@`.
    fn variables(&self, input: &[u8]) -> Vec<(OsString, OsString)> {
        let mut environment: Vec<_> = std::env::vars_os().collect();
        for (name, value) in self.target.environment_with(input) {
            set(&mut environment, &name, value);
        }
        if let Some(wine) = self.target.platform.wine() {
            wine.set_variables(&mut environment);
        } else if self.target.display_server.is_some() {
            display::set_variables(&mut environment);
        }
        environment
    }

    /// The folders where a program tends to write, outer ones first.
    pub(super) fn likely_written(&self) -> Vec<PathBuf> {
        let arguments =
            self.target.command.iter().flat_map(|word| word.as_bytes().split(|&byte| byte == b'='));
        let environment = self.variables(b"");
        let variables = environment.iter().map(|(_, value)| value.as_bytes());
        let named = arguments.chain(variables.filter(|value| value.starts_with(b"/")));
        let named = named.map(|word| self.folder.join(OsStr::from_bytes(word)));
        let usual = [self.folder.clone(), "/tmp".into(), "/var/tmp".into(), "/run/lock".into()];
        let nearest_folder = |path: PathBuf| {
            path.ancestors()
                .flat_map(|path| self.target.root.resolve(path))
                .find(|path| path.is_dir())
        };
        let fixed = self.target.input_path.iter().map(PathBuf::from);
        named.chain(usual).chain(fixed).filter_map(nearest_folder).sorted().dedup().collect()
    }

    /// Starts a process, and returns once it has become the program or has failed to.
    pub(super) fn spawn(
        &mut self,
        channel: &Channel,
        options: SpawnOptions,
        argument: &[u8],
    ) -> io::Result<()> {
        let wine = self.target.platform.wine();
        let path =
            wine.map_or(self.input_path.clone().into(), |_| Wine::path_within(&self.input_path));
        let input = match self.target.source {
            Source::Argv => argument.split(|&byte| byte == 0).next().unwrap_or_default(),
            _ => path.as_bytes(),
        };
        let (mut words, root) = (self.target.command_with(input), &self.target.root);
        let inside = root.inside(&self.target.program).unwrap_or_default();
        let program = wine.map_or(&*inside, Wine::loader);
        if wine.is_some() {
            words.splice(..1, [program.into(), self.target.program.clone().into()]);
        }
        let arguments = c_strings(words.into_iter().map(OsString::into_vec))?;
        let environment = self.environment_for(options, input)?;
        let program = CString::new(program.as_os_str().as_bytes())?;
        let (stdin, ours) = match self.target.source {
            source if source.is_stream() => {
                open_stream(source, root).map(|(theirs, ours)| (theirs, Some(ours)))?
            }
            Source::Stdin => (File::open(root.outside(&self.input_path))?.into(), None),
            _ => (File::open(root.outside("/dev/null".as_ref()))?.into(), None),
        };
        let mut stack = std::mem::take(&mut self.stack);
        stack.resize(STACK_SIZE, 0);
        let child = Box::new(|| {
            channel.reply(Ok(ours.as_ref().map(AsRawFd::as_raw_fd)));
            if channel.next_request(&mut [0; 8]).is_none() {
                return Errno::EPIPE as isize;
            }
            let Err(errno) = self
                .prepare(options, &stdin)
                .and_then(|()| execve(&program, &arguments, &environment));
            // The tracer takes an exit before `exec` for this error.
            errno as isize
        });
        // Sharing our memory saves copying its page tables.
        let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
        // SAFETY: we have one thread, which sleeps while the child uses our memory, on its own stack.
        let result = unsafe { clone(child, &mut stack, flags, Some(libc::SIGCHLD)) };
        self.stack = stack;
        result.map(drop).map_err(during("start a process"))
    }

    fn environment_for(&self, options: SpawnOptions, input: &[u8]) -> io::Result<Vec<CString>> {
        let mut environment = self.variables(input);
        if options.instrumented {
            let theirs = environment.iter().find(|(name, _)| name == "GLIBC_TUNABLES");
            let tunables = with_hidden_features(theirs.map_or(b"", |(_, value)| value.as_bytes()));
            set(&mut environment, "GLIBC_TUNABLES".as_ref(), OsString::from_vec(tunables));
        }
        if options.bind_now && !environment.iter().any(|(name, _)| name == "LD_BIND_NOW") {
            environment.push(("LD_BIND_NOW".into(), "1".into()));
        }
        let joined =
            environment.iter().map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='));
        c_strings(joined)
    }

    /// Runs in the new process, before `exec`.
    fn prepare(&self, options: SpawnOptions, stdin: &OwnedFd) -> nix::Result<()> {
        setsid()?;
        self.target.root.folder().map_or(Ok(()), chroot)?;
        chdir(&self.folder).or_else(|_| chdir("/"))?;
        dup2_stdin(stdin)?;
        // A limit of one byte is the only one that also stops a core that is piped to a program.
        setrlimit(Resource::RLIMIT_CORE, 1, 1)
            .or_else(|_| setrlimit(Resource::RLIMIT_CORE, 0, 0))?;
        if options.instrumented {
            // Some containers refuse this. Runs are then alike in all but their addresses.
            let _ = personality::get()
                .and_then(|old| personality::set(old | Persona::ADDR_NO_RANDOMIZE));
        }
        let default_action = [0u64; 4];
        for signal in 1..=MAX_SIGNAL {
            // SAFETY: the kernel reads one `sigaction`. The C library's wrapper refuses some signals.
            unsafe {
                libc::syscall(libc::SYS_rt_sigaction, signal, &default_action, 0usize, 8usize)
            };
        }
        SigSet::empty().thread_set_mask()?;
        // Without namespaces, nothing else ends it if the keeper is killed.
        prctl::set_pdeathsig(nix::sys::signal::SIGKILL)?;
        prctl::set_no_new_privs()?;
        if let Some(ruleset) = &self.ruleset {
            // SAFETY: takes no pointer.
            Errno::result(unsafe {
                libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0)
            })?;
        }
        ulimits::restore(&self.limits)?;
        let filter = match options {
            SpawnOptions { watched: false, .. } => &self.unwatched_filter,
            SpawnOptions { instrumented: true, .. } => &self.instrumented_filter,
            _ => &self.plain_filter,
        };
        if filter.is_empty() {
            return Ok(());
        }
        seccompiler::apply_filter(filter).map_err(|_| Errno::last())
    }
}

/// Whether inscio has every capability over the program, as root has in a user namespace of its own.
pub(super) fn is_privileged(has_namespaces: bool) -> bool {
    has_namespaces && nix::unistd::geteuid().is_root()
}

/// The user's `GLIBC_TUNABLES` with `HIDDEN_FEATURES` added. Of two settings of one tunable glibc
/// takes the last, so ours join the user's list of features if there is one.
fn with_hidden_features(tunables: &[u8]) -> Vec<u8> {
    let mut settings: Vec<_> =
        tunables.split(|&byte| byte == b':').filter(|it| !it.is_empty()).map(Vec::from).collect();
    match settings.iter_mut().rfind(|setting| setting.starts_with(FEATURES_TUNABLE)) {
        Some(list) if list.ends_with(b"=") || list.ends_with(b",") => list.extend(HIDDEN_FEATURES),
        Some(list) => list.extend([b",", HIDDEN_FEATURES].concat()),
        None => settings.push([FEATURES_TUNABLE, HIDDEN_FEATURES].concat()),
    }
    settings.join(&b':')
}

/// Arguments or variables for `exec`, each cut to the length that it takes.
fn c_strings(words: impl Iterator<Item = Vec<u8>>) -> io::Result<Vec<CString>> {
    let cut = |mut word: Vec<u8>| {
        word.truncate(MAX_ARGUMENT_LENGTH);
        Ok(CString::new(word)?)
    };
    words.map(cut).collect()
}

fn set(environment: &mut Vec<(OsString, OsString)>, name: &OsStr, value: OsString) {
    environment.retain(|(other, _)| other != name);
    environment.push((name.into(), value));
}

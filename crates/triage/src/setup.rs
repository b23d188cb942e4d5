//! All that it takes to run a campaign's program again.
//!
//! A campaign saves a [`Setup`] at every start, so that `findings`, `replay`, `minimize` and
//! `report` need no command line. The file and its format belong to `inscio_folder`.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use inscio_engine::{Choice, Limits, Scope, Source, Target};
use inscio_findings::Finding;
use inscio_folder::setup::{OsText, StoredModule, StoredScope, StoredSetup};
use inscio_folder::{Flush, Instance, Part};
use inscio_process::{Companion, Invocation, Launcher, Root};
use itertools::Itertools;
use sha2::{Digest, Sha256};

use crate::{Error, Result, Socket};

/// The words of `inscio call LIBRARY FUNCTION TAKES @@`.
const CALL_WORDS: usize = 6;

/// The variables of the user's environment that change how a program loads, allocates or parses.
/// One that ends in `_` stands for all that start so. No other is kept: it might be a secret.
const INHERITED: [&str; 15] = [
    "ASAN_OPTIONS",
    "GLIBC_TUNABLES",
    "GODEBUG",
    "GOMAXPROCS",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_NUMERIC",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "MALLOC_",
    "TZ",
    "UBSAN_OPTIONS",
];

/// How a campaign ran its program.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setup {
    /// The executable, as an absolute path.
    pub program: PathBuf,
    /// The command line as the user gave it, with `@@` in place.
    pub command: Vec<OsString>,
    /// Whether the command is `inscio call LIBRARY FUNCTION TAKES @@`.
    pub calls_library: bool,
    /// How the input reaches the program.
    pub source: Source,
    /// For network input, where it arrives.
    pub socket: Option<Socket>,
    /// The input file's extension.
    pub extension: Option<OsString>,
    /// The variables that `--env` gave, after those of the user's that matter.
    pub environment: Vec<(OsString, OsString)>,
    /// What the program may really change, as absolute paths.
    pub writable: Vec<PathBuf>,
    /// The working folder.
    pub folder: PathBuf,
    /// The part of the program that was fuzzed.
    pub scope: Scope,
    /// The executor that was asked for.
    pub executor: Choice,
    /// What a run could use before it was a hang or a memory hog.
    pub limits: Limits,
    /// The command that `--post-process` gave.
    pub post_process: Option<OsString>,
    /// The program and the modules that it was seen to load.
    pub modules: Vec<ModuleFile>,
    /// The path that `-f` gave.
    pub input_path: Option<OsString>,
    /// The files beside the input.
    pub companions: Vec<Companion>,
    /// Of several sockets, the name of the one that gets the input.
    pub chosen_socket: Option<OsString>,
    /// The folder that `--root` gave.
    pub root: Option<PathBuf>,
    /// Whether the program gets a display.
    pub needs_display: bool,
    /// If it is packed, the module with the code that it unpacks.
    pub unpacked: Option<PathBuf>,
    /// The words of `inscio fuzz` that hold for the next start too, such as `--dictionary=/words`.
    pub options: Vec<OsString>,
}

/// A program or a shared library as a campaign saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModuleFile {
    /// The file.
    pub path: PathBuf,
    /// Its hash, in hex.
    pub sha256: String,
}

impl ModuleFile {
    /// The name that frames know it by.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Whether the file is still there, with the same bytes.
    pub fn is_unchanged(&self) -> bool {
        sha256(&self.path).as_ref() == Some(&self.sha256)
    }
}

impl Setup {
    /// Describes how `target` runs from this process, with its folder and its environment.
    pub fn new(target: &Target, limits: Limits) -> Self {
        let is_given = |name: &OsStr| target.environment.iter().any(|(given, _)| given == name);
        let inherited =
            std::env::vars_os().filter(|(name, _)| is_inherited(name) && !is_given(name));
        let absolute = |path: &PathBuf| std::path::absolute(path).unwrap_or_else(|_| path.clone());
        let own_folder = || std::env::current_dir().unwrap_or_else(|_| "/".into());
        let calls_library = std::env::current_exe().is_ok_and(|own| own == target.program)
            && target.command.len() == CALL_WORDS
            && target.command[1] == "call";
        let mut setup = Self {
            program: target.program.clone(),
            command: target.command.clone(),
            calls_library,
            source: target.source,
            socket: None,
            extension: target.extension.clone(),
            environment: inherited.sorted().chain(target.environment.clone()).collect(),
            writable: target.writable.iter().map(absolute).collect(),
            folder: target.folder.as_ref().map_or_else(own_folder, PathBuf::from),
            scope: target.scope.clone(),
            executor: Choice::Auto,
            limits,
            post_process: None,
            modules: Vec::new(),
            input_path: target.input_path.clone(),
            companions: target.companions.clone(),
            chosen_socket: target.socket.clone(),
            root: target.root.folder().map(Into::into),
            needs_display: target.display_server.is_some(),
            unpacked: target.unpacked.as_ref().map(Into::into),
            options: Vec::new(),
        };
        if let Ok(program) = target.program.canonicalize() {
            setup.add_module(&program);
        }
        setup
    }

    /// Adds a file that the program has loaded, unless it is known or cannot be read.
    pub fn add_module(&mut self, path: &Path) {
        if self.modules.iter().all(|module| module.path != path)
            && let Some(sha256) = sha256(path)
        {
            self.modules.push(ModuleFile { path: path.into(), sha256 });
        }
    }

    /// The modules but for inscio's own: itself, which calls a library's function, and an unpacked copy.
    pub fn tested_modules(&self) -> impl Iterator<Item = &ModuleFile> {
        let is_ours = |path| {
            self.calls_library && path == &self.program || Some(path) == self.unpacked.as_ref()
        };
        self.modules.iter().filter(move |module| !is_ours(&module.path))
    }

    /// The program or the tested library, and then the modules on the stacks of `findings`.
    pub fn modules_of<'a>(
        &self,
        findings: impl IntoIterator<Item = &'a Finding>,
    ) -> Vec<&ModuleFile> {
        let frames = findings.into_iter().flat_map(|finding| &finding.frames);
        let names: HashSet<&str> = frames.map(|frame| &frame.module[..]).collect();
        let library = self.command.get(2).filter(|_| self.calls_library);
        let main = library.map_or(&*self.program, Path::new).canonicalize().ok();
        let is_main = |module: &ModuleFile| Some(&module.path) == main.as_ref();
        let needed =
            self.tested_modules().filter(|it| is_main(it) || names.contains(&it.name()[..]));
        needed.sorted_by_key(|module| !is_main(module)).collect()
    }

    /// The setup of the campaign in an output folder, or in one instance's folder within it.
    pub fn load(output: &Path) -> Result<Self> {
        let instance = Self::instance(output)?;
        Self::from_stored(instance.setup()?, &instance).map_err(|cause| Error::BadSetup {
            path: instance.path(Part::Setup),
            cause: cause.into(),
        })
    }

    /// The instance in `output` that holds the campaign's setup and queue.
    pub(crate) fn instance(output: &Path) -> Result<Instance> {
        let first = Instance::having(output, Part::Setup).into_iter().next();
        first.ok_or_else(|| Error::NoSetup(output.into()))
    }

    /// The folders in `output` that hold a campaign of inscio's, `default` first.
    pub fn instances(output: &Path) -> Vec<PathBuf> {
        Instance::having(output, Part::Setup).iter().map(|it| it.root().into()).collect()
    }

    /// Writes it in an instance's folder, such as `OUT/default`.
    pub fn save(&self, instance: &Path) -> Result<()> {
        let instance = Instance::at(instance);
        for Companion { name, bytes, .. } in &self.companions {
            let copy = instance.path(Part::Companions).join(name);
            copy.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(Error::writing(&copy))?;
            instance.write(&copy, bytes, Flush::Later)?;
        }
        Ok(instance.save_setup(&self.to_stored())?)
    }

    /// The program as the campaign ran it, checked. It starts in the campaign's working folder.
    pub fn target(&self) -> Result<Target> {
        let own = std::env::current_exe().ok().filter(|_| self.calls_library);
        let program = own.unwrap_or_else(|| self.program.clone());
        let arguments = self.command.iter().skip(1).cloned();
        let mut invocation = Invocation::default();
        invocation.command = std::iter::once(program.into()).chain(arguments).collect();
        invocation.source = Some(self.source);
        invocation.environment.clone_from(&self.environment);
        invocation.input_path = self.input_path.as_ref().map(Into::into);
        invocation.root = self.file_system()?;
        let mut target = Target::of(invocation).map_err(Error::Program)?;
        target.command.clone_from(&self.command);
        target.extension.clone_from(&self.extension);
        target.companions.clone_from(&self.companions);
        target.socket.clone_from(&self.chosen_socket);
        target.writable.clone_from(&self.writable);
        target.folder =
            target.root.outside(&self.folder).is_dir().then(|| self.folder.clone().into());
        target.scope = self.scope.clone();
        if self.needs_display {
            target.provide_display()?;
        }
        if self.unpacked.as_ref().is_some_and(|copy| !target.use_unpacked(copy)) {
            let process = Launcher::new(&target)?.stop_at_input(&[])?;
            target.unpack(&process)?;
        }
        Ok(target)
    }

    /// The program's file system.
    pub(crate) fn file_system(&self) -> Result<Root> {
        let open = |folder: &PathBuf| Root::new(folder).map_err(Error::reading(folder));
        Ok(self.root.as_ref().map(open).transpose()?.unwrap_or_default())
    }

    /// The limits of a run of the unmodified program, which leave room for a busy machine.
    pub fn patient_limits(&self) -> Limits {
        self.limits.patient()
    }

    fn to_stored(&self) -> StoredSetup {
        let variable =
            |(name, value): &(OsString, OsString)| (OsText::new(name), OsText::new(value));
        let module = |ModuleFile { path, sha256 }| StoredModule { path: OsText::new(path), sha256 };
        let Scope { included, excluded, snapshot_at, exit_at, .. } = self.scope.clone();
        StoredSetup {
            program: OsText::new(&self.program),
            command: self.command.iter().map(OsText::new).collect(),
            calls_library: self.calls_library,
            source: self.source.as_ref().into(),
            socket: self.socket.clone().map(|socket| socket.stored),
            extension: self.extension.as_ref().map(OsText::new),
            environment: self.environment.iter().map(variable).collect(),
            writable: self.writable.iter().map(OsText::new).collect(),
            folder: OsText::new(&self.folder),
            scope: StoredScope { included, excluded, snapshot_at, exit_at },
            executor: self.executor.as_ref().into(),
            milliseconds: self.limits.time.as_millis().try_into().unwrap_or(u32::MAX),
            fuel: self.limits.fuel,
            memory: self.limits.memory,
            post_process: self.post_process.as_ref().map(OsText::new),
            modules: self.modules.iter().cloned().map(module).collect(),
            input_path: self.input_path.as_ref().map(OsText::new),
            companions: self.companions.iter().map(|it| OsText::new(&it.name)).collect(),
            chosen_socket: self.chosen_socket.as_ref().map(OsText::new),
            root: self.root.as_ref().map(OsText::new),
            needs_display: self.needs_display,
            unpacked: self.unpacked.as_ref().map(OsText::new),
            options: self.options.iter().map(OsText::new).collect(),
        }
    }

    fn from_stored(stored: StoredSetup, instance: &Instance) -> Result<Self, &'static str> {
        if stored.command.is_empty() || stored.calls_library && stored.command.len() != CALL_WORDS {
            return Err("its command is incomplete");
        }
        let variable = |(name, value): (OsText, OsText)| (name.into_os(), value.into_os());
        let module = |StoredModule { path, sha256 }| ModuleFile { path: path.into_os(), sha256 };
        let companion = |name: OsText| {
            let name: PathBuf = name.into_os();
            let original = instance.path(Part::Companions).join(&name);
            Companion::read(name, &original).map_err(|_| "a file in companions/ cannot be read")
        };
        let time = Duration::from_millis(stored.milliseconds.into());
        let mut scope = Scope::default();
        (scope.included, scope.excluded) = (stored.scope.included, stored.scope.excluded);
        (scope.snapshot_at, scope.exit_at) = (stored.scope.snapshot_at, stored.scope.exit_at);
        Ok(Self {
            program: stored.program.into_os(),
            command: stored.command.into_iter().map(OsText::into_os).collect(),
            calls_library: stored.calls_library,
            source: stored.source.parse().map_err(|_| "its source is unknown")?,
            socket: stored.socket.map(|stored| Socket { stored }),
            extension: stored.extension.map(OsText::into_os),
            environment: stored.environment.into_iter().map(variable).collect(),
            writable: stored.writable.into_iter().map(OsText::into_os).collect(),
            folder: stored.folder.into_os(),
            scope,
            executor: stored.executor.parse().map_err(|_| "its executor is unknown")?,
            limits: Limits { time, fuel: stored.fuel, memory: stored.memory },
            post_process: stored.post_process.map(OsText::into_os),
            modules: stored.modules.into_iter().map(module).collect(),
            input_path: stored.input_path.map(OsText::into_os),
            companions: stored.companions.into_iter().map(companion).try_collect()?,
            chosen_socket: stored.chosen_socket.map(OsText::into_os),
            root: stored.root.map(OsText::into_os),
            needs_display: stored.needs_display,
            unpacked: stored.unpacked.map(OsText::into_os),
            options: stored.options.into_iter().map(OsText::into_os).collect(),
        })
    }
}

fn is_inherited(name: &OsStr) -> bool {
    INHERITED.iter().any(|known| {
        name == *known || known.ends_with('_') && name.as_bytes().starts_with(known.as_bytes())
    })
}

/// A regular file's SHA-256 hash, as `sha256sum` prints it.
fn sha256(path: &Path) -> Option<String> {
    if !path.is_file() {
        return None;
    }
    let mut hasher = Sha256::new();
    std::io::copy(&mut File::open(path).ok()?, &mut hasher).ok()?;
    Some(format!("{:x}", hasher.finalize()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setup_comes_back_as_it_was_saved_whatever_its_bytes() {
        let odd = OsStr::from_bytes(b"\xff\n").to_owned();
        let mut target = Target::new(vec!["cat".into(), odd.clone(), "@@".into()], None).unwrap();
        target.environment.push(("A".into(), odd.clone()));
        target.scope.included.push("libz".into());
        let mut setup = Setup::new(&target, Limits::default());
        setup.options.push(odd.clone());
        (setup.executor, setup.post_process) = (Choice::Debugger, Some(odd));

        let output = tempfile::tempdir().unwrap();
        setup.save(output.path()).unwrap();
        let loaded = Setup::load(output.path()).unwrap();
        assert_eq!(loaded, setup);
        assert!(loaded.modules[0].is_unchanged());
        let again = loaded.target().unwrap();
        assert_eq!((again.command, again.scope), (target.command, target.scope));
    }
}

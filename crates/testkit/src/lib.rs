//! What inscio's tests share: compiling the small programs that they run, finding tools, running
//! commands, seeds, waiting for a condition, and an S3 server.

mod ran;
mod seeds;
mod wait;
mod weed;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub use ran::Ran;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};
pub use seeds::{first_seed, seeds};
use tempfile::TempDir;
pub use wait::{wait_for, wait_until};
pub use weed::Weed;

/// A compiled program in a folder of its own, which is removed with it.
pub struct Program {
    folder: TempDir,
    path: PathBuf,
}

impl Program {
    /// Compiles a C, C++ or assembly file with `-O2` and then `flags`.
    pub fn compile(source: impl AsRef<Path>, flags: &[&str]) -> Self {
        Self::compile_with(["cc", "c++"], "", source.as_ref(), flags)
    }

    /// The same for 64-bit Windows. Without MinGW or Wine, the calling test is skipped.
    pub fn for_windows(source: impl AsRef<Path>, flags: &[&str]) -> Option<Self> {
        Self::with_mingw("x86_64", source.as_ref(), flags)
    }

    /// Builds it for 64-bit and then for 32-bit Windows, unless that has to be skipped.
    pub fn for_each_windows(source: impl AsRef<Path>, flags: &[&str]) -> Vec<Self> {
        let has_wine32 = Path::new("/usr/lib/wine/wine").is_file();
        if !has_wine32 {
            skip("`wine32` is not installed");
        }
        let processors = ["x86_64"].into_iter().chain(has_wine32.then_some("i686"));
        processors.filter_map(|it| Self::with_mingw(it, source.as_ref(), flags)).collect()
    }

    fn with_mingw(processor: &str, source: &Path, flags: &[&str]) -> Option<Self> {
        let [c, cpp] = ["gcc", "g++"].map(|it| format!("{processor}-w64-mingw32-{it}"));
        tool("wine").and_then(|_| tool(if is_cpp(source) { &cpp } else { &c }))?;
        let extension = if flags.contains(&"-shared") { "dll" } else { "exe" };
        Some(Self::compile_with([&c, &cpp], extension, source, flags))
    }

    /// The same for 32-bit Linux. Without its C library, the calling test is skipped.
    pub fn for_32_bit(source: impl AsRef<Path>, flags: &[&str]) -> Option<Self> {
        let answer =
            Command::new("cc").args(["-m32", "-print-file-name=libgcc.a"]).output().ok()?;
        if !String::from_utf8_lossy(&answer.stdout).contains("/32/") {
            skip("`cc -m32` has no libraries");
            return None;
        }
        Some(Self::compile(source, &[&["-m32"], flags].concat()))
    }

    /// Builds it for 64-bit Linux and then, unless that has to be skipped, for 32-bit Linux.
    pub fn for_each_width(source: impl AsRef<Path>, flags: &[&str]) -> Vec<Self> {
        let source = source.as_ref();
        [Self::compile(source, flags)].into_iter().chain(Self::for_32_bit(source, flags)).collect()
    }

    /// Whether it is a 32-bit ELF file.
    pub fn is_32_bit(&self) -> bool {
        std::fs::read(self.path()).is_ok_and(|bytes| bytes.starts_with(b"\x7fELF\x01"))
    }

    fn compile_with(compilers: [&str; 2], extension: &str, source: &Path, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let path = folder.path().join(source.file_name().expect("a source file's name"));
        let (path, compiler) =
            (path.with_extension(extension), compilers[usize::from(is_cpp(source))]);
        let output = Command::new(compiler)
            .arg("-O2")
            .arg(source)
            .args(flags)
            .arg("-o")
            .arg(&path)
            .output()
            .unwrap_or_else(|error| panic!("the tests need `{compiler}`: {error}"));
        let complaints = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{} does not compile:\n{complaints}", source.display());
        Self { folder, path }
    }

    /// The executable.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder that holds it, for a test's other files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A command that runs `tool` in that folder, with no input and a cache of its own.
    pub fn beside(&self, tool: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(tool);
        command.current_dir(self.folder()).stdin(Stdio::null());
        // Wine's prefix is too large to make for each test.
        if self.path.extension().is_none() {
            command.env("XDG_CACHE_HOME", self.folder().join("cache"));
        }
        command
    }
}

fn is_cpp(source: &Path) -> bool {
    source.extension().is_some_and(|extension| extension == "cpp")
}

/// Compiles `tests/programs/NAME` of the calling crate: `program!("crash.c", "-static")`, or
/// `program!(for_windows: "crash.c")`.
#[macro_export]
macro_rules! program {
    ($way:ident: $name:expr $(, $flag:expr)* $(,)?) => {
        $crate::Program::$way(
            ::std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join($name),
            &[$($flag),*],
        )
    };
    ($name:expr $(, $flag:expr)* $(,)?) => { $crate::program!(compile: $name $(, $flag)*) };
}

/// Finds `tool` on `PATH`; without it the calling test returns early, see [`skip`].
pub fn tool(tool: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&folders).map(|f| f.join(tool)).find(|path| path.is_file());
    if found.is_none() {
        skip(&format!("`{tool}` is not installed"));
    }
    found
}

/// Refuses namespaces to the calling thread and all that it starts, as a container's filter does.
pub fn refuse_namespaces() {
    let (rules, refuse) = (BTreeMap::from([(libc::SYS_unshare, vec![])]), SeccompAction::Errno(1));
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, TargetArch::x86_64);
    let mut program = filter.and_then(BpfProgram::try_from).expect("a filter");
    // It would kill a 32-bit program at its first call.
    let kills = program.iter_mut().filter(|step| step.k == libc::SECCOMP_RET_KILL_PROCESS);
    kills.for_each(|step| step.k = libc::SECCOMP_RET_ALLOW);
    seccompiler::apply_filter(&program).expect("seccomp");
}

/// Says that the calling test is skipped, or fails it where `INSCIO_SKIP_NOTHING` is set.
pub fn skip(reason: &str) {
    use std::io::Write;

    assert!(std::env::var_os("INSCIO_SKIP_NOTHING").is_none(), "this test cannot run: {reason}");
    let thread = std::thread::current();
    // Written to the stream itself, since the test harness hides what `eprintln!` prints.
    let _ = writeln!(std::io::stderr(), "skipped {}: {reason}", thread.name().unwrap_or("a test"));
}

//! Which build of a program has the findings, in the terms that its maintainers use.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use bstr::ByteSlice;
use etc_os_release::OsRelease;
use inscio_binary::BuildId;
use inscio_findings::Finding;
use inscio_process::Root;
use serde::Serialize;

use crate::{ModuleFile, Setup};

/// The program, and the modules on the stacks of some findings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Build {
    /// The system that the program runs in, as that names itself now.
    pub distribution: Option<String>,
    /// The program or the tested library comes first.
    pub modules: Vec<ModuleBuild>,
}

/// One file of a [`Build`]. Of one that has changed since the campaign, only the hash is known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ModuleBuild {
    /// The name that frames know it by.
    pub module: String,
    /// Its hash, in hex.
    pub sha256: String,
    /// What its linker has named it by.
    pub build_id: Option<String>,
    /// The installed package that has brought this very file.
    pub package: Option<String>,
    /// That package's version.
    pub version: Option<String>,
}

impl ModuleBuild {
    /// All that is known of it but its name, in words.
    pub fn describe(&self) -> String {
        let package = self.package.as_ref().zip(self.version.as_ref());
        let package = package.map(|(name, version)| format!("package {name} {version}, "));
        let id = self.build_id.as_ref().map(|id| format!("build id {id}, "));
        format!("{}{}SHA-256 {}", package.unwrap_or_default(), id.unwrap_or_default(), self.sha256)
    }
}

impl Build {
    /// Asks the system's package manager about the modules of `setup` that matter for `findings`.
    pub fn of<'a>(setup: &Setup, findings: impl IntoIterator<Item = &'a Finding>) -> Self {
        let root = setup.file_system().unwrap_or_default();
        let describe = |file: &ModuleFile| {
            let path = Some(&file.path).filter(|_| file.is_unchanged());
            let inside = path.and_then(|path| root.inside(path));
            let package = inside.and_then(|it| of_dpkg(&root, &it).or_else(|| of_rpm(&root, &it)));
            let (package, version) = package.unzip();
            let build_id = path.and_then(|path| BuildId::of(path)).map(|id| id.to_string());
            ModuleBuild {
                module: file.name(),
                sha256: file.sha256.clone(),
                build_id,
                package,
                version,
            }
        };
        let modules = setup.modules_of(findings).into_iter().map(describe).collect();
        Self { distribution: distribution(&root), modules }
    }

    /// The part of it that matters for one of those findings.
    pub fn part_for(&self, finding: &Finding) -> Self {
        let is_on_stack =
            |it: &&ModuleBuild| finding.frames.iter().any(|at| at.module == it.module);
        let (main, others) = (self.modules.first(), self.modules.iter().skip(1));
        let modules = main.into_iter().chain(others.filter(is_on_stack)).cloned().collect();
        Self { distribution: self.distribution.clone(), modules }
    }
}

fn distribution(root: &Root) -> Option<String> {
    const MAX_BYTES: u64 = 1 << 16;
    let paths = ["/etc/os-release", "/usr/lib/os-release"];
    let path = paths.iter().find_map(|path| root.resolve(path.as_ref()).ok())?;
    let text = inscio_folder::read_regular(&path, MAX_BYTES).ok()?;
    let release: OsRelease = text.to_str_lossy().parse().ok()?;
    release.get_value("PRETTY_NAME").map(Into::into)
}

/// Whether `program` succeeds on the packages in `root`, and what it prints.
fn ask(program: &str, root: &Root, arguments: &[&OsStr]) -> Option<(bool, Vec<u8>)> {
    let mut command = Command::new(program);
    command.args(root.folder().iter().flat_map(|folder| ["--root".as_ref(), folder.as_os_str()]));
    let output = command.args(arguments).env("LC_ALL", "C").stdin(Stdio::null()).output().ok()?;
    Some((output.status.success(), output.stdout))
}

fn answer(program: &str, root: &Root, arguments: &[&OsStr]) -> Option<String> {
    let (has_succeeded, text) = ask(program, root, arguments)?;
    has_succeeded.then(|| text.to_str_lossy().into())
}

/// Whether the package manager's check, which lists the files that differ, leaves out `path`.
fn is_as_installed(check: Option<(bool, Vec<u8>)>, path: &Path) -> bool {
    let ending = [b" ", path.as_os_str().as_bytes()].concat();
    check.is_some_and(|(_, text)| !text.lines().any(|line| line.ends_with(&ending)))
}

/// The name and the version of the Debian package that has `path`.
fn of_dpkg(root: &Root, path: &Path) -> Option<(String, String)> {
    // Where /lib is a link to /usr/lib, a package may know its file by either name.
    let unmerged = path.strip_prefix("/usr").map(|rest| Path::new("/").join(rest));
    let is_same = |other: &PathBuf| root.resolve(other).ok() == root.resolve(path).ok();
    [path.into()].into_iter().chain(unmerged.ok().filter(is_same)).find_map(|path| {
        // The path is taken for a pattern, so there may be lines on other files.
        let owners = answer("dpkg-query", root, &["--search".as_ref(), path.as_ref()])?;
        let ending = format!(": {}", path.display());
        let mut owners = owners.lines().filter_map(|line| line.strip_suffix(&ending));
        let owner = OsStr::new(owners.find(|owner| !owner.contains(' '))?);
        let format = "--showformat=${Package} ${Version}".as_ref();
        let package =
            answer("dpkg-query", root, &["--show".as_ref(), format, "--".as_ref(), owner])?;
        let check = ask("dpkg", root, &["--verify".as_ref(), "--".as_ref(), owner]);
        split(&package).filter(|_| is_as_installed(check, &path))
    })
}

fn of_rpm(root: &Root, path: &Path) -> Option<(String, String)> {
    let format = "--queryformat=%{NAME} %{VERSION}-%{RELEASE}\n".as_ref();
    let package =
        answer("rpm", root, &["--query".as_ref(), format, "--file".as_ref(), path.as_ref()])?;
    let words = ["--verify", "--noscripts", "--nodeps", "--file"].map(OsStr::new);
    let check = ask("rpm", root, &[&words[..], &[path.as_ref()]].concat());
    split(&package).filter(|_| is_as_installed(check, path))
}

fn split(package: &str) -> Option<(String, String)> {
    let (name, version) = package.lines().next()?.split_once(' ')?;
    Some((name.into(), version.into()))
}

//! A folder that reproduces one finding with no inscio.

mod harness;
mod script;

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use inscio_engine::Source;
use inscio_findings::Finding;
use inscio_folder::{Flush, Instance, Part};
use inscio_process::CALLER;

use crate::reproduce::input_name;
use crate::{Error, ModuleFile, Result, Setup};

const SCRIPT: &str = "reproduce.sh";
const HASHES: &str = "modules.sha256";
const INPUT: &str = "input";
/// The folder with the input's companions.
const COMPANIONS: &str = "beside";

/// A finding's input, a script that gives it to the program, and the hashes of the modules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reproducer {
    folder: PathBuf,
}

impl Reproducer {
    /// The reproducer of `finding` in an output folder, if it has one.
    pub fn find(output: &Path, finding: &Finding) -> Option<Self> {
        let instances = Instance::having(output, Part::Reproducers);
        let mut all = instances.iter().filter_map(|instance| Self::at(instance, finding));
        all.find(|reproducer| reproducer.script().is_file())
    }

    /// Writes one in an instance's folder, unless the finding has no input. One that is there keeps
    /// its command and hashes, and gets the finding's present input.
    pub fn write(setup: &Setup, finding: &Finding, instance: &Path) -> Result<Option<Self>> {
        let instance = &Instance::at(instance);
        let input = finding.input.as_ref().and_then(|path| fs::read(path).ok());
        let Some((reproducer, input)) = Self::at(instance, finding).zip(input) else {
            return Ok(None);
        };
        if let Some(path) = reproducer.input().filter(|_| reproducer.is_whole()) {
            if !fs::read(&path).is_ok_and(|old| old == input) {
                instance.write(&path, &input, Flush::Later)?;
            }
            return Ok(Some(reproducer));
        }
        let name = input_name(setup.extension.as_deref());
        let script = script::text(setup, finding, &name);
        let mut contents: Vec<(PathBuf, Vec<u8>)> = vec![
            (name.into(), input),
            (HASHES.into(), hashes(setup)),
            (SCRIPT.into(), script.into()),
            ("shield.sh".into(), include_str!("shield.sh").into()),
        ];
        let caller = setup.target().ok().and_then(|target| target.dll_call()?.program().ok());
        let tools = [
            (
                "peer.py",
                (setup.source == Source::Network).then_some(include_str!("peer.py").into()),
            ),
            (
                "typist.py",
                (setup.source == Source::Terminal).then_some(include_str!("typist.py").into()),
            ),
            ("within.sh", setup.root.as_ref().map(|_| include_str!("within.sh").into())),
            ("call.c", harness::text(setup).filter(|_| caller.is_none())),
        ];
        contents.extend(caller.map(|bytes| (CALLER.into(), bytes)));
        contents.extend(
            tools
                .into_iter()
                .filter_map(|(name, text)| Some((name.into(), String::into_bytes(text?)))),
        );
        for companion in &setup.companions {
            contents.push((Path::new(COMPANIONS).join(&companion.name), companion.bytes.to_vec()));
        }
        reproducer.create(instance, &contents).map_err(Error::writing(&reproducer.folder))?;
        Ok(Some(reproducer))
    }

    /// The folder, which is all that a vendor needs.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The bash script that runs the program.
    pub fn script(&self) -> PathBuf {
        self.folder.join(SCRIPT)
    }

    /// The modules' hashes, as `sha256sum --check` reads them.
    pub fn hashes(&self) -> PathBuf {
        self.folder.join(HASHES)
    }

    /// Whether it has an input, and a script and hashes that are text. The user may have edited those.
    pub fn is_whole(&self) -> bool {
        let is_text = |path| fs::read(path).is_ok_and(|it| it.ends_with(b"\n") && !it.contains(&0));
        self.input().is_some() && is_text(self.script()) && is_text(self.hashes())
    }

    /// Its copy of the input.
    pub fn input(&self) -> Option<PathBuf> {
        let mut entries = fs::read_dir(&self.folder).ok()?.flatten();
        let is_input = |name: &OsStr| name.as_bytes().starts_with(INPUT.as_bytes());
        entries.find(|entry| is_input(&entry.file_name())).map(|entry| entry.path())
    }

    fn at(instance: &Instance, finding: &Finding) -> Option<Self> {
        let is_name = !finding.id.is_empty() && finding.id.bytes().all(|b| b.is_ascii_hexdigit());
        is_name.then(|| Self { folder: instance.path(Part::Reproducers).join(&finding.id) })
    }

    fn create(&self, instance: &Instance, contents: &[(PathBuf, Vec<u8>)]) -> std::io::Result<()> {
        let draft = inscio_folder::draft_folder(instance.root())?;
        for (name, bytes) in contents {
            fs::write(with_folders(draft.path().join(name))?, bytes)?;
        }
        fs::set_permissions(draft.path().join(SCRIPT), Permissions::from_mode(0o755))?;
        fs::create_dir_all(instance.path(Part::Reproducers))?;
        if self.folder.is_dir() {
            // The user has taken files out of it, and may have put others in.
            let put =
                |name| fs::rename(draft.path().join(name), with_folders(self.folder.join(name))?);
            return contents.iter().try_for_each(|(name, _)| put(name));
        }
        fs::rename(draft.path(), &self.folder)
    }
}

/// `path`, once the folders on the way to it exist.
fn with_folders(path: PathBuf) -> std::io::Result<PathBuf> {
    path.parent().map_or(Ok(()), fs::create_dir_all).map(|()| path)
}

/// The modules' hashes in the format of `sha256sum`, where a leading backslash announces escapes.
fn hashes(setup: &Setup) -> Vec<u8> {
    let mut text = Vec::new();
    for ModuleFile { path, sha256 } in setup.tested_modules() {
        let path = path.as_os_str().as_bytes();
        let spelled = path.replace("\\", r"\\").replace("\n", r"\n");
        text.extend((spelled != path).then_some(b'\\'));
        text.extend([sha256.as_bytes(), b"  ", &spelled, b"\n"].concat());
    }
    text
}

//! Windows programs run under Wine, in a prefix that is inscio's own.
//!
//! To the rest of inscio such a program is a Linux process with PE modules in it. What differs is
//! kept here: finding Wine, making its prefix, running its server inside the containment, and
//! recognising the PE files that it has mapped.

mod caller;
mod desktop;
mod image;
mod prefix;
pub(crate) mod server;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use inscio_address::Width;
use serde::{Deserialize, Serialize};

use crate::error::ProgramProblem;
use crate::{Root, Source, Target, path_search};
pub use caller::{CALLER, DllCall};
pub use image::image_at;
pub(crate) use image::{check, entry_point, module_at};

/// Debian and Ubuntu keep the loaders here, and put a script on `PATH`.
const DEBIAN_LOADERS: &str = "/usr/lib/wine";

/// What would open a dialog, download a runtime, or write menu entries.
const DISABLED: &str = "winedbg.exe,winemenubuilder.exe,explorer.exe,mscoree,mshtml=d";
/// The services would be five more processes to start, and a console program needs none.
const SERVICES: &str = "services.exe=d";

/// The calls with which Wine looks for a file, before it asks its server to open that.
const LOOKUPS: [i64; 4] = [libc::SYS_newfstatat, libc::SYS_stat, libc::SYS_lstat, libc::SYS_statx];

/// The only calls that can be the first use of `target`'s input, if that can be said. Wine makes
/// thousands of others as it starts, for which a run then need not stop.
pub(crate) fn first_uses(target: &Target) -> Option<[i64; 4]> {
    target.platform.wine().filter(|_| target.source == Source::File).map(|_| LOOKUPS)
}

/// A Wine installation, and the prefix that inscio keeps for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wine {
    loader: OsString,
    server: OsString,
    prefix: OsString,
    /// Whether it is for 32-bit programs, which have a loader and a prefix of their own.
    #[serde(default)]
    is_32_bit: bool,
    /// Whether the prefix is still being made.
    is_draft: bool,
}

impl Wine {
    /// The Wine that `WINELOADER` names, or else the one on `PATH`, for programs of this `width`.
    pub(crate) fn find(width: Width) -> Result<Self, ProgramProblem> {
        let is_32_bit = width == Width::Bits32;
        let (name, kind, advice) = match is_32_bit {
            false => (
                "wine64",
                "",
                "Install it, as with `apt install wine wine64`, or set WINELOADER to its wine64",
            ),
            true => (
                "wine",
                "32-bit ",
                "Install it, as with `dpkg --add-architecture i386; apt update; apt install wine wine32 wine64`",
            ),
        };
        let missing =
            |what: &str| (format!("is a {kind}Windows program, and {kind}{what}"), advice);
        let on_path = |name: &str| path_search::search(name.as_ref(), &Root::default()).ok();
        let named = std::env::var_os("WINELOADER").map(PathBuf::from);
        // Both loaders of one Wine lie side by side.
        let named = named.map(|it| {
            if is_32_bit && it.ends_with("wine64") { it.with_file_name(name) } else { it }
        });
        let loader = named.or_else(|| {
            let found = on_path(name).or_else(|| on_path("wine"))?;
            let is_script = found == Path::new("/usr/bin/wine")
                && Path::new(DEBIAN_LOADERS).join("wineserver").is_file();
            Some(if is_script { Path::new(DEBIAN_LOADERS).join(name) } else { found })
                .filter(|it| it.is_file())
        });
        if is_32_bit && loader.as_deref().is_some_and(is_64_bit) {
            let problem = "is a 32-bit Windows program, and this Wine would run it in a 64-bit process, which inscio cannot follow";
            return Err((
                problem.into(),
                "Set WINELOADER to the loader of a Wine with 32-bit Linux libraries, such as Debian's wine32",
            ));
        }
        let loader = loader.and_then(|loader| std::path::absolute(loader).ok());
        let loader = loader.ok_or_else(|| missing("Wine is not installed"))?;
        let beside = Some(loader.with_file_name("wineserver")).filter(|path| path.is_file());
        let server = std::env::var_os("WINESERVER").map(PathBuf::from).or(beside);
        let server = server.or_else(|| on_path("wineserver"));
        let answer = Command::new(&loader).arg("--version").stdin(Stdio::null()).output();
        let version = answer.ok().filter(|answer| answer.status.success());
        let (Some(server), Some(version)) = (server, version) else {
            return Err(missing(&format!("Wine does not run from {}", loader.display())));
        };
        let prefix = prefix::path_for(&version.stdout, width).ok_or_else(|| {
            let advice = "Set HOME or XDG_CACHE_HOME to a folder that you may write to";
            ("is a Windows program, and there is no cache folder for Wine's files".into(), advice)
        })?;
        let [loader, server, prefix] = [loader, server, prefix].map(PathBuf::into_os_string);
        Ok(Self { loader, server, prefix, is_32_bit, is_draft: false })
    }

    /// The program that loads a Windows program.
    pub fn loader(&self) -> &Path {
        self.loader.as_ref()
    }

    /// The folder with Wine's registry and its drive C. The first launcher makes it.
    pub fn prefix(&self) -> &Path {
        self.prefix.as_ref()
    }

    /// Puts Wine's settings in `environment`. Of the user's, only overrides of libraries stay.
    pub(crate) fn set_variables(&self, environment: &mut Vec<(OsString, OsString)>) {
        const OVERRIDES: &str = "WINEDLLOVERRIDES";
        let mut overrides = OsString::from(DISABLED);
        let theirs = environment.iter().find(|(name, _)| name == OVERRIDES).map(|(_, it)| &**it);
        for more in [SERVICES, desktop::OWN_USER32]
            .into_iter()
            .filter(|_| !self.is_draft)
            .map(OsStr::new)
            .chain(theirs)
        {
            overrides.extend([";".as_ref(), more]);
        }
        environment.retain(|(name, _)| {
            !name.as_bytes().starts_with(b"WINE") && name != "DISPLAY" && name != "WAYLAND_DISPLAY"
        });
        let ours = [
            (OVERRIDES, overrides),
            ("WINEPREFIX", self.prefix.clone()),
            ("WINESERVER", self.server.clone()),
            ("WINEDEBUG", "-all".into()),
        ];
        environment.extend(ours.map(|(name, value)| (name.into(), value)));
        environment.extend(self.is_32_bit.then(|| ("WINEARCH".into(), "win32".into())));
    }

    /// What a Windows program calls the absolute `path`.
    pub fn path_within(path: &Path) -> OsString {
        let turned = path.as_os_str().as_bytes().iter().map(|&b| if b == b'/' { b'\\' } else { b });
        OsString::from_vec(b"Z:".iter().copied().chain(turned).collect())
    }
}

fn is_64_bit(program: &Path) -> bool {
    let data = std::fs::File::open(program).map(object::ReadCache::new);
    data.is_ok_and(|data| object::FileKind::parse(&data) == Ok(object::FileKind::Elf64))
}

//! The functions that the user means by `--function` and `--changed-since`.

use std::path::{Path, PathBuf};

use inscio_address::{FileAddress, Module, ModuleMap};
use inscio_binary::Binary;
use inscio_engine::Target;

use crate::shared::Shared;
use crate::{Error, Event, Result};

/// A function to aim at.
pub(super) struct Chosen {
    pub module: PathBuf,
    pub address: FileAddress,
    pub label: String,
    /// The starts of its blocks that matter.
    pub goals: Vec<FileAddress>,
    /// Whether `--function` names it.
    pub is_named: bool,
}

/// All that the options name, among the `modules` that the samples load.
pub(super) fn all(shared: &Shared, modules: &ModuleMap) -> Result<Vec<Chosen>> {
    let (options, mut chosen) = (&shared.options, Vec::<Chosen>::new());
    for wanted in options.named_functions() {
        chosen.push(named(&options.target, modules, wanted)?);
    }
    for old in &options.changed_since {
        let new = Binary::open(later_build(old, &options.target, modules)?)?;
        let old = Binary::open(old)?;
        let differences = new.changes_since(&old)?;
        new.doubt_about(&differences).into_iter().for_each(|it| shared.tell(Event::Warning(it)));
        let before = chosen.len();
        chosen.extend(differences.iter().filter_map(|it| {
            let (module, address, goals) =
                (new.path().into(), it.new?.address, it.new_blocks.clone());
            Some(Chosen { module, address, label: it.label(), goals, is_named: false })
        }));
        let (old, new) = (old.path().display(), new.path().display());
        shared.tell(match chosen.len() - before {
            0 => Event::Warning(format!("no function of {new} is new or changed since {old}")),
            count => Event::Note(format!(
                "aiming at what {new} has changed or added since {old}: {count} of its functions"
            )),
        });
    }
    chosen.sort_by(|a, b| (&a.module, a.address).cmp(&(&b.module, b.address)));
    chosen.dedup_by(|later, kept| (&later.module, later.address) == (&kept.module, kept.address));
    Ok(chosen)
}

/// The function that is `wanted`: in the program, or else in one of its libraries.
fn named(target: &Target, modules: &ModuleMap, wanted: &str) -> Result<Chosen> {
    let look_in = |path: &PathBuf| {
        let binary = Binary::open(path)?;
        let function = binary.find(wanted)?;
        let (label, goals) =
            (function.label().into(), function.blocks().map(|it| it.start).collect());
        Ok(Chosen { module: path.clone(), address: function.address, label, goals, is_named: true })
    };
    look_in(&target.main_module()).or_else(|error| {
        // An address would be found in whichever library is large enough.
        let is_address = wanted.starts_with("0x") || wanted.starts_with("sub_");
        let mut libraries: Vec<_> = modules.iter().filter(|_| !is_address).collect();
        libraries.sort_by_key(|module| module.is_runtime());
        libraries.iter().find_map(|module| look_in(&module.path).ok()).ok_or(error)
    })
}

/// The module of which `old` is an earlier build: the program, unless `old` is named as a library is.
fn later_build(old: &Path, target: &Target, modules: &ModuleMap) -> Result<PathBuf> {
    let name = old.file_name().unwrap_or_default().to_string_lossy();
    let Some(stem) = library_stem(&name) else { return Ok(target.main_module()) };
    let libraries = || modules.iter().filter(|module| library_stem(&module.name).is_some());
    // Either name may have more behind its stem, such as a version or "-old".
    let shared_length = |module: &&Module| {
        let own = library_stem(&module.name).unwrap_or_default();
        let is_akin = own.starts_with(&stem) || stem.starts_with(&own);
        // Many a name starts with "libc" or "libm".
        let fits = own == stem || is_akin && !module.is_runtime();
        fits.then(|| (own == stem, own.len().min(stem.len())))
    };
    let namesake = libraries().filter(|it| shared_length(it).is_some()).max_by_key(shared_length);
    let own = Vec::from_iter(libraries().filter(|module| !module.is_runtime()));
    match (namesake, &own[..]) {
        (Some(module), _) | (None, &[module]) => Ok(module.path.clone()),
        _ => Err(Error::NoLaterBuild {
            old: old.into(),
            loaded: Vec::from_iter(libraries().map(|module| &module.name[..])).join(", "),
        }),
    }
}

/// What stands before `.so` or `.dll` in a file's `name`.
fn library_stem(name: &str) -> Option<String> {
    let name = name.to_lowercase() + ".";
    [".so.", ".dll."].iter().find_map(|ending| Some(name.split_once(ending)?.0.into()))
}

//! The options that narrow down which part of a program is fuzzed.

use anyhow::{Context, bail, ensure};
use inscio_address::{FileAddress, Location, Module};
use inscio_binary::Binary;
use inscio_process::{Launcher, Scope, Target};

/// Modules to cover, and where runs start and end.
#[derive(clap::Args)]
#[group(id = "scope")]
pub struct Options {
    /// Of the libraries, cover only those named like this; with a minus sign, leave this one out
    #[arg(long = "module", value_name = "[-]NAME", allow_hyphen_values = true)]
    modules: Vec<String>,

    /// Take the snapshot here, at a function or address, or MODULE+ either; the input must be unread
    #[arg(long, value_name = "PLACE")]
    snapshot_at: Option<String>,

    /// End each run here
    #[arg(long, value_name = "PLACE")]
    exit_at: Option<String>,
}

impl Options {
    pub fn resolve(&self, target: &Target) -> anyhow::Result<Scope> {
        let mut scope = Scope::default();
        for name in &self.modules {
            match name.strip_prefix('-') {
                Some(name) => scope.excluded.push(name.into()),
                None => scope.included.push(name.clone()),
            }
        }
        if self.snapshot_at.is_none() && self.exit_at.is_none() {
            return Ok(scope);
        }
        ensure!(
            self.snapshot_at.is_none() || target.source.is_file(),
            "--snapshot-at needs input from a file or standard input\nLeave it out"
        );
        let loaded = Launcher::new(target)?.stop_at_input(&[])?.modules()?;
        let (program, mut modules) = (target.main_module(), loaded.iter().collect::<Vec<_>>());
        modules.sort_by_key(|module| (module.path != program, module.is_runtime()));
        let find = |place: &Option<String>, option: &str| {
            let Some(place) = place else { return Ok(None) };
            locate(place, &modules).map(Some).with_context(|| format!("{option} {place}"))
        };
        scope.snapshot_at = find(&self.snapshot_at, "--snapshot-at")?;
        scope.exit_at = find(&self.exit_at, "--exit-at")?;
        Ok(scope)
    }
}

/// `place` in the module that it names, or else in the first of `modules`.
fn locate(place: &str, modules: &[&Module]) -> anyhow::Result<Location> {
    let (module, wanted) = match place.rsplit_once('+') {
        Some((name, wanted)) => {
            (modules.iter().find(|module| Scope::names(name, &module.name)), wanted)
        }
        None => (modules.first(), place),
    };
    let Some(module) = module else {
        let names: Vec<_> = modules.iter().map(|module| module.name.as_str()).collect();
        bail!(
            "no such module is loaded when the input is first used\nThese are: {}",
            names.join(", ")
        );
    };
    let binary = Binary::open(&module.path)?;
    let number = wanted.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
    let address = match number {
        Some(address) => FileAddress(address),
        None => binary.find(wanted)?.address,
    };
    ensure!(
        binary.function_at(address).is_some(),
        "{} has no code there\nGive an instruction's address as `objdump -d` shows it",
        module.name
    );
    Ok(Location { module: module.name.clone(), address })
}

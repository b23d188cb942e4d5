//! Where the time of a run goes, for `run` and `doctor`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use inscio_address::{FileAddress, Location, ModuleMap};
use inscio_engine::{Executor, Profile, StackSample};
use serde::Serialize;

use crate::output::Table;

/// Functions with a smaller share are left out, and so are all beyond this many.
const MIN_SHARE: f64 = 0.02;
const MAX_FUNCTIONS: usize = 20;

/// A function, and what it takes of the work from the first use of the input to the end.
#[derive(Clone, Serialize)]
pub struct Share {
    pub module: String,
    pub address: FileAddress,
    pub name: Option<String>,
    /// From 0 to 1, with all that it calls.
    pub share: f64,
    /// The same without what it calls.
    pub own_share: f64,
}

impl Share {
    /// As `--exit-at` takes it.
    pub fn place(&self) -> String {
        format!("{}+{}", self.module, self.name.clone().unwrap_or_else(|| self.address.to_string()))
    }
}

/// The costliest functions of `input`'s run, by their share. Only an executor with a snapshot shows any.
pub fn of(executor: &mut dyn Executor, input: &[u8]) -> anyhow::Result<Vec<Share>> {
    let shortener = executor.inspector().and_then(|it| it.shortener());
    let profile = shortener.map(|it| it.profile(input)).transpose()?.unwrap_or_default();
    let functions = functions(&profile, executor.modules());
    let total = profile.samples.iter().map(|it| it.fuel).sum::<u64>().max(1) as f64;
    // With each share goes its function's depth, so that of equal ones the caller comes first.
    let mut shares = BTreeMap::<_, (Share, usize, usize)>::new();
    for sample in &profile.samples {
        let mut counted = BTreeSet::new();
        for (depth, place) in sample.functions().enumerate() {
            let (address, name) = &functions[place];
            let key = (&place.module, address);
            let (module, name) = (place.module.to_string(), name.clone());
            let new = Share { module, address: *address, name, share: 0.0, own_share: 0.0 };
            let (share, _, samples) = shares.entry(key).or_insert((new, depth, 0));
            if counted.insert(key) {
                (share.share, *samples) = (share.share + sample.fuel as f64 / total, *samples + 1);
            }
            if depth + 1 == sample.frames.len() {
                share.own_share += sample.fuel as f64 / total;
            }
        }
    }
    // `main` and its like are in every sample, which tells nothing.
    let tells = |(it, _, samples): &(Share, usize, usize)| {
        it.own_share >= MIN_SHARE || it.share >= MIN_SHARE && *samples < profile.samples.len()
    };
    let mut shares = Vec::from_iter(shares.into_values().filter(tells));
    shares.sort_by(|a, b| b.0.share.total_cmp(&a.0.share).then(a.1.cmp(&b.1)));
    let is_start_up = |it: &Share| {
        it.name.as_ref().is_some_and(|name| name == "_start" || name.starts_with("__libc_start"))
    };
    let shown =
        shares.into_iter().map(|(it, ..)| it).filter(|it| !is_start_up(it)).take(MAX_FUNCTIONS);
    Ok(shown
        .map(|it| Share { share: it.share.min(1.0), own_share: it.own_share.min(1.0), ..it })
        .collect())
}

/// For each place in `profile`, its function's entry and name as far as symbols tell them.
fn functions<'a>(
    profile: &'a Profile,
    modules: &ModuleMap,
) -> HashMap<&'a Location, (FileAddress, Option<String>)> {
    let mut functions = HashMap::new();
    for place in profile.samples.iter().flat_map(StackSample::functions) {
        functions.insert(place, (place.address, None));
    }
    for module in modules.iter() {
        let places =
            Vec::from_iter(functions.keys().copied().filter(|it| it.module == module.name));
        let addresses = Vec::from_iter(places.iter().map(|it| it.address));
        let symbols =
            (!places.is_empty()).then(|| inscio_binary::symbols_at(&module.path, &addresses).ok());
        for (place, symbol) in places.into_iter().zip(symbols.flatten().unwrap_or_default()) {
            functions.extend(symbol.map(|(address, name)| (place, (address, Some(name)))));
        }
    }
    functions
}

/// `shares` as a table.
pub fn table(shares: &[Share]) -> String {
    let mut table = Table::new(&[">time", ">its own", "function"]);
    for it in shares {
        let [share, own] = [it.share, it.own_share].map(|share| format!("{:.0}%", 100.0 * share));
        table.row([share, own, it.place()]);
    }
    table.render()
}

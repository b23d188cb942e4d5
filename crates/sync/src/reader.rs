//! Reads a store without joining it, and without writing to it.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;

use crate::bundle::Bundles;
use crate::log::Object;
use crate::store::PARALLEL_REQUESTS;
use crate::{Error, Log, Pack, Result, Store, marker};

/// Gives `take` each pack of `log` once, roughly the oldest first, until it breaks off. Says how
/// many objects it has passed over for being no sound packs.
pub fn read(
    store: &Store,
    log: Log,
    take: &mut dyn FnMut(Pack) -> ControlFlow<()>,
) -> Result<usize> {
    let identity =
        marker::read(store)?.ok_or_else(|| Error::NoCampaign { store: store.name.clone() })?;
    let mut bundles = (log == Log::Corpus).then(|| Bundles::list(store, &identity)).transpose()?;
    let (mut taken, mut bad) = (HashSet::new(), 0);
    let (mut ahead, mut listings) = (log.pages(store, 0)?, BTreeMap::new());
    while let Some(&page) = ahead.front() {
        if let Some(bundles) = bundles.as_mut().filter(|_| !listings.contains_key(&page))
            && let Some(bundle) = bundles.take(store, &ahead)?
        {
            let mut new = bundle.packs().filter(|(name, ..)| taken.insert(*name));
            if new.any(|(_, pack, _)| take(pack).is_break()) {
                return Ok(bad);
            }
            listings.clone_from(bundle.pages());
        }
        ahead.pop_front();
        // A pack that the bundle lists and lacks may since have been deleted.
        if listings.remove(&page).is_some_and(|names| names.iter().all(|it| taken.contains(it))) {
            continue;
        }
        let mut names = Vec::from_iter(log.list(store, page)?);
        names.retain(|name| !taken.contains(name));
        for names in names.chunks(PARALLEL_REQUESTS) {
            for (object, &name) in log.fetch(store, page, names)?.into_iter().zip(names) {
                match object {
                    Object::Sound(pack, _) => {
                        taken.insert(name);
                        if take(pack).is_break() {
                            return Ok(bad);
                        }
                    }
                    Object::Bad(_) => bad += 1,
                    Object::Failed(error) => return Err(error),
                }
            }
        }
    }
    Ok(bad)
}

//! Reads a store without joining it, and without writing to it.

use std::collections::HashSet;
use std::ops::ControlFlow;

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
    if marker::read(store)?.is_none() {
        return Err(Error::NoCampaign { store: store.name.clone() });
    }
    let (mut taken, mut bad) = (HashSet::new(), 0);
    for page in log.pages(store, 0)? {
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

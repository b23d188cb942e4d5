//! Packs what a campaign has found for its store.

use std::fs;

use inscio_findings::{Finding, Status, StoredFinding};
use inscio_sync::{Node, Pack};
use serde::{Deserialize, Serialize};

use crate::shared::Shared;
use crate::{Event, Result};

/// A claim's extension is dropped if it has more bytes than this.
const MAX_EXTENSION: usize = 16;

/// What a node says of a finding in a store. It has no path and no command.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Claim {
    /// The finding as that node saw it.
    #[serde(flatten, with = "StoredFinding")]
    pub finding: Finding,
    /// The extension of that node's input file.
    pub extension: Option<String>,
}

impl Claim {
    /// The claim in `pack`, if it has one that can be read.
    pub fn of(pack: &Pack) -> Option<Self> {
        let mut claim = Self::deserialize(pack.finding.as_ref()?).ok()?;
        let is_plain =
            |text: &String| text.len() <= MAX_EXTENSION && inscio_sync::plain_name(text) == *text;
        claim.extension = claim.extension.filter(is_plain);
        Some(claim)
    }
}

/// Publishes the confirmed findings that too few nodes have.
pub(super) fn findings(node: &mut Node, shared: &Shared) -> Result<()> {
    for mut finding in shared.findings.list() {
        if finding.status != Status::Confirmed || !node.lacks_finding(&finding.id) {
            continue;
        }
        // A shorter input may have just taken its place, and goes in the next round.
        let Some(input) = finding.input.take().and_then(|path| fs::read(path).ok()) else {
            continue;
        };
        finding.note = None;
        let extension = shared.options.target.extension.as_ref();
        let extension = extension.and_then(|it| it.to_str()).map(String::from);
        let claim = serde_json::to_value(Claim { finding, extension }).unwrap_or_default();
        publish(node, shared, &Pack::of_finding(node.name(), claim, input))?;
    }
    Ok(())
}

/// Publishes the entries from `next` on, but for those that came from the store, and moves it on.
pub(super) fn queue(node: &mut Node, shared: &Shared, next: &mut usize) -> Result<()> {
    while *next < shared.queue.len() {
        let are_samples = shared.queue.get(*next).is_sample();
        let author = if are_samples { Pack::SAMPLES } else { node.name() };
        let (mut pack, mut end) = (Pack::of_inputs(author, Vec::new()), *next);
        for entry in (*next..shared.queue.len()).map(|index| shared.queue.get(index)) {
            if entry.is_sample() != are_samples {
                break;
            }
            // A file that the user has deleted must not hold up the rest.
            if let Some(input) = (!entry.is_from_store()).then(|| entry.bytes().ok()).flatten() {
                if !pack.has_room_for(&input) {
                    break;
                }
                pack.inputs.push(input.to_vec());
            }
            end += 1;
        }
        if !pack.inputs.is_empty() {
            publish(node, shared, &pack)?;
        }
        node.set_bookmark(&shared.queue.get(end - 1).name())?;
        *next = end;
    }
    Ok(())
}

/// The first entry that an earlier start has not published: all, if the queue has been numbered anew.
pub(super) fn first_unpublished(node: &Node, shared: &Shared) -> usize {
    let last = (0..shared.queue.len()).rfind(|&at| shared.queue.get(at).name() == node.bookmark());
    last.map_or(0, |last| last + 1)
}

fn publish(node: &mut Node, shared: &Shared, pack: &Pack) -> Result<()> {
    if !node.publish(pack)? {
        let warning =
            format!("inputs of more than {} MiB are not shared", Pack::LARGEST_INPUT >> 20);
        shared.tell_once("large export", || Event::Warning(warning));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_of_format_version_1_is_read_and_written_alike() {
        let stored = serde_json::json!({
            "id": "da145ee9a4", "status": "confirmed", "confirmed_by": "plain-run", "kind": "abort",
            "count": 68, "input": null, "frames": [{"module": "stored", "address": "0x1095"}],
            "signal": 6, "source_line": null, "repeats": {"failed": 5, "runs": 5}, "note": null,
            "heap": null, "extension": "txt",
        });
        let claim = Claim::of(&Pack::of_finding("a", stored.clone(), Vec::new())).unwrap();
        assert_eq!(serde_json::to_value(claim).unwrap(), stored);
    }
}

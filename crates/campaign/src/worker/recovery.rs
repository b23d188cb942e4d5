//! Taking in again the failing inputs whose records are lost or incomplete.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use crate::evaluator::Evaluator;
use crate::{Event, Result};

/// Goes through the crashes. This comes before any other run, which might find one anew.
pub(super) fn crashes(evaluator: &mut Evaluator) -> Result<()> {
    let leftovers = evaluator.shared.findings.leftovers();
    confirm(evaluator, &leftovers.crashes)?;
    // What they show, only the executor sees.
    for input in leftovers.doubtful.iter().flat_map(fs::read) {
        let outcome = evaluator.executor.run_generously(&input)?;
        evaluator.report(&input, &outcome)?;
    }
    Ok(())
}

/// Goes through the hangs and memory hogs, which takes the limits that the samples give.
pub(super) fn overruns(evaluator: &mut Evaluator) -> Result<()> {
    confirm(evaluator, &evaluator.shared.findings.leftovers().overruns)
}

/// Assesses the findings of earlier starts that lack a severity.
pub(super) fn severities(evaluator: &mut Evaluator) {
    let shared = evaluator.shared.clone();
    let findings = shared.findings.list().into_iter().take_while(|_| !shared.should_stop());
    findings.for_each(|finding| evaluator.assess(&finding));
}

fn confirm(evaluator: &mut Evaluator, paths: &[PathBuf]) -> Result<()> {
    let (shared, mut others) = (evaluator.shared.clone(), Vec::new());
    let limits = evaluator.executor.limits.generous;
    for path in paths.iter().take_while(|_| !shared.stop.load(Ordering::Relaxed)) {
        if shared.findings.recover(&mut evaluator.confirmer, path, limits)? {
            let note = format!("{} had no record, and is confirmed again", path.display());
            shared.tell(Event::Note(note));
        } else {
            others.push(path);
        }
    }
    if let [first, rest @ ..] = &others[..] {
        let more =
            if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        shared.tell(Event::Warning(format!(
            "no finding is made of {}{more}: such an input fails as another does, or not at all\n\
             It is tried at every start until you move it away.",
            first.display()
        )));
    }
    Ok(())
}

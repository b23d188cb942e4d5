//! Findings that other machines have told of. Their word confirms nothing here.

use std::fs;

use inscio_engine::{Limits, Unwinder};

use crate::failure::Failure;
use crate::identity::Key;
use crate::stored::Record;
use crate::{Confirmer, Finding, Findings, Result, Retry, Status};

impl Findings {
    /// The id of the finding here that is the bug of `claim`, which is added as unconfirmed if there
    /// is none. `None` if its id is none of ours, or there are too many.
    ///
    /// With a `confirmer`, `input` is run if nothing else tells: in another build, stacks differ.
    pub fn adopt(
        &self,
        claim: &Finding,
        input: &[u8],
        confirmer: Option<(&mut Confirmer, Limits)>,
    ) -> Result<Option<String>> {
        let Some(key) = Key::parse(&claim.id) else { return Ok(None) };
        let Finding { kind, mut frames, signal, exception, source_line, heap, origin, .. } =
            claim.clone();
        frames.truncate(Unwinder::DEPTH);
        let failure = Failure {
            key,
            kind,
            frames,
            signal,
            exception,
            source_line,
            message: None,
            heap,
            origin,
        };

        let known = self.list();
        let has_input = |it: &&Finding| it.input.iter().flat_map(fs::read).any(|own| own == input);
        let same = self.lock().finding(key).map(|finding| finding.id.clone()).or_else(|| {
            let alike = known.iter().find(|finding| failure.is_like(finding));
            let confirmed = || known.iter().filter(|it| it.status == Status::Confirmed);
            alike.or_else(|| confirmed().find(has_input)).map(|finding| finding.id.clone())
        });
        if same.is_some() {
            return Ok(same);
        }
        if let Some((confirmer, limits)) = confirmer {
            let is_near = |it: &&Finding| it.status == Status::Confirmed && it.kind == kind;
            for finding in known.iter().filter(is_near) {
                if confirmer.retry(finding, input, limits)? == Retry::Same {
                    return Ok(Some(finding.id.clone()));
                }
            }
        }
        self.update(|groups| {
            if groups.is_full() {
                return Ok(None);
            }
            let input = Some(groups.store.save_unconfirmed(key, input));
            let finding = Finding { count: claim.count, input, ..failure.unconfirmed() };
            groups.save(Record::new(key, finding))?;
            Ok(Some(key.to_string()))
        })
    }

    /// Puts `remark` in front of the note of the finding `id`.
    pub fn remark(&self, id: &str, remark: &str) -> Result<()> {
        self.update(|groups| {
            let found = groups.records().find(|record| record.finding.id == id).cloned();
            let Some(mut record) = found else { return Ok(()) };
            let rest = record.finding.note.map(|note| format!("; {note}")).unwrap_or_default();
            record.finding.note = Some(format!("{remark}{rest}"));
            groups.save(record)
        })
    }
}

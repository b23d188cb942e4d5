//! Running an input under the tracer, to get its path for the solver.

use inscio_engine::Inspector;
use inscio_solver::{Path, Until};

use crate::Result;

/// The bytes that one trace may take, unless the user says otherwise.
const MAX_TRACE_BYTES: usize = 24 << 20;

/// Traces `input` and gathers its constraints.
pub(crate) fn trace_path(
    inspector: &mut dyn Inspector,
    input: &[u8],
    until: Until<'_>,
) -> Result<Path> {
    let (trace, _) = inspector.trace(input, inscio_trace::size::limit_or(MAX_TRACE_BYTES))?;
    Ok(Path::follow(&trace, inspector.memory(), input, until))
}

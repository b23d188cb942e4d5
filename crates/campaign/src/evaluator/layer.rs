//! A buffer that the program holds, and how other bytes for it become a real input.

use std::sync::Arc;

use inscio_address::Location;
use inscio_carry::{Result, Stream, WatchedChecksums};
use inscio_effort::{self as effort, Effort};
use inscio_engine::{Comparison, Executor};

/// For encoding a buffer, and for each of its bytes.
const ENCODING_EFFORT: Effort = 5000;
const BYTE_EFFORT: Effort = 20;

/// The input itself, or the contents of a stream in an outer layer.
#[derive(Clone, Default)]
pub(crate) struct Layer {
    pub wrapping: Option<Arc<Wrapping>>,
    /// Those that the program tests in this layer's bytes.
    pub checksums: WatchedChecksums,
    /// Where the program holds them and has yet to work on them, if such a place is known.
    pub place: Option<Place>,
}

/// What lies around a stream's contents.
pub(crate) struct Wrapping {
    pub outer: Layer,
    /// The outer layer's bytes, in which `stream` was found.
    pub bytes: Arc<[u8]>,
    pub stream: Stream,
}

#[derive(Clone)]
pub(crate) struct Place {
    pub instruction: Location,
    /// The fuel that it takes to get there.
    pub fuel: Effort,
}

/// A layer's bytes with their checksums repaired, and the input that gives the program those.
#[derive(Clone)]
pub(crate) struct Encoded {
    pub bytes: Arc<[u8]>,
    pub input: Arc<[u8]>,
}

impl Layer {
    /// A longer buffer is left to the stages that mutate the input.
    pub const MAX_LENGTH: usize = 2 << 20;

    /// The length of the input that it was found in; 0 if it is that.
    pub fn outer_length(&self) -> usize {
        self.wrapping.as_ref().map_or(0, |it| it.bytes.len().max(it.outer.outer_length()))
    }

    /// How many streams lie around it.
    pub fn depth(&self) -> usize {
        self.wrapping.as_ref().map_or(0, |it| 1 + it.outer.depth())
    }

    /// How many layers have checksums, of this one and those around it.
    pub fn with_checksums(&self) -> usize {
        usize::from(!self.checksums.is_empty())
            + self.wrapping.as_ref().map_or(0, |it| it.outer.with_checksums())
    }

    /// A checksum takes a run on `executor` to repair.
    pub fn encode(&self, bytes: &[u8], executor: &mut dyn Executor) -> Result<Encoded> {
        let mut bytes = bytes.to_vec();
        self.checksums.repair(&mut bytes, &mut |it| self.compare(it, executor))?;
        Ok(Encoded { input: self.wrap(&bytes, executor)?, bytes: bytes.into() })
    }

    /// The comparisons of a run in which the program gets `bytes` as they are.
    pub fn compare(&self, bytes: &[u8], executor: &mut dyn Executor) -> Result<Vec<Comparison>> {
        let input = self.wrap(bytes, executor)?;
        Ok(executor.inspector().map(|it| it.comparisons(&input)).transpose()?.unwrap_or_default())
    }

    fn wrap(&self, bytes: &[u8], executor: &mut dyn Executor) -> Result<Arc<[u8]>> {
        let Some(Wrapping { outer, bytes: around, stream }) = self.wrapping.as_deref() else {
            return Ok(bytes.into());
        };
        effort::spend(
            ENCODING_EFFORT + BYTE_EFFORT * bytes.len() as Effort + around.len() as Effort,
        );
        Ok(outer.encode(&stream.replace(around, bytes), executor)?.input)
    }

    /// The input with `bytes` in it, and no checksum repaired but those of the streams.
    pub fn wrap_plainly(&self, bytes: &[u8]) -> Vec<u8> {
        match &self.wrapping {
            Some(it) => it.outer.wrap_plainly(&it.stream.replace(&it.bytes, bytes)),
            None => bytes.into(),
        }
    }
}

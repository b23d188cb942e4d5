//! Why an input could not be run.

/// A result whose error is the engine's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an input could not be run. What the program itself does with one is a `Status`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The snapshot executor cannot run this program; the debugger executor may.
    #[error("the program cannot run from a snapshot: {0}")]
    NoSnapshot(String),
    /// Never returned: the heap checker runs every kind of program.
    #[error("the checker knows only the heap of x86-64 Linux programs")]
    NoHeapChecker,
    /// The program cannot be started or followed.
    #[error(transparent)]
    Process(#[from] inscio_process::Error),
    /// The machine refused something.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// Whether the program ended, or was given up on, before it touched its input.
    pub fn is_never_read(&self) -> bool {
        matches!(self, Self::Process(inscio_process::Error::NeverRead(_)))
    }

    /// Whether the cause is the [`interrupt_flag`](crate::interrupt_flag).
    pub fn is_interrupted(&self) -> bool {
        matches!(self, Self::Process(inscio_process::Error::Interrupted))
    }
}

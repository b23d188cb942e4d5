//! System calls that the host wants to see. Self-checks log, vary and refuse calls this way.

/// System calls with a number below this can be intercepted.
pub const MAX_CALL_NUMBER: usize = 512;

/// As the answer to `Request::CallEntered`: a number that no call has, so the run is unsupported.
pub const REFUSE_CALL: u64 = u32::MAX as u64;

/// What the host sets before each job, and may change whenever it has the turn.
#[repr(C)]
pub struct Interception {
    /// For each call's number, whether the host is told before and after the call is served.
    pub calls: [u8; MAX_CALL_NUMBER],
    /// Mixed into the run's random numbers; 0 for the usual ones.
    pub seed: u64,
    /// Set by the agent when it answers `cpuid`, where it hides features of the processor.
    pub used_cpuid: u32,
}

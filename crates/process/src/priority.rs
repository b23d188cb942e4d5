//! Keeping work in the background from slowing a campaign.

/// The niceness of such work. It then gets about a tenth of a core that a worker wants too.
const BACKGROUND: i32 = 10;

/// Has the calling thread, and those that it starts, give way to others.
pub fn lower_priority() {
    // SAFETY: the call takes only numbers. On Linux it changes the calling thread alone.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, BACKGROUND) };
}

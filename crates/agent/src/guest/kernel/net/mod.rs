//! The peer that sends a network input.
//!
//! Like a real one it pauses between messages: the next arrives once the program has read the last
//! and has nothing left to do. After the last message it hangs up.

mod delivery;
pub mod peer;

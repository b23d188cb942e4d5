//! The peer that sends an input over time: on a socket, through a pipe or at a terminal.
//!
//! Like a real one it pauses between messages: the next arrives once the program has read the last
//! and has nothing left to do. After the last message it hangs up.

mod delivery;
pub mod peer;
mod replies;
mod terminal;
mod unread;

//! Shows the host the system calls that it has asked to see, and lets it change their outcome.

use super::super::Agent;
use super::{Arguments, Reply, Stop};
use crate::layout::Request;

impl Agent {
    /// Serves a call, with the host looking on if it wants to.
    #[inline]
    pub(super) fn dispatch_intercepted(&mut self, number: u64, arguments: Arguments) -> Reply {
        if self.host.interception.calls.get(number as usize).is_none_or(|&wanted| wanted == 0) {
            return self.dispatch(number, arguments);
        }
        let number = self.host.ask(Request::CallEntered, [number, 0, 0, 0]);
        let result = match self.dispatch(number, arguments) {
            Ok(value) => value,
            Err(Stop::Error(errno)) => u64::from(errno.0).wrapping_neg(),
            unfinished => return unfinished,
        };
        Ok(self.host.ask(Request::CallReturned, [result, 0, 0, 0]))
    }
}

//! A logged system call, of a run on the snapshot executor or on Linux. Self-checks compare the two.

use inscio_address::Address;
use inscio_agent::layout::PAGE;
use inscio_process::{Call, Memory};

/// The calls of a run that come after this many are not logged.
pub(crate) const MAX_LOGGED_CALLS: usize = 4096;

/// How much is logged of the memory that each argument points to.
const LOGGED_BYTES: u64 = 256;

/// One system call of a run.
#[derive(Clone, Debug)]
pub(crate) struct CallRecord {
    pub call: Call,
    /// Where in its page the instruction ends, which is the same wherever its module is loaded.
    pub site: u64,
    /// Whether the process of the snapshot has made it, and none that a run has started.
    pub is_first_process: bool,
    /// `None` if it never returned.
    pub result: Option<i64>,
    /// What each argument points to, if anything, before and after the call.
    pub before: [Vec<u8>; 6],
    pub after: [Vec<u8>; 6],
}

impl CallRecord {
    /// A call that the instruction before `rip` makes. Without `memory`, none of that is logged.
    pub fn entered(call: Call, rip: u64, memory: Option<&Memory>) -> Self {
        let before = pointed_to(&call, memory);
        Self {
            call,
            site: rip % PAGE,
            is_first_process: true,
            result: None,
            before,
            after: Default::default(),
        }
    }

    pub fn returned(&mut self, result: i64, memory: Option<&Memory>) {
        (self.result, self.after) = (Some(result), pointed_to(&self.call, memory));
    }
}

fn pointed_to(call: &Call, memory: Option<&Memory>) -> [Vec<u8>; 6] {
    let read = |address: u64, length: u64| {
        let (memory, mut bytes) = (memory?, vec![0; length as usize]);
        (address as i64 >= PAGE as i64 && memory.read(Address(address), &mut bytes).is_ok())
            .then_some(bytes)
    };
    call.arguments.map(|address| {
        let rest_of_page = || read(address, LOGGED_BYTES.min(PAGE - address % PAGE));
        read(address, LOGGED_BYTES).or_else(rest_of_page).unwrap_or_default()
    })
}

//! An io_uring ring, as Linux describes it to the program.

/// The most rings that are open at once.
pub const MAX_RINGS: usize = 32;
/// The offset at which a ring's requests are mapped. Both its queues are at 0.
pub const RING_REQUESTS: u64 = 0x1000_0000;

/// In the flags that a ring shows: the kernel's thread sleeps until the program makes a call.
pub const RING_NEEDS_WAKING: u32 = 1;

/// A ring, and where the process has mapped it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RingSetup {
    /// What `io_uring_setup` has said of it.
    pub parameters: RingParameters,
    /// Where its queues are, or 0.
    pub queues: u64,
    /// Where its requests are, or 0.
    pub requests: u64,
}

/// `struct io_uring_params`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RingParameters {
    /// How many requests its queue holds.
    pub submission_count: u32,
    /// How many results the other holds.
    pub completion_count: u32,
    /// Its `IORING_SETUP_` flags.
    pub flags: u32,
    rest: [u32; 7],
    /// The queue of requests.
    pub submissions: QueueOffsets,
    /// The queue of results.
    pub completions: QueueOffsets,
}

/// Where the fields of one queue lie in the mapping of both.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct QueueOffsets {
    /// How many entries have been taken.
    pub head: u32,
    /// How many have been added.
    pub tail: u32,
    /// One less than `count`.
    pub mask: u32,
    /// How many it holds.
    pub count: u32,
    /// These differ between the two queues.
    rest: [u32; 6],
}

impl RingParameters {
    /// From the structure's words.
    pub fn from_words(words: [u32; 30]) -> Self {
        let queue = |at: usize| QueueOffsets {
            head: words[at],
            tail: words[at + 1],
            mask: words[at + 2],
            count: words[at + 3],
            rest: core::array::from_fn(|index| words[at + 4 + index]),
        };
        let [submission_count, completion_count, flags, ..] = words;
        let rest = core::array::from_fn(|index| words[3 + index]);
        Self {
            submission_count,
            completion_count,
            flags,
            rest,
            submissions: queue(10),
            completions: queue(20),
        }
    }

    /// Whether a thread of the kernel's takes its requests.
    pub fn has_thread(&self) -> bool {
        const SQPOLL: u32 = 2;
        self.flags & SQPOLL != 0
    }
}

impl QueueOffsets {
    /// In the queue of requests, its flags.
    pub fn flags(&self) -> u32 {
        self.rest[0]
    }

    /// There too, the array with the index of each request.
    pub fn array(&self) -> u32 {
        self.rest[2]
    }

    /// In the queue of results, the results.
    pub fn entries(&self) -> u32 {
        self.rest[1]
    }
}

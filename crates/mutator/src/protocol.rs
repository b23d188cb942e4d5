//! What a campaign and a mutator's host say to each other. Each message stands behind its length.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Which of the optional functions a library has.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Abilities {
    /// `afl_custom_fuzz`.
    pub fuzzes: bool,
    /// `afl_custom_havoc_mutation`.
    pub joins_havoc: bool,
    /// `afl_custom_post_process`.
    pub post_processes: bool,
    /// All three functions for trimming.
    pub trims: bool,
    /// `afl_custom_queue_new_entry`.
    pub follows_queue: bool,
}

/// The host's first message: what the library can do, or why it cannot be used.
pub(crate) type Greeting = Result<Abilities, String>;

/// What the library has made of each input; `None` where it has made nothing.
pub(crate) type Outputs = Vec<Option<Vec<u8>>>;

/// A call of the function that it is named for, or one call for each input.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// Answered with an `Option<u32>`, which is `None` if the library leaves the count to us.
    FuzzCount(Vec<u8>),
    /// Answered with [`Outputs`], as are the next three.
    Fuzz {
        input: Vec<u8>,
        donor: Vec<u8>,
        max_length: usize,
        count: usize,
    },
    HavocMutation {
        inputs: Vec<Vec<u8>>,
        max_length: usize,
    },
    PostProcess(Vec<Vec<u8>>),
    Trim,
    /// Answered with an `i32`, as is the next.
    InitTrim(Vec<u8>),
    PostTrim {
        is_kept: bool,
    },
    /// Answered with a `bool`, as is the next.
    QueueGet(OsString),
    QueueNewEntry {
        path: OsString,
        parent: Option<OsString>,
    },
}

impl Request {
    pub fn function(&self) -> &'static str {
        match self {
            Self::FuzzCount(_) => "afl_custom_fuzz_count",
            Self::Fuzz { .. } => "afl_custom_fuzz",
            Self::HavocMutation { .. } => "afl_custom_havoc_mutation",
            Self::PostProcess(_) => "afl_custom_post_process",
            Self::Trim => "afl_custom_trim",
            Self::InitTrim(_) => "afl_custom_init_trim",
            Self::PostTrim { .. } => "afl_custom_post_trim",
            Self::QueueGet(_) => "afl_custom_queue_get",
            Self::QueueNewEntry { .. } => "afl_custom_queue_new_entry",
        }
    }
}

pub(crate) fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
    socket.write_all(&[&(bytes.len() as u64).to_le_bytes(), &bytes[..]].concat())
}

pub(crate) fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<T> {
    let (mut length, mut bytes) = ([0; size_of::<u64>()], Vec::new());
    socket.read_exact(&mut length)?;
    socket.take(u64::from_le_bytes(length)).read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

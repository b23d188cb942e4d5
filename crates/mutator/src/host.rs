//! The process that loads a mutator, and calls it as AFL++ 4 would.
//!
//! Nothing here can make the library's code safe. The process exists so that a fault of the library's
//! ends it alone.

use std::ffi::{CString, OsString, c_char, c_void};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::ptr;
use std::time::{Duration, Instant};

use libloading::os::unix::{Library, RTLD_NOW};
use nix::sys::signal::Signal;

use crate::protocol::{Abilities, Greeting, Outputs, Request, receive, send};

/// More than AFL++'s `afl_state_t` takes. A mutator that reads that gets zeroes.
const STATE_SIZE: usize = 16 << 20;
/// AFL++'s buffers are larger than what they hold, and some mutators count on that.
const SPARE_BYTES: usize = 4096;

/// A slow library gets no more of a request's inputs after this long, so that the campaign goes on.
const MAX_REQUEST_TIME: Duration = Duration::from_secs(1);

/// What `afl_custom_init` has returned.
type Data = *mut c_void;
type Bytes = *mut u8;

type Init = unsafe extern "C" fn(*mut c_void, u32) -> Data;
type Fuzz = unsafe extern "C" fn(Data, Bytes, usize, *mut Bytes, Bytes, usize, usize) -> usize;
type Havoc = unsafe extern "C" fn(Data, Bytes, usize, *mut Bytes, usize) -> usize;
type PostProcess = unsafe extern "C" fn(Data, Bytes, usize, *mut Bytes) -> usize;
type Count = unsafe extern "C" fn(Data, Bytes, usize) -> i32;
type Trim = unsafe extern "C" fn(Data, *mut Bytes) -> usize;
type PostTrim = unsafe extern "C" fn(Data, u8) -> i32;
type WithPaths = unsafe extern "C" fn(Data, *const c_char, *const c_char) -> u8;
type Deinit = unsafe extern "C" fn(Data);

struct Loaded {
    library: Library,
    data: Data,
    /// What the library gets its input in, and may change. During trimming it may keep the address.
    buffer: Vec<u8>,
    trimmed: Vec<u8>,
}

/// Loads the library at `path`, and serves the socket that is standard input until that is closed.
pub fn serve(path: &Path, seed: u32) -> io::Result<()> {
    // A library that hangs would never notice the closed socket.
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    let mut loaded = match Loaded::new(path, seed) {
        Ok(loaded) => loaded,
        Err(why) => return send(&socket, &Greeting::Err(why)),
    };
    send(&socket, &Greeting::Ok(loaded.abilities()))?;
    while let Ok(request) = receive(&socket) {
        loaded.answer(request, &socket)?;
    }
    if let Some(deinit) = loaded.function::<Deinit>("afl_custom_deinit") {
        // SAFETY: this is the function's type in AFL++, and `data` is not used again.
        unsafe { deinit(loaded.data) };
    }
    Ok(())
}

impl Loaded {
    fn new(path: &Path, seed: u32) -> Result<Self, String> {
        // SAFETY: this process exists to run the library's code.
        let library = unsafe { Library::open(Some(path), RTLD_NOW) };
        let library = library.map_err(|error| {
            std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string)
        })?;
        let (buffer, trimmed) = Default::default();
        let mut loaded = Self { library, data: ptr::null_mut(), buffer, trimmed };
        if loaded.has("afl_custom_fuzz_send") {
            return Err("it has afl_custom_fuzz_send, but only inscio can send the input".into());
        }
        let init = loaded.function::<Init>("afl_custom_init").ok_or("it has no afl_custom_init")?;
        let state = vec![0_u128; STATE_SIZE / size_of::<u128>()].leak();
        // SAFETY: this is the function's type in AFL++, and `state` lasts as long as the process.
        loaded.data = unsafe { init(state.as_mut_ptr().cast(), seed) };
        Ok(loaded)
    }

    /// `T` must be the type that AFL++ gives the function `name`.
    fn function<T: Copy>(&self, name: &str) -> Option<T> {
        // SAFETY: only the address is taken here, and the library stays loaded.
        unsafe { self.library.get::<T>(name) }.ok().map(|symbol| *symbol)
    }

    fn has(&self, name: &str) -> bool {
        self.function::<Deinit>(name).is_some()
    }

    /// The second name is that of early versions.
    fn fuzz(&self) -> Option<Fuzz> {
        self.function("afl_custom_fuzz").or_else(|| self.function("afl_custom_mutator"))
    }

    fn abilities(&self) -> Abilities {
        let trimming = ["afl_custom_init_trim", "afl_custom_trim", "afl_custom_post_trim"];
        Abilities {
            fuzzes: self.fuzz().is_some(),
            joins_havoc: self.has("afl_custom_havoc_mutation"),
            post_processes: self.has("afl_custom_post_process"),
            trims: trimming.iter().all(|name| self.has(name)),
            follows_queue: self.has("afl_custom_queue_new_entry"),
        }
    }

    /// Copies `input` to the start of the buffer, which then has at least `room` bytes.
    fn lend(&mut self, input: &[u8], room: usize) -> Bytes {
        self.buffer.resize(self.buffer.len().max(input.len().max(room) + SPARE_BYTES), 0);
        self.buffer[..input.len()].copy_from_slice(input);
        self.buffer[input.len()] = 0;
        self.buffer.as_mut_ptr()
    }

    fn answer(&mut self, request: Request, socket: &UnixStream) -> io::Result<()> {
        let (name, data) = (request.function(), self.data);
        match request {
            Request::FuzzCount(input) => {
                let bytes = self.lend(&input, 0);
                // SAFETY: this is the function's type, and `bytes` has that length.
                let call = |count: Count| unsafe { count(data, bytes, input.len()) } as u32;
                send(socket, &self.function(name).map(call))
            }
            Request::Fuzz { input, mut donor, max_length, count } => {
                let is_spliced = !donor.is_empty() && !self.has("afl_custom_splice_optout");
                let (other, other_length) = if is_spliced {
                    (donor.as_mut_ptr(), donor.len())
                } else {
                    (ptr::null_mut(), 0)
                };
                let fuzz = self.fuzz();
                let call = |_| {
                    let (fuzz, bytes) = (fuzz?, self.lend(&input, max_length));
                    // SAFETY: this is the function's type, and both buffers have those lengths.
                    output(|out| unsafe {
                        fuzz(data, bytes, input.len(), out, other, other_length, max_length)
                    })
                };
                send(socket, &in_time(0..count, call))
            }
            Request::HavocMutation { inputs, max_length } => {
                let havoc = self.function::<Havoc>(name);
                let call = |input: Vec<u8>| {
                    let (havoc, bytes) = (havoc?, self.lend(&input, max_length));
                    // SAFETY: this is the function's type, and `bytes` has that length.
                    output(|out| unsafe { havoc(data, bytes, input.len(), out, max_length) })
                };
                send(socket, &in_time(inputs, call))
            }
            Request::PostProcess(inputs) => {
                let process = self.function::<PostProcess>(name);
                let call = |input: Vec<u8>| {
                    let (process, bytes) = (process?, self.lend(&input, 0));
                    // SAFETY: this is the function's type, and `bytes` has that length.
                    output(|out| unsafe { process(data, bytes, input.len(), out) })
                };
                send(socket, &in_time(inputs, call))
            }
            Request::InitTrim(input) => {
                self.trimmed = input;
                let (bytes, length) = (self.trimmed.as_mut_ptr(), self.trimmed.len());
                // SAFETY: this is the function's type, and `bytes` stays until the next such call.
                let call = |init: Count| unsafe { init(data, bytes, length) };
                send(socket, &self.function(name).map_or(0, call))
            }
            Request::Trim => {
                // SAFETY: this is the function's type.
                let call = |trim: Trim| output(|out| unsafe { trim(data, out) });
                send(socket, &vec![self.function(name).and_then(call)])
            }
            Request::PostTrim { is_kept } => {
                // SAFETY: this is the function's type.
                let call = |post: PostTrim| unsafe { post(data, is_kept.into()) };
                send(socket, &self.function(name).map_or(0, call))
            }
            Request::QueueGet(path) => send(socket, &self.with_paths(name, path, None)?),
            Request::QueueNewEntry { path, parent } => {
                send(socket, &self.with_paths(name, path, parent)?)
            }
        }
    }

    /// Calls the function `name`, and says whether that gives other than 0, or is missing.
    fn with_paths(&self, name: &str, path: OsString, other: Option<OsString>) -> io::Result<bool> {
        let path = CString::new(path.into_vec())?;
        let other = other.map(|it| CString::new(it.into_vec())).transpose()?;
        let other = other.as_ref().map_or(ptr::null(), |it| it.as_ptr());
        // SAFETY: the function takes one path or two, and both end in a zero.
        let call = |function: WithPaths| unsafe { function(self.data, path.as_ptr(), other) } != 0;
        Ok(self.function(name).is_none_or(call))
    }
}

/// What `call` makes of each of `inputs`; `None` for those that there was no time for.
fn in_time<T>(
    inputs: impl IntoIterator<Item = T>,
    mut call: impl FnMut(T) -> Option<Vec<u8>>,
) -> Outputs {
    let started = Instant::now();
    let is_in_time = |at| at == 0 || started.elapsed() < MAX_REQUEST_TIME;
    (0..).zip(inputs).map(|(at, input)| is_in_time(at).then(|| call(input))?).collect()
}

/// A copy of the bytes whose address `call` stores, and whose length it gives.
fn output(call: impl FnOnce(*mut Bytes) -> usize) -> Option<Vec<u8>> {
    let mut bytes = ptr::null_mut();
    let length = call(&raw mut bytes);
    let is_some = !bytes.is_null() && (1..=isize::MAX as usize).contains(&length);
    // SAFETY: the library promises that many bytes there. If it is wrong, this process crashes in its name.
    is_some.then(|| unsafe { std::slice::from_raw_parts(bytes, length) }.to_vec())
}

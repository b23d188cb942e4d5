//! Requests to wineserver, answered from memory.
//!
//! The real server hears each request once, and later runs get the answer that it gave. It never
//! hears that a handle is closed, so every handle that it has given out stays good for any run.
//! That takes no knowledge of the requests beyond their frame, which is the same in every Wine. A
//! file that comes with an answer is served like any other.

use super::super::calls::{Arguments, Reply, Stop};
use super::super::descriptors::{Object, OpenFile};
use super::super::list::List;
use super::super::sys::{self, O_ACCMODE, O_RDONLY, S_IFCHR, S_IFDIR, S_IFREG, Stat, nr};
use super::super::{Agent, End};
use crate::layout::Ending;

pub const MAX_ANSWERS: usize = 4096;
/// Fewer than the usual limit of open files leaves beside the agent's others.
const MAX_DESCRIPTORS: usize = 400;
/// The fixed part of a request, and of a reply. What follows has its size in the second word.
const HEAD: usize = 64;
const LONGEST: usize = 64 << 10;
const PENDING: u32 = 0x103;

/// Bytes in `Answers::text`.
type Span = (u32, u32);

#[derive(Clone, Copy)]
struct Answer {
    hash: u64,
    request: Span,
    reply: Span,
    /// The real descriptor that came with it, and the handle that this is for.
    passed: Option<(u32, u32)>,
}

/// All that the server has answered. The first is made up: that of closing a handle.
pub struct Answers {
    known: List<Answer, MAX_ANSWERS>,
    text: List<u8, { 4 << 20 }>,
    /// The request that is being made, or the reply that is being read.
    draft: List<u8, LONGEST>,
    descriptors: usize,
}

/// Where a run stands with the server. Zeroed, it has asked nothing.
#[derive(Clone, Copy)]
pub struct Conversation {
    /// The last request's place in `Answers::known`.
    answer: usize,
    /// How much of its reply is still to be read.
    unread: u32,
    /// The real pipe that a request has been written to, until its reply is asked for.
    pipe: u32,
    is_asking: bool,
    /// The index of the thread that has made it.
    thread: usize,
}

fn word(bytes: &[u8], index: usize) -> u32 {
    bytes.as_chunks().0.get(index).copied().map_or(0, u32::from_le_bytes)
}

fn cannot_undo() -> Stop {
    Stop::End(End(Ending::UnsupportedRequest, 0))
}

impl Answers {
    fn text(&self, (start, end): Span) -> &[u8] {
        &self.text[start as usize..end as usize]
    }

    /// The handle that an answer gives, if it gives one.
    fn handle(&self, index: u16) -> u32 {
        word(self.text(self.known[usize::from(index)].reply), 2)
    }

    fn keep_draft(&mut self) -> Result<Span, Stop> {
        let start = self.text.len() as u32;
        self.text.extend(&self.draft)?;
        Ok((start, self.text.len() as u32))
    }

    /// Sends the draft to the real server, and adds its answer.
    fn ask(&mut self, hash: u64, to: u32, from: u32) -> Result<(), Stop> {
        // Once it has been asked, the answer must be kept.
        if self.known.len() == MAX_ANSWERS || self.text.len() > (4 << 20) - 2 * LONGEST {
            return Err(cannot_undo());
        }
        let request = self.keep_draft()?;
        sys::plain(nr::WRITE, [to.into(), self.draft.as_ptr() as u64, self.draft.len() as u64])?;
        self.draft.truncate(0);
        let mut left = HEAD;
        while left > 0 {
            let mut piece = [0; 4096];
            let wanted = left.min(piece.len());
            let length = sys::fill(nr::READ, [from.into()], &mut piece[..wanted])? as usize;
            // Without its server the process is of no more use.
            assert!(length > 0 && self.draft.extend(&piece[..length]).is_ok());
            left = HEAD + word(&self.draft, 1) as usize - self.draft.len();
        }
        let reply = self.keep_draft()?;
        Ok(self.known.push(Answer { hash, request, reply, passed: None })?)
    }
}

impl Agent {
    /// Serves a call on one of the server's descriptors; `None` for any other call.
    pub fn server_call(
        &mut self,
        number: u64,
        [file, address, count, ..]: Arguments,
    ) -> Option<Reply> {
        if ![nr::READ, nr::WRITE, nr::WRITEV, nr::RECVMSG, nr::SENDMSG].contains(&number) {
            return None;
        }
        let real = self.world.files.get(file).ok().filter(|it| it.object == Object::Server)?.real;
        Some(match number {
            // The filter is about to report the crash, or Wine to start a debugger.
            _ if self.world.state.windows.unhandled.is_in_filter() => {
                Err(Stop::End(End(Ending::Crashed, 0)))
            }
            nr::WRITE => self.take_request(real, 1, |_, _| Ok([address, count])),
            nr::WRITEV => self.take_request(real, count, |agent, at| agent.read(address + 16 * at)),
            nr::READ => self.give_reply(real, address, count),
            nr::RECVMSG => self.give_descriptor(real, address),
            _ => Err(Stop::Unsupported),
        })
    }

    fn take_request(
        &mut self,
        pipe: u32,
        parts: u64,
        part: impl Fn(&mut Self, u64) -> Result<[u64; 2], Stop>,
    ) -> Reply {
        let Conversation { unread, is_asking, .. } = self.world.state.windows.conversation;
        if unread != 0 || is_asking {
            return Err(cannot_undo());
        }
        self.answers.draft.truncate(0);
        for index in 0..parts {
            let [address, length] = part(self, index)?;
            let bytes = self.for_reading(address, length)?;
            self.answers.draft.extend(self.memory.get(bytes))?;
        }
        // A reply that is too long to keep could not be left unread either.
        if word(&self.answers.draft, 2) as usize > LONGEST - HEAD {
            return Err(cannot_undo());
        }
        let thread = self.world.state.current;
        self.world.state.windows.conversation =
            Conversation { answer: 0, unread: 0, pipe, is_asking: true, thread };
        Ok(self.answers.draft.len() as u64)
    }

    fn give_reply(&mut self, pipe: u32, to: u64, length: u64) -> Reply {
        let mut talk = self.world.state.windows.conversation;
        if talk.thread != self.world.state.current || !talk.is_asking && talk.unread == 0 {
            return Err(cannot_undo());
        } else if talk.is_asking {
            talk.answer = self.find_answer(talk.pipe, pipe)?;
        }
        let (start, end) = self.answers.known[talk.answer].reply;
        // It would wait for another thread, which the real server cannot see running.
        if word(self.answers.text((start, end)), 0) == PENDING {
            return Err(cannot_undo());
        }
        let start = if talk.is_asking { start } else { end - talk.unread };
        let length = length.min((end - start).into()) as u32;
        let into = self.for_writing(to, length.into())?;
        self.memory.get_mut(into).copy_from_slice(self.answers.text((start, start + length)));
        self.world.state.windows.conversation =
            Conversation { unread: end - start - length, is_asking: false, ..talk };
        Ok(length.into())
    }

    /// The first answer to the draft that this run is not using yet: asked twice to open a file,
    /// the server gives two handles.
    fn find_answer(&mut self, to: u32, from: u32) -> Result<usize, Stop> {
        let (answers, in_use) = (&mut self.answers, &mut self.world.answers_in_use);
        if answers.known.is_empty() {
            answers.text.extend(&[0; HEAD])?;
            answers.known.push(Answer {
                hash: 0,
                request: (0, 0),
                reply: (0, HEAD as u32),
                passed: None,
            })?;
        }
        if word(&answers.draft, 0) == self.host.setup.closing_request {
            let handle = word(&answers.draft, 3);
            in_use.retain(|&index| {
                let passed = answers.known[usize::from(index)].passed;
                answers.handle(index) != handle && passed.is_none_or(|passed| passed.1 != handle)
            });
            return Ok(0);
        }
        let hash =
            answers.draft.iter().fold(0, |hash: u64, &byte| hash.rotate_left(7) ^ u64::from(byte));
        let fits = |(index, answer): (usize, &Answer)| {
            answer.hash == hash
                && !in_use.contains(&(index as u16))
                && *answers.text(answer.request) == *answers.draft
        };
        let index = answers.known.iter().enumerate().position(fits).unwrap_or(answers.known.len());
        if index == answers.known.len() {
            answers.ask(hash, to, from)?;
        }
        in_use.push(index as u16)?;
        Ok(index)
    }

    /// `recvmsg` for the descriptor that goes with the last reply. Its data is the handle.
    fn give_descriptor(&mut self, socket: u32, message: u64) -> Reply {
        /// A `cmsghdr` for one descriptor: its length, `SOL_SOCKET` and `SCM_RIGHTS`.
        const RIGHTS: [u32; 4] = [20, 0, 1, 1];
        const CONTROL_SIZE: u64 = 24;
        let index = self.world.state.windows.conversation.answer;
        let (real, handle) = match self.answers.known.get(index).ok_or(Stop::Unsupported)?.passed {
            Some(passed) => passed,
            None => {
                let (mut handle, mut control) = (0_u32, [0_u32; 6]);
                let data = [&raw mut handle as u64, 4];
                let mut header =
                    [0, 0, data.as_ptr() as u64, 1, control.as_mut_ptr() as u64, CONTROL_SIZE, 0];
                // SAFETY: it writes only the three above.
                unsafe { sys::call(nr::RECVMSG, [socket.into(), header.as_mut_ptr() as u64, 0]) }?;
                self.answers.descriptors += 1;
                // A new process starts with none.
                assert!(control[..4] == RIGHTS && self.answers.descriptors <= MAX_DESCRIPTORS);
                *self.answers.known[index].passed.insert((control[4], handle))
            }
        };
        let number = self.adopt_passed(real)? as u32;
        let [_, _, parts, _, control, _] = self.read::<[u64; 6]>(message)?;
        let data = self.read::<u64>(parts)?;
        self.write(data, handle)?;
        self.write(control, RIGHTS)?;
        self.write(control + 16, number)?;
        self.write(message + 40, [CONTROL_SIZE, 0]).map(|()| 4)
    }

    /// Gives the program a descriptor for the file behind a real one.
    fn adopt_passed(&mut self, real: u32) -> Reply {
        let stat = sys::fstat(real.into())?;
        let flags = sys::query(real, sys::F_GETFL)? as u32;
        let node = self.world.files.node_for(stat.identity());
        let is_output =
            |output: &Option<Stat>| output.is_some_and(|it| it.identity() == stat.identity());
        let object = if let Some(node) = node {
            Object::Node(node)
        } else if ![S_IFREG, S_IFDIR, S_IFCHR].contains(&stat.kind()) {
            return Err(cannot_undo());
        } else if flags & O_ACCMODE != O_RDONLY
            && let Some(stream) = self.machine.outputs.iter().position(is_output)
        {
            Object::Output(stream as u8)
        } else {
            self.adopt_file(real, flags, stat)?
        };
        self.world.files.add(OpenFile::new(object, real, flags))
    }

    /// Whether this run got `handle` by a request that ends with the input's path.
    pub(super) fn is_input_handle(&self, handle: u32) -> bool {
        let path = self.host.setup.input_path.split(|&byte| byte == 0).next().unwrap_or_default();
        self.world.answers_in_use.iter().any(|&index| {
            self.answers.handle(index) == handle
                && self.answers.text(self.answers.known[usize::from(index)].request).ends_with(path)
        })
    }
}

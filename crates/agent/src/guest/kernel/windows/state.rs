//! The answers that wineserver has given, and where a run stands with Wine.

use crate::guest::prelude::*;

const MAX_ANSWERS: usize = 4096;
const MAX_TEXT: usize = 4 << 20;
/// The fixed part of a request, and of a reply. What follows has its size in the second word.
pub const HEAD: usize = 64;
pub const MAX_MESSAGE: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct Answer {
    hash: u64,
    pub request: Span,
    pub reply: Span,
    /// The real descriptor that came with it, and the handle that this is for.
    pub passed: Option<(u32, u32)>,
}

/// All that the server has answered. The first is made up: that of closing a handle.
pub struct ServerAnswers {
    pub known: List<Answer, MAX_ANSWERS>,
    pub text: List<u8, MAX_TEXT>,
    /// The request that is being made, or the reply that is being read.
    pub draft: List<u8, MAX_MESSAGE>,
    pub descriptors: usize,
}

/// Where a run stands with the server. Zeroed, it has asked nothing.
#[derive(Clone, Copy)]
pub struct Conversation {
    /// The last request's place in `ServerAnswers::known`.
    pub answer: usize,
    /// How much of its reply is still to be read.
    pub unread: u32,
    /// The real pipe that a request has been written to, until its reply is asked for.
    pub pipe: u32,
    pub is_asking: bool,
    /// The index of the thread that has made it.
    pub thread: usize,
}

/// The answers that a run has been given, and has not closed the handles of.
type AnswersInUse = List<u16, MAX_ANSWERS>;

copied_by_field! {
    /// What a run changes.
    pub struct WineState {
        pub unhandled: Unhandled,
        pub conversation: Conversation,
        pub answers_in_use: AnswersInUse,
        /// The size of the input's last section.
        pub section_size: u64,
    }
}

pub fn word(bytes: &[u8], index: usize) -> u32 {
    bytes.as_chunks().0.get(index).copied().map_or(0, u32::from_le_bytes)
}

/// Hands the run over if a request would do what cannot be undone.
pub fn refuse_if(cannot_be_undone: bool) -> Result {
    if cannot_be_undone { Err(End(Ending::UnsupportedRequest, 0).into()) } else { Ok(()) }
}

impl ServerAnswers {
    /// The handle that an answer gives, if it gives one.
    pub fn handle(&self, index: u16) -> u32 {
        word(self.text.at(self.known[usize::from(index)].reply), 2)
    }

    /// Sends the draft to the real server, and adds its answer.
    fn ask(&mut self, hash: u64, to: u32, from: u32) -> Result {
        // Once it has been asked, the answer must be kept.
        refuse_if(self.known.len() == MAX_ANSWERS || self.text.len() > MAX_TEXT - 2 * MAX_MESSAGE)?;
        let request = self.text.append(&self.draft)?;
        sys::simple(nr::WRITE, [to.into(), self.draft.as_ptr() as u64, self.draft.len() as u64])?;
        self.draft.clear();
        let mut left = HEAD;
        while left > 0 {
            let mut piece = [0; 4096];
            let wanted = left.min(piece.len());
            let length = sys::fill(nr::READ, [from.into()], &mut piece[..wanted])? as usize;
            // Without its server the process is of no more use.
            assert!(length > 0 && self.draft.extend(&piece[..length]).is_ok());
            left = HEAD + word(&self.draft, 1) as usize - self.draft.len();
        }
        let reply = self.text.append(&self.draft)?;
        Ok(self.known.push(Answer { hash, request, reply, passed: None })?)
    }

    /// The first answer to the draft that is not `in_use` yet: asked twice to open a file,
    /// the server gives two handles.
    pub fn find(&mut self, in_use: &mut AnswersInUse, to: u32, from: u32) -> Result<usize> {
        if self.known.is_empty() {
            let reply = self.text.append(&[0; HEAD])?;
            self.known.push(Answer { hash: 0, request: (0, 0), reply, passed: None })?;
        }
        if word(&self.draft, 0) == Host.setup.closing_request {
            let handle = word(&self.draft, 3);
            in_use.retain(|&index| {
                let passed = self.known[usize::from(index)].passed;
                self.handle(index) != handle && passed.is_none_or(|passed| passed.1 != handle)
            });
            return Ok(0);
        }
        let hash = quick_hash(&self.draft);
        let fits = |(index, answer): (usize, &Answer)| {
            answer.hash == hash
                && !in_use.contains(&(index as u16))
                && *self.text.at(answer.request) == *self.draft
        };
        let index = self.known.iter().enumerate().position(fits).unwrap_or(self.known.len());
        if index == self.known.len() {
            self.ask(hash, to, from)?;
        }
        in_use.push(index as u16)?;
        Ok(index)
    }
}

//! Requests to wineserver, answered from memory.
//!
//! The real server hears each request once, and later runs get the answer that it gave. It never
//! hears that a handle is closed, so every handle that it has given out stays good for any run.
//! That takes no knowledge of the requests beyond their frame, which is the same in every Wine. A
//! file that comes with an answer is served like any other.

use super::state::{Conversation, HEAD, MAX_MESSAGE, refuse_if, word};
use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Object, ResolvedPath};
use crate::guest::prelude::*;
use crate::guest::process::Buffers;

/// Fewer than the usual limit of open files leaves beside the agent's others.
pub const MAX_PASSED: usize = 400;
const PENDING: u32 = 0x103;

impl Kernel {
    /// Serves a call on one of the server's descriptors; `None` for any other call.
    pub fn server_call(&mut self, number: u64, [file, address, count, ..]: Arguments) -> Served {
        if ![nr::READ, nr::WRITE, nr::WRITEV, nr::RECVMSG, nr::SENDMSG].contains(&number) {
            return None;
        }
        let real = self.open_file(file).ok().filter(|it| it.object == Object::Server)?.real;
        Some(match number {
            // The filter is about to report the crash, or Wine to start a debugger.
            _ if self.wine.unhandled.is_in_filter() => Err(End(Ending::Crashed, 0).into()),
            nr::WRITE => self.take_request(real, Buffers::One(address, count)),
            nr::WRITEV => self.take_request(real, Buffers::Many(address, count)),
            nr::READ => self.give_reply(real, address, count),
            nr::RECVMSG => self.give_descriptor(real, address),
            _ => Err(Stop::Unsupported),
        })
    }

    fn take_request(&mut self, pipe: u32, buffers: Buffers) -> Reply {
        let Conversation { unread, is_asking, .. } = self.wine.conversation;
        refuse_if(unread != 0 || is_asking)?;
        self.answers.draft.clear();
        for index in 0.. {
            let Some([address, length]) = buffers.get(&mut self.process.memory, index)? else {
                break;
            };
            self.answers.draft.extend(self.process.memory.bytes(address, length)?)?;
        }
        // A reply that is too long to keep could not be left unread either.
        refuse_if(word(&self.answers.draft, 2) as usize > MAX_MESSAGE - HEAD)?;
        let thread = self.process.threads.current;
        self.wine.conversation =
            Conversation { answer: 0, unread: 0, pipe, is_asking: true, thread };
        Ok(self.answers.draft.len() as u64)
    }

    fn give_reply(&mut self, pipe: u32, to: u64, length: u64) -> Reply {
        let mut talk = self.wine.conversation;
        refuse_if(
            talk.thread != self.process.threads.current || !talk.is_asking && talk.unread == 0,
        )?;
        if talk.is_asking {
            talk.answer = self.answers.find(&mut self.wine.answers_in_use, talk.pipe, pipe)?;
        }
        let (start, end) = self.answers.known[talk.answer].reply;
        // It would wait for another thread, which the real server cannot see running.
        refuse_if(word(self.answers.text.at((start, end)), 0) == PENDING)?;
        let start = if talk.is_asking { start } else { end - talk.unread };
        let length = length.min((end - start).into()) as u32;
        self.process.memory.write_bytes(to, self.answers.text.at((start, start + length)))?;
        self.wine.conversation =
            Conversation { unread: end - start - length, is_asking: false, ..talk };
        Ok(length.into())
    }

    /// `recvmsg` for the descriptor that goes with the last reply. Its data is the handle.
    fn give_descriptor(&mut self, socket: u32, message: u64) -> Reply {
        /// A `cmsghdr` for one descriptor: its length, `SOL_SOCKET` and `SCM_RIGHTS`.
        const RIGHTS: [u32; 4] = [20, 0, 1, 1];
        const CONTROL_SIZE: u64 = 24;
        let index = self.wine.conversation.answer;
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
                assert!(control[..4] == RIGHTS && self.answers.descriptors <= MAX_PASSED);
                *self.answers.known[index].passed.insert((control[4], handle))
            }
        };
        let number = self.adopt_passed(real)? as u32;
        let [_, _, parts, _, control, _] = self.process.memory.read::<[u64; 6]>(message)?;
        let data = self.process.memory.read::<u64>(parts)?;
        self.process.memory.write(data, handle)?;
        self.process.memory.write(control, RIGHTS)?;
        self.process.memory.write(control + 16, number)?;
        self.process.memory.write(message + 40, [CONTROL_SIZE, 0]).map(|()| 4)
    }

    /// Gives the program a descriptor for the file behind a real one.
    fn adopt_passed(&mut self, real: u32) -> Reply {
        let stat = sys::fstat(real.into())?;
        let flags = sys::query(real, F_GETFL)? as u32;
        let node = self.files.node_for(stat.identity());
        refuse_if(node.is_none() && ![S_IFREG, S_IFDIR, S_IFCHR].contains(&stat.kind()))?;
        let is_output =
            |output: &Option<Stat>| output.is_some_and(|it| it.identity() == stat.identity());
        let object = if let Some(node) = node {
            Object::Node(node)
        } else if flags & O_ACCMODE != O_RDONLY
            && let Some(stream) = self.machine.outputs.iter().position(is_output)
        {
            Object::Output(stream as u8)
        } else {
            self.adopt_file(real, flags, stat)?
        };
        let file = self.open_file_for(object, real, flags)?;
        if let Object::Node(node) = file.object {
            self.name_if_new(node, real)?;
        }
        self.add_file(file)
    }

    /// Gives a file its name if the server has made it, after the name was looked up in vain.
    fn name_if_new(&mut self, node: u16, real: u32) -> Result {
        let path = self.real.path_behind(real)?;
        if self.files.node(node).stat.links > 0
            && let Ok(ResolvedPath { parent, found: None }) =
                self.resolve_bytes(AT_FDCWD, path.text(), false)
        {
            self.files.node(node).stat.links -= 1;
            self.add_name(&parent, node)?;
        }
        Ok(())
    }

    /// Whether this run got `handle` by a request that ends with the input's path.
    pub(super) fn is_input_handle(&self, handle: u32) -> bool {
        let (answers, setup) = (&self.answers, &Host.setup);
        self.wine.answers_in_use.iter().any(|&index| {
            let request = answers.text.at(answers.known[usize::from(index)].request);
            answers.handle(index) == handle && request.ends_with(setup.input_path())
        })
    }
}

//! Calls that send and receive on a socket with flags, addresses and control messages.

use super::transfer::ADDRESSED;
use crate::guest::cpu;
use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{MAX_PASSED_FILES, Object, OpenFile, Received};
use crate::guest::linux::SocketAddress;
use crate::guest::prelude::*;
use crate::guest::process::{Buffers, Descriptor, Memory};

/// The flags of `recvmsg` and its kin that are modelled.
const RECEIVING_FLAGS: u64 =
    MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT | MSG_WAITALL | MSG_NOSIGNAL | MSG_CMSG_CLOEXEC;
/// Those of `sendmsg` and its kin, with `MSG_DONTROUTE`, `MSG_EOR` and `MSG_CONFIRM`.
const SENDING_FLAGS: u64 = MSG_DONTWAIT | MSG_NOSIGNAL | 0x4 | 0x80 | 0x800;
const MSG_CTRUNC: u64 = 8;
const MSG_MORE: u64 = 0x8000;
const MSG_WAITFORONE: u64 = 0x1_0000;
const MSG_CMSG_CLOEXEC: u64 = 0x4000_0000;

/// The level and the type of a control message that passes descriptors.
const RIGHTS: u64 = 1 << 32 | SOCKET_LEVEL as u64;

/// The size of `struct cmsghdr`: a word for the message's size, and then its level and type.
fn control_header() -> u64 {
    cpu::word_size() + 8
}

/// The first members of `struct msghdr`, which each take a word.
#[derive(Clone, Copy)]
struct MessageHeader {
    name: u64,
    name_length: u64,
    buffers: u64,
    buffer_count: u64,
    control: u64,
    control_length: u64,
}

impl MessageHeader {
    /// The places of the words that the kernel writes. The last follows it in `struct mmsghdr`.
    const NAME_LENGTH: u64 = 1;
    const CONTROL_LENGTH: u64 = 5;
    const FLAGS: u64 = 6;
    const LENGTH: u64 = 7;

    fn read(memory: &mut Memory, pointer: u64) -> Result<Self> {
        let [name, name_length, buffers, buffer_count, control, control_length, _] =
            memory.read_words(pointer)?;
        Ok(Self { name, name_length, buffers, buffer_count, control, control_length })
    }
}

impl Kernel {
    pub fn message_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let call: fn(&mut Kernel, Arguments) -> Reply = match number {
            nr::RECVFROM => Self::receive_from,
            nr::RECVMSG => Self::receive_message,
            nr::RECVMMSG => Self::receive_messages,
            nr::SENDTO => |kernel, [socket, from, length, flags, to, to_length]| {
                let flags = kernel.sending_flags(socket, flags, to, to_length)?;
                kernel.send(socket, Buffers::One(from, length), None, flags)
            },
            nr::SENDMSG => Self::send_message,
            nr::SENDMMSG => Self::send_messages,
            _ => return None,
        };
        Some(self.socket(arguments[0]).and_then(|_| call(self, arguments)))
    }

    fn write_sender(&mut self, file: OpenFile, to: u64, length: u64) -> Reply {
        match file.object {
            _ if to == 0 => Ok(0),
            Object::Datagrams => self.write_address(self.machine.input_socket.peer, to, length),
            Object::Netlink { .. } => self.write_address(SocketAddress::netlink(0), to, length),
            _ => self.process.memory.write(length, 0_u32).map(|()| 0),
        }
    }

    fn receive_from(
        &mut self,
        [socket, to, length, flags, sender, sender_length]: Arguments,
    ) -> Reply {
        let (file, flags) = (self.file(socket)?, known_flags(flags, RECEIVING_FLAGS)?);
        let received = self.receive_on_socket(socket, Buffers::One(to, length), flags)?;
        self.drop_passed(file, received.passed)?;
        self.write_sender(file, sender, sender_length)?;
        Ok(if flags & MSG_TRUNC != 0 { received.whole } else { received.length })
    }

    /// Closes the next `count` open files that have been passed to a socket.
    pub fn drop_passed(&mut self, file: OpenFile, count: u8) -> Result {
        let Object::Pair { from, .. } = file.object else { return Ok(()) };
        (0..count).try_for_each(|_| {
            self.files.take_passed(from).map_or(Ok(()), |it| self.release_file(it))
        })
    }

    fn receive_message(&mut self, [socket, pointer, flags, ..]: Arguments) -> Reply {
        let field = |place: u64| pointer + place * cpu::word_size();
        let (file, flags) = (self.file(socket)?, known_flags(flags, RECEIVING_FLAGS)?);
        let message = MessageHeader::read(&mut self.process.memory, pointer)?;
        unsupported_if(
            file.object.is_input_socket() && self.machine.input_socket.has_other_control_messages,
        )?;
        let Received { length, whole, passed } = self.receive_on_socket(
            socket,
            Buffers::Many(message.buffers, message.buffer_count),
            flags,
        )?;
        self.write_sender(file, message.name, field(MessageHeader::NAME_LENGTH))?;
        let control = match file.object {
            Object::Pair { from, .. } if passed > 0 => {
                self.give_passed(from, passed, &message, flags)
            }
            Object::Datagrams => self.give_destination(&message),
            _ => Ok((0, true)),
        };
        let (control_length, is_complete) = control.map_err(Stop::unless_error)?;
        let result = flags & MSG_CMSG_CLOEXEC
            | if length < whole { MSG_TRUNC } else { 0 }
            | if is_complete { 0 } else { MSG_CTRUNC };
        self.process.memory.write_word(field(MessageHeader::CONTROL_LENGTH), control_length)?;
        self.process.memory.write(field(MessageHeader::FLAGS), result as u32)?;
        Ok(if flags & MSG_TRUNC != 0 { whole } else { length })
    }

    /// Writes the control message that comes with the input's datagrams, if one does. Returns its
    /// size, and whether it had room.
    fn give_destination(&mut self, message: &MessageHeader) -> Result<(u64, bool)> {
        let (words, size) = self.machine.input_socket.destination_message().unwrap_or_default();
        unsupported_if(size > 0 && cpu::is_32_bit())?;
        if message.control_length < size {
            return unsupported_if(message.control_length > 0).map(|()| (0, false));
        }
        self.process
            .memory
            .write_bytes(message.control, &pod::bytes_of(&words)[..size as usize])?;
        Ok((size, true))
    }

    /// The same for `count` open files from the queue `node`, which get descriptors.
    fn give_passed(
        &mut self,
        node: u16,
        count: u8,
        message: &MessageHeader,
        flags: u64,
    ) -> Result<(u64, bool)> {
        let room = if message.control == 0 { 0 } else { message.control_length };
        let mut end = control_header();
        for _ in 0..count {
            let file = self.files.take_passed(node).ok_or(Stop::Unsupported)?;
            if end + 4 <= room {
                let descriptor = Descriptor { file, close_on_exec: flags & MSG_CMSG_CLOEXEC != 0 };
                let number =
                    self.assign_descriptor(self.process.descriptors.lowest_free(0)?, descriptor)?;
                self.process.memory.write(message.control + end, number as u32)?;
                end += 4;
            }
            self.release_file(file)?;
        }
        if end == control_header() {
            return Ok((0, false));
        }
        self.process.memory.write_word(message.control, end)?;
        self.process.memory.write(message.control + cpu::word_size(), RIGHTS)?;
        Ok((
            end.next_multiple_of(cpu::word_size()).min(room),
            end == control_header() + 4 * u64::from(count),
        ))
    }

    /// Checks the flags and the destination of a call that sends.
    fn sending_flags(&mut self, socket: u64, flags: u64, to: u64, length: u64) -> Reply {
        let object = self.file(socket)?.object;
        let flags = known_flags(
            flags,
            SENDING_FLAGS
                | if matches!(object, Object::Datagrams | Object::Connected { .. }) {
                    0
                } else {
                    MSG_MORE
                },
        )?;
        if to == 0 {
            return Ok(flags);
        }
        let address = self.read_address(to, length)?;
        let is_peer = match object {
            Object::Datagrams => address.is_same_host_and_port(&self.machine.input_socket.peer),
            Object::Netlink { .. } => address.is_same_netlink(&SocketAddress::netlink(0)),
            _ => false,
        };
        unsupported_if(!is_peer).map(|()| flags | ADDRESSED)
    }

    fn send_message(&mut self, [socket, pointer, flags, ..]: Arguments) -> Reply {
        let message = MessageHeader::read(&mut self.process.memory, pointer)?;
        let to = if message.name_length as u32 == 0 { 0 } else { message.name };
        let (file, flags) =
            (self.file(socket)?, self.sending_flags(socket, flags, to, message.name_length)?);
        let buffers = Buffers::Many(message.buffers, message.buffer_count);
        if let Object::Pair { to, .. } = file.object {
            let (length, passed) =
                (buffers.length(&mut self.process.memory)?, self.files_to_pass(&message)?);
            return self.write_pair((file, to), (buffers, length), flags, &passed);
        } else if message.control_length != 0 {
            // A server may say which of its addresses to answer from; nothing else is modelled.
            let header = self.process.memory.read(message.control).map_err(Stop::unless_error)?;
            unsupported_if(
                file.object != Object::Datagrams || flags & ADDRESSED == 0 || cpu::is_32_bit(),
            )?;
            unsupported_if(
                !self.machine.input_socket.is_source_message(header, message.control_length),
            )?;
        }
        self.send(socket, buffers, None, flags)
    }

    /// The open files that a message passes, if it has no other control message.
    fn files_to_pass(&mut self, message: &MessageHeader) -> Result<List<u16, MAX_PASSED_FILES>> {
        let mut files = List::new();
        if message.control_length == 0 {
            return Ok(files);
        }
        let memory = &mut self.process.memory;
        let size = memory.read_word(message.control).map_err(Stop::unless_error)?;
        let kind: u64 =
            memory.read(message.control + cpu::word_size()).map_err(Stop::unless_error)?;
        let is_whole = (control_header()..=message.control_length).contains(&size);
        unsupported_if(
            !is_whole
                || kind != RIGHTS
                || message.control_length
                    >= size.next_multiple_of(cpu::word_size()) + control_header(),
        )?;
        for index in 0..(size - control_header()) / 4 {
            let number =
                self.process.memory.read::<u32>(message.control + control_header() + 4 * index)?;
            files.push(self.process.descriptors.get(number.into())?.file)?;
        }
        Ok(files)
    }

    fn send_messages(&mut self, given @ [socket, _, count, flags, ..]: Arguments) -> Reply {
        let file = self.file(socket)?;
        let may_wait = matches!(file.object, Object::Pair { .. })
            && file.flags & O_NONBLOCK == 0
            && flags & MSG_DONTWAIT == 0;
        // It would wait for room for every message, and not only for the first.
        unsupported_if(may_wait && count as u32 > 1 && file.socket_type() == STREAM)?;
        let sent = self.each_message(given, Self::send_message)?;
        unsupported_if(may_wait && sent < (count as u32).into()).map(|()| sent)
    }

    fn receive_messages(&mut self, [socket, array, count, flags, timeout, _]: Arguments) -> Reply {
        let waits = self.file(socket)?.flags & O_NONBLOCK == 0 && flags & MSG_DONTWAIT == 0;
        // It would wait until the array is full, or write back what is left of the time.
        unsupported_if(waits && flags & MSG_WAITFORONE == 0 && count as u32 > 1 || timeout != 0)?;
        self.each_message(
            [socket, array, count, flags & !MSG_WAITFORONE, 0, 0],
            Self::receive_message,
        )
    }

    fn each_message(
        &mut self,
        given: Arguments,
        transfer: fn(&mut Kernel, Arguments) -> Reply,
    ) -> Reply {
        const MAX_MESSAGES: u64 = 1024;
        let length_at = MessageHeader::LENGTH * cpu::word_size();
        let [socket, array, count, flags, ..] = given;
        let count = u64::from(count as u32).min(MAX_MESSAGES);
        for index in 0..count {
            let message = array.wrapping_add(index * (length_at + cpu::word_size()));
            let flags = if index == 0 { flags } else { flags | MSG_DONTWAIT };
            match transfer(self, [socket, message, flags, 0, 0, 0]) {
                Ok(length) => self.process.memory.write(message + length_at, length as u32)?,
                Err(Stop::Error(EAGAIN | ECONNREFUSED)) if index > 0 => return Ok(index),
                Err(Stop::Error(_)) if index > 0 => return Err(Stop::Unsupported),
                Err(stop) => return Err(stop),
            }
            self.process.thread().progress = 0;
        }
        Ok(count)
    }
}

fn known_flags(flags: u64, known: u64) -> Reply {
    Some(u64::from(flags as u32)).filter(|flags| flags & !known == 0).ok_or(Stop::Unsupported)
}

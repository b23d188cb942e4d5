//! `getsockopt` and `setsockopt`. The kernel answers and checks values; a run only notes which
//! options it has set, and is handed over if it asks for one of those.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Object, OpenFile, SocketKind};
use crate::guest::linux::Template;
use crate::guest::prelude::*;

/// Options that change nothing on the input's socket, since the peer takes all that is sent, and sends
/// its next message before any time passes. A pair heeds its buffer's size, and a run is handed over
/// if it waits on another socket that has a timeout.
const WITHOUT_EFFECT: [(u32, u32); 24] = [
    (SOCKET_LEVEL, 2), // SO_REUSEADDR
    (SOCKET_LEVEL, 6), // SO_BROADCAST
    SO_SNDBUF,
    (SOCKET_LEVEL, 8),  // SO_RCVBUF
    (SOCKET_LEVEL, 9),  // SO_KEEPALIVE
    (SOCKET_LEVEL, 10), // SO_OOBINLINE
    (SOCKET_LEVEL, 12), // SO_PRIORITY
    (SOCKET_LEVEL, 13), // SO_LINGER
    (SOCKET_LEVEL, 15), // SO_REUSEPORT
    SO_RCVTIMEO,
    SO_SNDTIMEO,
    (TCP, 1),  // TCP_NODELAY
    (TCP, 3),  // TCP_CORK
    (TCP, 4),  // TCP_KEEPIDLE
    (TCP, 5),  // TCP_KEEPINTVL
    (TCP, 6),  // TCP_KEEPCNT
    (TCP, 12), // TCP_QUICKACK
    (TCP, 18), // TCP_USER_TIMEOUT
    (TCP, 25), // TCP_NOTSENT_LOWAT
    (IP, 1),   // IP_TOS
    (IP, 2),   // IP_TTL
    IP_RECVERR,
    IPV6_RECVERR,
    (IPV6, 67), // IPV6_TCLASS
];

/// The other options that a connection has from the socket that it was accepted on.
const INHERITED: [(u32, u32); 10] = [
    SO_TYPE,
    SO_DOMAIN,
    SO_ERROR,
    SO_RCVLOWAT,
    (SOCKET_LEVEL, 25), // SO_BINDTODEVICE
    (SOCKET_LEVEL, 36), // SO_MARK
    (IP, 19),           // IP_TRANSPARENT
    (SOCKET_LEVEL, 38), // SO_PROTOCOL
    (IP, 4),            // IP_OPTIONS
    (IPV6, 26),         // IPV6_V6ONLY
];

const IP_RECVERR: (u32, u32) = (IP, 11);
const IPV6_RECVERR: (u32, u32) = (IPV6, 25);
/// Later options may do more than answer, such as to open a descriptor.
const MAX_PLAIN_OPTION: u32 = 59;

const SO_PEERCRED: (u32, u32) = (SOCKET_LEVEL, 17);

impl OpenFile {
    fn has_set(&self, option: (u32, u32)) -> bool {
        WITHOUT_EFFECT
            .iter()
            .position(|&it| it == option)
            .is_some_and(|at| self.options >> at & 1 != 0)
    }

    /// Whether it has asked a socket to queue its errors.
    pub fn keeps_errors(&self) -> bool {
        self.has_set(if matches!(self.socket, Some(SocketKind(INET, _))) {
            IP_RECVERR
        } else {
            IPV6_RECVERR
        })
    }
}

impl Kernel {
    pub fn set_option(&mut self, [socket, level, name, from, length, _]: Arguments) -> Reply {
        const MAX_VALUE: u64 = 16;
        let (file, length) = (self.file(socket)?, u64::from(length as u32));
        let index = WITHOUT_EFFECT.iter().position(|&it| it == (level as u32, name as u32));
        unsupported_if(length > MAX_VALUE)?;
        let (index, SocketKind(family, kind)) = index.zip(file.socket).ok_or(Stop::Unsupported)?;
        let value =
            self.process.memory.bytes(from, length).map_err(Stop::unless_error)?.as_ptr() as u64;
        let trial = Template::TrialSocket([family.into(), kind.into(), 0]);
        let [real, _] = self.real.template(trial).map_err(Stop::unless_error)?;
        // SAFETY: none of these options makes the kernel write memory.
        unsafe { sys::call(nr::SETSOCKOPT, [real.into(), level, name, value, length]) }?;
        let (changed, option) = (self.open_file(socket)?, WITHOUT_EFFECT[index]);
        changed.options |= 1 << index;
        changed.has_timeout |= [SO_RCVTIMEO, SO_SNDTIMEO].contains(&option);
        if let (Object::Pair { to, .. }, SO_SNDBUF) = (file.object, option) {
            self.files.node(to).queue.capacity = sys::socket_option(real, SO_SNDBUF)?.0[0];
            self.notify(|other| other.object == file.object, POLLOUT);
        }
        Ok(0)
    }

    pub fn get_option(&mut self, [socket, level, name, to, length, _]: Arguments) -> Reply {
        const ESTABLISHED: u32 = 1;
        const CLOSE_WAIT: u32 = 8;
        let (file, option) = (self.file(socket)?, (level as u32, name as u32));
        let room =
            u32::try_from(self.process.memory.read::<u32>(length)? as i32).map_err(|_| EINVAL)?;
        // It would tell of the agent.
        unsupported_if(
            option == SO_PEERCRED
                && !file.may_be_inherited
                && (self.family.has_started_any || self.process.settings.credentials.has_changed),
        )?;
        let is_known = match WITHOUT_EFFECT.iter().position(|&it| it == option) {
            // Some of them change each other.
            Some(_) => file.options == 0,
            None if option == TCP_INFO => file.shut == 0 && self.bound_address(socket)?.is_none(),
            // The real socket of a connection is the one that it was accepted on.
            None if matches!(file.object, Object::Stream(_)) => INHERITED.contains(&option),
            None => {
                option.0 == SOCKET_LEVEL && option.1 <= MAX_PLAIN_OPTION && file.options == 0
                    || INHERITED.contains(&option)
            }
        };
        // A shorter value is not always the start of the longer one.
        unsupported_if(!is_known || room < 4)?;
        let (mut value, size) = sys::socket_option(file.real, option)?;
        if option == TCP_INFO && matches!(file.object, Object::Stream(_)) {
            // The state comes first. The timings and counts behind it differ from run to run.
            let state = if self.network.has_hung_up() { CLOSE_WAIT } else { ESTABLISHED };
            value[0] = value[0] & !0xff | state;
        }
        if let Object::Pair { from, .. } = file.object
            && option == SO_ERROR
            && self.files.take_reset(from).is_err()
        {
            value[0] = ECONNRESET.0.into();
        }
        if matches!(file.object, Object::Connected { .. })
            && option == SO_ERROR
            && self.take_refusal(socket).is_err()
        {
            value[0] = ECONNREFUSED.0.into();
        }
        let size = size.min(room);
        self.process.memory.write_bytes(to, &pod::bytes_of(&value)[..size as usize])?;
        self.process.memory.write(length, size).map(|()| 0)
    }
}

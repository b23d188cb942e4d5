//! Giving the sockets that a run makes an address, listening on them, and connecting them.
//!
//! The program's network has only loopback, and nobody in it but the input's peer. So no client
//! comes to a new listener, unless the run includes the server's start-up and that is the input's. A port that no
//! socket has refuses whatever is sent to it. A run that would reach another socket, if only its own, is handed over.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{BoundSocket, Object, OpenFile, SocketKind};
use crate::guest::kernel::net::peer::Medium;
use crate::guest::linux::{InputSocket, SocketAddress};
use crate::guest::prelude::*;

/// The bit of `OpenFile::options` for a socket whose real one no longer shows its state.
const HAS_CHANGED: u32 = 1 << 31;
/// The size of the family at the start of an address.
const FAMILY_SIZE: u64 = 2;

impl Kernel {
    /// The address that the run has given the socket behind `number`.
    pub(super) fn bound_address(&mut self, number: u64) -> Result<Option<SocketAddress>> {
        let file = self.process.descriptors.get(number)?.file;
        Ok(self.files.bound.iter().find(|it| it.file == file).map(|it| it.address))
    }

    fn set_address(&mut self, number: u64, address: SocketAddress) -> Reply {
        let file = self.process.descriptors.get(number)?.file;
        self.open_file(number)?.options |= HAS_CHANGED;
        self.files.bound.retain(|it| it.file != file);
        self.files.bound.push(BoundSocket { file, address })?;
        let file = self.file(number)?;
        if file.object == Object::Unconnected && file.socket_type() == DATAGRAM {
            self.start_peer_if_awaited(number, Object::Datagrams, Medium::Datagrams)?;
        }
        Ok(0)
    }

    /// Makes the socket behind `number` the input's `object`, if it has the address of that.
    fn start_peer_if_awaited(&mut self, number: u64, object: Object, medium: Medium) -> Result {
        let awaited = Host.checks.server_socket;
        if self.network.medium == Medium::None
            && (awaited.is_datagram != 0) == (medium == Medium::Datagrams)
            && let Some(socket) =
                self.bound_address(number)?.and_then(|it| InputSocket::of_shared(&awaited, it))
        {
            (self.machine.input_socket, self.open_file(number)?.object) = (socket, object);
            self.network.begin(medium);
            self.notify(|file| file.object == object, POLLIN);
        }
        Ok(())
    }

    /// Hands the run over unless the process is known to have the network to itself.
    fn check_own_network(&self) -> Result {
        unsupported_if(Host.setup.has_namespaces == 0 || self.process.settings.is_landlocked)
    }

    /// Whether a socket of this `kind` may have the port, among the run's or the real ones.
    fn may_be_taken(&mut self, kind: u16, port: u16) -> bool {
        let has_kind =
            |it: &&BoundSocket| self.files.open[usize::from(it.file)].socket_type() == kind;
        let is_ours =
            self.files.bound.iter().filter(has_kind).any(|it| it.address.port() == Some(port));
        is_ours || !self.real.is_port_free(kind, port)
    }

    /// A port such as the kernel chooses.
    fn free_port(&mut self, kind: u16) -> Result<u16> {
        const CHOICES: Range<u16> = 50_000..50_100;
        { CHOICES }.find(|&port| !self.may_be_taken(kind, port)).ok_or(Stop::Unsupported)
    }

    /// The path in the Unix `address`, which lies at `pointer`.
    fn path_in(&mut self, address: SocketAddress, pointer: u64) -> Reply {
        let (path, length) =
            (pointer + FAMILY_SIZE, address.path_length().ok_or(Stop::Unsupported)?);
        // The address's length need not count the terminator, but we look for one.
        unsupported_if(!matches!(self.process.memory.read::<u8>(path + length), Ok(0)))
            .map(|()| path)
    }

    pub(super) fn bind(&mut self, number: u64, pointer: u64, length: u64) -> Reply {
        /// Whether lower ports may be taken depends on privileges and settings.
        const MIN_USUAL_PORT: u16 = 1024;
        let (file, address) = (self.file(number)?, self.read_address(pointer, length)?);
        let (Object::Unconnected, Some(SocketKind(family, kind))) = (file.object, file.socket)
        else {
            return self.bind_netlink(number, address);
        };
        unsupported_if(family != address.family() || self.bound_address(number)?.is_some())?;
        if family == UNIX {
            let path = self.path_in(address, pointer)?;
            let parent = self.resolve_new(AT_FDCWD, path, false).map_err(|stop| match stop {
                Stop::Error(EEXIST) => EADDRINUSE.into(),
                other => other,
            })?;
            self.create(&parent, S_IFSOCK | 0o777)?;
            return self.set_address(number, address.up_to_terminator());
        }
        self.check_own_network()?;
        let wanted = address.port().ok_or(Stop::Unsupported)?;
        let address = self.real.local_address(kind, address.with_port(0))?;
        let is_unsure = wanted < MIN_USUAL_PORT && self.process.settings.credentials.has_changed;
        unsupported_if(wanted != 0 && (is_unsure || self.may_be_taken(kind, wanted)))?;
        let port = if wanted == 0 { self.free_port(kind)? } else { wanted };
        self.set_address(number, address.with_port(port))
    }

    pub(super) fn listen(&mut self, number: u64) -> Reply {
        let file = self.file(number)?;
        match (file.object, file.socket_type()) {
            (Object::Listener | Object::Silent(0), STREAM | PACKETS) => {}
            (Object::Unconnected, DATAGRAM) => return Err(EOPNOTSUPP.into()),
            (Object::Unconnected, _) if self.bound_address(number)?.is_some() => {
                self.open_file(number)?.object = Object::Silent(0);
                self.start_peer_if_awaited(number, Object::Listener, Medium::Listener)?;
            }
            _ => return Err(Stop::Unsupported),
        }
        Ok(0)
    }

    pub(super) fn connect(&mut self, number: u64, pointer: u64, length: u64) -> Reply {
        const NO_FAMILY: u16 = 0;
        let (file, address) = (self.file(number)?, self.read_address(pointer, length)?);
        let SocketKind(family, kind) = file.socket.ok_or(ENOTSOCK)?;
        let index = self.process.descriptors.get(number)?.file;
        if let (Object::Connected { has_error, .. }, NO_FAMILY) = (file.object, address.family()) {
            unsupported_if(file.is_reset || has_error)?;
            self.files.bound.retain(|it| it.file != index);
            self.open_file(number)?.object = Object::Unconnected;
            return Ok(0);
        }
        unsupported_if(
            family != address.family()
                && (family, kind, address.family()) != (INET6, DATAGRAM, INET),
        )?;
        if family == UNIX {
            let path = self.path_in(address, pointer)?;
            self.resolve(AT_FDCWD, path, true)?.existing()?;
            return Err(Stop::Unsupported);
        }
        self.check_own_network()?;
        unsupported_if(file.object != Object::Unconnected)?;
        let source = self.real.source_for(family, address)?;
        let port = address.port().ok_or(Stop::Unsupported)?;
        if kind == STREAM {
            // One that does not wait hears of it later.
            unsupported_if(self.may_be_taken(kind, port) || file.flags & O_NONBLOCK != 0)?;
            return Err(ECONNREFUSED.into());
        }
        unsupported_if(self.bound_address(number)?.is_some())?;
        let own_port = self.free_port(kind)?;
        self.open_file(number)?.object = Object::Connected { port, has_error: false };
        self.set_address(number, source.with_port(own_port))
    }

    /// Fails if the last datagram of a `Connected` socket has been refused, but only once.
    pub(super) fn take_refusal(&mut self, number: u64) -> Result {
        fail_if(core::mem::take(&mut self.open_file(number)?.is_reset), ECONNREFUSED)
    }

    /// Notes that the datagram which such a socket has just sent to `port` is refused.
    pub(super) fn note_refusal(&mut self, number: u64, file: OpenFile, port: u16) -> Result {
        let is_mixed = self.bound_address(number)?.is_some_and(|own| own.is_mapped());
        unsupported_if(is_mixed || port == 0 || self.may_be_taken(DATAGRAM, port))?;
        let index = self.process.descriptors.get(number)?.file;
        let socket = self.open_file(number)?;
        (socket.is_reset, socket.object) =
            (true, Object::Connected { port, has_error: file.keeps_errors() });
        self.notify_open_files(|other, _| other == index, POLLERR);
        Ok(())
    }
}

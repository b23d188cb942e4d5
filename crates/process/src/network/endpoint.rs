//! Socket addresses, as a program passes them to the kernel.

use std::ffi::OsStr;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::sys::socket::{SockaddrLike, SockaddrStorage, UnixAddr, bind, connect};

/// An address of a kind that we can reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// An IP address and a port.
    Inet(SocketAddr),
    /// A Unix socket in the file system.
    Path(PathBuf),
    /// A Unix socket with an abstract name.
    Abstract(Vec<u8>),
}

impl Endpoint {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let (family, rest) = bytes.split_first_chunk()?;
        let port = || rest.first_chunk().copied().map(u16::from_be_bytes);
        Some(match (i32::from(u16::from_le_bytes(*family)), rest) {
            (libc::AF_INET, _) => {
                Self::Inet((<[u8; 4]>::try_from(rest.get(2..6)?).ok()?, port()?).into())
            }
            (libc::AF_INET6, _) => {
                Self::Inet((<[u8; 16]>::try_from(rest.get(6..22)?).ok()?, port()?).into())
            }
            (libc::AF_UNIX, [0, name @ ..]) => Self::Abstract(name.into()),
            (libc::AF_UNIX, [_, ..]) => {
                Self::Path(OsStr::from_bytes(rest.split(|&byte| byte == 0).next()?).into())
            }
            _ => return None,
        })
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::from((self.family() as u16).to_le_bytes());
        bytes.extend(match self {
            Self::Inet(SocketAddr::V4(address)) => {
                [&address.port().to_be_bytes()[..], &address.ip().octets(), &[0; 8]].concat()
            }
            Self::Inet(SocketAddr::V6(address)) => {
                [&address.port().to_be_bytes()[..], &[0; 4], &address.ip().octets(), &[0; 4]]
                    .concat()
            }
            Self::Path(path) => [path.as_os_str().as_bytes(), &[0]].concat(),
            Self::Abstract(name) => [&[0], &name[..]].concat(),
        });
        bytes
    }

    pub(crate) fn family(&self) -> i32 {
        match self {
            Self::Inet(SocketAddr::V4(_)) => libc::AF_INET,
            Self::Inet(SocketAddr::V6(_)) => libc::AF_INET6,
            _ => libc::AF_UNIX,
        }
    }

    pub(crate) fn bind(&self, socket: &OwnedFd) -> io::Result<()> {
        Ok(bind(socket.as_raw_fd(), &*self.to_nix()?)?)
    }

    pub(crate) fn connect(&self, socket: &OwnedFd) -> io::Result<()> {
        Ok(connect(socket.as_raw_fd(), &*self.to_nix()?)?)
    }

    fn to_nix(&self) -> io::Result<Box<dyn SockaddrLike>> {
        Ok(match self {
            Self::Inet(address) => Box::new(SockaddrStorage::from(*address)),
            Self::Path(path) => Box::new(UnixAddr::new(path)?),
            Self::Abstract(name) => Box::new(UnixAddr::new_abstract(name)?),
        })
    }
}

/// The loopback address of `like`'s family.
pub(super) fn loopback(like: SocketAddr, port: u16) -> SocketAddr {
    let address: IpAddr =
        if like.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
    (address, port).into()
}

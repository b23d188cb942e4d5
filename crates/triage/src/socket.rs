//! The socket on which a program takes its input.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use inscio_folder::setup::{OsText, StoredEndpoint, StoredSocket};
use inscio_process::{Endpoint, Launcher, Role, Root, Source, Target};
use serde::{Deserialize, Serialize};

/// Where a reproducer must send, or serve, a network input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Socket {
    pub(crate) stored: StoredSocket,
}

impl Socket {
    /// Runs a network program as far as its input, to see where it takes that. Others are not run.
    pub fn of(target: &Target) -> Option<Self> {
        if target.source != Source::Network {
            return None;
        }
        let mut launcher = Launcher::new(target).ok()?;
        let stopped = launcher.stop_at_input(&[]).ok()?;
        let socket = stopped.socket()?;
        let address = match socket.endpoint()? {
            Endpoint::Inet(address) => StoredEndpoint::Inet(address),
            Endpoint::Path(path) => StoredEndpoint::Path(OsText::new(path)),
            Endpoint::Abstract(name) => {
                StoredEndpoint::Abstract(OsText::new(OsStr::from_bytes(&name)))
            }
        };
        let is_client = socket.role == Role::Client;
        Some(Self { stored: StoredSocket { is_client, is_datagram: socket.is_datagram, address } })
    }

    /// What `peer.py` is told: the program's role, the socket's kind, and its address.
    pub(crate) fn arguments(&self, root: &Root) -> [OsString; 4] {
        let (family, address) = match &self.stored.address {
            StoredEndpoint::Inet(address) => ("inet", address.to_string().into()),
            StoredEndpoint::Path(path) => {
                ("path", root.outside(&path.clone().into_os::<PathBuf>()).into())
            }
            // The name may hold zero bytes, which no argument can.
            StoredEndpoint::Abstract(name) => {
                let name: OsString = name.clone().into_os();
                let digits = name.as_bytes().iter().map(|byte| format!("{byte:02x}"));
                ("abstract", digits.collect::<String>().into())
            }
        };
        let role = if self.stored.is_client { "client" } else { "server" };
        let kind = if self.stored.is_datagram { "datagram" } else { "stream" };
        [role.into(), kind.into(), family.into(), address]
    }
}

//! A real S3 server on the loopback: SeaweedFS.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};

use tempfile::TempDir;

/// The options that give a port, the S3 service's first.
const PORTS: [&str; 8] = [
    "s3.port",
    "s3.port.grpc",
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
];

/// A server with its data in a temporary folder. It makes a bucket at the first write to it.
pub struct Weed {
    program: PathBuf,
    folder: TempDir,
    ports: [u16; 8],
    child: Option<Child>,
}

impl Weed {
    /// The secret key that it accepts.
    pub const SECRET: &str = "a-secret-for-tests";

    /// Chooses its ports, and does not start it yet. Without `weed`, see [`tool`](crate::tool).
    pub fn new() -> Option<Self> {
        let (program, folder) = (crate::tool("weed")?, tempfile::tempdir().expect("a folder"));
        let credentials = format!(r#"{{"accessKey": "tester", "secretKey": "{}"}}"#, Self::SECRET);
        let identity = format!(
            r#"{{"name": "tester", "actions": ["Admin"], "credentials": [{credentials}]}}"#
        );
        fs::write(folder.path().join("s3.json"), format!(r#"{{"identities": [{identity}]}}"#))
            .expect("a writable folder");
        // Below the ports that the kernel hands out, one of which might be taken while it is down.
        let from = 10_000 + (std::process::id() % 1000) as u16 * 10;
        let mut free = (from..).filter(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok());
        let ports = PORTS.map(|_| free.next().expect("a free port"));
        Some(Self { program, folder, ports, child: None })
    }

    /// Starts it with the data that it had, and waits until it listens.
    pub fn start(&mut self) {
        let log_path = self.folder.path().join("log");
        let log = File::create(&log_path).expect("a log");
        let mut command = Command::new(&self.program);
        command.current_dir(self.folder.path()).stderr(log.try_clone().expect("a log")).stdout(log);
        command.args(["-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]);
        command.args([
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=256",
            "-volume.max=32",
        ]);
        command.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]);
        command.args(["-filer.localSocket=filer.socket", "-s3.localSocket=s3.socket"]);
        command.args(PORTS.iter().zip(self.ports).map(|(name, port)| format!("-{name}={port}")));
        let address = self.address();
        let child = self.child.insert(command.spawn().expect("weed"));
        crate::wait_for(|| {
            let log = || fs::read_to_string(&log_path).unwrap_or_default();
            let is_running = child.try_wait().is_ok_and(|status| status.is_none());
            assert!(is_running, "weed has ended: {}", log());
            TcpStream::connect(&address).map_err(|_| format!("weed does not listen: {}", log()))
        });
    }

    /// Ends it with no warning.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = (child.kill(), child.wait());
        }
    }

    /// Where its S3 service listens.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.ports[0])
    }

    /// The environment of a client that finds it at `address`.
    pub fn variables(address: &str) -> [(String, String); 5] {
        let endpoint = format!("http://{address}");
        let variables = [
            ("AWS_ENDPOINT_URL", &endpoint[..]),
            ("AWS_ENDPOINT_URL_S3", &endpoint),
            ("AWS_ACCESS_KEY_ID", "tester"),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET),
            ("NO_PROXY", "127.0.0.1"),
        ];
        variables.map(|(name, value)| (name.into(), value.into()))
    }
}

impl Drop for Weed {
    fn drop(&mut self) {
        self.kill();
    }
}

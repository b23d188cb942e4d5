//! The simplest way to test a program: starting it, bare, for each input.

use std::fs::File;
use std::io::{self, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use inscio_engine::Source;

use crate::campaign::stay_on_one_core;
use crate::programs::Subject;

const DURATION: Duration = Duration::from_secs(3);
const MAX_START_UP: Duration = Duration::from_secs(10);

/// How many times a second that runs the sample. For a server it takes the TCP `port` that it listens on.
pub fn per_second(subject: &Subject, port: Option<u16>) -> Result<Option<f64>> {
    if subject.target()?.source == Source::Network && port.is_none() {
        return Ok(None);
    }
    let (_core, path, sample) = (stay_on_one_core()?, subject.sample_path()?, subject.sample()?);
    let mut command = Command::new(&subject.command[0]);
    command
        .args(subject.command[1..].iter().map(|word| word.replace("@@", &path.to_string_lossy())));
    command.current_dir(subject.path()).stdout(Stdio::null()).stderr(Stdio::null());
    let (started, mut runs) = (Instant::now(), 0);
    while started.elapsed() < DURATION {
        let mut child = command.stdin(File::open(&path)?).spawn()?;
        if let Some(port) = port {
            let sent = send(&mut child, port, &sample);
            child.kill()?;
            sent?;
        }
        child.wait()?;
        runs += 1;
    }
    Ok(Some(f64::from(runs) / started.elapsed().as_secs_f64()))
}

/// Sends `bytes` as soon as the `server` listens, and waits until it hangs up.
fn send(server: &mut Child, port: u16, bytes: &[u8]) -> Result<()> {
    let started = Instant::now();
    let mut stream = loop {
        match TcpStream::connect((Ipv4Addr::LOCALHOST, port)) {
            Ok(stream) => break stream,
            Err(error) => {
                ensure!(server.try_wait()?.is_none() && started.elapsed() < MAX_START_UP, error)
            }
        }
        std::thread::sleep(Duration::from_micros(100));
    };
    stream.write_all(bytes)?;
    stream.shutdown(Shutdown::Write)?;
    // A server that leaves bytes unread resets the connection.
    let _ = io::copy(&mut stream, &mut io::sink());
    Ok(())
}

//! The user's command for a gate that we cannot pass.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::{Error, Result};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT: u64 = 64 << 20;
/// How much of its standard error is quoted.
const MAX_COMPLAINT: u64 = 500;
/// Whether it has ended is asked ever more seldom, but at first this often.
const MIN_PAUSE: Duration = Duration::from_micros(200);
/// The shell's statuses for a command that it cannot find or start.
const NOT_STARTED: [i32; 2] = [126, 127];

/// What the command is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DataKind {
    /// A whole input with the changes in it, which a signature or the like would turn away.
    Input,
    /// The data as the program holds it after decoding, with the changes in it.
    Decoded,
}

/// A shell command that makes an input of what it reads.
#[derive(Clone, Debug)]
pub(crate) struct PostProcess(pub OsString);

impl PostProcess {
    /// What the command prints for `data`, or `None` if it declines by failing or printing nothing.
    pub fn run(&self, data: &[u8], kind: DataKind, sample: &[u8]) -> Result<Option<Vec<u8>>> {
        let run = CommandRun::run(&self.0, data, kind, sample, COMMAND_TIMEOUT)
            .map_err(|error| Error::PostProcess(format!("It could not be started: {error}")))?;
        let complaint = String::from_utf8_lossy(&run.stderr);
        let problem = match run.status {
            _ if run.stdout.len() as u64 > MAX_OUTPUT => {
                format!("It printed more than {} MB.", MAX_OUTPUT >> 20)
            }
            None => format!("It had not ended after {} seconds.", COMMAND_TIMEOUT.as_secs()),
            Some(status) if status.code().is_some_and(|code| NOT_STARTED.contains(&code)) => {
                format!("The shell said: {}", complaint.trim())
            }
            Some(status) if !status.success() || run.stdout.is_empty() => return Ok(None),
            Some(_) => return Ok(Some(run.stdout)),
        };
        Err(Error::PostProcess(problem))
    }
}

struct CommandRun {
    /// `None` if it had to be stopped.
    status: Option<ExitStatus>,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl CommandRun {
    fn run(
        command: &OsStr,
        data: &[u8],
        kind: DataKind,
        sample: &[u8],
        limit: Duration,
    ) -> io::Result<Self> {
        // Files rather than pipes, so that neither side can block the other.
        let (input, sample) = (file_with(data)?, file_with(sample)?);
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let group = ProcessGroup::start()?;
        let mut child = Command::new("/bin/sh")
            .arg("-c")
            .arg(command)
            .env("INSCIO_DATA", if kind == DataKind::Input { "input" } else { "decoded" })
            .env("INSCIO_SAMPLE", sample.path())
            .stdin(input.reopen()?)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?)
            .process_group(group.id())
            .spawn()?;
        let start = Instant::now();
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break Some(status);
            }
            if start.elapsed() > limit || stdout.metadata()?.len() > MAX_OUTPUT {
                killpg(Pid::from_raw(group.id()), Signal::SIGKILL)?;
                child.wait()?;
                break None;
            }
            std::thread::sleep((start.elapsed() / 8).max(MIN_PAUSE));
        };
        let stdout = contents(stdout, MAX_OUTPUT + 1)?;
        Ok(Self { status, stdout, stderr: contents(stderr, MAX_COMPLAINT)? })
    }
}

/// A process group that ends with us, even by `SIGKILL`: its leader waits on a pipe that we hold.
struct ProcessGroup(Child);

impl ProcessGroup {
    fn start() -> io::Result<Self> {
        let mut leader = Command::new("/bin/sh");
        leader.args(["-c", "read -r _; kill -s KILL 0"]).stdin(Stdio::piped()).process_group(0);
        leader.spawn().map(Self)
    }

    fn id(&self) -> i32 {
        self.0.id() as i32
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn file_with(bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new()?;
    file.write_all(bytes)?;
    Ok(file)
}

fn contents(mut file: File, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(command: &str) -> Result<Option<Vec<u8>>> {
        PostProcess(command.into()).run(b"data", DataKind::Decoded, b"sample")
    }

    #[test]
    fn the_command_gets_the_data_its_kind_and_the_sample() {
        let output = run(r#"cat - "$INSCIO_SAMPLE"; printf %s "$INSCIO_DATA""#).unwrap();
        assert_eq!(output.unwrap(), b"datasampledecoded");
    }

    #[test]
    fn failing_or_printing_nothing_declines() {
        assert_eq!(run("cat; exit 1").unwrap(), None);
        assert_eq!(run("true").unwrap(), None);
    }

    #[test]
    fn a_missing_command_is_an_error_that_names_it() {
        assert!(run("no-such-encoder").unwrap_err().to_string().contains("no-such-encoder"));
    }

    #[test]
    fn a_command_that_never_ends_is_stopped() {
        let limit = Duration::from_millis(50);
        let run =
            CommandRun::run("sleep 600 | cat".as_ref(), b"", DataKind::Input, b"", limit).unwrap();
        assert_eq!(run.status, None);
    }
}

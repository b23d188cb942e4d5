//! `inscio call`: the program that `--library` runs, and that reproduces what it finds.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::ValueEnum;
use inscio_binary::Binary;
use inscio_findings::library::{CHANGED_AT, CallCheck, INPUT};
use inscio_process::{End, Error, Launcher, Library, Target};

use crate::output;

/// What a library's function is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Takes {
    /// The input's address and length
    Buffer,
    /// The input file's path
    Path,
}

/// A library's function, and one input for it.
#[derive(clap::Args)]
pub struct Options {
    /// The shared library
    library: PathBuf,
    /// The function's name or address
    function: String,
    /// What the function takes
    #[arg(value_enum)]
    takes: Takes,
    /// The input
    file: PathBuf,
    /// Pass these six arguments, and say whether the function has changed the buffer
    #[arg(long, hide = true, value_delimiter = ',')]
    trial: Option<Vec<u64>>,
}

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let Options { library: path, function: name, takes, file, trial } = options;
    let library =
        Library::load(&path).with_context(|| format!("cannot load {}", path.display()))?;
    let function = match library.exported(&name) {
        Some(function) => function,
        None => library
            .at(Binary::open(&path)?.find(&name)?.address)
            .context("the loader has lost the library")?,
    };
    let bytes = match takes {
        Takes::Buffer => {
            fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?
        }
        Takes::Path => file.as_os_str().as_bytes().to_vec(),
    };
    let length = if takes == Takes::Buffer { bytes.len() } else { 0 };
    let buffer = terminated(bytes);
    let Some(trial) = trial else {
        function.call(buffer, length);
        return Ok(ExitCode::SUCCESS);
    };
    let mut arguments = <[u64; 6]>::try_from(trial).ok().context("--trial takes six numbers")?;
    // The allocator marks the end of a block that the function frees.
    let before = buffer[..buffer.len() / 2].to_vec();
    if arguments[0] == INPUT {
        arguments[0] = buffer.as_mut_ptr() as u64;
    }
    function.call_with(arguments);
    if let Some(offset) = before.iter().zip(&*buffer).rposition(|(old, new)| old != new) {
        output::print(&format!("{CHANGED_AT}{offset}\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Adds a zero, for a function that takes only a string. It also makes an empty input real memory.
/// The block is never freed here, as the function may do that, or keep it until the exit.
fn terminated(mut bytes: Vec<u8>) -> &'static mut [u8] {
    bytes.reserve_exact(1);
    bytes.push(0);
    bytes.leak()
}

/// The command that gives an input to `function`. Unless `takes` says, a trial tells what it takes:
/// a function that is handed a path and opens it wants one. One that takes neither is an error, or
/// with `takes` a warning.
pub fn command(
    library: &Path,
    function: &str,
    takes: Option<Takes>,
    environment: &[(OsString, OsString)],
) -> anyhow::Result<Vec<OsString>> {
    let (inscio, library) = (std::env::current_exe()?, std::path::absolute(library)?);
    let with = |takes: &str| -> Vec<OsString> {
        let start = [(&inscio).into(), "call".into(), (&library).into()];
        start.into_iter().chain([function, takes, "@@"].map(OsString::from)).collect()
    };
    let mut trial = Target::new(with("path"), None)?;
    trial.environment = environment.to_vec();
    let opens_path = match Launcher::new(&trial)?.stop_at_input(&[]) {
        Ok(_) => true,
        Err(Error::NeverRead(run))
            if run.end == Some(End::Exited(crate::FAILURE))
                && run.printed.starts_with(b"error: ") =>
        {
            let lines: Vec<_> =
                str::from_utf8(&run.printed[b"error: ".len()..])?.lines().map(str::trim).collect();
            bail!("{}", lines.join("\n"))
        }
        Err(Error::NeverRead(_)) => false,
        Err(error) => return Err(error.into()),
    };
    let takes_path = takes.map_or(opens_path, |takes| takes == Takes::Path);
    trial.command = with(if takes_path { "path" } else { "buffer" });
    let check = CallCheck::new(&trial).map(|mut check| check.of_function());
    if let Some(sign) = check.transpose()?.flatten() {
        let expected = if takes_path { "a path" } else { "a buffer and its length" };
        let problem = format!(
            "{function} would be misused, as it does not take just {expected}: {sign}\n\
             Its crashes would not be the library's bugs. Choose a function that takes only the input, \
             or write a small program that calls this one properly: inscio fuzz -- ./harness @@"
        );
        match takes {
            Some(_) => output::warn(&format!("{problem}\nNo finding will be confirmed.")),
            None => bail!(
                "{problem}\nTo go on anyway, with no finding confirmed, add --takes {}",
                trial.command[4].display()
            ),
        }
    }
    Ok(trial.command)
}

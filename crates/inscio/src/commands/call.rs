//! `inscio call`: the program that `--library` runs, and that reproduces what it finds.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, bail};
use clap::ValueEnum;
use inscio_binary::Binary;
use inscio_findings::library::CallCheck;
use inscio_process::calls::{Action, CHANGED_AT, Calls, INITIALIZE, INPUT, Step, Value};
use inscio_process::{DllCall, End, Error, Launcher, Library, LibraryFunction, Target, Wine};

use crate::output;

/// What a library's function is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Takes {
    /// The input's address and length
    Buffer,
    /// The input file's path
    Path,
    /// Whatever its calls say, which stand in the place of its name with semicolons between them
    #[value(hide = true)]
    Calls,
}

impl Takes {
    fn name(self) -> &'static str {
        match self {
            Self::Buffer => "buffer",
            Self::Path => "path",
            Self::Calls => "calls",
        }
    }
}

/// The function of a libFuzzer harness that takes the input.
const TEST_ONE_INPUT: &str = "LLVMFuzzerTestOneInput";

/// A library's function, and one input for it.
#[derive(clap::Args)]
pub struct Options {
    /// The shared library or DLL
    library: PathBuf,
    /// The function's name or address
    function: String,
    /// What the function takes
    #[arg(value_enum)]
    takes: Takes,
    /// The input
    file: PathBuf,
    /// Pass these six arguments, and say whether the function has changed the buffer. With calls,
    /// the first is added to the size of each buffer
    #[arg(long, hide = true, value_delimiter = ',')]
    trial: Option<Vec<u64>>,
}

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let Options { library: path, function, takes, file, trial } = options;
    if let Some(call) = DllCall::new(&path, &function, takes.name()) {
        let within = |path: &Path| {
            path.canonicalize()
                .map(|it| Wine::path_within(&it))
                .with_context(|| format!("cannot read {}", path.display()))
        };
        let error = Command::new(std::env::var_os("WINELOADER").unwrap_or("wine".into()))
            .arg(call.provide()?)
            .args([within(&path)?, within(&file)?])
            .exec();
        bail!("cannot start wine: {error}\nInstall it, as with `apt install wine`.");
    }
    let calls = Calls::of_command(&function, takes.name())?;
    let Calls(steps) = &calls;
    let library = Library::load(&path).map_err(|error| {
        let advice = "\nA 32-bit Linux library needs a small program that calls it, as in inscio fuzz -- ./harness @@";
        let is_32_bit = error.to_string().contains("ELFCLASS32");
        anyhow::anyhow!("cannot load {}: {error}{}", path.display(), if is_32_bit { advice } else { "" })
    })?;
    let mut functions = BTreeMap::new();
    for step in steps {
        if let Action::Call(name, _) = &step.action {
            functions.insert(name.as_str(), find(&library, &path, name)?);
        }
    }
    if let Some(initialize) = library.exported(INITIALIZE) {
        let words = vec![address_of(terminated(path.as_os_str().as_bytes().into())), 0].leak();
        initialize.call_with(&[1, words.as_mut_ptr() as u64].map(|it| cell(it).as_ptr() as u64));
    }
    let extra_room = trial.iter().flatten().next().map_or(0, |&size| size);
    if let Some((trial, &function)) = trial.zip(functions.get(&*function)) {
        return try_arguments(function, takes, &file, trial);
    }
    let mut values = Values { file: &file, input: (0, 0), extra_room, names: BTreeMap::new() };
    let first_read = steps.iter().position(Step::reads_input);
    for (index, step) in steps.iter().enumerate() {
        // The snapshot is taken here, so the steps before this one run only once.
        if first_read == Some(index) {
            let bytes = terminated(read(&file)?);
            values.input = (address_of(bytes), bytes.len() as u64 - 1);
        }
        if calls.needed_by(index).iter().any(|name| values.names[name].load(Ordering::Relaxed) == 0)
        {
            break;
        }
        let arguments = Vec::from_iter(step.values().iter().map(|value| values.get(value)));
        let result = match &step.action {
            Action::Call(name, _) => functions[&**name].call_with(&arguments),
            Action::Keep(_) => arguments[0],
        };
        if let Some(name) = &step.name {
            values.names.entry(name).or_insert_with(|| cell(0)).store(result, Ordering::Relaxed);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn find(library: &Library, path: &Path, name: &str) -> anyhow::Result<LibraryFunction> {
    match library.exported(name) {
        Some(function) => Ok(function),
        None => library
            .at(Binary::open(path)?.find(name)?.address)
            .context("the loader has lost the library"),
    }
}

fn read(file: &Path) -> anyhow::Result<Vec<u8>> {
    fs::read(file).with_context(|| format!("cannot read {}", file.display()))
}

/// What the arguments of calls stand for.
struct Values<'a> {
    file: &'a Path,
    /// The input's address and length, once it has been read.
    input: (u64, u64),
    /// How much larger each buffer is than the user has said.
    extra_room: u64,
    names: BTreeMap<&'a str, &'static AtomicU64>,
}

impl Values<'_> {
    fn get(&self, value: &Value) -> u64 {
        match value {
            Value::Number(number) => number.cast_unsigned(),
            Value::Text(bytes) => address_of(terminated(bytes.clone())),
            Value::Name(name) => self.names[&**name].load(Ordering::Relaxed),
            Value::Data => self.input.0,
            Value::Size => self.input.1,
            Value::Path => address_of(terminated(self.file.as_os_str().as_bytes().into())),
            Value::Buffer(size) => address_of(vec![0; (size + self.extra_room) as usize].leak()),
            Value::AddressOf(inner) => match &**inner {
                Value::Name(name) => self.names[&**name].as_ptr() as u64,
                other => cell(self.get(other)).as_ptr() as u64,
            },
        }
    }
}

/// A word that a function may change, and may keep the address of.
fn cell(value: u64) -> &'static AtomicU64 {
    Box::leak(Box::new(AtomicU64::new(value)))
}

fn address_of(bytes: &mut [u8]) -> u64 {
    bytes.as_mut_ptr() as u64
}

/// Calls `function` with the six arguments of a `trial`.
fn try_arguments(
    function: LibraryFunction,
    takes: Takes,
    file: &Path,
    trial: Vec<u64>,
) -> anyhow::Result<ExitCode> {
    let bytes = if takes == Takes::Path { file.as_os_str().as_bytes().into() } else { read(file)? };
    let buffer = terminated(bytes);
    let mut arguments = <[u64; 6]>::try_from(trial).ok().context("--trial takes six numbers")?;
    // The allocator marks the end of a block that the function frees.
    let before = buffer[..buffer.len() / 2].to_vec();
    if arguments[0] == INPUT {
        arguments[0] = address_of(buffer);
    }
    function.call_with(&arguments);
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

/// The file that the user means by `library`. A bare name that is no file here is looked for where the
/// loader mostly looks.
pub fn locate(library: &Path) -> PathBuf {
    const FOLDERS: [&str; 4] =
        ["/usr/local/lib", "/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"];
    let own = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = std::env::split_paths(&own).chain(FOLDERS.map(PathBuf::from));
    let is_bare = library.file_name() == Some(library.as_os_str()) && !library.exists();
    let found = folders.map(|folder| folder.join(library)).find(|path| is_bare && path.is_file());
    found.unwrap_or_else(|| library.into())
}

/// The command that gives an input to `function`. Unless `takes` says, a trial tells what it takes:
/// a function that is handed a path and opens it wants one. One that takes neither is an error, or
/// with `takes` a warning. With no `function`, it is that of a libFuzzer harness.
pub fn command(
    library: &Path,
    function: Option<&str>,
    takes: Option<Takes>,
    environment: &[(OsString, OsString)],
) -> anyhow::Result<Vec<OsString>> {
    let (inscio, library) = (std::env::current_exe()?, std::path::absolute(library)?);
    let is_harness = || Binary::open(&library).is_ok_and(|it| it.find(TEST_ONE_INPUT).is_ok());
    let function = function.or_else(|| is_harness().then_some(TEST_ONE_INPUT)).context(
        "--library needs to be told what to call\nGive --function NAME, or --call for each of several calls.",
    )?;
    let has_calls = takes == Some(Takes::Calls);
    let with = |takes: &str| -> Vec<OsString> {
        let start = [(&inscio).into(), "call".into(), (&library).into()];
        start.into_iter().chain([function, takes, "@@"].map(OsString::from)).collect()
    };
    let mut trial = Target::new(with(if has_calls { "calls" } else { "path" }), None)?;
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
        Err(Error::NeverRead(run)) if has_calls => {
            let end = run.end.map_or("does not go on".into(), |end| end.to_string());
            let said = String::from_utf8_lossy(&run.printed);
            let said =
                said.lines().next().map_or(String::new(), |line| format!(", printing: {line}"));
            bail!(
                "the calls never get to the input: their program {end}{said}\nCheck their order and their arguments."
            )
        }
        Err(Error::NeverRead(_)) => false,
        Err(error) => return Err(error.into()),
    };
    if has_calls {
        let check = CallCheck::new(&trial).map(|mut check| check.of_function());
        anyhow::ensure!(
            check.transpose()?.flatten().is_none(),
            "the calls crash whatever the input, so that would not be the library's bug\nCheck their order and their arguments."
        );
        return Ok(trial.command);
    }
    let takes_path = takes.map_or(opens_path, |takes| takes == Takes::Path);
    trial.command = with(if takes_path { "path" } else { "buffer" });
    let check = CallCheck::new(&trial).map(|mut check| check.of_function());
    if let Some(sign) = check.transpose()?.flatten() {
        let expected = if takes_path { "a path" } else { "a buffer and its length" };
        let problem = format!(
            "{function} would be misused, as it does not take just {expected}: {sign}\n\
             Its crashes would not be the library's bugs. Choose a function that takes only the input, \
             or call this one properly: with --call, or from a small program, as in inscio fuzz -- ./harness @@"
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

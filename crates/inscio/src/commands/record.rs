//! `inscio record`: samples for a server, from what a real client sends it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use inscio_process::{CONNECTION_SEPARATOR, Launcher, Recording, Side, Source, messages};
use itertools::Itertools;
use serde::Serialize;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::output::{self, Table};
use crate::program;

/// The options of `inscio record`.
#[derive(clap::Args)]
pub struct Options {
    /// The folder for the samples; those that are there stay
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,

    /// A shell command that talks to the server. It runs in the server's containment
    #[arg(long, value_name = "COMMAND")]
    client: OsString,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    program: program::Options,
}

#[derive(Serialize)]
struct Sample {
    path: String,
    socket: String,
    messages: usize,
    bytes: usize,
}

/// Runs the server and the client, and writes a sample for each connection.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let mut target = options.program.target()?;
    anyhow::ensure!(
        matches!(target.source, Source::Stdin | Source::Network)
            && target.platform.wine().is_none(),
        "`record` takes a Linux server, with no @@\nGive the command that starts it in the foreground."
    );
    target.source = Source::Network;
    let folder = &options.output;
    fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, inscio_engine::interrupt_flag().clone())?;
    }

    let mut launcher = Launcher::new(&target)?;
    let (mut server, mut unshown) = (launcher.listen()?, Vec::new());
    let sockets =
        Vec::from_iter(server.await_sockets()?.iter().map(|it| it.name().display().to_string()));
    let recordings = server.record(&options.client, |printed| {
        unshown.extend_from_slice(printed);
        while let Some(end) = unshown.iter().position(|&byte| byte == b'\n') {
            show(&Vec::from_iter(unshown.drain(..=end)));
        }
    })?;
    show(&unshown);

    let wanted =
        |it: &&Recording| target.socket.as_ref().is_none_or(|name| it.socket.is_named(name));
    let inputs = inputs(recordings.iter().filter(wanted));
    anyhow::ensure!(
        !inputs.is_empty(),
        "the server has read nothing from the client\nIt waits on {}, in a network of its own that has only loopback.",
        sockets.join(", ")
    );
    let mut samples = Vec::new();
    for (socket, input) in inputs {
        let path = save(folder, &input)
            .with_context(|| format!("cannot write in {}", folder.display()))?;
        let (path, messages) = (path.display().to_string(), messages(&input).count());
        samples.push(Sample { path, socket, messages, bytes: input.len() });
    }
    if options.json {
        output::json(&serde_json::json!({ "samples": samples }))
    } else {
        table(&samples).print()
    }?;
    Ok(ExitCode::SUCCESS)
}

fn show(line: &[u8]) {
    if !line.trim_ascii().is_empty() {
        output::log(&format!("client | {}", output::escape(line.trim_ascii_end())));
    }
}

/// An input for each connection, with its socket's name. One may need another before it, so each socket
/// that has had several also gets an input with them all.
fn inputs<'a>(recordings: impl Iterator<Item = &'a Recording>) -> Vec<(String, Vec<u8>)> {
    let named = recordings.filter_map(|it| {
        Some((it.socket.name().display().to_string(), it.conversation.input(Side::Client)?))
    });
    let mut inputs = Vec::from_iter(named);
    let by_socket = inputs
        .iter()
        .cloned()
        .into_group_map()
        .into_iter()
        .filter(|(_, all)| all.len() > 1)
        .sorted();
    inputs.extend(by_socket.map(|(socket, all)| (socket, all.join(CONNECTION_SEPARATOR))));
    inputs.into_iter().unique().collect()
}

/// Writes `input` to a new file in `folder`.
fn save(folder: &Path, input: &[u8]) -> io::Result<PathBuf> {
    for path in (1..).map(|number| folder.join(format!("conversation-{number}"))) {
        match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            file => return file?.write_all(input).map(|()| path),
        }
    }
    unreachable!("the numbers have no end")
}

fn table(samples: &[Sample]) -> Table {
    let mut table = Table::new(&["sample", "socket", ">messages", ">bytes"]);
    for Sample { path, socket, messages, bytes } in samples {
        table.row([path, socket, &messages.to_string(), &bytes.to_string()]);
    }
    table
}

//! `inscio man`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::{fs, io};

use anyhow::{Context, anyhow};
use clap::CommandFactory;
use clap_mangen::Man;

use crate::{Arguments, output, overwrite};

/// The options of `inscio man`.
#[derive(clap::Args)]
#[command(after_help = "To read one:  inscio man fuzz | man -l -")]
pub struct Options {
    /// The command whose page to print [default: inscio's own]
    command: Option<String>,

    /// Write every page into this folder, such as ~/.local/share/man/man1
    #[arg(long, value_name = "DIR", conflicts_with = "command")]
    into: Option<PathBuf>,
}

/// Prints one page, or writes them all.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let mut inscio = Arguments::command().disable_help_subcommand(true);
    inscio.build();
    if let Some(folder) = &options.into {
        let mut pages = [&inscio].into_iter().chain(inscio.get_subcommands()).map(page);
        let write = |page: Man| overwrite::write(&folder.join(page.get_filename()), &roff(&page)?);
        fs::create_dir_all(folder).and_then(|()| pages.try_for_each(write)).map_err(|cause| {
            let folder = folder.display();
            anyhow!("cannot write in {folder}: {cause}\nGive --into a folder that may be written.")
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    let command = match &options.command {
        None => &inscio,
        Some(name) => inscio
            .find_subcommand(name)
            .with_context(|| format!("there is no command {name}\n`inscio --help` lists them."))?,
    };
    output::print(&String::from_utf8(roff(&page(command))?)?)?;
    Ok(ExitCode::SUCCESS)
}

fn roff(page: &Man) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    page.render(&mut text).map(|()| text)
}

fn page(command: &clap::Command) -> Man {
    Man::new(command.clone()).source(concat!("inscio ", env!("CARGO_PKG_VERSION")))
}

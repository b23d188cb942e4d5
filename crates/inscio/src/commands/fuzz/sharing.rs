//! The options that set a campaign beside other fuzzers, on this machine or on others.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use inscio_campaign::Sharing;
use inscio_sync::Address;

/// AFL++ allows no longer name.
const MAX_NAME_LENGTH: usize = 50;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Other fuzzers")]
pub struct Options {
    /// Be the main instance OUT/NAME, whose queue AFL++'s secondary instances read
    #[arg(short = 'M', long, value_name = "NAME", value_parser = main_name, conflicts_with = "secondary")]
    main: Option<String>,

    /// Be the instance OUT/NAME; every instance reads the queues and crashes of the others in OUT
    #[arg(short = 'S', long, value_name = "NAME", value_parser = name)]
    secondary: Option<String>,

    /// Import from another fuzzer's corpus as it grows; may be repeated
    #[arg(short = 'F', long, value_name = "DIR")]
    foreign: Vec<PathBuf>,

    /// Share inputs and findings with other machines: s3://, gs://, az:// or a folder
    #[arg(long, value_name = "URL")]
    sync: Option<OsString>,

    /// The time between rounds with that store [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = pause, requires = "sync")]
    sync_every: Option<Duration>,

    /// Import what the others have, send what the store lacks, and stop without fuzzing
    #[arg(long)]
    catch_up: bool,
}

impl Options {
    /// The URL is checked here, since clap would repeat one that has a password.
    pub fn sharing(&self) -> anyhow::Result<Sharing> {
        let mut sharing = Sharing::default();
        sharing.name = self.main.clone().or(self.secondary.clone());
        sharing.is_main = self.main.is_some();
        sharing.foreign.clone_from(&self.foreign);
        sharing.store = self.sync.as_deref().map(Address::parse).transpose()?;
        sharing.every = self.sync_every.unwrap_or(sharing.every);
        sharing.only_catches_up = self.catch_up;
        Ok(sharing)
    }
}

fn name(text: &str) -> Result<String, String> {
    if text.len() > MAX_NAME_LENGTH || inscio_sync::plain_name(text) != text {
        return Err(format!("a name has 1 to {MAX_NAME_LENGTH} letters, digits, - and _"));
    }
    // An output folder with an instance of that name would look like an instance itself.
    if text == inscio_folder::Part::Findings.name() {
        return Err("inscio uses that name itself; choose another".into());
    }
    Ok(text.into())
}

/// After a colon, AFL++ takes the instance's part of the deterministic stages, such as `1/2`. Workers here divide those by themselves.
fn main_name(text: &str) -> Result<String, String> {
    let Some((before, part)) = text.split_once(':') else { return name(text) };
    let numbers = part.split_once('/').map(|(own, all)| (own.parse::<u32>(), all.parse::<u32>()));
    match numbers {
        Some((Ok(own), Ok(all))) if (1..=all).contains(&own) => name(before),
        _ => Err("write it as NAME, or as in main:1/2".into()),
    }
}

fn pause(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.05..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.05 to 3600")
}

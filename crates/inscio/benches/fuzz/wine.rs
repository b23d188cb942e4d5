//! Runs a second of a Windows program, beside starting Wine for each input.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use inscio_process::{Launcher, Wine};

use crate::campaign::{Campaign, stay_on_one_core};
use crate::programs::{INSCIO, Subject};
use crate::{Spread, table};

const SECONDS: u64 = 20;
const STARTS: u32 = 100;

/// `words` are a program and its sample; with none, the example is built with MinGW.
pub fn run(words: &[String]) -> Result<()> {
    let subject = match words {
        [] => Subject::new(
            "./sketch.exe @@",
            r#"examples=$SOURCES/../../../../examples; cp "$examples"/samples/* .
            x86_64-w64-mingw32-gcc -O2 -s "$examples/sketch.c" -o ../sketch.exe"#,
        )?,
        [program, sample] => Subject::new(&format!("{program} @@"), &format!("cp '{sample}' ."))?,
        _ => bail!("give the absolute paths of a Windows program and of its sample, or nothing"),
    };
    let target = subject.target()?;
    let wine = target.platform.wine().context("that is no Windows program")?;
    // The prefix is made once for each user, so that is not timed.
    drop(Launcher::new(&target)?);
    let cache = wine.prefix().ancestors().nth(3).context("the prefix is not in a cache")?;
    let cache = format!("XDG_CACHE_HOME={}", cache.display());

    table(&["program", "executor", "inscio", "Wine for each input", "ratio"]);
    let (mut rounds, mut executor) = (Vec::new(), String::new());
    for _ in 0..3 {
        let mut campaign = Campaign::start(&["env", &cache, INSCIO, "fuzz"], &subject, SECONDS)?;
        let (speed, rival) = (campaign.speed()?, starts_a_second(wine, &subject)?);
        executor = campaign.statistic("target_mode")?;
        rounds.push([speed, rival, speed / rival]);
    }
    let [speed, rival, ratio] = Spread::of_each(&rounds);
    let name = target.program.file_name().unwrap_or_default().display();
    println!("| {name} | {executor} | {speed:.0} | {rival:.0} | {ratio:.0} |");
    Ok(())
}

/// With a warm server and no services, in a prefix of its own that borrows inscio's drive C.
fn starts_a_second(wine: &Wine, subject: &Subject) -> Result<f64> {
    let (prefix, _core) = (tempfile::tempdir()?, stay_on_one_core()?);
    for name in ["drive_c", "dosdevices"] {
        symlink(wine.prefix().join(name), prefix.path().join(name))?;
    }
    for name in ["system.reg", "user.reg", "userdef.reg", ".update-timestamp"] {
        fs::copy(wine.prefix().join(name), prefix.path().join(name))?;
    }
    let run = |program: &Path, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.args(arguments).env("WINEPREFIX", prefix.path()).env("WINEDEBUG", "-all");
        command.env("WINEDLLOVERRIDES", "services.exe,explorer.exe,mscoree=d");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status()
    };
    let sample = Wine::path_within(&subject.sample_path()?).to_string_lossy().into_owned();
    let once = || run(wine.loader(), &[&subject.command[0], &sample]).map(drop);
    run("wineserver".as_ref(), &["-p"])?;
    let timed = once().and_then(|()| {
        let started = Instant::now();
        (0..STARTS).try_for_each(|_| once()).map(|()| started.elapsed())
    });
    for option in ["-k", "-w"] {
        run("wineserver".as_ref(), &[option])?;
    }
    Ok(f64::from(STARTS) / timed?.as_secs_f64())
}

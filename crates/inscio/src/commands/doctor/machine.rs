//! What this machine allows, found by trying it on inscio's own executable.

use std::path::PathBuf;

use inscio_process::machine::setting;
use inscio_process::{Containment, Launcher, Source, Target, ulimits};

use super::Checks;

/// The kernel's default. The snapshot executor splits mappings as it protects single pages.
const USUAL_MAP_COUNT: u64 = 65_530;

pub(super) fn check(report: &mut Checks, writable: &[PathBuf]) -> anyhow::Result<()> {
    let release = setting("kernel/osrelease").unwrap_or_default();
    report.add("kernel", format!("Linux {release}"), None);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    report.add("cores", format!("{cores}, and as many workers unless -j says otherwise"), None);
    if let Some(count) = setting("vm/max_map_count").and_then(|text| text.parse::<u64>().ok()) {
        let advice = "Large programs may not run from snapshots; raise vm.max_map_count.";
        let result = format!("up to {count} in a process");
        report.add("mappings", result, (count < USUAL_MAP_COUNT).then_some(advice));
    }
    if let Some(limits) = ulimits::in_force() {
        let advice =
            "The program inherits that, and it may rule out snapshots; use -m in its place.";
        report.add("limits", limits, Some(advice));
    }

    let mut target =
        Target::new(vec![std::env::current_exe()?.into(), "@@".into()], Some(Source::Argv))?;
    target.writable = writable.into();
    let mut launcher = Launcher::new(&target)?;
    if let Containment::Landlock { because } = launcher.containment() {
        let result = format!("Landlock and seccomp, for want of namespaces ({because})");
        let advice =
            "Writing a file fails: have the program write to /dev/null, or use --allow-write.";
        report.add("containment", result, Some(advice));
    } else {
        report.add("containment", "namespaces, with a copy-on-write view of all files", None);
    }
    let first = launcher.stop_at_input(b"")?.modules()?;
    report.add("tracing", "ptrace is allowed", None);
    if first == launcher.stop_at_input(b"")?.modules()? {
        report.add("addresses", "fixed while fuzzing", None);
    } else {
        let advice = "Campaigns will not repeat exactly; allow the personality system call.";
        report.add("addresses", "randomisation cannot be turned off", Some(advice));
    }
    Ok(())
}

//! Downloads debug files from the servers that `DEBUGINFOD_URLS` names.
//!
//! A file is asked for by its module's build id, and is kept in the user's cache, where the analysis
//! looks for it as it does in `/usr/lib/debug`.

use std::path::Path;

use inscio_binary::{BuildId, Options};
use inscio_findings::Finding;
use inscio_triage::Setup;

use crate::output;

/// The same as [`fetch`], for the modules that the `findings` in the `output` folder name.
pub fn fetch_for(output: &Path, findings: &[Finding]) {
    for setup in Setup::instances(output).iter().filter_map(|it| Setup::load(it).ok()) {
        fetch(setup.modules_of(findings).iter().map(|module| &*module.path));
    }
}

/// Gets the debug files of those `modules` that have none. A server that fails is worth only a warning.
pub fn fetch<'a>(modules: impl IntoIterator<Item = &'a Path>) {
    let urls = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
    let mut servers = Vec::from_iter(urls.split_whitespace().filter(|word| word.contains("://")));
    let Some(folder) = Options::downloads().filter(|_| !servers.is_empty()) else { return };
    for module in modules.into_iter().filter(|it| Options::default().dwarf_file(it).is_none()) {
        let Some(id) = BuildId::of(module) else { continue };
        let path = id.debug_path(&folder);
        servers.retain(|server| {
            let result = if path.exists() { Ok(()) } else { download(server, &id, &path) };
            let warn = |error: &anyhow::Error| {
                let (module, cause) = (module.display(), error.root_cause());
                output::warn(&format!(
                    "a debuginfod server gives no debug file for {module}: {cause}\n\
                     Check DEBUGINFOD_URLS, or unset it."
                ));
            };
            result.inspect_err(warn).is_ok()
        });
    }
}

/// Puts the debug file at `path`, if `server` has it.
#[cfg(feature = "cloud")]
fn download(server: &str, id: &BuildId, path: &Path) -> anyhow::Result<()> {
    use std::time::Duration;

    /// The seconds that a server may stay silent, as for other clients.
    const DEFAULT_TIMEOUT: u64 = 90;

    // It fails only if there is a provider already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let seconds = std::env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|text| text.parse().ok());
    let timeout =
        Some(Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT))).filter(|it| !it.is_zero());
    let client = reqwest::blocking::Client::builder().timeout(timeout).build()?;
    let url = format!("{}/buildid/{id}/debuginfo", server.trim_end_matches('/'));
    let response = client.get(url).send()?;
    if response.status() == reqwest::StatusCode::NOT_FOUND {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut draft = inscio_folder::draft_file(folder)?;
    // The address may hold a password.
    response.error_for_status().map_err(reqwest::Error::without_url)?.copy_to(&mut draft)?;
    let is_right = BuildId::of(draft.path()).as_ref() == Some(id);
    anyhow::ensure!(is_right, "what it has sent is not of the build {id}");
    Ok(draft.persist(path).map(drop)?)
}

#[cfg(not(feature = "cloud"))]
fn download(_: &str, _: &BuildId, _: &Path) -> anyhow::Result<()> {
    anyhow::bail!("this inscio was built without the feature `cloud`")
}

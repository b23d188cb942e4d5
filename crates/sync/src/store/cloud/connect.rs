//! Builds the client for a store from its address and the environment.

use std::str::FromStr;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use url::Url;

use super::failure::root_cause;
use crate::address::{Bucket, Cloud};
use crate::store::backend::REQUEST_TIMEOUT;

/// These tries bridge a dropped connection. A node backs off by whole rounds.
const MAX_RETRIES: usize = 2;
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether the cloud's client uses the variable `name`. Other tools have many with the same start.
pub(super) fn is_setting(cloud: Cloud, name: &str) -> bool {
    let has = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match cloud {
        Cloud::S3 => has(&["AWS_"]) && setting::<AmazonS3ConfigKey>(name).is_some(),
        Cloud::Google => {
            has(&["GOOGLE_", "SERVICE_ACCOUNT"]) && setting::<GoogleConfigKey>(name).is_some()
        }
        Cloud::Azure => {
            has(&["AZURE_", "IDENTITY_ENDPOINT"]) && setting::<AzureConfigKey>(name).is_some()
        }
    }
}

fn setting<Setting: FromStr>(name: &str) -> Option<Setting> {
    name.to_ascii_lowercase().parse().ok()
}

/// The client for a bucket, or what is wrong with `variables`, which may quote one of them.
pub(super) fn client(
    bucket: &Bucket,
    variables: &[(String, String)],
) -> Result<Box<dyn ObjectStore>, String> {
    variables.iter().try_for_each(|(name, value)| check(name, value))?;
    // It fails only if there is a provider already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let is_plain_http = |(name, value): &(String, String)| {
        is_endpoint(name) && !name.ends_with("METADATA_ENDPOINT") && value.starts_with("http://")
    };
    let options = ClientOptions::new()
        .with_timeout(REQUEST_TIMEOUT)
        .with_allow_http(variables.iter().any(is_plain_http));
    let retry = RetryConfig {
        max_retries: MAX_RETRIES,
        retry_timeout: RETRY_TIMEOUT,
        ..Default::default()
    };
    // The three builders have the same methods, but no trait in common.
    macro_rules! build {
        ($builder:ty, $with_bucket:ident) => {{
            let mut builder = <$builder>::new().with_client_options(options).with_retry(retry);
            for (key, value) in variables.iter().filter_map(|it| Some((setting(&it.0)?, &it.1))) {
                builder = builder.with_config(key, value);
            }
            Box::new(builder.$with_bucket(&bucket.name).build().map_err(|it| root_cause(&it))?)
        }};
    }
    Ok(match bucket.cloud {
        Cloud::S3 => build!(AmazonS3Builder, with_bucket_name),
        Cloud::Google => build!(GoogleCloudStorageBuilder, with_bucket_name),
        Cloud::Azure => build!(MicrosoftAzureBuilder, with_container_name),
    })
}

fn is_endpoint(name: &str) -> bool {
    name.ends_with("_ENDPOINT") || name.contains("_ENDPOINT_URL") || name == "GOOGLE_BASE_URL"
}

/// Turns away the values on which the client would panic as it builds a request.
fn check(name: &str, value: &str) -> Result<(), String> {
    let is_web = |url: Url| ["http", "https"].contains(&url.scheme()) && url.has_host();
    let is_url = is_endpoint(name) && !name.starts_with("AZURE_USE_");
    let is_in_urls = is_endpoint(name) || name.ends_with("_REGION") || name.ends_with("T_NAME");
    let is_odd = |c: char| !c.is_ascii_graphic() || "\"<>\\^`{|}".contains(c);
    if value.contains(char::is_control) && !name.ends_with("SERVICE_ACCOUNT_KEY") {
        Err(format!("{name} holds a line break or another control character"))
    } else if is_in_urls && value.contains(is_odd) {
        Err(format!("{name} holds a space or another character that no URL may have"))
    } else if is_url && !Url::parse(value).is_ok_and(is_web) {
        Err(format!("{name} is not a URL that starts with https:// or http://"))
    } else {
        Ok(())
    }
}

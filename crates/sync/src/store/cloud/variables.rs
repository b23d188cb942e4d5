//! The variables that each cloud documents for its own tools, in the terms of the `object_store` crate.

use std::collections::BTreeMap;

use crate::address::{Bucket, Cloud};

/// A variable of a cloud's own tools, and the one that it stands for unless that is set too.
const ALIASES: [(&str, &str); 4] = [
    ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_METADATA_ENDPOINT"),
    ("AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME"),
    ("AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY"),
    ("AZURE_STORAGE_SERVICE_ENDPOINT", "AZURE_STORAGE_ENDPOINT"),
];
const AZURE_CHOICES: [&str; 6] = [
    "AZURE_CLIENT_ID",
    "AZURE_STORAGE_ACCOUNT_NAME",
    "AZURE_STORAGE_SAS_KEY",
    "AZURE_STORAGE_SAS_TOKEN",
    "AZURE_STORAGE_TOKEN",
    "AZURE_USE_AZURE_CLI",
];
const S3_ENDPOINTS: [&str; 3] = ["AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"];
const VIRTUAL_HOSTS: &str = "AWS_VIRTUAL_HOSTED_STYLE_REQUEST";
const DEFAULT_REGION: &str = "us-east-1";

type Variables = BTreeMap<String, String>;

/// Those of `variables` that are not empty, with the ones that they stand for.
pub(super) fn translate(
    bucket: &Bucket,
    variables: impl IntoIterator<Item = (String, String)>,
) -> Variables {
    let mut all = Variables::from_iter(variables);
    all.retain(|_, value| !value.is_empty());
    // The Azure CLI's key is for its own account, and must not displace a credential that the user has chosen.
    if AZURE_CHOICES.iter().any(|&name| all.contains_key(name)) {
        all.remove("AZURE_STORAGE_KEY");
    }
    for (alias, name) in ALIASES {
        if let Some(value) = all.remove(alias) {
            all.entry(name.into()).or_insert(value);
        }
    }
    if bucket.cloud == Cloud::S3 {
        choose_s3_endpoint(&bucket.name, &mut all);
    }
    all
}

/// Follows the three switches. An endpoint that is named, and not ignored, goes before the other two.
fn choose_s3_endpoint(bucket: &str, all: &mut Variables) {
    let is_on = |name: &str| all.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let (is_fips, is_dual) = (is_on("AWS_USE_FIPS_ENDPOINT"), is_on("AWS_USE_DUALSTACK_ENDPOINT"));
    // A FIPS endpoint takes the bucket only in the host's name.
    let has_bucket_in_host = is_fips || is_on(VIRTUAL_HOSTS);
    if is_on("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS") {
        all.retain(|name, _| !name.starts_with("AWS_ENDPOINT"));
    }
    if !(is_fips || is_dual) || S3_ENDPOINTS.iter().any(|&name| all.contains_key(name)) {
        return;
    }
    let region = all.get("AWS_REGION").or(all.get("AWS_DEFAULT_REGION"));
    let region = region.map_or(DEFAULT_REGION, String::as_str);
    let labels = [
        has_bucket_in_host.then_some(bucket),
        Some(if is_fips { "s3-fips" } else { "s3" }),
        is_dual.then_some("dualstack"),
        Some(region),
        Some(if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" }),
    ];
    let host = Vec::from_iter(labels.into_iter().flatten()).join(".");
    all.insert("AWS_ENDPOINT_URL_S3".into(), format!("https://{host}"));
    all.insert(VIRTUAL_HOSTS.into(), has_bucket_in_host.to_string());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::{Address, Place};

    fn translated(url: &str, words: &str, name: &str) -> Option<String> {
        let Place::Bucket(bucket) = Address::parse(url.as_ref()).unwrap().0 else {
            panic!("{url}")
        };
        let pairs = words.split(' ').map(|word| word.split_once('=').unwrap());
        translate(&bucket, pairs.map(|(name, value)| (name.into(), value.into()))).remove(name)
    }

    #[test]
    fn the_switches_choose_the_endpoint_unless_one_is_named() {
        let (fips, dual) = ("AWS_USE_FIPS_ENDPOINT=true", "AWS_USE_DUALSTACK_ENDPOINT=TRUE");
        let (own, ignore) =
            ("AWS_ENDPOINT_URL_S3=http://own", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS");
        for (words, expected) in [
            (fips.into(), Some("https://box.s3-fips.us-east-1.amazonaws.com")),
            (
                format!("{dual} AWS_REGION=cn-north-1"),
                Some("https://s3.dualstack.cn-north-1.amazonaws.com.cn"),
            ),
            (
                format!("{fips} {dual} AWS_DEFAULT_REGION=us-west-2"),
                Some("https://box.s3-fips.dualstack.us-west-2.amazonaws.com"),
            ),
            ("AWS_USE_FIPS_ENDPOINT=false".into(), None),
            (format!("{fips} {own} {ignore}=false"), Some("http://own")),
            (format!("{own} {ignore}=true"), None),
        ] {
            assert_eq!(
                translated("s3://box", &words, "AWS_ENDPOINT_URL_S3").as_deref(),
                expected,
                "{words}"
            );
        }
    }

    #[test]
    fn the_names_of_azures_own_tools_count_where_the_others_are_not_set() {
        let account = |words| translated("az://box", words, "AZURE_STORAGE_ACCOUNT_NAME");
        assert_eq!(account("AZURE_STORAGE_ACCOUNT=a").as_deref(), Some("a"));
        assert_eq!(
            account("AZURE_STORAGE_ACCOUNT=a AZURE_STORAGE_ACCOUNT_NAME=b").as_deref(),
            Some("b")
        );
        let key = |words| translated("az://box", words, "AZURE_STORAGE_ACCOUNT_KEY");
        assert_eq!(key("AZURE_STORAGE_ACCOUNT=a AZURE_STORAGE_KEY=k").as_deref(), Some("k"));
        assert_eq!(key("AZURE_STORAGE_ACCOUNT_NAME=b AZURE_STORAGE_KEY=k"), None);
        assert_eq!(key("AZURE_STORAGE_ACCOUNT=a AZURE_STORAGE_KEY=k AZURE_CLIENT_ID=c"), None);
    }
}

//! Where a store is.
//!
//! No error repeats the URL, since what is wrong with it may be a password.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use url::Url;

use crate::{Error, Result};

/// The name of the object that makes a folder a store.
pub(crate) const MARKER: &str = "inscio-store.json";

/// A store's URL, checked. It holds no credential, and may be shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address(pub(crate) Place);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Folder(PathBuf),
    Bucket(Bucket),
}

/// The part of a bucket that lies below `path`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bucket {
    pub cloud: Cloud,
    pub name: String,
    pub path: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cloud {
    S3,
    Google,
    Azure,
}

impl Cloud {
    fn scheme(self) -> &'static str {
        match self {
            Self::S3 => "s3",
            Self::Google => "gs",
            Self::Azure => "az",
        }
    }
}

impl Address {
    /// Reads `s3://`, `gs://`, `az://` or `file://`, or the path of a folder.
    pub fn parse(text: &OsStr) -> Result<Self> {
        if text.is_empty() {
            return Err(Error::Address("is empty"));
        } else if !looks_like_url(text) {
            return Ok(Self(Place::Folder(text.into())));
        }
        let url = text.to_str().and_then(|text| Url::parse(text).ok());
        let url = url.ok_or(Error::Address("is malformed"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(Error::Address("has a user's name or a password"));
        } else if url.query().is_some() || url.fragment().is_some() {
            return Err(Error::Address("has a ? or a #"));
        } else if url.port().is_some() {
            return Err(Error::Address("has a port, but names a bucket and not a server"));
        } else if url.scheme() == "file" {
            let folder = url.to_file_path().map_err(|()| Error::Address("needs file:///PATH"))?;
            return Ok(Self(Place::Folder(folder)));
        }
        let clouds = [Cloud::S3, Cloud::Google, Cloud::Azure];
        let cloud = clouds.into_iter().find(|cloud| cloud.scheme() == url.scheme());
        let cloud = cloud.ok_or(Error::Address("has a scheme that inscio does not know"))?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let name = url.host_str().filter(|name| !name.is_empty() && name.bytes().all(is_plain));
        let name = name.ok_or(Error::Address("names no bucket"))?.into();
        let path = key(&url).ok_or(Error::Address("has an empty or unusable part in its path"))?;
        Ok(Self(Place::Bucket(Bucket { cloud, name, path })))
    }

    /// Whether `path` is meant as a store, and not as an output folder.
    pub fn is_store(path: &Path) -> bool {
        looks_like_url(path.as_os_str()) || path.join(MARKER).is_file()
    }
}

/// The key in a bucket that `url` stands for, with no slash at either end.
fn key(url: &Url) -> Option<String> {
    let path = percent_decode_str(url.path()).decode_utf8().ok()?;
    let parts: Vec<_> = path.split_terminator('/').skip(1).collect();
    let is_usable = parts.iter().all(|part| !["", ".", ".."].contains(part));
    (is_usable && !path.contains(|c: char| c.is_ascii_control())).then(|| parts.join("/"))
}

/// `s3:/bucket` counts: it is a slip, and must not become a folder.
fn looks_like_url(text: &OsStr) -> bool {
    let text = text.to_string_lossy();
    text.split_once(':').is_some_and(|(scheme, rest)| {
        ["s3", "gs", "az", "file"].contains(&scheme)
            || rest.starts_with("//") && !scheme.contains('/')
    })
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::Folder(path) => path.display().fmt(f),
            Place::Bucket(it) => write!(f, "{}://{}/{}", it.cloud.scheme(), it.name, it.path),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_and_folders_are_told_apart() {
        for (text, shown) in [
            ("s3://bucket/a/b/", "s3://bucket/a/b"),
            ("gs://bucket", "gs://bucket/"),
            ("az://box/a%20b", "az://box/a b"),
            ("file:///srv/a%20b", "/srv/a b"),
            ("runs/12:30", "runs/12:30"),
            ("file://localhost/srv", "/srv"),
            ("file:/srv", "/srv"),
            ("S3://bucket/a/./b/../c", "s3://bucket/a/c"),
        ] {
            assert_eq!(Address::parse(text.as_ref()).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        for (text, problem) in [
            ("", "is empty"),
            ("s3://key:hunter2@bucket/a", "password"),
            ("s3://key:hun/ter2@bucket/a", "malformed"),
            ("az://box/a?sig=hunter2", "has a ?"),
            ("s3://localhost:8333/bucket", "has a port"),
            ("s3:/bucket", "names no bucket"),
            ("s3://bucket/a//b", "empty or unusable"),
            ("s3://bucket/a%0Ab", "empty or unusable"),
            ("https://hunter2/bucket", "scheme"),
            ("file://hunter2/a", "file:///PATH"),
        ] {
            let message = Address::parse(text.as_ref()).unwrap_err().to_string();
            assert!(message.contains(problem) && !message.contains("ter2"), "{text}: {message}");
        }
    }
}

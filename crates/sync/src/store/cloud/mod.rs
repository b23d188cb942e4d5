//! A store in a bucket of S3, Google Cloud Storage or Azure. All asynchronous code is here.

mod connect;
mod failure;
#[cfg(test)]
mod tests;
mod variables;

use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime::{self, Runtime};

use self::failure::Failures;
use super::backend::{Backend, Download, Listed, Listing, MAX_LISTING, REQUEST_TIMEOUT};
use crate::address::Bucket;
use crate::{Error, Result};

pub(super) struct CloudStore {
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
    client: Box<dyn ObjectStore>,
    root: Key,
    failures: Failures,
}

impl CloudStore {
    /// The store that the user calls `name`.
    pub fn connect(
        name: &str,
        bucket: &Bucket,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self> {
        let mut variables = Vec::from_iter(variables::translate(bucket, variables));
        variables.retain(|(name, _)| connect::is_setting(bucket.cloud, name));
        let failures = Failures::new(name.into(), bucket.cloud, &variables);
        let client = connect::client(bucket, &variables).map_err(|it| failures.refused(&it))?;
        let root = Key::parse(&bucket.path).map_err(|it| failures.refused(&it.to_string()))?;
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|cause| failures.unreachable(&cause.to_string()))?;
        Ok(Self { runtime: Some(runtime), client, root, failures })
    }

    fn key(&self, path: &str) -> Key {
        self.root.parts().chain(path.split('/').map(Into::into)).collect()
    }

    /// Threads that wait here at once take turns to drive the runtime.
    fn wait<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        let limited = async { tokio::time::timeout(REQUEST_TIMEOUT, request).await.ok() };
        match self.runtime.as_ref().and_then(|runtime| runtime.block_on(limited)) {
            Some(answer) => answer.map_err(|error| self.failures.failed(&error)),
            None => Err(self.unreachable("it does not answer")),
        }
    }
}

impl Backend for CloudStore {
    fn list(&self, folder: &str, listing: Listing) -> Result<Vec<Listed>> {
        let folder = self.key(folder);
        let name = |key: &Key| key.filename().unwrap_or_default().to_owned();
        if listing == Listing::Folders {
            let found = self.wait(self.client.list_with_delimiter(Some(&folder)))?;
            let listed = |key| Listed { name: name(key), version: String::new() };
            return Ok(found.common_prefixes.iter().map(listed).collect());
        }
        let mut objects: Vec<ObjectMeta> =
            self.wait(self.client.list(Some(&folder)).take(MAX_LISTING).try_collect())?;
        objects.retain(|it| it.location.parts().count() == folder.parts().count() + 1);
        let version = |it: &ObjectMeta| format!("{:?} {:?}", it.last_modified, it.e_tag);
        Ok(objects
            .iter()
            .map(|it| Listed { name: name(&it.location), version: version(it) })
            .collect())
    }

    fn get(&self, path: &str, limit: usize) -> Result<Download> {
        self.wait(async {
            let object = match self.client.get(&self.key(path)).await {
                Err(object_store::Error::NotFound { .. }) => return Ok(Download::Missing),
                object => object?,
            };
            if object.meta.size > limit as u64 {
                return Ok(Download::TooLarge);
            }
            let (mut bytes, mut pieces) = (Vec::new(), object.into_stream());
            while let Some(piece) = pieces.next().await {
                bytes.extend_from_slice(&piece?);
                if bytes.len() > limit {
                    return Ok(Download::TooLarge);
                }
            }
            Ok(Download::Bytes(bytes))
        })
    }

    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        self.wait(self.client.put(&self.key(path), bytes.into())).map(drop)
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.wait(self.client.delete(&self.key(path)))
    }

    fn unreachable(&self, cause: &str) -> Error {
        self.failures.unreachable(cause)
    }
}

impl Drop for CloudStore {
    /// Does not wait for a thread that is stuck in looking up a name.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

//! A prefix in an S3-compatible bucket. The keys come from the environment, and from nowhere else.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use object_store::aws::AmazonS3Builder;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectStore};

/// For one request, which may carry a whole data file.
const PATIENCE: Duration = Duration::from_secs(300);

/// `path` is `BUCKET/PREFIX`.
pub(crate) fn open_bucket(path: &str) -> Result<Arc<dyn ObjectStore>> {
    // Without keys, the library would ask the instance's metadata service for some.
    let has_keys = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].iter().all(|name| env::var(name).is_ok());
    ensure!(has_keys, "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    let (name, prefix) = path.split_once('/').unwrap_or((path, ""));
    let options = ClientOptions::new().with_allow_http(true).with_timeout(PATIENCE);
    let bucket = AmazonS3Builder::from_env().with_bucket_name(name).with_client_options(options).build()?;
    Ok(Arc::new(PrefixStore::new(bucket, prefix)))
}

/// The library's message already holds those of its causes.
pub(crate) fn bucket_error(error: object_store::Error) -> anyhow::Error {
    anyhow::anyhow!("{error}")
}

//! A prefix in an S3-compatible bucket. The keys come from the environment, and from nowhere else.

use std::env;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Method, Request, StatusCode, header};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rusty_s3::{Credentials, S3Action, UrlStyle};
use serde::Deserialize;
use url::Url;

const SIGNATURE_LIFE: Duration = Duration::from_secs(3_600);
const PATIENCE: Duration = Duration::from_secs(300);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const RETRIES: u32 = 7;

pub(crate) struct Bucket {
    bucket: rusty_s3::Bucket,
    /// Empty, or ending in a slash.
    prefix: String,
    credentials: Credentials,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    #[serde(default)]
    contents: Vec<Listed>,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    key: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Refusal {
    message: String,
}

impl Bucket {
    /// `path` is `BUCKET/PREFIX`.
    pub fn from_environment(path: &str) -> Result<Bucket> {
        let credentials = Credentials::from_env().context("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")?;
        let first_of = |names: &[&str]| names.iter().find_map(|name| env::var(name).ok());
        let region = first_of(&["AWS_REGION", "AWS_DEFAULT_REGION"]).unwrap_or("us-east-1".into());
        let (endpoint, style) = match first_of(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]) {
            Some(endpoint) => (endpoint, UrlStyle::Path),
            None => (format!("https://s3.{region}.amazonaws.com"), UrlStyle::VirtualHost),
        };
        let (name, prefix) = path.split_once('/').unwrap_or((path, ""));
        let endpoint: Url = endpoint.parse().context("AWS_ENDPOINT_URL is not a URL")?;
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
        let connector =
            HttpsConnectorBuilder::new().with_provider_and_native_roots(rustls::crypto::ring::default_provider());
        let connector =
            connector.context("cannot load the system's certificates")?.https_or_http().enable_http1().build();
        Ok(Bucket {
            bucket: rusty_s3::Bucket::new(endpoint, style, name.to_owned(), region)
                .with_context(|| format!("cannot use the bucket {name:?}"))?,
            prefix: prefix.split('/').filter(|part| !part.is_empty()).flat_map(|part| [part, "/"]).collect(),
            credentials,
            client: Client::builder(TokioExecutor::new()).build(connector),
        })
    }

    pub async fn write(&self, file: &str, bytes: Bytes) -> Result<()> {
        let url =
            self.bucket.put_object(Some(&self.credentials), &format!("{}{file}", self.prefix)).sign(SIGNATURE_LIFE);
        self.send(Method::PUT, url, None, bytes).await.map(drop)
    }

    pub async fn read(&self, file: &str, range: Option<Range<u64>>) -> Result<Bytes> {
        let url =
            self.bucket.get_object(Some(&self.credentials), &format!("{}{file}", self.prefix)).sign(SIGNATURE_LIFE);
        self.send(Method::GET, url, range, Bytes::new()).await
    }

    pub async fn list(&self) -> Result<Vec<String>> {
        let (mut files, mut token) = (Vec::new(), None::<String>);
        loop {
            let mut action = self.bucket.get_object(Some(&self.credentials), "");
            let query = [("list-type", "2"), ("delimiter", "/"), ("prefix", &self.prefix)];
            for (name, value) in query.into_iter().chain(token.as_deref().map(|token| ("continuation-token", token))) {
                action.query_mut().insert(name, value);
            }
            let answer = self.send(Method::GET, action.sign(SIGNATURE_LIFE), None, Bytes::new()).await?;
            let listing: Listing =
                quick_xml::de::from_reader(&answer[..]).context("the server's answer is not a listing")?;
            files.extend(
                listing.contents.iter().filter_map(|listed| listed.key.strip_prefix(&self.prefix)).map(String::from),
            );
            match listing.next_continuation_token.filter(|next| !next.is_empty()) {
                Some(next) => token = Some(next),
                None => return Ok(files),
            }
        }
    }

    /// The URL carries a signature, so no error shows it.
    async fn send(&self, method: Method, url: Url, range: Option<Range<u64>>, body: Bytes) -> Result<Bytes> {
        let attempt = async || {
            let mut request = Request::builder().method(&method).uri(url.as_str());
            if let Some(range) = &range {
                request = request.header(header::RANGE, format!("bytes={}-{}", range.start, range.end - 1));
            }
            let response = self.client.request(request.body(Full::new(body.clone()))?).await?;
            anyhow::Ok((response.status(), response.into_body().collect().await?.to_bytes()))
        };
        let mut retries = 0;
        loop {
            let (error, may_pass) =
                match tokio::time::timeout(PATIENCE, attempt()).await.unwrap_or_else(|late| Err(late.into())) {
                    Ok((status, answer)) if status.is_success() => return Ok(answer),
                    Ok((status, answer)) => {
                        let reason = quick_xml::de::from_reader(&answer[..])
                            .map_or(String::new(), |refusal: Refusal| format!(": {}", refusal.message));
                        (
                            anyhow!("the server answers {status}{reason}"),
                            status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
                        )
                    }
                    Err(error) => (error, true),
                };
            if !may_pass || retries == RETRIES {
                return Err(error);
            }
            tokio::time::sleep(FIRST_PAUSE * (1 << retries)).await;
            retries += 1;
        }
    }
}

//! What the `weft` command and a node say to each other. A message is the version and a postcard value, then any
//! pages, each after its length.

use bytes::{Buf, BufMut, Bytes};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weft_kv::{Key, Page, Row, Span, StorageId, Timestamp};
use weft_types::{SqlResult, sql_error};

/// Covers these messages, and the pages and definitions inside them, which backups store as they are.
pub const VERSION: u32 = 1;

/// The `request` option of `COPY weft.backup`.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Gives one [`Plan`].
    Plan { previous: Option<Moment>, history_nanos: Option<u64> },
    /// Gives [`Piece`]s, stream after stream.
    Read { since: Timestamp, at: Timestamp, streams: Vec<Stream> },
}

/// A time in one cluster. No other cluster had the same catalog version then.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Moment {
    pub at: Timestamp,
    pub catalog_version: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub moment: Moment,
    /// The versions from here on are to be read.
    pub since: Timestamp,
    /// Why it cannot go on from the previous backup.
    pub obstacle: Option<String>,
    /// All that any definition has had since then, with about how many bytes each holds.
    pub storages: Vec<(StorageId, Span, u64)>,
    pub boundaries: Vec<Key>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stream {
    pub storage: StorageId,
    pub span: Span,
    pub contents: Contents,
}

/// Each is in key order, with the versions of a key from new to old.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Contents {
    /// The versions that lead from the rows at `since` to any time up to `at`.
    Changes,
    /// The versions that lead back from the rows at `at` to any time from `since` on.
    History,
    /// The rows at `at`.
    Rows,
}

/// It comes with pages.
#[derive(Serialize, Deserialize)]
pub struct Piece {
    /// Where the stream goes on, unless this is its last piece.
    pub next: Option<Key>,
}

/// The input of `COPY weft.restore` is these, each after its length as a big-endian `u32`.
#[derive(Serialize, Deserialize)]
pub enum Part {
    /// Only says whether the restore would be refused.
    Check(Wanted),
    Begin(Wanted),
    /// It comes with pages.
    Rows(StorageId),
    End,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Wanted {
    /// Of the whole cluster.
    pub definitions: Vec<Row>,
    /// One database, and its new name.
    pub database: Option<(String, String)>,
    pub boundaries: Vec<Key>,
}

/// Appends a message, and the pages that go with it.
pub fn encode(message: &impl Serialize, pages: &[Page], out: Vec<u8>) -> Vec<u8> {
    let mut out = postcard::to_extend(&(VERSION, message), out).expect("a message encodes into memory");
    out.reserve(pages.iter().map(|page| size_of::<u32>() + page.as_bytes().len()).sum());
    for page in pages {
        out.put_u32_le(page.as_bytes().len() as u32);
        out.put_slice(page.as_bytes());
    }
    out
}

/// The pages share the bytes.
pub fn decode<T: DeserializeOwned>(bytes: Bytes) -> SqlResult<(T, Vec<Page>)> {
    let malformed = || sql_error!(PROTOCOL_VIOLATION, "malformed backup message");
    let (message, mut rest) = match postcard::take_from_bytes(&bytes).map_err(|_| malformed())? {
        (VERSION, rest) => postcard::take_from_bytes(rest).map_err(|_| malformed())?,
        (other, _) => {
            return Err(sql_error!(
                FEATURE_NOT_SUPPORTED,
                "backup format {other} is not known to this release, which has format {VERSION}"
            ));
        }
    };
    let mut pages = Vec::new();
    while !rest.is_empty() {
        let page = rest.try_get_u32_le().ok().and_then(|length| rest.split_off(..length as usize));
        pages.push(Page::from_encoded(bytes.slice_ref(page.ok_or_else(malformed)?)));
    }
    Ok((message, pages))
}

//! What the `weft` command and a node say to each other. Messages are postcard values.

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

#[derive(Serialize, Deserialize)]
pub struct Piece {
    pub pages: Vec<Page>,
    /// Where the stream goes on, unless this is its last piece.
    pub next: Option<Key>,
}

/// The input of `COPY weft.restore` is these, each after its length as a big-endian `u32`.
#[derive(Serialize, Deserialize)]
pub enum Part {
    /// Only says whether the restore would be refused.
    Check(Wanted),
    Begin(Wanted),
    Rows(StorageId, Vec<Page>),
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

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(&(VERSION, message), Vec::new()).expect("a message encodes into memory")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> SqlResult<T> {
    let malformed = |error| sql_error!(PROTOCOL_VIOLATION, "malformed backup message: {error}");
    match postcard::take_from_bytes(bytes).map_err(malformed)? {
        (VERSION, message) => postcard::from_bytes(message).map_err(malformed),
        (other, _) => Err(sql_error!(
            FEATURE_NOT_SUPPORTED,
            "backup format {other} is not known to this release, which has format {VERSION}"
        )),
    }
}

//! What the system relations and functions need of the session that reads them, and of the others.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use weft_types::{Oid, SqlResult, TimestampTz, Type};

#[async_trait]
pub trait Backend: Send + Sync {
    fn settings(&self) -> Vec<SettingStatus>;
    fn prepared_statements(&self) -> Vec<PreparedStatus>;
    fn cursors(&self) -> Vec<std::sync::Arc<CursorStatus>>;
    fn channels(&self) -> Vec<String>;
    /// Queues a notification, which is sent if the transaction commits.
    fn notify(&self, channel: &str, payload: &str) -> SqlResult<()>;
    fn own_activity(&self) -> Activity;
    /// The sessions of every node.
    async fn activities(&self) -> Vec<Activity>;
    /// What every node has counted, after a reset if one is asked for.
    async fn statements(&self, resets: bool) -> Vec<crate::StatementStatus>;
    /// Cancels a session's statement, or ends the session. False if there is no such session.
    async fn signal(&self, process_id: i32, terminates: bool) -> bool;
    /// False if the lock is taken and `waits` is not set.
    async fn lock(&self, lock: HeldLock, waits: bool) -> SqlResult<bool>;
    /// Gives up one hold of a session's lock, or with `None` all of them. False if it was not held.
    async fn unlock(&self, lock: Option<HeldLock>) -> SqlResult<bool>;
}

pub struct SettingStatus {
    pub name: &'static str,
    /// In `unit`, if it has one.
    pub value: String,
    pub unit: Option<&'static str>,
    pub kind: &'static str,
    pub choices: &'static [&'static str],
    pub is_fixed: bool,
    pub source: &'static str,
    pub boot_value: String,
    pub reset_value: String,
}

#[derive(Clone)]
pub struct PreparedStatus {
    pub name: String,
    pub text: String,
    pub at: TimestampTz,
    pub parameter_types: Vec<Type>,
    pub result_types: Option<Vec<Type>>,
    pub is_from_sql: bool,
}

pub struct CursorStatus {
    pub name: String,
    pub text: String,
    pub at: TimestampTz,
    pub is_held: bool,
    pub is_binary: bool,
    pub can_scroll: bool,
    /// For `WHERE CURRENT OF`, if the query allows that: where the current row is stored, or NULL if there is none.
    pub position: parking_lot::Mutex<Option<weft_types::Value>>,
}

/// Times are those of `timestamptz`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Activity {
    pub process_id: i32,
    pub database: Oid,
    pub role: Oid,
    pub application: String,
    pub client: Option<std::net::SocketAddr>,
    pub server: Option<std::net::SocketAddr>,
    pub is_encrypted: bool,
    pub started: i64,
    pub transaction_start: Option<i64>,
    pub query_start: Option<i64>,
    pub state: String,
    pub query: String,
    pub locks: Vec<HeldLock>,
    pub awaited_lock: Option<HeldLock>,
}

/// One number, or a pair, which is never the same lock.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct AdvisoryKey {
    pub number: i64,
    pub is_pair: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldLock {
    pub key: AdvisoryKey,
    pub is_shared: bool,
    /// Whether it ends with the transaction, and not with the session.
    pub is_transactional: bool,
}

//! The one place where a transaction's errors become SQL's.

use weft_txn::TxnError;
use weft_types::{SqlError, SqlState, sql_error};

pub fn txn_error(error: TxnError) -> SqlError {
    match error {
        TxnError::Restart => sql_error!(RESTART, "the statement must run again"),
        TxnError::Conflict => sql_error!(SERIALIZATION_FAILURE, "could not serialize access due to concurrent update")
            .hint("The transaction might succeed if retried."),
        TxnError::Deadlock => sql_error!(DEADLOCK_DETECTED, "deadlock detected"),
        TxnError::LockNotAvailable => sql_error!(LOCK_NOT_AVAILABLE, "could not obtain lock on row"),
        TxnError::LockTimeout => sql_error!(LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout"),
        TxnError::OutcomeUnknown => sql_error!(STATEMENT_COMPLETION_UNKNOWN, "the outcome of the commit is unknown")
            .hint("Check whether the transaction took effect before running it again."),
        TxnError::Unavailable => sql_error!(CANNOT_CONNECT_NOW, "a split that the statement needs is unavailable")
            .hint("A majority of its replicas must be running and able to reach each other."),
        TxnError::SnapshotTooOld => sql_error!(SNAPSHOT_TOO_OLD, "snapshot too old"),
        TxnError::SnapshotInFuture => sql_error!(INVALID_PARAMETER_VALUE, "the read timestamp is in the future"),
        TxnError::PendingTimestamp => SqlError::new(SqlState::FEATURE_NOT_SUPPORTED, error.to_string()),
        TxnError::TooLarge(message) => SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message),
        TxnError::DiskFull(_) => SqlError::new(SqlState::DISK_FULL, error.to_string())
            .hint("Reads, DELETE, TRUNCATE and DROP still work. Writes resume once there is room."),
        TxnError::Storage(message) => SqlError::corrupt(message),
    }
}

/// Whether the statement is to be restarted and run again, unseen by the client.
#[inline]
pub fn is_restart(error: &SqlError) -> bool {
    error.state == SqlState::RESTART
}

/// Whether a transaction that may safely run twice should be tried again.
pub fn is_transient(error: &SqlError) -> bool {
    [SqlState::RESTART, SqlState::SERIALIZATION_FAILURE, SqlState::STATEMENT_COMPLETION_UNKNOWN].contains(&error.state)
}

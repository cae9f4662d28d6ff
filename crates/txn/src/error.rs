pub type TxnResult<T> = Result<T, TxnError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TxnError {
    /// Not for the client: call [`crate::Statement::restart`] and run the statement again.
    #[error("the statement met newer data and has to run again")]
    Restart,
    /// The transaction certainly did not commit.
    #[error("could not serialize access due to concurrent update")]
    Conflict,
    #[error("deadlock detected")]
    Deadlock,
    #[error("could not obtain lock")]
    LockNotAvailable,
    #[error("canceling statement due to lock timeout")]
    LockTimeout,
    #[error("the outcome of the commit could not be learned")]
    OutcomeUnknown,
    #[error("a split has no leader: a majority of its replicas must be up")]
    Unavailable,
    #[error("snapshot too old")]
    SnapshotTooOld,
    #[error("the read timestamp is in the future")]
    SnapshotInFuture,
    #[error("a column that was set to the commit timestamp cannot be read before the commit")]
    PendingTimestamp,
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    Storage(String),
    #[error("the disk of node {0} is nearly full")]
    DiskFull(u64),
}

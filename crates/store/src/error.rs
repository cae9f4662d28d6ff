pub type StoreResult<T> = Result<T, StoreError>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the versions at that timestamp are no longer kept")]
    TooOld,
    #[error("the {what} has format version {found}, and this release reads version {known}")]
    UnknownFormat { what: &'static str, found: u32, known: u32 },
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    #[error("the row file failed: {0}")]
    File(Box<redb::Error>),
    #[error("the log failed: {0}")]
    Log(#[from] std::io::Error),
}

macro_rules! from_redb {
    ($($error:ident),*) => {$(
        impl From<redb::$error> for StoreError {
            fn from(error: redb::$error) -> StoreError {
                StoreError::File(Box::new(error.into()))
            }
        }
    )*};
}
from_redb!(CommitError, DatabaseError, SetDurabilityError, StorageError, TableError, TransactionError);

impl From<postcard::Error> for StoreError {
    fn from(error: postcard::Error) -> StoreError {
        StoreError::Damaged(format!("a record does not decode: {error}"))
    }
}

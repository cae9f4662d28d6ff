//! Carries errors through DataFusion with their SQLSTATE.

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use weft_types::{SqlError, sql_error};

pub(crate) fn wrap(error: SqlError) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub(crate) fn unwrap(error: DataFusionError) -> SqlError {
    match error.find_root() {
        DataFusionError::External(inner) if let Some(ours) = inner.downcast_ref::<SqlError>() => ours.clone(),
        DataFusionError::ResourcesExhausted(detail) => sql_error!(OUT_OF_MEMORY, "out of memory").detail(detail),
        DataFusionError::IoError(cause) => sql_error!(DISK_FULL, "could not use a temporary file: {cause}"),
        other => SqlError::internal(other.to_string()),
    }
}

pub(crate) fn from_arrow(error: ArrowError) -> SqlError {
    match error {
        ArrowError::OffsetOverflowError(_) => sql_error!(PROGRAM_LIMIT_EXCEEDED, "a batch of values exceeds 2 GiB"),
        other => SqlError::internal(other.to_string()),
    }
}

//! Foreign keys with a `PERIOD`: a child's range must lie within the ranges of the parent rows that match its other columns.
//!
//! Both sides lock the value of those other columns in the parent's index, as its own key check does, and then read the
//! present.

use std::ops::Bound;

use weft_catalog::{Index, Table, txn_error};
use weft_txn::{LockMode, LockWait, Statement};
use weft_types::{Ranges, SqlResult, Value};

use crate::{Decoder, TableScan, key_prefix, key_span};

fn ranges(value: &Value) -> Option<&Ranges> {
    if let Value::Ranges(ranges) = value { Some(ranges) } else { None }
}

pub(crate) fn is_empty(value: &Value) -> bool {
    ranges(value).is_some_and(|ranges| ranges.spans().is_empty())
}

/// Whether the parent rows with `prefix` in the index's leading columns cover `period` between them.
pub(crate) async fn is_covered(
    statement: &Statement,
    table: &Table,
    index: &Index,
    prefix: &[Value],
    period: &Value,
) -> SqlResult<bool> {
    let Some(wanted) = ranges(period).filter(|wanted| !wanted.spans().is_empty()) else { return Ok(false) };
    statement
        .lock(index.storage, &[key_prefix(index, prefix)], LockMode::Update, LockWait::Block)
        .await
        .map_err(txn_error)?;
    let (present, span) =
        (statement.checks().await.map_err(txn_error)?, key_span(index, prefix, Bound::Unbounded, Bound::Unbounded));
    let (mut scan, mut spans) = (
        TableScan::new(&present, index, span, Decoder::new(table, index, &[index.key[prefix.len()].slot])),
        Vec::new(),
    );
    while let Some(rows) = scan.next().await? {
        spans.extend(rows.iter().filter_map(|row| ranges(&row[0])).flat_map(Ranges::spans).cloned());
    }
    let held = Ranges::new(wanted.ty(), spans);
    Ok(wanted.spans().iter().all(|span| held.spans().iter().any(|held| held.intersection(span).as_ref() == Some(span))))
}

pub(crate) fn overlaps(a: &Value, b: &Value) -> bool {
    let (Some(a), Some(b)) = (ranges(a), ranges(b)) else { return false };
    a.spans().iter().any(|a| b.spans().iter().any(|b| a.intersection(b).is_some()))
}

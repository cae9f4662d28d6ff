//! The rows that the transaction layer keeps for itself, in family 0.

use weft_kv::{Key, Row, Span, StorageId, Timestamp};
use weft_replica::protocol::Incarnation;

/// A row for each process that caches definitions, holding when its lease ends.
pub(crate) const LEASES: StorageId = StorageId(1);
/// One empty row. The timestamp of its newest version is the catalog version.
pub(crate) const CATALOG_VERSION: StorageId = StorageId(2);
/// A row for each storage that is waiting to be destroyed, holding its span.
pub(crate) const RETIRED: StorageId = StorageId(3);
/// No rows: schema changes lock its keys to keep each other off a table.
pub(crate) const OBJECTS: StorageId = StorageId(4);
/// No rows either: its keys are the names of advisory locks.
pub(crate) const ADVISORY: StorageId = StorageId(5);

const FAMILY: [u8; 4] = [0; 4];

pub(crate) fn span() -> Span {
    Span::prefix(&FAMILY)
}

pub(crate) fn key(numbers: &[u64]) -> Key {
    FAMILY.into_iter().chain(numbers.iter().flat_map(|number| number.to_be_bytes())).collect()
}

/// One of the numbers that made the key.
pub(crate) fn number(key: &[u8], position: usize) -> u64 {
    u64::from_be_bytes(key[FAMILY.len()..].as_chunks().0[position])
}

pub(crate) fn lease_key(holder: Incarnation) -> Key {
    key(&[holder.node, holder.boot.into()])
}

pub(crate) fn lease_holder(key: &[u8]) -> Incarnation {
    Incarnation { node: number(key, 0), boot: number(key, 1) as u32 }
}

pub(crate) fn lease_row(expires: Timestamp) -> Row {
    Row::from_cells([Some(&expires.to_le_bytes()[..])])
}

pub(crate) fn lease_expiry(row: &Row) -> Timestamp {
    let cell = row.cells().next().flatten().and_then(|cell| cell.try_into().ok());
    Timestamp::from_le_bytes(cell.expect("a lease row holds a timestamp"))
}

pub(crate) fn retired_row(span: &Span) -> Row {
    Row::from_cells([Some(&span.start[..]), Some(&span.end[..])])
}

pub(crate) fn retired_span(row: &Row) -> Span {
    let mut cells = row.cells().flatten();
    Span::new(cells.next().unwrap_or_default(), cells.next().unwrap_or_default())
}

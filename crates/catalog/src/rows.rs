//! The keys and rows that the catalog is stored as.

use serde::Serialize;
use serde::de::DeserializeOwned;
use weft_kv::{Cell, Key, Row, Span, StorageId};
use weft_types::{Oid, SqlError, SqlResult};

use crate::name::Name;

const FAMILY: u32 = 1;
const FORMAT_VERSION: u8 = 1;

pub(crate) const OBJECTS: StorageId = StorageId::FIRST_FREE;
pub(crate) const NAMES: StorageId = StorageId(OBJECTS.0 + 1);
pub(crate) const IDS: StorageId = StorageId(OBJECTS.0 + 2);

fn key(kind: u8, parts: &[&[u8]]) -> Key {
    let mut key = Key::from_slice(&FAMILY.to_be_bytes());
    key.push(kind);
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key
}

pub(crate) fn object_key(oid: Oid) -> Key {
    key(b'o', &[&oid.to_be_bytes()])
}

pub(crate) fn object_span() -> Span {
    Span::prefix(&key(b'o', &[]))
}

pub(crate) fn oid_in(object_key: &[u8]) -> SqlResult<Oid> {
    let bytes = object_key.last_chunk().ok_or_else(|| SqlError::corrupt("a catalog key is damaged"))?;
    Ok(Oid::from_be_bytes(*bytes))
}

pub(crate) fn name_key(name: &Name) -> Key {
    let arguments: Vec<u8> = name.arguments.iter().flat_map(|ty| ty.to_be_bytes()).collect();
    key(b'n', &[&[name.space as u8], &name.within.to_be_bytes(), name.text.as_bytes(), &[0], &arguments])
}

pub(crate) fn counter_key(storage: StorageId) -> Key {
    key(b'c', &[&storage.0.to_be_bytes()])
}

/// JSON names its fields, so a later release can add one with a default and still read these rows.
pub(crate) fn encode(value: &impl Serialize) -> Row {
    let json = serde_json::to_vec(value).expect("definitions have only string keys");
    Row::from_cells([Some(&[FORMAT_VERSION][..]), Some(&json)])
}

pub(crate) fn decode<T: DeserializeOwned>(row: &Row) -> SqlResult<T> {
    match (row.cell(0), row.cell(1)) {
        (Cell::Value([FORMAT_VERSION]), Cell::Value(json)) => serde_json::from_slice(json)
            .map_err(|error| SqlError::corrupt(format!("a catalog row is unreadable: {error}"))),
        (Cell::Value([version]), _) => Err(SqlError::corrupt(format!(
            "the catalog has format version {version}, but this release reads version {FORMAT_VERSION}"
        ))),
        _ => Err(SqlError::corrupt("a catalog row is damaged")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RowType;

    #[test]
    fn rows_keep_their_format_and_refuse_another() {
        let object = RowType { oid: 5, array_oid: 6 };
        let json = &br#"{"oid":5,"array_oid":6}"#[..];
        assert_eq!(encode(&object), Row::from_cells([Some(&[1][..]), Some(json)]));
        assert_eq!(decode::<RowType>(&encode(&object)).unwrap(), object);
        let error = decode::<RowType>(&Row::from_cells([Some(&[2][..]), Some(json)])).unwrap_err();
        assert!(error.message.contains("format version 2"), "{error}");
    }
}

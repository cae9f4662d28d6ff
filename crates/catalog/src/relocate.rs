//! What a backup needs of the catalog: where definitions and their rows are stored, and how to give them other ids.

use std::io;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use weft_kv::{Key, Row, Span, StorageId};
use weft_types::{Oid, SqlError, SqlResult, Type};

use crate::{IndexKind, Object, rows};

/// Where an inverted index's key holds the key of its row. `are_lexemes` tells the kind of each column's terms.
fn inverted_row_key(key: &[u8], are_lexemes: &[bool]) -> usize {
    const POSITION: usize = 4;
    let term = POSITION + 1;
    match are_lexemes.get(usize::from(key[POSITION])) {
        Some(true) => term + key[term..].iter().take_while(|&&byte| byte != 0).count() + 1,
        _ => term + size_of::<u32>(),
    }
}

/// The rows that hold all definitions. The catalog's other rows follow from them.
pub struct Definitions;

impl Definitions {
    pub const STORAGE: StorageId = rows::OBJECTS;

    pub fn span() -> Span {
        rows::object_span()
    }

    pub fn decode(row: &Row) -> SqlResult<Object> {
        rows::decode(row)
    }
}

impl Object {
    /// Where its rows or its counter are. Those of a temporary object do not count.
    pub fn storages(&self) -> Vec<(StorageId, Span)> {
        match self {
            Object::Table(table) if !table.persistence.is_temporary() => {
                let indexes = table.all_indexes().filter(|index| index.storage >= StorageId::FIRST_FREE);
                indexes.map(|index| (index.storage, index.placement.span())).collect()
            }
            Object::Sequence(sequence) if !sequence.persistence.is_temporary() => {
                vec![(sequence.storage, Span::point(&rows::counter_key(sequence.storage)))]
            }
            _ => Vec::new(),
        }
    }

    /// Takes a new id for each of [`Object::storages`], in that order.
    pub fn move_storages(&mut self, mut new: impl FnMut() -> StorageId) {
        match self {
            Object::Table(table) => {
                let indexes = Arc::make_mut(table).all_indexes_mut();
                indexes.filter(|index| index.storage >= StorageId::FIRST_FREE).for_each(|index| index.storage = new());
            }
            Object::Sequence(sequence) => Arc::make_mut(sequence).storage = new(),
            _ => {}
        }
    }

    /// Turns a key from before it was renumbered or moved into one of its `storage`. The order of keys stays.
    pub fn rekeying(&self, storage: StorageId) -> impl Fn(&mut Key) + Send + Sync + use<> {
        let family = |family: u32| Key::from_slice(&family.to_be_bytes());
        let (mut start, mut inverted) = (Key::default(), None);
        match self {
            Object::Table(table) => {
                for index in table.all_indexes().filter(|index| index.storage == storage) {
                    let are_lexemes = Vec::from_iter(index.key.iter().map(|key| key.ty.base() == Type::TsVector));
                    start = family(index.placement.family);
                    inverted = (index.kind == IndexKind::Inverted)
                        .then(|| (are_lexemes, family(table.primary.placement.family)));
                }
            }
            _ => start = rows::counter_key(storage),
        }
        move |key| {
            key[..start.len()].copy_from_slice(&start);
            if let Some((are_lexemes, family)) = &inverted {
                let at = inverted_row_key(key, are_lexemes);
                key[at..][..family.len()].copy_from_slice(family);
            }
        }
    }
}

/// Passes every OID and family id in the object through `change`.
///
/// They are the only `u32`s of a definition but for the bounds of hash partitions. So they are found by their type while
/// it is serialized, and a field that is added later cannot be missed.
pub fn renumber(object: &Object, change: &dyn Fn(Oid) -> Oid) -> SqlResult<Object> {
    let mut renumbered = renumber_value(object, change)
        .map_err(|error| SqlError::internal(format!("a definition cannot be renumbered: {error}")))?;
    if let (Object::Table(new), Object::Table(old)) = (&mut renumbered, object) {
        Arc::make_mut(new).bound.clone_from(&old.bound);
    }
    Ok(renumbered)
}

struct Renumbering<'a>(&'a dyn Fn(Oid) -> Oid);

impl serde_json::ser::Formatter for Renumbering<'_> {
    fn write_u32<W: ?Sized + io::Write>(&mut self, writer: &mut W, oid: Oid) -> io::Result<()> {
        write!(writer, "{}", self.0(oid))
    }
}

fn renumber_value<T: Serialize + DeserializeOwned>(value: &T, change: &dyn Fn(Oid) -> Oid) -> serde_json::Result<T> {
    let mut text = Vec::new();
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut text, Renumbering(change)))?;
    let mut renumbered = serde_json::from_slice(&text)?;
    renumber_types(&serde_json::to_value(value)?, &mut renumbered, change)?;
    serde_json::from_value(renumbered)
}

/// A user's type carries its definition as opaque bytes.
fn renumber_types(old: &Json, new: &mut Json, change: &dyn Fn(Oid) -> Oid) -> serde_json::Result<()> {
    if let Some([Json::Number(_), Json::Array(_)]) = old.as_array().map(Vec::as_slice)
        && let Ok(ty) = Type::deserialize(old)
        && let Some(definition) = ty.scalar().definition()
    {
        let scalar = Type::define(renumber_value(definition, change)?);
        *new = serde_json::to_value(if ty == ty.scalar() { Some(scalar) } else { scalar.array() })?;
        return Ok(());
    }
    match (old, new) {
        (Json::Array(old), Json::Array(new)) => {
            old.iter().zip(new).try_for_each(|(old, new)| renumber_types(old, new, change))
        }
        (Json::Object(old), Json::Object(new)) => {
            old.values().zip(new.values_mut()).try_for_each(|(old, new)| renumber_types(old, new, change))
        }
        _ => Ok(()),
    }
}

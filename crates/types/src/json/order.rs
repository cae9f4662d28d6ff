//! The order of `jsonb` values, given as bytes that sort in it.
//!
//! Null comes before strings, then numbers, booleans, arrays and objects; but an empty array by itself comes first of
//! all. Arrays and objects compare by their sizes, then member by member.

use weft_kv::Key;

use super::{ARRAY, Contents, FALSE, Jsonb, NULL, NUMBER, Node, OBJECT, STRING, TRUE};
use super::{write_container, write_leaf, write_number};
use crate::cell::damaged;
use crate::{KeyOrder, SqlResult, Type, Value};

impl Node<'_> {
    fn write_sortable(self, key: &mut Key) {
        let write = |value: Value, key: &mut Key| value.write_key(KeyOrder::ASC, key);
        key.push(self.0.first().copied().unwrap_or(NULL));
        match self.contents() {
            Contents::Null | Contents::Bool(_) => {}
            Contents::String(text) => write(text.into(), key),
            Contents::Number(number) => write(number.into(), key),
            Contents::Array(nodes) | Contents::Object(super::Entries(nodes)) => {
                write((nodes.clone().count() as i64).into(), key);
                nodes.for_each(|node| node.write_sortable(key));
            }
        }
    }

    /// Bytes that are the same for equal nodes, and compare as the nodes do.
    pub fn to_sortable(self) -> Key {
        let mut key = Key::new();
        if !matches!(self.contents(), Contents::Array(elements) if elements.0.is_empty()) {
            self.write_sortable(&mut key);
        }
        key
    }
}

fn read_sortable(key: &mut &[u8], out: &mut Vec<u8>) -> SqlResult<()> {
    let read = |ty, key: &mut &[u8]| Value::read_key(ty, KeyOrder::ASC, key);
    match key.split_off_first().copied() {
        Some(tag @ (NULL | FALSE | TRUE)) => out.push(tag),
        Some(STRING) => write_leaf(STRING, read(Type::Text, key)?.as_str().unwrap_or_default().as_bytes(), out),
        Some(NUMBER) if let Value::Numeric(number) = read(Type::Numeric, key)? => write_number(number, out),
        Some(tag @ (ARRAY | OBJECT)) => {
            let count = read(Type::Int8, key)?.as_i64().unwrap_or_default();
            write_container(tag, out, |out| (0..count).try_for_each(|_| read_sortable(key, out)))?;
        }
        _ => return Err(damaged(Type::Jsonb)),
    }
    Ok(())
}

impl Jsonb {
    pub(crate) fn from_sortable(mut key: &[u8]) -> SqlResult<Jsonb> {
        let mut out = Vec::new();
        if key.is_empty() { Jsonb::array([]) } else { read_sortable(&mut key, &mut out).map(|()| Jsonb(out.into())) }
    }
}

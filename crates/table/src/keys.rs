//! Routing keys, and the spans between them.

use std::ops::Bound;

use itertools::Itertools;
use weft_catalog::Index;
use weft_kv::{Key, Span, prefix_end};
use weft_types::{NON_NULL_KEYS, Value, quote_literal};

use crate::shards::{in_shard, shard_of};

/// Appends the tags that come after the first `columns` key columns.
#[inline]
fn push_tags(index: &Index, columns: usize, key: &mut Key) {
    for level in &index.placement.levels {
        if level.columns == columns {
            key.push(level.tag());
        }
    }
}

/// Gives the key up to the last value, and the number of values.
#[inline]
fn encode<'a>(index: &Index, values: impl IntoIterator<Item = &'a Value>) -> (Key, usize) {
    let (mut key, mut count) = (Key::from_slice(&index.placement.family.to_be_bytes()), 0);
    for (column, value) in index.key.iter().zip(values) {
        push_tags(index, count, &mut key);
        value.write_key(column.order(), &mut key);
        count += 1;
    }
    (key, count)
}

/// What the keys of all rows with these leading key columns start with. For values that identify a row (the primary
/// key, or the declared columns of a unique index with no NULL) it is that row's key.
#[inline]
pub fn key_prefix<'a>(index: &Index, values: impl IntoIterator<Item = &'a Value>) -> Key {
    match index.placement.shards {
        None => unsharded_prefix(index, values),
        Some(shards) => {
            let values: Vec<&Value> = values.into_iter().collect();
            let hashed = encode(index, values.iter().copied().take(shards.columns)).0;
            in_shard(&unsharded_prefix(index, values), shard_of(shards, &hashed[size_of::<u32>()..]))
        }
    }
}

#[inline]
fn unsharded_prefix<'a>(index: &Index, values: impl IntoIterator<Item = &'a Value>) -> Key {
    let (mut key, count) = encode(index, values);
    push_tags(index, count, &mut key);
    key
}

/// The boundary just below the rows with these leading key columns, and below the ancestor that has no other.
/// Each shard has its own.
pub fn split_keys(index: &Index, values: &[Value]) -> Vec<Key> {
    let key = encode(index, values).0;
    match index.placement.shards {
        None => vec![key],
        Some(shards) => (0..shards.count).map(|shard| in_shard(&key, shard as u8)).collect(),
    }
}

/// Whether at most one row can have these values in the declared columns.
#[inline]
pub(crate) fn is_identifying<'a>(index: &Index, mut values: impl Iterator<Item = &'a Value>) -> bool {
    index.is_unique && (index.nulls_not_distinct || values.all(|value| !value.is_null()))
}

/// The key of a table's row in `index`, and whether another row could want the same key.
#[inline]
pub(crate) fn entry_key(index: &Index, row: &[Value]) -> (Key, bool) {
    let values = |count| index.key[..count].iter().map(|column| &row[column.slot]);
    let is_unique = is_identifying(index, values(index.declared));
    (key_prefix(index, values(if is_unique { index.declared } else { index.key.len() })), is_unique)
}

/// The rows whose leading key columns equal `prefix`, and whose next one lies between the bounds. The bounds are in
/// SQL's order, whatever the column's direction; with either, NULLs are left out. Read it with [`crate::IndexScan`], or
/// if it is a point with [`crate::point_key`].
pub fn key_span(index: &Index, prefix: &[Value], low: Bound<&Value>, high: Bound<&Value>) -> Span {
    let base = unsharded_prefix(index, prefix);
    let Some(column) = index.key.get(prefix.len()).filter(|_| (low, high) != (Bound::Unbounded, Bound::Unbounded))
    else {
        let is_one_row = prefix.len() == index.declared && is_identifying(index, prefix.iter());
        return if is_one_row { Span::point(&base) } else { Span::prefix(&base) };
    };
    if [low, high].iter().any(|bound| matches!(bound, Bound::Included(Value::Null) | Bound::Excluded(Value::Null))) {
        return Span::new(&base, &base);
    }
    let with_value = |value: &Value| {
        let mut key = base.clone();
        value.write_key(column.order(), &mut key);
        key
    };
    let with_byte = |byte| base.iter().copied().chain([byte]).collect();
    let (first, last) = if column.descending { (high, low) } else { (low, high) };
    let start: Key = match first {
        Bound::Included(value) => with_value(value),
        Bound::Excluded(value) => prefix_end(&with_value(value)),
        Bound::Unbounded => with_byte(NON_NULL_KEYS.start),
    };
    let end = match last {
        Bound::Included(value) => prefix_end(&with_value(value)),
        Bound::Excluded(value) => with_value(value),
        Bound::Unbounded => with_byte(NON_NULL_KEYS.end),
    };
    Span { end: end.max(start.clone()), start }
}

/// A split's boundary as a SQL row of the index's leading key columns, or `None` if it lies outside the family.
pub(crate) fn print_boundary(index: &Index, key: &[u8]) -> Option<String> {
    let mut rest = key.strip_prefix(&index.placement.family.to_be_bytes())?;
    let shard = index.placement.shards.and_then(|_| rest.split_off_first());
    let mut values = Vec::new();
    // A boundary may stop anywhere, or turn off to a sibling.
    for column in &index.key {
        let mut tags = Key::new();
        push_tags(index, values.len(), &mut tags);
        let Some(after_tags) = rest.strip_prefix(&tags[..]) else { break };
        rest = after_tags;
        let Ok(value) = Value::read_key(column.ty, column.order(), &mut rest) else { break };
        values.push(match value {
            Value::Null => "NULL".into(),
            Value::Bool(value) => value.to_string(),
            _ if column.ty.category() == weft_types::Category::Numeric => value.to_string(),
            _ => quote_literal(&value.to_string()),
        });
    }
    let row = (!values.is_empty()).then(|| format!("({})", values.iter().join(", ")));
    shard.map(|shard| format!("shard {shard}")).into_iter().chain(row).reduce(|shard, row| format!("{shard} {row}"))
}

#[cfg(test)]
mod tests {
    use std::ops::RangeBounds;

    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};
    use weft_catalog::{KeyColumn, Placement};
    use weft_types::Type;

    use super::*;

    fn index(placement: Placement, types: &[Type], descending: bool, nulls_first: bool) -> Index {
        let key = types.iter().enumerate().map(|(slot, &ty)| KeyColumn { slot, ty, descending, nulls_first });
        Index { placement, ..Index::new(0, key.collect()) }
    }

    #[test]
    fn a_child_follows_its_parent() {
        let parent = index(Placement::root(7), &[Type::Int8], false, false);
        let child = index(Placement::under(&parent, 0xff), &[Type::Int8, Type::Text], false, false);
        let row = [Value::Int8(1), "it's".into()];
        let (parent_key, child_key) = (entry_key(&parent, &row).0, entry_key(&child, &row).0);
        assert!(child_key.starts_with(&parent_key) && child_key < key_prefix(&parent, [&Value::Int8(2)]));
        assert_eq!(split_keys(&child, &row[..1]), [parent_key]);
        assert_eq!(print_boundary(&child, &child_key).as_deref(), Some("(1, 'it''s')"));
        assert_eq!(print_boundary(&parent, &child_key).as_deref(), Some("(1)"));
        assert_eq!(print_boundary(&parent, &8u32.to_be_bytes()), None);
        assert_eq!((child.shared_key_columns(&parent), child.shared_key_columns(&child)), (1, 2));
    }

    #[test]
    fn spans_match_sql() {
        let values: Vec<Value> = [-300, -1, 0, 255, 256].map(Value::Int4).into_iter().chain([Value::Null]).collect();
        for seed in 0..500 {
            let mut rng = SmallRng::seed_from_u64(seed);
            let (descending, nulls_first) = rng.random();
            let parent = index(Placement::root(7), &[Type::Int4], descending, nulls_first);
            let placement = if rng.random() { Placement::under(&parent, rng.random()) } else { Placement::root(255) };
            let index = index(placement, &[Type::Int4; 2], descending, nulls_first);
            let prefix = values[rng.random_range(0..6)..][..rng.random_range(0..2)].to_vec();
            let bounds = [(); 2].map(|()| match (rng.random_range(0..3), &values[rng.random_range(0..5)]) {
                (0, value) => Bound::Included(value),
                (1, value) => Bound::Excluded(value),
                _ => Bound::Unbounded,
            });
            let span = key_span(&index, &prefix, bounds[0], bounds[1]);
            for row in values.iter().cartesian_product(&values).map(|(a, b)| [a.clone(), b.clone()]) {
                let next = &row[prefix.len()];
                let is_within = !next.is_null() && RangeBounds::<Value>::contains(&(bounds[0], bounds[1]), next);
                let expected = row.starts_with(&prefix) && (bounds == [Bound::Unbounded; 2] || is_within);
                assert_eq!(span.contains(&entry_key(&index, &row).0), expected, "seed {seed}, {row:?}");
            }
        }
    }
}

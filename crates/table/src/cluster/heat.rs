//! `weft.heat`: the recent load on each table and index, by time and by band of keys.

use std::collections::{BTreeMap, BTreeSet};

use weft_catalog::{Catalog, Index, Relation};
use weft_kv::{Key, StorageId};
use weft_txn::Heat;
use weft_types::{Oid, TimestampTz, Value};

use super::bigint;
use crate::keys::print_boundary;

/// Of each table or index.
const BANDS: usize = 32;

pub(super) fn rows(catalog: &Catalog, database: Oid, history: &[Heat]) -> Vec<Vec<Value>> {
    let mut by_storage = BTreeMap::<StorageId, Vec<_>>::new();
    for Heat { at, samples } in history {
        samples.iter().for_each(|(storage, key, rate)| by_storage.entry(*storage).or_default().push((*at, key, *rate)));
    }
    let mut rows = Vec::new();
    for relation in catalog.relations(database) {
        let Relation::Table(table) = relation else { continue };
        for (index, samples) in table.all_indexes().filter_map(|index| Some((index, by_storage.get(&index.storage)?))) {
            let keys = Vec::from_iter(BTreeSet::from_iter(samples.iter().map(|(_, key, _)| *key)));
            let (bands, mut cells) = (bands(index, &keys), BTreeMap::new());
            for (at, key, rate) in samples {
                *cells.entry((*at, bands[keys.partition_point(|other| other < key)])).or_insert(0.0) +=
                    f64::from(*rate);
            }
            rows.extend(cells.into_iter().map(|((at, band), rate): (_, f64)| {
                vec![
                    TimestampTz::from_unix_nanos(at).into(),
                    catalog.schema_name(table.schema).into(),
                    table.name.as_str().into(),
                    (!index.is_primary).then_some(index.name.as_str()).into(),
                    bigint(band as u64),
                    print_boundary(index, keys[bands.partition_point(|other| *other < band)]).into(),
                    rate.into(),
                ]
            }));
        }
    }
    rows
}

/// The band of each key, which ascend. Bands are of equal width, so that a busy one is not stretched by its own samples.
fn bands(index: &Index, keys: &[&Key]) -> Vec<usize> {
    let places = numbers(index, keys).unwrap_or_else(|| leading_bytes(keys));
    let (first, width) = (places[0], places[places.len() - 1] - places[0]);
    places.iter().map(|place| (((place - first) / width * BANDS as f64) as usize).min(BANDS - 1)).collect()
}

/// The first column in which the keys differ, if it holds numbers. Their encoding is not proportional to them.
fn numbers(index: &Index, keys: &[&Key]) -> Option<Vec<f64>> {
    let columns = |key: &Key| Some(print_boundary(index, key)?.strip_prefix('(')?.strip_suffix(')')?.to_owned());
    let (first, last) = (columns(keys[0])?, columns(keys[keys.len() - 1])?);
    let column = first.split(", ").zip(last.split(", ")).position(|(first, last)| first != last)?;
    keys.iter()
        .map(|key| columns(key)?.split(", ").nth(column)?.parse().ok().filter(|number: &f64| number.is_finite()))
        .collect()
}

fn leading_bytes(keys: &[&Key]) -> Vec<f64> {
    let shared = keys[0].iter().zip(keys[keys.len() - 1].iter()).take_while(|(first, last)| first == last).count();
    let place = |key: &&Key| {
        key[shared..].iter().take(6).rev().fold(0.0, |fraction, byte| (fraction + f64::from(*byte)) / 256.0)
    };
    keys.iter().map(place).collect()
}

#[cfg(test)]
mod tests {
    use weft_catalog::KeyColumn;
    use weft_types::Type;

    use super::*;
    use crate::key_prefix;

    fn bands_of(ty: Type, values: &[Value]) -> Vec<usize> {
        let index = Index::new(7, vec![KeyColumn { slot: 0, ty, descending: false, nulls_first: false }]);
        let keys: Vec<_> = values.iter().map(|value| key_prefix(&index, [value])).collect();
        bands(&index, &Vec::from_iter(&keys))
    }

    #[test]
    fn bands_are_of_equal_width_however_the_keys_cluster() {
        assert_eq!(bands_of(Type::Int8, &[0, 1, 2, 1_600, 3_200].map(Value::Int8)), [0, 0, 0, 16, 31]);
        assert_eq!(bands_of(Type::Text, &["user a", "user ab", "user e", "user i"].map(Value::from)), [0, 1, 16, 31]);
        assert_eq!(bands_of(Type::Int8, &[Value::Int8(5)]), [0]);
    }
}

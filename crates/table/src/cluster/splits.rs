//! `weft.splits`.

use weft_catalog::{Catalog, Index, Relation, Table};
use weft_txn::SplitStatus;
use weft_types::{Array, Oid, Type, Value};

use super::bigint;
use crate::keys::print_boundary;

pub(super) fn rows(catalog: &Catalog, database: Oid, splits: &[SplitStatus]) -> Vec<Vec<Value>> {
    let mut rows = Vec::new();
    for relation in catalog.relations(database) {
        let Relation::Table(table) = relation else { continue };
        for index in table.all_indexes() {
            let span = index.placement.span();
            let first = splits.partition_point(|split| split.span.end <= span.start);
            let covering = splits[first..].iter().take_while(|split| split.span.start < span.end);
            rows.extend(covering.map(|split| row(catalog, &table, index, split)));
        }
    }
    rows
}

fn row(catalog: &Catalog, table: &Table, index: &Index, split: &SplitStatus) -> Vec<Value> {
    let mut replicas: Vec<_> = split.voters.iter().chain(&split.learners).copied().map(bigint).collect();
    replicas.sort_unstable();
    let bytes = split.storage_bytes.iter().find(|(storage, _)| *storage == index.storage).map_or(0, |entry| entry.1);
    vec![
        bigint(split.id),
        table.name.as_str().into(),
        (!index.is_primary).then_some(index.name.as_str()).into(),
        print_boundary(index, &split.span.start).into(),
        print_boundary(index, &split.span.end).into(),
        split.leader.map_or(Value::Null, bigint),
        Array::new(Type::Int8, replicas).into(),
        bigint(bytes),
        split.load.reads.into(),
        split.load.writes.into(),
        catalog.schema_name(table.schema).into(),
        split.is_pinned.into(),
    ]
}

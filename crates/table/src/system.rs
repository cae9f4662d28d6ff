//! The rows of the system views, in the order of the columns that the catalog declares.

use weft_catalog::{Catalog, Index, Object, Relation, SUPERUSER_OID, SystemTable, SystemView, Table, txn_error};
use weft_txn::{Gateway, NodeStatus, SplitStatus};
use weft_types::{Array, Oid, SqlResult, Type, Value};

use crate::keys::print_boundary;

pub async fn system_rows(
    view: &SystemView,
    catalog: &Catalog,
    database: Oid,
    gateway: &Gateway,
) -> SqlResult<Vec<Vec<Value>>> {
    Ok(match view.table {
        SystemTable::Nodes => gateway.nodes().await.map_err(txn_error)?.into_iter().map(node_row).collect(),
        SystemTable::Splits => split_rows(catalog, database, &gateway.splits().await.map_err(txn_error)?),
        SystemTable::Class => class_rows(catalog, database),
        SystemTable::Namespace | SystemTable::Database | SystemTable::Roles => {
            let mut rows: Vec<_> = catalog.objects().filter_map(|object| object_row(view, object, database)).collect();
            rows.sort();
            rows
        }
    })
}

fn object_row(view: &SystemView, object: &Object, database: Oid) -> Option<Vec<Value>> {
    let owner = Value::Oid(SUPERUSER_OID);
    let (name, last) = match (view.table, object) {
        (SystemTable::Namespace, Object::Schema(schema)) if schema.database == database || schema.is_system() => {
            (&schema.name, owner)
        }
        (SystemTable::Database, Object::Database(database)) => (&database.name, owner),
        (SystemTable::Roles, Object::Role(role)) => (&role.name, role.is_superuser.into()),
        _ => return None,
    };
    Some(vec![Value::Oid(object.oid()), name.as_str().into(), last])
}

fn class_rows(catalog: &Catalog, database: Oid) -> Vec<Vec<Value>> {
    let mut rows: Vec<_> = SystemView::all().iter().map(|view| class_row(&Relation::System(view))).collect();
    for relation in catalog.relations(database) {
        rows.push(class_row(&relation));
        if let Relation::Table(table) = relation {
            rows.extend(table.named_indexes().map(|index| class_row(&Relation::Index(table.clone(), index.oid))));
        }
    }
    rows
}

fn class_row(relation: &Relation) -> Vec<Value> {
    let (kind, columns) = match relation {
        Relation::Table(table) => (b'r', table.columns.iter().filter(|column| column.number > 0).count()),
        Relation::Index(table, oid) => {
            (b'i', table.index(*oid).map_or(0, |index| index.declared + index.include.len()))
        }
        Relation::Composite(table) => (b'c', table.columns.iter().filter(|column| column.number > 0).count()),
        Relation::Sequence(_) => (b'S', 3),
        Relation::View(view) => (b'v', view.columns.len()),
        Relation::System(view) => (b'v', view.columns.len()),
    };
    let table = if let Relation::Table(table) = relation { Some(table) } else { None };
    vec![
        Value::Oid(relation.oid()),
        relation.name().into(),
        Value::Oid(relation.schema()),
        Value::Oid(SUPERUSER_OID),
        table.is_some_and(|table| table.named_indexes().next().is_some()).into(),
        Value::Char(b'p'),
        Value::Char(kind),
        Value::Int2(columns as i16),
        Value::Int2(table.map_or(0, |table| table.checks.len() as i16)),
        false.into(),
    ]
}

fn bigint(number: u64) -> Value {
    Value::Int8(number as i64)
}

fn node_row(node: NodeStatus) -> Vec<Value> {
    vec![
        bigint(node.id),
        node.zone.into(),
        node.sql_address.into(),
        node.peer_address.into(),
        node.is_live.into(),
        bigint(node.replicas),
        bigint(node.leaders),
    ]
}

fn split_rows(catalog: &Catalog, database: Oid, splits: &[SplitStatus]) -> Vec<Vec<Value>> {
    let mut rows = Vec::new();
    for relation in catalog.relations(database) {
        let Relation::Table(table) = relation else { continue };
        for index in table.all_indexes() {
            let span = index.placement.span();
            let first = splits.partition_point(|split| split.span.end <= span.start);
            let covering = splits[first..].iter().take_while(|split| split.span.start < span.end);
            rows.extend(covering.map(|split| split_row(catalog, &table, index, split)));
        }
    }
    rows
}

fn split_row(catalog: &Catalog, table: &Table, index: &Index, split: &SplitStatus) -> Vec<Value> {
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
        split.reads_per_second.into(),
        split.writes_per_second.into(),
        catalog.schema_name(table.schema).into(),
    ]
}

//! The rows of the system views, in the order of the columns that the catalog declares.

use weft_catalog::{Catalog, Object, Relation, SUPERUSER_OID, SystemTable, SystemView};
use weft_txn::Gateway;
use weft_types::{Oid, SqlResult, Value};

use crate::cluster::cluster_rows;

pub async fn system_rows(
    view: &SystemView,
    catalog: &Catalog,
    database: Oid,
    gateway: &Gateway,
) -> SqlResult<Vec<Vec<Value>>> {
    Ok(match view.table {
        SystemTable::Class => class_rows(catalog, database),
        SystemTable::Namespace | SystemTable::Database | SystemTable::Roles => {
            let mut rows: Vec<_> = catalog.objects().filter_map(|object| object_row(view, object, database)).collect();
            rows.sort();
            rows
        }
        _ => cluster_rows(view.table, catalog, database, gateway).await?,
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

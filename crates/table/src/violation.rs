//! The errors of broken constraints, in PostgreSQL's words, which clients parse.

use std::borrow::Cow;

use itertools::Itertools;
use weft_catalog::{Catalog, Index, Table};
use weft_types::{SqlError, Value, quote_identifier, sql_error};

use crate::link::Link;

const VALUE_BYTES_MAX: usize = 64;

fn about(error: SqlError, catalog: &Catalog, table: &Table) -> SqlError {
    error.schema(catalog.schema_name(table.schema)).table(&table.name)
}

fn failing_row(table: &Table, row: &[Value]) -> String {
    let mut values = table.visible_columns().map(|(slot, _)| match row[slot].to_string() {
        text if text.len() > VALUE_BYTES_MAX => format!("{}...", &text[..text.floor_char_boundary(VALUE_BYTES_MAX)]),
        text => text,
    });
    format!("Failing row contains ({}).", values.join(", "))
}

pub(crate) fn slot_name(table: &Table, slot: usize) -> Cow<'_, str> {
    match &table.columns[slot].derivation {
        Some(derivation) => derivation.expression.text.as_str().into(),
        None => quote_identifier(&table.columns[slot].name),
    }
}

fn key_text<'a>(table: &Table, index: &Index, values: impl IntoIterator<Item = &'a Value>) -> String {
    let names = index.declared_key().iter().map(|column| slot_name(table, column.slot)).join(", ");
    format!("({names})=({})", values.into_iter().join(", "))
}

fn row_key<'a>(index: &Index, row: &'a [Value]) -> impl Iterator<Item = &'a Value> {
    index.declared_key().iter().map(|column| &row[column.slot])
}

fn link_key(table: &Table, slots: &[usize], values: &[Value]) -> String {
    format!("Key ({})=({})", slots.iter().map(|&slot| &table.columns[slot].name).join(", "), values.iter().join(", "))
}

pub(crate) fn null(catalog: &Catalog, table: &Table, slot: usize, row: &[Value]) -> SqlError {
    let (name, column) = (&table.name, &table.columns[slot].name);
    let error = sql_error!(
        NOT_NULL_VIOLATION,
        "null value in column \"{column}\" of relation \"{name}\" violates not-null constraint"
    );
    about(error, catalog, table).column(column).detail(failing_row(table, row))
}

pub(crate) fn check(catalog: &Catalog, table: &Table, check: &str, row: &[Value]) -> SqlError {
    let name = &table.name;
    let error = sql_error!(CHECK_VIOLATION, "new row for relation \"{name}\" violates check constraint \"{check}\"");
    about(error, catalog, table).constraint(check).detail(failing_row(table, row))
}

pub(crate) fn outside_partition(catalog: &Catalog, table: &Table, row: &[Value]) -> SqlError {
    let error = sql_error!(CHECK_VIOLATION, "new row for relation \"{}\" violates partition constraint", table.name);
    about(error, catalog, table).detail(failing_row(table, row))
}

pub(crate) fn duplicate(catalog: &Catalog, table: &Table, index: &Index, row: &[Value]) -> SqlError {
    excluded(catalog, table, index, &Vec::from_iter(row_key(index, row).cloned()), &[])
}

pub(crate) fn duplicated(table: &Table, index: &Index, row: &[Value]) -> SqlError {
    already_excluded(table, index, &Vec::from_iter(row_key(index, row).cloned()), &[])
}

/// For a written row's key, which conflicts with `theirs`.
pub(crate) fn excluded(catalog: &Catalog, table: &Table, index: &Index, ours: &[Value], theirs: &[Value]) -> SqlError {
    let (name, [ours, theirs]) = (&index.name, [ours, theirs].map(|key| key_text(table, index, key)));
    let error = if index.is_declared_unique() && !index.is_temporal() {
        sql_error!(UNIQUE_VIOLATION, "duplicate key value violates unique constraint \"{name}\"")
            .detail(format!("Key {ours} already exists."))
    } else {
        sql_error!(EXCLUSION_VIOLATION, "conflicting key value violates exclusion constraint \"{name}\"")
            .detail(format!("Key {ours} conflicts with existing key {theirs}."))
    };
    about(error, catalog, table).constraint(name)
}

/// For two rows that were there before the index.
pub(crate) fn already_excluded(table: &Table, index: &Index, ours: &[Value], theirs: &[Value]) -> SqlError {
    let (name, [ours, theirs]) = (&index.name, [ours, theirs].map(|key| key_text(table, index, key)));
    let error = if index.is_declared_unique() && !index.is_temporal() {
        sql_error!(UNIQUE_VIOLATION, "could not create unique index \"{name}\"")
            .detail(format!("Key {ours} is duplicated."))
    } else {
        sql_error!(EXCLUSION_VIOLATION, "could not create exclusion constraint \"{name}\"")
            .detail(format!("Key {ours} conflicts with key {theirs}."))
    };
    error.table(&table.name).constraint(name)
}

fn broken_link(catalog: &Catalog, link: &Link, error: SqlError) -> SqlError {
    let mut error = about(error, catalog, &link.child);
    error.constraint = link.constraint.clone();
    error
}

fn link_name(link: &Link) -> String {
    match &link.constraint {
        Some(name) => format!("foreign key constraint \"{name}\""),
        None => format!("INTERLEAVE IN PARENT \"{}\"", link.parent.name),
    }
}

fn bad_child(catalog: &Catalog, link: &Link) -> SqlError {
    let (child, name) = (&link.child.name, link_name(link));
    broken_link(
        catalog,
        link,
        sql_error!(FOREIGN_KEY_VIOLATION, "insert or update on table \"{child}\" violates {name}"),
    )
}

pub(crate) fn missing_parent(catalog: &Catalog, link: &Link, values: &[Value]) -> SqlError {
    let key = link_key(&link.child, &link.child_slots, values);
    bad_child(catalog, link).detail(format!("{key} is not present in table \"{}\".", link.parent.name))
}

pub(crate) fn partly_null(catalog: &Catalog, link: &Link) -> SqlError {
    bad_child(catalog, link).detail("MATCH FULL does not allow mixing of null and nonnull key values.")
}

pub(crate) fn remaining_child(catalog: &Catalog, link: &Link, values: &[Value], is_restrict: bool) -> SqlError {
    let (parent, child, name) = (&link.parent.name, &link.child.name, link_name(link));
    let key = link_key(&link.parent, &link.parent_slots, values);
    let subject = format!("update or delete on table \"{parent}\"");
    let error = if is_restrict {
        sql_error!(RESTRICT_VIOLATION, "{subject} violates RESTRICT setting of {name} on table \"{child}\"")
            .detail(format!("{key} is referenced from table \"{child}\"."))
    } else {
        sql_error!(FOREIGN_KEY_VIOLATION, "{subject} violates {name} on table \"{child}\"")
            .detail(format!("{key} is still referenced from table \"{child}\"."))
    };
    broken_link(catalog, link, error)
}

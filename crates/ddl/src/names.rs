//! The names that PostgreSQL gives to what the user leaves unnamed. Migration tools rely on them.

use weft_catalog::{Address, Relation, Table};
use weft_parser::{ast, name_parts};
use weft_types::{NAME_BYTES_MAX, Oid, SqlError, SqlResult, sql_error};

use crate::ddl::Ddl;

/// `table_columns_label`, with the longer of the first two parts shortened until it fits.
pub(crate) fn join_name(table: &str, columns: &[&str], label: &str) -> String {
    let columns = columns.join("_");
    let room = NAME_BYTES_MAX - label.len() - 1 - usize::from(!columns.is_empty());
    let table_bytes = table.len().min(room.saturating_sub(columns.len()).max(room.div_ceil(2)));
    let parts = [(table, table_bytes), (&columns, room - table_bytes)]
        .map(|(part, bytes)| &part[..part.floor_char_boundary(bytes)]);
    match parts {
        [table, ""] => format!("{table}_{label}"),
        [table, columns] => format!("{table}_{columns}_{label}"),
    }
}

impl Ddl<'_> {
    /// The first such name, numbering the label, that no relation in the schema or constraint of the table has.
    pub fn choose_name(&self, table: &Table, slots: &[usize], label: &str) -> String {
        let mut columns: Vec<String> = Vec::new();
        for name in slots.iter().map(|&slot| &table.columns[slot].name) {
            columns.push(first_free(name, |name| columns.iter().any(|used| used == name)));
        }
        let join = |label: &str| join_name(&table.name, &Vec::from_iter(columns.iter().map(String::as_str)), label);
        let is_taken = |name: &str| {
            self.catalog().relation_in(table.schema, name).is_some() || table.constraint_named(name).is_some()
        };
        join(&first_free(label, |label| is_taken(&join(label))))
    }

    pub fn qualified_name(&self, relation: &Relation) -> ast::RangeVar {
        let (schemaname, relname) = (self.catalog().schema_name(relation.schema()).into(), relation.name().into());
        ast::RangeVar { schemaname, relname, location: -1, ..Default::default() }
    }

    /// Such as `table t`, with the schema if the search path does not lead to it.
    pub fn describe(&self, address: impl Into<Address>) -> String {
        self.catalog().describe(&self.scope, address.into())
    }

    /// The name that was given to a new constraint, or else one chosen for it.
    pub fn constraint_name(&self, table: &Table, given: &str, slots: &[usize], label: &str) -> SqlResult<String> {
        if given.is_empty() {
            return Ok(self.choose_name(table, slots, label));
        }
        check_constraint_is_new(table, given).map(|()| given.into())
    }

    pub fn check_name_is_free(&self, schema: Oid, name: &str) -> SqlResult<()> {
        match self.catalog().relation_in(schema, name) {
            Some(_) => Err(sql_error!(DUPLICATE_TABLE, "relation \"{name}\" already exists")),
            None => Ok(()),
        }
    }

    pub fn check_type_name_is_free(&self, schema: Oid, name: &str) -> SqlResult<()> {
        match self.catalog().type_in(schema, name) {
            Some(_) => Err(sql_error!(DUPLICATE_OBJECT, "type \"{name}\" already exists")),
            None => Ok(()),
        }
    }
}

/// `stem`, or else the first of `stem1`, `stem2` and so on that is not taken.
pub(crate) fn first_free(stem: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let (mut name, mut number) = (stem.to_owned(), 0);
    while is_taken(&name) {
        number += 1;
        name = format!("{stem}{number}");
    }
    name
}

pub(crate) fn check_constraint_is_new(table: &Table, name: &str) -> SqlResult<()> {
    match table.constraint_named(name) {
        Some(_) => Err(constraint_exists(table, name)),
        None => Ok(()),
    }
}

pub(crate) fn constraint_exists(table: &Table, name: &str) -> SqlError {
    sql_error!(DUPLICATE_OBJECT, "constraint \"{name}\" for relation \"{}\" already exists", table.name)
}

/// A relation's name from a list of identifiers.
pub(crate) fn relation_name(nodes: &[ast::Node]) -> SqlResult<ast::RangeVar> {
    let mut parts = name_parts(nodes);
    if parts.len() > 3 {
        return Err(sql_error!(SYNTAX_ERROR, "improper relation name (too many dotted names): {}", parts.join(".")));
    }
    let [relname, schemaname, catalogname] = [(); 3].map(|()| parts.pop().unwrap_or_default().to_owned());
    Ok(ast::RangeVar { catalogname, schemaname, relname, inh: true, location: -1, ..Default::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_cut_as_postgresql_cuts_them() {
        assert_eq!(join_name("t", &["a", "b"], "key"), "t_a_b_key");
        assert_eq!(join_name(&"t".repeat(63), &[], "pkey"), "t".repeat(58) + "_pkey");
        assert_eq!(join_name(&"t".repeat(63), &["a"], "key"), "t".repeat(57) + "_a_key");
        assert_eq!(
            join_name(&"t".repeat(40), &[&"c".repeat(40)], "fkey"),
            "t".repeat(29) + "_" + &"c".repeat(28) + "_fkey"
        );
    }
}

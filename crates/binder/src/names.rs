//! Finds what a column name or a `*` refers to.

use std::sync::Arc;

use weft_catalog::Table;
use weft_parser::{ast, name_parts};
use weft_types::{SqlError, SqlResult, sql_error};

use crate::binder::{Binder, Clause};
use crate::columns::Origin;
use crate::query::Output;
use crate::syntax::{is_star, syntax_error};
use crate::{ColumnId, ColumnInfo, ExpressionKind, Scalar};

#[derive(Clone)]
pub(crate) struct Field {
    pub name: String,
    pub id: ColumnId,
}

/// A table whose rows show through a FROM item.
#[derive(Clone)]
pub(crate) struct Source {
    pub table: Arc<Table>,
    pub row: Vec<ColumnId>,
    /// Whether it is on a side of an outer join that is padded with NULL.
    pub is_nullable: bool,
}

impl Source {
    pub(crate) fn key(&self) -> Vec<ColumnId> {
        self.table.primary.key.iter().map(|column| self.row[column.slot]).collect()
    }
}

/// A FROM item, as names see it.
#[derive(Clone)]
pub(crate) struct Entry {
    pub name: Option<String>,
    /// Set for a stored relation without an alias, which may also be written `schema.name`.
    pub schema: Option<String>,
    pub fields: Vec<Field>,
    /// False once a join stands for its columns: they can then be reached only as `name.column`.
    pub shows_fields: bool,
    pub sources: Vec<Source>,
    /// The clause, if any, that keeps its rows from being locked.
    pub lock_obstacle: Option<&'static str>,
}

impl Entry {
    pub(crate) fn new(name: Option<&str>, fields: Vec<Field>) -> Entry {
        let name = name.map(str::to_owned);
        Entry { name, schema: None, fields, shows_fields: true, sources: Vec::new(), lock_obstacle: None }
    }

    pub(crate) fn aliased(mut self, alias: Option<&ast::Alias>) -> SqlResult<Entry> {
        let Some(alias) = alias else { return Ok(self) };
        rename(&mut self.fields, &alias.colnames, || format!("table \"{}\"", alias.aliasname))?;
        Ok(Entry { name: Some(alias.aliasname.clone()), schema: None, ..self })
    }
}

pub(crate) fn rename(fields: &mut [Field], names: &[ast::Node], owner: impl Fn() -> String) -> SqlResult<()> {
    let (owner, available, given) = (&owner, fields.len(), names.len());
    if given > available {
        let owner = owner();
        return Err(sql_error!(
            INVALID_COLUMN_REFERENCE,
            "{owner} has {available} columns available but {given} columns specified"
        ));
    }
    fields.iter_mut().zip(name_parts(names)).for_each(|(field, name)| field.name = name.to_owned());
    Ok(())
}

/// Appends `added` to `namespace`, unless that makes a name ambiguous.
pub(crate) fn merge_namespaces(namespace: &mut Vec<Entry>, added: Vec<Entry>) -> SqlResult<()> {
    for entry in &added {
        let Some(name) = &entry.name else { continue };
        let clashes = |other: &Entry| {
            other.name == entry.name
                && (other.schema.is_none() || entry.schema.is_none() || other.schema == entry.schema)
        };
        if namespace.iter().any(clashes) {
            return Err(sql_error!(DUPLICATE_ALIAS, "table name \"{name}\" specified more than once"));
        }
    }
    namespace.extend(added);
    Ok(())
}

pub(crate) fn visible_fields(namespace: &[Entry]) -> impl Iterator<Item = &Field> {
    namespace.iter().filter(|entry| entry.shows_fields).flat_map(|entry| &entry.fields)
}

fn find_field<'a>(fields: impl Iterator<Item = &'a Field>, name: &str) -> SqlResult<Option<ColumnId>> {
    let mut matches = fields.filter(|field| field.name == name);
    match (matches.next(), matches.next()) {
        (_, Some(_)) => Err(sql_error!(AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous")),
        (found, None) => Ok(found.map(|field| field.id)),
    }
}

impl Binder<'_> {
    /// New columns for every slot of `table`.
    pub(crate) fn table_columns(&mut self, table: &Table, alias: &str) -> Vec<ColumnId> {
        let is_direct = self.stored_scope.is_none();
        let infos = table.columns.iter().enumerate().map(|(slot, column)| ColumnInfo {
            name: column.name.clone(),
            relation: Some(alias.to_owned()),
            ty: column.ty,
            typmod: column.typmod,
            origin: Some(Origin { table: table.oid, slot, number: column.number, is_direct }),
        });
        infos.map(|info| self.definitions.columns.add(info)).collect()
    }

    pub(crate) fn table_entry(
        &self,
        table: &Arc<Table>,
        row: &[ColumnId],
        alias: Option<&ast::Alias>,
    ) -> SqlResult<Entry> {
        let fields = table.visible_columns().map(|(slot, column)| Field { name: column.name.clone(), id: row[slot] });
        let entry = Entry {
            schema: Some(self.environment.catalog.schema_name(table.schema).to_owned()),
            sources: vec![Source { table: table.clone(), row: row.to_vec(), is_nullable: false }],
            ..Entry::new(Some(&table.name), fields.collect())
        };
        entry.aliased(alias)
    }

    fn visible_levels(&self) -> impl Iterator<Item = (usize, &[Entry])> {
        let levels = self.levels.iter().enumerate().rev().filter(|(_, level)| level.lateral != Some(false));
        levels.map(|(index, level)| (index, &level.namespace[..]))
    }

    /// Whether the current query's own FROM items have a column of this name.
    pub(crate) fn has_input_column(&mut self, name: &str) -> bool {
        visible_fields(&self.level().namespace).any(|field| field.name == name)
    }

    fn find_entry(&self, qualifier: &[&str]) -> SqlResult<(usize, &Entry)> {
        let database = self.environment.catalog.database_by_oid(self.scope().database);
        let (schema, name) = match *qualifier {
            [name] => (None, name),
            [schema, name] => (Some(schema), name),
            [first, schema, name] if database.is_some_and(|database| database.name == first) => (Some(schema), name),
            [_, _, _] => {
                let name = qualifier.join(".");
                return Err(sql_error!(FEATURE_NOT_SUPPORTED, "cross-database references are not implemented: {name}"));
            }
            _ => {
                let name = qualifier.join(".");
                return Err(syntax_error(format!("improper qualified name (too many dotted names): {name}"), -1));
            }
        };
        let is_named = |entry: &&Entry| {
            entry.name.as_deref() == Some(name) && (schema.is_none() || entry.schema.as_deref() == schema)
        };
        for (level, namespace) in self.visible_levels() {
            let mut matches = namespace.iter().filter(is_named);
            match (matches.next(), matches.next()) {
                (Some(entry), None) => return Ok((level, entry)),
                (Some(_), _) => return Err(sql_error!(AMBIGUOUS_ALIAS, "table reference \"{name}\" is ambiguous")),
                _ => {}
            }
        }
        let out_of_reach = self
            .levels
            .iter()
            .flat_map(|level| &level.namespace)
            .find(|entry| is_named(entry) || matches!(&entry.sources[..], [source] if source.table.name == name));
        let Some(entry) = out_of_reach else {
            return Err(sql_error!(UNDEFINED_TABLE, "missing FROM-clause entry for table \"{name}\""));
        };
        let error = sql_error!(UNDEFINED_TABLE, "invalid reference to FROM-clause entry for table \"{name}\"");
        Err(match &entry.name {
            Some(alias) if alias != name => {
                error.hint(format!("Perhaps you meant to reference the table alias \"{alias}\"."))
            }
            _ => error.detail(format!(
                "There is an entry for table \"{name}\", but it cannot be referenced from this part of the query."
            )),
        })
    }

    fn find_column(&self, parts: &[&str]) -> SqlResult<(usize, ColumnId)> {
        let (name, qualifier) = parts.split_last().ok_or_else(|| SqlError::internal("a column has no name"))?;
        if let Some(table) = qualifier.last() {
            let (level, entry) = self.find_entry(qualifier)?;
            let id = find_field(entry.fields.iter(), name)?;
            return Ok((
                level,
                id.ok_or_else(|| sql_error!(UNDEFINED_COLUMN, "column {table}.{name} does not exist"))?,
            ));
        }
        for (level, namespace) in self.visible_levels() {
            if let Some(id) = find_field(visible_fields(namespace), name)? {
                return Ok((level, id));
            }
        }
        Err(match self.find_entry(parts) {
            Ok(_) => SqlError::unsupported("a whole-row reference"),
            Err(_) => sql_error!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"),
        })
    }

    pub(crate) fn column_reference(&mut self, column: &ast::ColumnRef) -> SqlResult<Scalar> {
        let found = if self.level().clause == Clause::Standalone(ExpressionKind::Default) {
            Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot use column reference in DEFAULT expression"))
        } else if is_star(column) {
            Err(SqlError::unsupported("a whole-row reference"))
        } else {
            self.find_column(&name_parts(&column.fields))
        };
        let (level, id) = found.map_err(|error| error.at(column.location))?;
        Ok(self.reference(level, id, column.location))
    }

    /// The columns that `*` or `name.*` stands for.
    pub(crate) fn expand_star(&mut self, star: &ast::ColumnRef) -> SqlResult<Vec<Output>> {
        let qualifier = name_parts(&star.fields);
        let (level, fields) = if qualifier.is_empty() {
            let namespace = &self.level().namespace;
            if namespace.is_empty() {
                return Err(syntax_error("SELECT * with no tables specified is not valid", star.location));
            }
            let fields = visible_fields(namespace).cloned().collect();
            (self.levels.len() - 1, fields)
        } else {
            let (level, entry) = self.find_entry(&qualifier).map_err(|error| error.at(star.location))?;
            (level, entry.fields.clone())
        };
        let output = |field: Field| Output { value: self.reference(level, field.id, star.location), name: field.name };
        Ok(fields.into_iter().map(output).collect())
    }
}

//! Finds what a name or a `*` refers to: a column, a system column, a whole row or a routine's variable.

use std::sync::Arc;

use weft_catalog::{Relation, Table};
use weft_parser::{ast, name_parts};
use weft_types::{SqlError, SqlResult, SqlState, Type, Value, sql_error};

use crate::binder::{Binder, Clause};
use crate::query::Output;
use crate::syntax::{is_star, syntax_error};
use crate::{ColumnId, ExpressionKind, Loose, Op, Precedence, Scalar};

#[derive(Clone)]
pub(crate) struct Field {
    pub name: String,
    pub id: ColumnId,
    /// For a column of a table or view: the need that reading it adds to, and its slot.
    pub stored: Option<(usize, usize)>,
    /// Whether `*` leaves it out.
    pub is_hidden: bool,
}

impl Field {
    pub(crate) fn new(name: impl Into<String>, id: ColumnId) -> Field {
        Field { name: name.into(), id, stored: None, is_hidden: false }
    }
}

/// A table whose rows show through a FROM item.
#[derive(Clone)]
pub(crate) struct Source {
    pub table: Arc<Table>,
    pub row: Vec<ColumnId>,
    /// Whether it is on a side of an outer join that is padded with NULL.
    pub is_nullable: bool,
    /// If the rows are also its descendants': those tables, and the columns for each row's table and key.
    pub family: Option<(Vec<Arc<Table>>, [ColumnId; 2])>,
    /// The table and each view that it is seen through, with the role that needs the privilege to lock its rows.
    pub lockers: Vec<(Relation, weft_types::Oid)>,
}

impl Source {
    pub(crate) fn key(&self) -> Vec<ColumnId> {
        self.table.primary.key.iter().map(|column| self.row[column.slot]).collect()
    }
}

/// A FROM item, as names see it.
#[derive(Clone, Default)]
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
    /// Set if it is a stored relation, with the need that reading it adds to.
    pub relation: Option<(Relation, usize)>,
    /// For a function, the column that holds its result.
    pub whole: Option<ColumnId>,
    /// A column that is NULL just when there is no row, if that can happen.
    pub presence: Option<ColumnId>,
    /// The table that each row is in, if that is not always the relation itself.
    pub table_oid: Option<ColumnId>,
    /// For the rows that ON CONFLICT wrote, a column that is NULL for those it inserted.
    pub replaced: Option<ColumnId>,
}

impl Entry {
    pub(crate) fn new(name: Option<&str>, fields: Vec<Field>) -> Entry {
        Entry { name: name.map(str::to_owned), fields, shows_fields: true, ..Entry::default() }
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

fn only<T>(mut matches: impl Iterator<Item = T>, name: &str) -> SqlResult<Option<T>> {
    match (matches.next(), matches.next()) {
        (_, Some(_)) => Err(ambiguous(name)),
        (found, None) => Ok(found),
    }
}

fn ambiguous(name: &str) -> SqlError {
    sql_error!(AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous")
}

const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmax", "xmin", "cmin", "cmax", "ctid"];

impl Binder<'_> {
    fn visible_levels(&self) -> impl Iterator<Item = usize> + use<> {
        let levels = self.levels.iter().enumerate().rev().filter(|(_, level)| level.lateral != Some(false));
        levels.map(|(index, _)| index).collect::<Vec<_>>().into_iter()
    }

    /// Whether the current query's own FROM items have a column of this name.
    pub(crate) fn has_input_column(&mut self, name: &str) -> bool {
        visible_fields(&self.level().namespace).any(|field| field.name == name)
    }

    /// Its level, and its position there.
    fn find_entry(&self, qualifier: &[&str]) -> SqlResult<(usize, usize)> {
        let (schema, name) = self.split_name(qualifier)?;
        let is_named = |entry: &Entry| {
            entry.name.as_deref() == Some(name) && (schema.is_none() || entry.schema.as_deref() == schema)
        };
        for level in self.visible_levels() {
            let mut matches = itertools::Itertools::positions(self.levels[level].namespace.iter(), is_named);
            match (matches.next(), matches.next()) {
                (Some(position), None) => return Ok((level, position)),
                (Some(_), _) => return Err(sql_error!(AMBIGUOUS_ALIAS, "table reference \"{name}\" is ambiguous")),
                _ => {}
            }
        }
        let is_of = |entry: &Entry| entry.relation.as_ref().is_some_and(|relation| relation.0.name() == name);
        let out_of_reach =
            self.levels.iter().flat_map(|level| &level.namespace).find(|entry| is_named(entry) || is_of(entry));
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

    /// The field's value in its own level. Reading it counts towards the privileges that the statement needs.
    pub(crate) fn read_field(&mut self, field: &Field) -> Scalar {
        if let Some((need, slot)) = field.stored {
            self.read_slot(need, Some(slot));
        }
        self.value_of(field.id)
    }

    /// Looks among one entry's columns, or else among all that a level shows.
    fn column_in(
        &mut self,
        level: usize,
        entry: Option<usize>,
        name: &str,
        location: i32,
    ) -> SqlResult<Option<Scalar>> {
        let entries = self.levels[level].namespace.iter().enumerate();
        let entries =
            entries.filter(|(at, own)| entry.map_or(own.shows_fields, |entry| entry == *at)).map(|pair| pair.1);
        let value =
            match only(entries.clone().flat_map(|entry| &entry.fields).filter(|field| field.name == name), name)? {
                Some(field) => {
                    let field = field.clone();
                    if let Some((need, slot)) = field.stored {
                        self.note_loose(location, Loose::Column { relation: self.needs[need].relation.oid(), slot });
                    }
                    self.read_field(&field)
                }
                None => {
                    let has_them =
                        |entry: &&Entry| matches!(entry.relation, Some((Relation::Table(_) | Relation::System(_), _)));
                    let tables = entries.filter(|_| SYSTEM_COLUMNS.contains(&name)).filter(has_them);
                    let Some(entry) = only(tables, name)?.cloned() else { return Ok(None) };
                    self.system_column(&entry, name)?
                }
            };
        Ok(Some(self.seen_from(level, value, location)))
    }

    fn system_column(&mut self, entry: &Entry, name: &str) -> SqlResult<Scalar> {
        let place = match self.level().clause {
            Clause::Standalone(ExpressionKind::Index | ExpressionKind::PartitionKey) => {
                return Err(SqlError::unsupported("a system column in an index or a partition key"));
            }
            Clause::Standalone(ExpressionKind::Check) => "check constraint",
            Clause::Standalone(ExpressionKind::Generated) => "column generation expression",
            Clause::MergeWhen => "MERGE WHEN condition",
            _ => "",
        };
        entry.relation.iter().for_each(|relation| self.read_slot(relation.1, None));
        let value = match (name, entry.table_oid, entry.replaced) {
            ("tableoid", Some(column), _) => return Ok(self.value_of(column)),
            ("tableoid", None, _) => {
                Scalar::constant(Value::Oid(entry.relation.as_ref().map_or(0, |own| own.0.oid())), Type::Oid)
            }
            _ if !place.is_empty() => {
                return Err(sql_error!(INVALID_COLUMN_REFERENCE, "cannot use system column \"{name}\" in {place}"));
            }
            // A row's key stands for its place. It is too wide for a `tid`, so it is a `bytea`.
            ("ctid", ..) if let [source] = &entry.sources[..] => self.locator(source)[1].clone(),
            // No reader sees a deleted row or another's lock. What is left is the way to tell an upsert's two outcomes.
            ("xmax", _, replaced) => {
                let [zero, one] = ["0", "1"].map(|text| Value::parse(Type::Xid, text, &Default::default()));
                let is_new = replaced.map_or(Scalar::all(Vec::new()), |column| self.column(column).is_null());
                Scalar::new(
                    Op::Case,
                    vec![is_new, Scalar::constant(zero?, Type::Xid), Scalar::constant(one?, Type::Xid)],
                    Type::Xid,
                )
            }
            _ => return Err(SqlError::unsupported(format_args!("the system column \"{name}\""))),
        };
        Ok(self.if_present(entry.presence, value))
    }

    pub(crate) fn if_present(&self, presence: Option<ColumnId>, value: Scalar) -> Scalar {
        let (Some(presence), ty, typmod) = (presence, value.ty, value.typmod) else { return value };
        Scalar::new(Op::Case, vec![self.value_of(presence).is_null(), Scalar::null(ty), value], ty).with_typmod(typmod)
    }

    fn whole_row(&mut self, (level, position): (usize, usize), location: i32) -> SqlResult<Scalar> {
        let entry = self.levels[level].namespace[position].clone();
        let value = match entry.whole {
            Some(result) => self.if_present(entry.presence, self.value_of(result)),
            None => {
                let fields = entry.fields.iter().filter(|field| !field.is_hidden);
                let values: Vec<Scalar> = fields.clone().map(|field| self.read_field(field)).collect();
                let ty = match &entry.relation {
                    Some((relation, _)) => crate::row_type(relation)?,
                    None => Type::record(fields.zip(&values).map(|(field, value)| (&*field.name, value.ty))),
                };
                self.if_present(entry.presence, Scalar::new(Op::Row(ty), values, ty))
            }
        };
        Ok(self.seen_from(level, value, location))
    }

    fn table_value(&mut self, parts: &[&str], is_star: bool, location: i32) -> SqlResult<Scalar> {
        match parts.split_last() {
            _ if is_star => self.whole_row(self.find_entry(parts)?, location),
            Some((name, [])) => {
                for level in self.visible_levels() {
                    if let Some(value) = self.column_in(level, None, name, location)? {
                        return Ok(value);
                    }
                }
                match self.find_entry(parts) {
                    Err(error) if error.state == SqlState::UNDEFINED_TABLE => {
                        Err(sql_error!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"))
                    }
                    found => self.whole_row(found?, location),
                }
            }
            Some((name, qualifier @ [.., table])) => {
                let found = self.find_entry(qualifier)?;
                if let Some(value) = self.column_in(found.0, Some(found.1), name, location)? {
                    return Ok(value);
                }
                let missing = || sql_error!(UNDEFINED_COLUMN, "column {table}.{name} does not exist");
                if self.overloads(None, name)?.is_empty() {
                    return Err(missing());
                }
                let row = self.whole_row(found, location)?;
                self.call_on(name, row)?.ok_or_else(missing)
            }
            None => Err(SqlError::internal("a column has no name")),
        }
    }

    pub(crate) fn column_reference(&mut self, column: &ast::ColumnRef) -> SqlResult<Scalar> {
        let (parts, location) = (name_parts(&column.fields), column.location);
        let precedence = self.variables().map(|variables| variables.precedence());
        let found = match (self.level().clause, precedence) {
            (Clause::Standalone(ExpressionKind::Default), _) => {
                Err(sql_error!(FEATURE_NOT_SUPPORTED, "cannot use column reference in DEFAULT expression"))
            }
            (_, None) => self.table_value(&parts, is_star(column), location),
            (_, Some(precedence)) => match (self.table_value(&parts, is_star(column), location), precedence) {
                (Ok(value), Precedence::Column) => Ok(value),
                (of_table, _) => match self.variable(&parts, is_star(column)) {
                    Ok(Some(_)) if of_table.is_ok() && precedence == Precedence::Neither => {
                        Err(ambiguous(&parts.join("."))
                            .detail("It could refer to either a PL/pgSQL variable or a table column."))
                    }
                    Ok(Some(value)) => Ok(value.at(location)),
                    Ok(None) => of_table,
                    Err(error) => of_table.map_err(|_| error),
                },
            },
        };
        found.map_err(|error| error.at(location))
    }

    /// The columns that `*` or `name.*` stands for.
    pub(crate) fn expand_star(&mut self, star: &ast::ColumnRef) -> SqlResult<Vec<Output>> {
        let (qualifier, location) = (name_parts(&star.fields), star.location);
        let (level, entries): (_, Vec<&Entry>) = match (!qualifier.is_empty()).then(|| self.find_entry(&qualifier)) {
            None => {
                let namespace = &self.levels[self.levels.len() - 1].namespace;
                if namespace.is_empty() {
                    return Err(syntax_error("SELECT * with no tables specified is not valid", location));
                }
                (self.levels.len() - 1, namespace.iter().filter(|entry| entry.shows_fields).collect())
            }
            Some(Ok((level, position))) => (level, vec![&self.levels[level].namespace[position]]),
            Some(Err(error)) => {
                let row = self.variable(&qualifier, true)?.ok_or_else(|| error.at(location))?;
                return self.expand_row(row);
            }
        };
        let shown = entries.iter().flat_map(|entry| entry.fields.iter().map(move |field| (*entry, field)));
        let owner = |entry: &Entry, field: &Field| {
            let has_it = |other: &&Entry| other.fields.iter().any(|own| own.id == field.id && own.name == field.name);
            let mut named = [entry].into_iter().chain(&self.levels[level].namespace).filter(has_it);
            named.find_map(|entry| entry.name.clone()).unwrap_or_default()
        };
        let (names, fields): (Vec<_>, Vec<Field>) = shown
            .filter(|(_, field)| !field.is_hidden)
            .map(|(entry, field)| ((owner(entry, field), field.name.clone()), field.clone()))
            .unzip();
        self.note_loose(location, Loose::Star(names));
        let output = |field: Field| {
            let value = self.read_field(&field);
            Output { value: self.seen_from(level, value, location), name: field.name }
        };
        Ok(fields.into_iter().map(output).collect())
    }
}

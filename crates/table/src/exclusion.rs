//! Enforces deferrable keys and exclusion constraints, whose indexes can hold rows that conflict.
//!
//! A check locks the values of the leading columns that are compared with `=`, and then reads the present. So of two
//! transactions whose rows conflict, the later to check waits for the other and sees its row.

use std::ops::Bound;

use weft_catalog::{Catalog, Index, Table, txn_error};
use weft_functions::{Call, Context, Function};
use weft_kv::Key;
use weft_txn::Statement;
use weft_types::{SqlResult, Type, Value, sql_error};

use crate::entries::{self, Edit};
use crate::{Decoder, TableScan, key_prefix, key_span, period, violation};

/// The built-in operator that an exclusion constraint compares a column of this type with.
pub fn exclusion_operator(symbol: &str, ty: Type) -> SqlResult<&'static Function> {
    let found = weft_functions::resolve(weft_functions::operators(symbol), Call::positional(&[ty, ty]));
    let function = found.ok().map(|resolved| resolved.function).filter(|function| function.returns == Type::Bool);
    function.ok_or_else(|| sql_error!(UNDEFINED_FUNCTION, "operator does not exist: {ty} {symbol} {ty}"))
}

/// The declared key of the row that an edit writes, if it is new and could conflict with another.
pub(crate) fn written_key(index: &Index, edit: &Edit) -> Option<Vec<Value>> {
    let key = |row: Option<&[Value]>| {
        let row = row.filter(|row| entries::holds(index, row))?;
        Some(index.declared_key().iter().map(|column| row[column.slot].clone()).collect::<Vec<_>>())
    };
    key(edit.new).filter(|new| {
        (index.nulls_not_distinct || !new.iter().any(Value::is_null)) && key(edit.old).as_ref() != Some(new)
    })
}

pub(crate) struct Exclusion<'a> {
    table: &'a Table,
    index: &'a Index,
    /// For each declared column. `None` is `=`.
    operators: Vec<Option<&'static Function>>,
}

impl<'a> Exclusion<'a> {
    pub fn new(table: &'a Table, index: &'a Index) -> SqlResult<Exclusion<'a>> {
        let operator = |position: usize| match index.operator(position) {
            "=" => Ok(None),
            symbol => exclusion_operator(symbol, index.key[position].ty).map(Some),
        };
        let operators = (0..index.declared).map(operator).collect::<SqlResult<_>>()?;
        Ok(Exclusion { table, index, operators })
    }

    fn conflict(&self, ours: &[Value], theirs: &[Value], context: &Context) -> SqlResult<bool> {
        for ((operator, ours), theirs) in self.operators.iter().zip(ours).zip(theirs) {
            let holds = match operator {
                None => ours == theirs,
                Some(operator) => operator.call(&[theirs.clone(), ours.clone()], context)?.as_bool() == Some(true),
            };
            if !holds {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn prefix<'k>(&self, key: &'k [Value]) -> &'k [Value] {
        &key[..self.operators.iter().take_while(|operator| operator.is_none()).count()]
    }

    /// The entries that could conflict with `key`: their declared key, then the row's primary key.
    async fn neighbours(&self, statement: &Statement, key: &[Value]) -> SqlResult<Vec<Vec<Value>>> {
        let Exclusion { table, index, .. } = *self;
        entries::lock(statement, index, &[key_prefix(index, self.prefix(key))]).await?;
        let slots: Vec<_> = index.declared_key().iter().chain(&table.primary.key).map(|column| column.slot).collect();
        let span = key_span(index, self.prefix(key), Bound::Unbounded, Bound::Unbounded);
        let present = statement.checks().await.map_err(txn_error)?;
        let (mut scan, mut all) =
            (TableScan::new(&present, index, span, Decoder::new(table, index, &slots)), Vec::new());
        while let Some(rows) = scan.next().await? {
            all.extend(rows);
        }
        Ok(all)
    }

    /// The primary key of a row that `key` would conflict with.
    pub async fn holder(&self, statement: &Statement, key: &[Value], context: &Context) -> SqlResult<Option<Key>> {
        for entry in self.neighbours(statement, key).await? {
            if self.conflict(key, &entry, context)? {
                return Ok(Some(key_prefix(&self.table.primary, &entry[key.len()..])));
            }
        }
        Ok(None)
    }

    /// Gives a key that some row still has, and the key of another row that conflicts with it.
    async fn find_clash(
        &self,
        statement: &Statement,
        mut keys: Vec<Vec<Value>>,
        context: &Context,
    ) -> SqlResult<Option<[Vec<Value>; 2]>> {
        if self.index.is_temporal() && keys.iter().any(|key| key.last().is_some_and(period::is_empty)) {
            let (column, table) =
                (&self.table.columns[self.index.key[self.index.declared - 1].slot].name, &self.table.name);
            return Err(sql_error!(
                CHECK_VIOLATION,
                "empty WITHOUT OVERLAPS value found in column \"{column}\" in relation \"{table}\""
            ));
        }
        keys.sort_by(|a, b| self.prefix(a).cmp(self.prefix(b)));
        for alike in keys.chunk_by(|a, b| self.prefix(a) == self.prefix(b)) {
            let entries = self.neighbours(statement, &alike[0]).await?;
            for key in alike {
                let Some(own) = entries.iter().position(|entry| entry.starts_with(key)) else { continue };
                for other in entries[..own].iter().chain(&entries[own + 1..]) {
                    if self.conflict(key, other, context)? {
                        return Ok(Some([key.clone(), other[..key.len()].to_vec()]));
                    }
                }
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(None)
    }

    pub async fn check(
        &self,
        statement: &Statement,
        catalog: &Catalog,
        keys: Vec<Vec<Value>>,
        context: &Context,
    ) -> SqlResult<()> {
        match self.find_clash(statement, keys, context).await? {
            Some([ours, theirs]) => Err(violation::excluded(catalog, self.table, self.index, &ours, &theirs)),
            None => Ok(()),
        }
    }
}

/// Checks rows that were just added to a new index against all that it holds.
pub async fn check_new_entries(
    statement: &Statement,
    table: &Table,
    index: &Index,
    rows: &[Vec<Value>],
    context: &Context,
) -> SqlResult<()> {
    if !index.needs_conflict_check() {
        return Ok(());
    }
    let keys = rows.iter().filter_map(|row| written_key(index, &Edit { old: None, new: Some(row) })).collect();
    match Exclusion::new(table, index)?.find_clash(statement, keys, context).await? {
        Some([ours, theirs]) => Err(violation::already_excluded(table, index, &ours, &theirs)),
        None => Ok(()),
    }
}

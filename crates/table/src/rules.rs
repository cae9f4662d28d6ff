//! What a table asks of each row that is written to it. The expressions are compiled by the caller's engine.

use std::sync::Arc;

use weft_catalog::{Catalog, Table};
use weft_functions::Context;
use weft_types::{NO_TYPMOD, SqlResult, Type, Typmod, Value};

use crate::violation;

/// A stored expression, compiled for the rows of its table, which are given by slot.
pub type RowExpression = Box<dyn Fn(&[Value], &Context) -> SqlResult<Value> + Send + Sync>;

pub trait Compile {
    /// The result is converted to `target` as by an assignment.
    fn compile(&self, table: &Arc<Table>, sql: &str, target: (Type, Typmod)) -> SqlResult<RowExpression>;
}

/// Computes the hidden columns that expression and partial indexes are built on. The table's rows do not store them.
pub struct Derivations(Vec<Derived>);

struct Derived {
    slot: usize,
    expression: RowExpression,
    /// If only partial indexes hold the value, their predicates. It may fail for a row that none of them wants.
    guards: Option<Vec<usize>>,
}

impl Derivations {
    pub fn new(table: &Arc<Table>, compiler: &dyn Compile) -> SqlResult<Derivations> {
        let mut all = Vec::new();
        for (slot, column) in table.columns.iter().enumerate() {
            let Some(derivation) = &column.derivation else { continue };
            let expression = compiler.compile(table, &derivation.expression, (column.ty, column.typmod))?;
            let users = table.indexes.iter().filter(|index| index.own_slots().any(|used| used == slot));
            let guards = users.map(|index| index.predicate.filter(|&predicate| predicate != slot)).collect();
            all.push(Derived { slot, expression, guards });
        }
        all.sort_by_key(|derived| derived.guards.is_some());
        Ok(Derivations(all))
    }

    #[inline]
    pub fn fill(&self, row: &mut [Value], context: &Context) -> SqlResult<()> {
        for Derived { slot, expression, guards } in &self.0 {
            let is_wanted =
                guards.as_ref().is_none_or(|guards| guards.iter().any(|&guard| row[guard].as_bool() == Some(true)));
            row[*slot] = if is_wanted { expression(row, context)? } else { Value::Null };
        }
        Ok(())
    }
}

pub(crate) struct Rules {
    pub table: Arc<Table>,
    pub derivations: Derivations,
    checks: Vec<RowExpression>,
}

impl Rules {
    pub fn new(table: &Arc<Table>, compiler: &dyn Compile) -> SqlResult<Rules> {
        let checks =
            table.checks.iter().map(|check| compiler.compile(table, &check.expression, (Type::Bool, NO_TYPMOD)));
        Ok(Rules {
            table: table.clone(),
            derivations: Derivations::new(table, compiler)?,
            checks: checks.collect::<SqlResult<_>>()?,
        })
    }

    /// Enforces NOT NULL and CHECK on a new row, and completes it.
    #[inline]
    pub fn admit(&self, catalog: &Catalog, row: &mut [Value], context: &Context) -> SqlResult<()> {
        let table = &*self.table;
        if let Some(slot) =
            table.columns.iter().zip(&*row).position(|(column, value)| column.not_null && value.is_null())
        {
            return Err(violation::null(catalog, table, slot, row));
        }
        for (check, condition) in table.checks.iter().zip(&self.checks) {
            if condition(row, context)?.as_bool() == Some(false) {
                return Err(violation::check(catalog, table, &check.name, row));
            }
        }
        self.derivations.fill(row, context)
    }
}

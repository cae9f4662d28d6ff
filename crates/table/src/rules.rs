//! What a table asks of each row that is written to it. The expressions are compiled by the caller's engine.

use std::sync::Arc;

use weft_catalog::{Catalog, Index, Table};
use weft_functions::Context;
use weft_types::{NO_TYPMOD, Oid, SqlResult, Type, Typmod, Value};

use crate::{PartitionConstraint, Router, TableTriggers, violation};

/// A stored expression, compiled for the rows of its table, which are given by slot.
pub type RowExpression = Box<dyn Fn(&[Value], &Context) -> SqlResult<Value> + Send + Sync>;

pub trait Compile {
    /// The result is converted to `target` as by an assignment.
    fn compile(&self, table: &Arc<Table>, sql: &str, target: (Type, Typmod)) -> SqlResult<RowExpression>;
}

/// What a write needs to know of its statement, besides how to compile.
pub trait Writing: Compile {
    fn role(&self) -> Oid;
    fn table_triggers(&self, table: &Arc<Table>) -> SqlResult<Box<dyn TableTriggers>>;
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
            let expression = compiler.compile(table, &derivation.expression.text, (column.ty, column.typmod))?;
            let users = table.indexes.iter().filter(|index| index.own_slots().any(|used| used == slot));
            if !users.clone().any(Index::is_maintained) {
                continue;
            }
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
    generated: Vec<(usize, RowExpression)>,
    /// Each with its position in the table's list.
    checks: Vec<(usize, RowExpression)>,
    bound: PartitionConstraint,
    /// If a cascade may write to it.
    pub triggers: Option<Box<dyn TableTriggers>>,
    pub has_conflict_checks: bool,
    /// If a cascade may move its rows to other partitions, the table that leads there.
    pub root: Option<(Arc<Table>, Router)>,
}

impl Rules {
    pub fn new(catalog: &Catalog, table: &Arc<Table>, compiler: &dyn Compile) -> SqlResult<Rules> {
        let (mut generated, mut checks) = (Vec::new(), Vec::new());
        for (slot, column) in table.visible_columns() {
            if let Some(definition) = &column.generated {
                generated.push((
                    slot,
                    compiler.compile(table, &definition.from.expression.text, (column.ty, column.typmod))?,
                ));
            }
        }
        for (position, check) in table.checks.iter().enumerate().filter(|(_, check)| check.constraint.is_enforced) {
            checks.push((position, compiler.compile(table, &check.expression.text, (Type::Bool, NO_TYPMOD))?));
        }
        Ok(Rules {
            table: table.clone(),
            derivations: Derivations::new(table, compiler)?,
            generated,
            checks,
            bound: PartitionConstraint::new(catalog, table, compiler)?,
            has_conflict_checks: table.indexes.iter().any(Index::needs_conflict_check),
            root: None,
            triggers: None,
        })
    }

    #[inline]
    pub fn generate(&self, row: &mut [Value], context: &Context) -> SqlResult<()> {
        for (slot, expression) in &self.generated {
            row[*slot] = expression(row, context)?;
        }
        Ok(())
    }

    /// Whether the row is within the table's partition bound.
    pub fn fits(&self, row: &mut [Value], context: &Context) -> SqlResult<bool> {
        self.generate(row, context)?;
        self.bound.admits(row, context)
    }

    /// Completes a new row, and enforces NOT NULL, CHECK and the partition bound on it.
    #[inline]
    pub fn admit(&self, catalog: &Catalog, row: &mut [Value], context: &Context) -> SqlResult<()> {
        let table = &*self.table;
        self.generate(row, context)?;
        if let Some(slot) =
            table.columns.iter().zip(&*row).position(|(column, value)| value.is_null() && column.refuses_null())
        {
            return Err(violation::null(catalog, table, slot, row));
        }
        for (position, condition) in &self.checks {
            if condition(row, context)?.as_bool() == Some(false) {
                return Err(violation::check(catalog, table, &table.checks[*position].constraint.name, row));
            }
        }
        if !self.bound.admits(row, context)? {
            return Err(violation::outside_partition(catalog, table, row));
        }
        self.derivations.fill(row, context)
    }
}

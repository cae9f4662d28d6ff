//! INSERT and its ON CONFLICT clause.

use std::collections::BTreeSet;

use datafusion_expr::LogicalPlan;
use weft_catalog::{Identity, Index};
use weft_parser::ast;
use weft_types::{Oid, SqlError, SqlResult, sql_error};

use crate::binder::{Binder, Clause, Level};
use crate::modify::Target;
use crate::names::{Entry, merge_namespaces};
use crate::query::{Query, has_tail};
use crate::syntax::{expect_node, is_default, required, syntax_error};
use crate::{Action, ColumnId, OnConflict, Operator, Scalar, logical};

/// Spreads the values given for some columns over a whole row of the table.
pub(crate) struct RowShape<'s> {
    target: &'s Target<'s>,
    columns: &'s [ast::Node],
    overriding: ast::OverridingKind,
    slots: Vec<usize>,
    /// By slot, bound when first needed.
    defaults: Vec<Option<Scalar>>,
}

impl<'s> RowShape<'s> {
    pub(crate) fn new(
        target: &'s Target<'s>,
        columns: &'s [ast::Node],
        overriding: ast::OverridingKind,
    ) -> SqlResult<Self> {
        let (slots, defaults) = (target_slots(target, columns)?, vec![None; target.table.columns.len()]);
        Ok(RowShape { target, columns, overriding, slots, defaults })
    }

    /// `None` among `values` stands for DEFAULT.
    pub(crate) fn fill(&mut self, binder: &mut Binder, values: Vec<Option<Scalar>>) -> SqlResult<Vec<Scalar>> {
        if let Some(extra) = values.get(self.slots.len()) {
            let location = extra.as_ref().map_or(-1, |value| value.location);
            return Err(syntax_error("INSERT has more expressions than target columns", location));
        }
        if let Some(extra) = self.columns.get(values.len()) {
            let location = expect_node!(extra, ResTarget).location;
            return Err(syntax_error("INSERT has more target columns than expressions", location));
        }
        let table = &self.target.table;
        let mut row = vec![None; table.columns.len()];
        for (value, &slot) in values.into_iter().zip(&self.slots) {
            let Some(value) = value else { continue };
            let (value, name) = (binder.column_value(table, slot, value)?, &table.columns[slot].name);
            match (&table.columns[slot].identity, self.overriding) {
                (Some(_), ast::OverridingKind::OverridingUserValue) => {}
                (Some(Identity::Always), ast::OverridingKind::OverridingNotSet) => {
                    return Err(sql_error!(
                        GENERATED_ALWAYS,
                        "cannot insert a non-DEFAULT value into column \"{name}\""
                    )
                    .detail(format!("Column \"{name}\" is an identity column defined as GENERATED ALWAYS."))
                    .hint("Use OVERRIDING SYSTEM VALUE to override."));
                }
                _ => row[slot] = Some(value),
            }
        }
        let complete = |(slot, value): (usize, Option<Scalar>)| match value.or_else(|| self.defaults[slot].clone()) {
            Some(value) => Ok(value),
            None => Ok(self.defaults[slot].insert(binder.column_default(table, slot)?).clone()),
        };
        row.into_iter().enumerate().map(complete).collect()
    }
}

fn target_slots(target: &Target, columns: &[ast::Node]) -> SqlResult<Vec<usize>> {
    if columns.is_empty() {
        return Ok(target.table.visible_columns().map(|(slot, _)| slot).collect());
    }
    let mut slots = Vec::with_capacity(columns.len());
    for column in columns {
        let column = expect_node!(column, ResTarget);
        let (slot, name) = (target.slot(column)?, &column.name);
        if !column.indirection.is_empty() {
            return Err(SqlError::unsupported("inserting into part of a column").at(column.location));
        }
        if slots.contains(&slot) {
            return Err(sql_error!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once").at(column.location));
        }
        slots.push(slot);
    }
    Ok(slots)
}

impl Binder<'_> {
    pub(crate) fn insert(&mut self, insert: &ast::InsertStmt) -> SqlResult<Query> {
        let target = self.target(&insert.relation)?;
        let table = &target.table;
        let mut shape = RowShape::new(&target, &insert.cols, insert.r#override())?;
        let row = self.table_columns(table, "excluded");
        let select = insert.select_stmt.as_deref().map(|node| Ok(expect_node!(node, SelectStmt))).transpose()?;
        let input = match select {
            None => {
                let defaults = vec![shape.fill(self, Vec::new())?];
                self.columns().node(Operator::Values(defaults), Vec::new(), row.clone())?
            }
            Some(select) if !select.values_lists.is_empty() && !has_tail(select) && select.with_clause.is_none() => {
                self.insert_values(&select.values_lists, &mut shape, &row)?
            }
            Some(select) => {
                let Query { plan, outputs, .. } = self.query(select)?;
                let values = shape.fill(self, outputs.into_iter().map(|output| Some(output.value)).collect())?;
                self.columns().project(plan, row.iter().copied().zip(values).collect())?
            }
        };
        let old = self.table_columns(table, target.name());
        let entry = self.table_entry(table, &old, target.alias)?;
        let clause = insert.on_conflict_clause.as_deref();
        let on_conflict = clause.map(|clause| self.on_conflict(clause, &target, &entry, &row)).transpose()?;
        self.modify(&target, input, Action::Insert { row, on_conflict }, old, vec![entry], &insert.returning_clause)
    }

    /// `None` stands for DEFAULT.
    pub(crate) fn insert_items(&mut self, items: &[ast::Node]) -> SqlResult<Vec<Option<Scalar>>> {
        items.iter().map(|item| (!is_default(item)).then(|| self.expression(item)).transpose()).collect()
    }

    /// Each value is converted straight to its column's type, so rows need no common types and no projection.
    fn insert_values(&mut self, lists: &[ast::Node], shape: &mut RowShape, row: &[ColumnId]) -> SqlResult<LogicalPlan> {
        let level = Level::new(Vec::new(), if lists.len() == 1 { Clause::InsertRow } else { Clause::Values });
        let (mut rows, level) = self.within(level, |binder| {
            let width = expect_node!(&lists[0], List).items.len();
            let mut rows = Vec::with_capacity(lists.len());
            for list in lists {
                let values = binder.insert_items(&expect_node!(list, List).items)?;
                if values.len() != width {
                    let location = values.iter().flatten().next().map_or(-1, |value| value.location);
                    return Err(syntax_error("VALUES lists must all be the same length", location));
                }
                rows.push(shape.fill(binder, values)?);
            }
            Ok(rows)
        })?;
        if level.set_calls.is_empty() {
            return self.columns().node(Operator::Values(rows), Vec::new(), row.to_vec());
        }
        let sets = self.expand_sets(logical::one_row(), level.set_calls)?;
        self.columns().project(sets, row.iter().copied().zip(rows.remove(0)).collect())
    }

    fn on_conflict(
        &mut self,
        clause: &ast::OnConflictClause,
        target: &Target,
        existing: &Entry,
        proposed: &[ColumnId],
    ) -> SqlResult<OnConflict> {
        let updates = clause.action() == ast::OnConflictAction::OnconflictUpdate;
        let arbiters = match clause.infer.as_deref() {
            Some(infer) => self.arbiters(infer, target, existing).map_err(|error| error.at(infer.location))?,
            None if updates => {
                let message = "ON CONFLICT DO UPDATE requires inference specification or constraint name";
                return Err(syntax_error(message, clause.location).hint("For example, ON CONFLICT (column_name)."));
            }
            None => unique_indexes(target).map(|index| index.oid).collect(),
        };
        let mut namespace = vec![existing.clone()];
        if updates {
            let excluded = Entry::new(Some("excluded"), self.table_entry(&target.table, proposed, None)?.fields);
            merge_namespaces(&mut namespace, vec![excluded])?;
        }
        let bind = |binder: &mut Self| {
            let assignments = binder.assignments(target, &clause.target_list, None)?;
            binder.level().clause = Clause::Where;
            let condition = clause.where_clause.as_ref().map(|node| binder.condition(node, "WHERE")).transpose()?;
            Ok(OnConflict { arbiters, assignments, condition })
        };
        Ok(self.within(Level::new(namespace, Clause::Update), bind)?.0)
    }

    fn arbiters(&mut self, infer: &ast::InferClause, target: &Target, existing: &Entry) -> SqlResult<Vec<Oid>> {
        let (table, constraint) = (&target.table, &infer.conname);
        if !constraint.is_empty() {
            return match unique_indexes(target).find(|index| index.is_constraint() && index.name == *constraint) {
                Some(index) => Ok(vec![index.oid]),
                None if table.checks.iter().any(|check| check.constraint.name == *constraint) => {
                    Err(sql_error!(WRONG_OBJECT_TYPE, "constraint in ON CONFLICT clause has no associated index"))
                }
                None => {
                    let table = &table.name;
                    Err(sql_error!(
                        UNDEFINED_OBJECT,
                        "constraint \"{constraint}\" for table \"{table}\" does not exist"
                    ))
                }
            };
        }
        let row = &existing.sources[0].row;
        let bind = |binder: &mut Self| {
            // An index over all rows serves whatever predicate is asked for.
            let asked = infer.where_clause.as_ref().map(|node| binder.condition(node, "WHERE")).transpose()?;
            let asked = asked.map(Scalar::conjuncts).unwrap_or_default();
            let mut derived = Vec::new();
            for (slot, column) in table.columns.iter().enumerate() {
                if let Some(derivation) = &column.derivation {
                    let namespace = vec![binder.table_entry(table, row, None)?];
                    derived.push((
                        slot,
                        binder.stored_expression(
                            &derivation.expression.text,
                            crate::ExpressionKind::Index,
                            namespace,
                        )?,
                    ));
                }
            }
            let is_asked = |predicate: &Scalar| predicate.clone().conjuncts().iter().all(|term| asked.contains(term));
            let predicates: Vec<usize> =
                derived.iter().filter(|(_, value)| is_asked(value)).map(|pair| pair.0).collect();
            let slots = infer.index_elems.iter().map(|element| {
                let element = expect_node!(element, IndexElem);
                let name = &element.name;
                if element.ordering() != ast::SortByDir::SortbyDefault
                    || element.nulls_ordering() != ast::SortByNulls::SortbyNullsDefault
                {
                    return Err(sql_error!(INVALID_COLUMN_REFERENCE, "ASC/DESC is not allowed in ON CONFLICT clause"));
                }
                if !element.collation.is_empty() || !element.opclass.is_empty() {
                    return Err(SqlError::unsupported("a collation or operator class in ON CONFLICT"));
                }
                if name.is_empty() {
                    let value = binder.expression(required(&element.expr)?)?;
                    let expression = derived.iter().find(|(_, own)| *own == value).map(|pair| pair.0);
                    return Ok(row.iter().position(|&id| Some(id) == value.as_column()).or(expression));
                }
                let column =
                    table.column(name).ok_or_else(|| sql_error!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"));
                Ok(Some(column?.0))
            });
            Ok((slots.collect::<SqlResult<BTreeSet<Option<usize>>>>()?, predicates))
        };
        let level = Level::new(vec![existing.clone()], Clause::Standalone(crate::ExpressionKind::Index));
        let (slots, predicates) = self.within(level, bind)?.0;
        let matches = |index: &&Index| {
            slots == index.declared_key().iter().map(|key| Some(key.slot)).collect()
                && index.predicate.is_none_or(|slot| predicates.contains(&slot))
        };
        let arbiters: Vec<Oid> = unique_indexes(target).filter(matches).map(|index| index.oid).collect();
        if arbiters.is_empty() {
            let message = "there is no unique or exclusion constraint matching the ON CONFLICT specification";
            return Err(sql_error!(INVALID_COLUMN_REFERENCE, "{message}"));
        }
        Ok(arbiters)
    }
}

fn unique_indexes<'t>(target: &'t Target) -> impl Iterator<Item = &'t Index> {
    let table = &target.table;
    table
        .has_primary_key()
        .then_some(&table.primary)
        .into_iter()
        .chain(table.indexes.iter().filter(|index| index.is_unique))
}

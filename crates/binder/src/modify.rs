//! UPDATE and DELETE, and what they share with INSERT: the target, assignments, defaults and RETURNING.

use std::sync::Arc;

use datafusion_common::JoinType;
use datafusion_expr::LogicalPlan;
use weft_catalog::{ColumnDefault, Identity, Relation, Table};
use weft_parser::{NodeEnum, ast};
use weft_txn::Access;
use weft_types::{SqlError, SqlResult, Type, Value, sql_error};

use crate::binder::{Binder, Clause, Level};
use crate::names::{Entry, merge_namespaces};
use crate::overload::choose;
use crate::query::{Output, Query};
use crate::syntax::{expect_node, is_default, kind, required, syntax_error};
use crate::{Action, ColumnId, ExpressionKind, Modify, Op, Operator, Scalar, column_ids, logical};

/// The table that a statement writes to.
pub(crate) struct Target<'s> {
    pub table: Arc<Table>,
    pub alias: Option<&'s ast::Alias>,
}

impl Target<'_> {
    pub(crate) fn name(&self) -> &str {
        self.alias.map_or(&self.table.name, |alias| &alias.aliasname)
    }

    /// The slot of a column that is given a value.
    pub(crate) fn slot(&self, column: &ast::ResTarget) -> SqlResult<usize> {
        let (name, table) = (&column.name, &self.table.name);
        let missing = || sql_error!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{table}\" does not exist");
        Ok(self.table.column(name).ok_or_else(|| missing().at(column.location))?.0)
    }
}

impl Binder<'_> {
    pub(crate) fn target<'s>(&mut self, name: &'s Option<ast::RangeVar>) -> SqlResult<Target<'s>> {
        let name = required(name)?;
        let relation = &name.relname;
        let error = match self.resolve_relation(name)? {
            Relation::Table(table) => {
                self.use_object(table.oid, Access::Write);
                self.definitions.usage.has_effects = true;
                return Ok(Target { table, alias: name.alias.as_ref() });
            }
            Relation::View(_) => SqlError::unsupported("writing through a view"),
            Relation::System(_) => sql_error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cannot change view \"{relation}\""),
            Relation::Sequence(_) => sql_error!(WRONG_OBJECT_TYPE, "cannot change sequence \"{relation}\""),
            Relation::Index(..) | Relation::Composite(_) => {
                sql_error!(WRONG_OBJECT_TYPE, "cannot open relation \"{relation}\"")
            }
        };
        Err(error.at(name.location))
    }

    pub(crate) fn column_value(&mut self, table: &Table, slot: usize, value: Scalar) -> SqlResult<Scalar> {
        let column = &table.columns[slot];
        let (name, ty) = (&column.name, column.ty);
        self.assign(value, ty, column.typmod, |found| {
            sql_error!(DATATYPE_MISMATCH, "column \"{name}\" is of type {ty} but expression is of type {found}")
        })
    }

    /// Binds an expression that is stored with a table.
    pub(crate) fn stored_expression(
        &mut self,
        text: &str,
        kind: ExpressionKind,
        namespace: Vec<Entry>,
    ) -> SqlResult<Scalar> {
        self.stored(self.scope().clone(), |binder| {
            let (node, level) = (weft_parser::parse_expression(text)?, Level::new(namespace, Clause::Standalone(kind)));
            let mut value = binder.within(level, |binder| binder.expression(&node))?.0;
            value.location = -1;
            Ok(value)
        })
    }

    pub(crate) fn column_default(&mut self, table: &Table, slot: usize) -> SqlResult<Scalar> {
        let value = match &table.columns[slot].default {
            None => return Ok(Scalar::null(table.columns[slot].ty)),
            Some(ColumnDefault::Expression(weft_catalog::StoredSql { text, .. })) => {
                self.stored_expression(text, ExpressionKind::Default, Vec::new())?
            }
            Some(ColumnDefault::Sequence(oid)) => {
                let sequence = Scalar::constant(Value::Reg(weft_types::RegKind::Class, *oid), Type::RegClass);
                let next = choose(weft_functions::functions("nextval"), &[Type::RegClass]);
                self.invoke(next.map_err(|_| SqlError::internal("nextval is not declared"))?, vec![sequence])?
            }
        };
        self.column_value(table, slot, value)
    }

    /// Binds a SET list in the current level. A subquery for several columns is joined to `input`, if there is one.
    pub(crate) fn assignments(
        &mut self,
        target: &Target,
        list: &[ast::Node],
        mut input: Option<&mut LogicalPlan>,
    ) -> SqlResult<Vec<(usize, Scalar)>> {
        let entry = self.level().namespace.iter().find(|entry| entry.name.as_deref() == Some(target.name()));
        let old = entry.ok_or_else(|| SqlError::internal("the target is not in scope"))?.sources[0].row.clone();
        self.level().clause = Clause::Update;
        let (mut assignments, mut subquery_row) = (Vec::<(usize, Scalar)>::new(), Vec::new());
        for item in list {
            let item = expect_node!(item, ResTarget);
            let (slot, mut node, name) = (target.slot(item)?, &**required(&item.val)?, &item.name);
            let earlier = assignments.iter().position(|assignment| assignment.0 == slot);
            let mut value = None;
            if let NodeEnum::MultiAssignRef(part) = kind(node)? {
                let (position, width) = (part.colno as usize - 1, part.ncolumns as usize);
                let mismatch = || syntax_error("number of columns does not match number of values", item.location);
                match (kind(required(&part.source)?)?, &mut input) {
                    (NodeEnum::RowExpr(row), _) if row.args.len() == width => node = &row.args[position],
                    (NodeEnum::RowExpr(_), _) => return Err(mismatch()),
                    (NodeEnum::SubLink(link), Some(input)) if link.sub_link_type() == ast::SubLinkType::ExprSublink => {
                        if position == 0 {
                            (**input, subquery_row) = self.apply_row_subquery(std::mem::take(input), link)?;
                        }
                        let row = Some(&subquery_row).filter(|row| row.len() == width).ok_or_else(mismatch)?;
                        value = Some(row[position].clone());
                    }
                    _ => {
                        return Err(
                            SqlError::unsupported("this source for a multiple-column UPDATE item").at(item.location)
                        );
                    }
                }
            }
            if !item.indirection.is_empty() && earlier.is_none_or(|at| assignments[at].1.op == Op::WithElement) {
                let array = earlier.map_or_else(|| self.column(old[slot]), |at| assignments.remove(at).1);
                let element = value.map_or_else(|| self.expression(node), Ok)?;
                assignments.push((slot, self.with_element(array, item, element)?));
                continue;
            }
            let value = if is_default(node) {
                self.column_default(&target.table, slot)?
            } else if matches!(target.table.columns[slot].identity, Some(Identity::Always)) {
                return Err(sql_error!(GENERATED_ALWAYS, "column \"{name}\" can only be updated to DEFAULT")
                    .detail(format!("Column \"{name}\" is an identity column defined as GENERATED ALWAYS.")));
            } else {
                let value = value.map_or_else(|| self.expression(node), Ok)?;
                self.column_value(&target.table, slot, value)?
            };
            if earlier.is_some() {
                return Err(syntax_error(format!("multiple assignments to same column \"{name}\""), -1));
            }
            assignments.push((slot, value));
        }
        Ok(assignments)
    }

    /// The target's rows joined to `others`, and the names of both, the target's first.
    fn candidates(&mut self, target: &Target, others: &[ast::Node]) -> SqlResult<(LogicalPlan, Level)> {
        let (mut plan, entry) = self.table(&target.table, target.alias, Access::Write)?;
        let mut namespace = vec![entry];
        if !others.is_empty() {
            let (others, entries) = self.from_clause(others)?;
            merge_namespaces(&mut namespace, entries)?;
            plan = logical::join(JoinType::Inner, plan, others, Scalar::all(Vec::new()))?;
        }
        Ok((plan, Level::new(namespace, Clause::Where)))
    }

    pub(crate) fn update(&mut self, update: &ast::UpdateStmt) -> SqlResult<Query> {
        let target = self.target(&update.relation)?;
        let (plan, level) = self.candidates(&target, &update.from_clause)?;
        let ((plan, assignments), level) = self.within(level, |binder| {
            let mut plan = binder.where_clause(plan, update.where_clause.as_deref())?;
            let assignments = binder.assignments(&target, &update.target_list, Some(&mut plan))?;
            Ok((plan, assignments))
        })?;
        let old = level.namespace[0].sources[0].row.clone();
        self.modify(&target, plan, Action::Update(assignments), old, level.namespace, &update.returning_clause)
    }

    pub(crate) fn delete(&mut self, delete: &ast::DeleteStmt) -> SqlResult<Query> {
        let target = self.target(&delete.relation)?;
        let (plan, level) = self.candidates(&target, &delete.using_clause)?;
        let (plan, level) = self.within(level, |binder| binder.where_clause(plan, delete.where_clause.as_deref()))?;
        let old = level.namespace[0].sources[0].row.clone();
        self.modify(&target, plan, Action::Delete, old, level.namespace, &delete.returning_clause)
    }

    /// `namespace` starts with the target's entry for the `old` row.
    pub(crate) fn modify(
        &mut self,
        target: &Target,
        input: LogicalPlan,
        action: Action,
        old: Vec<ColumnId>,
        mut namespace: Vec<Entry>,
        returning: &Option<ast::ReturningClause>,
    ) -> SqlResult<Query> {
        let is_delete = matches!(action, Action::Delete);
        let (plan, new) = self.write(target, input, action, old.clone())?;
        if !is_delete {
            namespace[0] = self.table_entry(&target.table, &new, target.alias)?;
        }
        Ok(Query::new(plan, self.returning(returning, target, [&old, &new], namespace)?))
    }

    /// Gives the plan that writes, and its columns for the new row.
    pub(crate) fn write(
        &mut self,
        target: &Target,
        input: LogicalPlan,
        action: Action,
        old: Vec<ColumnId>,
    ) -> SqlResult<(LogicalPlan, Vec<ColumnId>)> {
        let table = &target.table;
        let new = self.table_columns(table, target.name());
        let mut columns = column_ids(&input);
        if matches!(action, Action::Insert { .. }) {
            columns.extend(&old);
        }
        columns.extend(&new);
        let modify = Modify { table: table.clone(), action, old, new: new.clone(), is_counted: self.nesting == 1 };
        Ok((self.columns().node(Operator::Modify(modify), vec![input], columns)?, new))
    }

    /// `rows` are the old and the new.
    pub(crate) fn returning(
        &mut self,
        clause: &Option<ast::ReturningClause>,
        target: &Target,
        rows: [&[ColumnId]; 2],
        mut namespace: Vec<Entry>,
    ) -> SqlResult<Vec<Output>> {
        let Some(clause) = clause else { return Ok(Vec::new()) };
        self.name_row_versions(&target.table, rows, &clause.options, &mut namespace)?;
        Ok(self.within(Level::new(namespace, Clause::Returning), |binder| binder.outputs(&clause.exprs))?.0)
    }

    /// Lets RETURNING say `old.column` and `new.column`, unless those names are taken or the clause picks others.
    fn name_row_versions(
        &mut self,
        table: &Arc<Table>,
        rows: [&[ColumnId]; 2],
        options: &[ast::Node],
        namespace: &mut Vec<Entry>,
    ) -> SqlResult<()> {
        let mut chosen = [None, None];
        for option in options {
            let option = expect_node!(option, ReturningOption);
            let version = usize::from(option.option() == ast::ReturningOptionKind::ReturningOptionNew);
            if chosen[version].replace(option.value.as_str()).is_some() {
                let message = format!("{} cannot be specified multiple times", ["OLD", "NEW"][version]);
                return Err(syntax_error(message, option.location));
            }
        }
        for ((row, choice), default) in rows.into_iter().zip(chosen).zip(["old", "new"]) {
            let is_taken =
                chosen.contains(&Some(default)) || namespace.iter().any(|e| e.name.as_deref() == Some(default));
            if choice.is_some() || !is_taken {
                let fields = self.table_entry(table, row, None)?.fields;
                let entry = Entry { shows_fields: false, ..Entry::new(choice.or(Some(default)), fields) };
                merge_namespaces(namespace, vec![entry])?;
            }
        }
        Ok(())
    }
}

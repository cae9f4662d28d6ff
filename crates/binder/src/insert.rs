//! INSERT and its ON CONFLICT clause.

use std::sync::Arc;

use datafusion_expr::LogicalPlan;
use weft_catalog::{Index, IndexKind, Relation, Table};
use weft_parser::{ast, name_parts};
use weft_types::{Oid, SqlError, SqlResult, sql_error};

use crate::assignment::RowShape;
use crate::binder::{Binder, Clause, Level};
use crate::names::Entry;
use crate::query::{Query, has_tail};
use crate::syntax::{expect_node, required, syntax_error};
use crate::target::{Target, Version};
use crate::{Action, ColumnId, Command, Conflict, ExpressionKind, Mutation, Op, Operator, Scalar, logical};

impl Binder<'_> {
    /// With `is_supplied`, the rows come from whoever runs the plan, as they do for COPY, and fire no rules.
    pub(crate) fn insert_into(
        &mut self,
        target: &Target,
        insert: &ast::InsertStmt,
        is_supplied: bool,
    ) -> SqlResult<Query> {
        let mut shape = RowShape::new(target, &insert.cols, insert.r#override())?;
        let row = self.stored_columns(target.base(), target.name());
        let input = if is_supplied {
            let given: Vec<ColumnId> =
                shape.types().map(|(ty, typmod)| self.columns().computed("", ty, typmod)).collect();
            let values = given.iter().map(|&id| Some(self.column(id))).collect();
            let (values, plan) =
                (shape.fill(self, values)?, self.columns().node(Operator::Supplied, Vec::new(), given)?);
            self.columns().project(plan, row.iter().copied().zip(values).collect())?
        } else {
            let input = self.insert_source(insert, &mut shape, &row)?;
            let new = |binder: &Self| [None, Some(row.iter().map(|&id| binder.column(id)).collect())];
            self.unless_taken(target, Command::Insert, new, input)?
        };
        let is_plain = insert.on_conflict_clause.is_none() && self.is_plain(target, Command::Insert);
        let versions = [(); 2].map(|()| self.version(target, is_plain));
        let step =
            self.step(target, Action::Insert(row.iter().map(|&id| self.column(id)).collect()), &versions, None)?;
        let mut mutation = self.mutation(target, None, &versions, vec![step]);
        if let Some(clause) = &insert.on_conflict_clause {
            self.on_conflict(clause, target, &versions, &mut mutation)?;
        }
        let entry = Entry { replaced: versions[0].table_oid, ..self.target_entry(target, &versions[1])? };
        let outputs = self.returning(&insert.returning_clause, target, &versions, vec![entry])?;
        Ok(Query::new(self.write(input, mutation, is_plain)?, outputs))
    }

    /// The rows to insert, as the columns `row`.
    fn insert_source(
        &mut self,
        insert: &ast::InsertStmt,
        shape: &mut RowShape,
        row: &[ColumnId],
    ) -> SqlResult<LogicalPlan> {
        let Some(select) = insert.select_stmt.as_deref().map(|node| Ok(expect_node!(node, SelectStmt))).transpose()?
        else {
            let defaults = vec![shape.fill(self, Vec::new())?];
            return self.columns().node(Operator::Values(defaults), Vec::new(), row.to_vec());
        };
        if select.from_clause.is_empty() || (select.values_lists.is_empty() && select.larg.is_none()) {
            return self.insert_query(select, shape, row);
        }
        // VALUES and a set operation have a FROM item only as the action of a rule, and run for each of its rows.
        let (rows, namespace) = self.from_clause(&select.from_clause)?;
        let each = |binder: &mut Self| binder.correlated(|binder| binder.insert_query(select, shape, row));
        let (plan, correlation) = self.within(Level::new(namespace, Clause::From), each)?.0;
        self.join_correlated(datafusion_common::JoinType::Inner, rows, plan, correlation, Scalar::all(Vec::new()))
    }

    fn insert_query(
        &mut self,
        select: &ast::SelectStmt,
        shape: &mut RowShape,
        row: &[ColumnId],
    ) -> SqlResult<LogicalPlan> {
        if !select.values_lists.is_empty() && !has_tail(select) && select.with_clause.is_none() {
            return self.insert_values(&select.values_lists, shape, row);
        }
        let Query { plan, outputs, .. } = self.query(select)?;
        let (values, level) =
            (outputs.into_iter().map(|output| Some(output.value)), Level::new(Vec::new(), Clause::Values));
        let values = self.within(level, |binder| shape.fill(binder, values.collect()))?.0;
        self.columns().project(plan, row.iter().copied().zip(values).collect())
    }

    /// What a rule sees as NEW. A default is computed only where the rule names it, since it may advance a sequence.
    pub(crate) fn proposed_rows(
        &mut self,
        target: &Target,
        insert: &ast::InsertStmt,
    ) -> SqlResult<(LogicalPlan, Vec<Scalar>)> {
        let mut shape = RowShape::new(target, &insert.cols, insert.r#override())?;
        let row = self.stored_columns(target.base(), target.name());
        shape.leaves_defaults = true;
        let plan = self.insert_source(insert, &mut shape, &row)?;
        let value = |(slot, &id): (usize, &ColumnId)| shape.default_if_omitted(slot).unwrap_or_else(|| self.column(id));
        let values = row.iter().enumerate().map(value).collect();
        Ok((plan, self.with_generated(target.base(), values)?))
    }

    /// Each value is converted straight to its column's type, so rows need no common types and no projection.
    fn insert_values(&mut self, lists: &[ast::Node], shape: &mut RowShape, row: &[ColumnId]) -> SqlResult<LogicalPlan> {
        let level = Level::new(Vec::new(), if lists.len() == 1 { Clause::InsertRow } else { Clause::Values });
        let (mut rows, level) = self.within(level, |binder| {
            let (mut rows, mut width) = (Vec::with_capacity(lists.len()), None);
            for list in lists {
                let values = binder.insert_items(&expect_node!(list, List).items)?;
                if values.len() != *width.get_or_insert(values.len()) {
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
        versions: &[Version; 2],
        mutation: &mut Mutation,
    ) -> SqlResult<()> {
        let (updates, existing) =
            (clause.action() == ast::OnConflictAction::OnconflictUpdate, self.target_entry(target, &versions[0])?);
        let arbiters = match (clause.infer.as_deref(), target.base()) {
            (None, _) if updates => {
                let message = "ON CONFLICT DO UPDATE requires inference specification or constraint name";
                return Err(syntax_error(message, clause.location).hint("For example, ON CONFLICT (column_name)."));
            }
            (None, _) => None,
            (Some(infer), Relation::Table(table)) => {
                let arbiters = self.arbiters(infer, table, &versions[0].slots, &existing);
                Some(arbiters.map_err(|error| error.at(infer.location))?)
            }
            (Some(_), _) => return Err(no_arbiter()),
        };
        if let Relation::Table(table) = target.base() {
            let is_used =
                |index: &&Index| arbiters.as_ref().map_or(is_arbiter(index), |chosen| chosen.contains(&index.oid));
            for index in table.named_indexes().filter(is_used) {
                if index.deferral().is_deferrable() {
                    let message =
                        "ON CONFLICT does not support deferrable unique constraints/exclusion constraints as arbiters";
                    self.refuse_to_run(Err(sql_error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{message}")));
                } else if updates && !index.is_unique {
                    return Err(sql_error!(
                        WRONG_OBJECT_TYPE,
                        "ON CONFLICT DO UPDATE not supported with exclusion constraints"
                    ));
                }
            }
        }
        let mut conflict = Conflict { arbiters, condition: None };
        if updates {
            let excluded = self.target_entry(target, &versions[1])?;
            let namespace = vec![existing, Entry::new(Some("excluded"), excluded.fields)];
            let bind = |binder: &mut Self| {
                let assignments = binder.assignments(target, &versions[0].slots, &clause.target_list, None)?;
                binder.level().clause = Clause::Where;
                conflict.condition =
                    clause.where_clause.as_ref().map(|node| binder.condition(node, "WHERE")).transpose()?;
                Ok(assignments)
            };
            let assignments = self.within(Level::new(namespace, Clause::Update), bind)?.0;
            let copied = assignments.iter().map(|assignment| (Some(assignment.0), &assignment.1));
            self.check_commit_time_kept(
                target,
                &versions[1],
                copied.chain(conflict.condition.iter().map(|own| (None, own))),
            )?;
            mutation.steps.push(self.step(target, Action::Update(assignments), versions, Some("new"))?);
        }
        mutation.conflict = Some(conflict);
        Ok(())
    }

    fn arbiters(
        &mut self,
        infer: &ast::InferClause,
        table: &Arc<Table>,
        row: &[ColumnId],
        existing: &Entry,
    ) -> SqlResult<Vec<Oid>> {
        let constraint = &infer.conname;
        if !constraint.is_empty() {
            let index = table.named_indexes().find(|index| index.is_constraint() && index.name == *constraint);
            let index = index.ok_or_else(|| match table.constraint_named(constraint) {
                Some(_) => sql_error!(WRONG_OBJECT_TYPE, "constraint in ON CONFLICT clause has no associated index"),
                None => sql_error!(
                    UNDEFINED_OBJECT,
                    "constraint \"{constraint}\" for table \"{}\" does not exist",
                    table.name
                ),
            })?;
            let is_key =
                |field: &&crate::names::Field| index.declared_key().iter().any(|key| row[key.slot] == field.id);
            existing.fields.iter().filter(is_key).for_each(|field| drop(self.read_field(field)));
            return Ok(vec![index.oid]);
        }
        let derived = self.derived_values(table, row)?;
        let bind = |binder: &mut Self| {
            let elements =
                infer.index_elems.iter().map(|element| binder.inferred_element(expect_node!(element, IndexElem)));
            let elements = elements.collect::<SqlResult<Vec<_>>>()?;
            let asked = infer.where_clause.as_ref().map(|node| binder.condition(node, "WHERE")).transpose()?;
            Ok((elements, asked.map(Scalar::conjuncts).unwrap_or_default()))
        };
        let (elements, asked) =
            self.within(Level::new(vec![existing.clone()], Clause::Standalone(ExpressionKind::Index)), bind)?.0;
        let value = |slot: usize| {
            derived.iter().find(|own| own.0 == slot).map_or_else(|| self.column(row[slot]), |own| own.1.clone())
        };
        let matches = |index: &&Index| {
            let keys: Vec<Scalar> = index.declared_key().iter().map(|key| without_collation(value(key.slot))).collect();
            let is_key = |element: &Element| {
                keys.iter().zip(&index.classes).any(|(key, class)| *key == element.value && element.fits(class))
                    || (element.collation.is_none() && element.class.is_none() && keys.contains(&element.value))
            };
            index.is_declared_unique()
                && elements.iter().all(is_key)
                && keys.iter().all(|key| elements.iter().any(|element| element.value == *key))
                // An index over all rows serves whatever predicate is asked for.
                && index.predicate.is_none_or(|slot| crate::implies(&asked, &value(slot), &mut |own| own.as_constant().cloned()))
        };
        let arbiters: Vec<Oid> =
            table.named_indexes().filter(is_arbiter).filter(matches).map(|index| index.oid).collect();
        if arbiters.is_empty() { Err(no_arbiter()) } else { Ok(arbiters) }
    }

    fn inferred_element(&mut self, element: &ast::IndexElem) -> SqlResult<Element> {
        if element.ordering() != ast::SortByDir::SortbyDefault
            || element.nulls_ordering() != ast::SortByNulls::SortbyNullsDefault
        {
            return Err(sql_error!(INVALID_COLUMN_REFERENCE, "ASC/DESC is not allowed in ON CONFLICT clause"));
        }
        let value = match &*element.name {
            "" => self.expression(required(&element.expr)?)?,
            name => {
                self.column_reference(&ast::ColumnRef { fields: vec![weft_parser::string_node(name)], location: -1 })?
            }
        };
        let collation =
            (!element.collation.is_empty()).then(|| self.named_collation(&element.collation)).transpose()?;
        let class = name_parts(&element.opclass).pop().map(str::to_owned);
        Ok(Element { value: without_collation(value), collation, class })
    }
}

/// A column or expression of the unique index that ON CONFLICT asks for.
struct Element {
    value: Scalar,
    collation: Option<weft_types::Collation>,
    class: Option<String>,
}

impl Element {
    fn fits(&self, own: &weft_catalog::KeyClass) -> bool {
        let default = || format!("{}_ops", self.value.ty.base().name());
        self.collation.is_none_or(|wanted| wanted == own.collation.unwrap_or_default())
            && self.class.as_ref().is_none_or(|wanted| *wanted == own.operator_class.clone().unwrap_or_else(default))
    }
}

fn without_collation(mut value: Scalar) -> Scalar {
    if let Op::Collate(_) = value.op { value.args.remove(0) } else { value }
}

/// Whether ON CONFLICT can watch the index.
pub fn is_arbiter(index: &&Index) -> bool {
    index.is_valid && (index.is_declared_unique() || matches!(index.kind, IndexKind::Exclusion(_)))
}

fn no_arbiter() -> SqlError {
    sql_error!(
        INVALID_COLUMN_REFERENCE,
        "there is no unique or exclusion constraint matching the ON CONFLICT specification"
    )
}

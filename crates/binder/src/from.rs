//! FROM items and joins.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion_common::JoinType;
use datafusion_expr::LogicalPlan;
use itertools::Itertools;
use weft_catalog::{Relation, Table, View};
use weft_parser::{NodeEnum, ast, name_parts};
use weft_txn::Access;
use weft_types::{NO_TYPMOD, SqlError, SqlResult, Type, sql_error};

use crate::binder::{Binder, Clause, Correlation, Level};
use crate::names::{Entry, Field, merge_namespaces, visible_fields};
use crate::query::Query;
use crate::syntax::{builtin_name, column_name, expect_node, kind, required, syntax_error};
use crate::{ColumnId, Loose, Op, Operator, Scalar, column_ids, logical};

const FROM_ITEMS_MAX: usize = 500;

type Item = (LogicalPlan, Vec<Entry>);

fn always() -> Scalar {
    Scalar::all(Vec::new())
}

impl Binder<'_> {
    #[allow(clippy::wrong_self_convention)]
    pub(crate) fn from_clause(&mut self, items: &[ast::Node]) -> SqlResult<Item> {
        let Some((first, rest)) = items.split_first() else { return Ok((logical::one_row(), Vec::new())) };
        if items.len() > FROM_ITEMS_MAX {
            return Err(sql_error!(STATEMENT_TOO_COMPLEX, "FROM can have at most {FROM_ITEMS_MAX} items"));
        }
        let (mut plan, mut namespace) = self.item(first)?;
        for node in rest {
            let ((right, entries), correlation) = self.item_beside(&mut namespace, node)?;
            merge_namespaces(&mut namespace, entries)?;
            plan = self.join_correlated(JoinType::Inner, plan, right, correlation, always())?;
        }
        Ok((plan, namespace))
    }

    /// Binds an item whose LATERAL parts may refer to `left`.
    fn item_beside(&mut self, left: &mut Vec<Entry>, node: &ast::Node) -> SqlResult<(Item, Correlation)> {
        let level = Level { lateral: Some(false), ..Level::new(std::mem::take(left), Clause::From) };
        let (bound, level) = self.within(level, |binder| binder.correlated(|binder| binder.item(node)))?;
        *left = level.namespace;
        Ok(bound)
    }

    fn laterally<T>(&mut self, bind: impl FnOnce(&mut Self) -> SqlResult<T>) -> SqlResult<T> {
        let first = self.levels.iter().rposition(|level| level.lateral != Some(false)).map_or(0, |last| last + 1);
        self.levels[first..].iter_mut().for_each(|level| level.lateral = Some(true));
        let result = bind(self)?;
        self.levels[first..].iter_mut().for_each(|level| level.lateral = Some(false));
        Ok(result)
    }

    /// A join, or an `Apply` if the right side refers to the left.
    pub(crate) fn join_correlated(
        &mut self,
        kind: JoinType,
        left: LogicalPlan,
        right: LogicalPlan,
        correlation: Correlation,
        condition: Scalar,
    ) -> SqlResult<LogicalPlan> {
        if correlation.parameters.is_empty() {
            self.renew_with_enclosing(correlation.ctes);
            return logical::join(kind, left, right, condition);
        }
        if !matches!(kind, JoinType::Inner | JoinType::Left) {
            let table = self.definitions.columns[correlation.parameters[0].0].relation.as_deref().unwrap_or_default();
            return Err(sql_error!(
                INVALID_COLUMN_REFERENCE,
                "invalid reference to FROM-clause entry for table \"{table}\""
            )
            .detail("The combining JOIN type must be INNER or LEFT for a LATERAL reference."));
        }
        let outputs = column_ids(&right);
        let (subplan, arguments) = self.subplan(right, outputs.clone(), correlation, None);
        let apply = Operator::Apply { is_outer: kind == JoinType::Left, subplan, arguments, condition };
        self.columns().over(apply, left, &outputs)
    }

    fn item(&mut self, node: &ast::Node) -> SqlResult<Item> {
        self.descend(|binder| {
            let (plan, entry) = match kind(node)? {
                NodeEnum::JoinExpr(join) => return binder.join(join),
                NodeEnum::RangeVar(name) => binder.relation(name)?,
                NodeEnum::RangeFunction(function) => binder.laterally(|binder| binder.function_item(function))?,
                NodeEnum::RangeSubselect(item) => {
                    let bind = |binder: &mut Self| {
                        // The level keeps LATERAL inside the subquery from reaching this query's FROM items.
                        let level = Level::new(Vec::new(), Clause::From);
                        Ok(binder.within(level, |binder| binder.statement(required(&item.subquery)?))?.0)
                    };
                    let query = if item.lateral { binder.laterally(bind)? } else { bind(binder)? };
                    let (plan, entry) = binder.query_item(query)?;
                    (plan, entry.aliased(item.alias.as_ref())?)
                }
                NodeEnum::RangeTableSample(_) => return Err(SqlError::unsupported("TABLESAMPLE")),
                _ => return Err(SqlError::unsupported("XMLTABLE or JSON_TABLE")),
            };
            Ok((plan, vec![entry]))
        })
    }

    fn query_item(&mut self, mut query: Query) -> SqlResult<(LogicalPlan, Entry)> {
        let (sources, lock_obstacle) = (std::mem::take(&mut query.sources), query.lock_obstacle);
        let (plan, fields) = self.settle(query)?;
        Ok((plan, Entry { sources, lock_obstacle, ..Entry::new(None, fields) }))
    }

    pub(crate) fn resolve_relation(&self, name: &ast::RangeVar) -> SqlResult<Relation> {
        self.environment.catalog.resolve(self.scope(), name).map_err(|error| error.at(name.location))
    }

    fn relation(&mut self, name: &ast::RangeVar) -> SqlResult<(LogicalPlan, Entry)> {
        let alias = name.alias.as_ref();
        if let Some((plan, fields)) = self.cte_reference(name)? {
            return Ok((plan, Entry::new(Some(&name.relname), fields).aliased(alias)?));
        }
        let relation = self.resolve_relation(name)?;
        if name.schemaname.is_empty() {
            self.note_loose(name.location, Loose::Name { schema: relation.schema(), name: name.relname.clone() });
        }
        let (plan, entry) = match &relation {
            Relation::Table(table) => return self.table(table, alias, Access::Read),
            Relation::View(view) => self.view(view)?,
            Relation::System(view) => {
                let columns = self.columns();
                let fields = view
                    .columns
                    .iter()
                    .map(|&(name, ty)| Field { name: name.to_owned(), id: columns.computed(name, ty, NO_TYPMOD) });
                let fields: Vec<Field> = fields.collect();
                let plan = columns.node(Operator::System(view), Vec::new(), fields.iter().map(|f| f.id).collect())?;
                (plan, Entry::new(None, fields))
            }
            Relation::Sequence(sequence) => {
                let state = [("last_value", Type::Int8), ("log_cnt", Type::Int8), ("is_called", Type::Bool)];
                let columns = self.columns();
                let fields =
                    state.map(|(name, ty)| Field { name: name.into(), id: columns.computed(name, ty, NO_TYPMOD) });
                let ids = fields.iter().map(|field| field.id).collect();
                let plan = columns.node(Operator::Sequence(sequence.clone()), Vec::new(), ids)?;
                self.name_relation(sequence.oid);
                (plan, Entry::new(None, fields.into()))
            }
            Relation::Index(..) | Relation::Composite(_) => {
                let error = sql_error!(WRONG_OBJECT_TYPE, "cannot open relation \"{}\"", name.relname);
                return Err(error.detail("This operation is not supported for indexes.").at(name.location));
            }
        };
        let schema = Some(self.environment.catalog.schema_name(relation.schema()).to_owned());
        Ok((plan, Entry { name: Some(name.relname.clone()), schema, ..entry }.aliased(alias)?))
    }

    pub(crate) fn table(
        &mut self,
        table: &Arc<Table>,
        alias: Option<&ast::Alias>,
        access: Access,
    ) -> SqlResult<(LogicalPlan, Entry)> {
        self.use_object(table.oid, access);
        let name = alias.map_or(&table.name, |alias| &alias.aliasname);
        let row = self.table_columns(table, name);
        let entry = self.table_entry(table, &row, alias)?;
        Ok((
            self.columns().node(Operator::Table { table: table.clone(), alias: name.clone() }, Vec::new(), row)?,
            entry,
        ))
    }

    fn view(&mut self, view: &View) -> SqlResult<(LogicalPlan, Entry)> {
        self.use_object(view.oid, Access::Read);
        let (plan, mut entry) = self.stored(self.scope().clone(), |binder| {
            let query = binder.query(&weft_parser::parse_query(&view.query.text)?)?;
            binder.query_item(query)
        })?;
        entry.fields.truncate(view.columns.len());
        entry.fields.iter_mut().zip(&view.columns).for_each(|(field, column)| field.name = column.name.clone());
        Ok((plan, entry))
    }

    fn function_item(&mut self, item: &ast::RangeFunction) -> SqlResult<(LogicalPlan, Entry)> {
        let (mut nodes, mut calls, mut fields) = (Vec::new(), Vec::new(), Vec::new());
        for function in &item.functions {
            let parts = &expect_node!(function, List).items;
            if !item.coldeflist.is_empty() || parts.iter().skip(1).any(|definitions| definitions.node.is_some()) {
                let message = "a column definition list is only allowed for functions returning \"record\"";
                return Err(syntax_error(message, -1));
            }
            match kind(&parts[0])? {
                // Here alone, unnest takes several arrays and runs through them side by side.
                NodeEnum::FuncCall(call) if builtin_name(&call.funcname) == Some("unnest") && call.args.len() > 1 => {
                    let single =
                        |array: &ast::Node| Box::new(ast::FuncCall { args: vec![array.clone()], ..(**call).clone() });
                    nodes.extend(
                        call.args
                            .iter()
                            .map(|array| Cow::Owned(ast::Node { node: Some(NodeEnum::FuncCall(single(array))) })),
                    );
                }
                _ => nodes.push(Cow::Borrowed(&parts[0])),
            }
        }
        for node in &nodes {
            let level = Level::new(Vec::new(), Clause::FromFunction);
            let (value, mut level) = self.within(level, |binder| binder.expression(node))?;
            let value = match level.set_calls.pop() {
                None => self.known(value)?,
                Some((id, call)) if level.set_calls.is_empty() && value.as_column() == Some(id) => call,
                Some((_, call)) => {
                    let message = "set-returning functions must appear at top level of FROM";
                    return Err(sql_error!(FEATURE_NOT_SUPPORTED, "{message}").at(call.location));
                }
            };
            let alias = item.alias.as_ref().filter(|_| nodes.len() == 1);
            let name = alias.map_or(column_name(node), |alias| &alias.aliasname);
            let id = self.columns().computed(name, value.ty, value.typmod);
            fields.push(Field { name: name.to_owned(), id });
            calls.push((id, value));
        }
        let ordinality = item.ordinality.then(|| self.columns().computed("ordinality", Type::Int8, NO_TYPMOD));
        fields.extend(ordinality.map(|id| Field { name: "ordinality".to_owned(), id }));
        let outputs: Vec<ColumnId> = fields.iter().map(|field| field.id).collect();
        let plan = self.columns().over(Operator::Expand { calls, ordinality }, logical::one_row(), &outputs)?;
        let name = fields[0].name.clone();
        Ok((plan, Entry::new(Some(&name), fields).aliased(item.alias.as_ref())?))
    }

    fn join(&mut self, join: &ast::JoinExpr) -> SqlResult<Item> {
        let kind = match join.jointype() {
            ast::JoinType::JoinLeft => JoinType::Left,
            ast::JoinType::JoinRight => JoinType::Right,
            ast::JoinType::JoinFull => JoinType::Full,
            _ => JoinType::Inner,
        };
        let is_padded_by = |other: JoinType| kind == other || kind == JoinType::Full;
        let [left_place, right_place] =
            [JoinType::Right, JoinType::Left].map(|other| is_padded_by(other).then_some("an outer join"));
        let (left, mut namespace) = self.without_recursion(left_place, |binder| binder.item(required(&join.larg)?))?;
        let ((right, mut right_entries), correlation) =
            self.without_recursion(right_place, |binder| binder.item_beside(&mut namespace, required(&join.rarg)?))?;
        let mut sides = [&namespace, &right_entries].map(|side| visible_fields(side).cloned().collect::<Vec<_>>());
        for (side, preserver) in [(&mut namespace, JoinType::Right), (&mut right_entries, JoinType::Left)] {
            let sources = side.iter_mut().flat_map(|entry| &mut entry.sources);
            sources.for_each(|source| source.is_nullable |= is_padded_by(preserver));
        }
        merge_namespaces(&mut namespace, right_entries)?;

        let (mut merged, mut condition) = self.merge_columns(join, kind, &mut sides)?;
        if let Some(on) = &join.quals {
            let level = Level::new(namespace, Clause::JoinOn);
            let (on, level) = self.within(level, |binder| binder.condition(on, "JOIN/ON"))?;
            (condition, namespace) = (on, level.namespace);
        }
        let plan = self.join_correlated(kind, left, right, correlation, condition)?;
        let plan = self.materialize(plan, merged.iter_mut().map(|(name, value)| (name.as_str(), value)))?;
        let merged = merged.into_iter().filter_map(|(name, value)| Some(Field { name, id: value.as_column()? }));
        let merged: Vec<Field> = merged.collect();

        let [left_fields, right_fields] = sides;
        let mut whole = Entry::new(None, [merged.clone(), left_fields, right_fields].concat());
        if join.alias.is_some() {
            whole.lock_obstacle = namespace.iter().find_map(|entry| entry.lock_obstacle);
            whole.sources = namespace.into_iter().flat_map(|entry| entry.sources).collect();
            return Ok((plan, vec![whole.aliased(join.alias.as_ref())?]));
        }
        namespace.retain(|entry| entry.name.is_some() || !entry.sources.is_empty() || entry.lock_obstacle.is_some());
        if let Some(alias) = &join.join_using_alias {
            merge_namespaces(&mut namespace, vec![Entry::new(Some(&alias.aliasname), merged)])?;
        }
        namespace.iter_mut().for_each(|entry| entry.shows_fields = false);
        namespace.push(whole);
        Ok((plan, namespace))
    }

    /// Takes the columns of USING or NATURAL out of `sides`, and gives their merged values and the join condition.
    fn merge_columns(
        &mut self,
        join: &ast::JoinExpr,
        kind: JoinType,
        sides: &mut [Vec<Field>; 2],
    ) -> SqlResult<(Vec<(String, Scalar)>, Scalar)> {
        let shared = sides[0].iter().filter(|left| join.is_natural && sides[1].iter().any(|r| r.name == left.name));
        let names = shared.map(|field| field.name.as_str()).unique().chain(name_parts(&join.using_clause));
        let names: Vec<String> = names.map(str::to_owned).collect();
        if let Some(name) = names.iter().duplicates().next() {
            return Err(sql_error!(DUPLICATE_COLUMN, "column name \"{name}\" appears more than once in USING clause"));
        }
        let (mut merged, mut tests) = (Vec::new(), Vec::new());
        for name in names {
            let mut pair = Vec::new();
            for (fields, side) in sides.iter_mut().zip(["left", "right"]) {
                match fields.extract_if(.., |field| field.name == name).collect::<Vec<_>>()[..] {
                    [Field { id, .. }] => pair.push(self.column(id)),
                    [] => {
                        let message =
                            format!("column \"{name}\" specified in USING clause does not exist in {side} table");
                        return Err(sql_error!(UNDEFINED_COLUMN, "{message}"));
                    }
                    _ => {
                        let message = format!("common column name \"{name}\" appears more than once in {side} table");
                        return Err(sql_error!(AMBIGUOUS_COLUMN, "{message}"));
                    }
                }
            }
            let (mut values, ty, typmod) = self.unify(pair.clone(), "JOIN/USING")?;
            let test = self.operator("=", pair, -1)?;
            tests.push(self.boolean(test, "JOIN/USING")?);
            let value = match kind {
                JoinType::Full => Scalar::new(Op::Coalesce, values, ty),
                JoinType::Right => values.remove(1),
                JoinType::Inner if values[0].as_column().is_none() => values.remove(1),
                _ => values.remove(0),
            };
            merged.push((name, value.with_typmod(typmod)));
        }
        Ok((merged, Scalar::all(tests)))
    }
}

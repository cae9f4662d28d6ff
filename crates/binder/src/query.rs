//! What all queries share: their results, set operations, VALUES, ordering and limits.

use datafusion_expr::LogicalPlan;
use weft_parser::{NodeEnum, ast};
use weft_types::{KeyOrder, SqlError, SqlResult, Type, sql_error};

use crate::binder::{Binder, Clause, Level};
use crate::coerce::{common_type, common_typmod};
use crate::names::{Entry, Field, Source};
use crate::rule::Write;
use crate::syntax::{builtin_name, expect_node, kind, required, syntax_error};
use crate::{ColumnId, Limit, Operator, Scalar, SortKey};

#[derive(Clone)]
pub(crate) struct Output {
    pub name: String,
    pub value: Scalar,
}

pub(crate) struct Query {
    pub plan: LogicalPlan,
    /// Expressions over `plan`. A literal may still have an unknown type, which its consumer decides.
    pub outputs: Vec<Output>,
    /// The tables that FOR UPDATE on an enclosing query locks, unless there is an obstacle.
    pub sources: Vec<Source>,
    pub lock_obstacle: Option<&'static str>,
    /// If it has rows just when its uncorrelated FROM clause has one that passes its WHERE clause: those two.
    pub plain_filter: Option<(LogicalPlan, Scalar)>,
}

impl Query {
    pub(crate) fn new(plan: LogicalPlan, outputs: Vec<Output>) -> Query {
        Query { plan, outputs, sources: Vec::new(), lock_obstacle: None, plain_filter: None }
    }
}

pub(crate) fn sort_order(key: &ast::SortBy) -> SqlResult<KeyOrder> {
    let descending = match (key.sortby_dir(), builtin_name(&key.use_op)) {
        (ast::SortByDir::SortbyUsing, Some("<" | "~<~")) => false,
        (ast::SortByDir::SortbyUsing, Some(">" | "~>~")) | (ast::SortByDir::SortbyDesc, _) => true,
        (ast::SortByDir::SortbyUsing, name) => {
            let name = name.unwrap_or_default();
            return Err(
                sql_error!(WRONG_OBJECT_TYPE, "operator {name} is not a valid ordering operator").at(key.location)
            );
        }
        _ => false,
    };
    let nulls_first = match key.sortby_nulls() {
        ast::SortByNulls::SortbyNullsFirst => true,
        ast::SortByNulls::SortbyNullsLast => false,
        _ => descending,
    };
    Ok(KeyOrder { descending, nulls_first })
}

pub(crate) fn has_tail(select: &ast::SelectStmt) -> bool {
    let has_limit = select.limit_count.is_some() || select.limit_offset.is_some();
    has_limit || !select.sort_clause.is_empty() || !select.locking_clause.is_empty()
}

impl Binder<'_> {
    pub(crate) fn statement(&mut self, node: &ast::Node) -> SqlResult<Query> {
        match kind(node)? {
            NodeEnum::SelectStmt(select) => self.query(select),
            _ if let Some(write) = Write::of(node) => {
                self.with(write.clauses().0.as_ref(), |binder| binder.write_statement(node, write))
            }
            NodeEnum::MergeStmt(merge) => self.with(merge.with_clause.as_ref(), |binder| binder.merge(merge)),
            _ => Err(SqlError::unsupported("planning this kind of statement")),
        }
    }

    pub(crate) fn query(&mut self, select: &ast::SelectStmt) -> SqlResult<Query> {
        if select.into_clause.is_some() {
            return Err(syntax_error("SELECT ... INTO is not allowed here", -1));
        }
        self.with(select.with_clause.as_ref(), |binder| {
            let (query, obstacle) = if select.larg.is_some() {
                let places = match (select.op(), select.all) {
                    (ast::SetOperation::SetopIntersect, true) => [Some("INTERSECT"); 2],
                    (ast::SetOperation::SetopExcept, all) => [all.then_some("EXCEPT"), Some("EXCEPT")],
                    _ => [None; 2],
                };
                let left = binder.without_recursion(places[0], |binder| binder.query(required(&select.larg)?))?;
                let right = binder.without_recursion(places[1], |binder| binder.query(required(&select.rarg)?))?;
                (binder.set_operation(select, left, right)?, "UNION/INTERSECT/EXCEPT")
            } else if !select.values_lists.is_empty() {
                (binder.values(&select.values_lists)?, "VALUES")
            } else {
                return binder.select(select);
            };
            binder.order_whole(select, query, obstacle)
        })
    }

    pub(crate) fn query_of(&self, plan: LogicalPlan, fields: Vec<Field>) -> Query {
        let outputs = fields.into_iter().map(|field| Output { value: self.column(field.id), name: field.name });
        Query::new(plan, outputs.collect())
    }

    /// Makes each of `values` a column, computing those that are not yet.
    pub(crate) fn materialize<'v>(
        &mut self,
        plan: LogicalPlan,
        values: impl IntoIterator<Item = (&'v str, &'v mut Scalar)>,
    ) -> SqlResult<LogicalPlan> {
        let mut computed = Vec::new();
        for (name, value) in values {
            let label = (value.ty, value.typmod);
            let columns = &self.definitions.columns;
            if value.as_column().is_none_or(|id| (columns[id].ty, columns[id].typmod) != label) {
                let id = self.column_for(if name == "?column?" { "" } else { name }, value)?;
                let column = self.column(id).at(value.location);
                computed.push((id, std::mem::replace(value, column)));
            }
        }
        self.columns().extend(plan, computed)
    }

    /// Gives every output a type and a column.
    pub(crate) fn settle(&mut self, query: Query) -> SqlResult<(LogicalPlan, Vec<Field>)> {
        let outputs = query.outputs.into_iter().map(|output| Ok((output.name, self.known(output.value)?)));
        let mut outputs = outputs.collect::<SqlResult<Vec<_>>>()?;
        let plan = self.materialize(query.plan, outputs.iter_mut().map(|(name, value)| (name.as_str(), value)))?;
        // A column that is shown twice becomes two, which grouping sets can tell apart.
        let (mut seen, mut copies) = (std::collections::BTreeSet::new(), Vec::new());
        for (_, value) in &mut outputs {
            if let Some(id) = value.as_column().filter(|&id| !seen.insert(id)) {
                let info = self.definitions.columns[id].clone();
                let copy = self.columns().add(info);
                copies.push((copy, std::mem::replace(value, self.column(copy))));
            }
        }
        let plan = self.columns().extend(plan, copies)?;
        let fields = outputs.into_iter().filter_map(|(name, value)| Some(Field::new(name, value.as_column()?)));
        Ok((plan, fields.collect()))
    }

    /// A plan that gives exactly `values`, in new columns.
    pub(crate) fn arrange(&mut self, plan: LogicalPlan, values: Vec<Scalar>) -> SqlResult<LogicalPlan> {
        let columns = self.columns();
        let values = values.into_iter().map(|value| (columns.computed("", value.ty, value.typmod), value)).collect();
        columns.project(plan, values)
    }

    pub(crate) fn set_operation(&mut self, select: &ast::SelectStmt, left: Query, right: Query) -> SqlResult<Query> {
        let (inputs, fields) = self.match_operands(select, left, right)?;
        let outputs: Vec<ColumnId> = fields.iter().map(|field| field.id).collect();
        let columns = self.columns();
        let plan = match select.op() {
            ast::SetOperation::SetopUnion if select.all => columns.union(inputs, &outputs)?,
            ast::SetOperation::SetopUnion => {
                columns.over(Operator::Distinct(outputs.clone()), columns.union(inputs, &outputs)?, &[])?
            }
            op => {
                let is_except = op == ast::SetOperation::SetopExcept;
                columns.node(Operator::SetOperation { is_except, keeps_duplicates: select.all }, inputs, outputs)?
            }
        };
        Ok(self.query_of(plan, fields))
    }

    /// Converts both sides of a set operation to common types, and makes the columns of its result.
    pub(crate) fn match_operands(
        &mut self,
        select: &ast::SelectStmt,
        left: Query,
        right: Query,
    ) -> SqlResult<(Vec<LogicalPlan>, Vec<Field>)> {
        let name = match select.op() {
            ast::SetOperation::SetopIntersect => "INTERSECT",
            ast::SetOperation::SetopExcept => "EXCEPT",
            _ => "UNION",
        };
        if left.outputs.len() != right.outputs.len() {
            let location = right.outputs.first().map_or(-1, |output| output.value.location);
            return Err(syntax_error(format!("each {name} query must have the same number of columns"), location));
        }
        let (mut left_values, mut right_values, mut fields) = (Vec::new(), Vec::new(), Vec::new());
        for (left, right) in left.outputs.into_iter().zip(right.outputs) {
            let (mut pair, ty, typmod) = self.unify(vec![left.value, right.value], name)?;
            let collation = self.result_collation(&pair)?;
            if name != "UNION" || !select.all {
                self.grouped(Scalar::new(crate::Op::Coalesce, pair.clone(), ty))?;
            }
            right_values.push(pair.remove(1));
            left_values.push(pair.remove(0));
            fields.push(Field::new(&left.name, self.columns().collated(&left.name, ty, typmod, collation)));
        }
        Ok((vec![self.arrange(left.plan, left_values)?, self.arrange(right.plan, right_values)?], fields))
    }

    fn values(&mut self, lists: &[ast::Node]) -> SqlResult<Query> {
        let bind_rows = |binder: &mut Self| {
            lists
                .iter()
                .map(|list| binder.expanded_list(&expect_node!(list, List).items))
                .collect::<SqlResult<Vec<_>>>()
        };
        let rows = self.within(Level::new(Vec::new(), Clause::Values), bind_rows)?.0;
        if let Some(uneven) = rows.iter().find(|row| row.len() != rows[0].len()) {
            return Err(syntax_error(
                "VALUES lists must all be the same length",
                uneven.first().map_or(-1, |value| value.location),
            ));
        }
        let types = (0..rows[0].len()).map(|at| common_type(rows.iter().map(|row| &row[at]), "VALUES"));
        let types = types.collect::<SqlResult<Vec<_>>>()?;
        let mut convert = |row: Vec<Scalar>| -> SqlResult<Vec<Scalar>> {
            row.into_iter().zip(&types).map(|(value, &ty)| self.implicit(value, ty, "VALUES")).collect()
        };
        let rows = rows.into_iter().map(&mut convert).collect::<SqlResult<Vec<_>>>()?;
        let fields = types.iter().enumerate().map(|(at, &ty)| {
            let (name, values) = (format!("column{}", at + 1), rows.iter().map(|row| &row[at]));
            let collation = self.result_collation(values.clone())?;
            Ok(Field::new(&name, self.columns().collated(&name, ty, common_typmod(values), collation)))
        });
        let fields = fields.collect::<SqlResult<Vec<Field>>>()?;
        let plan = self.columns().node(Operator::Values(rows), Vec::new(), fields.iter().map(|f| f.id).collect())?;
        Ok(self.query_of(plan, fields))
    }

    /// Applies ORDER BY and LIMIT to the result of a set operation or of VALUES.
    pub(crate) fn order_whole(
        &mut self,
        select: &ast::SelectStmt,
        query: Query,
        what: &'static str,
    ) -> SqlResult<Query> {
        if let Some(clause) = select.locking_clause.first() {
            return Err(crate::select::lock_refusal(expect_node!(clause, LockingClause), what));
        }
        let lock_obstacle = select.larg.as_ref().map(|_| what);
        if !has_tail(select) {
            return Ok(Query { lock_obstacle, ..query });
        }
        let (plan, fields) = self.settle(query)?;
        let level = Level::new(vec![Entry::new(None, fields.clone())], Clause::From);
        let Query { plan, mut outputs, .. } = self.query_of(plan, fields);
        let width = outputs.len();
        let bind = |binder: &mut Self| {
            let order = binder.order_clause(&select.sort_clause, &mut outputs, width)?;
            if let Some(extra) = outputs.get(width).filter(|_| select.larg.is_some()) {
                return Err(sql_error!(FEATURE_NOT_SUPPORTED, "invalid UNION/INTERSECT/EXCEPT ORDER BY clause")
                    .detail("Only result column names can be used, not expressions or functions.")
                    .at(extra.value.location));
            }
            let (plan, keys) = binder.sort_keys(plan, &mut outputs, &order)?;
            let limit = binder.limit_clause(select)?;
            let plan = binder.sort(plan, keys.clone())?;
            binder.limit(plan, limit, select, &keys)
        };
        let plan = self.within(level, bind)?.0;
        outputs.truncate(width);
        Ok(Query { lock_obstacle, ..Query::new(plan, outputs) })
    }

    /// Computes the outputs that `order` names by position.
    pub(crate) fn sort_keys(
        &mut self,
        plan: LogicalPlan,
        outputs: &mut [Output],
        order: &[(usize, KeyOrder)],
    ) -> SqlResult<(LogicalPlan, Vec<SortKey>)> {
        let collated =
            order.iter().map(|key| self.sort_key(&outputs[key.0].value).map(|own| own.map(|own| (own.op, own.ty))));
        let collated = collated.collect::<SqlResult<Vec<_>>>()?;
        let sorted = outputs.iter_mut().enumerate().filter(|(at, _)| order.iter().any(|key| key.0 == *at));
        let plan = self.materialize(plan, sorted.map(|(_, output)| (output.name.as_str(), &mut output.value)))?;
        let values = order.iter().map(|key| outputs[key.0].value.clone()).zip(collated);
        let values = values.map(|(value, key)| key.map_or(value.clone(), |(op, ty)| Scalar::new(op, vec![value], ty)));
        let mut values: Vec<Scalar> = values.collect();
        let plan = self.materialize(plan, values.iter_mut().map(|value| ("", value)))?;
        let keys = values
            .iter()
            .zip(order)
            .filter_map(|(value, key)| Some(SortKey { column: value.as_column()?, order: key.1 }));
        Ok((plan, keys.collect()))
    }

    pub(crate) fn sort(&mut self, plan: LogicalPlan, keys: Vec<SortKey>) -> SqlResult<LogicalPlan> {
        if keys.is_empty() { Ok(plan) } else { self.columns().over(Operator::Sort(keys), plan, &[]) }
    }

    /// An expression that is evaluated once, not for each row.
    pub(crate) fn row_independent(&mut self, node: &ast::Node, clause: Clause, construct: &str) -> SqlResult<Scalar> {
        let value = self.in_clause(clause, |binder| binder.expression(node))?;
        if let Some(column) = value.nodes().find(|node| node.as_column().is_some()) {
            let error = sql_error!(INVALID_COLUMN_REFERENCE, "argument of {construct} must not contain variables");
            return Err(error.at(column.location));
        }
        Ok(value)
    }

    pub(crate) fn limit_clause(&mut self, select: &ast::SelectStmt) -> SqlResult<Limit> {
        let mut bind = |node: &Option<Box<ast::Node>>, clause: Clause| {
            let value = node.as_ref().map(|node| self.row_independent(node, clause, clause.name())).transpose()?;
            value.map(|value| self.argument(value, Type::Int8, clause.name())).transpose()
        };
        let (offset, count) = (bind(&select.limit_offset, Clause::Offset)?, bind(&select.limit_count, Clause::Limit)?);
        Ok(Limit { offset, count, ties: Vec::new() })
    }

    pub(crate) fn limit(
        &mut self,
        plan: LogicalPlan,
        mut limit: Limit,
        select: &ast::SelectStmt,
        keys: &[SortKey],
    ) -> SqlResult<LogicalPlan> {
        if limit.offset.is_none() && limit.count.is_none() {
            return Ok(plan);
        }
        if select.limit_option() == ast::LimitOption::WithTies {
            if limit.count.as_ref().and_then(Scalar::as_constant).is_some_and(|count| count.is_null()) {
                let message = "row count cannot be null in FETCH FIRST ... WITH TIES clause";
                return Err(sql_error!(INVALID_ROW_COUNT_IN_LIMIT_CLAUSE, "{message}"));
            }
            limit.ties = keys.iter().map(|key| key.column).collect();
        }
        self.columns().over(Operator::Limit(limit), plan, &[])
    }
}

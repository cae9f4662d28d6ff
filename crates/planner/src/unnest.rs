//! Turns a correlated subquery into a join with a grouped one, so that it runs once and in batches.
//!
//! `(SELECT f(agg(y)) FROM t WHERE t.k = outer.k AND p)` becomes `f(agg)` over a left join with
//! `SELECT k, agg(y) FROM t WHERE p GROUP BY k`. A row with no match must see what the aggregate gives for no rows.

use std::sync::Arc;

use datafusion_expr::utils::{conjunction, split_conjunction};
use datafusion_expr::{Filter, LogicalPlan};
use weft_binder::{AggregateCall, ColumnId, Op, Operator, Relational, Scalar, SubqueryKind, column_ids, raise};
use weft_functions::{Body, Comparison};
use weft_types::{SqlResult, Type};

use crate::order::Goal;
use crate::planner::{ColumnSet, Planner, with_columns};
use crate::{JoinKind, Node, Physical, rules};

const NULL_FOR_NO_ROWS: &str =
    "avg bool_and bool_or every max min stddev stddev_pop stddev_samp sum var_pop var_samp variance";

/// A subquery, taken apart.
struct Grouped {
    input: LogicalPlan,
    /// Columns of the input, each with the value of the enclosing query that it must equal.
    keys: Vec<(ColumnId, Scalar)>,
    calls: Vec<AggregateCall>,
    /// The subquery's value, from the results of the calls. `None` for EXISTS.
    value: Option<Scalar>,
}

fn is_self_contained(scalar: &Scalar) -> bool {
    let varies =
        |node: &Scalar| matches!(node.op, Op::Outer(_)) || matches!(node.op, Op::Subquery(own) if own.is_varying);
    !scalar.is_volatile() && !scalar.nodes().any(varies)
}

impl Planner<'_> {
    /// Whether it is only tables, joins and filters, and knows nothing of an enclosing query.
    fn is_uncorrelated(&self, plan: &LogicalPlan) -> bool {
        let is_known = match Relational::of(plan) {
            Some(node) => matches!(*node.operator, Operator::Table { .. }),
            None => plan
                .expressions()
                .iter()
                .all(|expr| raise(expr, &self.definitions.columns).is_ok_and(|own| is_self_contained(&own))),
        };
        is_known && plan.inputs().into_iter().all(|input| self.is_uncorrelated(input))
    }

    fn take_apart(&self, node: &Scalar) -> Option<Grouped> {
        let Op::Subquery(subquery) = node.op else { return None };
        let (subplan, columns) = (&self.definitions.subplans[subquery.subplan], &self.definitions.columns);
        if subplan.parameters.is_empty() || subquery.is_volatile || !subplan.ctes.is_empty() {
            return None;
        }
        let (mut plan, mut value) = (&subplan.plan, subplan.outputs.first().map(|&id| self.column(id)));
        while let LogicalPlan::Projection(projection) = plan {
            let raised = column_ids(plan)
                .into_iter()
                .zip(&projection.expr)
                .map(|(id, expr)| Some((id, raise(expr, columns).ok()?)));
            let computed: Vec<(ColumnId, Scalar)> = raised.collect::<Option<_>>()?;
            let mut definition =
                |own: &Scalar| Some(computed.iter().find(|pair| own.as_column() == Some(pair.0))?.1.clone());
            value.iter_mut().for_each(|value| value.substitute(&mut definition));
            plan = &projection.input;
        }
        let mut calls = Vec::new();
        match (subquery.kind, Relational::of(plan).map(|node| (&*node.operator, &node.inputs))) {
            (SubqueryKind::Exists, _) => {}
            (SubqueryKind::Value, Some((Operator::Aggregate { groups, calls: own }, inputs))) if groups.is_empty() => {
                (plan, calls) = (&inputs[0], own.clone());
            }
            _ => return None,
        }
        let LogicalPlan::Filter(filter) = plan else { return None };
        let (mut keys, mut others) = (Vec::new(), Vec::new());
        for expr in split_conjunction(&filter.predicate) {
            let term = raise(expr, columns).ok()?;
            if is_self_contained(&term) {
                others.push(expr.clone());
                continue;
            }
            let key = |(inner, outer): (&Scalar, &Scalar)| {
                let position = subplan.parameters.iter().position(|&slot| outer.op == Op::Outer(slot))?;
                Some((inner.as_column()?, node.args[position].clone()))
            };
            let (Op::Compare(Comparison::Eq), [a, b]) = (&term.op, &term.args[..]) else { return None };
            keys.push(key((a, b)).or_else(|| key((b, a)))?);
        }
        let is_plain = |call: &AggregateCall| {
            let name = call.function.name;
            let is_known = name == "count" || NULL_FOR_NO_ROWS.split(' ').any(|own| own == name);
            let is_builtin = matches!(call.function.body, Body::Aggregate(_)) && call.order.is_empty();
            is_known && is_builtin && call.args.iter().chain(&call.filter).all(is_self_contained)
        };
        let is_possible = !keys.is_empty() && calls.iter().all(is_plain) && value.iter().all(is_self_contained);
        let input = conjunction(others)
            .map_or((*filter.input).clone(), |rest| LogicalPlan::Filter(Filter::new(rest, Arc::clone(&filter.input))));
        (is_possible && self.is_uncorrelated(&filter.input)).then_some(Grouped { input, keys, calls, value })
    }

    fn plan_grouped(&mut self, grouped: &Grouped) -> SqlResult<Physical> {
        let mut calls = grouped.calls.clone();
        self.prepare_all(calls.iter_mut().flat_map(AggregateCall::scalars_mut))?;
        let keys: ColumnSet = grouped.keys.iter().map(|key| key.0).collect();
        let needed = with_columns(&keys, calls.iter().flat_map(|call| call.args.iter().chain(&call.filter)));
        let input = self.plan(&rules::optimize(grouped.input.clone(), &self.definitions)?, &needed, Goal::default())?;
        let groups = Vec::from_iter(keys);
        let rows = self.groups(&groups, input.rows);
        let outputs = groups.iter().copied().chain(calls.iter().map(|call| call.output)).collect();
        Ok(Physical::new(Node::Aggregate { input: Box::new(input), groups, calls }, outputs, rows))
    }

    /// Joins to `input` those subqueries of `scalars` that cost less that way, and puts their values in their place.
    pub(crate) fn unnest(&mut self, mut input: Physical, scalars: &mut [&mut Scalar]) -> SqlResult<Physical> {
        let nodes = scalars.iter().flat_map(|scalar| scalar.nodes());
        let found: Vec<(Scalar, Grouped)> =
            nodes.filter_map(|node| Some((node.clone(), self.take_apart(node)?))).collect();
        for (subquery, grouped) in found {
            let Op::Subquery(weft_binder::Subquery { subplan, .. }) = subquery.op else { continue };
            // The same subquery may stand in several places, but its columns can be in a row only once.
            if !scalars.iter().any(|scalar| scalar.nodes().any(|node| *node == subquery))
                || input.outputs.contains(&grouped.keys[0].0)
            {
                continue;
            }
            let right = self.plan_grouped(&grouped)?;
            if !self.insists && input.rows * self.price_of_subplan(subplan) < self.price(&right).total() {
                continue;
            }
            let mut value = match grouped.value {
                Some(value) => self.prepare(value)?,
                None => self.column(grouped.keys[0].0).is_null().negated(),
            };
            let is_count = |node: &Scalar| {
                grouped.calls.iter().any(|call| node.as_column() == Some(call.output) && call.function.name == "count")
            };
            value.substitute(&mut |node| {
                is_count(node).then(|| {
                    Scalar::new(Op::Coalesce, vec![node.clone(), Scalar::constant(0i64, Type::Int8)], Type::Int8)
                })
            });
            let mut replace = |node: &Scalar| {
                (*node == subquery).then(|| {
                    self.subplan_uses[subplan] = self.subplan_uses[subplan].saturating_sub(1);
                    value.clone()
                })
            };
            scalars.iter_mut().for_each(|scalar| scalar.substitute(&mut replace));
            self.subplans[subplan].take_if(|_| self.subplan_uses[subplan] == 0);
            let equality =
                |(column, outer)| Scalar::predicate(Op::Compare(Comparison::Eq), vec![outer, self.column(column)]);
            let (terms, rows) = (grouped.keys.into_iter().map(equality).collect(), input.rows);
            let all = input.outputs.iter().chain(&right.outputs).copied().collect();
            input = Physical { rows, ..self.fixed_join_in_bulk(JoinKind::Left, [input, right], terms, &all) };
        }
        Ok(input)
    }
}

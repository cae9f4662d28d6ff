//! Two rewrites of joins that DataFusion lacks, or does in a way that could raise errors PostgreSQL does not.

use std::sync::Arc;

use datafusion_common::tree_node::Transformed;
use datafusion_common::{Column, JoinType, Result};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, Filter, Join, LogicalPlan, Operator};
use weft_binder::Relational;

fn equalities(condition: &Expr) -> impl Iterator<Item = (&Expr, &Expr)> {
    split_conjunction(condition).into_iter().flat_map(|term| match term {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            vec![(&**left, &**right), (&**right, &**left)]
        }
        _ => Vec::new(),
    })
}

/// The value that a filter within `plan` requires `column` to have, where it is not NULL.
fn required_value<'p>(plan: &'p LogicalPlan, column: &Column) -> Option<&'p Expr> {
    let own = match plan {
        LogicalPlan::Filter(filter) => equalities(&filter.predicate).find(|(side, value)| {
            side.try_as_col() == Some(column) && !value.any_column_refs() && !value.is_volatile()
        }),
        LogicalPlan::Join(_) | LogicalPlan::Projection(_) => None,
        _ => return None,
    };
    let input = plan.inputs().into_iter().find(|input| input.schema().has_column(column));
    own.map(|equality| equality.1).or_else(|| required_value(input?, column))
}

/// Whether `plan` is a query that the planner cannot look rows up in.
fn is_opaque(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Filter(_) | LogicalPlan::Projection(_) => is_opaque(plan.inputs()[0]),
        LogicalPlan::Union(_) => true,
        LogicalPlan::Join(join) => join.join_type != JoinType::Inner,
        _ => Relational::of(plan).is_some_and(Relational::shows_input),
    }
}

/// From `a = b` and `a = 5`, filters the side of `b` by `b = 5`, so that a grouped subquery computes only that group.
pub(crate) fn share_constants(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(mut join) = plan else { return Ok(Transformed::no(plan)) };
    let implied = |from: &LogicalPlan, to: &Arc<LogicalPlan>| {
        let terms = join.filter.iter().filter(|_| is_opaque(to)).flat_map(equalities).filter_map(|(known, other)| {
            let value = required_value(from, known.try_as_col().filter(|column| from.schema().has_column(column))?)?;
            to.schema().has_column(other.try_as_col()?).then(|| other.clone().eq(value.clone()))
        });
        Some(Arc::new(LogicalPlan::Filter(Filter::new(terms.reduce(Expr::and)?, to.clone()))))
    };
    let (may_filter_left, may_filter_right) = join.join_type.on_lr_is_preserved();
    let left = may_filter_left.then(|| implied(&join.right, &join.left)).flatten();
    let right = may_filter_right.then(|| implied(&join.left, &join.right)).flatten();
    let is_changed = left.is_some() || right.is_some();
    (join.left, join.right) = (left.unwrap_or(join.left), right.unwrap_or(join.right));
    Ok(Transformed::new_transformed(LogicalPlan::Join(join), is_changed))
}

fn rejoin(like: &Join, left: Arc<LogicalPlan>, right: Arc<LogicalPlan>) -> Result<LogicalPlan> {
    let Join { filter, join_type, join_constraint, null_equality, .. } = like;
    Join::try_new(left, right, Vec::new(), filter.clone(), *join_type, *join_constraint, *null_equality, false)
        .map(LogicalPlan::Join)
}

/// Turns `(a LEFT JOIN b) JOIN c` into `(a JOIN c) LEFT JOIN b` unless `c` is joined to `b`, so that the inner joins
/// form one block that can start from any of its tables.
pub(crate) fn postpone_outer_joins(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if let LogicalPlan::Join(inner @ Join { join_type: JoinType::Inner, filter: Some(condition), .. }) = &plan {
        for (side, other) in [(&inner.left, &inner.right), (&inner.right, &inner.left)] {
            if let LogicalPlan::Join(outer) = &**side
                && matches!(outer.join_type, JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti)
                && !condition.column_refs().iter().any(|column| outer.right.schema().has_column(column))
            {
                let first = postpone_outer_joins(rejoin(inner, outer.left.clone(), other.clone())?)?.data;
                return rejoin(outer, Arc::new(first), outer.right.clone()).map(Transformed::yes);
            }
        }
    }
    Ok(Transformed::no(plan))
}

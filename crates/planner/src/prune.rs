//! Skips a partition whose bound rules out a query's conditions. That is decided as the plan runs, so one plan serves
//! all values of its arguments.

use weft_binder::{Limit, Op, Scalar};
use weft_catalog::{Bound, RangeLimit};
use weft_functions::Comparison::{self, Eq, Gt, GtEq, Lt, LtEq};
use weft_types::{Type, Value};

use crate::access::{TableLeaf, mirrored};
use crate::{Node, Physical};

/// Whether some value within `bound` may compare with `known` as asked.
fn may_hold(bound: &Bound, comparison: Comparison, known: &Scalar) -> Option<Scalar> {
    let test = |own: &Value, comparison| {
        Scalar::predicate(
            Op::Compare(comparison),
            vec![Scalar::constant(own.clone(), own.natural_type()), known.clone()],
        )
    };
    match bound {
        Bound::List(values) => Some(Scalar::any(values.iter().map(|own| test(own, comparison)).collect())),
        Bound::Range { from, to } => {
            // With more key columns, the first can equal its upper limit.
            let upper = if to.len() > 1 { GtEq } else { Gt };
            let ends = [(&from[0], LtEq, [Eq, Lt, LtEq]), (&to[0], upper, [Eq, Gt, GtEq])];
            let tests = ends.into_iter().filter_map(|(limit, needed, concerned)| match limit {
                RangeLimit::At(own) if concerned.contains(&comparison) => {
                    Some(test(own, if comparison == Lt { Lt } else { needed }))
                }
                _ => None,
            });
            Some(Scalar::all(tests.collect()))
        }
        Bound::Default | Bound::Hash { .. } => None,
    }
}

/// Conditions without which no row of the partition passes `terms`. They name no column.
pub(crate) fn gate(table: &TableLeaf, terms: &[Scalar]) -> Vec<Scalar> {
    let is_fixed = |value: &Scalar| value.columns().next().is_none() && table.is_known(value) && !value.has_subquery();
    let tests = itertools::iproduct!(&table.bounds, terms).filter_map(|((column, bound), term)| {
        let is_key = |side: &Scalar| side.as_column() == Some(*column);
        match (&term.op, &term.args[..]) {
            (&Op::Compare(comparison), [key, known]) if is_key(key) && is_fixed(known) => {
                may_hold(bound, comparison, known)
            }
            (&Op::Compare(comparison), [known, key]) if is_key(key) && is_fixed(known) => {
                may_hold(bound, mirrored(comparison), known)
            }
            (Op::InList, [key, items @ ..]) if is_key(key) && items.iter().all(is_fixed) => {
                items.iter().map(|item| may_hold(bound, Eq, item)).collect::<Option<_>>().map(Scalar::any)
            }
            _ => None,
        }
    });
    tests.flat_map(Scalar::conjuncts).collect()
}

/// A limit of no rows reads nothing.
pub(crate) fn gated(plan: Physical, gate: Vec<Scalar>) -> Physical {
    if gate.is_empty() {
        return plan;
    }
    let count = Scalar::new(
        Op::Case,
        vec![Scalar::all(gate), Scalar::null(Type::Int8), Scalar::constant(0i64, Type::Int8)],
        Type::Int8,
    );
    plan.under(1.0, |input| Node::Limit { input, limit: Limit { offset: None, count: Some(count), ties: Vec::new() } })
}

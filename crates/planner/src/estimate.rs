//! Guesses at sizes and costs. A cost is counted in rows scanned.

use weft_binder::{Op, Scalar};
use weft_functions::Comparison;

pub(crate) const TABLE_ROWS: f64 = 10_000.0;
pub(crate) const ARRAY_ELEMENTS: f64 = 10.0;
/// The share of rows that have a given value.
pub(crate) const EQUAL: f64 = 0.01;
/// The share of rows that a row of another table refers to, or that refer to it.
pub(crate) const JOINED: f64 = 0.001;
/// The share of rows on one side of a given value.
pub(crate) const BOUNDED: f64 = 0.25;
/// Finding a place in an index.
pub(crate) const SEEK_COST: f64 = 1.0;
/// Getting a row from the table after finding it in an index.
pub(crate) const FETCH_COST: f64 = 2.0;
pub(crate) const SORT_COST: f64 = 1.5;
/// Putting a row in a hash table.
pub(crate) const BUILD_COST: f64 = 2.0;

pub(crate) fn selectivity(predicate: &Scalar) -> f64 {
    let args = predicate.args.iter();
    match predicate.op {
        Op::Compare(Comparison::Eq) if predicate.args.iter().all(|side| side.columns().next().is_some()) => JOINED,
        Op::Compare(Comparison::Eq) | Op::NotDistinct | Op::IsNull => EQUAL,
        Op::Compare(Comparison::NotEq) => 1.0 - EQUAL,
        Op::Compare(_) => BOUNDED,
        Op::InList => (EQUAL * (args.len() - 1) as f64).min(BOUNDED),
        Op::InArray => EQUAL * ARRAY_ELEMENTS,
        Op::And => args.map(selectivity).product(),
        Op::Or => args.map(selectivity).sum::<f64>().min(1.0),
        Op::Not => (1.0 - selectivity(&predicate.args[0])).max(EQUAL),
        _ => 0.5,
    }
}

pub(crate) fn combined<'a>(predicates: impl IntoIterator<Item = &'a Scalar>) -> f64 {
    predicates.into_iter().map(selectivity).product()
}

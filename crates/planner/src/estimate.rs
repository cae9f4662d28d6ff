//! Estimates of sizes, from samples where there are any and otherwise by guessing. A cost is counted in rows scanned.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use weft_binder::{ColumnId, Op, Scalar, SubqueryKind};
use weft_catalog::Table;
use weft_functions::{Comparison, Volatility};
use weft_types::Value;

use crate::planner::Planner;
use crate::{Evidence, TableStatistics};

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
/// With fewer matches than this, a sample says only that they are rare.
const MATCHES_MIN: usize = 3;

/// A column of a table that has statistics.
#[derive(Clone)]
pub(crate) struct Sampled {
    statistics: Arc<TableStatistics>,
    slot: usize,
    /// The first column of the table in its FROM clause, which tells two uses of one table apart.
    leaf: ColumnId,
}

/// The rows of a sample that pass a term.
#[derive(Clone)]
struct Matches {
    leaf: ColumnId,
    passes: Arc<[bool]>,
}

#[derive(Default)]
pub(crate) struct Samples {
    columns: HashMap<ColumnId, Sampled>,
    tried: std::cell::RefCell<Vec<(Scalar, Option<Matches>)>>,
}

/// The value of an expression for one sampled row. `None` if it cannot be had without running the statement.
fn evaluate(scalar: &Scalar, column: &impl Fn(ColumnId) -> Option<Value>, evidence: &Evidence) -> Option<Value> {
    let args = || scalar.args.iter().map(|arg| evaluate(arg, column, evidence));
    match &scalar.op {
        Op::Column(id) => column(*id),
        Op::Constant(constant) => Some(constant.0.clone()),
        Op::Argument(position) => evidence.arguments.get(*position).cloned(),
        Op::And => args().try_fold(true, |all, term| Some(all & (term?.as_bool() == Some(true)))).map(Value::from),
        Op::Or => args().try_fold(false, |any, term| Some(any | (term?.as_bool() == Some(true)))).map(Value::from),
        op if op.volatility() == Volatility::Volatile => None,
        op => op.apply(&args().collect::<Option<smallvec::SmallVec<[Value; 4]>>>()?, evidence.context)?.ok(),
    }
}

impl Planner<'_> {
    fn statistics(&self, table: &Table) -> Option<&Arc<TableStatistics>> {
        self.evidence?.tables.get(&table.oid)
    }

    pub(crate) fn table_rows(&self, table: &Table) -> f64 {
        self.statistics(table).map_or(TABLE_ROWS, |statistics| statistics.rows)
    }

    /// Guesses price a seek below its cost, to favour the plans that stay cheap however large a table is.
    pub(crate) fn seek_penalty(&self) -> f64 {
        if self.evidence.is_some() { 6.0 } else { 1.0 }
    }

    /// `row` is the table's columns, by slot.
    pub(crate) fn note_table(&mut self, table: &Table, row: &[ColumnId]) {
        if let Some(statistics) = self.statistics(table).cloned() {
            let sampled = |slot| (row[slot], Sampled { statistics: statistics.clone(), slot, leaf: row[0] });
            self.samples.columns.extend((0..row.len().min(statistics.sample.len())).map(sampled));
        }
    }

    pub(crate) fn note_copy(&mut self, original: ColumnId, copy: ColumnId) {
        if let Some(sampled) = self.samples.columns.get(&original).cloned() {
            self.samples.columns.insert(copy, sampled);
        }
    }

    /// How many different values it has in its whole table, and how many rows that has.
    pub(crate) fn distinct(&self, value: &Scalar) -> Option<(f64, f64)> {
        let Sampled { statistics, slot, .. } = self.samples.columns.get(&value.columns().exactly_one().ok()?)?;
        Some((statistics.distinct[*slot], statistics.rows))
    }

    /// Among how many values the sides of an equality are drawn. A key of the smaller table has all that the other refers to.
    pub(crate) fn compared_values(&self, sides: &[Scalar]) -> Option<f64> {
        let counts =
            sides.iter().filter_map(|side| self.distinct(side)).sorted_by(|a, b| a.1.total_cmp(&b.1)).collect_vec();
        let key = counts.first().filter(|(values, rows)| {
            *values > rows * 0.9 && counts.iter().all(|other| other.0 < other.1 * 0.9 || other.1 == *rows)
        });
        key.map(|key| key.0).or_else(|| counts.iter().map(|counts| counts.0).reduce(f64::max))
    }

    /// How many groups these make of so many rows.
    pub(crate) fn groups(&self, keys: &[ColumnId], rows: f64) -> f64 {
        let each = |&id| self.distinct(&self.column(id)).map_or(1.0 / EQUAL, |counts| counts.0);
        match self.evidence {
            _ if keys.is_empty() => 1.0,
            Some(_) => rows.min(keys.iter().map(each).product()),
            None => rows.min(TABLE_ROWS * EQUAL * keys.len() as f64),
        }
    }

    fn matches(&self, term: &Scalar) -> Option<Matches> {
        // An estimate must tell nothing of the rows that a policy hides.
        let evidence = self.evidence.filter(|_| self.definitions.usage.secured.is_none())?;
        if let Some((_, known)) = self.samples.tried.borrow().iter().find(|tried| tried.0 == *term) {
            return known.clone();
        }
        let columns: Vec<_> =
            term.columns().unique().map(|id| Some((id, self.samples.columns.get(&id)?))).collect::<Option<_>>()?;
        let leaf = columns.iter().map(|column| column.1.leaf).all_equal_value().ok()?;
        let mut folded = term.clone();
        folded.substitute(&mut |node| Some(Scalar::constant(evaluate(node, &|_| None, &evidence)?, node.ty)));
        let passes = (0..columns[0].1.statistics.sampled_rows()).map(|row| {
            let column = |id| {
                let (_, sampled) = columns.iter().find(|column| column.0 == id)?;
                Some(sampled.statistics.sample[sampled.slot][row].clone())
            };
            Some(evaluate(&folded, &column, &evidence)?.as_bool() == Some(true))
        });
        let passes = passes.collect::<Option<Arc<[bool]>>>().filter(|passes| !passes.is_empty());
        let matches = passes.map(|passes| Matches { leaf, passes });
        self.samples.tried.borrow_mut().push((term.clone(), matches.clone()));
        matches
    }

    /// The share of rows that pass all the terms. Those on one table are tried on its sample together.
    pub(crate) fn selectivity<'a>(&self, terms: impl IntoIterator<Item = &'a Scalar>) -> f64 {
        let (mut share, mut sampled) = (1.0, Vec::new());
        for term in terms {
            match self.matches(term) {
                Some(matches) => sampled.push((term, matches)),
                None => share *= self.guess(term),
            }
        }
        sampled.sort_by_key(|(_, matches)| matches.leaf);
        for together in sampled.chunk_by(|a, b| a.1.leaf == b.1.leaf) {
            let rows = together[0].1.passes.len();
            let passed = (0..rows).filter(|&row| together.iter().all(|(_, matches)| matches.passes[row])).count();
            let alone = |(term, matches): &(&Scalar, Matches)| match matches.passes.iter().filter(|own| **own).count() {
                ..MATCHES_MIN => self.guess(term).min(1.0 / rows as f64),
                count => count as f64 / rows as f64,
            };
            share *= match passed {
                ..MATCHES_MIN => together.iter().map(alone).product::<f64>().min((passed + 1) as f64 / rows as f64),
                _ => passed as f64 / rows as f64,
            };
        }
        share
    }

    fn guess(&self, predicate: &Scalar) -> f64 {
        let args = &predicate.args[..];
        let one_value = |sides: &[Scalar]| Some(1.0 / self.compared_values(sides)?);
        match predicate.op {
            Op::Compare(Comparison::Eq) if let Some(share) = one_value(args) => share,
            Op::Compare(Comparison::Eq) if args.iter().all(|side| side.columns().next().is_some()) => JOINED,
            Op::Compare(Comparison::Eq) | Op::NotDistinct | Op::IsNull => EQUAL,
            Op::Compare(Comparison::NotEq) => 1.0 - EQUAL,
            Op::Compare(_) => BOUNDED,
            Op::InList => (one_value(&args[..1]).unwrap_or(EQUAL) * (args.len() - 1) as f64).min(BOUNDED),
            Op::InArray => one_value(&args[..1]).unwrap_or(EQUAL) * ARRAY_ELEMENTS,
            Op::And => self.selectivity(args),
            Op::Or => args.iter().map(|arm| self.selectivity([arm])).sum::<f64>().min(1.0),
            Op::Not => (1.0 - self.guess(&args[0])).max(EQUAL),
            Op::Subquery(subquery) if subquery.kind == SubqueryKind::Any => {
                let listed = self.subplans[subquery.subplan].as_ref().map(|subplan| subplan.plan.rows);
                one_value(args).zip(listed).map_or(0.5, |(share, listed)| (share * listed).min(0.5))
            }
            _ => 0.5,
        }
        .min(1.0)
    }
}

//! Finds the rows of a segment that pass a scan's terms, and the filters that joins above it have published.
//!
//! A term on one column that has a dictionary is evaluated once for each of its values. If that succeeds it cannot
//! fail for any row, and so may go before the terms that were written ahead of it.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use weft_binder::{ColumnId, Op, Scalar};
use weft_functions::Comparison;
use weft_types::arrow::to_array;
use weft_types::{SqlResult, Type};

use super::column::{Codes, Column, Rows};
use super::source::Segment;
use crate::BATCH_ROWS;
use crate::compare::Form;
use crate::evaluate::{Environment, Frame, rows_where};
use crate::members::{Members, integers};

/// The keys that a join holds, once it has them all. A row with another key would find no match.
pub(crate) type JoinFilter = Arc<OnceLock<Members>>;

/// A join's filter that keeps more than this share is not worth its time.
const KEPT_SHARE_MAX: f64 = 0.9;
const PROBED_ROWS: usize = 256;

pub(crate) struct Selector {
    /// The source's columns, in order.
    pub columns: Vec<(ColumnId, Type)>,
    pub terms: Vec<Scalar>,
    /// What the terms on several columns imply of single ones.
    pub implied: Vec<Scalar>,
    /// Each with the position of its column.
    pub filters: Vec<(usize, JoinFilter)>,
    pub environment: Arc<Environment>,
}

/// The rows that have passed so far.
pub(crate) struct Selection {
    total: usize,
    /// `None` while that is all of them.
    listed: Option<Vec<u32>>,
}

#[inline]
fn each_passing<T: Copy>(values: &[T], passes: impl Fn(T) -> bool, mut visit: impl FnMut(usize)) {
    let (chunks, rest) = values.as_chunks::<64>();
    for (number, chunk) in chunks.iter().enumerate() {
        let byte = |eight: &[T; 8]| {
            eight.iter().enumerate().fold(0, |bits, (bit, &value)| bits | u8::from(passes(value)) << bit)
        };
        let mut word = u64::from_le_bytes(std::array::from_fn(|position| byte(&chunk.as_chunks().0[position])));
        while word != 0 {
            visit(number * 64 + word.trailing_zeros() as usize);
            word &= word - 1;
        }
    }
    (values.len() - rest.len()..values.len()).filter(|&position| passes(values[position])).for_each(visit);
}

impl Selection {
    pub fn rows(&self) -> Rows<'_> {
        self.listed.as_deref().map_or(Rows::Span(0, self.total), Rows::Listed)
    }

    /// Tests 64 rows at a time into a word, with no branch or store that depends on a value.
    #[inline]
    fn keep<T: Copy>(&mut self, values: &[T], passes: impl Fn(T) -> bool) {
        let mut kept = Vec::with_capacity(self.rows().len());
        match &self.listed {
            None => each_passing(values, &passes, |row| kept.push(row as u32)),
            Some(rows) => each_passing(rows, |row| passes(values[row as usize]), |position| kept.push(rows[position])),
        }
        self.listed = Some(kept);
    }

    /// Every row is written, and only one that passes is counted, which takes no branch either.
    #[inline]
    fn keep_rows(&mut self, passes: impl Fn(usize) -> bool) {
        let (mut rows, mut count) = (self.listed.take().unwrap_or_else(|| (0..self.total as u32).collect()), 0);
        for position in 0..rows.len() {
            let row = rows[position];
            rows[count] = row;
            count += usize::from(passes(row as usize));
        }
        rows.truncate(count);
        self.listed = Some(rows);
    }

    fn keep_where(&mut self, mut test: impl FnMut(Rows) -> SqlResult<BooleanArray>) -> SqlResult<()> {
        let (all, mut kept) = (self.rows(), Vec::new());
        for start in (0..all.len()).step_by(BATCH_ROWS) {
            let rows = all.part(start..all.len().min(start + BATCH_ROWS));
            let passes = rows_where(&test(rows)?, true);
            match rows {
                Rows::Span(..) => kept.extend(passes.set_indices().map(|position| (start + position) as u32)),
                Rows::Listed(rows) => kept.extend(passes.set_indices().map(|position| rows[position])),
            }
        }
        self.listed = Some(kept).filter(|kept| kept.len() < self.total);
        Ok(())
    }
}

/// A test that cannot fail.
enum Test<'a> {
    /// Whether each value of the dictionary passes.
    Coded(&'a Codes, Vec<bool>),
    Member(&'a Column, Type, &'a Members),
}

/// Whether no integer within the bounds passes a comparison with a constant.
fn rules_out(term: &Scalar, (least, greatest): (i64, i64)) -> Option<bool> {
    let (Op::Compare(comparison), [left, right]) = (&term.op, &term.args[..]) else { return None };
    let is_comparable =
        left.as_column().is_some() && matches!(Form::common(left.ty, right.ty), Form::Plain | Form::Integer);
    let constant = right.as_constant().filter(|value| is_comparable && !value.is_null())?;
    let limit = *integers(&to_array(right.ty, [constant]))?.first()?;
    Some(match comparison {
        Comparison::Eq => !(least..=greatest).contains(&limit),
        _ => !comparison.holds(least.cmp(&limit)) && !comparison.holds(greatest.cmp(&limit)),
    })
}

impl Selector {
    /// The position of the one column that it uses.
    fn only_column(&self, scalar: &Scalar) -> Option<usize> {
        let id = itertools::Itertools::all_equal_value(&mut scalar.columns()).ok()?;
        self.columns.iter().position(|column| column.0 == id)
    }

    /// The position of its one column, and its value for each entry of that column's dictionary, if it has fewer than `rows`.
    pub fn evaluate_dictionary(&self, scalar: &Scalar, segment: &Segment, rows: usize) -> Option<(usize, ArrayRef)> {
        let position = self.only_column(scalar)?;
        let values = segment[position].dictionary().filter(|values| values.len() < rows)?;
        let frame = Frame {
            rows: values.len(),
            columns: vec![(self.columns[position].0, values)],
            environment: &self.environment,
        };
        Some((position, frame.evaluate(scalar).ok()?))
    }

    pub fn evaluate(&self, scalar: &Scalar, segment: &Segment, rows: Rows) -> SqlResult<ArrayRef> {
        let used = self.columns.iter().zip(segment).filter(|((id, _), _)| scalar.columns().any(|own| own == *id));
        let columns = used.map(|(&(id, _), column)| Ok((id, column.view(rows)?))).collect::<SqlResult<_>>()?;
        Frame { columns, rows: rows.len(), environment: &self.environment }.evaluate(scalar)
    }

    /// `None` if the bounds and the dictionaries alone show that no row passes.
    pub fn select(&self, segment: &Segment) -> SqlResult<Option<Selection>> {
        let total = segment[0].rows;
        let bounds = |term| segment[self.only_column(term)?].bounds;
        if total == 0
            || self.terms.iter().any(|term| bounds(term).and_then(|bounds| rules_out(term, bounds)) == Some(true))
        {
            return Ok(None);
        }
        // Each with about the share of rows that it keeps.
        let (mut tests, mut later) = (Vec::<(f64, Test)>::new(), Vec::new());
        let mut verdicts = vec![None; segment.len()];
        let mut require = |position: usize, passes: &BooleanArray| {
            let passes = rows_where(passes, true);
            verdicts[position] = Some(verdicts[position].as_ref().map_or(passes.clone(), |earlier| earlier & &passes));
        };
        for term in &self.terms {
            match self.evaluate_dictionary(term, segment, total) {
                Some((position, passes)) => require(position, passes.as_boolean()),
                None => later.push(term),
            }
        }
        for (position, passes) in self.implied.iter().filter_map(|term| self.evaluate_dictionary(term, segment, total))
        {
            require(position, passes.as_boolean());
        }
        // A term without a call is cheap, and cannot fail either.
        later.sort_by_key(|term| {
            term.nodes().any(|node| !matches!(node.op, Op::Compare(_) | Op::Column(_) | Op::Constant(_)))
        });
        for (position, members) in self.filters.iter().filter_map(|(position, filter)| Some((*position, filter.get()?)))
        {
            let (column, ty) = (&*segment[position], self.columns[position].1);
            if column.bounds.zip(members.bounds).is_some_and(|(own, held)| own.1 < held.0 || held.1 < own.0) {
                return Ok(None);
            } else if let Some(values) = column.dictionary() {
                require(position, &members.test(ty, &values)?);
                continue;
            }
            let probed = Vec::from_iter((0..total as u32).step_by(total.div_ceil(PROBED_ROWS)));
            let share =
                members.test(ty, &column.view(Rows::Listed(&probed))?)?.true_count() as f64 / probed.len() as f64;
            tests.extend((share < KEPT_SHARE_MAX).then_some((share, Test::Member(column, ty, members))));
        }
        for (passes, codes) in
            verdicts.iter().zip(segment).filter_map(|(passes, column)| passes.as_ref().zip(column.codes()))
        {
            match passes.count_set_bits() {
                0 => return Ok(None),
                count if count < passes.len() => {
                    tests.push((count as f64 / passes.len() as f64, Test::Coded(codes, passes.iter().collect())))
                }
                _ => {}
            }
        }
        tests.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut selection = Selection { total, listed: None };
        tests.into_iter().try_for_each(|(_, test)| test.apply(&mut selection))?;
        for term in later {
            selection.keep_where(|rows| Ok(self.evaluate(term, segment, rows)?.as_boolean().clone()))?;
        }
        Ok(Some(selection))
    }
}

impl Test<'_> {
    fn apply(self, selection: &mut Selection) -> SqlResult<()> {
        match self {
            Test::Coded(Codes::Narrow(codes), passes) => {
                let passes: [bool; 256] = std::array::from_fn(|code| passes.get(code) == Some(&true));
                selection.keep(codes, |code| passes[usize::from(code)]);
            }
            Test::Coded(Codes::Wide(codes), passes) => selection.keep(codes, |code| passes[usize::from(code)]),
            // A NULL that is let through finds no match in the join.
            Test::Member(column, ty, members) => match members.bitmap().zip(column.packed()) {
                Some((bitmap, packed)) => selection.keep_rows(|row| bitmap.has(packed.get(row))),
                None => selection.keep_where(|rows| members.test(ty, &column.view(rows)?))?,
            },
        }
        Ok(())
    }
}

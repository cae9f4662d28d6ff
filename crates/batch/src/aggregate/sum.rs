//! Counts, sums and averages. A partial sum is the total and the count.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{Float64Type, Int64Type};
use datafusion::logical_expr::EmitTo;
use weft_types::arrow::{ArrayBuilder, value_at};
use weft_types::{Numeric, SqlResult, Type, Value, sql_error};

use super::{Assignment, States};
use crate::decimal::{self, Short};
use crate::members::integers;

fn add_counts(counts: &ArrayRef, assignment: Assignment, add: impl FnMut(i64, usize)) {
    assignment.each(counts, counts.as_primitive::<Int64Type>().values(), add);
}

/// The sum of no values is NULL.
fn nulls(rows: usize, count: impl Fn(usize) -> i64) -> Option<NullBuffer> {
    Some(NullBuffer::new(BooleanBuffer::collect_bool(rows, |row| count(row) > 0)))
        .filter(|nulls| nulls.null_count() > 0)
}

#[derive(Default)]
pub(super) struct Counts(Vec<i64>);

impl States for Counts {
    fn grow(&mut self, groups: usize) {
        self.0.resize(groups, 0);
    }

    fn update(&mut self, values: &[ArrayRef], assignment: Assignment) -> SqlResult<()> {
        match &mut self.0[..] {
            [only] if assignment.kept.is_none() => *only += (values[0].len() - values[0].null_count()) as i64,
            counts => assignment.each(&values[0], assignment.groups, |_, group| counts[group] += 1),
        }
        Ok(())
    }

    fn merge(&mut self, partial: &[ArrayRef], assignment: Assignment) -> SqlResult<()> {
        add_counts(&partial[0], assignment, |count, group| self.0[group] += count);
        Ok(())
    }

    fn partial(&mut self, emit: EmitTo) -> SqlResult<Vec<ArrayRef>> {
        Ok(vec![self.finish(emit)?])
    }

    fn finish(&mut self, emit: EmitTo) -> SqlResult<ArrayRef> {
        Ok(Arc::new(Int64Array::from(emit.take_needed(&mut self.0))))
    }

    fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<i64>()
    }
}

#[derive(Clone, Copy, Default)]
struct Sum {
    total: Short,
    count: i64,
}

/// For integers and NUMERIC.
pub(super) struct ExactSums {
    result: Type,
    is_average: bool,
    sums: Vec<Sum>,
    /// By group, the part of a sum that its word could not take.
    rests: BTreeMap<usize, Numeric>,
}

fn long(short: Short) -> Numeric {
    Numeric::new(short.coefficient.into(), short.scale)
}

impl ExactSums {
    pub fn new(result: Type, is_average: bool) -> ExactSums {
        ExactSums { result, is_average, sums: Vec::new(), rests: BTreeMap::new() }
    }

    /// Each value counts as `weight` rows.
    fn add(&mut self, array: &ArrayRef, assignment: Assignment, weight: i64) -> SqlResult<()> {
        let (sums, mut rests) = (&mut self.sums[..], Vec::new());
        let mut add = |value: Short, group: usize| {
            let sum = &mut sums[group];
            sum.count += weight;
            match sum.total.coefficient.checked_add(value.coefficient) {
                Some(total) if sum.total.scale == value.scale => sum.total.coefficient = total,
                _ => match sum.total.plus(value) {
                    Some(total) => sum.total = total,
                    None => rests.push((group, long(std::mem::replace(&mut sum.total, value)))),
                },
            }
        };
        if let Some(numbers) = integers(array) {
            assignment.each(array, &numbers, |coefficient, group| add(Short { coefficient, scale: 0 }, group));
        } else if let Some(cells) = decimal::cells(array) {
            assignment.each(array, &cells, |cell, group| add(Short::of(cell), group));
        } else {
            for (row, group) in assignment.rows() {
                if let Value::Numeric(number) = value_at(Type::Numeric, array, row)? {
                    sums[group].count += weight;
                    rests.push((group, number));
                }
            }
        }
        for (group, number) in rests {
            let rest = self.rests.entry(group).or_default();
            *rest = rest.add(&number)?;
        }
        Ok(())
    }

    /// Takes out groups, and gives an array of what `value` makes of each total and count, and the counts.
    fn emit(&mut self, emit: EmitTo, ty: Type, divides: bool) -> SqlResult<[ArrayRef; 2]> {
        let sums = emit.take_needed(&mut self.sums);
        let later =
            self.rests.split_off(&sums.len()).into_iter().map(|(group, rest)| (group - sums.len(), rest)).collect();
        let (rests, nulls) = (std::mem::replace(&mut self.rests, later), nulls(sums.len(), |group| sums[group].count));
        let counts = Arc::new(Int64Array::from_iter_values(sums.iter().map(|sum| sum.count)));
        let word = |sum: &Sum| if ty == Type::Int8 { Some(sum.total.coefficient) } else { sum.total.word() };
        match (rests.is_empty() && !divides).then(|| sums.iter().map(word).collect::<Option<Vec<i64>>>()).flatten() {
            Some(words) if ty == Type::Int8 => return Ok([Arc::new(Int64Array::new(words.into(), nulls)), counts]),
            Some(words) => return Ok([decimal::from_words(words.into(), nulls), counts]),
            None => {}
        }
        let mut results = ArrayBuilder::new(ty, sums.len());
        for (group, sum) in sums.iter().enumerate() {
            let total = rests.get(&group).map_or(Ok(long(sum.total)), |rest| rest.add(&long(sum.total)))?;
            results.push(&match sum.count {
                0 => Value::Null,
                count if divides => total.div(&count.into())?.into(),
                _ if ty == Type::Int8 => total.to_string().parse::<i64>().map_err(|_| ty.out_of_range())?.into(),
                _ => total.into(),
            });
        }
        Ok([results.try_finish()?, counts])
    }
}

impl States for ExactSums {
    fn grow(&mut self, groups: usize) {
        self.sums.resize(groups, Sum::default());
    }

    fn update(&mut self, values: &[ArrayRef], assignment: Assignment) -> SqlResult<()> {
        self.add(&values[0], assignment, 1)
    }

    fn merge(&mut self, partial: &[ArrayRef], assignment: Assignment) -> SqlResult<()> {
        add_counts(&partial[1], assignment, |count, group| self.sums[group].count += count);
        self.add(&partial[0], assignment, 0)
    }

    fn partial(&mut self, emit: EmitTo) -> SqlResult<Vec<ArrayRef>> {
        self.emit(emit, Type::Numeric, false).map(Vec::from)
    }

    fn finish(&mut self, emit: EmitTo) -> SqlResult<ArrayRef> {
        self.emit(emit, self.result, self.is_average).map(|[results, _]| results)
    }

    fn bytes(&self) -> usize {
        self.sums.capacity() * size_of::<Sum>() + self.rests.len() * 2 * size_of::<Numeric>()
    }
}

pub(super) struct FloatSums {
    is_average: bool,
    sums: Vec<(f64, i64)>,
}

impl FloatSums {
    pub fn new(is_average: bool) -> FloatSums {
        FloatSums { is_average, sums: Vec::new() }
    }

    fn add(&mut self, array: &ArrayRef, assignment: Assignment, weight: i64) -> SqlResult<()> {
        let mut has_overflowed = false;
        assignment.each(array, array.as_primitive::<Float64Type>().values(), |value, group| {
            let (total, count) = self.sums[group];
            self.sums[group] = (total + value, count + weight);
            has_overflowed |= (total + value).is_infinite() && total.is_finite() && value.is_finite();
        });
        if has_overflowed {
            Err(sql_error!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow"))
        } else {
            Ok(())
        }
    }
}

impl States for FloatSums {
    fn grow(&mut self, groups: usize) {
        self.sums.resize(groups, (0.0, 0));
    }

    fn update(&mut self, values: &[ArrayRef], assignment: Assignment) -> SqlResult<()> {
        self.add(&values[0], assignment, 1)
    }

    fn merge(&mut self, partial: &[ArrayRef], assignment: Assignment) -> SqlResult<()> {
        add_counts(&partial[1], assignment, |count, group| self.sums[group].1 += count);
        self.add(&partial[0], assignment, 0)
    }

    fn partial(&mut self, emit: EmitTo) -> SqlResult<Vec<ArrayRef>> {
        let (totals, counts): (Vec<f64>, Vec<i64>) = emit.take_needed(&mut self.sums).into_iter().unzip();
        Ok(vec![Arc::new(Float64Array::from(totals)), Arc::new(Int64Array::from(counts))])
    }

    fn finish(&mut self, emit: EmitTo) -> SqlResult<ArrayRef> {
        let sums = emit.take_needed(&mut self.sums);
        let results = sums.iter().map(|&(total, count)| if self.is_average { total / count as f64 } else { total });
        Ok(Arc::new(Float64Array::new(results.collect(), nulls(sums.len(), |group| sums[group].1))))
    }

    fn bytes(&self) -> usize {
        self.sums.capacity() * size_of::<(f64, i64)>()
    }
}

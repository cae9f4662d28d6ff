use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weft_types::{Interval, Numeric, SqlResult, Type, Value};

use super::State;
use crate::Operand;
use crate::batch::{for_each_row, for_each_value};
use crate::datetime::{add_intervals, divide_interval};
use crate::math::finite;
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    use Type::{Float4, Float8, Int2, Int4, Int8};
    for narrow in [Int2, Int4] {
        aggregates! { all;
            ["sum"] (narrow) -> Int8, Sum<i128> =
                |sum| sum.finish(|&total, _| i64::try_from(total).map_err(|_| Int8.out_of_range()));
        }
    }
    for integer in [Int2, Int4, Int8] {
        aggregates! { all;
            ["avg"] (integer) -> Type::Numeric, Sum<i128> =
                |sum| sum.finish(|&total, count| Numeric::from(total).div(&count.into()));
        }
    }
    aggregates! { all;
        ["sum"] (Type::Money) -> Type::Money, Sum<i128> =
            |sum| sum.finish(|&total, _| total.try_into().map(Value::Money).map_err(|_| Type::Money.out_of_range()));
    }
    for float in [Float4, Float8] {
        aggregates! { all;
            ["avg"] (float) -> Float8, Sum<f64> = |sum| sum.finish(|total, count| Ok(total / count as f64));
        }
    }
    aggregates! { all;
        ["sum"] (Int8) -> Type::Numeric, Sum<i128> = |sum| sum.finish(|&total, _| Ok(Numeric::from(total)));
        ["sum"] (Float4) -> Float4, Sum<f32> = |sum| sum.finish(|&total, _| Ok(total));
        ["sum"] (Float8) -> Float8, Sum<f64> = |sum| sum.finish(|&total, _| Ok(total));
        ["sum"] (Type::Numeric) -> Type::Numeric, Sum<Numeric> = |sum| sum.finish(|total, _| Ok(total.clone()));
        ["avg"] (Type::Numeric) -> Type::Numeric, Sum<Numeric> =
            |sum| sum.finish(|total, count| total.div(&count.into()));
        ["sum"] (Type::Interval) -> Type::Interval, Sum<Interval> = |sum| sum.finish(|&total, _| Ok(total));
        ["avg"] (Type::Interval) -> Type::Interval, Sum<Interval> =
            |sum| sum.finish(|&total, count| divide_interval(total, count as f64));
    }
}

/// A type in which a sum is kept.
pub(super) trait Total: 'static + Default + Serialize + DeserializeOwned + Send + Sync {
    /// `None` for NULL.
    fn of(value: &Value) -> Option<Self>;

    fn plus(&self, other: &Self) -> SqlResult<Self>;

    /// Visits the values of a batch that are not NULL.
    fn for_each(operand: &Operand, rows: usize, visit: impl FnMut(Self) -> SqlResult<()>) -> SqlResult<()> {
        through_values(operand, rows, visit)
    }
}

fn through_values<T: Total>(
    operand: &Operand,
    rows: usize,
    mut visit: impl FnMut(T) -> SqlResult<()>,
) -> SqlResult<()> {
    for_each_row(std::slice::from_ref(operand), rows, |args| T::of(&args[0]).map_or(Ok(()), &mut visit))
}

impl Total for i128 {
    fn of(value: &Value) -> Option<i128> {
        if let Value::Money(cents) = *value { Some(cents.into()) } else { value.as_i64().map(i128::from) }
    }

    fn plus(&self, other: &i128) -> SqlResult<i128> {
        Ok(self + other)
    }

    fn for_each(operand: &Operand, rows: usize, mut visit: impl FnMut(i128) -> SqlResult<()>) -> SqlResult<()> {
        match operand.ty {
            Type::Int2 => for_each_value(operand, rows, |value: i16| visit(value.into())),
            Type::Int4 => for_each_value(operand, rows, |value: i32| visit(value.into())),
            _ => for_each_value(operand, rows, |value: i64| visit(value.into())),
        }
    }
}

impl Total for f32 {
    fn of(value: &Value) -> Option<f32> {
        value.as_f64().map(|value| value as f32)
    }

    fn plus(&self, other: &f32) -> SqlResult<f32> {
        finite(self + other, [(*self).into(), (*other).into()])
    }
}

impl Total for f64 {
    fn of(value: &Value) -> Option<f64> {
        value.as_f64()
    }

    fn plus(&self, other: &f64) -> SqlResult<f64> {
        finite(self + other, [*self, *other])
    }

    fn for_each(operand: &Operand, rows: usize, visit: impl FnMut(f64) -> SqlResult<()>) -> SqlResult<()> {
        if operand.ty == Type::Float8 {
            for_each_value(operand, rows, visit)
        } else {
            through_values(operand, rows, visit)
        }
    }
}

impl Total for Numeric {
    fn of(value: &Value) -> Option<Numeric> {
        if let Value::Numeric(number) = value { Some(number.clone()) } else { value.as_i64().map(Numeric::from) }
    }

    fn plus(&self, other: &Numeric) -> SqlResult<Numeric> {
        self.add(other)
    }

    fn for_each(operand: &Operand, rows: usize, visit: impl FnMut(Numeric) -> SqlResult<()>) -> SqlResult<()> {
        for_each_value(operand, rows, visit)
    }
}

impl Total for Interval {
    fn of(value: &Value) -> Option<Interval> {
        if let Value::Interval(span) = value { Some(*span) } else { None }
    }

    fn plus(&self, other: &Interval) -> SqlResult<Interval> {
        add_intervals(*self, *other, 1)
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Sum<T> {
    count: i64,
    total: T,
}

impl<T> Sum<T> {
    /// The sum of no values is NULL.
    fn finish<R: Into<Value>>(&self, result: fn(&T, i64) -> SqlResult<R>) -> SqlResult<Value> {
        Ok((self.count > 0).then(|| result(&self.total, self.count)).transpose()?.into())
    }
}

impl<T: Total> State for Sum<T> {
    fn add(&mut self, args: &[Value]) -> SqlResult<()> {
        args.first().and_then(T::of).map_or(Ok(()), |total| self.merge(Sum { count: 1, total }))
    }

    fn add_batch(&mut self, args: &[Operand], rows: usize) -> SqlResult<()> {
        args.iter().try_for_each(|operand| T::for_each(operand, rows, |total| self.merge(Sum { count: 1, total })))
    }

    #[inline]
    fn merge(&mut self, later: Self) -> SqlResult<()> {
        *self = Sum { count: self.count + later.count, total: self.total.plus(&later.total)? };
        Ok(())
    }
}

mod float;
mod integer;
mod numeric;
mod special;

pub(crate) use float::finite;
pub(crate) use numeric::to_float;
pub(crate) use special::generator;
use weft_types::{SqlError, SqlResult, sql_error};

use crate::registry::Declarations;

pub(crate) fn declare(all: &mut Declarations) {
    float::declare(all);
    integer::declare(all);
    numeric::declare(all);
    special::declare(all);
}

/// The values from `start` to `stop`. `direction` is the sign of the step; `next` gives `None` past the type's end.
pub(crate) fn series<T: Ord>(
    start: T,
    stop: T,
    direction: i32,
    mut next: impl FnMut(&T) -> SqlResult<Option<T>>,
) -> SqlResult<impl Iterator<Item = SqlResult<T>>> {
    if direction == 0 {
        return Err(sql_error!(INVALID_PARAMETER_VALUE, "step size cannot equal zero"));
    }
    let values = std::iter::successors(Some(Ok(start)), move |last| next(last.as_ref().ok()?).transpose());
    Ok(values.take_while(move |value| !value.as_ref().is_ok_and(|value| value.cmp(&stop) as i32 == direction)))
}

fn bucket_error(problem: &str) -> SqlError {
    sql_error!(INVALID_ARGUMENT_FOR_WIDTH_BUCKET_FUNCTION, "{problem}")
}

/// The checks of `width_bucket`, and its answer for an operand outside the bounds.
fn outer_bucket<T: PartialOrd>(
    operand: &T,
    [from, to]: [&T; 2],
    count: i32,
    kinds: [Kind; 3],
) -> SqlResult<Option<i32>> {
    match kinds {
        _ if count <= 0 => Err(bucket_error("count must be greater than zero")),
        _ if kinds.contains(&Kind::NaN) => Err(bucket_error("operand, lower bound, and upper bound cannot be NaN")),
        [_, Kind::Infinite, _] | [_, _, Kind::Infinite] => Err(bucket_error("lower and upper bounds must be finite")),
        _ if from == to => Err(bucket_error("lower bound cannot equal upper bound")),
        _ if operand != from && (operand < from) == (from < to) => Ok(Some(0)),
        _ if operand == to || (operand > to) == (from < to) => {
            count.checked_add(1).map(Some).ok_or_else(|| weft_types::Type::Int4.out_of_range())
        }
        _ => Ok(None),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Finite,
    Infinite,
    NaN,
}

impl Kind {
    fn of(is_finite: bool, is_nan: bool) -> Kind {
        match (is_finite, is_nan) {
            (true, _) => Kind::Finite,
            (_, true) => Kind::NaN,
            _ => Kind::Infinite,
        }
    }
}

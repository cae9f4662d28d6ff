mod arithmetic;
mod construct;
mod extract;
mod interval;
mod truncate;

pub(crate) use arithmetic::add_in;
pub(crate) use interval::{add as add_intervals, divide as divide_interval};
use weft_types::datetime::Unit;
use weft_types::{SqlError, SqlResult, Type, sql_error};

use crate::registry::Declarations;

pub(crate) fn declare(all: &mut Declarations) {
    arithmetic::declare(all);
    construct::declare(all);
    extract::declare(all);
    interval::declare(all);
    truncate::declare(all);
}

/// Calls `apply` with the unit that `name` spells. It gives `None` for a unit that `ty` does not have.
fn with_unit<T>(name: &str, ty: Type, apply: impl FnOnce(Unit) -> Option<T>) -> SqlResult<T> {
    let name = name.to_ascii_lowercase();
    let unknown = || sql_error!(INVALID_PARAMETER_VALUE, "unit \"{name}\" not recognized for type {ty}");
    apply(Unit::from_name(&name).ok_or_else(unknown)?)
        .ok_or_else(|| sql_error!(FEATURE_NOT_SUPPORTED, "unit \"{name}\" not supported for type {ty}"))
}

fn overflow(message: &str) -> SqlError {
    sql_error!(DATETIME_FIELD_OVERFLOW, "{message}")
}

/// The sign of the infinity that a sum is, given those of its terms; 0 if it is finite.
fn infinite_sum(a: i32, b: i32, ty: Type) -> SqlResult<i32> {
    if a * b < 0 { Err(ty.out_of_range()) } else { Ok((a + b).signum()) }
}

//! Quicker ways to call common functions on a batch. Each gives just what the declared function would, or declines.

mod calendar;
mod search;
mod text;

use arrow::array::ArrayRef;
use weft_functions::{Body, Context, Function, Operand};
use weft_types::SqlResult;

pub(crate) fn call(function: &Function, operands: &[Operand], context: &Context) -> SqlResult<Option<ArrayRef>> {
    if !matches!(function.body, Body::Scalar(_)) {
        return Ok(None);
    }
    let computed = crate::decimal::call(function, operands).or_else(|| text::call(function, operands));
    match computed.or_else(|| calendar::call(function, operands, context)) {
        Some(results) => Ok(Some(results)),
        None => search::call(function, operands, context),
    }
}

//! A function of a day, or of an hour, is called once for each that lies between a batch's first and last.

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array};
use arrow::compute::{cast, take};
use itertools::Itertools;
use weft_functions::{Context, Function, Operand};
use weft_types::Type;

use crate::members::integers;

const HOUR: i64 = 3_600_000_000;
const DAY: i64 = 24 * HOUR;
/// The units that tell nothing of the time of day.
const DAY_UNITS: [&str; 10] = ["day", "dow", "doy", "isodow", "week", "month", "quarter", "year", "isoyear", "decade"];

/// The width of the stretches of its last argument over which the function is constant.
fn stretch(function: &Function, operands: &[Operand], context: &Context) -> Option<i64> {
    let is_utc = || context.session.setting("TimeZone").is_ok_and(|zone| matches!(&*zone, "UTC" | "Etc/UTC"));
    let is_local = |ty| ty == Type::Timestamp || (ty == Type::TimestampTz && is_utc());
    match (function.name, operands) {
        ("extract" | "date_part", [_, date]) if date.ty == Type::Date => Some(1),
        ("timestamp" | "timestamptz", [date]) if date.ty == Type::Date => Some(1),
        ("date", [at]) if is_local(at.ty) => Some(DAY),
        ("extract" | "date_part" | "date_trunc", [unit, at]) if is_local(at.ty) => {
            let unit = unit.array.as_string_opt::<i32>()?.iter().next()??.to_ascii_lowercase();
            if unit == "hour" { Some(HOUR) } else { DAY_UNITS.contains(&&*unit).then_some(DAY) }
        }
        _ => None,
    }
}

pub(super) fn call(function: &Function, operands: &[Operand], context: &Context) -> Option<ArrayRef> {
    let (last, others) =
        operands.split_last().filter(|(last, others)| !last.is_scalar && others.iter().all(|own| own.is_scalar))?;
    let (width, values) = (stretch(function, operands, context)?, integers(&last.array)?);
    // A divisor that is known beforehand is many times quicker.
    let numbers = match width {
        DAY => values.iter().map(|value| value.div_euclid(DAY)).collect(),
        HOUR => values.iter().map(|value| value.div_euclid(HOUR)).collect(),
        _ => values,
    };
    let present = numbers.iter().enumerate().filter(|&(row, _)| last.array.is_valid(row)).map(|pair| *pair.1);
    let (first, end) =
        present.minmax().into_option().filter(|(first, end)| end.abs_diff(*first) < numbers.len() as u64 / 2)?;
    // The stretch of an infinity starts at no valid time.
    let is_finite = |number: i64| number.checked_mul(width).is_some_and(|start| start.checked_add(width).is_some());
    let starts = Int64Array::from_iter_values(
        (first..=end).filter(|_| is_finite(first) && is_finite(end)).map(|number| number * width),
    );
    let starts = Operand {
        array: cast(&starts, last.array.data_type()).ok().filter(|starts| !starts.is_empty())?,
        ..last.clone()
    };
    let table =
        function.call_batch(&[others, std::slice::from_ref(&starts)].concat(), starts.array.len(), context).ok()?;
    let positions = numbers.iter().map(|number| (number.clamp(&first, &end) - first) as u32);
    take(&table, &UInt32Array::new(positions.collect(), last.array.nulls().cloned()), None).ok()
}

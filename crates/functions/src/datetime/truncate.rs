use weft_types::datetime::{Civil, Unit};
use weft_types::{Interval, SqlResult, TimeZone, Timestamp, TimestampTz, Type, sql_error};

use super::{overflow, with_unit};
use crate::registry::Declarations;

pub(super) fn declare(all: &mut Declarations) {
    declare! { all;
        scalar ["date_trunc"] (unit: &str, at: Timestamp) -> Timestamp =
            Timestamp(truncate(unit, Type::Timestamp, TimestampTz(at.0), &TimeZone::UTC)?.0);
        scalar ["date_trunc"] (unit: &str, at: TimestampTz) -> TimestampTz, Stable cx =
            truncate(unit, Type::TimestampTz, at, &cx.style.time_zone)?;
        scalar ["date_trunc"] (unit: &str, at: TimestampTz, zone: &str) -> TimestampTz =
            truncate(unit, Type::TimestampTz, at, &TimeZone::lookup(zone)?)?;
        scalar ["date_trunc"] (unit: &str, span: Interval) -> Interval = truncate_interval(unit, span)?;
        scalar ["date_bin"] (stride: Interval, at: Timestamp, origin: Timestamp) -> Timestamp =
            bin(stride, at, origin)?;
        scalar ["date_bin"] (stride: Interval, at: TimestampTz, origin: TimestampTz) -> TimestampTz =
            bin(stride, Timestamp(at.0), Timestamp(origin.0))?.at_offset(0)?;
    }
}

fn first_day(unit: Unit, date: Civil) -> Option<i64> {
    // Centuries and millennia start in a year that ends in 1.
    let origin = if unit >= Unit::Century { 12 } else { 0 };
    let months_into = |length: i64| (date.year * 12 + date.month - 1 - origin).rem_euclid(length);
    Some(match unit {
        Unit::Week => date.days() + 1 - date.iso_weekday(),
        _ if unit <= Unit::Day => date.days(),
        _ => Civil { day: 1, ..date }.add_months(-months_into(unit.months()?)).days(),
    })
}

fn truncate(name: &str, ty: Type, at: TimestampTz, zone: &TimeZone) -> SqlResult<TimestampTz> {
    let local = at.local(zone);
    let (unit, day) = with_unit(name, ty, |unit| Some((unit, first_day(unit, local.date().civil())?)))?;
    match unit.micros() {
        _ if !at.is_finite() => Ok(at),
        // Within a day the offset is kept, so an hour that the clocks repeat is not confused with its twin.
        Some(micros) if unit < Unit::Day => Ok(TimestampTz(at.0 - local.0.rem_euclid(micros))),
        _ => Timestamp::from_parts(day, 0)?.in_zone(zone),
    }
}

fn truncate_interval(name: &str, span: Interval) -> SqlResult<Interval> {
    let truncated = with_unit(name, Type::Interval, |unit| match (unit.micros(), unit.months()) {
        _ if unit == Unit::Day => Some(Interval { micros: 0, ..span }),
        (Some(micros), _) => Some(Interval { micros: span.micros / micros * micros, ..span }),
        (_, months) => {
            months.map(|months| Interval { months: span.months - span.months % months as i32, ..Interval::default() })
        }
    })?;
    Ok(if span.is_finite() { truncated } else { span })
}

fn bin(stride: Interval, at: Timestamp, origin: Timestamp) -> SqlResult<Timestamp> {
    match i64::try_from(stride.span()) {
        _ if !at.is_finite() => Ok(at),
        _ if !origin.is_finite() => Err(overflow("origin out of range")),
        _ if !stride.is_finite() => Err(overflow("timestamps cannot be binned into infinite intervals")),
        _ if stride.months != 0 => Err(sql_error!(
            FEATURE_NOT_SUPPORTED,
            "timestamps cannot be binned into intervals containing months or years"
        )),
        Ok(..=0) => Err(overflow("stride must be greater than zero")),
        Ok(stride) => {
            let elapsed = at.0.checked_sub(origin.0).ok_or_else(|| Type::Interval.out_of_range())?;
            Timestamp::new(i128::from(at.0) - i128::from(elapsed.rem_euclid(stride)))
        }
        Err(_) => Err(Type::Interval.out_of_range()),
    }
}
